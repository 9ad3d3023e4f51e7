"""Detects truncated files by their declared length. FFmpeg reads them without an error."""

import os
from dataclasses import dataclass
from typing import BinaryIO

import av
from av.audio.stream import AudioStream

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding import ogg
from isscodec.audio.reading.audio_file import PcmLayout

# The sizes that ffmpeg, sox, flac and arecord declare when they stream audio of unknown length.
PLACEHOLDER_SIZES = (0x7F000000, 0x7FFFF000, 0x80000000, 2**32, 2**63, 2**64)
PLACEHOLDER_TOLERANCE_BYTES = 128  # some round it to whole frames, or subtract a header size
EBML_ID_BYTES = 4
LOSSY_TOLERANCE_SECONDS = 0.1  # tuned: a declared length may include codec delay and padding
APE_SEARCH_BYTES = 160  # derived: an APE footer of 32 bytes, then an ID3v1 tag of 128


def read_declared_data_bytes(file: BinaryIO, container_name: str, layout: PcmLayout) -> int | None:
    """Return the declared size of the PCM data, or None if the header has a placeholder."""

    def read_integer(position: int, width: int, byte_order: str) -> int:
        file.seek(position)
        return int.from_bytes(file.read(width), "big" if byte_order == ">" else "little")

    if container_name == "aiff":
        size = _read_aiff_data_bytes(file, layout.offset)
    elif container_name == "caf":
        size = read_integer(layout.offset - 12, 8, ">") - 4  # minus the edit count
    elif container_name == "w64":
        size = read_integer(layout.offset - 8, 8, "<") - 24  # minus the chunk header
    else:
        file.seek(0)
        magic = file.read(4)
        if magic in (b"RF64", b"BW64"):
            size = read_integer(28, 8, "<")  # in the ds64 chunk
        else:
            size = read_integer(layout.offset - 4, 4, ">" if magic == b"RIFX" else "<")
    return None if _is_placeholder_size(size) else size


def _is_placeholder_size(size: int) -> bool:
    return size <= 0 or any(
        abs(size - placeholder) < PLACEHOLDER_TOLERANCE_BYTES for placeholder in PLACEHOLDER_SIZES
    )


def _read_aiff_data_bytes(file: BinaryIO, offset: int) -> int:
    """Return the SSND chunk's size, minus the fields and padding before the samples at `offset`."""
    file.seek(0)
    header = file.read(offset)
    body_offset = header.rfind(b"SSND") + 8
    return int.from_bytes(header[body_offset - 4 : body_offset], "big") - (offset - body_offset)


def is_trailer(packet: bytes) -> bool:
    """Return whether `packet` is a trailing tag or padding, which FFmpeg demuxes as audio."""
    return packet.startswith((b"APETAGEX", b"LYRICSBEGIN", b"TAG")) or not any(packet)


@dataclass
class DecodedSpan:
    """The number of samples decoded from a stream, and the timestamps that they span."""

    sample_count: int = 0
    start_seconds: float = 0
    end_seconds: float = 0

    def add_frame(self, frame: av.AudioFrame) -> None:
        seconds = self.end_seconds if frame.time is None else frame.time
        if not self.sample_count:
            self.start_seconds = seconds
        self.end_seconds = seconds + frame.samples / frame.sample_rate
        self.sample_count += frame.samples


def is_truncated(file: BinaryIO, stream: AudioStream, decoded_span: DecodedSpan) -> bool:
    """Return whether a compressed stream ends before its declared length, or has a gap.

    ADTS, and MP3 without a LAME header, declare no length and so are never reported.
    """
    container_name = stream.container.format.name
    if container_name == "ogg":
        return not ogg.is_complete(ByteRangeReader(file))
    if container_name == "wav":
        file.seek(4)
        size = int.from_bytes(file.read(4), "little")
        return (
            not _is_placeholder_size(size) and file.seek(0, os.SEEK_END) < size + 7
        )  # header of 8, minus 1 pad byte
    has_lame_header = bool(stream.start_time)
    if container_name == "aac" or (container_name == "mp3" and not has_lame_header):
        return False
    if container_name == "mp3" and b"APETAGEX" in _read_tail(file, APE_SEARCH_BYTES):
        return False  # the final tag is present, and FFmpeg may count a large one as audio
    container_seconds = (stream.container.duration or 0) / av.time_base  # type: ignore[attr-defined]
    if container_name.startswith("matroska"):
        # The container's duration includes any start offset, and the other streams.
        if _is_matroska_truncated(file):
            return True
        declared_end = container_seconds if len(stream.container.streams) == 1 else 0
        expected_seconds = max(declared_end, decoded_span.end_seconds) - decoded_span.start_seconds
    elif stream.duration and stream.time_base:
        expected_seconds = float(stream.duration * stream.time_base)
    else:
        expected_seconds = container_seconds
    tolerance_seconds = 0 if container_name in ("flac", "wv") else LOSSY_TOLERANCE_SECONDS
    sample_rate = stream.codec_context.sample_rate
    return decoded_span.sample_count < round((expected_seconds - tolerance_seconds) * sample_rate)


def _is_matroska_truncated(file: BinaryIO) -> bool:
    """Return whether the file ends inside its Segment, the element after the EBML header."""
    position = 0
    for _ in ("EBML", "Segment"):
        file.seek(position + EBML_ID_BYTES)
        field = file.read(8)
        width = 9 - field[0].bit_length()
        unknown_size = (1 << 7 * width) - 1
        size = int.from_bytes(field[:width], "big") & unknown_size
        if size == unknown_size:
            return False
        position += EBML_ID_BYTES + width + size
    return file.seek(0, os.SEEK_END) < position


def _read_tail(file: BinaryIO, size: int) -> bytes:
    file.seek(max(0, file.seek(0, os.SEEK_END) - size))
    return file.read()
