"""A marker in an audio file that identifies it as an unmodified output of this program.

The marker is the text `isscodec TYPE crc32=XXXXXXXX` in a metadata field. The checksum covers
every byte of the file except its own digits, so any edit of the samples or the tags invalidates it.
"""

import os
import re
import zlib
from typing import BinaryIO, Literal

from isscodec.arguments import PathArgument
from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.bitstream.chunks import SIGNATURE

OutputType = Literal["side", "sum", "decoded", "separated"]
"""Side information, the sum of a song's stems, a decoded stem or a separated stem."""

CHECKSUM_DIGITS = 8
SEARCH_BYTES = 4096  # the writers put the marker this close to the file's start or end


def format_marker(output_type: OutputType, checksum: int = 0) -> str:
    return f"isscodec {output_type} crc32={checksum:0{CHECKSUM_DIGITS}x}"


def _find_checksum_offset(reader: ByteRangeReader, output_type: OutputType) -> int | None:
    prefix = re.escape(format_marker(output_type)[:-CHECKSUM_DIGITS].encode())
    for start in (0, max(0, reader.byte_count - SEARCH_BYTES)):
        if match := re.search(prefix, reader.peek(start, SEARCH_BYTES)):
            return start + match.end()
    return None


def _compute_checksum(reader: ByteRangeReader, checksum_offset: int) -> bytes:
    checksum = 0
    for start, stop in (
        (0, checksum_offset),
        (checksum_offset + CHECKSUM_DIGITS, reader.byte_count),
    ):
        for block in reader.read_blocks(start, stop):
            checksum = zlib.crc32(block, checksum)
    return b"%0*x" % (CHECKSUM_DIGITS, checksum)


def finalise_marker(file: BinaryIO, output_type: OutputType) -> None:
    """Write the checksum into a complete, seekable file that has `format_marker(output_type)`."""
    reader = ByteRangeReader(file)
    offset = _find_checksum_offset(reader, output_type)
    assert offset is not None, "the muxer did not write the marker"
    checksum = _compute_checksum(reader, offset)
    file.seek(offset)
    file.write(checksum)


def is_unmodified_output(path: PathArgument, output_type: OutputType) -> bool:
    """Whether `path` is a regular file that this program wrote as `output_type`, byte for byte.

    Side information is recognised by its signature alone, because no other program edits it.
    """
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            reader = ByteRangeReader(file)
            if output_type == "side":
                return reader.peek(0, len(SIGNATURE)) == SIGNATURE
            offset = _find_checksum_offset(reader, output_type)
            if offset is None:
                return False
            return reader.peek(offset, CHECKSUM_DIGITS) == _compute_checksum(reader, offset)
    except OSError:
        return False
