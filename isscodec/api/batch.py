"""Encoding every song under a directory, in worker processes or on a Dask cluster."""

import os
from collections.abc import Iterable, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from itertools import groupby
from pathlib import Path
from typing import Any, Literal

from isscodec.api.encode import EncodeResult, choose_output_paths, encode_stem_set, get_mix_path
from isscodec.api.encoder_settings import parse_encoder_settings
from isscodec.api.inventory import SongInventory, build_inventory, report_input_warnings
from isscodec.api.jobs import create_executor
from isscodec.api.reporting import ProgressCallback, Reporter
from isscodec.api.staleness import find_outdated_reason, has_lossless_layer
from isscodec.arguments import PathArgument, parse_flag, parse_optional, parse_path
from isscodec.audio.inputs import STDIO_PATH
from isscodec.audio.provenance import is_unmodified_output
from isscodec.audio.songs.directories import find_audio_recursively
from isscodec.audio.songs.discovery import SongLocation, find_songs
from isscodec.audio.songs.stem_set import StemSet, open_stem_set
from isscodec.audio.writing.files import get_default_stem_directory
from isscodec.bitstream.side_info import Mode, Tune
from isscodec.encoder.song import EncoderSettings
from isscodec.errors import OutputError, UsageError
from isscodec.runtime.executor import Failure
from isscodec.text import format_count


@dataclass(frozen=True)
class BatchSong:
    """The outcome for one song."""

    name: str
    """The song's path relative to the root directory."""
    status: Literal["planned", "kept", "encoded", "failed"]
    output: Path | None = None
    """None if the song failed."""
    inventory: SongInventory | None = None
    """None if the song failed."""
    result: EncodeResult | None = None
    """Set if the song was encoded."""
    reason: str | None = None
    """The error message, if the song failed."""
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        report: dict[str, Any] = {"song": self.name, "status": self.status}
        if self.inventory is None:
            return report | {"reason": self.reason}
        if self.result:
            report |= self.result.to_json()
        else:
            report |= {"output": str(self.output), **self.inventory.to_json()}
        return report | {"warnings": list(self.warnings)}


@dataclass(frozen=True)
class BatchResult:
    songs: tuple[BatchSong, ...]
    unused_paths: tuple[Path, ...]
    """The audio files under the root that belong to no song."""
    warnings: tuple[str, ...]
    """All warnings, including each song's warnings and failure, prefixed with its name."""

    @property
    def failed_songs(self) -> tuple[BatchSong, ...]:
        return tuple(song for song in self.songs if song.status == "failed")

    def to_json(self) -> dict[str, Any]:
        return {
            "songs": [song.to_json() for song in self.songs],
            "unused": [str(path) for path in self.unused_paths],
        }


@dataclass(frozen=True)
class _SongJob:
    location: SongLocation
    output_directory: Path | None
    """Absolute, because a worker has its own working directory."""
    settings: EncoderSettings
    force: bool
    dry_run: bool


def encode_batch(
    root: PathArgument,
    *,
    output: PathArgument | None = None,
    rate: float | Sequence[float] | None = None,
    quality: float | Sequence[float] | None = None,
    mode: Mode = "posterior",
    tune: Tune = "listen",
    favour: Mapping[str, float] | None = None,
    voices: Sequence[str] = (),
    as_mixed: bool = False,
    min_suppression_db: float | None = None,
    threads: int | None = None,
    jobs: int | None = None,
    scheduler: str | None = None,
    dry_run: bool = False,
    lossless: bool = False,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> BatchResult:
    """Encode every song under a directory, as iss-encode --batch does.

    A song that fails does not raise or stop the others: it is logged as a warning and listed in
    the result's `failed_songs`. The keywords from `rate` to `threads` are those of `encode_files`.

    Args:
        root: the directory to search, at any depth.
        output: the root of a parallel directory tree for the outputs. By default, each
            side-information file is written beside its mix.
        jobs: the number of worker processes. By default, the songs are encoded in this process.
        scheduler: the address of a Dask scheduler whose workers see the same paths.
        dry_run: find the songs and their output paths, and write nothing.
        lossless: add a layer from which the stems decode bit for bit. The default `rate`, which
            covers only the lossy layers, is then 4 per stem.
        force: encode every song, including those whose output is up to date.
        progress: called with a `ProgressEvent` after each song.
    """
    reporter = Reporter(progress)
    root = parse_path("root", root)
    output_directory = _parse_output_directory(output)
    force, dry_run = parse_flag("force", force), parse_flag("dry_run", dry_run)
    executor = create_executor(jobs, scheduler, reporter.warn)
    settings = parse_encoder_settings(
        rate=rate,
        quality=quality,
        mode=mode,
        tune=tune,
        favour=favour,
        voices=voices,
        as_mixed=as_mixed,
        min_suppression_db=min_suppression_db,
        lossless=lossless,
        threads=executor.threads if threads is None else threads,
    )
    locations = find_songs(root, output_directory)
    song_jobs = [_SongJob(item, output_directory, settings, force, dry_run) for item in locations]
    songs: dict[SongLocation, BatchSong] = {}
    report_fraction = reporter.start_stage("encoding")
    with closing(executor.run(_process_song, song_jobs)) as outcomes:
        for job, outcome in outcomes:
            if isinstance(outcome, Failure):
                outcome = BatchSong(job.location.name, "failed", reason=outcome.reason)
            songs[job.location] = outcome
            _report_song(outcome, f"[{len(songs)}/{len(locations)}]", reporter)
            report_fraction(len(songs) / len(locations))
    unused_paths = _find_unused_files(root, songs.items())
    for directory, paths in groupby(unused_paths, lambda path: path.parent):
        file_names = ", ".join(path.name for path in paths)
        reporter.warn(f"{directory}: not part of any song: {file_names}")
    return BatchResult(tuple(songs[item] for item in locations), unused_paths, reporter.warnings)


def _parse_output_directory(output: PathArgument | None) -> Path | None:
    directory = parse_optional(parse_path, "output", output)
    if directory is None:
        return None
    if directory == STDIO_PATH or directory.is_file():
        raise UsageError(f"{directory}: the `output` of a batch must be a directory")
    return Path(os.path.abspath(directory))


def _get_side_info_path(job: _SongJob, stem_set: StemSet) -> Path:
    """The default is the sidecar path of the mix, or of the sum that is written in its place."""
    if job.output_directory:
        return job.output_directory / f"{job.location.name}.iss"
    mix_path = get_mix_path(stem_set)
    return mix_path.with_suffix(".iss") if mix_path else job.location.path / "mixture.iss"


def _process_song(job: _SongJob) -> BatchSong:
    """Run in a worker. Warnings are returned, because a worker's log may not be visible."""
    reporter, name = Reporter(is_logging=False), job.location.name
    stem_set = open_stem_set([job.location.path], mixdown_paths=job.location.mixdown_paths)
    # A subdirectory may be another song, so `_find_unused_files` accounts for its files.
    skipped_files = tuple(file for file in stem_set.skipped if not file.path.is_dir())
    stem_set = replace(stem_set, skipped=skipped_files)
    output, inventory = _get_side_info_path(job, stem_set), build_inventory(stem_set)
    if job.dry_run:
        report_input_warnings(stem_set, reporter)
        return BatchSong(name, "planned", output, inventory, warnings=reporter.warnings)
    outputs, force = choose_output_paths(stem_set, output, None, is_implicit=True), job.force
    if output.is_file() and not force:
        reason = find_outdated_reason(stem_set, output, outputs.mix, job.settings.lossless)
        if reason is None:
            report_input_warnings(stem_set, reporter)
            return BatchSong(name, "kept", output, inventory, warnings=reporter.warnings)
        if not job.settings.lossless and has_lossless_layer(output):
            raise OutputError(
                f"{output} is outdated ({reason}), but has a lossless layer; "
                "use `lossless=True` to keep one, or `force=True` to drop it"
            )
        # Stems in the decoder's default directory may have been decoded from `output` itself.
        if stem_set.stems[0].paths[0].parent.name != get_default_stem_directory(output).name:
            reporter.warn(f"{output} is outdated, so the song is encoded again: {reason}")
            force = True
    result = encode_stem_set(stem_set, job.settings, outputs, force, reporter)
    return BatchSong(name, "encoded", output, inventory, result, warnings=result.warnings)


def _report_song(song: BatchSong, counter: str, reporter: Reporter) -> None:
    for warning in [song.reason] if song.status == "failed" else song.warnings:
        reporter.warn(f"{song.name}: {warning}")
    if song.status == "kept":
        reporter.note(
            f"{counter} kept {song.output}, which is up to date; `force=True` replaces it"
        )
    elif result := song.result:
        size = f"{format_count(result.byte_count, 'byte')}, {result.kbps:.2f} kbit/s"
        mix_note = f"; its mix is {result.mix_output}" if result.mix_output else ""
        reporter.note(f"{counter} {song.output}: {size}{mix_note}")


def _find_unused_files(
    root: Path, songs: Iterable[tuple[SongLocation, BatchSong]]
) -> tuple[Path, ...]:
    """Return the audio files under `root` that no song uses or reports as skipped."""
    known_paths: set[Path] = set()
    for location, song in songs:
        if (inventory := song.inventory) is None:
            known_paths.update([location.path, *find_audio_recursively(location.path)])
            continue
        for track in (*inventory.stems, inventory.mix):
            known_paths.update(track.paths if track else ())
        known_paths.update(item.path for item in inventory.skipped)
    return tuple(
        path
        for path in find_audio_recursively(Path(os.path.abspath(root)))
        if path not in known_paths and not is_unmodified_output(path, "sum")
    )
