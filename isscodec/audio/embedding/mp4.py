"""M4A: side information is a `uuid` box at the end of the file, so no sample offset changes."""

import struct
from collections.abc import Iterator
from typing import NamedTuple
from uuid import UUID

from isscodec.audio.byte_ranges import ByteRangeReader, ContainerError

BOX_UUID = UUID("b7c1e0a4-52d3-4f6b-9a1e-697373636463").bytes
BOX_HEADER = struct.Struct(">I4s")
VERSION_AND_FLAGS = bytes(4)  # the start of the body of a full box, such as `meta`


class Box(NamedTuple):
    """An MP4 box's type, and the file offsets of its header, body and end."""

    box_type: bytes
    start: int
    body_start: int
    stop: int

    @property
    def children_start(self) -> int:
        return self.body_start + (len(VERSION_AND_FLAGS) if self.box_type == b"meta" else 0)


def matches_format(file: ByteRangeReader) -> bool:
    return file.peek(4, 4) == b"ftyp"


def iterate_boxes(file: ByteRangeReader, start: int, stop: int) -> Iterator[Box]:
    while start + BOX_HEADER.size <= stop:
        box_bytes, box_type = BOX_HEADER.unpack(file.read(start, BOX_HEADER.size))
        body_start = start + BOX_HEADER.size
        if box_bytes == 1:  # a 64-bit size follows the type
            box_bytes, body_start = int.from_bytes(file.read(body_start, 8), "big"), body_start + 8
        box_stop = start + box_bytes if box_bytes else stop
        if not body_start <= box_stop <= stop:
            raise ContainerError("is truncated, or ends with data that is not an MP4 box")
        yield Box(box_type, start, body_start, box_stop)
        start = box_stop


def find_box(file: ByteRangeReader, *box_types: bytes) -> Box | None:
    """Return the box at the path `box_types`, outermost first, or None if it is absent."""
    box, start, stop = None, 0, file.byte_count
    for box_type in box_types:
        children = iterate_boxes(file, start, stop)
        box = next((child for child in children if child.box_type == box_type), None)
        if box is None:
            return None
        start, stop = box.children_start, box.stop
    return box


def build_box(box_type: bytes, *fields: bytes) -> bytes:
    return BOX_HEADER.pack(BOX_HEADER.size + sum(map(len, fields)), box_type) + b"".join(fields)


def _is_side_info_box(file: ByteRangeReader, box: Box) -> bool:
    return box.box_type == b"uuid" and file.peek(box.body_start, len(BOX_UUID)) == BOX_UUID


def extract_side_info(file: ByteRangeReader) -> bytes:
    for box in iterate_boxes(file, 0, file.byte_count):
        if _is_side_info_box(file, box):
            payload_start = box.body_start + len(BOX_UUID)
            return file.read(payload_start, box.stop - payload_start)
    return b""


def replace_side_info(file: ByteRangeReader, side_info_bytes: bytes) -> Iterator[bytes]:
    box_stop = 0
    for box in iterate_boxes(file, 0, file.byte_count):
        box_bytes, box_stop = box.stop - box.start, box.stop
        if _is_side_info_box(file, box):
            # If an editor has appended boxes, a `free` box preserves their offsets.
            if box.stop < file.byte_count:
                yield BOX_HEADER.pack(box_bytes, b"free") + bytes(box_bytes - BOX_HEADER.size)
        elif side_info_bytes and not any(file.read(box.start, 4)):
            # A size of 0 extends a box to the end of the file, which would include the new box.
            if box_bytes >= 2**32:
                raise ContainerError("ends with an MP4 box of over 4 GiB with no declared size")
            yield BOX_HEADER.pack(box_bytes, box.box_type)
            yield from file.read_blocks(box.body_start, box.stop)
        else:
            yield from file.read_blocks(box.start, box.stop)
    if side_info_bytes:
        yield build_box(b"uuid", BOX_UUID, side_info_bytes)
    yield from file.read_blocks(box_stop)
