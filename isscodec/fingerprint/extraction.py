"""Select the landmarks of a mix, one in each search interval, and build the fingerprint chunk."""

from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.energy import power_to_db
from isscodec.dsp.signal import Signal
from isscodec.fingerprint.landmark_chunk import pack_fingerprint
from isscodec.fingerprint.landmarks import (
    EPSILON,
    MIN_RELIABLE_DB,
    Fingerprint,
    Landmark,
    compute_mid_side,
    compute_peak_signal,
    compute_side_to_mid_db,
    find_peak_lag,
    measure_landmarks,
)
from isscodec.runtime.parallel import map_in_order

INTERVAL_SECONDS = 1.4  # derived: at 44.1 kHz, an interval and its margins fit an FFT of 2**16

# Tuned.
MIN_INTERVAL_COUNT = 12
ENDPOINT_RADIUS_SECONDS = 0.05  # searched around the first and last active sample
MIN_ACTIVE_POWER_RATIO = 10 ** (-25 / 10)  # relative to the song's mean power
SILENT_TAIL_DB = -60  # relative to the song's mean power
MAX_CANDIDATE_COUNT = 64  # in one interval
HISTORY_LENGTH = 16  # the number of previous landmarks with which a candidate is compared
WAVEFORM_RADIUS_SECONDS = 0.004  # compared on each side of a peak
MAX_SIMILARITY = 0.9  # a higher normalised correlation marks a repetition
POWER_FLOOR_RATIO = 0.25  # of an interval's mean power, so that no peak in a pause is selected


class SearchInterval(NamedTuple):
    start: int
    stop: int
    peak_position: int
    """The selected peak, or `start` if there is none."""
    mean_power: float


class _Candidates(NamedTuple):
    """The peaks of one interval, in descending order of crest factor."""

    interval: SearchInterval
    positions: Int64Array
    waveforms: Float32Array
    """(peaks, samples): the peak signal around each, normalised to unit energy."""


def _is_antiphase(mix: Signal, spans: list[tuple[int, int]]) -> bool:
    """Whether `mix` is stereo with more energy in left minus right than in their sum."""
    sampled_spans = spans[:: len(spans) // MIN_INTERVAL_COUNT or 1]
    mid_energy, side_energy = np.sum(
        [np.square(compute_mid_side(mix.read(*span), False)).sum(1) for span in sampled_spans], 0
    )
    return bool(mix.channel_count == 2 and side_energy > mid_energy)


class _PeakSelector:
    """Selects the peak with the highest crest factor among those unlike the recent selections.

    In looped music, the same peak of every bar would give no independent evidence.
    """

    def __init__(self, mix: Signal, sample_rate: int, is_antiphase: bool) -> None:
        self.compute_peak_signal = partial(
            compute_peak_signal, mix, sample_rate=sample_rate, is_antiphase=is_antiphase
        )
        self._radius = round(WAVEFORM_RADIUS_SECONDS * sample_rate)
        self._recent_waveforms = np.zeros((HISTORY_LENGTH, 2 * self._radius + 1), np.float32)

    def find_candidates(self, span: tuple[int, int]) -> _Candidates:
        """Return the highest positive local maxima in the sample range `span`. Thread-safe."""
        (start, stop), radius = span, self._radius
        padded, power = self.compute_peak_signal(start - radius, stop + radius)
        samples, power = padded[radius:-radius], power[radius:-radius]
        mean_power = float(power.mean())
        is_peak = samples >= padded[radius - 1 :][: len(samples)]
        is_peak &= samples >= padded[radius + 1 :][: len(samples)]
        indices = np.flatnonzero(is_peak & (samples > 0))
        local_rms = np.sqrt(power[indices] + POWER_FLOOR_RATIO * mean_power + EPSILON)
        crest_factors = samples[indices] / local_rms
        indices = indices[np.argsort(-crest_factors, kind="stable")[:MAX_CANDIDATE_COUNT]]
        waveforms = sliding_window_view(padded, 2 * radius + 1)[indices]
        waveforms /= np.sqrt(np.square(waveforms).sum(1, keepdims=True) + EPSILON)
        interval = SearchInterval(start, stop, start, mean_power)
        return _Candidates(interval, start + indices, waveforms)

    def select_peak(self, candidates: _Candidates) -> SearchInterval:
        """Select the first candidate that is no repetition, or else the least similar one."""
        interval, positions, waveforms = candidates
        if not positions.size:
            return interval
        similarities = np.einsum("cn,rn->cr", waveforms, self._recent_waveforms).max(1)
        index = int(np.argmin(np.maximum(similarities, MAX_SIMILARITY)))
        self._recent_waveforms = np.vstack([self._recent_waveforms[1:], waveforms[index]])
        return interval._replace(peak_position=int(positions[index]))


def _find_endpoint_peaks(
    selector: _PeakSelector, intervals: list[SearchInterval], length: int, sample_rate: int
) -> list[int]:
    """Return a peak at the song's first active sample, and one at its last.

    In an exact loop, only these two distinguish an offset from the same offset plus one bar.
    """
    mean_power = float(np.mean([interval.mean_power for interval in intervals]))
    threshold = MIN_ACTIVE_POWER_RATIO * mean_power
    active = [interval for interval in intervals if interval.mean_power >= threshold]
    radius, positions = round(ENDPOINT_RADIUS_SECONDS * sample_rate), []
    for end_index in (0, -1):
        interval = active[end_index]
        start = max(2 * interval.start - interval.stop, 0)
        stop = min(2 * interval.stop - interval.start, length)
        power = selector.compute_peak_signal(start, stop)[1]
        endpoint = start + int(np.flatnonzero(power >= min(threshold, power.max()))[end_index])
        span = max(endpoint - radius, 0), min(endpoint + radius, length)
        positions.append(selector.select_peak(selector.find_candidates(span)).peak_position)
    return positions


def _measure_silent_tail(mix: Signal, spans: list[tuple[int, int]], threshold: float) -> int:
    """Return the number of trailing samples within ±`threshold`, at most the length minus 1."""
    for start, stop in reversed(spans):
        active_indices = np.flatnonzero(np.abs(mix.read(start, stop)).max(0) > threshold)
        if active_indices.size:
            return mix.length - 1 - start - int(active_indices[-1])
    return mix.length - 1


def compute_fingerprint(mix: Signal, sample_rate: int, threads: int | None = None) -> bytes:
    """Return the body of the fingerprint chunk for `mix`."""
    interval_count = -(-mix.length // round(INTERVAL_SECONDS * sample_rate))
    interval_count = max(interval_count, min(MIN_INTERVAL_COUNT, mix.length))
    edges = (mix.length * index // interval_count for index in range(interval_count + 1))
    spans = list(pairwise(edges))
    is_antiphase = _is_antiphase(mix, spans)
    selector = _PeakSelector(mix, sample_rate, is_antiphase)
    candidates = map_in_order(selector.find_candidates, spans, threads)
    intervals = list(map(selector.select_peak, candidates))
    endpoint_peaks = _find_endpoint_peaks(selector, intervals, mix.length, sample_rate)
    positions = sorted({*endpoint_peaks, *(interval.peak_position for interval in intervals)})

    measured = measure_landmarks(mix, positions, sample_rate, is_antiphase)
    power_db = float(power_to_db(measured.power.mean(), EPSILON))
    landmark_powers_db = power_to_db(measured.power, EPSILON) - power_db
    peak_powers_db = power_to_db(measured.peak_power, EPSILON)
    peak_powers_db -= power_to_db(measured.peak_power.mean(), EPSILON)
    crest_factors = measured.crest_factors[:, 1]  # at lag 0
    is_reliable = np.minimum(landmark_powers_db, peak_powers_db) > MIN_RELIABLE_DB
    is_reliable &= (crest_factors >= 1) & (measured.crest_factors.argmax(1) == 1)
    landmarks = map(
        Landmark,
        positions,
        crest_factors * is_reliable,
        landmark_powers_db,
        measured.mid_side_correlation > 0,
    )
    silence_threshold = 10 ** ((power_db + SILENT_TAIL_DB) / 20)
    return pack_fingerprint(
        Fingerprint(
            power_db=power_db,
            side_to_mid_db=compute_side_to_mid_db(measured.power, measured.side_power),
            fractional_offset=find_peak_lag(measured.crest_factors[is_reliable]),
            is_antiphase=is_antiphase,
            silent_tail_length=_measure_silent_tail(mix, spans, silence_threshold),
            landmarks=tuple(landmarks),
        )
    )
