"""`robust-perception evaluate`: train on a data set in BOP layout, detect its targets and score the results."""

import argparse
import json
from collections.abc import Iterable
from pathlib import Path

from robust_perception.cli.options import add_gripper_option, add_settings_options, load_gripper_option, parse_settings
from robust_perception.cli.progress import show_progress_bar
from robust_perception.errors import InputError
from robust_perception.evaluation.dataset import Dataset, Target
from robust_perception.evaluation.metrics import SCORE_COLUMNS, compute_score_table, format_score_row
from robust_perception.evaluation.report import write_report
from robust_perception.evaluation.result_files import write_bop_csv, write_json_lines
from robust_perception.evaluation.run import EvaluationOptions, evaluate_dataset, validate_dataset
from robust_perception.output_files import PAGE_SIGNATURE, validate_outputs, write_output
from robust_perception.sensors.view import MAX_VIEW_COUNT

OUTPUT_FILE_NAMES = ("results.jsonl", "results.csv", "scores.json", "report.html")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, metavar="DATASET", help="a directory in BOP layout, with meshes in mm")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="DIR", help="directory for the results and the report"
    )
    parser.add_argument(
        "--distance", type=float, nargs=2, metavar=("MIN", "MAX"), help="in metres (default: from workspace.json)"
    )
    parser.add_argument(
        "--tolerance",
        type=float,
        default=EvaluationOptions.tolerance,
        metavar="FRACTION",
        help="for scoring: the maximum error of a correct pose, as a fraction of the diameter (default: %(default)s)",
    )
    parser.add_argument("--models", type=Path, metavar="DIR", help="cache trained models in this directory")
    parser.add_argument("--parts", type=int, nargs="+", metavar="OBJ_ID", help="search for these parts only")
    parser.add_argument(
        "--no-funnel", action="store_true", help="skip the recall by stage, which needs a second search"
    )
    parser.add_argument(
        "--declare-symmetry", action="store_true", help="train each part with its symmetries in models_info.json"
    )
    parser.add_argument("--depth", action="store_true", help="also use the depth images")
    parser.add_argument(
        "--views", type=int, default=1, metavar="N", help="fuse each target's image with its scene's next N - 1"
    )
    add_gripper_option(parser)
    parser.add_argument(
        "--split",
        default="test",
        metavar="NAME",
        help="the scenes' directory, such as val or test_kinect (default: test)",
    )
    parser.add_argument(
        "--sensor",
        nargs="+",
        default=[],
        metavar="NAME",
        help="sensors of a multi-camera set to fuse; poses are in the first one's frame (default: BOP's reference)",
    )
    parser.add_argument("--targets", type=Path, metavar="FILE", help="a list such as test_targets_bop24.json")
    add_settings_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    if not 0 < arguments.tolerance <= 1:
        raise InputError(
            f"--tolerance ({arguments.tolerance:g}) must be a fraction of the diameter in (0, 1], such as 0.1."
        )
    view_count = arguments.views * max(len(arguments.sensor), 1)
    if not 1 <= view_count <= MAX_VIEW_COUNT:
        raise InputError(f"--views ({arguments.views}) times the number of sensors must be from 1 to {MAX_VIEW_COUNT}.")
    options = EvaluationOptions(
        settings=parse_settings(arguments),
        distance_range=tuple(arguments.distance) if arguments.distance else None,
        tolerance=arguments.tolerance,
        model_directory=arguments.models,
        stage_recall=not arguments.no_funnel and view_count == 1,
        declare_symmetry=arguments.declare_symmetry,
        use_depth=arguments.depth,
        view_count=arguments.views,
        gripper=load_gripper_option(arguments),
    )
    dataset = Dataset(arguments.dataset, arguments.split, arguments.sensor, arguments.targets)
    targets = _select_targets(dataset, arguments.parts)
    validate_dataset(dataset, targets, options)
    output_directory: Path = arguments.out
    output_paths = [output_directory / name for name in OUTPUT_FILE_NAMES]
    validate_outputs("--out", output_paths, [], PAGE_SIGNATURE)
    json_path, csv_path, scores_path, report_path = output_paths
    output_directory.mkdir(parents=True, exist_ok=True)
    with show_progress_bar("training and searching") as progress:
        evaluation = evaluate_dataset(dataset, targets, options, progress)
    write_json_lines(evaluation.results, json_path)
    write_bop_csv(evaluation.results, csv_path)
    score_table = compute_score_table(evaluation.target_evaluations, dataset.read_groups())
    write_output(scores_path, json.dumps(score_table, indent=1) + "\n")
    write_report(dataset, evaluation, options, report_path)
    if score_table:
        _print_row("", SCORE_COLUMNS)
    for group_name, scores in score_table.items():
        _print_row(group_name, format_score_row(scores))
    print(f"report: {report_path}")
    return 0


def _print_row(label: str, cells: Iterable[object]) -> None:
    print(f"{label:8}", *(f"{cell:>7}" for cell in cells))


def _select_targets(dataset: Dataset, requested_ids: list[int] | None) -> list[Target]:
    available_ids = sorted({target.obj_id for target in dataset.targets})
    if not available_ids:
        raise InputError(f"{dataset.root} has no targets. List them in test_targets_bop19.json.")
    if missing_ids := sorted(set(requested_ids or ()) - set(available_ids)):
        raise InputError(f"--parts: the dataset has no targets for {missing_ids}. Choose among {available_ids}.")
    return [target for target in dataset.targets if target.obj_id in (requested_ids or available_ids)]
