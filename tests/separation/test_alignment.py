import numpy as np
import pytest

from helpers.guide_factory import (
    BEAT_SECONDS,
    LOWER_MELODY,
    SAMPLE_RATE,
    UNRELATED_MELODY,
    UPPER_MELODY,
    generate_noise_bursts,
    render_melody,
)
from isscodec.dsp.signal import ArraySignal
from isscodec.separation.alignment import dtw
from isscodec.separation.alignment.pitch import track_pitch
from isscodec.separation.alignment.search import _Candidate, _measure_path_speed, align_guide
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, MixAnalysis
from isscodec.separation.banded_stft import BandedStft
from isscodec.separation.guides import example

TRANSFORM = BandedStft.from_duration(DEFAULT_WINDOW_SECONDS, SAMPLE_RATE)


def align_example(mix, guide):
    analysis = MixAnalysis.from_signal(ArraySignal(mix), TRANSFORM)
    spectrogram = TRANSFORM.compute_spectrogram(ArraySignal(guide))
    return align_guide(analysis, spectrogram, example.DTW_SETTINGS)


def test_refine_path_pooled_path_recovers_full_search_path():
    guide = np.random.default_rng(0).normal(size=(300, 64)).astype(np.float32) / 8
    expected = np.round(np.interp(np.arange(320), [0, 150, 319], [20, 200, 290])).astype(int)
    mix = guide[expected]
    (full_path,), _ = dtw.search_paths(mix, [guide], 0.1)
    (coarse_path,), _ = dtw.search_paths(dtw.pool_frames(mix, 4), [dtw.pool_frames(guide, 4)], 0.1)
    assert np.array_equal(full_path, expected)
    assert np.array_equal(dtw.refine_path(mix, guide, coarse_path, 4, 0.1), expected)


@pytest.mark.parametrize(("beat_seconds", "semitones"), [(0.25, 0.4), (0.7, -3.0)])
def test_align_guide_different_tempo_and_key_recovers_both(beat_seconds, semitones):
    mix = render_melody(UPPER_MELODY) + render_melody(LOWER_MELODY)
    alignment = align_example(mix, render_melody(UPPER_MELODY, beat_seconds, semitones))
    onset_beats = np.arange(2, len(UPPER_MELODY) + 1)
    guide_times = alignment.map_to_guide_times(onset_beats * BEAT_SECONDS)
    np.testing.assert_allclose(guide_times / beat_seconds, onset_beats, atol=0.15)
    assert alignment.semitones == pytest.approx(-semitones, abs=0.1)
    assert alignment.is_match(example.MIN_CONFIDENCE)


def test_measure_path_speed_frames_outside_guide_are_ignored():
    path = np.concatenate([np.full(500, -1), np.arange(200) // 2, np.full(500, 100)])
    candidate = _Candidate(score=1, speed=1.2, shift=0, path=path, pooling_factor=2)
    assert _measure_path_speed(candidate, guide_frame_count=200) == pytest.approx(0.6)


def test_align_guide_shorter_or_longer_than_mix_finds_offset():
    excerpt = render_melody(UPPER_MELODY)
    piece = render_melody(UNRELATED_MELODY * 2 + UPPER_MELODY + LOWER_MELODY)
    piece_time = 2 * len(UNRELATED_MELODY) * BEAT_SECONDS + 2
    time_in_excerpt = align_example(piece, excerpt).map_to_guide_times(np.array(piece_time))
    time_in_piece = align_example(excerpt, piece).map_to_guide_times(np.array(2.0))
    assert time_in_excerpt == pytest.approx(2, abs=0.06)
    assert time_in_piece == pytest.approx(piece_time, abs=0.06)


def test_align_guide_drums_have_similar_envelope_only_if_in_mix():
    times_since_beat = (
        np.arange(12 * round(BEAT_SECONDS * SAMPLE_RATE)) / SAMPLE_RATE % BEAT_SECONDS
    )
    noise = np.random.default_rng(0).normal(size=(2, 1, len(times_since_beat)))
    mix_drums, guide_drums = 0.3 * (noise * np.exp(-times_since_beat / 0.04)).astype(np.float32)
    melody, threshold = render_melody(LOWER_MELODY), example.DRUMS_MIN_ENVELOPE_SIMILARITY
    assert align_example(melody + mix_drums, guide_drums).envelope_similarity > threshold
    assert align_example(melody, guide_drums).envelope_similarity < threshold


def test_align_guide_noise_does_not_match():
    noise = generate_noise_bursts(0, 4 * SAMPLE_RATE)
    assert not align_example(render_melody(UPPER_MELODY), noise).is_match(example.MIN_CONFIDENCE)


@pytest.mark.parametrize("pitch", [40, 57, 90])
def test_track_pitch_low_to_high_tone_is_within_10_cents(pitch):
    tone = render_melody([pitch], semitones=0.3, roll_off=3)
    contour = track_pitch(ArraySignal(tone), TRANSFORM)
    assert np.nanmedian(contour) == pytest.approx(pitch + 0.3, abs=0.1)
    assert np.isnan(contour[:10]).all()
