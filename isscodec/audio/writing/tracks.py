"""Writes audio files that differ in sample rate and length, block by block."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import soxr

from isscodec.audio.outputs import open_atomic_outputs, translate_write_errors
from isscodec.audio.tags.fields import Tags
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.quantisation import ClippingStats, quantise_stems
from isscodec.audio.writing.writer import open_writer
from isscodec.dsp.signal import Progress

Block = Mapping[str, np.ndarray]
"""The next (channels, samples) of some outputs, by name, with full scale at 1."""


def write_tracks(
    blocks: Iterable[Block],
    paths: Mapping[str, Path],
    formats: Mapping[str, AudioFormat],
    tags: Mapping[str, Tags],
    progress: Progress,
) -> ClippingStats:
    """Write the outputs in `paths` atomically. Samples that their format can hold are unchanged."""
    clipping_stats, remaining = ClippingStats(), {name: formats[name].length for name in paths}
    total_length = sum(remaining.values())
    with open_atomic_outputs(list(paths.values())) as files, ExitStack() as stack:
        writers = {
            name: stack.enter_context(open_writer(file, formats[name], tags.get(name)))
            for name, file in zip(paths, files, strict=True)
        }
        for block in blocks:
            for name, samples in block.items():
                if not (samples := samples[:, : remaining[name]]).size:
                    continue
                sample_formats = {name: formats[name].sample_format}
                quantised = quantise_stems({name: samples}, sample_formats, None, clipping_stats)
                with translate_write_errors(paths[name]):
                    writers[name](quantised[name])
                remaining[name] -= samples.shape[1]
            progress(1 - sum(remaining.values()) / max(total_length, 1))
        assert not any(remaining.values()), f"samples are missing: {remaining}"
    return clipping_stats


def resample_blocks(
    blocks: Iterable[Block], sample_rate: int, formats: Mapping[str, AudioFormat]
) -> Iterator[Block]:
    """Convert `blocks` from `sample_rate` to each format's rate, and yield at least its length."""
    streams = {
        name: soxr.ResampleStream(sample_rate, item.sample_rate, item.channel_count)
        for name, item in formats.items()
        if item.sample_rate != sample_rate
    }

    def convert_samples(name: str, samples: np.ndarray, is_last: bool = False) -> np.ndarray:
        if name not in streams:
            return samples
        return streams[name].resample_chunk(np.ascontiguousarray(samples.T), is_last).T

    for block in blocks:
        yield {name: convert_samples(name, block[name]) for name in formats}
    # Two samples of silence cover the rounding of the lengths.
    yield {
        name: convert_samples(name, np.zeros((item.channel_count, 2), np.float32), is_last=True)
        for name, item in formats.items()
    }
