"""The steps that precede every decode from files: matching the mix and selecting the layers."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from isscodec.api.library import Library, find_library_match, resolve_library
from isscodec.api.reporting import Reporter
from isscodec.arguments import PathArgument
from isscodec.audio.decoder_input import DecoderInput, open_decoder_input
from isscodec.audio.embedding.side_info import prefix_errors_with_path
from isscodec.audio.inputs import describe_input, open_seekable
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import decode_track
from isscodec.bitstream.container import describe_corrupt_segments, trim_to_bitrate
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.degradation import (
    check_song_length,
    describe_missing_audio,
    describe_missing_layers,
    describe_wiener_losses,
)
from isscodec.errors import DamagedError, UsageError, WrongMixError
from isscodec.fingerprint.alignment import MixAlignment, align_mix


@dataclass(frozen=True)
class AlignmentInfo:
    """How the input mix differs from the mix that was encoded."""

    offset: int
    """The song's start in the input mix, in samples at the song's sample rate."""
    gain: float
    """The input mix's amplitude over the encoded mix's; negative if the polarity is inverted."""
    sample_rate: int
    """Of the input mix, in Hz."""
    is_swapped: bool
    """Whether the left and right channels are exchanged."""

    @classmethod
    def from_alignment(cls, alignment: MixAlignment) -> "AlignmentInfo":
        return cls(
            int(alignment.offset),
            float(alignment.gain),
            alignment.input_sample_rate,
            bool(alignment.is_swapped),
        )

    def to_json(self) -> dict[str, float]:
        return {"offset": self.offset, "gain": self.gain, "sample_rate": self.sample_rate}


@contextmanager
def suggest_salvage() -> Iterator[None]:
    """Add a hint to a `DamagedError` that `salvage=True` would avoid."""
    try:
        yield
    except DamagedError as error:
        if error.parameter != "salvage":
            raise
        raise DamagedError(f"{error}, or decode the intact parts with `salvage=True`") from None


def _align_input(decoder_input: DecoderInput, input_mix: AudioFile) -> MixAlignment:
    side_info, side_info_path = decoder_input.side_info, decoder_input.side_info_path
    try:
        with (
            prefix_errors_with_path(side_info_path),
            prefix_errors_with_path(input_mix.path, WrongMixError),
        ):
            check_song_length(side_info, input_mix.length, input_mix.sample_rate)
            return align_mix(side_info, input_mix, input_mix.sample_rate)
    except WrongMixError as error:
        is_embedded = side_info_path == decoder_input.mix_path
        location = "embedded in the mix" if is_embedded else describe_input(side_info_path)
        raise WrongMixError(f"{error} (side information: {location})") from None


def match_side_info(
    decoder_input: DecoderInput, input_mix: AudioFile, reporter: Reporter
) -> tuple[DecoderInput, MixAlignment]:
    """Return the input whose side information matches `input_mix`, and the alignment with it.

    If a sidecar file does not match, the side information embedded in the mix is tried next.
    Raises `WrongMixError` if neither matches.
    """
    for warning in decoder_input.warnings:
        reporter.warn(warning)
    try:
        alignment = _align_input(decoder_input, input_mix)
    except WrongMixError as sidecar_error:
        embedded_input = decoder_input.open_embedded()
        if embedded_input is None:
            raise
        try:
            alignment = _align_input(embedded_input, input_mix)
        except WrongMixError:
            raise WrongMixError(
                f"{sidecar_error}; the embedded side information does not match either"
            ) from None
        reporter.warn(
            f"{decoder_input.side_info_path} does not match the mix, so the embedded side "
            "information is used"
        )
        decoder_input = embedded_input
    _report_copy(input_mix, alignment, reporter)
    return decoder_input, alignment


def _report_copy(input_mix: AudioFile, alignment: MixAlignment, reporter: Reporter) -> None:
    if not alignment.is_identity:
        reporter.note(
            f"{describe_input(input_mix.path)} is a copy of the mix: {alignment.describe()}"
        )


@contextmanager
def open_matched_input(
    mix_path: Path,
    side_info_path: Path | None,
    library: PathArgument | Library | None,
    reporter: Reporter,
    salvage: bool = False,
) -> Iterator[tuple[DecoderInput, AudioFile, MixAlignment]]:
    """Yield the verified input, its audio and their alignment. `library` replaces the sidecar."""
    if library is None:
        with (
            open_decoder_input(mix_path, side_info_path, salvage) as decoder_input,
            decoder_input.read_mix() as input_mix,
        ):
            decoder_input, alignment = match_side_info(decoder_input, input_mix, reporter)
            yield decoder_input, input_mix, alignment
        return
    if side_info_path is not None:
        raise UsageError("`library` finds the side information, so omit `side`")
    with open_seekable(mix_path) as file:
        library = resolve_library(library)
        with decode_track(file, mix_path) as input_mix:
            path, data, side_info, alignment = find_library_match(
                library, input_mix, reporter, salvage
            )
            _report_copy(input_mix, alignment, reporter)
            yield DecoderInput(mix_path, file, path, data, side_info), input_mix, alignment


def select_layers(side_info: SideInfo, bitrate_kbps: float | None) -> SideInfo:
    """Return `side_info` with the layers that fit `bitrate_kbps`, or with all if that is None."""
    return side_info if bitrate_kbps is None else trim_to_bitrate(side_info, bitrate_kbps)


def report_coding_losses(
    complete: SideInfo,
    trimmed: SideInfo,
    names: Collection[str],
    is_wiener: bool,
    as_mixed: bool,
    reporter: Reporter,
) -> None:
    """Warn of corrupt segments, and of what the stems `names` lose when no layer is decoded."""
    warnings = describe_corrupt_segments(trimmed)
    if not is_wiener:
        warnings += describe_missing_layers(complete, trimmed)
    if (is_wiener or not trimmed.payload.layers) and not as_mixed:
        warnings += describe_wiener_losses(trimmed, names)
    for warning in warnings:
        reporter.warn(warning)


def report_missing_audio(
    decoder_input: DecoderInput, alignment: MixAlignment, start: int, stop: int, reporter: Reporter
) -> None:
    """Warn if the input mix lacks audio within the song's samples `start..stop`."""
    mix_name = describe_input(decoder_input.mix_path)
    for line in describe_missing_audio(alignment, start, stop):
        reporter.warn(f"{mix_name} {line}, so the output is incomplete there")
