"""Codes one or two channels of a segment: least squares, then NLMS, then the sample coder.

The same code encodes and decodes, so the two cannot diverge.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isscodec.coding.lossless.dot_product import compute_dot
from isscodec.coding.lossless.interval_coder import (
    IS_DECODER,
    IntervalCoder,
    code_interval,
    peek_frequency,
)
from isscodec.coding.lossless.least_squares import (
    BLOCK_LENGTH,
    LeastSquares,
    create_least_squares,
    solve_coefficients,
    update_covariance,
)
from isscodec.coding.lossless.sample_coder import MAX_MAGNITUDE, code_sample
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.runtime.jit import inline_kernel, no_alloc_kernel

PADDING = 256  # derived: exceeds a block plus the largest tap count

# Part of the format; tuned on the training songs.
COVARIANCE_DECAY = 0.95  # for each block
MAX_WEIGHT_DROP = 1.5
VARIANCE_FLOOR = 0.1
SOLVE_INTERVAL = 2  # blocks
WARM_UP_BLOCKS = 16
NLMS_TAPS, NLMS_STEP = 512, 0.1 / 512
RECENT_TAPS, RECENT_STEP = 32, 0.025 / 32
MAX_NLMS_INPUT, MAX_NLMS_ERROR = 6.0, 3.0
GAIN_RATE = 1 / 512
FAST_RATE, MEDIUM_RATE, SLOW_RATE = 1 / 6, 1 / 32, 1 / 256
FAST_WEIGHT, MEDIUM_WEIGHT, SLOW_WEIGHT = 0.115, 0.515, 0.32
COUPLING, MAX_COUPLED_ERROR = 0.07, 8.0
MIN_SCALE, INITIAL_SCALE = 0.03, 256.0
MAGNITUDE_FLOOR = 1e-6  # keeps the averages clear of subnormal numbers
INITIAL_WIDE_WEIGHT = 0.25
FLAG_TOTAL = 1024

# The columns of `_ChannelState.statistics`.
FAST, MEDIUM, SLOW, WIDE_WEIGHT, CORRELATION, POWER = range(6)


class Reference(NamedTuple):
    """A signal that the decoder already has, and the samples of it that the predictor reads."""

    samples: Float64Array
    past_taps: int
    future_taps: int
    """Including the current sample."""


class _ChannelState(NamedTuple):
    signals: Float64Array
    variables: Float64Array
    """The values of the least-squares variables at the current time."""
    errors: Float32Array
    """The normalised least-squares errors, interleaved: the input of the NLMS filters."""
    nlms_weights: Float32Array
    statistics: Float64Array
    """One row for each channel."""


@inline_kernel
def _code_silence_flag(coder: IntervalCoder, is_silent: bool, was_silent: bool) -> bool:
    is_changed = is_silent != was_silent
    if coder.state[IS_DECODER]:
        is_changed = peek_frequency(coder, FLAG_TOTAL) == 0
    code_interval(coder, 0 if is_changed else 1, 1 if is_changed else FLAG_TOTAL, FLAG_TOTAL)
    return is_changed != was_silent


@inline_kernel
def _discard_overflow(value: float) -> float:
    return value if abs(value) <= MAX_MAGNITUDE else 0.0


@inline_kernel
def _update_nlms(weights: Float32Array, history: Float32Array, error: float) -> None:
    error = min(max(error, -MAX_NLMS_ERROR), MAX_NLMS_ERROR)
    step = np.float32(NLMS_STEP * error)
    for index in range(NLMS_TAPS - RECENT_TAPS):
        weights[index] += step * history[index]
    step = np.float32(RECENT_STEP * error)
    for index in range(NLMS_TAPS - RECENT_TAPS, NLMS_TAPS):
        weights[index] += step * history[index]


@no_alloc_kernel
def _code_block(
    coder: IntervalCoder,
    solver: LeastSquares,
    state: _ChannelState,
    start: int,
    stop: int,
    is_float: bool,
) -> float:
    """Code the samples `start..stop`, and return the sum of the absolute prediction errors."""
    signals, variables, errors, weights, statistics = state
    offsets, channel_count = solver.offsets, len(statistics)
    first_target, stride, error_sum = len(offsets) - channel_count, len(variables), 0.0
    for time in range(start, stop):
        for index in range(first_target):
            variables[index] = signals[np.uint64(offsets[index] + time)]
        scale_factor = 1.0
        for channel in range(channel_count):
            row, target = statistics[channel], first_target + channel
            scale = FAST_WEIGHT * row[FAST] + MEDIUM_WEIGHT * row[MEDIUM] + SLOW_WEIGHT * row[SLOW]
            scale = scale * scale_factor + MIN_SCALE
            norm = 0.5 * (scale + row[SLOW])
            linear = compute_dot(solver.coefficients, channel * stride, variables, 0, stride)
            linear = _discard_overflow(linear)
            history, channel_weights = errors[channel_count * time + channel :], weights[channel]
            filtered = np.float64(compute_dot(channel_weights, 0, history, 0, NLMS_TAPS))
            correction = _discard_overflow(norm * filtered)
            gain = min(max(row[CORRELATION] / (row[POWER] + MIN_SCALE), 0.0), 1.0)
            prediction, position = linear + gain * correction, offsets[target] + time
            value, row[WIDE_WEIGHT] = code_sample(
                coder, signals[position], prediction, scale, row[WIDE_WEIGHT], is_float
            )
            signals[position] = variables[target] = value

            magnitude, error = abs(value - prediction) + MAGNITUDE_FLOOR, value - linear
            error_sum += magnitude
            scale_factor = 1.0 + COUPLING * (min(magnitude / scale, MAX_COUPLED_ERROR) - 1.0)
            row[FAST] += FAST_RATE * (magnitude - row[FAST])
            row[MEDIUM] += MEDIUM_RATE * (magnitude - row[MEDIUM])
            row[SLOW] += SLOW_RATE * (magnitude - row[SLOW])
            row[CORRELATION] += GAIN_RATE * (error * correction - row[CORRELATION])
            row[POWER] += GAIN_RATE * (correction * correction - row[POWER])
            _update_nlms(channel_weights, history, (error - correction) / norm)
            history[NLMS_TAPS] = min(max(error / norm, -MAX_NLMS_INPUT), MAX_NLMS_INPUT)
    return error_sum


@no_alloc_kernel
def _code_blocks(
    coder: IntervalCoder, solver: LeastSquares, state: _ChannelState, length: int, is_float: bool
) -> None:
    channel_count = len(state.statistics)
    was_silent, block_count, mean_weight = False, 0, 0.0
    for start in range(0, length, BLOCK_LENGTH):
        stop, is_silent = min(start + BLOCK_LENGTH, length), True
        for offset in solver.offsets[len(solver.offsets) - channel_count :]:
            for time in range(start, stop):
                is_silent &= state.signals[offset + time] == 0.0
        was_silent = _code_silence_flag(coder, is_silent, was_silent)
        if was_silent:
            continue
        error_sum = _code_block(coder, solver, state, start, stop, is_float)
        mean_error = error_sum / (BLOCK_LENGTH * channel_count)
        weight, decay = 1.0 / (mean_error * mean_error + VARIANCE_FLOOR), COVARIANCE_DECAY
        # At an onset, the quiet past would outweigh the present, so it is forgotten faster.
        if MAX_WEIGHT_DROP * weight < mean_weight:
            decay *= MAX_WEIGHT_DROP * weight / mean_weight
        mean_weight = decay * mean_weight + (1.0 - COVARIANCE_DECAY) * weight
        update_covariance(solver, state.signals, start, decay, weight)
        block_count += 1
        if block_count <= WARM_UP_BLOCKS or block_count % SOLVE_INTERVAL == 0:
            solve_coefficients(solver)


def code_channels(
    coder: IntervalCoder,
    samples: Float64Array,
    tap_count: int,
    references: Sequence[Reference],
    is_float: bool,
) -> Float64Array:
    """Encode the (channels, length) `samples`, or decode that shape from zeros. Return them."""
    channel_count, length = samples.shape
    rows = [*references, *(Reference(row, tap_count, 0) for row in samples)]
    signals = np.zeros((len(rows), length + 2 * PADDING))
    origins = PADDING + signals.shape[1] * np.arange(len(rows))
    offsets = []
    for signal, origin, row in zip(signals, origins, rows, strict=True):
        signal[PADDING:-PADDING] = row.samples
        offsets.append(origin + np.arange(-row.past_taps, row.future_taps))
    offsets.append(origins[-channel_count:])
    solver = create_least_squares(np.concatenate(offsets), channel_count)
    statistics = np.zeros((channel_count, POWER + 1))
    statistics[:, FAST : SLOW + 1] = INITIAL_SCALE
    statistics[:, WIDE_WEIGHT] = INITIAL_WIDE_WEIGHT
    state = _ChannelState(
        signals.reshape(-1),
        np.zeros_like(solver.entering),
        np.zeros(channel_count * length + NLMS_TAPS, np.float32),
        np.zeros((channel_count, NLMS_TAPS), np.float32),
        statistics,
    )
    _code_blocks(coder, solver, state, length, is_float)
    return signals[-channel_count:, PADDING:-PADDING]
