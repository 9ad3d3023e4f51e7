import pytest

from isscodec.encoder.rate_control.search import (
    MIN_LOG2_NOISE_LEVEL,
    SizeTarget,
    search_noise_level,
)


@pytest.mark.parametrize("initial_estimate", [-30, 0, 40])
def test_search_noise_level_any_initial_estimate_converges_below_budget(initial_estimate):
    def encode(log2_noise_level):
        byte_count = round(1000 * 2 ** (-log2_noise_level / 3)) + 20
        return byte_count, byte_count

    _, byte_count = search_noise_level(encode, SizeTarget(5000, 20, initial_estimate, 1))
    assert 4980 <= byte_count <= 5000


def test_search_noise_level_constant_size_stops_at_minimum_level():
    attempted_levels = []

    def encode(log2_noise_level):
        attempted_levels.append(log2_noise_level)
        return 9, "result"

    assert search_noise_level(encode, SizeTarget(5000, 20, 0, 1))[1] == "result"
    assert attempted_levels[-1] == MIN_LOG2_NOISE_LEVEL


def test_search_noise_level_nothing_fits_returns_none():
    assert search_noise_level(lambda _: (99, None), SizeTarget(50, 1, 0, 1)) is None
