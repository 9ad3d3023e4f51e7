"""The time-frequency representation of source models: STFT frames by narrow bands."""

from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import ComplexArray, Float32Array, Float64Array
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.runtime.parallel import map_in_order

MAGNITUDE_EXPONENT = 1.2  # tuned: a spectrogram holds magnitudes raised to this power
BAND_WIDTH_CENTS = 12.0  # tuned: narrow enough to resolve the partials of a chord
WIDENING_START_HZ = 6000.0  # tuned: above this, the width in cents grows as frequency squared
MAX_BAND_WIDTH_CENTS = 400  # tuned
FILTERBANK_CORNER_HZ = 300  # tuned: triangular filters are spaced linearly below, and log above
MIN_FILTER_WEIGHT = 1e-6  # avoids division by zero for a filter that covers no band


@dataclass(frozen=True)
class BandedStft:
    """An STFT whose bins are summed into bands: single bins at low frequencies, wider above."""

    stft: Stft
    sample_rate: int

    @classmethod
    def from_duration(cls, window_seconds: float, sample_rate: int) -> "BandedStft":
        return cls(Stft.from_duration(window_seconds, sample_rate), sample_rate)

    @property
    def bin_width_hz(self) -> float:
        return self.sample_rate / self.stft.window_length

    @property
    def hop_seconds(self) -> float:
        return self.stft.hop / self.sample_rate

    @cached_property
    def band_edges(self) -> NDArray[np.intp]:
        """The first bin of each band, followed by the bin count."""
        edges = [0]
        while edges[-1] < self.stft.bin_count:
            widening = max(1.0, edges[-1] * self.bin_width_hz / WIDENING_START_HZ) ** 2
            cents = min(BAND_WIDTH_CENTS * widening, MAX_BAND_WIDTH_CENTS)
            width = round(edges[-1] * (2 ** (cents / 1200) - 1))
            edges.append(min(edges[-1] + max(width, 1), self.stft.bin_count))
        return np.array(edges)

    @cached_property
    def band_widths(self) -> Float32Array:
        """In bins."""
        return np.diff(self.band_edges).astype(np.float32)

    @cached_property
    def band_centres_hz(self) -> Float64Array:
        return (self.band_edges[:-1] + self.band_edges[1:] - 1) / 2 * self.bin_width_hz

    @cached_property
    def band_index_by_bin(self) -> NDArray[np.intp]:
        return np.repeat(np.arange(self.band_count), np.diff(self.band_edges))

    @property
    def band_count(self) -> int:
        return len(self.band_edges) - 1

    def compute_frame_times(self, length: int) -> Float64Array:
        """Return the centre, in seconds, of each frame of a signal of `length` samples."""
        return np.arange(self.stft.count_frames(length), dtype=np.float64) * self.hop_seconds

    def sum_bands(self, bin_values: Float32Array) -> Float32Array:
        """Reduce (..., bins) to (..., bands)."""
        return np.add.reduceat(bin_values, self.band_edges[:-1], axis=-1)

    def compute_spectrogram(
        self, signal: Signal, threads: int | None = None, frequency_ratio: float = 1
    ) -> Float32Array:
        """Return (frames, bands) of `magnitude ** MAGNITUDE_EXPONENT`, over all channels.

        All frequencies are multiplied by `frequency_ratio`, which transposes the signal.
        """

        def compute_block(frames: range) -> Float32Array:
            power = compute_power(self.stft.analyse(signal, frames)).sum(axis=0)
            bin_values = power ** np.float32(MAGNITUDE_EXPONENT / 2)
            if frequency_ratio != 1:
                positions = np.arange(self.stft.bin_count) / frequency_ratio
                bin_values = interpolate_rows(bin_values.T, positions).T
            return self.sum_bands(bin_values)

        frame_ranges = self.stft.split_frames(signal.length)
        return np.concatenate(list(map_in_order(compute_block, frame_ranges, threads)))

    def build_triangular_filterbank(self, spacing_octaves: float) -> Float32Array:
        """Return (filters, bands): overlapping triangles that sum to one in each band."""
        positions = np.log2(1 + self.band_centres_hz / FILTERBANK_CORNER_HZ) / spacing_octaves
        centres = np.arange(np.ceil(positions[-1]) + 1)
        return np.maximum(1 - np.abs(positions - centres[:, None]), 0).astype(np.float32)

    def compute_envelope(self, spectrogram: Float32Array, spacing_octaves: float) -> Float32Array:
        """Return `spectrogram` (..., bands) without detail finer than `spacing_octaves`."""
        filterbank = self.build_triangular_filterbank(spacing_octaves)
        filter_weights = np.maximum(filterbank @ self.band_widths, MIN_FILTER_WEIGHT)
        density = spectrogram @ filterbank.T / filter_weights
        return density @ (filterbank * self.band_widths)


def compute_power(spectra: ComplexArray) -> Float32Array:
    return cast(Float32Array, spectra.real**2 + spectra.imag**2)  # spectra are complex64


def interpolate_rows(rows: Float32Array, positions: Float64Array) -> Float32Array:
    """Interpolate `rows` linearly at fractional indices. Rows beyond either end are zero."""
    padded = np.pad(rows, ((1, 2), (0, 0)))
    padded_positions = np.clip(positions + 1, 0, len(rows) + 1)
    indices = padded_positions.astype(np.intp)
    fractions = (padded_positions - indices).astype(np.float32)[:, None]
    return padded[indices] * (1 - fractions) + padded[indices + 1] * fractions
