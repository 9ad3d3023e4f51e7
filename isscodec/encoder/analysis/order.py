"""Selection of the sources that a subband models, and of their order in the cascade."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isscodec.coding.cascade import count_stages
from isscodec.coding.source_model import Masking
from isscodec.coding.subbands import Subband
from isscodec.dsp.arrays import BoolArray, Float32Array, Int64Array
from isscodec.encoder.analysis.tiles import (
    EPSILON,
    compute_reference_threshold,
    compute_uniform_tile_power,
    count_tile_bins,
)
from isscodec.encoder.presets import QUARTER_LOG2_STEPS_PER_DB, TARGET_DISTORTION, SourceRole

SPLIT_DEPTH, BAND_WIDTH_SHIFT = 2, 3  # tuned: the uniform tile grid of the estimates
MIN_CODING_BENEFIT_NATS = 60  # tuned: about the rate of the smallest model of a source
MIN_LEAKAGE_COST_NATS = 10 * MIN_CODING_BENEFIT_NATS  # tuned
WEIGHT_MARGIN_DB = 6  # tuned: within this of the highest weight, leakage is not considered


class SourceOrder(NamedTuple):
    indices: Int64Array  # of the modelled sources within their group, in cascade order
    stage_nats: float  # the estimated mean rate of a stage


def _select_sources(
    power: Float32Array,
    error_weight: Float32Array,
    half_bin_counts: np.ndarray,
    is_residual: BoolArray,
    masking: Masking,
    has_mix: bool,
) -> BoolArray:
    """Return, for each source, whether a model of it saves more weighted error than it costs.

    `power` and `error_weight`, the inverse of the top layer's target distortion, are
    (sources, blocks, bands). A weighted error times `half_bin_counts` is in nats.
    """
    wiener_gain = power / (power.sum(0) + EPSILON) if has_mix else np.zeros_like(power)
    recoverable_fraction = np.minimum(wiener_gain + power * error_weight, 1)
    coding_benefit = (half_bin_counts * power * error_weight * recoverable_fraction).sum((1, 2))
    is_selected = coding_benefit > MIN_CODING_BENEFIT_NATS
    if has_mix:
        # An unmodelled source leaks into the others, so its power counts at their error weight.
        max_error_weight = (error_weight * (power > 0)).max(0)
        leakage_cost = (half_bin_counts * power * max_error_weight).sum((1, 2))
        relative_offsets = masking.offsets - masking.offsets.min()
        has_low_weight = relative_offsets > WEIGHT_MARGIN_DB * QUARTER_LOG2_STEPS_PER_DB
        is_selected |= (is_residual | has_low_weight) & (leakage_cost > MIN_LEAKAGE_COST_NATS)
        # The sources must sum to the mix, so a non-silent subband keeps at least one.
        energy = (half_bin_counts * power).sum((1, 2))
        is_selected[energy.argmax()] = energy.max() > 0
    return is_selected


def choose_source_order(
    signals: Float32Array,
    roles: Sequence[SourceRole],
    subband: Subband,
    masking: Masking,
    has_mix: bool,
    log2_top_layer_margin: float,
    forced_indices: Int64Array | None = None,
) -> SourceOrder:
    """Select the sources to model, and sort them by estimated rate, ascending, a residual last.

    With a mix, the last source is not coded: it is the mix minus the others.

    Args:
        signals: (sources, channels, samples), at the subband's sample rate.
        log2_top_layer_margin: log2 of the masking threshold over the top layer's noise level.
        forced_indices: the order to use instead; only `stage_nats` is then estimated.
    """
    grid, power = compute_uniform_tile_power(signals, subband, SPLIT_DEPTH, BAND_WIDTH_SHIFT)
    half_bin_counts = count_tile_bins(grid) / 2  # a Gaussian's rate is log(power / distortion) / 2
    distortion = TARGET_DISTORTION * compute_reference_threshold(
        power, masking, np.arange(len(signals)), subband, BAND_WIDTH_SHIFT
    )
    source_nats = (half_bin_counts * np.log1p(power / distortion)).sum((1, 2))
    indices = forced_indices
    if indices is None:
        is_residual = np.array([role is SourceRole.RESIDUAL for role in roles])
        error_weight = np.float32(2**log2_top_layer_margin) / distortion
        is_selected = _select_sources(
            power, error_weight, half_bin_counts, is_residual, masking, has_mix
        )
        indices = np.lexsort((source_nats, is_residual))
        indices = indices[is_selected[indices]]
    stage_count = max(count_stages(len(indices), has_mix), 1)
    stage_nats = np.sort(source_nats[indices])[:stage_count].sum() / stage_count
    return SourceOrder(indices, float(stage_nats))
