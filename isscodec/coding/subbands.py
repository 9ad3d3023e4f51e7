"""The codec's transform: up to three subbands, each with its own MDCT block lengths.

Bass notes need long blocks at the same time as cymbals need short ones. So the bins below a
subband are inverse-transformed to a critically sampled low-pass signal, which the next subband
transforms with its own tiling. Every step is orthonormal.

Frequencies are in bins of the longest block, about 2.7 Hz at 44.1 kHz. A block of split depth n is
the longest block halved n times, and a tiling is the split depths of consecutive blocks. Everything
here is part of the format: docs/format-segments.md specifies it.
"""

from itertools import pairwise
from typing import NamedTuple

import numpy as np

from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.mdct import imdct, mdct
from isscodec.runtime.jit import no_alloc_kernel

SUBBAND_EDGES = (2048, 512)
SPLIT_DEPTH_COUNT = 7


class Subband(NamedTuple):
    start_bin: int
    stop_bin: int
    """Also the length of the subband's longest block, which includes the bins below it."""


class TileGrid(NamedTuple):
    """The time-frequency tiles of one subband. A tile is one band of one block."""

    split_depths: Int64Array
    """(blocks,)"""
    block_starts: Int64Array
    """(blocks + 1,): the offset of each block in the subband's coefficients."""
    band_edges: Int64Array
    """(split depths, bands + 1), in bins of a block of that depth. A band may be empty."""


def get_max_block_length(sample_rate: int) -> int:
    """Return a power of two of about 0.18 s: 8192 samples from 32 to 63.999 kHz."""
    return 2048 << min(max((sample_rate // 1000).bit_length() - 4, 0), 5)


def get_subbands(sample_rate: int) -> list[Subband]:
    """Return the subbands in descending order of frequency."""
    bin_count = get_max_block_length(sample_rate)
    edges = [bin_count, *(edge for edge in SUBBAND_EDGES if edge < bin_count), 0]
    return [Subband(start_bin, stop_bin) for stop_bin, start_bin in pairwise(edges)]


def compute_band_edges(subband: Subband, band_width_shift: int) -> Int64Array:
    """Return edges of bands with a width of max(1, lower edge / 128) * 2**band_width_shift bins."""
    edges = [subband.start_bin]
    while edges[-1] < subband.stop_bin:
        edges.append(edges[-1] + max(1 << band_width_shift, edges[-1] << band_width_shift >> 7))
    return np.minimum(edges, subband.stop_bin)


def build_tile_grid(subband: Subband, split_depths: Int64Array, band_width_shift: int) -> TileGrid:
    depths = np.arange(SPLIT_DEPTH_COUNT)[:, None]
    band_edges = (compute_band_edges(subband, band_width_shift) + (1 << depths >> 1)) >> depths
    block_starts = np.concatenate([[0], np.cumsum(subband.stop_bin >> split_depths)])
    return TileGrid(split_depths, block_starts, band_edges)


@no_alloc_kernel
def _swap_low_bins(upper: Float32Array, lower: Float32Array, block_lengths: Int64Array) -> None:
    """Exchange the lowest bins of each block of `upper` with the whole block of `lower`."""
    decimation = upper.shape[1] // lower.shape[1]
    for row in range(len(upper)):
        start = 0
        for length in block_lengths:
            upper_block, lower_block = upper[row, start:], lower[row, start // decimation :]
            for f in range(length // decimation):
                upper_block[f], lower_block[f] = lower_block[f], upper_block[f]
            start += length


def _flatten_rows(array: Float32Array) -> Float32Array:
    return array.reshape(-1, array.shape[-1])


def extract_lower_signal(
    coefficients: Float32Array, subband: Subband, split_depths: Int64Array
) -> Float32Array:
    """Zero the bins below `subband` in `coefficients`, and return them as a time signal."""
    *leading_shape, length = coefficients.shape
    lower = np.zeros((*leading_shape, length * subband.start_bin // subband.stop_bin), np.float32)
    block_lengths = subband.stop_bin >> split_depths
    _swap_low_bins(_flatten_rows(coefficients), _flatten_rows(lower), block_lengths)
    return imdct(lower, subband.start_bin >> split_depths)


def analyse_subbands(
    signal: Float32Array, subbands: list[Subband], tilings: list[Int64Array]
) -> list[Float32Array]:
    """Return each subband's coefficients. The (..., samples) `signal` is overwritten."""
    coefficients = []
    for subband, split_depths in zip(subbands, tilings, strict=True):
        coefficients.append(mdct(signal, subband.stop_bin >> split_depths))
        if subband.start_bin:
            signal = extract_lower_signal(signal, subband, split_depths)
    return coefficients


def synthesise_subbands(
    coefficients: list[Float32Array], subbands: list[Subband], tilings: list[Int64Array]
) -> Float32Array:
    """Invert `analyse_subbands`. `coefficients` are overwritten."""
    signal = imdct(coefficients[-1], subbands[-1].stop_bin >> tilings[-1])
    stages = list(zip(coefficients, subbands, tilings, strict=True))
    for upper, subband, split_depths in stages[-2::-1]:
        lower = mdct(signal, subband.start_bin >> split_depths)
        block_lengths = subband.stop_bin >> split_depths
        _swap_low_bins(_flatten_rows(upper), _flatten_rows(lower), block_lengths)
        signal = imdct(upper, block_lengths)
    return signal
