"""The simulated piles of the demo part on which Camps' experiments run."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from robust_perception.array_types import ImageArray
from robust_perception.detection.preprocessing import preprocess_frame
from robust_perception.geometry.pinhole import Pinhole
from robust_perception.geometry.pose import Pose
from robust_perception.prediction.model import Model
from robust_perception.segmentation.segmenter import EdgeMap
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part
from robust_perception.training import train

PARTS_PER_PILE = 8
MIN_VISIBLE_FRACTION = 0.7  # The experiments expect a part that is at least this visible to be detected.


@dataclass(frozen=True, eq=False)
class SimulatedScene:
    image: ImageArray
    edge_map: EdgeMap
    pinhole: Pinhole
    poses: list[Pose]  # The ground truth: pinhole_from_part, of the centred part.
    pickable_poses: list[Pose]  # Those with at least MIN_VISIBLE_FRACTION.


def train_demo_model() -> Model:
    return train(demo_part(), demo_camera(), TrainingSettings(*DEMO_DISTANCE))


def generate_scenes(model: Model, scene_count: int, seed: int) -> Iterator[SimulatedScene]:
    camera = demo_camera()
    for scene_seed in np.random.default_rng(seed).integers(2**31, size=scene_count):
        simulated_bin = SimulatedBin([model.part], camera, DEMO_DISTANCE, PARTS_PER_PILE, int(scene_seed))
        image = simulated_bin.photograph()
        frame = preprocess_frame(image, camera, [model], Settings())
        poses = [model.part.to_centered_pose(instance.pose) for instance in simulated_bin.truth]
        pickable_poses = [
            pose
            for pose, instance in zip(poses, simulated_bin.truth, strict=True)
            if instance.visible_fraction >= MIN_VISIBLE_FRACTION
        ]
        yield SimulatedScene(image, frame.edge_map, frame.detection_image.pinhole, poses, pickable_poses)
