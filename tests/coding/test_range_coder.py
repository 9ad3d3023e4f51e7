import numpy as np
import pytest
from numba import njit

from isscodec.coding.index_coder import OUTPUT_COUNT, code_index, estimate_index_bits
from isscodec.coding.parameter_coder import WEIGHTS_SHAPE, code_table
from isscodec.coding.range_coder import (
    MAX_LOGIT,
    PROBABILITIES,
    Q16_ONE,
    code_bit,
    create_decoder,
    create_encoder,
    finish_encoding,
)
from isscodec.encoder.trellis import MAX_TARGET_MAGNITUDE


@njit
def code_bits(coder, logits, bits):
    return [code_bit(coder, logits[i], bits[i]) for i in range(len(logits))]


@njit
def code_indices(coder, outputs, indices):
    coded_indices, estimated_bits = indices.copy(), 0.0
    for i, index in enumerate(indices):
        coded_indices[i] = code_index(coder, outputs, i & 1, index)
        estimated_bits += estimate_index_bits(outputs, i & 1, abs(index), index < 0)
    return coded_indices, estimated_bits


def test_probability_table_matches_logistic_function():
    logits = np.arange(-MAX_LOGIT, MAX_LOGIT + 1)
    assert np.abs(PROBABILITIES - Q16_ONE / (1 + 2 ** (-logits / 32))).max() <= 0.5


@pytest.mark.parametrize("max_logit", [0, 40, 600])
def test_code_bit_random_logits_round_trips_at_entropy(max_logit):
    rng = np.random.default_rng(max_logit)
    logits = rng.integers(-max_logit, max_logit + 1, 20000)
    probabilities = PROBABILITIES[logits.clip(-MAX_LOGIT, MAX_LOGIT) + MAX_LOGIT] / Q16_ONE
    bits, encoder = rng.random(len(logits)) < probabilities, create_encoder(4000)
    code_bits(encoder, logits, bits)
    data = finish_encoding(encoder)
    assert code_bits(create_decoder(data), logits, ~bits) == bits.tolist()
    expected_bits = -np.log2(np.where(bits, probabilities, 1 - probabilities)).sum()
    assert len(data) == pytest.approx(expected_bits / 8, abs=3)


def test_finish_encoding_buffer_overflow_raises():
    encoder = create_encoder(4)
    code_bits(encoder, np.zeros(200, np.int64), np.ones(200, bool))
    with pytest.raises(OverflowError):
        finish_encoding(encoder)


def test_code_index_every_class_round_trips_at_estimated_length():
    outputs = np.random.default_rng(0).integers(-600, 600, OUTPUT_COUNT, np.int32)
    magnitudes = np.concatenate([np.arange(40), 3 ** np.arange(4, 20), [MAX_TARGET_MAGNITUDE]])
    indices, encoder = np.concatenate([magnitudes, -magnitudes]), create_encoder(4000)
    _, estimated_bits = code_indices(encoder, outputs, indices)
    data = finish_encoding(encoder)
    decoded_indices, _ = code_indices(create_decoder(data), outputs, np.zeros_like(indices))
    assert (decoded_indices == indices).all()
    assert len(data) == pytest.approx(estimated_bits / 8, abs=3)


def test_code_table_round_trips_and_compresses_constant_rows():
    random_table = np.random.default_rng(0).integers(-63, 64, (4, 300))
    contexts, byte_counts = np.zeros(300, np.int64), []
    for table in (random_table, np.full((4, 300), 9)):
        encoder, decoded_table = create_encoder(40000), np.zeros_like(table)
        code_table(encoder, np.zeros(WEIGHTS_SHAPE, np.int64), table.copy(), contexts)
        data = finish_encoding(encoder)
        code_table(create_decoder(data), np.zeros(WEIGHTS_SHAPE, np.int64), decoded_table, contexts)
        assert (decoded_table == table).all()
        byte_counts.append(len(data))
    assert byte_counts[1] < 30 < 1000 < byte_counts[0]
