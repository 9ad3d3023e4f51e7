"""Coarse-to-fine dynamic time warping (DTW) of a guide's features onto a mix's.

A path assigns one guide frame to each mix frame. Its score, which the search maximises, is the
sum of the dot products of those frames minus the costs of its steps. It may start and end
anywhere, so a guide may cover only a part of the mix or extend beyond it.
"""

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float32Array

IndexArray = NDArray[np.intp]

STEP_COSTS = np.array([1, 0, 1, 2.5], np.float32)  # tuned: of advancing 0 to 3 guide frames
MAX_STEP = len(STEP_COSTS) - 1
REFINEMENT_WIDTH = 16  # tuned: of the search window around a coarse path, in pooled frames
BLOCK_FRAME_COUNT = 128  # mix frames per matrix product, which limits memory
POOLED_NORM_EPSILON, MEAN_NORM_EPSILON = 1e-20, 1e-9


def pool_frames(features: Float32Array, pooling_factor: int) -> Float32Array:
    """Sum each `pooling_factor` frames, and rescale to the original mean energy per frame."""
    sums = np.add.reduceat(features, np.arange(0, len(features), pooling_factor))
    target_norm = np.linalg.norm(features) / pooling_factor**0.5
    return sums * (target_norm / (np.linalg.norm(sums) + POOLED_NORM_EPSILON))


def _accumulate_scores(
    similarity: Float32Array, transition_costs: Float32Array, window_starts: IndexArray
) -> Float32Array:
    """The forward pass: return the best score of a path that ends at each entry of `similarity`.

    The last axis is prefixed with `MAX_STEP` entries of minus infinity.
    """
    frame_count, guide_count, width = similarity.shape
    scores = np.empty((frame_count, guide_count, MAX_STEP + width), np.float32)
    scores[:, :, :MAX_STEP] = -np.inf
    scores[0, :, MAX_STEP:] = similarity[0]
    for frame in range(1, frame_count):
        start, previous = window_starts[frame], scores[frame - 1]
        if window_shift := start - window_starts[frame - 1]:
            padding = np.full((guide_count, window_shift), -np.inf, np.float32)
            previous = np.concatenate([previous, padding], axis=1)[:, window_shift:]
        best, costs = scores[frame, :, MAX_STEP:], transition_costs[:, :, start : start + width]
        best[:] = previous[:, MAX_STEP:] - costs[0]
        for step in range(1, MAX_STEP + 1):
            np.maximum(best, previous[:, MAX_STEP - step : -step] - costs[step], out=best)
        best += similarity[frame]
    return scores


def _trace_back(
    scores: Float32Array, transition_costs: Float32Array, window_starts: IndexArray
) -> IndexArray:
    frame_count, guide_count, padded_width = scores.shape
    paths = np.empty((guide_count, frame_count), np.intp)
    paths[:, -1] = window_starts[-1] + scores[-1, :, MAX_STEP:].argmax(axis=1)
    guide_indices, steps = np.arange(guide_count), np.arange(MAX_STEP + 1)[:, None]
    for frame in range(frame_count - 2, -1, -1):
        successors = paths[:, frame + 1]
        columns = successors - steps - window_starts[frame] + MAX_STEP
        candidates = scores[frame, guide_indices, np.minimum(columns, padded_width - 1)]
        candidates = np.where(columns < padded_width, candidates, -np.inf)
        candidates = candidates - transition_costs[:, guide_indices, successors]
        paths[:, frame] = successors - candidates.argmax(axis=0)
    return paths


def _run_viterbi(
    similarity: Float32Array, step_penalties: Float32Array, window_starts: IndexArray
) -> tuple[IndexArray, Float32Array]:
    """Return the best path (guides, mix frames) for each guide, and its score (guides,).

    `similarity[n, g, i]` is that of mix frame `n` and frame `window_starts[n] + i` of guide `g`.
    `window_starts` must not decrease. `step_penalties[g, m]` multiplies the `STEP_COSTS` of a step
    into guide frame `m`.
    """
    transition_costs = STEP_COSTS[:, None, None] * step_penalties
    scores = _accumulate_scores(similarity, transition_costs, window_starts)
    return _trace_back(scores, transition_costs, window_starts), scores[-1].max(axis=1)


def _pad_guide(guide: Float32Array) -> Float32Array:
    """Add the two zero frames in which a path stays before the guide starts and after it ends."""
    return np.pad(guide, ((1, 1), (0, 0)))


def _compute_step_penalties(guide: Float32Array, step_penalty: float) -> Float32Array:
    """Scale `step_penalty` down in quiet frames, so that a pause may have any length."""
    norms = np.linalg.norm(guide, axis=-1)
    return step_penalty * np.minimum(norms / (norms.mean() + MEAN_NORM_EPSILON), 1)


def search_paths(
    mix: Float32Array, guides: list[Float32Array], step_penalty: float
) -> tuple[IndexArray, Float32Array]:
    """Return the best paths (guides, mix frames) and their scores, over all pairs of frames.

    `mix` and each guide are (frames, features), and all guides have one length. A path is -1
    before its guide starts, and the guide's frame count after it ends.
    """
    padded = np.stack([_pad_guide(guide) for guide in guides])
    similarity = (mix @ padded.reshape(-1, mix.shape[1]).T).reshape(len(mix), len(guides), -1)
    step_penalties = _compute_step_penalties(padded, step_penalty)
    paths, scores = _run_viterbi(similarity, step_penalties, np.zeros(len(mix), np.intp))
    return paths - 1, scores


def refine_path(
    mix: Float32Array,
    guide: Float32Array,
    coarse_path: IndexArray,
    pooling_factor: int,
    step_penalty: float,
) -> IndexArray:
    """Return the best path near `coarse_path`, whose features were pooled by `pooling_factor`."""
    padded = _pad_guide(guide)
    width = min(REFINEMENT_WIDTH * pooling_factor, len(padded))
    coarse_frames = np.arange(len(mix)) / pooling_factor
    coarse_centres = np.interp(coarse_frames, np.arange(len(coarse_path)), coarse_path)
    centres = (coarse_centres * pooling_factor + 1).astype(np.intp)
    window_starts = np.clip(centres - width // 2, 0, len(padded) - width)
    similarity = np.empty((len(mix), 1, width), np.float32)
    for start_frame in range(0, len(mix), BLOCK_FRAME_COUNT):
        frames = slice(start_frame, start_frame + BLOCK_FRAME_COUNT)
        starts = window_starts[frames]
        products = mix[frames] @ padded[starts[0] : starts[-1] + width].T
        columns = starts[:, None] - starts[0] + np.arange(width)
        similarity[frames, 0] = np.take_along_axis(products, columns, axis=1)
    step_penalties = _compute_step_penalties(padded, step_penalty)[None]
    paths, _ = _run_viterbi(similarity, step_penalties, window_starts)
    return paths[0] - 1
