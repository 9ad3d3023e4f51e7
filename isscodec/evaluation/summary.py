"""A sweep's results aggregated over songs, and each codec method compared with each baseline."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, geometric_mean
from typing import Any, Literal

from isscodec.evaluation.aggregation import (
    POOLED_SDR,
    Metric,
    compute_curve,
    group_by_operating_point,
    is_incomplete,
    list_measured_metrics,
)
from isscodec.evaluation.bjontegaard import compute_rate_ratio, interpolate_rate
from isscodec.evaluation.methods import METHODS, MethodType
from isscodec.evaluation.results import TrialResult


@dataclass(frozen=True)
class OperatingPoint:
    """One method at one requested rate. The bitrate and the times are means over songs."""

    method: str
    rate: float | None
    song_count: int
    kbps: float
    metrics: Mapping[str, float | None]
    """The aggregate of each measured metric, by its column name in results.csv."""
    incomplete_metrics: tuple[str, ...]
    """The keys of `metrics` whose aggregate omits a non-silent stem with an undefined value."""
    encode_seconds: float
    decode_seconds: float

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "rate": self.rate,
            "songs": self.song_count,
            "kbps": self.kbps,
            **self.metrics,
            "incomplete": list(self.incomplete_metrics),
            "encode_s": self.encode_seconds,
            "decode_s": self.decode_seconds,
        }


@dataclass(frozen=True)
class BdRate:
    """The Bjøntegaard delta rate of `method` against a stem codec, by one metric."""

    method: str
    baseline: str
    metric: str
    percent: float | None
    """From the geometric mean of the songs' bitrate ratios; None if `song_count` is 0."""
    song_count: int
    """The number of songs whose two curves overlap in quality."""

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "baseline": self.baseline,
            "metric": self.metric,
            "percent": self.percent,
            "songs": self.song_count,
        }


@dataclass(frozen=True)
class BreakEvenRate:
    """The bitrate at which `method` reaches the mean pooled SDR of a zero-rate baseline."""

    method: str
    baseline: str
    bound: Literal["at", "under", "not by"]
    """Whether `kbps` is the interpolated bitrate, an upper bound on it, or a lower bound."""
    kbps: float

    def to_json(self) -> dict[str, Any]:
        return {
            "method": self.method,
            "baseline": self.baseline,
            "bound": self.bound,
            "kbps": self.kbps,
        }


@dataclass(frozen=True)
class SweepSummary:
    song_count: int
    stem_count: int
    silent_stem_count: int
    points: tuple[OperatingPoint, ...]
    bd_rates: tuple[BdRate, ...]
    break_even_rates: tuple[BreakEvenRate, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "songs": self.song_count,
            "stems": self.stem_count,
            "silent_stems": self.silent_stem_count,
            "points": [point.to_json() for point in self.points],
            "bjontegaard": [bd_rate.to_json() for bd_rate in self.bd_rates],
            "break_even": [break_even.to_json() for break_even in self.break_even_rates],
        }


def _summarise_point(results: Sequence[TrialResult], metrics: Sequence[Metric]) -> OperatingPoint:
    return OperatingPoint(
        method=results[0].method,
        rate=results[0].rate,
        song_count=len(results),
        kbps=fmean(result.kbps for result in results),
        metrics={metric.key: metric.aggregate(results) for metric in metrics},
        incomplete_metrics=tuple(m.key for m in metrics if is_incomplete(results, m)),
        encode_seconds=fmean(result.encode_seconds for result in results),
        decode_seconds=fmean(result.decode_seconds for result in results),
    )


def _compute_mean_bd_rate(
    results: Sequence[TrialResult], method: str, baseline: str, metric: Metric
) -> BdRate:
    """Compare the curves of each song separately, as codec standards do, then average."""
    results_by_song = defaultdict(list)
    for result in results:
        results_by_song[result.song].append(result)
    ratios = []
    for song_results in results_by_song.values():
        groups = group_by_operating_point(song_results)
        curves = [compute_curve(groups.get(name, []), metric) for name in (method, baseline)]
        if ratio := compute_rate_ratio(*curves):
            ratios.append(ratio)
    percent = 100 * (geometric_mean(ratios) - 1) if ratios else None
    return BdRate(method, baseline, metric.key, percent, len(ratios))


def _compute_break_even_rate(
    groups: Mapping[str, list[list[TrialResult]]], method: str, baseline: str
) -> BreakEvenRate:
    """A zero-rate baseline has no curve, so find where the method's curve crosses its SDR."""
    curve = compute_curve(groups[method], POOLED_SDR)
    baseline_sdr_db = fmean(result.pooled_sdr_db for result in groups[baseline][0])
    if (kbps := interpolate_rate(curve, baseline_sdr_db)) is not None:
        return BreakEvenRate(method, baseline, "at", kbps)
    (lowest_kbps, lowest_rate_sdr_db), (highest_kbps, _) = curve[0], curve[-1]
    if lowest_rate_sdr_db >= baseline_sdr_db:
        return BreakEvenRate(method, baseline, "under", lowest_kbps)
    return BreakEvenRate(method, baseline, "not by", highest_kbps)


def summarise_results(results: Sequence[TrialResult]) -> SweepSummary:
    groups, metrics = group_by_operating_point(results), list_measured_metrics(results)
    is_silent_by_stem = {
        (result.song, stem.name): stem.is_silent for result in results for stem in result.stems
    }

    def list_methods(method_type: MethodType) -> list[str]:
        return [name for name in METHODS if name in groups and METHODS[name].type is method_type]

    return SweepSummary(
        song_count=len({result.song for result in results}),
        stem_count=len(is_silent_by_stem),
        silent_stem_count=sum(is_silent_by_stem.values()),
        points=tuple(
            _summarise_point(group, metrics) for name in METHODS for group in groups.get(name, [])
        ),
        bd_rates=tuple(
            _compute_mean_bd_rate(results, method, baseline, metric)
            for method in list_methods(MethodType.CODEC)
            for baseline in list_methods(MethodType.STEM_CODEC)
            for metric in metrics
        ),
        break_even_rates=tuple(
            _compute_break_even_rate(groups, method, baseline)
            for method in list_methods(MethodType.CODEC)
            for baseline in list_methods(MethodType.ZERO_RATE)
        ),
    )
