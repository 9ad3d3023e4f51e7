"""The separation cascade: successive Wiener estimation of the sources from their mix.

Each stage separates one source from its interference, the sum of the sources after it. The stage's
estimate is the posterior mean given the remaining mix, plus a coded innovation (the source minus
that mean). The innovation is coded as two KLT components, along the eigenvectors of the posterior
covariance. The last source has no stage: it is the remaining mix.

A model step is the quantiser step size that the masking thresholds imply in a tile. Each layer's
step size is a multiple of it.
"""

from typing import NamedTuple

import numpy as np

from isscodec.coding.source_model import (
    Masking,
    SubbandModel,
    compute_power_and_threshold,
    compute_spatial_band_indices,
    compute_spatial_covariances,
)
from isscodec.coding.subbands import Subband, TileGrid, build_tile_grid
from isscodec.coding.wiener import Covariance, Matrix, compute_wiener_gain
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.runtime.jit import Real, inline_kernel, no_alloc_kernel

DISTORTION_RATIO = 0.25  # the assumed coding error of a high-power source, over its threshold
# Values are clipped to 1 / limit .. limit, which avoids overflow and subnormal numbers.
FLOAT32_LIMIT, FLOAT64_LIMIT = float(2**40), float(2**150)


class SeparationStage(NamedTuple):
    """One stage's parameters in each tile. A matrix is (blocks, bands, 4): 2 x 2, row-major."""

    wiener_gain: Float32Array  # matrix: from the remaining mix to the posterior mean
    klt: Float32Array  # matrix: from channels to KLT components, in model steps
    inverse_klt: Float32Array  # matrix
    error_allocation: Float32Array  # matrix: the part of earlier stages' error given to the source
    variance: Float32Array  # (blocks, bands, 2) of each KLT component, in squared model steps
    power_ratio: Float32Array  # (blocks, bands) the source's power over that of the remaining mix


def count_stages(source_count: int, has_mix: bool) -> int:
    """With a mix, the last source needs no stage. Without one, every source has a stage."""
    return max(source_count - 1, 0) if has_mix else source_count


@inline_kernel
def _compute_posterior_covariance(wiener_gain: Matrix, interference: Covariance) -> Covariance:
    return (
        wiener_gain[0] * interference[0] + wiener_gain[1] * interference[1],
        wiener_gain[0] * interference[1] + wiener_gain[1] * interference[2],
        wiener_gain[2] * interference[1] + wiener_gain[3] * interference[2],
    )


@inline_kernel
def _compute_error_covariance(source: Covariance, distortion: float) -> Covariance:
    """Return `(source^-1 + I / distortion)^-1`: coding error, bounded by both arguments."""
    scaled_determinant = (source[0] * source[2] - source[1] * source[1]) / distortion
    factor = distortion / (distortion + (source[0] + source[2]) + scaled_determinant)
    return (
        factor * (source[0] + scaled_determinant),
        factor * source[1],
        factor * (source[2] + scaled_determinant),
    )


@inline_kernel
def _add_covariances(first: Covariance, second: Covariance) -> Covariance:
    return first[0] + second[0], first[1] + second[1], first[2] + second[2]


@inline_kernel
def _decompose_covariance(covariance: Covariance) -> tuple[float, float, float, float]:
    """Return the major and minor eigenvalues, then the major eigenvector as (cos, sin)."""
    left, cross, right = covariance
    mean, half_difference = (left + right) / 2, (left - right) / 2
    radius = np.sqrt(half_difference * half_difference + cross * cross)
    if half_difference >= 0:
        x, y = radius + half_difference, cross
    else:
        x, y = cross, radius - half_difference
    norm = np.sqrt(x * x + y * y)
    cos, sin = (x / norm, y / norm) if norm > 0 else (1.0, 0.0)
    return mean + radius, mean - radius, cos, sin


@inline_kernel
def _clip_range(value: float, limit: float = FLOAT32_LIMIT) -> float:
    return min(max(value, 1 / limit), limit)


@inline_kernel
def _store_matrix(destination: Float32Array, matrix: Matrix, scale: float) -> None:
    for entry in range(4):
        destination[entry] = matrix[entry] * scale


@no_alloc_kernel
def _compute_stages(
    powers: Float64Array,
    thresholds: Float64Array,
    spatial_covariances: Float64Array,
    has_mix: bool,
    stages: SeparationStage,
) -> None:
    """Fill `stages`, whose arrays have a leading stage axis, from the last source to the first.

    `powers` and `thresholds` are (sources, blocks, bands), and `spatial_covariances` is
    (sources, bands, 3).

    The step size minimises the sum over sources of error variance over masking threshold. A stage's
    error also enters its interference, whose sources divide it in proportion to their own error
    variances v. So its weight is `1 / threshold + sum(v**2 / threshold) / sum(v)**2`, with sums
    over those sources, and the model step is `weight**-0.5`.
    """
    source_count, block_count, band_count = powers.shape
    for block in range(block_count):
        for band in range(band_count):
            interference = interference_error = (0.0, 0.0, 0.0)
            error_variance_sum = weighted_square_sum = 0.0
            for index in range(source_count - 1, -1, -1):
                power, spatial = powers[index, block, band], spatial_covariances[index, band]
                threshold = _clip_range(thresholds[index, block, band], FLOAT64_LIMIT)
                source = (power * spatial[0], power * spatial[1], power * spatial[2])
                error = _compute_error_covariance(source, DISTORTION_RATIO * threshold)
                if index < len(stages.wiener_gain):
                    wiener_gain = error_allocation = (0.0, 0.0, 0.0, 0.0)
                    posterior, weight, power_ratio = source, 1 / threshold, 0.0
                    if has_mix:
                        wiener_gain = compute_wiener_gain(source, interference)
                        error_allocation = compute_wiener_gain(error, interference_error)
                        posterior = _compute_posterior_covariance(wiener_gain, interference)
                        weight += weighted_square_sum / (error_variance_sum * error_variance_sum)
                        power_ratio = power / (power + (interference[0] + interference[2]))
                    major, minor, cos, sin = _decompose_covariance(posterior)
                    inverse_step = _clip_range(np.sqrt(weight))
                    tile, eigenvectors = (index, block, band), (cos, sin, sin, -cos)
                    _store_matrix(stages.wiener_gain[tile], wiener_gain, 1.0)
                    _store_matrix(stages.klt[tile], eigenvectors, inverse_step)
                    _store_matrix(stages.inverse_klt[tile], eigenvectors, 1 / inverse_step)
                    _store_matrix(stages.error_allocation[tile], error_allocation, 1.0)
                    stages.variance[index, block, band, 0] = _clip_range(major * weight)
                    stages.variance[index, block, band, 1] = _clip_range(minor * weight)
                    stages.power_ratio[tile] = _clip_range(power_ratio)
                error_variance = error[0] + error[2]
                interference = _add_covariances(interference, source)
                interference_error = _add_covariances(interference_error, error)
                error_variance_sum += error_variance
                weighted_square_sum += error_variance * error_variance / threshold


def build_cascade(
    model: SubbandModel, masking: Masking, subband: Subband, channel_count: int, has_mix: bool
) -> tuple[TileGrid, list[SeparationStage]]:
    """Return the tile grid of `subband` and its stages, in the order of `model.source_order`."""
    grid = build_tile_grid(subband, model.split_depths, model.band_width_shift)
    stage_count = count_stages(len(model.source_order), has_mix)
    if stage_count == 0:
        return grid, []
    powers, thresholds = compute_power_and_threshold(model, masking, subband)
    covariances = compute_spatial_covariances(model)
    if channel_count == 1:
        covariances[:] = 1, 0, 1
    spatial_bands = compute_spatial_band_indices(subband, model.band_width_shift)
    covariances = np.ascontiguousarray(covariances[:, spatial_bands])
    shape = (stage_count, *powers.shape[1:])
    field_shapes = [(*shape, 4)] * 4 + [(*shape, 2), shape]
    stacked = SeparationStage(*(np.empty(field_shape, np.float32) for field_shape in field_shapes))
    _compute_stages(powers, thresholds, covariances, has_mix, stacked)
    return grid, [SeparationStage(*fields) for fields in zip(*stacked, strict=True)]


@no_alloc_kernel
def add_tile_product(
    output: Float32Array,
    matrices: Float32Array,
    vectors: Float32Array,
    grid: TileGrid,
    scale: float,
) -> None:
    """Compute `output += scale * matrices @ vectors` in each bin, with the matrix of its tile.

    `matrices` is (blocks, bands, 4); `output` and `vectors` are (1 or 2, coefficients).
    """
    scale32 = np.float32(scale)
    for block in range(len(grid.split_depths)):
        edges, start = grid.band_edges[grid.split_depths[block]], grid.block_starts[block]
        first, second = vectors[0, start:], vectors[-1, start:]
        for row in range(len(output)):
            output_row = output[row, start:]
            for band in range(len(edges) - 1):
                first_gain = scale32 * matrices[block, band, 2 * row]
                second_gain = scale32 * matrices[block, band, 2 * row + 1]  # 0 in mono
                for i in range(np.uint64(edges[band]), np.uint64(edges[band + 1])):
                    output_row[i] += first_gain * first[i] + second_gain * second[i]


def compute_tile_product(
    matrices: Float32Array, vectors: Float32Array, grid: TileGrid, scale: Real = 1.0
) -> Float32Array:
    """Return `scale * matrices @ vectors`; see `add_tile_product`."""
    output = np.zeros(vectors.shape, np.float32)
    add_tile_product(output, matrices, vectors, grid, float(scale))
    return output
