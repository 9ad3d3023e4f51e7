"""What the encoder and the decoder share above one channel pair: references and digests."""

import hashlib
from collections.abc import Iterator, Sequence

import numpy as np

from isscodec.bitstream.archive import (
    DIGEST_BYTES,
    ArchiveHeader,
    ArchiveTrack,
    ChannelMode,
    TrackSegment,
)
from isscodec.coding.lossless.channels import Reference
from isscodec.dsp.arrays import Float64Array
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal

DIGEST_BLOCK_LENGTH = 1 << 16


def compute_track_digest(samples: Float64Array) -> bytes:
    return hashlib.sha256(np.ascontiguousarray(samples, "<f8").data).digest()[:DIGEST_BYTES]


def compute_mix_digest(mix: Signal, length: int) -> bytes:
    """Hash the values of the samples `0..length`, whatever their container and sample format."""
    digest = hashlib.sha256()
    for start, stop in split_range(0, length, DIGEST_BLOCK_LENGTH):
        frames = mix.read(start, stop).T + np.float32(0)  # adding 0 turns -0 into 0
        digest.update(np.ascontiguousarray(frames, "<f4").data)
    return digest.digest()


def list_coded_pairs(channel_modes: bytes) -> Iterator[list[int]]:
    """Yield the coded channels among channels 0 and 1, then among 2 and 3, and so on."""
    for start, stop in split_range(0, len(channel_modes), 2):
        yield [index for index in range(start, stop) if channel_modes[index] == ChannelMode.CODED]


def _list_mix_channels(track: ArchiveTrack, channel: int) -> range:
    mix_channels = range(track.first_mix_channel, track.first_mix_channel + track.mix_channel_count)
    return mix_channels if track.channel_count == 1 else mix_channels[channel : channel + 1]


def _drop_redundant_rows(rows: Sequence[Float64Array]) -> list[Float64Array]:
    return [
        row
        for index, row in enumerate(rows)
        if row.any() and not (index and np.array_equal(row, rows[0]))
    ]


class SegmentContext:
    """One segment of the mix, and the sum of the tracks that have been coded in it so far."""

    def __init__(self, header: ArchiveHeader, mix: Signal, index: int) -> None:
        self._start = index * header.segment_length
        self._segment_length = header.segment_length
        length = max(map(self.get_length, header.tracks))
        self._mix = np.zeros((mix.channel_count, length))
        if header.mix_digest:
            mix_start = self._start + header.mix_offset
            self._mix += mix.read(mix_start, mix_start + length)
        self._sum = np.zeros_like(self._mix)

    def get_length(self, track: ArchiveTrack) -> int:
        return min(track.length - self._start, self._segment_length)

    def get_remainder(self, track: ArchiveTrack, channel: int) -> Float64Array:
        """Return what the mix has left for a channel of `track`; zeros if it is not in the mix."""
        length = self.get_length(track)
        for row in _list_mix_channels(track, channel):
            return self._mix[row, :length] - self._sum[row, :length]
        return np.zeros(length)

    def list_references(
        self, track: ArchiveTrack, segment: TrackSegment, pair_index: int
    ) -> list[Reference]:
        channels = range(track.channel_count)[2 * pair_index : 2 * pair_index + 2]
        rows = [row for channel in channels for row in _list_mix_channels(track, channel)][:2]
        length, scale = self.get_length(track), 2.0**segment.exponent
        sums = [self._sum[row, :length] for row in rows]
        remainders = [self._mix[row, :length] - self._sum[row, :length] for row in rows]
        return [
            Reference(samples * scale, past_taps, future_taps)
            for signals, past_taps, future_taps in [
                (sums, segment.sum_taps, segment.sum_taps),
                (remainders, segment.mix_past_taps, segment.mix_future_taps),
            ]
            if past_taps + future_taps
            for samples in _drop_redundant_rows(signals)
        ]

    def add_track(self, track: ArchiveTrack, samples: Float64Array) -> None:
        for channel, channel_samples in enumerate(samples):
            for row in _list_mix_channels(track, channel):
                self._sum[row, : len(channel_samples)] += channel_samples
