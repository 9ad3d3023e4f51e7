import json
from pathlib import Path

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import SAMPLE_RATE, generate_noise, load_audio, run_command, save_audio
from isscodec.cli.decode import main

STEMS = {"bass": generate_noise(0, SAMPLE_RATE), "lead": generate_noise(1, SAMPLE_RATE, 1)}
MIX = sum(STEMS.values())


@pytest.fixture(scope="module")
def side_info_bytes():
    return isscodec.encode(STEMS, SAMPLE_RATE, rate=100)


@pytest.fixture(autouse=True)
def write_song(tmp_path, monkeypatch, side_info_bytes):
    monkeypatch.chdir(tmp_path)
    save_audio(Path("song.wav"), MIX)
    Path("song.iss").write_bytes(side_info_bytes)


def test_decode_files_float_output_equals_array_decode_and_prints_nothing(side_info_bytes, capfd):
    events = []
    result = isscodec.decode_files("song.wav", bits="float", progress=events.append)
    assert [stem.path for stem in result.stems] == [Path(f"song-stems/{n}.wav") for n in STEMS]
    expected = isscodec.decode(side_info_bytes, MIX)
    for stem in result.stems:
        assert np.array_equal(load_audio(stem.path), expected[stem.name])
    fractions = [event.fraction for event in events]
    assert fractions == sorted(fractions) and (fractions[0], fractions[-1]) == (0, 1)
    assert {(event.stage, event.duration) for event in events} == {("decoding", 1)}
    assert result.warnings == () and capfd.readouterr() == ("", "")


def test_decode_result_json_equals_command_output():
    result = isscodec.decode_files("song.wav", output="a.wav", stems=["LEAD"], start=0.5)
    expected = {
        "stems": [{"name": "lead", "file": "a.wav", "sources": ["lead"]}],
        "side": "song.iss",
        "sample_rate": SAMPLE_RATE,
        "start": SAMPLE_RATE // 2,
        "length": SAMPLE_RATE // 2,
        "layers": 1,
        "lossless": False,
        "copy": {"offset": 0, "gain": 1, "sample_rate": SAMPLE_RATE},
        "damage": [],
        "clipped": {},
        "moved": {},
    }
    options = ["-fo", "a.wav", "--stem", "LEAD", "--start", 0.5, "--json"]
    assert result.to_json() == json.loads(run_command(main, "song.wav", *options).stdout)
    assert result.to_json() == expected


def test_decode_files_corrupt_sidecar_warning_is_logged_and_returned(side_info_bytes, caplog):
    isscodec.embed_side_info("song.wav", output="embedded.wav")
    Path("embedded.iss").write_bytes(side_info_bytes[:-9])
    (warning,) = isscodec.decode_files("embedded.wav").warnings
    assert "embedded side information is used" in warning and caplog.messages == [warning]


def test_decode_files_exception_in_progress_callback_leaves_no_output():
    def cancel(event):
        if event.fraction:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        isscodec.decode_files("song.wav", progress=cancel)
    assert not Path("song-stems").exists()


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("stems", "bass"),
        ("rate", float("nan")),
        ("mode", "fast"),
        ("start", -1),
        ("start", 1),
        ("duration", 0),
        ("bits", 8),
        ("format", "wma"),
        ("threads", 0),
        ("output", "one.wav"),
        ("output", "lossy.aac"),
    ],
)
def test_decode_files_invalid_argument_error_names_parameter(parameter, value):
    with pytest.raises(isscodec.UsageError) as caught:
        isscodec.decode_files("song.wav", **{parameter: value})
    assert caught.value.parameter == parameter and "--" not in str(caught.value)
