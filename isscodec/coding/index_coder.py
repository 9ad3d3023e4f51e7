"""The binarisation of quantiser indices, and the state machine of trellis-coded quantisation.

There are two scalar quantisers. Quantiser 0 reconstructs at 0, ±2, ±4, ... steps, and quantiser 1
at 0, ±1, ±3, ... steps. The lowest bit of the state selects the quantiser, and the parity of each
index drives the state transition.
"""

from typing import Any

import numpy as np

from isscodec.coding.range_coder import RangeCoder, code_bit, code_bypass_bits, get_code_length
from isscodec.dsp.arrays import Int32Array
from isscodec.runtime.jit import Int, inline_kernel

STATE_COUNT = 64
INITIAL_STATE: Any = np.int64(0)  # not a literal, for which numba would compile each callee again
FEEDBACK_TAPS, FEEDFORWARD_TAPS = 0o103 >> 1, 0o24 >> 1  # Ungerboeck's 64-state code

# The symbol network's outputs are Q8 base-2 logits. Outputs 0 to 3 are for the first two unary
# symbols, by quantiser; output 4 is for the sign; the others are for the later unary symbols.
OUTPUT_COUNT = 16
SIGN_OUTPUT = 4
LOGIT_SHIFT = 3  # from Q8 to the range coder's logits

CLASS_STARTS = np.array([0, 1, 2, 3, 4, 6, 8, 12, *2 ** np.arange(4, 32)])
"""The lowest magnitude in each magnitude class."""
CLASS_BITS = np.array([int(width).bit_length() - 1 for width in np.diff(CLASS_STARTS)])
"""The count of bypass bits that select a magnitude within each class."""


@inline_kernel
def advance_state(state: int, parity: int) -> int:
    return (state >> 1) ^ (state & 1) * FEEDBACK_TAPS ^ parity * FEEDFORWARD_TAPS


@inline_kernel
def dequantise_magnitude(magnitude: int, quantiser: int) -> int:
    """Return the reconstruction value, in steps, of the non-negative index `magnitude`."""
    return max(2 * magnitude - quantiser, 0)


@inline_kernel
def dequantise_index(index: int, quantiser: int) -> int:
    """Return the reconstruction value of `index`, in steps."""
    return dequantise_magnitude(abs(index), quantiser) * np.sign(index)


@inline_kernel
def _get_unary_logit(outputs: Int32Array, magnitude_class: int, quantiser: int) -> int:
    """Return the logit that a magnitude's class exceeds `magnitude_class`, if it is not lower."""
    if magnitude_class < 2:
        output = 2 * magnitude_class + quantiser
    else:
        output = min(magnitude_class + 3, OUTPUT_COUNT - 1)
    return outputs[np.uint64(output)] >> LOGIT_SHIFT


@inline_kernel
def code_index(coder: RangeCoder, outputs: Int32Array, quantiser: int, index: Int) -> int:
    """Code the magnitude class of `index` in unary, its offset within the class, and its sign.

    `outputs` are those of the symbol network. A decoder ignores `index`.
    """
    magnitude, magnitude_class = np.abs(index), 0
    while magnitude_class < len(CLASS_BITS) - 1 and code_bit(
        coder,
        _get_unary_logit(outputs, magnitude_class, quantiser),
        magnitude >= CLASS_STARTS[magnitude_class + 1],
    ):
        magnitude_class += 1
    if magnitude_class == 0:
        return 0
    class_start = CLASS_STARTS[magnitude_class]
    offset = code_bypass_bits(coder, CLASS_BITS[magnitude_class], magnitude - class_start)
    is_negative = code_bit(coder, outputs[SIGN_OUTPUT] >> LOGIT_SHIFT, bool(index < 0))
    return -(class_start + offset) if is_negative else class_start + offset


@inline_kernel
def estimate_index_bits(
    outputs: Int32Array, quantiser: int, magnitude: int, is_negative: bool
) -> np.float32:
    """Return the code length, in bits, of an index under `code_index`. It is not normative."""
    if magnitude == 0:
        return get_code_length(-_get_unary_logit(outputs, 0, quantiser))
    sign_logit = outputs[SIGN_OUTPUT] >> LOGIT_SHIFT
    bits, magnitude_class = get_code_length(sign_logit if is_negative else -sign_logit), 0
    while magnitude >= CLASS_STARTS[magnitude_class + 1]:
        bits += get_code_length(_get_unary_logit(outputs, magnitude_class, quantiser))
        magnitude_class += 1
    bits += get_code_length(-_get_unary_logit(outputs, magnitude_class, quantiser))
    return bits + np.float32(CLASS_BITS[magnitude_class])
