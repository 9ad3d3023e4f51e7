"""Validation of the public API's arguments.

Each function takes the parameter's keyword and its value, and raises a `UsageError` that names the
keyword. This module does not import numpy, because the container operations run without it.
"""

import math
import numbers
import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, TypeVar

from isscodec.errors import UsageError
from isscodec.text import format_time

PathArgument = str | os.PathLike[str]
Bits = Literal["16", "24", "float"]
Value = TypeVar("Value")

STDIO_ALIASES = ("/dev/stdin", "/dev/stdout")
BITS_CHOICES: tuple[Bits, ...] = ("16", "24", "float")


def make_type_error(parameter: str, value: object, expected: str) -> UsageError:
    return UsageError(f"`{parameter}` must be {expected}, got {type(value).__name__}")


def check_type(
    parameter: str, value: object, types: type | tuple[type, ...], expected: str
) -> None:
    if not isinstance(value, types):
        raise make_type_error(parameter, value, expected)


def parse_optional(
    parse: Callable[[str, Any], Value], parameter: str, value: object
) -> Value | None:
    return None if value is None else parse(parameter, value)


def _unwrap_numpy_scalar(value: Any) -> Any:
    return value.item() if getattr(value, "ndim", None) == 0 and hasattr(value, "item") else value


def parse_flag(parameter: str, value: object) -> bool:
    value = _unwrap_numpy_scalar(value)
    check_type(parameter, value, int, "True or False")
    return bool(value)


def parse_number(parameter: str, value: object) -> float:
    value = _unwrap_numpy_scalar(value)
    if isinstance(value, bool) or not isinstance(value, numbers.Real):
        raise make_type_error(parameter, value, "a number")
    try:
        return float(value)
    except OverflowError:
        return -math.inf if value < 0 else math.inf


def parse_finite_number(parameter: str, value: object) -> float:
    number = parse_number(parameter, value)
    if not math.isfinite(number):
        raise UsageError(f"`{parameter}` must be finite, got {number}")
    return number


def parse_positive_number(parameter: str, value: object) -> float:
    number = parse_finite_number(parameter, value)
    if number <= 0:
        raise UsageError(f"`{parameter}` must be greater than 0, got {number:g}")
    return number


def parse_positive_integer(parameter: str, value: object) -> int:
    number = parse_number(parameter, value)
    if not (number > 0 and number.is_integer()):
        raise UsageError(f"`{parameter}` must be a positive integer, got {number:g}")
    return int(number)


def parse_numbers(parameter: str, value: Any) -> tuple[float, ...]:
    """Accept one number, or a sequence or array of numbers."""
    if hasattr(value, "dtype") and hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Sequence) and not isinstance(value, str | bytes | bytearray):
        return tuple(parse_number(f"{parameter}[{i}]", item) for i, item in enumerate(value))
    return (parse_number(parameter, value),)


def parse_choice(parameter: str, value: object, choices: Iterable[Value]) -> Value:
    check_type(parameter, value, str, "a string")
    choices = tuple(choices)
    if value not in choices:
        listed_choices = ", ".join(map(repr, choices))
        raise UsageError(f"`{parameter}` must be one of {listed_choices}, got {value!r}")
    return choices[choices.index(value)]


def parse_names(parameter: str, value: Any) -> tuple[str, ...]:
    """Accept a collection of stem names. A string is rejected: it would iterate as characters."""
    check_type(parameter, value, (list, tuple, set, frozenset), "a list of stem names")
    for index, name in enumerate(value):
        check_type(f"{parameter}[{index}]", name, str, "a string")
    return tuple(value)


def check_name_mapping(parameter: str, value: Any, expected_values: str) -> None:
    check_type(parameter, value, Mapping, f"a mapping from stem names to {expected_values}")
    for name in value:
        if not isinstance(name, str):
            raise UsageError(f"the keys of `{parameter}` must be strings, got {name!r}")


def parse_named_numbers(parameter: str, value: Any) -> dict[str, float]:
    """Accept a mapping from stem names to finite numbers. None is an empty mapping."""
    if value is None:
        return {}
    check_name_mapping(parameter, value, "numbers")
    return {name: parse_finite_number(f"{parameter}[{name!r}]", value[name]) for name in value}


def parse_path(parameter: str, value: object) -> Path:
    """Accept a string or a path object. `-` is standard input or standard output."""
    text = os.fspath(value) if isinstance(value, os.PathLike) else value
    if not isinstance(text, str):
        raise make_type_error(parameter, value, "a path")
    if not text:  # pathlib would read it as the working directory
        raise UsageError(f"`{parameter}` is an empty path")
    try:
        is_valid = b"\0" not in os.fsencode(text)
    except UnicodeEncodeError:
        is_valid = False
    if not is_valid:
        raise UsageError(f"`{parameter}` is not a valid path: {text!r}")
    return Path("-" if text in STDIO_ALIASES else text)


def parse_paths(parameter: str, value: object) -> tuple[Path, ...]:
    """Accept one path, or a non-empty iterable of paths."""
    if isinstance(value, str | bytes | Mapping) or not isinstance(value, Iterable):
        return (parse_path(parameter, value),)
    paths = tuple(parse_path(f"{parameter}[{index}]", item) for index, item in enumerate(value))
    if not paths:
        raise UsageError(f"`{parameter}` is empty; it needs at least one path")
    return paths


def parse_threads(value: object) -> int | None:
    return parse_optional(parse_positive_integer, "threads", value)


def parse_bits(value: object) -> Bits | None:
    """Accept 16, 24, "float" or None. The integers may be strings."""
    if value is None:
        return None
    value = _unwrap_numpy_scalar(value)
    return parse_choice("bits", str(value) if type(value) is int else value, BITS_CHOICES)


def parse_seconds(parameter: str, value: object) -> float:
    seconds = parse_finite_number(parameter, value)
    if seconds < 0:
        raise UsageError(f"`{parameter}` must not be negative, got {seconds:g}")
    return seconds


def parse_sample_range(
    start: float, duration: float | None, length: int, sample_rate: int
) -> tuple[int, int]:
    """Convert `start` and `duration`, in seconds, to sample indices in a song of `length` samples.

    Returns the first index and the index after the last, which is at most `length`.
    """
    song_seconds = length / sample_rate
    start_sample = round(min(parse_seconds("start", start), song_seconds) * sample_rate)
    if start_sample >= length:
        raise UsageError(
            f"`start` is past the end of the song, which is {format_time(song_seconds)} long"
        )
    if duration is None:
        return start_sample, length
    sample_count = round(min(parse_seconds("duration", duration), song_seconds) * sample_rate)
    if not sample_count:
        raise UsageError("`duration` is shorter than one sample")
    return start_sample, min(start_sample + sample_count, length)
