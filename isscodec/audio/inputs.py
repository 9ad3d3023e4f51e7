"""Opens inputs as seekable files, whether they are regular files, standard input or pipes."""

import os
import shutil
import stat
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from isscodec.arguments import PathArgument
from isscodec.errors import InputError, UsageError

STDIO_PATH = Path("-")


def describe_input(path: PathArgument) -> str:
    """Return the name of the input in messages."""
    return "standard input" if Path(path) == STDIO_PATH else str(path)


def is_stream(path: PathArgument) -> bool:
    """Return whether `path` is `-`, a pipe or a device, which allow only sequential access."""
    path = Path(path)
    return path == STDIO_PATH or (os.path.exists(path) and not (path.is_file() or path.is_dir()))


@contextmanager
def translate_read_errors(path: PathArgument) -> Iterator[None]:
    """Convert an `OSError` into an `InputError` that names `path`."""
    try:
        yield
    except FileNotFoundError as error:
        raise InputError(
            f"{describe_input(path)}: no such file or directory; check the path"
        ) from error
    except IsADirectoryError as error:
        raise InputError(f"{describe_input(path)}: is a directory; specify a file in it") from error
    except OSError as error:
        raise InputError(f"{describe_input(path)}: cannot be read: {error.strerror}") from error


def open_seekable(path: PathArgument) -> BinaryIO:
    """Open `path` for reading at offset 0. A stream is first copied to a temporary file."""
    with translate_read_errors(path):
        if Path(path) == STDIO_PATH:
            return _copy_to_temporary_file(sys.stdin.buffer, path)
        file = open(path, "rb")  # noqa: SIM115 (the caller closes it)
        if stat.S_ISREG(os.fstat(file.fileno()).st_mode):
            return file
        with file:
            return _copy_to_temporary_file(file, path)


def open_unbuffered_view(file: BinaryIO) -> BinaryIO:
    """Return an unbuffered reader on the descriptor of `file`. Closing it leaves `file` open.

    FFmpeg and `AudioFile` move the descriptor's offset, which invalidates the buffer of `file`.
    """
    return open(file.fileno(), "rb", buffering=0, closefd=False)


def _copy_to_temporary_file(stream: BinaryIO, path: PathArgument) -> BinaryIO:
    if stream.isatty():
        raise UsageError(
            f"{describe_input(path)} is a terminal; pipe a file into it, or specify a path"
        )
    temporary_file = tempfile.TemporaryFile()  # noqa: SIM115 (the caller closes it)
    shutil.copyfileobj(stream, temporary_file)
    temporary_file.seek(0)
    return temporary_file
