"""The header chunk: the song's format, and the compressed names and formats of the stems."""

import construct as c
import zstandard

from isscodec.bitstream.chunks import Varint, make_corruption_error
from isscodec.bitstream.side_info import SEGMENT_UNIT, Payload, SideInfo, StemInfo, encode_name

MAX_METADATA_BYTES = 2**17  # part of the format
COMPRESSION_LEVEL = 19  # Zstandard's highest regular level

# Part of the format. Metadata is too short to compress well without a dictionary.
DICTIONARY = (
    b"\x07Backing\x06Guitar\x04Keys\x05Piano\x05Synth\x04Bass\x05Drums\x05Other\x06Vocals"
    b"\x0daccompaniment\x07backing\x06guitar\x04keys\x0apercussion\x05piano\x07strings\x05synth"
    b"\x04\x04bass\x05drums\x05other\x06vocals\x02\x02\x02\x02\x00\x00\x00\x00"
)

_HEADER = c.Struct(
    "sample_rate" / Varint,
    "length" / Varint,
    "channel_count" / c.Byte,
    "mode" / c.Mapping(c.Byte, {"posterior": 0, "wiener": 1}),
    "tune" / c.Mapping(c.Byte, {"listen": 0, "sdr": 1}),
    "symbol_model" / c.Byte,
    "segment_units" / Varint,
    "metadata" / c.GreedyBytes,
)
_SAMPLE_FORMAT = c.Mapping(c.Byte, {"16": 0, "24": 1, "32": 2, "float": 3})
_METADATA = c.Struct(
    "stem_count" / c.Byte,
    "names" / c.Array(c.this.stem_count, c.Prefixed(Varint, c.GreedyBytes)),
    "channel_counts" / c.Array(c.this.stem_count, c.Byte),
    "sample_formats" / c.Array(c.this.stem_count, _SAMPLE_FORMAT),
    c.Terminated,
)


def _build_dictionary() -> zstandard.ZstdCompressionDict:
    return zstandard.ZstdCompressionDict(DICTIONARY, zstandard.DICT_TYPE_RAWCONTENT)


def _pack_stems(stems: tuple[StemInfo, ...]) -> bytes:
    metadata = {
        "stem_count": len(stems),
        "names": [encode_name(stem.name) for stem in stems],
        "channel_counts": [stem.channel_count for stem in stems],
        "sample_formats": [stem.sample_format for stem in stems],
    }
    frame = zstandard.ZstdCompressor(COMPRESSION_LEVEL, _build_dictionary()).compress(
        _METADATA.build(metadata)
    )
    return frame.removeprefix(zstandard.FRAME_HEADER)


def _parse_stems(compressed: bytes) -> tuple[StemInfo, ...]:
    frame = zstandard.FRAME_HEADER + compressed
    if not 0 < zstandard.frame_content_size(frame) <= MAX_METADATA_BYTES:
        raise make_corruption_error(f"its metadata is not between 1 and {MAX_METADATA_BYTES} bytes")
    decompressor = zstandard.ZstdDecompressor(_build_dictionary())
    metadata = _METADATA.parse(decompressor.decompress(frame, allow_extra_data=False))
    names = (name.decode("utf-8", "surrogateescape") for name in metadata.names)
    return tuple(map(StemInfo, names, metadata.channel_counts, metadata.sample_formats))


def pack_header(side_info: SideInfo) -> bytes:
    return _HEADER.build(
        {
            "sample_rate": side_info.sample_rate,
            "length": side_info.length,
            "channel_count": side_info.channel_count,
            "mode": side_info.mode,
            "tune": side_info.tune,
            "symbol_model": side_info.payload.symbol_model,
            "segment_units": side_info.payload.segment_length // SEGMENT_UNIT,
            "metadata": _pack_stems(side_info.stems),
        }
    )


def parse_header(body: bytes) -> SideInfo:
    """Return a `SideInfo` in which the fields that come from other chunks are empty."""
    try:
        header = _HEADER.parse(body)
        stems = _parse_stems(header.metadata)
    except (c.ConstructError, zstandard.ZstdError):
        raise make_corruption_error("its header cannot be parsed") from None
    return SideInfo(
        sample_rate=header.sample_rate,
        length=header.length,
        channel_count=header.channel_count,
        stems=stems,
        mode=header.mode,
        tune=header.tune,
        mixing=b"",
        fingerprint=b"",
        payload=Payload(header.symbol_model, header.segment_units * SEGMENT_UNIT, (), ()),
    )
