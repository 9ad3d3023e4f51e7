"""Quantisers for the parts of the chain.

Each minimises the squared error that it leaves in the restored stems plus `byte_price` times its
bytes, and gives None where sending nothing costs less.
"""

import math

import numpy as np

from isscodec.bitstream.studio import (
    PRECISION_RANGE,
    SEND_STEPS,
    STEP_INDEX_RANGE,
    encode_response,
    encode_return,
)
from isscodec.bitstream.words import LOG2_HOP_RANGE, deflate_words, encode_curve, round_to_int16
from isscodec.dsp.arrays import ComplexArray, Float32Array, Float64Array
from isscodec.dsp.mdct import mdct
from isscodec.encoder.mixing.master_gain import fit_master_gain
from isscodec.encoder.mixing.reverb import get_block_sizes
from isscodec.model.curves import STEPS_PER_LOG2_GAIN, GainCurve, count_knots
from isscodec.model.effects import MIN_INVERTED_GAIN
from isscodec.model.studio import EffectReturn, Response, get_knots

NATS_PER_BYTE = 8 * math.log(2)
DECIMATIONS = (256, 32, 8, 4, 2, 1)
MAX_CURVE_KNOTS = 2**17  # derived: 64 faders and a master gain at 16 times this fit the chunk
MAX_GAIN_STEP = 256  # tuned: 1.5 dB
GAIN_STEP_FACTOR = 1.3  # tuned: interpolation averages the rounding errors of a curve
RESPONSE_SMOOTHNESS = 10  # tuned, in byte prices: on a squared step of 1 between knots
DEAD_ZONE = 0.15  # tuned, in steps: a zero is cheaper than its neighbours


def _compute_optimal_step(weights: Float64Array | float, byte_price: float) -> Float64Array:
    """Where a uniform quantiser's error, weight · step² / 12, and its rate trade at the price."""
    return np.sqrt(6 * byte_price / NATS_PER_BYTE / (np.asarray(weights) + 1e-30))


def quantise_curve(
    gains: Float32Array,
    weights: Float64Array,
    hop: int,
    length: int,
    byte_price: float,
    max_knot_count: int = MAX_CURVE_KNOTS,
) -> tuple[GainCurve | None, Float64Array]:
    """The curve, and its values at the knots of `gains`, which are `hop` samples apart.

    `weights` are the energies that the knots scale.
    """
    reference = np.maximum(gains, MIN_INVERTED_GAIN)

    def compute_error(values: Float64Array) -> float:
        return float(weights @ np.square((values - gains) / np.maximum(values, reference)))

    best: tuple[GainCurve | None, Float64Array] = None, np.ones(len(gains))
    lowest_cost, previous_cost = compute_error(best[1]), math.inf
    roots = np.sqrt(weights, dtype=np.float32)
    positions = np.minimum(np.arange(len(gains)) * hop, length - 1)
    typical_weight = np.square(roots.sum()) / (np.sqrt(roots).sum() ** 2 + 1e-30)
    for decimation in DECIMATIONS:
        count = count_knots(length, hop * decimation)
        if lowest_cost < 8 * byte_price or count > max_knot_count:
            break
        if not 2 ** LOG2_HOP_RANGE[0] <= hop * decimation <= 2 ** LOG2_HOP_RANGE[1]:
            continue
        step = _compute_optimal_step(typical_weight**2 * decimation, byte_price)
        step_units = int(
            np.clip(step * GAIN_STEP_FACTOR * STEPS_PER_LOG2_GAIN / math.log(2), 1, MAX_GAIN_STEP)
        )
        relative_step = step_units * math.log(2) / STEPS_PER_LOG2_GAIN
        padding = (0, max(count * decimation, len(gains) + -len(gains) % decimation) - len(gains))
        knots = fit_master_gain(
            np.pad(roots * gains, padding)[None],
            np.pad(roots, padding)[None],
            decimation,
            relative_step,
            byte_price / NATS_PER_BYTE / 2,
            variance_inflation=0,
        )
        indices = round_to_int16(np.log(knots[:count]) / relative_step)
        curve = GainCurve(hop * decimation, step_units, indices)
        values = curve.sample(positions)
        cost = compute_error(values) + byte_price * len(deflate_words(encode_curve(curve)))
        if cost < lowest_cost:
            best, lowest_cost = (curve, values), cost
        if cost > previous_cost and decimation <= DECIMATIONS[3]:
            break
        previous_cost = cost
    return best


def quantise_response(
    target: ComplexArray, weights: Float64Array, basis: Float64Array, byte_price: float
) -> tuple[Response | None, ComplexArray]:
    """The spline nearest to `target` (bands,), and its values. `basis` is (bands, knots)."""
    differences = np.diff(np.eye(basis.shape[1]), axis=0)
    normal = (
        basis.T * weights
    ) @ basis + RESPONSE_SMOOTHNESS * byte_price * differences.T @ differences
    normal += 1e-12 * normal.trace() * np.eye(len(normal))
    knots = 1 + np.linalg.solve(normal, basis.T @ (weights * (target - 1)))
    # Each knot's rounding error is passed on to those after it, as far as they can correct it.
    feedback = np.linalg.cholesky(np.linalg.inv(normal))
    knot_weights = feedback.diagonal() ** -2
    feedback = feedback / feedback.diagonal()

    def quantise(precision: int) -> Response:
        values, step = np.stack([knots.real, knots.imag]), 2.0**-precision
        previous = np.array([1.0, 0])
        for index, weight in enumerate(knot_weights):
            value = values[:, index]
            is_held = weight * np.square(value - previous) < byte_price / 2
            previous = np.where(is_held, previous, np.rint(value / step) * step)
            values[:, index:] += np.outer(previous - value, feedback[index:, index])
        return Response(precision, round_to_int16(values / step))

    def compute_cost(response: Response | None) -> float:
        error = float(weights @ np.square(np.abs(basis @ get_knots(response) - target)))
        return error + byte_price * (
            len(deflate_words(encode_response(response))) if response else 0
        )

    centre = round(-math.log2(_compute_optimal_step(knot_weights.mean(), byte_price)))
    precisions = np.unique(np.clip(range(centre - 2, centre + 1), *PRECISION_RANGE)).tolist()
    best = min([None, *map(quantise, precisions)], key=compute_cost)
    return best, basis @ get_knots(best)


def quantise_return(
    taps: Float32Array, sends: Float32Array, stem_spectra: Float64Array, byte_price: float
) -> EffectReturn | None:
    """`taps` are (outputs, inputs, taps), and `stem_spectra` (stems, inputs, bins) energies."""
    scale = np.abs(sends).max()
    sends = (np.rint(sends / scale * SEND_STEPS) / SEND_STEPS).astype(np.float32)
    sizes = get_block_sizes(taps.shape[-1])
    coefficients = mdct(taps * scale, sizes).reshape(*taps.shape[:2], len(sizes), -1).swapaxes(2, 3)
    spectra = np.tensordot(sends**2, stem_spectra, 1)
    edges = np.linspace(0, spectra.shape[1], sizes[0] + 1)
    cumulative = np.pad(spectra.cumsum(1), ((0, 0), (1, 0)))
    energies = np.diff([np.interp(edges, np.arange(len(row)), row) for row in cumulative])
    weights = energies.clip(0) * sizes[0]
    step_indices = round_to_int16(-2 * np.log2(_compute_optimal_step(weights, byte_price)))
    step_indices = step_indices.clip(*STEP_INDEX_RANGE)
    steps = np.exp2(step_indices[..., None] / -2)
    indices = round_to_int16(
        np.sign(coefficients) * (np.abs(coefficients) / steps - DEAD_ZONE).clip(0)
    )
    step_indices[~indices.any((0, 3))] = 0
    effect = EffectReturn(sends, step_indices, indices)
    saving = weights[..., None] * (coefficients**2 - (coefficients - indices * steps) ** 2)
    return effect if saving.sum() > byte_price * len(deflate_words(encode_return(effect))) else None
