"""The syntax of the lossless layer's two chunk types, as in docs/format-lossless.md."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, fields
from enum import IntEnum
from typing import Any, TypeVar

import construct as c
import zstandard

from isscodec.bitstream.chunks import Varint, make_corruption_error, make_version_error
from isscodec.bitstream.side_info import (
    MAX_CHANNELS,
    MAX_LENGTH,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    SampleFormat,
    SideInfo,
    encode_name,
)
from isscodec.errors import InputError

# Part of the format.
METHOD = 1
DIGEST_BYTES = 16  # of SHA-256
MAX_HEADER_BYTES = 2**27
MAX_TRACKS = 1024
MAX_SEGMENT_LENGTH = 2**19
MAX_SEGMENT_SAMPLES = 2**23  # over all channels of all tracks: this bounds a decoder's memory
MAX_TAPS = 64
MIN_EXPONENT, MAX_EXPONENT = -32, 63

COMPRESSION_LEVEL = 9

Record = TypeVar("Record")


class ChannelMode(IntEnum):
    CODED = 0
    SILENT = 1
    DUPLICATE = 2
    """Equal to the previous channel."""
    REMAINDER = 3
    """Equal to its channel of the mix minus the tracks before it."""


@dataclass(frozen=True)
class ArchiveTrack:
    """One file of a stem, as it was delivered."""

    name: str
    stem_index: int
    sample_rate: int
    length: int
    channel_count: int
    channel_layout: int
    sample_format: SampleFormat
    first_mix_channel: int
    mix_channel_count: int
    """The number of the mix's channels that contain the track. 0 if the mix does not predict it."""
    tags: bytes
    wav_chunks: bytes
    digests: Sequence[bytes] = ()
    """One for each segment that the track reaches."""


@dataclass(frozen=True)
class ArchiveHeader:
    segment_length: int
    mix_digest: bytes
    """Empty if no track is predicted from the mix."""
    mix_offset: int
    """The index of the mix's sample that coincides with the tracks' first sample."""
    tracks: Sequence[ArchiveTrack]

    def count_segments(self, length: int) -> int:
        return -(-length // self.segment_length)

    @property
    def segment_count(self) -> int:
        return self.count_segments(max(track.length for track in self.tracks))

    def list_track_indices(self, segment_index: int) -> list[int]:
        """Return the tracks that reach a segment."""
        start = segment_index * self.segment_length
        return [index for index, track in enumerate(self.tracks) if track.length > start]


@dataclass(frozen=True)
class TrackSegment:
    track_index: int
    is_float: bool
    exponent: int
    """Samples are coded times 2**exponent."""
    own_taps: int
    mix_past_taps: int
    mix_future_taps: int
    sum_taps: int
    """On each side of the current sample, in the sum of the tracks before this one."""
    channel_modes: bytes
    zero_signs: bytes
    """The deflated sign bits of the samples that are zero. Empty if none is negative."""
    streams: Sequence[bytes]
    """One for each pair of channels."""


_BYTES = c.Prefixed(Varint, c.GreedyBytes)
_TRACK = c.Struct(
    "name"
    / c.ExprAdapter(
        _BYTES,
        lambda data, _: data.decode("utf-8", "surrogateescape"),
        lambda name, _: encode_name(name),
    ),
    "stem_index" / c.Byte,
    "sample_rate" / Varint,
    "length" / Varint,
    "channel_count" / c.Byte,
    "channel_layout" / c.Int32ul,
    "sample_format" / c.Mapping(c.Byte, {"16": 0, "24": 1, "32": 2, "float": 3}),
    "first_mix_channel" / c.Byte,
    "mix_channel_count" / c.Byte,
    "tags" / _BYTES,
    "wav_chunks" / _BYTES,
    "digests" / c.PrefixedArray(Varint, c.Bytes(DIGEST_BYTES)),
)
_HEADER = c.Struct(
    "segment_length" / Varint,
    "mix_digest" / _BYTES,
    "mix_offset" / c.Int64sl,
    "tracks" / c.PrefixedArray(c.Int16ul, _TRACK),
    c.Terminated,
)
_TRACK_SEGMENT = c.Struct(
    "track_index" / Varint,
    "is_float" / c.Flag,
    "exponent" / c.Int8sl,
    "own_taps" / c.Byte,
    "mix_past_taps" / c.Byte,
    "mix_future_taps" / c.Byte,
    "sum_taps" / c.Byte,
    "channel_modes" / _BYTES,
    "zero_signs" / _BYTES,
    "streams" / c.PrefixedArray(c.Byte, _BYTES),
)


def _build_record(record_type: type[Record], values: Any) -> Record:
    names = [field.name for field in fields(record_type)]  # type: ignore[arg-type]
    return record_type(**{name: values[name] for name in names})


def pack_archive_header(header: ArchiveHeader) -> bytes:
    data = _HEADER.build(asdict(header))
    if len(data) > MAX_HEADER_BYTES:
        raise InputError(
            f"the stems have {len(data)} bytes of metadata, "
            f"which exceeds the maximum of {MAX_HEADER_BYTES}"
        )
    return bytes([METHOD]) + zstandard.compress(data, COMPRESSION_LEVEL)


def _is_valid_track(track: ArchiveTrack, header: ArchiveHeader, side_info: SideInfo) -> bool:
    return (
        track.stem_index < len(side_info.stems)
        and MIN_SAMPLE_RATE <= track.sample_rate <= MAX_SAMPLE_RATE
        and 1 <= track.length <= MAX_LENGTH
        and 1 <= track.channel_count <= MAX_CHANNELS
        and track.channel_layout.bit_count() in (0, track.channel_count)
        and track.first_mix_channel + track.mix_channel_count <= side_info.channel_count
        and bool(header.mix_digest or not track.mix_channel_count)
        and len(track.digests) == header.count_segments(track.length)
    )


def parse_archive_header(side_info: SideInfo) -> ArchiveHeader:
    """Parse and validate the header of `side_info.archive`."""
    archive = side_info.archive
    if archive is None or not archive.header:
        raise make_corruption_error("it has no archive chunk")
    method, frame = archive.header[0], archive.header[1:]
    if method != METHOD:
        raise make_version_error(f"its lossless layer uses method {method}")
    try:
        if not 0 < zstandard.frame_content_size(frame) <= MAX_HEADER_BYTES:
            raise make_corruption_error("its archive chunk has an invalid size")
        values = _HEADER.parse(zstandard.decompress(frame))
    except (c.ConstructError, zstandard.ZstdError):
        raise make_corruption_error("its archive chunk cannot be parsed") from None
    tracks = values["tracks"] = [_build_record(ArchiveTrack, track) for track in values.tracks]
    header = _build_record(ArchiveHeader, values)
    channel_total = sum(track.channel_count for track in tracks)
    if not (
        1 <= header.segment_length <= MAX_SEGMENT_LENGTH
        and header.segment_length * channel_total <= MAX_SEGMENT_SAMPLES
        and abs(header.mix_offset) <= MAX_LENGTH
        and len({track.name for track in tracks}) == len(tracks) <= MAX_TRACKS
        and all(_is_valid_track(track, header, side_info) for track in tracks)
        and len({track.stem_index for track in tracks}) == len(side_info.stems)
        and header.segment_count == len(archive.segments)
    ):
        raise make_corruption_error("its archive chunk has a value out of range")
    return header


def pack_archive_segment(track_segments: Sequence[TrackSegment]) -> bytes:
    return b"".join(_TRACK_SEGMENT.build(asdict(segment)) for segment in track_segments)


def _is_valid_segment(segment: TrackSegment, track: ArchiveTrack) -> bool:
    taps = (segment.own_taps, segment.mix_past_taps, segment.mix_future_taps, segment.sum_taps)
    return (
        MIN_EXPONENT <= segment.exponent <= MAX_EXPONENT
        and max(taps) <= MAX_TAPS
        and len(segment.channel_modes) == track.channel_count
        and max(segment.channel_modes) <= ChannelMode.REMAINDER
        and segment.channel_modes[0] != ChannelMode.DUPLICATE
        and len(segment.streams) == (track.channel_count + 1) // 2
    )


def parse_archive_segment(body: bytes, header: ArchiveHeader, index: int) -> list[TrackSegment]:
    """Return the tracks of segment `index`, in coding order."""
    track_indices = header.list_track_indices(index)
    syntax = c.Sequence(c.Array(len(track_indices), _TRACK_SEGMENT), c.Terminated)
    try:
        segments = [_build_record(TrackSegment, values) for values in syntax.parse(body)[0]]
    except c.ConstructError:
        raise make_corruption_error(f"lossless segment {index + 1} cannot be parsed") from None
    if sorted(segment.track_index for segment in segments) != track_indices or not all(
        _is_valid_segment(segment, header.tracks[segment.track_index]) for segment in segments
    ):
        raise make_corruption_error(f"lossless segment {index + 1} has a value out of range")
    return segments
