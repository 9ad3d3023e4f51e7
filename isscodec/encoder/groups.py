"""The core encoder's entry point: it codes groups of sources in segments, within byte budgets."""

from collections.abc import Sequence
from functools import partial
from math import ceil, log2

from threadpoolctl import threadpool_limits

from isscodec.bitstream.side_info import (
    MAX_SEGMENT_LENGTH,
    MAX_SEGMENT_SAMPLES,
    SEGMENT_UNIT,
    Mode,
    Payload,
    Tune,
)
from isscodec.coding.subbands import get_max_block_length, get_subbands
from isscodec.coding.weights import CURRENT_SYMBOL_MODEL, load_symbol_model
from isscodec.dsp.segments import Segment, split_into_segments
from isscodec.dsp.signal import Progress
from isscodec.encoder.overrides import NO_OVERRIDES, EncoderOverrides
from isscodec.encoder.presets import get_preset
from isscodec.encoder.rate_control.constant_quality import encode_at_noise_levels
from isscodec.encoder.rate_control.controller import RateController
from isscodec.encoder.rate_control.first_pass import compute_stem_energy
from isscodec.encoder.segment import EncoderContext, EncoderGroup
from isscodec.runtime.parallel import map_in_order

# All tuned. Block counts are of longest blocks.
MAX_SEGMENT_BLOCKS = 64  # about 12 s
MAX_SINGLE_SEGMENT_BLOCKS = 112  # a song of up to about 20 s is one segment
MAX_BUFFERED_SAMPLES = 10 << 20  # in a segment, over all sources and channels, to bound memory
MIN_BUFFERED_BLOCKS = 16  # the memory bound does not shorten a segment below this
MIN_MEAN_POWER = 2.0**-60  # keeps the logarithm of a silent song's power finite


def choose_segment_length(
    groups: Sequence[EncoderGroup],
    length: int,
    sample_rate: int,
    overrides: EncoderOverrides | None = None,
) -> int:
    """Divide `length` samples about equally into the fewest segments within the limits."""
    block_length = get_max_block_length(sample_rate)
    alignment = max(block_length, SEGMENT_UNIT)
    total_channel_count = sum(
        len(group.sources) * group.dimensions.channel_count for group in groups
    )
    format_limit = MAX_SEGMENT_LENGTH
    if length * total_channel_count > MAX_SEGMENT_SAMPLES:  # the format does not count padding
        format_limit = min(format_limit, MAX_SEGMENT_SAMPLES // total_channel_count)
    if overrides and (forced_length := overrides.get_segment_length(alignment, format_limit)):
        return forced_length
    is_short = length <= MAX_SINGLE_SEGMENT_BLOCKS * block_length
    duration_limit = (MAX_SINGLE_SEGMENT_BLOCKS if is_short else MAX_SEGMENT_BLOCKS) * block_length
    memory_limit = max(
        MAX_BUFFERED_SAMPLES // total_channel_count, MIN_BUFFERED_BLOCKS * block_length
    )
    max_unit_count = max(min(duration_limit, memory_limit, format_limit) // alignment, 1)
    unit_count = max(ceil(length / alignment), 1)
    segment_count = ceil(unit_count / max_unit_count)
    return ceil(unit_count / segment_count) * alignment


def build_encoder_context(
    groups: Sequence[EncoderGroup],
    segments: list[Segment],
    sample_rate: int,
    mode: Mode,
    tune: Tune,
    threads: int | None,
    overrides: EncoderOverrides | None = None,
) -> EncoderContext:
    """Measure the song's mean power, and select the preset and the symbol model."""
    compute_energy = partial(compute_stem_energy, groups, get_max_block_length(sample_rate))
    energy = sum(map_in_order(compute_energy, segments, threads))
    return EncoderContext(
        groups=groups,
        subbands=get_subbands(sample_rate),
        log2_mean_power=log2(energy / sum(segment.length for segment in segments) + MIN_MEAN_POWER),
        preset=get_preset(mode, tune),
        symbol_model=load_symbol_model(CURRENT_SYMBOL_MODEL),
        overrides=overrides or NO_OVERRIDES,
    )


def encode_groups(
    groups: Sequence[EncoderGroup],
    length: int,
    sample_rate: int,
    budgets: Sequence[int],
    mode: Mode,
    tune: Tune,
    threads: int | None = None,
    progress: Progress | None = None,
    overrides: EncoderOverrides | None = None,
    noise_levels: Sequence[float] = (),
) -> Payload:
    """Encode `length` samples of each group.

    `budgets[i]` is the maximum byte count of the models plus layers 0 to `i`. Wiener mode has one
    budget and no layer. Raises `BudgetError` if the smallest payload exceeds `budgets[0]`.

    With `noise_levels`, one for each layer, the budgets are only upper limits and may be empty.
    """
    segment_length = choose_segment_length(groups, length, sample_rate, overrides)
    segments = split_into_segments(length, segment_length, get_max_block_length(sample_rate))
    report_progress = progress or (lambda fraction: None)
    # BLAS threads would compete with the segment threads, and their count changes BLAS's rounding.
    with threadpool_limits(1):
        context = build_encoder_context(
            groups, segments, sample_rate, mode, tune, threads, overrides
        )
        if noise_levels:
            encoded_segments = encode_at_noise_levels(
                context, segments, noise_levels, budgets, threads, report_progress
            )
        else:
            controller = RateController(context, segments, threads)
            encoded_segments = controller.encode_segments(budgets, report_progress)
    report_progress(1)
    models = tuple(segment.model_data for segment in encoded_segments)
    layers = tuple(zip(*(segment.layer_data for segment in encoded_segments), strict=True))
    return Payload(CURRENT_SYMBOL_MODEL, segment_length, models, layers)
