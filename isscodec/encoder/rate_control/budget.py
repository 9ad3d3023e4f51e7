"""Conversion between bitrates, file sizes and payload budgets.

The payload is the coded models and layers. All else in the file is overhead.
"""

import math
from collections.abc import Sequence
from itertools import accumulate

from isscodec.bitstream.container import compute_max_overhead
from isscodec.bitstream.side_info import SideInfo

BYTES_PER_KILOBIT = 125


def compute_max_file_bytes(side_info: SideInfo, bitrate_kbps: float) -> int:
    """Return the largest file size that does not exceed `bitrate_kbps`."""
    return math.floor(bitrate_kbps * BYTES_PER_KILOBIT * side_info.length / side_info.sample_rate)


def _compute_overhead_bytes(side_info: SideInfo, layer_count: int, file_bytes: int) -> int:
    segment_count = -(-side_info.length // side_info.payload.segment_length)
    stored_layer_count = layer_count if side_info.mode == "posterior" else 0
    return compute_max_overhead(side_info, segment_count, stored_layer_count, file_bytes)


def compute_payload_budgets(side_info: SideInfo, max_file_bytes: Sequence[int]) -> list[int]:
    """Return cumulative budgets such that the file, trimmed to layer `i`, fits `max_file_bytes[i]`.

    They never decrease: if two sizes are close, the lower layer gives up the upper one's overhead.
    """
    budgets = [
        file_bytes - _compute_overhead_bytes(side_info, layer_count, file_bytes)
        for layer_count, file_bytes in enumerate(max_file_bytes, 1)
    ]
    return list(accumulate(reversed(budgets), min))[::-1]


def compute_min_file_bytes(side_info: SideInfo, payload_bytes: int, layer_count: int) -> int:
    """Return the smallest file size whose budget, with `layer_count` layers, is `payload_bytes`.

    The overhead grows with the file size, so this is a fixed-point iteration.
    """
    file_bytes = payload_bytes
    while True:
        required_bytes = payload_bytes + _compute_overhead_bytes(side_info, layer_count, file_bytes)
        if file_bytes >= required_bytes:
            return file_bytes
        file_bytes = required_bytes
