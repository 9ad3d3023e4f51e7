"""Signals whose samples are computed when they are read."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import RangeReader, Signal, read_zero_padded
from isscodec.dsp.views import SignalSlice


@dataclass(frozen=True)
class LazySignal:
    """A `Signal` that calls `compute(start, stop)` for each read, only within `0..length`."""

    channel_count: int
    length: int
    compute: RangeReader

    def read(self, start: int, stop: int) -> Float32Array:
        return read_zero_padded(self.compute, self.channel_count, self.length, start, stop)


def resize_signal(signal: Signal, length: int) -> Signal:
    """Return `signal` truncated or zero-padded to `length` samples."""
    return signal if signal.length == length else SignalSlice(signal, 0, length)


def select_channels(signal: Signal, channels: slice) -> Signal:
    channel_count = len(range(signal.channel_count)[channels])
    if channel_count == signal.channel_count:
        return signal
    return LazySignal(
        channel_count, signal.length, lambda start, stop: signal.read(start, stop)[channels]
    )


def sum_signals(signals: Sequence[Signal]) -> Signal:
    """Return the sum of `signals`, which have equal channel counts, at the longest's length."""

    def compute_sum(start: int, stop: int) -> Float32Array:
        block = signals[0].read(start, stop)
        for signal in signals[1:]:
            block += signal.read(start, stop)
        return block

    length = max(signal.length for signal in signals)
    return LazySignal(signals[0].channel_count, length, compute_sum)


def subtract_signals(minuend: Signal, subtrahends: Sequence[Signal]) -> Signal:
    """Return `minuend` minus all `subtrahends`, at the length of `minuend`."""

    def compute_difference(start: int, stop: int) -> Float32Array:
        block = minuend.read(start, stop)
        for subtrahend in subtrahends:
            block -= subtrahend.read(start, stop)
        return block

    return LazySignal(minuend.channel_count, minuend.length, compute_difference)


def split_range(start: int, stop: int, max_length: int) -> list[tuple[int, int]]:
    """Return consecutive (start, stop) pairs of at most `max_length` that cover `start..stop`."""
    return [(low, min(low + max_length, stop)) for low in range(start, stop, max_length)]


class BlockStreamBuffer:
    """Buffers a stream of consecutive blocks, so that it can be read by sample range.

    Each block is a list of (rows, channels, samples) arrays of equal length, and the first block
    begins at sample `start`. A range must lie within the stream and must not have been discarded.
    Not thread-safe.
    """

    def __init__(self, blocks: Iterator[list[Float32Array]], start: int) -> None:
        self._blocks = blocks
        self._buffered: deque[tuple[int, int, list[Float32Array]]] = deque()  # start, stop, block
        self._stop = start

    def read(self, array_index: int, row: int, start: int, stop: int) -> Float32Array:
        """Return (channels, stop - start) samples, advancing the stream as far as necessary."""
        while self._stop < stop:
            block = next(self._blocks)
            self._buffered.append((self._stop, self._stop + block[0].shape[-1], block))
            self._stop = self._buffered[-1][1]
        parts = [
            block[array_index][row, :, max(start - block_start, 0) : stop - block_start]
            for block_start, block_stop, block in self._buffered
            if block_start < stop and start < block_stop
        ]
        return np.concatenate(parts, axis=-1)

    def discard_before(self, position: int) -> None:
        """Release the blocks that end at or before the sample `position`."""
        while self._buffered and self._buffered[0][1] <= position:
            self._buffered.popleft()
