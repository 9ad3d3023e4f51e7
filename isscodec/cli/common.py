"""What all commands share: the command class, error handling, value types and options."""

import gc
import logging
import math
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from io import TextIOWrapper
from pathlib import Path
from typing import Any, NoReturn, cast

import click

from isscodec.api.reporting import logger
from isscodec.arguments import BITS_CHOICES, parse_path
from isscodec.audio.inputs import STDIO_PATH
from isscodec.cli.console import print_stderr, print_warning, translate_parameters
from isscodec.errors import IssError, UsageError
from isscodec.text import decode_system_text

MAX_THREAD_COUNT = 256  # arbitrary: rejects a mistyped value
SIGNAL_EXIT_CODE_BASE = 128  # shells report termination by signal N as 128 + N
BROKEN_PIPE_EXIT_CODE = SIGNAL_EXIT_CODE_BASE + 13  # SIGPIPE, which Windows does not define
GC_ALLOCATION_THRESHOLD = 50_000  # tuned: allocations between garbage collections


class Command(click.Command):
    """A command with `-h` and `--version` that reports each failure as one line."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.context_settings.update(help_option_names=["-h", "--help"], max_content_width=100)
        click.version_option(package_name="isscodec", message="isscodec %(version)s")(self)

    def make_context(self, *args: Any, **kwargs: Any) -> click.Context:
        with _exit_on_error(self.name):
            return super().make_context(*args, **kwargs)

    def invoke(self, ctx: click.Context) -> Any:
        with _exit_on_error(ctx.find_root().command.name), _print_log_records(ctx):
            return super().invoke(ctx)

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        """Run as the installed program. Only this entry point changes process-wide settings."""
        # The codec has its own thread pool, with which busy-waiting BLAS threads would compete.
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        for name, mode in (("stdin", "r"), ("stdout", "w"), ("stderr", "w")):
            if getattr(sys, name) is None:  # the parent process closed the descriptor
                setattr(sys, name, open(os.devnull, mode))  # noqa: SIM115 (open until exit)
        cast(TextIOWrapper, sys.stdout).reconfigure(errors="backslashreplace")  # stderr's default
        for name in ("SIGTERM", "SIGHUP"):
            number = getattr(signal, name, None)
            if number and signal.getsignal(number) == signal.SIG_DFL:  # nohup ignores SIGHUP
                signal.signal(number, _exit_on_signal)
        # numba allocates many objects that stay live until exit, so collecting them is wasted time.
        gc.set_threshold(GC_ALLOCATION_THRESHOLD)
        try:
            return super().__call__(*args, **kwargs)
        finally:
            gc.freeze()


class Group(Command, click.Group):
    """A `Command` with subcommands."""

    command_class = Command


def _exit_on_signal(signal_number: int, frame: object) -> NoReturn:
    """Raise `SystemExit`, so that temporary outputs are removed as the stack unwinds."""
    sys.exit(SIGNAL_EXIT_CODE_BASE + signal_number)


@contextmanager
def _exit_on_error(program_name: str | None) -> Iterator[None]:
    """Convert an expected exception to one line on standard error and its exit code."""

    def exit_with_message(message: object, exit_code: int) -> NoReturn:
        print_stderr(f"{program_name}: {message}")
        sys.exit(exit_code)

    try:
        yield
    except click.exceptions.NoArgsIsHelpError:
        raise
    except click.UsageError as error:
        message = " ".join(error.format_message().split()).rstrip(".")
        exit_with_message(f"{message}; see {program_name} -h", UsageError.exit_code)
    except IssError as error:
        exit_with_message(error, error.exit_code)
    except KeyboardInterrupt:
        exit_with_message("interrupted", SIGNAL_EXIT_CODE_BASE + signal.SIGINT)
    except BrokenPipeError:
        _redirect_stdout_to_null()
        sys.exit(BROKEN_PIPE_EXIT_CODE)
    except MemoryError:
        exit_with_message("out of memory; try fewer --threads", IssError.exit_code)
    except OSError as error:
        exit_with_message(error, IssError.exit_code)


def _redirect_stdout_to_null() -> None:
    """Prevent a second `BrokenPipeError` when Python flushes standard output at exit."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


class _ConsoleHandler(logging.Handler):
    """Prints log records. It holds the click context, which worker threads cannot look up."""

    def __init__(self, context: click.Context) -> None:
        super().__init__()
        self._context = context

    def emit(self, record: logging.LogRecord) -> None:
        message = translate_parameters(record.getMessage(), self._context)
        if record.levelno >= logging.WARNING:
            print_warning(message)
        elif not self._context.meta.get("quiet"):
            print_stderr(message)


@contextmanager
def _print_log_records(context: click.Context) -> Iterator[None]:
    previous_handlers, previous_level = logger.handlers, logger.level
    logger.handlers = [_ConsoleHandler(context)]
    logger.setLevel(logging.INFO)
    try:
        yield
    finally:
        logger.handlers = previous_handlers
        logger.setLevel(previous_level)


class ParsedType(click.ParamType):
    """A value that `parse` converts. If that raises `ValueError`, the error quotes `expected`."""

    def __init__(self, name: str, parse: Callable[[str], Any], expected: str) -> None:
        self.name, self.parse, self.expected = name, parse, expected

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        try:
            return self.parse(value.strip()) if isinstance(value, str) else value
        except ValueError:
            self.fail(f"'{value}' is not {self.expected}", param, ctx)


class _PathType(click.Path):
    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        if value == "":  # an unset shell variable, which must not mean the working directory
            self.fail("the path is empty", param, ctx)
        return parse_path(param.name if param and param.name else "path", value)


def _parse_number(text: str, unit_pattern: str = "") -> float:
    """Accept a finite number, with an optional unit and with an ASCII or Unicode minus sign."""
    number_text = re.sub(
        rf"\s*({unit_pattern})\s*$", "", decode_system_text(text), flags=re.IGNORECASE
    )
    value = float(number_text.replace("\N{MINUS SIGN}", "-"))
    if not math.isfinite(value):
        raise ValueError(text)
    return value


def _parse_seconds(text: str) -> float:
    """Accept seconds, minutes:seconds or hours:minutes:seconds."""
    if not re.fullmatch(r"(\d+:([0-5]?\d:)?[0-5]?\d(\.\d*)?|\d+\.?\d*|\.\d+) ?s?", text):
        raise ValueError(text)
    fields = reversed(text.split(":"))
    return sum(_parse_number(field, "s") * 60**index for index, field in enumerate(fields))


def _parse_bitrate(text: str) -> float:
    bitrate_kbps = _parse_number(text, "k|kbps|kb/s|kbit/s")
    if bitrate_kbps <= 0:
        raise ValueError(text)
    return bitrate_kbps


def _parse_named_number(text: str) -> tuple[str, float]:
    name, value = text.rsplit("=", 1)
    return name, _parse_number(value, "dB")


TIME = ParsedType("time", _parse_seconds, "a time such as 83.5 or 1:23.5")
RATE = ParsedType("kbps", _parse_bitrate, "a rate in kbit/s above 0, such as 64 or 2.5")
RATES = ParsedType(
    "kbps[,kbps...]",
    lambda text: tuple(map(_parse_bitrate, text.split(","))),
    "a list of rates in kbit/s above 0, such as 64 or 16,48,128",
)
QUALITIES = ParsedType(
    "q[,q...]",
    lambda text: tuple(map(_parse_number, text.split(","))),
    "a list of qualities from 0 to 10, such as 5 or 2,5,8",
)
DECIBELS = ParsedType(
    "db", lambda text: _parse_number(text, "dB"), "a number of decibels, such as 12"
)
NAMED_NUMBER = ParsedType(
    "name=value", _parse_named_number, "a name and a number, such as vocals=-3.5"
)
PATH = _PathType(readable=False)

quiet_option = click.option(
    "-q",
    "--quiet",
    is_flag=True,
    expose_value=False,
    callback=lambda context, _, quiet: context.meta.update(quiet=quiet),
    help="Show only warnings and errors.",
)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="Print the report as JSON on standard output."
)
force_option = click.option("-f", "--force", is_flag=True, help="Replace existing outputs.")
threads_option = click.option(
    "--threads",
    type=click.IntRange(1, MAX_THREAD_COUNT),
    metavar="N",
    help="Number of threads. The output does not depend on it.  [default: one per core, up to 8]",
)
start_option = click.option(
    "--start", type=TIME, default=0.0, help="Start time, such as 83.5 or 1:23.5."
)
duration_option = click.option("--duration", type=TIME, help="Duration.  [default: to the end]")
bits_option = click.option(
    "--bits",
    type=click.Choice(BITS_CHOICES, case_sensitive=False),
    help="Sample format.  [default: that of the source]",
)
format_option = click.option(
    "--format",
    type=click.Choice(["wav", "flac", "aiff"], case_sensitive=False),
    help="File format.  [default: wav]",
)


def mode_option(help: str) -> Callable[[Callable[..., Any]], Callable[..., Any]]:
    modes = click.Choice(["posterior", "wiener"], case_sensitive=False)
    return click.option("--mode", type=modes, default="posterior", show_default=True, help=help)


def check_stdout_free(as_json: bool, *outputs: Path | None) -> None:
    if as_json and STDIO_PATH in outputs:
        raise UsageError("--json and the output cannot share standard output; name a file with -o")
