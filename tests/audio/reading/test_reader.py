import os
import struct
import threading

import numpy as np
import pytest

from helpers.cli_helpers import (
    SAMPLE_RATE,
    compute_snr_db,
    generate_noise,
    require_programs,
    run_bash,
    save_audio,
)
from isscodec.audio.reading.reader import open_audio
from isscodec.errors import InputError
from isscodec.runtime.parallel import map_in_order

SAMPLES = generate_noise(0, 40001)
LOSSLESS = [
    ("WAV", "PCM_16", "16"),
    ("WAV", "PCM_24", "24"),
    ("WAV", "PCM_32", "32"),
    ("WAV", "FLOAT", "float"),
    ("WAV", "DOUBLE", "float"),
    ("WAVEX", "PCM_24", "24"),
    ("RF64", "PCM_16", "16"),
    ("W64", "PCM_16", "16"),
    ("AIFF", "PCM_16", "16"),
    ("AIFF", "PCM_24", "24"),
    ("AIFF", "FLOAT", "float"),
    ("CAF", "PCM_24", "24"),
    ("FLAC", "PCM_16", "16"),
    ("FLAC", "PCM_24", "24"),
]
COMPRESSED = [
    "-f mp3",
    "-q:a 9 -f mp3",
    "-f ipod",
    "-movflags +faststart -f ipod",
    "-c:a alac -f ipod",
    "-c:a alac -f caf",
    "-c:a libvorbis -f ogg",
    "-c:a libopus -f opus",
    "-c:a pcm_u8 -f wav",
]


def read_all_samples(path) -> np.ndarray:
    audio = open_audio(path)
    return audio.read(0, audio.length)


@pytest.mark.parametrize(("container", "subtype", "sample_format"), LOSSLESS)
def test_open_audio_lossless_file_with_wrong_suffix_is_exact(
    tmp_path, container, subtype, sample_format
):
    samples = (
        SAMPLES if sample_format == "16" else SAMPLES + generate_noise(1, 40001, peak=0.003) / 256
    )
    audio = open_audio(save_audio(tmp_path / "misnamed.mp3", samples, 96000, subtype, container))
    assert (audio.channel_count, audio.length, audio.sample_rate) == (2, 40001, 96000)
    assert audio.sample_format == sample_format
    assert np.array_equal(audio.read(-5, 40010), np.pad(samples, ((0, 0), (5, 9))))
    assert np.array_equal(audio.read(33001, 33004), samples[:, 33001:33004])


@pytest.mark.parametrize(("container", "subtype", "sample_format"), LOSSLESS)
@pytest.mark.parametrize("missing_bytes", [8, 30000])
def test_open_audio_truncated_lossless_file_is_rejected(
    tmp_path, container, subtype, sample_format, missing_bytes
):
    path = save_audio(tmp_path / "short", SAMPLES, SAMPLE_RATE, subtype, container)
    os.truncate(path, path.stat().st_size - missing_bytes)
    with pytest.raises(InputError, match="truncated"):
        open_audio(path)


def test_open_audio_flac_truncated_between_frames_is_rejected(tmp_path):
    path = save_audio(tmp_path / "short.flac", SAMPLES * 0, format="FLAC")
    os.truncate(path, path.read_bytes().rindex(b"\xff\xf8"))
    with pytest.raises(InputError, match="truncated"):
        open_audio(path)


@require_programs("ffmpeg")
@pytest.mark.parametrize("options", COMPRESSED)
def test_open_audio_compressed_file_is_aligned_and_rejected_if_truncated(tmp_path, options):
    tone = np.sin(np.arange(2 * 48000) / 20)[None] / 4
    save_audio(tmp_path / "in.wav", tone, 48000)
    run_bash(f"ffmpeg -v error -i in.wav {options} misnamed.wav", tmp_path)
    path = tmp_path / "misnamed.wav"
    assert compute_snr_db(tone, open_audio(path).read(0, tone.shape[1])) > 20
    os.truncate(path, path.stat().st_size * 7 // 8)
    with pytest.raises(InputError, match="truncated"):
        open_audio(path)


@require_programs("ffmpeg", "sox", "flac")
@pytest.mark.parametrize(
    "producer",
    [
        "ffmpeg -v error -i in.wav -f wav -",
        "ffmpeg -v error -i in.wav -c:a pcm_s24le -write_bext 1 -f wav -",
        "ffmpeg -v error -i in.wav -f caf -",
        "ffmpeg -v error -i in.wav -f flac -",
        "sox in.wav -t s16 - | sox -t s16 -r 44100 -c 2 - -t wav -",
        "sox in.wav -t s16 - | sox -t s16 -r 44100 -c 2 - -b 24 -t wav -",
        "sox in.wav -t s16 - | sox -t s16 -r 44100 -c 2 - -t aiff -",
        "sox in.wav -t s16 - | sox -t s16 -r 44100 -c 2 - -t flac -",
        "ffmpeg -v error -i in.wav -f flac - | flac -sdc -",
    ],
)
def test_open_audio_stream_of_unknown_length_is_read_completely(tmp_path, producer):
    save_audio(tmp_path / "in.wav", SAMPLES)
    (tmp_path / "stream").write_bytes(run_bash(producer, tmp_path).stdout)
    assert np.array_equal(read_all_samples(tmp_path / "stream"), SAMPLES)


@require_programs("ffmpeg")
def test_open_audio_mp3_with_large_tag_and_no_length_is_read_completely(tmp_path):
    save_audio(tmp_path / "in.wav", SAMPLES)
    frames = run_bash("ffmpeg -v error -i in.wav -q:a 4 -id3v2_version 0 -f mp3 -", tmp_path).stdout
    tag = b"ID3\3\0\0\1\0\0\0" + bytes(2**21)
    (tmp_path / "song").write_bytes(tag + frames)
    assert 0 <= open_audio(tmp_path / "song").length - 40001 < 2400


@require_programs("ffmpeg")
def test_open_audio_trailing_tag_is_accepted_and_gap_is_rejected(tmp_path):
    save_audio(tmp_path / "in.wav", generate_noise(0, 3 * SAMPLE_RATE))
    run_bash("ffmpeg -v error -i in.wav a.mp3 a.ogg", tmp_path)
    modified_path, original_bytes = tmp_path / "other", (tmp_path / "a.mp3").read_bytes()
    ape = b"APETAGEX" + bytes(range(250)) * 99 + b"APETAGEX" + bytes(24)
    for trailer in (ape, b"LYRICSBEGIN" + b"la " * 99, bytes(3000)):
        modified_path.write_bytes(original_bytes + trailer)
        assert np.array_equal(
            read_all_samples(modified_path)[:, : 3 * SAMPLE_RATE],
            read_all_samples(tmp_path / "a.mp3"),
        )
    for data in (original_bytes, (tmp_path / "a.ogg").read_bytes()):
        modified_path.write_bytes(data[:20000] + bytes(900) + data[20900:])
        with pytest.raises(InputError, match="truncated"):
            open_audio(modified_path)


def test_open_audio_metadata_chunks_are_ignored(tmp_path):
    wav_bytes = save_audio(tmp_path / "plain.wav", SAMPLES).read_bytes()
    body = b"WAVEbext" + struct.pack("<I", 603) + bytes(604) + wav_bytes[12:] + b"iXML\4\0\0\0<a/>"
    (tmp_path / "bwf.wav").write_bytes(b"RIFF" + struct.pack("<I", len(body)) + body)
    assert np.array_equal(read_all_samples(tmp_path / "bwf.wav"), SAMPLES)


@pytest.mark.parametrize("container", ["WAV", "AIFF", "FLAC"])
@pytest.mark.parametrize("shape", [(1, 1), (6, 500), (8, 500)])
def test_open_audio_single_sample_or_surround_is_exact(tmp_path, container, shape):
    samples = generate_noise(2, shape[1], shape[0])
    assert np.array_equal(
        read_all_samples(save_audio(tmp_path / "a", samples, 8000, format=container)), samples
    )


def test_read_floats_above_full_scale_are_not_clipped(tmp_path):
    samples = SAMPLES * 40
    assert np.array_equal(
        read_all_samples(save_audio(tmp_path / "a.wav", samples, subtype="FLOAT")), samples
    )


@pytest.mark.parametrize(
    ("value", "expected_text"), [(np.nan, "NaN"), (-np.inf, "infinity"), (1e30, "1e")]
)
def test_read_invalid_sample_is_rejected_with_its_time(tmp_path, value, expected_text):
    samples = SAMPLES.copy()
    samples[1, 36000] = value
    with pytest.raises(InputError, match=rf"bad\.wav: contains {expected_text}.* at 0:04\.500"):
        read_all_samples(save_audio(tmp_path / "bad.wav", samples, 8000, "FLOAT"))


def test_open_audio_invalid_input_error_names_the_cause(tmp_path):
    (tmp_path / "empty.wav").touch()
    (tmp_path / "notes.wav").write_text("take 3 is the keeper\n" * 50)
    save_audio(tmp_path / "header.wav", SAMPLES[:, :0])
    save_audio(tmp_path / "wide.wav", generate_noise(0, 10, 9))
    save_audio(tmp_path / "listed.wav", SAMPLES)
    (tmp_path / "playlist").write_text("ffconcat version 1.0\nfile listed.wav\n")
    for name, cause in [
        ("absent.wav", "no such file"),
        (".", "is a directory"),
        ("empty.wav", "is empty"),
        ("notes.wav", "is not audio"),
        ("playlist", "is not audio"),
        ("header.wav", "no samples"),
        ("wide.wav", "9 channels"),
    ]:
        with pytest.raises(InputError, match=cause):
            open_audio(tmp_path / name)


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs FIFOs")
def test_open_audio_fifo_equals_regular_file(tmp_path):
    data = save_audio(tmp_path / "a.flac", SAMPLES, format="FLAC").read_bytes()
    os.mkfifo(fifo := tmp_path / "fifo")
    threading.Thread(target=fifo.write_bytes, args=[data], daemon=True).start()
    assert np.array_equal(read_all_samples(fifo), SAMPLES)


def test_read_from_concurrent_threads_is_exact(tmp_path):
    audio = open_audio(save_audio(tmp_path / "a.wav", SAMPLES))
    blocks = map_in_order(lambda start: audio.read(start, start + 50), range(0, 40000, 50), 4)
    assert np.array_equal(np.hstack(list(blocks)), SAMPLES[:, :40000])


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="needs /proc")
@pytest.mark.parametrize("container", ["WAV", "FLAC"], ids=["in_place", "temporary_file"])
def test_audio_file_context_manager_releases_its_descriptor(tmp_path, container):
    path = save_audio(tmp_path / "a", SAMPLES, format=container)
    descriptors_before = set(os.listdir("/proc/self/fd"))
    with open_audio(path) as audio:
        assert not audio.is_closed
        assert np.array_equal(audio.read(0, 100), SAMPLES[:, :100])
    assert audio.is_closed
    assert set(os.listdir("/proc/self/fd")) <= descriptors_before


@pytest.mark.parametrize("start", [0, 50000], ids=["inside", "past_the_end"])
def test_audio_file_read_after_repeated_close_raises(tmp_path, start):
    audio = open_audio(save_audio(tmp_path / "a.wav", SAMPLES))
    audio.close()
    audio.close()
    with pytest.raises(ValueError, match=r"a\.wav: the audio file is closed"):
        audio.read(start, start + 10)
