"""The verification chunk. docs/format-verification.md is the specification."""

from dataclasses import dataclass
from typing import NamedTuple

import construct as c
import numpy as np

from isscodec.bitstream.chunks import Varint, make_corruption_error
from isscodec.bitstream.side_info import VERIFICATION_CHUNK, SideInfo
from isscodec.dsp.arrays import ComplexArray, Float64Array, Int64Array
from isscodec.dsp.energy import power_to_db
from isscodec.fingerprint.checksums import READ_LENGTH
from isscodec.fingerprint.spectra import (
    BAND_EDGES,
    BANDS_PER_STEREO_BAND,
    EPSILON,
    get_frame_length,
    sum_stereo_bands,
)

# Part of the format.
BIN_BITS, LEVEL_BITS, PHASE_BITS = 7, 5, 5
LEVEL_STEP_DB = 1.5
PHASE_STEP = 2 * np.pi / 2**PHASE_BITS
BAND_STEP_DB = 0.25
MAX_BAND_ATTENUATION_DB = 255 * BAND_STEP_DB
STEREO_STEP = 1 / 160
MAX_RICE_BITS = 15
MAX_BLOCK_SHIFT = 16

_FIELD_BITS = (BIN_BITS, LEVEL_BITS, PHASE_BITS)
_CHUNK = c.Struct(
    "checksum" / c.Int32ul,
    "block_shift" / c.Byte,
    "block_checksums" / c.Bytes(lambda this: _count_blocks(this._.length, this.block_shift)),
    "band_attenuations" / c.Bytes(len(BAND_EDGES) - 1),
    "widths" / c.Bytes(len(BANDS_PER_STEREO_BAND)),
    "balances" / c.Array(len(BANDS_PER_STEREO_BAND), c.Int8sl),
    "stems" / c.Array(c.this._.stem_count, c.Struct("probe_code" / Varint, "max_level" / c.Int8sl)),
    "probe_bits" / c.GreedyBytes,
)


class BandSummary(NamedTuple):
    """The long-term spectrum and stereo image of a mix."""

    levels_db: Float64Array
    """Each band's power relative to that of the loudest band."""
    widths: Float64Array
    """Per stereo band: the angle in radians whose tangent is the side's RMS over the mid's."""
    balances: Float64Array
    """Per stereo band: the mid-side cross power over the total power, from -0.5 to 0.5."""


@dataclass(frozen=True)
class StemProbes:
    """The quantised probes of one stem, at most one in a frame, in ascending frame order."""

    frames: Int64Array
    bin_indices: Int64Array
    """Into `PROBE_BINS`."""
    levels: Int64Array
    """In steps of `LEVEL_STEP_DB`. They span less than 2**LEVEL_BITS steps."""
    phases: Int64Array
    """In steps of `PHASE_STEP`."""

    def dequantise_coefficients(self) -> ComplexArray:
        return 10 ** (self.levels * LEVEL_STEP_DB / 20) * np.exp(1j * PHASE_STEP * self.phases)


@dataclass(frozen=True)
class Verification:
    checksum: int
    block_shift: int
    block_checksums: bytes
    """The low byte of each block's CRC-32."""
    bands: BandSummary
    stems: tuple[StemProbes, ...]

    @property
    def block_length(self) -> int:
        return READ_LENGTH << self.block_shift


def summarise_bands(band_powers: Float64Array) -> BandSummary:
    """`band_powers` is `MixSpectra.band_powers`, summed over frames."""
    total_power = band_powers[0] + band_powers[1] + EPSILON
    mid, side, cross = sum_stereo_bands(band_powers)
    return BandSummary(
        np.maximum(power_to_db(total_power / total_power.max()), -MAX_BAND_ATTENUATION_DB),
        np.arctan2(np.sqrt(side), np.sqrt(mid)),
        cross / (mid + side + EPSILON),
    )


def _count_blocks(length: int, block_shift: int) -> int:
    return -(-length // (READ_LENGTH << block_shift))


def _encode_bits(values: Int64Array, bit_count: int) -> Int64Array:
    return (values[:, None] >> np.arange(bit_count)[::-1] & 1).ravel()


def _encode_probes(probes: StemProbes) -> tuple[dict[str, int], Int64Array]:
    """Return the stem's header fields and its bits. Frame gaps are Rice coded."""
    gaps = np.diff(probes.frames, prepend=-1) - 1
    rice_bits = min(range(MAX_RICE_BITS + 1), key=lambda bits: np.sum((gaps >> bits) + bits))
    max_level = int(probes.levels.max()) if gaps.size else 0
    terminators = np.cumsum((gaps >> rice_bits) + 1) - 1
    fields = gaps, probes.bin_indices, max_level - probes.levels, probes.phases
    bits = [*map(_encode_bits, fields, (rice_bits, *_FIELD_BITS)), np.bincount(terminators)]
    probe_code = len(gaps) * (MAX_RICE_BITS + 1) + rice_bits
    return {"probe_code": probe_code, "max_level": max_level}, np.concatenate(bits)


def _quantise(values: Float64Array, step: float) -> list[int]:
    return [round(value / step) for value in values]


def pack_verification(verification: Verification, length: int) -> bytes:
    headers, bits = zip(*map(_encode_probes, verification.stems), strict=True)
    bands = verification.bands
    fields = {
        "checksum": verification.checksum,
        "block_shift": verification.block_shift,
        "block_checksums": verification.block_checksums,
        "band_attenuations": bytes(_quantise(-bands.levels_db, BAND_STEP_DB)),
        "widths": bytes(_quantise(bands.widths, STEREO_STEP)),
        "balances": _quantise(bands.balances, STEREO_STEP),
        "stems": headers,
        "probe_bits": np.packbits(np.concatenate(bits)).tobytes(),
    }
    return _CHUNK.build(fields, length=length, stem_count=len(headers))


class _BitReader:
    """Unpacks only the bits that are asked for, so that surplus bytes cost nothing."""

    def __init__(self, data: bytes) -> None:
        self._data, self._position = np.frombuffer(data, np.uint8), 0

    def _peek_bits(self, bit_count: int) -> np.ndarray:
        first_byte, skipped_count = divmod(self._position, 8)
        data = self._data[first_byte : first_byte + bit_count // 8 + 2]
        return np.unpackbits(data)[skipped_count:][:bit_count]

    def read_integers(self, count: int, bit_count: int) -> Int64Array:
        bits = self._peek_bits(count * bit_count)
        if len(bits) < count * bit_count:
            raise make_corruption_error("its verification chunk is truncated")
        self._position += len(bits)
        return bits.reshape(count, bit_count) @ (1 << np.arange(bit_count)[::-1])

    def read_unary(self, count: int, max_bit_count: int) -> Int64Array:
        terminators = np.flatnonzero(self._peek_bits(max_bit_count))[:count]
        if len(terminators) < count:
            raise make_corruption_error(
                "its verification chunk is truncated, or has a probe past the last frame"
            )
        self._position += int(terminators.max(initial=-1)) + 1
        return np.diff(terminators, prepend=-1) - 1


def _decode_probes(reader: _BitReader, header: c.Container, frame_count: int) -> StemProbes:
    count, rice_bits = divmod(header.probe_code, MAX_RICE_BITS + 1)
    if count > frame_count:
        raise make_corruption_error(
            f"its verification chunk has {count} probes for {frame_count} frames"
        )
    remainders, bin_indices, attenuations, phases = (
        reader.read_integers(count, bit_count) for bit_count in (rice_bits, *_FIELD_BITS)
    )
    gaps = (reader.read_unary(count, frame_count) << rice_bits) + remainders
    frames = np.cumsum(gaps + 1) - 1
    if count and frames[-1] >= frame_count:
        raise make_corruption_error(
            f"its verification chunk has a probe in frame {frames[-1]} of {frame_count}"
        )
    return StemProbes(frames, bin_indices, header.max_level - attenuations, phases)


def parse_verification(side_info: SideInfo) -> Verification | None:
    """Return None if `side_info` has no verification chunk."""
    if not (body := side_info.extensions.get(VERIFICATION_CHUNK)):
        return None
    try:
        fields = _CHUNK.parse(body, length=side_info.length, stem_count=len(side_info.stems))
    except c.ConstructError:
        raise make_corruption_error("its verification chunk is truncated") from None
    if fields.block_shift > MAX_BLOCK_SHIFT:
        raise make_corruption_error(
            f"its block_shift={fields.block_shift} exceeds {MAX_BLOCK_SHIFT}"
        )
    reader = _BitReader(fields.probe_bits)
    frame_count = side_info.length // get_frame_length(side_info.sample_rate)
    return Verification(
        fields.checksum,
        fields.block_shift,
        fields.block_checksums,
        BandSummary(
            np.array(list(fields.band_attenuations)) * -BAND_STEP_DB,
            np.array(list(fields.widths)) * STEREO_STEP,
            np.array(fields.balances) * STEREO_STEP,
        ),
        tuple(_decode_probes(reader, header, frame_count) for header in fields.stems),
    )
