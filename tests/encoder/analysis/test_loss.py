import numpy as np
import pytest

from isscodec.encoder.analysis.loss import (
    BATCH_TILE_COUNT,
    POSTERIOR_LOSS_WEIGHTS,
    WIENER_LOSS_WEIGHTS,
    SourceStatistics,
    compute_derivatives,
    compute_loss,
)


def generate_statistics(source_count, tile_count, rng):
    """Measure correlated random sources, with eight bins in each tile."""
    shape = (source_count, tile_count)
    sources = rng.lognormal(size=(*shape, 1)) * rng.standard_normal((*shape, 8))
    remaining_mix = np.cumsum(sources[::-1], 0)[::-1]
    fields = [
        np.square(sources).mean(-1),
        (sources * (remaining_mix - sources)).mean(-1),
        np.square(remaining_mix).mean(-1),
        rng.uniform(0.05, 1, shape),
        rng.uniform(0.01, 0.1, shape),
        rng.integers(1, 9, tile_count),
        rng.uniform(0.1, 2, tile_count),
    ]
    return SourceStatistics(*(np.ascontiguousarray(field, np.float32) for field in fields))


def differentiate(model_power, statistics, weights, has_mix):
    gradient, curvature = np.empty((2, *model_power.shape), np.float32)
    compute_derivatives(model_power, statistics, weights, has_mix, gradient, curvature)
    return gradient, curvature


@pytest.mark.parametrize(
    ("weights", "stage_loss"),
    [
        (POSTERIOR_LOSS_WEIGHTS, 0.45 * np.log(2) + 0.1 * (np.log(2) + 1)),
        (WIENER_LOSS_WEIGHTS, 0.45),
    ],
)
def test_compute_loss_exact_model_matches_closed_form(weights, stage_loss):
    """Two uncorrelated sources of power 2: the error and the posterior variance are both 1."""
    fields = [[2], [2]], [[0], [0]], [[4], [2]], [[1], [1]], [[0], [0]], [10], [0.5]
    statistics = SourceStatistics(*map(np.float32, fields))
    power_loss = 2 * 4 * 0.5 * (1 + 1)
    loss = compute_loss(statistics.power, statistics, weights, True)
    assert loss == pytest.approx(10 * stage_loss + power_loss)


@pytest.mark.parametrize("weights", [POSTERIOR_LOSS_WEIGHTS, WIENER_LOSS_WEIGHTS])
@pytest.mark.parametrize(
    ("source_count", "has_mix"), [(2, True), (4, True), (1, False), (3, False)]
)
def test_compute_derivatives_gradient_matches_finite_differences(source_count, has_mix, weights):
    rng, tile_count, step = np.random.default_rng(0), BATCH_TILE_COUNT + 3, 1e-4
    statistics = generate_statistics(source_count, tile_count, rng)
    model_power = np.float32(statistics.power * rng.lognormal(size=statistics.power.shape))
    gradient, curvature = differentiate(model_power, statistics, weights, has_mix)
    assert (curvature > 0).all()
    for source in range(source_count):
        for tile in [*range(12), *range(tile_count - 6, tile_count)]:  # across a batch boundary
            log_change = np.zeros(model_power.shape)
            log_change[source, tile] = step
            above, below = (
                compute_loss(model_power * np.exp(sign * log_change), statistics, weights, has_mix)
                for sign in (1, -1)
            )
            expected = (above - below) / (2 * step)
            assert gradient[source, tile] == pytest.approx(expected, rel=1e-3, abs=1e-4)


@pytest.mark.parametrize("weights", [POSTERIOR_LOSS_WEIGHTS, WIENER_LOSS_WEIGHTS])
def test_compute_derivatives_newton_step_reduces_loss(weights):
    rng = np.random.default_rng(1)
    statistics = generate_statistics(3, 200, rng)
    model_power = np.float32(statistics.power * rng.lognormal(size=statistics.power.shape))
    gradient, curvature = differentiate(model_power, statistics, weights, True)
    updated_loss = compute_loss(
        model_power * np.exp(-gradient / curvature), statistics, weights, True
    )
    assert updated_loss < compute_loss(model_power, statistics, weights, True)
