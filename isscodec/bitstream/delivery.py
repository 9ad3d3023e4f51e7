"""The delivery chunk: each stem's own sample rate, length and timecode, and the song's identity."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import construct as c

from isscodec.bitstream.chunks import Varint, make_corruption_error
from isscodec.bitstream.side_info import (
    DELIVERY_CHUNK,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    SideInfo,
)

# Part of the format.
FIELD_NAMES = ("TITLE", "ARTIST", "ISRC")


class StemDelivery(NamedTuple):
    sample_rate: int
    length: int
    time_reference: int | None = None
    """BWF's timecode of the first sample: samples at `sample_rate` since midnight."""


class Delivery(NamedTuple):
    stems: Sequence[StemDelivery]
    fields: Mapping[str, str]
    """The non-empty ones of `FIELD_NAMES`."""


_STEM = c.Struct(
    "sample_rate" / Varint,
    "length" / Varint,
    "has_time_reference" / c.Flag,
    "time_reference" / c.If(c.this.has_time_reference, c.Int64ul),
)
_DELIVERY = c.Struct(
    "fields" / c.Array(len(FIELD_NAMES), c.PascalString(Varint, "utf8")),
    "stems" / c.PrefixedArray(c.Byte, _STEM),
    c.Terminated,
)


def pack_delivery(delivery: Delivery, sample_rate: int, length: int) -> bytes:
    """Return the chunk body; empty if the song's `sample_rate` and `length` say it all."""
    if not delivery.fields and set(delivery.stems) == {StemDelivery(sample_rate, length)}:
        return b""
    stems = [
        stem._asdict() | {"has_time_reference": stem.time_reference is not None}
        for stem in delivery.stems
    ]
    fields = [delivery.fields.get(name, "") for name in FIELD_NAMES]
    return _DELIVERY.build({"fields": fields, "stems": stems})


def parse_delivery(side_info: SideInfo) -> Delivery:
    if not (body := side_info.extensions.get(DELIVERY_CHUNK)):
        default = StemDelivery(side_info.sample_rate, side_info.length)
        return Delivery([default] * len(side_info.stems), {})
    try:
        values = _DELIVERY.parse(body)
    except (c.ConstructError, UnicodeError):
        raise make_corruption_error("its delivery chunk cannot be parsed") from None
    stems = [StemDelivery(*(stem[name] for name in StemDelivery._fields)) for stem in values.stems]
    # Resampling rounds a length, so a stem may outlast the song by less than one of its samples.
    if len(stems) != len(side_info.stems) or not all(
        MIN_SAMPLE_RATE <= stem.sample_rate <= MAX_SAMPLE_RATE
        and 0 < stem.length * side_info.sample_rate <= (side_info.length + 1) * stem.sample_rate
        for stem in stems
    ):
        raise make_corruption_error("its delivery chunk has a value out of range")
    pairs = zip(FIELD_NAMES, values.fields, strict=True)
    return Delivery(stems, {name: value for name, value in pairs if value})
