"""The metadata of a stem's file in the form that side information stores it."""

import os
import struct
from pathlib import Path

import construct as c

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding import wav
from isscodec.audio.inputs import open_seekable, translate_read_errors
from isscodec.audio.tags.fields import Cover, Tags
from isscodec.audio.tags.read import read_tags
from isscodec.bitstream.chunks import Varint, make_corruption_error

TIME_REFERENCE_KEY = "time_reference"  # FFmpeg's name, in BWF and in other formats' tags
MAX_TIME_REFERENCE = 2**64 - 1
# EBU Tech 3285: five text fields, the time reference, the version and 254 more bytes.
_BEXT = struct.Struct("<338xQH254x")
BEXT_VERSION = 1
# The writer makes these anew, or they are padding.
STRUCTURAL_CHUNK_IDS = {b"fmt ", b"fact", b"data", b"ds64", b"JUNK", b"PAD ", b"FLLR", wav.CHUNK_ID}
RF64_UNKNOWN_SIZE = 0xFFFFFFFF
RF64_DATA_SIZE_OFFSET = 28

_TEXT = c.PascalString(Varint, "utf8")
_COVER = c.Sequence(_TEXT, c.Prefixed(Varint, c.GreedyBytes), c.Byte, c.Int32ul, c.Int32ul)
_TAGS = c.Sequence(
    c.PrefixedArray(Varint, c.Sequence(_TEXT, _TEXT)), c.PrefixedArray(c.Flag, _COVER), c.Terminated
)


def read_path_tags(path: Path) -> Tags:
    """Return no tags for a pipe, which cannot be read twice."""
    if not os.path.isfile(path):
        return Tags({})
    with open_seekable(path) as file:
        return read_tags(file, path)


def get_time_reference(tags: Tags) -> int | None:
    for name, (value, *_) in tags.fields.items():
        if name.lower() == TIME_REFERENCE_KEY and value.isdecimal() and len(value) <= 20:
            return int(value) if int(value) <= MAX_TIME_REFERENCE else None
    return None


def build_bext_chunk(time_reference: int) -> bytes:
    body = _BEXT.pack(min(time_reference, MAX_TIME_REFERENCE), BEXT_VERSION)
    return wav.build_chunk("<", b"bext", body)


def read_wav_chunks(path: Path) -> bytes:
    """Return all complete metadata chunks of a WAV file, in order; empty for other inputs."""
    if not os.path.isfile(path):
        return b""
    with open_seekable(path) as file, translate_read_errors(path):
        reader = ByteRangeReader(file)
        if not wav.matches_format(reader):
            return b""
        chunks = list(wav.iterate_chunks(reader))
        chunk_id, start, body_bytes = chunks[-1]
        if (chunk_id, body_bytes) == (b"data", RF64_UNKNOWN_SIZE) and chunks[0][0] == b"ds64":
            body_bytes = int.from_bytes(reader.peek(RF64_DATA_SIZE_OFFSET, 8), "little")
            position = start + wav.CHUNK_HEADER.size + body_bytes + body_bytes % 2
            chunks += wav.iterate_chunks(reader, position=position)
        return b"".join(
            wav.build_chunk("<", chunk_id, reader.read(start + wav.CHUNK_HEADER.size, body_bytes))
            for chunk_id, start, body_bytes in chunks
            if chunk_id not in STRUCTURAL_CHUNK_IDS
            and any(chunk_id)
            and start + wav.CHUNK_HEADER.size + body_bytes <= reader.byte_count
        )


def pack_tags(tags: Tags) -> bytes:
    pairs = [(name, value) for name, values in tags.fields.items() for value in values]
    covers = [list(vars(tags.cover).values())] if tags.cover else []
    return _TAGS.build([pairs, covers, None]) if tags else b""


def parse_tags(data: bytes) -> Tags:
    try:
        pairs, covers, _ = _TAGS.parse(data) if data else ([], [], None)
    except (c.ConstructError, UnicodeError):
        raise make_corruption_error("the tags of a stem cannot be parsed") from None
    fields: dict[str, list[str]] = {}
    for name, value in pairs:
        fields.setdefault(name, []).append(value)
    return Tags(fields, Cover(*covers[0]) if covers else None)
