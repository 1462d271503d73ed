"""Training of the edge network."""

import logging
import time
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional

from robust_perception.learning.edge_augmentation import Batch, CropSampler
from robust_perception.learning.edge_network import EdgeNetwork
from robust_perception.learning.edge_scenes import TrainingView
from robust_perception.learning.optimization import Muon, compute_learning_rate_factor

BATCH_SIZES = {"cpu": 8, "cuda": 32}
CROP_SIZES_PX = {"cpu": 112, "cuda": 176}
LEARNING_RATE = 6e-3
WEIGHT_DECAY = 0.03
DIRECTION_LOSS_WEIGHT = 0.5
RIDGE_LOSS_WEIGHT = 1.5  # Added to the weight 1 of a pixel on an edge: a missed edge costs more than a false one.
STEPS_PER_UPDATE = 10  # Of the learning rate.
LOG_INTERVAL_STEPS = 1000

logger = logging.getLogger(__name__)


def train_edge_network(views: list[TrainingView], device: str, duration_s: float) -> EdgeNetwork:
    """Fit with Muon. The learning rate follows the elapsed time, so that training ends after `duration_s`."""
    torch.manual_seed(0)
    is_cuda = device == "cuda"
    torch.backends.cudnn.benchmark = True
    sampler = CropSampler(views, device, BATCH_SIZES[device], CROP_SIZES_PX[device])
    network = EdgeNetwork().to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
    learning_rate = torch.zeros((), device=device)
    kernels = [layer.convolution.weight for layer in network.layers]
    muon = Muon(kernels, learning_rate, WEIGHT_DECAY)
    others = [parameter for parameter in network.parameters() if all(parameter is not kernel for kernel in kernels)]
    adam = torch.optim.Adam(others, learning_rate, (0.9, 0.98), fused=True, capturable=is_cuda)
    mean_losses = torch.zeros(2, device=device)

    def run_step() -> None:
        batch = sampler.sample_batch()
        with torch.autocast(device, torch.bfloat16, enabled=is_cuda, cache_enabled=False):
            outputs = network(batch.planes.contiguous(memory_format=torch.channels_last))
        losses = _compute_losses(outputs.float(), batch)
        network.zero_grad()
        losses.sum().backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        adam.step()
        muon.update_parameters()
        mean_losses.lerp_(losses.detach(), 0.005)

    replay_step = _capture_cuda_graph(run_step) if is_cuda else run_step
    start_time = time.monotonic()
    step_count = 0
    while (progress := (time.monotonic() - start_time) / duration_s) < 1:
        learning_rate.fill_(LEARNING_RATE * compute_learning_rate_factor(progress))
        for _ in range(STEPS_PER_UPDATE):
            replay_step()
        step_count += STEPS_PER_UPDATE
        ridge_loss, direction_loss = mean_losses.tolist()  # Also waits for the device.
        if step_count % LOG_INTERVAL_STEPS == 0:
            logger.info("Step %d: ridge loss %.4f, direction loss %.4f.", step_count, ridge_loss, direction_loss)
    logger.info("Trained the edge network for %d steps; losses %s.", step_count, mean_losses.tolist())
    return network


def _compute_losses(outputs: Tensor, batch: Batch) -> Tensor:
    """Return the cross entropy of the ridges, and the squared error of the directions on them."""
    logits = functional.pixel_shuffle(outputs[:, :4], 2)
    cross_entropies = (1 + RIDGE_LOSS_WEIGHT) * batch.ridges * functional.softplus(-logits)
    cross_entropies = cross_entropies + (1 - batch.ridges) * functional.softplus(logits)
    directions = functional.interpolate(outputs[:, 4:].contiguous(), scale_factor=2.0)
    errors = (directions - batch.directions).square().sum(1, keepdim=True) * batch.ridges
    return torch.stack(
        [(cross_entropies * batch.weights).mean(), DIRECTION_LOSS_WEIGHT * (errors * batch.weights).mean()]
    )


def _capture_cuda_graph(function: Callable[[], None]) -> Callable[[], None]:
    """Return a replay of `function`. The network is so small that kernel launches would otherwise dominate."""
    stream = torch.cuda.Stream()
    stream.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(stream):
        for _ in range(3):
            function()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        function()
    return graph.replay
