"""Each stem's delay in the mix, by whitened cross-correlation over the whole song.

The search uses the envelope of the correlation, which ignores polarity and the phase of the
master's response. It correlates whole signals, so that a loop's true position, where all its
repeats line up, beats every other.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy.fft
from scipy.ndimage import maximum_filter1d

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.signal import Signal
from isscodec.encoder.mixing.problem import MixingProblem, Span

DECIMATION = 16  # at 44.1 kHz; a subband is 2.8 kHz wide
SUBBAND_COUNT = 3
BLOCK_TAPER, SUBBAND_TAPER = 1 / 32, 1 / 8  # tuned
# Summed over these lags, a peak does not depend on where it falls between two of them.
PEAK_KERNEL = np.array([0.9, 0.99, 1, 0.99, 0.9], np.float32)
WHITENING_BINS = 32  # tuned: 43 Hz
WHITENING_FLOOR = 1e-5  # tuned, of a block's mean power: under it lies coding and rounding noise
MIN_COARSE_SCORE = 8  # tuned, in mean scores; Gaussian noise reaches about 4
MIN_PEAK_SCORE = 25  # tuned, in mean squared correlations; Gaussian noise reaches about 8
FAR_PEAK_RATIO = 2  # tuned: by how much another delay's score must beat the common delay's
NEAR_PEAK_RATIO = 2  # tuned: likewise, at the full sample rate
REFINED_PEAK_RATIO = 1.02  # tuned: likewise, once the master's response is known
COMMON_RADIUS_SECONDS = 0.02  # delays within it are refined as one
PHASE_RADIUS_SECONDS = 0.0002  # a master's phase response moves a peak by about this much
MAX_DECIMATED_SAMPLES = 2**22  # bounds the memory; a longer song gets narrower subbands


class CoarseDelays(NamedTuple):
    delays: list[int]
    is_detected: list[bool]
    """Whether the stem correlates with the target at any delay."""
    common_delay: int


def _downmix(block: Float32Array) -> Float32Array:
    """Unequal weights, so that neither a hard pan nor an antiphase pair cancels."""
    return np.reciprocal(np.arange(1, len(block) + 1), dtype=np.float32) @ block


def _whiten(spectra: ComplexArray) -> ComplexArray:
    """(..., bins) with a flat spectral envelope. Silence stays silent."""
    bands = spectra.reshape(*spectra.shape[:-1], -1, WHITENING_BINS)
    power = np.square(np.abs(bands)).mean(-1, keepdims=True)
    floor = WHITENING_FLOOR * power.mean(-2, keepdims=True) + np.float32(1e-18)
    return (bands / np.sqrt(power + floor)).reshape(spectra.shape)


def _build_taper(size: int, fraction: float) -> Float32Array:
    """A Tukey window that rises over `fraction` of its length."""
    positions = (np.arange(size) + 0.5) / size
    ramp = np.minimum(np.minimum(positions, 1 - positions) / fraction, 1)
    return np.square(np.sin(ramp * (np.pi / 2))).astype(np.float32)


def _compute_subband_spectra(
    problem: MixingProblem, signal: Signal, decimation: int
) -> ComplexArray:
    """(subbands, bins): the transforms of whitened complex subbands, padded to twice the song."""
    size, parts = problem.block_length, []
    taper = _build_taper(size, BLOCK_TAPER)
    subband_tapers = np.tile(_build_taper(size // decimation, SUBBAND_TAPER), (SUBBAND_COUNT, 1))
    subband_tapers[0, : size // decimation // 2] = 1  # a bass may have nothing higher
    for start, stop in problem.all_spans:
        blocks = _downmix(signal.read(start, stop + (start - stop) % size)).reshape(-1, size)
        spectra = _whiten(scipy.fft.rfft(blocks * taper)[:, :-1])
        subbands = spectra[:, : SUBBAND_COUNT * size // decimation]
        subbands = subbands.reshape(len(blocks), SUBBAND_COUNT, -1)
        subbands = scipy.fft.ifft(subbands * subband_tapers)
        parts.append(subbands.swapaxes(0, 1).reshape(SUBBAND_COUNT, -1))
    samples = np.concatenate(parts, axis=1)
    return scipy.fft.fft(samples, scipy.fft.next_fast_len(2 * samples.shape[1]))


def find_coarse_delays(
    problem: MixingProblem, target: Signal, indices: Sequence[int], common_delay: int | None = None
) -> CoarseDelays:
    """The delays in `target` of the stems with these indices.

    A stem has exactly the common delay unless another one is clearly better.
    """
    decimation = max(DECIMATION * problem.block_length // 2**15, 2 * SUBBAND_COUNT + 2)
    while problem.length > MAX_DECIMATED_SAMPLES * decimation:
        decimation *= 2
    decimation = min(decimation, problem.block_length // 4)
    target_spectra = _compute_subband_spectra(problem, target, decimation)
    lag_count = target_spectra.shape[1]
    radius = max(round(COMMON_RADIUS_SECONDS * problem.sample_rate / decimation), 1)

    def correlate(index: int) -> tuple[Float32Array, int]:
        """The scores, pooled over `radius` lags to save memory, and the best lag."""
        spectra = _compute_subband_spectra(problem, problem.stems[index], decimation)
        np.conjugate(spectra, out=spectra)
        spectra *= target_spectra
        scores = np.square(np.abs(scipy.fft.ifft(spectra, overwrite_x=True))).sum(0)
        scores = np.convolve(np.pad(scores, len(PEAK_KERNEL) // 2, "wrap"), PEAK_KERNEL, "valid")
        scores /= 2 * scores.mean() or 1  # half of the lags have little overlap
        pooled = np.maximum.reduceat(scores, np.arange(0, lag_count, radius))
        return maximum_filter1d(pooled, 3, mode="wrap"), int(scores.argmax())

    def convert_to_delay(lag: int) -> int:
        return ((lag + lag_count // 2) % lag_count - lag_count // 2) * decimation

    scores, lags = zip(*problem.map(correlate, indices), strict=True)
    if common_delay is None:
        votes = np.sqrt(np.array(scores)[:, np.array(lags) // radius]).sum(0)
        peaks = [row.max() for row in scores]
        best = max(range(len(lags)), key=lambda index: (votes[index], peaks[index]))
        common_delay = convert_to_delay(lags[best]) if peaks[best] > MIN_COARSE_SCORE else 0
    common_index = common_delay // decimation % lag_count // radius
    delays = [
        convert_to_delay(lag)
        if row.max() > max(MIN_COARSE_SCORE, FAR_PEAK_RATIO * row[common_index])
        else common_delay
        for row, lag in zip(scores, lags, strict=True)
    ]
    return CoarseDelays(
        delays, [bool(row.max() > MIN_COARSE_SCORE) for row in scores], common_delay
    )


def correlate_near(
    problem: MixingProblem, excerpts: Sequence[Span], target: Signal, source: Signal
) -> Float32Array:
    """The squared envelope of the whitened correlation, for lags around 0 at the middle index."""
    size = problem.block_length // 2
    window = np.sin((np.arange(size, dtype=np.float32) + 0.5) * np.float32(np.pi / size))
    cross = np.zeros(size // 2, np.complex64)
    for start, stop in excerpts:
        padded_stop = stop + (start - stop) % size
        if (source_samples := _downmix(source.read(start, padded_stop))).any():
            pair = np.stack([_downmix(target.read(start, padded_stop)), source_samples])
            spectra = _whiten(scipy.fft.rfft(pair.reshape(2, -1, size) * window)[..., :-1])
            cross += (spectra[0] * spectra[1].conj()).sum(0)
    scores = np.square(np.abs(scipy.fft.fftshift(scipy.fft.ifft(cross, size))))
    return (scores / (scores.mean() or 1))[size // 4 : -size // 4]


def choose_lag(
    scores: Float32Array, prior_lag: int, tolerance: int, min_ratio: float = NEAR_PEAK_RATIO
) -> int:
    """The peak of `correlate_near`, unless a lag within `tolerance` of `prior_lag` is as good."""
    centre = len(scores) // 2
    prior_index = centre + prior_lag
    prior_score = scores[max(prior_index - tolerance, 0) : prior_index + tolerance + 1].max()
    is_clear = scores.max() > max(MIN_PEAK_SCORE, min_ratio * prior_score)
    return int(scores.argmax()) - centre if is_clear else prior_lag
