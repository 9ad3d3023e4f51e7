import struct

import mido
import numpy as np
import pytest

from helpers.guide_factory import build_midi_file, build_midi_track
from isscodec.errors import InputError
from isscodec.separation.guides.midi import Note, parse_parts


def parse_part_names(data):
    return [part.name for part in parse_parts(data, "x.mid")]


def test_parse_parts_tempo_track_applies_to_other_tracks():
    tempo_track = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=250_000, time=480)])
    (part,) = parse_parts(
        build_midi_file(tempo_track, build_midi_track([60, 62], "Flute")), "x.mid"
    )
    assert part.notes == [Note(0, 0.5, 60), Note(0.5, 0.75, 62)]


def test_parse_parts_smpte_division_ignores_tempo():
    (part,) = parse_parts(
        build_midi_file(build_midi_track([60]), ticks_per_beat=-25 * 256 + 40), "x.mid"
    )
    assert part.notes[0].stop == pytest.approx(0.48)


def test_parse_parts_type_0_file_gives_part_per_channel():
    merged = mido.merge_tracks(
        [
            build_midi_track([60], "Song"),
            build_midi_track([40], channel=2),
            build_midi_track([36], channel=9),
        ]
    )
    parts = parse_parts(build_midi_file(merged, type=0), "x.mid")
    assert [(part.name, part.is_drums) for part in parts] == [
        ("channel 1", False),
        ("channel 3", False),
        ("drums", True),
    ]


def test_parse_parts_duplicate_or_missing_names_become_unique():
    tracks = [build_midi_track([60], name) for name in ["Violin", "violin", "Violin 1", "", "尺八"]]
    assert parse_part_names(build_midi_file(*tracks)) == [
        "Violin 2",
        "violin 3",
        "Violin 1",
        "track 4",
        "尺八",
    ]


def test_parse_parts_sustain_pedal_delays_zero_velocity_note_off():
    messages = [
        mido.Message("control_change", control=64, value=127),
        mido.Message("note_on", note=60),
        mido.Message("note_on", note=60, velocity=0, time=480),
        mido.Message("control_change", control=64, value=0, time=480),
        mido.Message("note_on", note=62),
        mido.Message("note_on", note=62, velocity=0, time=480),
        mido.MetaMessage("end_of_track", time=480),
    ]
    (part,) = parse_parts(build_midi_file(mido.MidiTrack(messages)), "x.mid")
    assert part.notes == [Note(0, 1, 60), Note(1, 1.5, 62)]


def test_parse_parts_any_truncation_raises():
    data = build_midi_file(build_midi_track([60, 62], "Flute"))
    for length in range(len(data)):
        with pytest.raises(InputError, match=r"x\.mid"):
            parse_parts(data[:length], "x.mid")


def test_parse_parts_corrupt_bytes_give_valid_notes_or_input_error():
    rng = np.random.default_rng(0)
    data = build_midi_file(
        mido.MidiTrack([mido.MetaMessage("set_tempo")]), build_midi_track([60, 62], "Flute")
    )
    for _ in range(1000):
        corrupt = np.frombuffer(data, np.uint8).copy()
        corrupt[rng.integers(8, len(data), size=2)] = rng.integers(256, size=2)
        try:
            parts = parse_parts(corrupt.tobytes(), "x.mid")
        except InputError:
            continue
        assert parts
        assert all(0 <= note.start <= note.stop for part in parts for note in part.notes)


@pytest.mark.parametrize("charset", ["utf-8", "latin-1"])
def test_parse_parts_accented_name_is_decoded(charset):
    assert (
        parse_parts(build_midi_file(build_midi_track([60], "Flûte"), charset=charset), "s.mid")[
            0
        ].name
        == "Flûte"
    )


END_OF_TRACK = b"\x00\xff\x2f\x00"
EXPECTED_NOTES = [Note(0, 0.5, 60), Note(0.5, 1, 62)]


def pack_chunk(chunk_type, body):
    return chunk_type + struct.pack(">I", len(body)) + body


def pack_file(*tracks, header_padding=b"", unknown_chunk=b""):
    header = pack_chunk(b"MThd", struct.pack(">HHH", 1, len(tracks), 96) + header_padding)
    return header + b"".join(unknown_chunk + pack_chunk(b"MTrk", body) for body in tracks)


def pack_track(inserted_event=b"\xff\x01\x00", ending=END_OF_TRACK):
    """`inserted_event` carries half of the first note's duration; running status follows it."""
    return b"\x00\x90\x3c\x40\x30" + inserted_event + b"\x30\x3c\0\0\x3e\x40\x60\x3e\0" + ending


@pytest.mark.parametrize(
    "event",
    [
        b"\xff\x59\x02\x08\x00",  # 8 sharps
        b"\xff\x59\x02\x00\xff",  # mode 255
        b"\xff\x58\x01\x04",  # short time signature
        b"\xff\x54\x05\xff\xff\xff\xff\xff",  # invalid SMPTE offset
        b"\xff\x00\x00",
        b"\xff\x60\x03abc",
        b"\xff\x90\x02\x40\x40",  # a meta type equal to the note-on status
        b"\xff\x7f\x81\x00" + bytes(128),
        b"\xf0\x03\x7e\xff\xf7",
        b"\xf7\x02\x90\x40",
        b"\xf8",
        b"\xf4",
        b"\xf2\x01\x02",
    ],
)
def test_parse_parts_unused_event_does_not_change_notes(event):
    (part,) = parse_parts(pack_file(pack_track(event)), "x.mid")
    assert part.notes == EXPECTED_NOTES


def wrap_in_riff(data):
    body = b"RMID" + b"DISP\x03\0\0\0abc\0" + b"data" + struct.pack("<I", len(data)) + data
    return b"RIFF" + struct.pack("<I", len(body)) + body


@pytest.mark.parametrize(
    "data",
    [
        wrap_in_riff(pack_file(pack_track())),
        pack_file(pack_track(), unknown_chunk=pack_chunk(b"XFIH", b"MTrk!")),
        pack_file(pack_track(), header_padding=b"\0\0"),
        pack_file(pack_track()) + b"\x1a" * 100,
        pack_file(pack_track(ending=b"")),
        pack_file(pack_track(ending=END_OF_TRACK + bytes(3))),
        pack_file(b"", pack_track()),
    ],
)
def test_parse_parts_container_variant_does_not_change_notes(data):
    (part,) = parse_parts(data, "x.mid")
    assert part.notes == EXPECTED_NOTES


def test_parse_parts_drop_frame_timing_uses_29_97_frames_per_second():
    (part,) = parse_parts(
        build_midi_file(build_midi_track([60]), ticks_per_beat=-29 * 256 + 16), "x.mid"
    )
    assert part.notes[0].stop == pytest.approx(1.001)


def test_parse_parts_note_count_over_limit_raises(monkeypatch):
    monkeypatch.setattr("isscodec.separation.guides.midi.MAX_NOTE_COUNT", 4)
    assert len(parse_parts(pack_file(pack_track(), pack_track()), "x.mid")) == 2
    with pytest.raises(InputError, match="maximum of 4 notes"):
        parse_parts(pack_file(*[pack_track()] * 3), "x.mid")
