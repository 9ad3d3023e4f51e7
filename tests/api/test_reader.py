import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import generate_noise, save_audio
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import SUPPRESSION_CHUNK
from isscodec.bitstream.suppression import StemSuppression, SuppressionReport, pack_suppression
from isscodec.decoder.song import BLOCK_LENGTH

SAMPLE_RATE = 11025  # segments are short at a low sample rate, so a short song has several
LENGTH = 2 * BLOCK_LENGTH + 30000
RANGES = [
    (2 * BLOCK_LENGTH - 5, LENGTH),
    (BLOCK_LENGTH + 777, BLOCK_LENGTH + 778),
    (100, BLOCK_LENGTH + 100),
    (0, LENGTH),
]


@pytest.fixture(scope="module")
def directory(tmp_path_factory, song_stems):
    """sum.wav is the sum of the stems. master.wav has a delay, a filter and an unsupplied stem."""
    directory = tmp_path_factory.mktemp("songs")
    stems = {name: np.tile(stem, 2)[:, :LENGTH] for name, stem in song_stems.items()}
    unsupplied, _ = stems.pop("keys"), stems.pop("bass")
    stems["drums"] = stems["drums"][:1]
    pre_master = np.roll(stems["vocals"], 300, axis=1) + 0.7 * stems["drums"] + 0.3 * unsupplied
    mixes = {"sum": sum(stems.values()), "master": pre_master - 0.4 * np.roll(pre_master, 1, 1)}
    for name, mix in mixes.items():
        save_audio(directory / f"{name}.wav", mix, SAMPLE_RATE, "FLOAT")
        side_info_bytes = isscodec.encode(stems, SAMPLE_RATE, mix=mix, rate=[6, 16], tune="sdr")
        (directory / f"{name}.iss").write_bytes(side_info_bytes)
        np.save(directory / name, mix)
    side_info = parse_side_info(side_info_bytes)
    assert len(side_info.payload.models) > 1 and parse_mixing(side_info).has_residual_source
    return directory


def decode_whole(directory, name, **options):
    side_info_bytes = (directory / f"{name}.iss").read_bytes()
    return isscodec.decode(side_info_bytes, np.load(directory / f"{name}.npy"), **options)


def assert_range_equal(reader, expected, start, stop):
    stems = reader.read(start, stop)
    assert list(stems) == list(expected)
    for name, samples in stems.items():
        assert samples.dtype == np.float32
        assert np.array_equal(samples, expected[name][:, start:stop]), (name, start, stop)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("sum", {}),
        ("sum", {"as_mixed": True, "mode": "wiener"}),
        ("master", {"rate": 6}),
        ("master", {"as_mixed": True}),
    ],
)
def test_read_after_seek_equals_whole_decode(directory, name, options):
    expected = decode_whole(directory, name, **options)
    with isscodec.open_stems(directory / f"{name}.wav", cache_bytes=1, **options) as reader:
        assert reader.channel_counts == {key: len(stem) for key, stem in expected.items()}
        for start, stop in RANGES:
            assert_range_equal(reader, expected, start, stop)


def test_read_from_several_threads_equals_whole_decode(directory):
    expected = decode_whole(directory, "sum")
    with (
        isscodec.open_stems(directory / "sum.wav", cache_bytes=1) as reader,
        ThreadPoolExecutor(len(RANGES)) as pool,
    ):
        list(pool.map(lambda bounds: assert_range_equal(reader, expected, *bounds), RANGES))


def test_read_result_can_be_modified_without_changing_cache(directory):
    with isscodec.open_stems(directory / "sum.wav") as reader:
        stems = reader.read(0, 1000, stems=["DRUMS"])
        assert list(stems) == ["drums"]
        stems["drums"][:] = 0
        assert reader.read(0, 1000)["drums"].any()


def test_read_past_end_is_clipped_and_invalid_range_raises(directory):
    with isscodec.open_stems(directory / "sum.wav") as reader:
        assert reader.read(LENGTH - 10, LENGTH + 10)["vocals"].shape == (2, 10)
        assert reader.read(LENGTH + 1)["vocals"].shape == (2, 0)
        assert reader.read_mix(LENGTH - 10, LENGTH + 10).shape == (2, 10)
        for bounds, parameter in [((-1, 5), "start"), ((0.5, 5), "start"), ((5, 4), "stop")]:
            with pytest.raises(isscodec.UsageError) as caught:
                reader.read(*bounds)
            assert caught.value.parameter == parameter


@pytest.mark.parametrize("name", ["sum", "master"])
def test_close_stops_threads_and_rejects_reads(directory, name):
    initial_threads = set(threading.enumerate())
    with isscodec.open_stems(directory / f"{name}.wav", as_mixed=True, threads=1) as reader:
        reader.read(0, 10)
    assert reader.is_closed and set(threading.enumerate()) <= initial_threads
    reader.close()
    with pytest.raises(isscodec.UsageError, match="closed"):
        reader.read(0, 10)


def test_open_stems_layer_rates_select_each_layer(directory):
    with isscodec.open_stems(directory / "sum.wav") as reader:
        assert (reader.sample_rate, reader.length, reader.layer_count) == (SAMPLE_RATE, LENGTH, 2)
        assert reader.layer_rates == pytest.approx((6, 16), rel=0.1)
    for layer_count, rate in enumerate(reader.layer_rates, 1):
        with isscodec.open_stems(directory / "sum.wav", rate=rate) as trimmed_reader:
            assert trimmed_reader.layer_count == layer_count
            assert trimmed_reader.layer_rates == reader.layer_rates


def test_open_stems_describes_voices_residual_and_suppression(directory, tmp_path):
    side_info = parse_side_info((directory / "master.iss").read_bytes())
    report = SuppressionReport((StemSuppression(2.5, 0, True), StemSuppression(14)), 2, False)
    extensions = {**side_info.extensions, SUPPRESSION_CHUNK: pack_suppression(report)}
    (tmp_path / "a.iss").write_bytes(pack_side_info(replace(side_info, extensions=extensions)))
    with isscodec.open_stems(directory / "master.wav", tmp_path / "a.iss", as_mixed=True) as reader:
        assert (reader.names, reader.voices) == (("drums", "vocals", "residual"), ("vocals",))
        assert [(s.suppression_db, s.is_separable, s.is_residual) for s in reader.stems] == [
            (2.5, False, False),
            (14, True, False),
            (None, True, True),
        ]
        assert [stem.is_weakly_separated for stem in reader.stems] == [True, False, False]


def test_with_options_selects_layer_and_shares_mix_until_owner_closes(directory):
    with isscodec.open_stems(directory / "sum.wav") as reader:
        rate = reader.layer_rates[0]
        with reader.with_options(rate=rate) as first_layer:
            assert (first_layer.layer_count, reader.layer_count) == (1, 2)
            assert_range_equal(first_layer, decode_whole(directory, "sum", rate=rate), 50, 9000)
        wiener = reader.with_options(mode="wiener")
        assert_range_equal(wiener, decode_whole(directory, "sum", mode="wiener"), 50, 9000)
    with pytest.raises(isscodec.UsageError, match="closed"):
        wiener.read(0, 1)
    wiener.close()


def test_open_stems_trimmed_copy_reports_alignment_and_warning(directory, tmp_path):
    mix = np.load(directory / "sum.npy")
    copy_path = save_audio(tmp_path / "copy.wav", mix[:, 500:] / 2, SAMPLE_RATE, "FLOAT")
    with isscodec.open_stems(copy_path, directory / "sum.iss") as reader:
        assert (reader.alignment.offset, reader.alignment.sample_rate) == (-500, SAMPLE_RATE)
        assert reader.alignment.gain == pytest.approx(0.5, rel=0.01)
        assert np.allclose(reader.read_mix(500, 9000), mix[:, 500:9000], rtol=0.01)
        (warning,) = reader.warnings
        assert "lacks the song's first 0.045 s" in warning


def test_open_stems_wrong_mix_raises(directory, tmp_path):
    other_path = save_audio(tmp_path / "other.wav", generate_noise(0, LENGTH), SAMPLE_RATE)
    with pytest.raises(isscodec.WrongMixError):
        isscodec.open_stems(other_path, directory / "sum.iss")
