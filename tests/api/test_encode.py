"""`encode_files`, `preview_encode` and `encode_batch`."""

import json
import logging
import math

import pytest

import isscodec
from helpers.cli_helpers import generate_noise, load_audio, run_command, save_audio
from helpers.song_factory import SAMPLE_RATE, write_song
from isscodec.cli.encode import main

RATE_KBPS = 150  # high enough that no stem of `write_song` gets a suppression warning


@pytest.fixture
def song(tmp_path):
    return write_song(tmp_path / "song")


def test_encode_files_matches_command_and_prints_nothing(song, capfd):
    result = isscodec.encode_files(str(song), rate=[100, RATE_KBPS], favour={"VOICE": 3})
    assert capfd.readouterr() == ("", "")
    data = result.output.read_bytes()
    assert (result.output, result.byte_count) == (song / "mixture.iss", len(data))
    assert result.layers_kbps == pytest.approx([100, RATE_KBPS], rel=0.05)
    result.output.unlink()
    arguments = (song, "--rate", f"100,{RATE_KBPS}", "--favour", "voice=3", "--json")
    assert json.loads(run_command(main, *arguments).stdout) == result.to_json()
    assert result.output.read_bytes() == data


def test_encode_files_reports_increasing_progress(song):
    events = []
    isscodec.encode_files(song, progress=events.append)
    assert {(event.stage, event.duration) for event in events} == {("encoding", 1.0)}
    fractions = [event.fraction for event in events]
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)


def test_encode_files_exception_in_progress_cancels_without_output(song):
    def cancel(event):
        if event.fraction > 0:
            raise InterruptedError

    with pytest.raises(InterruptedError):
        isscodec.encode_files(song, progress=cancel)
    assert not list(song.glob("*.iss"))


def test_encode_files_warnings_are_logged_and_returned(song, caplog):
    save_audio(song / ".hidden.wav", generate_noise(9), SAMPLE_RATE)
    (song / "notes.txt").write_text("text")
    with caplog.at_level(logging.INFO, "isscodec"):
        result = isscodec.encode_files(song, rate=RATE_KBPS)
    assert result.warnings == (f"skipped {song / '.hidden.wav'}: hidden",)
    levels = {record.getMessage(): record.levelno for record in caplog.records}
    assert levels[result.warnings[0]] == logging.WARNING
    assert [level for text, level in levels.items() if "notes.txt" in text] == [logging.INFO]


def test_encode_files_existing_output_names_force(song):
    isscodec.encode_files(song)
    with pytest.raises(isscodec.OutputError, match="`force=True`") as error:
        isscodec.encode_files(song)
    assert error.value.parameter == "force"
    isscodec.encode_files(song, force=True)


def test_encode_files_without_mix_writes_sum(tmp_path):
    paths = sorted(write_song(tmp_path / "song", has_mix=False).iterdir())
    result = isscodec.encode_files(paths, output=tmp_path / "a.iss", mix_out=tmp_path / "sum.wav")
    assert result.inventory.mix is None and result.explained_db == math.inf
    assert (load_audio(result.mix_output) == sum(map(load_audio, paths))).all()


def test_encode_files_min_suppression_db_not_met_writes_nothing(song):
    with pytest.raises(isscodec.InputError, match="voice"):
        isscodec.encode_files(song, min_suppression_db=60)
    assert not list(song.glob("*.iss"))


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("stems", []),
        ("stems", {"a": [0.0]}),
        ("mix", 3),
        ("output", ""),
        ("mix_out", b"sum.wav"),
        ("rate", "64"),
        ("mode", "best"),
        ("voices", "vocals"),
        ("force", "yes"),
        ("progress", True),
    ],
)
def test_encode_files_invalid_argument_is_rejected_before_reading(tmp_path, parameter, value):
    with pytest.raises(isscodec.UsageError) as error:
        isscodec.encode_files(**{"stems": tmp_path / "missing", parameter: value})
    assert error.value.parameter == parameter


def test_preview_encode_lists_tracks_and_writes_nothing(song):
    save_audio(song / "mixture.wav", 2 * load_audio(song / "mixture.wav"), SAMPLE_RATE)
    expected_paths = set(song.iterdir())
    preview = isscodec.preview_encode(song)
    assert [stem.name for stem in preview.inventory.stems] == ["bass", "voice"]
    assert preview.inventory.mix == isscodec.TrackInfo(
        "mixture", (song / "mixture.wav",), 2, "16", SAMPLE_RATE
    )
    assert preview.sum_db == pytest.approx(20 * math.log10(2))
    assert set(song.iterdir()) == expected_paths


@pytest.mark.parametrize("jobs", [None, 2])
def test_encode_batch_returns_failures_and_logs_each_warning_once(tmp_path, caplog, jobs):
    save_audio(write_song(tmp_path / "valid") / ".hidden.wav", generate_noise(9), SAMPLE_RATE)
    (write_song(tmp_path / "invalid", 1) / "bass.wav").write_bytes(b"not audio")
    events = []
    result = isscodec.encode_batch(tmp_path, rate=RATE_KBPS, jobs=jobs, progress=events.append)
    failed, encoded = result.songs
    assert result.failed_songs == (failed,) and "bass.wav" in failed.reason
    assert encoded.status == "encoded"
    assert encoded.result.byte_count == encoded.output.stat().st_size
    expected_warnings = [f"invalid: {failed.reason}", f"valid: {encoded.warnings[0]}"]
    assert sorted(result.warnings) == sorted(caplog.messages) == expected_warnings
    assert [event.fraction for event in events] == [0, 0.5, 1]


@pytest.mark.parametrize(
    "options",
    [
        {"output": "-"},
        {"jobs": 0},
        {"jobs": 2, "scheduler": "unused"},
        {"rate": -1},
        {"dry_run": "no"},
    ],
    ids=str,
)
def test_encode_batch_invalid_option_raises_before_any_song(song, options):
    with pytest.raises(isscodec.UsageError):
        isscodec.encode_batch(song, **options)
