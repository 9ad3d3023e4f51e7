import re
from contextlib import suppress
from dataclasses import replace

import evaluate_copies
import numpy as np
import pytest
from evaluate_copies import build_side_info
from scipy.signal import butter, lfilter

from helpers.cli_helpers import SAMPLE_RATE, generate_noise, require_programs
from helpers.side_info_factory import create_side_info_for_mix
from isscodec.bitstream.side_info import VERIFICATION_CHUNK
from isscodec.dsp.signal import ArraySignal
from isscodec.errors import DamagedError, WrongMixError
from isscodec.fingerprint import offset_search
from isscodec.fingerprint.alignment import align_mix
from isscodec.fingerprint.probe_selection import add_verification
from isscodec.fingerprint.probes import ProbeErrors, find_differing_frames
from isscodec.fingerprint.verification import is_exact_mix
from isscodec.fingerprint.verification_chunk import pack_verification, parse_verification


@pytest.fixture(scope="module")
def mix(song_stems):
    return sum(song_stems.values())


@pytest.fixture(scope="module")
def side_info(mix, song_stems):
    return build_side_info(mix, song_stems, 16)


def align_samples(side_info, samples, sample_rate=SAMPLE_RATE):
    return align_mix(side_info, ArraySignal(samples), sample_rate)


def replace_chunk(side_info, body):
    return replace(side_info, extensions={VERIFICATION_CHUNK: body})


def test_is_exact_mix_one_sample_changed_returns_false(side_info, mix):
    changed = mix.copy()
    changed[1, -5] += 2**-20
    assert is_exact_mix(side_info, ArraySignal(mix))
    assert not is_exact_mix(side_info, ArraySignal(changed))
    assert not is_exact_mix(replace(side_info, extensions={}), ArraySignal(mix))


@pytest.mark.parametrize("kbps_per_stem", [1, 4, 16])
def test_add_verification_any_rate_fits_budget(mix, song_stems, kbps_per_stem):
    body = build_side_info(mix, song_stems, kbps_per_stem).extensions[VERIFICATION_CHUNK]
    assert len(body) <= 50 + 0.008 * (4 * kbps_per_stem * 125 * 6)


@require_programs("ffmpeg")
@pytest.mark.parametrize("name", evaluate_copies.LOSSY_COPIES)
def test_align_mix_lossy_copy_is_accepted(side_info, mix, name):
    assert 0 <= align_mix(side_info, *evaluate_copies.transcode_mix(mix, name)).offset < 2000


@pytest.mark.parametrize("name", ["bass", "drums", "keys", "vocals"])
@pytest.mark.parametrize("gain", [0, 0.7])
def test_align_mix_stem_at_other_level_is_rejected(side_info, mix, song_stems, name, gain):
    with pytest.raises(WrongMixError, match=f"'{name}'|another song"):
        align_samples(side_info, mix + (gain - 1) * song_stems[name])


@pytest.mark.parametrize(
    ("process", "cause"),
    [
        (lambda mix: lfilter(*butter(2, 30, "high", fs=SAMPLE_RATE), mix), "phase"),
        (lambda mix: 2 * mix - mix.mean(0), "wider"),
        (lambda mix: (mix + mix.mean(0)) / 2, "narrower"),
        (lambda mix: mix * [[1], [0.8]], "balanced"),
    ],
)
def test_align_mix_processed_copy_names_cause(side_info, mix, process, cause):
    with pytest.raises(WrongMixError, match=cause):
        align_samples(side_info, process(mix))


@pytest.mark.parametrize("edit", [np.zeros_like, np.fliplr])
def test_align_mix_noisy_copy_with_edited_word_reports_time(side_info, mix, song_stems, edit):
    span, edited = (
        np.s_[:, 4 * SAMPLE_RATE : round(4.3 * SAMPLE_RATE)],
        mix + generate_noise(0, mix.shape[1], peak=0.003),
    )
    edited[span] += edit(song_stems["vocals"][span]) - song_stems["vocals"][span]
    with pytest.raises(WrongMixError, match="differs at") as error:
        align_samples(side_info, edited)
    assert 3.9 <= float(re.search(r"0:(\d+\.\d)", str(error.value))[1]) <= 4.4


def test_align_mix_lossless_copy_with_short_edit_reports_block(side_info, mix):
    edited = mix.copy()
    edited[:, 2 * SAMPLE_RATE : 2 * SAMPLE_RATE + 10] = 0
    with pytest.raises(WrongMixError, match=r"between 0:01\.5 and 0:03\.0"):
        align_samples(side_info, edited)


@pytest.mark.parametrize("has_chunk", [True, False])
@pytest.mark.parametrize(("intro_seconds", "outro_seconds"), [(12, 0), (0, 12), (23, 9)])
def test_align_mix_long_intro_and_outro_finds_offset(
    side_info, mix, monkeypatch, has_chunk, intro_seconds, outro_seconds
):
    monkeypatch.setattr(offset_search, "SEARCH_WINDOW_SECONDS", 7)
    input_mix = np.hstack(
        [
            generate_noise(1, intro_seconds * SAMPLE_RATE + 1),
            mix,
            generate_noise(2, outro_seconds * SAMPLE_RATE + 1),
        ]
    )
    alignment = align_samples(
        side_info if has_chunk else replace(side_info, extensions={}), input_mix
    )
    assert (alignment.offset, alignment.gain) == (
        intro_seconds * SAMPLE_RATE + 1,
        pytest.approx(1, 0.01),
    )


@pytest.mark.parametrize("sample_rate", [1000, 8000, 192000])
@pytest.mark.parametrize(
    "song",
    [
        generate_noise(1, 500),
        generate_noise(2, 40000, 6),
        generate_noise(3, 40000, 1) * 2**31,
        np.zeros((2, 40000)),
    ],
)
def test_align_mix_unusual_song_at_half_level_is_accepted(song, sample_rate):
    images = [ArraySignal(song / 4)] * 4
    side_info = add_verification(
        create_side_info_for_mix(song, sample_rate), images, ArraySignal(song), 10**5, 1
    )
    assert align_samples(side_info, song / 2, sample_rate).offset == 0


def test_parse_verification_round_trip_is_identical(side_info):
    body = pack_verification(parse_verification(side_info), side_info.length)
    assert body == side_info.extensions[VERIFICATION_CHUNK]


def test_parse_verification_truncated_chunk_raises_damaged_error(side_info):
    body = side_info.extensions[VERIFICATION_CHUNK]
    for byte_count in range(1, len(body), 7):
        with pytest.raises(DamagedError):
            parse_verification(replace_chunk(side_info, body[:byte_count]))


def test_align_mix_mutated_chunk_raises_only_iss_errors(side_info, mix):
    rng = np.random.default_rng(0)
    for index in range(45):
        body = bytearray(side_info.extensions[VERIFICATION_CHUNK])
        body[index] = rng.integers(256)
        with suppress(DamagedError, WrongMixError):
            assert align_samples(replace_chunk(side_info, bytes(body)), mix / 2).offset == 0


@pytest.mark.parametrize(
    ("outlier_frames", "expected"), [([40], (40, 41)), ([40, 90], None), ([40, 41], (40, 42))]
)
def test_find_differing_frames_isolated_outliers_count_as_noise(outlier_frames, expected):
    frames, log_ratios = np.arange(100), np.zeros(100, complex)
    log_ratios[outlier_frames] = -2
    errors = ProbeErrors(0 * frames, frames, 0 * frames + 50, log_ratios, np.full(100, 4.0))
    assert find_differing_frames(errors) == expected
