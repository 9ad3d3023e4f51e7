from itertools import pairwise

import numpy as np
import pytest
from scipy.special import kl_div

from isscodec.model.ntf import update_activations, update_bases

BETAS = [0, 0.5, 1, 1.5, 2]


def compute_divergence(target, model, beta):
    x, y = target.astype(float), model.astype(float)
    if beta == 0:
        return np.sum(x / y - np.log(x / y) - 1)
    if beta == 1:
        return kl_div(x, y).sum()
    return np.sum(x**beta + (beta - 1) * y**beta - beta * x * y ** (beta - 1)) / (beta * (beta - 1))


def generate_factors(seed, *batch_shape):
    rng = np.random.default_rng(seed)
    return [
        (rng.gamma(1, size=(*batch_shape, *shape)) + 0.01).astype(np.float32)
        for shape in [(24, 3), (3, 16)]
    ]


def iterate_models(target, activations, bases, beta, iteration_count):
    """Yield the initial model, and the model after each update of either factor."""
    yield activations @ bases
    for _ in range(iteration_count):
        activations = update_activations(target, activations, bases, beta)
        yield activations @ bases
        bases = update_bases(target, activations, bases, beta)
        yield activations @ bases


@pytest.mark.parametrize(
    ("beta", "expected"),
    [(0, ((2 + 12 / 2) / 2) ** 0.5), (1, (2 + 12) / (1 + 2)), (2, (2 + 12 * 2) / (1 + 2 * 2))],
)
def test_update_unit_activation_matches_closed_form(beta, expected):
    target, unit_activation, basis = np.float32([[2, 12]]), np.float32([[1]]), np.float32([[1, 2]])
    assert update_activations(target, unit_activation, basis, beta).item() == pytest.approx(
        expected
    )
    assert update_bases(target.T, basis.T, unit_activation, beta).item() == pytest.approx(expected)


@pytest.mark.parametrize("beta", BETAS)
def test_updates_random_target_never_increase_divergence(beta):
    target = np.random.default_rng(0).lognormal(0, 2, (24, 16)).astype(np.float32)
    divergences = [
        compute_divergence(target, model, beta)
        for model in iterate_models(target, *generate_factors(1), beta, 50)
    ]
    assert all(after <= before * (1 + 1e-6) for before, after in pairwise(divergences))
    assert divergences[-1] < 0.7 * divergences[0]


@pytest.mark.parametrize("beta", BETAS)
def test_updates_low_rank_target_converge_to_target(beta):
    activations, bases = generate_factors(0)
    activations[:3], bases[:, :3] = 0.01 + 3 * np.eye(3), 0.01 + 3 * np.eye(3)  # a unique solution
    *_, model = iterate_models(activations @ bases, *generate_factors(1), beta, 3000)
    assert np.linalg.norm(model - activations @ bases) < 1e-3 * np.linalg.norm(model)


@pytest.mark.parametrize("beta", BETAS)
def test_updates_zero_factors_and_silent_frames_stay_zero_and_finite(beta):
    target, (activations, bases) = np.matmul(*generate_factors(0)), generate_factors(1)
    target[:4], activations[8:, 0], bases[1, :5] = 0, 0, 0
    for _ in range(5):
        activations = update_activations(target, activations, bases, beta)
        bases = update_bases(target, activations, bases, beta)
    assert not (activations[:4].any() or activations[8:, 0].any() or bases[1, :5].any())
    assert np.isfinite(activations @ bases).all()


@pytest.mark.parametrize("update", [update_activations, update_bases])
def test_update_batched_sources_match_separate_updates(update):
    batch = np.matmul(*generate_factors(0, 2)), *generate_factors(1, 2)
    expected = [update(*source, 0) for source in zip(*batch, strict=True)]
    np.testing.assert_allclose(update(*batch, 0), expected, rtol=1e-5)
