"""Decodes the lossless layer, and verifies every segment of every track against its digest."""

import zlib
from collections.abc import Collection, Iterator

import numpy as np

from isscodec.bitstream.archive import (
    ArchiveHeader,
    ArchiveTrack,
    ChannelMode,
    TrackSegment,
    parse_archive_segment,
)
from isscodec.bitstream.chunks import make_corruption_error
from isscodec.bitstream.side_info import SideInfo
from isscodec.coding.lossless.channels import code_channels
from isscodec.coding.lossless.interval_coder import create_decoder
from isscodec.coding.lossless.tracks import (
    SegmentContext,
    compute_mix_digest,
    compute_track_digest,
    list_coded_pairs,
)
from isscodec.dsp.arrays import Float64Array
from isscodec.dsp.lazy import resize_signal
from isscodec.dsp.signal import Signal
from isscodec.runtime.parallel import map_in_order


def is_archive_mix(side_info: SideInfo, header: ArchiveHeader, mix: Signal) -> bool:
    """Return whether `mix` has the samples that the lossless layer needs, if it needs any."""
    return not header.mix_digest or (
        mix.channel_count == side_info.channel_count
        and compute_mix_digest(mix, side_info.length) == header.mix_digest
    )


def _restore_zero_signs(samples: Float64Array, zero_signs: bytes) -> None:
    is_zero = samples == 0
    zero_count = int(is_zero.sum())
    try:
        packed = zlib.decompressobj().decompress(zero_signs, zero_count // 8 + 1)
    except zlib.error:
        raise make_corruption_error("the signs of its zero samples cannot be parsed") from None
    padded = np.frombuffer(packed.ljust(zero_count // 8 + 1, b"\0"), np.uint8)
    samples[is_zero] = np.where(np.unpackbits(padded, count=zero_count), -0.0, 0.0)


def _decode_track(
    context: SegmentContext, track: ArchiveTrack, segment: TrackSegment
) -> Float64Array:
    samples = np.zeros((track.channel_count, context.get_length(track)))
    for pair_index, channels in enumerate(list_coded_pairs(segment.channel_modes)):
        if channels:
            samples[channels] = 2.0**-segment.exponent * code_channels(
                create_decoder(segment.streams[pair_index]),
                samples[channels],
                segment.own_taps,
                context.list_references(track, segment, pair_index),
                segment.is_float,
            )
    for channel, mode in enumerate(segment.channel_modes):
        if mode == ChannelMode.DUPLICATE:
            samples[channel] = samples[channel - 1]
        elif mode == ChannelMode.REMAINDER:
            samples[channel] = context.get_remainder(track, channel)
    if segment.zero_signs:
        _restore_zero_signs(samples, segment.zero_signs)
    return samples


def decode_archive(
    side_info: SideInfo,
    header: ArchiveHeader,
    mix: Signal,
    track_indices: Collection[int] | None = None,
    segment_indices: Collection[int] | None = None,
    threads: int | None = None,
) -> Iterator[dict[int, Float64Array]]:
    """Yield each segment's samples by track index. `mix` must pass `is_archive_mix`.

    By default, all tracks and segments are decoded. A track that has ended is left out.
    """
    assert side_info.archive is not None
    bodies, padded_mix = side_info.archive.segments, resize_signal(mix, side_info.length)

    def decode_segment(index: int) -> dict[int, Float64Array]:
        requested = set(header.list_track_indices(index))
        if track_indices is not None:
            requested &= set(track_indices)
        context = SegmentContext(header, padded_mix, index)
        decoded: dict[int, Float64Array] = {}
        for segment in parse_archive_segment(bodies[index] or b"", header, index):
            if len(decoded) == len(requested):
                break
            track = header.tracks[segment.track_index]
            samples = _decode_track(context, track, segment)
            if compute_track_digest(samples) != track.digests[index]:
                raise make_corruption_error(
                    f"lossless segment {index + 1} of '{track.name}' fails its checksum"
                )
            context.add_track(track, samples)
            if segment.track_index in requested:
                decoded[segment.track_index] = samples
        return decoded

    indices = range(len(bodies)) if segment_indices is None else segment_indices
    return map_in_order(decode_segment, indices, threads)
