"""Prediction of a song's SDR and perceptual distance at any noise level, from the first pass.

A tile whose Wiener estimate has the error power `W` is left with `W / (1 + W / D)`, where `D` is
proportional to its masking threshold. That factor depends on the tile only through `W` over the
threshold, so histograms over this ratio give the result at every noise level.

The perceptual distance is fitted to 5 minus the Zimtohrli opinion score, averaged over the stems.
"""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from isscodec.coding.source_model import apply_spreading_function, compute_band_centres
from isscodec.dsp.arrays import Float64Array
from isscodec.encoder.analysis.tiles import EPSILON, count_tile_bins
from isscodec.encoder.presets import SourceRole
from isscodec.encoder.rate_control.first_pass import (
    BAND_WIDTH_SHIFT,
    LOG2_POWER_RATIOS,
    GroupTiles,
    build_ratio_histogram,
    get_full_band,
)
from isscodec.encoder.segment import EncoderContext

# Tuned by least squares on the training songs. Frequencies are in bins of the longest block.
LOG2_ERROR_RATIO = -1.8  # of `D` to the masking threshold
SQUARED_ERROR_SCALE = 0.8  # measured over predicted
TILE_EXPONENT = 1.5  # of a tile's error-to-signal ratio
STEM_EXPONENT, DISTANCE_SCALE = 0.7, 3.9  # map a stem's mean over its tiles to its distance
FLOOR_RATIO = 2**-11.7  # the inaudible power per bin near `FLOOR_BIN`, over the song's mean power
FLOOR_BIN, FLOOR_OFFSET, FLOOR_EXPONENT = 372, 0.1, -1.5  # 1 kHz; the floor falls with frequency
CUTOFF_BIN, CUTOFF_ORDER = 4644, 4  # 12.5 kHz; bands above it count less
ERB_OFFSET_BINS = 85  # derived: auditory bandwidth is proportional to the frequency plus 229 Hz
# Tuned: silence scores perfectly, and must not excuse errors in a sparse song's active stems.
MIN_ACTIVE_POWER = 1e-4  # of a stem in a block, over the song's mean power
MIN_ACTIVE_FRACTION = 0.6  # silent blocks lower the mean distance by no more than this factor


class ErrorStatistics(NamedTuple):
    """Sums over tiles. A row is a stem in one channel group; a column, a `LOG2_POWER_RATIOS` class.

    Powers are relative to the song's mean power.
    """

    squared_errors: Float64Array  # of the Wiener estimate, weighted by the group's `weights_db`
    perceptual_errors: Float64Array  # likewise, but relative to the stem's power in each tile
    energies: Float64Array  # (rows,)
    weighted_energies: Float64Array  # (rows,)
    active_bin_counts: Float64Array  # (rows,) in the blocks where the stem is active
    bin_counts: Float64Array  # (rows,)


def _measure_stem_errors(context: EncoderContext, tiles: GroupTiles) -> list[ErrorStatistics]:
    """Return one row for each stem of a group that has a mix."""
    mean_power, bin_counts = 2**context.log2_mean_power, count_tile_bins(tiles.grid)[0]
    centres = compute_band_centres(get_full_band(context), BAND_WIDTH_SHIFT)
    floor = FLOOR_RATIO * (centres / FLOOR_BIN + FLOOR_OFFSET) ** FLOOR_EXPONENT
    band_weights = bin_counts / (centres + ERB_OFFSET_BINS)
    band_weights /= 1 + (centres / CUTOFF_BIN) ** CUTOFF_ORDER
    block_length = bin_counts.sum(dtype=np.float64)
    band_weights *= block_length / band_weights.sum()
    powers = tiles.power.astype(np.float64) / mean_power
    errors = powers * (1 - powers / (powers.sum(0) + EPSILON))
    spread_powers, spread_errors = apply_spreading_function(np.stack([powers, errors]), centres)
    rows = []
    for index, role in enumerate(tiles.group.roles):
        if role is not SourceRole.STEM:
            continue
        threshold = tiles.threshold[index].astype(np.float64) / mean_power
        weight = 10 ** (tiles.group.weights_db[index] / 10)
        error, spread_error = errors[index], spread_errors[index]
        relative_error = (spread_error / (spread_powers[index] + floor)) ** TILE_EXPONENT
        block_energies = powers[index] @ bin_counts
        rows.append(
            ErrorStatistics(
                build_ratio_histogram(error / threshold, weight * error * bin_counts),
                build_ratio_histogram(spread_error / threshold, relative_error * band_weights),
                block_energies.sum(),
                weight * block_energies.sum(),
                block_length * np.sum(block_energies > MIN_ACTIVE_POWER * block_length),
                block_length * len(block_energies),
            )
        )
    return rows


def measure_errors(context: EncoderContext, tiles: Iterable[GroupTiles]) -> ErrorStatistics:
    """Measure one segment. Unobserved components are omitted: they refine stems that are rows."""
    mixed_tiles = [item for item in tiles if item.group.mix is not None]
    rows = [row for item in mixed_tiles for row in _measure_stem_errors(context, item)]
    return ErrorStatistics(*map(np.array, zip(*rows, strict=True)))


def sum_errors(segments: Sequence[ErrorStatistics]) -> ErrorStatistics:
    return ErrorStatistics(*(np.sum(values, 0) for values in zip(*segments, strict=True)))


def _compute_error_fractions(noise_levels: Float64Array) -> Float64Array:
    """Return the fraction of the Wiener error that coding leaves: (classes, noise levels)."""
    return 1 / (1 + np.exp2(LOG2_POWER_RATIOS[:, None] - LOG2_ERROR_RATIO - noise_levels))


def predict_error_ratios(errors: ErrorStatistics, noise_levels: Float64Array) -> Float64Array:
    """Return all stems' squared error over their energy, at each noise level."""
    squared_errors = errors.squared_errors.sum(0) @ _compute_error_fractions(noise_levels)
    # The mean power is 1 per bin. Unlike `energies`, it excludes DC offsets and rumble.
    audible_energy = errors.bin_counts[0]
    mean_weight = (errors.weighted_energies.sum() + EPSILON) / (errors.energies.sum() + EPSILON)
    return SQUARED_ERROR_SCALE * squared_errors / (mean_weight * audible_energy)


def predict_distances(errors: ErrorStatistics, noise_levels: Float64Array) -> Float64Array:
    """Return the stems' mean perceptual distance at each noise level."""
    fractions = _compute_error_fractions(noise_levels) ** TILE_EXPONENT
    mean_errors = errors.perceptual_errors @ fractions / errors.bin_counts[:, None]
    active_fraction = errors.active_bin_counts.sum() / errors.bin_counts.sum()
    dilution = np.clip(active_fraction / MIN_ACTIVE_FRACTION, EPSILON, 1)
    return DISTANCE_SCALE * np.mean(mean_errors**STEM_EXPONENT, 0) / dilution
