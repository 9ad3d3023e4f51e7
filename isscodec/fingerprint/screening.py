"""A fast test of many songs' landmarks against one input mix, which precedes `align_mix`.

The input's crest factors are computed once for each sample rate. Pairing the input's highest peaks
with a song's highest landmarks gives a few thousand offsets, and only those are scored.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from isscodec.bitstream.side_info import SideInfo
from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.fingerprint.landmark_chunk import CREST_FACTOR_STEP, parse_fingerprint
from isscodec.fingerprint.landmarks import MIN_RELIABLE_DB, measure_landmarks
from isscodec.fingerprint.offset_search import (
    BLOCK_SECONDS,
    SEARCH_RADIUS_SECONDS,
    compute_crest_factors,
)

LANDMARK_COUNT = 20  # tuned: the first 27 s of a song
ANCHOR_COUNT = 4  # tuned: landmarks that propose offsets; one must survive lossy coding
MIN_ANCHOR_RATIO = 0.7  # tuned: an input peak's crest factor over the anchor's
MIN_PEAK_CREST_FACTOR = 1.0  # derived: the encoder stores no lower one
MAX_PEAKS_PER_BLOCK = 64  # tuned: the encoder selects a landmark among as many
MIN_SCORE = 0.55  # tuned: the encoded mix scores 1, and chance stays near 0.4
MIN_COVERED_WEIGHT = 0.6  # tuned: a lower bound on the score's denominator, as a fraction
SILENT_LANDMARK_COUNT = 3  # tuned: the silent landmarks whose median power is tested
MAX_SILENT_POWER_RATIO = 0.01  # tuned: over the loudest landmark's power; at most 1e-4 as stored
TESTED_OFFSET_COUNT = 2  # tuned: the best offsets at which silence is tested
WINDOW_SECONDS = 60  # the offsets of one pass; bounds the memory used to search a long input


@dataclass(frozen=True)
class SongKey:
    """What screening needs of one song."""

    sample_rate: int
    min_length: int
    """The song's length in samples, without its silent tail."""
    is_antiphase: bool
    positions: Int64Array
    crest_factors: Float32Array
    """Of the first reliable landmarks. Both arrays are empty if the song has none."""
    loudest_position: int
    silent_positions: Int64Array
    """A song that starts with silence has too few reliable landmarks to exclude chance."""


def build_song_key(side_info: SideInfo) -> SongKey:
    length, sample_rate = side_info.length, side_info.sample_rate
    fingerprint = parse_fingerprint(side_info.fingerprint, length, sample_rate, LANDMARK_COUNT)
    landmarks = [landmark for landmark in fingerprint.landmarks if landmark.crest_factor]
    loudest = max(fingerprint.landmarks, key=lambda landmark: landmark.power_db)
    silent_positions = [
        landmark.position
        for landmark in fingerprint.landmarks[1:-1]  # the ends may adjoin other audio
        if landmark.power_db <= loudest.power_db + MIN_RELIABLE_DB
    ]
    step = max(len(silent_positions) // SILENT_LANDMARK_COUNT, 1)
    return SongKey(
        sample_rate,
        length - fingerprint.silent_tail_length,
        fingerprint.is_antiphase,
        np.array([landmark.position for landmark in landmarks], np.int64),
        np.array([landmark.crest_factor for landmark in landmarks], np.float32),
        loudest.position,
        np.array(silent_positions[step // 2 :: step][:SILENT_LANDMARK_COUNT], np.int64),
    )


class _CrestSignal:
    """The crest factors of `signal`, and its highest peaks, in a range that only advances."""

    def __init__(self, signal: Signal, sample_rate: int, is_antiphase: bool) -> None:
        self._arguments = signal, sample_rate, is_antiphase
        self._block_length = round(BLOCK_SECONDS * sample_rate)
        self._blocks: dict[int, tuple[Float32Array, Int64Array]] = {}

    def _compute_block(self, index: int) -> tuple[Float32Array, Int64Array]:
        start = index * self._block_length
        values = compute_crest_factors(*self._arguments, start, self._block_length)
        magnitudes = np.abs(values)
        padded = np.pad(magnitudes, 1)
        is_peak = (magnitudes >= padded[:-2]) & (magnitudes > padded[2:])
        peaks = np.flatnonzero(is_peak & (magnitudes >= MIN_PEAK_CREST_FACTOR))
        peaks = peaks[np.argsort(-magnitudes[peaks])[:MAX_PEAKS_PER_BLOCK]]
        return values, start + np.sort(peaks)

    def load_range(self, start: int, stop: int) -> None:
        indices = range(start // self._block_length, stop // self._block_length + 1)
        self._blocks = {i: self._blocks.get(i) or self._compute_block(i) for i in indices}
        self._start = indices.start * self._block_length
        self._values, self._peaks = map(np.concatenate, zip(*self._blocks.values(), strict=True))
        self._peak_values = self._values[self._peaks - self._start]

    def _matches_silence(self, key: SongKey, offset: int) -> bool:
        if len(key.silent_positions) < SILENT_LANDMARK_COUNT or key.loudest_position + offset < 0:
            return True
        signal, sample_rate, is_antiphase = self._arguments
        positions = [int(item) + offset for item in (key.loudest_position, *key.silent_positions)]
        powers = measure_landmarks(signal, positions, sample_rate, is_antiphase).power
        return bool(np.median(powers[1:]) <= MAX_SILENT_POWER_RATIO * powers[0])

    def matches_key(self, key: SongKey, offsets: range) -> bool:
        """Whether the normalised correlation with `key` reaches `MIN_SCORE` within `offsets`."""
        positions, stored = key.positions, key.crest_factors
        proposals = []
        # An input may lack the song's start, so later landmarks are better anchors.
        is_early = positions < min(SEARCH_RADIUS_SECONDS * key.sample_rate, key.min_length / 2)
        for index in np.lexsort((-stored, is_early))[:ANCHOR_COUNT]:
            position = positions[index]
            span = slice(
                *self._peaks.searchsorted((position + offsets.start, position + offsets.stop))
            )
            is_high = np.abs(self._peak_values[span]) >= MIN_ANCHOR_RATIO * stored[index]
            proposals.append(self._peaks[span][is_high] - position)
        proposed_offsets = np.concatenate(proposals)
        indices = proposed_offsets[:, None] + positions
        limits = stored + CREST_FACTOR_STEP
        measured = np.minimum(np.maximum(self._values[indices - self._start], -limits), limits)
        weights = stored * stored
        covered_weights = np.maximum((indices >= 0) @ weights, MIN_COVERED_WEIGHT * weights.sum())
        scores = np.abs(measured @ stored) / covered_weights
        passing = np.flatnonzero(scores >= MIN_SCORE)
        ranked_offsets = proposed_offsets[passing[np.argsort(-scores[passing])]].tolist()
        best_offsets = list(dict.fromkeys(ranked_offsets))[:TESTED_OFFSET_COUNT]
        return any(self._matches_silence(key, offset) for offset in best_offsets)


def screen_songs(
    keys: Sequence[SongKey], input_mix: Signal, input_sample_rate: int
) -> Iterator[list[int]]:
    """Yield the indices of the `keys` that `input_mix` may be a copy of, each once.

    The first list has the songs that start within `SEARCH_RADIUS_SECONDS` of the input's start,
    and those without reliable landmarks. Each later list covers `WINDOW_SECONDS` more of the input.
    """
    input_seconds = input_mix.length / input_sample_rate
    max_offsets = {
        index: input_seconds - key.min_length / key.sample_rate + SEARCH_RADIUS_SECONDS
        for index, key in enumerate(keys)
    }
    signals: dict[tuple[int, bool], _CrestSignal] = {}
    start, stop = -SEARCH_RADIUS_SECONDS, SEARCH_RADIUS_SECONDS
    while max_offsets := {index: limit for index, limit in max_offsets.items() if limit >= start}:
        indices_by_format: dict[tuple[int, bool], list[int]] = {}
        matches = [index for index in max_offsets if not keys[index].positions.size]
        for index in max_offsets.keys() - matches:
            key = keys[index]
            indices_by_format.setdefault((key.sample_rate, key.is_antiphase), []).append(index)
        for (sample_rate, is_antiphase), indices in indices_by_format.items():
            if (sample_rate, is_antiphase) not in signals:
                resampled = ResampledSignal(input_mix, input_sample_rate, sample_rate)
                signals[sample_rate, is_antiphase] = _CrestSignal(
                    resampled, sample_rate, is_antiphase
                )
            signal, first_offset = signals[sample_rate, is_antiphase], round(start * sample_rate)
            stop_offsets = {i: round(min(stop, max_offsets[i]) * sample_rate) + 1 for i in indices}
            last_sample = max(stop_offsets[i] + int(keys[i].positions[-1]) for i in indices)
            signal.load_range(first_offset, last_sample)
            matches += [
                index
                for index in indices
                if signal.matches_key(keys[index], range(first_offset, stop_offsets[index]))
            ]
        for index in matches:
            del max_offsets[index]
        yield sorted(matches)
        start, stop = stop, stop + WINDOW_SECONDS
