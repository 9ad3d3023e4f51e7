"""End-to-end properties of the core codec on short songs: quality, rate and determinism."""

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import SAMPLE_RATE, compute_snr_db, generate_noise
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.bitstream.container import parse_side_info
from isscodec.coding.weights import load_symbol_model
from isscodec.decoder.segment import open_layers
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.overrides import EncoderOverrides
from isscodec.encoder.song import EncoderSettings, InputStem, encode_song

DURATION_SECONDS = 3


@pytest.fixture(scope="module")
def stems(song_stems):
    return {name: stem[:, : DURATION_SECONDS * SAMPLE_RATE] for name, stem in song_stems.items()}


def measure_pooled_sdr(stems, side_info, **decode_options):
    decoded = isscodec.decode(side_info, sum(stems.values()), **decode_options)
    return compute_snr_db(np.stack([*stems.values()]), np.stack([*decoded.values()]))


def measure_round_trip_sdr(stems, **encode_options):
    return measure_pooled_sdr(stems, isscodec.encode(stems, SAMPLE_RATE, **encode_options))


def test_encode_higher_rate_sdr_does_not_saturate(stems):
    sdr_db = [measure_round_trip_sdr(stems, rate=rate, tune="sdr") for rate in (8, 64, 512, 2048)]
    assert sdr_db[0] > 20 and (np.diff(sdr_db) > 10).all()


def test_encode_white_noise_is_near_rate_distortion_bound():
    """Two equal Gaussians with a known sum: the bound is 3.01 dB plus 6.02 dB per bit."""
    rng = np.random.default_rng(0)
    stems = {name: rng.normal(0, 0.1, (1, 4 * SAMPLE_RATE)) for name in "ab"}
    bound_db = 3.01 + 2 * 6.02
    sdr_db = measure_round_trip_sdr(stems, rate=2 * SAMPLE_RATE / 1000, tune="sdr")
    assert bound_db - 1.4 < sdr_db < bound_db


@pytest.mark.parametrize("tune", ["listen", "sdr"])
def test_encode_wiener_mode_separates_equal_spectra_by_direction(tune):
    stems = {
        "a": generate_noise(1, SAMPLE_RATE, 1) * [[0.8], [0.6]],
        "b": generate_noise(2, SAMPLE_RATE, 1) * [[0.45], [0.9]],
    }
    assert measure_round_trip_sdr(stems, rate=3, mode="wiener", tune=tune) > 25


def test_encode_three_layers_of_real_song_cost_under_1_db(stems_file):
    tracks = open_stem_set([stems_file]).stems
    stems = {track.name: track.signal.read(0, track.signal.length) for track in tracks}
    layered_db = measure_round_trip_sdr(stems, rate=[8, 24, 72], tune="sdr")
    assert layered_db > measure_round_trip_sdr(stems, rate=72, tune="sdr") - 1 > 20


@pytest.mark.parametrize("tune", ["listen", "sdr"])
@pytest.mark.parametrize("extra_kbps", [0.03, 0.06, 0.1, 0.3])
def test_encode_layer_with_tiny_budget_does_not_reduce_sdr(stems, tune, extra_kbps):
    excerpt = {name: stem[:, -SAMPLE_RATE:] for name, stem in stems.items()}
    side_info = isscodec.encode(excerpt, SAMPLE_RATE, rate=[32, 32 + extra_kbps], tune=tune)
    layer_chunks = [chunk for (chunk,) in parse_side_info(side_info).payload.layers]
    step_sizes = [layer.step_size for layer in open_layers(layer_chunks, load_symbol_model(1))]
    assert step_sizes == sorted(set(step_sizes), reverse=True)
    base_layer_db = measure_pooled_sdr(excerpt, side_info, rate=32)
    assert measure_pooled_sdr(excerpt, side_info) > base_layer_db - 0.5


def test_encode_listen_tuning_narrows_sdr_gap_of_quiet_stem(stems):
    stems = {**stems, "keys": stems["keys"] / 30}

    def measure_gap_db(tune):
        side_info = isscodec.encode(stems, SAMPLE_RATE, tune=tune)
        decoded = isscodec.decode(side_info, sum(stems.values()))
        bass_db, keys_db = (compute_snr_db(stems[name], decoded[name]) for name in ("bass", "keys"))
        return bass_db - keys_db

    assert measure_gap_db("listen") < measure_gap_db("sdr") - 10


@pytest.mark.parametrize(("bitrates_kbps", "mode"), [((16, 64), "posterior"), ((8,), "wiener")])
def test_encode_many_segments_meets_rate_independently_of_threads(stems, bitrates_kbps, mode):
    inputs = [InputStem(name, ArraySignal(stem)) for name, stem in stems.items()]
    mix, overrides = sum(stems.values()), EncoderOverrides(segment_length=16384)

    def encode(threads):
        settings = EncoderSettings(bitrates_kbps, mode, threads=threads)
        return encode_song(inputs, None, SAMPLE_RATE, settings, overrides=overrides).data

    side_info = encode(1)
    assert side_info == encode(3) and len(parse_side_info(side_info).payload.models) == 9
    assert 0.97 <= 8 * len(side_info) / 1000 / DURATION_SECONDS / bitrates_kbps[-1] <= 1
    serial, parallel = (isscodec.decode(side_info, mix, threads=threads) for threads in (1, 3))
    assert all((serial[name] == parallel[name]).all() for name in stems)
    assert compute_snr_db(mix, sum(serial.values())) > 100


@pytest.mark.parametrize("gain", [1e-6, 3e4])
def test_encode_input_gain_does_not_change_sdr(stems, gain):
    scaled = {name: stem * np.float32(gain) for name, stem in stems.items()}
    expected_db = measure_round_trip_sdr(stems, tune="sdr")
    assert measure_round_trip_sdr(scaled, tune="sdr") == pytest.approx(expected_db, abs=0.3)


@pytest.mark.parametrize("rate", [8, 512])
def test_decode_noise_in_mix_is_amplified_by_under_8_db(stems, rate):
    side_info, mix = isscodec.encode(stems, SAMPLE_RATE, rate=rate), sum(stems.values())
    noise = generate_noise(0, mix.shape[1], peak=1e-3)
    clean, noisy = (np.stack([*isscodec.decode(side_info, x).values()]) for x in (mix, mix + noise))
    assert np.square(noisy - clean).sum() < 10**0.8 * np.square(noise).sum()
