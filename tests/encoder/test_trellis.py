from itertools import product

import numpy as np
import pytest
from numba import njit

from isscodec.coding.index_coder import OUTPUT_COUNT, advance_state, dequantise_index
from isscodec.encoder.trellis import create_trellis, extend_search, finish_search, start_search


@njit
def search_indices(trellis, targets):
    """Minimise the squared error alone: the Lagrange multiplier is 0."""
    start_search(trellis, 0)
    for position, target in enumerate(targets):
        extend_search(trellis, position, target, np.zeros(OUTPUT_COUNT, np.int32), 0.0)
    finish_search(trellis, len(targets))
    return trellis.indices


@njit
def compute_squared_error(indices, targets):
    state, squared_error = 0, 0.0
    for position, index in enumerate(indices):
        squared_error += (targets[position] - dequantise_index(index, state & 1)) ** 2
        state = advance_state(state, index & 1)
    return squared_error


@pytest.mark.parametrize("seed", range(4))
def test_search_short_row_matches_exhaustive_search(seed):
    targets = np.random.default_rng(seed).uniform(1, 5, 7).astype(np.float32)
    paths = np.array(list(product(range(4), repeat=7)), np.int32)
    expected = min(compute_squared_error(path, targets) for path in paths)
    indices = search_indices(create_trellis(7), targets)
    assert compute_squared_error(indices, targets) == pytest.approx(expected, abs=1e-5)


def test_search_uniform_source_reaches_granular_gain_of_64_states():
    """The gain is 1.27 dB over a scalar quantiser of the same rate, whose step size is 2."""
    targets = np.random.default_rng(0).uniform(10, 1000, 50000).astype(np.float32)
    indices = search_indices(create_trellis(len(targets)), targets)
    mean_squared_error = compute_squared_error(indices, targets) / len(targets)
    assert 10 * np.log10(2**2 / 12 / mean_squared_error) == pytest.approx(1.27, abs=0.06)
