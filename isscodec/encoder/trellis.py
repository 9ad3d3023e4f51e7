"""Trellis-coded quantisation of one row: a Viterbi search for its quantiser indices.

It minimises the sum over bins of `(target - value)**2 + lagrange_multiplier * bits`, with values in
steps. The network is evaluated once per bin, in the causal context of the best survivor path, and
all states share those logits. So the rate term is an approximation.
"""

from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from isscodec.coding.context import TileContext, create_causal_context, update_causal_context
from isscodec.coding.index_coder import (
    CLASS_STARTS,
    FEEDBACK_TAPS,
    FEEDFORWARD_TAPS,
    STATE_COUNT,
    dequantise_index,
    dequantise_magnitude,
    estimate_index_bits,
)
from isscodec.coding.perceptron import Network
from isscodec.coding.simd import (
    INT32,
    broadcast_scalar,
    get_data_pointers,
    get_vector_pointer,
    select_lanes,
)
from isscodec.coding.subbands import TileGrid
from isscodec.coding.symbols import Row, Workspace, begin_tile, predict_bin
from isscodec.dsp.arrays import Float32Array, Int32Array, Int64Array
from isscodec.runtime.jit import Int, inline_kernel

UNREACHABLE_METRIC = np.float32(1e30)  # stands for infinity, but can be subtracted
MAX_TARGET_MAGNITUDE = int(CLASS_STARTS[-1]) - 2  # derived: every candidate index can be coded


def _build_predecessor_table() -> Int64Array:
    """Invert `advance_state`: return the previous state for each (parity, state)."""
    state, parity = np.arange(STATE_COUNT), np.arange(2)[:, None]
    quantiser = state // (STATE_COUNT // 2)
    return (state ^ quantiser * FEEDBACK_TAPS ^ parity * FEEDFORWARD_TAPS) << 1 | quantiser


PREDECESSORS = _build_predecessor_table()


class QuantiserTarget(NamedTuple):
    """The values that one layer of one stage should approximate, and its rate-distortion slope."""

    values: Float32Array  # (components, coefficients) in the layer's steps
    lagrange_multiplier: float  # in squared steps per bit


class Trellis(NamedTuple):
    path_metrics: Float32Array  # (STATE_COUNT,) of each survivor path, minus the lowest of them
    branch_metrics: Float32Array  # (2, 2) of the current bin, by quantiser and parity
    candidates: Int32Array  # (bins, 2, 2) the index on each branch
    survivor_parities: Int64Array  # (bins,) bit s is the parity of the survivor branch into state s
    indices: Int32Array  # (bins,) the result


def create_trellis(max_bin_count: int) -> Trellis:
    return Trellis(
        np.empty(STATE_COUNT, np.float32),
        np.empty((2, 2), np.float32),
        np.empty((max_bin_count, 2, 2), np.int32),
        np.empty(max_bin_count, np.int64),
        np.zeros(max_bin_count, np.int32),
    )


def _emit_minimum(builder: ir.IRBuilder, vector: ir.Value) -> ir.Value:
    """Emit the minimum over the lanes of `vector`, whose count is a power of two."""
    while half := vector.type.count // 2:
        low, high = (select_lanes(builder, vector, range(i, i + half)) for i in (0, half))
        vector = builder.select(builder.fcmp_ordered("<", low, high), low, high)
    return builder.extract_element(vector, INT32(0))


def _emit_add_compare_select(
    context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any
) -> Any:
    path_data, branch_data = get_data_pointers(context, builder, signature.args, arguments)
    path_pointer = get_vector_pointer(builder, path_data, 0, STATE_COUNT)
    old_metrics = builder.load(path_pointer, align=4)
    branch_metrics = builder.load(get_vector_pointer(builder, branch_data, 0, 4), align=4)
    even_metrics, odd_metrics = (
        builder.fadd(
            select_lanes(builder, old_metrics, predecessors),
            select_lanes(builder, branch_metrics, 2 * (predecessors & 1) + parity),
        )
        for parity, predecessors in enumerate(PREDECESSORS)
    )
    is_odd = builder.fcmp_ordered("<", odd_metrics, even_metrics)
    new_metrics = builder.select(is_odd, odd_metrics, even_metrics)
    minimum = broadcast_scalar(builder, _emit_minimum(builder, new_metrics), STATE_COUNT)
    builder.store(builder.fsub(new_metrics, minimum), path_pointer, align=4)
    is_best = builder.fcmp_unordered("==", new_metrics, minimum)
    parity_mask, best_mask = (
        builder.bitcast(lanes, ir.IntType(STATE_COUNT)) for lanes in (is_odd, is_best)
    )
    best_state = builder.cttz(best_mask, ir.IntType(1)(0))
    results = [builder.zext(result, ir.IntType(64)) for result in (parity_mask, best_state)]
    return context.make_tuple(builder, signature.return_type, results)


def _type_add_compare_select(_context: Any, path_metrics: Any, branch_metrics: Any) -> Any:
    return types.UniTuple(types.int64, 2)(path_metrics, branch_metrics), _emit_add_compare_select


_add_compare_select: Any = intrinsic(_type_add_compare_select)
"""Update `path_metrics` in all states at once. Return the survivor parities and the best state."""


@inline_kernel
def start_search(trellis: Trellis, initial_state: int) -> None:
    for state in range(STATE_COUNT):
        trellis.path_metrics[state] = 0 if state == initial_state else UNREACHABLE_METRIC


@inline_kernel
def _get_survivor_branch(trellis: Trellis, position: Int, state: int) -> tuple[int, Any]:
    """Return the previous state and the index of the survivor branch into `state` at `position`."""
    parity = trellis.survivor_parities[position] >> state & 1
    previous_state = PREDECESSORS[parity, state]
    return previous_state, np.int64(trellis.candidates[position, previous_state & 1, parity])


@inline_kernel
def extend_search(
    trellis: Trellis, position: Int, target: float, outputs: Int32Array, lagrange_multiplier: float
) -> int:
    """Advance the search over the row's coded bin number `position`, with the logits `outputs`.

    Each quantiser's candidates are its two values around `target`. Return the bin's value on the
    best survivor path.
    """
    target_magnitude, is_negative = min(np.float64(abs(target)), MAX_TARGET_MAGNITUDE), target < 0
    for quantiser in range(2):
        lower_magnitude = int((target_magnitude + quantiser) / 2)
        for magnitude in (lower_magnitude, lower_magnitude + 1):
            error = target_magnitude - dequantise_magnitude(magnitude, quantiser)
            bits = estimate_index_bits(outputs, quantiser, magnitude, is_negative)
            index, parity = -magnitude if is_negative else magnitude, magnitude & 1
            trellis.branch_metrics[quantiser, parity] = error * error + lagrange_multiplier * bits
            trellis.candidates[position, quantiser, parity] = index
    parities, best_state = _add_compare_select(trellis.path_metrics, trellis.branch_metrics)
    trellis.survivor_parities[position] = parities
    previous_state, index = _get_survivor_branch(trellis, position, best_state)
    return dequantise_index(index, previous_state & 1)


@inline_kernel
def finish_search(trellis: Trellis, bin_count: Int) -> None:
    """Trace the best survivor path back into `trellis.indices[:bin_count]`."""
    state = 0
    for final_state in range(STATE_COUNT):
        if trellis.path_metrics[final_state] == 0:
            state = final_state
    for position in range(bin_count - 1, -1, -1):
        state, trellis.indices[position] = _get_survivor_branch(trellis, position, state)


@inline_kernel
def search_row(
    trellis: Trellis,
    network: Network,
    workspace: Workspace,
    tiles: TileContext,
    grid: TileGrid,
    row: Row,
    state: int,
    target: QuantiserTarget,
) -> None:
    """Write the best indices for the coded bins of `row`, from `state`, to `trellis.indices`."""
    causal, position = create_causal_context(), np.int64(0)
    start_search(trellis, state)
    for band in range(row.stop_band):
        start_bin, stop_bin = begin_tile(workspace, tiles, grid, row, band)
        for bin_index in range(start_bin, stop_bin):
            predict_bin(network, workspace, bin_index, causal)
            target_value = target.values[row.component, row.start + bin_index]
            value = extend_search(
                trellis, position, target_value, workspace.outputs, target.lagrange_multiplier
            )
            causal, position = update_causal_context(causal, value, workspace.inputs), position + 1
    finish_search(trellis, position)
