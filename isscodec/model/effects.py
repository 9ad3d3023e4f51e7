"""The processors of the studio model. The encoder applies them and the decoder inverts them.

All but the saturation work on mid/side signals: see `build_mid_side_matrix`.
"""

from collections.abc import Callable
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import scipy.fft
from numpy.typing import NDArray

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.fir import FirFilter
from isscodec.dsp.lazy import LazySignal
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.model.curves import compute_knot_positions, get_filter_length

# These are part of the format.
RESPONSE_KNOT_COUNT = 64
SHELF_HZ = (100, 200, 500, 1600, 3200, 6400)
LOW_SHELF_COUNT = 3
SATURATION_KNOT_COUNT = 17
MAX_REVERB_LENGTH = 2**17
REVERB_BLOCK_COUNT = 256
MIN_INVERTED_GAIN = 1 / 8  # inverting a lower gain would raise the coding noise by over 18 dB
MIN_INVERTED_BASS_GAIN = 1 / 2
BASS_CORNER_HZ = 200
MIN_INVERTED_REVERB_GAIN = 1 / 4  # narrow notches have long inverses, which must be truncated


def build_mid_side_matrix(channel_count: int) -> Float32Array:
    """Turns the first two channels into mid and side. It is its own inverse."""
    matrix = np.eye(channel_count, dtype=np.float32)
    if channel_count > 1:
        matrix[:2, :2] = np.array([[1, 1], [1, -1]]) * 0.5**0.5
    return matrix


@lru_cache(maxsize=4)
def build_spline_basis(fft_size: int, sample_rate: int) -> Float32Array:
    """(bins, knots): cubic B-splines on the equaliser's warped frequency axis. Rows sum to 1."""
    positions = 1 + compute_knot_positions(fft_size, sample_rate, RESPONSE_KNOT_COUNT - 2)
    distance = np.abs(positions[:, None] - np.arange(RESPONSE_KNOT_COUNT))
    outer, inner = np.maximum(2 - distance, 0), np.maximum(1 - distance, 0)
    return ((outer**3 - 4 * inner**3) / 6).astype(np.float32)


def combine_responses(common: ComplexArray, side: ComplexArray, channel_count: int) -> ComplexArray:
    """(channels, ...): `common` in each channel, times `side` in the side channel."""
    return np.stack([common * side if index == 1 else common for index in range(channel_count)])


def compute_response(
    stem_knots: ComplexArray, bus_knots: ComplexArray, channel_count: int, sample_rate: int
) -> ComplexArray:
    """(channels, bins) of one stem. `bus_knots` holds the common response and the side's."""
    basis = build_spline_basis(get_filter_length(sample_rate), sample_rate)
    knots = np.vstack([stem_knots, bus_knots]).astype(np.complex64)
    stem, common, side = knots.real @ basis.T + 1j * (knots.imag @ basis.T)
    return combine_responses(stem * common, side, channel_count)


def _invert_response(
    response: ComplexArray, min_gain: float | NDArray[np.floating]
) -> ComplexArray:
    """The reciprocal, which falls to 0 with a response that is under `min_gain`."""
    magnitude = np.maximum(np.abs(response), min_gain)
    return response.conj() / magnitude / magnitude


def design_equaliser(response: ComplexArray) -> FirFilter:
    return FirFilter.from_response(response, response.shape[-1] - 1)


def compute_min_inverted_gain(frequencies_hz: NDArray[np.floating]) -> NDArray[np.floating]:
    """Higher in the bass, where short blocks spread coding noise below a high-pass filter."""
    low_gain = MIN_INVERTED_BASS_GAIN / (1 + np.square(frequencies_hz / BASS_CORNER_HZ))
    return np.maximum(low_gain, MIN_INVERTED_GAIN).astype(np.float32)


def design_inverse_equaliser(response: ComplexArray, sample_rate: int) -> FirFilter:
    frequencies_hz = np.linspace(0, sample_rate / 2, response.shape[-1])
    return design_equaliser(_invert_response(response, compute_min_inverted_gain(frequencies_hz)))


def get_dynamics_stft(sample_rate: int) -> Stft:
    """Windows of 23 ms at 44.1 kHz. Stem and shelf gains have one knot a frame."""
    return Stft(get_filter_length(sample_rate) // 16, overlap=2)


def compute_shelf_shapes(frequencies_hz: NDArray[np.floating]) -> Float32Array:
    """(shelves, frequencies): the magnitudes of fourth-order Linkwitz-Riley crossovers."""
    shapes = 1 / (1 + (frequencies_hz / np.array(SHELF_HZ)[:, None]) ** 4)
    shapes[LOW_SHELF_COUNT:] = 1 - shapes[LOW_SHELF_COUNT:]
    return shapes.astype(np.float32)


def apply_shelves(
    signal: Signal, read_log_gains: Callable[[range], Float32Array], sample_rate: int
) -> Signal:
    """Multiband gain. `read_log_gains` gives (frames, shelves) in nepers."""
    stft = get_dynamics_stft(sample_rate)
    shapes = compute_shelf_shapes(scipy.fft.rfftfreq(stft.window_length, 1 / sample_rate))

    def compute_spectra(frames: range) -> ComplexArray:
        spectra = stft.analyse(signal, frames)
        spectra *= np.exp(read_log_gains(frames) @ shapes)
        return spectra

    def compute_block(start: int, stop: int) -> Float32Array:
        return stft.synthesise(compute_spectra, start, stop)

    return LazySignal(signal.channel_count, signal.length, compute_block)


def get_reverb_length(sample_rate: int) -> int:
    """The taps of an effect return: 1.5 s at 44.1 kHz."""
    return min(4 * get_filter_length(sample_rate), MAX_REVERB_LENGTH)


def design_dereverberator(wet_taps: Float32Array) -> FirFilter:
    """The inverse of identity plus `wet_taps` (outputs, inputs, taps), for 1 or 2 channels."""
    tap_count, identity = wet_taps.shape[-1], np.eye(len(wet_taps), dtype=np.float32)
    response = scipy.fft.rfft(wet_taps, 4 * tap_count) + identity[..., None]
    if len(response) == 1:
        adjugate, determinant = np.ones_like(response), response[0, 0]
    else:
        (a, b), (c, d) = response
        adjugate, determinant = np.array([[d, -b], [-c, a]]), a * d - b * c
    adjugate *= _invert_response(determinant, MIN_INVERTED_REVERB_GAIN)
    lookahead = tap_count // 2
    taps = FirFilter.from_response(adjugate, lookahead).taps
    return FirFilter(taps[..., : 2 * tap_count], lookahead)


def apply_to_front_pair(fir: FirFilter, signal: Signal) -> Signal:
    """Filter the first two channels, and pass any others."""

    def compute_block(start: int, stop: int) -> Float32Array:
        block = signal.read(start - fir.history, stop + fir.lookahead)
        inner = block[2:, fir.history : block.shape[1] - fir.lookahead]
        return np.concatenate([fir.convolve(block[:2]), inner])

    return LazySignal(signal.channel_count, signal.length, compute_block)


class Declipper(NamedTuple):
    """Undoes saturation with a gain that depends on the magnitude of each sample of the mix."""

    peak: float
    gains: Float32Array
    """At evenly spaced magnitudes from 0 to `peak`."""

    def compute_gain(self, mix_block: Float32Array) -> Float32Array:
        positions = np.abs(mix_block) * np.float32((len(self.gains) - 1) / self.peak)
        indices = np.minimum(positions, len(self.gains) - 1).astype(np.int32)
        slopes = np.diff(self.gains, append=self.gains[-1:])
        return self.gains[indices] + slopes[indices] * (positions - indices.astype(np.float32))
