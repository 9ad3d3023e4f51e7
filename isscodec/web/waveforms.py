"""Peak envelopes of a song's mix and stems, computed one page of bins at a time."""

import math

import numpy as np
from numpy.typing import NDArray

from isscodec import StemReader

MAX_BIN_COUNT = 2048  # chosen: about one bin for each pixel of a wide window
PAGE_LENGTH = 2**18  # samples; tuned: a page takes a fraction of a second
READ_LENGTH = 2**16  # samples; bounds the memory when one bin is longer than a page


class WaveformLayout:
    """The division of `length` samples into bins, and of the bins into pages."""

    def __init__(self, length: int) -> None:
        self.bin_length = math.ceil(length / MAX_BIN_COUNT)
        self.bin_count = math.ceil(length / self.bin_length)
        self.bins_per_page = max(1, PAGE_LENGTH // self.bin_length)
        self.page_count = math.ceil(self.bin_count / self.bins_per_page)


def compute_peaks(reader: StemReader, page_index: int) -> NDArray[np.float32]:
    """Return one page's (1 + stems, bins) peak magnitudes. Row 0 is the mix."""
    layout = WaveformLayout(reader.length)
    page_length = layout.bins_per_page * layout.bin_length
    page_start = page_index * page_length
    page_stop = min(page_start + page_length, reader.length)
    bin_count = math.ceil((page_stop - page_start) / layout.bin_length)
    peaks = np.zeros((1 + len(reader.stems), bin_count), np.float32)
    for start in range(page_start, page_stop, READ_LENGTH):
        stop = min(start + READ_LENGTH, page_stop)
        first_bin, offset = divmod(start - page_start, layout.bin_length)
        boundaries = np.arange(-offset, stop - start, layout.bin_length).clip(0)
        signals = [reader.read_mix(start, stop), *reader.read(start, stop).values()]
        for row, samples in zip(peaks[:, first_bin:], signals, strict=True):
            block_peaks = np.maximum.reduceat(np.abs(samples), boundaries, axis=1).max(axis=0)
            row[: len(boundaries)] = np.maximum(row[: len(boundaries)], block_peaks)
    return peaks
