"""Data augmentation: short synthetic songs, remixed from the stems of real ones.

The probabilities and ranges here are tuned to cover common production styles.
"""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import scipy.fft
import soxr

from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.dsp.arrays import Float32Array

CLIP_SECONDS = 6
SAMPLE_RATES = (44100,) * 9 + (48000, 48000, 32000, 22050, 96000)  # drawn uniformly
STEM_COUNTS = (2, 3, 3, 4, 4, 4, 4, 4, 4, 5, 5, 6, 8, 16)
LOG2_SPEED_RANGE = (-0.3, 0.45)
RESAMPLER_MARGIN = 64  # extra input samples, so that the output is never short
ALL_STEMS_PROBABILITY = 0.7  # otherwise a song contributes two stems
MONO_CLIP_PROBABILITY = 0.08

# The probability of each effect, per stem.
DOWNMIX_PROBABILITY = 0.2
OVERDRIVE_PROBABILITY = 0.12
DOUBLE_TRACKING_PROBABILITY = 0.15
PAUSE_PROBABILITY = 0.2
REVERB_PROBABILITY = 0.2
PAN_PROBABILITY = 0.35


class TrainingSong(NamedTuple):
    stems: list[Float32Array]  # each (2, samples)
    sample_rate: int


def load_songs(songs_directory: Path) -> list[TrainingSong]:
    songs = []
    for directory in sorted(path for path in songs_directory.iterdir() if path.is_dir()):
        stem_set = open_stem_set([directory])
        length = max(track.signal.length for track in stem_set.stems)
        stems = [track.signal.read(0, length)[[0, -1]] for track in stem_set.stems]
        songs.append(TrainingSong(stems, stem_set.sample_rate))
    return songs


def _draw_excerpt(
    song: TrainingSong, sample_rate: int, rng: np.random.Generator
) -> list[Float32Array]:
    """Return the same CLIP_SECONDS of every stem at a random speed, which shifts the pitch too."""
    playback_rate = song.sample_rate * 2 ** rng.uniform(*LOG2_SPEED_RANGE)
    length = int(CLIP_SECONDS * playback_rate) + RESAMPLER_MARGIN
    start = rng.integers(max(song.stems[0].shape[1] - length, 1))
    excerpts = []
    for stem in song.stems:
        padded = np.pad(stem[:, start : start + length], ((0, 0), (0, length)))[:, :length]
        resampled = soxr.resample(padded.T, playback_rate, sample_rate).T
        excerpts.append(resampled[:, : CLIP_SECONDS * sample_rate])
    return excerpts


def _apply_time_domain_effects(
    stem: np.ndarray, sample_rate: int, rng: np.random.Generator
) -> np.ndarray:
    if rng.random() < DOWNMIX_PROBABILITY:
        stem = stem.mean(0) * np.ones((2, 1))
    if rng.random() < OVERDRIVE_PROBABILITY:
        clip_level = stem.std() * rng.uniform(0.3, 1.5) + 1e-9
        stem = np.tanh(stem / clip_level) * clip_level
    if rng.random() < DOUBLE_TRACKING_PROBABILITY:
        delay_samples = rng.integers(600, sample_rate)
        stem = np.stack([stem[0], np.roll(stem[1], delay_samples)])
    if rng.random() < PAUSE_PROBABILITY:
        centre_seconds, radius_seconds = rng.uniform(0, CLIP_SECONDS), rng.uniform(0.3, 1.5)
        fade_seconds, pause_gain = 0.05, rng.choice([0, 0.003])
        distance = np.abs(np.arange(stem.shape[1]) / sample_rate - centre_seconds) - radius_seconds
        stem = stem * np.clip(distance / fade_seconds, pause_gain, 1)
    return stem


def _apply_filters(stem: np.ndarray, sample_rate: int, rng: np.random.Generator) -> np.ndarray:
    """Apply a random octave-band equaliser with a spectral tilt, and sometimes reverberation."""
    spectrum, bands = scipy.fft.rfft(stem.astype(np.float32)), np.arange(10)
    octaves = np.log2(1 + np.linspace(0, sample_rate / 2, spectrum.shape[1]) / 80)
    band_gains_db, tilt_db_per_octave = rng.normal(0, 3, len(bands)), rng.uniform(-0.7, 2.5)
    band_gains_db += np.minimum(bands, 6) * tilt_db_per_octave
    spectrum *= 10 ** (np.interp(octaves, bands, band_gains_db) / 20)
    if rng.random() < REVERB_PROBABILITY:
        noise, rt60_seconds = rng.standard_normal(stem.shape), rng.uniform(0.3, 2)
        response = noise * np.exp(-7 * (np.arange(stem.shape[1]) / sample_rate) / rt60_seconds)
        wet_gain = 10 ** rng.uniform(-1.1, -0.3)
        response *= wet_gain / np.linalg.norm(response[0])
        spectrum += spectrum.mean(0) * scipy.fft.rfft(response)
    return scipy.fft.irfft(spectrum, stem.shape[1])


def _augment_stem(stem: Float32Array, sample_rate: int, rng: np.random.Generator) -> Float32Array:
    """Apply random effects, filters, panning and gain to `stem` (2, samples)."""
    processed = _apply_time_domain_effects(stem, sample_rate, rng)
    filtered = _apply_filters(processed, sample_rate, rng)
    pan = rng.uniform(-0.9, 0.9)
    angle = np.pi / 4 * (1 + (pan if rng.random() < PAN_PROBABILITY else 0))
    gain = 10 ** rng.normal(0, 0.2) * processed.std() / (filtered.std() + 1e-12)
    return (filtered * gain * np.sqrt(2) * [[np.cos(angle)], [np.sin(angle)]]).astype(np.float32)


def generate_clip(
    songs: Sequence[TrainingSong], rng: np.random.Generator
) -> tuple[Float32Array, int]:
    """Return a random clip, (stems, channels, samples), and its sample rate."""
    sample_rate, stem_count = int(rng.choice(SAMPLE_RATES)), rng.choice(STEM_COUNTS)
    song_weights = np.sqrt([song.stems[0].shape[1] / song.sample_rate for song in songs])
    stems: list[Float32Array] = []
    while len(stems) < stem_count:
        song = songs[rng.choice(len(songs), p=song_weights / song_weights.sum())]
        excerpts = _draw_excerpt(song, sample_rate, rng)
        count = len(excerpts) if rng.random() < ALL_STEMS_PROBABILITY else 2
        stems += [excerpts[index] for index in rng.permutation(len(excerpts))[:count]]
    clip = np.stack([_augment_stem(stem, sample_rate, rng) for stem in stems[:stem_count]])
    if rng.random() < MONO_CLIP_PROBABILITY:
        clip = clip.mean(1, keepdims=True)
    return clip, sample_rate
