"""Signal energy, and conversion to decibels."""

import math

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float64Array


def compute_energy(samples: NDArray[np.floating]) -> float:
    """Return the sum of the squares of all `samples`, accumulated in their own precision."""
    flattened = samples.ravel()
    return float(np.einsum("i,i", flattened, flattened))


def compute_ratio_db(
    signal_energy: float, noise_energy: float, limit_db: float = math.inf
) -> float:
    """Return `signal_energy` / `noise_energy` in dB, within ±`limit_db`; 0 / 0 gives infinity."""
    if limit_db < math.inf:
        floor = max(signal_energy, noise_energy) * 10 ** (-limit_db / 10)
        signal_energy, noise_energy = max(signal_energy, floor), max(noise_energy, floor)
    if not noise_energy:
        return math.inf
    return 10 * math.log10(signal_energy / noise_energy) if signal_energy else -math.inf


def power_to_db(power: NDArray[np.floating] | float, epsilon: float = 0.0) -> Float64Array:
    """Return 10 log10(`power` + `epsilon`), elementwise and in the precision of `power`."""
    return 10 * np.log10(np.asarray(power) + epsilon)
