"""ID3v2 tags, for MP3, WAV and AIFF. FFmpeg handles neither lists of values nor lyrics frames."""

from collections.abc import Iterator

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding import id3, wav
from isscodec.audio.tags.fields import ID3_FRAME_IDS, Tags, join_totals

ENCODINGS = ("latin-1", "utf-16", "utf-16-be", "utf-8")  # by a frame's first byte
UTF_8 = b"\3"
LANGUAGE = b"eng"  # iTunes ignores comments and lyrics in any other language
VERSION_2_FRAME_IDS = {b"TP1": b"TPE1", b"TP2": b"TPE2", b"COM": b"COMM", b"ULT": b"USLT"}
CHUNK_BYTE_ORDERS = {b"RIFF": "<", b"RF64": "<", b"FORM": ">"}


def _build_frame(frame_id: str, body: bytes) -> bytes:
    return frame_id.encode() + id3.pack_size(len(body), 4, 7) + bytes(2) + body


def build_id3_tag(tags: Tags) -> bytes:
    """Return an ID3v2.4 tag, the first version that supports lists of values."""
    frames = []
    for name, values in join_totals(tags.fields).items():
        frame_id = ID3_FRAME_IDS.get(name, "TXXX")
        if frame_id in ("COMM", "USLT"):
            body = LANGUAGE + b"\0" + "\n".join(values).encode()
        else:
            body = "\0".join([name, *values] if frame_id == "TXXX" else values).encode()
        frames.append(_build_frame(frame_id, UTF_8 + body))
    if cover := tags.cover:
        header = b"\0" + cover.mime_type.encode() + bytes([0, cover.picture_type, 0])
        frames.append(_build_frame("APIC", header + cover.data))
    return b"ID3\4\0\0" + id3.pack_size(sum(map(len, frames)), 4, 7) + b"".join(frames)


def add_mp3_tags(file: ByteRangeReader, tags: Tags) -> Iterator[bytes]:
    yield build_id3_tag(tags)
    yield from file.read_blocks(id3.read_tag_size(file))


def _find_tag_offset(file: ByteRangeReader) -> int:
    """Return the offset of the ID3 chunk's body in WAV and AIFF, and 0 in other formats."""
    if byte_order := CHUNK_BYTE_ORDERS.get(file.peek(0, 4)):
        for chunk_id, start, _ in wav.iterate_chunks(file, byte_order):
            if chunk_id.lower() == b"id3 ":
                return start + wav.CHUNK_HEADER.size
    return 0


def read_id3_fields(file: ByteRangeReader) -> Iterator[tuple[str, str]]:
    """Yield the (key, value) pairs of the text, comment and lyrics frames."""
    for frame_id, body in id3.read_frames(file, _find_tag_offset(file)):
        key = VERSION_2_FRAME_IDS.get(frame_id, frame_id).decode("latin-1")
        has_language = key in ("COMM", "USLT")
        if not (has_language or key.startswith("T")) or not body or body[0] >= len(ENCODINGS):
            continue
        text = body[4 if has_language else 1 :].decode(ENCODINGS[body[0]], "replace")
        values = text.replace("\ufeff", "").split("\0")
        if has_language or key in ("TXXX", "TXX"):
            description = values.pop(0)
            # A comment with a description, such as iTunNORM, is a field of its own.
            key = key if key == "USLT" else description or key
        yield from ((key, value) for value in values)
