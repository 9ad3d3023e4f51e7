"""Encodes the lossless layer, and verifies it by decoding."""

import math
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np

from isscodec.bitstream import archive
from isscodec.bitstream.archive import ArchiveHeader, ArchiveTrack, ChannelMode, TrackSegment
from isscodec.bitstream.chunks import MAX_FILE_BYTES
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.bitstream.side_info import ArchiveChunks, SampleFormat, SideInfo
from isscodec.coding.lossless.channels import code_channels
from isscodec.coding.lossless.interval_coder import create_encoder, finish_encoding
from isscodec.coding.lossless.sample_coder import FLOAT_EXPONENT
from isscodec.coding.lossless.tracks import (
    SegmentContext,
    compute_mix_digest,
    compute_track_digest,
    list_coded_pairs,
)
from isscodec.decoder.lossless import decode_archive
from isscodec.dsp.arrays import Float64Array
from isscodec.dsp.lazy import resize_signal
from isscodec.dsp.signal import Progress, Signal
from isscodec.errors import DamagedError, InputError, IssError
from isscodec.runtime.parallel import map_in_order

# Tuned on the training songs.
OWN_TAPS, MIX_PAST_TAPS, MIX_FUTURE_TAPS = 16, 12, 11
UNMIXED_OWN_TAPS = 32
SUM_TAPS = 6

MAX_SAMPLE_BYTES = 8  # derived: an escape takes 50 bits, and any other sample at most 55
INTEGER_BITS = 32
FLOAT_MANTISSA_BITS = 24
MAX_24_BIT_EXPONENT = 23


@dataclass(frozen=True)
class LosslessInput:
    track: ArchiveTrack
    """Without its digests."""
    read: Callable[[int, int], Float64Array]
    """Returns the exact (channels, stop - start) samples, with full scale at 1."""


def _find_integer_exponent(samples: Float64Array, sample_format: SampleFormat) -> int | None:
    """Return the least e for which `samples * 2**e` are integers; None to code them as floats."""
    peak = np.abs(samples).max()
    if not peak:
        return 0
    bit_count = FLOAT_MANTISSA_BITS + 1 if sample_format == "float" else INTEGER_BITS
    exponent = bit_count - math.frexp(peak)[1]
    scaled = samples * 2.0**exponent
    integers = scaled.astype(np.int64)
    if not np.array_equal(integers, scaled):
        return None
    used_bits = int(np.bitwise_or.reduce(integers, axis=None))
    exponent -= (used_bits & -used_bits).bit_length() - 1
    return exponent if exponent <= archive.MAX_EXPONENT else None


def _choose_channel_mode(
    context: SegmentContext, track: ArchiveTrack, samples: Float64Array, channel: int
) -> ChannelMode:
    if not samples[channel].any():
        return ChannelMode.SILENT
    if channel and np.array_equal(samples[channel], samples[channel - 1]):
        return ChannelMode.DUPLICATE
    if np.array_equal(samples[channel], context.get_remainder(track, channel)):
        return ChannelMode.REMAINDER
    return ChannelMode.CODED


def _encode_track(
    context: SegmentContext, track: ArchiveTrack, index: int, samples: Float64Array, is_sum: bool
) -> TrackSegment:
    if track.sample_format == "float" and not np.array_equal(samples.astype(np.float32), samples):
        raise InputError(
            f"{track.name}: has 64-bit float samples, which `lossless=True` cannot keep; "
            "export it with 32 bits"
        )
    exponent = _find_integer_exponent(samples, track.sample_format)
    zero_signs = np.signbit(samples[samples == 0])
    segment = TrackSegment(
        track_index=index,
        is_float=exponent is None,
        exponent=FLOAT_EXPONENT if exponent is None else exponent,
        own_taps=OWN_TAPS if track.mix_channel_count else UNMIXED_OWN_TAPS,
        mix_past_taps=MIX_PAST_TAPS,
        mix_future_taps=MIX_FUTURE_TAPS,
        sum_taps=0 if is_sum else SUM_TAPS,
        channel_modes=bytes(
            _choose_channel_mode(context, track, samples, channel)
            for channel in range(track.channel_count)
        ),
        zero_signs=zlib.compress(np.packbits(zero_signs).tobytes()) if zero_signs.any() else b"",
        streams=(),
    )
    streams = []
    for pair_index, channels in enumerate(list_coded_pairs(segment.channel_modes)):
        coder = create_encoder(MAX_SAMPLE_BYTES * len(channels) * samples.shape[1])
        if channels:
            code_channels(
                coder,
                samples[channels] * 2.0**segment.exponent,
                segment.own_taps,
                context.list_references(track, segment, pair_index),
                segment.is_float,
            )
        streams.append(finish_encoding(coder))
    return replace(segment, streams=streams)


def _encode_segment(
    header: ArchiveHeader, inputs: Sequence[LosslessInput], mix: Signal, is_sum: bool, index: int
) -> tuple[list[TrackSegment], dict[int, bytes]]:
    """Return the tracks in coding order, and their digests by track index."""
    context, start = SegmentContext(header, mix, index), index * header.segment_length
    samples = {
        number: inputs[number].read(start, start + context.get_length(header.tracks[number]))
        for number in header.list_track_indices(index)
    }
    segments = []
    # The last track of an exact sum is free, so the one with the most treble goes last.
    for number in sorted(samples, key=lambda number: np.abs(np.diff(samples[number], 2)).sum()):
        track = header.tracks[number]
        segments.append(_encode_track(context, track, number, samples[number], is_sum))
        context.add_track(track, samples[number])
    return segments, {number: compute_track_digest(rows) for number, rows in samples.items()}


def _verify_archive(
    data: bytes, mix: Signal, threads: int | None, progress: Callable[[float], None]
) -> None:
    try:
        side_info = parse_side_info(data)
        header = archive.parse_archive_header(side_info)
        for count, _ in enumerate(decode_archive(side_info, header, mix, threads=threads), 1):
            progress(0.5 + 0.5 * count / header.segment_count)
    except DamagedError as error:
        raise IssError(
            f"the lossless layer failed its verification, so nothing was written ({error})"
        ) from error


def encode_archive(
    side_info: SideInfo,
    inputs: Sequence[LosslessInput],
    mix: Signal,
    *,
    mix_offset: int = 0,
    is_sum: bool = False,
    threads: int | None = None,
    progress: Progress | None = None,
    max_segment_length: int = archive.MAX_SEGMENT_LENGTH,
) -> bytes:
    """Return the file of `side_info` with a lossless layer, after decoding all of that layer.

    `is_sum` says that the mix is close to the unity-gain sum. It affects only size and speed.
    """
    tracks = [item.track for item in inputs]
    if len(tracks) > archive.MAX_TRACKS:
        raise InputError(
            f"the stems have {len(tracks)} files, "
            f"which exceeds the maximum of {archive.MAX_TRACKS} for `lossless=True`"
        )
    progress = progress or (lambda fraction: None)
    mix = resize_signal(mix, side_info.length)
    channel_total = sum(track.channel_count for track in tracks)
    uses_mix = any(track.mix_channel_count for track in tracks)
    header = ArchiveHeader(
        min(max_segment_length, archive.MAX_SEGMENT_SAMPLES // channel_total),
        compute_mix_digest(mix, side_info.length) if uses_mix else b"",
        mix_offset,
        tracks,
    )
    bodies, byte_count = [], 0
    digests: list[list[bytes]] = [[] for _ in tracks]
    for segments, segment_digests in map_in_order(
        lambda index: _encode_segment(header, inputs, mix, is_sum, index),
        range(header.segment_count),
        threads,
    ):
        bodies.append(archive.pack_archive_segment(segments))
        if (byte_count := byte_count + len(bodies[-1])) > MAX_FILE_BYTES:
            raise InputError("the lossless layer would exceed 2 GiB; split the song")
        for segment in segments:
            number, track = segment.track_index, tracks[segment.track_index]
            digests[number].append(segment_digests[number])
            # The reader cannot tell 32-bit from 24-bit samples in some codecs, such as WavPack.
            if track.sample_format == "24" and segment.exponent > MAX_24_BIT_EXPONENT:
                tracks[number] = replace(track, sample_format="32")
        progress(0.5 * len(bodies) / header.segment_count)
    complete_tracks = [
        replace(track, digests=track_digests)
        for track, track_digests in zip(tracks, digests, strict=True)
    ]
    header_body = archive.pack_archive_header(replace(header, tracks=complete_tracks))
    data = pack_side_info(replace(side_info, archive=ArchiveChunks(header_body, tuple(bodies))))
    del bodies
    _verify_archive(data, mix, threads, progress)
    return data
