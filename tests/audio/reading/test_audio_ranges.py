"""Concatenated, tagged, offset and multiplexed streams, both complete and truncated."""

import struct

import numpy as np
import pytest

from helpers.cli_helpers import SAMPLE_RATE, generate_noise, require_programs, run_bash, save_audio
from isscodec.audio.reading.reader import open_audio
from isscodec.errors import InputError

pytestmark = require_programs("ffmpeg")
SAMPLES = generate_noise(0, SAMPLE_RATE)
ID3V1 = b"TAG" + b"Title".ljust(125, b"\0")
# Random bytes contain MP3 frame headers, as cover art does.
PICTURE = np.random.default_rng(0).bytes(2**16)
ID3V2 = b"ID3\3\0\0\0\4\0\x0aPRIV" + struct.pack(">IH", len(PICTURE), 0) + PICTURE
APE_ITEM = struct.pack("<II", len(PICTURE), 2) + b"Cover\0" + PICTURE
APE_FOOTER = b"APETAGEX" + struct.pack("<IIII8x", 2000, len(APE_ITEM) + 32, 1, 0)


@pytest.fixture(scope="module")
def transcode(tmp_path_factory):
    directory = tmp_path_factory.mktemp("transcode")
    save_audio(directory / "in.wav", SAMPLES)

    def run_ffmpeg(options, name):
        run_bash(f"ffmpeg -y -v error {options} {name}", directory)
        return (directory / name).read_bytes()

    return run_ffmpeg


@pytest.fixture
def decode_bytes(tmp_path):
    def decode(data):
        (tmp_path / "input").write_bytes(data)
        audio = open_audio(tmp_path / "input")
        return audio.read(0, audio.length)

    return decode


@pytest.mark.parametrize("options", ["", "-q:a 4", "-write_xing 0"])
def test_open_audio_concatenated_mp3_equals_its_parts(transcode, decode_bytes, options):
    part = transcode(f"-i in.wav -id3v2_version 0 {options}", "a.mp3")
    expected = np.tile(decode_bytes(part), 3)
    tag_pairs = [(ID3V2, b""), (ID3V2, ID3V1), (b"", ID3V1), (b"", APE_ITEM + APE_FOOTER + ID3V1)]
    for prefix, suffix in tag_pairs + [(b"", b"")] * ("xing" not in options):
        assert np.array_equal(decode_bytes(3 * (prefix + part + suffix)), expected)


def test_open_audio_mp3_with_tag_fragment_is_unchanged(transcode, decode_bytes):
    data = transcode("-i in.wav -id3v2_version 0", "a.mp3")
    tag_fragment = PICTURE[:9000]
    for prefix, suffix in [
        (ID3V2 + tag_fragment, b""),
        (b"", APE_ITEM + APE_FOOTER + tag_fragment),
    ]:
        assert np.array_equal(decode_bytes(prefix + data + suffix), decode_bytes(data))


def test_open_audio_mixed_mp3_formats_get_highest_rate_and_channel_count(transcode, decode_bytes):
    parts = [transcode(f"-i in.wav {options}", "a.mp3") for options in ("-ac 1 -ar 22050", "")]
    decoded = decode_bytes(b"".join(parts))
    assert decoded.shape == (2, 2 * SAMPLE_RATE)
    assert np.array_equal(decoded[:, SAMPLE_RATE:], decode_bytes(parts[1]))
    with pytest.raises(InputError, match="truncated"):
        decode_bytes(parts[0] + parts[1][:8000])


@pytest.mark.parametrize("options", ["", "-write_xing 0"])
def test_open_audio_mp3_with_partial_last_frame_is_read(transcode, decode_bytes, options):
    data = transcode(f"-i in.wav {options}", "a.mp3")
    expected = decode_bytes(data)[:, : SAMPLE_RATE - 2304]
    for missing_bytes in (1, 100, 300, 400, 412, 416):
        decoded = decode_bytes(data[:-missing_bytes] + ID3V1)
        assert np.array_equal(decoded[:, : SAMPLE_RATE - 2304], expected)


@pytest.mark.parametrize("name", ["a.wv", "a.mp3"])
def test_open_audio_id3v1_tag_is_ignored_and_does_not_hide_truncation(
    transcode, decode_bytes, name
):
    data = transcode("-i in.wav", name)
    assert np.array_equal(decode_bytes(data + ID3V1), decode_bytes(data))
    with pytest.raises(InputError, match="truncated"):
        decode_bytes(data[: len(data) * 3 // 4] + ID3V1)


VIDEO = "-f lavfi -i color=s=16x16:r=2:d=4"


@pytest.mark.parametrize(
    ("options", "name"),
    [
        (f"{VIDEO} -i in.wav -c:a flac", "a.mkv"),
        (f"{VIDEO} -itsoffset 2 -i in.wav", "a.webm"),
        (f"{VIDEO} -itsoffset 2 -i in.wav", "a.ogv"),
        (f"{VIDEO} -itsoffset 2 -i in.wav -movflags +faststart", "a.mp4"),
        *(("-i in.wav -output_ts_offset 5", f"a.{suffix}") for suffix in ("mka", "ogg", "opus")),
    ],
)
def test_open_audio_longer_video_or_start_offset_is_not_truncation(
    transcode, decode_bytes, options, name
):
    data = transcode(options, name)
    expected_length = 48000 if name in ("a.webm", "a.opus") else SAMPLE_RATE
    assert 0 <= decode_bytes(data).shape[1] - expected_length <= 2048
    with pytest.raises(InputError, match="truncated|no samples"):  # noqa: RUF043
        decode_bytes(data[: len(data) * 3 // 4])
