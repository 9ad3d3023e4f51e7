"""Non-negative factorisation of spectrograms by multiplicative updates.

The tensor model is `P[j, n, f] = sum_k Q[j, k] H[n, k] W[k, f]`, for source `j`, frame `n`, bin
`f` and component `k`. Every component here belongs to one source, so Q is a partition and each
source's model is `activations @ bases` (H W). Leading axes are batched.

Each update lowers the beta-divergence of the model from the target. `beta` is 0 for
Itakura-Saito, 1 for Kullback-Leibler and 2 for least squares.
"""

import numpy as np

from isscodec.dsp.arrays import Float32Array

EPSILON = np.float32(1e-20)  # avoids division by zero


def split_gradient(
    target: Float32Array, model: Float32Array, beta: float
) -> tuple[Float32Array, Float32Array]:
    """Return the negative and positive parts of the divergence's gradient in `model`."""
    model = model + EPSILON
    if beta == 1:
        return target / model, np.ones_like(model)
    positive = model ** np.float32(beta - 1)
    return target / model * positive, positive


def _compute_multiplier(
    numerator: Float32Array, denominator: Float32Array, beta: float
) -> Float32Array:
    """For `beta` < 1, the exponent guarantees descent (Fevotte and Idier 2011)."""
    ratio = numerator / (denominator + EPSILON)
    return ratio ** np.float32(1 / (2 - beta)) if beta < 1 else ratio


def update_activations(
    target: Float32Array, activations: Float32Array, bases: Float32Array, beta: float
) -> Float32Array:
    """Return new activations (..., frames, components) for `target` (..., frames, bins).

    Zeros stay zero.
    """
    negative, positive = split_gradient(target, activations @ bases, beta)
    transposed = bases.swapaxes(-1, -2)
    return activations * _compute_multiplier(negative @ transposed, positive @ transposed, beta)


def update_bases(
    target: Float32Array, activations: Float32Array, bases: Float32Array, beta: float
) -> Float32Array:
    """Return new spectral bases (..., components, bins). Zeros stay zero."""
    negative, positive = split_gradient(target, activations @ bases, beta)
    transposed = activations.swapaxes(-1, -2)
    return bases * _compute_multiplier(transposed @ negative, transposed @ positive, beta)
