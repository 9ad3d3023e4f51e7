"""Splitting a song into independently coded segments, and rejoining them without a discontinuity.

Adjacent segments overlap by a short MDCT fold, so the segmentation is an orthonormal transform.
"""

from typing import NamedTuple

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.mdct import fold_boundaries

SEGMENT_OVERLAP = 256  # part of the format: samples folded on each side of a segment boundary
MIN_SILENCE_LENGTH = 8192  # runs of zero samples of at least this length are decoded exactly


class Segment(NamedTuple):
    start: int
    length: int
    """In samples, padded to a multiple of the maximum block length."""
    is_first: bool
    is_last: bool


def split_into_segments(length: int, segment_length: int, max_block_length: int) -> list[Segment]:
    return [
        Segment(
            start,
            min(segment_length, -((start - length) // max_block_length) * max_block_length),
            start == 0,
            start + segment_length >= length,
        )
        for start in range(0, length, segment_length)
    ]


def fold_segment(audio: Float32Array, segment: Segment) -> Float32Array:
    """Fold `audio` in place at the boundaries of `segment`, and return the segment's samples.

    `audio` is (..., samples), with equal margins of at least `SEGMENT_OVERLAP` at both ends.
    """
    margin = (audio.shape[-1] - segment.length) // 2
    has_neighbour = [not segment.is_first, not segment.is_last]
    boundaries = np.array([margin, margin + segment.length])[has_neighbour]
    fold_boundaries(audio, boundaries, np.full(len(boundaries), 2 * SEGMENT_OVERLAP))
    return audio[..., margin : margin + segment.length]


def unfold_boundary(before: Float32Array, after: Float32Array) -> Float32Array:
    """Return the 2 * `SEGMENT_OVERLAP` samples around the boundary of two folded segments."""
    overlap = np.concatenate([before[..., -SEGMENT_OVERLAP:], after[..., :SEGMENT_OVERLAP]], -1)
    fold_boundaries(
        overlap, np.array([SEGMENT_OVERLAP]), np.array([2 * SEGMENT_OVERLAP]), inverse=True
    )
    return overlap
