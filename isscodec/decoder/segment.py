"""Decoding of one segment: entropy decoding, which needs no mix, and then reconstruction."""

from collections.abc import Iterator, Sequence
from enum import Enum, auto
from typing import NamedTuple

import numpy as np

from isscodec.coding.cascade import (
    SeparationStage,
    add_tile_product,
    build_cascade,
    compute_tile_product,
)
from isscodec.coding.model_syntax import GroupDimensions, ParameterCoder
from isscodec.coding.post_filter import PostFilterInput, estimate_error
from isscodec.coding.range_coder import create_decoder
from isscodec.coding.source_model import GroupModel
from isscodec.coding.subbands import Subband, TileGrid, analyse_subbands, synthesise_subbands
from isscodec.coding.symbols import LayerDecoder
from isscodec.coding.weights import SymbolModel
from isscodec.dsp.arrays import Float32Array


class PostFilterMode(Enum):
    OFF = auto()  # the normative output
    ESTIMATE = auto()  # add the estimated quantisation error
    NOISE_FILLING = auto()  # also add noise to the bins whose value is 0


class Innovation(NamedTuple):
    """One stage's dequantised innovation: (components, coefficients), in model steps."""

    base_layer_values: Float32Array
    cumulative_values: Float32Array  # the sum over all layers


def decode_models(
    data: bytes,
    groups: Sequence[GroupDimensions],
    symbol_model: SymbolModel,
    subbands: list[Subband],
    segment_length: int,
    label: str = "source model",
) -> list[GroupModel]:
    """Decode the model chunk `data` to one model per group. `label` starts error messages."""
    weights = symbol_model.context_weights
    coder = ParameterCoder(create_decoder(data), weights, subbands, segment_length, label)
    return [coder.code_group(dimensions, None) for dimensions in groups]


def open_layers(layer_chunks: Sequence[bytes], symbol_model: SymbolModel) -> list[LayerDecoder]:
    """Decode the header of each of a segment's `layer_chunks`. Empty chunks are skipped."""
    layers: list[LayerDecoder] = []
    for chunk in filter(None, layer_chunks):
        lower_step_index = layers[-1].step_index if layers else None
        layers.append(LayerDecoder(create_decoder(chunk), symbol_model.network, lower_step_index))
    return layers


def decode_innovations(
    layers: Sequence[LayerDecoder],
    stages: Sequence[SeparationStage],
    grid: TileGrid,
    channel_count: int,
) -> Iterator[Innovation]:
    """Yield the innovation of each of one subband's `stages`, or nothing if `layers` is empty."""
    if not layers:
        return
    for layer in layers:
        layer.start_subband()
    base_layer, *enhancement_layers = layers
    for stage in stages:
        zeros = np.zeros((channel_count, grid.block_starts[-1]), np.float32)
        base_layer_values = values = base_layer.decode_stage(stage, grid, zeros)
        for layer in enhancement_layers:
            values = values + layer.decode_stage(stage, grid, values)
        yield Innovation(base_layer_values, values)


def _run_cascade(
    remaining_mix: Float32Array,
    grid: TileGrid,
    stages: Sequence[SeparationStage],
    layers: Sequence[LayerDecoder],
    post_filter_mode: PostFilterMode,
    sources: Sequence[Float32Array],
) -> None:
    """Separate one subband into `sources`, which start at zero and are in cascade order.

    All signals are (channels, coefficients), and `remaining_mix` is overwritten. Only the base
    layer is inside the prediction loop. Enhancement layers and the post-filter add a correction
    outside it, and the later sources subtract the accumulated correction to preserve the sum.
    """
    accumulated_correction = np.zeros(remaining_mix.shape, np.float32)
    innovations = decode_innovations(layers, stages, grid, len(remaining_mix))
    for index, (stage, source) in enumerate(zip(stages, sources, strict=False)):
        add_tile_product(source, stage.wiener_gain, remaining_mix, grid, 1.0)
        remaining_mix -= source
        if not layers:
            continue
        (base_layer_values, cumulative_values), top_layer = next(innovations), layers[-1]
        if post_filter_mode is PostFilterMode.OFF:
            refinement = np.zeros_like(cumulative_values)  # in steps of the top layer
        else:
            signals = PostFilterInput(cumulative_values, source, remaining_mix, stage.klt)
            tiles = top_layer.build_tile_context(stage, stage.power_ratio)
            noise_filling = post_filter_mode is PostFilterMode.NOISE_FILLING
            refinement = estimate_error(tiles, grid, signals, noise_filling, seed=index)
        add_tile_product(source, stage.inverse_klt, base_layer_values, grid, 1.0)
        add_tile_product(remaining_mix, stage.inverse_klt, base_layer_values, grid, -1.0)
        if not top_layer.is_base_layer:
            refinement += (cumulative_values - base_layer_values) / top_layer.step_size
        correction = compute_tile_product(stage.inverse_klt, refinement, grid, top_layer.step_size)
        if index > 0:
            add_tile_product(correction, stage.error_allocation, accumulated_correction, grid, -1.0)
        accumulated_correction += correction
        source += correction
    if len(sources) > len(stages):
        np.subtract(remaining_mix, accumulated_correction, out=sources[-1])


def decode_group(
    model: GroupModel,
    dimensions: GroupDimensions,
    subbands: list[Subband],
    layers: Sequence[LayerDecoder],
    mix: Float32Array,
    post_filter_mode: PostFilterMode,
) -> Float32Array:
    """Return one segment's (sources, channels, samples), still folded at its boundaries.

    `mix` is (channels, samples) and folded too. It is zero if the group has no mix.
    """
    source_count, channel_count, has_mix = dimensions
    tilings = [subband_model.split_depths for subband_model in model.subbands]
    mix_coefficients = analyse_subbands(mix.copy(), subbands, tilings)
    source_coefficients = [np.zeros((source_count, *c.shape), np.float32) for c in mix_coefficients]
    for subband, subband_model, remaining_mix, coefficients in zip(
        subbands, model.subbands, mix_coefficients, source_coefficients, strict=True
    ):
        grid, stages = build_cascade(subband_model, model.masking, subband, channel_count, has_mix)
        ordered_sources = [coefficients[source] for source in subband_model.source_order]
        _run_cascade(remaining_mix, grid, stages, layers, post_filter_mode, ordered_sources)

    sources = source_coefficients[0]  # synthesis is in place, in the top subband's array
    active_sources = sorted({int(source) for m in model.subbands for source in m.source_order})
    remainder_source = active_sources.pop() if has_mix and active_sources else None
    for source in active_sources:
        synthesise_subbands([c[source] for c in source_coefficients], subbands, tilings)
    if remainder_source is not None:  # saves a transform, and makes the sources sum to the mix
        sources[remainder_source] = mix
        for source in active_sources:
            sources[remainder_source] -= sources[source]
    return sources
