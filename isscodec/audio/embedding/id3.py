"""MP3: side information is a GEOB (general encapsulated object) frame in the ID3v2 tag.

FFmpeg would copy a PRIV frame into transcoded files, but does not copy GEOB.
"""

from collections.abc import Iterator
from typing import NamedTuple

from isscodec.audio.byte_ranges import MAX_CHUNK_COUNT, ByteRangeReader, ContainerError

HEADER_BYTES = 10
UNSYNCHRONISED, EXTENDED, FOOTER = 0x80, 0x40, 0x10  # flags of the tag header
NEW_TAG_VERSION = 3  # ID3v2.3 has the widest player support
MIME_TYPE = b"application/x-iss\0"
# The fields of a GEOB frame: text encoding (Latin-1), MIME type, empty file name, description.
OBJECT_HEADER = b"\0" + MIME_TYPE + b"\0isscodec\0"
FRAME_UNSYNCHRONISED, FRAME_HAS_LENGTH = 2, 1  # frame flags of ID3v2.4
OPAQUE_FRAME_FLAGS = {2: 0, 3: 0xC0, 4: 0x0C}  # by version: compression and encryption


class Id3Tag(NamedTuple):
    version: int
    flags: int
    frames: bytes
    """The serialised frames, followed by any padding."""


def _parse_syncsafe(field: bytes) -> int:
    """Parse a big-endian integer with 7 bits in each byte."""
    return sum((byte & 0x7F) << 7 * index for index, byte in enumerate(reversed(field)))


def pack_size(size: int, field_bytes: int, bits_per_byte: int) -> bytes:
    """Return `size` as a big-endian field. `bits_per_byte` is 7 for a syncsafe integer."""
    if size >> bits_per_byte * field_bytes:
        raise ContainerError(f"cannot store {size} bytes in an ID3 tag")
    return bytes(
        size >> bits_per_byte * index & (1 << bits_per_byte) - 1
        for index in reversed(range(field_bytes))
    )


def read_tag_size(file: ByteRangeReader, start: int = 0) -> int:
    """Return the size in bytes of the ID3v2 tag at offset `start`, or 0 if there is none."""
    header = file.peek(start, HEADER_BYTES)
    if len(header) < HEADER_BYTES or not header.startswith(b"ID3"):
        return 0
    has_footer = header[3] == 4 and header[5] & FOOTER
    return HEADER_BYTES * (2 if has_footer else 1) + _parse_syncsafe(header[6:])


def matches_format(file: ByteRangeReader) -> bool:
    start = read_tag_size(file)
    frame_header = int.from_bytes(file.peek(start, 2), "big")
    if frame_header >> 5 == 0x7FF:  # the 11 sync bits
        return bool(frame_header & 0b110)  # layer bits of 0 mean ADTS
    return start > 0  # padding often extends past the tag's declared size


def _read_tag(file: ByteRangeReader, start: int = 0) -> Id3Tag:
    """Parse the tag at `start`. An extended header is dropped: edits invalidate its CRC."""
    if not read_tag_size(file, start):
        return Id3Tag(NEW_TAG_VERSION, 0, b"")
    header = file.read(start, HEADER_BYTES)
    version, flags = header[3], header[5]
    if version not in (2, 3, 4) or (version == 2 and flags & EXTENDED):
        raise ContainerError(f"has an unsupported ID3v2.{version} tag")
    frames = file.read(start + HEADER_BYTES, _parse_syncsafe(header[6:]))
    if flags & UNSYNCHRONISED and version < 4:
        frames, flags = frames.replace(b"\xff\0", b"\xff"), flags & ~UNSYNCHRONISED
    if flags & EXTENDED:
        size = (
            _parse_syncsafe(frames[:4]) if version == 4 else 4 + int.from_bytes(frames[:4], "big")
        )
        frames = frames[size:]
    return Id3Tag(version, flags & ~EXTENDED & ~FOOTER, frames)


def _get_frame_format(tag: Id3Tag) -> tuple[bytes, int, int]:
    """Return the GEOB identifier, the bits per size byte and the number of flag bytes.

    A frame's size field has as many bytes as its identifier.
    """
    return {2: (b"GEO", 8, 0), 3: (b"GEOB", 8, 2), 4: (b"GEOB", 7, 2)}[tag.version]


def _extract_object_data(body: bytes) -> bytes:
    """Return the side information in a GEOB `body`; empty if it has another MIME type.

    A tag editor may have converted the frame's strings to UTF-16 (encodings 1 and 2).
    """
    if not body.startswith(MIME_TYPE, 1):
        return b""
    position, terminator = 1 + len(MIME_TYPE), b"\0\0" if body[0] in (1, 2) else b"\0"
    for _ in ("file name", "description"):
        while position < len(body) and not body.startswith(terminator, position):
            position += len(terminator)
        position += len(terminator)
    return body[position:]


def _iterate_frames(tag: Id3Tag) -> Iterator[tuple[bytes, int, int, bytes]]:
    """Yield the identifier, start, stop and body of each uncompressed, unencrypted frame."""
    object_frame_id, bits_per_byte, flag_bytes = _get_frame_format(tag)
    field_bytes, start = len(object_frame_id), 0
    for _ in range(MAX_CHUNK_COUNT):
        body_start = start + 2 * field_bytes + flag_bytes
        if body_start > len(tag.frames) or not tag.frames[start]:
            break
        field = tag.frames[start + field_bytes : start + 2 * field_bytes]
        stop = body_start + (
            _parse_syncsafe(field) if bits_per_byte == 7 else int.from_bytes(field, "big")
        )
        body, flags = tag.frames[body_start:stop], tag.frames[body_start - 1]
        if tag.version == 4:
            if tag.flags & UNSYNCHRONISED or flags & FRAME_UNSYNCHRONISED:
                body = body.replace(b"\xff\0", b"\xff")
            body = body[4:] if flags & FRAME_HAS_LENGTH else body
        if not flags & OPAQUE_FRAME_FLAGS[tag.version]:
            yield tag.frames[start : start + field_bytes], start, stop, body
        start = stop


def read_frames(file: ByteRangeReader, tag_offset: int) -> list[tuple[bytes, bytes]]:
    """Return the identifier and body of each frame of the tag at `tag_offset`."""
    frames = _iterate_frames(_read_tag(file, tag_offset))
    return [(frame_id, body) for frame_id, _, _, body in frames]


def _find_side_info_frame(tag: Id3Tag) -> tuple[int, int, bytes]:
    """Return the frame's range in `tag.frames` and its side information; empty if absent."""
    for frame_id, start, stop, body in _iterate_frames(tag):
        if frame_id == _get_frame_format(tag)[0] and (
            side_info_bytes := _extract_object_data(body)
        ):
            return start, stop, side_info_bytes
    return 0, 0, b""


def extract_side_info(file: ByteRangeReader) -> bytes:
    return _find_side_info_frame(_read_tag(file))[2]


def _build_side_info_frame(tag: Id3Tag, side_info_bytes: bytes) -> bytes:
    object_frame_id, bits_per_byte, flag_bytes = _get_frame_format(tag)
    body, flags = OBJECT_HEADER + side_info_bytes, bytes(flag_bytes)
    if tag.flags & UNSYNCHRONISED:
        body, flags = body.replace(b"\xff", b"\xff\0"), bytes([0, FRAME_UNSYNCHRONISED])
    return (
        object_frame_id + pack_size(len(body), len(object_frame_id), bits_per_byte) + flags + body
    )


def replace_side_info(file: ByteRangeReader, side_info_bytes: bytes) -> Iterator[bytes]:
    tag = _read_tag(file)
    start, stop, _ = _find_side_info_frame(tag)
    frames = (
        tag.frames[:start]
        + (_build_side_info_frame(tag, side_info_bytes) if side_info_bytes else b"")
        + tag.frames[stop:]
    )
    if frames:
        yield b"ID3" + bytes([tag.version, 0, tag.flags]) + pack_size(len(frames), 4, 7) + frames
    yield from file.read_blocks(read_tag_size(file))
