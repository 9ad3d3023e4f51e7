"""Landmarks: peaks of the band-pass filtered mix, which identify and align any copy of it.

The position of the highest of 2**k samples costs k bits, and that sample is about sqrt(1.4 k)
standard deviations high, so it remains detectable under a lossy codec's noise. The filter passes a
band that codecs and resamplers preserve, with pre-emphasis to make the peaks a few samples wide.
docs/format.md defines every quantity.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.energy import power_to_db
from isscodec.dsp.interpolation import interpolate_peak
from isscodec.dsp.signal import Signal

# Part of the format.
HIGH_PASS_HZ, PRE_EMPHASIS_HZ, LOW_PASS_HZ = 30, 1500, 3500
PRE_EMPHASIS_BASS_GAIN = 0.03  # sufficient to align a song that has only bass
WIDEBAND_WEIGHT = 1e-5  # of the unfiltered power, so that noise in an empty passband is negligible
CREST_RADIUS_SECONDS = 0.01  # a crest factor's RMS is measured within this distance of the peak
MIN_WINDOW_SECONDS = 0.17  # a landmark's power is measured over at least this duration
MIN_SIDE_TO_MID_DB = -35  # a mix at or below this ratio is treated as mono

MIN_RELIABLE_DB = -40  # tuned, relative to the song's power: codecs do not preserve lower levels
SILENCE_DBFS = -90  # derived: about one step of 16-bit audio
MIN_FILTER_GAIN = 1e-9  # lower gains are set to 0, because denormal numbers are slow
EPSILON = 1e-20


@dataclass(frozen=True)
class Landmark:
    position: int
    """In samples."""
    crest_factor: float
    """The peak over the local RMS, or 0 if the peak is unreliable."""
    power_db: float
    """The local power of the mid channel, relative to `Fingerprint.power_db`."""
    has_positive_correlation: bool
    """The sign of the mid-side correlation, which swapping left and right reverses."""


@dataclass(frozen=True)
class Fingerprint:
    power_db: float
    """The mid channel's mean power at the landmarks, relative to full scale."""
    side_to_mid_db: float
    """The side channel's power over the mid channel's, at the landmarks."""
    fractional_offset: float
    """The mean position of the interpolated peaks relative to the landmarks, in samples."""
    is_antiphase: bool
    """Whether the mid channel is left minus right, because that has more power than their sum."""
    silent_tail_length: int
    """The number of inaudible samples at the song's end, which an input mix may lack."""
    landmarks: tuple[Landmark, ...]


@dataclass(frozen=True)
class LandmarkMeasurements:
    """Measurements of a signal. Each array has one row for each landmark position."""

    crest_factors: Float64Array
    """(positions, 2 * max_lag + 1): at each lag from -max_lag to max_lag."""
    peak_power: Float64Array
    """The local power of the peak signal: the square of the crest factors' denominator."""
    power: Float64Array
    """Of the band-pass filtered mid channel."""
    side_power: Float64Array
    mid_side_correlation: Float64Array
    """Not normalised: a cross power."""


def get_window_length(sample_rate: int) -> int:
    return 1 << int(MIN_WINDOW_SECONDS * sample_rate).bit_length()


@lru_cache(maxsize=8)
def _build_filters(fft_length: int, sample_rate: int) -> tuple[Float32Array, Float32Array]:
    """Return the zero-phase band-pass response at each FFT bin, without and with pre-emphasis."""
    squared_hz = np.fft.rfftfreq(fft_length, 1 / sample_rate) ** 2
    high_pass = squared_hz / (squared_hz + HIGH_PASS_HZ**2)
    band_pass = high_pass * np.exp(-((squared_hz / LOW_PASS_HZ**2) ** 2))
    pre_emphasis = PRE_EMPHASIS_BASS_GAIN + squared_hz / (squared_hz + PRE_EMPHASIS_HZ**2)
    band_pass[band_pass < MIN_FILTER_GAIN] = 0
    return band_pass.astype(np.float32), (band_pass * pre_emphasis).astype(np.float32)


def compute_mid_side(block: Float32Array, is_antiphase: bool) -> Float32Array:
    """Return the (2, samples) mid and side channels of the (channels, samples) `block`."""
    if len(block) == 1:
        return np.stack([block[0], np.zeros_like(block[0])])
    right = -block[1] if is_antiphase else block[1]
    return np.stack([block[0] + right + block[2:].sum(0), block[0] - right]) / len(block)


def compute_peak_signal(
    signal: Signal, start: int, stop: int, sample_rate: int, is_antiphase: bool
) -> tuple[Float32Array, Float32Array]:
    """Return the peak signal in `start..stop`, and its local power at each sample.

    The peak signal is the mid channel after the band-pass filter and pre-emphasis.
    """
    radius = round(CREST_RADIUS_SECONDS * sample_rate)
    margin, sample_count = 3 * radius, stop - start  # the margin includes the filter's transient
    fft_length = 1 << (sample_count + 2 * margin).bit_length()
    mid = compute_mid_side(signal.read(start - margin, stop + margin), is_antiphase)[0]
    spectrum = np.fft.rfft(mid, fft_length, norm="ortho")  # the default norm computes in float64
    spectrum *= _build_filters(fft_length, sample_rate)[1]
    filtered = np.fft.irfft(spectrum, norm="ortho").astype(np.float32, copy=False)[: len(mid)]
    cumulative = np.cumsum(filtered * filtered + WIDEBAND_WEIGHT * mid * mid, dtype=np.float64)
    energy = (
        cumulative[margin + radius :][:sample_count]
        - cumulative[margin - radius - 1 :][:sample_count]
    )
    return filtered[margin:][:sample_count], (energy / (2 * radius + 1)).astype(np.float32)


def measure_landmarks(
    signal: Signal, positions: Sequence[int], sample_rate: int, is_antiphase: bool, max_lag: int = 1
) -> LandmarkMeasurements:
    """Measure `signal` in a Hann window centred on each of the sample `positions`."""
    window_length = get_window_length(sample_rate)
    centre, radius = window_length // 2, round(CREST_RADIUS_SECONDS * sample_rate)
    crest_region = slice(centre - radius, centre + radius + 1)
    lags = slice(centre - max_lag, centre + max_lag + 1)
    window = (np.sin(np.pi * np.arange(window_length) / window_length) ** 2).astype(np.float32)
    band_pass, peak_filter = _build_filters(window_length, sample_rate)
    weights = (band_pass**2 + WIDEBAND_WEIGHT) * 2 / window_length / np.sum(window**2)
    crest_factors = np.empty((len(positions), 2 * max_lag + 1))
    powers = np.empty((4, len(positions)))
    for row, position in enumerate(positions):
        block = signal.read(position - centre, position + centre)
        windowed = compute_mid_side(block, is_antiphase) * window
        mid, side = np.fft.rfft(windowed)
        filtered = np.fft.irfft(mid * peak_filter)
        peak_power = np.mean(
            filtered[crest_region] ** 2 + WIDEBAND_WEIGHT * windowed[0, crest_region] ** 2
        )
        crest_factors[row] = filtered[lags] / np.sqrt(peak_power + EPSILON)
        pairs = ((mid, mid), (side, side), (mid, side))
        powers[:, row] = peak_power, *(np.sum((a * b.conj()).real * weights) for a, b in pairs)
    return LandmarkMeasurements(crest_factors, *powers)


def compute_side_to_mid_db(mid_power: Float64Array, side_power: Float64Array) -> float:
    ratio = side_power.sum() / (mid_power.sum() + EPSILON)
    return max(float(power_to_db(ratio, EPSILON)), MIN_SIDE_TO_MID_DB)


def find_peak_lag(crest_factors: Float64Array) -> float:
    """Return the fractional lag that maximises the sum of the (positions, lags) `crest_factors`."""
    sums = crest_factors.sum(0)
    index = 1 + int(np.argmax(sums[1:-1]))
    fraction = interpolate_peak(sums[index - 1], sums[index], sums[index + 1], max_offset=0.5)
    return index - len(sums) // 2 + float(fraction)
