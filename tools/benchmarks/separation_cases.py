"""Builds seeded evaluation cases for guided separation from a song's reference stems.

The constants define the cases, as docs/separate.md describes them. None is tuned.
"""

import subprocess
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import scipy.fft
import soundfile
from numpy.random import Generator
from scipy.ndimage import binary_closing, binary_opening, gaussian_filter1d

from isscodec import ExampleGuide, HumGuide, LabelGuide, TextGuide, VersionGuide
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import ArraySignal
from isscodec.dsp.stft import Stft
from isscodec.separation.alignment.pitch import track_pitch
from isscodec.separation.banded_stft import BandedStft, compute_power
from isscodec.separation.guides.base import Guide
from isscodec.separation.guides.label_file import write_labels
from isscodec.separation.labels import Label
from isscodec.separation.models.harmonic import convert_pitch_to_hz

SAMPLE_RATE = 44100
DIALOGUE_LINES = [
    "The harbour lights were fading when the last ferry left for the island. Nobody on board had "
    "noticed the small brown suitcase beside the captain's door.",
    "She folded the letter twice and pushed it under a jar of honey. By morning the kitchen was "
    "full of strangers asking questions about the weather.",
    "Bring seven boxes of paper up to the office before lunch. If the lift is still broken, "
    "please use the stairs behind the old machine shop.",
    "We followed the river north for three days without seeing a bridge. Then a farmer showed us "
    "where the horses cross, just below the mill.",
]
FLITE_VOICES = ["slt", "rms", "awb", "kal16"]
MUSIC_SECONDS = 12  # of the cases with speech
NOISE_DB = -25
SPEED_RANGE, SPEED_KNOT_SECONDS, MAX_START_DELAY_SECONDS = (0.92, 1.08), 3, 0.5
GRAIN_LENGTH, MAX_GRAIN_SHIFT = 2048, 256  # samples
EXAMPLE_EQ_DB, EXAMPLE_MAX_SEMITONES = 6, 0.5
HUM_WINDOW_SECONDS, HUM_ERROR_STD_SEMITONES, HUM_MAX_OFFSET_SEMITONES = 0.046, 0.25, 0.3
VERSION_EQ_DB, VERSION_MAX_DELAY = 3, SAMPLE_RATE // 20
ACTIVE_ENERGY_RATIO = 1e-3  # the vocal is active within 30 dB of its maximum
REGION_SECONDS, REGION_ENERGY_RATIO = 0.5, 4
REGION_EDGES_HZ = [0, 150, 300, 600, 1200, 2400, 4800, 9600, SAMPLE_RATE / 2]

Stems = dict[str, np.ndarray]


@dataclass(frozen=True)
class Case:
    mix: np.ndarray
    guides: list[Guide]
    references: Stems
    """The stems to score. The mix minus their sum is one more source."""


def write_wav(path: Path, samples: np.ndarray) -> Path:
    soundfile.write(path, samples.T, SAMPLE_RATE, "FLOAT")
    return path


def compute_rms(samples: np.ndarray) -> float:
    return float(np.sqrt(np.mean(samples**2)))


def _run_flite(words: str, voice: str) -> np.ndarray:
    """Return (1, samples) of speech by Flite, a synthesiser that is independent of espeak-ng."""
    text = words.replace("'", "").replace(",", "\\,")
    source = ["-f", "lavfi", "-i", f"flite=text='{text}':voice={voice}"]
    command = ["ffmpeg", "-v", "error", *source, "-f", "f32le", "-ar", str(SAMPLE_RATE), "-"]
    return np.frombuffer(subprocess.check_output(command, stdin=subprocess.DEVNULL), "<f4")[None]


def _apply_random_eq(samples: np.ndarray, rng: Generator, max_gain_db: float) -> np.ndarray:
    """Apply an EQ curve with a uniformly random gain at each of ten octaves."""
    fft_length = scipy.fft.next_fast_len(samples.shape[1], real=True)
    octaves = np.log2(1 + scipy.fft.rfftfreq(fft_length, 1 / SAMPLE_RATE) / 40)
    gains_db = np.interp(octaves, np.arange(10), rng.uniform(-max_gain_db, max_gain_db, 10))
    spectrum = scipy.fft.rfft(samples, fft_length) * 10 ** (gains_db / 20)
    return scipy.fft.irfft(spectrum)[:, : samples.shape[1]]


def _add_noise(samples: np.ndarray, rng: Generator) -> np.ndarray:
    return samples + rng.normal(0, compute_rms(samples) * 10 ** (NOISE_DB / 20), samples.shape)


def _generate_time_map(length: int, rng: Generator) -> np.ndarray:
    """Return, for each sample of a guide with a drifting tempo, its position in the original."""
    knots = np.arange(0, 2 * length, SPEED_KNOT_SECONDS * SAMPLE_RATE)
    speeds = np.interp(np.arange(2 * length), knots, rng.uniform(*SPEED_RANGE, len(knots)))
    positions = np.cumsum(speeds) - rng.uniform(0, MAX_START_DELAY_SECONDS) * SAMPLE_RATE
    return positions[positions < length]


def _warp_samples(samples: np.ndarray, time_map: np.ndarray, semitones: float) -> np.ndarray:
    """Downmix, transpose by resampling, and time-stretch along `time_map` by WSOLA."""
    shifted_rate = round(SAMPLE_RATE * 2 ** (-semitones / 12))
    mono = ArraySignal(samples.mean(axis=0, keepdims=True))
    source, hop = ResampledSignal(mono, SAMPLE_RATE, shifted_rate), GRAIN_LENGTH // 2
    output, continuation = np.zeros(len(time_map) + GRAIN_LENGTH), None
    for offset in range(0, len(time_map), hop):
        centre = time_map[min(offset + hop, len(time_map) - 1)]
        start = round(centre * shifted_rate / SAMPLE_RATE) - hop
        excerpt = source.read(start - MAX_GRAIN_SHIFT, start + 2 * GRAIN_LENGTH)[0]
        shift = MAX_GRAIN_SHIFT
        if continuation is not None:
            search_range = excerpt[: GRAIN_LENGTH + 2 * MAX_GRAIN_SHIFT]
            shift = np.correlate(search_range, continuation).argmax()
        grain = excerpt[shift : shift + GRAIN_LENGTH]
        output[offset : offset + GRAIN_LENGTH] += grain * np.hanning(GRAIN_LENGTH)
        continuation = excerpt[shift + hop :][:GRAIN_LENGTH]
    return output[None]


def build_example_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    guides: list[Guide] = []
    for name, stem in stems.items():
        time_map = _generate_time_map(stem.shape[1], rng)
        semitones = rng.uniform(-EXAMPLE_MAX_SEMITONES, EXAMPLE_MAX_SEMITONES)
        example = _apply_random_eq(_warp_samples(stem, time_map, semitones), rng, EXAMPLE_EQ_DB)
        path = write_wav(directory / f"example {name}.wav", _add_noise(example, rng))
        guides.append(ExampleGuide(name, path))
    return Case(sum(stems.values()), guides, stems)


def build_hum_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    """The hum has four harmonics, and follows the vocal's smoothed pitch an octave down."""
    vocal, transform = stems["vocals"], BandedStft.from_duration(HUM_WINDOW_SECONDS, SAMPLE_RATE)
    contour = track_pitch(ArraySignal(vocal), transform)
    frames, has_pitch = np.arange(len(contour)), np.isfinite(contour)
    is_voiced = binary_opening(binary_closing(has_pitch, np.ones(5)), np.ones(5))
    contour = gaussian_filter1d(np.interp(frames, frames[has_pitch], contour[has_pitch]), 2)
    error = gaussian_filter1d(rng.normal(size=len(contour)), 20)
    offset = rng.uniform(-HUM_MAX_OFFSET_SEMITONES, HUM_MAX_OFFSET_SEMITONES)
    contour += HUM_ERROR_STD_SEMITONES * error / error.std() + offset - 12
    frame_positions = _generate_time_map(vocal.shape[1], rng) / transform.stft.hop
    frequencies_hz = convert_pitch_to_hz(np.interp(frame_positions, frames, contour))
    phase = 2 * np.pi * np.cumsum(frequencies_hz) / SAMPLE_RATE
    gate = np.interp(frame_positions, frames, is_voiced)
    tone = sum(np.sin(k * phase) / k**2 for k in range(1, 5)) * gate
    path = write_wav(directory / "hum.wav", _add_noise(0.2 * tone[None], rng))
    return Case(sum(stems.values()), [HumGuide("vocals", path)], {"vocals": vocal})


def _find_time_labels(vocal: np.ndarray) -> list[Label]:
    """Label the active frames of 0.1 s, and any gap of up to three frames between them."""
    frame_starts = np.arange(0, vocal.shape[1], SAMPLE_RATE // 10)
    energies = np.add.reduceat((vocal**2).sum(axis=0), frame_starts)
    is_active = np.pad(energies > ACTIVE_ENERGY_RATIO * energies.max(), 4)
    edge_times = (np.flatnonzero(np.diff(binary_closing(is_active, np.ones(4)))) - 3) / 10
    return [Label("vocals", start, stop) for start, stop in edge_times.reshape(-1, 2)]


def _find_regions(vocal: np.ndarray, rest: np.ndarray) -> list[Label]:
    """Label each region, while the vocal is active, in which one source exceeds the other."""
    stft = Stft(2048)
    frames = range(stft.count_frames(vocal.shape[1]))
    start_times = np.arange(0, vocal.shape[1] / SAMPLE_RATE - REGION_SECONDS, REGION_SECONDS)
    start_frames = (start_times * SAMPLE_RATE / stft.hop).round().astype(int)
    start_bins = np.array(REGION_EDGES_HZ[:-1]) * stft.window_length / SAMPLE_RATE

    def compute_region_energies(source: np.ndarray) -> np.ndarray:
        power = compute_power(stft.analyse(ArraySignal(source), frames)).sum(axis=0)
        power = np.add.reduceat(power, start_frames, axis=0)
        return np.add.reduceat(power, start_bins.round().astype(int), axis=1)

    vocal_energies, rest_energies = compute_region_energies(vocal), compute_region_energies(rest)
    vocal_totals = vocal_energies.sum(axis=1, keepdims=True)
    is_active = vocal_totals > ACTIVE_ENERGY_RATIO * vocal_totals.max()
    dominance_by_name = {
        "vocals": vocal_energies > REGION_ENERGY_RATIO * rest_energies,
        "rest": rest_energies > REGION_ENERGY_RATIO * vocal_energies,
    }
    return [
        Label(
            name,
            start_times[time_index],
            start_times[time_index] + REGION_SECONDS,
            (REGION_EDGES_HZ[band], REGION_EDGES_HZ[band + 1]),
        )
        for name, is_dominant in dominance_by_name.items()
        for time_index, band in np.argwhere(is_active & is_dominant)
    ]


def _build_label_case(stems: Stems, directory: Path, has_regions: bool) -> Case:
    mix, vocal, path = sum(stems.values()), stems["vocals"], directory / "labels.txt"
    regions = _find_regions(vocal, mix - vocal) if has_regions else []
    with path.open("wb") as file:
        write_labels(file, _find_time_labels(vocal) + regions)
    return Case(mix, [LabelGuide(path)], {"vocals": vocal, "rest": mix - vocal})


def build_time_label_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    return _build_label_case(stems, directory, has_regions=False)


def build_region_label_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    return _build_label_case(stems, directory, has_regions=True)


def _extract_music(stems: Stems) -> np.ndarray:
    """Return `MUSIC_SECONDS` from the middle of the song, without its vocal."""
    music = sum(stem for name, stem in stems.items() if name != "vocals")
    length = MUSIC_SECONDS * SAMPLE_RATE
    return music[:, max(music.shape[1] // 2 - length // 2, 0) :][:, :length]


def _synthesise_line(
    line_index: int, voice_index: int, music: np.ndarray, rng: Generator
) -> np.ndarray:
    """Return speech with the shape and RMS of `music`, centred, starting after 0.5 to 1.5 s."""
    speech = ArraySignal(_run_flite(DIALOGUE_LINES[line_index], FLITE_VOICES[voice_index]))
    delay = rng.integers(SAMPLE_RATE // 2, 3 * SAMPLE_RATE // 2)
    samples = speech.read(-delay, music.shape[1] - delay).repeat(len(music), axis=0)
    return samples * compute_rms(music) / compute_rms(samples)


def build_text_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    music, (line_index, voice_index) = _extract_music(stems), rng.integers(4, size=2)
    speech = _synthesise_line(line_index, voice_index, music, rng)
    guide = TextGuide("speech", DIALOGUE_LINES[line_index])
    return Case(music + speech, [guide], {"speech": speech})


def build_spoken_example_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    music, (line_index, voice_index) = _extract_music(stems), rng.integers(4, size=2)
    speech = _synthesise_line(line_index, voice_index, music, rng)
    example = _synthesise_line(line_index, (voice_index + 1) % len(FLITE_VOICES), music, rng)
    guide = ExampleGuide("speech", write_wav(directory / "line.wav", example))
    return Case(music + speech, [guide], {"speech": speech})


def build_version_case(stems: Stems, directory: Path, rng: Generator) -> Case:
    """Three voices speak different lines over the same music, with different EQ and delay."""
    music, voice_indices = _extract_music(stems), rng.permutation(len(FLITE_VOICES))
    dialogue, *dubs = (_synthesise_line(i, voice_indices[i], music, rng) for i in range(3))
    guides: list[Guide] = []
    for index, dub in enumerate(dubs):
        delay = rng.integers(VERSION_MAX_DELAY)
        version = np.pad(_apply_random_eq(music, rng, VERSION_EQ_DB) + dub, ((0, 0), (delay, 0)))
        guides.append(VersionGuide(write_wav(directory / f"version {index}.wav", version)))
    return Case(music + dialogue, guides, {"common": music, "dialogue": dialogue})
