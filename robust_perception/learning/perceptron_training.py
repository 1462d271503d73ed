"""Training of the perceptrons that `jit.perceptron` runs."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch

from robust_perception.jit.perceptron import Perceptron
from robust_perception.jit.simd import SIMD_WIDTH
from robust_perception.learning.optimization import Muon, compute_learning_rate_factor

Loss = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # From outputs and targets of a batch to a scalar.


class TrainingSchedule(NamedTuple):
    step_count: int
    batch_size: int
    learning_rate: float
    weight_decay: float
    input_noise: float = 0.0  # Standard deviations of each input.
    seed: int = 0
    use_muon: bool = False  # For the hidden layers. It converges faster, which suits plentiful data.


def train_perceptron(
    input_names: tuple[str, ...],
    hidden_widths: Sequence[int],
    inputs: torch.Tensor,
    targets: torch.Tensor,
    compute_loss: Loss,
    schedule: TrainingSchedule,
) -> Perceptron:
    """Fit on the device of `inputs` (n, ..., len(input_names)). The last layer has SIMD_WIDTH outputs."""
    torch.manual_seed(schedule.seed)
    device = inputs.device
    subset = inputs[torch.randint(len(inputs), (30_000,), device=device)].float().flatten(end_dim=-2)
    means = subset.mean(0)
    scales = subset.std(0).clamp(min=0.05)
    widths = [len(input_names), *hidden_widths, SIMD_WIDTH]
    layers = torch.nn.ModuleList(torch.nn.Linear(*pair) for pair in pairwise(widths)).to(device)
    matrices = [layer.weight for layer in layers[:-1] if schedule.use_muon]
    learning_rate = torch.zeros((), device=device)
    muon = Muon(matrices, learning_rate, schedule.weight_decay)
    others = [parameter for parameter in layers.parameters() if all(parameter is not matrix for matrix in matrices)]
    adam = torch.optim.AdamW(others, learning_rate, weight_decay=schedule.weight_decay, fused=True)
    for step in range(schedule.step_count):
        learning_rate.fill_(schedule.learning_rate * compute_learning_rate_factor(step / schedule.step_count))
        rows = torch.randint(len(inputs), (schedule.batch_size,), device=device)
        activations = (inputs[rows].float() - means) / scales
        if schedule.input_noise:
            activations += schedule.input_noise * torch.randn_like(activations)
        for layer in layers[:-1]:
            activations = layer(activations).relu()
        layers.zero_grad()
        compute_loss(layers[-1](activations), targets[rows]).backward()
        torch.nn.utils.clip_grad_norm_(layers.parameters(), 1.0)
        adam.step()
        muon.update_parameters()
    with torch.no_grad():
        layers[0].weight /= scales
        layers[0].bias -= layers[0].weight @ means
        arrays = [torch.vstack([layer.weight.T, layer.bias]).cpu().numpy() for layer in layers]
    input_ranges = np.percentile(subset.cpu().numpy(), [0.01, 99.99], axis=0).astype(np.float32)
    return Perceptron(input_names, input_ranges, tuple(np.ascontiguousarray(array, np.float32) for array in arrays))
