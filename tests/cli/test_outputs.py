"""iss-decode and iss-remix neither lose a file nor degrade an output without a warning."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import (
    SAMPLE_RATE,
    generate_noise,
    load_audio,
    run_command,
    run_expecting_error,
    save_audio,
)
from isscodec.audio.reading.reader import open_audio
from isscodec.bitstream import container
from isscodec.bitstream.channel_layouts import pack_channel_layouts
from isscodec.bitstream.side_info import LAYOUT_CHUNK, MAX_SEGMENT_LENGTH
from isscodec.cli.decode import main as decode
from isscodec.cli.pack import main as pack
from isscodec.cli.remix import main as remix
from isscodec.fingerprint.landmark_chunk import pack_fingerprint, parse_fingerprint

COMMANDS = pytest.mark.parametrize(
    ("command", "options"),
    [(decode, ["-fo", "out"]), (remix, ["--mute", "bass", "-fo", "out.wav"])],
    ids=["decode", "remix"],
)


@pytest.fixture(scope="module")
def song_directory(tmp_path_factory, song_stems):
    """song.wav and song.iss, with `keys` absent from the mix, and the stems in original/."""
    directory = tmp_path_factory.mktemp("song")
    stems = {name: stem[:, 2 * SAMPLE_RATE : 4 * SAMPLE_RATE] for name, stem in song_stems.items()}
    mix = sum(stems.values()) - stems["keys"]
    (directory / "song.iss").write_bytes(isscodec.encode(stems, SAMPLE_RATE, mix=mix, rate=96))
    save_audio(directory / "song.wav", mix)
    for name, stem in stems.items():
        save_audio(directory / "original" / f"{name}.wav", stem)
    return directory


@pytest.fixture(autouse=True)
def copy_song(song_directory, tmp_path, monkeypatch):
    shutil.copytree(song_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def load_side_info():
    return container.parse_side_info(Path("song.iss").read_bytes())


def test_decode_with_force_keeps_original_stems_and_replaces_earlier_outputs():
    original_bytes = {path: path.read_bytes() for path in Path("original").iterdir()}
    message = run_expecting_error(decode, "song.wav", "-fo", "original", exit_code=7)
    assert all(
        str(path) in message and path.read_bytes() == original_bytes[path]
        for path in original_bytes
    )
    for _ in range(2):
        run_command(decode, "song.wav", "-fo", "out")
    run_command(decode, "song.wav", "--stem", "bass", "-fo", "original/bass.wav")
    assert Path("original/bass.wav").read_bytes() == Path("out/bass.wav").read_bytes()


@COMMANDS
def test_degraded_output_warns_despite_quiet(command, options):
    assert run_command(command, "song.wav", "-q", *options).stderr == ""
    side_info, mix = load_side_info(), load_audio("song.wav")
    model_kbps = container.round_up_bitrate(side_info, container.compute_layer_sizes(side_info)[0])
    assert (
        "first layer"
        in run_command(command, "song.wav", "-q", "--rate", model_kbps, *options).stderr
    )
    for excerpt, expected in [(mix[:, 4410:], "first 0.100 s"), (mix[:, :-882], "last 0.020 s")]:
        save_audio(Path("copy.wav"), excerpt)
        assert expected in run_command(command, "copy.wav", "song.iss", "-q", *options).stderr


def test_decode_wiener_mode_warns_of_the_absent_stem():
    options = ["song.wav", "--mode", "wiener", "-qfo", "out"]
    assert "keys is not in the mix" in run_command(decode, *options).stderr
    assert run_command(decode, *options, "--stem", "bass").stderr == ""


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--solo keys", "not in the mix"),
        ("--solo bass --mute bass", "silent"),
        ("--karaoke --solo vocals", "silent"),
        ("--solo bass --gain bass=-120", "silent"),
    ],
)
def test_remix_silent_result_is_rejected(options, expected):
    assert expected in run_expecting_error(
        remix, "song.wav", *options.split(), "-o", "out.wav", exit_code=2
    )
    assert not Path("out.wav").exists()


def test_remix_karaoke_lists_muted_and_kept_stems():
    stderr = run_command(remix, "song.wav", "--karaoke", "--gain", "keys=3", "-o", "out.wav").stderr
    assert "muting: vocals\nkeeping: bass, drums" in stderr
    assert "warning: keys is not in the mix" in stderr


@COMMANDS
def test_stale_or_corrupt_sidecar_falls_back_to_embedded(command, options):
    run_command(pack, "embed", "song.wav", "-o", "one.wav")
    other_song = isscodec.encode(
        {"a": generate_noise(0), "b": generate_noise(1)}, SAMPLE_RATE, rate=200
    )
    for data, exit_code in [(other_song, 4), (other_song[:-9], 5)]:
        Path("one.iss").write_bytes(data)
        assert "embedded" in run_command(command, "one.wav", "-q", *options).stderr
        assert "one.iss" in run_expecting_error(
            command, "one.wav", "one.iss", *options, exit_code=exit_code
        )


@COMMANDS
@pytest.mark.parametrize("has_fingerprint", [True, False])
def test_song_far_longer_than_the_mix_is_rejected(command, options, has_fingerprint):
    side_info, segment_count = load_side_info(), 1000
    length = segment_count * MAX_SEGMENT_LENGTH
    fingerprint = parse_fingerprint(side_info.fingerprint, side_info.length, SAMPLE_RATE)
    body = pack_fingerprint(replace(fingerprint, silent_tail_length=length - side_info.length))
    models = side_info.payload.models[:1] * segment_count
    payload = replace(
        side_info.payload, segment_length=MAX_SEGMENT_LENGTH, models=models, layers=()
    )
    side_info = replace(
        side_info, length=length, fingerprint=body if has_fingerprint else b"", payload=payload
    )
    Path("song.iss").write_bytes(container.pack_side_info(side_info))
    assert "it lasts 0:02.0" in run_expecting_error(
        command, "song.wav", *options, "--duration", 1, exit_code=4
    )


def test_decode_and_remix_keep_channel_layouts():
    stems = {"a": generate_noise(0, channel_count=3), "b": generate_noise(1, channel_count=3)}
    side_info = container.parse_side_info(isscodec.encode(stems, SAMPLE_RATE, rate=300))
    body = pack_channel_layouts(side_info, [0xB, 0x103, None])
    side_info = replace(side_info, extensions={**side_info.extensions, LAYOUT_CHUNK: body})
    Path("song.iss").write_bytes(container.pack_side_info(side_info))
    save_audio(Path("song.wav"), sum(stems.values()))
    for options, expected in [([], [0x103, 0x7]), (["--as-mixed"], [0xB, 0xB])]:
        run_command(decode, "song.wav", "-fo", "out", *options)
        assert [open_audio(f"out/{name}.wav").channel_layout for name in stems] == expected
    run_command(decode, "song.wav", "--as-mixed", "--stem", "a", "--bits", 16, "-o", "a.wav")
    header_bytes = Path("a.wav").read_bytes().index(b"data") + 8
    samples = np.rint(sum(stems.values()).T * 2**15).astype("<i2").tobytes()
    Path("song.wav").write_bytes(Path("a.wav").read_bytes()[:header_bytes] + samples)
    run_command(remix, "song.wav", "-o", "out.flac")
    assert open_audio("out.flac").channel_layout == 0xB
    assert "layout" in run_command(remix, "song.wav", "-qo", "out.opus").stderr
