"""Random access to interleaved PCM samples in a file."""

import threading
import weakref
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Self

import numpy as np

from isscodec.audio.inputs import describe_input, translate_read_errors
from isscodec.bitstream.side_info import SampleFormat
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.errors import InputError
from isscodec.text import format_time

MAX_SAMPLE_MAGNITUDE = 2.0**20  # 120 dB above full scale; only corrupt floats exceed it
BLOCK_LENGTH = 1 << 15  # tuned: the frames converted at once fit in the CPU cache


@dataclass(frozen=True)
class PcmLayout:
    """The position and storage format of interleaved samples."""

    offset: int
    """Of the first frame, in bytes."""
    channel_count: int
    dtype: str
    sample_bytes: int
    """3 for 24-bit samples, whose `dtype` has 32 bits."""

    @property
    def frame_bytes(self) -> int:
        return self.channel_count * self.sample_bytes


class AudioFile:
    """A `Signal` that reads from a file on demand, from any thread.

    It owns `file`, and closes it in `close`, at the end of a `with` block, or when it is
    garbage-collected.
    """

    def __init__(
        self,
        path: Path,
        file: BinaryIO,
        layout: PcmLayout,
        length: int,
        sample_rate: int,
        sample_format: SampleFormat,
        channel_layout: int,
        is_lossless: bool = True,
    ) -> None:
        self.path = path
        self.channel_count = layout.channel_count
        self.length = length
        self.sample_rate = sample_rate
        self.sample_format = sample_format
        self.channel_layout = channel_layout
        """A speaker mask, as in `bitstream.channel_layouts`."""
        self.is_lossless = is_lossless
        """Whether the codec specifies the samples exactly, so that they are equal everywhere."""
        self._file = file
        self._layout = layout
        self._lock = threading.Lock()
        self._finaliser = weakref.finalize(self, file.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()

    @property
    def is_closed(self) -> bool:
        return self._file.closed

    def close(self) -> None:
        """Release the descriptor and any temporary file. Further calls have no effect."""
        with self._lock:
            self._finaliser()

    def _check_open(self) -> None:
        if self.is_closed:
            raise ValueError(f"{describe_input(self.path)}: the audio file is closed")

    def read(self, start: int, stop: int) -> Float32Array:
        """Return (channel_count, stop - start) samples, with zeros outside `0..length`.

        Raises `ValueError` after `close`.
        """
        return self._read_as(start, stop, np.float32)

    def read_exact(self, start: int, stop: int) -> Float64Array:
        """Like `read`, but without rounding 32-bit integers or 64-bit floats."""
        return self._read_as(start, stop, np.float64)

    def _read_as(self, start: int, stop: int, dtype: type[np.floating]) -> np.ndarray:
        self._check_open()
        samples = np.zeros((self.channel_count, stop - start), dtype)
        valid_stop = min(stop, self.length)
        for block_start in range(max(start, 0), valid_stop, BLOCK_LENGTH):
            block_stop = min(block_start + BLOCK_LENGTH, valid_stop)
            frames = self._read_frames(block_start, block_stop)
            destination = samples[:, block_start - start : block_stop - start]
            if frames.dtype.kind == "f":
                self._check_sample_values(frames, block_start)
            for channel in range(self.channel_count):
                destination[channel] = frames[:, channel]
            if frames.dtype.kind == "i":
                destination *= np.float32(2.0 ** (1 - 8 * frames.itemsize))
        return samples

    def _read_frames(self, start: int, stop: int) -> np.ndarray:
        """Return (stop - start, channel_count) stored values, with 24-bit ones left-aligned."""
        layout, shape = self._layout, (stop - start, self.channel_count)
        byte_count = shape[0] * layout.frame_bytes
        # A 24-bit sample is read as 32 bits, so the last one needs a byte of padding.
        buffer = np.empty(byte_count + 1, np.uint8)
        with self._lock, translate_read_errors(self.path):
            self._check_open()
            self._file.seek(layout.offset + start * layout.frame_bytes)
            if self._file.readinto(buffer[:byte_count]) != byte_count:  # type: ignore[attr-defined]
                raise InputError(
                    f"{describe_input(self.path)}: was truncated while it was being read; try again"
                )
        frames = np.ndarray(
            shape, layout.dtype, buffer, strides=(layout.frame_bytes, layout.sample_bytes)
        )
        if layout.sample_bytes == 3:
            return frames << 8 if layout.dtype[0] == "<" else frames & ~0xFF
        return frames

    def _check_sample_values(self, frames: np.ndarray, start: int) -> None:
        if frames.min() >= -MAX_SAMPLE_MAGNITUDE and frames.max() <= MAX_SAMPLE_MAGNITUDE:
            return
        frame_index, channel = np.argwhere(~(np.abs(frames) <= MAX_SAMPLE_MAGNITUDE))[0]
        value = frames[frame_index, channel]
        description = (
            "NaN" if np.isnan(value) else "infinity" if np.isinf(value) else f"{value:.3g}"
        )
        timestamp = format_time((start + frame_index) / self.sample_rate, 3)
        raise InputError(
            f"{describe_input(self.path)}: contains {description} at {timestamp}, "
            "which is not a valid sample value; repair it or export it again"
        )
