import numpy as np
import pytest

from helpers.cli_helpers import generate_noise
from isscodec.dsp.signal import ArraySignal
from isscodec.dsp.stft import Stft


@pytest.mark.parametrize(("start", "stop"), [(0, 3000), (0, 1), (777, 1501), (2990, 3100)])
def test_stft_synthesise_any_range_reconstructs_signal(start, stop):
    signal, stft = ArraySignal(generate_noise(0, 3000)), Stft(256)
    reconstructed = stft.synthesise(lambda frames: stft.analyse(signal, frames), start, stop)
    np.testing.assert_allclose(reconstructed, signal.read(start, stop), atol=1e-6)


def test_stft_analyse_impulse_peaks_in_frame_centred_on_it():
    impulse = np.zeros((1, 1000))
    impulse[0, 5 * 64] = 1
    magnitudes = np.abs(Stft(256).analyse(ArraySignal(impulse), range(3, 8)))[0, :, 17]
    np.testing.assert_allclose(magnitudes, [0, 0.5, 1, 0.5, 0], atol=1e-6)
