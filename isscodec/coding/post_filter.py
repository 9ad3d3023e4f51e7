"""The post-filter: a network that estimates the quantisation error in each bin of a stage.

Unlike the entropy model's network, it sees the mix and both sides of each bin. It is not normative,
and its output never affects entropy decoding. A row is one KLT component of one block. Values are
in model steps, the quantiser step that the masking threshold sets, or in layer steps, which are
that times the step size of the top decoded layer.
"""

from typing import NamedTuple

import numpy as np

from isscodec.coding import context
from isscodec.coding.context import PACKED_TILE_INPUT_COUNT, ROW_PADDING, TileContext
from isscodec.coding.perceptron import (
    FLOAT32_ONE_BITS,
    Q8_ONE,
    Network,
    compand_signed,
    evaluate_network,
    pack_inputs,
)
from isscodec.coding.subbands import TileGrid
from isscodec.coding.weights import load_post_filter_network
from isscodec.dsp.arrays import Float32Array, Int32Array
from isscodec.runtime.jit import Real, inline_kernel, no_alloc_kernel

CONTEXT_ROW_COUNT = 4
VALUES, OTHER_COMPONENT, POSTERIOR_MEAN, INTERFERENCE = range(CONTEXT_ROW_COUNT)
PACKED_ROW_INPUT_COUNT = 2 * CONTEXT_ROW_COUNT + 2
PACKED_INPUT_COUNT = PACKED_ROW_INPUT_COUNT + PACKED_TILE_INPUT_COUNT

# The first outputs are the coefficients of the regressors. The next is log2 of the variance of the
# error that they do not explain, in squared steps. The others are unused.
OUTPUT_COUNT = 16
REGRESSOR_COUNT = 3
LOG2_VARIANCE_OUTPUT = REGRESSOR_COUNT
MIN_LOG2_VARIANCE, MAX_LOG2_VARIANCE = -12, 2  # the range that training uses

NOISE_POWER_RATIO = 0.75  # tuned: the fraction of the missing power that noise filling restores
NOISE_GAIN = np.float32(np.sqrt(NOISE_POWER_RATIO))


class PostFilterInput(NamedTuple):
    """The decoder's signals for one stage."""

    cumulative_values: Float32Array  # (components, coefficients) of all layers, in model steps
    posterior_mean: Float32Array  # (channels, coefficients) the source's Wiener estimate
    interference: Float32Array  # (channels, coefficients) the remaining mix minus that estimate
    klt: Float32Array  # the stage's


class Workspace(NamedTuple):
    context_rows: Float32Array  # (CONTEXT_ROW_COUNT, padded bins) in steps of the top layer
    row_features: Int32Array  # (PACKED_ROW_INPUT_COUNT, bins)
    inputs: Int32Array  # of the network, for the current bin
    outputs: Int32Array


def create_workspace(grid: TileGrid) -> Workspace:
    capacity = context.compute_row_capacity(grid)
    return Workspace(
        np.zeros((CONTEXT_ROW_COUNT, capacity), np.float32),
        np.empty((PACKED_ROW_INPUT_COUNT, capacity), np.int32),
        np.empty(PACKED_INPUT_COUNT, np.int32),
        np.empty(OUTPUT_COUNT, np.int32),
    )


@inline_kernel
def _load_rows(
    rows: Float32Array,
    signals: PostFilterInput,
    inverse_step: float,
    grid: TileGrid,
    block: int,
    component: int,
    stop_band: int,
) -> None:
    """Fill `rows` up to `stop_band` with the KLT components of `signals`, times `inverse_step`."""
    edges, start = grid.band_edges[grid.split_depths[block]], grid.block_starts[block]
    other_component = len(signals.cumulative_values) - 1 - component
    for row, row_component in ((VALUES, component), (OTHER_COMPONENT, other_component)):
        values, bins = signals.cumulative_values[row_component, start:], rows[row, ROW_PADDING:]
        for i in range(np.uint64(edges[0]), np.uint64(edges[stop_band])):
            bins[i] = inverse_step * values[i]
    for row, channels in (
        (POSTERIOR_MEAN, signals.posterior_mean),
        (INTERFERENCE, signals.interference),
    ):
        left, right, bins = channels[0, start:], channels[-1, start:], rows[row, ROW_PADDING:]
        for band in range(stop_band):
            left_gain = inverse_step * signals.klt[block, band, 2 * component]
            right_gain = inverse_step * signals.klt[block, band, 2 * component + 1]
            for i in range(np.uint64(edges[band]), np.uint64(edges[band + 1])):
                bins[i] = left_gain * left[i] + right_gain * right[i]
    for row in range(len(rows)):
        for offset in range(ROW_PADDING):
            rows[row, edges[0] + offset] = rows[row, ROW_PADDING + edges[stop_band] + offset] = 0


@inline_kernel
def _compute_correlation_features(workspace: Workspace, start_bin: int, stop_bin: int) -> None:
    """Write the products of VALUES with POSTERIOR_MEAN and INTERFERENCE, at and beside each bin."""
    first_index = start_bin + ROW_PADDING - 1
    values = workspace.context_rows[VALUES, first_index:]
    for offset in range(2):
        estimate = workspace.context_rows[POSTERIOR_MEAN + offset, first_index:]
        output = workspace.row_features[2 * CONTEXT_ROW_COUNT + offset, start_bin:]
        for i in range(stop_bin - start_bin):
            central = values[i + 1] * estimate[i + 1]
            adjacent = values[i] * estimate[i] + values[i + 2] * estimate[i + 2]
            output[i] = pack_inputs(compand_signed(central), compand_signed(adjacent))


@inline_kernel
def begin_row(
    workspace: Workspace,
    tiles: TileContext,
    grid: TileGrid,
    signals: PostFilterInput,
    block: int,
    component: int,
) -> int:
    """Compute `workspace.row_features`. Return one more than the row's highest coded band."""
    stop_band = context.find_stop_band(tiles, block, component)
    if stop_band:
        rows, edges = workspace.context_rows, grid.band_edges[grid.split_depths[block]]
        inverse_step = np.sqrt(tiles.inverse_squared_step)
        _load_rows(rows, signals, inverse_step, grid, block, component, stop_band)
        context.compute_row_features(rows, edges[0], edges[stop_band], workspace.row_features)
        _compute_correlation_features(workspace, edges[0], edges[stop_band])
    return stop_band


@inline_kernel
def begin_tile(
    workspace: Workspace, tiles: TileContext, grid: TileGrid, block: int, band: int, component: int
) -> tuple[int, int]:
    """Compute the tile's features. Return its start and stop bin, equal if it is not coded."""
    tile_inputs = workspace.inputs[PACKED_ROW_INPUT_COUNT:]
    return context.prepare_tile(tiles, grid, block, band, component, tile_inputs)


@inline_kernel
def _compute_soft_sign(value: float) -> np.float32:
    return np.float32(value) / (np.float32(1) + abs(value))


@inline_kernel
def compute_bin_features(workspace: Workspace, bin_index: int) -> tuple[Real, Real, Real]:
    """Write the bin's row features to `workspace.inputs`, and return its regressors.

    The regressors are within -1..1, so noise in a lossy mix changes a bin by about a step at most.
    """
    for i in range(PACKED_ROW_INPUT_COUNT):
        workspace.inputs[i] = workspace.row_features[i, np.uint64(bin_index)]
    rows, index = workspace.context_rows, np.uint64(ROW_PADDING + bin_index)
    return (
        _compute_soft_sign(rows[VALUES, index]),
        _compute_soft_sign(rows[POSTERIOR_MEAN, index]),
        _compute_soft_sign(rows[INTERFERENCE, index]),
    )


@inline_kernel
def _generate_noise_sign(counter: int) -> np.float32:
    """Return 1 or -1, from a multiplicative hash of `counter`."""
    hashed = np.uint64(counter) * np.uint64(0x9E3779B97F4A7C15)
    hashed = (hashed ^ hashed >> np.uint64(32)) * np.uint64(0xD6E8FEB86659FD93)
    return np.float32(1 - 2 * np.int64(hashed >> np.uint64(63)))


@inline_kernel
def _compute_standard_deviation(log2_variance_q8: int) -> np.float32:
    """Return about `2**(log2_variance / 2)`, by constructing a float32's bit pattern."""
    clipped = min(max(log2_variance_q8, MIN_LOG2_VARIANCE * Q8_ONE), MAX_LOG2_VARIANCE * Q8_ONE)
    return np.int32((clipped << 14) + FLOAT32_ONE_BITS).view(np.float32)


@no_alloc_kernel
def _filter_coded_tiles(
    network: Network,
    workspace: Workspace,
    tiles: TileContext,
    grid: TileGrid,
    signals: PostFilterInput,
    noise_filling: bool,
    noise_offset: int,
    errors: Float32Array,
) -> None:
    outputs = workspace.outputs
    for block in range(len(grid.split_depths)):
        for component in range(len(errors)):
            start = grid.block_starts[block]
            row = errors[component, start:]
            counter = noise_offset + component * errors.shape[1] + start
            for band in range(begin_row(workspace, tiles, grid, signals, block, component)):
                start_bin, stop_bin = begin_tile(workspace, tiles, grid, block, band, component)
                for i in range(start_bin, stop_bin):
                    value, mean, interference = compute_bin_features(workspace, i)
                    evaluate_network(
                        network.topology, network.parameters, workspace.inputs, outputs
                    )
                    error = outputs[0] * value + outputs[1] * mean + outputs[2] * interference
                    error /= Q8_ONE
                    if noise_filling and value == 0:
                        deviation = _compute_standard_deviation(outputs[LOG2_VARIANCE_OUTPUT])
                        error += NOISE_GAIN * deviation * _generate_noise_sign(counter + i)
                    row[i] = error


@no_alloc_kernel
def _fill_uncoded_tiles(
    tiles: TileContext, grid: TileGrid, noise_offset: int, errors: Float32Array
) -> None:
    """Write noise with NOISE_POWER_RATIO of the modelled variance to each uncoded tile."""
    for block in range(len(grid.split_depths)):
        edges, start = grid.band_edges[grid.split_depths[block]], grid.block_starts[block]
        for component in range(len(errors)):
            row = errors[component, start:]
            counter = noise_offset + component * errors.shape[1] + start
            for band in range(len(edges) - 1):
                start_bin, stop_bin = np.uint64(edges[band]), np.uint64(edges[band + 1])
                if start_bin == stop_bin or context.is_tile_coded(tiles, block, band, component):
                    continue
                variance = tiles.variance[block, band, component] * tiles.inverse_squared_step
                amplitude = NOISE_GAIN * np.sqrt(variance)
                for i in range(start_bin, stop_bin):
                    row[i] = amplitude * _generate_noise_sign(counter + np.int64(i))


def estimate_error(
    tiles: TileContext, grid: TileGrid, signals: PostFilterInput, noise_filling: bool, seed: int
) -> Float32Array:
    """Estimate the innovation minus its decoded value: (components, coefficients), in layer steps.

    With `noise_filling`, bins whose value is 0 also get noise, which depends only on `seed` and on
    their position.
    """
    errors, noise_offset = np.zeros(signals.cumulative_values.shape, np.float32), seed << 32
    network, workspace = load_post_filter_network(), create_workspace(grid)
    _filter_coded_tiles(
        network, workspace, tiles, grid, signals, noise_filling, noise_offset, errors
    )
    if noise_filling:
        _fill_uncoded_tiles(tiles, grid, noise_offset, errors)
    return errors
