"""What listeners will get: each stem's SDR and suppression, from a real decode."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isscodec.bitstream.side_info import SideInfo
from isscodec.bitstream.suppression import MIN_USEFUL_SUPPRESSION_DB, StemSuppression
from isscodec.decoder.song import decode_song
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.dsp.signal import Progress, Signal, scale_progress
from isscodec.encoder.sources import SourcePlan
from isscodec.runtime.memory import release_free_memory

MAX_RATE_LIMITED_GAP_DB = 6  # tuned: between a stem's SDR and its suppression
RATE_CAUSE = "the rate is too low for it; raise the rate, or favour the stem"


@dataclass(frozen=True)
class StemQuality:
    name: str
    sdr_db: float | None
    """None if the stem is silent, and infinite if it is exact."""
    suppression_db: float | None
    """Its energy in the mix over the error of muting it. None if it adds nothing to the mix."""
    cause: str
    """What limits the suppression."""
    delay: int
    """Of the stem in the mix, in samples."""
    is_absent: bool
    """It is not silent, but it is not in the mix."""


class _DecodingErrors(NamedTuple):
    """(stems,) energies."""

    references: NDArray[np.float64]
    errors: NDArray[np.float64]

    @property
    def ratios_db(self) -> list[float | None]:
        """None for a silent reference, and infinite for an exact decode."""
        return [compute_ratio_db(*pair) if pair[0] else None for pair in zip(*self, strict=True)]


def _measure_decoding_errors(
    side_info: SideInfo,
    mix: Signal,
    references: Sequence[Signal],
    as_mixed: bool,
    threads: int | None,
    progress: Progress | None = None,
) -> _DecodingErrors:
    release_free_memory()
    names = [stem.name for stem in side_info.stems]
    measured, start = _DecodingErrors(*np.zeros((2, len(names)))), 0
    for block in decode_song(side_info, mix, as_mixed=as_mixed, names=names, threads=threads):
        stop = start + block[names[0]].shape[1]
        for index, (name, reference) in enumerate(zip(names, references, strict=True)):
            samples = reference.read(start, stop)
            measured.references[index] += compute_energy(samples)
            measured.errors[index] += compute_energy(samples - block[name])
        start = stop
        if progress:
            progress(stop / side_info.length)
    return measured


def measure_quality(
    side_info: SideInfo,
    mix: Signal,
    stems: Sequence[Signal],
    plan: SourcePlan,
    threads: int | None,
    progress: Progress | None,
) -> tuple[list[StemSuppression], list[StemQuality]]:
    """The estimates to store, and those to report.

    A stem's suppression counts the decoder's error against the estimated contribution, plus the
    expected error of that estimate.
    """
    contributions, split = plan.contributions, 0.5 if side_info.mixing else 1
    supplied = coding = _measure_decoding_errors(
        side_info, mix, stems, False, threads, scale_progress(progress, 0, split)
    )
    model_errors = np.zeros(len(stems))
    if contributions:
        model_errors[: len(contributions.images)] = contributions.error_energies
        if side_info.mixing:
            coding = _measure_decoding_errors(
                side_info,
                mix,
                contributions.signals,
                True,
                threads,
                scale_progress(progress, split, 1),
            )
    suppressions_db = _DecodingErrors(coding.references, coding.errors + model_errors).ratios_db
    limits_db = _DecodingErrors(coding.references, model_errors).ratios_db
    estimates, qualities = [], []
    for index, (stem, sdr_db) in enumerate(zip(side_info.stems, supplied.ratios_db, strict=True)):
        suppression_db, cause = suppressions_db[index], RATE_CAUSE
        estimate = StemSuppression(None)
        if suppression_db is not None:
            # A stem that decodes well but is muted badly has lost its share of the residual.
            limit_db = limits_db[index] or 0
            if (sdr_db or 0) > suppression_db + MAX_RATE_LIMITED_GAP_DB:
                limit_db = suppression_db
            if contributions and limit_db < max(suppression_db + 3, MIN_USEFUL_SUPPRESSION_DB):
                cause = contributions.describe_error_cause(index)
            level_db = compute_ratio_db(coding.references[index], coding.references.max())
            estimate = StemSuppression(
                suppression_db, level_db, limit_db < MIN_USEFUL_SUPPRESSION_DB
            )
        has_contribution = contributions is not None and index < len(contributions.images)
        is_absent = bool(has_contribution and contributions and contributions.is_absent[index])
        delay = contributions.delays[index] if has_contribution and contributions else 0
        estimates.append(estimate)
        qualities.append(StemQuality(stem.name, sdr_db, suppression_db, cause, delay, is_absent))
    return estimates, qualities
