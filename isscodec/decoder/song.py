"""Decoding a song: each stem as the studio supplied it, or as it sounds in the mix."""

import operator
from collections.abc import Callable, Collection, Iterator
from functools import partial

import numpy as np

from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.sources import DecodeContext, SourceReader, redistribute_projection_error
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import (
    resize_signal,
    split_range,
    subtract_signals,
    sum_signals,
)
from isscodec.dsp.signal import ArraySignal, Signal
from isscodec.dsp.views import SignalSlice
from isscodec.model.attribution import attribute_residual, get_attribution_context
from isscodec.model.mixing import MixingModel
from isscodec.model.studio import StudioModel
from isscodec.runtime.parallel import get_default_thread_count, map_in_order

Block = dict[str, Float32Array]

BLOCK_LENGTH = 3 * 2**16  # tuned: much longer than the filters that restore a stem


def _has_residual(mixing: MixingModel) -> bool:
    """Whether the outputs as mixed include a residual. A master bus is not inverted exactly."""
    return mixing.has_residual_source or bool(mixing.bus)


def get_residual_name(side_info: SideInfo) -> str:
    name = "residual"
    while name in {stem.name.casefold() for stem in side_info.stems}:
        name += "_"
    return name


def list_output_names(side_info: SideInfo, as_mixed: bool = False) -> list[str]:
    """The keys of `decode_song`'s blocks: the stems, then any residual."""
    names = [stem.name for stem in side_info.stems]
    if as_mixed and _has_residual(parse_mixing(side_info)):
        names.append(get_residual_name(side_info))
    return names


def _copy_range(signal: Signal, start: int, stop: int) -> Signal:
    """A copy that any thread can read, and that is silent outside `start..stop`."""
    return SignalSlice(ArraySignal(signal.read(start, stop)), -start, signal.length)


def _run_jobs(jobs: Iterator[Callable[[], Block]], threads: int | None) -> Iterator[Block]:
    """Half as many threads suffice, since the segment decoder's threads run meanwhile."""
    return map_in_order(operator.call, jobs, max((threads or get_default_thread_count()) // 2, 1))


def _decode_stems_without_studio_model(context: DecodeContext) -> Iterator[Block]:
    """The stems as supplied, from a file with no studio model."""
    side_info, mixing, delays = context.side_info, context.mixing, (0, *context.mixing.delays)
    sources = SourceReader(context, context.start + min(delays), context.stop + max(delays))
    images = (
        sources.images
        if side_info.mixing
        else redistribute_projection_error(mixing, sources.images)
    )
    outputs: dict[str, Signal] = {}
    for name, index in context.indices.items():
        restored = mixing.restore_stem(index, images[index])
        outputs[name] = SignalSlice(restored, mixing.delays[index], side_info.length)
        if mixing.stems[index].has_unobserved_component:
            outputs[name] = sum_signals([outputs[name], sources.unobserved[index]])
    for block_start, block_stop in split_range(context.start, context.stop, BLOCK_LENGTH):
        sources.buffer.discard_before(block_start + min(delays))
        yield {name: output.read(block_start, block_stop) for name, output in outputs.items()}


def _decode_stems_with_studio_model(context: DecodeContext, studio: StudioModel) -> Iterator[Block]:
    """The stems as supplied, by a studio model. Unobserved components wrap modulo the length."""
    mixing, length, (history, lookahead) = (
        context.mixing,
        context.side_info.length,
        studio.filter_support,
    )
    delays = [studio.delays[index] for index in context.indices.values()] or [0]
    first, last = context.start + min(delays), context.stop + max(delays)
    sources = SourceReader(context, first - history, last + lookahead)
    wraparound_readers = {
        shift: SourceReader(context, first + shift, last + shift) for shift in (-length, length)
    }

    def prepare_job(span: tuple[int, int]) -> Callable[[], Block]:
        sources.buffer.discard_before(span[0] + min(delays) - history)
        for shift, reader in wraparound_readers.items():
            reader.buffer.discard_before(span[0] + min(delays) + shift)
        outputs = {}
        for name, index in context.indices.items():
            block_start, block_stop = (position + studio.delays[index] for position in span)
            image = _copy_range(
                sources.images[index], block_start - history, block_stop + lookahead
            )
            parts = [
                SignalSlice(
                    mixing.restore_stem(index, image), block_start, block_stop - block_start
                )
            ]
            if mixing.stems[index].has_unobserved_component:
                readers = {0: sources, **wraparound_readers}.items()
                unobserved = sum(
                    reader.unobserved[index].read(block_start + shift, block_stop + shift)
                    for shift, reader in readers
                )
                parts.append(
                    SignalSlice(ArraySignal(np.asarray(unobserved)), 0, block_stop - block_start)
                )
            outputs[name] = sum_signals(parts)
        return lambda: {name: output.read(0, output.length) for name, output in outputs.items()}

    jobs = map(prepare_job, split_range(context.start, context.stop, BLOCK_LENGTH))
    return _run_jobs(jobs, context.threads)


def _decode_as_mixed(context: DecodeContext) -> Iterator[Block]:
    """The stems as mixed. Blocks are aligned to the song, so an excerpt equals a whole decode."""
    side_info, mixing, mix = (
        context.side_info,
        context.mixing,
        resize_signal(context.mix, context.side_info.length),
    )
    residual_name = get_residual_name(side_info)
    needs_all = mixing.has_residual_source or residual_name in context.names
    indices = range(len(side_info.stems)) if needs_all else context.indices.values()
    output_indices = indices if residual_name in context.names else context.indices.values()
    margin = get_attribution_context(side_info.sample_rate) if mixing.has_residual_source else 0
    padding_length = margin + (mixing.bus.forward.filter.lookahead if mixing.bus.forward else 0)
    block_spans = split_range(context.start, context.stop, BLOCK_LENGTH)
    if mixing.has_residual_source:
        aligned = split_range(
            context.start // BLOCK_LENGTH * BLOCK_LENGTH, side_info.length, BLOCK_LENGTH
        )
        block_spans = [span for span in aligned if span[0] < context.stop]
    if not block_spans:
        return iter(())
    sources = SourceReader(
        context, block_spans[0][0] - padding_length, block_spans[-1][1] + padding_length
    )

    def compute_block(span: tuple[int, int], images: dict[int, Signal]) -> Block:
        padded = span[0] - margin, span[1] + margin
        mixed = {index: mixing.bus.apply(image, mix) for index, image in images.items()}
        attributed_residuals: dict[int, Float32Array] = {}
        if mixing.has_residual_source:
            mixed = {index: _copy_range(signal, *padded) for index, signal in mixed.items()}
            signals = list(mixed.values())
            residual = subtract_signals(mix, signals)
            attributed_residuals = attribute_residual(
                residual, signals, side_info.sample_rate, span, output_indices
            ).shares
        block = {side_info.stems[index].name: mixed[index].read(*span) for index in output_indices}
        for index, attributed in attributed_residuals.items():
            block[side_info.stems[index].name] += attributed
        if residual_name in context.names:
            block[residual_name] = mix.read(*span) - sum(block.values())
        requested = slice(max(context.start - span[0], 0), context.stop - span[0])
        return {name: block[name][:, requested] for name in context.names}

    def prepare_job(span: tuple[int, int]) -> Callable[[], Block]:
        sources.buffer.discard_before(span[0] - padding_length)
        if not side_info.mixing:
            return partial(compute_block, span, {index: sources.images[index] for index in indices})
        padded = span[0] - padding_length, span[1] + padding_length
        return partial(
            compute_block,
            span,
            {index: _copy_range(sources.images[index], *padded) for index in indices},
        )

    jobs = map(prepare_job, block_spans)
    return _run_jobs(jobs, context.threads) if side_info.mixing else map(operator.call, jobs)


def decode_song(
    side_info: SideInfo,
    mix: Signal,
    *,
    start: int = 0,
    stop: int | None = None,
    wiener: bool = False,
    as_mixed: bool = False,
    names: Collection[str] | None = None,
    threads: int | None = None,
    post_filter: bool = True,
) -> Iterator[Block]:
    """Consecutive blocks that cover `start..stop`, each mapping names to (channels, samples).

    `mix` is already aligned. Stems come as the studio supplied them or, with `as_mixed`, as they
    sound in the mix, to which they then sum. `names` chooses among `list_output_names`.
    Without `post_filter`, the samples are those that the format specifies.
    """
    mixing, stop = parse_mixing(side_info), side_info.length if stop is None else stop
    requested = [
        name for name in list_output_names(side_info, as_mixed) if names is None or name in names
    ]
    context = DecodeContext(
        side_info, mixing, mix, start, stop, requested, wiener, threads, post_filter
    )
    if as_mixed:
        yield from _decode_as_mixed(context)
    elif mixing.studio:
        yield from _decode_stems_with_studio_model(context, mixing.studio)
    else:
        yield from _decode_stems_without_studio_model(context)
