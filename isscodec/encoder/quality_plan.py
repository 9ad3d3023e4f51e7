"""The first pass of an encode at constant quality: each layer's noise level and nominal size."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from threadpoolctl import threadpool_limits

from isscodec.coding.subbands import get_max_block_length
from isscodec.dsp.arrays import Float64Array
from isscodec.dsp.segments import Segment, split_into_segments
from isscodec.dsp.signal import Signal
from isscodec.encoder.groups import build_encoder_context, choose_segment_length
from isscodec.encoder.rate_control.first_pass import (
    count_power_classes,
    measure_tiles,
    predict_bytes,
)
from isscodec.encoder.rate_control.quality_model import ErrorStatistics, measure_errors, sum_errors
from isscodec.encoder.rate_control.quality_scale import choose_noise_levels
from isscodec.encoder.segment import EncoderContext
from isscodec.encoder.sources import SourcePlan, build_groups
from isscodec.runtime.parallel import map_in_order


class QualityPlan(NamedTuple):
    """Each list has one entry for each layer."""

    noise_levels: list[float]
    nominal_sizes: list[int]
    """Predicted cumulative bytes, which size the mixing model and the verification chunk."""


def _analyse_segment(
    context: EncoderContext, segment: Segment
) -> tuple[Float64Array, ErrorStatistics]:
    tiles = measure_tiles(context, segment)
    return count_power_classes(tiles), measure_errors(context, tiles)


def plan_quality(
    sources: SourcePlan, mix: Signal, qualities: Sequence[float], threads: int | None
) -> QualityPlan:
    """`qualities` ascend. Stem weights are omitted, so that they affect only their own stems."""
    side_info, groups = sources.side_info, build_groups(sources, mix, {})
    length, sample_rate = side_info.length, side_info.sample_rate
    segment_length = choose_segment_length(groups, length, sample_rate)
    segments = split_into_segments(length, segment_length, get_max_block_length(sample_rate))
    with threadpool_limits(1):
        context = build_encoder_context(
            groups, segments, sample_rate, side_info.mode, side_info.tune, threads
        )
        analyse_segment = partial(_analyse_segment, context)
        histograms, errors = zip(*map_in_order(analyse_segment, segments, threads), strict=True)
    noise_levels = choose_noise_levels(
        sum_errors(errors), qualities, side_info.mode, side_info.tune
    )
    histogram, ratio = np.sum(histograms, 0), context.preset.initial_correction_ratio
    sizes = [round(ratio * predict_bytes(histogram, level)) for level in noise_levels]
    return QualityPlan(noise_levels, sizes)
