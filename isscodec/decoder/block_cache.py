"""Random access to a sequential decoder's blocks, through a least-recently-used cache."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Generator
from dataclasses import dataclass

from isscodec.dsp.arrays import Float32Array

StemBlock = dict[str, Float32Array]
BlockStream = Generator[StemBlock, None, None]

MAX_STREAM_COUNT = 2  # chosen so that playback and one background scan do not restart each other


@dataclass(eq=False)
class _Cursor:
    stream: BlockStream
    next_index: int


def _count_bytes(block: StemBlock) -> int:
    return sum(samples.nbytes for samples in block.values())


class BlockCache:
    """Thread-safe. One thread decodes at a time, and cache hits do not wait for it.

    A stream stays open after a cache miss, so sequential misses decode each segment once and keep
    the decoder's read-ahead.

    Args:
        open_stream: returns the blocks from a given block index to the end.
        max_bytes: the capacity. The most recent block is kept even if it is larger.
        max_skip_count: the number of blocks by which a stream is advanced to reach a later index,
            in preference to opening a new stream there.
    """

    def __init__(
        self, open_stream: Callable[[int], BlockStream], max_bytes: int, max_skip_count: int
    ) -> None:
        self._open_stream = open_stream
        self._max_bytes, self._max_skip_count = max_bytes, max_skip_count
        self._blocks: OrderedDict[int, StemBlock] = OrderedDict()  # least recently used first
        self._cursors: list[_Cursor] = []  # likewise
        self._cache_lock = threading.Lock()  # guards _blocks and byte_count
        self._decode_lock = threading.Lock()  # guards _cursors; acquired before _cache_lock
        self.byte_count = 0
        self.is_closed = False

    def get_block(self, index: int) -> StemBlock:
        """Return block `index`, which the caller must not modify."""
        if (block := self._look_up(index)) is not None:
            return block
        with self._decode_lock:
            if self.is_closed:
                raise ValueError("the block cache is closed")
            if (block := self._look_up(index)) is not None:  # another thread has just decoded it
                return block
            # The cursor is outside the list meanwhile, so a stream that raises is not used again.
            cursor = self._acquire_cursor(index)
            while cursor.next_index < index:
                self._advance(cursor)
            block = self._advance(cursor)
            self._cursors.append(cursor)
            return block

    def close(self) -> None:
        """Wait for a decode in progress, then release the streams and the blocks."""
        with self._decode_lock:
            self.is_closed = True
            while self._cursors:
                self._cursors.pop().stream.close()
            with self._cache_lock:
                self._blocks.clear()
                self.byte_count = 0

    def _look_up(self, index: int) -> StemBlock | None:
        with self._cache_lock:
            if index in self._blocks:
                self._blocks.move_to_end(index)
            return self._blocks.get(index)

    def _acquire_cursor(self, index: int) -> _Cursor:
        """Remove and return the nearest cursor that can reach `index`, or else open one there."""
        candidates = [c for c in self._cursors if 0 <= index - c.next_index <= self._max_skip_count]
        if candidates:
            cursor = max(candidates, key=lambda candidate: candidate.next_index)
            self._cursors.remove(cursor)
            return cursor
        if len(self._cursors) == MAX_STREAM_COUNT:
            self._cursors.pop(0).stream.close()
        return _Cursor(self._open_stream(index), index)

    def _advance(self, cursor: _Cursor) -> StemBlock:
        """Decode the cursor's next block and cache it."""
        block = next(cursor.stream)
        with self._cache_lock:
            self.byte_count -= _count_bytes(self._blocks.pop(cursor.next_index, {}))
            self._blocks[cursor.next_index] = block
            self.byte_count += _count_bytes(block)
            while self.byte_count > self._max_bytes and len(self._blocks) > 1:
                self.byte_count -= _count_bytes(self._blocks.popitem(last=False)[1])
        cursor.next_index += 1
        return block
