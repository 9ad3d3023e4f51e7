import json
import os
from pathlib import Path

import numpy as np
import pytest

from helpers.cli_helpers import (
    generate_noise,
    load_audio,
    run_command,
    run_expecting_error,
    save_audio,
)
from helpers.song_factory import SAMPLE_RATE, write_song
from isscodec.cli import decode
from isscodec.cli.encode import main


@pytest.fixture
def root(tmp_path):
    write_song(tmp_path / "songs/a/v1.2", 1)
    write_song(tmp_path / "songs/unmixed", 2, has_mix=False)
    return tmp_path / "songs"


def run_batch(*arguments, exit_code=0):
    """Return each song's status."""
    result = run_command(main, "--batch", *arguments, "--json", exit_code=exit_code)
    return {song["song"]: song["status"] for song in json.loads(result.stdout)["songs"]}


def test_batch_output_equals_single_song_output(root, tmp_path):
    run_command(main, "--batch", root, "--rate", 20, "--tune", "sdr", "-o", tmp_path / "out")
    run_command(main, root / "a/v1.2", "--rate", 20, "--tune", "sdr", "-o", tmp_path / "alone.iss")
    assert (tmp_path / "out/a/v1.2.iss").read_bytes() == (tmp_path / "alone.iss").read_bytes()
    assert (tmp_path / "out/unmixed.wav").exists()


def test_batch_writes_sidecars_and_keeps_them_on_rerun(root, tmp_path):
    assert set(run_batch(root, "--dry-run").values()) == {"planned"}
    assert not list(root.rglob("*.iss"))
    assert run_batch(root) == {"a/v1.2": "encoded", "unmixed": "encoded"}
    run_command(decode.main, root / "unmixed/mixture.wav", "-o", tmp_path / "stems")
    assert set(run_batch(root).values()) == {"kept"}
    assert set(run_batch(root, "-f").values()) == {"encoded"}


def test_batch_failed_song_does_not_stop_others(root):
    (root / "a/v1.2/bass.wav").write_bytes(b"junk")
    assert run_batch(root, exit_code=1) == {"a/v1.2": "failed", "unmixed": "encoded"}


def test_batch_conflicting_options_are_rejected(root):
    assert "need --batch" in run_expecting_error(main, root, "--jobs", 2, exit_code=2)
    assert "one song" in run_expecting_error(
        main, "--batch", root, "--mix", root / "x.wav", exit_code=2
    )
    assert "one directory" in run_expecting_error(main, "--batch", root, root, exit_code=2)


def write_album_song(stems_directory, master_path, seed):
    write_song(stems_directory, seed, has_mix=False)
    mix = sum(load_audio(path) for path in stems_directory.iterdir())
    save_audio(master_path, np.tanh(3 * mix), SAMPLE_RATE)


def test_batch_album_finds_songs_and_accounts_for_every_file(tmp_path):
    write_album_song(tmp_path / "01 One/Stems", tmp_path / "01 One/One - Master.wav", 1)
    write_album_song(tmp_path / "Two Stems", tmp_path / "02 Two (Master).wav", 2)
    write_album_song(tmp_path / "Three Stems", tmp_path / "Three.wav", 3)
    write_song(tmp_path / "Four", 4, has_mix=False)
    write_song(tmp_path / "Four/old", 5, has_mix=False)
    write_song(tmp_path, 6, names=("reference_a", "reference_b"), has_mix=False)
    result = run_command(main, "--batch", tmp_path, "--dry-run", "--json", "-q")
    report = json.loads(result.stdout)
    assert [Path(song["output"]).relative_to(tmp_path).as_posix() for song in report["songs"]] == [
        "01 One/One - Master.iss",
        "Four/mixture.iss",
        "Three.iss",
        "02 Two (Master).iss",
    ]
    unused_names = ["bass.wav", "voice.wav", "reference_a.wav", "reference_b.wav"]
    assert [Path(path).name for path in report["unused"]] == unused_names
    assert all(name in result.stderr for name in unused_names)


@pytest.mark.parametrize("change", ["empty", "truncated", "edited", "added", "no sum"])
@pytest.mark.parametrize("has_output_directory", [False, True])
def test_batch_outdated_output_is_encoded_again(tmp_path, change, has_output_directory):
    directory = write_song(tmp_path / "in/song", has_mix=False)
    options = ["-o", tmp_path / "out"] if has_output_directory else []
    side_info_path = (
        tmp_path / "out/song.iss" if has_output_directory else directory / "mixture.iss"
    )
    assert run_batch(directory.parent, *options) == {"song": "encoded"}
    assert run_batch(directory.parent, *options) == {"song": "kept"}
    if change in ("empty", "truncated"):
        side_info_path.write_bytes(side_info_path.read_bytes()[: 0 if change == "empty" else -9])
    elif change == "no sum":
        side_info_path.with_suffix(".wav").unlink()
    else:
        path = save_audio(
            directory / f"{'bass' if change == 'edited' else 'keys'}.wav",
            generate_noise(9, SAMPLE_RATE),
            SAMPLE_RATE,
        )
        os.utime(path, (0, 0))
    assert run_batch(directory.parent, *options) == {"song": "encoded"}
    expected = sum(load_audio(path) for path in directory.glob("*.wav") if path.stem != "mixture")
    assert np.array_equal(load_audio(side_info_path.with_suffix(".wav")), expected)
    assert run_batch(directory.parent, *options) == {"song": "kept"}


def test_batch_replaced_master_is_encoded_again(tmp_path):
    write_song(tmp_path)
    run_batch(tmp_path)
    save_audio(tmp_path / "mixture.wav", load_audio(tmp_path / "mixture.wav") / 2, SAMPLE_RATE)
    assert set(run_batch(tmp_path).values()) == {"encoded"}


def test_batch_foreign_file_at_output_path_is_not_replaced(tmp_path):
    (write_song(tmp_path) / "mixture.iss").write_text("[Setup]")
    assert set(run_batch(tmp_path, "-f", exit_code=1).values()) == {"failed"}
    assert (tmp_path / "mixture.iss").read_text() == "[Setup]"


def test_batch_quiet_reports_skipped_audio(tmp_path):
    save_audio(write_song(tmp_path / "song") / ".38 guitar.wav", generate_noise(9), SAMPLE_RATE)
    assert ".38 guitar.wav: hidden" in run_command(main, "--batch", tmp_path, "-q").stderr


def test_batch_json_reason_names_flags(tmp_path):
    (write_song(tmp_path) / "mixture.iss").write_text("[Setup]")
    (song,) = json.loads(run_command(main, "--batch", tmp_path, "--json", exit_code=1).stdout)[
        "songs"
    ]
    assert "--force" in song["reason"] and "`" not in song["reason"]
