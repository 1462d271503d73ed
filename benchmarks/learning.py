"""Measure the effect of `train --images` on a data set: adapt to every other image of a part, and score the rest."""

import argparse
from pathlib import Path

from common import print_table

from robust_perception.adaptation import adapt_model
from robust_perception.evaluation.dataset import Dataset
from robust_perception.evaluation.metrics import (
    SCORE_COLUMNS,
    TargetEvaluation,
    compute_score_table,
    evaluate_target,
    format_score_row,
)
from robust_perception.evaluation.pose_error import PoseErrorMetrics
from robust_perception.evaluation.run import EvaluationOptions, iterate_models
from robust_perception.recognizer import Recognizer


def cross_validate_adaptation(arguments: argparse.Namespace) -> dict[str, list[TargetEvaluation]]:
    """Evaluate the predicted and the adapted models by two-fold cross-validation."""
    dataset = Dataset(arguments.dataset)
    requested = [target for target in dataset.targets if not arguments.parts or target.obj_id in arguments.parts]
    evaluations: dict[str, list[TargetEvaluation]] = {"predicted": [], "adapted": []}
    for obj_id, model in iterate_models(dataset, requested, EvaluationOptions(model_directory=arguments.models)):
        targets = [target for target in requested if target.obj_id == obj_id]
        views = [dataset.load_view(target) for target in targets]
        error_metrics = PoseErrorMetrics.from_part(model.part, dataset.read_model_info(obj_id))
        for fold in (0, 1):
            adapted_model = adapt_model(model, [image for image, _ in views[fold::2]], views[0][1]).model
            held_out = list(zip(targets, views, strict=True))[1 - fold :: 2]
            for name, recognizer in (("predicted", Recognizer([model])), ("adapted", Recognizer([adapted_model]))):
                for target, (image, camera) in held_out:
                    result = recognizer.recognize(image, camera)
                    ground_truth = dataset.read_instances(target) or []
                    evaluations[name].append(
                        evaluate_target(target, result, ground_truth, error_metrics, camera, arguments.tolerance)
                    )
    return evaluations


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dataset", type=Path, help="in BOP layout, with one camera for all images")
    parser.add_argument("--parts", type=int, nargs="+", metavar="OBJ_ID")
    parser.add_argument("--models", type=Path, metavar="DIR", help="cache directory for trained models")
    parser.add_argument("--tolerance", type=float, default=0.1, help="in diameters (default: %(default)s)")
    rows = [
        [name, *format_score_row(compute_score_table(evaluations, {})["all"])]
        for name, evaluations in cross_validate_adaptation(parser.parse_args()).items()
    ]
    print_table(["model", *SCORE_COLUMNS], rows)
