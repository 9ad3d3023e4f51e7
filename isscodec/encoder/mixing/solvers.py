"""Linear algebra that the parts of the mixing fit share."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import solveh_banded


def solve_block_banded(diagonals: Sequence[np.ndarray], right_side: np.ndarray) -> np.ndarray:
    """Solve a Hermitian positive definite system of (size, size) blocks.

    `diagonals[d][k]` is the block in block row `k + d` and block column `k`. `right_side` and the
    result are (blocks, size).
    """
    block_count, size = right_side.shape
    columns = np.zeros((block_count, size, (len(diagonals) + 1) * size), diagonals[0].dtype)
    for offset, blocks in enumerate(diagonals):
        columns[: len(blocks), :, offset * size : (offset + 1) * size] = blocks.swapaxes(1, 2)
    indices = np.arange(size)[:, None]
    bands = columns[:, indices, indices + np.arange(len(diagonals) * size)]
    bands = bands.reshape(block_count * size, -1)[:, : block_count * size]
    return solveh_banded(bands.T, right_side.ravel(), lower=True).reshape(block_count, size)


def sum_onto_knots(before: np.ndarray, after: np.ndarray) -> np.ndarray:
    """Add each interval's two terms to the knots before and after it, along the first axis."""
    sums = np.zeros((len(before) + 1, *before.shape[1:]))
    sums[:-1] += before
    sums[1:] += after
    return sums
