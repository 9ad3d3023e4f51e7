"""Running one operation on every mix under a directory, with resumption and isolated failures."""

import json
import logging
import os
import threading
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

from isscodec.api import batch_records
from isscodec.api.jobs import create_executor
from isscodec.api.library import Library, resolve_library
from isscodec.api.reporting import ProgressCallback, Reporter, logger
from isscodec.arguments import PathArgument, parse_flag, parse_path
from isscodec.audio.embedding.side_info import get_sidecar_path, read_embedded_side_info
from isscodec.audio.inputs import is_stream, open_seekable
from isscodec.audio.names import normalise_name
from isscodec.audio.songs.directories import find_audio_recursively
from isscodec.errors import InputError, OutputError, UsageError
from isscodec.runtime.executor import Failure
from isscodec.text import format_count


@dataclass(frozen=True)
class ExportedSong:
    """The outcome for one audio file."""

    name: str
    """The file's path relative to the root directory."""
    status: Literal["written", "kept", "skipped", "failed"]
    outputs: tuple[Path, ...] = ()
    reason: str | None = None
    """Why the file failed or was skipped."""
    warnings: tuple[str, ...] = ()

    def to_json(self) -> dict[str, Any]:
        return {
            "song": self.name,
            "status": self.status,
            "files": [str(path) for path in self.outputs],
            "reason": self.reason,
            "warnings": list(self.warnings),
        }


@dataclass(frozen=True)
class ExportBatchResult:
    songs: tuple[ExportedSong, ...]
    warnings: tuple[str, ...]
    """All warnings, including each song's warnings and failure, prefixed with its name."""

    @property
    def failed_songs(self) -> tuple[ExportedSong, ...]:
        return tuple(song for song in self.songs if song.status == "failed")

    def to_json(self) -> dict[str, Any]:
        return {"songs": [song.to_json() for song in self.songs]}


class SongOutputs(NamedTuple):
    paths: tuple[Path, ...]
    side_info_path: Path
    warnings: tuple[str, ...]


@dataclass(frozen=True)
class Operation:
    stage: str
    function: Callable[..., SongOutputs]
    """Takes the mix, and the keywords `output`, `library`, `force` and those of `options`."""
    options: Mapping[str, Any]
    """If it has `threads`, None is replaced by one job's share of the cores."""


@dataclass(frozen=True)
class _SongJob:
    root: Path
    mix: Path
    output_directory: Path
    output: Path
    operation: Operation
    library: Library | None
    force: bool

    @property
    def name(self) -> str:
        return self.mix.relative_to(self.root).as_posix()


def _find_mixes(root: Path, output_directory: Path) -> list[Path]:
    """Return the visible audio files under `root`, except those under `output_directory`."""
    if not os.path.isdir(root):
        raise InputError(f"{root}: is not a directory; a batch takes a directory of mixes")
    real_output = Path(os.path.realpath(output_directory))
    if Path(os.path.realpath(root)).is_relative_to(real_output):
        raise UsageError(f"{output_directory} contains the inputs; choose another `output`")
    mixes = [
        path
        for path in find_audio_recursively(root)
        if not any(part.startswith((".", "__MACOSX")) for part in path.relative_to(root).parts)
        and not Path(os.path.realpath(path.parent)).is_relative_to(real_output)
        and not is_stream(path)
    ]
    if not mixes:
        raise InputError(f"{root}: has no audio files")
    return mixes


def _build_output_names(mixes: list[Path], get_suffix: Callable[[Path], str]) -> dict[Path, Path]:
    """Replace each mix's suffix. Mixes that would then share an output keep theirs before it."""
    outputs = {mix: mix.with_name(mix.stem + get_suffix(mix)) for mix in mixes}
    counts = Counter(normalise_name(str(output)) for output in outputs.values())
    return {
        mix: output
        if counts[normalise_name(str(output))] == 1
        else mix.with_name(mix.name + get_suffix(mix))
        for mix, output in outputs.items()
    }


@contextmanager
def _suppress_log_records() -> Iterator[None]:
    """For this thread only. The batch logs each song's warnings itself, with the song's name."""
    thread_id = threading.get_ident()

    def is_other_thread(record: logging.LogRecord) -> bool:
        return record.thread != thread_id

    logger.addFilter(is_other_thread)
    try:
        yield
    finally:
        logger.removeFilter(is_other_thread)


def _has_side_info(mix: Path) -> bool:
    if os.path.lexists(get_sidecar_path(mix)):
        return True
    with open_seekable(mix) as file:
        return bool(read_embedded_side_info(file, mix))


def _serialise_options(operation: Operation) -> str:
    def convert_value(value: Any) -> Any:
        if isinstance(value, Mapping):
            return dict(value)
        return sorted(value) if isinstance(value, set | frozenset) else str(value)

    options = {key: value for key, value in operation.options.items() if key != "threads"}
    return json.dumps([operation.stage, options], sort_keys=True, default=convert_value)


def _process_song(job: _SongJob) -> ExportedSong:
    """Run in a worker. Only the recorded, unmodified outputs of an earlier run are replaced."""
    if job.library is None and not _has_side_info(job.mix):
        return ExportedSong(job.name, "skipped", reason="it has no side information")
    directory, options = job.output_directory, _serialise_options(job.operation)
    record_path = batch_records.get_record_path(directory, job.output)
    record = batch_records.read_record(record_path)
    if record:
        recorded_paths = tuple(directory / name for name in record.outputs)
        changed_paths = batch_records.list_changed_paths(record.outputs, directory)
        is_current = not changed_paths and not batch_records.list_changed_paths(
            record.inputs, job.root
        )
        is_current &= os.path.relpath(job.mix, job.root) in record.inputs
        if is_current and record.options == options and not job.force:
            return ExportedSong(job.name, "kept", recorded_paths)
        for path in filter(os.path.lexists, changed_paths):
            raise OutputError(f"{path}: was modified after the batch wrote it; move or delete it")
        if record.options != options and not job.force and any(map(os.path.exists, recorded_paths)):
            raise OutputError(
                f"{job.output}: was written with other options; use `force=True` to replace it"
            )
    elif os.path.lexists(job.output) and not os.path.isdir(job.output):
        raise OutputError(
            f"{job.output}: exists and is not an output of a batch; move or delete it"
        )
    inputs = batch_records.collect_signatures([job.mix, get_sidecar_path(job.mix)], job.root)
    with _suppress_log_records():
        paths, side_info_path, warnings = job.operation.function(
            job.mix,
            output=job.output,
            library=job.library,
            force=job.force or record is not None,
            **job.operation.options,
        )
    inputs = batch_records.collect_signatures([side_info_path], job.root) | inputs
    outputs = batch_records.collect_signatures(paths, directory)
    batch_records.write_record(record_path, batch_records.SongRecord(options, inputs, outputs))
    return ExportedSong(job.name, "written", paths, warnings=warnings)


def run_export_batch(
    operation: Operation,
    get_suffix: Callable[[Path], str],
    root: PathArgument,
    output: PathArgument,
    library: PathArgument | Library | None,
    jobs: int | None,
    force: bool,
    progress: ProgressCallback | None,
) -> ExportBatchResult:
    """Run `operation` on each mix. `get_suffix` gives the suffix of a mix's output."""
    reporter = Reporter(progress)
    root, directory = parse_path("root", root), parse_path("output", output)
    if is_stream(directory) or directory.is_file():
        raise UsageError(f"{directory}: the `output` of a batch must be a directory")
    force, executor = parse_flag("force", force), create_executor(jobs, None, reporter.warn)
    if operation.options.get("threads", 0) is None:
        options = {**operation.options, "threads": executor.threads}
        operation = Operation(operation.stage, operation.function, options)
    outputs = _build_output_names(_find_mixes(root, directory), get_suffix)
    library = None if library is None else resolve_library(library)
    song_jobs = [
        _SongJob(
            root, mix, directory, directory / path.relative_to(root), operation, library, force
        )
        for mix, path in outputs.items()
    ]
    songs: dict[Path, ExportedSong] = {}
    report_fraction = reporter.start_stage(operation.stage)
    with closing(executor.run(_process_song, song_jobs)) as outcomes:
        for job, song in outcomes:
            if isinstance(song, Failure):
                song = ExportedSong(job.name, "failed", reason=song.reason)
            songs[job.mix] = song
            for warning in [song.reason] if song.status == "failed" else song.warnings:
                reporter.warn(f"{song.name}: {warning}")
            if song.outputs:
                reporter.note(f"[{len(songs)}/{len(outputs)}] {song.status}: {job.output}")
            report_fraction(len(songs) / len(outputs))
    skipped_names = [songs[mix].name for mix in outputs if songs[mix].status == "skipped"]
    if len(skipped_names) == len(songs):
        raise InputError(
            f"{root}: no audio file has side information beside or inside it; "
            "set `library` to the directory of the .iss files"
        )
    if skipped_names:
        reporter.warn(
            f"skipped {format_count(len(skipped_names), 'file')} without side information, "
            f"such as {skipped_names[0]}"
        )
    return ExportBatchResult(tuple(songs[mix] for mix in outputs), reporter.warnings)
