"""Rate-quality plots of a sweep, for all stems together and for each stem name."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from isscodec.evaluation.aggregation import (
    STEM_SDR,
    ZIMTOHRLI,
    Metric,
    compute_curve,
    group_by_operating_point,
    list_measured_metrics,
)
from isscodec.evaluation.methods import METHODS, MethodType
from isscodec.evaluation.results import TrialResult
from isscodec.plotting.figures import IMAGE_FORMATS, create_figure, format_label, render_figure
from isscodec.text import format_count

if TYPE_CHECKING:
    from matplotlib.axes import Axes

# The layout is tuned for legibility.
MAX_STEM_COUNT = 16
STEM_COLUMN_COUNT = 4
PANEL_WIDTH_INCHES = 4.2
PANEL_HEIGHT_INCHES = 3.1
MIN_FIGURE_WIDTH_INCHES = 7  # the width of the legend
MARGIN_HEIGHT_INCHES = 1  # for the title and the legend


@dataclass(frozen=True)
class _Panel:
    title: str
    metric: Metric
    results: Sequence[TrialResult]


def _count_songs(results: Sequence[TrialResult]) -> int:
    return len({result.song for result in results})


def _draw_panel(axes: "Axes", panel: _Panel) -> None:
    song_count = _count_songs(panel.results)
    for name, groups in group_by_operating_point(panel.results).items():
        if not (curve := compute_curve(groups, panel.metric)):
            continue
        method = METHODS[name]
        if method.type is MethodType.ZERO_RATE:
            _, quality = curve[0]
            axes.axhline(quality, label=name, linewidth=1, **method.line_style)
            continue
        axes.plot(*zip(*curve, strict=True), label=name, **method.line_style)
        incomplete_groups = [group for group in groups if len(group) < song_count]
        if points := compute_curve(incomplete_groups, panel.metric):
            axes.plot(*zip(*points, strict=True), "kx", markersize=9, label="some songs failed")
    axes.set_xscale("log", base=2)
    axes.xaxis.set_major_formatter("{x:g}")
    axes.set(title=panel.title, ylabel=f"{panel.metric.title} ({panel.metric.unit})")
    axes.set_xlabel("kbit/s for all stems")
    axes.grid(alpha=0.25)


def _render_panels(
    base_name: str, title: str, panels: Sequence[_Panel], max_column_count: int
) -> dict[str, bytes]:
    """One figure in each of IMAGE_FORMATS, by file name."""
    column_count = min(max_column_count, len(panels))
    row_count = math.ceil(len(panels) / column_count)
    width = max(PANEL_WIDTH_INCHES * column_count, MIN_FIGURE_WIDTH_INCHES)
    with create_figure(width, PANEL_HEIGHT_INCHES * row_count + MARGIN_HEIGHT_INCHES) as figure:
        handles_by_label: dict[str, Any] = {}
        for index, panel in enumerate(panels, 1):
            axes = figure.add_subplot(row_count, column_count, index)
            _draw_panel(axes, panel)
            handles, labels = axes.get_legend_handles_labels()
            handles_by_label |= dict(zip(labels, handles, strict=True))
        figure.legend(handles=list(handles_by_label.values()), loc="outside lower center", ncols=4)
        figure.suptitle(title)
        return {f"{base_name}.{format}": render_figure(figure, format) for format in IMAGE_FORMATS}


def _build_stem_panel(results: Sequence[TrialResult], stem_name: str, metric: Metric) -> _Panel:
    stem_results = [
        replace(result, stems=(stem,))
        for result in results
        for stem in result.stems
        if stem.name == stem_name and not stem.is_silent
    ]
    title = f"{format_label(stem_name)} ({format_count(_count_songs(stem_results), 'song')})"
    return _Panel(title, metric, stem_results)


def render_rate_plots(results: Sequence[TrialResult]) -> dict[str, bytes]:
    """The contents of the files `overall.*` and `stems.*`, by file name."""
    metrics = list_measured_metrics(results)
    overall_panels = [_Panel(metric.description, metric, results) for metric in metrics]
    overall_title = f"Quality against rate, {format_count(_count_songs(results), 'song')}"
    counts = Counter(stem.name for result in results for stem in result.stems if not stem.is_silent)
    stem_names = [name for name, _ in counts.most_common(MAX_STEM_COUNT)]
    stem_panels = [
        _build_stem_panel(results, name, metric)
        for name in stem_names
        for metric in metrics
        if metric in (STEM_SDR, ZIMTOHRLI)
    ]
    subject = f"The {MAX_STEM_COUNT} commonest stems" if counts.keys() - stem_names else "Each stem"
    stem_title = f"{subject}, mean over the songs in which it is not silent"
    overall_column_count = math.ceil(math.sqrt(len(overall_panels)))
    return {
        **_render_panels("overall", overall_title, overall_panels, overall_column_count),
        **_render_panels("stems", stem_title, stem_panels, STEM_COLUMN_COUNT),
    }
