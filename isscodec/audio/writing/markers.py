"""The marker of `audio.provenance` in encoded files, including those of the lossy formats."""

import os
import zlib
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import construct as c

from isscodec.audio.byte_ranges import ByteRangeReader, ContainerError
from isscodec.audio.embedding import ogg
from isscodec.audio.embedding.mp4 import build_box
from isscodec.audio.provenance import OutputType, format_marker
from isscodec.audio.tags.fields import Tags

FIELD_NAME = "isscodec"
_COMMENT_PREFIX = f"{FIELD_NAME}=".encode()


def add_marker_field(tags: Tags | None, output_type: OutputType) -> Tags:
    """For MP3. The field is first, so that it is near the file's start whatever follows it."""
    tags = tags or Tags({})
    return replace(tags, fields={FIELD_NAME: [format_marker(output_type)], **tags.fields})


def build_marker_box(output_type: OutputType) -> bytes:
    """For the end of an MP4 file."""
    return build_box(b"free", format_marker(output_type).encode())


def _build_marked_comments(file: ByteRangeReader, output_type: OutputType) -> list[bytes]:
    """An Ogg page's CRC covers the marker, so the marker's covers the file without that comment."""
    comments = [item for item in ogg.read_comments(file) if not item.startswith(_COMMENT_PREFIX)]
    checksum = 0
    for block in ogg.replace_comments(file, comments):
        checksum = zlib.crc32(block, checksum)
    return [*comments, _COMMENT_PREFIX + format_marker(output_type, checksum).encode()]


def add_ogg_marker(file: ByteRangeReader, output_type: OutputType) -> Iterator[bytes]:
    return ogg.replace_comments(file, _build_marked_comments(file, output_type))


def is_unmodified_ogg_output(path: Path, output_type: OutputType) -> bool:
    """The equivalent of `is_unmodified_output` for a file marked by `add_ogg_marker`."""
    if not os.path.isfile(path):
        return False
    try:
        with open(path, "rb") as file:
            reader = ByteRangeReader(file)
            return ogg.matches_format(reader) and (
                ogg.read_comments(reader) == _build_marked_comments(reader, output_type)
            )
    except (OSError, ContainerError, c.ConstructError):
        return False
