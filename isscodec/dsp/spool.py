"""A signal stored in a temporary file, for audio that is costly to compute and read many times."""

import tempfile
import threading
import weakref

import numpy as np

from isscodec.dsp.arrays import Float32Array


class SpooledSignal:
    """Built by appending blocks. Silent blocks take no space."""

    def __init__(self, channel_count: int) -> None:
        self.channel_count, self.length = channel_count, 0
        self._file = tempfile.TemporaryFile()  # noqa: SIM115 (closed with this object)
        self._lock = threading.Lock()
        self._blocks: list[tuple[int, int, int]] = []  # start, stop and file offset
        self._byte_count = 0
        weakref.finalize(self, self._file.close)

    def append(self, block: Float32Array, start: int) -> None:
        """Store `block` at sample `start`. Any gap after the previous block is silent."""
        self.length = start + block.shape[1]
        if block.any():
            with self._lock:
                self._file.seek(self._byte_count)
                self._file.write(np.ascontiguousarray(block, np.float32).data)
            self._blocks.append((start, self.length, self._byte_count))
            self._byte_count += 4 * block.size

    def read(self, start: int, stop: int) -> Float32Array:
        samples = np.zeros((self.channel_count, stop - start), np.float32)
        for block_start, block_stop, offset in self._blocks:
            low, high = max(start, block_start), min(stop, block_stop)
            for channel in range(self.channel_count if low < high else 0):
                sample_index = channel * (block_stop - block_start) + low - block_start
                with self._lock:
                    self._file.seek(offset + 4 * sample_index)
                    self._file.readinto(samples[channel, low - start : high - start].data)
        return samples
