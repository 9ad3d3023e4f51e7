"""Codes one sample, given its prediction and the scale of the prediction error.

The sample's bucket, whose width is a power of two near a quarter of the scale, is coded with a
mixture of two Student's t distributions. Its index among the bucket's representable values, which
are integers or 32-bit floats, is coded uniformly.
"""

from typing import Any

import numpy as np

from isscodec.coding.lossless.interval_coder import (
    IS_DECODER,
    IntervalCoder,
    code_interval,
    code_uniform,
    peek_frequency,
)
from isscodec.dsp.arrays import Float64Array
from isscodec.runtime.jit import Int, inline_kernel

# Part of the format.
FLOAT_EXPONENT = 32  # floats are coded times 2**32, so that no bucket is narrower than 1
MAX_MAGNITUDE = 2.0**52  # derived: the largest valid float, scaled
BUCKET_COUNT = 512
TOTAL_FREQUENCY = 1 << 24
MIN_FREQUENCY = 2  # derived: rounding can take 1 from it
ESCAPE_FREQUENCY = 256
MODEL_FREQUENCY = TOTAL_FREQUENCY - ESCAPE_FREQUENCY - MIN_FREQUENCY * BUCKET_COUNT
ESCAPE_VALUE_COUNT = 1 << 34  # derived: covers a float's ordinal, and a 32-bit difference
TABLE_STEPS = 16  # for each unit of the scale
TABLE_CENTRE = 64 * TABLE_STEPS
MIXTURE_RATE = 1 / 256  # tuned
MIN_MIXTURE_WEIGHT = 1 / 256

GUESS_SHIFT = 14  # not normative: the decoder's search starts from one of 1024 quantiles
MAX_FLOAT_ORDINAL = 0x49800000  # of 2**20


def _tabulate_distribution(squared_width: float, power: int) -> Float64Array:
    """Tabulate the CDF of the density `(1 + z**2 / squared_width) ** -power`."""
    centres = (np.arange(2 * TABLE_CENTRE) - (TABLE_CENTRE - 0.5)) / TABLE_STEPS
    base, density = 1 / (1 + centres * centres / squared_width), np.ones(len(centres))
    for _ in range(power):
        density = density * base
    cumulative = np.cumsum(np.concatenate([[0], density, [0]]))
    return cumulative / cumulative[-1]


NARROW_CDF = _tabulate_distribution(45.0, 16)
WIDE_CDF = _tabulate_distribution(3.0, 2)
QUANTILES = (
    np.searchsorted(
        0.8 * NARROW_CDF + 0.2 * WIDE_CDF,
        (np.arange(TOTAL_FREQUENCY >> GUESS_SHIFT) + 0.5) / (TOTAL_FREQUENCY >> GUESS_SHIFT),
    )
    - (TABLE_CENTRE + 0.5)
) / TABLE_STEPS


@inline_kernel
def _evaluate_model(
    bucket: Int, origin: float, slope: float, wide_weight: float
) -> tuple[Any, float]:
    """Return the cumulative frequency below `bucket`, and the wide component's part of it."""
    position = min(max(origin + slope * bucket, 0.0), 2.0 * TABLE_CENTRE)
    index = np.uint64(np.int64(position))
    following, fraction = index + np.uint64(1), position - np.int64(position)
    narrow = NARROW_CDF[index] + fraction * (NARROW_CDF[following] - NARROW_CDF[index])
    wide = wide_weight * (WIDE_CDF[index] + fraction * (WIDE_CDF[following] - WIDE_CDF[index]))
    cumulative = (1.0 - wide_weight) * narrow + wide
    return np.int64(cumulative * MODEL_FREQUENCY) + MIN_FREQUENCY * bucket, wide * MODEL_FREQUENCY


@inline_kernel
def _find_ordinal(value: float, is_float: bool) -> Any:
    """Return the rank of the least representable value that is at least `value`. 0 has rank 0."""
    if not is_float:
        return np.int64(value)
    value *= 2.0**-FLOAT_EXPONENT
    nearest = np.float32(value)
    bits = np.int64(np.float32(nearest).view(np.int32))
    return (bits if bits >= 0 else -(bits & 0x7FFFFFFF)) + (1 if nearest < value else 0)


@inline_kernel
def _convert_ordinal(ordinal: int, is_float: bool) -> float:
    if not is_float:
        return min(max(np.float64(ordinal), -MAX_MAGNITUDE), MAX_MAGNITUDE)
    magnitude = np.float64(np.int32(min(abs(ordinal), MAX_FLOAT_ORDINAL)).view(np.float32))
    return (magnitude if ordinal >= 0 else -magnitude) * 2.0**FLOAT_EXPONENT


@inline_kernel
def code_sample(
    coder: IntervalCoder,
    value: float,
    prediction: float,
    scale: float,
    wide_weight: float,
    is_float: bool,
) -> tuple[float, float]:
    """Return the sample, and the updated `wide_weight`. A decoder ignores `value`."""
    min_width = abs(prediction) * 2.0**-23 if is_float else 0.0  # the spacing of floats there
    bound = min(max(scale * 0.25, min_width, 1.0), 2.0**32 if not is_float else MAX_MAGNITUDE)
    width = np.int64(np.float64(bound).view(np.int64) >> 52 << 52).view(np.float64)
    first_bucket = np.floor(prediction / width) - BUCKET_COUNT // 2
    inverse_scale = TABLE_STEPS / scale
    # Each integer stands for the unit interval around it.
    origin = (first_bucket * width - 0.5 - prediction) * inverse_scale + TABLE_CENTRE
    slope = width * inverse_scale
    escape_start = TOTAL_FREQUENCY - ESCAPE_FREQUENCY
    is_decoder, frequency = coder.state[IS_DECODER] != 0, 0
    if is_decoder:
        frequency = peek_frequency(coder, TOTAL_FREQUENCY)
        guess = (prediction + 0.5 + scale * QUANTILES[frequency >> GUESS_SHIFT]) / width
        bucket = np.int64(min(max(guess - first_bucket, 0.0), BUCKET_COUNT - 1.0))
        is_escape = frequency >= escape_start
    else:
        bucket = np.int64(np.floor(value / width) - first_bucket)
        is_escape = not 0 <= bucket < BUCKET_COUNT
    ordinal = _find_ordinal(value, is_float)
    if is_escape:
        code_interval(coder, escape_start, TOTAL_FREQUENCY, TOTAL_FREQUENCY)
        first_ordinal, value_count = -ESCAPE_VALUE_COUNT // 2, ESCAPE_VALUE_COUNT
    else:
        start, wide_start = _evaluate_model(bucket, origin, slope, wide_weight)
        stop, wide_stop = _evaluate_model(bucket + 1, origin, slope, wide_weight)
        while is_decoder and frequency < start and bucket > 0:
            bucket, stop, wide_stop = bucket - 1, start, wide_start
            start, wide_start = _evaluate_model(bucket, origin, slope, wide_weight)
        while is_decoder and frequency >= stop and bucket < BUCKET_COUNT - 1:
            bucket, start, wide_start = bucket + 1, stop, wide_stop
            stop, wide_stop = _evaluate_model(bucket + 1, origin, slope, wide_weight)
        code_interval(coder, start if bucket else 0, stop, TOTAL_FREQUENCY)
        responsibility = min((wide_stop - wide_start) / (stop - start), 1.0)
        wide_weight += MIXTURE_RATE * (responsibility - wide_weight)
        wide_weight = max(wide_weight, MIN_MIXTURE_WEIGHT)
        lower_edge = (first_bucket + bucket) * width
        first_ordinal = _find_ordinal(lower_edge, is_float)
        value_count = _find_ordinal(lower_edge + width, is_float) - first_ordinal
    index = code_uniform(coder, ordinal - first_ordinal, value_count) if value_count > 1 else 0
    return _convert_ordinal(first_ordinal + index, is_float), wide_weight
