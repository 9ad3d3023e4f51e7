"""A MIDI score as a guide. Its notes are aligned to the mix, and each part gets a model."""

from dataclasses import dataclass

import numpy as np

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.errors import InputError
from isscodec.separation.alignment.features import FeatureWeights
from isscodec.separation.alignment.search import (
    ALL_KEY_SHIFTS,
    DtwSettings,
    GuideAlignment,
    align_guide,
)
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, MixAnalysis, check_duration
from isscodec.separation.banded_stft import BandedStft
from isscodec.separation.guides.base import FileGuide, Guidance, WarningCallback
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.guides.midi import MAX_PITCH, Note, Part, parse_parts
from isscodec.separation.models.base import NamedModel, SourceModel
from isscodec.separation.models.harmonic import (
    HarmonicModel,
    HarmonicTemplates,
    build_default_amplitudes,
)
from isscodec.separation.models.nmf import NmfModel

DRUM_COLUMN = MAX_PITCH + 1  # of the piano roll, after one column per pitch
DURATION_EPSILON = 1e-6  # gives a note of zero duration one frame

# All tuned.
DTW_SETTINGS = DtwSettings(
    FeatureWeights(partials=1, onsets=0.5, envelope=0), ALL_KEY_SHIFTS, step_penalty=0.1
)
# A correct score exceeds its permuted baseline by more, the more simultaneous notes it has.
MIN_CONFIDENCE_PER_VOICE, MAX_POLYPHONY = 0.09, 3.5
WINDOW_TO_NOTE_RATIO = 0.8  # of the window's length to the median note's
MAX_WINDOW_SECONDS = 4 * DEFAULT_WINDOW_SECONDS
ONSET_GAIN, ONSET_DECAY_SECONDS = 0.5, 0.1  # the rendered attack of a pitched note
DRUM_NOTE_SECONDS, DRUM_DECAY_SECONDS = 0.2, 0.05
DRUM_NOISE_GAIN, DRUM_NOISE_CORNER_HZ = 0.3, 200  # a drum is rendered as low-pass noise
COMPONENTS_PER_DRUM = 2
NOTE_MARGIN_SECONDS = 0.15  # a note may be active this long before its start and after its end
MARGIN_ACTIVATION = 0.1  # the initial activation there; it is one within the note


@dataclass(frozen=True)
class ScoreGuide(FileGuide):
    """A MIDI file, in any key and at any tempo. Gives one stem for each part."""

    path: PathArgument

    def load_guidance(self, loader: GuideLoader) -> Guidance:
        display_name = describe_input(self.path)
        parts = parse_parts(loader.read_bytes(self.path), display_name)
        return Guidance([_ScoreModelBuilder(display_name, parts)])


def _render_spectrogram(parts: list[Part], transform: BandedStft) -> Float32Array:
    """Return a synthetic spectrogram (frames, bands) of the score, at its own tempo."""
    hop_seconds = transform.hop_seconds
    duration = max(note.stop for part in parts for note in part.notes) + DRUM_NOTE_SECONDS
    piano_roll = np.zeros((int(duration / hop_seconds) + 2, DRUM_COLUMN + 1), np.float32)
    for part in parts:
        for note in part.notes:
            note_seconds = DRUM_NOTE_SECONDS if part.is_drums else note.stop - note.start
            times = np.arange(0, note_seconds + DURATION_EPSILON, hop_seconds)
            if part.is_drums:
                column, gains = DRUM_COLUMN, np.exp(-times / DRUM_DECAY_SECONDS)
            else:
                column, gains = note.pitch, 1 + ONSET_GAIN * np.exp(-times / ONSET_DECAY_SECONDS)
            start_frame = round(note.start / hop_seconds)
            piano_roll[start_frame : start_frame + len(times), column] += gains
    templates = HarmonicTemplates(transform, np.arange(MAX_PITCH + 1.0))
    pitch_spectra = templates.compute_spectra(build_default_amplitudes())
    attenuation = 1 + transform.band_centres_hz / DRUM_NOISE_CORNER_HZ
    drum_spectrum = transform.band_widths / attenuation * DRUM_NOISE_GAIN
    return piano_roll @ np.vstack([pitch_spectra, drum_spectrum]).astype(np.float32)


def _warp_notes(part: Part, alignment: GuideAlignment) -> list[Note]:
    """Return the notes that lie within the mix, with times in the mix."""
    score_times = alignment.guide_times
    intervals = [(note.start, note.stop) for note in part.notes]
    mix_intervals = np.interp(intervals, score_times, alignment.mix_times)
    return [
        Note(start, start + DRUM_NOTE_SECONDS if part.is_drums else stop, note.pitch)
        for note, (start, stop) in zip(part.notes, mix_intervals, strict=True)
        if score_times[0] - NOTE_MARGIN_SECONDS <= note.stop and note.start <= score_times[-1]
    ]


def _compute_activations(notes: list[Note], frame_times: Float64Array) -> dict[int, Float32Array]:
    """Return the initial activations (frames,) of each pitch."""
    activations_by_pitch: dict[int, Float32Array] = {}
    for note in notes:
        if note.pitch not in activations_by_pitch:
            activations_by_pitch[note.pitch] = np.zeros(len(frame_times), np.float32)
        activations = activations_by_pitch[note.pitch]
        padded_interval = [note.start - NOTE_MARGIN_SECONDS, note.stop + NOTE_MARGIN_SECONDS]
        padded_frames = slice(*np.searchsorted(frame_times, padded_interval))
        activations[padded_frames] = np.maximum(activations[padded_frames], MARGIN_ACTIVATION)
        activations[slice(*np.searchsorted(frame_times, [note.start, note.stop]))] = 1
    return activations_by_pitch


def _build_part_model(
    part: Part, analysis: MixAnalysis, alignment: GuideAlignment, rng: np.random.Generator
) -> SourceModel:
    activations = _compute_activations(_warp_notes(part, alignment), analysis.frame_times)
    if part.is_drums and activations:
        drum_activations = np.stack(list(activations.values()), axis=1)
        component_activations = np.repeat(drum_activations, COMPONENTS_PER_DRUM, axis=1)
        return NmfModel.initialise_randomly(analysis, component_activations, rng)
    transposed = {pitch + alignment.semitones: values for pitch, values in activations.items()}
    return HarmonicModel(analysis.transform, len(analysis.spectrogram), transposed)


@dataclass(frozen=True)
class _ScoreModelBuilder:
    display_name: str
    parts: list[Part]

    # Tuned: complete chorales leave 0.01 unexplained, and 0.13 with one part removed.
    max_unexplained_ratio = 0.05
    is_dialogue = False

    @property
    def source_names(self) -> list[str]:
        return [part.name for part in self.parts]

    @property
    def window_seconds(self) -> float:
        """A long window resolves partials better, but smears short notes and drums."""
        if any(part.is_drums for part in self.parts):
            return DEFAULT_WINDOW_SECONDS
        durations = [note.stop - note.start for part in self.parts for note in part.notes]
        seconds = WINDOW_TO_NOTE_RATIO * np.median(durations)
        return float(np.clip(seconds, DEFAULT_WINDOW_SECONDS, MAX_WINDOW_SECONDS))

    def _align_to_mix(self, analysis: MixAnalysis) -> GuideAlignment:
        notes = [note for part in self.parts for note in part.notes]
        start, stop = min(note.start for note in notes), max(note.stop for note in notes)
        check_duration(self.display_name, stop)
        spectrogram = _render_spectrogram(self.parts, analysis.transform)
        alignment = align_guide(analysis, spectrogram, DTW_SETTINGS)
        total_note_seconds = sum(note.stop - note.start for note in notes)
        mean_polyphony = total_note_seconds / (stop - start + DRUM_NOTE_SECONDS)
        min_confidence = MIN_CONFIDENCE_PER_VOICE * float(np.clip(mean_polyphony, 1, MAX_POLYPHONY))
        if not alignment.is_match(min_confidence):
            raise InputError(
                f"{self.display_name}: the score does not match the mix at any tempo or in any "
                "key; check that it is this piece, with its repeats written out"
            )
        return alignment

    def build_models(self, analysis: MixAnalysis, warn: WarningCallback) -> list[NamedModel]:
        alignment = self._align_to_mix(analysis.change_window(DEFAULT_WINDOW_SECONDS))
        rng = np.random.default_rng(0)
        return [
            (part.name, _build_part_model(part, analysis, alignment, rng)) for part in self.parts
        ]
