import numpy as np

from helpers.cli_helpers import SAMPLE_RATE, compute_snr_db
from isscodec.dsp.signal import ArraySignal
from isscodec.model.attribution import attribute_residual


def attribute(residual, stems):
    references, span = [ArraySignal(stem) for stem in stems], (0, residual.shape[1])
    return attribute_residual(
        ArraySignal(residual), references, SAMPLE_RATE, span, range(len(stems))
    )


def test_attribute_residual_reverb_goes_to_the_stem_that_caused_it(song_stems):
    rng, vocals = np.random.default_rng(0), song_stems["vocals"]
    response = rng.standard_normal((2, SAMPLE_RATE // 2)) * np.exp(
        -np.arange(SAMPLE_RATE // 2) / 3000
    )
    size = 2 * vocals.shape[1]
    wet = np.fft.irfft(np.fft.rfft(vocals, size) * np.fft.rfft(response, size))[:, : size // 2]
    wet *= 0.2 * vocals.std() / wet.std()
    shares, errors = attribute(wet, list(song_stems.values()))
    measured_db = compute_snr_db(wet, shares[list(song_stems).index("vocals")])
    assert measured_db > 4
    assert errors.argmax() == list(song_stems).index("vocals")


def test_attribute_residual_missing_stem_stays_unattributed(song_stems):
    others = [stem for name, stem in song_stems.items() if name != "keys"]
    shares = attribute(song_stems["keys"], others).shares
    assert np.square(sum(shares.values())).sum() < 0.03 * np.square(song_stems["keys"]).sum()


def test_attribute_residual_silence_gives_no_shares(song_stems):
    silence = np.zeros_like(song_stems["bass"])
    assert attribute(song_stems["bass"], [silence]).shares == {}
    assert not attribute(silence, [song_stems["bass"]]).shares[0].any()
