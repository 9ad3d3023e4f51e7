"""`decode_files`: a mix and its side information to one audio file for each stem."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, get_args

from isscodec.api import delivered, stem_outputs
from isscodec.api.library import Library
from isscodec.api.matching import (
    AlignmentInfo,
    open_matched_input,
    report_coding_losses,
    report_missing_audio,
    select_layers,
    suggest_salvage,
)
from isscodec.api.reporting import ProgressCallback, Reporter, replace_non_finite
from isscodec.arguments import (
    PathArgument,
    parse_bits,
    parse_choice,
    parse_flag,
    parse_names,
    parse_optional,
    parse_path,
    parse_positive_number,
    parse_sample_range,
    parse_seconds,
    parse_threads,
)
from isscodec.audio.decoder_input import DecoderInput
from isscodec.audio.embedding.side_info import prefix_errors_with_path
from isscodec.audio.inputs import describe_input, is_stream
from isscodec.audio.outputs import check_outputs, open_atomic_outputs
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.tags.fields import Tags
from isscodec.audio.tags.read import read_tags
from isscodec.audio.writing import stems_file
from isscodec.audio.writing.encoders import list_layout_warnings
from isscodec.audio.writing.files import write_stems
from isscodec.audio.writing.formats import OUTPUT_CODECS, AudioFormat
from isscodec.audio.writing.quantisation import MASKING_WINDOW, ClippingStats, select_finest_format
from isscodec.audio.writing.stem_tags import add_default_title, build_stem_tags
from isscodec.audio.writing.tracks import resample_blocks, write_tracks
from isscodec.bitstream.archive import parse_archive_header
from isscodec.bitstream.channel_layouts import parse_channel_layouts
from isscodec.bitstream.container import describe_corrupt_segments
from isscodec.bitstream.side_info import Mode, SampleFormat, SideInfo
from isscodec.decoder.lossless import is_archive_mix
from isscodec.decoder.song import decode_song
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Progress
from isscodec.errors import UsageError, WrongMixError
from isscodec.fingerprint.alignment import MixAlignment
from isscodec.remix.grouping import Groups, sum_groups


@dataclass(frozen=True)
class DecodedStem:
    name: str
    path: Path
    """The tracks of a Stems file share one path."""
    sources: tuple[str, ...]
    """The names of the encoded stems that sum to this one."""


@dataclass(frozen=True)
class DecodeResult:
    stems: tuple[DecodedStem, ...]
    side_info_path: Path
    """The file that was used, which is the mix if the side information is embedded."""
    sample_rate: int
    start: int
    """The index of the first sample written, on the song's timeline."""
    length: int
    """The number of samples written for each stem."""
    layer_count: int
    """The number of layers decoded; 0 in Wiener mode, and for the lossless layer."""
    is_lossless: bool
    """The stems come from the lossless layer, at their own sample rates and lengths."""
    alignment: AlignmentInfo
    corrupt_segments: tuple[str, ...]
    """A description of each segment that `salvage` decoded in part."""
    clipped_sample_counts: Mapping[str, int]
    """By stem name, for the stems that clipped at full scale."""
    moved_sample_counts: Mapping[str, int]
    """By stem name: the samples whose excess over full scale was moved to other stems."""
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """Return what `iss-decode --json` prints."""
        return replace_non_finite(
            {
                "stems": [
                    {"name": stem.name, "file": str(stem.path), "sources": list(stem.sources)}
                    for stem in self.stems
                ],
                "side": str(self.side_info_path),
                "sample_rate": self.sample_rate,
                "start": self.start,
                "length": self.length,
                "layers": self.layer_count,
                "lossless": self.is_lossless,
                "copy": self.alignment.to_json(),
                "damage": list(self.corrupt_segments),
                "clipped": dict(self.clipped_sample_counts),
                "moved": dict(self.moved_sample_counts),
            }
        )


@dataclass(frozen=True)
class _DecodeOptions:
    """The validated arguments of `decode_files`."""

    output: Path | None
    stem_queries: tuple[str, ...]
    groups: Mapping[str, tuple[str, ...]]
    bitrate_kbps: float | None
    is_wiener: bool
    as_mixed: bool
    as_delivered: bool
    uses_lossy_layers: bool
    start_seconds: float
    duration_seconds: float | None
    sample_format: SampleFormat | None
    format_name: str
    """An item of `stem_outputs.FORMAT_NAMES`."""
    is_format_explicit: bool
    threads: int | None
    force: bool

    @property
    def is_stems_file(self) -> bool:
        return self.format_name == stem_outputs.STEMS_FILE_FORMAT

    @property
    def is_lossy(self) -> bool:
        if self.is_stems_file:
            return True
        return not OUTPUT_CODECS[stem_outputs.CODEC_NAMES[self.format_name]].sample_formats

    @property
    def allows_lossless_layer(self) -> bool:
        """False if any option applies only to the lossy layers."""
        selects_layers = self.uses_lossy_layers or self.bitrate_kbps or self.is_wiener
        return not (selects_layers or self.as_mixed or self.groups or self.is_lossy)

    def __post_init__(self) -> None:
        if self.as_delivered and self.as_mixed:
            raise UsageError("`as_delivered=True` conflicts with `as_mixed=True` and Stems files")
        if self.is_lossy and self.sample_format:
            raise UsageError(
                f"{self.format_name} is lossy and has no `bits`; omit it, or write WAV"
            )
        if self.is_stems_file and self.stem_queries:
            raise UsageError("a Stems file holds every stem; omit `stems`, or use `groups`")


def decode_files(
    mix: PathArgument,
    side: PathArgument | None = None,
    *,
    output: PathArgument | None = None,
    library: PathArgument | Library | None = None,
    stems: Sequence[str] = (),
    groups: Mapping[str, Sequence[str]] | None = None,
    rate: float | None = None,
    mode: Mode = "posterior",
    as_mixed: bool = False,
    as_delivered: bool = False,
    lossy: bool = False,
    start: float = 0.0,
    duration: float | None = None,
    bits: int | str | None = None,
    format: str | None = None,
    salvage: bool = False,
    threads: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> DecodeResult:
    """Decode a song's stems to files, in bounded memory. Either all files appear, or none.

    Args:
        mix: the mix or a copy of it, which may be lossy, shifted, rescaled or resampled.
        side: the .iss file. By default, the one beside `mix`, or else the embedded one.
        output: a directory, a .stem.mp4 file, or for one stem a file. By default, the name of
            `mix` with "-stems", or with ".stem.mp4" for that format.
        library: a directory of .iss files, or a `Library`, in which to find `side`.
        stems: the stems or groups to write, by name or by whole words of it. By default, all.
        groups: the stems to sum into one output, by the name of that output.
        rate: use only the layers that fit this many kbit/s.
        mode: "wiener" uses the source model alone.
        as_mixed: write the stems as they sound in the mix, with any residual. These sum to it.
        as_delivered: give each lossy stem its own sample rate and length, not those of the mix.
        lossy: ignore a lossless layer, which needs the exact mix. So do `rate`, `mode="wiener"`,
            `as_mixed`, `groups` and the lossy formats.
        start: in seconds on the song's timeline.
        duration: in seconds. By default, to the end.
        bits: 16, 24 or "float". By default, each stem's sample format at encoding.
        format: "wav", "flac", "aiff", "mp3", "m4a", "opus" or "stem.mp4". By default, that of the
            suffix of `output`, or else "wav".
        salvage: decode the intact parts of corrupt side information.
        threads: by default, one for each core, up to 8. The result does not depend on it.
        force: replace existing outputs.
        progress: called with the events of the stage "decoding".
    """
    reporter = Reporter(progress)
    mix_path = parse_path("mix", mix)
    side_info_path = parse_optional(parse_path, "side", side)
    salvage = parse_flag("salvage", salvage)
    output_path = parse_optional(parse_path, "output", output)
    if format is not None:
        format = parse_choice("format", format, stem_outputs.FORMAT_NAMES)
    format_name = stem_outputs.select_format(output_path, format)
    options = _DecodeOptions(
        output=output_path,
        groups=stem_outputs.parse_groups(groups),
        stem_queries=parse_names("stems", stems),
        bitrate_kbps=parse_optional(parse_positive_number, "rate", rate),
        is_wiener=parse_choice("mode", mode, get_args(Mode)) == "wiener",
        as_mixed=parse_flag("as_mixed", as_mixed) or format_name == stem_outputs.STEMS_FILE_FORMAT,
        as_delivered=parse_flag("as_delivered", as_delivered),
        uses_lossy_layers=parse_flag("lossy", lossy),
        start_seconds=parse_seconds("start", start),
        duration_seconds=parse_optional(parse_seconds, "duration", duration),
        sample_format=parse_bits(bits),
        format_name=format_name,
        is_format_explicit=format is not None,
        threads=parse_threads(threads),
        force=parse_flag("force", force),
    )
    with ExitStack() as stack:
        with suggest_salvage():
            decoder_input, input_mix, alignment = stack.enter_context(
                open_matched_input(mix_path, side_info_path, library, reporter, salvage)
            )
        with prefix_errors_with_path(decoder_input.side_info_path):
            if (archive := decoder_input.side_info.archive) and options.allows_lossless_layer:
                if archive.is_intact:
                    return _decode_exact_files(
                        decoder_input, alignment, input_mix, options, reporter
                    )
                reporter.warn("the lossless layer is corrupt, so the stems are the lossy ones")
            elif archive and not options.uses_lossy_layers:
                reporter.note("these options use the lossy layers, not the lossless one")
            return _decode_to_files(
                decoder_input, alignment, input_mix.sample_format, options, reporter
            )


def _prepare_output_paths(
    decoder_input: DecoderInput, names: Sequence[str], options: _DecodeOptions
) -> dict[str, Path]:
    paths = stem_outputs.build_output_paths(
        decoder_input.mix_path, options.output, names, options.format_name
    )
    input_paths = [decoder_input.mix_path, decoder_input.side_info_path]
    implicit_types = stem_outputs.get_implicit_types(paths, options.output)
    check_outputs(dict.fromkeys(paths.values()), input_paths, options.force, implicit_types)
    return paths


def _decode_exact_files(
    decoder_input: DecoderInput,
    alignment: MixAlignment,
    mix: AudioFile,
    options: _DecodeOptions,
    reporter: Reporter,
) -> DecodeResult:
    side_info = decoder_input.side_info
    header = parse_archive_header(side_info)
    start, stop = parse_sample_range(
        options.start_seconds, options.duration_seconds, side_info.length, side_info.sample_rate
    )
    span, groups = range(start, stop), stem_outputs.build_groups(side_info, {}, as_mixed=False)
    stem_names = stem_outputs.select_outputs(groups, options.stem_queries)
    sources = {track.name: side_info.stems[track.stem_index].name for track in header.tracks}
    indices = [index for index, name in enumerate(sources.values()) if name in stem_names]
    tracks = [header.tracks[index] for index in indices]
    paths = _prepare_output_paths(decoder_input, [track.name for track in tracks], options)
    if not is_archive_mix(side_info, header, mix):
        raise WrongMixError(
            f"{describe_input(mix.path)}: is not the exact mix, which the lossless layer needs; "
            "use the original in any lossless format, or `lossy=True` for the lossy stems"
        )
    formats, tags = {}, {}
    for track in tracks:
        formats[track.name], tags[track.name] = delivered.describe_exact_output(
            side_info, track, span, options.format_name, options.sample_format, reporter
        )
        if options.sample_format not in (None, track.sample_format):
            reporter.warn(f"{track.name}: is converted by `bits`, so it is not as delivered")
        for warning in list_layout_warnings(formats[track.name]):
            reporter.warn(warning)
    advance = reporter.start_stage("decoding", duration=len(span) / side_info.sample_rate)
    blocks = delivered.decode_exact_blocks(side_info, header, mix, indices, span, options.threads)
    clipping = write_tracks(blocks, paths, formats, tags, advance)
    reporter.report_overs(clipping)
    return DecodeResult(
        stems=tuple(DecodedStem(name, path, (sources[name],)) for name, path in paths.items()),
        side_info_path=decoder_input.side_info_path,
        sample_rate=side_info.sample_rate,
        start=start,
        length=len(span),
        layer_count=0,
        is_lossless=True,
        alignment=AlignmentInfo.from_alignment(alignment),
        corrupt_segments=(),
        clipped_sample_counts=dict(clipping.clipped),
        moved_sample_counts={},
        warnings=reporter.warnings,
    )


def _decode_to_files(
    decoder_input: DecoderInput,
    alignment: MixAlignment,
    mix_sample_format: SampleFormat,
    options: _DecodeOptions,
    reporter: Reporter,
) -> DecodeResult:
    side_info = select_layers(decoder_input.side_info, options.bitrate_kbps)
    start, stop = parse_sample_range(
        options.start_seconds, options.duration_seconds, side_info.length, side_info.sample_rate
    )
    if options.is_stems_file:
        groups = stem_outputs.build_tracks(side_info, options.groups, reporter)
    else:
        groups = stem_outputs.build_groups(side_info, options.groups, options.as_mixed)
    names = stem_outputs.select_outputs(groups, options.stem_queries)
    paths = _prepare_output_paths(decoder_input, names, options)
    formats, tags = delivered.describe_lossy_outputs(
        side_info,
        groups,
        _build_audio_formats(side_info, groups, stop - start, mix_sample_format, options),
        range(start, stop),
        options.as_mixed,
        options.as_delivered,
    )
    is_converted = any(
        (audio_format.sample_rate, audio_format.length) != (side_info.sample_rate, stop - start)
        for audio_format in formats.values()
    )
    for warning in {item: None for name in names for item in list_layout_warnings(formats[name])}:
        reporter.warn(warning)
    source_names = [source for name in names for source in groups[name]]
    report_coding_losses(
        decoder_input.side_info,
        side_info,
        source_names,
        options.is_wiener,
        options.as_mixed,
        reporter,
    )
    report_missing_audio(decoder_input, alignment, start, stop, reporter)

    # Integer outputs that must null against the mix are quantised jointly, which needs every stem.
    is_joint = (
        not is_converted
        and (options.as_mixed or not side_info.mixing)
        and any(audio_format.sample_format != "float" for audio_format in formats.values())
    )
    preroll = min(start, MASKING_WINDOW) if is_joint else 0
    blocks = decode_song(
        side_info,
        alignment.aligned_mix,
        start=start - preroll,
        stop=stop,
        wiener=options.is_wiener,
        as_mixed=options.as_mixed,
        names=None if is_joint else source_names,
        threads=options.threads,
    )
    channel_counts = {name: audio_format.channel_count for name, audio_format in formats.items()}
    sums = sum_groups(blocks, groups if is_joint else {n: groups[n] for n in names}, channel_counts)
    mix_tags = _read_mix_tags(decoder_input) if options.is_lossy else Tags({})
    advance = reporter.start_stage("decoding", duration=(stop - start) / side_info.sample_rate)
    if options.is_stems_file:
        with open_atomic_outputs([paths[names[0]]]) as (file,):
            tracks = _track_progress(sums, stop - start, advance)
            stems_file.write_stems_file(
                file, tracks, names, side_info.sample_rate, mix_tags, options.threads
            )
        clipping = ClippingStats()
    else:
        for name in names if mix_tags else ():
            # A player lists these stems beside the song, so they get titles of their own.
            fields = {**tags[name].fields, **mix_tags.fields}
            tags[name] = build_stem_tags(replace(mix_tags, fields=fields), name)
        if is_converted:
            converted = resample_blocks(sums, side_info.sample_rate, {n: formats[n] for n in names})
            clipping = write_tracks(converted, paths, formats, tags, advance)
        else:
            reference = alignment.aligned_mix if is_joint else None
            clipping = write_stems(sums, paths, formats, reference, start, advance, preroll, tags)
    reporter.report_overs(clipping)
    return DecodeResult(
        stems=tuple(DecodedStem(name, path, groups[name]) for name, path in paths.items()),
        side_info_path=decoder_input.side_info_path,
        sample_rate=side_info.sample_rate,
        start=start,
        length=stop - start,
        layer_count=0 if options.is_wiener else len(side_info.payload.layers),
        is_lossless=False,
        alignment=AlignmentInfo.from_alignment(alignment),
        corrupt_segments=tuple(describe_corrupt_segments(side_info)),
        clipped_sample_counts=dict(clipping.clipped),
        moved_sample_counts=dict(clipping.moved),
        warnings=reporter.warnings,
    )


def _read_mix_tags(decoder_input: DecoderInput) -> Tags:
    mix_path = decoder_input.mix_path
    title = "Untitled" if is_stream(mix_path) else mix_path.stem.removesuffix(".stem")
    return add_default_title(read_tags(decoder_input.mix_file, mix_path), title)


def _track_progress(
    blocks: Iterable[dict[str, Float32Array]], length: int, advance: Progress
) -> Iterator[dict[str, Float32Array]]:
    sample_count = 0
    for block in blocks:
        yield block
        sample_count += next(iter(block.values())).shape[1]
        advance(sample_count / length)


def _build_audio_formats(
    side_info: SideInfo,
    groups: Groups,
    length: int,
    mix_sample_format: SampleFormat,
    options: _DecodeOptions,
) -> dict[str, AudioFormat]:
    """Return the format of every one of `groups`, whether or not it is written."""
    if options.is_stems_file:
        channel_count = stems_file.CHANNEL_COUNT
        return dict.fromkeys(
            groups, AudioFormat("aac", side_info.sample_rate, channel_count, length, "float")
        )
    sample_formats = {stem.name: stem.sample_format for stem in side_info.stems}
    # The residual completes the sum, so it needs the finest precision of the mix and the stems.
    residual_format = select_finest_format([mix_sample_format, *sample_formats.values()])
    if options.format_name == "flac" and options.is_format_explicit and residual_format != "16":
        residual_format = "24"
    mix_layout, *stem_layouts = parse_channel_layouts(side_info)
    mix_channels = side_info.channel_count, mix_layout
    channels_by_stem = {
        stem.name: (stem.channel_count, layout)
        for stem, layout in zip(side_info.stems, stem_layouts, strict=True)
    }
    formats = {}
    for name, members in groups.items():
        channel_count, layout = (
            mix_channels if options.as_mixed else max(channels_by_stem[item] for item in members)
        )
        source_format = select_finest_format(
            sample_formats.get(item, residual_format) for item in members
        )
        formats[name] = AudioFormat(
            stem_outputs.CODEC_NAMES[options.format_name],
            side_info.sample_rate,
            channel_count,
            length,
            "float" if options.is_lossy else options.sample_format or source_format,
            "decoded",
            layout,
        )
    return formats
