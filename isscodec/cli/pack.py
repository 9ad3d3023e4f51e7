"""iss-pack: trim side information, or move it into or out of a mix."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

import isscodec
from isscodec.api.container import (
    PackResult,
    TrimResult,
    embed_side_info,
    extract_side_info,
    strip_side_info,
    trim_side_info,
)
from isscodec.audio.inputs import STDIO_PATH, is_stream
from isscodec.cli import common
from isscodec.cli.batch import add_batch_options, check_single_song, run_batch
from isscodec.cli.console import print_info, print_json
from isscodec.text import format_count

EXAMPLES = """\b
Examples:
  iss-pack trim song.iss --rate 48 -o small.iss
  iss-pack embed song.flac song.iss -o one-file.flac
  iss-pack embed --batch music/ --library side/ -o embedded/
  iss-pack extract one-file.flac -o song.iss
  iss-pack strip one-file.flac -o plain.flac
"""

mix_argument = click.argument("mix", type=common.PATH)
output_option = click.option(
    "-o", "--output", type=common.PATH, required=True, help="The new file; - is standard output."
)


@click.group("iss-pack", cls=common.Group, epilog=EXAMPLES)
def main() -> None:
    """Trim side information, or embed it in a FLAC, WAV, MP3, M4A, Ogg or Opus mix."""


def _register_subcommand(example: str) -> Callable[[Callable[..., Any]], click.Command]:
    def decorate(function: Callable[..., Any]) -> click.Command:
        for option in (common.json_option, common.quiet_option, common.force_option):
            function = option(function)
        name = example.split()[0]
        return main.command(name, epilog=f"\b\nExample:\n  iss-pack {example}")(function)

    return decorate


def _print_result(result: PackResult | TrimResult, summary: str, as_json: bool) -> None:
    if as_json:
        print_json(result.to_json())
    else:
        name = "standard output" if result.output == STDIO_PATH else result.output
        print_info(f"{name}: {summary}")


def _format_side_info_size(result: PackResult) -> str:
    return f"{format_count(result.side_info_byte_count, 'byte')} of side information"


@_register_subcommand("trim song.iss --rate 48 -o small.iss")
@click.argument("side", type=common.PATH)
@click.option(
    "--rate",
    type=common.RATE,
    help="Maximum bitrate of the whole file, in kbit/s. Optional for a lossless file.",
)
@output_option
def run_trim(side: Path, rate: float | None, output: Path, force: bool, as_json: bool) -> None:
    """Remove any lossless layer, and the layers that exceed a bitrate."""
    common.check_stdout_free(as_json, output)
    result = trim_side_info(side, rate=rate, output=output, force=force)
    layers = f"{result.layer_count} of {format_count(result.input_layer_count, 'layer')}"
    _print_result(result, f"{layers}, {result.kbps:.2f} kbit/s", as_json)


@_register_subcommand("embed song.flac song.iss -o one-file.flac")
@mix_argument
@click.argument("side", type=common.PATH, required=False)
@output_option
@add_batch_options
def run_embed(
    mix: Path,
    side: Path | None,
    output: Path,
    library: Path | None,
    batch: bool,
    jobs: int | None,
    force: bool,
    as_json: bool,
) -> None:
    """Copy a mix, with its side information embedded.

    The audio and the other tags are unchanged. SIDE defaults to the mix's name with .iss.
    """
    if batch:
        run_batch(
            "embed_batch",
            as_json,
            mix,
            side,
            output=output,
            library=library,
            jobs=jobs,
            force=force,
        )
        return
    check_single_song(jobs)
    common.check_stdout_free(as_json, output)
    if library:
        if side or is_stream(mix):
            raise click.UsageError("--library needs a MIX that is a file, and no SIDE")
        side = isscodec.search_library(mix, library)
    result = embed_side_info(mix, side, output=output, force=force)
    _print_result(result, f"{_format_side_info_size(result)} embedded", as_json)


@_register_subcommand("extract one-file.flac -o song.iss")
@mix_argument
@click.option(
    "-o", "--output", type=common.PATH, help="The .iss file.  [default: the mix's name with .iss]"
)
def run_extract(mix: Path, output: Path | None, force: bool, as_json: bool) -> None:
    """Write a mix's embedded side information to a file."""
    common.check_stdout_free(as_json, output)
    result = extract_side_info(mix, output=output, force=force)
    _print_result(result, f"{_format_side_info_size(result)} extracted", as_json)


@_register_subcommand("strip one-file.flac -o plain.flac")
@mix_argument
@output_option
def run_strip(mix: Path, output: Path, force: bool, as_json: bool) -> None:
    """Copy a mix, without its embedded side information."""
    common.check_stdout_free(as_json, output)
    result = strip_side_info(mix, output=output, force=force)
    _print_result(result, f"{_format_side_info_size(result)} removed", as_json)
