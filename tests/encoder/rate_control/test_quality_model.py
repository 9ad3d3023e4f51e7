import numpy as np
import pytest

from isscodec.dsp.segments import split_into_segments
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.groups import build_encoder_context
from isscodec.encoder.presets import SourceRole
from isscodec.encoder.rate_control.first_pass import measure_tiles
from isscodec.encoder.rate_control.quality_model import (
    MIN_ACTIVE_FRACTION,
    SQUARED_ERROR_SCALE,
    measure_errors,
    predict_distances,
    predict_error_ratios,
    sum_errors,
)
from isscodec.encoder.rate_control.quality_scale import QUALITY_SCALES, choose_noise_levels
from isscodec.encoder.segment import EncoderGroup

LENGTH = 4 * 8192


def measure_noise_errors(amplitudes, tune, segment_length=LENGTH):
    """Measure one mono white noise for each of `amplitudes`."""
    noise = np.random.default_rng(0).standard_normal((len(amplitudes), 1, LENGTH), np.float32)
    sources, count = np.float32(amplitudes)[:, None, None] * noise, len(amplitudes)
    mix = ArraySignal(sources.sum(0))
    group = EncoderGroup([*map(ArraySignal, sources)], mix, [0] * count, [SourceRole.STEM] * count)
    segments = split_into_segments(LENGTH, segment_length, 8192)
    context = build_encoder_context([group], segments, 44100, "posterior", tune, 1)
    return sum_errors([measure_errors(context, measure_tiles(context, x)) for x in segments])


def test_predict_error_ratios_equal_noises_go_from_wiener_error_to_noise_level():
    errors = measure_noise_errors([1, 1], "sdr")
    uncoded, coarse, fine = predict_error_ratios(errors, np.array([40, -15, -16]))
    # The Wiener error is half of the power, and a little less with each tile's measured powers.
    assert 0.4 < uncoded / SQUARED_ERROR_SCALE < 0.5
    assert coarse / fine == pytest.approx(2, rel=0.02)


def test_predict_distances_silent_stems_lower_mean_by_bounded_factor():
    dense, sparse = (
        predict_distances(measure_noise_errors([1, 1] + [0] * count, "listen"), np.array([-2]))
        for count in (0, 18)
    )
    assert sparse == pytest.approx(MIN_ACTIVE_FRACTION * dense)


@pytest.mark.parametrize("tune", ["listen", "sdr"])
def test_choose_noise_levels_gain_and_segment_count_do_not_change_levels(tune):
    expected, *others = (
        choose_noise_levels(
            measure_noise_errors([gain, gain / 2], tune, segment_length), [0, 10], "posterior", tune
        )
        for gain, segment_length in [(1, LENGTH), (1e-5, LENGTH), (1e6, LENGTH), (1, LENGTH // 2)]
    )
    assert np.abs(np.subtract(others, expected)).max() < 0.25


@pytest.mark.parametrize(("mode", "tune"), QUALITY_SCALES)
@pytest.mark.parametrize("amplitudes", [[1, 1], [1, 0], [0, 0]])
def test_choose_noise_levels_higher_quality_gives_lower_level(amplitudes, mode, tune):
    noise_levels = choose_noise_levels(
        measure_noise_errors(amplitudes, tune), range(11), mode, tune
    )
    assert (np.diff(noise_levels) < -0.1).all()
