"""The loss that the NTF fit minimises, in nats, and its derivatives in the model's log power.

It estimates the rate that the separation cascade needs with a given model. A stage separates one
source, of model power `p`, from its *interference*: the sum of the later sources, of model power
`q`. The channels are treated as one. With `D` the stage's target distortion,

    g = p / (p + q)                     the Wiener gain; 0 for sources that are in no mix
    v = p (1 - g)                       the posterior variance
    e = E[(source - g (source + interference))²]      the measured error of the Wiener estimate

each bin of each stage costs

    weights.error / 2 * log(e + D)      or e / D in place of the log, if no layer codes the error
    + weights.variance / 2 * (log(v + D) + (e + D) / (v + D))

The first term is the rate of a Gaussian of variance `e`. The second is its negative log-likelihood
under the variance `v` that the entropy coder is given. Each tile of each source adds

    4 * power_loss_weight * (m + 1 / m),    m = ((measured power + floor) / (p + floor))^(1/4)

which is symmetric in log power, because noise filling makes too much power as audible as too
little. `compute_loss` is the definition; the fit needs only `compute_derivatives`.
"""

from typing import NamedTuple

import numpy as np

from isscodec.coding.cascade import count_stages
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.runtime.jit import fastmath_kernel, inline_fastmath_kernel


class SourceStatistics(NamedTuple):
    """Measured means per bin. Unless noted, (sources, tiles), with the sources in cascade order."""

    power: Float32Array
    interference_product: Float32Array  # the source times its interference
    remaining_mix_power: Float32Array  # of the source plus its interference
    target_distortion: Float32Array  # the error power that coding leaves in the source's stage
    power_floor: Float32Array  # added to both powers in the power term
    bin_counts: Float32Array  # (tiles,)
    power_loss_weight: Float32Array  # (tiles,)


class LossWeights(NamedTuple):
    log_error_switch: np.float32  # 1: the error term is log(e + D); 0: it is e / D
    error: np.float32
    variance: np.float32


# The error and variance weights are tuned.
POSTERIOR_LOSS_WEIGHTS = LossWeights(*map(np.float32, (1, 0.9, 0.2)))
WIENER_LOSS_WEIGHTS = LossWeights(*map(np.float32, (0, 0.9, 0)))
# numba would promote an expression with a Python literal to float64.
ZERO, QUARTER, HALF, ONE = map(np.float32, (0, 0.25, 0.5, 1))
BATCH_TILE_COUNT = 512  # tuned: the inner loops vectorise and their arrays stay in the L1 cache


def compute_loss(
    model_power: Float32Array | Float64Array,
    statistics: SourceStatistics,
    weights: LossWeights,
    has_mix: bool,
) -> float:
    """Evaluate the module's loss in float64, for `model_power` of shape (sources, tiles)."""
    powers = model_power.astype(np.float64)
    floor = statistics.power_floor.astype(np.float64)
    mismatch = ((statistics.power + floor) / (powers + floor)) ** 0.25
    loss = 4 * statistics.power_loss_weight * (mismatch + 1 / mismatch).sum(0)
    for stage in range(count_stages(len(powers), has_mix)):
        power = statistics.power[stage].astype(np.float64)
        distortion = statistics.target_distortion[stage]
        gain = powers[stage] / powers[stage:].sum(0) if has_mix else np.zeros_like(power)
        variance = powers[stage] * (1 - gain) + distortion
        error = power - 2 * gain * (power + statistics.interference_product[stage])
        error = np.maximum(error + gain**2 * statistics.remaining_mix_power[stage], 0)
        error_term = np.log(error + distortion) if weights.log_error_switch else error / distortion
        variance_term = np.log(variance) + (error + distortion) / variance
        bin_loss = (weights.error * error_term + weights.variance * variance_term) / 2
        loss += statistics.bin_counts * bin_loss
    return float(loss.sum())


@inline_fastmath_kernel
def _differentiate_power_term(
    model_power: np.float32, measured_power: np.float32, floor: np.float32, loss_weight: np.float32
) -> tuple[np.float32, np.float32]:
    """Return the gradient and curvature of one tile's power term in log `model_power`."""
    mismatch = np.sqrt(np.sqrt((measured_power + floor) / (model_power + floor)))
    weight = loss_weight * model_power / (model_power + floor)
    return weight * (ONE / mismatch - mismatch), weight * QUARTER * (ONE / mismatch + mismatch)


@inline_fastmath_kernel
def _differentiate_stage_terms(
    model_power: np.float32,
    gain: np.float32,
    measured_power: np.float32,
    interference_product: np.float32,
    remaining_mix_power: np.float32,
    distortion: np.float32,
    weights: LossWeights,
) -> tuple[np.float32, np.float32, np.float32, np.float32]:
    """Return one bin's gradient and curvature in logit(`gain`), then in log posterior variance."""
    mix_product = measured_power + interference_product
    half_error_gradient = gain * remaining_mix_power - mix_product  # (de / dg) / 2
    error = max(measured_power + gain * (half_error_gradient - mix_product), ZERO)
    variance, gain_gradient = model_power * (ONE - gain), gain * (ONE - gain)
    precision = ONE / (variance + distortion)
    error_weight = (  # 2 * dloss / de
        weights.error / (weights.log_error_switch * error + distortion)
        + weights.variance * precision
    )
    logit_gradient = error_weight * half_error_gradient * gain_gradient
    gauss_newton_term = (
        (error_weight + error_weight) * remaining_mix_power * gain_gradient * gain_gradient
    )
    logit_curvature = gauss_newton_term + abs(logit_gradient)
    ratio, weight = (error + distortion) * precision, HALF * weights.variance * variance * precision
    return logit_gradient, logit_curvature, weight * (ONE - ratio), weight * max(ONE, ratio)


@fastmath_kernel
def compute_derivatives(
    model_power: Float32Array,
    statistics: SourceStatistics,
    weights: LossWeights,
    has_mix: bool,
    gradient: Float32Array,
    curvature: Float32Array,
) -> None:
    """Write the derivatives of `compute_loss` in log `model_power`; all are (sources, tiles).

    `gradient` is exact. `curvature` is not the Hessian's diagonal but a positive overestimate,
    which keeps a simultaneous Newton step on all sources stable.
    """
    source_count, tile_count = model_power.shape
    stage_count = source_count - 1 if has_mix else source_count
    interference_powers = np.zeros((source_count, BATCH_TILE_COUNT), np.float32)
    mix_switch = ONE if has_mix else ZERO  # a factor, since a branch would prevent vectorisation
    for start in range(0, tile_count, BATCH_TILE_COUNT):
        batch_size = min(BATCH_TILE_COUNT, tile_count - start)
        for j in range(source_count - 1, 0, -1):
            power = model_power[j, start:]
            for i in range(batch_size):
                interference_powers[j - 1, i] = interference_powers[j, i] + power[i]
        # Derivatives of the earlier stages' terms, per unit of power in their interference.
        carried_gradient = np.zeros(BATCH_TILE_COUNT, np.float32)
        carried_curvature = np.zeros(BATCH_TILE_COUNT, np.float32)
        bin_counts = statistics.bin_counts[start:]
        power_loss_weight = statistics.power_loss_weight[start:]
        for j in range(source_count):
            power, measured_power = model_power[j, start:], statistics.power[j, start:]
            floor = statistics.power_floor[j, start:]
            row_gradient, row_curvature = gradient[j, start:], curvature[j, start:]
            for i in range(batch_size):
                power_gradient, power_curvature = _differentiate_power_term(
                    power[i], measured_power[i], floor[i], power_loss_weight[i]
                )
                row_gradient[i] = power_gradient + carried_gradient[i] * power[i]
                row_curvature[i] = power_curvature + carried_curvature[i] * power[i]
            if j >= stage_count:
                break
            interference_power = interference_powers[j]
            distortion = statistics.target_distortion[j, start:]
            interference_product = statistics.interference_product[j, start:]
            remaining_mix_power = statistics.remaining_mix_power[j, start:]
            for i in range(batch_size):
                gain = mix_switch * power[i] / (power[i] + interference_power[i])
                logit_gradient, logit_curvature, variance_gradient, variance_curvature = (
                    _differentiate_stage_terms(
                        power[i], gain, measured_power[i], interference_product[i],
                        remaining_mix_power[i], distortion[i], weights,
                    )
                )  # fmt: skip
                # logit(g) = log p - log q, and d log v = (1 - g) d log p + g d log q.
                row_gradient[i] += bin_counts[i] * (
                    logit_gradient + variance_gradient * (ONE - gain)
                )
                row_curvature[i] += bin_counts[i] * (
                    logit_curvature + variance_curvature * (ONE - gain)
                )
                scale = mix_switch * bin_counts[i] / (interference_power[i] if has_mix else ONE)
                carried_gradient[i] += scale * (variance_gradient * gain - logit_gradient)
                carried_curvature[i] += scale * (variance_curvature * gain + logit_curvature)
