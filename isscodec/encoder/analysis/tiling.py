"""Block switching: the choice of a subband's block lengths by estimated rate."""

import numpy as np

from isscodec.coding.source_model import Masking
from isscodec.coding.subbands import (
    SUBBAND_EDGES,
    Subband,
    TileGrid,
    build_tile_grid,
    compute_band_edges,
)
from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.mdct import mdct
from isscodec.encoder.analysis.tiles import (
    SourceSignals,
    compute_reference_threshold,
    compute_uniform_tile_power,
)
from isscodec.encoder.presets import EncoderPreset
from isscodec.runtime.jit import fastmath_kernel, inline_kernel

BAND_WIDTH_SHIFT = 5  # tuned: of the bands in which the masking threshold is computed
MAX_SPLIT_DEPTH, MAX_LOWEST_SUBBAND_SPLIT_DEPTH = 5, 4  # tuned: blocks of about 6 and 12 ms
MASKING_SPLIT_DEPTH = 4  # tuned: about 12 ms, the time resolution of the masking threshold
MANTISSA_BITS, EXPONENT_BIAS = 23, 127  # of a float32
LOG2_PARABOLA_COEFFICIENT = 0.3466  # derived: fits c x (1 - x) to log2(1 + x) - x on [0, 1]


@inline_kernel
def _approximate_log2_1p(value: np.float32) -> np.float32:
    """Return log2(1 + `value`) within 0.01, from the float's bits and a parabolic correction."""
    bits = np.float32(np.float32(1) + value).view(np.int32)
    mantissa_step = np.float32(2.0**-MANTISSA_BITS)
    fraction = np.float32(bits & ((1 << MANTISSA_BITS) - 1)) * mantissa_step
    correction = np.float32(LOG2_PARABOLA_COEFFICIENT) * fraction * (np.float32(1) - fraction)
    return np.float32(bits - (EXPONENT_BIAS << MANTISSA_BITS)) * mantissa_step + correction


@fastmath_kernel
def _accumulate_bits(
    coefficients: Float32Array,
    error_weights: Float32Array,
    grid: TileGrid,
    total_power: Float32Array,
    block_bits: Float32Array,
) -> None:
    """Add one source's log2(1 + power * weight) / 2 to `block_bits`, and its power to the total.

    `coefficients` is (channels, coefficients); the power of a mono source is counted twice.
    `error_weights` is (blocks, bands), and `grid` is uniform.
    """
    edges = grid.band_edges[grid.split_depths[0]]
    bin_weights = np.zeros(edges[-1], np.float32)
    for block in range(len(block_bits)):
        for band in range(len(edges) - 1):
            for f in range(np.uint64(edges[band]), np.uint64(edges[band + 1])):
                bin_weights[f] = error_weights[block, band]
        start = grid.block_starts[block]
        left, right = coefficients[0, start:], coefficients[-1, start:]
        block_power, log2_sum = total_power[start:], np.float32(0)
        for f in range(np.uint64(edges[0]), np.uint64(edges[-1])):
            power = left[f] * left[f] + right[f] * right[f]
            block_power[f] += power
            log2_sum += _approximate_log2_1p(power * bin_weights[f])
        block_bits[block] += log2_sum / 2


def _estimate_block_bits(
    signals: SourceSignals,
    subband: Subband,
    split_depth: int,
    error_weights: Float32Array,
    has_mix: bool,
) -> Float32Array:
    """Estimate each block's rate at `split_depth`: that of the sources, minus that of their mix.

    `error_weights` is the inverse of the target distortion, (sources, blocks, bands).
    """
    split_depths = np.full(error_weights.shape[1], split_depth)
    grid = build_tile_grid(subband, split_depths, BAND_WIDTH_SHIFT)
    total_power = np.zeros(signals[0].shape[-1], np.float32)
    source_bits, mix_bits = np.zeros((2, len(split_depths)), np.float32)
    power_divisor = 2 if len(signals[0]) == 1 else 1  # undoes the double count of a mono source
    for signal, weights in zip(signals, error_weights, strict=True):
        coefficients = mdct(signal.copy(), subband.stop_bin >> split_depths)
        _accumulate_bits(coefficients, weights / power_divisor, grid, total_power, source_bits)
    if has_mix:  # the mix's power and distortion are the sums of the sources'
        weights = 1 / (1 / error_weights).sum(0) / power_divisor
        _accumulate_bits(np.sqrt(total_power / 2)[None], weights, grid, total_power, mix_bits)
    return source_bits - mix_bits


def _compute_inverse_threshold(
    signals: SourceSignals, subband: Subband, masking: Masking, source_order: Int64Array
) -> Float32Array:
    """Return 1 / masking threshold at `MASKING_SPLIT_DEPTH`, (sources, blocks, bands)."""
    if masking.exponent:
        _, power = compute_uniform_tile_power(
            signals, subband, MASKING_SPLIT_DEPTH, BAND_WIDTH_SHIFT
        )
        power[:, 1:] = (power[:, 1:] + power[:, :-1]) / 2  # forward masking, by one block
    else:  # the threshold does not depend on the power
        band_count = len(compute_band_edges(subband, BAND_WIDTH_SHIFT)) - 1
        block_count = signals[0].shape[-1] // (subband.stop_bin >> MASKING_SPLIT_DEPTH)
        power = np.empty((len(source_order), block_count, band_count), np.float32)
    threshold = compute_reference_threshold(power, masking, source_order, subband, BAND_WIDTH_SHIFT)
    return np.reciprocal(threshold)


def _downmix_to_mono(signal: Float32Array) -> Float32Array:
    """Return the mid or the side channel, whichever has more energy."""
    combine = np.add if signal[0] @ signal[-1] >= 0 else np.subtract
    return combine(signal[:1], signal[-1:]) * np.float32(0.5**0.5)


def choose_tiling(
    signals: SourceSignals,
    subband: Subband,
    masking: Masking,
    source_order: Int64Array,
    has_mix: bool,
    preset: EncoderPreset,
) -> Int64Array:
    """Return each block's split depth, for the `signals` of the sources in `source_order`.

    The objective is the estimated rate of the coefficients plus `preset.block_bits` for each block
    of each source. Bottom-up pruning of the binary tree of blocks minimises it.

    Quantisation noise spreads over a whole block, so a block's error weight is the mean of the
    inverse masking threshold over its duration. This penalises pre-echo before transients.
    """
    if subband.start_bin == SUBBAND_EDGES[0] and len(signals[0]) == 2:
        # The highest subband has most of the samples but few of the bits, so mono is enough.
        signals = [_downmix_to_mono(signal) for signal in signals]
    max_depth = MAX_SPLIT_DEPTH if subband.start_bin else MAX_LOWEST_SUBBAND_SPLIT_DEPTH
    error_weights = _compute_inverse_threshold(signals, subband, masking, source_order)
    error_weights = error_weights / np.float32(preset.tiling_distortion)
    error_weights = np.repeat(error_weights, 1 << max_depth - MASKING_SPLIT_DEPTH, 1)
    slot_depths = np.full(error_weights.shape[1], max_depth)  # one slot for each shortest block
    min_bits = None
    for depth in range(max_depth, -1, -1):
        unsplit_bits = _estimate_block_bits(signals, subband, depth, error_weights, has_mix)
        unsplit_bits = unsplit_bits + preset.block_bits * len(source_order)
        split_bits = unsplit_bits if min_bits is None else min_bits[::2] + min_bits[1::2]
        slot_depths[np.repeat(unsplit_bits <= split_bits, 1 << max_depth - depth)] = depth
        min_bits = np.minimum(split_bits, unsplit_bits)
        if depth:
            error_weights = (error_weights[:, ::2] + error_weights[:, 1::2]) * np.float32(0.5)
    is_block_start = np.arange(len(slot_depths)) % (1 << max_depth - slot_depths) == 0
    return slot_depths[is_block_start]
