import numpy as np
import pytest

from isscodec.coding.source_model import PAN_ANGLE_COUNT, PAN_OFFSET_STEP
from isscodec.encoder.analysis.spatial import MAX_FITTED_DIFFUSENESS_SHIFT, fit_spatial_model


def fit_one_source(gains, diffuse_fractions):
    """Fit one spatial band to each pair of left and right gains and its diffuse fraction."""
    left, right = np.transpose(gains) / np.linalg.norm(gains, axis=1)
    direct, diffuse = np.array([left**2, right**2, left * right]), np.array([[0.5], [0.5], [0]])
    products = np.float32(direct + diffuse_fractions * (diffuse - direct))[:, None, None]
    return fit_spatial_model(products, np.ones_like(products[0]), np.arange(len(gains)))


@pytest.mark.parametrize(
    ("gains", "angle_fraction"),
    [((1, 1), 0), ((3, 1), 1 / 6), ((1, 0), 1 / 4), ((1, -1), 1 / 2), ((0, 1), 3 / 4)],
)
def test_fit_spatial_model_panned_source_gives_its_angle(gains, angle_fraction):
    spatial = fit_one_source([gains], [0])
    assert spatial.pan_angles.tolist() == [round(angle_fraction * PAN_ANGLE_COUNT)]
    assert spatial.pan_offsets.tolist() == [[0]]
    assert spatial.diffuseness_shifts.tolist() == [[MAX_FITTED_DIFFUSENESS_SHIFT]]


def test_fit_spatial_model_bands_differ_gives_offsets_from_least_diffuse_band():
    spatial = fit_one_source([(1, 1), (1, 0), (0, 1)], [2**-11, 2**-2, 1])
    assert spatial.pan_angles.tolist() == [0]
    assert spatial.pan_offsets.tolist() == [[0, PAN_ANGLE_COUNT // 4 // PAN_OFFSET_STEP, 0]]
    assert spatial.diffuseness_shifts.tolist() == [[11, 2, 0]]
