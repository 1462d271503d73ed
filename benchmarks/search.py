"""Time the search on a BOP-layout set, and a peer implementation in the same run.

The peer is any script that is called as `SCRIPT DATASET RESULTS.jsonl OBJ_ID...` and writes a line with "seconds"
for each target, as `evaluate` does. The two alternate part by part, so that both run under the same load.
"""

import argparse
import json
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from common import print_table

from robust_perception.evaluation.dataset import Dataset, Target
from robust_perception.evaluation.run import EvaluationOptions, iterate_models, recognize_timed
from robust_perception.evaluation.views import load_views
from robust_perception.prediction.model import Model
from robust_perception.recognizer import Recognizer
from robust_perception.settings import Settings


def time_peer(arguments: argparse.Namespace, obj_id: int) -> list[float]:
    with TemporaryDirectory() as directory:
        results_path = Path(directory) / "results.jsonl"
        command = [arguments.python, arguments.peer, arguments.dataset, results_path, str(obj_id)]
        subprocess.run(command, stdout=sys.stderr, check=True)
        return [1000 * json.loads(line)["seconds"] for line in results_path.read_text().splitlines()]


def time_recognizer(
    dataset: Dataset, targets: list[Target], models: list[Model], settings: Settings
) -> dict[Target, float]:
    recognizer = Recognizer(models, settings)
    recognizer.warm_up()
    return {target: 1000 * recognize_timed(recognizer, load_views(dataset, target)).seconds for target in targets}


def measure_workloads(arguments: argparse.Namespace) -> dict[str, list[float]]:
    """Return the time of each target in milliseconds, by workload."""
    dataset = Dataset(arguments.dataset)
    targets = [target for target in dataset.targets if not arguments.parts or target.obj_id in arguments.parts]
    models = dict(iterate_models(dataset, targets, EvaluationOptions(model_directory=arguments.models)))
    groups = dataset.read_groups()
    times: dict[str, list[float]] = {name: [] for name in ("peer", "full", "pile", "best green", "extra model")}
    for obj_id, model in models.items():
        part_targets = [target for target in targets if target.obj_id == obj_id]
        pile_targets = [target for target in part_targets if target.scene_id in groups.get("pile", ())]
        times["peer"] += time_peer(arguments, obj_id) if arguments.peer else []
        full_ms = time_recognizer(dataset, part_targets, [model], Settings())
        times["full"] += full_ms.values()
        times["pile"] += [full_ms[target] for target in pile_targets]
        times["best green"] += time_recognizer(dataset, pile_targets, [model], Settings(parts_wanted=1)).values()
        if len(models) > 1:
            unmixed_targets = pile_targets + [
                target for target in part_targets if target.scene_id in groups.get("single", ())
            ]
            all_models_ms = time_recognizer(dataset, unmixed_targets, list(models.values()), Settings())
            times["extra model"] += [
                (all_models_ms[target] - full_ms[target]) / (len(models) - 1) for target in unmixed_targets
            ]
    return times


def format_rows(times: dict[str, list[float]]) -> Iterator[tuple[str, str, str]]:
    times_ms = {name: float(np.median(values)) for name, values in times.items() if values}
    times_ms["95th percentile"] = float(np.percentile(times["full"], 95))
    for workload, name, reference, reference_label in (
        ("the peer, median", "peer", None, ""),
        ("full search, median", "full", "peer", "the peer"),
        ("full search, 95th percentile", "95th percentile", "full", "the median"),
        ("full search of a pile", "pile", None, ""),
        ("only the best green, in a pile", "best green", "pile", "the full search of a pile"),
        ("each additional model, its part absent", "extra model", "peer", "the peer"),
    ):
        if name in times_ms:
            ratio = f"{times_ms[name] / times_ms[reference]:.2f} × {reference_label}" if reference in times_ms else ""
            yield workload, f"{times_ms[name]:.1f}", ratio


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--peer", type=Path, metavar="SCRIPT")
    parser.add_argument("--python", default=sys.executable, help="the interpreter that runs the peer")
    parser.add_argument("--parts", type=int, nargs="+", metavar="OBJ_ID")
    parser.add_argument("--models", type=Path, metavar="DIR", help="cache directory for trained models")
    print_table(["workload", "ms", "ratio"], format_rows(measure_workloads(parser.parse_args())))
