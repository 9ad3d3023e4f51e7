"""Estimates the music and effects that several language versions of a soundtrack have in common.

Version `v` is modelled as `gain[v](f) * common + dialogue[v]`, delayed by a whole number of
samples. With the delay and gain compensated, the common part is the mean of the versions, each
weighted by the inverse of its dialogue's variance at that time and frequency.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import convolve1d

from isscodec.dsp.arrays import BoolArray, ComplexArray, Float32Array
from isscodec.dsp.correlation import estimate_delay, normalise_magnitude
from isscodec.dsp.lazy import LazySignal
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.dsp.views import SignalSlice
from isscodec.errors import InputError
from isscodec.separation.banded_stft import compute_power

MAX_DELAY_SECONDS = 20  # a documented limit

# All tuned.
WINDOW_SECONDS = 3072 / 44100
DELAY_EXCERPT_COUNT = 4
MAX_GAIN_FRAME_COUNT = 1000  # frames sampled evenly from the soundtrack
GAIN_ITERATION_COUNT = 6
EM_ITERATION_COUNT = 6
GAIN_SMOOTHING_BINS = 3
ERROR_SMOOTHING_BINS = 9
VARIANCE_SMOOTHING_FRAMES = 5
ERROR_FLOOR_RATIO = 1e-4  # of the mix's mean power in the bin
ACTIVE_PERCENTILE, ACTIVE_POWER_RATIO = 99, 1e-3  # a bin is active above this ratio of that
IDENTICAL_ERROR_RATIO = 1e-6  # a version that cancels the mix by 60 dB has the same dialogue
SHARED_ERROR_RATIO = 0.03  # a bin is shared if the version cancels the mix there by 15 dB
MIN_SHARED_FRACTION = 0.06  # of the active bins; unrelated signals reach 0.015

# These avoid division by zero in silence.
ERROR_EPSILON, POWER_EPSILON, VARIANCE_EPSILON, MAGNITUDE_EPSILON = 1e-12, 1e-9, 1e-15, 1e-20


@dataclass(frozen=True)
class LanguageVersion:
    display_name: str
    signal: Signal
    """At the mix's sample rate."""


def _sample_spectra(stft: Stft, signal: Signal) -> ComplexArray:
    """Return (channels, frames, bins) for at most `MAX_GAIN_FRAME_COUNT` evenly spaced frames."""
    frame_count = stft.count_frames(signal.length)
    frames = range(0, frame_count, -(-frame_count // MAX_GAIN_FRAME_COUNT))
    return np.concatenate([stft.analyse(signal, range(n, n + 1)) for n in frames], axis=1)


def _compute_moving_average(values: NDArray, width: int, axis: int = -1) -> NDArray:
    """Convolves directly: a running sum would leave the rounding error of loud bins in others."""
    return convolve1d(values, np.full(width, 1 / width), axis)


def _estimate_gain(mix: ComplexArray, version: ComplexArray) -> ComplexArray:
    """Return the complex gain (channels, 1, bins) that maps the version's common part to the mix's.

    Iteratively reweighted least squares on `mix - gain * version`. Each point is weighted by the
    inverse of its squared error, so the fit converges on the points without dialogue.
    """
    products = mix * version.conj(), compute_power(mix), compute_power(version)
    floor = ERROR_FLOOR_RATIO * products[1].mean(axis=1, keepdims=True) + ERROR_EPSILON
    weights = 1 / (_compute_moving_average(products[1] + products[2], ERROR_SMOOTHING_BINS) + floor)
    for _ in range(GAIN_ITERATION_COUNT):
        sums = ((product * weights).sum(axis=1, keepdims=True) for product in products)
        cross_spectrum, mix_power, version_power = (
            _compute_moving_average(weighted_sum, GAIN_SMOOTHING_BINS) for weighted_sum in sums
        )
        # The magnitude is a power ratio: dialogue in the regressor would bias a regression to zero.
        magnitude = np.sqrt(mix_power / (version_power + POWER_EPSILON))
        gain = normalise_magnitude(cross_spectrum, MAGNITUDE_EPSILON) * magnitude
        error_power = compute_power(mix - gain * version)
        weights = 1 / (_compute_moving_average(error_power, ERROR_SMOOTHING_BINS) + floor)
    return gain.astype(np.complex64)


def _check_cancellation(display_name: str, mix: ComplexArray, version: ComplexArray) -> None:
    """Raise `InputError` unless the compensated `version` cancels `mix` partly, but not wholly."""
    mix_power = compute_power(mix).sum(axis=0)
    error_power = compute_power(mix - version).sum(axis=0)
    is_active = mix_power > ACTIVE_POWER_RATIO * np.percentile(mix_power, ACTIVE_PERCENTILE)
    if is_active.any() and error_power.sum() <= IDENTICAL_ERROR_RATIO * mix_power.sum():
        raise InputError(f"{display_name}: has the same audio as the mix; give another language")
    is_shared = error_power[is_active] < SHARED_ERROR_RATIO * mix_power[is_active]
    if not is_active.any() or np.mean(is_shared) < MIN_SHARED_FRACTION:
        raise InputError(
            f"{display_name}: shares no music or effects with the mix; give the same cut at the "
            f"same speed, starting within {MAX_DELAY_SECONDS} s of it"
        )


def _estimate_variance(
    spectra: ComplexArray, posterior_variance: Float32Array | float = 0
) -> Float32Array:
    """Average the expected power of `spectra` (..., channels, frames, bins) locally."""
    power = compute_power(spectra).mean(axis=-3, keepdims=True) + posterior_variance
    return _compute_moving_average(power, VARIANCE_SMOOTHING_FRAMES, -2)


def _estimate_common_spectra(versions: ComplexArray, is_present: BoolArray) -> ComplexArray:
    """Return the common part's posterior mean, given `versions` (versions, channels, frames, bins).

    EM on the variances of the common part and of each dialogue, all zero-mean Gaussian, starting
    from the quietest version at each point. `versions[0]` is the mix. `is_present` is false before
    a version starts and after it ends, where its zeros are not observations.
    """
    quietest_index = np.where(is_present, _estimate_variance(versions), np.inf).argmin(axis=0)
    common = np.take_along_axis(versions, quietest_index[None], axis=0)[0]
    posterior_variance: Float32Array | float = VARIANCE_EPSILON
    for _ in range(EM_ITERATION_COUNT):
        dialogue_variances = _estimate_variance(versions - common, posterior_variance)
        precisions = is_present / (dialogue_variances + VARIANCE_EPSILON)
        # The prior shrinks the estimate towards zero where every version has loud dialogue.
        prior_precision = 1 / (_estimate_variance(common, posterior_variance) + VARIANCE_EPSILON)
        posterior_variance = 1 / (precisions.sum(axis=0) + prior_precision)
        common = (precisions * posterior_variance * versions).sum(axis=0)
    return np.where(is_present[1:].any(axis=0), common, versions[0])


def estimate_common_part(
    mix: Signal, versions: Sequence[LanguageVersion], sample_rate: int
) -> Signal:
    """Return `mix` without its dialogue, as a signal that is computed on each read."""
    stft = Stft.from_duration(WINDOW_SECONDS, sample_rate)
    mix_spectra, max_lag = _sample_spectra(stft, mix), MAX_DELAY_SECONDS * sample_rate
    signals_and_gains, sample_ranges = [], [(-np.inf, np.inf)]
    for version in versions:
        if version.signal.channel_count != mix.channel_count:
            raise InputError(
                f"{version.display_name}: has {version.signal.channel_count} channels and the mix "
                f"has {mix.channel_count}; give versions with the same channel layout"
            )
        delay = estimate_delay(mix, version.signal, max_lag, DELAY_EXCERPT_COUNT, MAGNITUDE_EPSILON)
        aligned_signal = SignalSlice(version.signal, delay, mix.length)
        version_spectra = _sample_spectra(stft, aligned_signal)
        gain = _estimate_gain(mix_spectra, version_spectra)
        _check_cancellation(version.display_name, mix_spectra, gain * version_spectra)
        signals_and_gains.append((aligned_signal, gain))
        sample_ranges.append((-delay, version.signal.length - delay))
    starts, stops = np.transpose(sample_ranges)[:, :, None]
    # Derived: each smoothing of the variances extends the dependence by half its width.
    margin = (EM_ITERATION_COUNT + 1) * (VARIANCE_SMOOTHING_FRAMES // 2)

    def compute_spectra(frames: range) -> ComplexArray:
        padded_frames = range(frames.start - margin, frames.stop + margin)
        spectra = [stft.analyse(mix, padded_frames)]
        spectra += [
            gain * stft.analyse(signal, padded_frames) for signal, gain in signals_and_gains
        ]
        frame_centres = np.clip(np.array(padded_frames) * stft.hop, 0, mix.length - 1)
        is_present = (starts <= frame_centres) & (frame_centres < stops)
        common = _estimate_common_spectra(np.stack(spectra), is_present[:, None, :, None])
        return common[:, margin:-margin]

    def compute_samples(start: int, stop: int) -> Float32Array:
        return stft.synthesise(compute_spectra, start, stop)

    return LazySignal(mix.channel_count, mix.length, compute_samples)
