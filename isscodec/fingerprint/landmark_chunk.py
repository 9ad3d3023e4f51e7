"""The syntax of the fingerprint chunk. docs/format.md is the specification."""

from itertools import accumulate, pairwise

import construct as c
import numpy as np

from isscodec.bitstream.chunks import Varint, make_corruption_error
from isscodec.fingerprint.landmarks import Fingerprint, Landmark

# Part of the format.
POWER_STEP_DB, MIN_POWER_DB = 1 / 200, -120
FRACTIONAL_OFFSET_STEP = 1 / 128
CREST_FACTOR_BITS, LANDMARK_POWER_BITS, MAX_GAP_BITS = 4, 6, 32
CREST_FACTOR_STEP, MAX_CREST_FACTOR = 0.5, 7.5
MIN_LANDMARK_DB, MAX_LANDMARK_DB = -48, 15
BASE_LANDMARK_LIMIT, MAX_LANDMARKS_PER_SECOND = 64, 4

_CHUNK = c.Struct(
    "power_index" / c.Int16ul,
    "side_to_mid_db" / c.Int8sl,
    "fractional_offset_index" / c.Int8sl,
    "bit_fields" / c.BitStruct("is_antiphase" / c.Flag, "gap_bits" / c.BitsInteger(7)),
    "silent_tail_length" / Varint,
    "landmark_count" / Varint,
    "landmarks" / c.GreedyBytes,
)


def _get_field_bits(gap_bits: int) -> tuple[int, ...]:
    """Each landmark has a position gap, a crest factor, a power and a correlation sign."""
    return gap_bits, CREST_FACTOR_BITS, LANDMARK_POWER_BITS, 1


def _build_landmark_syntax(landmark_count: int, gap_bits: int) -> c.Construct:
    fields = map(c.BitsInteger, _get_field_bits(gap_bits))
    return c.Bitwise(c.Aligned(8, c.Array(landmark_count, c.Sequence(*fields))))


def _parse_rows(data: bytes, row_count: int, gap_bits: int) -> list[tuple[int, ...]]:
    """Parse `_build_landmark_syntax` with numpy: construct is too slow to search a library."""
    field_bits = _get_field_bits(gap_bits)
    bit_count = row_count * sum(field_bits)
    if 8 * len(data) < bit_count:
        raise c.StreamError("the landmarks are truncated")
    bits = np.unpackbits(np.frombuffer(data, np.uint8), count=bit_count).reshape(row_count, -1)
    weights = np.array([1 << shift for width in field_bits for shift in range(width)[::-1]])
    return np.add.reduceat(bits * weights, [0, *accumulate(field_bits[:-1])], axis=1).tolist()


def _quantise(value: float, step: float, min_index: int, max_index: int) -> int:
    return min(max(round(value / step), min_index), max_index)


def pack_fingerprint(fingerprint: Fingerprint) -> bytes:
    landmarks = fingerprint.landmarks
    gaps = [b - a for a, b in pairwise([0, *(landmark.position for landmark in landmarks)])]
    gap_bits = max(max(gaps).bit_length(), 1)
    rows = [
        (
            gap,
            _quantise(landmark.crest_factor, CREST_FACTOR_STEP, 0, 2**CREST_FACTOR_BITS - 1),
            _quantise(landmark.power_db - MIN_LANDMARK_DB, 1, 0, 2**LANDMARK_POWER_BITS - 1),
            int(landmark.has_positive_correlation),
        )
        for gap, landmark in zip(gaps, landmarks, strict=True)
    ]
    power_index = _quantise(fingerprint.power_db - MIN_POWER_DB, POWER_STEP_DB, 0, 2**16 - 1)
    offset_index = _quantise(fingerprint.fractional_offset, FRACTIONAL_OFFSET_STEP, -128, 127)
    return _CHUNK.build(
        {
            "power_index": power_index,
            "side_to_mid_db": _quantise(fingerprint.side_to_mid_db, 1, -128, 127),
            "fractional_offset_index": offset_index,
            "bit_fields": {"is_antiphase": fingerprint.is_antiphase, "gap_bits": gap_bits},
            "silent_tail_length": fingerprint.silent_tail_length,
            "landmark_count": len(rows),
            "landmarks": _build_landmark_syntax(len(rows), gap_bits).build(rows),
        }
    )


def parse_fingerprint(
    body: bytes, length: int, sample_rate: int, landmark_limit: int | None = None
) -> Fingerprint:
    """Parse the chunk `body` of a song of `length` samples, up to `landmark_limit` landmarks."""
    max_landmark_count = BASE_LANDMARK_LIMIT + MAX_LANDMARKS_PER_SECOND * length // sample_rate
    try:
        fields = _CHUNK.parse(body)
        landmark_count, gap_bits = fields.landmark_count, fields.bit_fields.gap_bits
        for name, value, maximum in (
            ("landmark_count", landmark_count, max_landmark_count),
            ("gap_bits", gap_bits, MAX_GAP_BITS),
        ):
            if not 1 <= value <= maximum:
                raise make_corruption_error(
                    f"{name}={value} in its fingerprint is outside 1 to {maximum}"
                )
        row_count = min(landmark_count, landmark_limit or landmark_count)
        rows = _parse_rows(fields.landmarks, row_count, gap_bits)
    except c.ConstructError:
        raise make_corruption_error("its fingerprint cannot be parsed") from None
    positions = accumulate(row[0] for row in rows)
    landmarks = tuple(
        Landmark(
            position, crest_index * CREST_FACTOR_STEP, power_index + MIN_LANDMARK_DB, bool(sign)
        )
        for position, (_, crest_index, power_index, sign) in zip(positions, rows, strict=True)
    )
    if max(landmarks[-1].position, fields.silent_tail_length) >= length:
        raise make_corruption_error(f"its fingerprint exceeds the song's {length} samples")
    return Fingerprint(
        power_db=MIN_POWER_DB + fields.power_index * POWER_STEP_DB,
        side_to_mid_db=fields.side_to_mid_db,
        fractional_offset=fields.fractional_offset_index * FRACTIONAL_OFFSET_STEP,
        is_antiphase=fields.bit_fields.is_antiphase,
        silent_tail_length=fields.silent_tail_length,
        landmarks=landmarks,
    )
