import math

import numpy as np
import pytest

from helpers.cli_helpers import generate_noise
from isscodec.dsp.correlation import estimate_delay
from isscodec.dsp.energy import compute_ratio_db, power_to_db
from isscodec.dsp.interpolation import interpolate_peak
from isscodec.dsp.signal import ArraySignal
from isscodec.dsp.views import SignalSlice


def test_interpolate_peak_parabola_returns_clipped_vertex():
    vertices = np.float32([-0.25, 0, 0.4, 3])
    offsets = interpolate_peak(*(-((x - vertices) ** 2) for x in (-1, 0, 1)), max_offset=0.5)
    assert offsets.dtype == np.float32
    assert offsets == pytest.approx([-0.25, 0, 0.4, 0.5])


def test_interpolate_peak_no_maximum_returns_zero_unless_denominator_is_floored():
    assert interpolate_peak(0.0, 1.0, 2.0, 1) == interpolate_peak(1.0, 0.0, 2.0, 1) == 0
    assert interpolate_peak(0.0, 1.0, 2.0, 1, min_denominator=1e-9) == 1


@pytest.mark.parametrize(
    ("arguments", "expected_db"),
    [
        ((100, 1), 20),
        ((1, 0), math.inf),
        ((0, 1), -math.inf),
        ((100, 1, 60), 20),
        ((1, 0, 60), 60),
        ((0, 1, 60), -60),
    ],
)
def test_compute_ratio_db_known_energies_gives_limited_ratio(arguments, expected_db):
    assert compute_ratio_db(*arguments) == pytest.approx(expected_db)


def test_power_to_db_zero_power_gives_epsilon():
    assert power_to_db(np.array([0, 10.0]), 1e-20) == pytest.approx([-200, 10])


@pytest.mark.parametrize(
    ("start", "stop", "expected"),
    [(0, 3, [1, 2, 3]), (-1, 2, [0, 1, 2]), (2, 5, [3, 0, 0]), (4, 6, [0, 0]), (1, 1, [])],
)
def test_array_signal_read_any_range_returns_zero_padded_copy(start, stop, expected):
    samples = np.float32([[1, 2, 3]])
    block = ArraySignal(samples).read(start, stop)
    assert block.tolist() == [expected]
    assert not np.shares_memory(block, samples)


@pytest.mark.parametrize(("delay", "gain"), [(0, 1), (37, 0.1), (-200, -1)])
def test_estimate_delay_shifted_noise_returns_shift(delay, gain):
    samples = generate_noise(0, 4000)
    delayed = SignalSlice(ArraySignal(gain * samples), -delay, 4000)
    assert estimate_delay(ArraySignal(samples), delayed, 500, 4, 1e-12) == delay
