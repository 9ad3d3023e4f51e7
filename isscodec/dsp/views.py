"""Views of a signal that slice it in time or remix its channels, without copying it."""

from dataclasses import dataclass

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Signal


@dataclass(frozen=True)
class SignalSlice:
    """`length` samples of `signal`, beginning at `start`. A negative `start` is a delay."""

    signal: Signal
    start: int
    length: int

    @property
    def channel_count(self) -> int:
        return self.signal.channel_count

    def read(self, start: int, stop: int) -> Float32Array:
        block = self.signal.read(self.start + start, self.start + stop)
        block[:, : max(-start, 0)] = 0
        block[:, max(self.length - start, 0) :] = 0
        return block


@dataclass(frozen=True)
class MatrixedSignal:
    """`signal` multiplied by an (output channels, input channels) `matrix` of gains."""

    signal: Signal
    matrix: Float32Array

    @property
    def channel_count(self) -> int:
        return len(self.matrix)

    @property
    def length(self) -> int:
        return self.signal.length

    def read(self, start: int, stop: int) -> Float32Array:
        return np.einsum("oi,in->on", self.matrix, self.signal.read(start, stop))
