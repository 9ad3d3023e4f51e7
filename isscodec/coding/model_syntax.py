"""The bitstream syntax of a segment's source models. The same methods write and read it."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.coding.cascade import count_stages
from isscodec.coding.parameter_coder import (
    ACTIVATIONS,
    CURVES,
    DIFFUSENESS,
    PAN_OFFSETS,
    SPECTRAL_BASES,
    TILING,
    code_table,
    code_tiling,
)
from isscodec.coding.range_coder import RangeCoder, code_unsigned
from isscodec.coding.source_model import (
    KNOT_COUNT,
    MAX_LOG_POWER_INDEX,
    PAN_ANGLE_COUNT,
    GroupModel,
    Masking,
    SubbandModel,
    build_empty_subband_model,
    compute_spatial_band_indices,
)
from isscodec.coding.subbands import SPLIT_DEPTH_COUNT, Subband, compute_band_edges
from isscodec.dsp.arrays import Int64Array
from isscodec.dsp.segments import MIN_SILENCE_LENGTH

# Limits on one subband, which bound a decoder's memory.
MAX_TILE_COUNT = 1 << 22  # over all sources
MAX_FACTOR_ENTRY_COUNT = 1 << 20  # in the spectral bases and the activations

# Widths of the fixed-length fields.
INTERVAL_COUNT_BITS = 10
SAMPLE_POSITION_BITS = 23
BAND_WIDTH_SHIFT_BITS = 3
FACTOR_STEP_BITS = 4
LOG_POWER_INDEX_BITS = 10
COMPONENT_COUNT_BITS = 6
PAN_ANGLE_BITS = PAN_ANGLE_COUNT.bit_length() - 1
MASKING_EXPONENT_BITS = 4

_EMPTY = np.zeros(0, np.int64)  # a decoder's placeholder for an array that it is about to read


class GroupDimensions(NamedTuple):
    """The properties of a group that follow from the file's header and mixing model."""

    source_count: int
    channel_count: int
    has_mix: bool


def _find_exceeded_limit(
    source_count: int, component_count: int, block_count: int, band_count: int
) -> str | None:
    entry_count = source_count * component_count * (block_count + band_count)
    for name, count, maximum in (
        ("tile_count", source_count * block_count * band_count, MAX_TILE_COUNT),
        ("factor_entry_count", entry_count, MAX_FACTOR_ENTRY_COUNT),
    ):
        if count > maximum:
            return f"{name}={count} exceeds the maximum of {maximum}"
    return None


def is_within_limits(
    source_count: int, component_count: int, block_count: int, band_count: int
) -> bool:
    """Return whether the format allows a subband model with these dimensions."""
    return _find_exceeded_limit(source_count, component_count, block_count, band_count) is None


class ParameterCoder:
    """Codes the group models of one segment, in order.

    Each method takes the value to encode, or None or an empty array when decoding, and returns the
    coded value. `context_weights` adapt as the models are coded. `label` starts error messages.
    """

    def __init__(
        self,
        coder: RangeCoder,
        context_weights: Int64Array,
        subbands: Sequence[Subband],
        segment_length: int,
        label: str = "source model",
    ):
        self.coder, self.context_weights = coder, context_weights.copy()
        self.subbands, self.segment_length, self.label = subbands, segment_length, label
        self.long_block_count = segment_length // subbands[0].stop_bin

    def code_group(self, dimensions: GroupDimensions, model: GroupModel | None) -> GroupModel:
        silent_intervals = [
            self._code_silent_intervals(model.silent_intervals[source] if model else _EMPTY)
            for source in range(dimensions.source_count)
        ]
        subband_models = [
            self._code_subband(dimensions, subband, model.subbands[index] if model else None)
            for index, subband in enumerate(self.subbands)
        ]
        masking = self._code_masking(dimensions.source_count, model.masking if model else None)
        return GroupModel(silent_intervals, masking, subband_models)

    def _make_error(self, cause: str) -> Exception:
        return make_corruption_error(f"{self.label}: {cause}")

    def _code_unsigned(self, bit_count: int, value: int | np.integer) -> int:
        return code_unsigned(self.coder, bit_count, int(value))

    def _code_unsigned_array(self, bit_count: int, count: int, values: Int64Array) -> Int64Array:
        values = values.ravel() if values.size else np.zeros(count, np.int64)
        return np.array([self._code_unsigned(bit_count, value) for value in values], np.int64)

    def _code_log_power_index(self, index: int) -> int:
        bias = 1 << LOG_POWER_INDEX_BITS - 1
        return self._code_unsigned(LOG_POWER_INDEX_BITS, index + bias) - bias

    def _code_table(
        self,
        table_type: int,
        shape: tuple[int, ...],
        values: Int64Array,
        position_contexts: Int64Array = _EMPTY,
    ) -> Int64Array:
        table = values.astype(np.int64, order="C") if values.size else np.zeros(shape, np.int64)
        if not position_contexts.size:
            position_contexts = np.zeros(shape[-1], np.int64)
        weights = self.context_weights[table_type]
        code_table(self.coder, weights, table.reshape(-1, shape[-1]), position_contexts)
        return table

    def _code_curve(self, count: int, indices: Int64Array) -> Int64Array:
        """Code `count` log-power indices as the first one and a table of offsets from it."""
        base = self._code_log_power_index(indices[0] if indices.size else 0)
        curve = base + self._code_table(CURVES, (count,), indices - base)
        extreme = curve[np.abs(curve).argmax()]
        if abs(extreme) > MAX_LOG_POWER_INDEX:
            raise self._make_error(
                f"log_power_index={extreme} exceeds the maximum magnitude of {MAX_LOG_POWER_INDEX}"
            )
        return curve

    def _code_silent_intervals(self, intervals: Int64Array) -> Int64Array:
        has_intervals = self._code_unsigned(1, 1 if len(intervals) else 0)
        count = self._code_unsigned(INTERVAL_COUNT_BITS, len(intervals)) if has_intervals else 0
        max_count = self.segment_length // MIN_SILENCE_LENGTH + 2
        if count > max_count:
            raise self._make_error(
                f"silent_interval_count={count} exceeds the maximum of {max_count}"
            )
        bounds = self._code_unsigned_array(SAMPLE_POSITION_BITS, 2 * count, intervals)
        if (np.diff(bounds, append=self.segment_length + 1) <= 0).any():
            raise self._make_error(
                f"silent interval bounds must increase, and be at most {self.segment_length}"
            )
        return bounds.reshape(-1, 2)

    def _code_masking(self, source_count: int, masking: Masking | None) -> Masking:
        masking = masking or Masking(0, _EMPTY, _EMPTY, _EMPTY)
        exponent = self._code_unsigned(MASKING_EXPONENT_BITS, masking.exponent)
        offsets = self._code_curve(source_count, masking.offsets)
        if exponent == 0:
            return Masking(0, offsets, *np.zeros((2, KNOT_COUNT), np.int64))
        tilt = self._code_curve(KNOT_COUNT, masking.tilt)
        return Masking(exponent, offsets, tilt, self._code_curve(KNOT_COUNT, masking.floor))

    def _code_split_depths(self, split_depths: Int64Array) -> Int64Array:
        spans = 1 << SPLIT_DEPTH_COUNT - 1 >> np.arange(SPLIT_DEPTH_COUNT)  # in shortest blocks
        short_block_count = self.long_block_count * spans[0]
        if split_depths.size:
            expanded = np.repeat(split_depths, spans[split_depths])
        else:
            expanded = np.zeros(short_block_count, np.int64)
        code_tiling(self.coder, self.context_weights[TILING], expanded)
        return expanded[np.arange(short_block_count) % spans[expanded] == 0]

    def _code_source_order(self, group_source_count: int, order: Int64Array) -> Int64Array:
        count = self._code_unsigned(group_source_count.bit_length(), len(order))
        order = self._code_unsigned_array((group_source_count - 1).bit_length(), count, order)
        if len(set(order)) < count or (order >= group_source_count).any():
            raise self._make_error(
                f"source_order must hold distinct indices below source_count={group_source_count}"
            )
        return order

    def _code_spatial_parameters(
        self, channel_count: int, shape: tuple[int, int], model: SubbandModel
    ) -> tuple[Int64Array, Int64Array, Int64Array]:
        """Code pan angles, pan offsets and diffuseness. `shape` is (sources, spatial bands)."""
        if channel_count == 1:
            zeros = np.zeros(shape, np.int64)
            return np.zeros(shape[0], np.int64), zeros, zeros
        return (
            self._code_unsigned_array(PAN_ANGLE_BITS, shape[0], model.pan_angles),
            self._code_table(PAN_OFFSETS, shape, model.pan_offsets),
            self._code_table(DIFFUSENESS, shape, model.diffuseness_shifts),
        )

    def _code_subband(
        self, dimensions: GroupDimensions, subband: Subband, model: SubbandModel | None
    ) -> SubbandModel:
        model = model or build_empty_subband_model(_EMPTY, 0)
        source_order = self._code_source_order(dimensions.source_count, model.source_order)
        source_count = len(source_order)
        if count_stages(source_count, dimensions.has_mix) == 0:
            return build_empty_subband_model(source_order, self.long_block_count)
        split_depths = self._code_split_depths(model.split_depths)
        band_width_shift = self._code_unsigned(BAND_WIDTH_SHIFT_BITS, model.band_width_shift)
        factor_step = self._code_unsigned(FACTOR_STEP_BITS, model.factor_step - 1) + 1
        log_power_offset = self._code_log_power_index(model.log_power_offset)
        component_count = model.spectral_bases.shape[1]
        component_count = self._code_unsigned(COMPONENT_COUNT_BITS, component_count - 1) + 1

        factor_shape, block_count = (source_count, component_count), len(split_depths)
        band_count = len(compute_band_edges(subband, band_width_shift)) - 1
        if cause := _find_exceeded_limit(*factor_shape, block_count, band_count):
            raise self._make_error(cause)
        bases = self._code_table(SPECTRAL_BASES, (*factor_shape, band_count), model.spectral_bases)
        depth_changes = np.diff(split_depths, prepend=split_depths[0])
        activations = self._code_table(
            ACTIVATIONS, (*factor_shape, block_count), model.activations, depth_changes
        )
        spatial_band_count = compute_spatial_band_indices(subband, band_width_shift)[-1] + 1
        spatial_parameters = self._code_spatial_parameters(
            dimensions.channel_count, (source_count, spatial_band_count), model
        )
        return SubbandModel(
            source_order,
            split_depths,
            band_width_shift,
            factor_step,
            log_power_offset,
            bases,
            activations,
            *spatial_parameters,
        )
