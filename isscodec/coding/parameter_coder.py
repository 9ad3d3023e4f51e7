"""Context-adaptive coding of the source model's integer tables and of its tiling.

Each row of a table is delta coded, and each delta is binarised. The logit of a binary symbol is the
sum of one weight per context. After each symbol, those weights take a gradient step on its code
length (online logistic regression). All functions both encode and decode, as `code_bit` does.
"""

import numpy as np

from isscodec.coding.range_coder import Q16_ONE, RangeCoder, code_bit, get_probability
from isscodec.coding.subbands import SPLIT_DEPTH_COUNT
from isscodec.dsp.arrays import Int64Array
from isscodec.runtime.jit import inline_kernel, kernel

TABLE_TYPES = SPECTRAL_BASES, ACTIVATIONS, TILING, PAN_OFFSETS, DIFFUSENESS, CURVES = range(6)
"""Each has its own context weights, of shape WEIGHTS_SHAPE."""

CONTEXT_COUNT = 8
CONTEXT_RADIUS = 4  # a context is clipped to plus or minus this, then offset to start at 0
NONZERO_SYMBOL, SIGN_SYMBOL = range(2)
MAGNITUDE_SYMBOL_COUNT = 5  # per sign; larger magnitudes share the last
SYMBOL_COUNT = 2 + 2 * MAGNITUDE_SYMBOL_COUNT
WEIGHTS_SHAPE = (CONTEXT_COUNT, 2 * CONTEXT_RADIUS + 1, SYMBOL_COUNT)
MAX_DELTA = 128
WEIGHT_FRACTION_BITS = 7
LEARNING_RATE_SHIFT = 10
MEAN_FRACTION_BITS = 6
ACTIVITY_SCALE = 96  # maps min(|delta|, 2) to 0..12 with 4 fraction bits


@inline_kernel
def _code_symbol(
    coder: RangeCoder, weights: Int64Array, contexts: Int64Array, symbol: int, bit: bool
) -> bool:
    """Code `bit` as the binary symbol with index `symbol`, and adapt `weights`."""
    weight_sum = 0
    for i in range(CONTEXT_COUNT):
        weight_sum += weights[i, contexts[i], symbol]
    logit = weight_sum >> WEIGHT_FRACTION_BITS
    bit = code_bit(coder, logit, bit)
    prediction_error = Q16_ONE * bit - get_probability(logit)
    weight_update = (prediction_error + (1 << LEARNING_RATE_SHIFT - 1)) >> LEARNING_RATE_SHIFT
    for i in range(CONTEXT_COUNT):
        weights[i, contexts[i], symbol] += weight_update
    return bit


@inline_kernel
def _code_delta(coder: RangeCoder, weights: Int64Array, contexts: Int64Array, delta: int) -> int:
    """Code `delta` as a non-zero flag, a sign and a truncated unary magnitude."""
    if not _code_symbol(coder, weights, contexts, NONZERO_SYMBOL, delta != 0):
        return 0
    is_negative = _code_symbol(coder, weights, contexts, SIGN_SYMBOL, delta < 0)
    magnitude = 1
    while magnitude < MAX_DELTA:
        symbol = 2 * min(magnitude, MAGNITUDE_SYMBOL_COUNT) + (1 if is_negative else 0)
        if not _code_symbol(coder, weights, contexts, symbol, abs(delta) > magnitude):
            break
        magnitude += 1
    return -magnitude if is_negative else magnitude


@kernel
def code_table(
    coder: RangeCoder, weights: Int64Array, table: Int64Array, position_contexts: Int64Array
) -> None:
    """Code `table` (rows, columns) in place. `position_contexts` has one context per column.

    The other contexts are the last two deltas, the previous row's deltas in this column and the
    next, the value's offset from its running mean, and the activity (the running mean of |delta|)
    along the row and down the column.
    """
    row_count, column_count = table.shape
    contexts = np.zeros(CONTEXT_COUNT, np.int64)
    previous_row_deltas = np.zeros(column_count + 1, np.int64)
    column_activity = np.zeros(column_count, np.int64)
    for row in range(row_count):
        value = last_delta = second_last_delta = mean = row_activity = 0
        for column in range(column_count):
            mean_offset = (value << MEAN_FRACTION_BITS) - mean
            contexts[0] = last_delta
            contexts[1] = last_delta + second_last_delta
            contexts[2] = previous_row_deltas[column]
            contexts[3] = (mean_offset + (1 << MEAN_FRACTION_BITS - 1)) >> MEAN_FRACTION_BITS
            contexts[4] = (row_activity >> 4) - CONTEXT_RADIUS
            contexts[5] = position_contexts[column]
            contexts[6] = (column_activity[column] >> 4) - CONTEXT_RADIUS
            contexts[7] = previous_row_deltas[column + 1]
            for i in range(CONTEXT_COUNT):
                contexts[i] = min(max(contexts[i], -CONTEXT_RADIUS), CONTEXT_RADIUS)
                contexts[i] += CONTEXT_RADIUS
            delta = _code_delta(coder, weights, contexts, table[row, column] - value)
            value += delta
            table[row, column], previous_row_deltas[column] = value, delta
            second_last_delta, last_delta = last_delta, delta
            activity = ACTIVITY_SCALE * min(abs(delta), 2)
            mean += ((value << MEAN_FRACTION_BITS) - mean) >> 3
            row_activity += (activity - row_activity) >> 3
            column_activity[column] += (activity - column_activity[column]) >> 2


@kernel
def code_tiling(coder: RangeCoder, weights: Int64Array, split_depths: Int64Array) -> None:
    """Code a tiling in place, as the split flags of a binary tree.

    `split_depths` has one entry per shortest block: the depth of the block that covers it. The
    contexts are the depths of the last two blocks.
    """
    contexts = np.full(CONTEXT_COUNT, CONTEXT_RADIUS, np.int64)
    position = last_depth = second_last_depth = 0
    while position < len(split_depths):
        depth, span = 0, 1 << SPLIT_DEPTH_COUNT - 1
        while span > 1:
            if position % span == 0:
                contexts[0], contexts[1] = last_depth, second_last_depth
                is_split = split_depths[position] > depth
                if not _code_symbol(coder, weights, contexts, depth, is_split):
                    break
            depth, span = depth + 1, span // 2
        split_depths[position : position + span] = depth
        position, last_depth, second_last_depth = position + span, depth, last_depth
