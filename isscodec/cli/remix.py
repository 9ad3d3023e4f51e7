"""iss-remix: the command line of `isscodec.remix_file`."""

from collections.abc import Sequence
from typing import Any

import click

from isscodec.audio.inputs import is_stream
from isscodec.cli import common, completion
from isscodec.cli.batch import add_batch_options, check_single_song, run_batch
from isscodec.cli.console import print_info, print_json, show_progress
from isscodec.text import format_time

EXAMPLES = """\b
Examples:
  iss-remix song.mp3 --karaoke -o karaoke.mp3
  iss-remix song.flac song.iss --gain bass=4 --pan keys=-0.5 -o remix.flac
  iss-remix song.flac --solo drums --solo bass --start 1:23.5 -o - | ffplay -nodisp -
  iss-remix --batch music/ --library side/ --karaoke -o karaoke/ --format mp3
"""


def _build_mapping(
    context: click.Context, parameter: click.Parameter, pairs: Sequence[tuple[str, float]]
) -> dict[str, float]:
    values = dict(pairs)
    if len(values) < len(pairs):
        raise click.UsageError(f"{parameter.opts[0]} names one stem twice")
    return values


def _create_mapping_option(flag: str, keyword: str, metavar: str, help: str) -> Any:
    """Return a repeatable NAME=VALUE option whose value is a dictionary."""
    return click.option(
        flag,
        keyword,
        type=common.NAMED_NUMBER,
        multiple=True,
        callback=_build_mapping,
        metavar=metavar,
        shell_complete=completion.complete_named_value,
        help=help,
    )


@click.command("iss-remix", cls=common.Command, epilog=EXAMPLES)
@click.argument("mix", type=common.PATH)
@click.argument("side", type=common.PATH, required=False)
@click.option(
    "-o",
    "--output",
    type=common.PATH,
    required=True,
    help="A .wav, .flac, .aiff, .mp3, .m4a, .ogg or .opus file, or - to stream WAV.",
)
@click.option(
    "--mute",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.complete_stem_name,
    help="Remove this stem.",
)
@click.option(
    "--solo",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.complete_stem_name,
    help="Remove all stems that are not soloed.",
)
@_create_mapping_option("--gain", "gain_db", "NAME=DB", "Boost or attenuate this stem.")
@_create_mapping_option("--pan", "pan", "NAME=POS", "Pan this stem: -1 left, 0 as mixed, 1 right.")
@click.option("--karaoke", is_flag=True, help="Mute the voices that have no --gain.")
@click.option("--rate", type=common.RATE, help="Use only the layers that fit this many kbit/s.")
@common.start_option
@common.duration_option
@common.bits_option
@add_batch_options
@click.option(
    "--format",
    type=click.Choice(["wav", "flac", "aiff", "mp3", "m4a", "opus"], case_sensitive=False),
    help="File format, with --batch.  [default: that of each mix]",
)
@common.threads_option
@common.force_option
@common.quiet_option
@common.json_option
def main(as_json: bool, batch: bool, jobs: int | None, format: str | None, **options: Any) -> None:
    """Remix a song from its mix and its side information, keeping the mix's timeline and tags.

    MIX may be a lossy or resampled copy. SIDE defaults to MIX's name with .iss, or to what is
    embedded in MIX. Either may be `-`, for standard input. Names match in any letter case, and
    the options that take one can be repeated.
    """
    if batch:
        run_batch("remix_batch", as_json, jobs=jobs, format=format, **options)
        return
    check_single_song(jobs)
    if format:
        raise click.UsageError("--format needs --batch; for one song, the suffix of -o selects it")
    common.check_stdout_free(as_json, options["output"])

    from isscodec.api.remix import remix_file

    with show_progress() as progress:
        result = remix_file(**options, progress=progress)
    if not is_stream(result.path):
        duration = format_time(result.length / result.sample_rate)
        changed_names = ", ".join(result.changed_stems) or "nothing"
        print_info(f"{result.path}: {duration}, changed: {changed_names}")
    if as_json:
        print_json(result.to_json())
