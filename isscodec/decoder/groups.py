"""The core decoder: it reconstructs groups of sources from their mixes, segment by segment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.bitstream.side_info import Payload, Tune
from isscodec.coding.cascade import SeparationStage, build_cascade
from isscodec.coding.model_syntax import GroupDimensions
from isscodec.coding.source_model import GroupModel
from isscodec.coding.subbands import get_max_block_length, get_subbands
from isscodec.coding.symbols import LayerDecoder
from isscodec.coding.weights import load_symbol_model
from isscodec.decoder.segment import (
    Innovation,
    PostFilterMode,
    decode_group,
    decode_innovations,
    decode_models,
    open_layers,
)
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.segments import (
    SEGMENT_OVERLAP,
    Segment,
    fold_segment,
    split_into_segments,
    unfold_boundary,
)
from isscodec.dsp.signal import Signal
from isscodec.runtime.parallel import map_in_order


@dataclass(frozen=True)
class DecoderGroup:
    """Sources of one or two channels that sum to `mix`, or that are in no mix if it is None."""

    source_count: int
    channel_count: int
    mix: Signal | None

    @property
    def dimensions(self) -> GroupDimensions:
        return GroupDimensions(self.source_count, self.channel_count, self.mix is not None)


class SubbandSymbols(NamedTuple):
    """The bit-exact part of decoding, for one subband of one group in one segment."""

    stages: list[SeparationStage]
    innovations: list[Innovation]  # one per stage, or none if the segment has no layer


class _DecodedSegment(NamedTuple):
    segment: Segment
    models: list[GroupModel] | None  # None if the model chunk is corrupt
    sources: list[Float32Array]  # per group, folded (sources, channels, samples)


def list_payload_segments(payload: Payload, length: int, sample_rate: int) -> list[Segment]:
    block_length = get_max_block_length(sample_rate)
    if payload.segment_length % block_length:
        raise make_corruption_error(
            f"segment_length={payload.segment_length} is not a multiple of"
            f" the longest block, {block_length} samples"
        )
    return split_into_segments(length, payload.segment_length, block_length)


def decode_segment_models(
    payload: Payload, groups: Sequence[DecoderGroup], sample_rate: int, segment: Segment
) -> list[GroupModel] | None:
    """Return the model of each group in `segment`, or None if its model chunk is corrupt."""
    index = segment.start // payload.segment_length
    data = payload.models[index]
    if data is None:
        return None
    return decode_models(
        data,
        [group.dimensions for group in groups],
        load_symbol_model(payload.symbol_model),
        get_subbands(sample_rate),
        segment.length,
        label=f"segment {index + 1}",
    )


def _open_segment_layers(payload: Payload, segment: Segment) -> list[LayerDecoder]:
    """Open the layers of `segment` that are below its first corrupt layer chunk."""
    chunks = []
    for layer in payload.layers:
        chunk = layer[segment.start // payload.segment_length]
        if chunk is None:
            break
        chunks.append(chunk)
    return open_layers(chunks, load_symbol_model(payload.symbol_model))


def decode_symbols(
    payload: Payload, groups: Sequence[DecoderGroup], length: int, sample_rate: int
) -> Iterator[SubbandSymbols]:
    """Entropy-decode `payload` by segment, group and subband, without reading any mix.

    Segments whose model chunk is corrupt are skipped.
    """
    subbands = get_subbands(sample_rate)
    for segment in list_payload_segments(payload, length, sample_rate):
        models = decode_segment_models(payload, groups, sample_rate, segment)
        if models is None:
            continue
        layers = _open_segment_layers(payload, segment)
        for group, model in zip(groups, models, strict=True):
            _, channel_count, has_mix = group.dimensions
            for subband, subband_model in zip(subbands, model.subbands, strict=True):
                grid, stages = build_cascade(
                    subband_model, model.masking, subband, channel_count, has_mix
                )
                innovations = decode_innovations(layers, stages, grid, channel_count)
                yield SubbandSymbols(stages, list(innovations))


def _read_folded_mix(group: DecoderGroup, segment: Segment) -> Float32Array:
    if group.mix is None:
        return np.zeros((group.channel_count, segment.length), np.float32)
    stop = segment.start + segment.length
    samples = group.mix.read(segment.start - SEGMENT_OVERLAP, stop + SEGMENT_OVERLAP)
    return fold_segment(samples, segment)


def _conceal_group(group: DecoderGroup, segment: Segment) -> Float32Array:
    """Divide the mix equally among the sources, for a segment that has no model."""
    sources = np.stack([_read_folded_mix(group, segment)] * group.source_count)
    sources /= group.source_count
    return sources


def _apply_silent_intervals(
    sources: Float32Array, model: GroupModel, has_mix: bool, offset: int
) -> None:
    """Zero the silent intervals in `sources`, which start at sample `offset` of their segment.

    With a mix, the removed leakage is added to the last source in the cascade that is not silent.
    """
    intervals = [np.clip(i - offset, 0, sources.shape[-1]) for i in model.silent_intervals]
    recipients: list[int] = []  # in order of priority
    if has_mix:
        recipients = [int(j) for m in model.subbands[::-1] for j in m.source_order[::-1]]
        recipients += range(len(sources))
    for start, stop in pairwise(np.unique(np.concatenate(intervals))):
        silent_sources = [
            source
            for source, bounds in enumerate(intervals)
            if ((bounds[:, 0] <= start) & (start < bounds[:, 1])).any()
        ]
        recipient = next((source for source in recipients if source not in silent_sources), None)
        for source in silent_sources:
            if recipient is not None:
                sources[recipient, :, start:stop] += sources[source, :, start:stop]
            sources[source, :, start:stop] = 0


def decode_groups(
    payload: Payload,
    groups: Sequence[DecoderGroup],
    length: int,
    sample_rate: int,
    tune: Tune,
    start: int = 0,
    stop: int | None = None,
    wiener: bool = False,
    threads: int | None = None,
    post_filter: bool = True,
) -> Iterator[list[Float32Array]]:
    """Yield consecutive blocks of samples `start..stop`: per group, (sources, channels, samples).

    With `wiener`, no layer is decoded. Without `post_filter`, the output is the normative one. A
    segment with a corrupt layer chunk uses only the layers below it; one with a corrupt model
    chunk divides the mix equally among the sources.
    """
    stop = length if stop is None else stop
    subbands = get_subbands(sample_rate)
    load_symbol_model(payload.symbol_model)  # rejects an unknown one, even if no model is intact
    mode = PostFilterMode.OFF
    if post_filter:
        mode = PostFilterMode.NOISE_FILLING if tune == "listen" else PostFilterMode.ESTIMATE

    def decode_segment(segment: Segment) -> _DecodedSegment:
        models = decode_segment_models(payload, groups, sample_rate, segment)
        if models is None:
            return _DecodedSegment(segment, None, [_conceal_group(g, segment) for g in groups])
        layers = [] if wiener else _open_segment_layers(payload, segment)
        sources = [
            decode_group(model, g.dimensions, subbands, layers, _read_folded_mix(g, segment), mode)
            for model, g in zip(models, groups, strict=True)
        ]
        return _DecodedSegment(segment, models, sources)

    def finish_block(
        decoded: _DecodedSegment, block: list[Float32Array], position: int
    ) -> Iterator[list[Float32Array]]:
        """Crop `block`, which starts at sample `position`, and apply the silent intervals."""
        crop_start, crop_stop = max(start - position, 0), min(stop - position, block[0].shape[-1])
        if crop_start < crop_stop:
            block = [sources[..., crop_start:crop_stop] for sources in block]
            offset = position + crop_start - decoded.segment.start
            for sources, model, group in zip(block, decoded.models or [], groups, strict=False):
                _apply_silent_intervals(sources, model, group.mix is not None, offset)
            yield block

    overlap = SEGMENT_OVERLAP
    required_segments = [
        segment
        for segment in list_payload_segments(payload, length, sample_rate)
        if segment.start - overlap < stop and start < segment.start + segment.length + overlap
    ]
    previous: _DecodedSegment | None = None
    for current in map_in_order(decode_segment, required_segments, threads):
        segment = current.segment
        if previous:
            pairs = zip(previous.sources, current.sources, strict=True)
            unfolded = [unfold_boundary(tail, head) for tail, head in pairs]
            tails, heads = (
                [s[..., :overlap] for s in unfolded],
                [s[..., overlap:] for s in unfolded],
            )
            yield from finish_block(previous, tails, segment.start - overlap)
            yield from finish_block(current, heads, segment.start)
        previous = current._replace(sources=[s[..., -overlap:].copy() for s in current.sources])
        interior = slice(0 if segment.is_first else overlap, None if segment.is_last else -overlap)
        interiors = [sources[..., interior] for sources in current.sources]
        yield from finish_block(current, interiors, segment.start + interior.start)
