"""Monophonic pitch tracking by autocorrelation, corrected for the window (Boersma 1993)."""

import numpy as np
import scipy.fft
from scipy.ndimage import median_filter

from isscodec.dsp.arrays import Float64Array
from isscodec.dsp.interpolation import interpolate_peak
from isscodec.dsp.signal import Signal
from isscodec.separation.banded_stft import BandedStft, compute_power
from isscodec.separation.models.harmonic import A4_HZ, A4_PITCH

ENERGY_EPSILON, CURVATURE_EPSILON = 1e-20, 1e-9

# All tuned.
MIN_PITCH_HZ, MAX_PITCH_HZ = 55, 2500  # from a low hum to a whistle
MIN_PERIODS_PER_WINDOW = 3
OCTAVE_COST = 0.04  # favours short lags, since every multiple of the period correlates equally
VOICING_THRESHOLD = 0.7  # of the normalised autocorrelation at the period
LOUD_PERCENTILE, SILENCE_ENERGY_RATIO = 95, 1e-3  # a frame is silent below this ratio of that
MEDIAN_FILTER_FRAMES = 3


def track_pitch(signal: Signal, transform: BandedStft) -> Float64Array:
    """Return the fractional MIDI pitch of each frame of `transform`, or NaN if it is unvoiced."""
    stft, sample_rate = transform.stft, transform.sample_rate
    max_lag = min(sample_rate // MIN_PITCH_HZ, stft.window_length // MIN_PERIODS_PER_WINDOW)
    lags = np.arange(max(sample_rate // MAX_PITCH_HZ, 2), max_lag)
    lag_count = stft.window_length // 2
    window_correlation = scipy.fft.irfft(compute_power(scipy.fft.rfft(stft.window)))[:lag_count]
    window_correction = window_correlation[0] / window_correlation
    blocks = []
    for frames in stft.split_frames(signal.length):
        correlation = scipy.fft.irfft(compute_power(stft.analyse(signal, frames)).sum(axis=0))
        energies = correlation[:, :1]
        normalised = correlation[:, :lag_count] / (energies + ENERGY_EPSILON) * window_correction
        before, centre, after = (normalised[:, lags + step] for step in (-1, 0, 1))
        offsets = interpolate_peak(before, centre, after, 1, CURVATURE_EPSILON)
        is_peak = (centre >= before) & (centre > after)
        peaks = np.where(is_peak, centre + offsets * (after - before) / 4, 0)
        lag_indices = (peaks - OCTAVE_COST * np.log2(lags)).argmax(axis=1)
        best = np.arange(len(frames)), lag_indices
        blocks.append([lags[lag_indices] + offsets[best], peaks[best], energies[:, 0]])
    periods, peaks, energies = np.concatenate(blocks, axis=1)
    pitches = A4_PITCH + 12 * np.log2(sample_rate / periods / A4_HZ)
    is_audible = energies > SILENCE_ENERGY_RATIO * np.percentile(energies, LOUD_PERCENTILE)
    is_voiced = (peaks > VOICING_THRESHOLD) & is_audible
    return np.where(is_voiced, median_filter(pitches, MEDIAN_FILTER_FRAMES), np.nan)
