"""iss-info: print the properties of side information, or verify it."""

import math
from pathlib import Path

import click

from isscodec.api.inspection import InspectResult, VerifyResult, inspect_file, verify_file
from isscodec.audio.inputs import describe_input
from isscodec.cli import common
from isscodec.cli.console import format_table, is_quiet, print_info, print_json, print_stdout
from isscodec.errors import DamagedError, UsageError, WrongMixError
from isscodec.text import format_count, format_time

EXAMPLES = """\b
Examples:
  iss-info song.iss
  iss-info song.flac                 side information embedded in a mix
  iss-info song.iss --json
  iss-info song.iss --plot song.png  the model's spectrograms, and the bitrate over time
  iss-info song.iss --check          exit code 0 if it is intact, 5 if it is corrupt
  iss-info song.iss --verify song/   each stem's SDR, or that it is exact
"""


@click.command("iss-info", cls=common.Command, epilog=EXAMPLES)
@click.argument("side", type=common.PATH)
@click.argument("stems", nargs=-1, type=common.PATH)
@click.option("--verify", is_flag=True, help="Compare it with the original STEMS.")
@click.option("--mix", type=common.PATH, help="The mix for --verify, if it is not among STEMS.")
@click.option("--check", is_flag=True, help="Only verify it, and list any corrupt segments.")
@click.option(
    "--plot",
    type=common.PATH,
    help="Plot the model and the bitrate over time, to a .png or .svg. Needs the 'plot' extra.",
)
@common.force_option
@common.quiet_option
@common.json_option
def main(
    side: Path,
    stems: tuple[Path, ...],
    verify: bool,
    mix: Path | None,
    check: bool,
    plot: Path | None,
    force: bool,
    as_json: bool,
) -> None:
    """Show the stems, format, layers and bit allocation of side information.

    SIDE is an .iss file, a mix with one embedded, or `-` for standard input.
    """
    if check and plot:
        raise UsageError("--check cannot be combined with --plot")
    if verify != bool(stems) or (mix and not verify):
        raise UsageError("give one SIDE, and the original stems or --mix only with --verify STEMS")
    if verify:
        if check or plot:
            raise UsageError("--verify cannot be combined with --check or --plot")
        _print_comparison(side, stems, mix, as_json)
        return
    if check:
        _print_verification(verify_file(side), side, as_json)
        return
    result = inspect_file(side, plot=plot, force=force)
    if as_json:
        print_json(result.to_json())
        return
    for index, rows in enumerate([_build_overview(result), *_build_detail_tables(result)]):
        if index:
            print_stdout()
        for line in format_table(rows):
            print_stdout(line)


def _print_verification(result: VerifyResult, side: Path, as_json: bool) -> None:
    for line in result.corrupt_segments:
        print_info(line)
    if result.reason is not None:
        hint = ", or try iss-decode --salvage" if result.is_salvageable else ""
        raise DamagedError(result.reason + hint)
    if as_json:
        print_json(result.to_json())
    elif not is_quiet():
        print_stdout(f"{describe_input(side)}: intact")


def _print_comparison(side: Path, stems: tuple[Path, ...], mix: Path | None, as_json: bool) -> None:
    from isscodec.api.comparison import verify_stems

    result = verify_stems(side, stems, mix=mix)
    if as_json:
        print_json(result.to_json())
    elif not is_quiet():
        rows = []
        for stem in result.stems:
            quality = "silent" if stem.sdr_db is None else f"SDR {stem.sdr_db:.1f} dB"
            rows.append((stem.name, "exact" if stem.is_exact else quality))
        for line in format_table(rows):
            print_stdout(line)
    if result.has_lossless_layer and not result.is_exact:
        names = ", ".join(stem.name for stem in result.stems if not stem.is_exact)
        raise WrongMixError(f"{describe_input(side)}: its lossless layer differs from {names}")


def _format_suppression(value_db: float | None) -> str:
    return "" if value_db is None else "exact" if value_db == math.inf else f"{value_db:.1f} dB"


def _build_overview(result: InspectResult) -> list[tuple[object, ...]]:
    size = f"{format_count(result.byte_count, 'byte')}, {result.kbps:.2f} kbit/s"
    channels = format_count(result.channel_count, "channel")
    mixing = "the sum of the stems" if result.mix_is_sum else "described by a mixing model"
    if result.as_mixed:
        mixing += ", which are coded as mixed"
    segment_seconds = min(result.segment_length, result.length) / result.sample_rate
    return [
        ("size", f"{size}, format {result.format_version}"),
        ("length", f"{format_time(result.duration)}, {format_count(result.length, 'sample')}"),
        ("mix", f"{result.sample_rate} Hz, {channels}, {mixing}"),
        ("coding", f"{result.mode}, tuned for {result.tune}, weights {result.symbol_model}"),
        *([("lossless", "yes, above the lossy layers")] if result.is_lossless else []),
        ("segments", f"{result.segment_count} of up to {segment_seconds:.1f} s"),
    ]


def _build_detail_tables(result: InspectResult) -> list[list[tuple[object, ...]]]:
    """Return the tables of stems, layers and parts, each with its header row."""
    stems: list[tuple[object, ...]] = [("stem", "channels", "bits", "suppression")]
    for stem in result.stems:
        suppression = _format_suppression(stem.suppression_db)
        stems.append((stem.name, stem.channel_count, stem.sample_format, suppression))
    layers: list[tuple[object, ...]] = [("up to", "kbit/s")]
    for number, layer in enumerate([result.model_only, *result.layers]):
        layers.append((f"layer {number}" if number else "model", f"{layer.kbps:.2f}"))
    parts: list[tuple[object, ...]] = [("part", "bytes", "kbit/s", "share")]
    for part, byte_count in result.bytes_by_part.items():
        fraction = byte_count / result.byte_count
        parts.append((part, f"{byte_count:,}", f"{fraction * result.kbps:.3f}", f"{fraction:.1%}"))
    return [stems, layers, parts]
