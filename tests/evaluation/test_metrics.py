import numpy as np
import pytest
import soxr

from helpers.cli_helpers import generate_noise, require_programs
from isscodec.errors import InputError, UsageError
from isscodec.evaluation.arrays import compute_metrics
from isscodec.evaluation.metrics import LIMIT_DB

SAMPLE_RATE = 8000


def evaluate_arrays(references, estimates, sample_rate=SAMPLE_RATE, perceptual=False):
    mappings = [{str(i): stem for i, stem in enumerate(stems)} for stems in (references, estimates)]
    metrics = compute_metrics(*mappings, sample_rate, perceptual=perceptual)
    return metrics.pooled_sdr_db, metrics.stems


def test_pooled_sdr_unequal_errors_sums_energies():
    stem = generate_noise(0)
    pooled_sdr_db, (accurate, inaccurate) = evaluate_arrays([stem, stem], [0.99 * stem, 0.9 * stem])
    assert (accurate.sdr_db, inaccurate.sdr_db) == pytest.approx((40, 20), abs=1e-3)
    assert pooled_sdr_db == pytest.approx(10 * np.log10(2 / (0.01**2 + 0.1**2)), abs=1e-3)


@pytest.mark.parametrize("gain", [1, 0.3, -2])
def test_si_sdr_any_gain_is_unchanged(gain):
    phase = 2 * np.pi * 50 * np.arange(3 * SAMPLE_RATE)[None] / SAMPLE_RATE
    _, (stem,) = evaluate_arrays([np.sin(phase)], [gain * (np.sin(phase) + 0.1 * np.cos(phase))])
    assert stem.si_sdr_db == pytest.approx(20, abs=1e-3)


def test_metrics_silent_stem_is_excluded_and_exact_stem_is_finite():
    stem = generate_noise(0)
    pooled_sdr_db, (exact, silent) = evaluate_arrays([stem, 0 * stem], [stem, stem])
    assert pooled_sdr_db == exact.sdr_db == exact.museval_median_sdr_db == pytest.approx(LIMIT_DB)
    assert silent.is_silent and not exact.is_silent
    with pytest.raises(InputError, match="every stem is silent"):
        evaluate_arrays([0 * stem], [stem])


@require_programs("ffmpeg")  # museval imports stempeg, which requires it
@pytest.mark.parametrize("seconds", [0.7, 7.5])
def test_museval_sdr_with_silent_frames_matches_museval(seconds):
    import museval

    length = int(seconds * SAMPLE_RATE)
    references = np.stack([generate_noise(seed, length, channel_count=1) for seed in (1, 2)])
    estimates = 0.9 * references + np.linspace(0.05, 1, length, dtype="f") * references[::-1]
    references[0, :, SAMPLE_RATE : 2 * SAMPLE_RATE] = 0
    estimates[1, :, 2 * SAMPLE_RATE : 3 * SAMPLE_RATE] = 0
    frame_sdrs = museval.evaluate(
        references.mT.astype(float), estimates.mT.astype(float), SAMPLE_RATE, SAMPLE_RATE
    )[0]
    median_sdrs = [stem.museval_median_sdr_db for stem in evaluate_arrays(references, estimates)[1]]
    assert median_sdrs == pytest.approx(np.nanmedian(frame_sdrs, axis=1), abs=1e-4)


def test_zimtohrli_any_input_level_matches_library_at_normalised_level(song_stems):
    import zimtohrli

    reference = song_stems["keys"][:1, :66150]
    estimate = reference + generate_noise(0, 66150, 1, peak=0.003)
    gain = 0.1 / np.sqrt(np.mean(reference**2))
    normalised = [soxr.resample(gain * audio[0], 44100, 48000) for audio in (reference, estimate)]
    _, (quiet,) = evaluate_arrays([reference / 8], [estimate / 8], 44100, perceptual=True)
    assert quiet.zimtohrli_mos == pytest.approx(zimtohrli.mos_from_signals(*normalised), abs=0.01)
    assert quiet.zimtohrli_mos < 4.8


def test_zimtohrli_ten_sample_clip_is_scored():
    stem = generate_noise(0, 10)
    assert evaluate_arrays([stem], [stem], 44100, perceptual=True)[1][
        0
    ].zimtohrli_mos == pytest.approx(5)


def test_compute_metrics_short_estimate_is_zero_padded():
    metrics = compute_metrics({"a": np.ones(100)}, {"a": np.ones(90), "extra": None}, SAMPLE_RATE)
    assert metrics.to_json() == {
        "pooled_sdr_db": pytest.approx(10),
        "stems": [
            {
                "name": "a",
                "sdr_db": pytest.approx(10),
                "si_sdr_db": pytest.approx(10 * np.log10(9)),
                "museval_median_sdr_db": pytest.approx(10),
                "zimtohrli_mos": None,
            }
        ],
    }


@pytest.mark.parametrize(
    ("references", "estimates", "error_type", "message"),
    [
        ({}, {}, UsageError, "is empty"),
        ([np.ones(9)], {}, UsageError, "mapping"),
        ({"a": np.ones(9)}, {"b": np.ones(9)}, UsageError, "no stem 'a'"),
        ({"a": np.ones((2, 9))}, {"a": np.ones(9)}, InputError, "channel count"),
        ({"a": np.ones(9)}, {"a": np.ones(10)}, InputError, "10 samples"),
        ({"a": np.ones(9)}, {"a": np.full(9, np.nan)}, InputError, "NaN"),
        ({"a": np.ones(0)}, {"a": np.ones(0)}, InputError, "empty"),
    ],
)
def test_compute_metrics_invalid_arrays_raises(references, estimates, error_type, message):
    with pytest.raises(error_type, match=message):
        compute_metrics(references, estimates, SAMPLE_RATE)
