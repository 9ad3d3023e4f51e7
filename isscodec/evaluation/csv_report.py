"""results.csv: one row for each song, method, rate and stem."""

import csv
import io
from collections.abc import Iterable

from isscodec.evaluation.results import StemMetrics, TrialResult
from isscodec.text import decode_system_text

FORMULA_PREFIXES = ("=", "+", "-", "@")


def _escape_formula(name: str) -> str:
    """Prefix an apostrophe if a spreadsheet would evaluate `name`, or strip its first character."""
    is_unsafe = name.startswith(("\t", "\r", "'")) or name.lstrip().startswith(FORMULA_PREFIXES)
    return f"'{name}" if is_unsafe else name


def _format_number(value: float | None) -> str:
    return "" if value is None else f"{value:.4f}"


def _build_row(result: TrialResult, stem: StemMetrics) -> dict[str, str]:
    """The column names and their order are public."""
    return {
        "song": _escape_formula(result.song),
        "method": result.method,
        "target_kbps": "" if result.target_kbps is None else f"{result.target_kbps:g}",
        "stem": _escape_formula(stem.name),
        "kbps": _format_number(result.kbps),
        "bytes": str(result.byte_count),
        "duration_s": _format_number(result.duration),
        "stems": str(len(result.stems)),
        "silent": str(int(stem.is_silent)),
        "sdr_db": _format_number(stem.sdr_db),
        "pooled_sdr_db": _format_number(result.pooled_sdr_db),
        "si_sdr_db": _format_number(stem.si_sdr_db),
        "museval_median_sdr_db": _format_number(stem.museval_median_sdr_db),
        "zimtohrli_mos": _format_number(stem.zimtohrli_mos),
        "encode_s": _format_number(result.encode_seconds),
        "decode_s": _format_number(result.decode_seconds),
    }


def format_csv(results: Iterable[TrialResult]) -> bytes:
    """The file's UTF-8 bytes. `results` must not be empty."""
    rows = [_build_row(result, stem) for result in results for stem in result.stems]
    text = io.StringIO()
    writer = csv.DictWriter(text, list(rows[0]))
    writer.writeheader()
    writer.writerows(rows)
    return decode_system_text(text.getvalue()).encode("utf-8", "backslashreplace")
