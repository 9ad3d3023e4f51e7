"""Clipping and saturation of the master: a gain that depends on each sample's magnitude.

The gain minimises the squared error between the declipped mix and the model. It may only rise with
the magnitude, since any other shape comes from the residual and not from a clipper.
"""

from dataclasses import replace

import numpy as np
from scipy.optimize import nnls

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.encoder.mixing.chain import SignalChain
from isscodec.model.effects import SATURATION_KNOT_COUNT, Declipper, build_mid_side_matrix

# All tuned.
MAGNITUDE_CLASS_COUNT = 256
SAMPLE_STRIDE = 3
MIN_SAVED_FRACTION = 0.03  # of the residual's energy
MAX_GAIN = 2  # a steeper curve would amplify a lossy copy's noise


def measure_saturation(
    chain: SignalChain, start: int, residual: Float32Array, floor: float, peak: float
) -> Float64Array:
    """(2, magnitude classes): Σ mix² and Σ mix · residual, over the residual's power."""
    mix = chain.problem.mix.read(start, start + residual.shape[1])[:, ::SAMPLE_STRIDE].ravel()
    errors = (build_mid_side_matrix(len(residual)) @ residual[:, ::SAMPLE_STRIDE]).ravel()
    classes = (np.abs(mix) * (MAGNITUDE_CLASS_COUNT / peak)).astype(np.intp)
    classes = np.minimum(classes, MAGNITUDE_CLASS_COUNT - 1)
    sums = [np.bincount(classes, mix * other, MAGNITUDE_CLASS_COUNT) for other in (mix, errors)]
    return np.array(sums) / (np.square(errors).mean() + floor)


def refit_declipping(
    chain: SignalChain, sums: Float64Array, sample_count: int, peak: float
) -> SignalChain | None:
    """The chain with a new curve, if that explains enough of the residual in `sample_count`."""
    knots = np.arange(SATURATION_KNOT_COUNT)
    positions = (np.arange(MAGNITUDE_CLASS_COUNT) + 0.5) * (knots[-1] / MAGNITUDE_CLASS_COUNT)
    current = np.interp(positions, knots, chain.declipper.gains) if chain.declipper else 1
    weights, target = np.sqrt(sums[0]), current - sums[1] / (sums[0] + 1e-30)
    ramps = np.clip(positions[:, None] - knots + 1, 0, 1)  # the first is the constant
    increments, error = nnls(ramps * weights[:, None], target * weights, maxiter=1000)
    flat_error = np.square(weights * (target - np.average(target, weights=sums[0] + 1e-30))).sum()
    saved_fraction = (flat_error - error**2) * SAMPLE_STRIDE / sample_count
    if not increments[0] or saved_fraction < MIN_SAVED_FRACTION:
        return None
    declipping = np.minimum(increments.cumsum() / increments[0], MAX_GAIN)
    return replace(chain, declipper=Declipper(peak, declipping.astype(np.float32)))
