from itertools import pairwise

import numpy as np
import pytest
from numba import njit

from isscodec.coding.perceptron import (
    MAX_ACTIVATION,
    WEIGHT_FRACTION_BITS,
    compand_positive,
    compand_signed,
    evaluate_network,
    pack_network,
)


@njit
def run_network(network, inputs, outputs):
    evaluate_network(network.topology, network.parameters, inputs, outputs)


@njit
def compand_value(value):
    return compand_positive(abs(value)), compand_signed(value)


@pytest.mark.parametrize("layer_widths", [(6, 32, 16, 16), (6, 48, 16), (4, 16)], ids=str)
@pytest.mark.parametrize("max_value", [500, 2**15], ids=["ordinary", "overflowing"])
def test_evaluate_network_any_topology_matches_matrix_formula(layer_widths, max_value):
    rng, arrays = np.random.default_rng(max_value), {}
    for index, shape in enumerate(pairwise(layer_widths)):
        arrays[f"weights{index}"] = rng.integers(-max_value, max_value, shape, np.int16)
        arrays[f"biases{index}"] = rng.integers(-9999, 9999, shape[1], np.int32)
    network = pack_network(layer_widths, arrays)
    for inputs in rng.integers(-max_value, max_value, (20, layer_widths[0]), np.int16):
        activations, outputs = inputs, np.zeros(layer_widths[-1], np.int32)
        for index in range(len(layer_widths) - 1):
            sums = activations.astype(np.int64) @ arrays[f"weights{index}"]
            expected = (sums + arrays[f"biases{index}"]).astype(np.int32) >> WEIGHT_FRACTION_BITS
            activations = expected.clip(0, MAX_ACTIVATION)
        run_network(network, inputs.view(np.int32), outputs)
        assert (outputs == expected).all()


@pytest.mark.parametrize("layer_widths", [(5, 16), (6, 24, 16)], ids=str)
def test_pack_network_unsupported_widths_raises(layer_widths):
    with pytest.raises(ValueError, match="layer_widths"):
        pack_network(layer_widths, {})


@pytest.mark.parametrize(
    ("value", "expected"), [(1, (0, 128)), (-3, (96, -256)), (0.25, (-128, 32))]
)
def test_compand_known_values_gives_piecewise_linear_log2(value, expected):
    assert compand_value(np.float32(value)) == expected
