import json

import numpy as np
import pytest
import soundfile

from helpers.cli_helpers import (
    FIXTURE_SONG,
    SAMPLE_RATE,
    compute_snr_db,
    generate_noise,
    load_audio,
    run_command,
    run_expecting_error,
    save_audio,
)
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.cli.decode import main as decode
from isscodec.cli.encode import main as encode
from isscodec.cli.info import main as info
from isscodec.cli.remix import main as remix

A, B, C = (generate_noise(seed, 20000) for seed in range(3))
HIGH_RATE = ("--rate", 400)  # at the default rate, white noise gets a suppression warning


def write_tracks(directory, **files):
    for name, samples in files.items():
        save_audio(directory / f"{name}.wav", samples)
    return directory


def parse_strict_json(text):
    return json.loads(text, parse_constant=pytest.fail)


def test_encode_report_matches_file_size_and_decoded_sdr(tmp_path, song_stems):
    side_info_path = tmp_path / "song.iss"
    result = run_command(encode, FIXTURE_SONG, "-o", side_info_path, "--json")
    report = parse_strict_json(result.stdout)
    assert report["bytes"] == side_info_path.stat().st_size <= 64_000 * 6 / 8
    assert report["exact_sum"] and "explain the mix exactly" in result.stderr
    assert "\r" not in result.stderr
    run_command(
        decode, FIXTURE_SONG / "mixture.flac", side_info_path, "-o", tmp_path, "--bits", "float"
    )
    for stem in report["stems"]:
        sdr = compute_snr_db(song_stems[stem["name"]], load_audio(tmp_path / f"{stem['name']}.wav"))
        assert stem["sdr_db"] == pytest.approx(sdr, abs=0.01) and sdr > 12
        assert f"SDR {stem['sdr_db']:5.1f} dB" in result.stderr


def test_encode_stems_mp4_round_trips(tmp_path, stems_file):
    side_info_path = tmp_path / "falcon.iss"
    report = parse_strict_json(
        run_command(encode, stems_file, "-o", side_info_path, "--tune", "sdr", "--json").stdout
    )
    assert not report["exact_sum"] and report["explained_db"] > 12
    run_command(decode, stems_file, side_info_path, "-o", tmp_path / "out")
    stem_set = open_stem_set([stems_file])
    reference = np.stack([stem.signal.read(0, stem_set.length) for stem in stem_set.stems])
    decoded = np.stack(
        [load_audio(tmp_path / "out" / f"{stem.name}.wav") for stem in stem_set.stems]
    )
    assert compute_snr_db(reference, decoded) > 16


def test_encode_dry_run_lists_files_and_writes_nothing(tmp_path):
    write_tracks(tmp_path, bass=A, drums=B, vocals=C, accompaniment=A + B, Mix=1.125 * (A + B + C))
    expected_paths = sorted(tmp_path.iterdir())
    lines = run_command(encode, tmp_path, "--dry-run").stdout.splitlines()
    assert [line.split()[:2] for line in lines[:4]] == [
        ["stem", "bass"],
        ["stem", "drums"],
        ["stem", "vocals"],
        ["mix", "Mix"],
    ]
    assert lines[4].endswith("accompaniment.wav: the same as bass + drums")
    assert lines[5].endswith("to 19.1 dB")  # 20 log10(1.125 / 0.125)
    assert sorted(tmp_path.iterdir()) == expected_paths


@pytest.mark.parametrize(("scale", "subtype"), [(1, "PCM_16"), (8, "FLOAT")])
def test_encode_without_mix_writes_unclipped_sum(tmp_path, monkeypatch, scale, subtype):
    monkeypatch.chdir(tmp_path)
    run_command(encode, write_tracks(tmp_path / "tune", a=scale * A, b=scale * B))
    assert soundfile.info("tune.wav").subtype == subtype
    assert np.array_equal(load_audio(tmp_path / "tune.wav"), scale * (A + B))
    run_command(decode, "tune.wav")
    assert sorted(path.name for path in (tmp_path / "tune-stems").iterdir()) == ["a.wav", "b.wav"]


def test_encode_force_replaces_outputs_but_not_inputs(tmp_path):
    write_tracks(tmp_path, a=A, b=B, mix=A + B)
    assert run_command(encode, tmp_path, "-q", *HIGH_RATE).output == ""
    expected_bytes = (tmp_path / "mix.iss").read_bytes()
    assert "--force" in run_expecting_error(encode, tmp_path, exit_code=7)
    assert "is an input" in run_expecting_error(
        encode, tmp_path, "-fo", tmp_path / "a.wav", exit_code=7
    )
    assert (
        run_command(encode, tmp_path, "-o", "-", "--threads", 1, *HIGH_RATE).stdout_bytes
        == expected_bytes
    )
    run_command(encode, tmp_path, "-f", "--threads", 3, *HIGH_RATE)
    assert (tmp_path / "mix.iss").read_bytes() == expected_bytes
    (tmp_path / "mix.wav").unlink()
    assert "a.wav: is an input" in run_expecting_error(
        encode, tmp_path, "-fo", tmp_path / "a.iss", exit_code=7
    )


def test_encode_favour_matches_name_in_any_case(tmp_path):
    write_tracks(tmp_path, Vocals=A, b=B, c=C, mix=A + B + C)

    def measure_vocal_sdr_db(*options):
        result = run_command(
            encode, tmp_path, "-f", "--json", "--tune", "sdr", "--rate", 300, *options
        )
        return parse_strict_json(result.stdout)["stems"][0]["sdr_db"]

    assert measure_vocal_sdr_db("--favour", "vocals=+12 dB") > measure_vocal_sdr_db() + 2
    assert "'Vocals', 'b', 'c'" in run_expecting_error(
        encode, tmp_path, "--favour", "voice=3", exit_code=2
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--rate", "fast"], "such as 64"),
        (["--rate", "nan"], "such as 64"),
        (["--rate", "0.01"], "lowest rate that works"),
        (["--favour", "a"], "such as vocals="),
        (["--voice", "flute"], "flute"),
        (["--min-suppression", "high"], "a number of decibels"),
        (["--threads", "0"], "--threads"),
        (["--bitrate", "64"], "No such option"),
        (["--json", "-o", "-"], "share standard output"),
        (["--mix-out", "sum.wav"], "--mix-out is for a song without a mix"),
    ],
)
def test_encode_invalid_option_prints_one_line(tmp_path, options, cause):
    write_tracks(tmp_path, a=A, b=B, mix=A + B)
    assert cause in run_expecting_error(encode, tmp_path, *options, exit_code=2)
    assert not list(tmp_path.glob("*.iss"))


def test_encode_nan_sample_is_rejected_with_file_and_time(tmp_path):
    invalid_samples = C.copy()
    invalid_samples[0, SAMPLE_RATE // 4] = np.nan
    save_audio(write_tracks(tmp_path, a=A, mix=A + C) / "c.wav", invalid_samples, subtype="FLOAT")
    assert "c.wav: contains NaN at 0:00.250" in run_expecting_error(encode, tmp_path, exit_code=3)


def test_encode_unrelated_mix_is_rejected(tmp_path):
    mix = save_audio(tmp_path / "other.wav", generate_noise(9, 6 * SAMPLE_RATE))
    assert (
        "other.wav"
        in run_command(encode, FIXTURE_SONG, "--mix", mix, exit_code=4).stderr.splitlines()[-1]
    )


def test_encode_resampling_and_padding_are_reported(tmp_path):
    save_audio(tmp_path / "slow.wav", A[:, :4000], 22050)
    write_tracks(tmp_path, **{"b\x1b[2J": B, "Song Master": C})
    stderr = run_command(encode, tmp_path, "-o", tmp_path / "out" / "x.iss").stderr
    assert "slow: resampled from 22050 to 44100 Hz" in stderr
    assert "slow: padded with 12,000 samples" in stderr
    assert "warning: Song Master is taken as a stem" in stderr
    assert "Song Master is taken as a stem" in run_command(encode, tmp_path, "--dry-run").stderr
    assert "b\\x1b[2J" in stderr and "\x1b" not in stderr


def test_encode_force_replaces_only_named_or_own_sum(tmp_path):
    directory, side_info_path = write_tracks(tmp_path / "song", a=A, b=B), tmp_path / "song.iss"
    run_command(encode, directory, "-qo", side_info_path)
    assert all(
        name in run_expecting_error(encode, directory, "-o", side_info_path, exit_code=7)
        for name in (".iss", ".wav")
    )
    run_command(encode, directory, "-qfo", side_info_path)
    master_path = save_audio(tmp_path / "song.wav", C)
    assert "song.wav" in run_expecting_error(encode, directory, "-fo", side_info_path, exit_code=7)
    assert np.array_equal(load_audio(master_path), C)
    run_command(encode, directory, "-qfo", side_info_path, "--mix-out", master_path)
    assert np.array_equal(load_audio(master_path), A + B)


@pytest.mark.parametrize("name", [".38 guitar.wav", "guitar.mp4", "guitar.wma", "takes/guitar.wav"])
def test_encode_quiet_warns_of_skipped_audio_only(tmp_path, name):
    write_tracks(tmp_path, a=A, b=B, mix=A + B)
    (tmp_path / "takes").mkdir()
    for file_name in (name, "._a.wav", "notes.txt"):
        (tmp_path / file_name).write_bytes(b"content")
    (line,) = run_command(encode, tmp_path, "-q", *HIGH_RATE).stderr.splitlines()
    assert line.startswith(f"warning: skipped {tmp_path / name.split('/')[0]}")


def test_encode_split_stems_give_sum_their_channel_layout(tmp_path):
    for seed, name in enumerate(f"{stem}.{suffix}" for stem in "ab" for suffix in "LCRS"):
        save_audio(tmp_path / "song" / f"{name}.wav", generate_noise(seed, channel_count=1))
    run_command(encode, tmp_path / "song", "-qo", tmp_path / "song.iss")
    assert open_audio(tmp_path / "song.wav").channel_layout == 0x107


def test_encode_voice_selects_stem_that_karaoke_mutes(tmp_path):
    write_tracks(tmp_path, Lead_Line=A, vocals=B, mix=A + B)
    run_command(encode, tmp_path, "--voice", "lead", "--rate", 600, "--tune", "sdr")
    run_command(remix, tmp_path / "mix.wav", "--karaoke", "-o", tmp_path / "karaoke.wav")
    assert compute_snr_db(B, load_audio(tmp_path / "karaoke.wav")) > 20


@pytest.fixture
def offset_song(tmp_path):
    """Return a directory whose mix has stem `a` 100 samples late, and `b` at half gain."""
    stem = np.pad(A[:, :-100], ((0, 0), (0, 100)))
    return write_tracks(tmp_path / "song", a=stem, b=B, mix=np.roll(stem, 100, 1) + B / 2)


def test_encode_report_has_offset_and_measured_suppression(offset_song, tmp_path):
    result = run_command(encode, offset_song, "--json", "--rate", 300, "--tune", "sdr")
    stems = parse_strict_json(result.stdout)["stems"]
    assert [stem["offset"] for stem in stems] == [100, 0]
    assert "100 samples (0.0023 s) later in the mix" in result.stderr
    run_command(decode, offset_song / "mix.wav", "--as-mixed", "-o", tmp_path / "out")
    measured_db = compute_snr_db(B / 2, load_audio(tmp_path / "out/b.wav"))
    assert stems[1]["suppression_db"] == pytest.approx(measured_db, abs=1)
    assert f"suppression {stems[1]['suppression_db']:5.1f} dB" in result.stderr
    stored = parse_strict_json(run_command(info, offset_song / "mix.iss", "--json").stdout)
    assert not stored["as_mixed"] and not stored["mix_is_sum"]
    assert [stem["suppression_db"] for stem in stored["stems"]] == pytest.approx(
        [stem["suppression_db"] for stem in stems], abs=0.25
    )


def test_encode_as_mixed_decodes_to_source_images(offset_song, tmp_path):
    run_command(encode, offset_song, "--as-mixed", "--rate", 600, "--tune", "sdr")
    stored = parse_strict_json(run_command(info, offset_song / "mix.iss", "--json").stdout)
    assert stored["as_mixed"] and stored["mix_is_sum"]
    assert "coded as mixed" in run_command(info, offset_song / "mix.iss").stdout
    run_command(decode, offset_song / "mix.wav", "-o", tmp_path / "out")
    assert compute_snr_db(B / 2, load_audio(tmp_path / "out/b.wav")) > 20


def test_encode_min_suppression_not_met_exits_3_and_writes_nothing(tmp_path):
    directory = write_tracks(tmp_path / "song", a=A, b=B)
    arguments = (directory, "-o", tmp_path / "out/song.iss", "--rate", 300, "--min-suppression")
    line = run_expecting_error(encode, *arguments, "40 dB", exit_code=3)
    assert "a by" in line and "b by" in line
    assert list(tmp_path.iterdir()) == [directory]
    run_command(encode, *arguments, 6)
    assert sorted(path.name for path in (tmp_path / "out").iterdir()) == ["song.iss", "song.wav"]


def test_encode_low_suppression_warns_despite_quiet(tmp_path):
    write_tracks(tmp_path, a=A, b=B, mix=A + B)
    assert "warning: muting a removes only" in run_command(encode, tmp_path, "-q").stderr
