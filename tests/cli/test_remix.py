import io
import json
import shutil

import av
import mutagen
import numpy as np
import pytest
import soundfile

import isscodec
from helpers.cli_helpers import (
    SAMPLE_RATE,
    compute_snr_db,
    load_audio,
    require_programs,
    run_bash,
    run_command,
    run_expecting_error,
    save_audio,
)
from isscodec.audio.reading.reader import open_audio
from isscodec.cli.pack import main as pack
from isscodec.cli.remix import main


@pytest.fixture(scope="module")
def stems(song_stems):
    return {name: stem[:, 2 * SAMPLE_RATE : 4 * SAMPLE_RATE] for name, stem in song_stems.items()}


@pytest.fixture(scope="module")
def mix(stems):
    return sum(stems.values())


@pytest.fixture(scope="module")
def side_info_bytes(stems):
    return isscodec.encode(stems, SAMPLE_RATE, rate=[16, 300], tune="sdr")


@pytest.fixture(autouse=True)
def write_song(tmp_path, monkeypatch, mix, side_info_bytes):
    monkeypatch.chdir(tmp_path)
    save_audio(tmp_path / "song.wav", mix)
    (tmp_path / "song.iss").write_bytes(side_info_bytes)


def render_remix(*options, mix_path="song.wav"):
    run_command(main, mix_path, *options, "-fo", "out.wav")
    return load_audio("out.wav")


def read_samples(path):
    with open_audio(path) as audio:
        return audio.read(0, audio.length)


def test_remix_without_changes_equals_mix(mix):
    assert np.array_equal(render_remix(), mix)
    assert np.array_equal(render_remix("--gain", "bass=0", "--pan", "keys=0"), mix)


def test_remix_each_control_matches_reference(stems, mix):
    voice = stems["vocals"]
    panned_left = np.stack([voice.sum(0) / np.sqrt(2), 0 * voice[1]])
    for options, reference in [
        ("--karaoke", mix - voice),
        ("--karaoke --gain vocals=-20", mix - 0.9 * voice),
        ("--mute BASS --mute Keys", stems["drums"] + voice),
        ("--solo drums --solo bass", stems["drums"] + stems["bass"]),
        ("--solo vocals --pan vocals=-1", panned_left),
    ]:
        assert compute_snr_db(reference, render_remix(*options.split())) > 25, options


def test_remix_lower_rate_has_lower_snr(stems):
    high_rate, low_rate = (render_remix("--solo", "drums", "--rate", rate) for rate in (300, 16))
    assert compute_snr_db(stems["drums"], high_rate) > compute_snr_db(stems["drums"], low_rate) + 6


def test_remix_streamed_excerpt_matches_full_remix():
    full_remix = render_remix("--karaoke")
    options = ("--karaoke", "--start", "0:01", "--duration", 0.5, "-o", "-")
    streamed = soundfile.read(io.BytesIO(run_command(main, "song.wav", *options).stdout_bytes))[0].T
    assert np.abs(streamed - full_remix[:, SAMPLE_RATE : SAMPLE_RATE * 3 // 2]).max() <= 2**-15


def test_remix_boost_over_full_scale_is_limited_with_warning():
    result = run_command(main, "song.wav", "--gain", "drums=24", "-o", "loud.wav", "-q", "--json")
    assert "limited" in result.stderr
    unlimited = render_remix("--gain", "drums=24", "--bits", "float")
    peak_db = json.loads(result.stdout)["peak_db"]
    assert 20 * np.log10(np.abs(unlimited).max()) == pytest.approx(peak_db, abs=0.01)
    assert np.sum(np.abs(load_audio("loud.wav")) > 0.9999) < np.sum(np.abs(unlimited) > 1) / 10


@require_programs("ffmpeg")
def test_remix_resampled_copy_keeps_timeline_level_and_rate(tmp_path, stems, mix):
    save_audio(tmp_path / "backing.wav", mix - stems["vocals"])
    filters = "-af aresample=48000,adelay=700S:all=1,volume=0.5"
    run_bash(
        f"ffmpeg -i song.wav {filters} song.flac; ffmpeg -i backing.wav {filters} a.wav", tmp_path
    )
    assert compute_snr_db(load_audio("a.wav"), render_remix("--karaoke", mix_path="song.flac")) > 25


@require_programs("ffmpeg")
@pytest.mark.parametrize("suffix", ["wav", "flac", "aiff", "mp3", "m4a", "opus"])
def test_remix_any_format_keeps_tags_and_cover(tmp_path, suffix):
    run_bash(
        "ffmpeg -i song.wav -f lavfi -i color=s=16x16:d=0.04 -map 0 -map 1 -c:v png "
        "-metadata title=Tïtle -metadata artist=歌手 song.mp3",
        tmp_path,
    )
    run_command(main, "song.mp3", "-o", f"out.{suffix}")
    with av.open(f"out.{suffix}") as output:
        tags = {**output.metadata, **output.streams.audio[0].metadata}
        assert (tags["title"], tags["artist"]) == ("Tïtle", "歌手")
        assert len(output.streams.video) == 1
    if suffix != "opus":  # which is always at 48 kHz
        input_mix = read_samples("song.mp3")
        assert (
            compute_snr_db(input_mix, read_samples(f"out.{suffix}")[:, : input_mix.shape[1]]) > 15
        )


@require_programs("ffmpeg")
def test_remix_latin_1_tags_are_decoded(tmp_path):
    run_bash(r"ffmpeg -i song.wav -metadata title=$'Caf\xe9' old.wav", tmp_path)
    run_command(main, "old.wav", "song.iss", "-o", "out.flac")
    assert mutagen.File("out.flac")["title"] == ["Café"]


@require_programs("ffmpeg")
def test_remix_embedded_side_info_is_used_and_not_copied(tmp_path):
    run_bash("ffmpeg -i song.wav -metadata title=T song.opus", tmp_path)
    run_command(pack, "embed", "song.opus", "-o", "one.opus")
    run_command(
        main, "-", "--karaoke", "-o", "out.flac", stdin=(tmp_path / "one.opus").read_bytes()
    )
    assert dict(mutagen.File("out.flac").tags).keys() - {"encoder"} == {"title"}


def test_remix_invalid_arguments_exit_without_output(tmp_path, mix):
    save_audio(tmp_path / "other.wav", mix[:, ::-1])
    shutil.copy("song.iss", "other.iss")
    for arguments, exit_code, expected in [
        ("song.wav --mute guitar -o out.wav", 2, "'bass', 'drums', 'keys', 'vocals'"),
        ("song.wav --pan bass=2 -o out.wav", 2, "-1 (left)"),
        ("song.wav --gain bass=1 --gain BASS=2 -o out.wav", 2, "twice"),
        ("song.wav --pan bass=1 --pan bass=0 -o out.wav", 2, "--pan names one stem twice"),
        ("song.wav --gain bass=72 -o out.wav", 2, "--gain bass=72 exceeds"),
        ("song.wav --start 9 -o out.wav", 2, "past the end"),
        ("song.wav --bits float -o out.flac", 2, "cannot hold"),
        ("song.wav -o out.txt", 2, ".flac"),
        ("song.wav -fo song.wav", 7, "is an input"),
        ("other.wav -o out.wav", 4, "not the mix"),
    ]:
        assert expected in run_expecting_error(main, *arguments.split(), exit_code=exit_code)
    assert not list(tmp_path.glob("out.*"))
