"""Reading the header and the fingerprint of a file without its segments, for searches."""

import io
from dataclasses import replace
from typing import BinaryIO

import construct as c

from isscodec.bitstream.chunks import (
    CHECKSUM_BYTES,
    MAX_DIRECTORY_BYTES,
    MAX_FILE_BYTES,
    Varint,
    _read_preamble,
    _read_verified,
    make_corruption_error,
)
from isscodec.bitstream.container import FINGERPRINT_CHUNK, HEADER_CHUNK
from isscodec.bitstream.header import parse_header
from isscodec.bitstream.side_info import SideInfo, find_limit_violation
from isscodec.errors import DamagedError

FIRST_READ_BYTES = 2**12  # holds the directory of an hour of audio


def read_preview(file: BinaryIO) -> SideInfo:
    """Return a `SideInfo` that has only the fields of the header, and the fingerprint if any."""
    data = file.read(FIRST_READ_BYTES)
    try:
        preamble = _read_preamble(data)
    except DamagedError:
        data += file.read(MAX_DIRECTORY_BYTES)
        preamble = _read_preamble(data)
    directory_stop = preamble.directory_start + preamble.directory_bytes
    directory = io.BytesIO(data[preamble.directory_start : directory_stop])
    position, bodies = directory_stop + CHECKSUM_BYTES, {}
    try:
        for _ in range(Varint.parse_stream(directory)):
            chunk_type, byte_count = directory.read(1), Varint.parse_stream(directory)
            if chunk_type in (HEADER_CHUNK, FINGERPRINT_CHUNK):
                file.seek(position)
                data = file.read(min(byte_count, MAX_FILE_BYTES) + CHECKSUM_BYTES)
                if (body := _read_verified(data, 0, byte_count)) is None:
                    raise make_corruption_error("a chunk is truncated or fails its checksum")
                bodies[chunk_type] = body
                if len(bodies) == 2:
                    break
            position += byte_count + CHECKSUM_BYTES
    except c.ConstructError:
        raise make_corruption_error("its directory cannot be parsed") from None
    header = parse_header(bodies.get(HEADER_CHUNK, b""))
    if violation := find_limit_violation(header):
        raise make_corruption_error(violation)
    return replace(header, fingerprint=bodies.get(FINGERPRINT_CHUNK, b""))
