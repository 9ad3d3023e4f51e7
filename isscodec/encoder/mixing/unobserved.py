"""The unobserved component: what a decoder cannot restore of a stem from its image."""

import numpy as np
from scipy.ndimage import maximum_filter, uniform_filter

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.lazy import LazySignal, sum_signals
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.dsp.views import SignalSlice
from isscodec.model.curves import get_filter_length

SMOOTHING_SIZE = (3, 5)  # tuned: frames and bins
MAX_RESTORED_FRACTION = 0.01  # tuned


def shift_circularly(stem: Signal, delay: int, length: int) -> Signal:
    """The stem on the mix's timeline. What lies outside the song wraps around to its other end."""
    delay %= length
    return sum_signals(
        [SignalSlice(stem, -delay, length), SignalSlice(stem, length - delay, length)]
    )


def build_unobserved_component(
    stem: Signal, restored: Signal, sample_rate: int, min_power: float, min_ratio: float
) -> Signal:
    """`stem - restored`, gated to where it is well above the coding noise.

    That is above `min_power` and above `min_ratio` times the stem's local power. Ungated, a
    perceptual tuning would code even a negligible component relative to its own level.
    """
    stft = Stft(get_filter_length(sample_rate) // 8, overlap=2)

    def smooth_power(spectra: ComplexArray) -> Float32Array:
        return uniform_filter(np.square(np.abs(spectra)).mean(0), SMOOTHING_SIZE) / stft.hop

    def compute_block(start: int, stop: int) -> Float32Array:
        first, last = start // stft.hop - 3, -(-stop // stft.hop) + 3
        span = (first - 1) * stft.hop, (last + 1) * stft.hop
        samples = stem.read(*span)
        error = samples - restored.read(*span)
        spectra = stft.transform(error)
        power = smooth_power(spectra)
        is_open = power > min_power
        if min_ratio and is_open.any():
            is_open &= power > min_ratio * smooth_power(stft.transform(samples))
        if not is_open.any():
            return np.zeros((stem.channel_count, stop - start), np.float32)
        # In a frame of which the image shows nothing, the component is the whole stem.
        restored_power = smooth_power(stft.transform(samples - error))
        is_open[restored_power.sum(1) <= MAX_RESTORED_FRACTION * power.sum(1)] = True
        spectra *= maximum_filter(is_open, 3)
        return stft.synthesise(lambda f: spectra[:, f.start - first : f.stop - first], start, stop)

    return LazySignal(stem.channel_count, stem.length, compute_block)
