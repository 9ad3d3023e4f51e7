"""A carry-less binary range coder. `code_bit` both encodes and decodes, so the two cannot diverge.

A logit is `32 * log2(p / (1 - p))`, where p is the probability of a 1. Probabilities are Q16.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Int64Array
from isscodec.runtime.jit import inline_kernel, no_alloc_kernel

# Indices into `RangeCoder.state`: the interval's inclusive bounds, the decoder's code value, the
# count of bytes shifted out, and the direction.
LOW, HIGH, CODE, POSITION, IS_DECODER = range(5)
REGISTER_BYTES = 6  # of LOW, HIGH and CODE
REGISTER_MASK = (1 << 8 * REGISTER_BYTES) - 1
TOP_BYTE_SHIFT = 8 * REGISTER_BYTES - 8
PROBABILITY_BITS = 16
Q16_ONE = 1 << PROBABILITY_BITS
MAX_LOGIT = 480  # a probability of about 1 - 2**-15


def _build_probability_table() -> Int64Array:
    """Tabulate `Q16_ONE / (1 + 2**(-logit / 32))` with correctly rounded IEEE 754 operations."""
    ratio = np.sqrt(np.sqrt(np.sqrt(np.sqrt(np.sqrt(2.0)))))
    powers = np.cumprod(np.full(MAX_LOGIT, ratio))
    below_half = np.floor(Q16_ONE / (1 + powers) + 0.5).astype(np.int64)
    return np.concatenate([below_half[::-1], [Q16_ONE // 2], Q16_ONE - below_half])


PROBABILITIES = _build_probability_table()  # indexed by logit + MAX_LOGIT
CODE_LENGTHS = (PROBABILITY_BITS - np.log2(PROBABILITIES)).astype(np.float32)  # not normative


class RangeCoder(NamedTuple):
    state: Int64Array
    data: NDArray[np.uint8]


def create_encoder(capacity_bytes: int) -> RangeCoder:
    buffer = np.empty(capacity_bytes + REGISTER_BYTES, np.uint8)
    return RangeCoder(np.array([0, REGISTER_MASK, 0, 0, False]), buffer)


def create_decoder(data: bytes) -> RangeCoder:
    code = int.from_bytes(data[:REGISTER_BYTES].ljust(REGISTER_BYTES, b"\0"))
    buffer = np.frombuffer(data, np.uint8).copy()
    return RangeCoder(np.array([0, REGISTER_MASK, code, 0, True]), buffer)


def finish_encoding(coder: RangeCoder) -> bytes:
    """Flush `coder` and return its bytes, without trailing zeros: a decoder pads with zeros."""
    low, _, _, position, _ = coder.state.tolist()
    if position >= len(coder.data):
        raise OverflowError(
            f"the range coder needs {position + 1} bytes, but its buffer has {len(coder.data)}"
        )
    coder.data[position] = -(-low >> TOP_BYTE_SHIFT)
    return coder.data[: position + 1].tobytes().rstrip(b"\0")


@inline_kernel
def _get_table_index(logit: int) -> np.uint64:
    return np.uint64(min(max(logit, -MAX_LOGIT), MAX_LOGIT) + MAX_LOGIT)


@inline_kernel
def get_probability(logit: int) -> int:
    """Return the Q16 probability of a 1."""
    return PROBABILITIES[_get_table_index(logit)]


@inline_kernel
def get_code_length(logit: int) -> np.float32:
    """Return the code length of a 1, in bits. That of a 0 is `get_code_length(-logit)`."""
    return CODE_LENGTHS[_get_table_index(logit)]


@inline_kernel
def code_bit(coder: RangeCoder, logit: int, bit: bool) -> bool:
    """Code one binary symbol and return it. An encoder writes `bit`; a decoder ignores it."""
    state, data = coder
    low, high = state[LOW], state[HIGH]
    split = low + ((high - low) >> PROBABILITY_BITS) * (Q16_ONE - get_probability(logit))
    if state[IS_DECODER]:
        bit = state[CODE] > split
    low, high = (split + 1, high) if bit else (low, split)
    while (low ^ high) >> TOP_BYTE_SHIFT == 0:
        position = state[POSITION]
        if state[IS_DECODER]:
            read_position = position + REGISTER_BYTES
            byte = np.int64(data[read_position]) if read_position < len(data) else 0
            state[CODE] = (state[CODE] << 8 & REGISTER_MASK) | byte
        elif position < len(data):
            data[position] = low >> TOP_BYTE_SHIFT
        state[POSITION] = position + 1
        low, high = low << 8 & REGISTER_MASK, (high << 8 & REGISTER_MASK) | 255
    state[LOW], state[HIGH] = low, high
    return bit


@inline_kernel
def code_bypass_bits(coder: RangeCoder, bit_count: int, value: int) -> int:
    """Code the low `bit_count` bits of `value` with probability 1/2, most significant first."""
    result = 0
    for shift in range(bit_count - 1, -1, -1):
        result = 2 * result + code_bit(coder, 0, value >> shift & 1 == 1)
    return result


@no_alloc_kernel
def code_unsigned(coder: RangeCoder, bit_count: int, value: int) -> int:
    """Run `code_bypass_bits` from Python."""
    return code_bypass_bits(coder, bit_count, value)
