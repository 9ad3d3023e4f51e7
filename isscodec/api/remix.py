"""`remix_file`: a mix and its side information to one file with stems muted, scaled or panned."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from isscodec.api.library import Library
from isscodec.api.matching import (
    AlignmentInfo,
    open_matched_input,
    report_missing_audio,
    select_layers,
)
from isscodec.api.reporting import ProgressCallback, Reporter, replace_non_finite
from isscodec.arguments import (
    PathArgument,
    parse_bits,
    parse_flag,
    parse_named_numbers,
    parse_names,
    parse_optional,
    parse_path,
    parse_positive_number,
    parse_sample_range,
    parse_seconds,
    parse_threads,
)
from isscodec.audio.decoder_input import DecoderInput
from isscodec.audio.embedding.side_info import get_sidecar_path, prefix_errors_with_path
from isscodec.audio.inputs import is_stream
from isscodec.audio.outputs import check_outputs, open_atomic_outputs
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.tags.fields import Tags
from isscodec.audio.tags.read import read_tags
from isscodec.audio.writing.encoders import list_layout_warnings
from isscodec.audio.writing.files import write_audio
from isscodec.audio.writing.formats import OUTPUT_CODECS, AudioFormat, get_format_name
from isscodec.audio.writing.quantisation import FULL_SCALE
from isscodec.bitstream.side_info import SampleFormat
from isscodec.decoder.degradation import describe_missing_layers
from isscodec.decoder.song import list_output_names
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Progress
from isscodec.errors import UsageError
from isscodec.fingerprint.alignment import MixAlignment
from isscodec.remix.rendering import RemixRenderer
from isscodec.remix.selection import select_stems
from isscodec.remix.settings import RemixSettings

SILENCE_PEAK_DB = -80  # dBFS; derived: 3 LSB at 16 bits, so that dither counts as silence
MIN_REPORTED_EXCESS_DB = 0.01  # derived: the least value that two decimals do not show as zero


@dataclass(frozen=True)
class RemixResult:
    path: Path
    side_info_path: Path
    """The file that was used, which is the mix if the side information is embedded."""
    sample_rate: int
    """Of the input mix, in Hz. `start` and `length` are in its samples."""
    start: int
    length: int
    changed_stems: tuple[str, ...]
    muted_stems: tuple[str, ...]
    """Those silenced by `mute`, `solo` or `karaoke`."""
    peak_db: float | None
    """The sample peak in dBFS before limiting, or None for digital silence."""
    is_limited: bool
    """Whether the limiter reduced any peak."""
    alignment: AlignmentInfo
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """Return what `iss-remix --json` prints."""
        return replace_non_finite(
            {
                "file": str(self.path),
                "side": str(self.side_info_path),
                "sample_rate": self.sample_rate,
                "start": self.start,
                "length": self.length,
                "changed": list(self.changed_stems),
                "peak_db": self.peak_db,
                "limited": self.is_limited,
            }
        )


@dataclass(frozen=True)
class _RemixOptions:
    """The validated arguments of `remix_file`."""

    output: Path
    format_name: str
    settings: RemixSettings
    karaoke: bool
    bitrate_kbps: float | None
    start_seconds: float
    duration_seconds: float | None
    sample_format: SampleFormat | None
    threads: int | None


def remix_file(
    mix: PathArgument,
    side: PathArgument | None = None,
    *,
    output: PathArgument,
    library: PathArgument | Library | None = None,
    mute: Sequence[str] = (),
    solo: Sequence[str] = (),
    gain_db: Mapping[str, float] | None = None,
    pan: Mapping[str, float] | None = None,
    karaoke: bool = False,
    rate: float | None = None,
    start: float = 0.0,
    duration: float | None = None,
    bits: int | str | None = None,
    threads: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> RemixResult:
    """Write `mix` with some stems changed, keeping its timeline, level, sample rate and tags.

    A stem is named in any letter case, or by whole words of its name.

    Args:
        mix: the mix or a copy of it, which may be lossy, shifted, rescaled or resampled.
        side: the .iss file. By default, the one beside `mix`, or else the embedded one.
        output: a .wav, .flac, .aiff, .mp3, .m4a, .ogg or .opus file, or a pipe for WAV.
        library: a directory of .iss files, or a `Library`, in which to find `side`.
        mute: the stems to remove.
        solo: the stems to keep, if any; all others are removed.
        gain_db: a gain for each named stem, at most 60.
        pan: a position for each named stem: -1 is left, 0 as mixed, 1 right.
        karaoke: mute the voices that are not in `gain_db`.
        rate: use only the layers that fit this many kbit/s.
        start: in seconds on the timeline of `mix`.
        duration: in seconds. By default, to the end.
        bits: 16, 24 or "float". By default, that of `mix`, or the finest that the format holds.
        threads: by default, one for each core, up to 8. The result does not depend on it.
        force: replace an existing output.
        progress: called with the events of the stage "remixing".
    """
    reporter = Reporter(progress)
    mix_path, output_path = parse_path("mix", mix), parse_path("output", output)
    side_info_path = parse_optional(parse_path, "side", side)
    force = parse_flag("force", force)
    options = _RemixOptions(
        output=output_path,
        format_name="wav" if is_stream(output_path) else get_format_name(output_path),
        settings=RemixSettings(
            parse_names("mute", mute),
            parse_names("solo", solo),
            parse_named_numbers("gain_db", gain_db),
            parse_named_numbers("pan", pan),
        ),
        karaoke=parse_flag("karaoke", karaoke),
        bitrate_kbps=parse_optional(parse_positive_number, "rate", rate),
        start_seconds=parse_seconds("start", start),
        duration_seconds=parse_optional(parse_seconds, "duration", duration),
        sample_format=parse_bits(bits),
        threads=parse_threads(threads),
    )
    # The first check precedes reading the mix; the second knows which side information is used.
    check_outputs([output_path], [mix_path, side_info_path or get_sidecar_path(mix_path)], force)
    with open_matched_input(mix_path, side_info_path, library, reporter) as matched_input:
        decoder_input, input_mix, alignment = matched_input
        check_outputs([output_path], [decoder_input.side_info_path], force)
        tags = None if is_stream(output_path) else read_tags(decoder_input.mix_file, mix_path)
        with prefix_errors_with_path(decoder_input.side_info_path):
            return _remix_to_file(decoder_input, input_mix, alignment, tags, options, reporter)


def _remix_to_file(
    decoder_input: DecoderInput,
    input_mix: AudioFile,
    alignment: MixAlignment,
    tags: Tags | None,
    options: _RemixOptions,
    reporter: Reporter,
) -> RemixResult:
    side_info = select_layers(decoder_input.side_info, options.bitrate_kbps)
    selection = select_stems(side_info, options.settings, options.karaoke)
    matrices = selection.settings.build_difference_matrices(
        list_output_names(side_info, as_mixed=True), side_info.channel_count
    )
    start, stop = parse_sample_range(
        options.start_seconds, options.duration_seconds, input_mix.length, input_mix.sample_rate
    )
    audio_format = _build_audio_format(input_mix, stop - start, options)

    for warning in (*selection.warnings, *list_layout_warnings(audio_format)):
        reporter.warn(warning)
    if options.karaoke:
        reporter.note(f"muting: {', '.join(selection.muted_names) or 'nothing'}")
        reporter.note(f"keeping: {', '.join(selection.audible_names)}")
    for warning in describe_missing_layers(decoder_input.side_info, side_info) if matrices else ():
        reporter.warn(warning)
    # Audio that is missing at one end of the input mix affects only a remix that reaches that end.
    song_start = 0 if start == 0 else side_info.length
    song_stop = side_info.length if stop == input_mix.length else 0
    report_missing_audio(decoder_input, alignment, song_start, song_stop, reporter)

    alignment = replace(alignment, side_info=side_info)
    renderer = RemixRenderer(alignment, matrices, start, stop, options.threads)
    ceiling = _get_limiter_ceiling(audio_format)
    advance = reporter.start_stage("remixing", duration=(stop - start) / input_mix.sample_rate)
    with open_atomic_outputs([options.output]) as (file,):
        blocks = _track_progress(renderer.render_blocks(ceiling), stop - start, advance)
        write_audio(file, blocks, audio_format, tags)
        peak = max(renderer.max_sample / (ceiling or 1), -renderer.min_sample)
        if matrices and peak < 10 ** (SILENCE_PEAK_DB / 20):
            message = f"the remaining stems are silent (peak under {SILENCE_PEAK_DB} dBFS)"
            if stop - start == input_mix.length:
                raise UsageError(f"{message}; keep other stems")
            reporter.warn(f"{message} in this excerpt")

    is_limited = ceiling is not None and peak > 1
    if is_limited or (matrices and peak > 1):
        reporter.warn(_describe_peak(peak, is_limited))
    return RemixResult(
        path=options.output,
        side_info_path=decoder_input.side_info_path,
        sample_rate=input_mix.sample_rate,
        start=start,
        length=stop - start,
        changed_stems=tuple(matrices),
        muted_stems=tuple(selection.muted_names),
        peak_db=20 * math.log10(peak) if peak else None,
        is_limited=is_limited,
        alignment=AlignmentInfo.from_alignment(alignment),
        warnings=reporter.warnings,
    )


def _build_audio_format(input_mix: AudioFile, length: int, options: _RemixOptions) -> AudioFormat:
    supported_formats = OUTPUT_CODECS[options.format_name].sample_formats
    sample_format = options.sample_format
    if sample_format and sample_format not in supported_formats:
        raise UsageError(
            f"{options.format_name} cannot hold `bits={sample_format!r}`; omit it, or write .wav"
        )
    if not supported_formats:  # a lossy encoder takes floats
        sample_format = "float"
    elif sample_format is None:
        is_supported = input_mix.sample_format in supported_formats
        sample_format = input_mix.sample_format if is_supported else supported_formats[-1]
    return AudioFormat(
        options.format_name,
        input_mix.sample_rate,
        input_mix.channel_count,
        length,
        sample_format,
        channel_layout=input_mix.channel_layout,
    )


def _get_limiter_ceiling(audio_format: AudioFormat) -> float | None:
    """Return the largest sample value of the output, or None for floating-point PCM."""
    if audio_format.sample_format != "float":
        return 1 - 1 / FULL_SCALE[audio_format.sample_format]
    is_lossy = not audio_format.codec.sample_formats
    return 1.0 if is_lossy else None


def _track_progress(
    blocks: Iterator[Float32Array], length: int, advance: Progress
) -> Iterator[Float32Array]:
    sample_count = 0
    for block in blocks:
        yield block
        sample_count += block.shape[1]
        advance(sample_count / length)


def _describe_peak(peak: float, is_limited: bool) -> str:
    excess_db = max(20 * math.log10(peak), MIN_REPORTED_EXCESS_DB)
    prefix = f"the remix peaks {excess_db:.2f} dB over full scale"
    if is_limited:
        return f"{prefix}, so those peaks were limited; WAV with `bits='float'` keeps them"
    return f"{prefix} and will clip on playback; `bits=24` limits the peaks"
