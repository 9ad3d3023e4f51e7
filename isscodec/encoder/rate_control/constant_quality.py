"""Encoding at given noise levels, with rate control only where a byte budget is exceeded."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from isscodec.dsp.segments import Segment
from isscodec.dsp.signal import Progress, scale_progress
from isscodec.encoder.rate_control.controller import (
    BudgetError,
    EncodedSegment,
    RateController,
    encode_segment,
)
from isscodec.encoder.segment import EncoderContext
from isscodec.runtime.parallel import map_in_order


def encode_at_noise_levels(
    context: EncoderContext,
    segments: list[Segment],
    noise_levels: Sequence[float],
    budgets: Sequence[int],
    threads: int | None,
    progress: Progress,
) -> list[EncodedSegment]:
    """Encode each segment once. `budgets` are cumulative limits for each layer, or empty.

    If a layer exceeds its budget, the song is encoded again under rate control, and the other
    layers keep their sizes. Raises `BudgetError` if the smallest payload exceeds `budgets[0]`.
    """
    max_bytes = np.array(budgets) if budgets else np.full(len(noise_levels), np.inf)
    encoded, coded_bytes = [], np.zeros(len(noise_levels), np.int64)
    for segment in map_in_order(partial(encode_segment, context, noise_levels), segments, threads):
        encoded.append(segment)
        coded_bytes += segment.cumulative_bytes
        if (coded_bytes > max_bytes).all():  # the remaining segments cannot change any budget
            break
        progress(len(encoded) / len(segments))
    if (coded_bytes <= max_bytes).all():
        return encoded
    remaining_progress = scale_progress(progress, len(encoded) / len(segments), 1) or progress
    controller = RateController(context, segments, threads)
    try:
        return controller.encode_segments(
            np.minimum(coded_bytes, max_bytes).tolist(), remaining_progress
        )
    except BudgetError:  # a nearly empty base layer may be smaller than rate control's minimum
        return controller.encode_segments(budgets, remaining_progress)
