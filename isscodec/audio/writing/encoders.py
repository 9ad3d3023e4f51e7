"""The configuration of FFmpeg's encoders: sample rate, sample format, bitrate and layout."""

from dataclasses import dataclass

import av
from av.audio.stream import AudioStream
from av.container import OutputContainer

from isscodec.audio.writing.formats import AudioFormat
from isscodec.bitstream.channel_layouts import DEFAULT_LAYOUTS, get_speaker_names

# Below this, a frame is shorter than the codec's delay, and the header declares too little delay.
MIN_MP3_SAMPLE_RATE = 32_000
OPUS_BITRATE_RANGE = (500, 256_000)  # bit/s per channel; FFmpeg rejects anything else
BACK_PAIR, SIDE_PAIR = 0x30, 0x600  # speaker masks
FRONT_AND_LFE = 0xF  # the speakers that precede both pairs in WAV's channel order
AAC_SEVEN_CHANNEL_LAYOUT = 0x13F  # 6.1 with a back pair, since AAC has none with a side pair
# FFmpeg's default Opus mapping permutes 5.0 and 6.1, and its family 1 low-passes the LFE channel.
# These two are coded as independent streams, and this table, in Vorbis order, labels them.
OPUS_MAPPING_TABLES = {5: bytes([0, 2, 1, 3, 4]), 7: bytes([0, 2, 1, 5, 6, 4, 3])}


@dataclass(frozen=True)
class EncoderLayout:
    name: str
    """FFmpeg's name for the layout of the input frames."""
    is_discrete: bool = False
    """Whether Opus codes each channel as an independent, unlabelled stream."""
    opus_mapping_table: bytes | None = None
    warning: str | None = None
    """How the channels' labels or order change, if they do."""


def list_sample_rates(encoder_name: str) -> list[int]:
    """Return the encoder's supported sample rates, ascending; empty if it supports any."""
    sample_rates = sorted(av.Codec(encoder_name, "w").audio_rates or [])
    return [
        rate for rate in sample_rates if encoder_name != "libmp3lame" or rate >= MIN_MP3_SAMPLE_RATE
    ]


def _format_layout(mask: int) -> str:
    return "+".join(get_speaker_names(mask))


def select_layout(audio_format: AudioFormat) -> EncoderLayout:
    """Return the codec's closest layout. Its `warning` is set if the labels or order change."""
    format_name, channel_count = audio_format.format_name, audio_format.channel_count
    default_mask = DEFAULT_LAYOUTS[channel_count]
    mask = audio_format.speaker_mask or default_mask
    if format_name == "flac":
        return EncoderLayout(_format_layout(mask))
    if channel_count <= 2:
        return EncoderLayout(_format_layout(default_mask))
    # The lossy codecs have one surround pair up to 6.1, and do not distinguish side from back.
    has_only_side_pair = mask & (SIDE_PAIR | BACK_PAIR) == SIDE_PAIR
    coded_mask = mask ^ SIDE_PAIR ^ BACK_PAIR if has_only_side_pair else mask
    keeps_order = not has_only_side_pair or mask & ~SIDE_PAIR <= FRONT_AND_LFE
    if format_name == "opus":
        if mask == default_mask or (keeps_order and coded_mask == default_mask):
            table = OPUS_MAPPING_TABLES.get(channel_count)
            return EncoderLayout(_format_layout(default_mask), table is not None, table)
        warning = (
            f"Opus has no layout {_format_layout(mask)}, so the channels keep their order but "
            "lose their labels; .wav, .flac and .aiff keep both"
        )
        return EncoderLayout(_format_layout(mask), is_discrete=True, warning=warning)
    if format_name == "aac" and channel_count == 7 and not audio_format.channel_layout:
        return EncoderLayout(_format_layout(AAC_SEVEN_CHANNEL_LAYOUT))
    if format_name == "aac" and not keeps_order:
        warning = (
            f"AAC stores the layout {_format_layout(mask)} as {_format_layout(coded_mask)}, so the "
            "channels keep their speakers but change order; .wav, .flac and .aiff keep both"
        )
        return EncoderLayout(_format_layout(mask), warning=warning)
    return EncoderLayout(_format_layout(mask))


def list_layout_warnings(audio_format: AudioFormat) -> list[str]:
    """Return a warning if writing `audio_format` changes its channels' labels or order."""
    warning = select_layout(audio_format).warning if audio_format.codec.muxer else None
    return [warning] if warning else []


def add_audio_stream(
    container: OutputContainer, audio_format: AudioFormat, layout: EncoderLayout
) -> AudioStream:
    """Add a stream at the lowest supported sample rate that is not below the input's, if any."""
    codec, channel_count = audio_format.codec, audio_format.channel_count
    sample_rates = list_sample_rates(codec.encoder) or [audio_format.sample_rate]
    sample_rate = next(
        (rate for rate in sample_rates if rate >= audio_format.sample_rate), sample_rates[-1]
    )
    stream = container.add_stream(codec.encoder, sample_rate, layout=layout.name)
    assert isinstance(stream, AudioStream)
    encoder = stream.codec_context
    if codec.sample_formats:
        encoder.format = "s16" if audio_format.sample_format == "16" else "s32"
        return stream
    # Floats, since the 16-bit default of some encoders clips.
    encoder.format = "flt" if codec.encoder == "libopus" else "fltp"
    bitrate = round(1000 * (audio_format.bitrate_kbps or codec.kbps_per_channel * channel_count))
    if codec.encoder == "libopus":
        min_bitrate, max_bitrate = (limit * channel_count for limit in OPUS_BITRATE_RANGE)
        bitrate = min(max(bitrate, min_bitrate), max_bitrate)
        encoder.options = {"mapping_family": "255"} if layout.is_discrete else {}
    if codec.encoder == "libmp3lame":
        # At a constant rate, PyAV 19's LAME buffers 50 frames, which overflow FFmpeg's buffer
        # when they are flushed. At an average rate it buffers two.
        encoder.options = {"abr": "1"}
    encoder.bit_rate = bitrate
    return stream
