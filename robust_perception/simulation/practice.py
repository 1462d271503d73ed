"""Two practice datasets: random parts in simulated bins, without and with wear."""

from collections.abc import Callable
from pathlib import Path

from robust_perception.geometry.camera import Camera
from robust_perception.simulation.dataset import write_dataset
from robust_perception.simulation.dataset_config import DatasetConfig
from robust_perception.simulation.shapes import near_twin, random_part

PART_COUNT = 40
CLEAN_CONFIG = DatasetConfig(
    Camera.pinhole(1024, 768, 1400),
    image_count=4,
    layouts=("spread", "pile", "absent"),
    distance=(0.45, 0.72),
    jpeg_quality=92,
    seed=2,
)
WORN_CONFIG = DatasetConfig(
    Camera.pinhole(800, 600, 1400),
    image_count=2,
    distance=CLEAN_CONFIG.distance,
    colour=True,
    wear=True,
    jpeg_quality=92,
    seed=3,
)


def write_practice_sets(
    clean: Path,
    worn: Path,
    progress: Callable[[int, int], None] = lambda completed, total: None,
    part_count: int = PART_COUNT,
) -> None:
    """Write one dataset to each of the directories `clean` and `worn`.

    Both have the same meshes, focal length and distance range, so one model per part serves both.
    """
    parts = [random_part(seed) for seed in range(part_count)]
    similar_parts = [near_twin(seed) for seed in range(part_count)]
    write_dataset(parts, CLEAN_CONFIG, clean, progress, similar_parts)
    write_dataset(parts, WORN_CONFIG, worn, progress, similar_parts)
