"""Checks of a remix against the suppression estimates that the encoder stored.

A stem's suppression is its energy in the mix over the error energy that muting it leaves, in dB.
"""

from collections.abc import Collection

from isscodec.bitstream.side_info import SideInfo
from isscodec.bitstream.suppression import (
    MIN_USEFUL_SUPPRESSION_DB,
    StemSuppression,
    parse_suppression,
)
from isscodec.dsp.energy import compute_ratio_db
from isscodec.errors import InputError


def get_estimates(side_info: SideInfo, names: Collection[str]) -> dict[str, StemSuppression]:
    """Return the estimate of each stem in `names`; none if the file has no suppression chunk."""
    if (report := parse_suppression(side_info)) is None:
        return {}
    pairs = zip(side_info.stems, report.stems, strict=True)
    return {stem.name: estimate for stem, estimate in pairs if stem.name in names}


def _pool_suppression_db(estimates: Collection[StemSuppression]) -> float:
    """Return the stems' total energy over their total error energy, in dB."""
    stem_energy = error_energy = 0.0
    for estimate in estimates:
        if estimate.suppression_db is not None:
            stem_energy += 10 ** (estimate.level_db / 10)
            error_energy += 10 ** ((estimate.level_db - estimate.suppression_db) / 10)
    return compute_ratio_db(stem_energy, error_energy)


def check_separable(side_info: SideInfo, names: Collection[str]) -> None:
    """Raise `InputError` if the mixing model cannot remove the stems `names` from the mix.

    Several stems are judged by their pooled suppression, so that one quiet backing vocal does not
    prevent a karaoke mix.
    """
    estimates = get_estimates(side_info, names)
    limited_names = [name for name, estimate in estimates.items() if estimate.is_model_limited]
    if not limited_names:
        return
    pooled_db = _pool_suppression_db(estimates.values())
    if len(estimates) == 1 or pooled_db < MIN_USEFUL_SUPPRESSION_DB:
        raise InputError(
            f"{', '.join(limited_names)} cannot be separated from this mix: the estimated "
            f"suppression is {pooled_db:.1f} dB, because the stems do not match the mix; "
            "the song must be encoded again from the stems that were mixed"
        )


def describe_weak_suppression(side_info: SideInfo, names: Collection[str]) -> list[str]:
    """Return a warning for each stem in `names` that is under `MIN_USEFUL_SUPPRESSION_DB`."""
    return [
        f"{name} is separated by only about {estimate.suppression_db:.1f} dB, so changes to it are "
        "partial"
        for name, estimate in get_estimates(side_info, names).items()
        if estimate.suppression_db is not None
        and estimate.suppression_db < MIN_USEFUL_SUPPRESSION_DB
    ]
