import numpy as np
import pytest
from scipy.signal import lfilter

import isscodec
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.encoder.analysis.subsonic import compute_audible_energy, separate_subsonics

SAMPLE_RATE, BLOCK_LENGTH = 44100, 8192
TIMES = np.arange(16 * BLOCK_LENGTH, dtype=np.float32) / SAMPLE_RATE
RUMBLE = 0.2 * np.sin(2 * np.pi * 6 * TIMES)


def make_noise_stems():
    """Stereo noise that falls by 6 dB per octave above 140 Hz."""
    noise = np.random.default_rng(0).standard_normal((4, 2, len(TIMES)))
    stems = 0.005 * lfilter([1], [1, -0.98], noise)
    return dict(zip(["bass", "drums", "keys", "vocals"], stems, strict=True))


def measure_sdr(offsets, tune):
    """Each stem's SDR in dB. An offset counts in the error, and not in the signal."""
    references = make_noise_stems()
    stems = {name: audio + offsets.get(name, 0) for name, audio in references.items()}
    decoded = isscodec.decode(isscodec.encode(stems, SAMPLE_RATE, tune=tune), sum(stems.values()))
    return np.array(
        [
            compute_ratio_db(compute_energy(references[n]), compute_energy(decoded[n] - stems[n]))
            for n in stems
        ]
    )


@pytest.mark.parametrize("tune", ["listen", "sdr"])
def test_encode_subsonic_offsets_cost_little_sdr(tune):
    baseline_db = measure_sdr({}, tune)
    for offsets in (
        {"vocals": -0.2},
        {"drums": 0.2, "vocals": -0.2},
        {"bass": 0.01, "drums": -0.1, "keys": np.array([[0.1], [-0.02]]), "vocals": 0.05},
        {"drums": RUMBLE, "keys": RUMBLE[::-1]},
    ):
        loss_db = baseline_db - measure_sdr(offsets, tune)
        assert loss_db.max() < 2, (list(offsets), loss_db)


@pytest.mark.parametrize("offset", [0, -0.5, RUMBLE])
def test_compute_audible_energy_offset_is_excluded(offset):
    tone = 0.1 * np.sin(2 * np.pi * 41 * TIMES)[None]
    audible_energy = compute_audible_energy(tone + offset, BLOCK_LENGTH)
    assert audible_energy == pytest.approx(compute_energy(tone), rel=0.02)


def test_separate_subsonics_only_offset_source_is_flagged():
    audio = np.random.default_rng(0).standard_normal((2, 1, 32 * 512), np.float32)
    assert separate_subsonics(audio, 512) is None
    audio[1] += 1
    subsonics = separate_subsonics(audio, 512)
    assert subsonics.is_flagged.tolist() == [False, True]
    assert abs(subsonics.audible_audio[1].mean()) < 1e-5
