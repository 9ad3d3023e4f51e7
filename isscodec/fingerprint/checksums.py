"""CRC-32 checksums of a mix's samples: one of the whole, and one byte for each block."""

import zlib
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal

READ_LENGTH = 2**16  # part of the format; one read fits the processor's cache


class BlockChecksum(NamedTuple):
    crc: int
    """The CRC-32 of the block alone."""
    minimum: float
    maximum: float


def compute_block_checksum(mix: Signal, start: int, stop: int) -> BlockChecksum:
    """Checksum samples `start..stop`, in reads of `READ_LENGTH`, channel after channel in each."""
    crc, minimum, maximum = 0, np.inf, -np.inf
    for span in split_range(start, stop, READ_LENGTH):
        # Adding 0 turns -0.0, which integer formats cannot store, into 0.0.
        samples = np.add(mix.read(*span), np.float32(0), order="C").astype("<f4", copy=False)
        crc = zlib.crc32(samples.data, crc)
        minimum, maximum = min(minimum, samples.min()), max(maximum, samples.max())
    return BlockChecksum(crc, float(minimum), float(maximum))


def compute_block_checksums(mix: Signal, block_length: int) -> Iterator[BlockChecksum]:
    return (compute_block_checksum(mix, *span) for span in split_range(0, mix.length, block_length))


def combine_checksums(checksums: list[BlockChecksum]) -> int:
    """Return the checksum of the whole mix: the CRC-32 of its blocks' CRC-32s."""
    return zlib.crc32(np.array([checksum.crc for checksum in checksums], "<u4").tobytes())
