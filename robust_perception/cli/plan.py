"""`robust-perception plan`: predict the green fraction, the precision and the ambiguous views of a model's part."""

import argparse
from pathlib import Path

from robust_perception.cli.options import add_settings_options, parse_settings
from robust_perception.cli.progress import show_progress_bar
from robust_perception.errors import InputError
from robust_perception.output_files import PAGE_SIGNATURE, validate_outputs
from robust_perception.planning.accuracy_prediction import DEFAULT_VIEW_COUNT, predict_accuracy
from robust_perception.planning.pile_prediction import DEFAULT_PILE_COUNT, predict_piles
from robust_perception.planning.pile_summary import summarize_piles
from robust_perception.planning.plan_page import write_plan
from robust_perception.prediction.model_file import load_model

MAX_VIEW_COUNT = 2000  # Each view holds one image per distance in memory.
MAX_PILE_COUNT = 1000


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", type=Path, metavar="MODEL", help="a file from `train`")
    parser.add_argument("--out", type=Path, metavar="PAGE", help="the page to write (default: MODEL.plan.html)")
    parser.add_argument(
        "--views",
        type=int,
        default=DEFAULT_VIEW_COUNT,
        metavar="N",
        help="view count over the sphere (default: %(default)s)",
    )
    parser.add_argument(
        "--piles",
        type=int,
        default=DEFAULT_PILE_COUNT,
        metavar="N",
        help="path-traced piles at each of three distances (default: %(default)s)",
    )
    parser.add_argument("--depth", action="store_true", help="give the recogniser a simulated depth image of each pile")
    add_settings_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    settings = parse_settings(arguments)
    model = load_model(arguments.model)
    page_path: Path = arguments.out or arguments.model.with_name(f"{arguments.model.name}.plan.html")
    if not 1 <= arguments.views <= MAX_VIEW_COUNT:
        raise InputError(f"--views ({arguments.views}) must be from 1 to {MAX_VIEW_COUNT}.")
    if not 1 <= arguments.piles <= MAX_PILE_COUNT:
        raise InputError(f"--piles ({arguments.piles}) must be from 1 to {MAX_PILE_COUNT}.")
    validate_outputs("--out", [page_path], [arguments.model, arguments.settings], PAGE_SIGNATURE)
    page_path.parent.mkdir(parents=True, exist_ok=True)
    with show_progress_bar("views") as progress:
        prediction = predict_accuracy(model.part, model.settings, model.focal, settings, arguments.views, progress)
    with show_progress_bar("piles") as progress:
        piles = predict_piles(model, settings, arguments.piles, arguments.depth, progress)
    write_plan(page_path, prediction, piles, arguments.depth)
    print(f"{summarize_piles(piles)}\npage: {page_path}")
    return 0
