"""Reads the parts of a MIDI file as notes in seconds, in time linear in the file's size."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from isscodec.audio.names import normalise_name
from isscodec.errors import InputError
from isscodec.separation.guides.midi_file import (
    EventType,
    MidiSyntaxError,
    iterate_events,
    split_tracks,
)

# From the MIDI standard. Channels count from 0.
DRUM_CHANNEL = 9
SUSTAIN_PEDAL_CONTROLLER = 64
PEDAL_DOWN_VALUE = 64
MAX_PITCH = 127
DEFAULT_TEMPO = 500_000  # microseconds per beat
DROP_FRAME_RATES = {29: 30_000 / 1001}  # SMPTE's "29" is 29.97 frames per second
MAX_NOTE_COUNT = 500_000  # a documented limit


@dataclass(frozen=True)
class Note:
    """Times are in seconds, and `pitch` is a MIDI note number."""

    start: float
    stop: float
    pitch: int


@dataclass(frozen=True)
class Part:
    name: str
    notes: list[Note]
    is_drums: bool = False


@dataclass
class _Channel:
    """The notes of one channel of a track, as (start tick, stop tick, pitch)."""

    notes: list[tuple[int, int, int]] = field(default_factory=list)
    start_ticks: dict[int, int] = field(default_factory=dict)
    press_counts: Counter[int] = field(default_factory=Counter)
    sustained_pitches: set[int] = field(default_factory=set)
    is_pedal_down: bool = False

    def stop_note(self, pitch: int, tick: int) -> None:
        self.sustained_pitches.discard(pitch)
        if pitch in self.start_ticks:
            self.notes.append((self.start_ticks.pop(pitch), tick, pitch))

    def press_key(self, pitch: int, tick: int) -> None:
        self.stop_note(pitch, tick)
        self.start_ticks[pitch] = tick
        self.press_counts[pitch] += 1

    def release_key(self, pitch: int, tick: int) -> None:
        self.press_counts[pitch] = max(self.press_counts[pitch] - 1, 0)
        if self.press_counts[pitch]:
            return
        if self.is_pedal_down:
            self.sustained_pitches.add(pitch)
        else:
            self.stop_note(pitch, tick)

    def set_pedal(self, is_down: bool, tick: int) -> None:
        self.is_pedal_down = is_down
        if not is_down:
            for pitch in sorted(self.sustained_pitches):
                self.stop_note(pitch, tick)


@dataclass
class _Track:
    name: str | None = None
    notes_by_channel: dict[int, list[tuple[int, int, int]]] = field(default_factory=dict)
    tempo_by_tick: dict[int, int] = field(default_factory=dict)
    note_count: int = 0
    stop_tick: int = 0


def _decode_name(data: bytes) -> str:
    """MIDI specifies no encoding. Newer programs write UTF-8, and older ones Latin-1."""
    try:
        return data.decode().strip("\0 ")
    except UnicodeDecodeError:
        return data.decode("latin-1").strip("\0 ")


def _parse_track(body: bytes, max_note_count: int) -> _Track:
    """Stops early once `note_count` exceeds `max_note_count`."""
    track = _Track()
    channels: dict[int, _Channel] = defaultdict(_Channel)
    for tick, event_type, channel, data in iterate_events(body):
        track.stop_tick = tick
        if event_type == EventType.NOTE_ON and data[1]:
            channels[channel].press_key(min(data[0], MAX_PITCH), tick)
            track.note_count += 1
            if track.note_count > max_note_count:
                break
        elif event_type in (EventType.NOTE_ON, EventType.NOTE_OFF):
            channels[channel].release_key(min(data[0], MAX_PITCH), tick)
        elif event_type == EventType.CONTROL_CHANGE and data[0] == SUSTAIN_PEDAL_CONTROLLER:
            channels[channel].set_pedal(data[1] >= PEDAL_DOWN_VALUE, tick)
        elif event_type == EventType.SET_TEMPO:
            if len(data) < 3:
                raise MidiSyntaxError(f"a tempo event has {len(data)} bytes, expected 3")
            track.tempo_by_tick[tick] = int.from_bytes(data[:3], "big")
        elif event_type == EventType.TRACK_NAME and track.name is None:
            track.name = _decode_name(data)
    for index, state in sorted(channels.items()):
        for pitch in list(state.start_ticks):
            state.stop_note(pitch, track.stop_tick)
        if state.notes:
            track.notes_by_channel[index] = state.notes
    return track


class _TempoMap:
    """Converts ticks to seconds for all tracks, whichever of them holds the tempo events."""

    def __init__(self, tracks: list[_Track], division: int) -> None:
        tempo_by_tick = {0: DEFAULT_TEMPO}
        for track in tracks:
            tempo_by_tick |= track.tempo_by_tick
        ticks = sorted(tempo_by_tick)
        self.ticks = np.array([*ticks, max(track.stop_tick for track in tracks) + 1.0])
        if division > 0:
            tick_seconds = np.array([tempo_by_tick[tick] for tick in ticks]) / 1e6 / division
        else:  # SMPTE time: minus the frame rate in one byte, and ticks per frame in the other
            frame_rate, ticks_per_frame = -(division >> 8), division & 0xFF
            frame_seconds = 1 / DROP_FRAME_RATES.get(frame_rate, frame_rate)
            tick_seconds = np.array(frame_seconds / ticks_per_frame)
        self.times = np.concatenate([[0], np.cumsum(np.diff(self.ticks) * tick_seconds)])

    def convert_notes(self, notes: list[tuple[int, int, int]]) -> list[Note]:
        intervals = np.interp([note[:2] for note in notes], self.ticks, self.times).tolist()
        return [
            Note(start, stop, note[2]) for (start, stop), note in zip(intervals, notes, strict=True)
        ]


def _number_duplicates(parts: list[Part]) -> list[Part]:
    """Parts that share a name become `Violin 1`, `Violin 2` and so on."""
    use_counts = Counter(normalise_name(part.name) for part in parts)
    last_numbers: Counter[str] = Counter()
    used_names, numbered_parts = set(use_counts), []
    for part in parts:
        name, key = part.name, normalise_name(part.name)
        while use_counts[key] > 1 and normalise_name(name) in used_names:
            last_numbers[key] += 1
            name = f"{part.name} {last_numbers[key]}"
        used_names.add(normalise_name(name))
        numbered_parts.append(Part(name, part.notes, part.is_drums))
    return numbered_parts


def _parse_tracks(data: bytes, display_name: str) -> tuple[list[_Track], _TempoMap]:
    midi_file, tracks, note_count = split_tracks(data), [], 0
    for body in midi_file.tracks:
        tracks.append(_parse_track(body, MAX_NOTE_COUNT - note_count))
        note_count += tracks[-1].note_count
        if note_count > MAX_NOTE_COUNT:
            raise InputError(
                f"{display_name}: exceeds the maximum of {MAX_NOTE_COUNT:,} notes; "
                "export a shorter score"
            )
    if not note_count:
        raise InputError(f"{display_name}: the score has no notes; export it again with its parts")
    return tracks, _TempoMap(tracks, midi_file.division)


def parse_parts(data: bytes, display_name: str) -> list[Part]:
    """A part is a track's pitched notes, or its drums; in a type 0 file it is a channel."""
    try:
        tracks, tempo_map = _parse_tracks(data, display_name)
    except MidiSyntaxError as error:
        raise InputError(
            f"{display_name}: is not a MIDI file, or is truncated or corrupt ({error}); "
            "export the score as .mid"
        ) from error
    is_single_track, parts = sum(track.note_count > 0 for track in tracks) == 1, []
    for number, track in enumerate(tracks, 1):
        channels = {
            index: tempo_map.convert_notes(notes) for index, notes in track.notes_by_channel.items()
        }
        drums = channels.pop(DRUM_CHANNEL, None)
        if is_single_track and len(channels) > 1:
            parts += [Part(f"channel {index + 1}", notes) for index, notes in channels.items()]
        elif channels:
            pitched = [note for notes in channels.values() for note in notes]
            parts.append(Part(track.name or f"track {number}", pitched))
        if drums:
            name = track.name if track.name and not channels else "drums"
            parts.append(Part(name, drums, is_drums=True))
    return _number_duplicates(parts)
