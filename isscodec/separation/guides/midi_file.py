"""The syntax of a Standard MIDI File. Unused events are skipped by length, never validated."""

import struct
from collections.abc import Iterator
from enum import IntEnum
from itertools import islice
from typing import Literal, NamedTuple

SYSEX, SYSEX_ESCAPE, META = 0xF0, 0xF7, 0xFF
END_OF_TRACK = 0x2F
MAX_VARINT_BYTES = 5  # the standard allows 4, and some writers pad
# Data bytes after a status byte: channel messages, then system common and real-time messages.
DATA_BYTE_COUNTS = {
    **{status: 1 if 0xC0 <= status < 0xE0 else 2 for status in range(0x80, SYSEX)},
    **dict.fromkeys(range(SYSEX, META), 0),
    0xF1: 1,
    0xF2: 2,
    0xF3: 1,
}


class MidiSyntaxError(ValueError):
    """The file is not a MIDI file, or is truncated or corrupt."""


class EventType(IntEnum):
    """Meta event types, which are under 0x80, and channel message types."""

    TRACK_NAME = 0x03
    SET_TEMPO = 0x51
    NOTE_OFF = 0x80
    NOTE_ON = 0x90
    CONTROL_CHANGE = 0xB0


USED_EVENT_TYPES = frozenset(EventType)


class Event(NamedTuple):
    tick: int
    type: int
    channel: int  # 0 in a meta event
    data: bytes


class MidiFile(NamedTuple):
    division: int
    """Ticks per beat, or SMPTE timing if negative."""
    tracks: list[bytes]


def _iterate_chunks(data: bytes, byte_order: Literal["<", ">"]) -> Iterator[tuple[bytes, bytes]]:
    """Yield each chunk's type and body. Little-endian chunks are RIFF's, padded to even sizes."""
    offset = 0
    while offset + 8 <= len(data):
        chunk_type, byte_count = struct.unpack_from(f"{byte_order}4sI", data, offset)
        offset += 8 + byte_count
        if offset > len(data):
            raise MidiSyntaxError(f"a chunk of {byte_count} bytes is truncated")
        yield chunk_type, data[offset - byte_count : offset]
        if byte_order == "<":
            offset += byte_count % 2


def split_tracks(data: bytes) -> MidiFile:
    """Skip a RIFF wrapper, unknown chunks and any bytes after the last declared track."""
    if data[:4] == b"RIFF" and data[8:12] == b"RMID":
        riff_chunks = _iterate_chunks(data[12:], "<")
        data = next((body for chunk_type, body in riff_chunks if chunk_type == b"data"), b"")
    chunks = _iterate_chunks(data, ">")
    header = next(chunks, (b"", b""))[1] if data.startswith(b"MThd") else b""
    if len(header) < 6:
        raise MidiSyntaxError("it has no MThd header")
    _, track_count, division = struct.unpack_from(">HHh", header)
    if not division & (0xFF if division < 0 else 0x7FFF):
        raise MidiSyntaxError("its time division is 0")
    bodies = (body for chunk_type, body in chunks if chunk_type == b"MTrk")
    tracks = list(islice(bodies, track_count))
    if len(tracks) < track_count:
        raise MidiSyntaxError(f"expected {track_count} tracks, got {len(tracks)}")
    return MidiFile(division, tracks)


def _read_varint(track: bytes, offset: int) -> tuple[int, int]:
    """Return the value at `offset`, and the offset after it."""
    value = 0
    for byte in track[offset : offset + MAX_VARINT_BYTES]:
        value, offset = value << 7 | byte & 0x7F, offset + 1
        if byte < 0x80:
            return value, offset
    raise MidiSyntaxError("a variable-length quantity is truncated or too long")


def iterate_events(track: bytes) -> Iterator[Event]:
    """Yield the events of `EventType`, and last an `END_OF_TRACK`, which `track` may omit.

    Running status survives meta and system events, as sequencers assume.
    """
    offset = tick = running_status = 0
    while offset < len(track):
        delta, offset = _read_varint(track, offset)
        tick += delta
        if offset == len(track):
            raise MidiSyntaxError("an event is truncated")
        status = running_status
        if track[offset] >= 0x80:
            status, offset = track[offset], offset + 1
        if not status:
            raise MidiSyntaxError("an event has no status byte")
        event_type, channel = status & 0xF0, 0
        if status == META:
            meta_type = track[offset : offset + 1]
            if meta_type == bytes([END_OF_TRACK]):
                break
            byte_count, offset = _read_varint(track, offset + 1)
            event_type = meta_type[0] if meta_type[0] < 0x80 else META
        elif status in (SYSEX, SYSEX_ESCAPE):
            byte_count, offset = _read_varint(track, offset)
        else:
            byte_count = DATA_BYTE_COUNTS[status]
            if status < SYSEX:
                running_status, channel = status, status & 0x0F
        offset += byte_count
        if offset > len(track):
            raise MidiSyntaxError("an event is truncated")
        if event_type in USED_EVENT_TYPES:
            yield Event(tick, event_type, channel, track[offset - byte_count : offset])
    yield Event(tick, END_OF_TRACK, 0, b"")
