"""The layout chunk: the speaker assignments of the mix and the stems.

A channel layout is a WAVE_FORMAT_EXTENSIBLE speaker mask. Channels are in ascending bit order.
"""

from collections.abc import Sequence

import construct as c

from isscodec.bitstream.chunks import MAX_VARINT_BYTES, Varint, make_corruption_error
from isscodec.bitstream.side_info import LAYOUT_CHUNK, SideInfo

SPEAKER_NAMES = (
    *("FL", "FR", "FC", "LFE", "BL", "BR", "FLC", "FRC", "BC", "SL", "SR"),
    *("TC", "TFL", "TFC", "TFR", "TBL", "TBC", "TBR"),
)
"""By bit index, as FFmpeg abbreviates them."""
UNSPECIFIED_LAYOUT = 0
DEFAULT_LAYOUTS = {1: 0x4, 2: 0x3, 3: 0x7, 4: 0x33, 5: 0x37, 6: 0x3F, 7: 0x70F, 8: 0x63F}
"""By channel count: mono, stereo, 3.0, quad, 5.0, 5.1, 6.1 and 7.1."""


def get_speaker_names(layout: int) -> list[str]:
    return [name for bit, name in enumerate(SPEAKER_NAMES) if layout >> bit & 1]


def compute_layout(speaker_names: Sequence[str]) -> int:
    """Return the mask of `speaker_names`. If there is none, mono and stereo get their default."""
    layout = sum(1 << bit for bit, name in enumerate(SPEAKER_NAMES) if name in speaker_names)
    if get_speaker_names(layout) == list(speaker_names):
        return layout
    return DEFAULT_LAYOUTS[len(speaker_names)] if len(speaker_names) <= 2 else UNSPECIFIED_LAYOUT


def _get_channel_counts(side_info: SideInfo) -> list[int]:
    return [side_info.channel_count, *(stem.channel_count for stem in side_info.stems)]


def pack_channel_layouts(side_info: SideInfo, layouts: Sequence[int | None]) -> bytes:
    """Return the chunk body for `layouts`: the mix's, then each stem's; None is the default.

    Trailing defaults are omitted, so the body is empty if every layout is the default.
    """
    defaults = [DEFAULT_LAYOUTS[count] for count in _get_channel_counts(side_info)]
    masks = [
        default if layout is None else layout
        for layout, default in zip(layouts, defaults, strict=True)
    ]
    while masks and masks[-1] == defaults[len(masks) - 1]:
        masks.pop()
    return b"".join(map(Varint.build, masks))


def parse_channel_layouts(side_info: SideInfo) -> list[int]:
    """Return the layout of the mix, then that of each stem."""
    body = side_info.extensions.get(LAYOUT_CHUNK, b"")
    channel_counts = _get_channel_counts(side_info)
    syntax = c.Sequence(c.GreedyRange(Varint), c.Terminated)
    try:
        layouts = list(syntax.parse(body[: MAX_VARINT_BYTES * len(channel_counts) + 1])[0])
    except c.ConstructError:
        raise make_corruption_error("its layout chunk is not a sequence of varints") from None
    if len(layouts) > len(channel_counts):
        raise make_corruption_error(f"its layout chunk has more than {len(channel_counts)} layouts")
    for layout, count in zip(layouts, channel_counts, strict=False):
        if layout >> len(SPEAKER_NAMES) or layout.bit_count() not in (0, count):
            raise make_corruption_error(
                f"its channel layout {layout:#x} is invalid for {count} channels"
            )
    return layouts + [DEFAULT_LAYOUTS[count] for count in channel_counts[len(layouts) :]]
