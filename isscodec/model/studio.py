"""The studio model: what a decoder must undo to turn a stem's image into the stem as supplied."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property, lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.fir import FirFilter
from isscodec.dsp.signal import Signal
from isscodec.model import effects
from isscodec.model.curves import GainCurve, get_filter_length

MAX_CACHED_DEREVERBERATORS = 24  # bounds the memory, at about 7 MB each


class Response(NamedTuple):
    """The spline knots of a complex response, in steps of 2^-precision."""

    precision: int
    indices: NDArray[np.int16]
    """(2, knots): real parts, then imaginary parts."""


class EffectReturn(NamedTuple):
    sends: Float32Array
    """(stems,)."""
    step_indices: NDArray[np.int16]
    """(inputs, bins): a coefficient's step is 2^(-index / 2)."""
    indices: NDArray[np.int16]
    """(outputs, inputs, bins, blocks): the quantised MDCT of the impulse response."""

    def compute_taps(self) -> Float32Array:
        """(outputs, inputs, taps)."""
        from isscodec.dsp.mdct import imdct  # numba is slow to load, and parsing does without it

        steps = np.exp2(self.step_indices[..., None] / -2).astype(np.float32)
        coefficients = (self.indices * steps).swapaxes(2, 3)
        sizes = np.full(coefficients.shape[2], coefficients.shape[3])
        return imdct(np.ascontiguousarray(coefficients).reshape(*steps.shape[:1] * 2, -1), sizes)


def get_knots(response: Response | None) -> ComplexArray:
    if response is None:
        return np.ones(effects.RESPONSE_KNOT_COUNT, complex)
    return (response.indices[0] + response.indices[1] * complex(0, 1)) * 2.0**-response.precision


@dataclass(frozen=True)
class StudioModel:
    """Its filters take and give mid/side signals."""

    sample_rate: int
    delays: tuple[int, ...]
    responses: tuple[Response | None, ...]
    """Each stem's, then the common response and the side channel's. None is flat."""
    shelves: tuple[GainCurve | None, ...]
    returns: tuple[EffectReturn, ...]

    @property
    def filter_support(self) -> tuple[int, int]:
        """How many samples of an image are read before and after a sample of its stem."""
        margin = get_filter_length(self.sample_rate)
        reverb_length = effects.get_reverb_length(self.sample_rate) if self.returns else 0
        return margin + 3 * reverb_length // 2, margin + reverb_length // 2

    @cached_property
    def _get_dereverberator(self) -> Callable[[int], FirFilter]:
        taps = np.array([effect.compute_taps() for effect in self.returns])
        sends = np.array([effect.sends for effect in self.returns]).T
        return lru_cache(MAX_CACHED_DEREVERBERATORS)(
            lambda index: effects.design_dereverberator(np.tensordot(sends[index], taps, 1))
        )

    @cached_property
    def _get_equaliser(self) -> Callable[[int, int], FirFilter]:
        knots, sample_rate = np.array([*map(get_knots, self.responses)]), self.sample_rate

        def design_filter(index: int, channel_count: int) -> FirFilter:
            response = effects.compute_response(
                knots[index], knots[-2:], channel_count, sample_rate
            )
            return effects.design_inverse_equaliser(response, sample_rate)

        return cache(design_filter)

    def undo_shelves(self, image: Signal) -> Signal:
        if not any(self.shelves):
            return image
        hop = effects.get_dynamics_stft(self.sample_rate).hop

        def read_log_gains(frames: range) -> Float32Array:
            positions = (np.array(frames) * hop).clip(0, image.length - 1)
            gains = [c.sample(positions) if c else np.ones(len(frames)) for c in self.shelves]
            return -np.log(gains, dtype=np.float32).T

        return effects.apply_shelves(image, read_log_gains, self.sample_rate)

    def undo_returns(self, index: int, image: Signal) -> Signal:
        if not any(effect.sends[index] for effect in self.returns):
            return image
        return effects.apply_to_front_pair(self._get_dereverberator(index), image)

    def undo_responses(self, index: int, image: Signal) -> Signal:
        if not any([self.responses[index], *self.responses[-2:]]):
            return image
        return self._get_equaliser(index, image.channel_count).apply(image)
