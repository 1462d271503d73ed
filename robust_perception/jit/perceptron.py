"""Inference of small multilayer perceptrons, on the calling thread."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from robust_perception.array_types import Float32Array, FloatArray
from robust_perception.jit.compilation import kernel
from robust_perception.jit.simd import SIMD_WIDTH, load, maximum, store


@dataclass(frozen=True, eq=False)
class Perceptron:
    """Dense layers with ReLU between them. Each layer's width is a multiple of SIMD_WIDTH."""

    input_names: tuple[str, ...]
    input_ranges: Float32Array  # (2, inputs) Inputs are clipped to the range of the training data.
    layers: tuple[Float32Array, ...]  # Each (inputs + 1, outputs): the weights, then a row of biases.

    @classmethod
    def load(cls, path: Path, input_names: tuple[str, ...]) -> "Perceptron":
        """Raises ValueError if the file was fitted for other inputs than `input_names`."""
        with np.load(path) as archive:
            stored_names = tuple(archive["input_names"].tolist())
            input_ranges = archive["input_ranges"]
            layers = tuple(archive[f"layer_{index}"] for index in range(len(archive.files) - 2))
        if stored_names != input_names:
            difference = sorted(set(stored_names) ^ set(input_names))
            raise ValueError(f"{path} was fitted for other inputs or another order; they differ in {difference}.")
        return cls(stored_names, input_ranges, layers)

    def save(self, path: Path) -> None:
        arrays = {f"layer_{index}": layer for index, layer in enumerate(self.layers)}
        names = np.array(self.input_names)
        np.savez_compressed(path, input_names=names, input_ranges=self.input_ranges, **arrays)  # type: ignore[arg-type]

    def predict(self, inputs: Float32Array | FloatArray) -> Float32Array:
        """Map `inputs` (n, len(input_names)) to the last layer's outputs (n, width)."""
        activations = np.maximum(inputs, self.input_ranges[0], dtype=np.float32, order="C")
        np.minimum(activations, self.input_ranges[1], out=activations)
        for layer in self.layers[:-1]:
            activations = _apply_layer(activations, layer, 0.0)
        return _apply_layer(activations, self.layers[-1], -np.inf)


@kernel
def _apply_layer(inputs: Float32Array, layer: Float32Array, lower_limit: float) -> Float32Array:
    """Compute max(inputs @ weights + biases, lower_limit), four rows at a time so that they share the weight loads."""
    row_count, input_count = inputs.shape
    width = layer.shape[1]
    outputs = np.empty((row_count, width), np.float32)
    for first in range(0, row_count, 4):
        second = min(first + 1, row_count - 1)
        third = min(first + 2, row_count - 1)
        fourth = min(first + 3, row_count - 1)
        for column in range(0, width, SIMD_WIDTH):
            first_sum = second_sum = third_sum = fourth_sum = load(layer, input_count * width + column)
            for k in range(input_count):
                weights = load(layer, k * width + column)
                first_sum += weights * inputs[first, k]
                second_sum += weights * inputs[second, k]
                third_sum += weights * inputs[third, k]
                fourth_sum += weights * inputs[fourth, k]
            store(outputs, first * width + column, maximum(first_sum, lower_limit))
            store(outputs, second * width + column, maximum(second_sum, lower_limit))
            store(outputs, third * width + column, maximum(third_sum, lower_limit))
            store(outputs, fourth * width + column, maximum(fourth_sum, lower_limit))
    return outputs
