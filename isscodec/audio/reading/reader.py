"""Opens audio files. PyAV detects the format from the content.

Uncompressed PCM is read in place. Any other codec is decoded once into a temporary file, since
seeking in compressed audio is slow and not sample-accurate.
"""

import os
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack
from itertools import chain
from pathlib import Path
from typing import BinaryIO, cast

import av
from av.audio.stream import AudioStream
from av.container import InputContainer

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import (
    describe_input,
    open_seekable,
    open_unbuffered_view,
    translate_read_errors,
)
from isscodec.audio.reading import truncation
from isscodec.audio.reading.audio_file import AudioFile, PcmLayout
from isscodec.audio.reading.audio_ranges import FileRange, find_audio_ranges
from isscodec.bitstream.channel_layouts import compute_layout
from isscodec.bitstream.side_info import (
    MAX_CHANNELS,
    MAX_LENGTH,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    SampleFormat,
)
from isscodec.errors import InputError
from isscodec.text import format_time

__all__ = ["AudioFile", "NotAudioError", "decode_track", "open_audio", "open_container"]

PCM_CONTAINERS = ("wav", "w64", "aiff", "caf")
# The demuxer allowlist. It excludes playlists, which would make FFmpeg open other files and URLs.
CONTAINERS = (*PCM_CONTAINERS, "flac", "mp3", "aac", "mov", "ogg", "matroska", "wv")
# By FFmpeg's codec name: the `dtype` and `sample_bytes` of a `PcmLayout`.
PCM_CODECS = {
    f"pcm_{sample_type}{bits}{order}": (f"{order_prefix}{dtype}", bits // 8)
    for sample_type, bits, dtype in [
        ("s", 16, "i2"),
        ("s", 24, "i4"),
        ("s", 32, "i4"),
        ("f", 32, "f4"),
        ("f", 64, "f8"),
    ]
    for order, order_prefix in [("le", "<"), ("be", ">")]
}
# By sample format: FFmpeg's packed format, and the `dtype` and `sample_bytes` of a `PcmLayout`.
INTERLEAVED_FORMATS = {
    "16": ("s16", "=i2", 2),
    "24": ("s32", "=i4", 4),
    "32": ("s32", "=i4", 4),
    "float": ("flt", "=f4", 4),
}
LOSSLESS_CODEC_PREFIXES = ("pcm_", "flac", "alac", "wavpack", "tta")
DECODED_FRAME_LENGTH = 1 << 16  # tuned: long frames amortise the cost of each Python call


class NotAudioError(InputError):
    """The file is not in a supported audio format."""


def open_audio(path: PathArgument) -> AudioFile:
    """Open the first audio track of a file, a pipe or `-`. In a Stems file, that is the mix."""
    with open_seekable(path) as file:
        return decode_track(file, path)


def open_container(file: BinaryIO, path: PathArgument) -> InputContainer:
    """Open FFmpeg's demuxer on a seekable `file`, which must have an audio track."""
    if not file.seek(0, os.SEEK_END):
        raise NotAudioError(f"{describe_input(path)}: is empty; check the program that wrote it")
    view = open_unbuffered_view(file)  # has no name, so FFmpeg ignores the suffix
    view.seek(0)
    # Without a limit, FFmpeg spends 20 ms on each 16-bit WAV looking for a hidden DTS stream.
    options = {"format_whitelist": ",".join(CONTAINERS), "max_probe_packets": "1"}
    try:
        container = av.open(view, "r", container_options=options)
    except (av.FFmpegError, OSError) as error:
        raise NotAudioError(
            f"{describe_input(path)}: is not audio, or is truncated or corrupt; "
            "use a complete WAV, AIFF, CAF, FLAC, MP3, M4A, Ogg or Opus file"
        ) from error
    if not container.streams.audio or container.streams.audio[0].codec_context is None:
        container.close()
        raise NotAudioError(
            f"{describe_input(path)}: has no audio stream that can be decoded; convert it"
        )
    return container


def decode_track(file: BinaryIO, path: PathArgument, track_index: int = 0) -> AudioFile:
    """Open one audio track of a seekable `file`. The result stays valid after `file` is closed."""
    with translate_read_errors(path), open_container(file, path) as container:
        stream = container.streams.audio[track_index]
        codec = stream.codec_context
        try:
            _check_format(path, codec.channels, codec.sample_rate)
            is_pcm = container.format.name in PCM_CONTAINERS and codec.name in PCM_CODECS
            open_stream = _open_pcm_in_place if is_pcm else _decode_to_temporary_file
            return open_stream(file, Path(path), container, stream)
        except (av.FFmpegError, ValueError) as error:
            raise InputError(
                f"{describe_input(path)}: is truncated or corrupt; copy or export it again"
            ) from error


def _open_pcm_in_place(
    file: BinaryIO, path: Path, container: InputContainer, stream: AudioStream
) -> AudioFile:
    codec = stream.codec_context
    first_packet = next(container.demux(stream))
    if not first_packet.size or first_packet.pos is None:
        raise _create_no_samples_error(path)
    layout = PcmLayout(first_packet.pos, codec.channels, *PCM_CODECS[codec.name])
    with ExitStack() as on_failure:
        pcm_file = on_failure.enter_context(open(os.dup(file.fileno()), "rb", buffering=0))
        available_bytes = pcm_file.seek(0, os.SEEK_END) - layout.offset
        declared_bytes = (
            truncation.read_declared_data_bytes(pcm_file, container.format.name, layout)
            or available_bytes
        )
        length = min(available_bytes, declared_bytes) // layout.frame_bytes
        if available_bytes < declared_bytes:
            raise _create_truncation_error(path, length / codec.sample_rate)
        _check_length(path, length)
        on_failure.pop_all()
    channel_layout = _get_channel_layout(codec.layout)
    return AudioFile(
        path,
        pcm_file,
        layout,
        length,
        codec.sample_rate,
        _get_sample_format(stream),
        channel_layout,
    )


def _get_channel_layout(layout: av.AudioLayout) -> int:
    return compute_layout([channel.name for channel in layout.channels])


def _open_ranges(
    file: BinaryIO, stream: AudioStream, ranges: list[tuple[int, int]]
) -> Iterator[tuple[BinaryIO, AudioStream]]:
    """Yield the file and audio stream of each byte range, or of `file` if `ranges` is empty."""
    if not ranges:
        yield file, stream
    for start, stop in ranges:
        range_file = cast(BinaryIO, FileRange(file, start, stop))
        try:
            container = av.open(range_file, "r", stream.container.format.name)
        except av.InvalidDataError:  # no two consecutive frames, as in a partly overwritten tag
            continue
        with container:
            yield range_file, container.streams.audio[0]


def _decode_to_temporary_file(
    file: BinaryIO, path: Path, container: InputContainer, stream: AudioStream
) -> AudioFile:
    sample_format = _get_sample_format(stream)
    interleaved_format, dtype, sample_bytes = INTERLEAVED_FORMATS[sample_format]
    codec_name = stream.codec_context.name
    length, common_layout, common_sample_rate = 0, None, None
    with ExitStack() as on_failure, open_unbuffered_view(file) as source:
        pcm_file = on_failure.enter_context(tempfile.TemporaryFile())
        ranges = find_audio_ranges(source, container.format.name)
        if len(ranges) > 1:  # convert concatenated files to the highest rate and channel count
            for _, range_stream in _open_ranges(source, stream, ranges):
                codec = range_stream.codec_context
                common_sample_rate = max(common_sample_rate or 0, codec.sample_rate)
                if common_layout is None or codec.channels > common_layout.nb_channels:
                    common_layout = codec.layout
        for range_file, range_stream in _open_ranges(source, stream, ranges):
            interleaver = av.AudioResampler(
                interleaved_format,
                common_layout,
                common_sample_rate,
                frame_size=DECODED_FRAME_LENGTH,
            )
            decoded_span = truncation.DecodedSpan()
            for decoded_frame in chain(_decode_frames(range_stream, decoded_span), [None]):
                for frame in interleaver.resample(decoded_frame):
                    frame_layout, sample_rate = frame.layout, frame.sample_rate
                    layout = PcmLayout(0, frame_layout.nb_channels, dtype, sample_bytes)
                    pcm_file.write(
                        memoryview(frame.planes[0])[: frame.samples * layout.frame_bytes]
                    )
                    length += frame.samples
                    _check_length(path, length)
            if length and truncation.is_truncated(range_file, range_stream, decoded_span):
                raise _create_truncation_error(path, length / sample_rate)
        if not length:
            raise _create_no_samples_error(path)
        pcm_file.flush()
        on_failure.pop_all()
    return AudioFile(
        path,
        pcm_file,
        layout,
        length,
        sample_rate,
        sample_format,
        _get_channel_layout(frame_layout),
        is_lossless=codec_name.startswith(LOSSLESS_CODEC_PREFIXES),
    )


def _decode_frames(
    stream: AudioStream, decoded_span: truncation.DecodedSpan
) -> Iterator[av.AudioFrame]:
    container = cast(InputContainer, stream.container)
    packets = container.demux(stream)
    for packet in packets:
        try:
            frames = stream.decode(packet)
        except av.InvalidDataError:
            if truncation.is_trailer(bytes(packet)):
                return
            # An MP3 may end in a partial frame. Its declared length is checked separately.
            if container.format.name == "mp3" and not any(
                later_packet.size for later_packet in packets
            ):
                return
            raise
        for frame in frames:
            decoded_span.add_frame(frame)
            yield frame


def _get_sample_format(stream: AudioStream) -> SampleFormat:
    """Return the output format that preserves the stream's samples: float for a lossy codec."""
    codec = stream.codec_context
    header = codec.extradata or b""
    if codec.format is None:
        raise ValueError("the first frames could not be decoded")
    if codec.format.name.startswith(("flt", "dbl")):
        return "float"
    if codec.format.bits <= 16:
        return "16"
    if codec.name == "flac":
        bits = (int.from_bytes(header[12:14], "big") >> 4 & 31) + 1  # from STREAMINFO
    else:
        bits = 32 if codec.name.startswith("pcm_s32") else 24
    return "32" if bits > 24 else "24"


def _check_format(path: PathArgument, channel_count: int, sample_rate: int) -> None:
    if not channel_count or not sample_rate:
        raise NotAudioError(f"{describe_input(path)}: is not audio, or is corrupt; export it again")
    if channel_count > MAX_CHANNELS:
        raise InputError(
            f"{describe_input(path)}: has {channel_count} channels, "
            f"which exceeds the maximum of {MAX_CHANNELS}; split it"
        )
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise InputError(
            f"{describe_input(path)}: its sample rate of {sample_rate} Hz is outside "
            f"{MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz; resample it"
        )


def _check_length(path: Path, length: int) -> None:
    if not length:
        raise _create_no_samples_error(path)
    if length > MAX_LENGTH:
        raise InputError(f"{describe_input(path)}: is longer than {MAX_LENGTH:,} samples; split it")


def _create_no_samples_error(path: Path) -> InputError:
    return InputError(f"{describe_input(path)}: has a header but no samples; export it again")


def _create_truncation_error(path: Path, seconds: float) -> InputError:
    return InputError(
        f"{describe_input(path)}: is truncated after {format_time(seconds)}; "
        "copy or export it again"
    )
