"""The context model: the input features from which the symbol network predicts an index.

Features depend only on the source model and on values already coded, never on the mix. A row is
one KLT component of one block, in units of the layer's step size. The packed inputs are, in order:
features of completed rows near the current bin, features of its tile, and causal features of the
current row. docs/format-segments.md lists them all.
"""

from typing import NamedTuple

import numpy as np

from isscodec.coding.perceptron import Q8_ONE, compand_positive, compand_signed, pack_inputs
from isscodec.coding.subbands import TileGrid
from isscodec.dsp.arrays import Float32Array, Int32Array
from isscodec.runtime.jit import Int, Real, inline_kernel

# The context rows of one KLT component. The first HISTORY_ROW_COUNT persist from block to block.
CONTEXT_ROW_COUNT = 6
HISTORY_ROW_COUNT = 3
(
    PREVIOUS_BLOCK,
    SECOND_PREVIOUS_BLOCK,
    MEAN_MAGNITUDE,
    OTHER_COMPONENT,
    PREVIOUS_STAGE,
    LOWER_LAYERS,
) = range(CONTEXT_ROW_COUNT)
ROW_PADDING = 6  # zeros before and after the bins of a context row

PACKED_ROW_INPUT_COUNT = 2 * CONTEXT_ROW_COUNT + 1
PACKED_TILE_INPUT_COUNT = 6
PACKED_CAUSAL_INPUT_COUNT = 5
PACKED_INPUT_COUNT = PACKED_ROW_INPUT_COUNT + PACKED_TILE_INPUT_COUNT + PACKED_CAUSAL_INPUT_COUNT

MAGNITUDE_FLOOR = np.float32(0.125)  # added before a logarithm, in steps
VARIANCE_FLOOR = np.float32(1 / 256)  # added before a logarithm, in squared steps
MEAN_MAGNITUDE_RATE = np.float32(0.125)  # the weight of each new block in MEAN_MAGNITUDE
MEAN_MAGNITUDE_BIAS = np.float32(1 / 2**20)  # keeps the mean from decaying to subnormal numbers
SIGN_PREDICTION_SHIFT = 14  # scales a Q16 correlation times a Q8 sign by 4, to Q8


class TileContext(NamedTuple):
    """The source model's description of one stage, and the parameters of the current layer."""

    variance: Float32Array  # (blocks, bands, 2) in squared model steps
    power_ratio: Float32Array  # (blocks, bands)
    previous_power_ratio: Float32Array  # (blocks, bands) of the previous stage
    inverse_squared_step: np.float32  # converts `variance` to squared steps of the layer
    variance_threshold: np.float32  # a tile is coded if its variance, so converted, exceeds this
    refinement_feature: int  # Q8; see `LayerCoder`


class CausalContext(NamedTuple):
    """Running statistics of the current row's values so far, each companded by `compand_signed`.

    A correlation is a Q16 moving average of the product of the clipped value and a clipped
    neighbour: an earlier bin of this row, or the same bin of a context row.
    """

    last: Int
    second_last: Int
    short_term_magnitude: Int  # a moving average with 4 more fraction bits
    long_term_magnitude: Int
    last_correlation: Int
    second_last_correlation: Int
    other_component_correlation: Int
    second_previous_block_correlation: Int
    previous_stage_correlation: Int


@inline_kernel
def create_causal_context() -> CausalContext:
    return CausalContext(0, 0, 0, 0, 0, 0, 0, 0, 0)


def compute_row_capacity(grid: TileGrid) -> int:
    """Return the padded length of the longest row, plus 4 to avoid cache set conflicts."""
    return int(grid.band_edges[0, -1]) + 2 * ROW_PADDING + 4


@inline_kernel
def resample_row(row: Float32Array, old_length: int, new_length: int) -> None:
    """If the block length changes, replace `row` by its magnitudes at the new resolution."""
    bins = row[ROW_PADDING:]
    if new_length > old_length:
        for i in range(new_length - 1, -1, -1):
            bins[i] = abs(bins[i // (new_length // old_length)])
    elif new_length < old_length:
        ratio = old_length // new_length
        for i in range(new_length):
            magnitude_sum = np.float32(0)
            for old_index in range(i * ratio, (i + 1) * ratio):
                magnitude_sum += abs(bins[old_index])
            bins[i] = magnitude_sum / np.float32(ratio)
        for i in range(new_length, old_length):
            bins[i] = 0


@inline_kernel
def load_row(row: Float32Array, values: Float32Array, bin_count: int) -> None:
    """Copy `values[:bin_count]` into the padded `row`."""
    bins = row[ROW_PADDING:]
    for i in range(bin_count):
        bins[i] = values[i]
    for i in range(ROW_PADDING):
        bins[bin_count + i] = 0


@inline_kernel
def update_history(rows: Float32Array, values: Float32Array, bin_count: int) -> None:
    """Shift the completed row `values` into the history rows."""
    load_row(rows[SECOND_PREVIOUS_BLOCK], rows[PREVIOUS_BLOCK, ROW_PADDING:], bin_count)
    load_row(rows[PREVIOUS_BLOCK], values, bin_count)
    mean = rows[MEAN_MAGNITUDE, ROW_PADDING:]
    for i in range(bin_count):
        mean[i] += (abs(values[i]) + MEAN_MAGNITUDE_BIAS - mean[i]) * MEAN_MAGNITUDE_RATE


@inline_kernel
def _compand_magnitude(magnitude: Real) -> np.int32:
    return compand_positive(magnitude + MAGNITUDE_FLOOR)


@inline_kernel
def compute_row_features(
    rows: Float32Array, start_bin: int, stop_bin: int, features: Int32Array
) -> None:
    """Write four features per row of `rows` to `features[:, start_bin:stop_bin]`, packed in two.

    They are the magnitudes at the bin, 1 bin away and 2 to 5 bins away, and the signed value.
    """
    for index in range(len(rows)):
        row = rows[index, start_bin:]
        first, second = features[2 * index, start_bin:], features[2 * index + 1, start_bin:]
        for offset in range(stop_bin - start_bin):
            i = offset + ROW_PADDING
            adjacent = _compand_magnitude(abs(row[i - 1]) + abs(row[i + 1]))
            first[offset] = pack_inputs(_compand_magnitude(abs(row[i])), adjacent)
        for offset in range(stop_bin - start_bin):
            i = offset + ROW_PADDING
            below = abs(row[i - 5]) + abs(row[i - 4]) + abs(row[i - 3]) + abs(row[i - 2])
            above = abs(row[i + 2]) + abs(row[i + 3]) + abs(row[i + 4]) + abs(row[i + 5])
            second[offset] = pack_inputs(_compand_magnitude(below + above), compand_signed(row[i]))


@inline_kernel
def compute_aliasing_features(
    rows: Float32Array, start_bin: int, stop_bin: int, features: Int32Array
) -> None:
    """Write the previous block's two adjacent bins to the last row of `features`."""
    row, output = rows[PREVIOUS_BLOCK, start_bin:], features[2 * CONTEXT_ROW_COUNT, start_bin:]
    for offset in range(stop_bin - start_bin):
        sign = np.float32(1 - 2 * ((offset + start_bin) & 1))  # MDCT aliasing alternates in sign
        below, above = row[offset + ROW_PADDING - 1], row[offset + ROW_PADDING + 1]
        output[offset] = pack_inputs(compand_signed(sign * below), compand_signed(sign * above))


@inline_kernel
def is_tile_coded(tiles: TileContext, block: int, band: int, component: int) -> bool:
    variance = tiles.variance[block, band, component]
    return variance * tiles.inverse_squared_step > tiles.variance_threshold


@inline_kernel
def find_stop_band(tiles: TileContext, block: int, component: int) -> int:
    """Return one more than the highest coded band of a row, or 0 if none is coded."""
    stop_band = tiles.variance.shape[1]
    while stop_band and not is_tile_coded(tiles, block, stop_band - 1, component):
        stop_band -= 1
    return stop_band


@inline_kernel
def _compand_variance(tiles: TileContext, block: int, band: int, component: int) -> Int:
    """Return the log variance of a tile; `block` and `band` are clipped to the grid."""
    block_count, band_count, _ = tiles.variance.shape
    block, band = min(max(block, 0), block_count - 1), min(band, band_count - 1)
    variance = tiles.variance[block, band, component]
    return compand_positive(variance * tiles.inverse_squared_step + VARIANCE_FLOOR) >> 1


@inline_kernel
def _compute_tile_features(
    tiles: TileContext, grid: TileGrid, block: int, band: int, component: int, inputs: Int32Array
) -> None:
    """Write the features that all bins of a tile share to `inputs[:PACKED_TILE_INPUT_COUNT]`."""
    depth, previous_depth = grid.split_depths[block], grid.split_depths[max(block - 1, 0)]
    log_frequency = compand_positive(np.float32(grid.band_edges[0, band + 1])) - 2 * Q8_ONE
    inputs[0] = pack_inputs(
        _compand_variance(tiles, block, band, component),
        _compand_variance(tiles, block, band, 1 - component),
    )
    inputs[1] = pack_inputs(
        _compand_variance(tiles, block - 1, band, component),
        _compand_variance(tiles, block + 1, band, component),
    )
    inputs[2] = pack_inputs(
        _compand_variance(tiles, block, band + 1, component), tiles.refinement_feature
    )
    inputs[3] = pack_inputs(
        int(Q8_ONE * tiles.power_ratio[block, band]),
        int(Q8_ONE * tiles.previous_power_ratio[block, band]),
    )
    inputs[4] = pack_inputs(log_frequency, (depth - 2) * Q8_ONE // 2)
    inputs[5] = pack_inputs((previous_depth - depth) * Q8_ONE // 2, Q8_ONE * component)


@inline_kernel
def prepare_tile(
    tiles: TileContext, grid: TileGrid, block: int, band: int, component: int, inputs: Int32Array
) -> tuple[int, int]:
    """Write a tile's features to `inputs`, and return its start and stop bin.

    If the tile is not coded, write nothing and return an empty range.
    """
    depth = grid.split_depths[block]
    start_bin, stop_bin = grid.band_edges[depth, band], grid.band_edges[depth, band + 1]
    if start_bin == stop_bin or not is_tile_coded(tiles, block, band, component):
        return start_bin, start_bin
    _compute_tile_features(tiles, grid, block, band, component, inputs)
    return start_bin, stop_bin


@inline_kernel
def _clip_to_unit(value: Int) -> Int:
    """Clip a Q8 value to -1..1, which makes it a soft sign."""
    return min(max(value, -Q8_ONE), Q8_ONE)


@inline_kernel
def _get_row_sign(inputs: Int32Array, row: int) -> Int:
    """Return the soft sign of context row `row` at the bin that `inputs` describes."""
    return _clip_to_unit(inputs[2 * row + 1] >> 16)


@inline_kernel
def _predict_sign(correlation: Int, inputs: Int32Array, row: int) -> Int:
    return correlation * _get_row_sign(inputs, row) >> SIGN_PREDICTION_SHIFT


@inline_kernel
def compute_bin_features(
    row_features: Int32Array, bin_index: int, causal: CausalContext, inputs: Int32Array
) -> None:
    """Write the row features and the causal features of bin `bin_index` to `inputs`.

    A small network cannot learn products, so each sign prediction is an input: a neighbour's soft
    sign times its running correlation with the current row.
    """
    for i in range(PACKED_ROW_INPUT_COUNT):
        inputs[i] = row_features[i, np.uint64(bin_index)]
    in_row_prediction = causal.last_correlation * _clip_to_unit(causal.last)
    in_row_prediction += causal.second_last_correlation * _clip_to_unit(causal.second_last)
    output = inputs[PACKED_ROW_INPUT_COUNT + PACKED_TILE_INPUT_COUNT :]
    output[0] = pack_inputs(np.abs(causal.last), np.abs(causal.second_last))
    output[1] = pack_inputs(causal.short_term_magnitude >> 3, causal.long_term_magnitude >> 3)
    output[2] = pack_inputs(causal.last, causal.second_last)
    output[3] = pack_inputs(
        in_row_prediction >> SIGN_PREDICTION_SHIFT,
        _predict_sign(causal.other_component_correlation, inputs, OTHER_COMPONENT),
    )
    output[4] = pack_inputs(
        _predict_sign(causal.second_previous_block_correlation, inputs, SECOND_PREVIOUS_BLOCK),
        _predict_sign(causal.previous_stage_correlation, inputs, PREVIOUS_STAGE),
    )


@inline_kernel
def _update_average(average: Int, sample: Int, shift: int) -> Int:
    """Advance an exponential moving average, in which `sample` has the weight `2**-shift`."""
    return average + ((sample - average) >> shift)


@inline_kernel
def update_causal_context(causal: CausalContext, value: Real, inputs: Int32Array) -> CausalContext:
    """Return `causal` advanced past the bin with the features `inputs` and the value `value`."""
    companded = np.int64(compand_signed(np.float32(value)))
    sign = _clip_to_unit(companded)
    other_component = _get_row_sign(inputs, OTHER_COMPONENT)
    second_previous_block = _get_row_sign(inputs, SECOND_PREVIOUS_BLOCK)
    previous_stage = _get_row_sign(inputs, PREVIOUS_STAGE)
    return CausalContext(
        companded,
        causal.last,
        _update_average(causal.short_term_magnitude, 16 * abs(companded), 2),
        _update_average(causal.long_term_magnitude, 16 * abs(companded), 4),
        _update_average(causal.last_correlation, sign * _clip_to_unit(causal.last), 5),
        _update_average(
            causal.second_last_correlation, sign * _clip_to_unit(causal.second_last), 5
        ),
        _update_average(causal.other_component_correlation, sign * other_component, 3),
        _update_average(causal.second_previous_block_correlation, sign * second_previous_block, 1),
        _update_average(causal.previous_stage_correlation, sign * previous_stage, 2),
    )
