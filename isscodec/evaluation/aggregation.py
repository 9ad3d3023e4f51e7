"""The metrics of a sweep, and how each is aggregated over stems and songs."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from statistics import fmean, median

from isscodec.evaluation.results import StemMetrics, TrialResult


@dataclass(frozen=True)
class Metric:
    key: str
    """Its column in results.csv and its key in sweep.json."""
    title: str
    unit: str
    description: str
    """What `aggregate` computes, for the summary and the plots."""
    aggregate: Callable[[Sequence[TrialResult]], float | None]
    """Reduces one result per song to one value; None if the metric is undefined for all."""


def _average_defined(
    values: Iterable[float | None], average: Callable[[list[float]], float] = fmean
) -> float | None:
    defined_values = [value for value in values if value is not None]
    return average(defined_values) if defined_values else None


def _aggregate_pooled_sdr(results: Sequence[TrialResult]) -> float | None:
    return _average_defined(result.pooled_sdr_db for result in results)


def _average_stems_then_songs(
    get_value: Callable[[StemMetrics], float | None], results: Sequence[TrialResult]
) -> float | None:
    return _average_defined(_average_defined(map(get_value, result.stems)) for result in results)


def _aggregate_museval_sdr(results: Sequence[TrialResult]) -> float | None:
    """The median over songs for each stem name, then the mean over names."""
    sdrs_by_name = defaultdict(list)
    for result in results:
        for stem in result.stems:
            sdrs_by_name[stem.name].append(stem.museval_median_sdr_db)
    return _average_defined(_average_defined(sdrs, median) for sdrs in sdrs_by_name.values())


def _define_mean_metric(
    key: str, title: str, unit: str, get_value: Callable[[StemMetrics], float | None]
) -> Metric:
    aggregate = partial(_average_stems_then_songs, get_value)
    return Metric(key, title, unit, "mean over stems, then songs", aggregate)


POOLED_SDR = Metric(
    "pooled_sdr_db",
    "Pooled SDR",
    "dB",
    "all stems' energy over error, mean over songs",
    _aggregate_pooled_sdr,
)
STEM_SDR = _define_mean_metric("sdr_db", "Stem SDR", "dB", lambda stem: stem.sdr_db)
SI_SDR = _define_mean_metric("si_sdr_db", "SI-SDR", "dB", lambda stem: stem.si_sdr_db)
MUSEVAL_SDR = Metric(
    "museval_median_sdr_db",
    "museval SDR",
    "dB",
    "median over seconds, then songs; mean over stems",
    _aggregate_museval_sdr,
)
ZIMTOHRLI = _define_mean_metric("zimtohrli_mos", "Zimtohrli", "MOS", lambda s: s.zimtohrli_mos)
METRICS = (POOLED_SDR, STEM_SDR, SI_SDR, MUSEVAL_SDR, ZIMTOHRLI)


def list_measured_metrics(results: Sequence[TrialResult]) -> list[Metric]:
    """The metrics that are defined for at least one of `results`."""
    return [metric for metric in METRICS if metric.aggregate(results) is not None]


def is_incomplete(results: Sequence[TrialResult], metric: Metric) -> bool:
    """True if `metric` is undefined for a non-silent stem, as it can be for a silent estimate."""
    return any(
        metric.aggregate([replace(result, stems=(stem,))]) is None
        for result in results
        for stem in result.stems
        if not stem.is_silent
    )


def group_by_operating_point(results: Iterable[TrialResult]) -> dict[str, list[list[TrialResult]]]:
    """Group `results` by method name, then by ascending rate. A group has one result per song."""
    groups: dict[str, dict[float, list[TrialResult]]] = {}
    for result in results:
        groups.setdefault(result.method, {}).setdefault(result.rate or 0, []).append(result)
    return {
        method: [by_rate[rate] for rate in sorted(by_rate)] for method, by_rate in groups.items()
    }


def compute_curve(
    groups: Iterable[Sequence[TrialResult]], metric: Metric
) -> list[tuple[float, float]]:
    """(mean measured kbit/s, `metric`) for each of `groups` for which `metric` is defined."""
    points = [(fmean(result.kbps for result in group), metric.aggregate(group)) for group in groups]
    return [(kbps, quality) for kbps, quality in points if quality is not None]
