"""summary.md: a sweep's summary as Markdown tables."""

from collections import defaultdict
from collections.abc import Sequence

from isscodec.evaluation.aggregation import METRICS, Metric
from isscodec.evaluation.summary import OperatingPoint, SweepSummary
from isscodec.evaluation.tables import format_markdown_table


def _format_number(value: float | None, format_spec: str = ".2f") -> str:
    return "-" if value is None else format(value, format_spec)


def _format_point_row(point: OperatingPoint) -> list[str]:
    return [
        point.method,
        _format_number(point.rate, "g"),
        str(point.song_count),
        _format_number(point.kbps),
        *(
            _format_number(value) + ("*" if key in point.incomplete_metrics else "")
            for key, value in point.metrics.items()
        ),
        _format_number(point.encode_seconds),
        _format_number(point.decode_seconds),
    ]


def _format_quality_section(summary: SweepSummary, metrics: Sequence[Metric]) -> list[str]:
    titles = [metric.title for metric in metrics]
    table = format_markdown_table(
        ["method", "requested", "songs", "kbit/s", *titles, "encode s", "decode s"],
        [_format_point_row(point) for point in summary.points],
    )
    notes = ["- kbit/s: file size over song duration. Bitrates and times are means over songs"]
    notes += [f"- {metric.title} ({metric.unit}): {metric.description}" for metric in metrics]
    if any(point.incomplete_metrics for point in summary.points):
        notes.append("- `*`: excludes stems for which silence makes this metric undefined")
    return [table, "\n".join(notes)]


def _format_bd_rate_section(summary: SweepSummary, metrics: Sequence[Metric]) -> list[str]:
    cells_by_pair = defaultdict(list)
    for bd_rate in summary.bd_rates:
        cells_by_pair[bd_rate.method, bd_rate.baseline].append(
            "-" if bd_rate.percent is None else f"{bd_rate.percent:+.1f}% ({bd_rate.song_count})"
        )
    rows = [[*pair, *cells] for pair, cells in cells_by_pair.items()]
    caption = (
        "Bjøntegaard delta rate: -50% is half the bitrate at equal quality. Geometric mean\n"
        "over the songs (counted in brackets) whose two curves overlap in quality."
    )
    titles = ["method", "baseline", *(metric.title for metric in metrics)]
    return [caption, format_markdown_table(titles, rows)] if rows else []


def _format_break_even_section(summary: SweepSummary) -> list[str]:
    rows = [
        [break_even.method, break_even.baseline, f"{break_even.bound} {break_even.kbps:.2f}"]
        for break_even in summary.break_even_rates
    ]
    caption = "Bitrate at which the mean pooled SDR reaches that of each zero-rate baseline:"
    return [caption, format_markdown_table(["method", "baseline", "kbit/s"], rows)] if rows else []


def format_summary(summary: SweepSummary) -> str:
    metrics = [metric for metric in METRICS if metric.key in summary.points[0].metrics]
    paragraphs = [
        f"Songs: {summary.song_count}. Stems: {summary.stem_count}. "
        f"Silent stems, excluded from every metric: {summary.silent_stem_count}.",
        *_format_quality_section(summary, metrics),
        *_format_bd_rate_section(summary, metrics),
        *_format_break_even_section(summary),
    ]
    return "\n\n".join(paragraphs) + "\n"
