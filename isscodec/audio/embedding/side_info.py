"""Locates and reads side information, in an .iss file or embedded in a mix, and embeds it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, Protocol

from isscodec.arguments import PathArgument
from isscodec.audio.byte_ranges import ByteRangeReader, ContainerError
from isscodec.audio.embedding import flac, id3, mp4, ogg, wav
from isscodec.audio.inputs import (
    describe_input,
    is_stream,
    open_seekable,
    translate_read_errors,
)
from isscodec.bitstream.chunks import MAX_FILE_BYTES, SIGNATURE, make_corruption_error
from isscodec.bitstream.container import parse_side_info
from isscodec.bitstream.side_info import SideInfo
from isscodec.errors import DamagedError, InputError, IssError, VersionError


class ContainerHandler(Protocol):
    """The functions that each format's module defines."""

    def matches_format(self, file: ByteRangeReader) -> bool: ...

    def extract_side_info(self, file: ByteRangeReader) -> bytes:
        """Return the embedded side information; empty if there is none."""

    def replace_side_info(self, file: ByteRangeReader, side_info_bytes: bytes) -> Iterator[bytes]:
        """Yield the file's bytes with `side_info_bytes` embedded. Empty bytes remove it."""


# FLAC precedes MP3, since both may start with an ID3 tag.
CONTAINER_HANDLERS: tuple[ContainerHandler, ...] = (flac, wav, mp4, ogg, id3)


@contextmanager
def prefix_errors_with_path(path: PathArgument, *error_types: type[IssError]) -> Iterator[None]:
    """Prefix `path` to messages of `error_types`: by default, errors in side information."""
    error_types = error_types or (DamagedError, VersionError)
    try:
        yield
    except error_types as error:
        error.args = (f"{describe_input(path)}: {error}",)
        raise


def _find_handler(file: ByteRangeReader) -> ContainerHandler | None:
    return next((handler for handler in CONTAINER_HANDLERS if handler.matches_format(file)), None)


@contextmanager
def _translate_container_errors(path: PathArgument) -> Iterator[None]:
    try:
        with translate_read_errors(path):
            yield
    except ContainerError as error:
        raise InputError(f"{describe_input(path)}: {error}; use a separate .iss file") from None


def read_embedded_side_info(file: BinaryIO, path: PathArgument) -> bytes:
    """Return the side information embedded in an audio file; empty if there is none."""
    with _translate_container_errors(path):
        reader = ByteRangeReader(file)
        handler = _find_handler(reader)
        return handler.extract_side_info(reader) if handler else b""


def replace_embedded_side_info(
    file: BinaryIO, path: PathArgument, side_info_bytes: bytes
) -> Iterator[bytes]:
    """Yield the audio file's bytes with `side_info_bytes` embedded. Empty bytes remove it."""
    with _translate_container_errors(path):
        reader = ByteRangeReader(file)
        handler = _find_handler(reader)
        if not handler:
            raise ContainerError(
                "only FLAC, WAV, MP3, M4A, Ogg Vorbis and Opus can embed side information"
            )
        yield from handler.replace_side_info(reader, side_info_bytes)


def read_side_info_bytes(path: PathArgument) -> bytes:
    """Return the content of an .iss file, or the side information embedded in an audio file."""
    with open_seekable(path) as file, translate_read_errors(path), prefix_errors_with_path(path):
        reader = ByteRangeReader(file)
        if reader.peek(0, len(SIGNATURE)) == SIGNATURE:
            if reader.byte_count > MAX_FILE_BYTES:
                raise make_corruption_error("its size exceeds the maximum of 2 GiB")
            return reader.read(0, reader.byte_count)
        if not _find_handler(reader):
            return reader.peek(0, len(SIGNATURE))  # enough for `parse_side_info` to reject it
        if side_info_bytes := read_embedded_side_info(file, path):
            return side_info_bytes
    raise InputError(
        f"{describe_input(path)}: is audio with no side information inside; specify the .iss file"
    )


def get_sidecar_path(mix_path: PathArgument) -> Path:
    """Return the default path of a mix's side information: `mix_path` with the suffix .iss."""
    return Path(os.path.splitext(mix_path)[0] + ".iss")


def find_side_info(
    mix_file: BinaryIO, mix_path: PathArgument, side_info_path: PathArgument | None
) -> tuple[bytes, Path]:
    """Return the side information for a mix, and the path of the file that contains it.

    In order of precedence, that is `side_info_path`, the sidecar file, or the mix itself.
    """
    if (
        side_info_path is None
        and not is_stream(mix_path)
        and os.path.exists(get_sidecar_path(mix_path))
    ):
        side_info_path = get_sidecar_path(mix_path)
    if side_info_path is not None:
        return read_side_info_bytes(side_info_path), Path(side_info_path)
    if side_info_bytes := read_embedded_side_info(mix_file, mix_path):
        return side_info_bytes, Path(mix_path)
    sidecar_clause = (
        "" if is_stream(mix_path) else f", and there is no {get_sidecar_path(mix_path)}"
    )
    raise InputError(
        f"{describe_input(mix_path)}: has no side information inside{sidecar_clause}; "
        "specify the .iss file after the mix"
    )


def parse_side_info_file(data: bytes, path: PathArgument, salvage: bool = False) -> SideInfo:
    """Parse `data`, which was read from `path`. Errors name the file."""
    with prefix_errors_with_path(path):
        return parse_side_info(data, salvage)
