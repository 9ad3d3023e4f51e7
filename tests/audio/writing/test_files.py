import io
import os
import signal
import subprocess
import sys

import numpy as np
import pytest
import soundfile

from helpers.cli_helpers import SAMPLE_RATE, generate_noise, load_audio
from isscodec.audio import outputs
from isscodec.audio.outputs import check_outputs, open_atomic_outputs
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.writing.files import build_stem_paths, write_audio, write_stems
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.pcm_writer import build_wav_header
from isscodec.audio.writing.quantisation import find_exact_sample_format
from isscodec.dsp.signal import ArraySignal
from isscodec.errors import OutputError, UsageError

LENGTH = 20001
FORMATS = [
    *(
        (container, sample_format)
        for container in ("wav", "aiff")
        for sample_format in ("16", "24", "32", "float")
    ),
    ("flac", "16"),
    ("flac", "24"),
]
linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")


def write_and_read_stems(directory, stems, sample_formats, mix=None, container="wav"):
    """Return the stems as read back from their files, and the clipping statistics."""
    paths = build_stem_paths(directory, stems, container)
    formats = {
        name: AudioFormat(container, SAMPLE_RATE, *stem.shape, sample_format)
        for (name, stem), sample_format in zip(stems.items(), sample_formats, strict=True)
    }
    blocks = [
        {name: stem[:, block_range] for name, stem in stems.items()}
        for block_range in np.s_[:999, 999:]
    ]
    clipping_stats = write_stems(blocks, paths, formats, None if mix is None else ArraySignal(mix))
    return {name: load_audio(path).astype(float) for name, path in paths.items()}, clipping_stats


def split_into_stems(mix, stem_count):
    """Return unquantised stems that sum to `mix`, up to float32 rounding."""
    parts = (
        np.random.default_rng(0).normal(0, 0.02, (stem_count - 1, *mix.shape)).astype(np.float32)
    )
    parts[0, :, :5000] = 0
    return {f"s{index}": part for index, part in enumerate([*parts, mix - parts.sum(0)])}


@pytest.mark.parametrize(("container", "sample_format"), FORMATS)
@pytest.mark.parametrize("channel_count", [1, 6])
def test_write_stems_every_format_is_exact_and_deterministic(
    tmp_path, container, sample_format, channel_count
):
    samples = generate_noise(0, LENGTH, channel_count, peak=1)
    read_back, _ = write_and_read_stems(
        tmp_path, {"a": samples}, [sample_format], container=container
    )
    path = tmp_path / f"a.{container}"
    assert np.array_equal(read_back["a"], samples)
    assert (open_audio(path).sample_format, open_audio(path).length) == (sample_format, LENGTH)
    assert b"PEAK" not in path.read_bytes()[:200]
    stream = io.BytesIO()
    write_audio(
        stream, [samples], AudioFormat(container, SAMPLE_RATE, channel_count, LENGTH, sample_format)
    )
    assert stream.getvalue() == path.read_bytes()


def test_write_stems_fractional_values_round_to_nearest(tmp_path):
    lsb_values = np.tile(np.float32([-1e-6, 0.49, 0.51, -0.51, 7.6]), (1, 300))
    read_back, _ = write_and_read_stems(tmp_path, {"a": lsb_values / 2**15}, ["16"])
    assert list(read_back["a"][0, :5] * 2**15) == [0, 0, 1, -1, 8]


@pytest.mark.parametrize("sample_formats", [["16"] * 30, ["24"] * 4, ["16", "24", "16"]], ids=len)
def test_write_stems_with_mix_sum_is_exact_and_silence_stays_zero(tmp_path, sample_formats):
    mix = (
        generate_noise(1, LENGTH, peak=0.5)
        + ("24" in sample_formats) * generate_noise(2, LENGTH, peak=0.003) / 256
    )
    stems = split_into_stems(mix, len(sample_formats))
    read_back, clipping_stats = write_and_read_stems(tmp_path, stems, sample_formats, mix)
    assert np.array_equal(sum(read_back.values()), mix)
    assert not read_back["s0"][:, :5000].any()
    assert max(np.abs(read_back[name] - stems[name]).max() for name in stems) < 1.1 / 2**15
    assert not clipping_stats.moved and not clipping_stats.clipped


def make_clipping_stems(**other_stems):
    """The stem `loud` exceeds full scale by 0.05 at every 500th sample."""
    loud = generate_noise(0, LENGTH)
    loud[:, 500::500] = 1.05
    return {"loud": loud, **other_stems}


def test_write_stems_masked_excess_moves_and_keeps_the_sum(tmp_path):
    stems = make_clipping_stems(
        silent=generate_noise(1, LENGTH) * 0, masker=generate_noise(2, LENGTH, peak=0.4)
    )
    stems["masker"][:, 500::500] = -0.25
    mix = np.rint(sum(stems.values()) * 2**15) / 2**15
    read_back, clipping_stats = write_and_read_stems(tmp_path, stems, ["16"] * 3, mix)
    assert np.array_equal(sum(read_back.values()), mix)
    assert not read_back["silent"].any()
    assert (clipping_stats.moved, clipping_stats.clipped) == ({"loud": 80}, {})


@pytest.mark.parametrize("sample_format", ["16", "24", "float"])
@pytest.mark.parametrize(
    "other",
    [
        generate_noise(1, LENGTH, peak=2**-14),
        generate_noise(1, LENGTH, peak=0.001) - 0.3,
        np.tile(-0.3 * np.cos(np.arange(LENGTH, dtype=np.float32) * np.pi / 250), (2, 1)),
    ],
    ids=["dither", "dc_offset", "bass_tone"],
)
def test_write_stems_unmasked_excess_is_clipped(tmp_path, other, sample_format):
    stems = make_clipping_stems(other=other)
    read_back, clipping_stats = write_and_read_stems(
        tmp_path, stems, ["16", sample_format], sum(stems.values())
    )
    assert np.abs(read_back["other"] - other).max() < min(
        10 ** (-46 / 20), 3.3 * other.std() + 3 / 2**15
    )
    assert clipping_stats.clipped == {"loud": 80}


def test_write_stems_excerpt_with_preroll_equals_the_whole(tmp_path):
    stems = make_clipping_stems(other=generate_noise(1, LENGTH, peak=0.02))
    mix, start, preroll = sum(stems.values()), 990, 256
    expected, _ = write_and_read_stems(tmp_path, stems, ["16"] * 2, mix)
    paths = build_stem_paths(tmp_path, stems)
    formats = dict.fromkeys(stems, AudioFormat("wav", SAMPLE_RATE, 2, LENGTH - start, "16"))
    blocks = [
        {name: stem[:, block] for name, stem in stems.items()}
        for block in np.s_[start - preroll : 900, 900:]
    ]
    write_stems(blocks, paths, formats, ArraySignal(mix), start, preroll=preroll)
    assert np.array_equal(load_audio(paths["other"]), expected["other"][:, start:])


def test_write_stems_unavoidable_clipping_is_counted(tmp_path):
    stems = {"a": np.zeros((1, 2000), np.float32), "b": np.full((1, 2000), 0.75, np.float32)}
    stems["a"][0, :3] = 1.5
    for mix in (None, sum(stems.values())):
        read_back, clipping_stats = write_and_read_stems(tmp_path, stems, ["16", "16"], mix)
        assert clipping_stats.clipped == {"a": 3} and read_back["a"].max() == 1 - 2**-15
    assert write_and_read_stems(tmp_path, stems, ["float", "float"])[0]["a"].max() == 1.5


def test_find_exact_sample_format_result_neither_rounds_nor_clips():
    block = generate_noise(0)
    assert find_exact_sample_format([block, block * 0 - 1]) == "16"
    assert find_exact_sample_format([block, block / 256]) == "24"
    assert find_exact_sample_format([block / 256, block * 0 + 1]) == "float"


@linux_only  # the file is sparse there
def test_build_wav_header_above_4_gib_is_rf64(tmp_path):
    audio_format = AudioFormat("wav", SAMPLE_RATE, 2, 2**30 + 5, "16")
    path = tmp_path / "long.wav"
    path.write_bytes(header := build_wav_header(audio_format))
    os.truncate(path, len(header) + audio_format.data_bytes)
    assert (soundfile.info(path).format, soundfile.info(path).frames) == (
        "RF64",
        audio_format.length,
    )
    assert open_audio(path).length == audio_format.length
    assert build_wav_header(AudioFormat("wav", SAMPLE_RATE, 2, 2**30 - 20, "16")).startswith(
        b"RIFF"
    )


def test_audio_format_float_flac_is_rejected():
    with pytest.raises(UsageError, match="`bits=24`") as error:
        AudioFormat("flac", SAMPLE_RATE, 2, 10, "float")
    assert error.value.parameter == "bits"


def test_build_stem_paths_unsafe_names_are_sanitised_and_others_kept(tmp_path):
    expected = {
        "../x": "_.._x",
        "/etc/x": "_etc_x",
        "a/b\\c": "a_b_c",
        "CON": "_CON",
        "nul.take2": "_nul.take2",
        "a\x1b[2J\n": "a_[2J_",
        "é" * 200: "é" * 125,
        "ボーカル, v1.2 (Ü)": "ボーカル, v1.2 (Ü)",
        "Conga": "Conga",
    }
    paths = build_stem_paths(tmp_path, expected)
    assert paths == {name: tmp_path / f"{file_name}.wav" for name, file_name in expected.items()}


def test_check_outputs_conflicting_path_is_rejected(tmp_path):
    (source := tmp_path / "in.wav").touch()
    (old := tmp_path / "old.wav").touch()
    (link := tmp_path / "link.wav").symlink_to(source)
    check_outputs([old, tmp_path / "new" / "a.wav"], [source], force=True)
    for path, force, cause in [
        (old, False, "exists already"),
        (source, True, "is an input"),
        (link, True, "is an input"),
        (tmp_path, True, "is a directory"),
        (old / "a.wav", True, "is not a directory"),
    ]:
        with pytest.raises(OutputError, match=cause) as error:
            check_outputs([path], [source], force)
        assert error.value.parameter == ("output" if force else "force")


@pytest.mark.parametrize("has_unnamed_files", [True, False])
def test_open_atomic_outputs_creates_all_files_or_none(tmp_path, monkeypatch, has_unnamed_files):
    if not has_unnamed_files:
        monkeypatch.setattr(outputs, "_open_unnamed_file", lambda directory: None)
    paths = [tmp_path / "old", tmp_path / "new" / "deep" / "b"]
    paths[0].write_text("before")
    with pytest.raises(KeyboardInterrupt), open_atomic_outputs(paths) as files:
        files[0].write(b"half")
        raise KeyboardInterrupt
    assert list(tmp_path.iterdir()) == paths[:1] and paths[0].read_text() == "before"
    with open_atomic_outputs(paths) as files:
        for file in files:
            file.write(b"after")
    assert {path: path.read_text() for path in tmp_path.rglob("*") if path.is_file()} == (
        dict.fromkeys(paths, "after")
    )


@linux_only
def test_open_atomic_outputs_after_sigkill_leaves_no_file(tmp_path):
    script = """if True:
        import os, signal
        from isscodec.audio.outputs import open_atomic_outputs
        with open_atomic_outputs(["a.wav"]) as (file,):
            file.write(bytes(100000))
            os.kill(os.getpid(), signal.SIGKILL)
    """
    assert (
        subprocess.run([sys.executable, "-c", script], cwd=tmp_path).returncode == -signal.SIGKILL
    )
    assert not any(tmp_path.iterdir())


@linux_only
@pytest.mark.parametrize("container", ["wav", "flac", "aiff"])
@pytest.mark.parametrize("missing_bytes", [1, 50000])
def test_write_stems_on_full_disk_leaves_no_file(tmp_path, container, missing_bytes):
    import resource

    stems = {"a": generate_noise(0, LENGTH, peak=1)}
    write_and_read_stems(tmp_path, stems, ["16"], container=container)
    max_file_bytes = (tmp_path / f"a.{container}").stat().st_size - missing_bytes
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (max_file_bytes, limits[1]))
    try:
        with pytest.raises(OutputError, match="free some disk space"):
            write_and_read_stems(tmp_path / "full", stems, ["16"], container=container)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert not (tmp_path / "full").exists()
