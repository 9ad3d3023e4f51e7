"""The contents of a side-information file, and the format's limits."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from isscodec.bitstream.chunks import VERSION

SampleFormat = Literal["16", "24", "32", "float"]
Mode = Literal["posterior", "wiener"]
Tune = Literal["listen", "sdr"]

# Part of the format.
MAX_STEMS = 64
MAX_CHANNELS = 8
MIN_SAMPLE_RATE = 1_000
MAX_SAMPLE_RATE = 768_000
MAX_LENGTH = 2**32 - 1  # 27 hours at 44.1 kHz
MAX_NAME_BYTES = 1024
MAX_LAYERS = 16
SEGMENT_UNIT = 8192  # samples: the segment length is a multiple of this
MAX_SEGMENT_LENGTH = 2**22
MAX_SEGMENT_SAMPLES = 2**26  # over all channels of all stems: this bounds a decoder's memory

STUDIO_CHUNK = b"S"
VERIFICATION_CHUNK = b"c"
DELIVERY_CHUNK = b"d"
LAYOUT_CHUNK = b"l"
SUPPRESSION_CHUNK = b"s"
VOICE_CHUNK = b"v"
EXTENSION_NAMES = {
    STUDIO_CHUNK: "studio",
    VERIFICATION_CHUNK: "verification",
    DELIVERY_CHUNK: "delivery",
    LAYOUT_CHUNK: "layout",
    SUPPRESSION_CHUNK: "suppression",
    VOICE_CHUNK: "voices",
}
"""The chunk types added since release 1.0.0 that occur at most once in a file."""


@dataclass(frozen=True)
class StemInfo:
    name: str
    channel_count: int
    sample_format: SampleFormat
    """Of the input file: integers of 16, 24 or 32 bits, or floating point."""


@dataclass(frozen=True)
class Payload:
    """The bodies of the model and layer chunks. In a salvaged file, a corrupt one is None."""

    symbol_model: int
    """The identifier of the entropy coder's network weights."""
    segment_length: int
    """In samples. The last segment is the remainder."""
    models: tuple[bytes | None, ...]
    """The source model of each segment."""
    layers: tuple[tuple[bytes | None, ...], ...]
    """Indexed by layer, then segment."""


@dataclass(frozen=True)
class ArchiveChunks:
    """The bodies of the lossless layer's chunks. In a salvaged file, a corrupt one is None."""

    header: bytes | None
    segments: tuple[bytes | None, ...]

    @property
    def is_intact(self) -> bool:
        return self.header is not None and None not in self.segments


@dataclass(frozen=True)
class SideInfo:
    sample_rate: int
    length: int
    """In samples."""
    channel_count: int
    """Of the mix."""
    stems: tuple[StemInfo, ...]
    mode: Mode
    tune: Tune
    mixing: bytes
    """The mixing chunk's body. Empty if the mix is the unity-gain sum of the stems."""
    fingerprint: bytes
    """The fingerprint chunk's body. Empty if it is absent, or corrupt in a salvaged file."""
    payload: Payload
    extensions: Mapping[bytes, bytes] = field(default_factory=dict)
    """The bodies of the chunks in `EXTENSION_NAMES`, by chunk type. A corrupt one is absent."""
    archive: ArchiveChunks | None = None
    """The lossless layer."""
    version: int = VERSION
    """The format version that the file was read in, and is written in."""

    @property
    def duration(self) -> float:
        """In seconds."""
        return self.length / self.sample_rate

    def compute_kbps(self, byte_count: int) -> float:
        """Return the mean bitrate of `byte_count` bytes over the song's duration."""
        return byte_count * 8 / 1000 / self.duration


def encode_name(name: str) -> bytes:
    """Return a stem name's stored bytes. A file name that is not UTF-8 keeps its own bytes."""
    return name.encode("utf-8", "surrogateescape")


def find_limit_violation(side_info: SideInfo) -> str | None:
    """Describe the first of the format's limits that `side_info` violates, if any."""
    segment_length = side_info.payload.segment_length
    channel_counts = [stem.channel_count for stem in side_info.stems]
    name_lengths = [len(encode_name(stem.name)) for stem in side_info.stems]
    segment_samples = min(segment_length, side_info.length) * sum(channel_counts)
    ranges = [
        ("the sample rate", side_info.sample_rate, MIN_SAMPLE_RATE, MAX_SAMPLE_RATE),
        ("the length in samples", side_info.length, 1, MAX_LENGTH),
        ("the number of channels", side_info.channel_count, 1, MAX_CHANNELS),
        ("the number of stems", len(side_info.stems), 1, MAX_STEMS),
        *(("a stem's number of channels", count, 1, MAX_CHANNELS) for count in channel_counts),
        *(("a name's length", length, 1, MAX_NAME_BYTES) for length in name_lengths),
        ("the segment length", segment_length, SEGMENT_UNIT, MAX_SEGMENT_LENGTH),
        ("the number of samples in a segment", segment_samples, 1, MAX_SEGMENT_SAMPLES),
        ("the number of layers", len(side_info.payload.layers), 0, MAX_LAYERS),
    ]
    for description, value, minimum, maximum in ranges:
        if not minimum <= value <= maximum:
            return f"{description} is {value}, outside {minimum} to {maximum}"
    if segment_length % SEGMENT_UNIT:
        return f"the segment length is not a multiple of {SEGMENT_UNIT}"
    if len({stem.name for stem in side_info.stems}) < len(side_info.stems):
        return "two stems have the same name"
    return None
