"""One adjustment of all camera poses, part poses, robot pose errors, focal lengths and part sizes.

Each observation is camera_from_center = mount_from_camera⁻¹ · mount_from_anchor · anchor_from_center, as it is measured
with a wrong focal length and part size, and with offset edges. The noise of the observations and of the robot poses is
estimated too.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from robust_perception.array_types import FloatArray
from robust_perception.calibration.observation_model import (
    compute_focal_jacobian,
    compute_motion_jacobian,
    compute_whitening,
    perturb_pose,
)
from robust_perception.calibration.pose_statistics import compute_symmetric_error
from robust_perception.calibration.problem import (
    CalibrationProblem,
    CameraCalibration,
    CameraMounting,
    CellCalibration,
    Estimate,
    Instance,
    Observation,
    RobotFrame,
)
from robust_perception.calibration.variance_components import (
    adjust_with_variance_components,
    compute_covariance_inflation,
    compute_group_test_ratio,
)
from robust_perception.estimation.robust import MEDIAN_TO_SIGMA
from robust_perception.geometry.pose import Pose

FOCAL_PRIOR_SIGMA = 0.03
SIZE_PRIOR_SIGMA = 0.01
EDGE_OFFSET_PRIOR_SIGMA_PX = 0.3  # Blur and gamma move all of a camera's edges outwards or inwards.
STEP_PRIOR_SIGMA = 1.0  # Metres and radians. Regularises the rotation about a continuous symmetry's axis.
# The variance components: the factor of the detections' sigmas, and the robot's sigmas in metres and radians.
INITIAL_SIGMAS = np.array([1.0, 5e-4, 5e-4])
MIN_SIGMAS = np.array([0.3, 1e-4, 1e-4])  # The robot's are the absolute accuracy of a well-calibrated arm.
ROBOT_UNKNOWN_COUNT = 9  # That the robot's positions determine: a camera's, the scene's, and three scale errors.
MAX_ITERATION_COUNT = 10
CONVERGED_STEP = 1e-4  # Metres and radians. The linearisation error is of the order of its square.


class CellAdjustment:
    """The columns are the steps of the camera and instance poses, the robot pose errors, the focal errors, the edge
    offsets and the size errors. A focal or size error is 1 / factor - 1, in which the measured pose is linear.
    """

    def __init__(
        self,
        problem: CalibrationProblem,
        mountings: Mapping[int, CameraMounting],
        anchor: RobotFrame,
        instances: Sequence[Instance],
    ) -> None:
        self.mountings = dict(mountings)
        self.instance_indices = {item: index for index, entry in enumerate(instances) for item in entry.observations}
        self._problem = problem
        self._anchor = anchor
        self._instance_poses = [instance.anchor_from_center for instance in instances]
        self._part_names = sorted({instance.part.name for instance in instances})
        self._whitenings = {item: compute_whitening(item) for item in self.instance_indices}
        self._focal_jacobians = {
            item: compute_focal_jacobian(item, problem.cameras[item.camera_index]) for item in self.instance_indices
        }
        self._instance_column = 6 * len(problem.cameras)
        self._robot_column = self._instance_column + 6 * len(instances)
        self._focal_column = self._robot_column + 6 * len(problem.robot_poses)
        self._edge_column = self._focal_column + len(problem.cameras)
        self._size_column = self._edge_column + len(problem.cameras)
        self._parameters = np.zeros(self._size_column + len(self._part_names))
        self._sigmas = INITIAL_SIGMAS
        self._outlier_pose_indices: list[int] = []

    def solve(self, is_robust: bool) -> None:
        """Iterate Gauss-Newton steps."""
        prior = np.zeros(len(self._parameters))
        prior[: self._robot_column] = STEP_PRIOR_SIGMA**-2
        prior[self._focal_column : self._edge_column] = FOCAL_PRIOR_SIGMA**-2
        prior[self._edge_column : self._size_column] = EDGE_OFFSET_PRIOR_SIGMA_PX**-2
        prior[self._size_column :] = SIZE_PRIOR_SIGMA**-2
        robot_rows = np.eye(len(prior))[self._robot_column : self._focal_column]
        for _ in range(MAX_ITERATION_COUNT):
            designs, errors = zip(*map(self._linearize_observation, self.instance_indices), strict=True)
            design = np.vstack([robot_rows, *designs])
            observed = np.concatenate([np.zeros(len(robot_rows)), *errors])
            components = np.zeros(len(design), int)
            components[: len(robot_rows)] = np.tile(np.repeat([1, 2], 3), len(self._problem.robot_poses))
            self._adjustment, self._sigmas = adjust_with_variance_components(
                design, observed, prior, components, self._sigmas, MIN_SIGMAS, is_robust
            )
            if self._apply_step(self._adjustment.parameters) < CONVERGED_STEP:
                break
        pose_count = len({observation.robot_pose_index for observation in self.instance_indices})
        redundancy = 3 * pose_count - ROBOT_UNKNOWN_COUNT
        self._covariance = compute_covariance_inflation(redundancy) * self._adjustment.covariance

    def remove_worst_outlier(self) -> bool:
        """Remove the observation or robot pose with the largest test statistic, if it is significant."""
        pose_count = len(self._problem.robot_poses)
        observations = list(self.instance_indices)
        bounds = np.cumsum([0, *[6] * pose_count, *(len(self._whitenings[item]) for item in observations)])
        ratios = [compute_group_test_ratio(self._adjustment, rows) for rows in map(slice, bounds, bounds[1:])]
        worst_index = int(np.argmax(ratios))
        if ratios[worst_index] <= 1:
            return False
        if worst_index < pose_count:
            self._outlier_pose_indices.append(worst_index)
            outliers = [item for item in observations if item.robot_pose_index == worst_index]
        else:
            outliers = [observations[worst_index - pose_count]]
        for outlier in outliers:
            del self.instance_indices[outlier]
        return True

    def build_calibration(self) -> CellCalibration:
        cameras = [
            CameraCalibration(
                mounting.mount,
                mounting.mount_from_camera,
                self._covariance[_get_block(0, index), _get_block(0, index)],
                self._get_factor(self._focal_column + index),
                self._estimate_depth_factor(index),
            )
            for index, mounting in sorted(self.mountings.items())
        ]
        size_factors = {name: self._get_factor(self._size_column + i) for i, name in enumerate(self._part_names)}
        _, robot_sigma_m, robot_sigma_rad = map(float, self._sigmas)
        inliers = list(self.instance_indices)
        outlier_indices = sorted(self._outlier_pose_indices)
        return CellCalibration(
            self._anchor, cameras, size_factors, robot_sigma_m, robot_sigma_rad, inliers, outlier_indices
        )

    def _predict_pose(self, observation: Observation) -> tuple[Pose, FloatArray]:
        """Return camera_from_center at the reported robot pose, and its (6, u) Jacobian, with zero scale columns."""
        mounting = self.mountings[observation.camera_index]
        instance_index = self.instance_indices[observation]
        camera_from_mount = mounting.mount_from_camera.inverse()
        camera_from_anchor = camera_from_mount @ self._problem.compute_transform(
            mounting.mount, self._anchor, observation
        )
        pose = camera_from_anchor @ self._instance_poses[instance_index]
        jacobian = np.zeros((6, len(self._parameters)))
        camera_columns = _get_block(0, observation.camera_index)
        instance_columns = _get_block(self._instance_column, instance_index)
        jacobian[:, camera_columns] = -compute_motion_jacobian(camera_from_mount.rotation, pose.translation)
        jacobian[:, instance_columns] = compute_motion_jacobian(camera_from_anchor.rotation, np.zeros(3))
        if mounting.mount != self._anchor:
            camera_from_flange = camera_from_anchor if self._anchor == "flange" else camera_from_mount
            sign = 1 if self._anchor == "flange" else -1
            lever_arm = pose.translation - camera_from_flange.translation
            robot_columns = _get_block(self._robot_column, observation.robot_pose_index)
            jacobian[:, robot_columns] = sign * compute_motion_jacobian(camera_from_flange.rotation, lever_arm)
        return pose, jacobian

    def _linearize_observation(self, observation: Observation) -> tuple[FloatArray, FloatArray]:
        """Return the whitened design rows, and the whitened difference of the measured from the predicted pose."""
        pose, jacobian = self._predict_pose(observation)
        focal_column = self._focal_column + observation.camera_index
        # The focal Jacobian is evaluated at the measured pose, whose distance contains the focal error already.
        jacobian[:, focal_column] = self._focal_jacobians[observation] / (1 + self._parameters[focal_column])
        jacobian[:3, self._size_column + self._part_names.index(observation.part.name)] = pose.translation
        focal = self._problem.cameras[observation.camera_index].focal
        radius_px = focal * observation.part.diameter / 2 / pose.translation[2]
        jacobian[:3, self._edge_column + observation.camera_index] = -pose.translation / radius_px
        error = -compute_symmetric_error(observation.camera_from_center, pose, observation.part)
        whitening = self._whitenings[observation]
        return whitening @ jacobian, whitening @ error

    def _apply_step(self, parameters: FloatArray) -> float:
        """Update the poses, and return the largest change of a camera's pose or focal error."""
        focal_columns = slice(self._focal_column, self._edge_column)
        changes = [*parameters[: self._instance_column], *(parameters - self._parameters)[focal_columns]]
        self._parameters = parameters
        for index, mounting in self.mountings.items():
            pose = perturb_pose(mounting.mount_from_camera, parameters[_get_block(0, index)])
            self.mountings[index] = replace(mounting, mount_from_camera=pose)
        self._instance_poses = [
            perturb_pose(pose, parameters[_get_block(self._instance_column, index)])
            for index, pose in enumerate(self._instance_poses)
        ]
        return float(np.abs(changes).max())

    def _get_factor(self, column: int) -> Estimate:
        factor = 1 / (1 + float(self._parameters[column]))
        return Estimate(factor, factor**2 * float(np.sqrt(self._covariance[column, column])))

    def _estimate_depth_factor(self, camera_index: int) -> Estimate | None:
        """Compare the measured depths with the adjusted ones. The sigma includes the adjusted depths' own error."""
        factors = []
        gradients = []
        pose_indices = set()
        for observation in self.instance_indices:
            if observation.camera_index == camera_index and observation.depth_ratio:
                pose, jacobian = self._predict_pose(observation)
                robot_columns = slice(self._robot_column, self._focal_column)
                depth = pose.translation[2] + jacobian[2, robot_columns] @ self._parameters[robot_columns]
                factors.append(depth / (observation.depth_ratio * observation.camera_from_center.translation[2]))
                gradients.append(jacobian[2] / depth)
                pose_indices.add(observation.robot_pose_index)
        if len(pose_indices) < 2:
            return None
        factor = float(np.median(factors))
        scatter = MEDIAN_TO_SIGMA * np.median(np.abs(np.array(factors) - factor))
        gradient = np.mean(gradients, axis=0)
        median_variance = np.pi / 2 * scatter**2 / len(pose_indices)
        variance = median_variance + factor**2 * gradient @ self._covariance @ gradient
        return Estimate(factor, float(np.sqrt(variance)))


def _get_block(first_column: int, index: int) -> slice:
    """Return the six columns of pose `index`."""
    return slice(first_column + 6 * index, first_column + 6 * index + 6)
