"""Training examples: encode a random clip, then record each network's inputs and targets."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from isscodec.coding import post_filter
from isscodec.coding.cascade import add_tile_product, compute_tile_product
from isscodec.coding.subbands import get_max_block_length
from isscodec.coding.weights import SymbolModel
from isscodec.decoder.segment import open_layers
from isscodec.dsp.arrays import Float32Array, Int32Array, Int64Array
from isscodec.dsp.segments import split_into_segments
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.analysis.tiles import count_tile_bins
from isscodec.encoder.groups import build_encoder_context
from isscodec.encoder.presets import SourceRole
from isscodec.encoder.rate_control.first_pass import compute_power_histogram, predict_noise_levels
from isscodec.encoder.segment import EncodedLayer, EncoderGroup, SegmentEncoder
from tools.training.clips import CLIP_SECONDS, TrainingSong, generate_clip
from tools.training.recording import (
    SYMBOL_COLUMN_COUNT,
    record_post_filter_examples,
    record_symbol_examples,
)

# All tuned, to cover typical use of the encoder.
EXAMPLES_PER_CLIP = 30_000  # for the symbol network; the post-filter gets half as many
MAX_TARGET_ERROR = 4  # in steps; limits the influence of outliers on the post-filter
LISTEN_PROBABILITY = 0.45
LOG2_STEM_KBPS_RANGES = {"listen": (2, 5), "sdr": (-0.5, 4.7)}  # of the base layer
HIGH_BITRATE_PROBABILITY, HIGH_BITRATE_FACTOR = 0.08, 8
LAYER_COUNTS = (1, 1, 1, 2, 3)
LAYER_BITRATE_RATIO_RANGE = (1.3, 4)
MIX_PROBABILITY = 0.97

SEGMENT_LENGTH = 1 << 22  # derived: the format's maximum, so a clip is one segment
BYTES_PER_KILOBIT = 125


class TrainingExamples(NamedTuple):
    symbols: Int32Array  # (examples, SYMBOL_COLUMN_COUNT)
    post_filter_inputs: Int32Array  # (examples, packed inputs)
    post_filter_targets: Float32Array  # (examples, regressors + 1); the last column is the error
    context_weights: Int64Array  # the parameter coder's, after it has coded the clip's model


def _create_random_encoder(
    songs: list[TrainingSong], symbol_model: SymbolModel, rng: np.random.Generator
) -> tuple[SegmentEncoder, list[float]]:
    """Draw a clip, a preset and bitrates. Return the encoder and each layer's log2 noise level."""
    stems, sample_rate = generate_clip(songs, rng)
    tune = "listen" if rng.random() < LISTEN_PROBABILITY else "sdr"
    stem_kbps = 2 ** rng.uniform(*LOG2_STEM_KBPS_RANGES[tune])
    if rng.random() < HIGH_BITRATE_PROBABILITY:
        stem_kbps *= HIGH_BITRATE_FACTOR
    ratios = np.cumprod(rng.uniform(*LAYER_BITRATE_RATIO_RANGE, rng.choice(LAYER_COUNTS)))
    mix = ArraySignal(stems.sum(0)) if rng.random() < MIX_PROBABILITY else None
    roles = [SourceRole.STEM] * len(stems)
    group = EncoderGroup([ArraySignal(stem) for stem in stems], mix, [0.0] * len(stems), roles)
    block_length = get_max_block_length(sample_rate)
    (segment,) = split_into_segments(stems.shape[-1], SEGMENT_LENGTH, block_length)
    context = build_encoder_context([group], [segment], sample_rate, "posterior", tune, 1)
    context = context._replace(symbol_model=symbol_model)
    base_layer_bytes = stem_kbps * BYTES_PER_KILOBIT * CLIP_SECONDS * len(stems)
    byte_counts = ratios / ratios[0] * base_layer_bytes / context.preset.initial_correction_ratio
    noise_levels = predict_noise_levels(compute_power_histogram(context, segment), byte_counts)
    return SegmentEncoder(context, segment, noise_levels[0], noise_levels[-1]), noise_levels


def _estimate_coded_bin_count(encoder: SegmentEncoder, log2_noise_level: float) -> float:
    shift = encoder.context.preset.variance_threshold_shift
    variance_threshold = 2.0 ** (log2_noise_level - encoder.log2_noise_level - shift)
    return sum(
        float(((stage.variance > variance_threshold).sum(-1) * count_tile_bins(grid)).sum())
        for _, grid, stages in encoder.cascades
        for stage in stages
    )


def _collect_symbol_examples(
    encoder: SegmentEncoder, layers: Sequence[EncodedLayer], noise_levels: Sequence[float]
) -> Int32Array:
    examples = [np.zeros((0, SYMBOL_COLUMN_COUNT), np.int32)]
    decoders = open_layers([layer.data for layer in layers], encoder.context.symbol_model)
    coded_levels = [level for level, layer in zip(noise_levels, layers, strict=True) if layer.data]
    cumulative_values = [np.zeros_like(state.innovation) for state in layers[0].stages]
    for decoder, noise_level in zip(decoders, coded_levels, strict=True):
        bin_count = _estimate_coded_bin_count(encoder, noise_level)
        stride = int(bin_count * len(layers) ** 0.5 / EXAMPLES_PER_CLIP) | 1  # odd: both parities
        stage_values = iter(cumulative_values)
        for _, grid, stages in encoder.cascades:
            decoder.start_subband()
            for stage, lower_layer_values in zip(stages, stage_values, strict=False):
                values, stage_examples = record_symbol_examples(
                    decoder, stage, grid, lower_layer_values, stride, EXAMPLES_PER_CLIP
                )
                lower_layer_values += values
                examples.append(stage_examples)
    return np.concatenate(examples)


def _collect_post_filter_examples(
    encoder: SegmentEncoder,
    layers: Sequence[EncodedLayer],
    probability: float,
    rng: np.random.Generator,
) -> tuple[Int32Array, Float32Array]:
    """Run the decoder's cascade, and keep each coded bin's example with `probability`."""
    inputs = [np.zeros((0, post_filter.PACKED_INPUT_COUNT), np.int32)]
    targets = [np.zeros((0, post_filter.REGRESSOR_COUNT + 1), np.float32)]
    decoders = open_layers([layer.data for layer in layers], encoder.context.symbol_model)
    states = zip(layers[0].stages, layers[-1].stages, strict=True)
    for analysis, grid, stages in encoder.cascades:
        remaining_mix = analysis.mix_coefficients.copy()
        for stage, (base_state, top_state) in zip(stages, states, strict=False):
            values, top_layer = top_state.cumulative_values, decoders[-1]
            posterior_mean = compute_tile_product(stage.wiener_gain, remaining_mix, grid)
            remaining_mix -= posterior_mean
            signals = post_filter.PostFilterInput(values, posterior_mean, remaining_mix, stage.klt)
            tiles = top_layer.build_tile_context(stage, stage.power_ratio)
            stage_inputs, regressors, is_coded = record_post_filter_examples(tiles, grid, signals)
            base_layer_values = base_state.cumulative_values
            add_tile_product(remaining_mix, stage.inverse_klt, base_layer_values, grid, -1.0)
            errors = (top_state.innovation - values)[is_coded] / top_layer.step_size
            errors = errors.clip(-MAX_TARGET_ERROR, MAX_TARGET_ERROR)
            is_selected = rng.random(len(errors)) < probability
            inputs.append(stage_inputs[is_selected])
            targets.append(np.column_stack([regressors, errors])[is_selected])
    return np.concatenate(inputs), np.concatenate(targets)


def generate_examples(
    songs: list[TrainingSong], symbol_model: SymbolModel, seed: tuple[int, ...]
) -> TrainingExamples:
    """Encode the random clip that `seed` determines with `symbol_model`; return its examples."""
    rng = np.random.default_rng(seed)
    encoder, noise_levels = _create_random_encoder(songs, symbol_model, rng)
    layers: list[EncodedLayer] = []
    for noise_level in noise_levels:
        layers.append(encoder.encode_layer(noise_level, layers[-1] if layers else None, False))
    probability = EXAMPLES_PER_CLIP / 2 / (_estimate_coded_bin_count(encoder, noise_levels[-1]) + 1)
    return TrainingExamples(
        _collect_symbol_examples(encoder, layers, noise_levels),
        *_collect_post_filter_examples(encoder, layers, probability, rng),
        encoder.context_weights,
    )
