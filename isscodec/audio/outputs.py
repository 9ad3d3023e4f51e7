"""Output paths: conflict checks before any processing, and atomic writes."""

import errno
import os
import secrets
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import STDIO_PATH, is_stream
from isscodec.audio.provenance import OutputType, is_unmodified_output
from isscodec.errors import OutputError, UsageError

DESCRIPTOR_DIRECTORY = "/proc/self/fd"  # Linux: one symbolic link for each open file


def check_outputs(
    paths: Iterable[PathArgument],
    input_paths: Iterable[PathArgument | None] = (),
    force: bool = False,
    implicit_types: Mapping[Path, OutputType] | None = None,
) -> None:
    """Raise one `OutputError` that lists every path that must not or cannot be written.

    `input_paths` are never replaced, and other files only with `force`. `implicit_types` gives the
    output type of those `paths` whose file name the user did not specify. Even with `force`, these
    replace only an empty file or an unmodified earlier output of that type.
    """
    input_identities = {_get_file_identity(path) for path in input_paths if path is not None}
    input_identities.discard(None)
    real_paths: set[str] = set()
    paths_by_conflict: dict[str, list[str]] = {}
    for path in map(Path, paths):
        if os.path.realpath(path) in real_paths:
            raise UsageError(f"{path}: two outputs have this path; choose another `output`")
        real_paths.add(os.path.realpath(path))
        if path == STDIO_PATH and sys.stdout.isatty():
            raise UsageError(
                "will not write binary data to a terminal; redirect it, or set `output` to a file"
            )
        if is_stream(path):
            continue
        if _get_file_identity(path) in input_identities:
            conflict: str | None = "is an input, so it is never replaced; choose another `output`"
        else:
            conflict = _find_conflict(path, force, (implicit_types or {}).get(path))
        if conflict:
            paths_by_conflict.setdefault(conflict, []).append(str(path))
    if paths_by_conflict:
        raise OutputError(
            ". ".join(f"{', '.join(names)}: {text}" for text, names in paths_by_conflict.items())
        )


def _find_conflict(path: Path, force: bool, implicit_type: OutputType | None) -> str | None:
    """Return the reason why `path` cannot be written, or None."""
    if os.path.isdir(path):
        return "is a directory; set `output` to a file"
    has_content = os.path.isfile(path) and os.path.getsize(path) > 0
    if implicit_type and has_content and not is_unmodified_output(path, implicit_type):
        return (
            "exists already and is not an unmodified output of this command, so `force=True` "
            "does not replace it; move it, or choose another output path"
        )
    if os.path.lexists(path) and not force:
        return "exists already; use `force=True` to replace it"
    directory = next(filter(os.path.exists, Path(os.path.realpath(path)).parents))
    if not directory.is_dir():
        return f"{directory} is not a directory; choose another `output`"
    if not os.access(directory, os.W_OK | os.X_OK):
        return f"no permission to write in {directory}; choose another `output`"
    return None


def _get_file_identity(path: PathArgument) -> tuple[int, int] | None:
    """Return the device and inode numbers, which are equal for all paths to one file."""
    try:
        status = os.fstat(0) if Path(path) == STDIO_PATH else os.stat(path)
    except OSError:
        return None
    return status.st_dev, status.st_ino


@contextmanager
def translate_write_errors(path: PathArgument) -> Iterator[None]:
    """Convert an `OSError`, except `BrokenPipeError`, into an `OutputError` that names `path`."""
    try:
        yield
    except BrokenPipeError:
        raise
    except OSError as error:
        name = "standard output" if Path(path) == STDIO_PATH else path
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        remedy = "free some disk space" if is_disk_full else "choose another output path"
        raise OutputError(f"{name}: cannot be written: {error.strerror}; {remedy}") from error


@contextmanager
def open_atomic_outputs(paths: Sequence[PathArgument]) -> Iterator[list[BinaryIO]]:
    """Yield temporary files that are all renamed to `paths` if the block raises no exception.

    Missing directories are created. `-`, pipes and devices are written directly.
    """
    with ExitStack() as cleanup:
        files: list[BinaryIO] = []
        temporary_outputs: list[tuple[Path, _TemporaryOutput]] = []
        for path in map(Path, paths):
            with translate_write_errors(path):
                if path == STDIO_PATH:
                    files.append(sys.stdout.buffer)
                    continue
                if is_stream(path):
                    files.append(open(path, "wb"))  # noqa: SIM115 (closed below)
                else:
                    temporary_output = _TemporaryOutput(Path(os.path.realpath(path)), cleanup)
                    temporary_outputs.append((path, temporary_output))
                    files.append(temporary_output.file)
                cleanup.callback(_call_ignoring_os_error, files[-1].close)
        with translate_write_errors(paths[0]):
            yield files
        for output_path, file in zip(paths, files, strict=True):
            with translate_write_errors(output_path):
                file.flush()
        for commit_step in (_TemporaryOutput.link, _TemporaryOutput.rename):
            for path, temporary_output in temporary_outputs:
                with translate_write_errors(path):
                    commit_step(temporary_output)


def write_bytes(path: PathArgument, data: bytes) -> None:
    """Write `data` to `path` atomically."""
    with open_atomic_outputs([path]) as (file,):
        file.write(data)


class _TemporaryOutput:
    """A file that will be renamed to `path`. On Linux it is unnamed, so SIGKILL leaves no file."""

    def __init__(self, path: Path, cleanup: ExitStack) -> None:
        for directory in reversed([parent for parent in path.parents if not parent.exists()]):
            directory.mkdir(exist_ok=True)
            # After a successful rename the directory is not empty, so it is not removed.
            cleanup.callback(_call_ignoring_os_error, directory.rmdir)
        self.path = path
        self.temporary_path = path.with_name(f".iss-{secrets.token_hex(8)}.part")
        cleanup.callback(_call_ignoring_os_error, self.temporary_path.unlink)
        self.unnamed_file = _open_unnamed_file(path.parent)
        self.file = self.unnamed_file or self.temporary_path.open("x+b")

    def link(self) -> None:
        """Close the file, which then exists at `temporary_path`."""
        if self.unnamed_file:
            # `os.link` follows the descriptor's symbolic link only if `src_dir_fd` is passed.
            directory_descriptor = os.open(DESCRIPTOR_DIRECTORY, os.O_RDONLY)
            try:
                os.link(
                    str(self.file.fileno()), self.temporary_path, src_dir_fd=directory_descriptor
                )
            finally:
                os.close(directory_descriptor)
        self.file.close()

    def rename(self) -> None:
        self.temporary_path.replace(self.path)


def _open_unnamed_file(directory: Path) -> BinaryIO | None:
    if sys.platform == "linux" and os.path.isdir(DESCRIPTOR_DIRECTORY):
        with suppress(OSError):  # some file systems do not support O_TMPFILE
            return open(os.open(directory, os.O_TMPFILE | os.O_RDWR, 0o666), "r+b")
    return None


def _call_ignoring_os_error(cleanup_function: Callable[[], object]) -> None:
    with suppress(OSError):
        cleanup_function()
