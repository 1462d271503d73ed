"""The samples that the shipped weights are fitted on. The fits themselves need PyTorch."""

import numpy as np

from robust_perception.estimation.edge_strips import compute_position_log_ratios, load_strip_network
from robust_perception.learning.strip_scenes import render_sharp_strips
from robust_perception.learning.verifier_samples import collect_joint_samples, collect_single_view_samples
from robust_perception.learning.verifier_scenes import BATCH_SCENE_COUNTS, SceneBatch, prepare_batch, prepare_model
from robust_perception.verification.identity_probability import IDENTITY_INPUT_NAMES
from robust_perception.verification.joint_probability import JOINT_INPUT_NAMES


def test_the_shipped_edge_model_prefers_the_labelled_offsets_of_an_unseen_part():
    strips = render_sharp_strips(9000).astype(float)
    strips = strips[np.isfinite(strips[:, -1])]
    outputs = load_strip_network().predict(strips[:, :-1])
    assert compute_position_log_ratios(outputs, strips[:, -1].copy()).mean() > 0.8
    assert compute_position_log_ratios(outputs, -strips[:, -1]).mean() < 0


def test_a_rasterised_scene_gives_labelled_samples_for_every_network(tmp_path, monkeypatch):
    monkeypatch.setitem(BATCH_SCENE_COUNTS, "cpu", (0, 1))
    batch = SceneBatch(prepare_model(tmp_path, 0), 0)
    prepare_batch(tmp_path, batch, "cpu", sample_count=1)
    samples = collect_single_view_samples(tmp_path, batch, with_hypotheses=True) | collect_joint_samples(
        tmp_path, batch
    )
    assert samples["identity_inputs"].shape[1] == len(IDENTITY_INPUT_NAMES)
    assert samples["joint_inputs"].shape[1] == len(JOINT_INPUT_NAMES)
    assert all(np.isfinite(values).all() for values in samples.values())
    for name in ("identity", "joint", "hypothesis"):
        assert 0 < (samples[f"{name}_targets"][:, 0] == 1).mean() < 1
