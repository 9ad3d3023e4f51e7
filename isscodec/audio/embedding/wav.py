"""WAV and RF64: side information is a chunk before the data chunk.

That position also works for a streamed file, whose data chunk has an unknown size. A tag editor
may move the chunk, so it is read from any position.
"""

import struct
from collections.abc import Iterator

from isscodec.audio.byte_ranges import MAX_CHUNK_COUNT, ByteRangeReader, ContainerError

CHUNK_ID = b"issc"
CHUNK_HEADER = struct.Struct("<4sI")
FIRST_CHUNK_OFFSET = 12


def matches_format(file: ByteRangeReader) -> bool:
    return file.peek(0, 4) in (b"RIFF", b"RF64", b"BW64") and file.peek(8, 4) == b"WAVE"


def iterate_chunks(
    file: ByteRangeReader, byte_order: str = "<", position: int = FIRST_CHUNK_OFFSET
) -> Iterator[tuple[bytes, int, int]]:
    """Yield each chunk's identifier, offset and body size. `byte_order` is `>` for AIFF."""
    for _ in range(MAX_CHUNK_COUNT):
        if position + CHUNK_HEADER.size > file.byte_count:
            return
        chunk_id, body_bytes = struct.unpack(
            f"{byte_order}4sI", file.read(position, CHUNK_HEADER.size)
        )
        yield chunk_id, position, body_bytes
        if chunk_id == b"data" and not body_bytes:  # unknown size: samples fill the rest
            return
        position += CHUNK_HEADER.size + body_bytes + body_bytes % 2


def build_chunk(byte_order: str, chunk_id: bytes, body: bytes) -> bytes:
    """Return a RIFF (`<`) or AIFF (`>`) chunk, padded to an even size."""
    return struct.pack(f"{byte_order}4sI", chunk_id, len(body)) + body + bytes(len(body) % 2)


def extract_side_info(file: ByteRangeReader) -> bytes:
    for chunk_id, start, body_bytes in iterate_chunks(file):
        if chunk_id == CHUNK_ID:
            return file.read(start + CHUNK_HEADER.size, body_bytes)
    return b""


def _find_replaced_range(file: ByteRangeReader) -> tuple[int, int]:
    """Return the byte range of the side-information chunk, or an empty one before `data`."""
    chunks = list(iterate_chunks(file))
    for chunk_id, start, body_bytes in chunks:
        if chunk_id == CHUNK_ID:
            return start, start + CHUNK_HEADER.size + body_bytes + body_bytes % 2
    for chunk_id, start, _ in chunks:
        if chunk_id == b"data":
            return start, start
    raise ContainerError("has no WAV data chunk")


def replace_side_info(file: ByteRangeReader, side_info_bytes: bytes) -> Iterator[bytes]:
    start, stop = _find_replaced_range(file)
    chunk = build_chunk("<", CHUNK_ID, side_info_bytes) if side_info_bytes else b""
    # The file's size is in the RIFF header, or in the ds64 chunk of RF64.
    size_offset, size_width = (4, 4) if file.peek(0, 4) == b"RIFF" else (20, 8)
    riff_bytes = int.from_bytes(file.read(size_offset, size_width), "little")
    if stop - start < riff_bytes <= file.byte_count:  # otherwise it is a placeholder
        riff_bytes += len(chunk) - (stop - start)
    if riff_bytes >= 256**size_width:
        raise ContainerError("would exceed the WAV size limit of 4 GiB")
    yield file.read(0, size_offset) + riff_bytes.to_bytes(size_width, "little")
    yield from file.read_blocks(size_offset + size_width, start)
    yield chunk
    yield from file.read_blocks(stop)
