import numpy as np
import pytest

from robust_perception.jit.perceptron import Perceptron

INPUT_NAMES = ("a", "b", "c")


def make_perceptron():
    rng = np.random.default_rng(0)
    layers = tuple(rng.normal(size=shape).astype(np.float32) for shape in ((4, 32), (33, 16)))
    return Perceptron(INPUT_NAMES, np.array([[-1] * 3, [2] * 3], np.float32), layers)


@pytest.mark.parametrize("row_count", [0, 1, 4, 7])
def test_prediction_equals_numpy_on_clipped_inputs(row_count):
    network = make_perceptron()
    inputs = np.random.default_rng(1).normal(0, 2, (row_count, 3))
    first, second = network.layers
    expected = np.maximum(inputs.clip(-1, 2) @ first[:-1] + first[-1], 0) @ second[:-1] + second[-1]
    assert network.predict(inputs) == pytest.approx(expected, abs=1e-4)


def test_a_file_is_loaded_only_for_its_own_inputs(tmp_path):
    network = make_perceptron()
    network.save(tmp_path / "weights.npz")
    loaded = Perceptron.load(tmp_path / "weights.npz", INPUT_NAMES)
    assert np.array_equal(loaded.predict(np.ones((2, 3))), network.predict(np.ones((2, 3))))
    with pytest.raises(ValueError, match="'c', 'd'"):
        Perceptron.load(tmp_path / "weights.npz", ("a", "b", "d"))
