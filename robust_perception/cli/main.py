"""The `robust-perception` command. Each subcommand is a module with `add_arguments` and `run_command`."""

import argparse
import atexit
import gc
import importlib
import os
import sys
from collections.abc import Sequence

from robust_perception.errors import InputError

COMMANDS = {
    "train": "build a part's model from its CAD file",
    "recognize": "find parts in image files",
    "replay": "find parts in every frame of recorded bags",
    "evaluate": "train on and score a data set in BOP layout",
    "simulate": "write simulated bins as a data set in BOP layout",
    "plan": "predict how well a model's part can be located",
    "grasps": "show a gripper's grasps on a part",
    "bin": "measure a bin in a depth image, or locate it by its corners",
    "check": "test a camera and its calibration on a recorded bag",
    "calibrate": "estimate the cameras' poses and focal lengths from a bag of parts",
    "experiment": "repeat an experiment of the two papers",
    "demo": "find your part, or a bundled one, in a simulated bin",
}
EXIT_INVALID_INPUT = 2
EXIT_INTERRUPTED = 130  # 128 + SIGINT
EXIT_BROKEN_PIPE = 141  # 128 + SIGPIPE


def main(argv: Sequence[str] | None = None) -> int:
    argv = list(sys.argv[1:] if argv is None else argv)
    atexit.register(gc.freeze)  # Skips 0.25 s of garbage collection of numba's objects at exit.
    try:
        arguments = build_parser(argv[0] if argv else "").parse_args(argv)
        return int(arguments.run_command(arguments))
    except KeyboardInterrupt:
        return EXIT_INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Or the flush at exit raises again.
        return EXIT_BROKEN_PIPE
    except InputError as error:
        print(f"robust-perception: {error}", file=sys.stderr)
    except OSError as error:
        print(f"robust-perception: {error}. Check the path, its permissions and the free space.", file=sys.stderr)
    return EXIT_INVALID_INPUT


def build_parser(selected_command: str) -> argparse.ArgumentParser:
    """Import and add the options of `selected_command` only, to avoid the import time of the others."""
    parser = argparse.ArgumentParser(
        prog="robust-perception", description="Find CAD parts in images and depth, with a covariance and a light."
    )
    subparsers = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}.")
        if name == selected_command:
            module = importlib.import_module(f"robust_perception.cli.{name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run_command=module.run_command)
    return parser
