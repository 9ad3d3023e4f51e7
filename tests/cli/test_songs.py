"""Songs with unusual formats, through the encoder and the decoder."""

import os
import sys

import numpy as np
import pytest
import soundfile

from helpers.cli_helpers import (
    SAMPLE_RATE,
    compute_snr_db,
    generate_noise,
    load_audio,
    run_bash,
    run_command,
    save_audio,
)
from isscodec.cli.decode import main as decode
from isscodec.cli.encode import main as encode


def run_round_trip(directory, stems, *options, rate=SAMPLE_RATE, subtype="PCM_16"):
    """The stems as decoded against their own sum, and that sum."""
    for name, samples in stems.items():
        save_audio(directory / "in" / f"{name}.wav", samples, rate, subtype)
    run_command(encode, directory / "in", "-qo", directory / "song.iss", "--tune", "sdr", *options)
    run_command(decode, directory / "song.wav", "-o", directory / "out")
    decoded = {path.stem: load_audio(path) for path in (directory / "out").iterdir()}
    assert decoded.keys() == stems.keys()
    return decoded, load_audio(directory / "song.wav")


def generate_tones(stem_count, channel_count=2, length=12000, peak=0.03):
    """Stems on the 16-bit grid, each channel with a pitch of its own."""
    frequencies = np.linspace(0.05, 1, stem_count * channel_count).reshape(
        stem_count, channel_count, 1
    )
    waves = np.rint(peak * 2**15 * np.sin(frequencies * np.arange(length))) / 2**15
    return {f"s{n}": wave.astype(np.float32) for n, wave in enumerate(waves)}


@pytest.mark.parametrize(
    ("stem_count", "channel_count", "rate"),
    [(2, 1, 8000), (2, 2, 192000), (2, 6, 48000), (3, 8, 48000), (30, 2, SAMPLE_RATE)],
)
def test_round_trip_channel_counts_and_sample_rates_sum_to_the_mix(
    tmp_path, stem_count, channel_count, rate
):
    stems = generate_tones(stem_count, channel_count)
    kbps = stem_count * channel_count * rate / 1000
    decoded, mix = run_round_trip(tmp_path, stems, "--rate", kbps, rate=rate)
    assert np.array_equal(sum(decoded.values()), mix)
    assert min(compute_snr_db(stems[name], decoded[name]) for name in stems) > 20
    assert soundfile.info(tmp_path / "out" / "s0.wav").samplerate == rate


@pytest.mark.parametrize("length", [1, 2, 100])
def test_round_trip_short_clip_sums_to_the_mix(tmp_path, length):
    decoded, mix = run_round_trip(
        tmp_path, {"a": generate_noise(0, length), "b": generate_noise(1, length)}
    )
    assert mix.shape == (2, length) and np.array_equal(decoded["a"] + decoded["b"], mix)


def test_round_trip_identical_channels(tmp_path):
    stems = {name: stem.repeat(2, axis=0) for name, stem in generate_tones(3, 1).items()}
    decoded, _ = run_round_trip(tmp_path, stems)
    assert min(compute_snr_db(stems[name], decoded[name]) for name in stems) > 20


def test_round_trip_stems_that_cancel(tmp_path):
    tone = generate_tones(1)["s0"]
    decoded, mix = run_round_trip(tmp_path, {"a": tone, "b": -tone}, "--rate", 128)
    assert not mix.any() and np.array_equal(decoded["a"], -decoded["b"])
    assert compute_snr_db(tone, decoded["a"]) > 20


def test_round_trip_floats_over_full_scale(tmp_path):
    stems = generate_tones(2, peak=3)
    decoded, _ = run_round_trip(tmp_path, stems, "--rate", 128, subtype="FLOAT")
    assert compute_snr_db(stems["s0"], decoded["s0"]) > 20 and decoded["s0"].max() > 2.5


def test_round_trip_full_scale_stem_sums_to_the_mix(tmp_path):
    square = np.where(generate_tones(1)["s0"] > 0, 1 - 2**-15, -1)
    against = -np.sign(square) * np.abs(generate_noise(0, 12000))
    decoded, mix = run_round_trip(tmp_path, {"square": square, "against": against})
    assert np.array_equal(sum(decoded.values()), mix)


def test_round_trip_silence_is_exact_and_short_stems_are_padded(tmp_path, song_stems):
    stems = {name: stem[:, : 2 * SAMPLE_RATE] for name, stem in song_stems.items()}
    stems.update(muted=stems["keys"] * 0, bass=stems["bass"][:, :SAMPLE_RATE])
    decoded, mix = run_round_trip(tmp_path, stems)
    assert {stem.shape for stem in decoded.values()} == {(2, 2 * SAMPLE_RATE)}
    assert not decoded["muted"].any()
    assert (
        not decoded["vocals"][:, : 3 * SAMPLE_RATE // 2].any()
        and not decoded["bass"][:, SAMPLE_RATE:].any()
    )
    assert np.array_equal(sum(decoded.values()), mix)


def test_round_trip_silent_song(tmp_path):
    decoded, _ = run_round_trip(tmp_path, {"a": generate_noise(0) * 0, "b": generate_noise(0) * 0})
    assert not decoded["a"].any() and not decoded["b"].any()


def test_round_trip_keeps_sample_formats_and_channels(tmp_path):
    stems = generate_tones(3)
    save_audio(tmp_path / "in" / "mono.aiff", stems["s0"][:1], subtype="PCM_24", format="AIFF")
    save_audio(tmp_path / "in" / "float.wav", stems["s1"], subtype="FLOAT")
    save_audio(tmp_path / "in" / "slow.flac", stems["s2"][:, :6000], 22050, format="FLAC")
    run_command(encode, tmp_path / "in", "-qo", tmp_path / "song.iss")
    run_command(decode, tmp_path / "song.wav", "-o", tmp_path / "out")
    infos = {path.stem: soundfile.info(path) for path in (tmp_path / "out").iterdir()}
    assert {name: (info.channels, info.subtype) for name, info in infos.items()} == {
        "mono": (1, "PCM_24"),
        "float": (2, "FLOAT"),
        "slow": (2, "PCM_16"),
    }
    assert {(info.samplerate, info.frames) for info in infos.values()} == {(SAMPLE_RATE, 12000)}


def test_round_trip_mono_stem_in_stereo_mix_sums_to_the_mix(tmp_path, song_stems):
    stems = {name: stem[:, SAMPLE_RATE : 2 * SAMPLE_RATE] for name, stem in song_stems.items()}
    stems["keys"] = stems["keys"][:1]
    decoded, mix = run_round_trip(tmp_path, stems)
    assert len(decoded["keys"]) == 1 and np.array_equal(sum(decoded.values()), mix)


def test_round_trip_keeps_names(tmp_path):
    names = ["ボーカル", "Gtr, take 2.1 (Ü)", "طبل", " -a=b 🎸"]
    if sys.platform == "linux":
        names.append(os.fsdecode(b"caf\xe9"))
    decoded, _ = run_round_trip(
        tmp_path, dict(zip(names, generate_tones(len(names)).values(), strict=True))
    )
    assert sorted(decoded) == sorted(names)


def test_round_trip_keeps_names_in_any_locale(tmp_path):
    for name, samples in zip(["歌", "Flöte"], generate_tones(2).values(), strict=True):
        save_audio(tmp_path / "in" / f"{name}.wav", samples)
    (tmp_path / "labels.txt").write_bytes("0\t0.1\t歌\n".encode())
    script = """
        export LC_ALL=C PYTHONUTF8=0 PYTHONCOERCECLOCALE=0
        iss-encode in -qo song.iss --favour FLÖTE=3
        iss-decode song.wav --stem 歌 -o decoded
        iss-separate song.wav --labels labels.txt -o separated
        PYTHONIOENCODING=latin-1 iss-info song.iss
    """
    listing = run_bash(script, tmp_path).stdout.decode("latin-1")
    assert "Flöte" in listing and r"\u6b4c" in listing
    assert (tmp_path / "decoded/歌.wav").exists() and (tmp_path / "separated/歌.wav").exists()
