"""Searches for a guide's tempo, transposition and timing in the mix, and rates the match.

A speed is the number of guide seconds per mix second. A shift is a transposition in feature bins.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
from scipy.ndimage import gaussian_filter1d

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.interpolation import interpolate_peak
from isscodec.separation.alignment import dtw
from isscodec.separation.alignment.features import (
    BINS_PER_SEMITONE,
    FeatureWeights,
    compute_features,
    shift_and_flatten,
)
from isscodec.separation.analysis import MixAnalysis
from isscodec.separation.banded_stft import interpolate_rows

ALL_KEY_SHIFTS = range(-6 * BINS_PER_SEMITONE, 6 * BINS_PER_SEMITONE + 1)  # derived: one octave
ENERGY_EPSILON = 1e-9

# All tuned. Frames are pooled until a search compares about this many pairs of frames per mix
# frame, so that its cost is linear in the mix's length.
COARSE_PAIRS_PER_FRAME = 30  # in the search over all shifts
FINE_PAIRS_PER_FRAME = 800  # in the search over the best `CANDIDATE_SHIFT_COUNT` of them
CANDIDATE_SHIFT_COUNT = 3
ACTIVE_FRAME_RATIO = 0.1  # of the mean frame magnitude
MAX_SPEED = 3  # and its inverse is the minimum
MIN_SPEED_DIFFERENCE = 0.05  # relative, between two initial speeds
MAX_LOG_SPEED_ERROR = 0.2  # a path follows a smaller error in the initial speed without lag
TEMPO_WINDOW_FRAMES = 128  # about three seconds, over which a path's speed is measured
PERMUTATION_BLOCK_SECONDS, MIN_PERMUTATION_BLOCK_COUNT = 1.0, 4
PATH_SMOOTHING_FRAMES = 2
CONCLUSIVE_SIMILARITY = 0.45  # the score of a different chorale reaches 0.37


@dataclass(frozen=True)
class DtwSettings:
    """How one type of guide is compared with a mix."""

    feature_weights: FeatureWeights
    shifts: Sequence[int]
    """The transpositions to try."""
    step_penalty: float
    """The cost of repeating or skipping a guide frame. Two identical frames score about one."""
    initial_speeds: Sequence[float] = (1.0,)


@dataclass(frozen=True)
class GuideAlignment:
    mix_times: Float64Array
    guide_times: Float64Array
    """The guide's time at each of `mix_times`, in seconds; one frame outside it where absent."""
    semitones: float
    """The mix's pitch minus the guide's."""
    confidence: float
    """`1 - baseline / score`, where the baseline is the DTW score of the guide permuted in time."""
    partial_similarity: float
    """The agreement of the partial features along the path, from about zero to one."""
    envelope_similarity: float
    """The same for the envelope features."""

    def is_match(self, min_confidence: float) -> bool:
        """A repetitive guide scores as well when permuted, so a high similarity also suffices."""
        return self.confidence >= min_confidence or self.partial_similarity >= CONCLUSIVE_SIMILARITY

    def map_to_guide_times(self, mix_times: Float64Array) -> Float64Array:
        return np.interp(mix_times, self.mix_times, self.guide_times)


@dataclass(frozen=True)
class _Candidate:
    score: float
    speed: float
    shift: int
    path: dtw.IndexArray
    """In pooled frames of the guide resampled to `speed`."""
    pooling_factor: int


def _measure_active_length(spectrogram: Float32Array) -> int:
    """Return the number of frames from the first active frame to the last."""
    magnitudes = spectrogram.sum(axis=1)
    return int(np.ptp(np.flatnonzero(magnitudes >= ACTIVE_FRAME_RATIO * magnitudes.mean()))) + 1


def _list_initial_speeds(
    mix_spectrogram: Float32Array, guide_spectrogram: Float32Array, settings: DtwSettings
) -> list[float]:
    """Add the speed at which the guide spans the mix, if it is plausible and not yet listed."""
    speeds = list(settings.initial_speeds)
    ratio = _measure_active_length(guide_spectrogram) / _measure_active_length(mix_spectrogram)
    is_new = all(abs(ratio / speed - 1) > MIN_SPEED_DIFFERENCE for speed in speeds)
    return [*speeds, ratio] if is_new and 1 / MAX_SPEED < ratio < MAX_SPEED else speeds


def _search_shifts(
    mix: Float32Array,
    guide: Float32Array,
    shifts: Sequence[int],
    pooling_factor: int,
    step_penalty: float,
) -> tuple[dtw.IndexArray, Float32Array]:
    pooled_guide = dtw.pool_frames(guide, pooling_factor)
    shifted_guides = [shift_and_flatten(pooled_guide, shift) for shift in shifts]
    return dtw.search_paths(dtw.pool_frames(mix, pooling_factor), shifted_guides, step_penalty)


def _find_best_candidate(
    mix: Float32Array, guides_by_speed: dict[float, Float32Array], settings: DtwSettings
) -> _Candidate:
    """Search all speeds and shifts. All speeds share a pooling factor, so their scores compare."""
    max_frame_count = max(map(len, guides_by_speed.values()))
    coarse_factor, fine_factor = (
        int(np.ceil(np.sqrt(max_frame_count / pair_count)))
        for pair_count in (COARSE_PAIRS_PER_FRAME, FINE_PAIRS_PER_FRAME)
    )
    candidates = []
    for speed, guide in guides_by_speed.items():
        shifts = settings.shifts
        if len(shifts) > CANDIDATE_SHIFT_COUNT:
            _, scores = _search_shifts(mix, guide, shifts, coarse_factor, settings.step_penalty)
            shifts = [shifts[index] for index in np.argsort(-scores)[:CANDIDATE_SHIFT_COUNT]]
        paths, scores = _search_shifts(mix, guide, shifts, fine_factor, settings.step_penalty)
        for shift, path, score in zip(shifts, paths, scores, strict=True):
            # A slower guide covers more mix frames, and so accumulates more similarity by chance.
            corrected_score = float(score) * speed**0.5
            candidates.append(_Candidate(corrected_score, speed, shift, path, fine_factor))
    return max(candidates, key=lambda candidate: candidate.score)


def _measure_path_speed(candidate: _Candidate, guide_frame_count: int) -> float:
    """Return the median speed along the path, which may differ from its initial speed."""
    pooled_frame_count = -(-guide_frame_count // candidate.pooling_factor)
    path = candidate.path[(candidate.path >= 0) & (candidate.path < pooled_frame_count)]
    lag = TEMPO_WINDOW_FRAMES // candidate.pooling_factor
    if len(path) <= lag:
        return candidate.speed
    slope = np.median(path[lag:] - path[:-lag]) / lag
    return candidate.speed * float(np.clip(slope, 1 / MAX_SPEED, MAX_SPEED))


def _permute_blocks(guide: Float32Array, hop_seconds: float) -> Float32Array:
    """Reverse the order of short blocks, which keeps the local statistics but not the sequence."""
    block_count = round(len(guide) * hop_seconds / PERMUTATION_BLOCK_SECONDS)
    blocks = np.array_split(guide, max(block_count, MIN_PERMUTATION_BLOCK_COUNT))
    return np.concatenate(blocks[::-1])


def _estimate_semitones(mix: Float32Array, warped_guide: Float32Array, shift: int) -> float:
    """Refine `shift` by parabolic interpolation of the similarity, and convert it to semitones."""
    below, centre, above = (
        np.vdot(mix, shift_and_flatten(warped_guide, shift + offset)) for offset in (-1, 0, 1)
    )
    return float(shift + interpolate_peak(below, centre, above, 1)) / BINS_PER_SEMITONE


def _measure_similarities(
    mix: Float32Array, warped_guide: Float32Array, shift: int
) -> Float32Array:
    """Return, for each feature type, the regression coefficient of the mix on the guide."""
    guide = shift_and_flatten(warped_guide, shift).reshape(warped_guide.shape)
    dot_products = (mix.reshape(guide.shape) * guide).sum(axis=(0, 2))
    return dot_products / (np.square(guide).sum(axis=(0, 2)) + ENERGY_EPSILON)


def _convert_path_to_frames(
    path: dtw.IndexArray, speed: float, resampled_frame_count: int, frame_count: int
) -> Float64Array:
    """Smooth `path`, and convert it from frames of the resampled guide to those of the original."""
    frames = np.clip(path * speed, 0, frame_count - 1)
    frames = gaussian_filter1d(frames, PATH_SMOOTHING_FRAMES, mode="nearest")
    frames[path < 0], frames[path >= resampled_frame_count] = -1, frame_count
    return frames


def align_guide(
    analysis: MixAnalysis, spectrogram: Float32Array, settings: DtwSettings
) -> GuideAlignment:
    """Align a guide's `spectrogram` (frames, bands), made by `analysis.transform`, to the mix."""
    transform, weights = analysis.transform, settings.feature_weights

    def compute_guide_features(speed: float) -> Float32Array:
        resampled = interpolate_rows(spectrogram, np.arange(0, len(spectrogram), speed))
        return compute_features(transform, resampled, weights)

    mix = shift_and_flatten(compute_features(transform, analysis.spectrogram, weights), 0)
    speeds = _list_initial_speeds(analysis.spectrogram, spectrogram, settings)
    guides = {speed: compute_guide_features(speed) for speed in speeds}
    best = _find_best_candidate(mix, guides, settings)
    # DTW gives any guide a positive score, so the score is rated against a permuted baseline.
    baseline = _find_best_candidate(
        mix,
        {speed: _permute_blocks(guide, transform.hop_seconds) for speed, guide in guides.items()},
        settings,
    )
    confidence = 1 - baseline.score / best.score if best.score > 0 else 0

    guide = guides[best.speed]
    path_speed = _measure_path_speed(best, len(guide))
    if abs(np.log(path_speed / best.speed)) > MAX_LOG_SPEED_ERROR:
        guide = compute_guide_features(path_speed)
        best = _find_best_candidate(
            mix, {path_speed: guide}, replace(settings, shifts=[best.shift])
        )
    path = best.path
    if best.pooling_factor > 1:
        shifted_guide = shift_and_flatten(guide, best.shift)
        path = dtw.refine_path(mix, shifted_guide, path, best.pooling_factor, settings.step_penalty)

    guide_frames = _convert_path_to_frames(path, best.speed, len(guide), len(spectrogram))
    is_covered = (path >= 0) & (path < len(guide))
    covered_mix, warped_guide = mix[is_covered], guide[path[is_covered]]
    similarities = _measure_similarities(covered_mix, warped_guide, best.shift)
    semitones = (
        _estimate_semitones(covered_mix, warped_guide, best.shift) if weights.partials else 0
    )
    return GuideAlignment(
        mix_times=analysis.frame_times,
        guide_times=guide_frames * transform.hop_seconds,
        semitones=semitones,
        confidence=confidence,
        partial_similarity=float(similarities[0]) if weights.partials else 0,
        envelope_similarity=float(similarities[-1]) if weights.envelope else 0,
    )
