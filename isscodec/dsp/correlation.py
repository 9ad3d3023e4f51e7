"""Delay estimation by generalised cross-correlation with the phase transform (GCC-PHAT)."""

import numpy as np
import scipy.fft

from isscodec.dsp.arrays import ComplexArray
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal


def normalise_magnitude(spectrum: ComplexArray, epsilon: float) -> ComplexArray:
    """Return `spectrum` with unit magnitudes. Bins far below `epsilon` stay near zero."""
    return spectrum / (np.abs(spectrum) + epsilon)


def estimate_delay(
    reference: Signal, signal: Signal, max_lag: int, excerpt_count: int, epsilon: float
) -> int:
    """Return the samples by which `signal` lags `reference`, within ±`max_lag`, at any polarity.

    The cross-spectrum is summed over the channels and over at most `excerpt_count` evenly spaced
    excerpts of `max_lag` samples, and then whitened by `normalise_magnitude` with `epsilon`.
    """
    max_lag = min(max_lag, max(reference.length, signal.length))
    fft_length = scipy.fft.next_fast_len(3 * max_lag, real=True)
    excerpts = split_range(0, reference.length, max_lag)
    cross_spectrum = np.zeros(fft_length // 2 + 1, np.complex64)
    for start, stop in excerpts[:: -(-len(excerpts) // excerpt_count)]:
        reference_spectrum = scipy.fft.rfft(reference.read(start, stop), fft_length)
        spectrum = scipy.fft.rfft(signal.read(start - max_lag, stop + max_lag), fft_length)
        cross_spectrum += (spectrum * reference_spectrum.conj()).sum(axis=0)
    correlation = scipy.fft.irfft(normalise_magnitude(cross_spectrum, epsilon), fft_length)
    return int(np.abs(correlation[: 2 * max_lag + 1]).argmax()) - max_lag
