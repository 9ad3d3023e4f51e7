"""The suppression chunk: the encoder's estimate of how cleanly each stem can be muted."""

import math
from dataclasses import dataclass

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.bitstream.side_info import SUPPRESSION_CHUNK, SideInfo

MIN_USEFUL_SUPPRESSION_DB = 6
"""Below this suppression, a muted stem is still prominent."""

# Part of the format.
STEPS_PER_DB = 2
OFFSET_DB = 20
NO_ESTIMATE, EXACT = 0, 255
FLAG_BIT = 0x80  # the top bit of a byte whose other seven bits hold an integer


@dataclass(frozen=True)
class StemSuppression:
    suppression_db: float | None
    """The stem's energy in the mix over the error energy of muting it. None if the former is 0."""
    level_db: float = 0
    """The stem's energy in the mix, relative to the loudest stem's."""
    is_model_limited: bool = False
    """Whether the mixing model keeps it below `MIN_USEFUL_SUPPRESSION_DB` at any bitrate."""


@dataclass(frozen=True)
class SuppressionReport:
    stems: tuple[StemSuppression, ...]
    layer_count: int
    """The number of layers that were decoded for the estimates."""
    is_as_mixed: bool
    """Whether the coded stems are the contributions to the mix instead of the input stems."""


def _quantise_suppression(suppression_db: float | None) -> int:
    if suppression_db is None:
        return NO_ESTIMATE
    if suppression_db == math.inf:
        return EXACT
    return round(min(max((suppression_db + OFFSET_DB) * STEPS_PER_DB, 1), EXACT - 1))


def pack_suppression(report: SuppressionReport) -> bytes:
    """Return the chunk body. Its size depends only on the stem count, so it can be reserved."""
    values = [report.layer_count | FLAG_BIT * report.is_as_mixed]
    for stem in report.stems:
        attenuation = round(min(-stem.level_db, FLAG_BIT - 1))
        values.append(_quantise_suppression(stem.suppression_db))
        values.append(attenuation | FLAG_BIT * stem.is_model_limited)
    return bytes(values)


def parse_suppression(side_info: SideInfo) -> SuppressionReport | None:
    if (body := side_info.extensions.get(SUPPRESSION_CHUNK)) is None:
        return None
    if len(body) != (expected_size := 1 + 2 * len(side_info.stems)):
        raise make_corruption_error(
            f"its suppression chunk has {len(body)} bytes, expected {expected_size}"
        )
    special_values = {NO_ESTIMATE: None, EXACT: math.inf}
    stems = tuple(
        StemSuppression(
            special_values.get(index, index / STEPS_PER_DB - OFFSET_DB),
            -(attenuation % FLAG_BIT),
            attenuation >= FLAG_BIT,
        )
        for index, attenuation in zip(body[1::2], body[2::2], strict=True)
    )
    return SuppressionReport(stems, body[0] % FLAG_BIT, body[0] >= FLAG_BIT)
