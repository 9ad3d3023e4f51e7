"""Mixes that are not the sum of their stems, made with none of the codec's own code."""

import numpy as np
import scipy.signal

RATE = 44100


def delay_signal(stem: np.ndarray, delay: int) -> np.ndarray:
    padded = np.pad(stem, ((0, 0), (abs(delay), abs(delay))))
    return padded[:, abs(delay) - delay :][:, : stem.shape[1]]


def apply_fader(stem: np.ndarray, *decibels: float) -> np.ndarray:
    """Through a fader that moves between these evenly spread settings."""
    positions = np.linspace(0, len(decibels) - 1, stem.shape[1])
    gains = 10 ** (np.interp(positions, range(len(decibels)), decibels) / 20)
    return (stem * gains).astype(np.float32)


def compute_compressor_gain(sidechain: np.ndarray) -> np.ndarray:
    power = np.square(sidechain).mean(0)
    level = scipy.signal.lfilter([1 / 800], [1, 1 / 800 - 1], power) / power.mean()
    return 2 / (1 + 3 * level) ** 0.4


def apply_butterworth(samples: np.ndarray, hertz: float, band_type: str, count: int = 1):
    section = scipy.signal.butter(2, hertz, band_type, fs=RATE, output="sos")
    return scipy.signal.sosfilt(np.vstack([section] * count), samples).astype(np.float32)


def apply_master_bus(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Each part as it sounds after a rumble filter, a treble lift and a compressor on the sum."""
    shaped = {
        name: scipy.signal.lfilter([1.3, -0.3], 1, apply_butterworth(part, 30, "highpass"))
        for name, part in parts.items()
    }
    gain = compute_compressor_gain(sum(shaped.values()))
    return {name: (part * gain).astype(np.float32) for name, part in shaped.items()}


def apply_multiband_compressor(parts: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
    """Two bands, split by a Linkwitz-Riley crossover, whose sum is an all-pass."""
    stacked = np.stack(list(parts.values()))
    bands = [apply_butterworth(stacked, 250, band_type, 2) for band_type in ("low", "high")]
    compressed = sum(band * compute_compressor_gain(band.sum(0)) for band in bands)
    return dict(zip(parts, compressed.astype(np.float32), strict=True))


def add_reverb(stem: np.ndarray, wet_db: float, seed: int = 0) -> np.ndarray:
    decay = np.exp(-np.arange(RATE // 4) / 1500) * (np.arange(RATE // 4) > 600)
    response = np.random.default_rng(seed).standard_normal((2, RATE // 4)) * decay
    wet = scipy.signal.fftconvolve(stem.mean(0)[None], response, axes=1)[:, : stem.shape[1]]
    return (stem + wet * 10 ** (wet_db / 20) * stem.std() / wet.std()).astype(np.float32)
