"""`robust-perception replay`: one JSON line for each frame of some bags, and a comparison with an earlier run."""

import argparse
import json
import sys
from collections.abc import Generator
from contextlib import closing
from dataclasses import replace
from pathlib import Path

from robust_perception.cli.bag_options import add_bag_options, parse_replay_job
from robust_perception.cli.main import EXIT_INVALID_INPUT
from robust_perception.errors import InputError
from robust_perception.output_files import PAGE_SIGNATURE, validate_outputs
from robust_perception.replay.comparison import (
    PoseTolerance,
    find_differences,
    read_expected_records,
    select_expected_records,
)
from robust_perception.replay.junit import JUNIT_SIGNATURE, write_junit
from robust_perception.replay.parallel import replay_on_cluster, replay_on_processes
from robust_perception.replay.run import FrameRecord, ReplayJob, ReplayResult, replay_bag
from robust_perception.replay.summary_page import write_summary
from robust_perception.replay.termination import unwind_on_termination

EXIT_RESULTS_DIFFER = 1
REPORT_FILE_NAME = "index.html"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bags", nargs="+", metavar="BAG", help="rosbag2 directories, or .mcap, .db3 or .bag files")
    parser.add_argument("--record", type=Path, metavar="OUT_BAG", help="write the node's topics to a new bag")
    parser.add_argument("--record-overlay", action="store_true", help="also record the overlay images")
    parser.add_argument("--expect", type=Path, metavar="EARLIER.jsonl", help="exit 1 if the results differ from these")
    parser.add_argument("--expect-mm", type=float, default=1.0, metavar="N", help="translation tolerance (default: 1)")
    parser.add_argument("--expect-deg", type=float, default=1.0, metavar="N", help="rotation tolerance (default: 1)")
    parser.add_argument("--junit", type=Path, metavar="FILE", help="write JUnit XML, with one test case per bag")
    parser.add_argument("--report", type=Path, metavar="DIR", help="write DIR/index.html")
    parser.add_argument("--jobs", type=int, default=0, metavar="N", help="parallel bags (default: one per core)")
    parser.add_argument("--scheduler", metavar="ADDRESS", help="run the bags on this Dask cluster")
    parser.add_argument("--gripper", metavar="FILE", help="add this gripper's grasps to each green")
    parser.add_argument("--bin", metavar="FILE", help="the bin that the grasps must clear; a file from `bin`")
    parser.add_argument(
        "--gather-views",
        action=argparse.BooleanOptionalAction,
        help="fuse each frame with the earlier views of a moving camera; needs a target frame",
    )
    add_bag_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    """An unreadable bag yields exit status 2; the other bags are still processed."""
    for name in ("jobs", "expect_mm", "expect_deg"):
        value = getattr(arguments, name)
        if not value >= 0:  # Also rejects NaN.
            raise InputError(f"--{name.replace('_', '-')} ({value:g}) cannot be negative. Give 0 or more.")
    expected = read_expected_records(arguments.expect) if arguments.expect else None
    jobs = _build_jobs(arguments)
    tolerance = PoseTolerance(arguments.expect_mm, arguments.expect_deg)
    _prepare_outputs(arguments)
    results = []
    differences: dict[str, list[str]] = {}
    with unwind_on_termination(), closing(_run_jobs(jobs, arguments)) as job_results:
        for result in job_results:
            results.append(result)
            if result.error_message:
                print(f"robust-perception: {result.error_message}", file=sys.stderr)
            elif expected is not None:
                expected_records = select_expected_records(result.name, expected, is_only_bag=len(jobs) == 1)
                differences[result.name] = find_differences(result, expected_records, tolerance)
                for message in differences[result.name] or [f"all {len(result.frame_records)} frames are as expected"]:
                    print(f"{result.name}: {message}", file=sys.stderr)
    if arguments.junit:
        write_junit(arguments.junit, results, differences)
    if arguments.report:
        write_summary(arguments.report / REPORT_FILE_NAME, results, differences)
    if any(result.error_message for result in results):
        return EXIT_INVALID_INPUT
    return EXIT_RESULTS_DIFFER if any(differences.values()) else 0


def _build_jobs(arguments: argparse.Namespace) -> list[ReplayJob]:
    """Return one job per distinct bag. Several bags are recorded to the subdirectories INDEX_NAME of --record."""
    bags = list(dict.fromkeys(arguments.bags))
    jobs = []
    for index, bag in enumerate(bags):
        job = parse_replay_job(bag, arguments)
        record_path = arguments.record.absolute() if arguments.record else None
        if record_path and len(bags) > 1:
            record_path /= f"{index}_{job.bag_path.stem}"
        job = replace(
            job,
            record_path=record_path,
            record_overlay=arguments.record_overlay,
            collect_overlays=bool(arguments.report),
        )
        jobs.append(job)
    return jobs


def _prepare_outputs(arguments: argparse.Namespace) -> None:
    """Validate the output paths and create their directories, so that an error occurs before the replay."""
    if arguments.record and arguments.record.exists():
        raise InputError(f"--record {arguments.record} exists already. Give a new directory.")
    input_paths = [*arguments.bags, *arguments.model, arguments.expect, arguments.settings]
    report_path = arguments.report and arguments.report / REPORT_FILE_NAME
    if arguments.junit:
        validate_outputs("--junit", [arguments.junit], input_paths, JUNIT_SIGNATURE)
    if report_path:
        validate_outputs("--report", [report_path], input_paths, PAGE_SIGNATURE)
    output_paths = [path.resolve() for path in (arguments.junit, report_path) if path]
    if len(set(output_paths)) < len(output_paths):
        raise InputError(f"--junit and --report both write {report_path}. Give different paths.")
    if arguments.record and any(path.is_relative_to(arguments.record.resolve()) for path in output_paths):
        raise InputError(f"--junit or --report is inside --record {arguments.record}. Give a path outside the bag.")
    for path in output_paths:
        path.parent.mkdir(parents=True, exist_ok=True)


def _run_jobs(jobs: list[ReplayJob], arguments: argparse.Namespace) -> Generator[ReplayResult, None, None]:
    """Replay `jobs` and print their frame records: immediately if sequential, else when each job ends."""
    if arguments.scheduler:
        results = replay_on_cluster(jobs, arguments.scheduler)
    elif len(jobs) > 1 and arguments.jobs != 1:
        results = replay_on_processes(jobs, arguments.jobs)
    else:
        yield from (replay_bag(job, _print_record) for job in jobs)
        return
    for result in results:
        for record in result.frame_records:
            _print_record(record)
        yield result


def _print_record(record: FrameRecord) -> None:
    print(json.dumps(record), flush=True)
