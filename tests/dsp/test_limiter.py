import numpy as np

from isscodec.dsp.limiter import limit_peaks

MARGIN = 200


def test_limit_peaks_single_peak_reduces_gain_only_within_margin():
    block = np.full((2, 3000), 0.5, np.float32)
    block[0, 1500] = 2
    result = limit_peaks(block, MARGIN, 0.9)
    gain, peak_index = result[1] / 0.5, 1500 - MARGIN
    assert np.isclose(gain[peak_index], 0.45)
    assert np.all(gain[: peak_index - MARGIN] == 1) and np.all(gain[peak_index + MARGIN + 1 :] == 1)
    assert np.abs(np.diff(gain)).max() < 1 / MARGIN


def test_limit_peaks_separate_blocks_match_whole_signal():
    block = np.random.default_rng(0).standard_normal((2, 3000)).astype(np.float32) / 2
    parts = [
        limit_peaks(part, MARGIN, 1)
        for part in (block[:, : 1500 + MARGIN], block[:, 1500 - MARGIN :])
    ]
    assert np.allclose(np.hstack(parts), limit_peaks(block, MARGIN, 1), atol=1e-6)
