"""The two types of curve in a mix: gain over time, and an equaliser's response over frequency."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.fir import FirFilter

# These are part of the format.
STEPS_PER_LOG2_GAIN = 1024  # one step is 0.006 dB
MAX_LOG2_GAIN = 10
EQUALISER_CORNER_HZ = 40  # knots are evenly spaced below it, and logarithmically above


def count_knots(length: int, hop: int) -> int:
    return (length - 1) // hop + 2


def interpolate_knots(knots: NDArray[np.floating], hop: int) -> Float32Array:
    """Linear interpolation: `hop` values from each knot but the last."""
    knots = knots.astype(np.float32)
    values: np.ndarray = np.outer(np.diff(knots), np.arange(hop, dtype="f") / np.float32(hop))
    values += knots[:-1, None]
    return values.ravel()


@dataclass(frozen=True)
class GainCurve:
    """A gain that is linearly interpolated between knots, which are `hop` samples apart."""

    hop: int
    step: int
    """The log2 gain of one index, times `STEPS_PER_LOG2_GAIN`."""
    gain_indices: NDArray[np.int16]

    def compute_knots(self, indices: slice = slice(None)) -> NDArray[np.float64]:
        return np.exp2(self.gain_indices[indices] * (self.step / STEPS_PER_LOG2_GAIN))

    def sample(self, positions: NDArray[np.integer]) -> NDArray[np.float64]:
        """The gains at ascending positions within the song."""
        first = int(positions[0]) // self.hop
        knots = self.compute_knots(slice(first, int(positions[-1]) // self.hop + 2))
        return np.interp(positions / self.hop - first, np.arange(len(knots)), knots)

    def read(self, start: int, stop: int) -> Float32Array:
        """The gains over a range within the song."""
        first = start // self.hop
        gains = interpolate_knots(
            self.compute_knots(slice(first, count_knots(stop, self.hop))), self.hop
        )
        return gains[start - first * self.hop : stop - first * self.hop]


def get_filter_length(sample_rate: int) -> int:
    """The least power of two that spans a third of a second: enough to invert a subsonic filter."""
    return 1 << ((sample_rate - 1) // 3).bit_length()


def compute_knot_positions(size: int, sample_rate: int, knot_count: int) -> NDArray[np.float64]:
    """Where each bin of a real FFT of `size` lies among an equaliser's knots."""
    warped = np.log1p(np.fft.rfftfreq(size, 1 / sample_rate) / EQUALISER_CORNER_HZ)
    return warped * ((knot_count - 1) / warped[-1])


@dataclass(frozen=True)
class Equaliser:
    """A complex response, linearly interpolated between knots on a warped frequency axis."""

    sample_rate: int
    knots: ComplexArray

    @cached_property
    def filter(self) -> FirFilter:
        size = get_filter_length(self.sample_rate)
        positions = compute_knot_positions(size, self.sample_rate, len(self.knots))
        response = np.interp(positions, np.arange(len(self.knots)), self.knots)
        return FirFilter.from_response(response[None], size // 2)
