"""Framing: a preamble, a chunk directory, and the chunk bodies, each with a CRC-32.

Chunk sizes are in the directory, so that a corrupt chunk does not prevent locating the next one.
"""

import zlib
from collections.abc import Sequence
from typing import Any, BinaryIO, NamedTuple

import construct as c

from isscodec.errors import DamagedError, UsageError, VersionError

# Part of the format.
SIGNATURE = b"\x89ISS"
CHECKSUM_BYTES = 4
MAX_DIRECTORY_BYTES = 2**19
MAX_FILE_BYTES = 2**31
MAX_VARINT_BYTES = 5

VERSION = 1
"""The format version of new files. Never use 2: a conformance vector has it as a newer version."""
READABLE_VERSIONS = frozenset({1})
"""Every version that has been released stays in this set."""

DirectoryEntry = tuple[bytes, int]
"""A chunk's type, and the byte count of its body."""


class _Varint(c.Construct):
    """Unsigned LEB128 of at most `MAX_VARINT_BYTES`. `construct.VarInt` has no length limit."""

    def _parse(self, stream: BinaryIO, context: Any, path: str) -> int:
        value = 0
        for index in range(MAX_VARINT_BYTES):
            byte = c.stream_read(stream, 1, path)[0]
            value |= (byte & 0x7F) << 7 * index
            if byte < 0x80:
                return value
        raise c.IntegerError(f"varint exceeds {MAX_VARINT_BYTES} bytes", path=path)

    def _build(self, value: int, stream: BinaryIO, context: Any, path: str) -> int:
        return c.VarInt._build(value, stream, context, path)


Varint = _Varint()

# All versions share this preamble, so a newer file can be distinguished from a corrupt one.
_PREAMBLE = c.Struct(
    c.Const(SIGNATURE),
    "version" / c.Byte,
    "directory_bytes" / Varint,
    "directory_start" / c.Tell,
)
_DIRECTORY = c.FocusedSeq(
    "entries",
    "entries" / c.PrefixedArray(Varint, c.Sequence(c.Bytes(1), Varint)),
    c.Terminated,
)


class Chunk(NamedTuple):
    chunk_type: bytes
    body: bytes | None
    """None if the chunk is truncated or fails its checksum."""
    byte_count: int
    """Of the body, according to the directory."""

    @property
    def is_required(self) -> bool:
        """Whether a decoder that does not know `chunk_type` must reject the file."""
        return not self.chunk_type.islower()


def make_corruption_error(cause: str) -> DamagedError:
    return DamagedError(f"the side information is corrupt: {cause}; get a fresh copy")


def make_version_error(cause: str) -> VersionError:
    return VersionError(f"the side information is from a newer version: {cause}; update isscodec")


def _compute_checksum(data: bytes) -> bytes:
    return c.Int32ul.build(zlib.crc32(data))


def _read_verified(data: bytes, start: int, byte_count: int) -> bytes | None:
    """Return `byte_count` bytes from `start`, or None unless their checksum follows them."""
    stop = start + byte_count
    body = data[start:stop]
    return body if data[stop : stop + CHECKSUM_BYTES] == _compute_checksum(body) else None


def _pack_directory(entries: Sequence[DirectoryEntry], version: int) -> bytes:
    """Return the preamble and the directory, without their checksum."""
    directory = _DIRECTORY.build(entries)
    if len(directory) > MAX_DIRECTORY_BYTES:
        raise UsageError("too many segments and layers for one file; use fewer rates")
    return _PREAMBLE.build({"version": version, "directory_bytes": len(directory)}) + directory


def compute_file_size(entries: Sequence[DirectoryEntry]) -> int:
    """Return the byte count of a file with the directory `entries`."""
    sizes = [len(_pack_directory(entries, VERSION)), *(byte_count for _, byte_count in entries)]
    return sum(sizes) + CHECKSUM_BYTES * len(sizes)


def write_chunks(chunks: Sequence[tuple[bytes, bytes]], version: int = VERSION) -> bytes:
    """Return the file that holds the (chunk type, body) pairs `chunks`."""
    entries = [(chunk_type, len(body)) for chunk_type, body in chunks]
    if compute_file_size(entries) > MAX_FILE_BYTES:
        raise UsageError("the side information would be over 2 GiB; use a lower rate")
    sections = [_pack_directory(entries, version), *(body for _, body in chunks)]
    return b"".join(part for section in sections for part in (section, _compute_checksum(section)))


def _read_preamble(data: bytes) -> c.Container:
    """Return the preamble, after verifying the directory's checksum and then the version."""
    if not data.startswith(SIGNATURE):
        raise DamagedError("this is not side information; give the .iss file that iss-encode wrote")
    try:
        preamble = _PREAMBLE.parse(data)
    except c.ConstructError:
        raise make_corruption_error("its preamble is truncated or invalid") from None
    stop = preamble.directory_start + preamble.directory_bytes
    if preamble.directory_bytes > MAX_DIRECTORY_BYTES or _read_verified(data, 0, stop) is None:
        raise make_corruption_error("its directory is truncated or fails its checksum")
    if preamble.version == 0:
        raise make_corruption_error("there is no format 0")
    if preamble.version not in READABLE_VERSIONS:
        readable = ", ".join(map(str, sorted(READABLE_VERSIONS)))
        raise make_version_error(
            f"it has format {preamble.version} and this program reads {readable}"
        )
    return preamble


def read_version(data: bytes) -> int:
    """Return the format version of the file `data`, or raise unless it is readable."""
    return _read_preamble(data).version


def read_chunks(data: bytes) -> tuple[list[Chunk], int]:
    """Return the chunks of the file `data`, and the file size that its directory declares."""
    preamble = _read_preamble(data)
    directory_stop = preamble.directory_start + preamble.directory_bytes
    try:
        entries = _DIRECTORY.parse(data[preamble.directory_start : directory_stop])
    except c.ConstructError:
        raise make_corruption_error("its directory cannot be parsed") from None
    chunks, position = [], directory_stop + CHECKSUM_BYTES
    for chunk_type, byte_count in entries:
        chunks.append(Chunk(chunk_type, _read_verified(data, position, byte_count), byte_count))
        position += byte_count + CHECKSUM_BYTES
    if position > MAX_FILE_BYTES:
        raise make_corruption_error(f"its directory declares {position} bytes, over 2 GiB")
    return chunks, position
