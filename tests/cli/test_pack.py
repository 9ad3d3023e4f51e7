import json
import random
from dataclasses import replace

import mutagen
import mutagen.id3
import numpy as np
import pytest

from helpers.cli_helpers import (
    FIXTURE_SONG,
    generate_noise,
    load_audio,
    require_programs,
    run_bash,
    run_command,
    save_audio,
)
from helpers.side_info_factory import create_side_info, create_side_info_for_mix
from isscodec.audio.reading.reader import open_audio
from isscodec.bitstream.container import (
    compute_layer_sizes,
    pack_side_info,
    parse_side_info,
    round_up_bitrate,
)
from isscodec.cli.info import main as info
from isscodec.cli.pack import main

MIX = load_audio(FIXTURE_SONG / "mixture.flac")[:, :44100]
SIDE_INFO = create_side_info_for_mix(MIX)
FFMPEG_OUTPUT_OPTIONS = {
    "a.flac": "a.flac",
    "a.wav": "a.wav",
    "rf64.wav": "-rf64 always rf64.wav",
    "piped.wav": "-f wav - > piped.wav",
    "v3.mp3": "-id3v2_version 3 v3.mp3",
    "v4.mp3": "v4.mp3",
    "a.m4a": "a.m4a",
    "fast.m4a": "-movflags faststart fast.m4a",
    "a.ogg": "a.ogg",
    "a.opus": "a.opus",
}


def create_side_info_bytes(byte_count):
    return pack_side_info(replace(SIDE_INFO, mixing=random.Random(0).randbytes(byte_count)))


def read_samples(path):
    audio = open_audio(path)
    return audio.read(0, audio.length)


@pytest.fixture(autouse=True)
def enter_song_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_audio(tmp_path / "mix.wav", MIX)
    (tmp_path / "mix.iss").write_bytes(create_side_info_bytes(150_001))  # more than two Ogg pages


@require_programs("ffmpeg")
@pytest.mark.parametrize("name", FFMPEG_OUTPUT_OPTIONS)
def test_embed_keeps_audio_and_tags_and_strip_reverts_it(tmp_path, name):
    run_bash(f"ffmpeg -i mix.wav -metadata title=Tïtle {FFMPEG_OUTPUT_OPTIONS[name]}", tmp_path)
    embedded_name, side_info = f"full.{name}", (tmp_path / "mix.iss").read_bytes()
    run_command(main, "embed", name, "mix.iss", "-o", "once")
    run_command(main, "embed", "once", "mix.iss", "-o", embedded_name)
    assert (tmp_path / "once").read_bytes() == (tmp_path / embedded_name).read_bytes()
    assert np.array_equal(read_samples(embedded_name), read_samples(name))
    ffmpeg_log = run_bash(
        f"ffmpeg -err_detect crccheck -i {embedded_name} -f null -", tmp_path
    ).stderr
    assert "Tïtle" in ffmpeg_log.decode()
    assert b"CRC" not in ffmpeg_log

    run_command(main, "strip", embedded_name, "-o", "plain")
    assert (tmp_path / "plain").read_bytes() == (tmp_path / name).read_bytes()
    assert run_command(main, "extract", embedded_name, "-o", "-").stdout_bytes == side_info

    if name not in ("piped.wav", "rf64.wav"):  # which tag editors cannot handle
        edited = mutagen.File(embedded_name, easy=True)
        if name.endswith(".wav"):
            edited.add_tags()
        else:
            edited["title"] = "Another title, and a longer one"
        edited.save()
        assert run_command(main, "extract", embedded_name, "-o", "-").stdout_bytes == side_info


@require_programs("ffmpeg")
@pytest.mark.parametrize(
    ("options", "byte_count"),
    [("a.flac", 2**24), ("-id3v2_version 0 -write_xing 0 a.mp3", 3_000_000)],
)
def test_embed_large_side_info_round_trips(tmp_path, options, byte_count):
    name, side_info = options.split()[-1], create_side_info_bytes(byte_count)
    run_bash(f"ffmpeg -i mix.wav {options}", tmp_path)
    run_command(main, "embed", name, "-", "-o", "full", stdin=side_info)
    assert np.array_equal(read_samples("full"), read_samples(name))
    assert run_command(main, "extract", "full", "-o", "-").stdout_bytes == side_info
    assert (
        run_command(main, "strip", "full", "-o", "-").stdout_bytes == (tmp_path / name).read_bytes()
    )


@require_programs("ffmpeg")
@pytest.mark.parametrize(
    "tag",
    [
        b"ID3\2\0\0\0\0\0\x0aTT2\0\0\4\0a\xffb",
        b"ID3\3\0\x80\0\0\0\x0fTIT2\0\0\0\4\0\0\0a\xff\0b",
        b"ID3\3\0\x40\0\0\0\x18\0\0\0\6\0\0\0\0\0\0TIT2\0\0\0\4\0\0\0a\xffb",
        b"ID3\4\0\x80\0\0\0\x0fTIT2\0\0\0\5\0\2\0a\xff\0b",
    ],
    ids=["version 2", "unsynchronised 3", "extended header", "unsynchronised 4"],
)
def test_embed_uncommon_id3_tags_are_kept(tmp_path, tag):
    audio = run_bash("ffmpeg -i mix.wav -id3v2_version 0 -f mp3 -", tmp_path).stdout
    run_command(main, "embed", "-", "mix.iss", "-o", "full.mp3", stdin=tag + audio)
    side_info, tags = (tmp_path / "mix.iss").read_bytes(), mutagen.id3.ID3("full.mp3")
    assert (tags["TIT2"].text, tags["GEOB:isscodec"].data) == (["aÿb"], side_info)
    tags["GEOB:isscodec"].encoding = mutagen.id3.Encoding.UTF16
    tags.save()
    assert run_command(main, "extract", "full.mp3", "-o", "-").stdout_bytes == side_info


def test_embed_defaults_to_sidecar_and_info_reads_result():
    run_command(main, "embed", "mix.wav", "-o", "full.wav")
    assert run_command(info, "full.wav").stdout == run_command(info, "mix.iss").stdout


def test_pack_errors_write_nothing(tmp_path):
    save_audio(tmp_path / "other.wav", generate_noise(0, 44100))
    save_audio(tmp_path / "mix.aiff", MIX, format="AIFF")
    expected_paths = set(tmp_path.iterdir())
    for arguments, exit_code, cause in [
        ("embed other.wav mix.iss -o out", 4, "other.wav: this is not the mix"),
        ("embed other.wav -o out", 3, "no other.iss"),
        ("embed mix.aiff -o out", 3, "only FLAC"),
        ("embed mix.iss mix.wav -o out", 2, "the mix first"),
        ("embed mix.wav -fo mix.wav", 7, "is an input"),
        ("extract mix.wav", 7, "exists already"),
        ("extract mix.wav -o out", 3, "no embedded side information"),
        ("strip mix.wav -o out", 3, "no embedded side information"),
        ("trim mix.iss --rate 1 -o out", 2, "lowest rate"),
    ]:
        assert cause in run_command(main, *arguments.split(), exit_code=exit_code).stderr
    assert set(tmp_path.iterdir()) == expected_paths


def test_trim_from_standard_input_keeps_lower_layers(tmp_path):
    side_info = create_side_info(layer_count=3)
    byte_count = compute_layer_sizes(side_info)[2]
    arguments = (
        "trim",
        "-",
        "--rate",
        round_up_bitrate(side_info, byte_count),
        "-o",
        "small.iss",
        "--json",
    )
    report = json.loads(run_command(main, *arguments, stdin=pack_side_info(side_info)).stdout)
    assert (report["layers"], report["bytes"]) == (2, byte_count)
    assert (
        parse_side_info((tmp_path / "small.iss").read_bytes()).payload.layers
        == side_info.payload.layers[:2]
    )
