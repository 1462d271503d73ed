"""Read a dataset in the layout of the BOP benchmark (Hodaň et al.). Its files are in millimeters."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import Float32Array, FloatArray, ImageArray
from robust_perception.errors import InputError
from robust_perception.evaluation.layout import (
    find_model_directory,
    find_split_directory,
    list_scene_directories,
    select_sensor_suffixes,
)
from robust_perception.geometry.camera import Camera
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.symmetry import MAX_SYMMETRY_ORDER, DeclaredSymmetry
from robust_perception.io.cad import load_part
from robust_perception.io.depth import read_depth
from robust_perception.io.images import read_image

METERS_PER_MM = 1e-3
TARGET_FILE_NAMES = ("test_targets_bop19.json", "test_targets_bop24.json")


class Target(NamedTuple):
    """One part to detect in one image."""

    scene_id: int
    im_id: int
    obj_id: int

    @classmethod
    def from_json(cls, entry: dict[str, Any]) -> "Target":
        return cls(int(entry["scene_id"]), int(entry["im_id"]), int(entry["obj_id"]))

    def to_json(self) -> dict[str, int]:
        """The keys are BOP's, and part of the results.jsonl format."""
        return {"scene_id": self.scene_id, "im_id": self.im_id, "obj_id": self.obj_id}


class Frame(NamedTuple):
    """One image of one sensor."""

    scene_id: int
    im_id: int
    sensor_suffix: str


@dataclass(frozen=True, eq=False)
class GroundTruthInstance:
    pose: Pose  # camera_from_cad
    visible_fraction: float


@dataclass(frozen=True, eq=False)
class ModelInfo:
    """A part's entry in models_info.json. In meters, in the CAD frame."""

    diameter: float
    discrete_symmetries: FloatArray  # (k, 4, 4), the identity first
    axis: FloatArray | None  # (3,) of the continuous symmetry
    axis_point: FloatArray  # (3,) a point on that axis

    def list_declared_symmetries(self) -> list[DeclaredSymmetry]:
        """Return the symmetries as `train --symmetry` takes them."""
        declared = [] if self.axis is None else [DeclaredSymmetry(tuple(self.axis))]
        for vector in Rotation.from_matrix(self.discrete_symmetries[:, :3, :3]).as_rotvec():
            revolutions = Fraction(float(np.linalg.norm(vector)) / (2 * np.pi)).limit_denominator(MAX_SYMMETRY_ORDER)
            if revolutions.numerator == 1:  # The other rotations are its powers.
                declared.append(DeclaredSymmetry(tuple(vector), revolutions.denominator))
        return declared


class Dataset:
    """Reads each file on first use. A missing or malformed file raises InputError.

    Targets and ground truth refer to the first of `sensors`. `targets_path` replaces the split's own list of targets.
    """

    def __init__(
        self, root: Path, split: str = "test", sensors: Sequence[str] = (), targets_path: Path | None = None
    ) -> None:
        self.root = root
        self.split_directory = find_split_directory(root, split)
        self.sensor_suffixes = select_sensor_suffixes(self.split_directory, sensors)
        self._model_directory = find_model_directory(root)
        self._json_cache: dict[Path, Any] = {}
        self.targets = list(dict.fromkeys(self._iterate_targets(targets_path)))

    def read_groups(self) -> dict[str, set[int]]:
        """Return the scene ids of each named group in the optional groups.json."""
        path = self.root / "groups.json"
        if not path.exists():
            return {}
        with self._open_json(path) as groups:
            return {name: set(map(int, scene_ids)) for name, scene_ids in groups.items()}

    def read_distance_range(self, obj_id: int) -> tuple[float, float]:
        """Return the minimum and maximum distance from the camera to the part, in meters."""
        path = self.root / "workspace.json"
        if not path.exists():
            raise InputError(f"{self.root} has no workspace.json. Give the range in metres with --distance MIN MAX.")
        with self._open_json(path) as workspace:
            minimum, maximum = workspace.get("part_distance_m", {}).get(str(obj_id)) or workspace["distance_m"]
            return float(minimum), float(maximum)

    def get_mesh_path(self, obj_id: int) -> Path:
        return self._model_directory / f"obj_{obj_id:06d}.ply"

    def load_part(self, obj_id: int, declare_symmetry: bool = False) -> Part:
        declared = self.read_model_info(obj_id).list_declared_symmetries() if declare_symmetry else []
        return load_part(self.get_mesh_path(obj_id), "mm", declared)

    def get_frame(self, target: Target) -> Frame:
        return Frame(target.scene_id, target.im_id, self.sensor_suffixes[0])

    def list_image_ids(self, scene_id: int) -> list[int]:
        with self._open_json(self._get_json_path(Frame(scene_id, 0, self.sensor_suffixes[0]), "camera")) as cameras:
            return sorted(map(int, cameras))

    def find_image_path(self, frame: Frame | Target) -> Path:
        return self._find_file(frame if isinstance(frame, Frame) else self.get_frame(frame), ("rgb", "gray"))

    def find_depth_path(self, frame: Frame) -> Path:
        return self._find_file(frame, ("depth",))

    def has_depth_directory(self, frame: Frame) -> bool:
        return (self._get_scene_directory(frame) / f"depth{frame.sensor_suffix}").is_dir()

    def read_camera_matrix(self, frame: Frame) -> FloatArray:
        with self._open_json(self._get_json_path(frame, "camera")) as cameras:
            return _parse_array(cameras[str(frame.im_id)]["cam_K"], 3, 3)

    def read_camera_from_world(self, frame: Frame) -> Pose:
        with self._open_json(self._get_json_path(frame, "camera")) as cameras:
            entry = cameras[str(frame.im_id)]
            rotation = Rotation.from_matrix(_parse_array(entry["cam_R_w2c"], 3, 3))  # orthonormalizes rounded entries
            return Pose(rotation.as_matrix(), METERS_PER_MM * _parse_array(entry["cam_t_w2c"], 3))

    def read_depth_scale(self, frame: Frame) -> float:
        """Return the meters per unit of the depth image."""
        with self._open_json(self._get_json_path(frame, "camera")) as cameras:
            return METERS_PER_MM * float(cameras[str(frame.im_id)]["depth_scale"])

    def load_view(self, frame: Frame | Target) -> tuple[ImageArray, Camera]:
        """Return the decoded image and its camera."""
        image = read_image(self.find_image_path(frame))
        matrix = self.read_camera_matrix(frame if isinstance(frame, Frame) else self.get_frame(frame))
        return image, Camera.from_matrix(image.shape[1], image.shape[0], matrix)

    def load_depth(self, frame: Frame, camera: Camera) -> Float32Array:
        """Return the depth image in meters. It must have the size of `camera`."""
        path = self.find_depth_path(frame)
        depth = read_depth(path, self.read_depth_scale(frame))
        if depth.shape != (camera.height, camera.width):
            raise InputError(
                f"{path} is {depth.shape[1]}x{depth.shape[0]}, but its image is {camera.width}x{camera.height}. "
                "Register the depth to the image."
            )
        return depth

    def read_instances(self, target: Target) -> list[GroundTruthInstance] | None:
        """Return None if the scene has no ground truth. Without scene_gt_info.json, every visible fraction is 1."""
        pose_path = self._get_json_path(self.get_frame(target), "gt")
        info_path = self._get_json_path(self.get_frame(target), "gt_info")
        image_key = str(target.im_id)
        if not pose_path.exists():
            return None
        with self._open_json(pose_path) as entries:
            poses = {
                index: Pose(_parse_array(entry["cam_R_m2c"], 3, 3), METERS_PER_MM * _parse_array(entry["cam_t_m2c"], 3))
                for index, entry in enumerate(entries[image_key])
                if entry["obj_id"] == target.obj_id
            }
        if not info_path.exists():
            return [GroundTruthInstance(pose, 1.0) for pose in poses.values()]
        with self._open_json(info_path) as entries:
            return [
                GroundTruthInstance(pose, float(entries[image_key][index]["visib_fract"]))
                for index, pose in poses.items()
            ]

    def read_model_info(self, obj_id: int) -> ModelInfo:
        with self._open_json(self._model_directory / "models_info.json") as entries:
            entry = entries[str(obj_id)]
            symmetries = np.concatenate([[np.eye(4)], _parse_array(entry.get("symmetries_discrete", []), -1, 4, 4)])
            symmetries[:, :3, 3] *= METERS_PER_MM
            diameter = METERS_PER_MM * float(entry["diameter"])
            continuous_symmetries = entry.get("symmetries_continuous", [])
            if not continuous_symmetries:
                return ModelInfo(diameter, symmetries, None, np.zeros(3))
            axis = _parse_array(continuous_symmetries[0]["axis"], 3)
            axis_point = METERS_PER_MM * _parse_array(continuous_symmetries[0]["offset"], 3)
            return ModelInfo(diameter, symmetries, axis / np.linalg.norm(axis), axis_point)

    def _iterate_targets(self, path: Path | None) -> Iterator[Target]:
        """A target without an obj_id stands for every part. Only the test split has a published list of targets."""
        if path is None and self.split_directory.name.startswith("test"):
            paths = [self.root / name for name in TARGET_FILE_NAMES]
            path = next(filter(Path.exists, paths), paths[0])
        obj_ids = sorted(int(mesh.stem[4:]) for mesh in self._model_directory.glob(f"obj_{'[0-9]' * 6}.ply"))
        if path is None:
            for directory in list_scene_directories(self.split_directory):
                yield from self._iterate_scene_targets(int(directory.name), obj_ids)
            return
        with self._open_json(path) as entries:
            for entry in entries:
                yield from (
                    Target.from_json({"obj_id": obj_id} | entry)
                    for obj_id in ([entry["obj_id"]] if "obj_id" in entry else obj_ids)
                )

    def _iterate_scene_targets(self, scene_id: int, obj_ids: list[int]) -> Iterator[Target]:
        """Yield each image's annotated parts, or all of `obj_ids` if the scene has no ground truth."""
        for im_id in self.list_image_ids(scene_id):
            targets = [Target(scene_id, im_id, obj_id) for obj_id in obj_ids]
            yield from (target for target in targets if self.read_instances(target) != [])

    def _get_scene_directory(self, frame: Frame) -> Path:
        return self.split_directory / f"{frame.scene_id:06d}"

    def _get_json_path(self, frame: Frame, content: str) -> Path:
        return self._get_scene_directory(frame) / f"scene_{content}{frame.sensor_suffix}.json"

    def _find_file(self, frame: Frame, modalities: tuple[str, ...]) -> Path:
        """Return the frame's file for the first of `modalities` that has one."""
        directory = self._get_scene_directory(frame)
        patterns = [f"{modality}{frame.sensor_suffix}/{frame.im_id:06d}.*" for modality in modalities]
        paths = [path for pattern in patterns for path in sorted(directory.glob(pattern))]
        if not paths:
            raise InputError(f"{directory} has no image {' or '.join(patterns)}. Add it, or remove its targets.")
        return paths[0]

    @contextmanager
    def _open_json(self, path: Path) -> Iterator[Any]:
        """Yield the parsed file. A lookup or conversion error in the `with` block is reported as a format error."""
        try:
            if path not in self._json_cache:
                self._json_cache[path] = json.loads(path.read_bytes())
            yield self._json_cache[path]
        except InputError:
            raise
        except OSError as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Give a data set in BOP layout.") from error
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            cause = f"the entry {error} is missing" if isinstance(error, KeyError) else error
            raise InputError(f"{path} does not follow the BOP format: {cause}. Correct the file.") from error


def _parse_array(values: Any, *shape: int) -> FloatArray:
    array = np.array(values, float).reshape(shape)
    if not np.isfinite(array).all():
        raise ValueError(f"{values!r:.80} contains a non-finite number")
    return array
