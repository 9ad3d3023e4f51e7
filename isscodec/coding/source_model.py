"""The quantised source model of one group in one segment, and its dequantisation.

In each time-frequency tile, a source is a zero-mean Gaussian. Its covariance is a power, given by
a non-negative tensor factorisation (NTF), times a spatial covariance. A log-power index counts
quarter-log2 steps of power (0.75 dB).

The results determine the range coder's probabilities, so they use only integers and IEEE 754
`+ - * / sqrt` in a fixed order. Sums are loops, since `sum` and `@` may add in any order.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isscodec.coding.subbands import Subband, compute_band_edges
from isscodec.dsp.arrays import Float64Array, Int64Array
from isscodec.runtime.jit import kernel

SPATIAL_BAND_COUNT = 8  # a spatial band is an octave with one spatial covariance per source
FIRST_SPATIAL_BAND_LOG2_BIN = 5  # the first spatial band also holds all bins below 2**5
PAN_ANGLE_COUNT = 512  # over 180 degrees: 0 is centre, 128 left, 256 antiphase and 384 right
PAN_OFFSET_STEP = 8  # pan angle indices per unit of `pan_offsets`
MAX_DIFFUSENESS_SHIFT = 14
KNOT_COUNT = 10  # of a masking curve; they are an octave apart
FIRST_KNOT_LOG2_BIN = 4
MAX_LOG_POWER_INDEX = 400  # in magnitude
AUDITORY_FILTER_Q = 16  # an auditory filter is (centre + AUDITORY_OFFSET_BINS) / this wide
AUDITORY_OFFSET_BINS = 80
LOG2_FRACTION_BITS = 52  # of `approximate_log2`: those of a float64
_QUARTER_LOG2_STEP = 1 << LOG2_FRACTION_BITS - 2
_FLOAT64_ONE_BITS = np.float64(1).view(np.int64)


@dataclass(frozen=True)
class SubbandModel:
    """The model of one subband. A source that is not in `source_order` is zero there."""

    source_order: Int64Array  # (sources,) indices into the group, in cascade order
    split_depths: Int64Array  # (blocks,) the tiling
    band_width_shift: int  # bands are 2**this times their minimum width
    factor_step: int  # log-power indices per unit of `spectral_bases` and `activations`
    log_power_offset: int  # a log-power index added to every spectral basis
    spectral_bases: Int64Array  # (sources, components, bands)
    activations: Int64Array  # (sources, components, blocks)
    pan_angles: Int64Array  # (sources,)
    pan_offsets: Int64Array  # (sources, spatial bands) from the source's pan angle
    diffuseness_shifts: Int64Array  # (sources, spatial bands) the diffuse fraction is 2**-this


@dataclass(frozen=True)
class Masking:
    """The parameters of the masking threshold: the noise power that a source can mask.

    `threshold = offset * tilt * (spread power + floor)**(exponent / 16)`. The arrays hold log-power
    indices.
    """

    exponent: int
    offsets: Int64Array  # (sources of the group,)
    tilt: Int64Array  # (KNOT_COUNT,)
    floor: Int64Array  # (KNOT_COUNT,)


@dataclass(frozen=True)
class GroupModel:
    silent_intervals: list[Int64Array]  # per source, (intervals, 2): start and stop in the segment
    masking: Masking
    subbands: list[SubbandModel]


def build_empty_subband_model(source_order: Int64Array, block_count: int) -> SubbandModel:
    """Build the model of a subband without stages: it has no source, or one that equals the mix."""
    table = np.zeros((0, 1, 0), np.int64)
    return SubbandModel(source_order, np.zeros(block_count, np.int64), 0, 1, 0, *[table] * 5)


def approximate_log2(value: Float64Array) -> Int64Array:
    """Return log2 with LOG2_FRACTION_BITS fraction bits, linear between powers of two."""
    return np.asarray(value, np.float64).view(np.int64) - _FLOAT64_ONE_BITS


def approximate_exp2(log2_value: Int64Array) -> Float64Array:
    """Invert `approximate_log2` exactly."""
    return (log2_value + _FLOAT64_ONE_BITS).view(np.float64)


def dequantise_power(log_power_index: Int64Array) -> Float64Array:
    """Return `2**(log_power_index / 4)`."""
    root = np.sqrt(np.sqrt(2.0))
    index = np.clip(log_power_index, -MAX_LOG_POWER_INDEX, MAX_LOG_POWER_INDEX)
    return np.ldexp(np.cumprod([1, root, root, root])[index & 3], index >> 2)


def compute_band_centres(subband: Subband, band_width_shift: int) -> Float64Array:
    """Return each band's centre frequency, in bins of the longest block."""
    edges = compute_band_edges(subband, band_width_shift)
    return (edges[:-1] + edges[1:]) / 2


def compute_spatial_band_indices(subband: Subband, band_width_shift: int) -> Int64Array:
    """Return each band's spatial band, counted from the first one in `subband`."""
    octaves = (
        approximate_log2(compute_band_centres(subband, band_width_shift)) >> LOG2_FRACTION_BITS
    )
    indices = np.clip(octaves - FIRST_SPATIAL_BAND_LOG2_BIN, 0, SPATIAL_BAND_COUNT - 1)
    return indices - indices[0]


def interpolate_curve(knots: Int64Array, band_centres: Float64Array) -> Int64Array:
    """Interpolate log-power indices over log frequency, to the units of `approximate_log2`."""
    octaves_q8 = approximate_log2(band_centres) >> LOG2_FRACTION_BITS - 8
    position_q8 = np.clip(octaves_q8 - FIRST_KNOT_LOG2_BIN * 256, 0, (KNOT_COUNT - 1) * 256 - 1)
    knot, fraction = position_q8 >> 8, position_q8 & 255
    index_q8 = knots[knot] * (256 - fraction) + knots[knot + 1] * fraction
    return index_q8 * (_QUARTER_LOG2_STEP >> 8)


def compute_spatial_covariances(model: SubbandModel) -> Float64Array:
    """Return (sources, spatial bands, 3): the left, cross and right entries, with a trace of 1.

    Each covariance is a rank-1 direct part plus an uncorrelated diffuse part.
    """
    antiphase_angle = PAN_ANGLE_COUNT // 2
    angles = model.pan_angles[:, None] + PAN_OFFSET_STEP * model.pan_offsets
    side = (angles + antiphase_angle) % PAN_ANGLE_COUNT - antiphase_angle
    mid = antiphase_angle - np.abs(side)
    left, right = mid + side, mid - side
    direct = np.stack([left * left, left * right, right * right], -1)
    direct = direct / (left * left + right * right)[..., None]
    shifts = np.clip(model.diffuseness_shifts, 0, MAX_DIFFUSENESS_SHIFT)
    diffuse_fraction = np.ldexp(1.0, -shifts)[..., None]
    return direct * (1 - diffuse_fraction) + np.array([0.5, 0, 0.5]) * diffuse_fraction


def apply_spreading_function(
    power: NDArray[np.floating], band_centres: Float64Array
) -> Float64Array:
    """Smooth `power` (..., bands) over one auditory filter: a one-pole filter up, then down."""
    bandwidths = (band_centres + AUDITORY_OFFSET_BINS) / AUDITORY_FILTER_Q
    poles = bandwidths[1:] / (bandwidths[1:] + np.diff(band_centres))
    smoothed = np.moveaxis(power, -1, 0).astype(np.float64, order="C")
    for band in range(1, len(smoothed)):
        smoothed[band] += poles[band - 1] * (smoothed[band - 1] - smoothed[band])
    for band in range(len(smoothed) - 1, 0, -1):
        smoothed[band - 1] += poles[band - 1] * (smoothed[band] - smoothed[band - 1])
    return np.moveaxis(smoothed, 0, -1)


def compute_masking_threshold(
    masking: Masking,
    source_order: Int64Array,
    spread_power: Float64Array,
    band_centres: Float64Array,
) -> Float64Array:
    """Return the thresholds of the sources in `source_order`, (sources, blocks, bands)."""
    floor = approximate_exp2(interpolate_curve(masking.floor, band_centres))
    offsets = masking.offsets[source_order, None, None] * _QUARTER_LOG2_STEP
    log2_threshold = approximate_log2(spread_power + floor)
    log2_threshold >>= 4  # the exponent is in 16ths
    log2_threshold *= masking.exponent
    log2_threshold += offsets + interpolate_curve(masking.tilt, band_centres)
    return approximate_exp2(log2_threshold)


@kernel
def _multiply_factors(activations: Float64Array, spectral_bases: Float64Array) -> Float64Array:
    """Return (sources, blocks, bands): the sum over components of activation times basis."""
    source_count, component_count, block_count = activations.shape
    power = np.zeros((source_count, block_count, spectral_bases.shape[2]))
    for source in range(source_count):
        for block in range(block_count):
            for component in range(component_count):
                activation = activations[source, component, block]
                basis, row = spectral_bases[source, component], power[source, block]
                for band in range(len(row)):
                    row[band] += activation * basis[band]
    return power


def compute_power_and_threshold(
    model: SubbandModel, masking: Masking, subband: Subband
) -> tuple[Float64Array, Float64Array]:
    """Return the modelled power and the masking threshold, both (sources, blocks, bands).

    The power is per bin, summed over the channels.
    """
    centres = compute_band_centres(subband, model.band_width_shift)
    activations = dequantise_power(model.activations * model.factor_step)
    bases = dequantise_power(model.spectral_bases * model.factor_step + model.log_power_offset)
    spread_power = power = _multiply_factors(activations, bases)
    if masking.exponent:  # otherwise the threshold does not depend on the power
        spread_bases = np.ascontiguousarray(apply_spreading_function(bases, centres))
        spread_power = _multiply_factors(activations, spread_bases)
    return power, compute_masking_threshold(masking, model.source_order, spread_power, centres)
