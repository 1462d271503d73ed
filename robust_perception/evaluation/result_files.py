"""Write an evaluation's results as JSON lines, and in the CSV format of the BOP benchmark."""

import json
from collections import defaultdict
from pathlib import Path

from robust_perception.evaluation.dataset import METERS_PER_MM, Target
from robust_perception.output_files import write_output
from robust_perception.results import Result


def write_json_lines(results: dict[Target, Result], path: Path) -> None:
    lines = [json.dumps(target.to_json() | result.to_json()) + "\n" for target, result in results.items()]
    write_output(path, "".join(lines))


def write_bop_csv(results: dict[Target, Result], path: Path) -> None:
    """Translations are in millimeters. BOP requires one time per image, so the times of its targets are summed."""
    image_times_s: dict[tuple[int, int], float] = defaultdict(float)
    for target, result in results.items():
        image_times_s[target.scene_id, target.im_id] += result.seconds
    lines = ["scene_id,im_id,obj_id,score,R,t,time"]
    for target, result in results.items():
        time_s = image_times_s[target.scene_id, target.im_id]
        for detection in result.detections:
            rotation = " ".join(map(str, detection.pose.rotation.ravel()))
            translation = " ".join(map(str, detection.pose.translation / METERS_PER_MM))
            lines.append(",".join(map(str, (*target, detection.score, rotation, translation, time_s))))
    write_output(path, "\n".join(lines) + "\n")
