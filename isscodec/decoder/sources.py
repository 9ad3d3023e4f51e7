"""The core's sources as signals: each stem's image and its unobserved component."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.bitstream.side_info import MAX_SEGMENT_SAMPLES, SideInfo
from isscodec.decoder.groups import DecoderGroup, decode_groups
from isscodec.decoder.routing import build_group_routings
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import (
    BlockStreamBuffer,
    LazySignal,
    resize_signal,
    select_channels,
)
from isscodec.dsp.signal import Signal
from isscodec.model.mixing import MixingModel


class DecodeContext(NamedTuple):
    """The arguments of one decode, with the mixing model parsed."""

    side_info: SideInfo
    mixing: MixingModel
    mix: Signal
    start: int
    stop: int
    names: list[str]
    wiener: bool
    threads: int | None
    post_filter: bool

    @property
    def indices(self) -> dict[str, int]:
        """The index of each requested stem, by name."""
        stems = self.side_info.stems
        return {stem.name: index for index, stem in enumerate(stems) if stem.name in self.names}


def build_decoder_groups(
    side_info: SideInfo, mixing: MixingModel, mix: Signal
) -> list[DecoderGroup]:
    """The groups as the core takes them, in the order of `build_group_routings`."""
    routings = build_group_routings(mixing)
    row_count = sum(routing.source_count * routing.channel_count for routing in routings)
    sample_count = row_count * min(side_info.payload.segment_length, side_info.length)
    if not 0 < sample_count <= MAX_SEGMENT_SAMPLES:
        raise make_corruption_error(
            f"its mixing model gives {sample_count} samples a segment, "
            f"outside 1 to {MAX_SEGMENT_SAMPLES}"
        )
    pre_master_mix = mixing.bus.invert(resize_signal(mix, side_info.length))
    return [
        DecoderGroup(
            routing.source_count,
            routing.channel_count,
            None if routing.is_unobserved else select_channels(pre_master_mix, routing.channels),
        )
        for routing in routings
    ]


class SourceReader:
    """The sources in `start..stop`. They are decoded as they are read, which must be in order."""

    def __init__(self, context: DecodeContext, start: int, stop: int) -> None:
        self._side_info = side_info = context.side_info
        self._routings = build_group_routings(context.mixing)
        start, stop = max(start, 0), min(stop, side_info.length)
        blocks = decode_groups(
            side_info.payload,
            build_decoder_groups(side_info, context.mixing, context.mix),
            side_info.length,
            side_info.sample_rate,
            side_info.tune,
            start,
            stop,
            context.wiener,
            context.threads,
            context.post_filter,
        )
        self.buffer = BlockStreamBuffer(blocks, start)
        indices = range(len(side_info.stems))
        self.images = [self._gather_channels(index, is_unobserved=False) for index in indices]
        self.unobserved = [self._gather_channels(index, is_unobserved=True) for index in indices]

    def _gather_channels(self, stem_index: int, is_unobserved: bool) -> Signal:
        """A stem's image or unobserved component, from the groups that hold its channels."""
        side_info, buffer = self._side_info, self.buffer
        channel_count = (side_info.stems[stem_index] if is_unobserved else side_info).channel_count
        locations = [
            (routing.channels, group_index, routing.stem_indices.index(stem_index))
            for group_index, routing in enumerate(self._routings)
            if routing.is_unobserved == is_unobserved and stem_index in routing.stem_indices
        ]

        def compute_block(start: int, stop: int) -> Float32Array:
            if locations and channel_count <= 2:
                return buffer.read(*locations[0][1:], start, stop)
            block = np.zeros((channel_count, stop - start), np.float32)
            for channels, group_index, source_index in locations:
                block[channels] = buffer.read(group_index, source_index, start, stop)
            return block

        return LazySignal(channel_count, side_info.length, compute_block)


def redistribute_projection_error(mixing: MixingModel, images: list[Signal]) -> list[Signal]:
    """Change the images of a unity-gain sum so that the stems taken from them sum to the mix.

    Coding noise gives the image of a mono stem a side component, which the stem cannot represent.
    That component is shared equally among the multichannel stems that are not silent.
    """
    channel_count, length = images[0].channel_count, images[0].length
    pairs = list(zip(mixing.stems, images, strict=True))
    projected = [
        (stem.matrix @ stem.unmixing, image)
        for stem, image in pairs
        if len(stem.unmixing) < channel_count
    ]
    receivers = [
        (stem.matrix.any(1, keepdims=True), image)
        for stem, image in pairs
        if len(stem.unmixing) > 1
    ]
    if not any(projection.trace() % 2 for projection, _ in projected):  # all fill whole pairs
        return images

    @lru_cache(maxsize=1)
    def compute_correction(start: int, stop: int) -> Float32Array:
        error = np.zeros((channel_count, stop - start), np.float32)
        receiver_counts = np.zeros_like(error)
        for projection, image in projected:
            block = image.read(start, stop)
            error += block - projection @ block
        for is_routed, image in receivers:
            receiver_counts += is_routed & image.read(start, stop).any(0)
        error /= np.maximum(receiver_counts, 1)
        return error

    def add_correction(image: Signal) -> Signal:
        def compute_block(start: int, stop: int) -> Float32Array:
            block = image.read(start, stop)
            return block + compute_correction(start, stop) * block.any(0)

        return LazySignal(channel_count, length, compute_block)

    return [add_correction(image) if len(stem.unmixing) > 1 else image for stem, image in pairs]
