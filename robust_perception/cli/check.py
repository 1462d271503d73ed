"""`robust-perception check`: compare the observed pose scatter with the covariance, on a bag of one static part."""

import argparse

from robust_perception.calibration.repeatability import analyze_repeatability
from robust_perception.cli.bag_options import add_bag_options, parse_replay_job
from robust_perception.replay.calibration_check import collect_static_measurements, format_report, split_job_by_camera
from robust_perception.workcell.configuration import Configuration


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("bag", metavar="BAG", help="a static part, seen from several robot poses, with TF")
    add_bag_options(parser)


def run_command(arguments: argparse.Namespace) -> int:
    jobs = split_job_by_camera(parse_replay_job(arguments.bag, arguments))
    for index, (camera_name, job) in enumerate(jobs.items()):
        if len(jobs) > 1:
            print(f"\n{camera_name}" if index else camera_name)
        part, measurements = collect_static_measurements(job)
        report = analyze_repeatability(measurements, part)
        print(f"Part: {part.name}. Green poses: {len(measurements)}. Robot poses: {len(report.robot_pose_means)}.\n")
        print(format_report(report, Configuration().with_values(job.parameters)))
    return 0
