"""Reads those tags of an input file that remain valid after its audio has changed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import BinaryIO

import construct as c
from av.container import InputContainer
from av.stream import Disposition

from isscodec.arguments import PathArgument
from isscodec.audio.byte_ranges import ByteRangeReader, ContainerError
from isscodec.audio.embedding import flac, mp4, ogg
from isscodec.audio.inputs import open_unbuffered_view, translate_read_errors
from isscodec.audio.reading.reader import open_container
from isscodec.audio.tags.fields import (
    FRONT_COVER,
    OTHER_PICTURE,
    Cover,
    Fields,
    Tags,
    group_fields,
    split_totals,
)
from isscodec.audio.tags.id3 import read_id3_fields
from isscodec.audio.tags.mp4 import read_mp4_fields
from isscodec.audio.tags.vorbis import read_vorbis_fields

MIME_TYPES = {"mjpeg": "image/jpeg", "png": "image/png"}
MAX_COVER_BYTES = 2**24 - 2**10  # derived: a FLAC block's maximum, minus the picture's header
# Measurements of the old audio, properties of its encoding, and binary data stored as text.
_STALE_KEY = re.compile(
    r"(.*\W)?(replay_?gain|r128_|mp3gain_|aacgain_|itun(norm|smpb)|serato.auto ?gain).*"
    r"|loudness_.*|max_.*(loudness|true_peak.*)|(album )?dynamic range|accuraterip.*|.*md5"
    r"|acoustid_fingerprint|tlen?|tsiz?|length|duration|cuesheet|waveformatextensible_channel_mask"
    r"|encoder(_options|settings)?|tsse?|encoding params|(major|compatible)_brands?|minor_version"
    rf"|isscodec|{ogg.COMMENT_NAME}|id3v2_priv\..*|metadata_block_picture|coverart(mime)?",
    re.IGNORECASE,
)
# FFmpeg's keys for ID3 frames that `read_id3_fields` returns under other names.
_FFMPEG_ID3_KEY = re.compile(r"(lyrics|comment)-.*", re.IGNORECASE)
# ID3v1 and RIFF INFO are Latin-1. PyAV reads them as UTF-8, with a surrogate for each invalid byte.
_LATIN_1 = {0xDC00 + byte: byte for byte in range(0x80, 0x100)}
_GENRE_NUMBER = re.compile(r"\(\d+\).*|\d+")
_SUPERSEDED_ID3_KEYS = ("TDAT", "TDA", "TIME", "TIM", "TYE")  # FFmpeg merges these into the date


def _select_fields(pairs: Iterable[tuple[str, str]]) -> Fields:
    return group_fields(
        (key.translate(_LATIN_1), value.translate(_LATIN_1))
        for key, value in pairs
        if not _STALE_KEY.fullmatch(key) and key not in _SUPERSEDED_ID3_KEYS
    )


def _read_native_fields(file: ByteRangeReader) -> Fields:
    """Parse the fields directly, since FFmpeg omits or joins some. Empty if the tag is corrupt."""
    with suppress(ContainerError, c.ConstructError):
        if flac.matches_format(file) or ogg.matches_format(file):
            return _select_fields(read_vorbis_fields(file))
        if mp4.matches_format(file):
            return _select_fields(read_mp4_fields(file))
        # FFmpeg resolves ID3v2.2 names, genre numbers and split dates, so those come from it.
        return _select_fields(
            (key, value)
            for key, value in read_id3_fields(file)
            if not re.fullmatch("T[A-Z0-9]{2}|TYER", key)
            and not (key == "TCON" and _GENRE_NUMBER.fullmatch(value))
        )
    return {}


def _read_cover(container: InputContainer) -> Cover | None:
    """Return the front cover, or else the first picture."""
    covers = []
    for stream in container.streams.video:
        if stream.disposition & Disposition.attached_pic and stream.name in MIME_TYPES:
            is_front = stream.metadata.get("comment") in (None, "Cover (front)")
            covers.append((not is_front, stream.index, stream))
    if not covers:
        return None
    is_other, _, stream = min(covers)
    data, codec = bytes(next(container.demux(stream))), stream.codec_context
    if len(data) > MAX_COVER_BYTES:
        return None
    picture_type = OTHER_PICTURE if is_other else FRONT_COVER
    return Cover(MIME_TYPES[stream.name], data, picture_type, codec.width, codec.height)


def read_tags(file: BinaryIO, path: PathArgument) -> Tags:
    with translate_read_errors(path), open_container(file, path) as container:
        is_ogg = container.format.name == "ogg"
        metadata = container.streams.audio[0].metadata if is_ogg else container.metadata
        fields = _select_fields(
            pair for pair in metadata.items() if not _FFMPEG_ID3_KEY.fullmatch(pair[0])
        )
        cover = _read_cover(container)
    with translate_read_errors(path), open_unbuffered_view(file) as unbuffered:
        native_fields = _read_native_fields(ByteRangeReader(unbuffered))
    native_names = {name.upper() for name in native_fields}
    fields = {name: values for name, values in fields.items() if name.upper() not in native_names}
    return Tags(split_totals(fields | native_fields), cover)
