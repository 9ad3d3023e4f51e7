"""Entropy coding of one layer's quantised innovations.

The scan order is stage, block, KLT component, then bin from low to high. A row is one component of
one block. `decode_row`, `encode_row` and the encoder's `search_row` all take their probabilities
from `begin_tile` and `predict_bin`.
"""

from collections.abc import Callable
from math import ldexp
from typing import NamedTuple

import numpy as np

from isscodec.coding import context
from isscodec.coding.cascade import SeparationStage
from isscodec.coding.context import (
    CONTEXT_ROW_COUNT,
    HISTORY_ROW_COUNT,
    LOWER_LAYERS,
    OTHER_COMPONENT,
    PACKED_INPUT_COUNT,
    PACKED_ROW_INPUT_COUNT,
    PREVIOUS_BLOCK,
    PREVIOUS_STAGE,
    ROW_PADDING,
    CausalContext,
    TileContext,
)
from isscodec.coding.index_coder import (
    INITIAL_STATE,
    OUTPUT_COUNT,
    advance_state,
    code_index,
    dequantise_index,
)
from isscodec.coding.perceptron import Q8_ONE, Network, evaluate_network
from isscodec.coding.range_coder import RangeCoder, code_unsigned
from isscodec.coding.subbands import TileGrid
from isscodec.dsp.arrays import Float32Array, Int32Array
from isscodec.runtime.jit import inline_kernel, no_alloc_kernel

STEP_INDEX_BITS = 13
STEP_INDICES_PER_OCTAVE = 256
UNIT_STEP_OCTAVE = 16  # the step size is 1 at the start of this octave of step indices
MAX_REFINEMENT_INDICES = 4 * STEP_INDICES_PER_OCTAVE
VARIANCE_THRESHOLD_SHIFT_BITS = 4


class Workspace(NamedTuple):
    """The buffers for one stage of one layer. Values are in units of the layer's step size."""

    context_rows: Float32Array  # (2 components, CONTEXT_ROW_COUNT, padded bins)
    row_features: Int32Array  # (PACKED_ROW_INPUT_COUNT, bins) of the current row
    inputs: Int32Array  # of the network, for the current bin
    outputs: Int32Array
    previous_stage_values: Float32Array  # (components, coefficients) in this layer
    lower_layer_values: Float32Array  # (components, coefficients) of this stage, summed
    values: Float32Array  # (components, coefficients) the result; 0 where nothing is coded


class Row(NamedTuple):
    block: int
    component: int
    start: int  # the coefficient index of the block's first bin
    stop_band: int  # no band from this one up is coded


@inline_kernel
def begin_row(
    workspace: Workspace, tiles: TileContext, grid: TileGrid, block: int, component: int
) -> Row:
    """Load the context rows and compute `workspace.row_features`."""
    edges, start = grid.band_edges[grid.split_depths[block]], grid.block_starts[block]
    if component == 0 and block > 0:
        previous_length = grid.band_edges[grid.split_depths[block - 1], -1]
        for i in range(2 * HISTORY_ROW_COUNT):
            history = workspace.context_rows[i // HISTORY_ROW_COUNT, i % HISTORY_ROW_COUNT]
            context.resample_row(history, previous_length, edges[-1])
    stop_band = context.find_stop_band(tiles, block, component)
    if stop_band:
        rows = workspace.context_rows[component]
        bin_count = min(edges[stop_band] + ROW_PADDING, edges[-1])
        other_component = workspace.context_rows[1 - component, PREVIOUS_BLOCK, ROW_PADDING:]
        previous_stage = workspace.previous_stage_values[component, start:]
        lower_layers = workspace.lower_layer_values[component, start:]
        context.load_row(rows[OTHER_COMPONENT], other_component, bin_count)
        context.load_row(rows[PREVIOUS_STAGE], previous_stage, bin_count)
        context.load_row(rows[LOWER_LAYERS], lower_layers, bin_count)
        context.compute_row_features(rows, edges[0], edges[stop_band], workspace.row_features)
        context.compute_aliasing_features(rows, edges[0], edges[stop_band], workspace.row_features)
    return Row(block, component, start, stop_band)


@inline_kernel
def end_row(workspace: Workspace, grid: TileGrid, row: Row) -> None:
    """Add the row's coded values to its component's history."""
    bin_count = grid.band_edges[grid.split_depths[row.block], -1]
    values = workspace.values[row.component, row.start :]
    context.update_history(workspace.context_rows[row.component], values, bin_count)


@inline_kernel
def begin_tile(
    workspace: Workspace, tiles: TileContext, grid: TileGrid, row: Row, band: int
) -> tuple[int, int]:
    """Compute the tile's features. Return its start and stop bin, equal if it is not coded."""
    tile_inputs = workspace.inputs[PACKED_ROW_INPUT_COUNT:]
    return context.prepare_tile(tiles, grid, row.block, band, row.component, tile_inputs)


@inline_kernel
def predict_bin(
    network: Network, workspace: Workspace, bin_index: int, causal: CausalContext
) -> None:
    """Write the bin's features to `workspace.inputs`, and its logits to `workspace.outputs`."""
    context.compute_bin_features(workspace.row_features, bin_index, causal, workspace.inputs)
    evaluate_network(network.topology, network.parameters, workspace.inputs, workspace.outputs)


@inline_kernel
def decode_row(
    coder: RangeCoder,
    network: Network,
    workspace: Workspace,
    tiles: TileContext,
    grid: TileGrid,
    row: Row,
    state: int,
) -> int:
    """Decode `row` into `workspace.values`, from trellis state `state`. Return the final state."""
    causal = context.create_causal_context()
    for band in range(row.stop_band):
        start_bin, stop_bin = begin_tile(workspace, tiles, grid, row, band)
        for bin_index in range(start_bin, stop_bin):
            predict_bin(network, workspace, bin_index, causal)
            index = code_index(coder, workspace.outputs, state & 1, np.int64(0))
            value = dequantise_index(index, state & 1)
            workspace.values[row.component, row.start + bin_index] = value
            state = advance_state(state, index & 1)
            causal = context.update_causal_context(causal, value, workspace.inputs)
    return state


@inline_kernel
def encode_row(
    coder: RangeCoder,
    network: Network,
    workspace: Workspace,
    tiles: TileContext,
    grid: TileGrid,
    row: Row,
    state: int,
    indices: Int32Array,
) -> int:
    """Encode `indices`, one per coded bin of `row`. The results are those of `decode_row`."""
    causal, position = context.create_causal_context(), 0
    for band in range(row.stop_band):
        start_bin, stop_bin = begin_tile(workspace, tiles, grid, row, band)
        for bin_index in range(start_bin, stop_bin):
            predict_bin(network, workspace, bin_index, causal)
            index = code_index(coder, workspace.outputs, state & 1, np.int64(indices[position]))
            value = dequantise_index(index, state & 1)
            workspace.values[row.component, row.start + bin_index] = value
            state, position = advance_state(state, index & 1), position + 1
            causal = context.update_causal_context(causal, value, workspace.inputs)
    return state


@no_alloc_kernel
def _decode_stage(
    coder: RangeCoder, network: Network, workspace: Workspace, tiles: TileContext, grid: TileGrid
) -> None:
    state = INITIAL_STATE
    for block in range(len(grid.split_depths)):
        for component in range(len(workspace.values)):
            row = begin_row(workspace, tiles, grid, block, component)
            state = decode_row(coder, network, workspace, tiles, grid, row, state)
            end_row(workspace, grid, row)


def compute_step_size(step_index: int) -> float:
    """Return a layer's step size in model steps. It is piecewise linear within each octave."""
    octave, fraction = divmod(step_index, STEP_INDICES_PER_OCTAVE)
    return ldexp(1 + fraction / STEP_INDICES_PER_OCTAVE, octave - UNIT_STEP_OCTAVE)


class LayerCoder:
    """The header and the state of one layer of one segment, in either direction.

    Call `start_subband` before each subband, and code its stages in order.
    """

    def __init__(
        self,
        coder: RangeCoder,
        network: Network,
        lower_step_index: int | None,
        step_index: int = 0,
        variance_threshold_shift: int = 0,
    ):
        """Code the layer header. A decoder ignores the last two arguments, and reads them.

        `lower_step_index` is the step index of the layer below, or None in the base layer. Only
        tiles with a variance above `2**-variance_threshold_shift` squared steps are coded.
        """
        self.coder, self.network = coder, network
        self.step_index = code_unsigned(coder, STEP_INDEX_BITS, step_index)
        self.step_size = np.float32(compute_step_size(self.step_index))
        shift = code_unsigned(coder, VARIANCE_THRESHOLD_SHIFT_BITS, variance_threshold_shift)
        self.variance_threshold = np.float32(ldexp(1, -shift))
        self.is_base_layer = lower_step_index is None
        # In Q8: 0 in the base layer, else 1 + log2(lower step size / step size) / 2, within 1..3.
        self._refinement_feature = 0
        if lower_step_index is not None:
            difference = min(max(lower_step_index - self.step_index, 0), MAX_REFINEMENT_INDICES)
            self._refinement_feature = Q8_ONE + difference // 2
        self.start_subband()

    def start_subband(self) -> None:
        self._previous_stage: tuple[Float32Array, Float32Array] | None = None

    def build_tile_context(
        self, stage: SeparationStage, previous_power_ratio: Float32Array
    ) -> TileContext:
        return TileContext(
            stage.variance,
            stage.power_ratio,
            previous_power_ratio,
            np.float32(1) / (self.step_size * self.step_size),
            self.variance_threshold,
            self._refinement_feature,
        )

    def run_stage_kernel(
        self,
        stage_kernel: Callable[..., None],
        stage: SeparationStage,
        grid: TileGrid,
        lower_layer_values: Float32Array,
        *arguments: object,
    ) -> Float32Array:
        """Code `stage` by `stage_kernel(coder, network, workspace, tiles, grid, *arguments)`.

        Return the values that this layer adds to `lower_layer_values`. Both are
        (components, coefficients), in model steps.
        """
        shape, capacity = lower_layer_values.shape, context.compute_row_capacity(grid)
        previous_power_ratio, previous_values = self._previous_stage or (
            np.zeros_like(stage.power_ratio),
            np.zeros(shape, np.float32),
        )
        workspace = Workspace(
            np.zeros((2, CONTEXT_ROW_COUNT, capacity), np.float32),
            np.empty((PACKED_ROW_INPUT_COUNT, capacity), np.int32),
            np.empty(PACKED_INPUT_COUNT, np.int32),
            np.empty(OUTPUT_COUNT, np.int32),
            previous_values,
            lower_layer_values if self.is_base_layer else lower_layer_values / self.step_size,
            np.zeros(shape, np.float32),
        )
        tiles = self.build_tile_context(stage, previous_power_ratio)
        stage_kernel(self.coder, self.network, workspace, tiles, grid, *arguments)
        self._previous_stage = stage.power_ratio, workspace.values
        return workspace.values * self.step_size


class LayerDecoder(LayerCoder):
    def decode_stage(
        self, stage: SeparationStage, grid: TileGrid, lower_layer_values: Float32Array
    ) -> Float32Array:
        """Return the values that this layer adds to `lower_layer_values`, in model steps."""
        return self.run_stage_kernel(_decode_stage, stage, grid, lower_layer_values)
