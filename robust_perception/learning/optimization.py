"""The optimiser and the learning rate schedule that all networks share."""

from collections.abc import Sequence

import torch
from torch import Tensor

WARM_UP_FRACTION = 0.02
DECAY_FRACTION = 0.7  # Of the training, at its end, over which the learning rate falls linearly to 0.
MOMENTUM = 0.95
NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)
NEWTON_SCHULZ_STEP_COUNT = 5
UPDATE_RMS = 0.2  # That of Adam, so that both take the same learning rate.


def compute_learning_rate_factor(progress: float) -> float:
    """`progress` runs from 0 to 1 over the training."""
    return min(progress / WARM_UP_FRACTION, 1, (1 - progress) / DECAY_FRACTION)


class Muon:
    """After Jordan et al., "Muon". Unlike PyTorch's, it takes convolution kernels, and a CUDA graph can replay it."""

    def __init__(self, parameters: Sequence[Tensor], learning_rate: Tensor, weight_decay: float) -> None:
        self._parameters = parameters
        self._learning_rate = learning_rate
        self._weight_decay = weight_decay
        self._momenta = [torch.zeros_like(parameter) for parameter in parameters]

    @torch.no_grad()
    def update_parameters(self) -> None:
        for parameter, momentum in zip(self._parameters, self._momenta, strict=True):
            assert parameter.grad is not None
            momentum.lerp_(parameter.grad, 1 - MOMENTUM)
            matrix = parameter.grad.lerp(momentum, MOMENTUM).flatten(1)
            update = UPDATE_RMS * max(matrix.shape) ** 0.5 * _orthogonalize_matrix(matrix).view(parameter.shape)
            parameter.sub_(self._learning_rate * update.add(parameter, alpha=self._weight_decay))


def _orthogonalize_matrix(matrix: Tensor) -> Tensor:
    if len(matrix) > matrix.shape[1]:
        return _orthogonalize_matrix(matrix.T).T.contiguous()
    linear, cubic, quintic = NEWTON_SCHULZ_COEFFICIENTS
    matrix = matrix / (matrix.norm() + 1e-7)
    for _ in range(NEWTON_SCHULZ_STEP_COUNT):
        gram = matrix @ matrix.T
        polynomial = torch.addmm(gram, gram, gram, beta=cubic, alpha=quintic)
        matrix = torch.addmm(matrix, polynomial, matrix, beta=linear)
    return matrix
