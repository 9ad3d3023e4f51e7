import numpy as np
import pytest

from isscodec.dsp.segments import split_into_segments
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.groups import build_encoder_context
from isscodec.encoder.presets import SourceRole
from isscodec.encoder.rate_control.controller import (
    SIZE_TOLERANCE,
    BudgetError,
    RateController,
    plan_batches,
)
from isscodec.encoder.segment import EncoderGroup

SEGMENT_LENGTH = 8192


def encode_noise_segments(amplitudes, budgets):
    """Encode two mono white noises, with one segment for each of `amplitudes`."""
    envelope = np.repeat(np.float32(amplitudes), SEGMENT_LENGTH)
    sources = envelope * np.random.default_rng(0).standard_normal((2, 1, len(envelope)), np.float32)
    mix = ArraySignal(sources.sum(0))
    group = EncoderGroup([*map(ArraySignal, sources)], mix, [0, 0], [SourceRole.STEM] * 2)
    segments = split_into_segments(len(envelope), SEGMENT_LENGTH, 2048)
    context = build_encoder_context([group], segments, 8000, "posterior", "sdr", 1)
    encoded = RateController(context, segments, 1).encode_segments(budgets, lambda fraction: None)
    return np.array([segment.cumulative_bytes for segment in encoded])


def test_plan_batches_eleven_segments_gives_terciles_first_and_largest_last():
    assert plan_batches(list(range(11))) == [[6, 2], [7, 4, 1, 0], [8, 5, 3], [9, 10]]


def test_plan_batches_any_count_gives_partition():
    for count in range(1, 40):
        batches = plan_batches(list(range(count)))
        assert all(batches) and sorted(np.concatenate(batches)) == list(range(count))


def test_encode_segments_budgets_are_filled_by_reverse_water_filling():
    """At a common noise level, twice the amplitude costs one more bit per sample."""
    amplitudes, budgets = np.array([1, 4, 2, 1, 4, 2]), np.array([20000, 32000])
    byte_counts = encode_noise_segments(amplitudes, budgets)
    total_bytes = byte_counts.sum(0)
    assert (total_bytes <= budgets).all() and (total_bytes >= (1 - SIZE_TOLERANCE) * budgets).all()
    slopes, _ = np.polyfit(np.log2(amplitudes), 8 * byte_counts / SEGMENT_LENGTH, 1)
    # Equal sizes would give 0. The largest segments also absorb the prediction error.
    assert slopes == pytest.approx([1, 1], abs=0.35)


def test_encode_segments_budget_too_small_reports_sufficient_size():
    with pytest.raises(BudgetError) as raised:
        encode_noise_segments([1, 1, 1], [2])
    required_bytes = raised.value.required_bytes
    assert encode_noise_segments([1, 1, 1], [required_bytes]).sum() <= required_bytes
