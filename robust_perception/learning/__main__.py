"""`python -m robust_perception.learning`: renders scenes of generated parts, and fits every shipped weight on them.

Each stage uses the weights of the stages before it, so they are written into the package as they are fitted.
"""

import argparse
import json
import logging
import os
from concurrent.futures import Executor
from functools import partial
from pathlib import Path

import numpy as np

from robust_perception.array_types import BoolArray, FloatArray
from robust_perception.detection.classifiers import HYPOTHESIS_WEIGHTS_PATH
from robust_perception.diagnosis.bounds import CONFIDENCE
from robust_perception.diagnosis.covariance_factors import COVARIANCE_FACTORS_PATH
from robust_perception.errors import InputError
from robust_perception.estimation import edge_strips
from robust_perception.learning import verifier_training
from robust_perception.learning.edge_network import export_edge_network
from robust_perception.learning.edge_scenes import make_training_view, prepare_edge_scene
from robust_perception.learning.edge_training import train_edge_network
from robust_perception.learning.strip_scenes import collect_traced_strips, render_sharp_strips
from robust_perception.learning.strip_training import train_strip_network
from robust_perception.learning.verifier_samples import (
    Outcome,
    Samples,
    collect_joint_samples,
    collect_single_view_samples,
)
from robust_perception.learning.verifier_scenes import SceneBatch, list_batches, prepare_batch, prepare_model
from robust_perception.learning.worker_pool import gather_results, start_workers, submit_jobs
from robust_perception.segmentation.edge_field import NETWORK_PATH
from robust_perception.simulation.path_tracing.backend import DEVICES, check_device
from robust_perception.verification.covariance_inflation import INFLATION_WEIGHTS_PATH
from robust_perception.verification.identity_probability import IDENTITY_INPUT_NAMES, IDENTITY_WEIGHTS_PATH
from robust_perception.verification.joint_probability import JOINT_INPUT_NAMES, JOINT_WEIGHTS_PATH
from robust_perception.verification.pose_candidates import COMPARISON_WEIGHTS_PATH

# The stages in their order, each with the fraction of --minutes after which it starts no further job.
STAGE_TIME_FRACTIONS = {
    "edge-scenes": 0.2,
    "edge-network": 0.17,
    "edge-model": 0.06,
    "scenes": 0.2,
    "hypotheses": 0.025,
    "rivals": 0.1,
    "identity": 0.17,
    "joint": 0.075,
}
MIN_COVARIANCE_SAMPLE_COUNT = 50
PROBABILITY_NETWORKS = {
    "identity": (IDENTITY_INPUT_NAMES, IDENTITY_WEIGHTS_PATH),
    "joint": (JOINT_INPUT_NAMES, JOINT_WEIGHTS_PATH),
}
SHARP_PARTS_PER_TRACED_SCENE = 0.2
FIRST_SHARP_PART_SEED = 5000

logger = logging.getLogger(__name__)


def main() -> None:
    arguments = _parse_arguments()
    logging.basicConfig(level=logging.INFO, format="%(asctime)s %(message)s")
    arguments.work.mkdir(parents=True, exist_ok=True)
    with start_workers(arguments.processes) as executor:
        for stage in arguments.stages:
            _run_stage(stage, arguments, executor, 60 * arguments.minutes * STAGE_TIME_FRACTIONS[stage])
            logger.info("Finished the stage %s.", stage)


def _parse_arguments() -> argparse.Namespace:
    stages = list(STAGE_TIME_FRACTIONS)
    parser = argparse.ArgumentParser(prog="python -m robust_perception.learning", description=__doc__)
    parser.add_argument("work", type=Path, help="directory in which models and scenes are cached")
    parser.add_argument("--device", choices=DEVICES, default="cpu", help="for rendering and for the edge networks")
    parser.add_argument("--minutes", type=float, default=240, help="time that the stages share; fits take longer")
    parser.add_argument("--edge-scenes", type=int, default=3000, help="maximum of scenes for the edge networks")
    parser.add_argument("--parts", type=int, default=100, help="generated parts for the verifier")
    parser.add_argument("--batches", type=int, default=6, help="maximum of batches of six scenes per part")
    parser.add_argument("--samples", type=int, default=4, help="paths per pixel")
    parser.add_argument("--processes", type=int, default=os.cpu_count(), help="number of worker processes")
    parser.add_argument("--stages", nargs="+", choices=stages, default=stages, help="the stages to run")
    arguments = parser.parse_args()
    try:
        check_device(arguments.device)
    except InputError as error:
        parser.error(str(error))
    return arguments


def _run_stage(stage: str, arguments: argparse.Namespace, executor: Executor, timeout_s: float) -> None:
    directory = arguments.work
    rendering = {"device": arguments.device, "sample_count": arguments.samples}
    edge_scene_paths = sorted(directory.glob("*.view"))
    if stage == "edge-scenes":
        render = partial(prepare_edge_scene, directory, **rendering)
        gather_results(submit_jobs(executor, render, range(arguments.edge_scenes)), timeout_s)
    elif stage == "edge-network":
        views = gather_results(submit_jobs(executor, make_training_view, edge_scene_paths))
        # The workers train the verifier's models while the GPU trains the network.
        part_count = arguments.parts if arguments.device == "cuda" else 0
        futures = submit_jobs(executor, partial(prepare_model, directory), range(part_count))
        export_edge_network(train_edge_network(views, arguments.device, timeout_s), NETWORK_PATH)
        gather_results(futures)
    elif stage == "edge-model":
        _fit_edge_model(edge_scene_paths, arguments.device, executor, timeout_s)
    elif stage == "scenes":
        parts = gather_results(submit_jobs(executor, partial(prepare_model, directory), range(arguments.parts)))
        batches = [SceneBatch(part, batch) for batch in range(arguments.batches) for part in parts]
        render_batch = partial(prepare_batch, directory, **rendering)
        gather_results(submit_jobs(executor, render_batch, batches), timeout_s)
    else:
        _run_pass(stage, directory, executor, timeout_s)


def _fit_edge_model(scene_paths: list[Path], device: str, executor: Executor, timeout_s: float) -> None:
    sharp_count = round(SHARP_PARTS_PER_TRACED_SCENE * len(scene_paths))
    sharp_seeds = range(FIRST_SHARP_PART_SEED, FIRST_SHARP_PART_SEED + sharp_count)
    futures = submit_jobs(executor, render_sharp_strips, sharp_seeds)
    futures += submit_jobs(executor, collect_traced_strips, scene_paths)
    strips = np.concatenate(gather_results(futures, timeout_s))
    logger.info("Collected %d strips.", len(strips))
    train_strip_network(strips, device).save(edge_strips.WEIGHTS_PATH)


def _run_pass(stage: str, directory: Path, executor: Executor, timeout_s: float) -> None:
    """Search the scenes with the current weights, keep the samples in `directory`, and fit on them."""
    collect = partial(collect_single_view_samples, directory, with_hypotheses=stage != "identity")
    if stage == "joint":
        collect = partial(collect_joint_samples, directory)
    by_batch = gather_results(submit_jobs(executor, collect, list_batches(directory)), timeout_s)
    names = {name for samples in by_batch for name in samples}
    samples = {name: np.concatenate([each[name] for each in by_batch if name in each]) for name in names}
    logger.info("Collected %s.", {name[:-5]: len(samples[name]) for name in sorted(names) if name.endswith("_part")})
    np.savez(directory / f"{stage}.npz", **samples)  # type: ignore[arg-type]
    _fit_weights(stage, samples, executor)


def _fit_weights(stage: str, samples: Samples, executor: Executor) -> None:
    """Fit what `stage` determines, and write it into the package."""
    if stage in ("hypotheses", "rivals"):
        hypothesis_future = executor.submit(verifier_training.fit_hypothesis_network, samples)
        verifier_training.fit_comparison_network(samples, executor).save(COMPARISON_WEIGHTS_PATH)
        hypothesis_future.result().save(HYPOTHESIS_WEIGHTS_PATH)
    if stage in ("rivals", "identity"):
        verifier_training.fit_inflation_network(samples, executor).save(INFLATION_WEIGHTS_PATH)
    if stage != "hypotheses":
        _fit_probability("joint" if stage == "joint" else "identity", samples, executor)
    _fit_covariance_factors(samples)


def _fit_probability(name: str, samples: Samples, executor: Executor) -> None:
    input_names, path = PROBABILITY_NETWORKS[name]
    network, scores = verifier_training.fit_identity_network(samples, name, input_names, executor)
    network.save(path)
    outcomes = samples[f"{name}_targets"][:, 0]
    is_similar = outcomes == Outcome.SIMILAR_PART
    logger.info("%d of %d similar parts score from 0.99.", (scores[is_similar] >= CONFIDENCE).sum(), is_similar.sum())
    _log_calibration(scores[~is_similar], outcomes[~is_similar] == Outcome.CORRECT)


def _fit_covariance_factors(samples: Samples) -> None:
    factors = json.loads(COVARIANCE_FACTORS_PATH.read_text())
    for key in factors:
        if len(samples.get(f"{key}_error", ())) >= MIN_COVARIANCE_SAMPLE_COUNT:
            factors[key] = verifier_training.fit_covariance_factor(samples, key)
    COVARIANCE_FACTORS_PATH.write_text(json.dumps(factors) + "\n")
    logger.info("Covariance factors: %s.", factors)


def _log_calibration(scores: FloatArray, is_correct: BoolArray) -> None:
    """Report, on held-out parts, the wrong poses among the scores from CONFIDENCE, and each tenth's observed rate."""
    is_confident = scores >= CONFIDENCE
    counts = is_correct.sum(), is_confident.sum(), (is_confident & ~is_correct).sum()
    logger.info("%d correct poses; %d scores from 0.99, of which %d are wrong.", *counts)
    bins = np.minimum((10 * scores).astype(int), 9)
    for index in np.unique(bins):
        rows = bins == index
        logger.info("Score %.3f: observed %.3f of %d.", scores[rows].mean(), is_correct[rows].mean(), rows.sum())


if __name__ == "__main__":
    main()
