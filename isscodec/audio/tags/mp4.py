"""The iTunes item list of MP4. FFmpeg writes neither freeform items nor lists of values."""

import re
import struct
from collections.abc import Iterator

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding.mp4 import VERSION_AND_FLAGS, build_box, find_box, iterate_boxes
from isscodec.audio.tags.fields import MP4_ITEM_TYPES, Tags, join_totals

IMPLICIT, UTF_8, INTEGER = 0, 1, 21  # types of a data box
IMAGE_TYPES = {"image/jpeg": 13, "image/png": 14}
INTEGER_WIDTHS = {b"tmpo": 2, b"cpil": 1}
FREEFORM = b"----"
FREEFORM_NAMES = {"INITIALKEY": "initialkey"}  # as DJ software spells it
_NAMES_BY_ITEM_TYPE = {item_type: name for name, item_type in MP4_ITEM_TYPES.items()}


def _build_data_box(data_type: int, value: bytes) -> bytes:
    return build_box(b"data", struct.pack(">I4x", data_type), value)


def _build_item(name: str, values: list[str]) -> bytes:
    """A value that does not fit its numeric item, such as track `A1`, is stored as freeform."""
    item_type = MP4_ITEM_TYPES.get(name)
    text_boxes = [_build_data_box(UTF_8, value.encode()) for value in values]
    if item_type in (b"trkn", b"disk"):
        if match := re.fullmatch(r"(\d{1,4})(?:/(\d{1,4}))?", values[0]):
            pair = struct.pack(">2xHH", *map(int, match.groups("0")))
            padding = bytes(2 if item_type == b"trkn" else 0)
            return build_box(item_type, _build_data_box(IMPLICIT, pair + padding))
    elif item_type in INTEGER_WIDTHS:
        width = INTEGER_WIDTHS[item_type]
        if re.fullmatch(rf"\d{{1,{2 * width}}}(\.\d*)?", values[0]):
            integer = round(float(values[0])).to_bytes(width, "big")
            return build_box(item_type, _build_data_box(INTEGER, integer))
    elif item_type:
        return build_box(item_type, *text_boxes)
    namespace = build_box(b"mean", VERSION_AND_FLAGS, b"com.apple.iTunes")
    name_box = build_box(b"name", VERSION_AND_FLAGS, FREEFORM_NAMES.get(name, name).encode())
    return build_box(FREEFORM, namespace, name_box, *text_boxes)


def add_mp4_tags(file: ByteRangeReader, tags: Tags) -> Iterator[bytes]:
    """Yield the tagged file's bytes. `file` must end with `moov`, so no sample offset changes."""
    items = [_build_item(name, values) for name, values in join_totals(tags.fields).items()]
    if cover := tags.cover:
        items.append(build_box(b"covr", _build_data_box(IMAGE_TYPES[cover.mime_type], cover.data)))
    handler = build_box(b"hdlr", bytes(8), b"mdirappl", bytes(9))
    metadata = build_box(b"meta", VERSION_AND_FLAGS, handler, build_box(b"ilst", *items))
    *_, movie = iterate_boxes(file, 0, file.byte_count)
    assert movie.box_type == b"moov"
    children = [
        file.read(box.start, box.stop - box.start)
        for box in iterate_boxes(file, movie.body_start, movie.stop)
        if box.box_type != b"udta"
    ]
    yield from file.read_blocks(0, movie.start)
    yield build_box(b"moov", *children, build_box(b"udta", metadata))


def read_mp4_fields(file: ByteRangeReader) -> Iterator[tuple[str, str]]:
    """Yield the (name, value) pairs of the text items and the tempo."""
    item_list = find_box(file, b"moov", b"udta", b"meta", b"ilst")
    if item_list is None:
        return
    for item in iterate_boxes(file, item_list.body_start, item_list.stop):
        name = _NAMES_BY_ITEM_TYPE.get(item.box_type, "")
        for box in iterate_boxes(file, item.body_start, item.stop):
            body = file.read(box.body_start, box.stop - box.body_start)
            if box.box_type == b"name":
                name = body[4:].decode(errors="replace")
            elif box.box_type == b"data" and int.from_bytes(body[:4], "big") == UTF_8:
                yield name, body[8:].decode("utf-8", "surrogateescape")
            elif box.box_type == b"data" and item.box_type == b"tmpo" and any(body[8:12]):
                yield name, str(int.from_bytes(body[8:12], "big"))
