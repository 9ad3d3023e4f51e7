"""Backward-adaptive weighted least squares over lagged signals.

All signals are rows of one flat array, and variable i at time t is `signals[offsets[i] + t]`. The
last variables are the current samples of the coded channels, so one Cholesky factorisation gives
every channel's predictor, each of which also reads the channels before it. Matrices are flat, with
a row stride of `len(offsets)` rounded up to whole vectors.
"""

from typing import NamedTuple

import numpy as np

from isscodec.coding.lossless.dot_product import FLOAT64_LANES, compute_dot
from isscodec.dsp.arrays import Float64Array, Int64Array
from isscodec.runtime.jit import no_alloc_kernel

# Part of the format; tuned.
BLOCK_LENGTH = 128
RIDGE = 0.25
RELATIVE_RIDGE = 2.0**-40  # exceeds the rounding error of the covariance


class LeastSquares(NamedTuple):
    offsets: Int64Array
    run_stops: Int64Array
    """For each variable, the index after its run of consecutive offsets."""
    covariance: Float64Array
    """Only the lower triangle is valid, here and in the next two."""
    block_covariance: Float64Array
    factor: Float64Array
    """Without its diagonal."""
    inverse_diagonal: Float64Array
    coefficients: Float64Array
    """One row for each coded channel."""
    entering: Float64Array
    leaving: Float64Array


def create_least_squares(offsets: Int64Array, channel_count: int) -> LeastSquares:
    stride = -(-len(offsets) // FLOAT64_LANES) * FLOAT64_LANES
    row_counts = (stride, stride, stride, 1, channel_count, 1, 1)
    stops = np.append(np.flatnonzero(np.diff(offsets) != 1) + 1, len(offsets))
    run_stops = np.repeat(stops, np.diff(stops, prepend=0))
    return LeastSquares(offsets, run_stops, *(np.zeros(count * stride) for count in row_counts))


@no_alloc_kernel
def update_covariance(
    state: LeastSquares, signals: Float64Array, start: int, decay: float, weight: float
) -> None:
    """Decay the covariance, and add `weight` times that of the block at `start`.

    An entry whose two variables both follow their predecessors by one sample differs from its
    diagonal neighbour by two products, so only the others need a dot product.
    """
    offsets, block = state.offsets, state.block_covariance
    entering, leaving = state.entering, state.leaving
    count, stride = len(offsets), len(entering)
    for index in range(count):
        entering[index] = signals[offsets[index] + start + BLOCK_LENGTH - 1]
        leaving[index] = signals[offsets[index] + start - 1]
    for column in range(count):
        if column == 0 or offsets[column] != offsets[column - 1] + 1:
            for row in range(count):
                block[max(row, column) * stride + min(row, column)] = compute_dot(
                    signals, offsets[row] + start, signals, offsets[column] + start, BLOCK_LENGTH
                )
    # The slices start at index 0, which lets the compiler vectorise the loops.
    for row in range(1, count):
        if offsets[row] != offsets[row - 1] + 1:
            continue
        first, row_entering, row_leaving = 1, entering[row], leaving[row]
        while first <= row:
            stop = state.run_stops[first - 1]
            output = block[row * stride + first : row * stride + min(stop, row + 1)]
            previous = block[(row - 1) * stride + first - 1 :]
            added, removed = entering[first:], leaving[first:]
            for index in range(len(output)):
                change = row_entering * added[index] - row_leaving * removed[index]
                output[index] = previous[index] + change
            first = stop + 1
    for row in range(count):
        output, update = state.covariance[row * stride :], block[row * stride :]
        for index in range(row + 1):
            output[index] = decay * output[index] + weight * update[index]


@no_alloc_kernel
def solve_coefficients(state: LeastSquares) -> None:
    covariance, factor, inverse_diagonal = state.covariance, state.factor, state.inverse_diagonal
    count, stride = len(state.offsets), len(inverse_diagonal)
    factor[:] = 0.0  # `compute_dot` reads whole vectors
    for column in range(count):
        start = column * stride
        variance = covariance[start + column]
        ridge = RIDGE + RELATIVE_RIDGE * abs(variance)
        pivot = variance - compute_dot(factor, start, factor, start, column) + ridge
        # A variable whose pivot is lost to rounding is left out.
        inverse = 1.0 / np.sqrt(pivot) if pivot > 0.5 * ridge else 0.0
        inverse_diagonal[column] = inverse
        for row_start in range(start + stride, count * stride, stride):
            position = np.uint64(row_start + column)
            explained = compute_dot(factor, row_start, factor, start, column)
            factor[position] = (covariance[position] - explained) * inverse
    channel_count = len(state.coefficients) // stride
    for channel in range(channel_count):
        target = count - channel_count + channel
        coefficients = state.coefficients[channel * stride :]
        for index in range(target):
            coefficients[index] = factor[target * stride + index]
        for row in range(target - 1, -1, -1):
            value = coefficients[row] * inverse_diagonal[row]
            coefficients[row] = value
            factor_row = factor[row * stride :]
            for index in range(row):
                coefficients[index] -= value * factor_row[index]
