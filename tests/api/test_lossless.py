"""The lossless layer and the delivery chunk, through files that libsndfile writes and reads."""

import json
import struct
import subprocess

import numpy as np
import pytest
import soundfile

import isscodec
from helpers.cli_helpers import (
    FIXTURE_SONG,
    compute_snr_db,
    load_audio,
    require_programs,
    run_command,
    run_expecting_error,
    save_audio,
)
from isscodec.audio.embedding.wav import build_chunk
from isscodec.audio.tags.stored import get_time_reference, read_path_tags
from isscodec.cli import decode, encode, info, pack

LENGTH, TIME_REFERENCE = 22050, 3600 * 96000 * 13
NAMES = ("bass", "drums", "keys")
BEXT = build_chunk("<", b"bext", struct.pack("<338sQH254x", b"take 3", TIME_REFERENCE, 1))
IXML = build_chunk("<", b"iXML", b"<BWFXML><TAKE>3</TAKE></BWFXML>")


def load_stem(name):
    return load_audio(FIXTURE_SONG / f"{name}.flac")[:, 44100 : 44100 + LENGTH].astype(float)


def append_chunks(path, chunks):
    data = path.read_bytes() + chunks
    path.write_bytes(b"RIFF" + struct.pack("<I", len(data) - 8) + data[8:])


def assert_identical(expected_path, actual_path):
    expected, actual = soundfile.info(expected_path), soundfile.info(actual_path)
    assert (actual.samplerate, actual.subtype) == (expected.samplerate, expected.subtype)
    bits = [soundfile.read(path)[0].view(np.int64) for path in (expected_path, actual_path)]
    np.testing.assert_array_equal(*bits)


@pytest.fixture(scope="module")
def plain_song(tmp_path_factory):
    directory = tmp_path_factory.mktemp("plain")
    for name in NAMES:
        save_audio(directory / f"{name}.wav", load_stem(name))
    save_audio(directory / "mixture.wav", sum(map(load_stem, NAMES)))
    run_command(encode.main, directory, "--lossless", "-q")
    return directory


@pytest.fixture(scope="module")
def studio_song(tmp_path_factory):
    """A master, and stems of every sample format, of which one has its own rate and length."""
    directory, rng = tmp_path_factory.mktemp("studio"), np.random.default_rng(0)
    bass, drums, keys = map(load_stem, NAMES)
    floats = (0.7 * keys).astype(np.float32)
    floats[0, :5] = -0.0, 1e-45, -1e-40, 1.5, 1e-20
    soundfile.write(directory / "keys.wav", floats.T, 44100, "FLOAT")
    save_audio(directory / "bass.wav", 0.7 * bass[:1], subtype="PCM_32")
    save_audio(directory / "drums.L.wav", drums[:1], subtype="PCM_24")
    save_audio(directory / "drums.R.wav", 0.9 * drums[1:, :-7], subtype="PCM_24")
    tone = 0.1 * np.sin(0.03 * np.arange(30001)) + rng.normal(0, 1e-5, (2, 30001))
    append_chunks(save_audio(directory / "tone.wav", tone, 96000, "PCM_24"), BEXT + IXML)
    with soundfile.SoundFile(directory / "mixture.flac", "w", 44100, 2) as file:
        file.title, file.artist = "Søng", "Band"
        file.write(0.8 * np.tanh(0.7 * bass[:1] + drums + floats).T)
    isscodec.encode_files(directory, lossless=True, rate=200)
    return directory


@pytest.mark.parametrize("threads", [1, 3])
def test_decode_plain_sum_is_exact(plain_song, tmp_path, threads):
    result = isscodec.decode_files(plain_song / "mixture.wav", output=tmp_path, threads=threads)
    assert result.is_lossless
    for name in NAMES:
        assert_identical(plain_song / f"{name}.wav", tmp_path / f"{name}.wav")


def test_encode_plain_sum_is_smaller_than_flac(plain_song, tmp_path):
    paths = [save_audio(tmp_path / f"{n}.flac", load_stem(n), format="FLAC") for n in NAMES]
    flac_bytes = sum(path.stat().st_size for path in paths)
    assert (plain_song / "mixture.iss").stat().st_size < flac_bytes / 1.3


def test_decode_every_sample_format_is_exact_and_keeps_chunks(studio_song, tmp_path):
    result = isscodec.decode_files(studio_song / "mixture.flac", output=tmp_path)
    assert {stem.name for stem in result.stems} == {"bass", "drums.L", "drums.R", "keys", "tone"}
    for stem in result.stems:
        assert_identical(studio_song / stem.path.name, stem.path)
    assert BEXT + IXML in (tmp_path / "tone.wav").read_bytes()
    assert read_path_tags(tmp_path / "bass.wav").fields["TITLE"] == ["Søng"]


def test_decode_excerpt_is_exact_and_shifts_timecode(studio_song, tmp_path):
    path = tmp_path / "tone.wav"
    mix = studio_song / "mixture.flac"
    isscodec.decode_files(mix, output=path, stems=["tone"], start=0.1, duration=0.1)
    expected = load_audio(studio_song / "tone.wav")[:, 9600:19200]
    np.testing.assert_array_equal(load_audio(path), expected)
    assert get_time_reference(read_path_tags(path)) == TIME_REFERENCE + 9600


@pytest.mark.parametrize(
    ("as_delivered", "sample_rate", "length"), [(False, 44100, LENGTH), (True, 96000, 30001)]
)
def test_decode_trimmed_file_keeps_metadata(
    studio_song, tmp_path, as_delivered, sample_rate, length
):
    side, path = tmp_path / "small.iss", tmp_path / "tone.wav"
    run_command(pack.main, "trim", studio_song / "mixture.iss", "-o", side)
    assert not isscodec.inspect_file(side).is_lossless
    mix = studio_song / "mixture.flac"
    isscodec.decode_files(mix, side, output=tmp_path, as_delivered=as_delivered)
    assert (soundfile.info(path).samplerate, soundfile.info(path).frames) == (sample_rate, length)
    tags = read_path_tags(path)
    assert get_time_reference(tags) == TIME_REFERENCE * sample_rate // 96000
    assert (tags.fields["TITLE"], tags.fields["ARTIST"]) == (["Søng"], ["Band"])
    if as_delivered:
        assert compute_snr_db(load_audio(studio_song / "tone.wav"), load_audio(path)) > 15


def test_decode_mix_in_other_container_is_exact(plain_song, tmp_path):
    samples = load_audio(plain_song / "mixture.wav")
    mix = save_audio(tmp_path / "mix.flac", samples, subtype="PCM_24", format="FLAC")
    isscodec.decode_files(mix, plain_song / "mixture.iss", output=tmp_path)
    assert_identical(plain_song / "keys.wav", tmp_path / "keys.wav")


def test_decode_mix_with_one_changed_sample_names_lossy_option(plain_song, tmp_path):
    samples = load_audio(plain_song / "mixture.wav")
    samples[0, 500] += 2**-15
    mix, output = save_audio(tmp_path / "mix.wav", samples), tmp_path / "stems"
    arguments = (mix, plain_song / "mixture.iss", "-o", output)
    assert "--lossy" in run_expecting_error(decode.main, *arguments, exit_code=4)
    assert not output.exists()
    report = json.loads(run_command(decode.main, *arguments, "--lossy", "--json").stdout)
    assert (report["lossless"], report["layers"]) == (False, 1)


def test_decode_corrupt_archive_salvages_lossy_stems(plain_song, tmp_path):
    side = tmp_path / "song.iss"
    side.write_bytes((plain_song / "mixture.iss").read_bytes()[:-100])
    with pytest.raises(isscodec.DamagedError):
        isscodec.decode_files(plain_song / "mixture.wav", side, output=tmp_path)
    result = isscodec.decode_files(plain_song / "mixture.wav", side, output=tmp_path, salvage=True)
    assert not result.is_lossless
    assert "lossless layer is corrupt" in result.warnings[0]


@require_programs("ffmpeg")
def test_encode_lossy_mix_decodes_exactly_from_any_copy(plain_song, tmp_path):
    mix, side = tmp_path / "mix.mp3", tmp_path / "mix.iss"
    subprocess.run(["ffmpeg", "-v", "error", "-i", plain_song / "mixture.wav", mix], check=True)
    result = isscodec.encode_files(plain_song, mix=mix, lossless=True)
    assert any("lossy file" in warning for warning in result.warnings)
    isscodec.decode_files(plain_song / "mixture.wav", side, output=tmp_path)
    assert_identical(plain_song / "bass.wav", tmp_path / "bass.wav")


def test_encode_without_mix_decodes_exactly_from_written_sum(studio_song, tmp_path):
    stems = [studio_song / "bass.wav", studio_song / "tone.wav"]
    result = isscodec.encode_files(stems, output=tmp_path / "song.iss", lossless=True)
    isscodec.decode_files(result.mix_output, output=tmp_path)
    for path in stems:
        assert_identical(path, tmp_path / path.name)


def test_encode_64_bit_floats_is_rejected(plain_song, tmp_path):
    path = save_audio(tmp_path / "wide.wav", load_stem("keys") / 3, subtype="DOUBLE")
    output = tmp_path / "song.iss"
    with pytest.raises(isscodec.InputError, match="64-bit"):
        isscodec.encode_files([path, plain_song / "bass.wav"], output=output, lossless=True)
    assert not output.exists()


def test_verify_changed_stem_is_not_exact(plain_song, tmp_path):
    side = plain_song / "mixture.iss"
    assert run_command(info.main, side, "--verify", plain_song).stdout.count("exact") == 3
    samples = load_stem("keys")
    samples[1, 9] += 2**-15
    stems = [save_audio(tmp_path / "keys.wav", samples), *plain_song.glob("[bdm]*.wav")]
    result = run_command(info.main, side, "--json", "--verify", *stems, exit_code=4)
    report = {stem["name"]: stem for stem in json.loads(result.stdout)["stems"]}
    assert [report[name]["exact"] for name in NAMES] == [True, True, False]
    isscodec.decode_files(plain_song / "mixture.wav", output=tmp_path / "lossy", lossy=True)
    expected_db = compute_snr_db(samples, load_audio(tmp_path / "lossy" / "keys.wav"))
    assert report["keys"]["sdr_db"] == pytest.approx(expected_db, abs=0.1)
