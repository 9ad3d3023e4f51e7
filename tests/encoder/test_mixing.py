"""The mixing fit, on mixes whose true contributions are known."""

import math

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import compute_snr_db, generate_noise
from helpers.mix_factory import (
    RATE,
    add_reverb,
    apply_butterworth,
    apply_fader,
    apply_master_bus,
    apply_multiband_compressor,
    delay_signal,
)
from isscodec.bitstream.mixing import parse_mixing
from isscodec.decoder.song import decode_song
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.mixing import offsets
from isscodec.encoder.mixing.problem import MixingProblem, PartialMaster
from isscodec.encoder.mixing.quantisers import quantise_curve
from isscodec.encoder.mixing.solvers import solve_block_banded
from isscodec.encoder.song import EncoderSettings, InputStem, encode_song
from isscodec.errors import InputError, WrongMixError


def encode_stems(stems, mix, kbps=128, partial_masters=(), **options):
    inputs = [InputStem(name, ArraySignal(stem)) for name, stem in stems.items()]
    settings = EncoderSettings((kbps,), **options)
    return encode_song(inputs, ArraySignal(mix), RATE, settings, None, partial_masters)


def measure_suppression(encoded, contributions):
    """The true figure for each stem, after checking that the outputs sum to the mix."""
    mix = sum(contributions.values())
    decoded = isscodec.decode(encoded.data, mix, as_mixed=True)
    assert compute_snr_db(mix, sum(decoded.values())[:, : mix.shape[1]]) > 100
    return {
        stem.name: compute_snr_db(contributions[stem.name], decoded[stem.name][:, : mix.shape[1]])
        for stem in encoded.stems
        if stem.name in contributions
    }


@pytest.fixture(scope="module")
def short_stems(song_stems):
    return {name: song_stems[name][:, -3 * RATE :] for name in ("drums", "keys", "vocals")}


def test_solve_block_banded_equals_dense_solve():
    rng = np.random.default_rng(0)
    factor = rng.standard_normal((12, 12)) + 1j * rng.standard_normal((12, 12))
    rows = np.arange(12) // 3
    matrix = (factor + factor.T.conj()) * (abs(rows - rows[:, None]) < 2) + 20 * np.eye(12)
    blocks = matrix.reshape(4, 3, 4, 3).swapaxes(1, 2)
    diagonals = [np.array([blocks[k + d, k] for k in range(4 - d)]) for d in range(2)]
    right_side = rng.standard_normal((4, 3)) + 0j
    expected = np.linalg.solve(matrix, right_side.ravel())
    assert solve_block_banded(diagonals, right_side).ravel() == pytest.approx(expected)


def test_quantise_curve_follows_the_byte_price():
    gains = np.exp(0.3 * np.sin(np.arange(1001) / 20)).astype(np.float32)
    results = [
        quantise_curve(gains, np.ones(1001), 512, 512_000, price) for price in (1e-4, 1e-2, 10)
    ]
    fine, coarse, _ = (np.abs(values / gains - 1).mean() for _, values in results)
    assert fine < 0.005 and fine < coarse < 0.05
    assert results[2][0] is None


@pytest.mark.parametrize("delay", [-9 * RATE - 5, 0, 7 * RATE + 11])
def test_find_coarse_delays_looped_stems_gives_the_true_repeat(delay):
    stems = [np.tile(generate_noise(seed, RATE // 2), 60) for seed in range(3)]
    for stem, bar in zip(stems, (25, 30, 35), strict=True):
        stem[:, bar * RATE // 2 : (bar + 4) * RATE // 2] = 0
    mix = ArraySignal(delay_signal(sum(stems), delay))
    problem = MixingProblem([ArraySignal(stem) for stem in stems], mix, RATE, 1)
    found = offsets.find_coarse_delays(problem, mix, range(3))
    assert found.delays == pytest.approx([delay] * 3, abs=offsets.DECIMATION)


def test_encode_unity_sum_sends_no_model_even_with_dither(short_stems):
    mix = sum(short_stems.values())
    exact = encode_stems(short_stems, mix)
    assert (exact.side_info.mixing, exact.explained_db) == (b"", math.inf)
    assert all(stem.suppression_db == stem.sdr_db for stem in exact.stems)
    dither = generate_noise(0, mix.shape[1], peak=2**-15)
    dithered = encode_stems(short_stems, mix + dither, 32)
    assert dithered.side_info.mixing == b""
    assert dithered.explained_db == pytest.approx(compute_snr_db(mix, mix + dither), abs=0.01)


def test_encode_mono_stems_finds_delay_polarity_gain_and_pan(song_stems):
    stems = {name: stem[:1] for name, stem in song_stems.items()}
    delays = {"bass": 0, "drums": -41, "keys": 1500, "vocals": 50_000}
    pans = {"bass": [1, 1], "drums": [-0.5, -0.7], "keys": [0.9, 0], "vocals": [0.3, 1.4]}
    mix = sum(np.c_[pans[name]] * delay_signal(stems[name], delays[name]) for name in stems)
    encoded = encode_stems(stems, mix)
    mixing = parse_mixing(encoded.side_info)
    assert {stem.name: stem.delay for stem in encoded.stems} == delays
    for parameters, pan in zip(mixing.stems, pans.values(), strict=True):
        assert parameters.matrix.ravel() == pytest.approx(pan, abs=2e-3)
    assert (
        not mixing.bus and not mixing.has_residual_source and not any(p.fader for p in mixing.stems)
    )
    # The end of the vocal lies after the mix, and must come back too.
    vocals = isscodec.decode(encoded.data, mix)["vocals"]
    assert compute_snr_db(stems["vocals"][:, -40_000:], vocals[:, -40_000:]) > 15


def test_encode_studio_chain_suppresses_each_stem_and_restores_it(song_stems):
    vocals = apply_fader(apply_butterworth(song_stems["vocals"], 150, "high"), 0, -6, 3, 3, -4)
    parts = apply_multiband_compressor({**song_stems, "vocals": add_reverb(vocals, -12)})
    encoded = encode_stems(song_stems, sum(parts.values()))
    suppression_db = measure_suppression(encoded, parts)
    assert min(suppression_db.values()) > 17
    for stem in encoded.stems:
        assert stem.suppression_db == pytest.approx(suppression_db[stem.name], rel=0.3)
        assert stem.sdr_db > 14 and abs(stem.delay) < 10


def test_encode_master_that_starts_late_restores_the_stems_from_their_start(song_stems):
    parts = {name: part[:, 2 * RATE :] for name, part in apply_master_bus(song_stems).items()}
    mix = sum(parts.values())
    encoded = encode_stems(song_stems, mix)
    assert [stem.delay for stem in encoded.stems] == [-2 * RATE] * 4
    assert min(measure_suppression(encoded, parts).values()) > 18
    whole = isscodec.decode(encoded.data, mix)
    assert compute_snr_db(song_stems["drums"][:, :RATE], whole["drums"][:, :RATE]) > 10
    for start, stop in [(100, 5000), (RATE, 3 * RATE)]:
        blocks = decode_song(
            encoded.side_info, ArraySignal(mix), start=start, stop=stop, names=["keys"]
        )
        excerpt = np.hstack([block["keys"] for block in blocks])
        assert compute_snr_db(whole["keys"][:, start:stop], excerpt) > 90


def test_encode_clipped_master_is_declipped(short_stems):
    mix = sum(short_stems.values())
    encoded = encode_stems(short_stems, np.tanh(2 * mix / mix.max()))
    assert parse_mixing(encoded.side_info).bus.declipper and encoded.explained_db > 30


def test_encode_missing_stem_stays_in_the_residual_at_any_position(song_stems):
    stems = {name: stem for name, stem in song_stems.items() if name != "keys"}
    mix = sum(song_stems.values())
    encoded = encode_stems(stems, mix)
    assert min(measure_suppression(encoded, song_stems).values()) > 13
    whole = isscodec.decode(encoded.data, mix, as_mixed=True)
    assert compute_snr_db(song_stems["keys"], whole["residual"]) > 13
    blocks = decode_song(
        encoded.side_info, ArraySignal(mix), start=190_000, stop=200_000, as_mixed=True
    )
    excerpt = np.hstack([block["vocals"] for block in blocks])
    assert compute_snr_db(whole["vocals"][:, 190_000:200_000], excerpt) > 90


def test_encode_threads_do_not_change_the_bytes(song_stems):
    stems = {name: song_stems[name] for name in ("drums", "vocals")}
    mix = sum(apply_master_bus(stems).values())
    assert (
        encode_stems(stems, mix, 32, threads=1).data == encode_stems(stems, mix, 32, threads=3).data
    )


def test_encode_absent_stem_is_named_but_a_silent_or_quiet_one_is_not(song_stems):
    stems = {**song_stems, "silence": 0 * song_stems["bass"]}
    mix = song_stems["bass"] + song_stems["drums"] + 0.01 * song_stems["vocals"]
    encoded = encode_stems(stems, mix)
    assert [stem.name for stem in encoded.stems if stem.is_absent] == ["keys"]
    assert min(stem.sdr_db for stem in encoded.stems[:4]) > 12


def test_encode_stem_with_another_waveform_is_present_and_reported(short_stems):
    envelope = np.abs(np.sin(np.arange(3 * RATE) * 9 / RATE)) ** 4
    takes = [
        (generate_noise(seed, 3 * RATE, peak=0.3) * envelope).astype(np.float32) for seed in (1, 2)
    ]
    stems, mix = {**short_stems, "shaker": takes[0]}, sum(short_stems.values()) + takes[1]
    encoded = encode_stems(stems, mix)
    shaker = encoded.stems[-1]
    assert not shaker.is_absent and "does not null" in shaker.cause
    assert shaker.sdr_db > 0
    with pytest.raises(InputError, match="shaker by"):
        encode_stems(stems, mix, min_suppression_db=25)


def test_encode_as_mixed_returns_contributions_and_uses_an_instrumental(short_stems):
    # The keys have an effect that changes with time, which no time-invariant return can model.
    ramp = np.linspace(0, 1, 3 * RATE, dtype=np.float32) * 6 % 1
    keys = sum(
        add_reverb(short_stems["keys"], -4, seed) * w for seed, w in enumerate((ramp, 1 - ramp))
    )
    parts = {**short_stems, "keys": keys}
    mix, errors_db = sum(parts.values()), []
    for masters in ([], [PartialMaster(ArraySignal(mix - parts["vocals"]), [0, 1])]):
        encoded = encode_stems(short_stems, mix, 256, masters, as_mixed=True)
        assert encoded.side_info.mixing == b""
        errors_db.append(
            compute_snr_db(parts["vocals"], isscodec.decode(encoded.data, mix)["vocals"])
        )
    assert errors_db[1] > errors_db[0] + 2 and errors_db[1] > 18


@pytest.mark.parametrize(
    "change", [lambda mix: mix.repeat(3, axis=1)[:, ::2][:, : mix.shape[1]], np.zeros_like]
)
def test_encode_another_song_or_silence_is_rejected(song_stems, change):
    with pytest.raises(WrongMixError, match="none of the stems"):
        encode_stems(song_stems, change(sum(song_stems.values())))


def test_encode_steady_tones_are_found():
    time = np.arange(RATE, dtype=np.float32)[None] / RATE
    stems = {str(hertz): 0.2 * np.sin(2 * np.pi * hertz * time) for hertz in (110, 1000)}
    encoded = encode_stems(stems, 0.5 * stems["110"] + 2 * stems["1000"])
    assert encoded.explained_db > 50 and not any(stem.is_absent for stem in encoded.stems)


@pytest.mark.parametrize(("sample_rate", "channel_count"), [(1000, 1), (8000, 5), (96000, 2)])
def test_encode_unusual_formats_fit_a_moving_gain(sample_rate, channel_count):
    stems = {name: generate_noise(seed, 30_000, channel_count) for seed, name in enumerate("ab")}
    inputs = [InputStem(name, ArraySignal(stem)) for name, stem in stems.items()]
    mix = ArraySignal(apply_fader(stems["a"], 0, -6, 0) - 0.5 * delay_signal(stems["b"], 70))
    options = EncoderSettings((sample_rate * channel_count * 4 / 1000,), tune="sdr")
    encoded = encode_song(inputs, mix, sample_rate, options)
    assert encoded.explained_db > 30 and min(stem.sdr_db for stem in encoded.stems) > 15
