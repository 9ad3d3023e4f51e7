"""The options and the report that iss-decode, iss-remix and iss-pack embed share for many songs."""

from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import isscodec
from isscodec.cli import common
from isscodec.cli.console import print_info, print_json, show_progress, translate_parameters
from isscodec.cli.jobs import jobs_option
from isscodec.errors import IssError, UsageError
from isscodec.text import format_count

_library_option = click.option(
    "--library",
    type=common.PATH,
    metavar="DIR",
    help="Find SIDE among the .iss files under this directory, by the mix's fingerprint.",
)
_batch_option = click.option(
    "--batch",
    is_flag=True,
    help="Process every mix under the directory MIX. -o is then a directory, and up-to-date "
    "outputs are kept.",
)


def add_batch_options(function: Callable[..., Any]) -> Callable[..., Any]:
    return _library_option(_batch_option(jobs_option(function)))


def check_single_song(jobs: int | None) -> None:
    if jobs:
        raise UsageError("--jobs needs --batch")


def run_batch(
    function_name: str, as_json: bool, mix: Path, side: Path | None, **options: Any
) -> None:
    """Call the API function `function_name`, print its result, and fail if any song failed."""
    if side:
        raise UsageError("--batch takes one directory; use --library for a directory of .iss files")
    if options["output"] is None:
        raise UsageError("--batch needs -o, the directory for the outputs")
    with show_progress() as progress:
        result = getattr(isscodec, function_name)(mix, progress=progress, **options)
    counts = Counter(song.status for song in result.songs)
    print_info(f"{options['output']}: {', '.join(f'{n} {status}' for status, n in counts.items())}")
    if as_json:
        report = result.to_json()
        for song in report["songs"]:
            song["reason"] = song["reason"] and translate_parameters(song["reason"])
            song["warnings"] = list(map(translate_parameters, song["warnings"]))
        print_json(report)
    if result.failed_songs:
        song_count = format_count(len(result.songs) - counts["skipped"], "song")
        raise IssError(f"{counts['failed']} of {song_count} failed; fix them and run this again")
