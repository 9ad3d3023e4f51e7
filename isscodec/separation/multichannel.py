"""The stereo Wiener filter on whole spectrograms, and EM updates of its parameters.

Source `j` is Gaussian with covariance `power[j] * spatial[j]` at each frame and band (Duong,
Vincent and Gribonval 2010). A covariance is real and symmetric, and is stored as its elements
(left, cross, right). The shapes are:

    mix_covariance  (3, frames, bands)
    power           (sources, frames, bands)
    spatial         (sources, 3, 1, bands), with a mean channel power of one
"""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from isscodec.coding.wiener import compute_wiener_gain
from isscodec.dsp.arrays import ComplexArray

FloatArray = NDArray[np.floating]

DIFFUSE_COVARIANCE = np.array([1.0, 0.0, 1.0])[:, None, None]
MIN_DIFFUSENESS = 0.01  # tuned: a point source would make the filter's gain unbounded
MIN_POWER_RATIO = 1e-3  # tuned: one update lowers a power by at most 30 dB
POWER_EPSILON = 1e-30


def compute_covariance(stereo_spectra: ComplexArray) -> FloatArray:
    """Return the real part (3, ...) of the outer product of `stereo_spectra` (2, ...)."""
    left, right = stereo_spectra
    pairs = [(left, left), (left, right), (right, right)]
    return np.stack([a.real * b.real + a.imag * b.imag for a, b in pairs])


def normalise_covariance(covariance: FloatArray) -> FloatArray:
    """Scale `covariance` (3, ...) to a mean channel power of one, which is the sum of the masks."""
    return covariance / ((covariance[0] + covariance[2]) / 2 + POWER_EPSILON)


def iterate_wiener_gains(power: FloatArray, spatial: FloatArray) -> Iterator[FloatArray]:
    """Yield each source's filter (2, 2, frames, bands). The filters sum to the identity."""
    total_covariance = np.einsum("jnb,jcb->cnb", power, spatial[:, :, 0])
    compute_gain = compute_wiener_gain.py_func  # type: ignore[attr-defined]  # works on arrays
    for source_power, source_spatial in zip(power, spatial, strict=True):
        source_covariance = source_power * source_spatial
        gain = compute_gain(source_covariance, total_covariance - source_covariance)
        yield np.reshape(gain, (2, 2, *source_power.shape))


def _iterate_posterior_moments(
    mix_covariance: FloatArray, power: FloatArray, spatial: FloatArray
) -> Iterator[FloatArray]:
    """The E step: yield each source's second moment given the mix, `G X G' + (I - G) p R`.

    `G = [[a, b], [c, d]]` is its Wiener filter, `X` is `mix_covariance`, `p` is its power and `R`
    its spatial covariance.
    """
    left, cross, right = mix_covariance
    gains = iterate_wiener_gains(power, spatial)
    for gain, source_power, source_spatial in zip(gains, power, spatial, strict=True):
        (a, b), (c, d) = gain
        first_row = a * left + b * cross, a * cross + b * right  # of G X
        second_row = c * left + d * cross, c * cross + d * right
        estimate_covariance = (
            first_row[0] * a + first_row[1] * b,
            first_row[0] * c + first_row[1] * d,
            second_row[0] * c + second_row[1] * d,
        )
        error_spatial = (
            (1 - a) * source_spatial[0] - b * source_spatial[1],
            (1 - a) * source_spatial[1] - b * source_spatial[2],
            (1 - d) * source_spatial[2] - c * source_spatial[1],
        )
        yield np.array(estimate_covariance) + source_power * np.array(error_spatial)


def update_spatial(
    mix_covariance: FloatArray, power: FloatArray, spatial: FloatArray, weights: FloatArray
) -> FloatArray:
    """Return new spatial covariances: the posterior moments, summed over frames and normalised.

    `weights` (frames, bands) weights that sum, where the cited update divides by `power`.
    """
    moments = _iterate_posterior_moments(mix_covariance, power, spatial)
    moment_sums = [(moment * weights).sum(axis=1, keepdims=True) for moment in moments]
    estimates = np.stack([normalise_covariance(moment_sum) for moment_sum in moment_sums])
    return (1 - MIN_DIFFUSENESS) * estimates + MIN_DIFFUSENESS * DIFFUSE_COVARIANCE


def update_power(mix_covariance: FloatArray, power: FloatArray, spatial: FloatArray) -> FloatArray:
    """Return the powers that maximise the expected likelihood, `trace(R^-1 moment) / 2`.

    This moves energy to the source whose spatial covariance `R` matches the mix's.
    """
    moments, new_powers = _iterate_posterior_moments(mix_covariance, power, spatial), []
    for moment, (left, cross, right) in zip(moments, spatial, strict=True):
        adjugate_trace = right * moment[0] - 2 * cross * moment[1] + left * moment[2]
        new_powers.append(adjugate_trace / (2 * (left * right - cross * cross)))
    return np.maximum(new_powers, MIN_POWER_RATIO * power)
