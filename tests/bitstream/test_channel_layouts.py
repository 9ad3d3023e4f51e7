from dataclasses import replace

import pytest

from isscodec.bitstream.channel_layouts import (
    compute_layout,
    pack_channel_layouts,
    parse_channel_layouts,
)
from isscodec.bitstream.side_info import LAYOUT_CHUNK, Payload, SideInfo, StemInfo
from isscodec.errors import DamagedError

STEMS = (StemInfo("a", 3, "16"), StemInfo("b", 2, "16"))
SIDE_INFO = SideInfo(44100, 1, 3, STEMS, "wiener", "sdr", b"", b"", Payload(1, 8192, (b"",), ()))


def parse_body(body):
    return parse_channel_layouts(replace(SIDE_INFO, extensions={LAYOUT_CHUNK: body}))


@pytest.mark.parametrize(
    ("layouts", "body", "expected"),
    [
        ([None, 0x7, 0x3], b"", [0x7, 0x7, 0x3]),
        ([0xB, None, None], b"\x0b", [0xB, 0x7, 0x3]),
        ([0, 0x103, None], b"\0\x83\x02", [0, 0x103, 0x3]),
    ],
)
def test_channel_layouts_round_trip_without_trailing_defaults(layouts, body, expected):
    assert pack_channel_layouts(SIDE_INFO, layouts) == body
    assert parse_body(body) == expected


@pytest.mark.parametrize("body", [b"\x03", b"\x83", b"\7\7\3\3", b"\x83\x80\x10", bytes(99)])
def test_parse_channel_layouts_invalid_body_is_rejected(body):
    with pytest.raises(DamagedError):
        parse_body(body)


def test_compute_layout_without_a_mask_is_unspecified_above_stereo():
    assert compute_layout(["FL", "FR", "LFE"]) == 0xB
    assert compute_layout(["FL", "FC", "FR"]) == compute_layout(["NONE"] * 4) == 0
    assert compute_layout(["NONE"] * 2) == 0x3
