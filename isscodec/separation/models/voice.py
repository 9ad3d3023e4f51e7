"""The source-filter model of a voice (Durrieu et al. 2010), for guides that lack its spectrum."""

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float32Array
from isscodec.model.ntf import EPSILON
from isscodec.separation.analysis import MixAnalysis
from isscodec.separation.banded_stft import BandedStft
from isscodec.separation.models.filtered import TimeVaryingFilter
from isscodec.separation.models.harmonic import HARMONIC_COUNT, HarmonicTemplates

MIN_ACTIVATION = 1e-10  # smaller values are set to zero before they become denormal, which is slow

# All tuned.
PITCH_STEP_SEMITONES = 0.25
INITIAL_NOISE_GAIN = 0.08  # of the unvoiced excitation; the pitches' activations sum to one
SPARSITY_EXPONENT = 1.1  # favours the strongest pitches, since a voice has one at a time
FORMANT_SPACING_OCTAVES = 0.25
FILTER_CURVE_COUNT = 8
MIX_ENVELOPE_SPACING_OCTAVES = 1.0


class VoiceModel:
    """`(activations @ excitations) * envelope * filter`, with the activations and filter fitted.

    The excitations are one flat harmonic template per pitch, followed by white noise.
    """

    def __init__(
        self,
        transform: BandedStft,
        pitches: NDArray[np.floating],
        envelope: Float32Array,
        initial_gain: float,
        pitch_weights: Float32Array | None = None,
    ) -> None:
        """`envelope` is (frames, bands); the model is zero in the frames where it is zero.

        `pitch_weights` (frames, pitches) are the initial activations, uniform by default. The
        model's initial mean over its active frames is `initial_gain` times the mix's mean.
        """
        self._shape = envelope.shape
        self._active_frames = np.flatnonzero(envelope.any(axis=1))
        frame_count = len(self._active_frames)
        flat_amplitudes = np.ones(HARMONIC_COUNT, np.float32)
        templates = HarmonicTemplates(transform, pitches).compute_spectra(flat_amplitudes)
        self._excitations = np.vstack([templates, transform.band_widths]) / transform.band_widths
        self._activations = np.full((frame_count, len(pitches) + 1), INITIAL_NOISE_GAIN, np.float32)
        if pitch_weights is None:
            self._activations[:, :-1] = 1 / len(pitches)
        else:
            self._activations[:, :-1] = _normalise_rows(pitch_weights[self._active_frames])
        self._envelope = envelope[self._active_frames].astype(np.float32)
        unscaled_sum = self._compute_filter_input().sum() + EPSILON
        self._envelope *= initial_gain * self._envelope.size / unscaled_sum
        filterbank = transform.build_triangular_filterbank(FORMANT_SPACING_OCTAVES)
        self._filter = TimeVaryingFilter(frame_count, filterbank, FILTER_CURVE_COUNT)

    def _compute_filter_input(self) -> Float32Array:
        return self._activations @ self._excitations * self._envelope

    def compute_spectrogram(self) -> Float32Array:
        total = np.zeros(self._shape, np.float32)
        total[self._active_frames] = self._compute_filter_input() * self._filter.compute_response()
        return total

    def update_parameters(self, mix_ratio: Float32Array, fit_fraction: float) -> None:
        active_ratio = mix_ratio[self._active_frames]
        response = self._envelope * self._filter.compute_response()
        self._filter.update_parameters(active_ratio, self._compute_filter_input())
        numerator = (active_ratio * response) @ self._excitations.T
        denominator = response @ self._excitations.T + EPSILON
        activations = _normalise_rows(self._activations * numerator / denominator)
        pitch_weights = _normalise_rows(activations[:, :-1])
        pitch_weights = _normalise_rows(pitch_weights ** np.float32(SPARSITY_EXPONENT))
        pitch_weights[pitch_weights < MIN_ACTIVATION] = 0
        activations[:, :-1] = pitch_weights * (1 - activations[:, -1:])
        # Each row keeps its initial sum, so the filter alone carries the gain.
        self._activations = activations * np.float32(1 + INITIAL_NOISE_GAIN)


def _normalise_rows(rows: Float32Array) -> Float32Array:
    return rows / (rows.sum(axis=1, keepdims=True) + EPSILON)


def compute_mix_envelope(analysis: MixAnalysis, frame_gains: NDArray) -> Float32Array:
    """Return (frames, bands): the mix's long-term spectral envelope times `frame_gains`.

    This is the envelope assumed for a voice about which a guide gives no spectral information.
    """
    mean_spectrum = analysis.spectrogram.mean(axis=0)
    envelope = analysis.transform.compute_envelope(mean_spectrum, MIX_ENVELOPE_SPACING_OCTAVES)
    return np.outer(frame_gains, envelope)
