"""Terminal output. Standard output carries only a command's output; messages go to stderr."""

import json
import re
import shutil
import sys
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import click

from isscodec.api.reporting import ProgressCallback, ProgressEvent, replace_non_finite
from isscodec.errors import PARAMETER_REFERENCE
from isscodec.text import escape_unprintable, format_time

REDRAW_INTERVAL_SECONDS = 0.1  # tuned
CLEAR_LINE = "\r\x1b[K"  # carriage return, then ANSI "erase to the end of the line"


def translate_parameters(text: str, context: click.Context | None = None) -> str:
    """Replace the API keywords that `text` names in backticks with the command's flags.

    `bits='float'` becomes --bits float, and `gain['bass']=72` becomes --gain bass=72. A keyword
    that the command lacks is unchanged. `context` defaults to that of the running command.
    """
    context = context or click.get_current_context(silent=True)
    parameters = {item.name: item for item in context.command.params} if context else {}

    def format_flag(reference: re.Match[str]) -> str:
        parameter = parameters.get(reference["keyword"])
        if parameter is None:
            return reference[0]
        if not isinstance(parameter, click.Option):
            return parameter.human_readable_name
        flag = max(parameter.opts, key=len)
        operand = "=".join(part.strip("'\"") for part in reference.group("key", "value") if part)
        return f"{flag} {operand}" if operand and not parameter.is_flag else flag

    return PARAMETER_REFERENCE.sub(format_flag, text)


def print_stdout(text: object = "") -> None:
    """Print one line of the command's output, with control characters escaped."""
    click.echo(escape_unprintable(text))


def print_json(report: Any) -> None:
    """Print strict JSON, in which infinity and NaN are null."""
    click.echo(json.dumps(replace_non_finite(report), indent=2, allow_nan=False))


def print_stderr(text: object) -> None:
    """Print one message line, which overwrites any progress line."""
    line = escape_unprintable(translate_parameters(str(text)))
    click.echo((CLEAR_LINE if sys.stderr.isatty() else "") + line, err=True)


def print_warning(text: object) -> None:
    """Print a warning, also with `--quiet`."""
    print_stderr(f"warning: {text}")


def print_info(text: object = "") -> None:
    """Print a message, except with `--quiet`."""
    if not is_quiet():
        print_stderr(text)


def format_table(rows: Sequence[Sequence[object]]) -> list[str]:
    """Return one line for each row, with left-aligned columns."""
    cells = [[escape_unprintable(cell) for cell in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths)).rstrip() for row in cells]


def is_quiet() -> bool:
    context = click.get_current_context(silent=True)
    return bool(context and context.meta.get("quiet"))


def _format_progress(event: ProgressEvent, elapsed_seconds: float) -> str:
    line = f"{escape_unprintable(event.stage)} {event.fraction:4.0%}"
    if event.fraction > 0 and elapsed_seconds > 0:
        if event.duration:
            line += f"  {event.fraction * event.duration / elapsed_seconds:.1f}x real time"
        remaining_seconds = elapsed_seconds * (1 - event.fraction) / event.fraction
        line += f"  {format_time(remaining_seconds, 0)} left"
    return line


@contextmanager
def show_progress() -> Iterator[ProgressCallback | None]:
    """Yield a callback that draws a progress line; None with `--quiet` or without a terminal."""
    if is_quiet() or not sys.stderr.isatty():
        yield None
        return
    stage, stage_start_time, draw_time = None, 0.0, 0.0

    def draw_progress(event: ProgressEvent) -> None:
        nonlocal stage, stage_start_time, draw_time
        now = time.monotonic()
        if event.stage != stage:
            stage, stage_start_time = event.stage, now
        elif now - draw_time < REDRAW_INTERVAL_SECONDS:
            return
        draw_time = now
        line = _format_progress(event, now - stage_start_time)
        click.echo(CLEAR_LINE + line[: shutil.get_terminal_size().columns - 1], err=True, nl=False)

    try:
        yield draw_progress
    finally:
        click.echo(CLEAR_LINE, err=True, nl=False)
