"""Reads and writes a label track in Audacity's text format.

A label is `start<TAB>end<TAB>name`, in seconds. One made from a spectral selection is followed by
`\\<TAB>low<TAB>high`, in hertz, where a negative number means no limit.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import replace
from typing import BinaryIO

from isscodec.errors import InputError
from isscodec.separation.labels import Label

NUMBER_PATTERN = re.compile(r"[-+]?(\d+[.,]?\d*|[.,]\d+)(e[-+]?\d+)?", re.IGNORECASE)
MAX_LABEL_COUNT = 100_000  # a documented limit
MAX_QUOTED_LENGTH = 40  # characters of a field that an error message shows


def _normalise_field(field: str) -> str:
    """Remove a spreadsheet's quotes, and white space that would split one source into two."""
    quoted = re.fullmatch(r'"(.*)"', field)
    return " ".join((quoted[1].replace('""', '"') if quoted else field).replace("\0", "").split())


def _parse_number(text: str) -> float:
    """Audacity has written a decimal comma in some locales, and never groups digits."""
    if NUMBER_PATTERN.fullmatch(text) and math.isfinite(value := float(text.replace(",", "."))):
        return value
    raise ValueError(f"'{text[:MAX_QUOTED_LENGTH]}' is not a number")


def _parse_label(fields: list[str]) -> Label:
    start, stop = map(_parse_number, fields[:2])
    if stop < start:
        raise ValueError("the label ends before it starts")
    if stop == start:
        raise ValueError("the label is a point, not a time range")
    if len(fields) < 3 or not fields[2]:
        raise ValueError("the label has no name")
    return Label(fields[2], start, stop)


def _add_frequency_range(labels: list[Label], fields: list[str]) -> None:
    """Parse `fields` as the frequency range of the last of `labels`."""
    if not labels or labels[-1].frequency_range_hz or len(fields) != 3:
        raise ValueError("a frequency range needs two numbers, and a label on the line before")
    low_hz, high_hz = map(_parse_number, fields[1:])
    if low_hz < 0 and high_hz < 0:
        return
    if 0 <= high_hz <= low_hz:
        raise ValueError("the frequency range is empty")
    frequency_range_hz = max(low_hz, 0), high_hz if high_hz >= 0 else math.inf
    labels[-1] = replace(labels[-1], frequency_range_hz=frequency_range_hz)


def parse_labels(data: bytes, display_name: str) -> list[Label]:
    hint = "export the labels from Audacity, as start, end and name separated by tabs"
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise InputError(f"{display_name}: is not UTF-8 text; {hint}") from error
    labels: list[Label] = []
    for line_number, line in enumerate(lines, 1):
        columns = line.strip().split(maxsplit=2)
        fields = [_normalise_field(column) for column in columns]
        try:
            if any("\t" in column for column in columns):
                raise ValueError("the label has more than three columns")
            if fields[:1] == ["\\"]:
                _add_frequency_range(labels, fields)
            elif len(fields) == 1:
                raise ValueError(f"'{fields[0][:MAX_QUOTED_LENGTH]}' is not a label")
            elif fields:
                labels.append(_parse_label(fields))
        except ValueError as error:
            raise InputError(f"{display_name}, line {line_number}: {error}; {hint}") from error
        if len(labels) > MAX_LABEL_COUNT:
            raise InputError(
                f"{display_name}: exceeds the maximum of {MAX_LABEL_COUNT:,} labels; use fewer"
            )
    if not labels:
        raise InputError(f"{display_name}: has no labels; {hint}")
    return labels


def write_labels(file: BinaryIO, labels: Iterable[Label]) -> None:
    """Write `labels` as UTF-8, to six decimals. White space in a name becomes single spaces."""
    for label in labels:
        text = f"{label.start:f}\t{label.stop:f}\t{' '.join(label.name.split())}\n"
        if label.frequency_range_hz:
            low_hz, high_hz = label.frequency_range_hz
            text += f"\\\t{low_hz:f}\t{high_hz if math.isfinite(high_hz) else -1:f}\n"
        file.write(text.encode())
