"""The first pass: a coarse analysis that predicts each segment's size at any noise level."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isscodec.coding.subbands import Subband, TileGrid
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.segments import Segment
from isscodec.encoder.analysis.subsonic import compute_audible_energy
from isscodec.encoder.analysis.tiles import (
    EPSILON,
    compute_reference_threshold,
    compute_uniform_tile_power,
    count_tile_bins,
)
from isscodec.encoder.presets import SourceRole, build_masking
from isscodec.encoder.rate_control.search import MAX_LOG2_NOISE_LEVEL, MIN_LOG2_NOISE_LEVEL
from isscodec.encoder.segment import EncoderContext, EncoderGroup, read_segment

SPLIT_DEPTH, BAND_WIDTH_SHIFT = 2, 4  # tuned: the uniform tile grid of the first pass
# The histogram's classes: log2 of a tile's power over its masking threshold at a noise level of 0.
LOG2_POWER_RATIOS = np.arange(-64, 32)
LOG2_DISTORTION_MARGIN = 1.7  # tuned: log2 of the masking threshold over the distortion
KNEE_SHARPNESS = 1.5  # tuned: of the transition from uncoded to coded tiles
# Derived: steps of 0.5, between which the inverse of `predict_bytes` is interpolated.
NOISE_LEVEL_GRID = np.linspace(MAX_LOG2_NOISE_LEVEL, MIN_LOG2_NOISE_LEVEL, 169)


def compute_stem_energy(
    groups: Sequence[EncoderGroup], block_length: int, segment: Segment
) -> float:
    """Sum the audible energy of all stems in `segment`; `block_length` is the longest block's."""
    start, stop = segment.start, segment.start + segment.length
    return sum(
        compute_audible_energy(source.read(start, stop), block_length)
        for group in groups
        for source, role in zip(group.sources, group.roles, strict=True)
        if role is SourceRole.STEM
    )


class GroupTiles(NamedTuple):
    """One group in one segment. The arrays are per bin, (sources, blocks, bands)."""

    group: EncoderGroup
    grid: TileGrid
    power: Float32Array
    threshold: Float32Array  # the masking threshold at a noise level of 0


def get_full_band(context: EncoderContext) -> Subband:
    return Subband(0, context.subbands[0].stop_bin)


def measure_tiles(context: EncoderContext, segment: Segment) -> list[GroupTiles]:
    full_band, tiles = get_full_band(context), []
    for group in context.groups:
        grid, power = compute_uniform_tile_power(
            read_segment(group, segment)[0][:-1], full_band, SPLIT_DEPTH, BAND_WIDTH_SHIFT
        )
        masking = build_masking(context.preset, 0, context.log2_mean_power, group.weights_db)
        threshold = compute_reference_threshold(
            power, masking, np.arange(len(power)), full_band, BAND_WIDTH_SHIFT
        )
        tiles.append(GroupTiles(group, grid, power, threshold))
    return tiles


def build_ratio_histogram(ratios: NDArray[np.floating], weights: ArrayLike) -> Float64Array:
    """Sum `weights`, which broadcast to `ratios`, in each class of `LOG2_POWER_RATIOS`."""
    min_class, max_class = LOG2_POWER_RATIOS[0], LOG2_POWER_RATIOS[-1]
    classes = np.clip(np.log2(ratios + EPSILON).round(), min_class, max_class) - min_class
    weights = np.broadcast_to(weights, ratios.shape).ravel()
    histogram = np.bincount(classes.astype(int).ravel(), weights, len(LOG2_POWER_RATIOS))
    return np.asarray(histogram, np.float64)


def count_power_classes(tiles: Iterable[GroupTiles]) -> Float64Array:
    """Count the MDCT bins of all sources in each class of `LOG2_POWER_RATIOS`.

    In a group with a mix, each tile's loudest source goes to the lowest class, since it can be
    derived from the mix and the others.
    """
    histogram = np.zeros(len(LOG2_POWER_RATIOS))
    for group, grid, power, threshold in tiles:
        ratios = power / threshold
        if group.mix is not None:
            np.put_along_axis(ratios, power.argmax(0)[None], 0, 0)
        histogram += build_ratio_histogram(ratios, count_tile_bins(grid))
    return histogram


def compute_power_histogram(context: EncoderContext, segment: Segment) -> Float64Array:
    return count_power_classes(measure_tiles(context, segment))


def predict_bytes(power_histogram: Float64Array, log2_noise_level: float) -> float:
    """Predict the payload size by reverse water-filling with a soft knee.

    A bin whose power is `2**x` times the distortion takes `log2(1 + 2**(k x)) / (2 k)` bits, with
    `k = KNEE_SHARPNESS`. This tends to `max(x, 0) / 2`. One byte is added, so the log is finite.
    """
    log2_snr = LOG2_POWER_RATIOS + LOG2_DISTORTION_MARGIN - log2_noise_level
    total = float((power_histogram * np.logaddexp2(0, KNEE_SHARPNESS * log2_snr)).sum())
    return total / (2 * KNEE_SHARPNESS) / 8 + 1


def predict_noise_levels(
    power_histogram: Float64Array, byte_counts: Iterable[float]
) -> list[float]:
    """Invert `predict_bytes` for each of `byte_counts`, within the range of the noise level."""
    log_sizes = np.log([predict_bytes(power_histogram, level) for level in NOISE_LEVEL_GRID])
    return [
        float(np.interp(np.log(max(byte_count, 1)), log_sizes, NOISE_LEVEL_GRID))
        for byte_count in byte_counts
    ]
