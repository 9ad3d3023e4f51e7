"""Ogg Vorbis and Opus: side information is a base64 comment.

Embedding changes only the sequence numbers and checksums of the audio pages.
"""

import base64
import struct
import zlib
from collections.abc import Iterator
from itertools import accumulate, pairwise
from typing import BinaryIO, NamedTuple

import construct as c

from isscodec.audio.byte_ranges import COPY_BYTES, ByteRangeReader, ContainerError

COMMENT_NAME = "ISS_SIDE_INFORMATION"
PAGE_HEADER = struct.Struct("<5sBqIIIB")
CAPTURE_PATTERN = b"OggS\0"
CHECKSUM_OFFSET = 22
OPUS_MAPPING_FAMILY_OFFSET = 18
CONTINUED, LAST_PAGE = 1, 4  # page flags
MAX_LACING_VALUE = 255  # a smaller value ends a packet
MAX_SEGMENT_COUNT = 255  # per page
# By the first packet's prefix: the comment packet's prefix, and the number of later header packets.
CODEC_HEADERS = {b"\x01vorbis": (b"\x03vorbis", 2), b"OpusHead": (b"OpusTags", 1)}
_BIT_REVERSAL = bytes(int(f"{byte:08b}"[::-1], 2) for byte in range(256))
_STRING = c.Prefixed(c.Int32ul, c.GreedyBytes)
COMMENT_HEADER = c.Struct(
    "vendor" / _STRING, "comments" / c.PrefixedArray(c.Int32ul, _STRING), "rest" / c.GreedyBytes
)


class Page(NamedTuple):
    flags: int
    granule: int
    serial: int
    sequence_number: int
    lacing: bytes
    body: bytes

    @property
    def byte_count(self) -> int:
        return PAGE_HEADER.size + len(self.lacing) + len(self.body)

    def to_bytes(self) -> bytes:
        page = (
            PAGE_HEADER.pack(CAPTURE_PATTERN, *self[:4], 0, len(self.lacing))
            + self.lacing
            + self.body
        )
        # Ogg's CRC-32 is zlib's with reversed bit order, and no initial or final inversion.
        reversed_crc = zlib.crc32(page.translate(_BIT_REVERSAL), 0xFFFFFFFF) ^ 0xFFFFFFFF
        checksum = reversed_crc.to_bytes(4, "big").translate(_BIT_REVERSAL)
        return page[:CHECKSUM_OFFSET] + checksum + page[CHECKSUM_OFFSET + 4 :]


class Headers(NamedTuple):
    first_page: Page
    comment_prefix: bytes
    comments: c.Container
    setup_packets: list[bytes]
    last_page: Page
    """The last page that holds a header packet."""
    audio_offset: int


def _read_page(file: ByteRangeReader, start: int) -> Page:
    capture_pattern, flags, granule, serial, sequence_number, _, segment_count = PAGE_HEADER.unpack(
        file.read(start, PAGE_HEADER.size)
    )
    if capture_pattern != CAPTURE_PATTERN:
        raise ContainerError(f"has a corrupt Ogg page at byte {start}")
    lacing = file.read(start + PAGE_HEADER.size, segment_count)
    body = file.read(start + PAGE_HEADER.size + segment_count, sum(lacing))
    return Page(flags, granule, serial, sequence_number, lacing, body)


def matches_format(file: ByteRangeReader) -> bool:
    packet_prefix = file.peek(PAGE_HEADER.size + 1, 8)
    return file.peek(0, 5) == CAPTURE_PATTERN and packet_prefix.startswith(tuple(CODEC_HEADERS))


def is_complete(file: ByteRangeReader) -> bool:
    """Return whether every page has a valid checksum, and the last one ends a stream."""
    position, ends_stream = max(file.peek(0, COPY_BYTES).find(CAPTURE_PATTERN), 0), False
    while file.peek(position, len(CAPTURE_PATTERN)) == CAPTURE_PATTERN:
        try:
            page = _read_page(file, position)
        except ContainerError:
            return False
        if page.to_bytes() != file.read(position, page.byte_count):
            return False
        position, ends_stream = position + page.byte_count, bool(page.flags & LAST_PAGE)
    return ends_stream


def _read_headers(file: ByteRangeReader) -> Headers:
    first_page = page = _read_page(file, 0)
    prefix, packet_count = CODEC_HEADERS[
        b"OpusHead" if first_page.body.startswith(b"Opus") else b"\x01vorbis"
    ]
    position, packets = first_page.byte_count, [bytearray()]
    while len(packets) <= packet_count:
        page = _read_page(file, position)
        if page.serial != first_page.serial:
            raise ContainerError("contains more than one Ogg stream")
        for start, stop in pairwise(accumulate(page.lacing, initial=0)):
            packets[-1] += page.body[start:stop]
            if stop - start < MAX_LACING_VALUE:
                packets.append(bytearray())
        position += page.byte_count
    if packets[packet_count:] != [b""] or not packets[0].startswith(prefix):
        raise ContainerError("has Ogg header packets in an invalid order")
    try:
        comments = COMMENT_HEADER.parse(packets[0][len(prefix) :])
    except c.ConstructError:
        raise ContainerError("has a corrupt Ogg comment header") from None
    return Headers(
        first_page, prefix, comments, list(map(bytes, packets[1:packet_count])), page, position
    )


def _is_side_info_comment(comment: bytes) -> bool:
    return comment[: len(COMMENT_NAME) + 1].upper() == f"{COMMENT_NAME}=".encode()


def read_comments(file: ByteRangeReader) -> list[bytes]:
    return list(_read_headers(file).comments.comments)


def extract_side_info(file: ByteRangeReader) -> bytes:
    comment = next(filter(_is_side_info_comment, read_comments(file)), b"")
    try:
        return base64.b64decode(comment[len(COMMENT_NAME) + 1 :])
    except ValueError:
        raise ContainerError("has embedded side information that is not valid base64") from None


def _split_into_pages(packets: list[bytes], first_page: Page) -> Iterator[Page]:
    """Yield the pages that hold the header `packets` and follow `first_page`."""
    lacing = b"".join(
        bytes(
            [MAX_LACING_VALUE] * (len(packet) // MAX_LACING_VALUE)
            + [len(packet) % MAX_LACING_VALUE]
        )
        for packet in packets
    )
    data, position = b"".join(packets), 0
    for sequence_number, start in enumerate(
        range(0, len(lacing), MAX_SEGMENT_COUNT), first_page.sequence_number + 1
    ):
        page_lacing = lacing[start : start + MAX_SEGMENT_COUNT]
        flags = CONTINUED if start and lacing[start - 1] == MAX_LACING_VALUE else 0
        granule = 0 if min(page_lacing) < MAX_LACING_VALUE else -1  # -1: no packet ends here
        yield Page(
            flags,
            granule,
            first_page.serial,
            sequence_number,
            page_lacing,
            data[position : position + sum(page_lacing)],
        )
        position += sum(page_lacing)


def set_opus_mapping_table(file: BinaryIO, table: bytes) -> None:
    """Change the header of an Opus file from mapping family 255 to family 1, in place."""
    page = _read_page(ByteRangeReader(file), 0)
    body = bytearray(page.body)
    body[OPUS_MAPPING_FAMILY_OFFSET], body[-len(table) :] = 1, table
    file.seek(0)
    file.write(page._replace(body=bytes(body)).to_bytes())


def replace_side_info(file: ByteRangeReader, side_info_bytes: bytes) -> Iterator[bytes]:
    comments = [comment for comment in read_comments(file) if not _is_side_info_comment(comment)]
    if side_info_bytes:
        comments.append(f"{COMMENT_NAME}=".encode() + base64.b64encode(side_info_bytes))
    return replace_comments(file, comments)


def replace_comments(file: ByteRangeReader, new_comments: list[bytes]) -> Iterator[bytes]:
    """Yield the file's bytes, with `new_comments` in the comment header."""
    first_page, prefix, comments, setup_packets, last_page, position = _read_headers(file)
    comments.comments = new_comments
    pages = [
        first_page,
        *_split_into_pages([prefix + COMMENT_HEADER.build(comments), *setup_packets], first_page),
    ]
    yield from (page.to_bytes() for page in pages)
    sequence_offset = pages[-1].sequence_number - last_page.sequence_number
    while not last_page.flags & LAST_PAGE and position < file.byte_count:
        last_page = _read_page(file, position)
        yield last_page._replace(
            sequence_number=(last_page.sequence_number + sequence_offset) % 2**32
        ).to_bytes()
        position += last_page.byte_count
    yield from file.read_blocks(position)
