"""`robust-perception experiment`: run the module of `evaluation.experiments` that has the given name."""

import argparse
import importlib
from pathlib import Path

from robust_perception.errors import InputError
from robust_perception.output_files import PNG_SIGNATURE, validate_outputs

EXPERIMENTS = {
    "views": "accuracy of view classification, top-1 and top-k",
    "matching": "time, false alarms and misdetections with features in the order of R·D, and of D alone",
    "selection": "pose error with greedily chosen, random and all features",
    "ablation": "each stage's effect on recall and time",
    "estimators": "error against the fraction of outliers, with and without leverage points",
    "next_view": "yellows that turn green with the suggested next view, and with a random one",
    "calibration": "claimed against observed probability, for the score and the covariance",
}


def add_arguments(parser: argparse.ArgumentParser) -> None:
    help_text = "; ".join(f"{name}: {summary}" for name, summary in EXPERIMENTS.items())
    parser.add_argument("name", choices=EXPERIMENTS, metavar="NAME", help=help_text)
    parser.add_argument(
        "--out", type=Path, default=Path("experiment_output"), metavar="DIR", help="(default: %(default)s)"
    )
    parser.add_argument("--trials", type=int, metavar="N", help="number of trials (default: set by the experiment)")
    parser.add_argument("--seed", type=int, default=0, metavar="N")


def run_command(arguments: argparse.Namespace) -> int:
    if arguments.seed < 0:
        raise InputError(f"--seed ({arguments.seed}) must be 0 or more.")
    if arguments.trials is not None and arguments.trials < 1:
        raise InputError(f"--trials ({arguments.trials}) must be 1 or more.")
    output_paths = [arguments.out / f"{arguments.name}{suffix}" for suffix in (".csv", ".png")]
    validate_outputs("--out", output_paths, [], PNG_SIGNATURE)
    arguments.out.mkdir(parents=True, exist_ok=True)
    experiment = importlib.import_module(f"robust_perception.evaluation.experiments.{arguments.name}")
    experiment.run_experiment(arguments.out, arguments.trials or experiment.DEFAULT_TRIAL_COUNT, arguments.seed)
    return 0
