"""A short synthetic duet with a known score, for tests of guided separation."""

import io

import mido
import numpy as np

SAMPLE_RATE = 16000
BEAT_SECONDS = 0.4
FADE_SECONDS = 0.02
BURST_LENGTH = 3000  # samples

# MIDI pitches, one per beat.
UPPER_MELODY = [72, 76, 74, 79, 77, 71, 73, 81, 75, 70]
LOWER_MELODY = [53, 50, 57, 48, 55, 52, 46, 51, 56, 49]
UNRELATED_MELODY = [60, 61, 69, 62, 58, 67, 66, 59, 70, 63]


def render_melody(
    pitches: list[int],
    beat_seconds: float = BEAT_SECONDS,
    semitones: float = 0,
    roll_off: float = 1,
) -> np.ndarray:
    """Return (1, samples): one note per beat, with a beat of silence at each end.

    Harmonic k has the amplitude `k ** -roll_off`.
    """
    times = np.arange(round(beat_seconds * SAMPLE_RATE)) / SAMPLE_RATE
    envelope = np.minimum(np.minimum(times, beat_seconds - times) / FADE_SECONDS, 1)
    silence, notes = np.zeros_like(times), []
    for pitch in pitches:
        frequency_hz = 440 * 2 ** ((pitch + semitones - 69) / 12)
        harmonics = np.arange(1, min(SAMPLE_RATE / 2 / frequency_hz, 9))[:, None]
        partials = np.sin(2 * np.pi * frequency_hz * harmonics * times) / harmonics**roll_off
        notes.append(0.1 * envelope * partials.sum(axis=0))
    return np.concatenate([silence, *notes, silence])[None].astype(np.float32)


def generate_noise_bursts(seed: int, length: int) -> np.ndarray:
    """Return (1, length): randomly gated white noise, as a substitute for dialogue."""
    rng = np.random.default_rng(seed)
    gate = np.repeat(rng.random(length // BURST_LENGTH + 1) < 0.5, BURST_LENGTH)[:length]
    return (rng.normal(0, 0.1, (1, length)) * gate).astype(np.float32)


def build_midi_track(pitches: list[int], name: str = "", channel: int = 0) -> mido.MidiTrack:
    track = mido.MidiTrack([mido.MetaMessage("track_name", name=name)] if name else [])
    for pitch in pitches:
        track.append(mido.Message("note_on", note=pitch, channel=channel))
        track.append(mido.Message("note_off", note=pitch, channel=channel, time=480))
    return track


def build_midi_file(*tracks: mido.MidiTrack, charset: str = "utf-8", **options: object) -> bytes:
    """At MIDI's default tempo a beat lasts 0.5 s, so the score is slower than `render_melody`."""
    file = io.BytesIO()
    mido.MidiFile(tracks=list(tracks), charset=charset, **options).save(file=file)
    return file.getvalue()
