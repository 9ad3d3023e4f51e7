"""Floating-point training of a perceptron, and its quantisation to the codec's fixed point."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch

from isscodec.coding.perceptron import Q8_ONE, WEIGHT_FRACTION_BITS

# All tuned.
BATCH_SIZE = 4096
PEAK_LEARNING_RATE = 8e-3
ADAM_BETAS = (0.9, 0.98)
WARM_UP_FRACTION = 0.05
EXTRA_STEP_COUNT = 40  # gives even the shortest run two warm-up steps
MAX_GRADIENT_NORM = 1.0
OUTPUT_LAYER_INITIAL_SCALE = 0.1
MAX_WEIGHT = 8.0

LossFunction = Callable[[torch.Tensor, torch.Tensor], torch.Tensor]  # of outputs and targets


def create_network(layer_widths: Sequence[int]) -> torch.nn.Sequential:
    modules: list[torch.nn.Module] = []
    for input_count, unit_count in pairwise(layer_widths):
        modules += [torch.nn.Linear(input_count, unit_count), torch.nn.ReLU()]
    modules[-2].weight.data *= OUTPUT_LAYER_INITIAL_SCALE
    return torch.nn.Sequential(*modules[:-1])


def fit_network(
    network: torch.nn.Sequential,
    packed_inputs: np.ndarray,
    targets: np.ndarray,
    compute_loss: LossFunction,
    step_count: int,
) -> float:
    """Minimise `compute_loss` with Adam. Return its mean over the last tenth of the steps."""
    step_count += EXTRA_STEP_COUNT
    inputs_q8 = np.ascontiguousarray(packed_inputs).view(np.int16)
    permutation = torch.randperm(len(inputs_q8))
    shuffled_inputs = torch.from_numpy(inputs_q8)[permutation]
    shuffled_targets = torch.from_numpy(targets)[permutation]
    optimiser = torch.optim.Adam(network.parameters(), betas=ADAM_BETAS, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(
        optimiser,
        PEAK_LEARNING_RATE,
        total_steps=step_count,
        pct_start=WARM_UP_FRACTION,
        anneal_strategy="linear",
        cycle_momentum=False,
    )
    losses = []
    for start in torch.randint(max(len(inputs_q8) - BATCH_SIZE, 1), (step_count,)).tolist():
        batch = slice(start, start + BATCH_SIZE)
        outputs = network(shuffled_inputs[batch].float() / Q8_ONE)
        loss = compute_loss(outputs, shuffled_targets[batch])
        optimiser.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), MAX_GRADIENT_NORM)
        optimiser.step()
        schedule.step()
        losses.append(loss.item())
    return float(np.mean(losses[-step_count // 10 :]))


def quantise_network(network: torch.nn.Sequential) -> dict[str, np.ndarray]:
    """Return the arrays that `perceptron.pack_network` takes."""
    arrays = {}
    for index, layer in enumerate(network[::2]):
        weights = layer.weight.detach().numpy().T.clip(-MAX_WEIGHT, MAX_WEIGHT)
        biases = layer.bias.detach().numpy() * Q8_ONE + 0.5  # makes the shift round to nearest
        arrays[f"weights{index}"] = np.round(weights * 2**WEIGHT_FRACTION_BITS).astype(np.int16)
        arrays[f"biases{index}"] = np.round(biases * 2**WEIGHT_FRACTION_BITS).astype(np.int32)
    return arrays
