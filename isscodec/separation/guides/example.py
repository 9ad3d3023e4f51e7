"""A recording that resembles a source as a guide. It gives the source's spectrogram."""

from dataclasses import dataclass

import numpy as np

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input
from isscodec.errors import InputError
from isscodec.separation.alignment.features import FeatureWeights
from isscodec.separation.alignment.pitch import track_pitch
from isscodec.separation.alignment.search import ALL_KEY_SHIFTS, DtwSettings
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, MixAnalysis
from isscodec.separation.banded_stft import BandedStft
from isscodec.separation.guides import speech
from isscodec.separation.guides.base import FileGuide, Guidance, WarningCallback, check_text
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.guides.recording import Recording
from isscodec.separation.models.base import NamedModel
from isscodec.separation.models.filtered import FilteredModel, TimeVaryingFilter

# All tuned.
DTW_SETTINGS = DtwSettings(
    FeatureWeights(partials=1, onsets=1, envelope=0.3), ALL_KEY_SHIFTS, step_penalty=0.3
)
MIN_CONFIDENCE = 0.17
# A steady drum pattern has no partials and scores nearly as well when permuted, so it needs less
# confidence if its envelope is similar. Another song's drums reach 0.14 and 0.49.
DRUMS_MIN_CONFIDENCE, DRUMS_MIN_ENVELOPE_SIMILARITY = 0.1, 0.5
# Below either of these, a voice in an example has other pitches than the voice in the mix.
SAME_PITCH_MIN_CONFIDENCE, SAME_PITCH_MIN_SIMILARITY = 0.37, 0.18
SPEECH_MIN_VOICED_FRACTION = 0.2
# The median pitch slope is usually 5 or more in speech, and 1 or less in an instrument.
SPEECH_MIN_SEMITONES_PER_SECOND = 2.0
EQ_SPACING_OCTAVES = 0.25
GAIN_SMOOTHING_SECONDS = 0.4
INITIAL_GAIN = 0.5  # relative to the mix's mean


@dataclass(frozen=True)
class ExampleGuide(FileGuide):
    """Audio like the source `name`: a cover's stem, a synthesised part or a spoken line."""

    name: str
    path: PathArgument

    def __post_init__(self) -> None:
        check_text("name", self.name)
        super().__post_init__()

    def load_guidance(self, loader: GuideLoader) -> Guidance:
        signal = loader.open_recording(self.path)
        return Guidance([_ExampleModelBuilder(self.name, describe_input(self.path), signal)])


class _ExampleModelBuilder(Recording):
    def _has_speech_intonation(self, sample_rate: int) -> bool:
        transform = BandedStft.from_duration(DEFAULT_WINDOW_SECONDS, sample_rate)
        contour = track_pitch(self.signal, transform)
        pitches = contour[(contour > speech.PITCHES[0]) & (contour < speech.PITCHES[-1])]
        if len(pitches) <= max(SPEECH_MIN_VOICED_FRACTION * len(contour), 1):
            return False
        median_step = np.median(np.abs(np.diff(pitches)))
        return bool(median_step > SPEECH_MIN_SEMITONES_PER_SECOND * transform.hop_seconds)

    def build_models(self, analysis: MixAnalysis, warn: WarningCallback) -> list[NamedModel]:
        """Model speech in another voice by its envelope, and all else by its whole spectrogram."""
        transform = analysis.transform
        alignment = self.align_to_mix(analysis, DEFAULT_WINDOW_SECONDS, DTW_SETTINGS)
        has_similar_partials = alignment.partial_similarity >= SAME_PITCH_MIN_SIMILARITY
        has_same_pitches = has_similar_partials and alignment.is_match(SAME_PITCH_MIN_CONFIDENCE)
        if not has_same_pitches and self._has_speech_intonation(transform.sample_rate):
            speech_alignment = speech.align_speech(self, analysis)
            if speech_alignment.is_match(speech.RELIABLE_CONFIDENCE):
                model = speech.build_speech_model(self, analysis, speech_alignment)
                return [(self.source_name, model)]
        has_similar_envelope = alignment.envelope_similarity >= DRUMS_MIN_ENVELOPE_SIMILARITY
        if not alignment.is_match(DRUMS_MIN_CONFIDENCE if has_similar_envelope else MIN_CONFIDENCE):
            raise InputError(
                f"{self.display_name}: the example is not in the mix at any tempo or in any key; "
                f"give one with the same notes or words as '{self.source_name}'"
            )
        template = self.warp_spectrogram(analysis, alignment) * INITIAL_GAIN
        filterbank = transform.build_triangular_filterbank(EQ_SPACING_OCTAVES)
        equaliser = TimeVaryingFilter(len(template), filterbank, curve_count=1)
        smoothing_frames = GAIN_SMOOTHING_SECONDS / transform.hop_seconds
        return [(self.source_name, FilteredModel(template, equaliser, smoothing_frames))]
