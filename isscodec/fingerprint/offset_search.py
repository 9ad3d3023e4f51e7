"""Search an input mix for the offset that maximises its correlation with the landmarks."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal
from isscodec.fingerprint.landmark_chunk import CREST_FACTOR_STEP
from isscodec.fingerprint.landmarks import (
    EPSILON,
    MIN_RELIABLE_DB,
    Fingerprint,
    Landmark,
    compute_peak_signal,
)

SEARCH_RADIUS_SECONDS = 5.25  # derived: an input may lack five seconds, plus a codec's delay
BLOCK_SECONDS = 1.4  # derived: at 44.1 kHz, a block and its margins fit an FFT of 2**16

# Tuned.
SEARCH_WINDOW_SECONDS = 60  # bounds the memory used to search a long intro
MAX_WINDOW_CANDIDATES = 3
MAX_CODEC_DELAY_SECONDS = 0.1
LANDMARKS_AT_EACH_END = 10
TIE_BREAK_WEIGHT = 0.3  # of one landmark's score: only enough to choose among the bars of a loop


class _Candidate(NamedTuple):
    """The best candidate sorts first."""

    negated_score: float
    offset: int
    polarity: int


def compute_crest_factors(
    input_mix: Signal, sample_rate: int, is_antiphase: bool, start: int, length: int
) -> Float32Array:
    """Return the peak signal over its local RMS, for `length` samples from `start`."""
    if not -length <= start <= input_mix.length:
        return np.zeros(length, np.float32)
    samples, power = compute_peak_signal(
        input_mix, start, start + length, sample_rate, is_antiphase
    )
    return samples / np.sqrt(power + 10 ** (MIN_RELIABLE_DB / 10) * power.max() + EPSILON)


def _correlate_landmarks(
    landmarks: list[Landmark],
    input_mix: Signal,
    sample_rate: int,
    is_antiphase: bool,
    offsets: range,
) -> Float32Array:
    """Return the correlation of stored and measured crest factors at each of `offsets`."""
    block_length = round(BLOCK_SECONDS * sample_rate)

    @lru_cache(maxsize=len(offsets) // block_length + 3)
    def compute_block(block_index: int) -> Float32Array:
        start = block_index * block_length
        return compute_crest_factors(input_mix, sample_rate, is_antiphase, start, block_length)

    correlation = np.zeros(len(offsets), np.float32)
    for landmark in landmarks:
        first_block, first_sample = divmod(landmark.position + offsets.start, block_length)
        block_indices = range(first_block, (landmark.position + offsets[-1]) // block_length + 1)
        measured = np.concatenate([compute_block(index) for index in block_indices])
        measured = measured[first_sample:][: len(offsets)]
        # Clipping prevents one loud click from outweighing the other landmarks.
        limit = landmark.crest_factor + CREST_FACTOR_STEP
        correlation += landmark.crest_factor * np.clip(measured, -limit, limit)
    return correlation


def find_offsets(
    fingerprint: Fingerprint, input_mix: Signal, length: int, sample_rate: int
) -> Iterator[tuple[int, int]]:
    """Yield the sample offsets at which the song may start in `input_mix`, each with a polarity.

    The best is first. The search covers every offset at which the song's `length` samples fit, and
    `SEARCH_RADIUS_SECONDS` more in each direction. Ties favour a positive polarity, and offsets at
    which the two starts or the two ends coincide.
    """
    landmarks = [landmark for landmark in fingerprint.landmarks if landmark.crest_factor]
    if not landmarks:
        yield 0, 1
        return
    del landmarks[LANDMARKS_AT_EACH_END:-LANDMARKS_AT_EACH_END]
    radius, extra_length = round(SEARCH_RADIUS_SECONDS * sample_rate), input_mix.length - length
    max_delay = round(MAX_CODEC_DELAY_SECONDS * sample_rate)
    bonus = TIE_BREAK_WEIGHT * np.mean([landmark.crest_factor**2 for landmark in landmarks])
    start_aligned = range(-1, max_delay)
    end_aligned = range(extra_length - max_delay, extra_length + 2)
    window_candidates: list[_Candidate] = []
    end_candidates: list[_Candidate] = []
    window_length = SEARCH_WINDOW_SECONDS * sample_rate
    for start, stop in split_range(-radius, max(extra_length, 0) + radius + 1, window_length):
        correlation = _correlate_landmarks(
            landmarks, input_mix, sample_rate, fingerprint.is_antiphase, range(start, stop)
        )
        scores = np.abs(correlation)
        scores[correlation > 0] += bonus
        start_slice, end_slice = (
            slice(max(offsets.start - start, 0), max(offsets.stop - start, 0))
            for offsets in (start_aligned, end_aligned)
        )
        scores[start_slice] += bonus
        scores[end_slice] += bonus
        for results, region in ((window_candidates, slice(0, None)), (end_candidates, end_slice)):
            if scores[region].size:
                index = region.start + int(np.argmax(scores[region]))
                polarity = -1 if correlation[index] < 0 else 1
                results.append(_Candidate(-scores[index], start + index, polarity))
    candidates = sorted(window_candidates)[:MAX_WINDOW_CANDIDATES]
    # A loop that lacks its start scores about as well some bars later, where it lacks its end.
    if end_candidates and candidates[0].offset not in start_aligned:
        candidates.append(min(end_candidates))
    yield from dict.fromkeys((candidate.offset, candidate.polarity) for candidate in candidates)
