import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from isscodec.decoder.block_cache import MAX_STREAM_COUNT, BlockCache

BLOCK_BYTES = 16
TIMEOUT_SECONDS = 30


class FakeDecoder:
    """Every sample of a block is the block's index."""

    def __init__(self, on_block=lambda index: None):
        self.start_indices, self.decoded_indices, self.open_count = [], [], 0
        self.on_block = on_block

    def open_stream(self, start_index):
        self.start_indices.append(start_index)
        self.open_count += 1
        try:
            for index in range(start_index, 1000):
                self.on_block(index)
                self.decoded_indices.append(index)
                yield {"stem": np.full((1, BLOCK_BYTES // 4), index, np.float32)}
        finally:
            self.open_count -= 1


def read_blocks(cache, indices):
    for index in indices:
        assert cache.get_block(index)["stem"][0, 0] == index


def test_block_cache_interleaved_sequential_reads_decode_each_block_once():
    decoder = FakeDecoder()
    cache = BlockCache(decoder.open_stream, max_bytes=1, max_skip_count=2)
    indices = [start + step for step in range(20) for start in (0, 500)]
    read_blocks(cache, indices)
    assert (decoder.start_indices, decoder.decoded_indices) == ([0, 500], indices)


def test_block_cache_short_seek_advances_and_long_seek_reopens():
    decoder = FakeDecoder()
    read_blocks(BlockCache(decoder.open_stream, 10 * BLOCK_BYTES, 2), [0, 3, 1, 7])
    assert (decoder.start_indices, decoder.decoded_indices) == ([0, 7], [0, 1, 2, 3, 7])


def test_block_cache_when_full_evicts_least_recently_used():
    decoder = FakeDecoder()
    read_blocks(BlockCache(decoder.open_stream, 2 * BLOCK_BYTES, 0), [0, 1, 0, 2, 0, 1])
    assert decoder.decoded_indices == [0, 1, 2, 1]


def test_block_cache_random_reads_stay_within_limits_until_closed():
    decoder = FakeDecoder()
    cache = BlockCache(decoder.open_stream, 5 * BLOCK_BYTES, 3)
    for index in np.random.default_rng(0).integers(0, 20, 300):
        read_blocks(cache, [index])
        assert cache.byte_count <= 5 * BLOCK_BYTES and decoder.open_count <= MAX_STREAM_COUNT
    assert cache.byte_count == 5 * BLOCK_BYTES
    cache.close()
    assert (cache.byte_count, decoder.open_count) == (0, 0)
    with pytest.raises(ValueError, match="closed"):
        cache.get_block(0)


def test_block_cache_after_decoder_error_opens_new_stream():
    def fail_at_block_one(index):
        if index == 1:
            raise OSError("unreadable")

    cache = BlockCache(FakeDecoder(fail_at_block_one).open_stream, BLOCK_BYTES, 2)
    read_blocks(cache, [0])
    for _ in range(2):
        with pytest.raises(OSError, match="unreadable"):
            cache.get_block(1)
    read_blocks(cache, [2, 0])


def test_block_cache_hit_does_not_wait_for_decode_in_other_thread():
    is_decoding, may_finish = threading.Event(), threading.Event()

    def block_at_index_one(index):
        if index == 1:
            is_decoding.set()
            assert may_finish.wait(TIMEOUT_SECONDS)

    cache = BlockCache(FakeDecoder(block_at_index_one).open_stream, 2 * BLOCK_BYTES, 0)
    read_blocks(cache, [0])
    with ThreadPoolExecutor(1) as pool:
        future = pool.submit(read_blocks, cache, [1])
        assert is_decoding.wait(TIMEOUT_SECONDS)
        read_blocks(cache, [0])
        may_finish.set()
        future.result()
