"""The decoder's two inputs: a mix, and its side information."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import BinaryIO

from isscodec.arguments import PathArgument
from isscodec.audio.embedding.side_info import (
    find_side_info,
    parse_side_info_file,
    read_embedded_side_info,
)
from isscodec.audio.inputs import (
    STDIO_PATH,
    describe_input,
    open_seekable,
    open_unbuffered_view,
    translate_read_errors,
)
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import decode_track
from isscodec.bitstream.chunks import SIGNATURE
from isscodec.bitstream.side_info import SideInfo
from isscodec.errors import DamagedError, InputError, UsageError, VersionError

SIDE_INFO_ERRORS = (DamagedError, InputError, VersionError)


@dataclass(frozen=True)
class DecoderInput:
    mix_path: Path
    mix_file: BinaryIO
    side_info_path: Path
    """Equal to `mix_path` if the side information is embedded."""
    side_info_bytes: bytes
    side_info: SideInfo
    is_sidecar: bool = False
    """Whether `side_info_path` is the default .iss path, and was not specified by the caller."""
    warnings: tuple[str, ...] = ()
    """Why the sidecar file was rejected, if embedded side information is used instead."""

    def read_mix(self) -> AudioFile:
        """Open the mix's audio. The caller closes the result, which may outlive `mix_file`."""
        return decode_track(self.mix_file, self.mix_path)

    def open_embedded(self) -> "DecoderInput | None":
        """Return the alternative to a sidecar file: valid side information in the mix, if any."""
        return _open_embedded(self.mix_file, self.mix_path) if self.is_sidecar else None


def _open_embedded(mix_file: BinaryIO, mix_path: Path) -> DecoderInput | None:
    with suppress(*SIDE_INFO_ERRORS), open_unbuffered_view(mix_file) as file:
        if data := read_embedded_side_info(file, mix_path):
            return DecoderInput(
                mix_path, mix_file, mix_path, data, parse_side_info_file(data, mix_path)
            )
    return None


@contextmanager
def open_decoder_input(
    mix_path: PathArgument, side_info_path: PathArgument | None = None, salvage: bool = False
) -> Iterator[DecoderInput]:
    """Open the mix's file and parse its side information. `read_mix` decodes the audio later.

    If `side_info_path` is None and the sidecar file is invalid, embedded side information is used.
    """
    if side_info_path is not None and Path(mix_path) == Path(side_info_path) == STDIO_PATH:
        raise UsageError("only one of the mix and the side information can be standard input")
    with open_seekable(mix_path) as file:
        with translate_read_errors(mix_path):
            if file.read(len(SIGNATURE)) == SIGNATURE:
                raise UsageError(
                    f"{describe_input(mix_path)}: is side information; specify the mix first"
                )
        mix_path = Path(mix_path)
        try:
            data, path = find_side_info(file, mix_path, side_info_path)
            is_sidecar = side_info_path is None and path != mix_path
            decoder_input = DecoderInput(
                mix_path, file, path, data, parse_side_info_file(data, path, salvage), is_sidecar
            )
        except SIDE_INFO_ERRORS as error:
            fallback = _open_embedded(file, mix_path) if side_info_path is None else None
            if fallback is None:
                raise
            warning = f"{error}. The embedded side information is used instead"
            decoder_input = replace(fallback, warnings=(warning,))
        yield decoder_input
