"""Does the suggested next view turn more yellows green than a random view of the same tilt?

Each simulated pile is searched from above. If that leaves yellows, a second view is fused with the first: once the
suggested one, and once the same pose rotated by a random angle about the first view's axis.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from robust_perception.evaluation.experiments.output import create_plot, write_plot, write_table
from robust_perception.geometry.pose import Pose
from robust_perception.geometry.pose_error import exceeds_tolerance
from robust_perception.model_cache import load_or_train_model
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.results import Detection
from robust_perception.sensors.view import View
from robust_perception.settings import Settings, TrainingSettings
from robust_perception.simulation.bin import SimulatedBin
from robust_perception.simulation.parts import DEMO_DISTANCE, demo_camera, demo_part

DEFAULT_TRIAL_COUNT = 40  # Piles.
PARTS_PER_PILE = 12
MAX_MATCH_DISTANCE_DIAMETERS = 0.2  # For a yellow to be on a true part.
COLUMNS = ("yellow parts", "turned green", "wrong greens")


def run_experiment(output_directory: Path, trial_count: int = DEFAULT_TRIAL_COUNT, seed: int = 0) -> None:
    model = load_or_train_model(demo_part(), demo_camera(), TrainingSettings(*DEMO_DISTANCE))
    counts = measure_views(model, trial_count, seed)
    figure, (panel,) = create_plot(1)
    panel.bar(list(counts), [row[1] / max(row[0], 1) for row in counts.values()])
    panel.set(ylabel="fraction of the yellow parts that turn green")
    write_table(output_directory / "next_view.csv", ["view", *COLUMNS], [[name, *row] for name, row in counts.items()])
    write_plot(output_directory / "next_view.png", figure)


def measure_views(model: Model, trial_count: int, seed: int) -> dict[str, list[int]]:
    """Return the COLUMNS for the suggested and for the random view."""
    rng = np.random.default_rng(seed)
    camera = demo_camera()
    recognizer = Recognizer([model])
    counts = {"suggested": np.zeros(3, int), "random": np.zeros(3, int)}
    for _ in range(trial_count):
        simulated = SimulatedBin([model.part], camera, DEMO_DISTANCE, PARTS_PER_PILE, int(rng.integers(2**31)))
        true_poses = [model.part.to_centered_pose(instance.pose) for instance in simulated.truth]
        first_view = View(simulated.photograph(), camera)
        result = recognizer.recognize_views([first_view])
        if (suggested := result.next_view) is None:
            continue
        centers = np.array([each.pose.apply(model.part.centre) for each in result.detections if each.light == "yellow"])
        distances = [np.linalg.norm(centers - pose.translation, axis=1).min() for pose in true_poses]
        yellow_indices = set(np.flatnonzero(np.less(distances, MAX_MATCH_DISTANCE_DIAMETERS * model.part.diameter)))
        yellow_indices -= set(_match_greens(result.greens, true_poses, model))
        distance = float(np.mean(DEMO_DISTANCE))
        target = suggested.translation + distance * suggested.rotation[:, 2]
        rotation = Rotation.from_rotvec([0, 0, rng.uniform(0, 2 * np.pi)]).as_matrix()
        random_pose = Pose(
            rotation @ suggested.rotation @ rotation.T, target + rotation @ (suggested.translation - target)
        )
        for name, pose in (("suggested", suggested), ("random", random_pose)):
            fused = recognizer.recognize_views([first_view, View(simulated.photograph(pose), camera, None, pose)])
            matches = _match_greens(fused.greens, true_poses, model)
            counts[name] += [len(yellow_indices), len(yellow_indices & set(matches)), matches.count(-1)]
    return {name: row.tolist() for name, row in counts.items()}


def _match_greens(greens: Sequence[Detection], true_poses: Sequence[Pose], model: Model) -> list[int]:
    """Return the index of each green's true pose, or -1."""
    part = model.part
    matches = []
    for green in greens:
        pose = part.to_centered_pose(green.pose)
        is_correct = [not exceeds_tolerance(true_pose, pose, part, Settings()) for true_pose in true_poses]
        matches.append(is_correct.index(True) if any(is_correct) else -1)
    return matches
