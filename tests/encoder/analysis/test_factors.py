from itertools import product

import numpy as np
import pytest

from isscodec.encoder.analysis import factors
from isscodec.encoder.analysis.loss import POSTERIOR_LOSS_WEIGHTS, SourceStatistics, compute_loss
from isscodec.encoder.presets import LISTEN_PRESET  # its factor step is one log2 unit

BLOCK_COUNT, BAND_COUNT = 12, 16


def build_statistics(power):
    """Describe uncorrelated sources of `power`, (sources, blocks, bands), with 64 bins per tile."""
    power = np.float32(power).reshape(len(power), -1)
    remaining_mix_power = np.cumsum(power[::-1], 0)[::-1].copy()
    floor, bin_counts = np.full_like(power, 1e-3), np.full_like(power[0], 64)
    return SourceStatistics(
        power, 0 * power, remaining_mix_power, floor, floor, bin_counts, bin_counts
    )


def test_fit_factors_rank_one_power_is_recovered():
    rng = np.random.default_rng(0)
    log2_power = rng.integers(-2, 3, (2, BLOCK_COUNT, 1)) + rng.integers(-2, 3, (2, 1, BAND_COUNT))
    statistics = build_statistics(2.0**log2_power)
    activations, bases = factors.fit_factors(statistics, BLOCK_COUNT, 1, True, LISTEN_PRESET)
    assert (activations.swapaxes(1, 2) + bases == log2_power).all()


@pytest.mark.parametrize("factor_index", [factors.ACTIVATIONS, factors.SPECTRAL_BASES])
def test_compute_row_derivatives_gradient_matches_finite_differences(factor_index):
    statistics = build_statistics(
        np.random.default_rng(0).lognormal(size=(3, BLOCK_COUNT, BAND_COUNT))
    )
    solver = factors.FactorSolver(statistics, BLOCK_COUNT, 2, True, LISTEN_PRESET)
    gradient, _ = solver.compute_row_derivatives(factor_index, 1)

    def compute_perturbed_loss(entry_index, change):
        log_factors = [log_factor.astype(np.float64) for log_factor in solver.log_factors]
        log_factors[factor_index].flat[entry_index] += change
        power = np.exp(log_factors[0]).swapaxes(1, 2) @ np.exp(log_factors[1])
        return compute_loss(power.reshape(3, -1), statistics, POSTERIOR_LOSS_WEIGHTS, True)

    expected = [
        (compute_perturbed_loss(index, 1e-4) - compute_perturbed_loss(index, -1e-4)) / 2e-4
        for index in range(gradient.size)
    ]
    assert gradient.ravel() == pytest.approx(expected, rel=1e-3, abs=1e-2)


def test_apply_newton_step_matches_dense_solution():
    row, gradient, curvature = np.random.default_rng(0).uniform(0.1, 2, (3, 9)).astype(np.float32)
    weight, corner = 1.5, 0.3
    difference = np.diff(np.eye(len(row)), axis=0)
    penalty = difference.T * (weight / np.hypot(np.diff(row), corner)) @ difference
    hessian = np.diag(curvature + factors.NEWTON_DAMPING) + penalty
    expected = row - factors.RELAXATION_FACTOR * np.linalg.solve(hessian, gradient + penalty @ row)
    factors.apply_newton_step(row[None], gradient[None], curvature[None], weight, corner)
    assert row == pytest.approx(expected, abs=1e-5)


def test_quantise_rows_matches_exhaustive_search():
    rng = np.random.default_rng(0)
    rows, gradients = rng.normal(0, 1.5, (2, 20, 4)).astype(np.float32)
    curvatures = rng.uniform(0.5, 5, rows.shape).astype(np.float32)
    offsets = np.array(list(product(range(factors.CANDIDATE_COUNT), repeat=4)))
    results = factors.quantise_rows(rows, gradients, curvatures)
    for row, gradient, curvature, result in zip(rows, gradients, curvatures, results, strict=True):
        candidates = np.rint(row) + offsets - factors.CANDIDATE_COUNT // 2
        errors, differences = candidates - row, np.abs(np.diff(candidates))
        costs = errors @ gradient + errors**2 @ (curvature / 2 + factors.QUANTISER_DAMPING)
        costs += (differences + (differences > 0)).sum(1)
        assert result.tolist() == candidates[costs.argmin()].tolist()
