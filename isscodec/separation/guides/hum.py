"""A hummed melody as a guide. It gives the source's pitch contour, in any octave."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.errors import InputError
from isscodec.separation.alignment.features import (
    BINS_PER_OCTAVE,
    BINS_PER_SEMITONE,
    FeatureWeights,
)
from isscodec.separation.alignment.pitch import track_pitch
from isscodec.separation.alignment.search import DtwSettings, align_guide
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, MixAnalysis, check_duration
from isscodec.separation.banded_stft import BandedStft, interpolate_rows
from isscodec.separation.guides.base import FileGuide, Guidance, WarningCallback, check_text
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.guides.recording import Recording
from isscodec.separation.models.base import NamedModel
from isscodec.separation.models.harmonic import HarmonicTemplates, build_default_amplitudes
from isscodec.separation.models.voice import PITCH_STEP_SEMITONES, VoiceModel, compute_mix_envelope

MIDDLE_C_PITCH = 60

# All tuned.
OCTAVE_SHIFTS = [  # within a semitone of each octave, up to two octaves from middle C
    octave * BINS_PER_OCTAVE + offset
    for octave in range(-2, 3)
    for offset in range(-BINS_PER_SEMITONE, BINS_PER_SEMITONE + 1)
]
DTW_SETTINGS = DtwSettings(
    FeatureWeights(partials=1, onsets=0.2, envelope=0), OCTAVE_SHIFTS, step_penalty=0.3
)
MIN_CONFIDENCE = 0.2
RELIABLE_CONFIDENCE = 0.4  # another song's melody occasionally reaches 0.34
MIN_VOICED_SECONDS = 0.2
PITCH_MARGIN_SEMITONES = 1  # of the model's pitch range, on each side of the hum's
# The errors of an aligned hum are taken to be Gaussian, truncated at these multiples of the std.
PITCH_ERROR_STD_SEMITONES, PITCH_ERROR_TRUNCATION = 0.5, 3
TIMING_ERROR_STD_SECONDS, TIMING_ERROR_TRUNCATION = 0.035, 2
INITIAL_GAIN = 0.3  # relative to the mix's mean


@dataclass(frozen=True)
class HumGuide(FileGuide):
    """The melody of the source `name`, hummed, sung or whistled without accompaniment."""

    name: str
    path: PathArgument

    def __post_init__(self) -> None:
        check_text("name", self.name)
        super().__post_init__()

    def load_guidance(self, loader: GuideLoader) -> Guidance:
        signal = loader.open_recording(self.path)
        return Guidance([_HumModelBuilder(self.name, describe_input(self.path), signal)])


def _round_voiced_pitches(contour: Float64Array) -> Float64Array:
    """Return the pitches of the voiced frames to 10 cents, which bounds the number of templates."""
    return np.round(contour[np.isfinite(contour)], 1)


def _render_contour(contour: Float64Array, transform: BandedStft) -> Float32Array:
    """Return the spectrogram (frames, bands) of a harmonic tone that follows `contour`."""
    pitches, pitch_indices = np.unique(_round_voiced_pitches(contour), return_inverse=True)
    spectra = HarmonicTemplates(transform, pitches).compute_spectra(build_default_amplitudes())
    spectrogram = np.zeros((len(contour), transform.band_count), np.float32)
    spectrogram[np.isfinite(contour)] = spectra[pitch_indices]
    return spectrogram


def _compute_pitch_weights(
    contour: Float64Array, hop_seconds: float
) -> tuple[Float64Array, Float32Array]:
    """Return the model's pitches, and their weights (frames, pitches) around `contour`."""
    voiced, margin = _round_voiced_pitches(contour), PITCH_MARGIN_SEMITONES
    pitches = np.arange(voiced.min() - margin, voiced.max() + margin, PITCH_STEP_SEMITONES)
    errors = np.abs(pitches - contour[:, None]) / PITCH_ERROR_STD_SEMITONES
    # The errors of an unvoiced frame are NaN, so its weights are zero.
    weights = np.where(errors < PITCH_ERROR_TRUNCATION, np.exp(-0.5 * errors**2), 0)
    std_frames = TIMING_ERROR_STD_SECONDS / hop_seconds
    return pitches, gaussian_filter1d(
        weights.astype(np.float32), std_frames, axis=0, truncate=TIMING_ERROR_TRUNCATION
    )


class _HumModelBuilder(Recording):
    def _track_contour(self, transform: BandedStft) -> Float64Array:
        """Return each frame's MIDI pitch or NaN, transposed by octaves to centre on middle C."""
        check_duration(self.display_name, self.signal.length / transform.sample_rate)
        contour = track_pitch(self.signal, transform)
        if np.isfinite(contour).sum() * transform.hop_seconds < MIN_VOICED_SECONDS:
            raise InputError(
                f"{self.display_name}: has no clear pitch; hum, sing or whistle unaccompanied"
            )
        return contour - 12 * np.round((np.nanmedian(contour) - MIDDLE_C_PITCH) / 12)

    def build_models(self, analysis: MixAnalysis, warn: WarningCallback) -> list[NamedModel]:
        alignment_analysis = analysis.change_window(DEFAULT_WINDOW_SECONDS)
        transform = alignment_analysis.transform
        contour = self._track_contour(transform)
        spectrogram = _render_contour(contour, transform)
        alignment = align_guide(alignment_analysis, spectrogram, DTW_SETTINGS)
        if not alignment.is_match(MIN_CONFIDENCE):
            raise InputError(
                f"{self.display_name}: the melody was not found in the mix; hum what "
                f"'{self.source_name}' plays, in the song's key and any octave"
            )
        if not alignment.is_match(RELIABLE_CONFIDENCE):
            warn(f"{self.display_name}: the melody matches the mix only weakly; check it")
        pitches, weights = _compute_pitch_weights(contour, transform.hop_seconds)
        guide_times = alignment.map_to_guide_times(analysis.frame_times)
        weights = interpolate_rows(weights, guide_times / transform.hop_seconds)
        envelope = compute_mix_envelope(analysis, np.minimum(weights.sum(axis=1), 1))
        mix_pitches = pitches + alignment.semitones
        model = VoiceModel(analysis.transform, mix_pitches, envelope, INITIAL_GAIN, weights)
        return [(self.source_name, model)]
