import numpy as np
import pytest

from helpers.cli_helpers import compute_snr_db, generate_noise
from isscodec.dsp.signal import ArraySignal
from isscodec.model.curves import Equaliser, GainCurve, get_filter_length
from isscodec.model.effects import Declipper
from isscodec.model.mixing import MasterBus, StemMixingParameters, build_unity_sum


def create_curve(hop, *log2_gains):
    return GainCurve(hop, 1024, np.array(log2_gains, np.int16))


def test_gain_curve_between_knots_is_linear():
    gains = create_curve(4, 0, 1, -1)
    assert gains.read(0, 8).tolist() == [1, 1.25, 1.5, 1.75, 2, 1.625, 1.25, 0.875]
    assert gains.read(3, 6).tolist() == [1.75, 2, 1.625]


@pytest.mark.parametrize(
    ("rate", "taps"), [(8000, 4096), (44100, 16384), (49152, 16384), (49153, 32768)]
)
def test_get_filter_length_spans_a_third_of_a_second(rate, taps):
    assert get_filter_length(rate) == taps


def test_equaliser_equals_the_specified_convolution():
    rate, taps, knots = 3000, 1024, np.array([0.5, 1 + 1j, -2j, 1.5])
    hertz = np.arange(taps // 2 + 1) * rate / taps
    response = np.interp(3 * np.log(1 + hertz / 40) / np.log(1 + rate / 80), range(4), knots)
    impulse = np.fft.irfft(response)[np.arange(-taps // 2, taps // 2)]
    samples = generate_noise(0)
    expected = np.array([np.convolve(row, impulse)[taps // 2 :][:8000] for row in samples])
    filtered = Equaliser(rate, knots).filter.apply(ArraySignal(samples))
    assert compute_snr_db(expected, filtered.read(0, 8000)) > 110
    assert compute_snr_db(expected[:, 3333:3350], filtered.read(3333, 3350)) > 110


def test_master_bus_applies_equaliser_then_gain_and_inverts_both():
    flat = [Equaliser(1000, np.array([gain])) for gain in (4, 0.25)]
    bus, samples = MasterBus(create_curve(8192, 0, 2), *flat), generate_noise(1)
    loud = bus.apply(ArraySignal(samples), ArraySignal(samples)).read(0, 8000)
    assert compute_snr_db(samples * 4 * (1 + 3 * np.arange(8000) / 8192), loud) > 110
    assert compute_snr_db(samples, bus.invert(ArraySignal(loud)).read(0, 8000)) > 110


def test_undo_fader_closed_fader_limits_the_boost():
    parameters = StemMixingParameters(
        np.eye(1), np.eye(1), fader=create_curve(4, 1, 1, -3, -3, -6, -6)
    )
    gains = parameters.undo_fader(ArraySignal(np.ones((1, 20)))).read(0, 20)[0]
    assert gains[[0, 8, 16]].tolist() == [0.5, 8, 1]


def test_master_bus_declipper_is_inverted_for_any_part_of_the_mix():
    bus = MasterBus(declipper=Declipper(0.1, np.array([1, 1, 2], np.float32)))
    mix = ArraySignal(np.array([[0.02, -0.075, 0.1, 0.3]]))
    declipped = bus.invert(mix)
    assert declipped.read(0, 4)[0] == pytest.approx([0.02, -0.1125, 0.2, 0.6])
    assert bus.apply(declipped, mix).read(0, 4) == pytest.approx(mix.samples)


def test_build_unity_sum_pads_and_centres_mono_stems():
    stems = [np.array([[1.0, 2]]), np.array([[10.0, 20, 30], [40, 50, 60]])]
    mix = build_unity_sum([ArraySignal(stem) for stem in stems])
    assert mix.read(-1, 4).tolist() == [[0, 11, 22, 30, 0], [0, 41, 52, 60, 0]]
