"""Time-varying gains at the frame rate: each stem's compressor or fader, and multiband gain.

They minimise the squared error of the mix's STFT, weighted by the inverse of the residual's local
power, plus a random-walk prior on each curve. The prior's variance is estimated from the excerpt,
so a curve stays flat unless the audio shows that it moves.
"""

from functools import lru_cache
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter1d

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.encoder.mixing.solvers import solve_block_banded, sum_onto_knots
from isscodec.model import effects

# All tuned. A difference variance is the prior variance of a gain's change between frames.
BANDS_PER_OCTAVE = 2.5
RELATIVE_FLOOR = 1e-5  # of the mix's local power: above the rounding of the Gram matrices
VARIANCE_INFLATION = 3  # frames overlap, and the residual follows the music
ITERATION_COUNT = 4
INITIAL_DIFFERENCE_VARIANCE = 0.02**2  # of a gain, from frame to frame
MIN_DIFFERENCE_VARIANCE = 0.0003**2
MAX_DIFFERENCE_VARIANCE = 0.2**2
COMMON_DIFFERENCE_VARIANCE = 0.05**2
LOCAL_VARIANCE_FRACTION = 0.3  # how far a curve's own differences widen its prior, to allow jumps
PRIOR_WEIGHT = 0.3  # in each frame, on a curve's squared distance from 0 dB
MAX_STEM_GAIN = 16
MAX_SHELF_NEPERS = 1.5
MAX_MASTER_NEPERS = 6


class FrameGains(NamedTuple):
    stem_gains: Float32Array
    """(frames, stems)."""
    shelf_gains: Float32Array
    """(frames, shelves) in nepers."""
    master_gain: Float32Array
    """(frames,)."""
    parameter_count: float
    """The effective number of parameters that the curves used."""


@lru_cache(maxsize=2)
def _build_bands(sample_rate: int) -> tuple[NDArray[np.intp], Float64Array]:
    """The bands' edges in bins, and the (1 + shelves, bands) shapes: the first is flat."""
    stft = effects.get_dynamics_stft(sample_rate)
    count = round(BANDS_PER_OCTAVE * np.log2(stft.bin_count))
    edges = np.unique([0, *np.geomspace(2, stft.bin_count, count).round().astype(int)])
    shelves = effects.compute_shelf_shapes(
        (edges[1:] + edges[:-1] - 1) / 2 * sample_rate / stft.window_length
    )
    return edges, np.vstack([np.ones(len(edges) - 1), shelves])


def _compute_gram_matrices(signals: list[Float32Array], sample_rate: int) -> Float32Array:
    """(frames, bands, signals, signals): real inner products over each band's bins."""
    stft = effects.get_dynamics_stft(sample_rate)
    spectra = np.stack([stft.transform(signal) for signal in signals], axis=2).view(np.float32)
    edges = 2 * _build_bands(sample_rate)[0]
    bands = (spectra[..., low:high] for low, high in pairwise(edges))
    return np.stack([(band @ band.swapaxes(2, 3)).sum(0) for band in bands], axis=1)


def _build_normal_equations(
    grams: Float32Array,
    curves: Float64Array,
    counts: Float32Array,
    shapes: Float64Array,
    floor: float,
) -> tuple[Float64Array, Float64Array]:
    """Each frame's Gauss-Newton curvature and negative gradient, in the columns of `curves`.

    `grams` are of the stems and the mix. `curves` hold the stems' linear gains and
    then the log gains of `shapes`. `counts` are the complex coefficients in each band.
    """
    stem_count = grams.shape[-1] - 1
    gains = curves[:, :stem_count].astype(np.float32)
    band_gains = np.exp(curves[:, stem_count:] @ shapes)
    products = (grams[..., :-1] @ gains[:, None, :, None])[
        ..., 0
    ]  # each signal's inner product with the sum
    power = np.maximum((products[..., :-1] * gains[:, None]).sum(2), 0) * band_gains**2
    match, mix_power = products[..., -1] * band_gains, grams[..., -1, -1]
    error = np.maximum(mix_power - 2 * match + power, 0) + RELATIVE_FLOOR * (mix_power + power)
    variance = np.maximum(uniform_filter1d(error, 7, axis=0), error / 4) / counts + floor
    weights = 2 / (VARIANCE_INFLATION * variance)
    stem_by_sum = products[..., :stem_count] * (weights * band_gains**2)[..., None]
    flat_grams = grams.reshape(*grams.shape[:2], -1)
    pooled = (weights * band_gains**2).astype(np.float32)[:, None] @ flat_grams
    stem_block = pooled.reshape(len(grams), *grams.shape[2:])[:, :stem_count, :stem_count]
    cross_block = shapes @ stem_by_sum
    shape_block = (shapes * (weights * power)[:, None]) @ shapes.T
    curvature = np.block([[stem_block, cross_block.swapaxes(1, 2)], [cross_block, shape_block]])
    stem_by_mix = grams[..., -1, :stem_count] * (weights * band_gains)[..., None]
    gradient = [(stem_by_mix - stem_by_sum).sum(1), (weights * (match - power)) @ shapes.T]
    return curvature, np.hstack(gradient)


def fit_frame_gains(
    signals: list[Float32Array],
    initial: FrameGains,
    sample_rate: int,
    floor: float,
    is_master_only: bool,
) -> FrameGains:
    """Refine the gains. `signals` are the stems before any of them, and then the mix."""
    stft, (edges, shapes) = effects.get_dynamics_stft(sample_rate), _build_bands(sample_rate)
    grams = _compute_gram_matrices(signals, sample_rate)
    counts, stem_count = np.diff(edges) * len(signals[0]), len(signals) - 1
    curves = np.column_stack(
        [initial.stem_gains, np.log(initial.master_gain, dtype=float), initial.shelf_gains]
    )
    indices = np.arange(curves.shape[1])
    is_stem, is_master = indices < stem_count, indices == stem_count
    upper = np.where(
        is_stem, MAX_STEM_GAIN, np.where(is_master, MAX_MASTER_NEPERS, MAX_SHELF_NEPERS)
    )
    variances = np.where(is_master, COMMON_DIFFERENCE_VARIANCE, INITIAL_DIFFERENCE_VARIANCE)
    free = indices[is_master] if is_master_only else indices
    for _ in range(ITERATION_COUNT):
        curvature, gradient = _build_normal_equations(
            grams, curves, counts, shapes, floor * stft.hop
        )
        information = curvature[:, indices, indices]
        differences = np.diff(curves, axis=0)
        local = uniform_filter1d(differences**2, 3, axis=0).clip(0)
        weights = 1 / (variances + LOCAL_VARIANCE_FRACTION * local)
        gradient += np.diff(weights * differences, axis=0, prepend=0, append=0)
        gradient += PRIOR_WEIGHT * (is_stem - curves)
        curvature[:, indices, indices] += sum_onto_knots(weights, weights) + PRIOR_WEIGHT
        curvature[:, indices, indices] += 1e-4 * information
        diagonals = [curvature[:, free[:, None], free], -weights[:, free, None] * np.eye(len(free))]
        curves[:, free] += solve_block_banded(diagonals, gradient[:, free]).clip(-1, 1)
        curves = curves.clip(np.where(is_stem, 0, -upper), upper)
        precision_ratios = information[1:].clip(0) / weights
        effective_parameter_counts = np.sqrt(precision_ratios / (precision_ratios + 4)).sum(0)
        estimates = np.square(np.diff(curves, axis=0)).sum(0) / (effective_parameter_counts + 1)
        variances = estimates.clip(MIN_DIFFERENCE_VARIANCE, MAX_DIFFERENCE_VARIANCE)
    stem_gains, master, shelf_gains = np.hsplit(curves.astype("f"), [stem_count, stem_count + 1])
    return FrameGains(
        stem_gains, shelf_gains, np.exp(master[:, 0]), effective_parameter_counts[free].sum()
    )


def measure_code_length(residual: Float32Array, sample_rate: int, floor: float) -> float:
    """Nats, up to a constant, for a Gaussian whose variance follows each band of each frame."""
    stft, edges = effects.get_dynamics_stft(sample_rate), _build_bands(sample_rate)[0]
    powers = np.square(np.abs(stft.transform(residual))).mean(0)
    powers = np.add.reduceat(powers, edges[:-1], axis=1) / np.diff(edges)
    return float(np.log(powers + floor * stft.hop).sum(0) @ np.diff(edges)) * len(residual) / 2
