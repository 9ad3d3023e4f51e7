"""The byte ranges of a tagged elementary stream that hold audio.

FFmpeg passes tags inside or after MP3, ADTS and WavPack data to the decoder as audio, and takes the
first file's header to describe a whole concatenation. Each range is therefore decoded on its own.
"""

import io
import mmap
import re
from collections.abc import Iterator
from typing import BinaryIO

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding.id3 import read_tag_size

ID3V1_BYTES = 128
APE_HEADER_BYTES = 32
APE_IS_HEADER = 1 << 29
# Of a Xing header in its frame: after the frame header, an optional CRC and MP3's side information.
XING_OFFSETS = (13, 15, 21, 23, 36, 38)
# Each pattern is long enough not to occur in compressed audio by chance.
_ID3V2 = re.compile(rb"ID3[\2-\4]\0[\0-\xf0][\0-\x7f]{4}(?:[A-Z0-9]{3}|\0\0\0)")
_ID3V1 = re.compile(rb"TAG[^\1-\x1f]{94}.{31}(?=\xff[\xe0-\xff]|ID3)", re.DOTALL)
_APE = re.compile(rb"APETAGEX(?:\xe8\x03|\xd0\x07)\0\0(.{4}).{4}(.{4})", re.DOTALL)
_LYRICS3 = re.compile(rb"LYRICSBEGIN(?:(?!LYRICS)[^\0])*LYRICS(?:200|END)")
_XING = [re.compile(name + rb"\0\0\0[\1-\x0f]") for name in (b"Xing", b"Info")]
_FRAME_SYNC = re.compile(rb"\xff[\xe0-\xff]")


class FileRange(io.RawIOBase):
    """Bytes `start..stop` of `file` as a read-only file."""

    def __init__(self, file: BinaryIO, start: int, stop: int) -> None:
        self._file, self._start, self._size, self._position = file, start, stop - start, 0

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(0, offset + (0, self._position, self._size)[whence])
        return self._position

    def read(self, size: int = -1) -> bytes:
        available = max(0, self._size - self._position)
        self._file.seek(self._start + self._position)
        data = self._file.read(available if size < 0 else min(size, available))
        self._position += len(data)
        return data


def _find_separators(data: mmap.mmap, reader: ByteRangeReader) -> Iterator[tuple[int, int]]:
    """Yield the byte range of each tag, and an empty range before each Xing frame."""
    for match in _ID3V2.finditer(data):
        yield match.start(), match.start() + read_tag_size(reader, match.start())
    for match in _APE.finditer(data):
        size, flags = (int.from_bytes(field, "little") for field in match.groups())
        stop = match.start() + APE_HEADER_BYTES
        yield (match.start(), stop + size) if flags & APE_IS_HEADER else (stop - size, stop)
    for pattern in (_ID3V1, _LYRICS3):
        yield from (match.span() for match in pattern.finditer(data))
    for pattern in _XING:
        for match in pattern.finditer(data):
            for start in (match.start() - offset for offset in XING_OFFSETS):
                if _FRAME_SYNC.match(data, start) and not any(data[start + 6 : match.start()]):
                    yield start, start


def _exclude_id3v1(reader: ByteRangeReader, start: int, stop: int) -> int:
    """Return the end of the range `start..stop` without a final ID3v1 tag."""
    has_tag = stop - start >= ID3V1_BYTES and reader.peek(stop - ID3V1_BYTES, 3) == b"TAG"
    return stop - ID3V1_BYTES if has_tag else stop


def find_audio_ranges(file: BinaryIO, container_name: str) -> list[tuple[int, int]]:
    """Return a byte range for each concatenated file; none if the container delimits its audio."""
    if container_name not in ("mp3", "aac", "wv"):
        return []
    reader = ByteRangeReader(file)
    end = _exclude_id3v1(reader, 0, reader.byte_count)
    if container_name == "wv":
        return [(0, end)]
    ranges, start = [], 0
    with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data:
        for tag_start, tag_stop in [*sorted(_find_separators(data, reader)), (end, end)]:
            if tag_start < start:  # inside the previous tag
                continue
            stop = _exclude_id3v1(reader, start, tag_start)
            if sync := _FRAME_SYNC.search(data, start, stop):
                ranges.append((sync.start(), stop))
            start = tag_stop
    return ranges
