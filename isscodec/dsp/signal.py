"""The `Signal` protocol: audio that is read by sample range, so that no stage holds a song."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float32Array

Progress = Callable[[float], None]
"""Called with the completed fraction of a job, from 0 to 1."""

RangeReader = Callable[[int, int], Float32Array]
"""Maps `start` and `stop` to a new (channels, stop - start) array."""


def scale_progress(progress: Progress | None, start: float, stop: float) -> Progress | None:
    """Return the callback for a step that covers the fractions `start..stop` of a job."""
    return progress and (lambda fraction: progress(start + fraction * (stop - start)))


def read_zero_padded(
    read_range: RangeReader, channel_count: int, length: int, start: int, stop: int
) -> Float32Array:
    """Return the samples `start..stop` of a signal that is zero outside `0..length`.

    `read_range` is called at most once, with a non-empty range inside `0..length`.
    """
    low, high = max(start, 0), min(stop, length)
    if (low, high) == (start, stop) and low < high:
        return read_range(start, stop)
    block = np.zeros((channel_count, stop - start), np.float32)
    if low < high:
        block[:, low - start : high - start] = read_range(low, high)
    return block


class Signal(Protocol):
    """A multichannel signal that is zero outside the samples `0..length`."""

    @property
    def channel_count(self) -> int: ...

    @property
    def length(self) -> int: ...

    def read(self, start: int, stop: int) -> Float32Array:
        """Return a new (channels, stop - start) array. Any range is valid, from any thread."""


@dataclass(frozen=True)
class ArraySignal:
    """A (channels, samples) array as a `Signal`."""

    samples: NDArray[np.floating]

    @property
    def channel_count(self) -> int:
        return self.samples.shape[0]

    @property
    def length(self) -> int:
        return self.samples.shape[1]

    def read(self, start: int, stop: int) -> Float32Array:
        return read_zero_padded(self._copy_range, self.channel_count, self.length, start, stop)

    def _copy_range(self, start: int, stop: int) -> Float32Array:
        return np.array(self.samples[:, start:stop], np.float32, order="C")
