"""iss-decode: the command line of `isscodec.decode_files`."""

from typing import TYPE_CHECKING, Any

import click

from isscodec.audio.inputs import STDIO_PATH
from isscodec.cli import common, completion
from isscodec.cli.batch import add_batch_options, check_single_song, run_batch
from isscodec.cli.console import print_info, print_json, show_progress
from isscodec.text import decode_system_text, format_count, format_time

if TYPE_CHECKING:
    from isscodec.api.decode import DecodeResult

EXAMPLES = """\b
Examples:
  iss-decode song.flac                        uses song.iss, and writes song-stems/
  iss-decode copy.mp3 song.iss -o stems/ --format flac
  iss-decode song.flac --stem vocals --start 1:23.5 --duration 10 -o - | ffplay -
  iss-decode song.flac --as-mixed             stems that sum to a mastered mix
  iss-decode song.flac -o song.stem.mp4       a Stems file for Mixxx and Traktor
  iss-decode song.flac --group rhythm=drums,bass --format mp3
  iss-decode --batch music/ --library side/ -o dj/ --format stem.mp4
"""
FORMAT_NAMES = ("wav", "flac", "aiff", "mp3", "m4a", "opus", "stem.mp4")


def _parse_groups(
    context: click.Context, parameter: click.Parameter, texts: tuple[str, ...]
) -> dict[str, list[str]]:
    groups: dict[str, list[str]] = {}
    for text in texts:
        name, _, member_text = text.partition("=")
        members = [member.strip() for member in member_text.split(",") if member.strip()]
        if not name.strip() or not members:
            raise click.BadParameter(f"'{text}' is not a name and stems, such as rhythm=drums,bass")
        groups.setdefault(decode_system_text(name.strip()), []).extend(members)
    return groups


@click.command("iss-decode", cls=common.Command, epilog=EXAMPLES)
@click.argument("mix", type=common.PATH)
@click.argument("side", type=common.PATH, required=False)
@click.option(
    "-o",
    "--output",
    type=common.PATH,
    help="A directory or .stem.mp4; for one --stem also a file, a pipe or -.  [default: MIX-stems]",
)
@click.option(
    "--stem",
    "stems",
    multiple=True,
    metavar="NAME",
    shell_complete=completion.complete_stem_name,
    help="Only this stem or group. Repeatable.",
)
@click.option(
    "--group",
    "groups",
    multiple=True,
    metavar="NAME=A,B",
    callback=_parse_groups,
    shell_complete=completion.complete_group,
    help="Sum these stems into one output, or one track of a Stems file. Repeatable.",
)
@click.option("--rate", type=common.RATE, help="Use only the layers that fit this many kbit/s.")
@common.mode_option("wiener uses only the source model: faster, at lower quality.")
@click.option(
    "--as-mixed",
    is_flag=True,
    help="The stems as they sound in the mix, with any residual. These sum to the mix.",
)
@click.option(
    "--as-delivered", is_flag=True, help="Give lossy stems their own sample rates and lengths."
)
@click.option("--lossy", is_flag=True, help="Ignore the lossless layer, which needs the exact mix.")
@common.start_option
@common.duration_option
@common.bits_option
@click.option(
    "--format",
    type=click.Choice(FORMAT_NAMES, case_sensitive=False),
    help="File format.  [default: by the suffix of -o, or wav]",
)
@click.option("--salvage", is_flag=True, help="Decode the intact parts of a corrupt SIDE.")
@add_batch_options
@common.threads_option
@common.force_option
@common.quiet_option
@common.json_option
def main(as_json: bool, batch: bool, jobs: int | None, **options: Any) -> None:
    """Decode a song's stems from its mix, and write each as OUTPUT/NAME.wav.

    MIX may be a lossy or resampled copy. SIDE defaults to MIX's name with .iss, or to what is
    embedded in MIX. Either may be `-`, for standard input.
    """
    if batch:
        run_batch("decode_batch", as_json, jobs=jobs, **options)
        return
    check_single_song(jobs)
    common.check_stdout_free(as_json, options["output"])

    from isscodec.api.decode import decode_files

    with show_progress() as progress:
        result = decode_files(**options, progress=progress)
    _print_summary(result)
    if as_json:
        print_json(result.to_json())


def _print_summary(result: "DecodeResult") -> None:
    paths = list(dict.fromkeys(stem.path for stem in result.stems))
    if paths == [STDIO_PATH]:
        return
    location = paths[0].parent if len(paths) > 1 else paths[0]
    duration = format_time(result.length / result.sample_rate)
    layers = format_count(result.layer_count, "layer") if result.layer_count else "the model alone"
    if result.is_lossless:
        layers = "the lossless layer"
    print_info(f"{location}: {format_count(len(result.stems), 'stem')}, {duration}, from {layers}")
