"""Grasp planning with the files that the parameters `gripper` and `bin` name."""

from collections.abc import Sequence
from pathlib import Path

from robust_perception.diagnosis.decision import add_reasons
from robust_perception.errors import InputError
from robust_perception.geometry.part import Part
from robust_perception.grasping.bin import Bin, load_bin
from robust_perception.grasping.gripper import Gripper, load_gripper
from robust_perception.grasping.planner import GraspPlanner
from robust_perception.results import Detection, Result
from robust_perception.sensors.view import View
from robust_perception.workcell.bin_search import OUTSIDE_BIN_REASON
from robust_perception.workcell.configuration import CellSettings
from robust_perception.workcell.report import FrameRejectedError
from robust_perception.workcell.view_builder import LocatedView


class GraspStage:
    def __init__(self, parts: Sequence[Part]) -> None:
        self._parts = parts
        self._paths = ("", "")  # Of the loaded gripper and bin.
        self.gripper: Gripper | None = None
        self._planner: GraspPlanner | None = None
        self._bin: Bin | None = None

    def load_files(self, settings: CellSettings) -> None:
        """Read the gripper and the bin if their paths have changed. Raises InputError for an invalid file."""
        if (settings.gripper, settings.bin) != self._paths:
            self.gripper = load_gripper(Path(settings.gripper).expanduser()) if settings.gripper else None
            self._bin = load_bin(Path(settings.bin).expanduser()) if settings.bin else None
            self._planner = None
            self._paths = (settings.gripper, settings.bin)
        if self._bin and self._bin.is_in_camera_frame and settings.fixed_frame:
            raise InputError(
                f"The bin file {settings.bin} is in the camera's frame, but target_frame or bin_frame is set. "
                "Write it again with `bin --camera-pose`."
            )

    def prepare_planner(self) -> GraspPlanner | None:
        """Return None without a gripper. The first call generates the grasp candidates and loads the kernels."""
        if self._planner is None and self.gripper:
            self._planner = GraspPlanner(self.gripper, self._parts)
        return self._planner

    def locate_bin(self, primary: LocatedView, settings: CellSettings) -> Bin | None:
        """Return the bin in `primary`'s frame. Its file is in target_frame, else bin_frame, else the first camera's."""
        if self._bin is None:
            return None
        if not settings.fixed_frame and primary.camera_index:
            message = "The bin's pose is in the frame of the first camera, which is unavailable. Set target_frame."
            raise FrameRejectedError("fault", "camera_unavailable", message)
        trajectory = primary.target_trajectory if settings.target_frame else primary.bin_trajectory
        return self._bin.transform(trajectory.target_from_camera.inverse())

    def add_grasps(
        self,
        detections_by_id: dict[int, Detection],
        outside_detections: Sequence[Detection],
        views: Sequence[View],
        bin: Bin | None,
    ) -> dict[int, Detection]:
        """Return the detections with their grasps, in the new pick order. `outside_detections` are only obstacles."""
        planner = self.prepare_planner()
        if planner is None:
            return detections_by_id
        obstacles = [add_reasons(detection, [OUTSIDE_BIN_REASON]) for detection in outside_detections]
        result = planner.add_grasps(Result((*detections_by_id.values(), *obstacles)), views, bin)
        track_ids = {id(detection.pose): track_id for track_id, detection in detections_by_id.items()}
        return {track_ids[id(item.pose)]: item for item in result.detections if id(item.pose) in track_ids}
