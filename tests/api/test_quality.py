"""Encoding at constant quality."""

import re

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import (
    compute_snr_db,
    generate_noise,
    run_command,
    run_expecting_error,
    save_audio,
)
from helpers.mix_factory import RATE, apply_master_bus
from isscodec import UsageError
from isscodec.bitstream.container import compute_layer_sizes, parse_side_info
from isscodec.cli.encode import main
from isscodec.encoder.rate_control import controller

DURATION_SECONDS = 1


@pytest.fixture(scope="module")
def stems(song_stems):
    excerpt = slice(3 * RATE, (3 + DURATION_SECONDS) * RATE)  # all four stems are active
    return {name: stem[:, excerpt] for name, stem in song_stems.items()}


def compute_layer_kbps(side_info):
    sizes = compute_layer_sizes(parse_side_info(side_info))[1:]
    return [size / 125 / DURATION_SECONDS for size in sizes]


def measure_sdr_db(stems, side_info, mix=None, **options):
    mix = sum(stems.values()) if mix is None else mix
    decoded = isscodec.decode(side_info, mix, RATE, **options)
    return compute_snr_db(np.stack([*stems.values()]), np.stack([decoded[name] for name in stems]))


@pytest.mark.parametrize("mode", ["posterior", "wiener"])
@pytest.mark.parametrize("tune", ["listen", "sdr"])
def test_encode_higher_quality_raises_size_and_sdr(stems, mode, tune):
    low, high = (isscodec.encode(stems, RATE, quality=x, mode=mode, tune=tune) for x in (0, 10))
    assert len(low) < len(high)
    assert mode == "wiener" or measure_sdr_db(stems, low) < measure_sdr_db(stems, high)


def test_encode_quality_fits_each_segment_once(stems, monkeypatch):
    calls, create_encoder = [], controller.SegmentEncoder
    monkeypatch.setattr(
        controller, "SegmentEncoder", lambda *args: calls.append(args) or create_encoder(*args)
    )
    side_info = isscodec.encode(stems, RATE, quality=[3, 6], rate=10_000)
    assert len(calls) == len(parse_side_info(side_info).payload.models)


@pytest.mark.parametrize("tune", ["listen", "sdr"])
def test_encode_quality_input_gain_does_not_change_result(stems, tune):
    sizes, sdrs_db = [], []
    for gain in (1, 1e-3, 300):
        scaled = {name: gain * stem for name, stem in stems.items()}
        side_info = isscodec.encode(scaled, RATE, quality=5, tune=tune)
        sizes.append(len(side_info))
        sdrs_db.append(measure_sdr_db(scaled, side_info))
    assert max(sizes) < 1.05 * min(sizes)
    assert np.ptp(sdrs_db) < 1  # thresholds are rounded to steps of 0.75 dB


def test_encode_several_qualities_give_layers_of_rising_sdr(stems):
    side_info = isscodec.encode(stems, RATE, quality=[8, 2, 5, 2], tune="sdr")
    low, middle, high = (
        measure_sdr_db(stems, side_info, rate=kbps + 0.01) for kbps in compute_layer_kbps(side_info)
    )
    assert low + 3 < middle < high - 3


def test_encode_quality_under_ceiling_is_unchanged(stems):
    expected = isscodec.encode(stems, RATE, quality=4)
    assert isscodec.encode(stems, RATE, quality=4, rate=10_000) == expected


@pytest.mark.parametrize(("mode", "max_kbps"), [("posterior", 30), ("wiener", 10)])
def test_encode_quality_over_ceiling_fills_rate(stems, mode, max_kbps):
    side_info = isscodec.encode(stems, RATE, quality=10, rate=max_kbps, mode=mode)
    assert 0.7 * max_kbps < len(side_info) / 125 / DURATION_SECONDS <= max_kbps


def test_encode_quality_ceilings_limit_only_layers_over_them(stems):
    low, high = compute_layer_kbps(isscodec.encode(stems, RATE, quality=[2, 8]))
    for rate, expected in [(0.7 * high, [low, 0.7 * high]), ([0.7 * low, 1e4], [0.7 * low, high])]:
        layers_kbps = compute_layer_kbps(isscodec.encode(stems, RATE, quality=[2, 8], rate=rate))
        assert layers_kbps == pytest.approx(expected, rel=0.08)
        assert np.all(np.less_equal(layers_kbps, rate))


def test_encode_quality_ceiling_too_low_raises_with_rate_that_works(stems):
    with pytest.raises(UsageError, match="lowest rate that works") as error:
        isscodec.encode(stems, RATE, quality=[2, 5], rate=0.01)
    min_kbps = float(re.findall(r"[\d.]+", str(error.value))[-1])
    side_info = isscodec.encode(stems, RATE, quality=[2, 5], rate=min_kbps)
    assert len(side_info) <= min_kbps * 125 * DURATION_SECONDS


def test_encode_quality_attenuated_mix_has_sdr_of_exact_sum(stems):
    exact, attenuated = (
        measure_sdr_db(stems, isscodec.encode(stems, RATE, mix=mix, quality=5, tune="sdr"), mix)
        for mix in (None, 0.1 * sum(stems.values()))
    )
    assert attenuated == pytest.approx(exact, abs=1)


def test_encode_quality_mastered_mix_gives_layers_of_rising_sdr(stems):
    mix = sum(apply_master_bus(stems).values())
    side_info = isscodec.encode(stems, RATE, mix=mix, quality=[2, 8], tune="sdr")
    low, high = (
        measure_sdr_db(stems, side_info, mix, rate=kbps + 0.01)
        for kbps in compute_layer_kbps(side_info)
    )
    assert low + 3 < high


@pytest.mark.parametrize("tune", ["listen", "sdr"])
@pytest.mark.parametrize(("first", "second"), [([0.5], [-0.25]), ([0.0] * 9000, [0.0] * 9000)])
def test_encode_quality_degenerate_song_sums_to_mix(first, second, tune):
    side_info = isscodec.encode({"a": first, "b": second}, RATE, quality=5, tune=tune)
    mix = np.add(first, second)
    assert sum(isscodec.decode(side_info, mix).values())[0] == pytest.approx(mix, abs=1e-6)


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (["--quality", "11"], "--quality 11 is outside 0 to 10"),
        (["--quality", "high"], "a list of qualities from 0 to 10"),
        (["--quality", "2,5", "--mode", "wiener"], "--mode wiener has no layers"),
        (["--quality", "5", "--rate", "16,64"], "give one rate, or one for each quality"),
    ],
)
def test_encode_command_invalid_quality_exits_2(tmp_path, arguments, expected):
    assert expected in run_expecting_error(main, tmp_path, *arguments, exit_code=2)


def test_encode_command_and_batch_quality_give_same_layers(stems, tmp_path):
    for name, stem in stems.items():
        save_audio(tmp_path / "album/song" / f"{name}.wav", stem, RATE, "FLOAT")
    run_command(main, tmp_path / "album/song", "-o", tmp_path / "song.iss", "--quality", "0,3.5")
    (song,) = isscodec.encode_batch(tmp_path / "album", quality=[0, 3.5]).songs
    assert len(song.result.layers_kbps) == 2
    assert song.output.read_bytes() == (tmp_path / "song.iss").read_bytes()


@pytest.mark.parametrize("quality", [2, 8])
def test_encode_quality_sdr_tuning_gives_target_sdr_for_different_songs(stems, quality):
    noises = {f"noise{seed}": generate_noise(seed, RATE // 2) for seed in range(3)}
    for song in (stems, noises):
        side_info = isscodec.encode(song, RATE, quality=quality, tune="sdr")
        assert measure_sdr_db(song, side_info) == pytest.approx(15 + 3 * quality, abs=3)
