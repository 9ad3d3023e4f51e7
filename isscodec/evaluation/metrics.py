"""Separation metrics, computed block by block. docs/sweep.md defines each one."""

import math
from collections.abc import Mapping
from itertools import pairwise
from types import ModuleType
from typing import NamedTuple

import numpy as np

from isscodec.dsp.arrays import Float32Array, Float64Array, Int64Array
from isscodec.dsp.energy import compute_ratio_db
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError
from isscodec.evaluation.results import SeparationMetrics, StemMetrics
from isscodec.runtime.extras import import_extra

# Derived: above float32's precision of 144 dB. It keeps the SDR of an exact estimate finite.
LIMIT_DB = 150.0
ZIMTOHRLI_SAMPLE_RATE = 48_000  # Hz; required by the library
# Tuned: Zimtohrli depends on the playback level, so every mix is normalised to -20 dBFS RMS.
ZIMTOHRLI_MIX_RMS = 0.1
# Tuned: Zimtohrli's time and memory are quadratic in the length, so it is run on excerpts.
MAX_ZIMTOHRLI_EXCERPT_SECONDS = 30
MIN_ZIMTOHRLI_EXCERPT_SECONDS = 1  # tuned: the library crashes on very short input


class FrameStatistics(NamedTuple):
    """One value for each one-second frame of a stem, summed over its channels.

    The last frame may be shorter.
    """

    reference_energy: Float64Array
    estimate_energy: Float64Array
    error_energy: Float64Array
    is_active: Float64Array
    """0 if the reference or the estimate is silent (channels sum to 0, as in museval), else 1."""


def import_zimtohrli() -> ModuleType:
    return import_extra("zimtohrli", "perceptual", "`perceptual`")


def _compute_float64_energy(samples: Float32Array) -> float:
    """SI-SDR subtracts nearly equal energies, so float32 accumulation is not precise enough."""
    return float(np.square(samples, dtype=np.float64).sum())


def _compute_frame_statistics(
    reference: Signal, estimate: Signal, length: int, sample_rate: int
) -> FrameStatistics:
    rows = []
    for start in range(0, length, sample_rate):
        stop = min(start + sample_rate, length)
        reference_frame, estimate_frame = reference.read(start, stop), estimate.read(start, stop)
        is_active = reference_frame.sum(0).any() and estimate_frame.sum(0).any()
        frames = reference_frame, estimate_frame, reference_frame - estimate_frame
        rows.append((*map(_compute_float64_energy, frames), is_active))
    return FrameStatistics(*np.array(rows, np.float64).T)


def _compute_si_sdr(statistics: FrameStatistics) -> float | None:
    """Scale-invariant SDR (Le Roux et al. 2019), or None for a silent estimate.

    It is the energy of the estimate's projection on the reference, over that of the orthogonal
    component. The inner product follows from `|s - ŝ|² = |s|² + |ŝ|² - 2 <s, ŝ>`.
    """
    reference_energy = statistics.reference_energy.sum()
    estimate_energy = statistics.estimate_energy.sum()
    if not estimate_energy:
        return None
    inner_product = (reference_energy + estimate_energy - statistics.error_energy.sum()) / 2
    projection_energy = inner_product**2 / reference_energy
    return compute_ratio_db(projection_energy, estimate_energy - projection_energy, LIMIT_DB)


def _compute_museval_sdr(statistics: FrameStatistics, frame_indices: Int64Array) -> float | None:
    """The median SDR of the frames `frame_indices`, as in BSS Eval v4.

    BSS Eval's distortion terms sum to `estimate - reference`, so its SDR needs none of its filters.
    """
    sdrs_db = [
        compute_ratio_db(statistics.reference_energy[i], statistics.error_energy[i], LIMIT_DB)
        for i in frame_indices
    ]
    return float(np.median(sdrs_db)) if sdrs_db else None


def _compute_zimtohrli_mos(
    reference: Signal, estimate: Signal, length: int, sample_rate: int, gain: float
) -> float:
    """The mean opinion score, averaged over channels and equal excerpts, after applying `gain`."""
    zimtohrli = import_zimtohrli()
    signals = [
        ResampledSignal(s, sample_rate, ZIMTOHRLI_SAMPLE_RATE) for s in (reference, estimate)
    ]
    seconds = max(length / sample_rate, MIN_ZIMTOHRLI_EXCERPT_SECONDS)
    excerpt_count = math.ceil(seconds / MAX_ZIMTOHRLI_EXCERPT_SECONDS)
    boundaries = np.linspace(0, seconds * ZIMTOHRLI_SAMPLE_RATE, excerpt_count + 1)
    scores = [
        zimtohrli.mos_from_signals(*channel_pair)
        for start, stop in pairwise(boundaries.round().astype(int).tolist())
        for channel_pair in zip(*(gain * s.read(start, stop) for s in signals), strict=True)
    ]
    return float(np.mean(scores))


def _compute_normalisation_gain(mix: Signal, sample_rate: int) -> float:
    """The gain that sets the RMS of `mix` to ZIMTOHRLI_MIX_RMS; 1 if it is silent."""
    starts = range(0, mix.length, sample_rate)
    energy = sum(_compute_float64_energy(mix.read(start, start + sample_rate)) for start in starts)
    return ZIMTOHRLI_MIX_RMS / math.sqrt(energy / mix.length / mix.channel_count) if energy else 1.0


def evaluate_stems(
    references: Mapping[str, Signal],
    estimates: Mapping[str, Signal],
    mix: Signal,
    sample_rate: int,
    perceptual: bool = False,
) -> SeparationMetrics:
    """Compare each reference with the estimate of the same name, skipping silent references.

    The comparison spans the longest of `references` and `mix`. `mix` also sets Zimtohrli's level.
    """
    length = max(signal.length for signal in (mix, *references.values()))
    all_statistics = {
        name: _compute_frame_statistics(reference, estimates[name], length, sample_rate)
        for name, reference in references.items()
    }
    non_silent = {name: s for name, s in all_statistics.items() if s.reference_energy.any()}
    if not non_silent:
        raise InputError("every stem is silent, so no metric is defined")
    # museval skips a partial last frame, and every frame in which any stem or estimate is silent.
    is_active = np.all([statistics.is_active for statistics in non_silent.values()], axis=0)
    frame_indices = np.flatnonzero(is_active[: max(1, length // sample_rate)])
    gain = _compute_normalisation_gain(mix, sample_rate) if perceptual else 1.0

    def evaluate_stem(name: str) -> StemMetrics:
        if name not in non_silent:
            return StemMetrics(name)
        statistics, signals = non_silent[name], (references[name], estimates[name])
        energies = statistics.reference_energy.sum(), statistics.error_energy.sum()
        return StemMetrics(
            name,
            compute_ratio_db(*energies, LIMIT_DB),
            _compute_si_sdr(statistics),
            _compute_museval_sdr(statistics, frame_indices),
            _compute_zimtohrli_mos(*signals, length, sample_rate, gain) if perceptual else None,
        )

    pooled_sdr_db = compute_ratio_db(
        sum(statistics.reference_energy.sum() for statistics in non_silent.values()),
        sum(statistics.error_energy.sum() for statistics in non_silent.values()),
        LIMIT_DB,
    )
    return SeparationMetrics(pooled_sdr_db, tuple(map(evaluate_stem, references)))
