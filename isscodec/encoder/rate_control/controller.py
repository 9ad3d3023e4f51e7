"""Rate control: the noise level of each layer at which all segments together fit its budget.

Distortion is lowest if all segments share one noise level. The first pass predicts their sizes.
They are then encoded once each, in batches, and each batch corrects the prediction for the next.
Only the final batch is encoded repeatedly, until the total fits. Batches do not depend on the
thread count, so neither do the bytes.

Noise levels are in log2 units (see `presets`). Arrays of noise levels, budgets and byte counts have
one entry for each layer; the byte counts include the models and the lower layers.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import partial
from math import log2
from typing import NamedTuple, TypeVar

import numpy as np

from isscodec.dsp.arrays import Float64Array, Int64Array
from isscodec.dsp.segments import Segment
from isscodec.dsp.signal import Progress
from isscodec.encoder.rate_control.first_pass import (
    compute_power_histogram,
    predict_bytes,
    predict_noise_levels,
)
from isscodec.encoder.rate_control.search import (
    MAX_LOG2_NOISE_LEVEL,
    MIN_LOG2_NOISE_LEVEL,
    SizeTarget,
    search_noise_level,
)
from isscodec.encoder.segment import EncodedLayer, EncoderContext, SegmentEncoder
from isscodec.runtime.parallel import map_in_order

Item = TypeVar("Item")
Result = TypeVar("Result")

# All tuned.
FINAL_BATCH_SIZE = 2  # segments
MAX_UNSPLIT_BATCH_SIZE = 4  # this many remaining segments form one batch
SIZE_TOLERANCE = 0.004  # the fraction of a layer's budget that may stay unused
WIENER_SIZE_TOLERANCE = 0.028  # larger, since each attempt refits the model and its size is noisy
MODEL_SIZE_TOLERANCE = 0.25  # a model is kept if the base layer's size is within this fraction
MAX_FIRST_BATCH_ATTEMPTS = 3
FIRST_BATCH_NOISE_TOLERANCE = 0.7  # the first batch is encoded again if its level is further off
NOISE_MARGINS = (0, 1, 4)  # added to the early batches' levels, in turn, until the final batch fits
PRIOR_BYTES = 100  # the weight of `preset.initial_correction_ratio` in the correction ratio
MIN_SIZE_SLOPE = 0.1  # of log2(size) against the noise level; limits the search's first step
SIZE_RATIO_EPSILON = 1e-9  # keeps the logarithm finite for a budget of 0


class BudgetError(Exception):
    """The smallest possible payload exceeds the base layer's budget."""

    def __init__(self, required_bytes: int):
        super().__init__(f"the payload needs at least {required_bytes} bytes")
        self.required_bytes = required_bytes


class EncodedSegment(NamedTuple):
    model_data: bytes
    layer_data: list[bytes]

    @property
    def cumulative_bytes(self) -> Int64Array:
        """The size up to and including each layer; without layers, the model's size alone."""
        return len(self.model_data) + np.cumsum([len(data) for data in self.layer_data] or [0])


def encode_segment(
    context: EncoderContext, noise_levels: Sequence[float], segment: Segment
) -> EncodedSegment:
    """Fit the model, and encode one layer at each of the descending `noise_levels`."""
    encoder = SegmentEncoder(context, segment, noise_levels[0], noise_levels[-1])
    layer_data, layer = [], None
    for layer_count, noise_level in enumerate(noise_levels if context.preset.has_layers else [], 1):
        layer = encoder.encode_layer(noise_level, layer, layer_count == len(noise_levels))
        layer_data.append(layer.data)
    return EncodedSegment(encoder.model_data, layer_data)


def plan_batches(segment_indices: list[int]) -> list[list[int]]:
    """Partition `segment_indices`, which are sorted by ascending predicted size, into batches.

    The first batch has the two segments at the terciles, to calibrate the prediction. Each later
    one has about half of the remaining segments, evenly spaced. The final batch has the largest
    segments, which can best absorb the prediction error. Where possible, a batch has an even size
    and its largest segment first, so that threads finish together.
    """
    remaining = segment_indices[:-FINAL_BATCH_SIZE]
    batches = [[remaining.pop(len(remaining) * third // 3) for third in (2, 1) if remaining]]
    while remaining:
        count = len(remaining)
        batch_size = count if count <= MAX_UNSPLIT_BATCH_SIZE else (count + 3) // 4 * 2
        batches.append([remaining[count * i // batch_size] for i in reversed(range(batch_size))])
        remaining = [index for index in remaining if index not in batches[-1]]
    return [batch for batch in [*batches, segment_indices[-FINAL_BATCH_SIZE:]] if batch]


class RateController:
    """Runs the first pass on construction. A `batch` is a list of indices into `segments`."""

    def __init__(self, context: EncoderContext, segments: list[Segment], threads: int | None):
        self.context, self.segments, self.threads = context, segments, threads
        self.has_layers = context.preset.has_layers
        histograms = self.map_parallel(partial(compute_power_histogram, context), segments)
        self.power_histograms = np.array(histograms)

    def map_parallel(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> list[Result]:
        return list(map_in_order(function, items, self.threads))

    def predict_batch_bytes(self, batch: list[int], noise_level: float) -> float:
        return predict_bytes(self.power_histograms[batch].sum(0), noise_level)

    def fit_segment(self, noise_levels: Sequence[float], segment_index: int) -> SegmentEncoder:
        segment = self.segments[segment_index]
        return SegmentEncoder(self.context, segment, noise_levels[0], noise_levels[-1])

    def _encode_segment(self, noise_levels: Sequence[float], segment_index: int) -> EncodedSegment:
        return encode_segment(self.context, noise_levels, self.segments[segment_index])

    def _plan_noise_levels(
        self,
        batch: list[int],
        available_bytes: Float64Array,
        coded_bytes: Float64Array,
        predicted_bytes: Float64Array,
    ) -> list[float]:
        """Predict the levels at which `batch` takes `available_bytes`.

        `coded_bytes` and `predicted_bytes` are of segments already encoded; their ratio corrects
        the prediction.
        """
        predicted_prior = PRIOR_BYTES / self.context.preset.initial_correction_ratio
        correction_ratio = (coded_bytes + PRIOR_BYTES) / (predicted_bytes + predicted_prior)
        histogram = self.power_histograms[batch].sum(0)
        return predict_noise_levels(histogram, available_bytes / correction_ratio)

    def _encode_early_batch(
        self,
        batch: list[int],
        noise_levels: list[float],
        noise_margin: float,
        max_attempt_count: int,
        replan: Callable[[Float64Array, Float64Array], list[float]],
    ) -> tuple[list[EncodedSegment], Float64Array, Float64Array]:
        """Encode `batch`; return its segments, and their total coded and predicted bytes.

        `replan` maps those two totals to corrected noise levels. If they differ too much from the
        levels used, and attempts remain, the batch is encoded again.
        """
        for _ in range(max_attempt_count):
            used_levels = [min(x + noise_margin, MAX_LOG2_NOISE_LEVEL) for x in noise_levels]
            segments = self.map_parallel(partial(self._encode_segment, used_levels), batch)
            coded_bytes = np.sum([segment.cumulative_bytes for segment in segments], 0)
            predicted_bytes = np.array([self.predict_batch_bytes(batch, x) for x in used_levels])
            noise_levels = replan(coded_bytes, predicted_bytes)
            if abs(noise_levels[-1] + noise_margin - used_levels[-1]) < FIRST_BATCH_NOISE_TOLERANCE:
                break
        return segments, coded_bytes, predicted_bytes

    def _encode_batches(
        self, budgets: Float64Array, noise_margin: float, progress: Progress
    ) -> list[EncodedSegment] | None:
        """Encode all segments. None if the early batches leave too few bytes for the final one."""
        pending = list(range(len(self.segments)))
        base_level = predict_noise_levels(self.power_histograms[pending].sum(0), budgets)[0]
        *early_batches, final_batch = plan_batches(
            sorted(pending, key=lambda index: self.predict_batch_bytes([index], base_level))
        )
        encoded: dict[int, EncodedSegment] = {}
        coded_bytes, predicted_bytes = np.zeros((2, len(budgets)))
        for batch in early_batches:
            plan = partial(self._plan_noise_levels, pending, budgets - coded_bytes)
            max_attempt_count = 1 if encoded else MAX_FIRST_BATCH_ATTEMPTS
            segments, batch_bytes, batch_prediction = self._encode_early_batch(
                batch, plan(coded_bytes, predicted_bytes), noise_margin, max_attempt_count, plan
            )
            encoded.update(zip(batch, segments, strict=True))
            coded_bytes = coded_bytes + batch_bytes
            predicted_bytes = predicted_bytes + batch_prediction
            pending = [index for index in pending if index not in encoded]
            progress(len(encoded) / (len(self.segments) + FINAL_BATCH_SIZE))
        available_bytes = budgets - coded_bytes
        noise_levels = self._plan_noise_levels(
            final_batch, available_bytes, coded_bytes, predicted_bytes
        )
        final_budgets = np.minimum.accumulate(available_bytes[::-1])[::-1]  # non-decreasing
        final_encoder = _FinalBatchEncoder(self, final_batch, final_budgets)
        final_segments = final_encoder.encode_batch(noise_levels, SIZE_TOLERANCE * budgets)
        if final_segments is None:
            return None
        encoded.update(zip(final_batch, final_segments, strict=True))
        return [encoded[index] for index in range(len(self.segments))]

    def encode_segments(self, budgets: Sequence[int], progress: Progress) -> list[EncodedSegment]:
        """Encode all segments within the cumulative `budgets`, or raise `BudgetError`."""
        for noise_margin in NOISE_MARGINS:
            if segments := self._encode_batches(np.array(budgets, float), noise_margin, progress):
                return segments
        encode_smallest = partial(self._encode_segment, [MAX_LOG2_NOISE_LEVEL] * len(budgets))
        segments = self.map_parallel(encode_smallest, range(len(self.segments)))
        required_bytes = sum(int(segment.cumulative_bytes[-1]) for segment in segments)
        if required_bytes > budgets[0]:
            raise BudgetError(required_bytes)
        return segments


class _FinalBatchEncoder:
    """Finds the noise levels at which `batch` fills `budgets`: the models, then each layer."""

    def __init__(self, controller: RateController, batch: list[int], budgets: Float64Array):
        self.controller, self.batch, self.budgets = controller, batch, budgets
        self.encoders: list[SegmentEncoder] = []
        self.lower_layers: Sequence[EncodedLayer | None] = [None] * len(batch)
        self.layer_data: list[list[bytes]] = []  # the accepted layers, by layer and then segment

    def _predict_slope(self, noise_level: float) -> float:
        """Return -d log2(size) / d `noise_level`, by a central difference."""
        larger, smaller = (
            self.controller.predict_batch_bytes(self.batch, noise_level + offset)
            for offset in (-0.5, 0.5)
        )
        return max(log2(larger / smaller), MIN_SIZE_SLOPE)

    def _build_target(self, layer_index: int, noise_level: float, tolerance: float) -> SizeTarget:
        max_bytes = int(self.budgets[layer_index])
        return SizeTarget(max_bytes, tolerance, noise_level, self._predict_slope(noise_level))

    def _count_accepted_bytes(self) -> int:
        model_bytes = sum(len(encoder.model_data) for encoder in self.encoders)
        return model_bytes + sum(len(data) for layer in self.layer_data for data in layer)

    def _try_layer(self, noise_level: float) -> tuple[int, list[EncodedLayer]]:
        """Encode the next layer of each segment; return the cumulative size and those layers."""
        is_top_layer = len(self.layer_data) + 1 == len(self.budgets)
        layers = self.controller.map_parallel(
            lambda i: self.encoders[i].encode_layer(
                noise_level, self.lower_layers[i], is_top_layer
            ),
            range(len(self.batch)),
        )
        return self._count_accepted_bytes() + sum(len(layer.data) for layer in layers), layers

    def _try_models(
        self, noise_levels: list[float], base_level: float
    ) -> tuple[int, tuple[int, list[SegmentEncoder]]]:
        """Fit the models for `noise_levels`, shifted to start at `base_level`.

        The size includes the base layer, if there are layers.
        """
        self.encoders = []  # frees the previous attempt before the next is allocated
        shifted = [
            max(x + base_level - noise_levels[0], MIN_LOG2_NOISE_LEVEL) for x in noise_levels
        ]
        fit_segment = partial(self.controller.fit_segment, shifted)
        self.encoders = self.controller.map_parallel(fit_segment, self.batch)
        if self.controller.has_layers:
            byte_count = self._try_layer(base_level)[0]
        else:
            byte_count = self._count_accepted_bytes()
        return byte_count, (byte_count, self.encoders)

    def _search_layers(
        self,
        noise_levels: list[float],
        tolerances: Float64Array,
        model_level: float,
        model_level_bytes: int,
    ) -> None:
        """Fill `layer_data`. At `model_level` the base layer fits, with `model_level_bytes`."""
        size_ratio = self.budgets[0] / max(model_level_bytes, 1) + SIZE_RATIO_EPSILON
        noise_level = model_level - log2(size_ratio) / self._predict_slope(model_level)
        for layer_index, tolerance in enumerate(tolerances):
            noise_level += noise_levels[layer_index] - noise_levels[max(layer_index - 1, 0)]
            target = self._build_target(layer_index, noise_level, tolerance)
            if solution := search_noise_level(self._try_layer, target):
                noise_level, layers = solution
            elif layer_index:  # no refinement fits, so the layer is empty
                layers = [layer._replace(data=b"") for layer in self.lower_layers if layer]
            else:
                layers = self._try_layer(model_level)[1]
            self.lower_layers = layers
            self.layer_data.append([layer.data for layer in layers])

    def encode_batch(
        self, noise_levels: list[float], tolerances: Float64Array
    ) -> list[EncodedSegment] | None:
        """Search from `noise_levels`; `tolerances` are in bytes. Returns None if nothing fits."""
        if self.controller.has_layers:
            model_tolerance = MODEL_SIZE_TOLERANCE * self.budgets[0]
        else:
            model_tolerance = WIENER_SIZE_TOLERANCE / SIZE_TOLERANCE * tolerances[0]
        target = self._build_target(0, noise_levels[0], model_tolerance)
        solution = search_noise_level(partial(self._try_models, noise_levels), target)
        if solution is None:
            return None
        model_level, (byte_count, self.encoders) = solution
        if self.controller.has_layers:
            self._search_layers(noise_levels, tolerances, model_level, byte_count)
        return [
            EncodedSegment(encoder.model_data, [layer[i] for layer in self.layer_data])
            for i, encoder in enumerate(self.encoders)
        ]
