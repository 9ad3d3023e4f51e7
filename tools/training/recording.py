"""Kernels that record the networks' inputs. They call the decoder's own feature functions."""

import numpy as np

from isscodec.coding import context, post_filter, symbols
from isscodec.coding.cascade import SeparationStage
from isscodec.coding.context import PACKED_INPUT_COUNT, TileContext
from isscodec.coding.index_coder import INITIAL_STATE, advance_state, code_index, dequantise_index
from isscodec.coding.perceptron import Network
from isscodec.coding.range_coder import RangeCoder
from isscodec.coding.subbands import TileGrid
from isscodec.dsp.arrays import BoolArray, Float32Array, Int32Array
from isscodec.runtime.jit import no_alloc_kernel

# A symbol example is the network's packed inputs, then these two columns.
QUANTISER_COLUMN, INDEX_COLUMN = PACKED_INPUT_COUNT, PACKED_INPUT_COUNT + 1
SYMBOL_COLUMN_COUNT = PACKED_INPUT_COUNT + 2


@no_alloc_kernel
def _record_symbols(
    coder: RangeCoder,
    network: Network,
    workspace: symbols.Workspace,
    tiles: TileContext,
    grid: TileGrid,
    stride: int,
    examples: Int32Array,
    is_recorded: BoolArray,
) -> None:
    """Decode a stage as `symbols.decode_row` does, and store every `stride`th index's example."""
    state, position = INITIAL_STATE, 0
    for block in range(len(grid.split_depths)):
        for component in range(len(workspace.values)):
            row = symbols.begin_row(workspace, tiles, grid, block, component)
            causal = context.create_causal_context()
            for band in range(row.stop_band):
                start_bin, stop_bin = symbols.begin_tile(workspace, tiles, grid, row, band)
                for bin_index in range(start_bin, stop_bin):
                    symbols.predict_bin(network, workspace, bin_index, causal)
                    index = code_index(coder, workspace.outputs, state & 1, np.int64(0))
                    if position % stride == 0 and position // stride < len(examples):
                        example = examples[position // stride]
                        for i in range(PACKED_INPUT_COUNT):
                            example[i] = workspace.inputs[i]
                        example[QUANTISER_COLUMN], example[INDEX_COLUMN] = state & 1, index
                        is_recorded[position // stride] = True
                    value = dequantise_index(index, state & 1)
                    workspace.values[component, row.start + bin_index] = value
                    state, position = advance_state(state, index & 1), position + 1
                    causal = context.update_causal_context(causal, value, workspace.inputs)
            symbols.end_row(workspace, grid, row)


def record_symbol_examples(
    layer: symbols.LayerDecoder,
    stage: SeparationStage,
    grid: TileGrid,
    lower_layer_values: Float32Array,
    stride: int,
    max_example_count: int,
) -> tuple[Float32Array, Int32Array]:
    """Return what `layer.decode_stage` would, and one example for every `stride` indices."""
    examples = np.empty((max_example_count, SYMBOL_COLUMN_COUNT), np.int32)
    is_recorded = np.zeros(max_example_count, bool)
    values = layer.run_stage_kernel(
        _record_symbols, stage, grid, lower_layer_values, stride, examples, is_recorded
    )
    return values, examples[is_recorded]


@no_alloc_kernel
def _record_post_filter(
    workspace: post_filter.Workspace,
    tiles: TileContext,
    grid: TileGrid,
    signals: post_filter.PostFilterInput,
    inputs: Int32Array,
    regressors: Float32Array,
    is_coded: BoolArray,
) -> None:
    for block in range(len(grid.split_depths)):
        for component in range(len(is_coded)):
            stop_band = post_filter.begin_row(workspace, tiles, grid, signals, block, component)
            for band in range(stop_band):
                bins = post_filter.begin_tile(workspace, tiles, grid, block, band, component)
                for bin_index in range(bins[0], bins[1]):
                    coefficient = grid.block_starts[block] + bin_index
                    bin_regressors = post_filter.compute_bin_features(workspace, bin_index)
                    for i in range(post_filter.REGRESSOR_COUNT):
                        regressors[component, coefficient, i] = bin_regressors[i]
                    for i in range(post_filter.PACKED_INPUT_COUNT):
                        inputs[component, coefficient, i] = workspace.inputs[i]
                    is_coded[component, coefficient] = True


def record_post_filter_examples(
    tiles: TileContext, grid: TileGrid, signals: post_filter.PostFilterInput
) -> tuple[Int32Array, Float32Array, BoolArray]:
    """Return the packed inputs and the regressors of each coded bin, and the mask of those bins.

    The mask is (components, coefficients); the other two have one row per true entry.
    """
    shape = signals.cumulative_values.shape
    inputs = np.empty((*shape, post_filter.PACKED_INPUT_COUNT), np.int32)
    regressors = np.empty((*shape, post_filter.REGRESSOR_COUNT), np.float32)
    is_coded, workspace = np.zeros(shape, bool), post_filter.create_workspace(grid)
    _record_post_filter(workspace, tiles, grid, signals, inputs, regressors, is_coded)
    return inputs[is_coded], regressors[is_coded], is_coded
