"""The table of output formats, and the description of one output file."""

from dataclasses import dataclass
from pathlib import Path

from isscodec.audio.provenance import OutputType
from isscodec.bitstream.channel_layouts import DEFAULT_LAYOUTS, UNSPECIFIED_LAYOUT
from isscodec.bitstream.side_info import SampleFormat
from isscodec.errors import UsageError

SAMPLE_BYTES = {"16": 2, "24": 3, "32": 4, "float": 4}
MAX_AIFF_BYTES = 2**31 - 2**24  # size fields are signed 32-bit; 16 MiB is kept for metadata
MAX_FLAC_SAMPLE_RATE = 655_350


@dataclass(frozen=True)
class OutputCodec:
    suffixes: tuple[str, ...]
    sample_formats: tuple[SampleFormat, ...] = ()
    """The sample formats of a lossless codec, coarsest first. Empty for a lossy one."""
    muxer: str | None = None
    """FFmpeg's name of the muxer. None for PCM, which is written without FFmpeg."""
    encoder: str = ""
    """FFmpeg's name of the encoder."""
    kbps_per_channel: int = 0
    """The default bitrate of a lossy codec."""


OUTPUT_CODECS = {
    "wav": OutputCodec((".wav",), ("16", "24", "32", "float")),
    "flac": OutputCodec((".flac",), ("16", "24"), "flac", "flac"),
    "aiff": OutputCodec((".aiff", ".aif"), ("16", "24", "32", "float")),
    "mp3": OutputCodec((".mp3",), (), "mp3", "libmp3lame", 160),
    "aac": OutputCodec((".m4a",), (), "mp4", "aac", 128),
    "opus": OutputCodec((".opus", ".ogg"), (), "ogg", "libopus", 96),
}
_NAMES_BY_SUFFIX = {
    suffix: name for name, codec in OUTPUT_CODECS.items() for suffix in codec.suffixes
}


@dataclass(frozen=True)
class AudioFormat:
    format_name: str
    """A key of `OUTPUT_CODECS`."""
    sample_rate: int
    channel_count: int
    length: int
    sample_format: SampleFormat
    """`float` for a lossy codec."""
    output_type: OutputType | None = None
    """If set, the file gets a marker that identifies it as an unmodified output."""
    channel_layout: int | None = None
    """A speaker mask. None selects the default for the channel count."""
    bitrate_kbps: float | None = None
    """Of a lossy codec. None selects its `kbps_per_channel`."""
    wav_chunks: bytes = b""
    """Complete metadata chunks, which a WAV file gets before its samples."""

    def __post_init__(self) -> None:
        if self.format_name == "flac" and self.sample_format not in self.codec.sample_formats:
            raise UsageError("FLAC supports only 16 or 24 bits; use `bits=24`, or write WAV")
        if self.format_name == "flac" and self.sample_rate > MAX_FLAC_SAMPLE_RATE:
            raise UsageError(f"FLAC supports at most {MAX_FLAC_SAMPLE_RATE} Hz; write WAV")
        if self.format_name == "aiff" and self.data_bytes > MAX_AIFF_BYTES:
            raise UsageError("AIFF supports at most 2 GB; write WAV or FLAC")

    @property
    def codec(self) -> OutputCodec:
        return OUTPUT_CODECS[self.format_name]

    @property
    def data_bytes(self) -> int:
        return self.length * self.channel_count * SAMPLE_BYTES[self.sample_format]

    @property
    def speaker_mask(self) -> int:
        if self.channel_layout is None:
            return DEFAULT_LAYOUTS.get(self.channel_count, UNSPECIFIED_LAYOUT)
        return self.channel_layout


def get_format_name(path: Path) -> str:
    """Return the key of `OUTPUT_CODECS` that the suffix of `path` selects."""
    if path.suffix.lower() not in _NAMES_BY_SUFFIX:
        suffixes = ", ".join(_NAMES_BY_SUFFIX)
        raise UsageError(f"{path}: the format is unknown; use one of the suffixes {suffixes}")
    return _NAMES_BY_SUFFIX[path.suffix.lower()]
