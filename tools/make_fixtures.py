"""Synthesise fixtures/song: three bars for voice, keys, bass and drums, and their exact sum.

Usage: python tools/make_fixtures.py [OUTPUT_DIRECTORY]
"""

import sys
from pathlib import Path

import numpy as np
import soundfile

SAMPLE_RATE = 44100
BEAT_SECONDS = 0.5
BAR_COUNT = 3
LENGTH = round(BAR_COUNT * 4 * BEAT_SECONDS * SAMPLE_RATE)
CHORDS = [(57, 60, 64), (53, 57, 60), (55, 59, 62)]  # A minor, F and G, as MIDI notes
VOWEL_FORMANTS_HZ = {"a": (800, 1150, 2900), "e": (400, 2000, 2800), "o": (450, 800, 2830)}
MELODY = [  # start beat, duration in beats, MIDI note, vowel
    (3, 1, 64, "o"),
    (4, 1.5, 69, "a"),
    (5.5, 0.5, 67, "e"),
    (6, 1.5, 65, "o"),
    (8, 1, 62, "e"),
    (9, 1, 64, "a"),
    (10, 1.75, 67, "a"),
]


def compute_frequency(note: float) -> float:
    return 440 * 2 ** ((note - 69) / 12)


def compute_sample_times(beat_count: float) -> np.ndarray:
    """Return the time in seconds of each sample of a note."""
    return np.arange(round(beat_count * BEAT_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE


def apply_fades(sound: np.ndarray, attack: float = 0.003, release: float = 0.03) -> np.ndarray:
    seconds = np.arange(len(sound)) / SAMPLE_RATE
    return sound * np.minimum(seconds / attack, 1) * np.minimum(seconds[::-1] / release, 1)


def add_sound(track: np.ndarray, sound: np.ndarray, start_beat: float, pan: float = 0) -> None:
    """Add the mono `sound` to `track` with constant-power panning; `pan` is -1 (left) to 1."""
    start, angle = round(start_beat * BEAT_SECONDS * SAMPLE_RATE), (pan + 1) * np.pi / 4
    sound = sound[: LENGTH - start]
    track[start : start + len(sound)] += np.outer(sound, [np.cos(angle), np.sin(angle)])


def synthesise_plucked_note(
    note: int, beat_count: float, partial_count: int, decay: float
) -> np.ndarray:
    """Higher partials have lower amplitudes and decay faster; `decay` is in 1/s."""
    t, k = compute_sample_times(beat_count), np.arange(1, partial_count + 1)[:, None]
    partials = (
        np.sin(2 * np.pi * compute_frequency(note) * k * t)
        * np.exp(-decay * np.sqrt(k) * t)
        / k**1.3
    )
    return apply_fades(partials.sum(0))


def synthesise_sung_note(note: int, beat_count: float, vowel: str) -> np.ndarray:
    t, k = compute_sample_times(beat_count), np.arange(1, 21)[:, None]
    pitch = compute_frequency(note) * (
        1 + 0.012 * np.minimum(t / 0.4, 1) * np.sin(2 * np.pi * 5.5 * t)
    )
    resonance = sum(
        1 / (1 + ((k * compute_frequency(note) - f) / 150) ** 2) for f in VOWEL_FORMANTS_HZ[vowel]
    )
    partials = (resonance + 0.05) / k * np.sin(2 * np.pi * k * np.cumsum(pitch) / SAMPLE_RATE)
    return apply_fades(partials.sum(0), attack=0.05, release=0.08)


def synthesise_drums() -> np.ndarray:
    track, t, generator = np.zeros((LENGTH, 2)), compute_sample_times(0.5), np.random.default_rng(1)
    kick = np.sin(2 * np.pi * (50 * t + 3 * (1 - np.exp(-35 * t)))) * np.exp(-14 * t)
    for beat in range(4 * BAR_COUNT):
        noise = generator.standard_normal(len(t))
        snare = (0.3 * noise + 0.5 * np.sin(2 * np.pi * 190 * t)) * np.exp(-28 * t)
        add_sound(
            track, apply_fades(snare if beat % 2 else kick, attack=0.001), beat, -0.1 * (beat % 2)
        )
        for beat_offset in (0, 0.5):
            hi_hat = np.diff(generator.standard_normal(len(t) + 2), 2) * np.exp(-70 * t)
            add_sound(track, 0.04 * apply_fades(hi_hat, attack=0.001), beat + beat_offset, 0.5)
    return track


def synthesise_bass() -> np.ndarray:
    track = np.zeros((LENGTH, 2))
    for bar, (root, _, fifth) in enumerate(CHORDS):
        for beat, beat_count, note in [
            (0, 1.5, root),
            (1.5, 0.5, root),
            (2, 1, fifth),
            (3, 1, root),
        ]:
            add_sound(
                track,
                synthesise_plucked_note(note - 24, beat_count, partial_count=12, decay=2),
                4 * bar + beat,
            )
    return track


def synthesise_keys() -> np.ndarray:
    track = np.zeros((LENGTH, 2))
    for bar, chord in enumerate(CHORDS):
        for beat in (0, 1.5, 3):
            for note, pan in zip(chord, (-0.7, -0.4, 0.1), strict=True):
                add_sound(
                    track,
                    synthesise_plucked_note(note, 1.5, partial_count=16, decay=2.5),
                    4 * bar + beat,
                    pan,
                )
    return track


def synthesise_vocals() -> np.ndarray:
    track = np.zeros((LENGTH, 2))
    for beat, beat_count, note, vowel in MELODY:
        sound = synthesise_sung_note(note, beat_count, vowel)
        add_sound(track, sound, beat, 0.1)
        add_sound(track, 0.2 * sound, beat + 0.25, 0.8)  # an echo
    return track


def main(output_directory: Path) -> None:
    stems = {}
    for name, track, peak in [
        ("drums", synthesise_drums(), 0.35),
        ("bass", synthesise_bass(), 0.16),
        ("keys", synthesise_keys(), 0.2),
        ("vocals", synthesise_vocals(), 0.22),
    ]:
        stems[name] = np.rint(track * peak * 2**15 / np.abs(track).max()).astype(np.int16)
    output_directory.mkdir(parents=True, exist_ok=True)
    for name, samples in {**stems, "mixture": sum(stems.values())}.items():
        soundfile.write(
            output_directory / f"{name}.flac", samples, SAMPLE_RATE, compression_level=1.0
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "fixtures" / "song")
