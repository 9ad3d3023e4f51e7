"""An orthonormal MDCT with block switching, computed in place.

Blocks are consecutive in one array. The samples around each inner block boundary are folded
(windowed and time-aliased), over the length of the shorter adjacent block, and each block is then
transformed by a DCT-IV. The array's two ends are not folded.
"""

from functools import cache

import numpy as np
import scipy.fft

from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.runtime.jit import no_alloc_kernel

KAISER_ALPHA = 2.5  # part of the format


@cache
def _build_window_halves(max_length: int) -> Float32Array:
    """Return the rising halves of Kaiser-Bessel-derived windows, for each power-of-two length.

    The half of length n is at the indices n to 2n - 1.
    """
    table = np.zeros(2 * max_length, np.float32)
    for length in 2 ** np.arange(1, max_length.bit_length()):
        cumulative = np.cumsum(np.kaiser(length + 1, KAISER_ALPHA * np.pi))
        table[length : 2 * length] = np.sqrt(cumulative[:-1] / cumulative[-1])
    return table


@no_alloc_kernel
def _rotate_sample_pairs(
    rows: Float32Array,
    boundaries: Int64Array,
    overlaps: Int64Array,
    window_halves: Float32Array,
    sign: np.float32,
) -> None:
    """Apply a Givens rotation to each pair of samples that is symmetric about a boundary."""
    for row in range(len(rows)):
        for index in range(len(boundaries)):
            radius = overlaps[index] // 2
            region, window = rows[row, boundaries[index] - radius :], window_halves[2 * radius :]
            for n in range(radius):
                before, after = np.uint64(radius - 1 - n), np.uint64(radius + n)
                cosine, sine = window[after], sign * window[before]
                earlier, later = region[before], region[after]
                region[before] = cosine * earlier - sine * later
                region[after] = cosine * later + sine * earlier


def fold_boundaries(
    signal: Float32Array, boundaries: Int64Array, overlaps: Int64Array, inverse: bool = False
) -> None:
    """Fold, or with `inverse` unfold, a contiguous (..., samples) array in place.

    `overlaps` are the window lengths, powers of two, centred on the sample indices `boundaries`.
    """
    if len(boundaries) and signal.size:
        rows = signal.reshape(-1, signal.shape[-1])
        window_halves = _build_window_halves(int(overlaps.max()))
        sign = np.float32(-1 if inverse else 1)
        _rotate_sample_pairs(rows, boundaries, overlaps, window_halves, sign)


def _fold_blocks(signal: Float32Array, block_lengths: Int64Array, inverse: bool) -> None:
    overlaps = np.minimum(block_lengths[:-1], block_lengths[1:])
    fold_boundaries(signal, np.cumsum(block_lengths[:-1]), overlaps, inverse)


def _transform_blocks(signal: Float32Array, block_lengths: Int64Array) -> None:
    """A block's length divides its start and the signal's length, so equal blocks are batched."""
    starts = np.cumsum(block_lengths) - block_lengths
    for length in np.unique(block_lengths):
        indices = starts[block_lengths == length] // length
        for row in signal.reshape(-1, signal.shape[-1] // length, length):
            row[indices] = scipy.fft.dct(row[indices], 4, norm="ortho", overwrite_x=True)


def mdct(signal: Float32Array, block_lengths: Int64Array) -> Float32Array:
    """Transform a contiguous (..., samples) array to coefficients in place, and return it."""
    _fold_blocks(signal, block_lengths, inverse=False)
    _transform_blocks(signal, block_lengths)
    return signal


def imdct(coefficients: Float32Array, block_lengths: Int64Array) -> Float32Array:
    """Invert `mdct`, also in place."""
    _transform_blocks(coefficients, block_lengths)
    _fold_blocks(coefficients, block_lengths, inverse=True)
    return coefficients
