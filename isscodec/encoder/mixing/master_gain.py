"""The master's broadband gain: a compressor, limiter or fade.

It minimises a weighted squared error plus the curve's total variation in quantiser steps, which
stands for its code length and keeps it flat wherever a change would not pay. Costs are in nats.
"""

import numpy as np
from scipy.linalg import solveh_banded

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.encoder.mixing.solvers import sum_onto_knots

GAIN_RANGE = (2**-7, 2**5)
# These are tuned.
VARIANCE_INFLATION = 4  # under the music, a residual's spectrum is about this far above its mean
NATS_PER_STEP = 0.5
ITERATION_COUNT = 5
PRIOR_WEIGHT = 1e-3  # keeps the system definite in silence


def _compute_smoothness_weights(
    gains: Float64Array, changes: Float64Array, relative_step: float
) -> Float64Array:
    """The weights on squared `changes` that match their cost in quantiser steps."""
    step = gains * relative_step
    return NATS_PER_STEP / (step * np.maximum(np.abs(changes), step / 4))


def _limit_slopes(gains: Float64Array) -> Float64Array:
    """Raise each gain to half its neighbours: dividing by a sudden dip would make a click."""
    log_gains, ramp = np.log2(gains), np.arange(len(gains))
    after = np.maximum.accumulate(log_gains + ramp) - ramp
    before = np.maximum.accumulate((log_gains - ramp)[::-1])[::-1] + ramp
    return np.exp2(np.maximum(after, before))


def fit_master_gain(
    mix: Float32Array,
    stem_sum: Float32Array,
    hop: int,
    relative_step: float,
    noise_power: float,
    variance_inflation: float = VARIANCE_INFLATION,
) -> Float32Array:
    """The knots of `mix ≈ gain · stem_sum`, for (channels, samples) of a whole number of hops.

    Squared errors are divided by the larger of `noise_power` and the residual's local power times
    `variance_inflation`.
    """
    late = np.arange(hop, dtype=np.float32) / hop
    early = 1 - late

    def compute_moments(a: Float32Array, b: Float32Array, *shapes: np.ndarray) -> Float64Array:
        products = np.einsum("cn,cn->n", a, b).reshape(-1, hop)
        return (products @ np.stack(shapes, axis=1)).T.astype(float)

    powers = compute_moments(stem_sum, stem_sum, early * early, early * late, late * late)
    matches = compute_moments(mix, stem_sum, early, late)
    mix_energy = compute_moments(mix, mix, early + late)[0]
    power, match = powers.sum(0) + powers[1], matches.sum(0)
    initial = np.clip((match + noise_power) / (power + noise_power), *GAIN_RANGE)
    errors = mix_energy / initial**2 - 2 * match / initial + power
    variance = np.convolve(errors, np.full(5, variance_inflation / 5 / hop / len(mix)))[2:-2]
    weights = 1 / (np.maximum(variance, noise_power) * initial**2)
    powers, matches = powers * weights, matches * weights
    diagonal = sum_onto_knots(powers[0], powers[2]) + PRIOR_WEIGHT
    right_side = sum_onto_knots(*matches) + PRIOR_WEIGHT
    smoothness = _compute_smoothness_weights(initial, initial * relative_step * 4, relative_step)
    for _ in range(ITERATION_COUNT):
        bands = [
            diagonal + sum_onto_knots(smoothness, smoothness),
            np.append(powers[1] - smoothness, 0),
        ]
        gains = solveh_banded(np.array(bands), right_side, lower=True).clip(*GAIN_RANGE)
        smoothness = _compute_smoothness_weights(
            (gains[1:] + gains[:-1]) / 2, np.diff(gains), relative_step
        )
    return _limit_slopes(gains).astype(np.float32)
