"""The syntax of the mixing and studio chunks: signed 16-bit values, deflated."""

import zlib
from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike, NDArray

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.dsp.arrays import Float32Array, Int16Array
from isscodec.model.curves import MAX_LOG2_GAIN, STEPS_PER_LOG2_GAIN, GainCurve, count_knots

MAX_WORDS = 2**24
LOG2_HOP_RANGE = (4, 20)
EXPONENT_RANGE = (-40, 10)
MATRIX_BITS = 14
RAW_DEFLATE = -15


def round_to_int16(values: NDArray[np.floating]) -> Int16Array:
    return np.rint(values).clip(-32767, 32767).astype(np.int16)


def encode_deltas(values: NDArray[np.integer]) -> Int16Array:
    """Differences along the last axis, flattened."""
    return np.diff(values, prepend=0).astype(np.int16).ravel()


def encode_curve(curve: GainCurve | None) -> list[ArrayLike]:
    if curve is None:
        return [[0]]
    return [[curve.step, curve.hop.bit_length() - 1], encode_deltas(curve.gain_indices)]


def encode_matrix(matrix: Float32Array) -> list[ArrayLike]:
    exponent = np.clip(np.frexp(np.abs(matrix).max())[1] - MATRIX_BITS, *EXPONENT_RANGE)
    return [[exponent], round_to_int16(np.ldexp(matrix, -exponent)).ravel()]


def deflate_words(parts: Sequence[ArrayLike]) -> bytes:
    words = np.concatenate([np.asarray(part, np.int16) for part in parts])
    planes = ((words << 1) ^ (words >> 15)).astype("<u2").view(np.uint8).reshape(-1, 2).T
    # Runs are the only useful matches in such data. Each byte plane gets its own Huffman code.
    deflater = zlib.compressobj(9, wbits=RAW_DEFLATE, memLevel=9, strategy=zlib.Z_RLE)
    low = deflater.compress(planes[0].tobytes()) + deflater.flush(zlib.Z_BLOCK)
    return low + deflater.compress(planes[1].tobytes()) + deflater.flush()


class WordReader:
    def __init__(self, body: bytes, chunk_name: str, song_length: int) -> None:
        self._chunk_name, self._song_length = chunk_name, song_length
        inflater = zlib.decompressobj(RAW_DEFLATE)
        try:
            planes = inflater.decompress(body, 2 * MAX_WORDS + 1)
        except zlib.error:
            raise make_corruption_error(f"its {chunk_name} does not inflate") from None
        if not inflater.eof or inflater.unused_data or len(planes) % 2:
            raise make_corruption_error(f"its {chunk_name} inflates to an invalid size")
        low, high = np.frombuffer(planes, np.uint8).reshape(2, -1)
        zigzag_values = high.astype(np.uint16) << 8 | low
        self._words = (zigzag_values >> 1).astype(np.int16) ^ -(low & 1).astype(np.int16)

    def read_words(self, count: int) -> Int16Array:
        if count > len(self._words):
            raise make_corruption_error(f"its {self._chunk_name} is truncated")
        words, self._words = self._words[:count], self._words[count:]
        return words

    def check_range(self, field_name: str, values: ArrayLike, low: int, high: int) -> None:
        for value in (np.min(values), np.max(values)):
            if not low <= value <= high:
                raise make_corruption_error(
                    f"{field_name}={value} in its {self._chunk_name} is outside {low} to {high}"
                )

    def read_number(self, field_name: str, low: int, high: int) -> int:
        value = int(self.read_words(1)[0])
        self.check_range(field_name, value, low, high)
        return value

    def read_deltas(self, *shape: int) -> Int16Array:
        return self.read_words(int(np.prod(shape))).reshape(shape).cumsum(-1, dtype=np.int16)

    def read_curve(self, max_log2_gain: int = MAX_LOG2_GAIN) -> GainCurve | None:
        step = self.read_number("gain_step", 0, STEPS_PER_LOG2_GAIN)
        if not step:
            return None
        hop = 1 << self.read_number("knot_spacing", *LOG2_HOP_RANGE)
        indices = self.read_deltas(count_knots(self._song_length, hop))
        limit = max_log2_gain * STEPS_PER_LOG2_GAIN // step
        self.check_range("gain_index", indices, -limit, limit)
        return GainCurve(hop, step, indices)

    def read_matrix(self, row_count: int, column_count: int) -> Float32Array:
        exponent = self.read_number("exponent", *EXPONENT_RANGE)
        words = self.read_words(row_count * column_count).reshape(row_count, column_count)
        return np.ldexp(words, exponent, dtype="f")

    def check_end(self) -> None:
        if len(self._words):
            raise make_corruption_error(
                f"its {self._chunk_name} has {len(self._words)} values after its end"
            )
