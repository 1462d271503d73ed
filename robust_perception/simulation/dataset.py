"""Simulated bins, written as a dataset in the layout of the BOP benchmark (Hodaň et al.)."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import trimesh

from robust_perception.array_types import ImageArray
from robust_perception.errors import InputError
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.io.calibration import save_camera
from robust_perception.simulation.dataset_config import LAYOUTS, DatasetConfig
from robust_perception.simulation.dataset_views import SceneObjects, SimulatedView, rasterize_views, trace_views
from robust_perception.simulation.parts import make_mirror_image, scale_part

MAX_PART_COUNT = 99
LAYOUT_ID_STRIDE = 100  # Scene 100 * n + obj_id shows that object in the nth layout, counted from 1.
ARRANGEMENT_ID_STRIDE = 1000  # With several views, each arrangement is a scene of its own.
MIRROR_IMAGE_COUNT = 2  # Distractors of the layout "absent" that are mirror images of a chiral part.
MAX_DISTRACTOR_DIAMETER_RATIO = 1.5  # A distractor that differs by more is scaled to the part's diameter.
MAX_DEPTH_VALUE = 2**16 - 1
DEPTH_RANGE_FACTOR = 3  # The depth images cover this multiple of the part's maximum distance.


def write_dataset(
    parts: Sequence[Part],
    config: DatasetConfig,
    output_directory: Path,
    progress: Callable[[int, int], None],
    similar_parts: Sequence[Part] = (),
) -> None:
    """Write `parts` as objects 1, 2, ..., with one scene per part and layout, or per arrangement of several views.

    `similar_parts[i]`, if given, is a distractor in the layouts "spread" and "absent" of `parts[i]`.
    """
    if len(parts) > MAX_PART_COUNT:
        raise InputError(f"{len(parts)} parts exceed a dataset's limit of {MAX_PART_COUNT}. Write several datasets.")
    if output_directory.exists() and (output_directory.is_file() or any(output_directory.iterdir())):
        raise InputError(f"The output directory {output_directory} is in use. Give a new or empty directory.")
    _write_models(parts, output_directory / "models")
    render = trace_views if config.renderer == "path-traced" else rasterize_views
    targets: list[dict[str, int]] = []
    scene_ids: dict[str, list[int]] = {layout: [] for layout in config.layouts}
    for obj_id, part in enumerate(parts, 1):
        similar = list(similar_parts[obj_id - 1 : obj_id])
        mirror_image = make_mirror_image(part)
        mirror_images = [mirror_image] * MIRROR_IMAGE_COUNT if mirror_image else []
        fixed_distractors = {"spread": similar, "absent": similar + mirror_images}
        distractor_pool = _make_distractor_pool(part, parts)
        for layout in scene_ids:
            objects = SceneObjects(part, fixed_distractors.get(layout, []), distractor_pool)
            first_scene_id = LAYOUT_ID_STRIDE * (list(LAYOUTS).index(layout) + 1) + obj_id
            for index in range(config.image_count):
                scene_id = first_scene_id + (ARRANGEMENT_ID_STRIDE * index if config.view_count > 1 else 0)
                if scene_id not in scene_ids[layout]:
                    scene_ids[layout].append(scene_id)
                    writer = _SceneWriter(output_directory / "test" / f"{scene_id:06d}", obj_id, part, config)
                for view in render(
                    objects, layout, config, np.random.default_rng([config.seed, first_scene_id, index])
                ):
                    im_id = writer.add_view(view)
                    targets.append(
                        {"scene_id": scene_id, "obj_id": obj_id, "inst_count": len(view.instances), "im_id": im_id}
                    )
                progress(len(targets), len(parts) * len(scene_ids) * config.image_count * config.view_count)
    distance_ranges = {obj_id: config.get_distance_range(part) for obj_id, part in enumerate(parts, 1)}
    min_distances, max_distances = zip(*distance_ranges.values(), strict=True)
    workspace = {"distance_m": [min(min_distances), max(max_distances)], "part_distance_m": distance_ranges}
    _write_json(output_directory / "workspace.json", workspace)
    save_camera(config.camera, output_directory / "camera.yaml")
    _write_json(output_directory / "groups.json", scene_ids)
    _write_json(output_directory / "test_targets_bop19.json", targets)


def _make_distractor_pool(part: Part, parts: Sequence[Part]) -> list[Part]:
    """Return the elements of `parts` other than `part`, scaled to its diameter if they differ much in size."""
    pool = []
    for other in parts:
        if other is part:
            continue
        ratio = other.diameter / part.diameter
        has_similar_size = 1 / MAX_DISTRACTOR_DIAMETER_RATIO < ratio < MAX_DISTRACTOR_DIAMETER_RATIO
        pool.append(other if has_similar_size else scale_part(other, part.diameter))
    return pool


class _SceneWriter:
    """Writes the images and the annotation files of one scene."""

    def __init__(self, directory: Path, obj_id: int, part: Part, config: DatasetConfig) -> None:
        self._directory = directory
        self._obj_id = obj_id
        self._config = config
        self._depth_unit_mm = 1000 * DEPTH_RANGE_FACTOR * config.get_distance_range(part)[1] / MAX_DEPTH_VALUE
        self._annotations: dict[str, dict[int, object]] = {"camera": {}, "gt": {}, "gt_info": {}}

    def add_view(self, view: SimulatedView) -> int:
        """Write `view` as the next image, and return its im_id."""
        config = self._config
        im_id = len(self._annotations["gt"])
        self._write_image("rgb" if config.colour else "gray", im_id, view.image, config.jpeg_quality)
        camera: dict[str, object] = {"cam_K": config.camera.matrix.ravel()}
        if view.depth is not None:
            values = np.rint(1000 * view.depth / self._depth_unit_mm)
            self._write_image("depth", im_id, np.where(values <= MAX_DEPTH_VALUE, values, 0).astype(np.uint16))
            camera["depth_scale"] = self._depth_unit_mm
        if config.view_count > 1:
            camera |= _serialize_pose(view.camera_from_world, "w2c")
        self._annotations["camera"][im_id] = camera
        self._annotations["gt"][im_id] = [
            {"obj_id": self._obj_id, **_serialize_pose(instance.pose, "m2c")} for instance in view.instances
        ]
        self._annotations["gt_info"][im_id] = [
            {"visib_fract": instance.visible_fraction} for instance in view.instances
        ]
        for name, entries in self._annotations.items():
            _write_json(self._directory / f"scene_{name}.json", entries)
        return im_id

    def _write_image(self, modality: str, im_id: int, image: ImageArray, jpeg_quality: int = 0) -> None:
        suffix = ".jpg" if jpeg_quality else ".png"
        encoder_options = [cv2.IMWRITE_JPEG_QUALITY, jpeg_quality] if jpeg_quality else []
        path = self._directory / modality / f"{im_id:06d}{suffix}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(cv2.imencode(suffix, image, encoder_options)[1].tobytes())


def _serialize_pose(pose: Pose, key_suffix: str) -> dict[str, object]:
    return {f"cam_R_{key_suffix}": pose.rotation.ravel(), f"cam_t_{key_suffix}": 1000 * pose.translation}


def _write_models(parts: Sequence[Part], model_directory: Path) -> None:
    model_directory.mkdir(parents=True)
    for obj_id, part in enumerate(parts, 1):
        rgb = None if part.colours is None else part.colours[:, ::-1]
        mesh = trimesh.Trimesh(1000 * (part.vertices + part.centre), part.faces, vertex_colors=rgb, process=False)
        mesh.export(model_directory / f"obj_{obj_id:06d}.ply")
    models_info = {obj_id: _build_model_info(part) for obj_id, part in enumerate(parts, 1)}
    _write_json(model_directory / "models_info.json", models_info)


def _build_model_info(part: Part) -> dict[str, Any]:
    """Return the part's entry of models_info.json, in millimetres."""
    center = 1000 * part.centre
    min_corner = 1000 * (part.vertices.min(0) + part.centre)
    info: dict[str, Any] = {"name": part.name, "diameter": 1000 * part.diameter}
    for axis, minimum, size in zip("xyz", min_corner, 1000 * part.size, strict=True):
        info |= {f"min_{axis}": minimum, f"size_{axis}": size}
    if len(part.symmetry.rotations) > 1:
        info["symmetries_discrete"] = [
            [*np.column_stack([rotation, center - rotation @ center]).ravel(), 0, 0, 0, 1]
            for rotation in part.symmetry.rotations[1:]
        ]
    if part.symmetry.axis is not None:
        info["symmetries_continuous"] = [{"axis": part.symmetry.axis, "offset": center}]
    return info


def _write_json(path: Path, content: object) -> None:
    path.write_text(json.dumps(content, default=np.ndarray.tolist))
