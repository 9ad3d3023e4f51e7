import av
import numpy as np
import pytest

from helpers.cli_helpers import (
    compute_snr_db,
    generate_noise,
    load_audio,
    require_programs,
    run_bash,
)
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.writing.encoders import list_layout_warnings
from isscodec.audio.writing.files import write_audio
from isscodec.audio.writing.formats import AudioFormat
from isscodec.bitstream.channel_layouts import DEFAULT_LAYOUTS
from isscodec.errors import UsageError

SAMPLE_RATE, LENGTH = 48000, 9600
LOSSLESS = ["wav", "flac", "aiff"]


def create_format(container, channel_count, channel_layout):
    sample_format = "24" if container in LOSSLESS else "float"
    return AudioFormat(
        container, SAMPLE_RATE, channel_count, LENGTH, sample_format, None, channel_layout
    )


def write_tones(path, container, channel_count, channel_layout):
    """One tone per channel, low enough for AAC's LFE channel."""
    phases = np.outer(50 + 10 * np.arange(channel_count), np.arange(LENGTH)) / SAMPLE_RATE
    tones = (0.3 * np.hanning(LENGTH) * np.sin(2 * np.pi * phases)).astype(np.float32)
    audio_format = create_format(container, channel_count, channel_layout)
    with open(path, "wb") as file:
        write_audio(file, [tones], audio_format)
    return tones


@pytest.mark.parametrize(
    ("container", "layout"),
    [(name, layout) for name in [*LOSSLESS, "opus"] for layout in DEFAULT_LAYOUTS.values()]
    + [(name, layout) for name in LOSSLESS for layout in (0x1, 0xB, 0x107, 0x60F, 0x13F, 0x6CF)]
    + [("aac", layout) for layout in (0x4, 0x3, 0x7, 0xB, 0x33, 0x107, 0x37, 0x3F, 0x13F, 0x63F)]
    + [("mp3", 0x4), ("mp3", 0x3)],
)
def test_writer_supported_layout_keeps_labels_and_order(tmp_path, container, layout):
    tones = write_tones(tmp_path / "out", container, layout.bit_count(), layout)
    audio = open_audio(tmp_path / "out")
    assert audio.channel_layout == layout
    assert compute_snr_db(tones, audio.read(0, LENGTH)) > 15
    assert not list_layout_warnings(create_format(container, layout.bit_count(), layout))


@pytest.mark.parametrize("container", [*LOSSLESS, "aac", "opus"])
@pytest.mark.parametrize("channel_count", range(3, 9))
def test_writer_unspecified_layout_keeps_order(tmp_path, container, channel_count):
    tones = write_tones(tmp_path / "out", container, channel_count, 0)
    audio = open_audio(tmp_path / "out")
    assert compute_snr_db(tones, audio.read(0, LENGTH)) > 15
    assert (audio.channel_layout == 0) == (container in ("wav", "aiff"))


@require_programs("ffmpeg")
@pytest.mark.parametrize("layout", [0x37, 0x607, 0x70F])
def test_writer_opus_mapping_table_is_valid_for_libopus(tmp_path, layout):
    tones = write_tones(tmp_path / "out", "opus", layout.bit_count(), layout)
    run_bash("ffmpeg -c:a libopus -i out out.wav", tmp_path)
    assert compute_snr_db(tones, load_audio(tmp_path / "out.wav")) > 15


def test_writer_opus_without_the_layout_keeps_order_and_warns(tmp_path):
    tones = write_tones(tmp_path / "out", "opus", 3, 0xB)
    audio = open_audio(tmp_path / "out")
    assert audio.channel_layout == 0 and compute_snr_db(tones, audio.read(0, LENGTH)) > 15
    assert "FL+FR+LFE" in list_layout_warnings(create_format("opus", 3, 0xB))[0]


def test_writer_aac_with_side_pair_keeps_speakers_and_warns(tmp_path):
    tones = write_tones(tmp_path / "out", "aac", 7, 0x70F)
    with av.open(tmp_path / "out") as container:
        assert container.streams.audio[0].codec_context.layout.name == "6.1(back)"
    assert (
        compute_snr_db(tones[[0, 1, 2, 3, 5, 6, 4]], open_audio(tmp_path / "out").read(0, LENGTH))
        > 15
    )
    assert "change order" in list_layout_warnings(create_format("aac", 7, 0x70F))[0]


@pytest.mark.parametrize("container", LOSSLESS)
@pytest.mark.parametrize(("sample_rate", "length"), [(1000, 1), (44101, 4609), (384000, 5)])
def test_writer_odd_rate_or_length_is_exact(tmp_path, container, sample_rate, length):
    samples = generate_noise(0, length)
    with open(tmp_path / "out", "wb") as file:
        write_audio(file, [samples], AudioFormat(container, sample_rate, 2, length, "16", "sum"))
    assert np.array_equal(load_audio(tmp_path / "out"), samples)
    audio = open_audio(tmp_path / "out")
    assert (audio.sample_rate, audio.length) == (sample_rate, length)


def test_writer_mp3_with_three_channels_is_rejected(tmp_path):
    with pytest.raises(UsageError, match="3 channels"):
        write_tones(tmp_path / "out", "mp3", 3, None)
