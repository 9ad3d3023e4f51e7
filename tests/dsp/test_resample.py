import numpy as np
import pytest

from helpers.cli_helpers import compute_snr_db
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import ArraySignal

RATE_PAIRS = [(44100, 48000), (48000, 44100), (8000, 192000), (192000, 8000), (44101, 44100)]


def generate_tone(sample_rate: int) -> np.ndarray:
    return np.sin(2 * np.pi * 997 * np.arange(sample_rate // 2) / sample_rate)[None].astype(
        np.float32
    )


@pytest.mark.parametrize(("from_rate", "to_rate"), RATE_PAIRS)
def test_resampled_signal_inner_range_preserves_tone_and_phase(from_rate, to_rate):
    signal = ResampledSignal(ArraySignal(generate_tone(from_rate)), from_rate, to_rate)
    assert signal.length == to_rate // 2
    start, stop = to_rate // 7, to_rate // 3
    assert compute_snr_db(generate_tone(to_rate)[:, start:stop], signal.read(start, stop)) > 90


@pytest.mark.parametrize(("from_rate", "to_rate"), RATE_PAIRS)
def test_resampled_signal_consecutive_reads_match_whole_and_are_zero_padded(from_rate, to_rate):
    samples = np.random.default_rng(0).standard_normal((2, from_rate // 4)).astype(np.float32)
    signal = ResampledSignal(ArraySignal(samples), from_rate, to_rate)
    edges = [-50, -10, 1, 777, signal.length + 30]
    joined = np.hstack([signal.read(*edges[i : i + 2]) for i in range(4)])
    assert compute_snr_db(signal.read(0, signal.length), joined[:, 50:-30]) > 110
    assert not joined[:, :50].any() and not joined[:, -30:].any()
