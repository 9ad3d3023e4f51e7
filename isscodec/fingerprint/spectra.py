"""The short-time spectra on which probes and band powers are measured.

A probe is one complex STFT coefficient of the mix, at a time and frequency where one stem is
dominant and a lossy codec's noise is low. docs/format-verification.md is the specification.
"""

from functools import cache
from typing import NamedTuple

import numpy as np
import scipy.fft

from isscodec.dsp.arrays import ComplexArray, Float32Array, Float64Array
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal
from isscodec.fingerprint.landmarks import compute_mid_side

# Part of the format.
PROBE_BINS = 3 + np.arange(128) + np.arange(128) ** 3 // 4096
BAND_EDGES = 2 ** np.arange(1, 11)  # in bins: nine octaves
BANDS_PER_STEREO_BAND = (4, 2, 2)  # the top octave, where codecs merge the channels, has none
MAX_SKIPPED_FRAMES = 64

BIN_COUNT = int(BAND_EDGES[-1])
FRAMES_PER_READ = 32  # tuned: fits the processor's cache
BINS_IN_600_HZ = 56  # derived: at 44.1 kHz
EPSILON = 1e-30

# The model of a lossy codec's noise, tuned on MP3, AAC, Opus and Vorbis at 96 kbit/s.
SPREADING_DB_PER_BARK = 10
NOISE_CORNER_BIN = 100  # the noise-to-signal ratio rises above this bin
BROADBAND_NOISE_RATIO = 1e-3
MAX_CODED_HZ = 3800  # above this, AAC may substitute noise for the waveform


class MixSpectra(NamedTuple):
    """Arrays with one row for each frame."""

    coefficients: ComplexArray
    """Of the mid channel, at `PROBE_BINS`."""
    noise_power: Float32Array
    """At `PROBE_BINS`: proportional to the noise that a lossy codec adds."""
    band_powers: Float32Array
    """(frames, 3, bands): mid power, side power and their cross power."""


def get_frame_length(sample_rate: int) -> int:
    """Return the least power of two above `sample_rate` / 16: 4096 at 44.1 and 48 kHz."""
    return 1 << (sample_rate // 16).bit_length()


def get_first_summed_frame(frame_count: int) -> int:
    """Return the first frame of the band powers: an input mix may lack the song's start."""
    return min(frame_count // 3, MAX_SKIPPED_FRAMES)


def split_frames(frame_count: int) -> list[tuple[int, int]]:
    return split_range(0, frame_count, FRAMES_PER_READ)


def sum_stereo_bands(band_powers: Float64Array) -> Float64Array:
    edges = np.cumsum([0, *BANDS_PER_STEREO_BAND])
    return np.add.reduceat(band_powers[..., : edges[-1]], edges[:-1], axis=-1)


@cache
def _build_window(frame_length: int) -> Float32Array:
    window = np.sin(np.pi * (np.arange(frame_length) + 0.5) / frame_length)
    return (window / window.sum()).astype(np.float32)


@cache
def _build_noise_matrix() -> Float32Array:
    """Return the (bins, probe bins) map from a power spectrum to the shape of a codec's noise."""
    bark = 6 * np.arcsinh(np.arange(BIN_COUNT) / BINS_IN_600_HZ)  # Schroeder's Bark scale
    distance = np.abs(bark[:, None] - bark[PROBE_BINS])
    spreading = 10 ** (-SPREADING_DB_PER_BARK / 10 * distance)
    spreading *= (1 + PROBE_BINS / NOISE_CORNER_BIN) / spreading.sum(0)
    return (spreading + BROADBAND_NOISE_RATIO / BIN_COUNT).astype(np.float32)


def _transform_frames(samples: Float32Array, frame_length: int) -> ComplexArray:
    """Return the first `BIN_COUNT` bins of each frame of `samples`, which is overwritten."""
    frames = samples.reshape(*samples.shape[:-1], -1, frame_length)
    frames -= frames.mean(-1, keepdims=True)  # some codecs remove a DC offset
    frames *= _build_window(frame_length)
    spectra = scipy.fft.rfft(frames)[..., :BIN_COUNT]
    if missing_count := BIN_COUNT - spectra.shape[-1]:
        spectra = np.pad(spectra, [(0, 0)] * (spectra.ndim - 1) + [(0, missing_count)])
    return spectra


def _read_mid_side(
    signal: Signal,
    frames: tuple[int, int],
    frame_length: int,
    is_antiphase: bool,
    row_count: int = 2,
) -> Float32Array:
    """Return the first `row_count` of the mid and side channels, by one matrix product."""
    matrix = compute_mid_side(np.eye(signal.channel_count, dtype=np.float32), is_antiphase)[
        :row_count
    ]
    return matrix @ signal.read(frames[0] * frame_length, frames[1] * frame_length)


def measure_coefficients(
    signal: Signal, frames: tuple[int, int], frame_length: int, is_antiphase: bool
) -> ComplexArray:
    """Return the mid channel's (frames, probe bins) coefficients in the range `frames`."""
    mid = _read_mid_side(signal, frames, frame_length, is_antiphase, row_count=1)[0]
    return _transform_frames(mid, frame_length)[:, PROBE_BINS]


def measure_mix_spectra(
    mix: Signal, frames: tuple[int, int], frame_length: int, is_antiphase: bool
) -> MixSpectra:
    mid, side = _transform_frames(
        _read_mid_side(mix, frames, frame_length, is_antiphase), frame_length
    )
    powers = np.stack([(a * b.conj()).real for a, b in ((mid, mid), (side, side), (mid, side))], 1)
    return MixSpectra(
        mid[:, PROBE_BINS],
        (powers[:, 0] + powers[:, 1]) @ _build_noise_matrix(),
        np.add.reduceat(powers, BAND_EDGES[:-1], axis=-1),
    )
