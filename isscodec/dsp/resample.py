"""Sample-rate conversion of a signal that is read by range."""

import math
from dataclasses import dataclass

import numpy as np
import soxr

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Signal, read_zero_padded

# Derived: an upper bound on the half length of soxr's HQ filter, in samples at the lower rate.
FILTER_HALF_LENGTH = 512


@dataclass(frozen=True)
class ResampledSignal:
    """`signal` converted from `from_rate` to `to_rate` Hz, with no delay."""

    signal: Signal
    from_rate: int
    to_rate: int

    @property
    def channel_count(self) -> int:
        return self.signal.channel_count

    @property
    def length(self) -> int:
        return max(1, round(self.signal.length * self.to_rate / self.from_rate))

    def read(self, start: int, stop: int) -> Float32Array:
        if self.from_rate == self.to_rate:
            return self.signal.read(start, stop)
        return read_zero_padded(self._resample_range, self.channel_count, self.length, start, stop)

    def _resample_range(self, start: int, stop: int) -> Float32Array:
        # The two sample grids coincide once a period, so an excerpt of whole periods is in phase.
        periods_per_second = math.gcd(self.from_rate, self.to_rate)
        input_period = self.from_rate // periods_per_second
        output_period = self.to_rate // periods_per_second
        margin = math.ceil(FILTER_HALF_LENGTH / min(input_period, output_period))
        start_period = start // output_period - margin
        stop_period = math.ceil(stop / output_period) + margin
        excerpt = self.signal.read(start_period * input_period, stop_period * input_period)
        resampled = soxr.resample(excerpt.T, self.from_rate, self.to_rate).T
        origin = start_period * output_period
        return np.array(resampled[:, start - origin : stop - origin], np.float32, order="C")
