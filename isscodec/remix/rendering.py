"""Rendering a remix as the input mix plus a difference signal, on the input mix's timeline."""

from collections.abc import Iterator, Mapping

import numpy as np

from isscodec.decoder.song import decode_song
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import BlockStreamBuffer, LazySignal, split_range, sum_signals
from isscodec.dsp.limiter import get_limiter_margin, limit_peaks
from isscodec.dsp.signal import Signal
from isscodec.dsp.views import SignalSlice
from isscodec.fingerprint.alignment import MixAlignment

BLOCK_LENGTH = 2**16  # samples; tuned
MARGIN_SECONDS = 0.2  # derived: exceeds the context of the resampler plus that of the limiter
HISTORY_SECONDS = 3  # derived: at coprime sample rates, the resampler's reads overlap by up to 2 s


def _decode_difference(
    alignment: MixAlignment,
    matrices: Mapping[str, Float32Array],
    start: int,
    stop: int,
    threads: int | None,
) -> Signal:
    """Return the remix minus the mix, on the song's timeline and zero outside `start..stop`.

    The stems are decoded as the signal is read, so one thread must read it in ascending order.
    """
    side_info = alignment.side_info
    stem_blocks = decode_song(
        side_info,
        alignment.aligned_mix,
        start=start,
        stop=stop,
        as_mixed=True,
        names=matrices,
        threads=threads,
    )
    differences = (sum(matrices[name] @ block[name] for name in matrices) for block in stem_blocks)
    buffer = BlockStreamBuffer(([np.array([difference])] for difference in differences), 0)

    def read_range(range_start: int, range_stop: int) -> Float32Array:
        buffer.discard_before(range_start - HISTORY_SECONDS * side_info.sample_rate)
        return buffer.read(0, 0, range_start, range_stop)

    difference = LazySignal(side_info.channel_count, stop - start, read_range)
    return SignalSlice(difference, -start, side_info.length)


class RemixRenderer:
    """Renders samples `start..stop` of the input mix with its stems changed.

    `matrices` is the result of `RemixSettings.build_difference_matrices`.
    """

    def __init__(
        self,
        alignment: MixAlignment,
        matrices: Mapping[str, Float32Array],
        start: int,
        stop: int,
        threads: int | None = None,
    ) -> None:
        side_info, sample_rate = alignment.side_info, alignment.input_sample_rate
        song_start, song_stop = (
            round((index / sample_rate + margin) * side_info.sample_rate) - alignment.offset
            for index, margin in ((start, -MARGIN_SECONDS), (stop, MARGIN_SECONDS))
        )
        song_start, song_stop = max(song_start, 0), min(song_stop, side_info.length)
        self._signal = alignment.input_mix
        if matrices and song_start < song_stop:
            difference = _decode_difference(alignment, matrices, song_start, song_stop, threads)
            self._signal = sum_signals([alignment.input_mix, alignment.map_to_input(difference)])
        self._ranges = split_range(start, stop, BLOCK_LENGTH)
        self._margin = get_limiter_margin(sample_rate)
        self.max_sample = self.min_sample = 0.0
        """The extreme sample values rendered so far, before limiting."""

    def render_blocks(self, ceiling: float | None = None) -> Iterator[Float32Array]:
        """Yield consecutive (channels, samples) blocks. It can be called only once.

        With a `ceiling`, a limiter keeps the samples within `-1..ceiling`.
        """
        for start, stop in self._ranges:
            padded_block = self._signal.read(start - self._margin, stop + self._margin)
            block = padded_block[:, self._margin : -self._margin]
            self.max_sample = max(self.max_sample, float(block.max()))
            self.min_sample = min(self.min_sample, float(block.min()))
            yield limit_peaks(padded_block, self._margin, ceiling) if ceiling else block
