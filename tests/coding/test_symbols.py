"""The encoder, the decoder and the training recorder must agree on every row."""

import numpy as np
import pytest

from isscodec.coding.cascade import SeparationStage
from isscodec.coding.range_coder import create_encoder, finish_encoding
from isscodec.coding.subbands import Subband, build_tile_grid
from isscodec.coding.symbols import compute_step_size
from isscodec.coding.weights import load_symbol_model
from isscodec.decoder.segment import decode_innovations, open_layers
from isscodec.encoder.layer_encoder import LayerEncoder
from isscodec.encoder.trellis import QuantiserTarget
from tools.training.recording import INDEX_COLUMN, QUANTISER_COLUMN, record_symbol_examples

GRID = build_tile_grid(Subband(0, 512), np.array([0, 2, 2, 1, 0]), 4)
SHAPE = (2, GRID.block_starts[-1])
STEP_INDICES = (4096, 3584)  # step sizes 1 and 1/4


@pytest.fixture(scope="module")
def stage():
    """Only the first KLT component has enough variance to be coded."""
    tile_shape = (len(GRID.split_depths), GRID.band_edges.shape[1] - 1)
    variance = np.tile(np.float32([25, 1e-6]), (*tile_shape, 1))
    return SeparationStage(None, None, None, None, variance, np.full(tile_shape, 0.5, np.float32))


@pytest.fixture(scope="module")
def encoded(stage):
    """The innovation, then each layer's chunk and cumulative values."""
    innovation = np.random.default_rng(0).normal(0, 5, SHAPE).astype(np.float32)
    chunks, values = [], [np.zeros(SHAPE, np.float32)]
    for lower_step_index, step_index in zip((None, *STEP_INDICES), STEP_INDICES, strict=False):
        coder = create_encoder(1 << 16)
        layer = LayerEncoder(coder, load_symbol_model(1).network, lower_step_index, step_index, 4)
        target = QuantiserTarget((innovation - values[-1]) / layer.step_size, 0.1)
        values.append(values[-1] + layer.encode_stage(stage, GRID, values[-1], target))
        chunks.append(finish_encoding(coder))
    return innovation, chunks, values[1:]


@pytest.mark.parametrize(("index", "expected"), [(4096, 1), (4224, 1.5), (3927, 0.669921875)])
def test_compute_step_size_known_index_is_exact(index, expected):
    assert compute_step_size(index) == expected


def test_encode_stage_error_is_below_step_size_and_uncoded_tiles_are_zero(encoded):
    innovation, _, layer_values = encoded
    for step_index, values in zip(STEP_INDICES, layer_values, strict=True):
        assert np.std(innovation[0] - values[0]) < 0.6 * compute_step_size(step_index)
        assert not values[1].any()


def test_decode_innovations_two_layers_matches_encoder(stage, encoded):
    _, chunks, layer_values = encoded
    layers = open_layers([b"", *chunks], load_symbol_model(1))
    assert [layer.is_base_layer for layer in layers] == [True, False]
    (innovation,) = decode_innovations(layers, [stage], GRID, 2)
    assert np.array_equal(innovation, layer_values)


def test_record_symbol_examples_stride_matches_decoded_values(stage, encoded):
    _, chunks, (base_layer_values, _) = encoded
    (layer,), zeros = open_layers(chunks[:1], load_symbol_model(1)), np.zeros(SHAPE, np.float32)
    values, examples = record_symbol_examples(layer, stage, GRID, zeros, 3, SHAPE[1])
    assert np.array_equal(values, base_layer_values)
    indices, quantisers = examples[:, INDEX_COLUMN], examples[:, QUANTISER_COLUMN]
    assert np.array_equal(np.sign(indices) * (2 * np.abs(indices) - quantisers), values[0, ::3])
