"""iss-sweep: quality against bitrate for the codec and its baselines, over a set of songs."""

from pathlib import Path
from typing import Any

import click

from isscodec.cli import common
from isscodec.cli.console import print_info, print_json, print_stdout, show_progress
from isscodec.cli.jobs import jobs_option, scheduler_option
from isscodec.errors import IssError
from isscodec.evaluation.methods import METHODS
from isscodec.evaluation.settings import (
    COPY_FORMATS,
    DEFAULT_BASELINE_RATES_KBPS,
    DEFAULT_OUTPUT_DIRECTORY,
    DEFAULT_RATES_KBPS,
    MIX_CHOICES,
)
from isscodec.text import format_count

EXAMPLES = """\b
Examples:
  iss-sweep musdb18hq/test --rates 4,8,16,32,64 -o results/
  iss-sweep song/ --methods posterior-listen,opus --perceptual -o perceptual/
  iss-sweep songs/ --mix sum --copy mp3:192 --jobs 4 -o mp3/
  iss-sweep /data/catalogue --scheduler tcp://127.0.0.1:8786 -o all/
"""


def _parse_methods(text: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in text.lower().split(","))
    if not set(names) <= set(METHODS):
        raise ValueError(text)
    return names


def _parse_copy(text: str) -> tuple[str, float]:
    format_name, kbps = text.lower().split(":")
    if format_name not in COPY_FORMATS:
        raise ValueError(text)
    return format_name, common.RATE.parse(kbps)


@click.command("iss-sweep", cls=common.Command, epilog=EXAMPLES)
@click.argument("root", type=common.PATH)
@click.option(
    "-o",
    "--output",
    type=common.PATH,
    default=DEFAULT_OUTPUT_DIRECTORY,
    show_default=True,
    help="The directory for the CSV file, summary and plots.",
)
@click.option(
    "--rates",
    type=common.RATES,
    default=",".join(map(str, DEFAULT_RATES_KBPS)),
    show_default=True,
    help="The codec's bitrates in kbit/s, for all stems together.",
)
@click.option("--per-stem", is_flag=True, help="Multiply --rates by each song's number of stems.")
@click.option(
    "--baseline-rates",
    type=common.RATES,
    default=",".join(map(str, DEFAULT_BASELINE_RATES_KBPS)),
    show_default=True,
    help="The bitrates of Opus and AAC in kbit/s, always per stem.",
)
@click.option(
    "--methods",
    type=common.ParsedType("name[,name...]", _parse_methods, f"a list from {', '.join(METHODS)}"),
    help=f"Any of {', '.join(METHODS)}.  [default: all]",
)
@click.option(
    "--mix",
    type=click.Choice(MIX_CHOICES, case_sensitive=False),
    default="supplied",
    show_default=True,
    help="Use each song's mix file if it has one, or always the sum of its stems.",
)
@click.option(
    "--copy",
    type=common.ParsedType(
        "format:kbps", _parse_copy, "mp3, aac or opus and a bitrate, such as mp3:192"
    ),
    help="Decode from a lossy copy of the mix: mp3:192, aac:256, opus:128.",
)
@click.option(
    "--perceptual", is_flag=True, help="Add the Zimtohrli metric. Needs the 'perceptual' extra."
)
@click.option("--no-plots", is_flag=True, help="Skip the plots, which need the 'plot' extra.")
@jobs_option
@scheduler_option
@click.option("-f", "--force", is_flag=True, help="Discard existing results instead of resuming.")
@common.quiet_option
@common.json_option
def main(root: Path, as_json: bool, **options: Any) -> None:
    """Measure quality against bitrate, compared with Opus, AAC and the oracle Wiener filter.

    ROOT is a tree of stem directories such as MUSDB18-HQ, a directory of .stem.mp4 files, or one
    song. Run the same command again to resume.
    """
    from isscodec.evaluation.markdown_report import format_summary
    from isscodec.evaluation.sweep import run_sweep
    from isscodec.evaluation.trial_cache import JSON_FILE_NAME

    with show_progress() as progress:
        result = run_sweep(root, **options, progress=progress)
    if as_json:
        print_json(result.to_json())
    elif result.summary:
        for line in format_summary(result.summary).splitlines():
            print_stdout(line)
    if result.failures:
        trials = format_count(len(result.trials) + len(result.failures), "trial")
        songs = format_count(len({failure.song for failure in result.failures}), "song")
        raise IssError(
            f"{len(result.failures)} of {trials} failed, in {songs}; "
            f"{result.output / JSON_FILE_NAME} lists them, and the same command retries them"
        )
    print_info(f"results are in {result.output}")
