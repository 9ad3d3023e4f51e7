"""Statistics of the sources in each time-frequency tile, which is one band of one block."""

from collections.abc import Sequence

import numpy as np

from isscodec.coding.source_model import (
    Masking,
    apply_spreading_function,
    compute_band_centres,
    compute_masking_threshold,
)
from isscodec.coding.subbands import Subband, TileGrid, build_tile_grid
from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.mdct import mdct
from isscodec.runtime.jit import fastmath_kernel

EPSILON = 1e-30  # derived: far below any audible power, and a normal float32
SourceSignals = Sequence[Float32Array] | Float32Array  # for each source, (channels, samples)


@fastmath_kernel
def _fill_mean_products(
    first: Float32Array, second: Float32Array, grid: TileGrid, means: Float32Array
) -> None:
    for row in range(len(first)):
        for block in range(len(grid.split_depths)):
            edges = grid.band_edges[grid.split_depths[block]]
            first_block = first[row, grid.block_starts[block] :]
            second_block = second[row, grid.block_starts[block] :]
            for band in range(len(edges) - 1):
                start = min(edges[band], edges[-1] - 1)
                stop = max(edges[band + 1], start + 1)  # an empty band uses the nearest bin
                total = np.float32(0)
                for f in range(np.uint64(start), np.uint64(stop)):
                    total += first_block[f] * second_block[f]
                means[row, block, band] = total / np.float32(stop - start)


def compute_mean_products(
    first: Float32Array, second: Float32Array, grid: TileGrid
) -> Float32Array:
    """Average `first * second`, both (..., coefficients), over each tile: (..., blocks, bands)."""
    tile_shape = (len(grid.split_depths), grid.band_edges.shape[1] - 1)
    means = np.empty((*first.shape[:-1], *tile_shape), np.float32)
    rows = [np.ascontiguousarray(x).reshape(-1, x.shape[-1]) for x in (first, second)]
    _fill_mean_products(rows[0], rows[1], grid, means.reshape(-1, *tile_shape))
    return means


def count_tile_bins(grid: TileGrid) -> Float32Array:
    """Return the number of MDCT bins in each tile, (blocks, bands)."""
    return np.diff(grid.band_edges).astype(np.float32)[grid.split_depths]


def compute_reference_threshold(
    power: Float32Array,
    masking: Masking,
    source_order: Int64Array,
    subband: Subband,
    band_width_shift: int,
) -> Float32Array:
    """Compute the masking threshold from the measured `power`; the decoder uses the model's.

    `power` and the result are (sources, blocks, bands), with the sources in `source_order`.
    If `masking.exponent` is 0, only the shape of `power` is used.
    """
    centres = compute_band_centres(subband, band_width_shift)
    if not masking.exponent:
        unit_power = np.ones((len(source_order), 1, len(centres)))
        threshold = compute_masking_threshold(masking, source_order, unit_power, centres)
        return np.broadcast_to(threshold, power.shape).astype(np.float32)
    masker_power = apply_spreading_function(power, centres)
    threshold = compute_masking_threshold(masking, source_order, masker_power, centres)
    return threshold.astype(np.float32)


def compute_uniform_tile_power(
    signals: SourceSignals, subband: Subband, split_depth: int, band_width_shift: int
) -> tuple[TileGrid, Float32Array]:
    """Transform `signals` with every block at `split_depth`.

    Returns the grid, and the power per bin summed over the channels: (sources, blocks, bands).
    """
    split_depths = np.full(signals[0].shape[-1] // (subband.stop_bin >> split_depth), split_depth)
    grid = build_tile_grid(subband, split_depths, band_width_shift)
    spectra = (mdct(signal.copy(), subband.stop_bin >> split_depths) for signal in signals)
    return grid, np.stack([compute_mean_products(x, x, grid).sum(0) for x in spectra])
