"""Analysis of one segment of a group of sources: each subband's model and MDCT coefficients."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isscodec.coding.cascade import count_stages
from isscodec.coding.model_syntax import COMPONENT_COUNT_BITS, GroupDimensions, is_within_limits
from isscodec.coding.source_model import (
    MAX_LOG_POWER_INDEX,
    Masking,
    SubbandModel,
    approximate_exp2,
    build_empty_subband_model,
    compute_band_centres,
    compute_spatial_band_indices,
    interpolate_curve,
)
from isscodec.coding.subbands import (
    SUBBAND_EDGES,
    Subband,
    TileGrid,
    build_tile_grid,
    compute_band_edges,
    extract_lower_signal,
)
from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.mdct import mdct
from isscodec.encoder.analysis.factors import fit_factors
from isscodec.encoder.analysis.loss import SourceStatistics
from isscodec.encoder.analysis.order import SourceOrder, choose_source_order
from isscodec.encoder.analysis.spatial import fit_spatial_model
from isscodec.encoder.analysis.subsonic import Subsonics, limit_subsonic_power, separate_subsonics
from isscodec.encoder.analysis.tiles import (
    EPSILON,
    compute_mean_products,
    compute_reference_threshold,
    count_tile_bins,
)
from isscodec.encoder.analysis.tiling import choose_tiling
from isscodec.encoder.overrides import NO_OVERRIDES, EncoderOverrides
from isscodec.encoder.presets import EncoderPreset, SourceRole

BAND_WIDTH_SHIFT = 1  # tuned
HIGHEST_SUBBAND_BAND_WIDTH_SHIFT = 3  # tuned: that subband has few partials to resolve
REFERENCE_STAGE_NATS = 46.5  # tuned: per longest block; gets `preset.component_count` components
COMPONENT_COUNT_EXPONENT = 0.4  # tuned: the count grows with this power of the rate of a stage
MIN_OVERLAP = 0.001  # tuned: gives a non-zero weight to tiles in which one source is alone
OVERLAP_LOSS_WEIGHT = 2  # tuned: of overlapping power over distortion, in the Wiener-mode loss
MEDIAN_BLOCK_STRIDE = 8  # tuned: subsampling that speeds up the median of the threshold


class SubbandAnalysis(NamedTuple):
    model: SubbandModel
    source_coefficients: Float32Array  # (all sources of the group, channels, coefficients)
    mix_coefficients: Float32Array  # (channels, coefficients)


def compute_tile_products(
    coefficients: Float32Array, source_order: Int64Array, grid: TileGrid
) -> Float32Array:
    """Return the means per bin of the sources in `source_order`, (4, sources, blocks, bands).

    The four are the left, right and cross power, and the product of the source with its
    interference, which is the sum of the later sources. A mono source's right power is 0.
    """
    shape = (4, len(source_order), len(grid.split_depths), grid.band_edges.shape[1] - 1)
    products = np.zeros(shape, np.float32)
    interference = np.zeros(coefficients.shape[1:], np.float32)
    for position in range(len(source_order) - 1, -1, -1):
        source = coefficients[source_order[position]]
        products[: len(source), position] = compute_mean_products(source, source, grid)
        products[2, position] = compute_mean_products(source[0], source[-1], grid)
        products[3, position] = compute_mean_products(source, interference, grid).sum(0)
        interference += source
    return products


def _choose_model_size(
    subband: Subband, split_depths: Int64Array, order: SourceOrder, preset: EncoderPreset
) -> tuple[int, int]:
    """Return the band width shift and the component count, within the format's limits.

    The higher the rate of a stage, the more a larger model can save.
    """
    is_highest = subband.start_bin == SUBBAND_EDGES[0]
    band_width_shift = HIGHEST_SUBBAND_BAND_WIDTH_SHIFT if is_highest else BAND_WIDTH_SHIFT
    relative_rate = order.stage_nats / (0.5**split_depths).sum() / REFERENCE_STAGE_NATS
    component_count = round(preset.component_count * relative_rate**COMPONENT_COUNT_EXPONENT)
    component_count = int(np.clip(component_count, 1, 2**COMPONENT_COUNT_BITS))
    while not is_within_limits(
        len(order.indices),
        component_count,
        len(split_depths),
        len(compute_band_edges(subband, band_width_shift)),
    ):
        band_width_shift, component_count = band_width_shift + 1, (component_count + 1) // 2
    return band_width_shift, component_count


def _choose_log_power_offset(power: Float32Array, threshold: Float32Array) -> int:
    """Return the geometric mean of the power and the threshold, in quarter-log2 steps.

    Normalising by it centres both in the range of a float32 and of the factors' indices.
    """
    median_threshold = float(np.median(threshold[:, ::MEDIAN_BLOCK_STRIDE].min(0)))
    centre = np.sqrt(float(power.mean()) * median_threshold)
    return int(np.clip(4 * np.log2(centre + EPSILON), -MAX_LOG_POWER_INDEX, MAX_LOG_POWER_INDEX))


def _build_statistics(
    power: Float32Array,
    interference_product: Float32Array,
    threshold: Float32Array,
    bin_counts: Float32Array,
    power_loss_weight: Float32Array,
    log_power_offset: int,
    has_mix: bool,
    preset: EncoderPreset,
) -> SourceStatistics:
    """Flatten the (blocks, bands) axes, and normalise all powers by `log_power_offset`."""
    remaining_mix_power = np.maximum(
        np.cumsum((power + 2 * interference_product)[::-1], 0)[::-1], 0
    )
    stage_threshold = threshold.copy()
    if has_mix:
        # A stage's error appears in its source and, negated, in the interference. There it is
        # allocated to the source with the highest threshold. The harmonic mean weighs both.
        interference_threshold = np.maximum.accumulate(threshold[:0:-1])[::-1]
        stage_threshold[:-1] = 2 / (1 / threshold[:-1] + 1 / interference_threshold)
    floor = threshold if preset.masking_exponent else np.minimum(threshold, stage_threshold[0])

    def normalise(values: Float32Array) -> Float32Array:
        return (values * np.float32(2 ** (-log_power_offset / 4))).reshape(len(power), -1)

    return SourceStatistics(
        power=normalise(power),
        interference_product=normalise(interference_product),
        remaining_mix_power=normalise(remaining_mix_power),
        target_distortion=normalise(preset.target_distortion * stage_threshold),
        power_floor=normalise(preset.power_floor * floor),
        bin_counts=bin_counts.ravel(),
        power_loss_weight=power_loss_weight.ravel(),
    )


def _fit_subband_model(
    coefficients: Float32Array,
    subband: Subband,
    split_depths: Int64Array,
    order: SourceOrder,
    subsonics: Subsonics | None,
    masking: Masking,
    has_mix: bool,
    preset: EncoderPreset,
) -> SubbandModel:
    """Fit the spatial model and the NTF to `coefficients`, (sources, channels, coefficients)."""
    band_width_shift, component_count = _choose_model_size(subband, split_depths, order, preset)
    grid = build_tile_grid(subband, split_depths, band_width_shift)
    bin_counts = count_tile_bins(grid)
    products = compute_tile_products(coefficients, order.indices, grid)
    if subsonics:
        limit_subsonic_power(products, grid, masking, order.indices, subsonics)
    power = products[0] + products[1]
    threshold = compute_reference_threshold(
        power, masking, order.indices, subband, band_width_shift
    )
    overlap = 1 + MIN_OVERLAP - power / (power.sum(0) + EPSILON)  # the other sources' fraction

    # With layers, every tile above its threshold affects the rate equally. Without, the error
    # comes from the loud tiles in which sources overlap.
    tile_weights = bin_counts / (power + threshold) if preset.has_layers else bin_counts * overlap
    spatial_band_indices = compute_spatial_band_indices(subband, band_width_shift)
    spatial = fit_spatial_model(products[:3], tile_weights, spatial_band_indices)

    centres = compute_band_centres(subband, band_width_shift)
    tilt = approximate_exp2(interpolate_curve(masking.tilt, centres))
    power_loss_weight = bin_counts * (preset.power_loss_weight / np.sqrt(tilt)).astype(np.float32)
    if not preset.has_layers:
        # The stage terms ignore direction, but separation by direction needs accurate powers.
        min_distortion = preset.target_distortion * threshold.min(0)
        power_loss_weight *= 1 + OVERLAP_LOSS_WEIGHT * (power * overlap).sum(0) / min_distortion
    log_power_offset = _choose_log_power_offset(power, threshold)
    statistics = _build_statistics(
        power, products[3], threshold, bin_counts, power_loss_weight, log_power_offset, has_mix,
        preset,
    )  # fmt: skip
    activations, spectral_bases = fit_factors(
        statistics, len(split_depths), component_count, has_mix, preset
    )
    return SubbandModel(
        source_order=order.indices,
        split_depths=split_depths,
        band_width_shift=band_width_shift,
        factor_step=preset.factor_step,
        log_power_offset=log_power_offset,
        spectral_bases=spectral_bases,
        activations=activations,
        pan_angles=spatial.pan_angles,
        pan_offsets=spatial.pan_offsets,
        diffuseness_shifts=spatial.diffuseness_shifts,
    )


def analyse_group(
    audio: Float32Array,
    dimensions: GroupDimensions,
    roles: Sequence[SourceRole],
    subbands: list[Subband],
    masking: Masking,
    log2_top_layer_margin: float,
    preset: EncoderPreset,
    overrides: EncoderOverrides = NO_OVERRIDES,
) -> list[SubbandAnalysis]:
    """Choose the source order and tiling of each subband, highest first, and fit its model.

    Args:
        audio: the folded sources and then the mix, (sources + 1, channels, samples). Overwritten.
        log2_top_layer_margin: log2 of the masking threshold over the top layer's noise level.
    """
    analyses, has_mix = [], dimensions.has_mix
    for subband_index, subband in enumerate(subbands):
        forced_indices = overrides.get_source_order(subband_index, dimensions.source_count)
        order = choose_source_order(
            audio[:-1], roles, subband, masking, has_mix, log2_top_layer_margin, forced_indices
        )
        longest_block_count = audio.shape[-1] // subband.stop_bin
        model = build_empty_subband_model(order.indices, longest_block_count)
        split_depths, subsonics = model.split_depths, None
        has_stages = count_stages(len(order.indices), has_mix) > 0
        if has_stages:
            forced_depths = overrides.get_split_depths(subband_index, longest_block_count)
            if forced_depths is None:
                signals = [audio[source] for source in order.indices]
                split_depths = choose_tiling(
                    signals, subband, masking, order.indices, has_mix, preset
                )
            else:
                split_depths = forced_depths
            if subband.start_bin == 0 and preset.has_layers and masking.exponent:
                subsonics = separate_subsonics(audio[order.indices], subband.stop_bin)
        coefficients = mdct(audio, subband.stop_bin >> split_depths)
        if subband.start_bin:
            audio = extract_lower_signal(coefficients, subband, split_depths)
        if has_stages:
            model = _fit_subband_model(
                coefficients[:-1], subband, split_depths, order, subsonics, masking, has_mix, preset
            )
        analyses.append(SubbandAnalysis(model, coefficients[:-1], coefficients[-1]))
    return analyses
