"""Estimation and quantisation of each source's stereo covariance in each spatial band."""

from typing import NamedTuple

import numpy as np

from isscodec.coding.source_model import PAN_ANGLE_COUNT, PAN_OFFSET_STEP
from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.encoder.analysis.tiles import EPSILON

# Tuned: a covariance nearer to rank 1 would amplify the coding noise of a lossy copy of the mix.
MAX_FITTED_DIFFUSENESS_SHIFT = 11
MAX_LOG2_OFFSET_MULTIPLE = 3  # tuned: a fully diffuse source's pan offset is a multiple of 2**3


class SpatialParameters(NamedTuple):
    """The fields of `SubbandModel` with these names."""

    pan_angles: Int64Array  # (sources,)
    pan_offsets: Int64Array  # (sources, spatial bands)
    diffuseness_shifts: Int64Array  # (sources, spatial bands)


def _compute_pan_angle(
    left: Float32Array, right: Float32Array, cross: Float32Array
) -> Float32Array:
    """Return the direction of the covariance's principal eigenvector, on the model's angle scale.

    That scale is `PAN_ANGLE_COUNT / 2 * side / (|side| + mid)`: 0 is the centre, positive is left.
    """
    radians = np.arctan2(left - right, 2 * cross) / 2
    return PAN_ANGLE_COUNT / 2 * np.sin(radians) / (np.abs(np.sin(radians)) + np.cos(radians))


def fit_spatial_model(
    products: Float32Array, tile_weights: Float32Array, spatial_band_indices: Int64Array
) -> SpatialParameters:
    """Match a panned component plus a diffuse one to the weighted mean of the tiles' covariances.

    The diffuse fraction is twice the smaller eigenvalue over the trace. A source's pan angle is
    that of its spatial bands' covariances, summed with weights inverse to their diffuse fractions.

    Args:
        products: the left, right and cross power, (3, sources, blocks, bands).
        tile_weights: (sources, blocks, bands).
        spatial_band_indices: (bands,), ascending from 0.
    """
    first_bands = np.flatnonzero(np.diff(spatial_band_indices, prepend=-1))
    band_covariances = np.einsum("cjnb,jnb->cjb", products, tile_weights)
    covariances = np.add.reduceat(band_covariances, first_bands, -1)
    left, right, cross = covariances
    diffuse_fraction = 1 - np.hypot(left - right, 2 * cross) / (left + right + EPSILON)
    diffuse_fraction = np.maximum(diffuse_fraction, 2.0**-MAX_FITTED_DIFFUSENESS_SHIFT)
    shifts = np.round(-np.log2(diffuse_fraction))
    angles = np.round(_compute_pan_angle(*(covariances / diffuse_fraction).sum(-1)))
    angles %= PAN_ANGLE_COUNT
    deviations = _compute_pan_angle(*covariances) - angles[:, None] + PAN_ANGLE_COUNT / 2
    deviations = deviations % PAN_ANGLE_COUNT - PAN_ANGLE_COUNT / 2
    # The angle of a more diffuse source matters less, so it is quantised more coarsely.
    multiple = np.maximum(2 ** np.floor(MAX_LOG2_OFFSET_MULTIPLE - shifts / 2), 1)
    offsets = np.round(deviations / PAN_OFFSET_STEP / multiple) * multiple * (shifts > 0)
    return SpatialParameters(*(x.astype(np.int64) for x in (angles, offsets, shifts)))
