"""`open_stems`: random access to a song's stems, decoded on demand in bounded memory."""

import math
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Self, get_args

import numpy as np

from isscodec.api.matching import (
    AlignmentInfo,
    match_side_info,
    report_coding_losses,
    report_missing_audio,
    select_layers,
    suggest_salvage,
)
from isscodec.api.reporting import Reporter
from isscodec.arguments import (
    PathArgument,
    parse_choice,
    parse_flag,
    parse_names,
    parse_number,
    parse_optional,
    parse_path,
    parse_positive_integer,
    parse_positive_number,
    parse_threads,
)
from isscodec.audio.decoder_input import open_decoder_input
from isscodec.audio.embedding.side_info import prefix_errors_with_path
from isscodec.audio.names import find_stem_name
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.tags.read import read_tags
from isscodec.audio.voice_names import list_voices
from isscodec.bitstream.container import compute_layer_sizes, round_up_bitrate
from isscodec.bitstream.side_info import Mode, SideInfo
from isscodec.decoder.block_cache import BlockCache, BlockStream
from isscodec.decoder.degradation import find_absent_stems
from isscodec.decoder.song import BLOCK_LENGTH, decode_song, list_output_names
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Signal
from isscodec.errors import UsageError
from isscodec.fingerprint.alignment import MixAlignment
from isscodec.remix.selection import select_stems
from isscodec.remix.settings import RemixSettings
from isscodec.remix.suppression import describe_weak_suppression, get_estimates

DEFAULT_CACHE_BYTES = 2**27  # chosen: 95 s of four stereo stems at 44.1 kHz


@dataclass(frozen=True)
class StemDescription:
    """One output of a `StemReader`."""

    name: str
    channel_count: int
    is_residual: bool
    """Whether this is the part of the mix that belongs to no stem."""
    is_in_mix: bool
    """False for a stem that was left out of the mix. As mixed, it is silent."""
    is_voice: bool
    suppression_db: float | None
    """The encoder's estimate of the attenuation that muting achieves, if the file has one."""
    is_separable: bool
    """False if the mixing model cannot remove the stem, so that a remix rejects muting it."""
    is_weakly_separated: bool
    """True if `suppression_db` is so low that a remix warns of changes to the stem."""


@dataclass(frozen=True)
class _ReaderInput:
    """What a reader shares with those that `with_options` returns."""

    input_mix: AudioFile
    alignment: MixAlignment
    side_info_path: Path
    tags: Mapping[str, tuple[str, ...]]
    stems: tuple[StemDescription, ...]
    as_mixed: bool
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class _DecoderOptions:
    bitrate_kbps: float | None
    is_wiener: bool
    threads: int | None
    cache_bytes: int


def _parse_options(
    rate: object, mode: object, threads: object, cache_bytes: object
) -> _DecoderOptions:
    return _DecoderOptions(
        parse_optional(parse_positive_number, "rate", rate),
        parse_choice("mode", mode, get_args(Mode)) == "wiener",
        parse_threads(threads),
        parse_positive_integer("cache_bytes", cache_bytes),
    )


def _describe_stems(side_info: SideInfo, as_mixed: bool) -> tuple[StemDescription, ...]:
    channel_counts = {stem.name: stem.channel_count for stem in side_info.stems}
    absent_names, voice_names = find_absent_stems(side_info), list_voices(side_info)
    estimates = get_estimates(side_info, channel_counts)
    return tuple(
        StemDescription(
            name=name,
            channel_count=side_info.channel_count if as_mixed else channel_counts[name],
            is_residual=name not in channel_counts,
            is_in_mix=name not in absent_names,
            is_voice=name in voice_names,
            suppression_db=estimates[name].suppression_db if name in estimates else None,
            is_separable=not (name in estimates and estimates[name].is_model_limited),
            is_weakly_separated=name in estimates
            and bool(describe_weak_suppression(side_info, [name])),
        )
        for name in list_output_names(side_info, as_mixed)
    )


def _decode_from_block(
    block_index: int,
    *,
    side_info: SideInfo,
    side_info_path: Path,
    mix: Signal,
    is_wiener: bool,
    as_mixed: bool,
    threads: int | None,
) -> BlockStream:
    # FFT filters round differently at other block boundaries, so keep those of a whole decode.
    start = block_index * BLOCK_LENGTH
    with prefix_errors_with_path(side_info_path):
        yield from decode_song(
            side_info, mix, start=start, wiener=is_wiener, as_mixed=as_mixed, threads=threads
        )


def _parse_sample_index(parameter: str, value: object) -> int:
    index = parse_number(parameter, value)
    if not (index >= 0 and index.is_integer()):
        raise UsageError(f"`{parameter}` must be a sample index of 0 or more, got {index:g}")
    return int(index)


class StemReader:
    """A song's stems, read by sample range from any thread. `open_stems` creates it.

    Attributes:
        stems: a description of each output, in the file's order and with any residual last.
        sample_rate: of the encoded song, in Hz. All sample indices are on its timeline.
        length: of the song, in samples.
        mix_channel_count: of the encoded mix.
        layer_rates: for each layer of the file, the lowest `rate` that includes it, in kbit/s.
        layer_count: the number of layers that this reader decodes.
        alignment: how the input mix differs from the encoded mix.
        tags: the input mix's text tags, by Vorbis comment name.
        warnings: what was logged as a warning while opening.
    """

    def __init__(
        self, reader_input: _ReaderInput, options: _DecoderOptions, owns_mix: bool
    ) -> None:
        alignment = reader_input.alignment
        side_info = alignment.side_info
        trimmed = select_layers(side_info, options.bitrate_kbps)
        open_stream = partial(
            _decode_from_block,
            side_info=trimmed,
            side_info_path=reader_input.side_info_path,
            mix=alignment.aligned_mix,
            is_wiener=options.is_wiener,
            as_mixed=reader_input.as_mixed,
            threads=options.threads,
        )
        # A new stream decodes at least one segment, so advancing by that much costs no more.
        blocks_per_segment = math.ceil(trimmed.payload.segment_length / BLOCK_LENGTH)
        self._cache = BlockCache(open_stream, options.cache_bytes, blocks_per_segment)
        self._input, self._owns_mix = reader_input, owns_mix
        self.stems = reader_input.stems
        self.sample_rate = side_info.sample_rate
        self.length = side_info.length
        self.mix_channel_count = side_info.channel_count
        self.layer_rates = tuple(
            round_up_bitrate(side_info, byte_count)
            for byte_count in compute_layer_sizes(side_info)[1:]
        )
        self.layer_count = 0 if options.is_wiener else len(trimmed.payload.layers)
        self.alignment = AlignmentInfo.from_alignment(alignment)
        self.tags = reader_input.tags
        self.warnings = reader_input.warnings

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(stem.name for stem in self.stems)

    @property
    def voices(self) -> tuple[str, ...]:
        """The stems that were marked as voices at encoding, or else those named like voices."""
        return tuple(stem.name for stem in self.stems if stem.is_voice)

    @property
    def channel_counts(self) -> dict[str, int]:
        return {stem.name: stem.channel_count for stem in self.stems}

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.length / self.sample_rate

    @property
    def is_closed(self) -> bool:
        return self._cache.is_closed or self._input.input_mix.is_closed

    def read(
        self, start: int = 0, stop: int | None = None, *, stems: Sequence[str] = ()
    ) -> dict[str, Float32Array]:
        """Return samples `start..stop` of each stem, as new (channels, samples) arrays.

        The range is clipped at the end of the song. `stems` selects outputs; the default is all.
        """
        start, stop = self._parse_range(start, stop)
        names = [find_stem_name(query, self.names) for query in parse_names("stems", stems)]
        channel_counts = self.channel_counts
        outputs = {
            name: np.empty((channel_counts[name], stop - start), np.float32)
            for name in names or self.names
        }
        position = start
        while position < stop:
            block_index, offset = divmod(position, BLOCK_LENGTH)
            sample_count = min(BLOCK_LENGTH - offset, stop - position)
            block = self._cache.get_block(block_index)
            destination = slice(position - start, position - start + sample_count)
            for name, output in outputs.items():
                output[:, destination] = block[name][:, offset : offset + sample_count]
            position += sample_count
        return outputs

    def read_mix(self, start: int = 0, stop: int | None = None) -> Float32Array:
        """Return `start..stop` of the input mix, at the song's timing, level and sample rate."""
        return self._input.alignment.aligned_mix.read(*self._parse_range(start, stop))

    def with_options(
        self,
        *,
        rate: float | None = None,
        mode: Mode = "posterior",
        threads: int | None = None,
        cache_bytes: int = DEFAULT_CACHE_BYTES,
    ) -> "StemReader":
        """Return a reader with these `open_stems` options, without opening the mix again.

        It has a separate cache and decoder, and is valid until the reader from `open_stems` closes.
        """
        self._check_open()
        options = _parse_options(rate, mode, threads, cache_bytes)
        return StemReader(self._input, options, owns_mix=False)

    def check_karaoke(self) -> None:
        """Raise the error with which `remix_file` would reject `karaoke=True`, if any."""
        select_stems(self._input.alignment.side_info, RemixSettings(), karaoke=True)

    def close(self) -> None:
        """Release the cache, the decoder's threads and the mix. Later calls have no effect."""
        self._cache.close()
        if self._owns_mix:
            self._input.input_mix.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    def _check_open(self) -> None:
        if self.is_closed:
            raise UsageError("the stem reader is closed")

    def _parse_range(self, start: object, stop: object) -> tuple[int, int]:
        self._check_open()
        start = _parse_sample_index("start", start)
        stop = max(start, self.length) if stop is None else _parse_sample_index("stop", stop)
        if stop < start:
            raise UsageError(f"`stop={stop}` is less than `start={start}`")
        return min(start, self.length), min(stop, self.length)


def open_stems(
    mix: PathArgument,
    side: PathArgument | None = None,
    *,
    rate: float | None = None,
    mode: Mode = "posterior",
    as_mixed: bool = False,
    salvage: bool = False,
    threads: int | None = None,
    cache_bytes: int = DEFAULT_CACHE_BYTES,
) -> StemReader:
    """Verify and align a mix, and return a reader whose samples equal those of a whole decode.

    Args:
        mix: the mix or a copy of it, which may be lossy, shifted, rescaled or resampled.
        side: the .iss file. By default, the one beside `mix`, or else the embedded one.
        rate: use only the layers that fit this many kbit/s.
        mode: "wiener" uses the source model alone.
        as_mixed: give the stems as they sound in the mix, with any residual. These sum to it.
        salvage: decode the intact parts of corrupt side information.
        threads: by default, one for each core, up to 8.
        cache_bytes: the capacity of the cache of decoded samples.
    """
    reporter = Reporter(None)
    mix_path = parse_path("mix", mix)
    side_info_path = parse_optional(parse_path, "side", side)
    options = _parse_options(rate, mode, threads, cache_bytes)
    as_mixed, salvage = parse_flag("as_mixed", as_mixed), parse_flag("salvage", salvage)

    with ExitStack() as on_failure:
        with (
            suggest_salvage(),
            open_decoder_input(mix_path, side_info_path, salvage) as decoder_input,
        ):
            input_mix = on_failure.enter_context(decoder_input.read_mix())
            decoder_input, alignment = match_side_info(decoder_input, input_mix, reporter)
            tag_fields = read_tags(decoder_input.mix_file, mix_path).fields
        with prefix_errors_with_path(decoder_input.side_info_path):
            complete = decoder_input.side_info
            trimmed = select_layers(complete, options.bitrate_kbps)
            stems = _describe_stems(trimmed, as_mixed)
            names = [stem.name for stem in stems]
            report_coding_losses(complete, trimmed, names, options.is_wiener, as_mixed, reporter)
            report_missing_audio(decoder_input, alignment, 0, trimmed.length, reporter)
        reader_input = _ReaderInput(
            input_mix=input_mix,
            alignment=alignment,
            side_info_path=decoder_input.side_info_path,
            tags={name: tuple(values) for name, values in tag_fields.items()},
            stems=stems,
            as_mixed=as_mixed,
            warnings=reporter.warnings,
        )
        reader = StemReader(reader_input, options, owns_mix=True)
        on_failure.pop_all()
    return reader
