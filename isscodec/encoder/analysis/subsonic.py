"""Exclusion of DC offsets and rumble from the masking thresholds.

The decoder derives the thresholds from the model's power, audible or not. The model is therefore
fitted to less subsonic power than is measured, and the layers code the excess as large innovations.
"""

from typing import NamedTuple

import numpy as np
import scipy.fft

from isscodec.coding.source_model import Masking, compute_masking_threshold
from isscodec.coding.subbands import TileGrid
from isscodec.dsp.arrays import BoolArray, Float32Array, Float64Array, Int64Array
from isscodec.dsp.mdct import mdct
from isscodec.encoder.analysis.tiles import compute_mean_products

SUBSONIC_BIN_COUNT = 8  # derived: 21.5 Hz at 44.1 kHz, in bins of the longest block
BASS_STOP_BIN = 64  # tuned: about where the spreading of a DC offset ends
MIN_SUBSONIC_RATIO = 2  # tuned: subsonic power per bin over that of the bass, to be limited
# Tuned: a tile's limit is these multiples of its audible power and of the source's mean power.
MAX_AUDIBLE_RATIO, MAX_MEAN_RATIO = 2, 0.5
MIN_THRESHOLD_RATIO = 2  # tuned: limited power over its masking threshold, so that it stays coded
# Tuned: the other sources are attenuated no further than these multiples of their two limits.
MIN_MEAN_RATIO, CODED_POWER_MARGIN = 0.01, 16
FIXED_POINT_ITERATION_COUNT = 30  # tuned: each one scales the log error by the masking exponent
DECIMATED_BLOCK_LENGTH = 256  # derived: decimation attenuates the top subsonic bin by under 0.1 %
MIN_AUDIBLE_FRACTION = 1e-6  # derived: the precision of a float32 sum


class Subsonics(NamedTuple):
    is_flagged: BoolArray  # (sources,) whether subsonic power dominates the source's bass
    audible_audio: Float32Array  # (sources, channels, samples): the lowest subband, high-passed


def _compute_subsonic_energy(samples: Float32Array, block_length: int) -> float:
    """`samples` is (channels, a multiple of `block_length`). A DCT-II keeps DC in one bin."""
    factor = max(block_length // DECIMATED_BLOCK_LENGTH, 1)
    decimated = samples.reshape(len(samples), -1, factor).mean(-1, dtype=np.float64)
    bin_count = SUBSONIC_BIN_COUNT * samples.shape[1] // block_length
    return factor * float(np.square(scipy.fft.dct(decimated, norm="ortho")[:, :bin_count]).sum())


def compute_audible_energy(samples: Float32Array, block_length: int) -> float:
    """Return the energy above the subsonic bins; `block_length` is that of the longest block."""
    total_energy = float(np.square(samples).sum())
    audible_energy = total_energy - _compute_subsonic_energy(samples, block_length)
    return max(audible_energy, MIN_AUDIBLE_FRACTION * total_energy)


def _compute_min_coded_power(masking: Masking, source_order: Int64Array) -> Float64Array:
    """Solve `power = MIN_THRESHOLD_RATIO * threshold(power)` at DC: (sources, 1, 1)."""
    power = np.zeros((len(source_order), 1, 1))
    for _ in range(FIXED_POINT_ITERATION_COUNT):
        threshold = compute_masking_threshold(masking, source_order, power, np.ones(1))
        power = MIN_THRESHOLD_RATIO * threshold
    return power


def separate_subsonics(audio: Float32Array, block_length: int) -> Subsonics | None:
    """`audio` is the lowest subband, (sources, channels, samples). None if no source is flagged."""
    spectra = scipy.fft.dct(audio, norm="ortho")
    power, block_count = np.square(spectra).sum(1), audio.shape[-1] // block_length
    start, stop = SUBSONIC_BIN_COUNT * block_count, BASS_STOP_BIN * block_count
    is_flagged = power[:, :start].mean(1) > MIN_SUBSONIC_RATIO * power[:, start:stop].mean(1)
    if not is_flagged.any():
        return None
    spectra[..., :start] = 0
    return Subsonics(is_flagged, scipy.fft.idct(spectra, norm="ortho"))


def limit_subsonic_power(
    products: Float32Array,
    grid: TileGrid,
    masking: Masking,
    source_order: Int64Array,
    subsonics: Subsonics,
) -> None:
    """Attenuate the tiles that subsonic power dominates, including those that it leaks into.

    `products` is the result of `compute_tile_products`, and is changed in place. Its sources and
    those of `subsonics` are in `source_order`.
    """
    spectra = mdct(subsonics.audible_audio.copy(), np.diff(grid.block_starts))
    power = products[0] + products[1]
    audible_power = compute_mean_products(spectra, spectra, grid).sum(1)
    is_above_bass = grid.band_edges[0, :-1] >= BASS_STOP_BIN // 2
    mean_power = audible_power[..., is_above_bass].mean((1, 2), keepdims=True)
    min_coded_power = _compute_min_coded_power(masking, source_order)
    source_limit = np.maximum(MAX_MEAN_RATIO * mean_power, min_coded_power)
    excess = power / (source_limit + MAX_AUDIBLE_RATIO * audible_power)
    is_limited = (excess > 1) & subsonics.is_flagged[:, None, None]
    # The other sources are attenuated too, or their Wiener gains would take part of the excess.
    # Those that were coded must stay coded.
    max_excess = np.where(is_limited, excess, 1).max(0)
    min_power = np.maximum(MIN_MEAN_RATIO * source_limit, CODED_POWER_MARGIN * min_coded_power)
    divisor = np.where(
        power > min_coded_power, np.clip(power / min_power, 1, max_excess), max_excess
    )
    products[:3] /= np.where(is_limited, excess, divisor)
    products[3, :, is_limited.any(0)] = 0
