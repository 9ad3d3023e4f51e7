"""Alignment features: vectors on a log-frequency axis, whose dot product measures similarity."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d, uniform_filter1d

from isscodec.dsp.arrays import Float32Array
from isscodec.model.ntf import EPSILON
from isscodec.separation.banded_stft import MIN_FILTER_WEIGHT, BandedStft

# All tuned. A feature bin is one step of the log-frequency axis.
BINS_PER_SEMITONE = 3
BINS_PER_OCTAVE = 12 * BINS_PER_SEMITONE
MIN_FREQUENCY_HZ, OCTAVE_COUNT = 40, 8
WHITENING_STD_BINS = BINS_PER_OCTAVE / 3
WHITENING_FLOOR_RATIO = 0.03  # of the mean magnitude, so that bins of noise are not amplified
ENVELOPE_STD_BINS = 2 * BINS_PER_SEMITONE
FRAME_ENERGY_FLOOR_RATIO = 0.25  # of the mean frame energy, so that quiet frames are not amplified
TREND_SECONDS = 3.0  # the length of the moving average subtracted from onsets and envelopes

BIN_FREQUENCIES_HZ = MIN_FREQUENCY_HZ * 2 ** (
    np.arange(OCTAVE_COUNT * BINS_PER_OCTAVE) / BINS_PER_OCTAVE
)


@dataclass(frozen=True)
class FeatureWeights:
    """The weight of each feature type in the similarity of two frames."""

    partials: float
    onsets: float
    envelope: float


def _compute_whitened_magnitudes(transform: BandedStft, spectrogram: Float32Array) -> Float32Array:
    """Return (frames, bins): the square root of the spectrogram over its long-term envelope.

    The division makes the features invariant to EQ.
    """
    spacings_hz = BIN_FREQUENCIES_HZ * (BIN_FREQUENCIES_HZ[1] / BIN_FREQUENCIES_HZ[0] - 1)
    half_widths_hz = np.maximum(spacings_hz, transform.bin_width_hz)
    distances_hz = np.abs(transform.band_centres_hz[:, None] - BIN_FREQUENCIES_HZ)
    filterbank = np.maximum(1 - distances_hz / half_widths_hz, 0)
    filterbank /= np.maximum(transform.band_widths @ filterbank, MIN_FILTER_WEIGHT)
    magnitudes = spectrogram @ filterbank.astype(np.float32)
    envelope = gaussian_filter1d(magnitudes.mean(axis=0), WHITENING_STD_BINS)
    return np.sqrt(magnitudes / (envelope + WHITENING_FLOOR_RATIO * envelope.mean() + EPSILON))


def _normalise_frames(frames: Float32Array) -> Float32Array:
    """Scale loud frames to a norm near one. Frames far below the mean energy keep a small norm."""
    energies = np.square(frames).sum(axis=1, keepdims=True)
    return frames / np.sqrt(energies + FRAME_ENERGY_FLOOR_RATIO * energies.mean() + EPSILON)


def compute_features(
    transform: BandedStft, spectrogram: Float32Array, weights: FeatureWeights
) -> Float32Array:
    """Return (frames, feature types, bins), for the types whose weight is not zero."""
    trend_frame_count = round(TREND_SECONDS / transform.hop_seconds)

    def remove_trend(frames: Float32Array) -> Float32Array:
        return frames - uniform_filter1d(frames, trend_frame_count, axis=0)

    magnitudes = _compute_whitened_magnitudes(transform, spectrogram)
    envelope = gaussian_filter1d(magnitudes, ENVELOPE_STD_BINS, axis=1)
    weighted_features = []
    if weights.partials:
        partials = magnitudes - envelope
        # Constant partials carry no timing information, and would dominate those of a quiet part.
        weighted_features.append((weights.partials, partials - partials.mean(axis=0)))
    if weights.onsets:
        padded = np.pad(magnitudes, ((1, 1), (0, 0)))
        spectral_flux = np.maximum(padded[2:] - padded[:-2], 0)
        weighted_features.append((weights.onsets, remove_trend(spectral_flux)))
    if weights.envelope:
        weighted_features.append((weights.envelope, remove_trend(envelope)))
    return np.stack(
        [_normalise_frames(frames) * weight**0.5 for weight, frames in weighted_features], axis=1
    )


def shift_and_flatten(features: Float32Array, shift_bins: int) -> Float32Array:
    """Return (frames, feature types * bins): `features` shifted up in pitch by `shift_bins`."""
    shifted = np.roll(features, shift_bins, axis=-1)
    shifted[..., slice(0, shift_bins) if shift_bins >= 0 else slice(shift_bins, None)] = 0
    return shifted.reshape(len(shifted), features.shape[1] * features.shape[2])
