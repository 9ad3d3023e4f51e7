"""Alignment and modelling of speech, from a recording of the same words in another voice."""

import numpy as np

from isscodec.model.ntf import EPSILON
from isscodec.separation.alignment.features import FeatureWeights
from isscodec.separation.alignment.search import DtwSettings, GuideAlignment
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, MixAnalysis
from isscodec.separation.guides.recording import Recording
from isscodec.separation.models.voice import PITCH_STEP_SEMITONES, VoiceModel, compute_mix_envelope

# All tuned.
WINDOW_SECONDS = DEFAULT_WINDOW_SECONDS / 2
DTW_SETTINGS = DtwSettings(
    FeatureWeights(partials=0, onsets=0, envelope=1),
    shifts=[0],
    step_penalty=0.3,
    initial_speeds=(0.8, 1, 1.2),
)
RELIABLE_CONFIDENCE = 0.08
PITCHES = np.arange(36, 67, PITCH_STEP_SEMITONES)  # MIDI pitches: 65 to 392 Hz
ENVELOPE_SPACING_OCTAVES = 0.4
ENVELOPE_EXPONENT = 0.7  # compresses the envelope's variation, which differs between voices
INITIAL_GAIN = 1.5  # relative to the mix's mean


def align_speech(recording: Recording, analysis: MixAnalysis) -> GuideAlignment:
    return recording.align_to_mix(analysis, WINDOW_SECONDS, DTW_SETTINGS)


def build_speech_model(
    recording: Recording, analysis: MixAnalysis, alignment: GuideAlignment
) -> VoiceModel:
    """Return a model with the recording's spectral envelope, and any speaking pitch."""
    spectrogram = recording.warp_spectrogram(analysis, alignment)
    envelope = analysis.transform.compute_envelope(spectrogram, ENVELOPE_SPACING_OCTAVES)
    mean_envelope = envelope.mean(axis=0) + EPSILON
    # The long-term envelope is the geometric mean of the recording's and the mix's.
    long_term_envelope = np.sqrt(mean_envelope * compute_mix_envelope(analysis, np.ones(1)))
    envelope = (envelope / mean_envelope) ** ENVELOPE_EXPONENT * long_term_envelope
    return VoiceModel(analysis.transform, PITCHES, envelope, INITIAL_GAIN)
