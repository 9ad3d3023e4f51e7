import numpy as np
import pytest

import isscodec
from isscodec.coding.subbands import get_subbands
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.encoder.analysis.order import choose_source_order
from isscodec.encoder.presets import SDR_PRESET, SourceRole, build_masking

SAMPLE_RATE = 44100


def test_choose_source_order_any_weights_residual_is_last():
    signals = np.random.default_rng(0).standard_normal((3, 2, 32768), np.float32)
    roles = [SourceRole.RESIDUAL, SourceRole.STEM, SourceRole.STEM]
    masking = build_masking(SDR_PRESET, -20, 0, [0, 30, -30])
    order = choose_source_order(signals, roles, get_subbands(SAMPLE_RATE)[0], masking, True, 0)
    assert order.indices.tolist() == [2, 1, 0]


def test_choose_source_order_low_weight_stem_is_modelled_to_prevent_leakage():
    signals = np.random.default_rng(0).standard_normal((3, 2, 32768), np.float32)
    signals[0] *= 0.3
    masking = build_masking(SDR_PRESET, 6, 0, [-30, 0, 30])
    order = choose_source_order(
        signals, [SourceRole.STEM] * 3, get_subbands(SAMPLE_RATE)[0], masking, True, 0
    )
    assert sorted(order.indices) == [0, 1, 2]


def test_encode_lower_weight_on_one_stem_does_not_degrade_the_favoured_stem(song_stems):
    stems = {name: audio[:, -2 * SAMPLE_RATE :] for name, audio in song_stems.items()}
    sdr_db = []
    for bass_db in (-8, -10):
        side_info = isscodec.encode(stems, SAMPLE_RATE, favour={"vocals": 30, "bass": bass_db})
        error = isscodec.decode(side_info, sum(stems.values()))["vocals"] - stems["vocals"]
        sdr_db.append(compute_ratio_db(compute_energy(stems["vocals"]), compute_energy(error)))
    assert min(np.diff(sdr_db)) > -1, sdr_db


def test_choose_source_order_white_noise_is_sorted_by_rate_without_silent_source():
    amplitudes = np.float32([4, 0, 1, 2])[:, None, None]
    signals = amplitudes * np.random.default_rng(0).standard_normal((4, 1, 32768), np.float32)
    subband, masking = get_subbands(SAMPLE_RATE)[0], build_masking(SDR_PRESET, -10, 0, [0] * 4)
    order = choose_source_order(signals, [SourceRole.STEM] * 4, subband, masking, True, 0)
    assert order.indices.tolist() == [2, 3, 0]
    bin_count = 4 * (subband.stop_bin - subband.start_bin)
    distortion = SDR_PRESET.target_distortion * 2**-10
    expected_nats = bin_count / 2 * np.log(np.array([1, 4]) / distortion).mean()
    assert order.stage_nats == pytest.approx(expected_nats, rel=0.01)
