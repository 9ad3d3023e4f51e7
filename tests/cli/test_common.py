import importlib
import json
import subprocess
import sys
import threading
from importlib.metadata import distribution, version

import click
import pytest

from helpers.cli_helpers import run_command, run_expecting_error
from isscodec import UsageError
from isscodec.api.reporting import Reporter
from isscodec.cli import common, console

COMMAND_MODULES = [entry.module for entry in distribution("isscodec").entry_points]


@pytest.mark.parametrize("module", COMMAND_MODULES)
def test_command_has_help_version_and_one_line_usage_error(module):
    main = importlib.import_module(module).main
    assert "Examples:" in run_command(main, "-h").stdout
    assert run_command(main, "--version").stdout == f"isscodec {version('isscodec')}\n"
    assert run_command(main, "--no-such-option", exit_code=2).stderr.count("\n") == 1


def test_command_modules_import_no_numerical_library():
    script = f"import sys, {', '.join(COMMAND_MODULES)}; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "numba", "av", "scipy"} & set(loaded)


@pytest.mark.parametrize(
    ("value_type", "text", "expected"),
    [
        (common.TIME, "1:23.5", 83.5),
        (common.TIME, " 83.5s ", 83.5),
        (common.TIME, "1:02:03", 3723),
        (common.TIME, "90:00", 5400),
        (common.RATES, "16, 48k,128 kbit/s", (16, 48, 128)),
        (common.NAMED_NUMBER, "a=b=\N{MINUS SIGN}3.5 dB", ("a=b", -3.5)),
    ],
)
def test_value_type_accepts_units_and_whitespace(value_type, text, expected):
    assert value_type(text) == expected


@pytest.mark.parametrize(
    ("value_type", "text"),
    [
        *((common.TIME, text) for text in ("-1", "1:60", "1,5", "inf", "", "9" * 400)),
        *((common.RATES, text) for text in ("0", "16,", "inf", "1,000")),
        *((common.NAMED_NUMBER, text) for text in ("a", "a=", "a=nan", "a=1,5")),
    ],
)
def test_value_type_rejects_invalid_or_ambiguous_text(value_type, text):
    with pytest.raises(click.BadParameter):
        value_type(text)


def test_print_json_non_finite_numbers_become_null(capsys):
    console.print_json({"sdr": [float("inf"), float("nan"), 1.5], "name": "\x1b\x9b"})
    stdout = capsys.readouterr().out
    assert json.loads(stdout) == {"sdr": [None, None, 1.5], "name": "\x1b\x9b"}
    assert stdout.replace("\n", "").isprintable()


def test_show_progress_prints_speed_and_remaining_time(capsys, monkeypatch):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setattr(console.time, "monotonic", iter([100, 110]).__next__)
    with console.show_progress() as progress:
        Reporter(progress).start_stage("encoding", 240)(0.25)
    assert "encoding  25%  6.0x real time  0:30 left" in capsys.readouterr().err


def test_command_memory_error_prints_one_line():
    @click.command("iss-test", cls=common.Command)
    @common.quiet_option
    def main():
        raise MemoryError

    assert run_expecting_error(main, exit_code=1).startswith("iss-test: out of memory")


@pytest.mark.parametrize(
    ("message", "expected"),
    [
        ("`start` is too late", "--start is too late"),
        ("use `force=True` or `bits='float'`", "use --force or --bits float"),
        ("`gains['bass']=72` is too high", "--gain bass=72 is too high"),
        ("`mix` is empty", "MIX is empty"),
        ("`unknown` and `Live Take`.wav", "`unknown` and `Live Take`.wav"),
    ],
)
def test_command_replaces_keywords_with_flags_in_errors_and_warnings(message, expected):
    @click.command("iss-test", cls=common.Command)
    @click.argument("mix", required=False)
    @click.option("--gain", "gains")
    @common.start_option
    @common.bits_option
    @common.force_option
    def main(**options):
        thread = threading.Thread(target=Reporter().warn, args=[message])
        thread.start()
        thread.join()
        raise UsageError(message)

    lines = run_command(main, exit_code=2).stderr.splitlines()
    assert lines == [f"warning: {expected}", f"iss-test: {expected}"]
