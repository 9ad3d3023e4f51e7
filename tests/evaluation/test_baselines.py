import numpy as np
import pytest

from helpers.cli_helpers import compute_snr_db
from isscodec.audio.reading.reader import open_audio
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import ArraySignal
from isscodec.evaluation.lossy import write_lossy
from isscodec.evaluation.oracle import separate_with_oracle


def generate_tones(frequencies_hz, sample_rate, length):
    waves = np.sin(2 * np.pi * np.outer(frequencies_hz, np.arange(length)) / sample_rate)
    return (0.3 * np.hanning(length) * waves).astype(np.float32)


def run_oracle(stems, mix):
    signals = {name: ArraySignal(stem) for name, stem in stems.items()}
    blocks = list(separate_with_oracle(signals, ArraySignal(mix), 44100))
    return {name: np.hstack([block[name] for block in blocks]) for name in stems}


def test_oracle_disjoint_tones_separates_them_and_keeps_channel_counts():
    stems = {
        "low": generate_tones([200], 44100, 70000),
        "high": generate_tones([900, 2000], 44100, 70000),
    }
    estimates = run_oracle(stems, stems["low"] + stems["high"])
    for name, stem in stems.items():
        assert estimates[name].shape == stem.shape and compute_snr_db(stem, estimates[name]) > 60


def test_oracle_same_frequency_masks_by_power_ratio():
    tone = generate_tones([440], 44100, 9000)
    estimates = run_oracle({"loud": 2 * tone, "quiet": tone}, 3 * tone)
    assert compute_snr_db(3 * tone * 4 / 5, estimates["loud"]) > 60


@pytest.mark.parametrize(
    ("format", "sample_rate", "channel_count"),
    [("mp3", 44100, 2), ("mp3", 22050, 2), ("mp3", 96000, 1)]
    + [("aac", 44100, 2), ("aac", 192000, 1)]
    + [(format, 44100, n) for format in ("opus", "aac") for n in (1, 3, 4, 5, 6, 7, 8)],
)
def test_write_lossy_any_format_preserves_alignment_and_channel_order(
    tmp_path, format, sample_rate, channel_count
):
    audio = generate_tones(
        60 + 7 * np.arange(channel_count), sample_rate, sample_rate // 4
    )  # low enough for an LFE channel
    write_lossy(tmp_path / "x", ArraySignal(audio), sample_rate, format, 96 * channel_count)
    file = open_audio(tmp_path / "x")
    assert (
        compute_snr_db(
            audio, ResampledSignal(file, file.sample_rate, sample_rate).read(0, sample_rate // 4)
        )
        > 15
    )


def test_write_lossy_mp3_at_320_kbps_preserves_length(tmp_path):
    audio = generate_tones([200, 900], 44100, 88200)
    write_lossy(tmp_path / "x", ArraySignal(audio), 44100, "mp3", 320)
    assert open_audio(tmp_path / "x").length == 88200
