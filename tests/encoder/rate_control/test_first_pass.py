import numpy as np
import pytest

from isscodec.dsp.segments import split_into_segments
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.groups import build_encoder_context
from isscodec.encoder.presets import SourceRole
from isscodec.encoder.rate_control.first_pass import (
    LOG2_POWER_RATIOS,
    compute_power_histogram,
    predict_bytes,
    predict_noise_levels,
)
from isscodec.encoder.segment import EncoderGroup

LENGTH = 4 * 8192
HISTOGRAM = 8000.0 * (LOG2_POWER_RATIOS == 0)


@pytest.mark.parametrize(
    ("has_mix", "loud_source_class"), [(False, 0), (True, LOG2_POWER_RATIOS[0])]
)
def test_compute_power_histogram_white_noise_peaks_at_relative_powers(has_mix, loud_source_class):
    """The powers are 16 and 2**-4. With a mix, the louder source takes no bits."""
    noise = np.random.default_rng(0).standard_normal((2, 1, LENGTH), np.float32)
    sources = noise * np.float32([4, 0.25])[:, None, None]
    mix = ArraySignal(sources.sum(0)) if has_mix else None
    group = EncoderGroup([*map(ArraySignal, sources)], mix, [0, 0], [SourceRole.STEM] * 2)
    segments = split_into_segments(LENGTH, LENGTH, 8192)
    context = build_encoder_context([group], segments, 44100, "posterior", "sdr", 1)
    assert context.log2_mean_power == pytest.approx(4, abs=0.05)
    histogram = compute_power_histogram(context, segments[0])
    assert histogram.sum() == 2 * LENGTH
    assert set(LOG2_POWER_RATIOS[histogram > 0.8 * LENGTH]) == {-8, loud_source_class}


def test_predict_bytes_high_rate_costs_one_bit_per_6_db():
    assert predict_bytes(HISTOGRAM, -22) - predict_bytes(HISTOGRAM, -20) == pytest.approx(8000 / 8)


def test_predict_bytes_noise_above_power_gives_one_byte():
    assert predict_bytes(HISTOGRAM, 30) == pytest.approx(1)


def test_predict_noise_levels_is_inverse_of_predict_bytes():
    levels = [3.3, -0.2, -17.1]
    byte_counts = [predict_bytes(HISTOGRAM, level) for level in levels]
    assert predict_noise_levels(HISTOGRAM, byte_counts) == pytest.approx(levels, abs=0.02)
