"""Lossy audio files, for the stem codec baselines and for lossy copies of the mix.

Each container stores its encoder's delay, so the decoded audio is sample-aligned with the input.
"""

from pathlib import Path

import av

from isscodec.audio.writing.encoders import list_sample_rates
from isscodec.audio.writing.files import iterate_blocks, write_audio
from isscodec.audio.writing.formats import OUTPUT_CODECS, AudioFormat
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError, UsageError

FALLBACK_SAMPLE_RATE = 48_000  # Hz; MP3, AAC and Opus all support it


def write_lossy(
    path: Path, signal: Signal, sample_rate: int, format_name: str, bitrate_kbps: float
) -> None:
    """Encode `signal` to `path`, resampled if the format does not support `sample_rate`."""
    is_supported = sample_rate in list_sample_rates(OUTPUT_CODECS[format_name].encoder)
    coded_sample_rate = sample_rate if is_supported else FALLBACK_SAMPLE_RATE
    resampled = ResampledSignal(signal, sample_rate, coded_sample_rate)
    audio_format = AudioFormat(
        format_name,
        coded_sample_rate,
        signal.channel_count,
        resampled.length,
        "float",
        bitrate_kbps=bitrate_kbps,
    )
    try:
        with open(path, "wb") as file:
            write_audio(file, iterate_blocks(resampled), audio_format)
    except (av.FFmpegError, UsageError) as error:
        raise InputError(
            f"{format_name} cannot encode {signal.channel_count} channels at "
            f"{coded_sample_rate} Hz and {bitrate_kbps:g} kbit/s"
        ) from error
