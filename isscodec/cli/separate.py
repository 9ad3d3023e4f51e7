"""iss-separate: separates a mix into stems by guides."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from isscodec.cli import common
from isscodec.cli.console import format_table, print_info, print_json, show_progress
from isscodec.errors import UsageError
from isscodec.text import decode_system_text

EXAMPLES = """\b
Examples:
  iss-separate quartet.flac --score quartet.mid -o parts/
  iss-separate song.mp3 --hum vocals=me.m4a --example bass=synth-bass.wav -o stems/
  iss-separate song.wav --labels labels.txt -o stems/ -f
  iss-separate scene.wav --text "Anna=We leave at dawn." -o scene/
  iss-separate english.wav --other-version french.wav --other-version german.wav -o film/
"""


def _parse_named_value(text: str) -> tuple[str, str]:
    name, value = (part.strip() for part in text.split("=", 1))
    if not name or not value:
        raise ValueError(text)
    return decode_system_text(name), value


def _get_single_path(
    context: click.Context, option: click.Parameter, paths: tuple[Path, ...]
) -> Path | None:
    """Reject a repeated option, of which click would silently keep only the last value."""
    if len(paths) > 1:
        raise click.BadParameter("it was given more than once; merge the files into one")
    return paths[0] if paths else None


def _parse_named_path(text: str) -> tuple[str, str]:
    """Shells do not expand the `~` in `--hum=NAME=~/file`."""
    name, path = _parse_named_value(text)
    return name, os.path.expanduser(path)


NAMED_FILE = common.ParsedType(
    "name=file", _parse_named_path, "a name and a file, such as vocals=take1.wav"
)
NAMED_WORDS = common.ParsedType(
    "name=words", _parse_named_value, "a name and words, such as 'Anna=Good morning'"
)


@click.command("iss-separate", cls=common.Command, epilog=EXAMPLES)
@click.argument("mix", type=common.PATH)
@click.option(
    "-o", "--output", type=common.PATH, help="A directory.  [default: MIX's name with -stems]"
)
@click.option(
    "--score",
    type=common.PATH,
    multiple=True,
    callback=_get_single_path,
    metavar="FILE.mid",
    help="One stem for each part.",
)
@click.option(
    "--example",
    "examples",
    type=NAMED_FILE,
    multiple=True,
    help="Audio like the source: a cover's stem, a synthesised part or a spoken line.",
)
@click.option(
    "--hum", "hums", type=NAMED_FILE, multiple=True, help="The source's melody, in any octave."
)
@click.option(
    "--text", "texts", type=NAMED_WORDS, multiple=True, help="A speaker's words. Needs espeak-ng."
)
@click.option(
    "--language", default="en", show_default=True, metavar="CODE", help="The language of --text."
)
@click.option(
    "--labels",
    type=common.PATH,
    multiple=True,
    callback=_get_single_path,
    metavar="FILE",
    help="An Audacity label track: when sources play, and regions where they dominate. Audacity "
    "exports regions only if its Exported Label Style preference is Extended.",
)
@click.option(
    "--other-version",
    "versions",
    type=common.PATH,
    multiple=True,
    metavar="FILE",
    help="The same soundtrack in another language. Gives `common` and `dialogue`.",
)
@common.bits_option
@common.format_option
@common.threads_option
@common.force_option
@common.quiet_option
@common.json_option
def main(
    mix: Path,
    score: Path | None,
    examples: Sequence[tuple[str, str]],
    hums: Sequence[tuple[str, str]],
    texts: Sequence[tuple[str, str]],
    language: str,
    labels: Path | None,
    versions: Sequence[Path],
    as_json: bool,
    **options: Any,
) -> None:
    """Separate a mix for which there are no clean stems, into OUTPUT/NAME.wav.

    Give one guide or several; all but --score and --labels may be repeated. What no guide describes
    goes to `rest`, so the stems sum to the mix. MIX may be `-`, for standard input.
    """
    from isscodec.api.separate import separate_file
    from isscodec.separation.guides.base import Guide
    from isscodec.separation.guides.example import ExampleGuide
    from isscodec.separation.guides.hum import HumGuide
    from isscodec.separation.guides.labels import LabelGuide
    from isscodec.separation.guides.score import ScoreGuide
    from isscodec.separation.guides.text import TextGuide
    from isscodec.separation.guides.version import VersionGuide

    guides: list[Guide] = [ScoreGuide(score)] if score else []
    guides += [ExampleGuide(name, path) for name, path in examples]
    guides += [HumGuide(name, path) for name, path in hums]
    guides += [TextGuide(name, words, language) for name, words in texts]
    guides += [LabelGuide(labels)] if labels else []
    guides += [VersionGuide(path) for path in versions]
    if not guides:
        raise UsageError(
            "no guide was given; use --score, --example, --hum, --text, --labels or --other-version"
        )
    with show_progress() as progress:
        result = separate_file(mix, guides, progress=progress, **options)
    rows = [(stem.path, f"{stem.energy_fraction:6.1%} of the energy") for stem in result.stems]
    for line in format_table(rows):
        print_info(line)
    if as_json:
        print_json(result.to_json())
