"""Encoding of one segment: its model once, then each layer at a requested noise level."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from isscodec.coding import range_coder
from isscodec.coding.cascade import (
    SeparationStage,
    add_tile_product,
    build_cascade,
    compute_tile_product,
)
from isscodec.coding.model_syntax import MAX_FACTOR_ENTRY_COUNT, GroupDimensions, ParameterCoder
from isscodec.coding.source_model import GroupModel
from isscodec.coding.subbands import Subband, TileGrid
from isscodec.coding.symbols import STEP_INDEX_BITS
from isscodec.coding.weights import SymbolModel
from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.dsp.segments import MIN_SILENCE_LENGTH, Segment, fold_segment
from isscodec.dsp.signal import Signal
from isscodec.encoder.analysis.subbands import SubbandAnalysis, analyse_group
from isscodec.encoder.layer_encoder import LayerEncoder
from isscodec.encoder.overrides import NO_OVERRIDES, EncoderOverrides
from isscodec.encoder.presets import EncoderPreset, SourceRole, build_masking, round_noise_level
from isscodec.encoder.trellis import QuantiserTarget

MAX_BYTES_PER_INDEX = 16  # an upper bound, which sizes the range coder's buffer
LAGRANGE_MULTIPLIER = 0.35  # tuned: squared quantiser steps of distortion per bit
# Tuned: all layers share one model, which is fitted at this fraction of the way from the base
# layer's noise level to the top layer's.
MODEL_NOISE_FRACTION = 0.35
# Derived from `compute_step_size`: a step index is a float with 8 mantissa bits and this bias.
STEP_INDICES_PER_OCTAVE, STEP_EXPONENT_BIAS = 256, 16


@dataclass(frozen=True)
class EncoderGroup:
    """Sources of one or two channels that sum to `mix`, or that are in no mix."""

    sources: Sequence[Signal]
    mix: Signal | None
    weights_db: Sequence[float]  # of each source's error
    roles: Sequence[SourceRole]

    @property
    def dimensions(self) -> GroupDimensions:
        channel_count = self.sources[0].channel_count
        return GroupDimensions(len(self.sources), channel_count, self.mix is not None)


class EncoderContext(NamedTuple):
    """The inputs and settings that all segments of a song share."""

    groups: Sequence[EncoderGroup]
    subbands: list[Subband]
    log2_mean_power: float
    preset: EncoderPreset
    symbol_model: SymbolModel
    overrides: EncoderOverrides = NO_OVERRIDES


class SubbandCascade(NamedTuple):
    analysis: SubbandAnalysis
    grid: TileGrid
    stages: list[SeparationStage]


class StageState(NamedTuple):
    """A stage after some layers. Both are (KLT components, coefficients), for a step size of 1."""

    innovation: Float32Array
    cumulative_values: Float32Array  # the sum of those layers' dequantised values


class EncodedLayer(NamedTuple):
    data: bytes
    step_index: int
    stages: list[StageState]  # of all cascades, in coding order; empty in the top layer


StageEncoder = Callable[[SeparationStage, TileGrid, StageState], Float32Array]
"""Codes `innovation - cumulative_values`, and returns its dequantised values."""


def _find_silent_intervals(audio: Float32Array, length: int) -> Int64Array:
    """Return the start and stop of each run of at least `MIN_SILENCE_LENGTH` zeros, (runs, 2).

    `audio` is (channels, `length` samples plus a margin of `MIN_SILENCE_LENGTH` at each end).
    """
    is_active = audio.any(0)
    if is_active.reshape(-1, MIN_SILENCE_LENGTH // 4).any(1).all():  # fast path: no run is possible
        return np.zeros((0, 2), np.int64)
    runs = np.flatnonzero(np.diff(is_active, prepend=True, append=True)).reshape(-1, 2)
    runs = runs[runs[:, 1] - runs[:, 0] >= MIN_SILENCE_LENGTH]
    runs = np.clip(runs - MIN_SILENCE_LENGTH, 0, length)
    return runs[runs[:, 0] < runs[:, 1]]


def read_segment(group: EncoderGroup, segment: Segment) -> tuple[Float32Array, list[Int64Array]]:
    """Return the folded audio and each source's silent intervals.

    The audio is (sources + 1, channels, samples). Its last entry is the mix, or zeros without one.
    """
    shape = (len(group.sources) + 1, group.dimensions.channel_count, segment.length)
    audio = np.zeros(shape, np.float32)
    start = segment.start - MIN_SILENCE_LENGTH
    stop = segment.start + segment.length + MIN_SILENCE_LENGTH
    silent_intervals = []
    for index, source in enumerate(group.sources):
        samples = source.read(start, stop)
        silent_intervals.append(_find_silent_intervals(samples, segment.length))
        audio[index] = fold_segment(samples, segment)
    if group.mix is not None:
        audio[-1] = fold_segment(group.mix.read(start, stop), segment)
    return audio, silent_intervals


def compute_step_index(log2_noise_ratio: float) -> int:
    """Return the index of the step size that scales the noise power by 2**`log2_noise_ratio`."""
    exponent, fraction = divmod(log2_noise_ratio / 2 + STEP_EXPONENT_BIAS, 1)
    mantissa = round(STEP_INDICES_PER_OCTAVE * (2**fraction - 1))
    step_index = STEP_INDICES_PER_OCTAVE * exponent + mantissa
    return int(np.clip(step_index, STEP_INDICES_PER_OCTAVE, 2**STEP_INDEX_BITS - 1))


def _encode_base_cascade(cascade: SubbandCascade, encode_stage: StageEncoder) -> None:
    """Encode the base layer of one cascade in closed loop, with the decoder's estimates.

    A stage's target is its source plus its allocation of the error that earlier stages left in the
    remaining mix.
    """
    analysis, grid, stages = cascade
    sources, source_order = analysis.source_coefficients, analysis.model.source_order
    remaining_mix = analysis.mix_coefficients.copy()
    accumulated_error = remaining_mix.copy()  # the remaining mix minus the sources still in it
    for source_index in source_order:
        accumulated_error -= sources[source_index]
    for stage, source_index in zip(stages, source_order, strict=False):
        estimate = compute_tile_product(stage.wiener_gain, remaining_mix, grid)
        prediction_error = sources[source_index] - estimate
        add_tile_product(prediction_error, stage.error_allocation, accumulated_error, grid, 1.0)
        innovation = compute_tile_product(stage.klt, prediction_error, grid)
        state = StageState(innovation, np.zeros(innovation.shape, np.float32))
        add_tile_product(estimate, stage.inverse_klt, encode_stage(stage, grid, state), grid, 1.0)
        remaining_mix -= estimate
        accumulated_error += sources[source_index]
        accumulated_error -= estimate


class SegmentEncoder:
    """Fits and codes a segment's model on construction; `encode_layer` may then be called often.

    The model is fitted for layers from `base_log2_noise_level` down to `top_log2_noise_level`.

    Attributes:
        log2_noise_level: that of the model's masking threshold, and of a step size of 1.
        cascades: one for each subband of each group, in coding order.
        model_data: the coded models of all groups.
        context_weights: the parameter coder's adaptive weights after coding them.
    """

    def __init__(
        self,
        context: EncoderContext,
        segment: Segment,
        base_log2_noise_level: float,
        top_log2_noise_level: float,
    ):
        noise_range = top_log2_noise_level - base_log2_noise_level
        log2_noise_level = base_log2_noise_level + MODEL_NOISE_FRACTION * noise_range
        preset, log2_mean_power = context.preset, context.log2_mean_power
        self.context = context
        self.log2_noise_level = round_noise_level(preset, log2_noise_level, log2_mean_power)
        # Compensating for that rounding keeps the model's size smooth in the noise level.
        rounding_ratio = 2 ** (log2_noise_level - self.log2_noise_level)
        preset = replace(preset, target_distortion=preset.target_distortion * rounding_ratio)
        self.cascades: list[SubbandCascade] = []
        self.models: list[GroupModel] = []
        for group in context.groups:
            dimensions = group.dimensions
            audio, silent_intervals = read_segment(group, segment)
            masking = build_masking(preset, log2_noise_level, log2_mean_power, group.weights_db)
            analyses = analyse_group(
                audio, dimensions, group.roles, context.subbands, masking,
                log2_noise_level - top_log2_noise_level, preset, context.overrides,
            )  # fmt: skip
            subband_models = [analysis.model for analysis in analyses]
            self.models.append(GroupModel(silent_intervals, masking, subband_models))
            for subband, analysis in zip(context.subbands, analyses, strict=True):
                grid, stages = build_cascade(
                    analysis.model, masking, subband, dimensions.channel_count, dimensions.has_mix
                )
                self.cascades.append(SubbandCascade(analysis, grid, stages))
        self.model_data, self.context_weights = self._encode_models(segment.length)

    def _encode_models(self, segment_length: int) -> tuple[bytes, Int64Array]:
        context = self.context
        max_byte_count = MAX_BYTES_PER_INDEX * MAX_FACTOR_ENTRY_COUNT * len(self.cascades)
        coder = range_coder.create_encoder(max_byte_count)
        parameter_coder = ParameterCoder(
            coder, context.symbol_model.context_weights, context.subbands, segment_length
        )
        for group, model in zip(context.groups, self.models, strict=True):
            parameter_coder.code_group(group.dimensions, model)
        return range_coder.finish_encoding(coder), parameter_coder.context_weights

    def encode_layer(
        self, log2_noise_level: float, lower_layer: EncodedLayer | None, is_top_layer: bool
    ) -> EncodedLayer:
        """Encode the refinement of `lower_layer`, or the base layer if that is None.

        The layer is empty unless its step is finer than the lower layer's, because a decoder
        derives the noise level from the step of the top non-empty layer.
        """
        step_index = compute_step_index(log2_noise_level - self.log2_noise_level)
        if lower_layer and step_index >= lower_layer.step_index:
            return lower_layer._replace(data=b"")
        index_count = sum(
            cascade.analysis.mix_coefficients.size * len(cascade.stages)
            for cascade in self.cascades
        )
        coder = range_coder.create_encoder(MAX_BYTES_PER_INDEX * index_count + STEP_INDEX_BITS)
        layer_encoder = LayerEncoder(
            coder,
            self.context.symbol_model.network,
            lower_layer.step_index if lower_layer else None,
            step_index,
            self.context.preset.variance_threshold_shift,
        )
        states: list[StageState] = []

        def encode_stage(stage: SeparationStage, grid: TileGrid, state: StageState) -> Float32Array:
            target_values = state.innovation - state.cumulative_values
            target_values /= layer_encoder.step_size
            target = QuantiserTarget(target_values, LAGRANGE_MULTIPLIER)
            values = layer_encoder.encode_stage(stage, grid, state.cumulative_values, target)
            if not is_top_layer:
                states.append(StageState(state.innovation, state.cumulative_values + values))
            return values

        lower_states = iter(lower_layer.stages if lower_layer else [])
        for cascade in self.cascades:
            layer_encoder.start_subband()
            if lower_layer:
                for stage in cascade.stages:
                    encode_stage(stage, cascade.grid, next(lower_states))
            elif cascade.stages:
                _encode_base_cascade(cascade, encode_stage)
        data = range_coder.finish_encoding(coder) if index_count else b""
        return EncodedLayer(data, step_index, states)
