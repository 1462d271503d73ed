"""The views of one arrangement of parts, from the rasteriser or from the path tracer."""

from typing import NamedTuple

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.array_types import Float32Array, UInt8Array
from robust_perception.geometry.part import Part
from robust_perception.geometry.pose import Pose
from robust_perception.settings import Settings
from robust_perception.simulation.bin import NO_ERRORS, GroundTruthInstance, SimulatedBin
from robust_perception.simulation.dataset_config import FINISHES_BY_MATERIAL, LAYOUTS, DatasetConfig
from robust_perception.simulation.optics import SystematicErrors
from robust_perception.simulation.path_tracing.scene_generation import SceneOptions, generate_scene
from robust_perception.simulation.path_tracing.views import render_views

ORBIT_ANGLE_RAD = np.radians(22)  # Between the rasteriser's first view and each further one.


class SceneObjects(NamedTuple):
    part: Part
    fixed_distractors: list[Part]  # Present in every image.
    distractor_pool: list[Part]  # Sampled with replacement for each arrangement.


class SimulatedView(NamedTuple):
    image: UInt8Array
    depth: Float32Array | None  # metres, 0 where invalid
    camera_from_world: Pose
    instances: tuple[GroundTruthInstance, ...]


def rasterize_views(
    objects: SceneObjects, layout: str, config: DatasetConfig, rng: np.random.Generator
) -> list[SimulatedView]:
    simulated_bin = _make_bin(objects, layout, config, rng)
    home_from_bin = simulated_bin.camera_from_bin
    camera_poses = [Pose.identity()]
    for azimuth in rng.uniform(0, 2 * np.pi) + np.arange(config.view_count - 1) * np.pi / 2:
        rotation = Rotation.from_rotvec(ORBIT_ANGLE_RAD * np.array([np.cos(azimuth), np.sin(azimuth), 0])).as_matrix()
        camera_poses.append(Pose(rotation, home_from_bin.translation - rotation @ home_from_bin.translation))
    return [
        SimulatedView(
            image=simulated_bin.photograph(camera_pose),
            depth=simulated_bin.measure_depth(camera_pose) if config.with_depth else None,
            camera_from_world=camera_pose.inverse() @ home_from_bin,
            instances=simulated_bin.compute_ground_truth(camera_pose),
        )
        for camera_pose in camera_poses
    ]


def trace_views(
    objects: SceneObjects, layout: str, config: DatasetConfig, rng: np.random.Generator
) -> list[SimulatedView]:
    """The path tracer generates its own distractors, and uses only `objects.part`."""
    part = objects.part
    min_distance, max_distance = config.get_distance_range(part)
    margin = min(part.diameter, (max_distance - min_distance) / 2)  # for the pile's extent about its center
    options = SceneOptions(
        kind=LAYOUTS[layout].scene_kind,
        finish=str(rng.choice(FINISHES_BY_MATERIAL[config.finish])),
        is_color=config.colour,
        camera=config.camera,
        distance_range=(min_distance + margin, max(max_distance - margin, min_distance + margin)),
        part_count=LAYOUTS[layout].instance_count + LAYOUTS[layout].distractor_count,
        calibration_errors=config.systematic_errors,
    )
    scene = generate_scene(part, int(rng.integers(2**63)), options)
    views = []
    for view in render_views(scene, config.view_count, sample_count=config.sample_count, with_depth=config.with_depth):
        instances = tuple(
            GroundTruthInstance(part.name, part.to_cad_pose(item.camera_from_part), item.visible_fraction)
            for item in view.objects
            if item.role == "target"
        )
        views.append(SimulatedView(view.image, view.depth, view.world_from_camera.inverse(), instances))
    return views


def _make_bin(objects: SceneObjects, layout: str, config: DatasetConfig, rng: np.random.Generator) -> SimulatedBin:
    distractors = list(objects.fixed_distractors)
    if objects.distractor_pool:
        indices = rng.integers(len(objects.distractor_pool), size=LAYOUTS[layout].distractor_count - len(distractors))
        distractors += [objects.distractor_pool[index] for index in indices]
    return SimulatedBin(
        [objects.part],
        config.camera,
        config.get_distance_range(objects.part),
        LAYOUTS[layout].instance_count,
        int(rng.integers(2**63)),
        distractors=distractors,
        layout="pile" if layout == "pile" else "spread",
        colour=config.colour,
        finish=config.finish,
        wear=config.wear,
        errors=SystematicErrors.sample(Settings(), rng) if config.systematic_errors else NO_ERRORS,
    )
