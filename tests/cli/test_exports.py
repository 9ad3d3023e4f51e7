"""Stems files, lossy stems and groups."""

import json
import shutil
from pathlib import Path

import av
import mutagen
import numpy as np
import pytest
from mutagen.flac import FLAC, Picture

import isscodec
from helpers.cli_helpers import (
    SAMPLE_RATE,
    compute_snr_db,
    load_audio,
    require_programs,
    run_command,
    run_expecting_error,
    save_audio,
)
from helpers.song_factory import write_song
from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding.mp4 import find_box, iterate_boxes
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.stems_mp4 import open_stems_file
from isscodec.cli.decode import main

FREQUENCIES = {"kick": 220, "snare": 900, "bass": 110, "guitar": 1500, "lead vocal": 2500}
LENGTH = SAMPLE_RATE // 2
STEMS = {
    name: np.float32([[0.1], [0.05]] * np.sin(2 * np.pi * hz * np.arange(LENGTH) / SAMPLE_RATE))
    for name, hz in FREQUENCIES.items()
}


def encode_cover() -> bytes:
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = 8, 8, "rgb24"
    return bytes(encoder.encode(av.VideoFrame.from_ndarray(np.zeros((8, 8, 3), np.uint8)))[0])


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    directory = tmp_path_factory.mktemp("release")
    mix = save_audio(directory / "song.flac", sum(STEMS.values()), format="FLAC")
    side_info = isscodec.encode(STEMS, SAMPLE_RATE, mix=load_audio(mix), rate=200)
    (directory / "song.iss").write_bytes(side_info)
    file, picture = FLAC(mix), Picture()
    file.update(title="Été", artist="Band", bpm="120", isrc="GBAAA0000001")
    picture.data, picture.mime, picture.type = encode_cover(), "image/png", 3
    file.add_picture(picture)
    file.save()
    return directory


@pytest.fixture(autouse=True)
def working_directory(release, tmp_path, monkeypatch):
    shutil.copytree(release, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)


def describe_stems_file(path):
    """Return the manifest, each track's enabled flag, and each audio stream's format."""
    with open(path, "rb") as file:
        reader = ByteRangeReader(file)
        box, movie = find_box(reader, b"moov", b"udta", b"stem"), find_box(reader, b"moov")
        manifest = json.loads(reader.read(box.body_start, box.stop - box.body_start))
        enabled_flags = [
            reader.read(next(iterate_boxes(reader, track.body_start, track.stop)).body_start, 4)[3]
            & 1
            for track in iterate_boxes(reader, movie.body_start, movie.stop)
            if track.box_type == b"trak"
        ]
    with av.open(str(path)) as container:
        codecs = [stream.codec_context for stream in container.streams[:5]]
        formats = [(codec.type, codec.name, codec.channels, codec.sample_rate) for codec in codecs]
    return manifest, enabled_flags, formats


def test_stems_file_structure_matches_real_file(stems_file):
    run_command(main, "song.flac", "-o", "song.stem.mp4")
    manifest, *structure = describe_stems_file("song.stem.mp4")
    real_manifest, *real_structure = describe_stems_file(stems_file)
    assert structure == real_structure and structure[0] == [1, 0, 0, 0, 0]
    assert manifest.keys() == real_manifest.keys() and manifest["version"] == 1
    for name, settings in real_manifest["mastering_dsp"].items():
        assert manifest["mastering_dsp"][name].keys() == settings.keys()
        assert manifest["mastering_dsp"][name]["enabled"] is False
    assert [stem["name"] for stem in manifest["stems"]] == ["Drums", "Bass", "Other", "Vocals"]
    tags = mutagen.File("song.stem.mp4").tags
    assert (tags["©nam"], tags["©ART"], tags["tmpo"]) == (["Été"], ["Band"], [120])
    assert tags["covr"] == [encode_cover()]


def test_stems_file_tracks_are_groups_that_sum_to_master():
    result = isscodec.decode_files("song.flac", format="stem.mp4")
    assert result.stems[0].sources == ("kick", "snare")
    mix, tracks = open_stems_file("song.stem.mp4")
    samples = {name: track.read(0, LENGTH) for name, track in tracks}
    master = load_audio(Path("song.flac"))
    assert mix.length == LENGTH
    assert compute_snr_db(master, mix.read(0, LENGTH)) > 25
    assert compute_snr_db(master, sum(samples.values())) > 25
    assert compute_snr_db(STEMS["kick"] + STEMS["snare"], samples["Drums"]) > 20
    assert compute_snr_db(STEMS["lead vocal"], samples["Vocals"]) > 20
    isscodec.decode_files("song.flac", format="stem.mp4", force=True, duration=0.1)


@require_programs("ffmpeg", "ffprobe")
def test_stems_file_stempeg_reads_tracks_and_names():
    import stempeg

    run_command(main, "song.flac", "-o", "song.stem.mp4", "--group", "Riff=bass,guitar")
    tracks, sample_rate = stempeg.read_stems("song.stem.mp4")
    assert (len(tracks), sample_rate) == (5, SAMPLE_RATE)
    assert compute_snr_db(STEMS["bass"] + STEMS["guitar"], tracks[2, :LENGTH].T) > 20
    assert not tracks[3].any()


def test_stems_file_low_rate_mono_song_becomes_stereo_at_44100_hz():
    stems = {name: STEMS[name][:1, :8000] for name in ("bass", "kick")}
    save_audio(Path("mono.wav"), sum(stems.values()), 16000)
    mix = load_audio(Path("mono.wav"))
    Path("mono.iss").write_bytes(isscodec.encode(stems, 16000, mix=mix, rate=100))
    isscodec.decode_files("mono.wav", output="mono.stem.m4a")
    assert describe_stems_file("mono.stem.m4a")[2] == [("audio", "aac", 2, 44100)] * 5
    assert abs(open_stems_file("mono.stem.m4a")[0].length - LENGTH) < 50


@pytest.mark.parametrize("format_name", ["mp3", "m4a", "opus"])
def test_lossy_stems_are_tagged_and_replaced_only_if_unmodified(format_name):
    arguments = "song.flac", "--format", format_name, "--stem", "vocal", "-f"
    run_command(main, *arguments)
    run_command(main, *arguments)
    path = Path(f"song-stems/lead vocal.{format_name}")
    file = mutagen.File(path, easy=True)
    assert (file["title"], file["artist"]) == (["Été (lead vocal)"], ["Band"])
    assert b"GBAAA" not in path.read_bytes()
    with open_audio(path) as audio:
        assert audio.length / audio.sample_rate == pytest.approx(0.5, abs=0.001)
        assert audio.read(0, audio.length)[0].std() == pytest.approx(0.1 / 2**0.5, rel=0.1)
    file["title"] = "edited"
    file.save()
    assert "not an unmodified output" in run_expecting_error(main, *arguments, exit_code=7)


def test_lossy_stem_untagged_mix_is_titled_by_file_name():
    write_song(Path("plain"))
    isscodec.encode_files("plain")
    isscodec.decode_files("plain/mixture.wav", output="one.mp3", stems=["bass"])
    assert mutagen.File("one.mp3", easy=True)["title"] == ["mixture (bass)"]


def test_group_outputs_sum_exactly_to_mix():
    run_command(main, "song.flac", "--as-mixed", "--bits", 16, "--group", "kit=kick, SNARE")
    outputs = {path.stem: load_audio(path) for path in Path("song-stems").iterdir()}
    assert set(outputs) - {"residual"} == {"kit", "bass", "guitar", "lead vocal"}
    assert np.array_equal(sum(outputs.values()), load_audio(Path("song.flac")))
    run_command(main, "song.flac", "--group", "kit=kick,snare", "--stem", "kit", "-o", "kit.wav")
    assert compute_snr_db(STEMS["kick"] + STEMS["snare"], load_audio(Path("kit.wav"))) > 25


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--group kit", "such as rhythm=drums,bass"),
        ("--group kit=tuba", "no stem is called 'tuba'"),
        ("--group bass=kick", "would share one output"),
        ("--format mp3 --bits 24", "has no --bits"),
        ("-o a.stem.mp4 --stem bass", "holds every stem"),
        ("-o a.stem.mp4 --format mp3", "conflicts"),
        ("-o a.mp4", ".stem.mp4"),
    ],
)
def test_export_invalid_options_write_nothing(arguments, message):
    assert message in run_expecting_error(main, "song.flac", *arguments.split(), exit_code=2)
    assert len(list(Path().iterdir())) == 2
