"""Vorbis comments and picture blocks, for FLAC and Ogg."""

import base64
import re
import struct
from collections.abc import Iterator

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding import flac, ogg
from isscodec.audio.tags.fields import STANDARD_NAMES, Cover, Tags

COMMENT_BLOCK, PICTURE_BLOCK = 4, 6
PICTURE_COMMENT = b"METADATA_BLOCK_PICTURE="
COLOUR_DEPTH = 24
_INVALID_NAME_CHARACTER = re.compile(r"[^ -<>-}]")


def _build_comments(tags: Tags) -> list[bytes]:
    # Names are case-insensitive. The standard ones are written in lower case, as FFmpeg does.
    fields = {
        name.lower() if name in STANDARD_NAMES else name: values
        for name, values in tags.fields.items()
    }
    if "initialkey" in fields:  # DJ software reads this name, and MusicBrainz Picard reads KEY
        fields["key"] = fields["initialkey"]
    return [
        f"{_INVALID_NAME_CHARACTER.sub('_', name)}={value}".encode()
        for name, values in fields.items()
        for value in values
    ]


def _build_picture(cover: Cover) -> bytes:
    mime_type = cover.mime_type.encode()
    header = struct.pack(">II", cover.picture_type, len(mime_type)) + mime_type
    fields = struct.pack(">6I", 0, cover.width, cover.height, COLOUR_DEPTH, 0, len(cover.data))
    return header + fields + cover.data


def add_flac_tags(file: ByteRangeReader, tags: Tags) -> Iterator[bytes]:
    """Yield the tagged file's bytes. Existing comments are kept: one may be the channel mask."""
    blocks, audio_offset = flac.read_metadata_blocks(file)
    for index, (block_type, body) in enumerate(blocks):
        if block_type == COMMENT_BLOCK:
            header = ogg.COMMENT_HEADER.parse(body)
            header.comments += _build_comments(tags)
            blocks[index] = block_type, ogg.COMMENT_HEADER.build(header)
    if tags.cover:
        blocks.append((PICTURE_BLOCK, _build_picture(tags.cover)))
    return flac.replace_metadata_blocks(file, blocks, audio_offset)


def add_ogg_tags(file: ByteRangeReader, tags: Tags) -> Iterator[bytes]:
    comments = _build_comments(tags)
    if tags.cover:
        comments.append(PICTURE_COMMENT + base64.b64encode(_build_picture(tags.cover)))
    return ogg.replace_comments(file, comments)


def read_vorbis_fields(file: ByteRangeReader) -> Iterator[tuple[str, str]]:
    """Yield the (name, value) pairs of a FLAC, Ogg Vorbis or Opus file."""
    if ogg.matches_format(file):
        comments = ogg.read_comments(file)
    else:
        body = dict(flac.read_metadata_blocks(file)[0]).get(COMMENT_BLOCK)
        comments = ogg.COMMENT_HEADER.parse(body).comments if body else []
    for comment in comments:
        name, _, value = comment.decode("utf-8", "surrogateescape").partition("=")
        yield name, value
