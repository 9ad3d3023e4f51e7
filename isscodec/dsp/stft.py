"""The short-time Fourier transform of a signal that is read by range."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import scipy.fft
from numpy.lib.stride_tricks import sliding_window_view

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.signal import Signal

DEFAULT_OVERLAP = 4
BLOCK_SAMPLES = 1 << 17  # tuned: the spectra of one block of frames fit the processor's cache


@dataclass(frozen=True)
class Stft:
    """A transform whose frame `n` is centred on sample `n * hop`."""

    window_length: int
    overlap: int = DEFAULT_OVERLAP
    """The window length over the hop: 4 with a Hann window, or 2 with a sine window."""

    @classmethod
    def from_duration(cls, seconds: float, sample_rate: int) -> "Stft":
        """Return the transform with the shortest fast FFT length of at least `seconds`."""
        hop = max(round(seconds * sample_rate / DEFAULT_OVERLAP), 1)
        return cls(DEFAULT_OVERLAP * scipy.fft.next_fast_len(hop, real=True))

    @property
    def hop(self) -> int:
        return self.window_length // self.overlap

    @property
    def bin_count(self) -> int:
        return self.window_length // 2 + 1

    @cached_property
    def window(self) -> Float32Array:
        return (np.hanning(self.window_length + 1)[:-1] ** (self.overlap / 4)).astype(np.float32)

    def count_frames(self, length: int) -> int:
        return length // self.hop + 1

    def split_frames(self, length: int) -> Iterator[range]:
        """Yield the frame indices of a signal of `length`, in blocks of about `BLOCK_SAMPLES`."""
        frame_count, step = self.count_frames(length), max(BLOCK_SAMPLES // self.hop, 1)
        starts = range(0, frame_count, step)
        return (range(start, min(start + step, frame_count)) for start in starts)

    def analyse(self, signal: Signal, frames: range) -> ComplexArray:
        """Return the (channels, frames, bins) spectra. `frames` may lie outside the signal."""
        radius = self.window_length // 2
        samples = signal.read(frames[0] * self.hop - radius, frames[-1] * self.hop + radius)
        return self.transform(samples)

    def transform(self, samples: Float32Array) -> ComplexArray:
        """Return the (..., frames, bins) spectra of the complete windows in (..., samples)."""
        windows = sliding_window_view(samples, self.window_length, axis=-1)[..., :: self.hop, :]
        return scipy.fft.rfft(windows * self.window)

    def synthesise(
        self, get_spectra: Callable[[range], ComplexArray], start: int, stop: int
    ) -> Float32Array:
        """Return the samples (..., stop - start) by weighted overlap-add.

        `get_spectra` is called once, for the (..., frames, bins) that overlap `start..stop`.
        """
        start_hop, stop_hop = start // self.hop, -(-stop // self.hop)
        hop_count = stop_hop - start_hop
        frames = range(start_hop - self.overlap // 2 + 1, stop_hop + self.overlap // 2)
        synthesis_window = self.window * np.float32(self.hop / np.sum(self.window**2))
        windows = scipy.fft.irfft(get_spectra(frames), self.window_length) * synthesis_window
        parts = windows.reshape(*windows.shape[:-1], self.overlap, self.hop)
        hops = np.zeros((*windows.shape[:-2], hop_count, self.hop), np.float32)
        for shift in range(self.overlap):
            hops += parts[..., shift : shift + hop_count, self.overlap - 1 - shift, :]
        offset = start - start_hop * self.hop
        return hops.reshape(*hops.shape[:-2], -1)[..., offset : offset + stop - start]
