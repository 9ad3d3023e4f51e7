"""Whole songs through `isscodec.encode` and `isscodec.decode`."""

import re

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import compute_snr_db, generate_noise
from helpers.mix_factory import RATE, apply_fader, apply_master_bus, delay_signal
from isscodec import InputError, UsageError
from isscodec.audio.voice_names import find_voices
from isscodec.bitstream.container import compute_layer_sizes, parse_side_info
from isscodec.decoder.song import decode_song
from isscodec.dsp.signal import ArraySignal

DURATION_SECONDS = 2


@pytest.fixture(scope="module")
def stems(song_stems):
    return {name: stem[:, -DURATION_SECONDS * RATE :] for name, stem in song_stems.items()}


def encode_for_sdr(stems, **options):
    return isscodec.encode(stems, RATE, **{"tune": "sdr", **options})


def compute_min_sdr_db(stems, decoded):
    return min(compute_snr_db(stem, decoded[name]) for name, stem in stems.items())


def test_encode_layers_meet_their_rates_and_raise_sdr(stems):
    mix, rates = sum(stems.values()), [16, 48, 48.01, 128]
    side_info = encode_for_sdr(stems, rate=rates[::-1])
    for byte_count, rate in zip(
        compute_layer_sizes(parse_side_info(side_info))[1:], rates, strict=True
    ):
        assert 0.95 * rate < byte_count * 8 / 1000 / DURATION_SECONDS <= rate
    decodes = [isscodec.decode(side_info, mix, rate=rate) for rate in (16, 48, 128)]
    low, middle, high = (compute_min_sdr_db(stems, decoded) for decoded in decodes)
    assert low + 3 < middle < high - 3
    assert compute_snr_db(mix, sum(decodes[0].values())) > 100


@pytest.mark.parametrize("gain", [1, 0.5])
def test_encode_rate_too_low_raises_with_minimum_rate(stems, gain):
    mix = gain * sum(stems.values())
    with pytest.raises(UsageError, match="lowest rate that works") as error:
        encode_for_sdr(stems, mix=mix, rate=0.01)
    min_rate = float(re.findall(r"[\d.]+", str(error.value))[-1])
    assert len(encode_for_sdr(stems, mix=mix, rate=min_rate)) <= min_rate * 125 * DURATION_SECONDS
    with pytest.raises(UsageError, match="lowest rate that works"):
        encode_for_sdr(stems, mix=mix, rate=min_rate * 0.9)


@pytest.mark.parametrize("mix", [[0.25], [0.7]])
@pytest.mark.parametrize("mode", ["posterior", "wiener"])
def test_encode_one_sample_at_default_rate_round_trips(mode, mix):
    side_info = isscodec.encode({"a": [0.5], "b": [-0.25]}, RATE, mix=mix, mode=mode)
    decoded = isscodec.decode(side_info, mix, as_mixed=True)
    assert decoded["a"].shape == (1, 1)
    assert sum(decoded.values()) == pytest.approx(np.array([mix]), abs=1e-5)


def test_encode_short_mono_silent_and_cancelling_stems_round_trip(stems):
    edge_case_stems = {
        "mono": stems["bass"][:1],
        "short": stems["drums"][:, :30_000],
        "silent": np.zeros((2, 10)),
        "keys": stems["keys"],
        "inverted_keys": -stems["keys"],
    }
    padded_drums = np.pad(edge_case_stems["short"], ((0, 0), (0, DURATION_SECONDS * RATE - 30_000)))
    side_info = encode_for_sdr(edge_case_stems, rate=200)
    decoded = isscodec.decode(side_info, edge_case_stems["mono"] + padded_drums)
    assert parse_side_info(side_info).mixing == b""
    assert [stem.shape for stem in decoded.values()] == [(1, 88200), *[(2, 88200)] * 4]
    assert not decoded["silent"].any() and not decoded["short"][:, 30_000:].any()
    del edge_case_stems["silent"]
    assert compute_min_sdr_db({**edge_case_stems, "short": padded_drums}, decoded) > 15


@pytest.mark.parametrize("channel_counts", [(1, 2, 2), (1, 3, 4)])
def test_decode_stems_with_fewer_channels_sum_to_mix(channel_counts):
    stems = {
        str(seed): generate_noise(seed, 30_000, channel_count=count)
        for seed, count in enumerate(channel_counts)
    }
    stems["1"][:, 15_000:] = 0

    def sum_stems(song):
        upmixed = (np.tile(s, (2, 1)) if len(s) == 1 else s for s in song.values())
        return sum(np.pad(s, ((0, channel_counts[-1] - len(s)), (0, 0))) for s in upmixed)

    decoded = isscodec.decode(encode_for_sdr(stems), sum_stems(stems))
    assert compute_snr_db(sum_stems(stems), sum_stems(decoded)) > 120
    assert not decoded["1"][:, 15_000:].any()


def test_encode_stems_longer_than_mix_keep_their_length(stems):
    mix = sum(stems.values())[:, :70_000]
    decoded = isscodec.decode(encode_for_sdr(stems, mix=mix, rate=200), mix)
    tails = [{name: stem[:, 70_000:] for name, stem in song.items()} for song in (stems, decoded)]
    assert compute_min_sdr_db(*tails) > 10


@pytest.mark.parametrize("channel_count", [3, 6, 8])
def test_encode_multichannel_sum_round_trips_without_mixing_model(channel_count):
    stems = {
        "a": generate_noise(0, channel_count=channel_count),
        "b": generate_noise(1, channel_count=channel_count),
        "c": generate_noise(2),
    }
    mix = stems["a"] + stems["b"] + np.pad(stems["c"], ((0, channel_count - 2), (0, 0)))
    side_info = encode_for_sdr(stems, mix=mix, rate=250 * (channel_count + 2))
    assert parse_side_info(side_info).mixing == b""
    assert compute_min_sdr_db(stems, isscodec.decode(side_info, mix)) > 15


def test_encode_favour_raises_one_sdr_and_lowers_the_others(stems):
    mix = sum(stems.values())
    unweighted, weighted = (
        isscodec.decode(encode_for_sdr(stems, favour=f), mix) for f in ({}, {"vocals": 12})
    )
    gains_db = {
        n: compute_snr_db(stem, weighted[n]) - compute_snr_db(stem, unweighted[n])
        for n, stem in stems.items()
    }
    assert gains_db.pop("vocals") > 1
    assert max(gains_db.values()) < -1


def test_decode_unobserved_components_are_reconstructed(stems):
    mix = stems["drums"].mean(0) - 0.4 * delay_signal(stems["bass"], 3000) + 2 * stems["vocals"]
    assert (
        compute_min_sdr_db(stems, isscodec.decode(encode_for_sdr(stems, mix=mix, rate=256), mix))
        > 20
    )


def test_decode_as_mixed_returns_unsupplied_stems_as_residual(stems):
    mix, input_stems = sum(stems.values()), {"Residual": stems["bass"], "drums": stems["drums"]}
    decoded = isscodec.decode(encode_for_sdr(input_stems, mix=mix, rate=128), mix, as_mixed=True)
    assert (
        compute_min_sdr_db({**input_stems, "residual_": stems["keys"] + stems["vocals"]}, decoded)
        > 15
    )
    assert compute_snr_db(mix, sum(decoded.values())) > 120


@pytest.fixture(scope="module")
def mastered_song(song_stems):
    """Return the source images and side information of a mix with a delay, a fader and a bus."""
    vocals = apply_fader(delay_signal(song_stems["vocals"], 500), 0, -6, 3, -4)
    images = apply_master_bus({**song_stems, "vocals": vocals})
    return images, encode_for_sdr(song_stems, mix=sum(images.values()), rate=16)


def test_decode_mastered_mix_returns_supplied_stems(song_stems, mastered_song):
    images, side_info = mastered_song
    decoded = isscodec.decode(side_info, sum(images.values()))
    reference, estimate = (np.stack(list(song.values())) for song in (song_stems, decoded))
    assert compute_snr_db(reference, estimate) > 32


def test_decode_as_mixed_sums_to_mix_and_cancels_vocals(mastered_song):
    images, side_info = mastered_song
    mix = sum(images.values())
    decoded = isscodec.decode(side_info, mix, as_mixed=True)
    assert list(decoded) == [*images, "residual"]
    assert compute_snr_db(mix, sum(decoded.values())) > 120
    assert compute_snr_db(mix - images["vocals"], mix - decoded["vocals"]) > 28


@pytest.mark.parametrize("as_mixed", [False, True])
def test_decode_song_range_matches_full_decode(mastered_song, as_mixed):
    mix = sum(mastered_song[0].values())
    full_decode = isscodec.decode(mastered_song[1], mix, as_mixed=as_mixed)["vocals"]
    (block,) = decode_song(
        parse_side_info(mastered_song[1]),
        ArraySignal(mix),
        start=200_001,
        stop=210_000,
        as_mixed=as_mixed,
        names=["vocals"],
    )
    assert list(block) == ["vocals"]
    assert compute_snr_db(full_decode[:, 200_001:210_000], block["vocals"]) > 90


@pytest.mark.parametrize(
    ("stem", "cause"),
    [
        (np.r_[np.zeros(22050), np.nan], r"stems\['b'\]` has a NaN.* at 0\.500 s"),
        (np.full((2, 5), np.inf, np.float16), "infinite"),
        (np.zeros((100, 2)), "transpose"),
        (np.zeros((1, 2, 3)), "shape"),
        (np.zeros(100, np.int16), "int16"),
    ],
)
def test_encode_invalid_array_raises_input_error(stem, cause):
    with pytest.raises(InputError, match=cause):
        encode_for_sdr({"a": np.zeros(100), "b": stem})


@pytest.mark.parametrize(("stem_count", "length"), [(1, 10), (65, 10), (2, 0)])
def test_encode_song_outside_format_limits_raises_input_error(stem_count, length):
    with pytest.raises(InputError, match=r"stems|length"):
        encode_for_sdr({str(index): np.zeros(length) for index in range(stem_count)})


@pytest.mark.parametrize(
    "options",
    [
        {"rate": 0},
        {"rate": float("nan")},
        {"rate": []},
        {"rate": range(100, 117)},
        {"rate": [100, 200], "mode": "wiener"},
        {"mode": "best"},
        {"favour": {"flute": 3}},
        {"favour": {"bass": 99}},
        {"voices": ["flute"]},
        {"threads": 0},
    ],
    ids=str,
)
def test_encode_invalid_option_raises_usage_error(stems, options):
    with pytest.raises(UsageError):
        encode_for_sdr(stems, **options)


@pytest.mark.parametrize("options", [{"mode": "best"}, {"threads": 0}, {"threads": -1}], ids=str)
def test_decode_invalid_option_raises_usage_error(options):
    with pytest.raises(UsageError):
        isscodec.decode(b"", np.zeros(100), **options)


def test_encode_voices_override_stem_names(stems):
    marked, unmarked = (
        parse_side_info(encode_for_sdr(stems, voices=voices)) for voices in (["keys"], [])
    )
    assert find_voices(marked, list(stems)) == ["keys"]
    assert find_voices(unmarked, list(stems)) == ["vocals"]


def test_encode_as_mixed_codes_source_images_without_mixing_model(stems):
    images = {**stems, "vocals": 0.5 * delay_signal(stems["vocals"], 300)}
    mix = sum(images.values())
    side_info = encode_for_sdr(stems, mix=mix, rate=128, as_mixed=True)
    assert parse_side_info(side_info).mixing == b""
    assert compute_min_sdr_db(images, isscodec.decode(side_info, mix)) > 15


def test_encode_min_suppression_db_raises_only_below_threshold(stems):
    side_info = encode_for_sdr(stems)
    # For an exact sum, a stem's suppression equals its SDR.
    min_db = compute_min_sdr_db(stems, isscodec.decode(side_info, sum(stems.values())))
    assert encode_for_sdr(stems, min_suppression_db=min_db - 0.1) == side_info
    with pytest.raises(InputError, match=f"{min_db:.1f} dB"):
        encode_for_sdr(stems, min_suppression_db=min_db + 0.1)
