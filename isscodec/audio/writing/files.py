"""Writes stems and single signals to audio files, block by block."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import is_stream
from isscodec.audio.names import check_distinct_names, sanitise_file_name
from isscodec.audio.outputs import open_atomic_outputs, translate_write_errors
from isscodec.audio.tags.fields import Tags
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.quantisation import MASKING_WINDOW, ClippingStats, quantise_stems
from isscodec.audio.writing.writer import open_writer
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Progress, Signal

BLOCK_LENGTH = 1 << 14  # tuned: the samples quantised at once fit in the CPU cache


def get_default_stem_directory(mix: Path) -> Path:
    return Path("stems" if is_stream(mix) else f"{mix.stem}-stems")


def build_stem_paths(
    directory: PathArgument, names: Iterable[str], format_name: str = "wav"
) -> dict[str, Path]:
    """Return a distinct output path for each stem, directly inside `directory`."""
    names = list(names)
    check_distinct_names(names)
    return {name: Path(directory, f"{sanitise_file_name(name)}.{format_name}") for name in names}


def write_stems(
    blocks: Iterable[Mapping[str, Float32Array]],
    paths: Mapping[str, Path],
    formats: Mapping[str, AudioFormat],
    mix: Signal | None = None,
    start: int = 0,
    progress: Progress | None = None,
    preroll: int = 0,
    tags: Mapping[str, Tags] | None = None,
) -> ClippingStats:
    """Write the stems named in `paths` atomically. `formats` covers every stem of `blocks`.

    If the stems sum to the mix, pass `mix` and the blocks' `start` in it, in samples. The files
    then sum to it exactly, and a stem's excess over full scale moves to stems that mask it.
    `blocks` may begin `preroll` samples before `start`; these only initialise the masking model.
    """
    sample_formats = {name: audio_format.sample_format for name, audio_format in formats.items()}
    if all(sample_format == "float" for sample_format in sample_formats.values()):
        mix = None
    length = next(iter(formats.values())).length
    clipping_stats, position = ClippingStats(), -preroll
    history: dict[str, Float32Array] = {}
    with open_atomic_outputs(list(paths.values())) as files, ExitStack() as stack:
        writers = {
            name: stack.enter_context(open_writer(file, formats[name], (tags or {}).get(name)))
            for name, file in zip(paths, files, strict=True)
        }
        for block in blocks:
            block_length = next(iter(block.values())).shape[1]
            quantised_names = paths if mix is None else block
            preroll_count = min(max(-position, 0), block_length)
            if mix and preroll_count:
                _extend_history(
                    history, {name: block[name][:, :preroll_count] for name in quantised_names}
                )
            for chunk_start, chunk_stop in split_range(preroll_count, block_length, BLOCK_LENGTH):
                offset = start + position
                mix_chunk = mix.read(offset + chunk_start, offset + chunk_stop) if mix else None
                chunk = {name: block[name][:, chunk_start:chunk_stop] for name in quantised_names}
                pcm_samples = quantise_stems(
                    chunk, sample_formats, mix_chunk, clipping_stats, history
                )
                if mix:
                    _extend_history(history, chunk)
                for name, write_samples in writers.items():
                    with translate_write_errors(paths[name]):
                        write_samples(pcm_samples[name])
            position += block_length
            if progress:
                progress(position / length)
        assert position == length, f"wrote {position} samples, but the headers declare {length}"
    return clipping_stats


def _extend_history(history: dict[str, Float32Array], chunk: Mapping[str, Float32Array]) -> None:
    for name, samples in chunk.items():
        previous = history.get(name, samples[:, :0])
        history[name] = np.hstack([previous, samples[:, -MASKING_WINDOW:]])[:, -MASKING_WINDOW:]


def write_audio(
    file: BinaryIO,
    blocks: Iterable[Float32Array],
    audio_format: AudioFormat,
    tags: Tags | None = None,
) -> None:
    """Quantise the (channels, samples) `blocks` of one signal, and write them to `file`."""
    sample_formats = {"": audio_format.sample_format}
    with open_writer(file, audio_format, tags) as write_samples:
        for block in blocks:
            write_samples(quantise_stems({"": block}, sample_formats, None, ClippingStats())[""])


def iterate_blocks(signal: Signal) -> Iterator[Float32Array]:
    return (signal.read(*span) for span in split_range(0, signal.length, BLOCK_LENGTH))
