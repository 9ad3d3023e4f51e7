"""--library and --batch of iss-decode, iss-remix and iss-pack embed."""

import json
import os
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import generate_noise, load_audio, run_command, save_audio
from helpers.song_factory import SAMPLE_RATE, write_song
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.cli import decode, pack, remix


@pytest.fixture(scope="module")
def collection(tmp_path_factory):
    """Three mixes under music/, and their side information under unrelated names in side/."""
    directory = tmp_path_factory.mktemp("collection")
    for seed, name in enumerate(["a", "album/b", "album/c"]):
        song = write_song(directory / f"songs/{seed}", seed)
        isscodec.encode_files(song, output=directory / f"side/nested/{seed}.iss")
        save_audio(directory / f"music/{name}.wav", load_audio(song / "mixture.wav"), SAMPLE_RATE)
    return directory


@pytest.fixture(autouse=True)
def working_directory(collection, tmp_path, monkeypatch):
    shutil.copytree(collection, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def run_batch(command, *arguments, exit_code=0):
    arguments = (*arguments, "--batch", "music", "-o", "out", "--json")
    songs = json.loads(run_command(command, *arguments, exit_code=exit_code).stdout)["songs"]
    return [song["status"] for song in songs]


@pytest.mark.parametrize("intro_length", [-2000, 0, 777, 70 * SAMPLE_RATE])
def test_search_library_shifted_inverted_copy_is_found(intro_length):
    mix = load_audio(Path("music/album/b.wav"))[:, max(-intro_length, 0) :]
    intro = generate_noise(99, max(intro_length, 0))
    save_audio(Path("copy.wav"), np.hstack([intro, -0.5 * mix]), SAMPLE_RATE)
    assert isscodec.search_library("copy.wav", "side") == Path("side/nested/1.iss")


def test_library_lossy_resampled_copy_decodes_and_remixes():
    isscodec.remix_file("music/a.wav", library="side", output="copy.opus")
    for command in (decode.main, remix.main):
        arguments = ["-o", "remix.wav"] if command is remix.main else []
        result = run_command(command, "copy.opus", "--library", "side", "--json", *arguments)
        assert Path(json.loads(result.stdout)["side"]) == Path("side/nested/0.iss")
    run_command(pack.main, "embed", "copy.opus", "--library", "side", "-o", "embedded.opus")
    extracted = isscodec.extract_side_info("embedded.opus").output
    assert extracted.read_bytes() == Path("side/nested/0.iss").read_bytes()


def test_search_library_instrumental_matches_only_its_own_file(song_stems):
    voice_name = next(name for name in song_stems if name.startswith("vo"))
    versions = {"full": song_stems, "instrumental": song_stems.copy()}
    del versions["instrumental"][voice_name]
    for name, stems in versions.items():
        mix = save_audio(Path(f"{name}.wav"), np.pad(sum(stems.values()), [(0, 0), (100, 0)]) / 2)
        with pytest.raises(isscodec.WrongMixError, match="matches no side information"):
            isscodec.search_library(mix, "side")
        Path(f"side/{name}.iss").write_bytes(isscodec.encode(stems, 44100, mode="wiener"))
    library = isscodec.load_library("side")
    for name in versions:
        assert isscodec.search_library(f"{name}.wav", library).stem == name


def test_search_library_same_mix_selects_largest_file():
    isscodec.encode_files("songs/0", output="side/large.iss", rate=100)
    assert isscodec.search_library("music/a.wav", "side").name == "large.iss"


def test_search_library_indistinguishable_mixes_need_exact_input():
    mix = load_audio(Path("songs/0/mixture.wav"))
    save_audio(Path("songs/0/mixture.wav"), mix + generate_noise(5, 16000, 2, 1e-4), SAMPLE_RATE)
    isscodec.encode_files("songs/0", output="side/dithered.iss", rate=100)
    assert isscodec.search_library("music/a.wav", "side").name == "0.iss"
    save_audio(Path("copy.wav"), mix / 2, SAMPLE_RATE)
    with pytest.raises(isscodec.WrongMixError, match="different mixes"):
        isscodec.search_library("copy.wav", "side")


def test_search_library_file_without_verification_is_named_but_not_used():
    path = Path("side/nested/0.iss")
    path.write_bytes(pack_side_info(replace(parse_side_info(path.read_bytes()), extensions={})))
    with pytest.raises(isscodec.WrongMixError, match=r"0\.iss: it may match"):
        isscodec.search_library("music/a.wav", "side")


def test_load_library_invalid_files_are_skipped_with_one_warning():
    Path("side/empty.iss").touch()
    Path("side/truncated.iss").write_bytes(Path("side/nested/0.iss").read_bytes()[:60])
    library = isscodec.load_library("side")
    assert len(library.paths) == 3 and "skipped 2 paths" in library.warnings[0]
    with pytest.raises(isscodec.InputError, match="no valid"):
        isscodec.load_library("music")
    with pytest.raises(isscodec.UsageError, match="omit `side`"):
        isscodec.decode_files("music/a.wav", "side/nested/0.iss", library=library)


def test_decode_batch_failure_is_isolated_and_run_resumes():
    original = Path("music/album/b.wav").read_bytes()
    Path("music/album/b.wav").write_bytes(b"not audio")
    arguments = decode.main, "--library", "side"
    assert run_batch(*arguments, exit_code=1) == ["written", "failed", "written"]
    Path("music/album/b.wav").write_bytes(original)
    assert run_batch(*arguments) == ["kept", "written", "kept"]
    expected = isscodec.decode_files("music/album/b.wav", "side/nested/1.iss").stems[0].path
    assert Path("out/album/b-stems/bass.wav").read_bytes() == expected.read_bytes()
    Path("out/a-stems/bass.wav").unlink()
    os.utime("side/nested/2.iss", (0, 0))
    result = isscodec.decode_batch("music", output="out", library="side")
    assert [song.status for song in result.songs] == ["written", "kept", "written"]


def test_remix_batch_other_options_need_force_and_edits_are_never_replaced():
    arguments = remix.main, "--library", "side", "--format", "flac"
    assert run_batch(*arguments, "--karaoke") == ["written"] * 3
    assert run_batch(*arguments, "--mute", "bass", exit_code=1) == ["failed"] * 3
    Path("out/a.flac").write_bytes(b"edited")
    statuses = run_batch(*arguments, "--mute", "bass", "-f", exit_code=1)
    assert statuses == ["failed", "written", "written"]
    shutil.rmtree("out/.iss-batch")
    assert run_batch(*arguments, "-f", exit_code=1) == ["failed"] * 3
    assert Path("out/a.flac").read_bytes() == b"edited"


def test_embed_batch_in_worker_processes_embeds_each_file():
    assert run_batch(pack.main, "embed", "--library", "side", "--jobs", 2) == ["written"] * 3
    extracted = isscodec.extract_side_info("out/album/c.wav").output
    assert extracted.read_bytes() == Path("side/nested/2.iss").read_bytes()


def test_decode_batch_sidecars_are_used_and_name_collisions_resolved():
    with pytest.raises(isscodec.InputError, match="no audio file has side information"):
        isscodec.decode_batch("music", output="music/dj")
    shutil.copy("side/nested/0.iss", "music/a.iss")
    isscodec.remix_file("music/a.wav", output="music/a.flac")
    for status in ("written", "kept"):
        result = isscodec.decode_batch("music", output="music/dj", format="stem.mp4")
        assert [song.status for song in result.songs] == [status] * 2 + ["skipped"] * 2
    names = sorted(path.name for path in Path("music/dj").glob("*.mp4"))
    assert names == ["a.flac.stem.mp4", "a.wav.stem.mp4"]


@pytest.mark.parametrize("options", [{"output": "music"}, {"output": "-"}, {"mutes": ["a"]}])
def test_remix_batch_invalid_argument_raises_before_any_song(options):
    with pytest.raises(isscodec.UsageError):
        isscodec.remix_batch("music", **{"output": "out", "library": "side"} | options)
