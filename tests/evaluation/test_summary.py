import csv
import io
import math

import pytest

from isscodec.errors import UsageError
from isscodec.evaluation.bjontegaard import compute_bd_rate, compute_rate_ratio, interpolate_rate
from isscodec.evaluation.csv_report import format_csv
from isscodec.evaluation.markdown_report import format_summary
from isscodec.evaluation.results import StemMetrics, TrialResult
from isscodec.evaluation.summary import summarise_results


def build_curve(rates, slope=6.0, offset=0.0):
    return [(rate, offset + slope * math.log2(rate)) for rate in rates]


def build_result(song, method, kbps, sdr_db, stems=None):
    stems = stems or (StemMetrics("a", sdr_db), StemMetrics("rest"))
    return TrialResult(
        song, method, kbps or None, kbps or None, int(kbps * 125), 1, 0, 0, sdr_db, stems
    )


def test_rate_ratio_log_linear_curves_matches_analytic_value():
    assert compute_rate_ratio(
        build_curve([2, 8, 64], offset=6), build_curve([4, 16, 32])
    ) == pytest.approx(0.5)
    # Both start at (1, 0) and share 0 to 12 dB, over which the log2 rate gap grows from 0 to 1.
    assert compute_rate_ratio(
        build_curve([1, 2, 4], slope=12), build_curve([1, 2, 4])
    ) == pytest.approx(2**-0.5)
    assert interpolate_rate(build_curve([2, 8, 64]), 24) == pytest.approx(16)


def test_rate_ratio_disjoint_or_dominated_points_are_not_used():
    assert compute_rate_ratio(build_curve([1, 2]), build_curve([8, 16])) is None
    assert compute_rate_ratio(build_curve([4]), build_curve([2, 8])) is None
    assert interpolate_rate(build_curve([2, 8]), 50) is None
    assert compute_rate_ratio(
        [*build_curve([2, 8]), (9, 17), (8, 18)], build_curve([2, 8])
    ) == pytest.approx(1)


def test_summary_two_songs_averages_ratios_and_counts_silent_stems():
    results = []
    for song, offset_db in (("x", 6), ("y", 18)):
        results += [
            build_result(song, "posterior-sdr", *p) for p in build_curve([2, 32], offset=offset_db)
        ]
        results += [build_result(song, "opus", *p) for p in build_curve([2, 128])]
        results += [build_result(song, "oracle-wiener", 0, 24), build_result(song, "mix", 0, -3)]
    summary = summarise_results(results)
    assert (summary.song_count, summary.stem_count, summary.silent_stem_count) == (2, 4, 2)
    assert summary.bd_rates[0].percent == pytest.approx(-75)
    text = format_summary(summary)
    assert "-75.0% (2)" in text and "at 4.00" in text and "under 2.00" in text


def test_summary_museval_sdr_takes_median_over_songs_then_mean_over_stems():
    results = [
        build_result(song, "mix", 0, 0, (StemMetrics("a", 0, 0, a), StemMetrics("b", 0, 0, b)))
        for song, a, b in [("x", 1, 30), ("y", 2, 10), ("z", 90, 20)]
    ]
    assert summarise_results(results).points[0].metrics["museval_median_sdr_db"] == 11


def test_summary_undefined_metric_marks_the_mean_incomplete():
    stems = (
        StemMetrics("estimated", 9, 8, 7),
        StemMetrics("muted", 0, None, 1),
        StemMetrics("silent"),
    )
    text = format_summary(summarise_results([build_result("x", "mix", 0, 5, stems)]))
    assert "8.00*" in text and "4.00 " in text and "4.50 " in text


@pytest.mark.parametrize("name", ["=1+1", "+x", "-6 dB", "@SUM(A1)", "\t=x", " =x", "'x"])
def test_format_csv_formula_like_name_is_escaped(name):
    data = format_csv(
        [build_result(name, "mix", 0, -3, (StemMetrics(name, -3), StemMetrics('é,"\n')))]
    )
    first, second = csv.DictReader(io.StringIO(data.decode(), newline=""))
    assert first["song"] == first["stem"] == f"'{name}"
    assert float(first["sdr_db"]) == -3
    assert (second["stem"], second["silent"], second["sdr_db"]) == ('é,"\n', "1", "")


def test_compute_bd_rate_half_the_bitrate_is_minus_50_percent():
    assert compute_bd_rate([(8, 10), (32, 20)], [(64, 20), (16, 10)]) == pytest.approx(-50)
    assert compute_bd_rate([(8, 10), (32, 20)], []) is None


@pytest.mark.parametrize("curve", [3, [8, 10], [(0, 10)], [(8, math.nan)], [(8, 10, 1)], "ab"])
def test_compute_bd_rate_invalid_curve_names_the_parameter(curve):
    with pytest.raises(UsageError, match="baseline"):
        compute_bd_rate([(8, 10), (32, 20)], curve)
