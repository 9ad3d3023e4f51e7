"""The Bjøntegaard delta rate (BD-rate, VCEG-M33) between two rate-quality curves."""

import math
from collections.abc import Iterable

from scipy.interpolate import PchipInterpolator

from isscodec.arguments import check_type, parse_numbers
from isscodec.errors import UsageError

Curve = Iterable[tuple[float, float]]
"""(bitrate, quality) points in any order. Bitrates are positive, and higher quality is better."""


def _fit_log_rate(curve: Curve) -> PchipInterpolator | None:
    """Interpolate log bitrate as a function of quality, through the Pareto-optimal points.

    Returns None if there are fewer than two.
    """
    qualities: list[float] = []
    log_rates = []
    for rate, quality in sorted(curve, key=lambda point: (point[0], -point[1])):
        if not qualities or quality > qualities[-1]:
            qualities.append(quality)
            log_rates.append(math.log(rate))
    # Piecewise cubic and monotone, because VCEG-M33's single cubic overshoots on wide ranges.
    return PchipInterpolator(qualities, log_rates) if len(qualities) > 1 else None


def compute_rate_ratio(curve: Curve, baseline: Curve) -> float | None:
    """The geometric mean of `curve`'s bitrate over `baseline`'s, across their common qualities.

    Returns None if the quality ranges do not overlap.
    """
    log_rate, baseline_log_rate = _fit_log_rate(curve), _fit_log_rate(baseline)
    if log_rate is None or baseline_log_rate is None:
        return None
    min_quality = max(log_rate.x[0], baseline_log_rate.x[0])
    max_quality = min(log_rate.x[-1], baseline_log_rate.x[-1])
    if max_quality <= min_quality:
        return None
    area = log_rate.integrate(min_quality, max_quality)
    baseline_area = baseline_log_rate.integrate(min_quality, max_quality)
    return math.exp((area - baseline_area) / (max_quality - min_quality))


def interpolate_rate(curve: Curve, quality: float) -> float | None:
    """The bitrate at which `curve` has `quality`; None if that would need extrapolation."""
    log_rate = _fit_log_rate(curve)
    if log_rate is None or not log_rate.x[0] <= quality <= log_rate.x[-1]:
        return None
    return math.exp(log_rate(quality))


def _parse_curve(parameter: str, curve: Curve) -> Curve:
    check_type(parameter, curve, Iterable, "a sequence of (bitrate, quality) pairs")
    points = [parse_numbers(parameter, point) for point in curve]
    for point in points:
        if len(point) != 2 or not all(map(math.isfinite, point)) or point[0] <= 0:
            raise UsageError(
                f"`{parameter}` must hold pairs of a positive bitrate and a finite quality, "
                f"got {point}"
            )
    return [(rate, quality) for rate, quality in points]


def compute_bd_rate(curve: Curve, baseline: Curve) -> float | None:
    """The mean bitrate difference at equal quality, in percent: -50 is half `baseline`'s bitrate.

    Args:
        curve: (bitrate, quality) points in any order. Higher quality is better.
        baseline: the points to compare with, in the same units.

    Returns None if the curves have no range of quality in common; it never extrapolates.
    """
    ratio = compute_rate_ratio(_parse_curve("curve", curve), _parse_curve("baseline", baseline))
    return None if ratio is None else 100 * (ratio - 1)
