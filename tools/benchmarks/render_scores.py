"""Renders pieces from music21's corpus as songs with a score, for evaluate_separation.py.

Needs music21, FluidSynth and a General MIDI SoundFont. Each piece is played at its own tempo and
tuning, with rubato, pauses, uneven timing and reverb. Its score.mid has none of these.
"""

import subprocess
import tempfile
import zlib
from pathlib import Path
from typing import NamedTuple

import click
import mido
import music21
import numpy as np
import soundfile

SAMPLE_RATE = 44100
PIECE_SECONDS = 30
TICKS_PER_BEAT = 480
PITCH_BEND_PER_SEMITONE = 4096  # derived: the default range is 2 semitones in 8192 steps
NOTE_GAP_SECONDS, TIMING_JITTER_SECONDS = 0.03, 0.012  # chosen to resemble a performance
PART_RMS = 0.04  # leaves headroom for the sum of the parts
DRUM_CHANNEL = 9
KICK, SNARE, HI_HAT = 36, 38, 42

# General MIDI programs, from the top part down.
MIXED, WINDS, STRINGS = (40, 71, 66, 70), (73, 68, 60, 70), (40, 40, 41, 42)
BRASS, BAND = (56, 60, 57, 58), (65, 4, 27, 33)

# Each piece's name in the corpus, its programs, and its tempo in beats per minute.
PIECES_BY_GROUP = {
    "chorales": [
        ("bach/bwv66.6", MIXED, 76),
        ("bach/bwv10.7", MIXED, 120),
        ("bach/bwv101.7", MIXED, 60),
        ("bach/bwv104.6", WINDS, 92),
        ("bach/bwv11.6", BRASS, 84),
        ("bach/bwv40.8", STRINGS, 70),
    ],
    "quartets": [
        ("mozart/k80/movement1", STRINGS, 50),
        ("mozart/k155/movement1", STRINGS, 126),
        ("mozart/k458/movement1", WINDS, 150),
        ("haydn/opus74no1/movement1", MIXED, 132),
        ("haydn/opus1no1/movement1", STRINGS, 170),
        ("beethoven/opus18no1/movement1", WINDS, 150),
    ],
    "bands": [
        ("bach/bwv110.7", BAND, 100),
        ("bach/bwv26.6", BAND, 128),
        ("mozart/k156/movement1", BAND, 96),
        ("mozart/k80/movement2", BAND, 112),
    ],
}


class Part(NamedTuple):
    channel: int
    program: int
    notes: np.ndarray
    """Rows of start, stop and pitch, with times in beats."""


def _extract_notes(part: music21.stream.Part, beat_count: float) -> np.ndarray:
    return np.array(
        [
            (float(note.offset), float(note.offset + note.quarterLength), pitch.midi)
            for note in part.stripTies().flatten().notes
            for pitch in note.pitches
            if note.offset < beat_count and note.quarterLength
        ]
    )


def _build_drum_notes(beat_count: float) -> np.ndarray:
    hits = [(start, HI_HAT) for start in np.arange(0, beat_count, 0.5)]
    hits += [(start, SNARE if start % 2 else KICK) for start in np.arange(0, beat_count)]
    return np.array([(start, start + 0.25, drum) for start, drum in hits])


def _load_parts(name: str, programs: tuple[int, ...], beat_count: float) -> dict[str, Part]:
    staves = music21.corpus.parse(name).parts
    parts = {
        f"channel {channel + 1}": Part(channel, program, _extract_notes(staff, beat_count))
        for channel, (staff, program) in enumerate(zip(staves, programs, strict=False))
    }
    if programs == BAND:
        end = max(part.notes[:, 1].max() for part in parts.values())
        parts["drums"] = Part(DRUM_CHANNEL, 0, _build_drum_notes(end))
    return parts


def _build_midi_track(
    name: str, part: Part, velocities: np.ndarray, semitones: float = 0
) -> mido.MidiTrack:
    events = [(0, mido.Message("program_change", program=part.program))]
    events += [(0, mido.Message("pitchwheel", pitch=round(semitones * PITCH_BEND_PER_SEMITONE)))]
    for (start, stop, pitch), velocity in zip(part.notes, velocities, strict=True):
        events += [(start, mido.Message("note_on", note=int(pitch), velocity=int(velocity)))]
        events += [(stop, mido.Message("note_off", note=int(pitch)))]
    track, previous_tick = mido.MidiTrack([mido.MetaMessage("track_name", name=name)]), 0
    for beat, message in sorted(events, key=lambda event: (event[0], event[1].type == "note_on")):
        tick = round(beat * TICKS_PER_BEAT)
        track.append(message.copy(channel=part.channel, time=tick - previous_tick))
        previous_tick = tick
    return track


def _generate_beat_times(
    beat_count: float, tempo: float, is_steady: bool, rng: np.random.Generator
) -> np.ndarray:
    """Return each beat's time in seconds.

    The tempo drifts by 2% if `is_steady`. Otherwise it drifts by 15%, and every 16th beat lasts
    twice as long.
    """
    beat_indices = np.arange(int(beat_count) + 16)
    drift = np.interp(beat_indices / 4, beat_indices, rng.uniform(-1, 1, len(beat_indices)))
    duration_ratios = (
        1 + 0.02 * drift if is_steady else (1 + 0.15 * drift) * (1 + (beat_indices % 16 == 15))
    )
    return np.cumsum([rng.uniform(0.2, 2), *(60 / tempo * duration_ratios)])


def _apply_performance_timing(part: Part, beat_times: np.ndarray, rng: np.random.Generator) -> Part:
    """Map the notes to `beat_times` with timing jitter, in beats of MIDI's default 0.5 s."""
    seconds = np.interp(part.notes[:, :2], np.arange(len(beat_times)), beat_times)
    seconds[:, 1] -= NOTE_GAP_SECONDS
    seconds += rng.normal(0, TIMING_JITTER_SECONDS, (len(seconds), 1))
    return part._replace(notes=np.column_stack([2 * seconds, part.notes[:, 2]]))


def _synthesise_track(track: mido.MidiTrack, soundfont: Path) -> np.ndarray:
    with tempfile.TemporaryDirectory() as directory:
        midi_path, wav_path = Path(directory, "part.mid"), Path(directory, "part.wav")
        mido.MidiFile(tracks=[track], ticks_per_beat=TICKS_PER_BEAT).save(midi_path)
        options = ["-niq", "-C0", "-O", "float", "-r", str(SAMPLE_RATE), "-F", wav_path]
        subprocess.run(["fluidsynth", *options, soundfont, midi_path], check=True)
        return soundfile.read(wav_path)[0].mean(axis=1)


def render_piece(
    name: str, programs: tuple[int, ...], tempo: int, soundfont: Path, directory: Path
) -> None:
    rng, beat_count = np.random.default_rng(zlib.crc32(name.encode())), PIECE_SECONDS * tempo / 60
    parts = _load_parts(name, programs, beat_count)
    beat_times = _generate_beat_times(beat_count, tempo, programs == BAND, rng)
    tuning_semitones = rng.uniform(-1, 0.5)
    directory.mkdir(parents=True, exist_ok=True)
    for part_name, part in parts.items():
        velocities = rng.integers(70, 100, len(part.notes))
        semitones = tuning_semitones + rng.normal(0, 0.05)
        performed_part = _apply_performance_timing(part, beat_times, rng)
        track = _build_midi_track(part_name, performed_part, velocities, semitones)
        samples = _synthesise_track(track, soundfont)
        soundfile.write(
            directory / f"{part_name}.wav", PART_RMS * samples / samples.std(), SAMPLE_RATE, "FLOAT"
        )
    tracks = [
        _build_midi_track(part_name, part, np.full(len(part.notes), 80))
        for part_name, part in parts.items()
    ]
    file_type, tracks = (0, [mido.merge_tracks(tracks)]) if programs == BAND else (1, tracks)
    mido.MidiFile(type=file_type, tracks=tracks, ticks_per_beat=TICKS_PER_BEAT).save(
        directory / "score.mid"
    )


@click.command(help=__doc__)
@click.argument("soundfont", type=click.Path(exists=True, path_type=Path))
@click.argument("output", type=click.Path(path_type=Path))
def main(soundfont: Path, output: Path) -> None:
    for group, pieces in PIECES_BY_GROUP.items():
        for name, programs, tempo in pieces:
            render_piece(name, programs, tempo, soundfont, output / group / name.replace("/", "-"))


if __name__ == "__main__":
    main()
