"""Parabolic interpolation of a peak's position between samples."""

import numpy as np
from numpy.typing import ArrayLike, NDArray


def interpolate_peak(
    before: ArrayLike,
    peak: ArrayLike,
    after: ArrayLike,
    max_offset: float,
    min_denominator: float = 0.0,
) -> NDArray[np.floating]:
    """Return the vertex of the parabola through three values at the positions -1, 0 and 1.

    The vertex is (after - before) / (2 (2 peak - before - after)), elementwise and clipped to
    ±`max_offset`. The denominator is raised to `min_denominator`. Where it is still not positive,
    the parabola has no maximum and the result is 0.
    """
    before, peak, after = np.asarray(before), np.asarray(peak), np.asarray(after)
    denominator = np.maximum(2 * (2 * peak - before - after), min_denominator)
    offset = np.divide(
        after - before, denominator, out=np.zeros_like(denominator), where=denominator > 0
    )
    return np.clip(offset, -max_offset, max_offset)
