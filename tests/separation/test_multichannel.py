import numpy as np

from isscodec.separation import multichannel


def test_iterate_wiener_gains_two_sources_match_matrix_formula():
    power = np.array([2.0, 0.5]).reshape(2, 1, 1)
    spatial = np.array([[1.5, 0.4, 0.5], [0.7, -0.6, 1.3]]).reshape(2, 3, 1, 1)
    sources = [p * s[[[0, 1], [1, 2]], 0, 0] for p, s in zip(power.ravel(), spatial, strict=True)]
    for gain, source in zip(
        multichannel.iterate_wiener_gains(power, spatial), sources, strict=True
    ):
        np.testing.assert_allclose(gain[..., 0, 0], source @ np.linalg.inv(sum(sources)))


def test_update_spatial_two_panned_sources_recovers_pan_angles():
    rng, pan_angles = np.random.default_rng(0), np.array([0.3, 1.2])
    power = rng.gamma(0.5, size=(2, 2000, 1)) + 1e-3
    sources = np.sqrt(power) * (rng.normal(size=(*power.shape, 2)) @ [1, 1j])
    mix = multichannel.compute_covariance(
        np.tensordot([np.cos(pan_angles), np.sin(pan_angles)], sources, 1)
    )
    spatial = np.tile(multichannel.DIFFUSE_COVARIANCE, (2, 1, 1, 1))
    for _ in range(30):
        spatial = multichannel.update_spatial(mix, power, spatial, np.ones((2000, 1)))
    left, cross, right = spatial[:, :, 0, 0].T
    np.testing.assert_allclose(np.arctan2(2 * cross, left - right) / 2, pan_angles, atol=0.05)
