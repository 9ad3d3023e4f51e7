import numpy as np
import pytest
import scipy.signal

from helpers.cli_helpers import compute_snr_db, generate_noise
from isscodec.dsp.fir import FirFilter
from isscodec.dsp.signal import ArraySignal
from isscodec.dsp.spool import SpooledSignal
from isscodec.model import effects


@pytest.mark.parametrize("span", [(0, 8000), (-40, 300), (3333, 3350)])
def test_fir_filter_matrix_of_taps_equals_direct_convolution(span):
    taps, samples = generate_noise(0, 64, 4).reshape(2, 2, 64), generate_noise(1)
    full = [sum(map(np.convolve, row, samples))[16:8016] for row in taps]
    filtered = FirFilter(taps, lookahead=16).apply(ArraySignal(samples))
    assert compute_snr_db(ArraySignal(np.array(full)).read(*span), filtered.read(*span)) > 110


def test_spooled_signal_with_gaps_reads_back_exactly():
    expected, spool = generate_noise(2, 900), SpooledSignal(2)
    expected[:, 300:700] = 0
    for start, stop in [(0, 300), (300, 500), (700, 900)]:
        spool.append(expected[:, start:stop], start)
    assert np.array_equal(spool.read(-5, 950), np.pad(expected, ((0, 0), (5, 50))))
    assert np.array_equal(spool.read(250, 750), expected[:, 250:750])


def test_spline_basis_rows_sum_to_one():
    assert effects.build_spline_basis(4096, 8000).sum(1) == pytest.approx(1, abs=1e-6)


def test_shelf_shapes_are_linkwitz_riley_magnitudes():
    frequencies = np.geomspace(20, 20000, 30)
    for shape, hertz in zip(
        effects.compute_shelf_shapes(frequencies), effects.SHELF_HZ, strict=True
    ):
        section = scipy.signal.butter(2, hertz, "low" if hertz < 1000 else "high", analog=True)
        assert shape == pytest.approx(
            np.abs(scipy.signal.freqs(*section, frequencies)[1]) ** 2, abs=1e-6
        )


@pytest.mark.parametrize("channel_count", [1, 2])
def test_dereverberator_removes_an_echo_between_channels(channel_count):
    taps, dry = (
        np.zeros((channel_count, channel_count, 1024), np.float32),
        generate_noise(3, 8000, channel_count),
    )
    taps[0, 0, 100], taps[-1, 0, 170] = 0.4, -0.3
    wet = dry + FirFilter(taps).apply(ArraySignal(dry)).read(0, 8000)
    restored = effects.design_dereverberator(taps).apply(ArraySignal(wet)).read(0, 8000)
    assert compute_snr_db(dry, restored) > 45
