"""WAV and AIFF. The length is known in advance, so both are written without seeking."""

import struct
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO

import numpy as np

from isscodec.audio.embedding.wav import build_chunk
from isscodec.audio.provenance import CHECKSUM_DIGITS, format_marker
from isscodec.audio.tags.fields import RIFF_INFO_IDS, Tags
from isscodec.audio.tags.id3 import build_id3_tag
from isscodec.audio.writing.formats import SAMPLE_BYTES, AudioFormat
from isscodec.bitstream.channel_layouts import DEFAULT_LAYOUTS

MAX_RIFF_BYTES = 2**32 - 1
WAVE_PCM, WAVE_FLOAT, WAVE_EXTENSIBLE = 1, 3, 0xFFFE
GUID_SUFFIX = bytes.fromhex("000000001000800000aa00389b71")
DS64_CHUNK_BYTES = 36
AIFC_VERSION = 0xA2805140
USE_CHANNEL_BITMAP = 1 << 16  # Core Audio's layout tag; its bitmap equals the WAV speaker mask
EXTENDED_EXPONENT_BIAS = 16383


def _has_default_layout(audio_format: AudioFormat) -> bool:
    """Return whether readers infer the layout from the channel count: only mono and stereo."""
    channel_count = audio_format.channel_count
    return channel_count <= 2 and audio_format.speaker_mask == DEFAULT_LAYOUTS[channel_count]


def _build_trailer(audio_format: AudioFormat) -> bytes:
    """Return the padding after the samples, and the marker's chunk, which ends with the CRC."""
    padding = bytes(audio_format.data_bytes % 2)
    if not audio_format.output_type:
        return padding
    marker = format_marker(audio_format.output_type).encode()
    marker = marker.rjust(len(marker) + len(marker) % 2)
    if audio_format.format_name == "wav":
        return padding + build_chunk("<", b"JUNK", marker)
    return padding + build_chunk(">", b"APPL", b"issc" + marker)


def _build_wav_tag_chunks(tags: Tags) -> bytes:
    entries = b"".join(
        build_chunk("<", chunk_id, "; ".join(tags.fields[name]).encode() + b"\0")
        for name, chunk_id in RIFF_INFO_IDS.items()
        if name in tags.fields
    )
    info_chunk = build_chunk("<", b"LIST", b"INFO" + entries) if entries else b""
    return info_chunk + build_chunk("<", b"id3 ", build_id3_tag(tags))


def build_wav_header(audio_format: AudioFormat, tags: Tags | None = None) -> bytes:
    """Return the bytes before the samples: RF64 if the sizes exceed RIFF's 32-bit fields."""
    sample_format, sample_rate, length = (
        audio_format.sample_format,
        audio_format.sample_rate,
        audio_format.length,
    )
    bits, frame_bytes = (
        8 * SAMPLE_BYTES[sample_format],
        audio_format.channel_count * SAMPLE_BYTES[sample_format],
    )
    format_tag = WAVE_FLOAT if sample_format == "float" else WAVE_PCM
    is_extensible = sample_format in ("24", "32") or not _has_default_layout(audio_format)
    fields = (audio_format.channel_count, sample_rate, sample_rate * frame_bytes, frame_bytes, bits)
    body = struct.pack("<HHIIHH", WAVE_EXTENSIBLE if is_extensible else format_tag, *fields)
    if is_extensible:
        body += struct.pack("<HHIH", 22, bits, audio_format.speaker_mask, format_tag) + GUID_SUFFIX
    elif sample_format == "float":
        body += bytes(2)
    chunks = build_chunk("<", b"fmt ", body)
    if sample_format == "float":
        chunks += build_chunk("<", b"fact", struct.pack("<I", min(length, MAX_RIFF_BYTES)))
    chunks += audio_format.wav_chunks
    if tags:
        chunks += _build_wav_tag_chunks(tags)
    data_bytes = audio_format.data_bytes
    riff_bytes = 4 + len(chunks) + 8 + data_bytes + len(_build_trailer(audio_format))
    if riff_bytes < MAX_RIFF_BYTES:
        riff_header = struct.pack("<4sI4s", b"RIFF", riff_bytes, b"WAVE")
        return riff_header + chunks + struct.pack("<4sI", b"data", data_bytes)
    sizes = struct.pack("<QQQI", riff_bytes + DS64_CHUNK_BYTES, data_bytes, length, 0)
    riff_header = b"RF64\xff\xff\xff\xffWAVE" + build_chunk("<", b"ds64", sizes)
    return riff_header + chunks + b"data\xff\xff\xff\xff"


def _build_aiff_header(audio_format: AudioFormat, tags: Tags | None) -> bytes:
    """Return the bytes before the samples: AIFF-C if they are floats."""
    exponent = audio_format.sample_rate.bit_length() - 1
    extended_rate = (EXTENDED_EXPONENT_BIAS + exponent, audio_format.sample_rate << 63 - exponent)
    bits = 8 * SAMPLE_BYTES[audio_format.sample_format]
    body = struct.pack(
        ">HIHHQ", audio_format.channel_count, audio_format.length, bits, *extended_rate
    )
    if audio_format.sample_format == "float":
        chunks = b"AIFC" + build_chunk(">", b"FVER", struct.pack(">I", AIFC_VERSION))
        chunks += build_chunk(">", b"COMM", body + b"fl32\0\0")
    else:
        chunks = b"AIFF" + build_chunk(">", b"COMM", body)
    if audio_format.speaker_mask and not _has_default_layout(audio_format):
        body = struct.pack(">III", USE_CHANNEL_BITMAP, audio_format.speaker_mask, 0)
        chunks += build_chunk(">", b"CHAN", body)
    if tags:
        chunks += build_chunk(">", b"ID3 ", build_id3_tag(tags))
    chunks += struct.pack(">4sI8x", b"SSND", 8 + audio_format.data_bytes)
    form_bytes = len(chunks) + audio_format.data_bytes + len(_build_trailer(audio_format))
    return struct.pack(">4sI", b"FORM", form_bytes) + chunks


def _interleave_samples(samples: np.ndarray, audio_format: AudioFormat) -> memoryview:
    byte_order = "<" if audio_format.format_name == "wav" else ">"
    dtype = byte_order + {"16": "i2", "float": "f4"}.get(audio_format.sample_format, "i4")
    frames = np.empty(samples.shape[::-1], dtype)
    for channel, row in enumerate(samples):
        frames[:, channel] = row
    if audio_format.sample_format == "24":
        sample_bytes, frames = (
            frames.reshape(-1, 1).view(np.uint8),
            np.empty((frames.size, 3), np.uint8),
        )
        first_byte = 0 if byte_order == "<" else 1
        for index in range(3):
            frames[:, index] = sample_bytes[:, first_byte + index]
    return frames.data


@contextmanager
def open_pcm_writer(
    file: BinaryIO, audio_format: AudioFormat, tags: Tags | None
) -> Iterator[Callable[[np.ndarray], None]]:
    """Write the header, yield a `SampleWriter`, and then write the trailer."""
    checksum = 0

    def write_bytes(data: bytes | memoryview) -> None:
        nonlocal checksum
        file.write(data)
        if audio_format.output_type:
            checksum = zlib.crc32(data, checksum)

    build_header = build_wav_header if audio_format.format_name == "wav" else _build_aiff_header
    write_bytes(build_header(audio_format, tags))
    yield lambda samples: write_bytes(_interleave_samples(samples, audio_format))
    trailer = _build_trailer(audio_format)
    if audio_format.output_type:
        trailer = trailer[:-CHECKSUM_DIGITS]
        marker = format_marker(audio_format.output_type, zlib.crc32(trailer, checksum))
        trailer += marker[-CHECKSUM_DIGITS:].encode()
    if file.seekable():
        file.write(trailer)
        return
    # A reader may close the pipe after the last sample. Bypass the buffer, which would retry.
    file.flush()
    with suppress(BrokenPipeError):
        getattr(file, "raw", file).write(trailer)
