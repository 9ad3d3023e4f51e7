"""iss-encode: encode a song's stems, or every song under a directory, to side information."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import isscodec
from isscodec.audio.inputs import describe_input
from isscodec.cli import common
from isscodec.cli.console import (
    format_table,
    print_info,
    print_json,
    print_stdout,
    show_progress,
    translate_parameters,
)
from isscodec.cli.jobs import jobs_option, scheduler_option
from isscodec.errors import IssError, UsageError
from isscodec.text import format_count, format_time

if TYPE_CHECKING:
    from isscodec import BatchResult, EncodedStem, EncodeResult, PreviewResult, TrackInfo

EXAMPLES = """\b
Examples:
  iss-encode song/                            the stems and mixture.wav, in one directory
  iss-encode song/ --dry-run                  which files are used, and how well they sum
  iss-encode stems/*.wav --mix master.flac -o master.iss
  iss-encode song.stem.mp4 --rate 16,48,128   three layers in one file
  iss-encode song/ --quality 5 --rate 128     constant quality, at most 128 kbit/s
  iss-encode song/ --favour vocals=6          more bits for the voice, for karaoke
  iss-encode song/ --lossless                 an archive of the exact stems
  iss-encode --batch albums/ --jobs 4         every song under a directory
"""


@click.command("iss-encode", cls=common.Command, epilog=EXAMPLES)
@click.argument("stems", nargs=-1, required=True, type=common.PATH)
@click.option(
    "--mix",
    type=common.PATH,
    help="The released mix.  [default: the file that is a mix of the stems, else their sum]",
)
@click.option(
    "-o",
    "--output",
    type=common.PATH,
    help="The side-information file.  [default: the mix's name with .iss]",
)
@click.option(
    "--mix-out",
    type=common.PATH,
    help="The WAV file for the sum, if there is no mix.  [default: OUTPUT's name with .wav]",
)
@click.option(
    "--rate",
    type=common.RATES,
    help="Bitrate of the whole file, in kbit/s. Several give one layer each.  "
    "[default: 16 per stem]",
)
@click.option(
    "--quality",
    type=common.QUALITIES,
    help="Hold the quality constant instead of the bitrate, from 0 to 10. Several give one layer "
    "each. --rate is then an upper limit, and has no default.",
)
@common.mode_option("wiener sends only the model, for rates of about 1 kbit/s per stem.")
@click.option(
    "--tune",
    type=click.Choice(["listen", "sdr"], case_sensitive=False),
    default="listen",
    show_default=True,
    help="Minimise the perceptually weighted error, or the squared error.",
)
@click.option(
    "--favour",
    type=common.NAMED_NUMBER,
    multiple=True,
    callback=lambda context, option, pairs: dict(pairs),
    metavar="NAME=DB",
    help="Weight this stem's error by DB, so that it gets more bits. Repeatable.",
)
@click.option(
    "--voice",
    "voices",
    multiple=True,
    metavar="NAME",
    help="Mark this stem as a voice, for karaoke. Repeatable.  [default: by the stems' names]",
)
@click.option(
    "--as-mixed",
    is_flag=True,
    help="Code the stems as they sound in the mix, for a release meant only for remixing.",
)
@click.option(
    "--min-suppression",
    "min_suppression_db",
    type=common.DECIBELS,
    metavar="DB",
    help="Fail, and write nothing, if muting a stem would attenuate it by less than this.",
)
@click.option(
    "--lossless",
    is_flag=True,
    help="Add a layer from which the stems decode bit for bit. --rate covers only the lossy "
    "layers, and defaults to 4 per stem.",
)
@click.option("--dry-run", is_flag=True, help="List the files used and skipped; write nothing.")
@click.option(
    "--batch",
    is_flag=True,
    help="Encode every song under one directory. -o is then a directory, and up-to-date outputs "
    "are kept.",
)
@jobs_option
@scheduler_option
@common.threads_option
@common.force_option
@common.quiet_option
@common.json_option
def main(stems: tuple[Path, ...], batch: bool, as_json: bool, **options: Any) -> None:
    """Encode a song's stems to side information, from which they are decoded with the mix.

    STEMS are audio files, a directory of them, or one .stem.mp4 or .stem.m4a.
    A stem is named after its file.
    `-` is standard input for --mix, and standard output for -o.
    """
    if batch:
        _run_batch(stems, as_json, **options)
    else:
        _run_song(stems, as_json, **options)


def _run_song(
    stems: tuple[Path, ...],
    as_json: bool,
    dry_run: bool,
    jobs: int | None,
    scheduler: str | None,
    **options: Any,
) -> None:
    if jobs or scheduler:
        raise UsageError("--jobs and --scheduler need --batch; for one song, use --threads")
    common.check_stdout_free(as_json, options["output"], options["mix_out"])
    if dry_run:
        preview = isscodec.preview_encode(stems, mix=options["mix"])
        if as_json:
            print_json(preview.to_json())
        else:
            _print_preview(preview)
        return
    with show_progress() as progress:
        result = isscodec.encode_files(stems, progress=progress, **options)
    _print_summary(result)
    if as_json:
        print_json(result.to_json())


def _run_batch(
    stems: tuple[Path, ...], as_json: bool, mix: Path | None, mix_out: Path | None, **options: Any
) -> None:
    if len(stems) > 1:
        raise UsageError("--batch takes one directory, and finds the songs under it")
    if mix or mix_out:
        raise UsageError("--mix and --mix-out are for one song, and cannot be used with --batch")
    with show_progress() as progress:
        result = isscodec.encode_batch(stems[0], progress=progress, **options)
    _print_batch(result, as_json)
    if result.failed_songs:
        raise IssError(
            f"{len(result.failed_songs)} of {format_count(len(result.songs), 'song')} failed; "
            "fix them and run this again"
        )


def _print_batch(result: "BatchResult", as_json: bool) -> None:
    if as_json:
        report = result.to_json()
        for song in report["songs"]:
            if "reason" in song:
                song["reason"] = translate_parameters(song["reason"])
            else:
                song["warnings"] = list(map(translate_parameters, song["warnings"]))
        print_json(report)
        return
    for song in result.songs:
        if song.status == "planned":
            print_stdout(f"{song.name}: {song.output}")


def _print_preview(preview: "PreviewResult") -> None:
    inventory = preview.inventory
    rows = [_format_track("stem", stem) for stem in inventory.stems]
    if inventory.mix:
        rows.append(_format_track("mix", inventory.mix))
    for line in format_table(rows):
        print_stdout(line)
    for skipped in inventory.skipped:
        print_stdout(f"skipped {skipped.path}: {skipped.reason}")
    if preview.sum_db is None:
        print_stdout("there is no mix, so it will be the sum of the stems")
    else:
        accuracy = _format_accuracy(preview.sum_db)
        print_stdout(f"the unity-gain sum of the stems matches the mix {accuracy}")


def _format_track(role: str, track: "TrackInfo") -> tuple[str, ...]:
    channels = format_count(track.channel_count, "channel")
    sample_format = "float" if track.sample_format == "float" else f"{track.sample_format}-bit"
    files = " + ".join(map(describe_input, track.paths))
    return role, track.name, f"{channels}, {track.sample_rate} Hz, {sample_format}", files


def _print_summary(result: "EncodeResult") -> None:
    inventory = result.inventory
    if inventory.mix:
        print_info(f"the stems explain the mix {_format_accuracy(result.explained_db)}")
    if result.mix_output:
        content = "the mix" if inventory.mix else "the sum of the stems, as no mix was given"
        print_info(f"{result.mix_output}: {content}")
    line = (
        f"{result.output}: {format_count(result.byte_count, 'byte')}, {result.kbps:.2f} kbit/s, "
        f"{format_time(inventory.length / inventory.sample_rate)}"
    )
    if len(result.layers_kbps) > 1:
        line += f", layers up to {', '.join(f'{kbps:.2f}' for kbps in result.layers_kbps)} kbit/s"
    print_info(line)
    if result.is_lossless:
        lossy_kbps = f" ({result.layers_kbps[-1]:.2f} kbit/s)" if result.layers_kbps else ""
        print_info(f"every stem decodes bit for bit; without the lossless layer{lossy_kbps}:")
    rows = [
        (
            stem.name,
            _format_sdr(stem.sdr_db),
            _format_suppression(stem),
            _format_offset(stem, inventory.sample_rate),
        )
        for stem in result.stems
    ]
    for row in format_table(rows):
        print_info(f"  {row}")


def _format_accuracy(ratio_db: float) -> str:
    return "exactly" if ratio_db == math.inf else f"to {ratio_db:.1f} dB"


def _format_sdr(sdr_db: float | None) -> str:
    return (
        "silent" if sdr_db is None else "exact" if sdr_db == math.inf else f"SDR {sdr_db:5.1f} dB"
    )


def _format_suppression(stem: "EncodedStem") -> str:
    if stem.suppression_db is None:
        return "not in the mix" if stem.is_absent else ""
    return "" if stem.suppression_db == math.inf else f"suppression {stem.suppression_db:5.1f} dB"


def _format_offset(stem: "EncodedStem", sample_rate: int) -> str:
    if not stem.offset or stem.suppression_db is None:
        return ""
    sample_count, direction = abs(stem.offset), "later" if stem.offset > 0 else "earlier"
    seconds = sample_count / sample_rate
    return f"{format_count(sample_count, 'sample')} ({seconds:.4f} s) {direction} in the mix"
