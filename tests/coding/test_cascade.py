"""The cascade's stages against the Gaussian formulas, written with numpy's linear algebra."""

from dataclasses import replace

import numpy as np
import pytest

from isscodec.coding.cascade import DISTORTION_RATIO, build_cascade, count_stages
from isscodec.coding.source_model import (
    KNOT_COUNT,
    MAX_DIFFUSENESS_SHIFT,
    PAN_ANGLE_COUNT,
    Masking,
    SubbandModel,
    compute_power_and_threshold,
    compute_spatial_band_indices,
    compute_spatial_covariances,
)
from isscodec.coding.subbands import Subband, compute_band_edges

SUBBAND, BAND_WIDTH_SHIFT, SOURCE_COUNT = Subband(0, 512), 5, 3
SPATIAL_BANDS = compute_spatial_band_indices(SUBBAND, BAND_WIDTH_SHIFT)
FLAT_MASKING = Masking(0, np.full(SOURCE_COUNT, -8), *np.zeros((2, KNOT_COUNT), np.int64))
FLAT_THRESHOLD = 2 ** (-8 / 4)
SYMMETRIC_INDICES = [[0, 1], [1, 2]]  # expands (left, cross, right) to 2 x 2


@pytest.fixture(scope="module")
def model():
    rng = np.random.default_rng(0)
    band_count = len(compute_band_edges(SUBBAND, BAND_WIDTH_SHIFT)) - 1
    spatial_shape = (SOURCE_COUNT, SPATIAL_BANDS[-1] + 1)
    return SubbandModel(
        source_order=np.arange(SOURCE_COUNT),
        split_depths=np.ones(2, np.int64),
        band_width_shift=BAND_WIDTH_SHIFT,
        factor_step=4,
        log_power_offset=0,
        spectral_bases=rng.integers(-5, 5, (SOURCE_COUNT, 2, band_count)),
        activations=rng.integers(-5, 5, (SOURCE_COUNT, 2, 2)),
        pan_angles=rng.integers(0, PAN_ANGLE_COUNT, SOURCE_COUNT),
        pan_offsets=rng.integers(0, 9, spatial_shape),
        diffuseness_shifts=rng.integers(0, 9, spatial_shape),
    )


@pytest.fixture(scope="module")
def covariances(model):
    """(sources, blocks, bands, 2, 2)."""
    spatial = compute_spatial_covariances(model)[:, None, SPATIAL_BANDS][..., SYMMETRIC_INDICES]
    power, _ = compute_power_and_threshold(model, FLAT_MASKING, SUBBAND)
    return power[..., None, None] * spatial


def reshape_matrices(matrices):
    return matrices.reshape(*matrices.shape[:-1], 2, 2)


def test_compute_power_and_threshold_flat_masking_sums_components(model):
    power, threshold = compute_power_and_threshold(model, FLAT_MASKING, SUBBAND)
    expected = np.einsum("jkn,jkb->jnb", 2.0**model.activations, 2.0**model.spectral_bases)
    assert power == pytest.approx(expected)
    assert (threshold == FLAT_THRESHOLD).all()


@pytest.mark.parametrize(("pan_angle", "gains"), [(0, [1, 1]), (128, [1, 0]), (256, [1, -1])])
def test_compute_spatial_covariances_point_source_matches_pan_gains(model, pan_angle, gains):
    point_source = replace(
        model,
        pan_angles=np.array([pan_angle]),
        pan_offsets=np.array([[0]]),
        diffuseness_shifts=np.array([[MAX_DIFFUSENESS_SHIFT]]),
    )
    covariance = compute_spatial_covariances(point_source)[0, 0, SYMMETRIC_INDICES]
    assert covariance == pytest.approx(np.outer(gains, gains) / np.dot(gains, gains), abs=1e-4)


@pytest.mark.parametrize(
    ("source_count", "has_mix", "expected"),
    [(0, True, 0), (1, True, 0), (3, True, 2), (0, False, 0), (3, False, 3)],
)
def test_count_stages_omits_last_source_only_with_mix(source_count, has_mix, expected):
    assert count_stages(source_count, has_mix) == expected


def test_build_cascade_with_mix_matches_gaussian_posterior(model, covariances):
    _, stages = build_cascade(model, FLAT_MASKING, SUBBAND, 2, has_mix=True)
    distortion = DISTORTION_RATIO * FLAT_THRESHOLD
    errors = np.linalg.inv(np.linalg.inv(covariances) + np.eye(2) / distortion)
    assert len(stages) == SOURCE_COUNT - 1
    for index, stage in enumerate(stages):
        gain = covariances[index] @ np.linalg.inv(covariances[index:].sum(0))
        allocation = errors[index] @ np.linalg.inv(errors[index:].sum(0))
        assert reshape_matrices(stage.wiener_gain) == pytest.approx(gain, abs=1e-5)
        assert reshape_matrices(stage.error_allocation) == pytest.approx(allocation, abs=1e-5)
        klt, posterior = reshape_matrices(stage.klt), covariances[index] - gain @ covariances[index]
        diagonal = stage.variance[..., None] * np.eye(2)
        assert klt @ posterior @ klt.swapaxes(-1, -2) == pytest.approx(diagonal, abs=1e-4, rel=1e-4)
        assert np.abs(klt @ reshape_matrices(stage.inverse_klt) - np.eye(2)).max() < 1e-6


def test_build_cascade_without_mix_uses_prior_of_every_source(model, covariances):
    _, stages = build_cascade(model, FLAT_MASKING, SUBBAND, 2, has_mix=False)
    for stage, covariance in zip(stages, covariances, strict=True):
        assert not stage.wiener_gain.any() and not stage.error_allocation.any()
        expected = np.linalg.eigvalsh(covariance) / FLAT_THRESHOLD
        assert stage.variance[..., ::-1] == pytest.approx(expected, 1e-5)
