"""Random access to the bytes of a file, for the container parsers."""

import os
from collections.abc import Iterator
from typing import BinaryIO

COPY_BYTES = 1 << 20
MAX_CHUNK_COUNT = 100_000  # limit on the chunks or frames of one header; real files have dozens


class ContainerError(ValueError):
    """A container cannot be parsed or modified. The message is to follow the file's name."""


class ByteRangeReader:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.byte_count = file.seek(0, os.SEEK_END)

    def peek(self, start: int, byte_count: int) -> bytes:
        """Return `byte_count` bytes from offset `start`, or fewer at the end of the file."""
        self._file.seek(min(start, self.byte_count))
        return self._file.read(min(byte_count, self.byte_count))

    def read(self, start: int, byte_count: int) -> bytes:
        """Return exactly `byte_count` bytes from offset `start`, or raise `ContainerError`."""
        if byte_count < 0 or start + byte_count > self.byte_count:
            raise ContainerError(
                f"is truncated: expected {start + byte_count} bytes, got {self.byte_count}"
            )
        return self.peek(start, byte_count)

    def read_blocks(self, start: int, stop: int | None = None) -> Iterator[bytes]:
        """Yield the bytes `start..stop` in blocks. `stop` defaults to the end of the file."""
        stop = self.byte_count if stop is None else stop
        for block_start in range(start, stop, COPY_BYTES):
            yield self.read(block_start, min(COPY_BYTES, stop - block_start))
