"""Long FIR filters, applied by overlap-save to signals that are read by range."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.lazy import LazySignal
from isscodec.dsp.signal import Signal

MIN_BLOCK_RATIO = 3  # tuned: the output of one transform, in filter lengths


@dataclass(frozen=True)
class FirFilter:
    taps: Float32Array
    """(channels or 1, taps) to filter each channel separately, or (outputs, inputs, taps)."""
    lookahead: int = 0
    """The index of the tap with no delay."""

    @classmethod
    def from_response(cls, response: ComplexArray, lookahead: int) -> "FirFilter":
        """Return the filter whose real FFT, along the last axis, is `response`."""
        return cls(
            np.roll(scipy.fft.irfft(response.astype(np.complex64)), lookahead, -1), lookahead
        )

    @property
    def history(self) -> int:
        """The number of samples that are read before an output sample."""
        return self.taps.shape[-1] - self.lookahead

    @cached_property
    def _get_spectrum(self) -> Callable[[int], ComplexArray]:
        taps = self.taps
        return lru_cache(2)(lambda fft_length: scipy.fft.rfft(taps, fft_length)[..., None, :])

    def convolve(self, samples: Float32Array) -> Float32Array:
        """Filter (channels, samples) that include `history` and `lookahead`, and drop those."""
        tap_count = self.taps.shape[-1]
        sample_count = samples.shape[1] - tap_count
        if not samples.any():
            return np.zeros((len(samples), sample_count), np.float32)
        block_count = max(sample_count // (MIN_BLOCK_RATIO * tap_count), 1)
        # Rounding up to half the filter's length leaves few distinct FFT lengths to cache.
        half_count = math.ceil(2 * sample_count / block_count / tap_count) + 2
        fft_length = scipy.fft.next_fast_len(half_count, real=True) * tap_count // 2
        block_length, spectrum = fft_length - tap_count, self._get_spectrum(fft_length)
        padded = np.pad(samples, ((0, 0), (0, -sample_count % block_length)))
        frames = sliding_window_view(padded, fft_length, axis=1)[:, ::block_length]
        spectra = scipy.fft.rfft(frames)
        if self.taps.ndim == 3:
            spectra = (spectrum * spectra).sum(1)
        else:
            spectra *= spectrum
        filtered = scipy.fft.irfft(spectra, overwrite_x=True)[..., tap_count:]
        return filtered.reshape(len(samples), -1)[:, :sample_count]

    def apply(self, signal: Signal) -> Signal:
        """Return the filtered `signal`, at the same length."""

        def filter_range(start: int, stop: int) -> Float32Array:
            return self.convolve(signal.read(start - self.history, stop + self.lookahead))

        return LazySignal(signal.channel_count, signal.length, filter_range)
