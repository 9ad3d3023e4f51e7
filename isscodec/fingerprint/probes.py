"""Compare an input mix's STFT coefficients with the stored probes."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import BoolArray, ComplexArray, Float64Array, Int64Array
from isscodec.fingerprint.spectra import EPSILON
from isscodec.fingerprint.verification_chunk import LEVEL_STEP_DB, PHASE_STEP

DB_PER_NEPER = 20 / np.log(10)
LEVEL_STEP = LEVEL_STEP_DB / DB_PER_NEPER
QUANTISER_DEVIATION = PHASE_STEP / np.sqrt(12)  # derived; that of the level is slightly less
DELAYS = np.linspace(-1, 1, 21)  # candidates, in samples: alignment is to a whole sample
DEVIATION_PER_MAD = 1.5  # derived: a Gaussian's standard deviation over its median absolute one

# Tuned on MP3, AAC, Opus and Vorbis at 96 kbit/s. Errors are in nepers and radians.
MAX_DEVIATION = 0.3
STANDARD_ERROR_COUNT = 4
STEM_TOLERANCE, PHASE_TOLERANCE = 0.06, 0.09
MIN_GROUP_SIZE = 3
MIN_OUTLIER_ERROR, MIN_LONE_OUTLIER_ERROR = 0.25, 0.5
NOISE_QUANTILE, NOISE_MARGIN = 0.9, 40
TAIL_QUANTILE, TAIL_MARGIN = 0.99, 100
MAX_CODEC_NOISE_RATIO = 8  # three times the largest outlier measured in a lossy copy
MIN_NOISE_THRESHOLD, MAX_NOISE_THRESHOLD = 0.07, 0.5
MIN_EVIDENCE, REJECTION_EVIDENCE = -2, 4  # in log2 units above the noise threshold


class ProbeErrors(NamedTuple):
    """Arrays with one entry for each probe, ordered by stem and then by frame."""

    stem_indices: Int64Array
    frames: Int64Array
    bins: Int64Array
    log_ratios: ComplexArray
    """log(measured / stored): the level error, plus i times the phase error."""
    signal_to_noise: Float64Array
    """The stored power over the input mix's `MixSpectra.noise_power`."""

    def select(self, mask: BoolArray) -> "ProbeErrors":
        return ProbeErrors._make(field[mask] for field in self)


def remove_gain_and_delay(errors: ProbeErrors, frame_length: int) -> ProbeErrors:
    """Remove the median level error, and the delay that maximises the phase errors' cosines."""
    rotations = np.outer(DELAYS, 2 * np.pi / frame_length * errors.bins)
    phases = errors.log_ratios.imag
    phases = phases - rotations[np.cos(phases - rotations).sum(1).argmax()]
    levels = errors.log_ratios.real - np.median(errors.log_ratios.real)
    return errors._replace(log_ratios=levels + 1j * np.angle(np.exp(1j * phases)))


def _estimate_bias(values: NDArray[np.floating]) -> tuple[float, float]:
    """Return the median of `values` and the margin by which codec noise may move it."""
    median = float(np.median(values))
    deviation = DEVIATION_PER_MAD * np.median(abs(values - median))
    deviation = np.clip(deviation, QUANTISER_DEVIATION, MAX_DEVIATION)
    # Codecs shrink the coefficients that they code coarsely, so deviation implies some bias.
    shrinkage = (deviation - QUANTISER_DEVIATION) / 2
    return median, float(STANDARD_ERROR_COUNT * deviation / np.sqrt(len(values)) + shrinkage)


def _split_groups(labels: Int64Array) -> list[tuple[int, BoolArray]]:
    values, counts = np.unique(labels, return_counts=True)
    return [(int(value), labels == value) for value in values[counts >= MIN_GROUP_SIZE]]


def _get_octaves(errors: ProbeErrors) -> Int64Array:
    return np.log2(errors.bins).astype(np.int64)


def find_changed_stem(errors: ProbeErrors) -> tuple[int, float] | None:
    """Return the index of the stem whose level differs most from the others', and by what dB."""
    levels, changes = errors.log_ratios.real, []
    for stem_index, mask in _split_groups(errors.stem_indices):
        if np.sum(~mask) >= MIN_GROUP_SIZE:
            level, margin = _estimate_bias(levels[mask])
            reference, reference_margin = _estimate_bias(levels[~mask])
            if abs(level - reference) > STEM_TOLERANCE + np.hypot(margin, reference_margin):
                changes.append((stem_index, float((level - reference) * DB_PER_NEPER)))
    return max(changes, key=lambda change: abs(change[1]), default=None)


def find_phase_shift(errors: ProbeErrors) -> tuple[float, float] | None:
    """Return the bin of the lowest octave with a phase shift, and the shift in degrees."""
    for _, mask in _split_groups(_get_octaves(errors)):
        phases = errors.log_ratios.imag[mask]
        centre = np.angle(np.exp(1j * phases).sum())
        offset, margin = _estimate_bias(np.angle(np.exp(1j * (phases - centre))))
        if abs(centre + offset) > PHASE_TOLERANCE + margin:
            return float(np.median(errors.bins[mask])), float(np.degrees(centre + offset))
    return None


def is_explained_by_stems(errors: ProbeErrors) -> bool:
    """Whether a gain for each stem fits the errors better than a response for each octave."""

    def sum_residuals(values: NDArray[np.floating], labels: Int64Array) -> float:
        groups = (values[labels == label] for label in np.unique(labels))
        return sum(abs(group - np.median(group)).sum() for group in groups)

    levels, phases, octaves = errors.log_ratios.real, errors.log_ratios.imag, _get_octaves(errors)
    stem_residual = sum_residuals(levels, errors.stem_indices) + abs(phases).sum()
    return stem_residual < sum_residuals(levels, octaves) + sum_residuals(phases, octaves)


def find_differing_frames(errors: ProbeErrors) -> tuple[int, int] | None:
    """Return the frame range of the earliest run of one stem's probes that noise cannot explain."""
    levels, phases = errors.log_ratios.real, errors.log_ratios.imag
    # The distance to the quantisation interval, so that an unchanged probe has no error at all.
    levels = levels - np.clip(levels, -LEVEL_STEP / 2, LEVEL_STEP / 2)
    phases = phases - np.clip(phases, -PHASE_STEP / 2, PHASE_STEP / 2)
    relative_errors = abs(np.exp(levels + 1j * phases) - 1)
    noise_ratios = relative_errors**2 * errors.signal_to_noise
    threshold = NOISE_MARGIN * np.quantile(noise_ratios, NOISE_QUANTILE, method="lower")
    threshold = np.clip(threshold, MIN_NOISE_THRESHOLD, MAX_NOISE_THRESHOLD)
    # AAC at a low rate drops single bands, so one outlier counts only if no other is comparable.
    tail_ratio = np.quantile(noise_ratios, TAIL_QUANTILE, method="lower")
    is_decisive = relative_errors > MIN_LONE_OUTLIER_ERROR
    is_decisive &= noise_ratios > min(TAIL_MARGIN * tail_ratio, MAX_CODEC_NOISE_RATIO)
    max_evidence = np.select(
        [is_decisive, relative_errors > MIN_OUTLIER_ERROR],
        [REJECTION_EVIDENCE, REJECTION_EVIDENCE / 2],
        MIN_EVIDENCE,
    )
    evidence = np.clip(np.log2(noise_ratios / threshold + EPSILON), MIN_EVIDENCE, max_evidence)
    runs = []
    for stem_index in np.unique(errors.stem_indices):
        mask = errors.stem_indices == stem_index
        cumulative = np.cumsum([0, *evidence[mask]])
        run_evidence = cumulative - np.minimum.accumulate(cumulative)  # Page's CUSUM
        if (stops := np.flatnonzero(run_evidence >= REJECTION_EVIDENCE - 1e-6)).size:
            start = np.flatnonzero(run_evidence[: stops[0]] == 0)[-1]
            frames = errors.frames[mask]
            runs.append((int(frames[start]), int(frames[stops[0] - 1]) + 1))
    return min(runs, default=None)


def is_unchanged(errors: ProbeErrors) -> bool:
    """Whether nearly all probes agree with the stored ones, apart from a common gain."""
    residuals = errors.log_ratios - np.median(errors.log_ratios.real)
    return bool(np.quantile(abs(residuals), NOISE_QUANTILE) < PHASE_STEP)
