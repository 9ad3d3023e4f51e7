"""A range coder for symbols with many values, which costs one division a symbol.

The binary coder in `coding/range_coder.py` would need about ten steps for each sample.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Int64Array
from isscodec.runtime.jit import inline_kernel

# Indices into `IntervalCoder.state`. In a decoder, LOW is the code value minus the lower bound.
LOW, RANGE, POSITION, IS_DECODER = range(4)
REGISTER_BYTES = 7
REGISTER_LIMIT = 1 << 8 * REGISTER_BYTES
TOP_BYTE_SHIFT = 8 * REGISTER_BYTES - 8
MIN_RANGE = 1 << TOP_BYTE_SHIFT


class IntervalCoder(NamedTuple):
    state: Int64Array
    data: NDArray[np.uint8]


def create_encoder(capacity_bytes: int) -> IntervalCoder:
    buffer = np.zeros(capacity_bytes + REGISTER_BYTES, np.uint8)
    return IntervalCoder(np.array([0, REGISTER_LIMIT, 0, False]), buffer)


def create_decoder(data: bytes) -> IntervalCoder:
    code = int.from_bytes(data[:REGISTER_BYTES].ljust(REGISTER_BYTES, b"\0"))
    buffer = np.frombuffer(data, np.uint8).copy()
    return IntervalCoder(np.array([code, REGISTER_LIMIT, REGISTER_BYTES, True]), buffer)


def finish_encoding(coder: IntervalCoder) -> bytes:
    """Return the coded bytes, without trailing zeros: a decoder pads with zeros."""
    low, _, position, _ = coder.state.tolist()
    value = (int.from_bytes(coder.data[:position].tobytes()) << 8) - (-low >> TOP_BYTE_SHIFT)
    return value.to_bytes(position + 1).rstrip(b"\0")


@inline_kernel
def peek_frequency(coder: IntervalCoder, total: int) -> int:
    """Return a cumulative frequency within the interval of the decoder's next symbol."""
    return min(coder.state[LOW] // (coder.state[RANGE] // total), total - 1)


@inline_kernel
def code_interval(coder: IntervalCoder, start: int, stop: int, total: int) -> None:
    """Encode, or consume, the symbol with the cumulative frequencies `start..stop` of `total`."""
    state, data = coder
    unit = state[RANGE] // total
    width, position = unit * (stop - start), state[POSITION]
    if state[IS_DECODER]:
        low = min(state[LOW] - unit * start, width - 1)  # only corrupt data reaches the bound
        while width < MIN_RANGE:
            low = low << 8 | (np.int64(data[position]) if position < len(data) else 0)
            width, position = width << 8, position + 1
    else:
        low = state[LOW] + unit * start
        if low >= REGISTER_LIMIT:
            low, index = low - REGISTER_LIMIT, position - 1
            while data[index] == 255:
                data[index] = 0
                index -= 1
            data[index] += 1
        while width < MIN_RANGE:
            data[position] = low >> TOP_BYTE_SHIFT
            low, width, position = (low & MIN_RANGE - 1) << 8, width << 8, position + 1
    state[LOW], state[RANGE], state[POSITION] = low, width, position


@inline_kernel
def code_uniform(coder: IntervalCoder, value: int, total: int) -> int:
    """Code `value` in `0..total`, where `total` is at most 2**40. A decoder ignores `value`."""
    if coder.state[IS_DECODER]:
        value = peek_frequency(coder, total)
    code_interval(coder, value, value + 1, total)
    return value
