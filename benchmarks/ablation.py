"""What each stage of the search contributes on labelled data sets, such as those that `simulate` writes."""

import argparse
from collections import defaultdict
from pathlib import Path

from robust_perception.evaluation.dataset import Dataset
from robust_perception.evaluation.experiments.ablation import build_variants
from robust_perception.evaluation.metrics import SCORE_COLUMNS, compute_score_table, evaluate_target, format_score_row
from robust_perception.evaluation.pose_error import PoseErrorMetrics
from robust_perception.evaluation.run import EvaluationOptions, iterate_models, recognize_timed
from robust_perception.evaluation.views import load_views


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("datasets", type=Path, nargs="+", help="directories in BOP's layout")
    parser.add_argument("--models", type=Path, required=True, help="caches the models, in a directory for each set")
    arguments = parser.parse_args()
    evaluations = defaultdict(list)
    for root in arguments.datasets:
        dataset = Dataset(root)
        targets = dataset.targets
        options = EvaluationOptions(model_directory=arguments.models / root.name)
        for obj_id, model in iterate_models(dataset, targets, options):
            variants = build_variants(model)
            metrics = PoseErrorMetrics.from_part(model.part, dataset.read_model_info(obj_id))
            for target in (target for target in targets if target.obj_id == obj_id):
                if not (instances := dataset.read_instances(target)):
                    continue
                views = load_views(dataset, target, 1, False)
                for name, recognizer in variants.items():
                    result = recognize_timed(recognizer, views)
                    evaluation = evaluate_target(target, result, instances, metrics, views[0].camera, options.tolerance)
                    evaluations[name].append(evaluation)
    print("variant", *SCORE_COLUMNS, sep="\t")
    for name, variant_evaluations in evaluations.items():
        print(name, *format_score_row(compute_score_table(variant_evaluations, {})["all"]), sep="\t")


if __name__ == "__main__":
    main()
