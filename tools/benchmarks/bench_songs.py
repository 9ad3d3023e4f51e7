"""Write a variant of a song for bench.py, as a directory of WAV stems with mixture.wav.

usage: bench_songs.py SONG VARIANT DIRECTORY      Prints its duration and stem count as JSON.
"""

import json
import sys
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from isscodec.audio.outputs import open_atomic_outputs
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.audio.writing.files import iterate_blocks, write_audio
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.quantisation import find_exact_sample_format
from isscodec.bitstream.side_info import SampleFormat
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import LazySignal, resize_signal
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.dsp.views import MatrixedSignal, SignalSlice
from isscodec.evaluation.lossy import write_lossy
from isscodec.model.mixing import build_unity_sum

CLIP_SECONDS = 5
LARGE_STEM_COUNT = 17
SURROUND_CHANNEL_COUNT = 6
COPY_KBPS = 192
# The simulated master bus. The values are arbitrary, but typical of pop mastering.
PRE_EMPHASIS = 0.3
COMPRESSOR_HOP_LENGTH = 2048
COMPRESSOR_THRESHOLD_RMS = 0.1  # -20 dBFS
COMPRESSOR_RATIO = 2
MAKE_UP_GAIN = 1.4


@dataclass(frozen=True)
class Variant:
    stems: list[Signal]
    mix: Signal | None
    """None for the sum of the stems, after they are quantised to `sample_format`."""
    sample_rate: int
    sample_format: SampleFormat


def loop_signal(signal: Signal, length: int, offset: int = 0) -> Signal:
    """`length` samples of the periodic extension of `signal`, starting at `offset`."""

    def read_range(start: int, stop: int) -> Float32Array:
        start, stop, period = start + offset, stop + offset, signal.length
        origins = range(start // period * period, stop, period)
        return sum(signal.read(start - origin, stop - origin) for origin in origins)

    return LazySignal(signal.channel_count, length, read_range)


def apply_mastering(mix: Signal) -> Signal:
    """Apply a treble boost, an RMS compressor and make-up gain."""
    hop_length = COMPRESSOR_HOP_LENGTH

    def read_range(start: int, stop: int) -> Float32Array:
        frames = np.arange(start // hop_length - 1, stop // hop_length + 2)
        samples = mix.read(frames[0] * hop_length, (frames[-1] + 1) * hop_length)
        rms = np.sqrt(np.square(samples).reshape(mix.channel_count, len(frames), -1).mean((0, 2)))
        overshoot = np.maximum(rms / COMPRESSOR_THRESHOLD_RMS, 1)
        frame_gains = MAKE_UP_GAIN * overshoot ** (1 / COMPRESSOR_RATIO - 1)
        gains = np.interp(np.arange(start, stop), (frames + 0.5) * hop_length, frame_gains)
        filtered = mix.read(start, stop) - PRE_EMPHASIS * mix.read(start - 1, stop - 1)
        return (gains * filtered).astype(np.float32)

    return LazySignal(mix.channel_count, mix.length, read_range)


def upmix_to_surround(stem: Signal, seed: int) -> Signal:
    shape = SURROUND_CHANNEL_COUNT, stem.channel_count
    gains = np.random.default_rng(seed).uniform(0, 1 / stem.channel_count, shape)
    return MatrixedSignal(stem, gains.astype(np.float32))


def build_variant(song: Variant, name: str) -> Variant:
    length, stems = song.stems[0].length, song.stems

    def map_signals(transform: Callable[[Signal], Signal]) -> Variant:
        return replace(song, stems=[*map(transform, stems)], mix=song.mix and transform(song.mix))

    match name:
        case "song" | "copy":
            return song
        case "clip":
            clip_length = min(length, CLIP_SECONDS * song.sample_rate)
            start = (length - clip_length) // 2
            return map_signals(lambda signal: SignalSlice(signal, start, clip_length))
        case "ten":
            return map_signals(lambda signal: loop_signal(signal, 10 * length))
        case "many":
            shifted_stems = [
                loop_signal(stems[index % len(stems)], length, index * length // LARGE_STEM_COUNT)
                for index in range(LARGE_STEM_COUNT)
            ]
            return replace(song, stems=shifted_stems, mix=None)
        case "mastered":
            return replace(song, mix=apply_mastering(build_unity_sum(stems)))
        case "96k":
            resampled_stems = [ResampledSignal(stem, song.sample_rate, 96_000) for stem in stems]
            return Variant(resampled_stems, None, 96_000, "24")
        case "5.1":
            surround_stems = [upmix_to_surround(stem, seed) for seed, stem in enumerate(stems)]
            return replace(song, stems=surround_stems, mix=None)
    raise SystemExit(f"unknown variant: {name}")


def write_wav(path: Path, signal: Signal, sample_rate: int, sample_format: SampleFormat) -> Signal:
    """Write `signal` to `path`, and return it as quantised there."""
    audio_format = AudioFormat(
        "wav", sample_rate, signal.channel_count, signal.length, sample_format
    )
    with open_atomic_outputs([path]) as (file,):
        write_audio(file, iterate_blocks(signal), audio_format)
    return open_audio(path)


def main(song_path: Path, variant_name: str, output_directory: Path) -> None:
    song = open_stem_set([song_path])
    stems = [resize_signal(stem.signal, song.length) for stem in song.stems]
    mix = song.mix and resize_signal(song.mix.signal, song.length)
    original = Variant(stems, mix, song.sample_rate, song.stems[0].sample_format)
    variant = build_variant(original, variant_name)
    sample_rate = variant.sample_rate
    written_stems = [
        write_wav(
            output_directory / f"stem{index:02}.wav", stem, sample_rate, variant.sample_format
        )
        for index, stem in enumerate(variant.stems)
    ]
    mix = variant.mix or build_unity_sum(written_stems)
    mix_sample_format = find_exact_sample_format(iterate_blocks(mix))
    write_wav(output_directory / "mixture.wav", mix, sample_rate, mix_sample_format)
    if variant_name == "copy":
        write_lossy(output_directory.parent / "copy.mp3", mix, sample_rate, "mp3", COPY_KBPS)
    print(json.dumps({"duration": mix.length / sample_rate, "stem_count": len(written_stems)}))


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2], Path(sys.argv[3]))
