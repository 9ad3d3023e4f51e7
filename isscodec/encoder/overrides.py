"""Fixed values for decisions that the encoder normally makes, for test vectors and tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from isscodec.coding.subbands import SPLIT_DEPTH_COUNT
from isscodec.dsp.arrays import Int64Array
from isscodec.errors import UsageError


@dataclass(frozen=True)
class EncoderOverrides:
    """The mappings are keyed by subband index, 0 being the highest subband.

    They apply to every segment and group. The encoder decides whatever is left out.
    """

    segment_length: int | None = None
    """In samples."""
    source_orders: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """The indices of the sources to model, in cascade order; may be empty."""
    split_depths: Mapping[int, Sequence[int]] = field(default_factory=dict)
    """Of each block of a segment. A subband without a cascade stage has no tiling to override."""

    def get_segment_length(self, alignment: int, max_length: int) -> int | None:
        length = self.segment_length
        if length is not None and (length % alignment or not 0 < length <= max_length):
            raise UsageError(
                f"segment_length={length} must be a multiple of {alignment} "
                f"from {alignment} to {max_length}"
            )
        return length

    def get_source_order(self, subband_index: int, source_count: int) -> Int64Array | None:
        if (indices := self.source_orders.get(subband_index)) is None:
            return None
        if len(set(indices) & set(range(source_count))) != len(indices):
            raise UsageError(
                f"source_orders[{subband_index}]={list(indices)} must hold distinct indices "
                f"from 0 to {source_count - 1}"
            )
        return np.array(indices, np.int64)

    def get_split_depths(self, subband_index: int, longest_block_count: int) -> Int64Array | None:
        if (values := self.split_depths.get(subband_index)) is None:
            return None
        depths = np.array(values, np.int64)
        lengths = 0.5**depths  # in longest blocks
        if (
            not np.isin(depths, range(SPLIT_DEPTH_COUNT)).all()
            or lengths.sum() != longest_block_count
            or (np.cumsum(lengths) % lengths).any()
        ):
            raise UsageError(
                f"split_depths[{subband_index}]={depths.tolist()} must be the leaves of "
                f"{longest_block_count} binary trees, with depths from 0 to {SPLIT_DEPTH_COUNT - 1}"
            )
        return depths


NO_OVERRIDES = EncoderOverrides()
