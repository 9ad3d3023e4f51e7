"""A look-ahead peak limiter whose gain is exactly 1 away from peaks over full scale."""

import numpy as np

from isscodec.dsp.arrays import Float32Array

# Derived: half a period at 20 Hz, so that the gain does not follow a bass waveform.
LOOKAHEAD_SECONDS = 0.025


def get_limiter_margin(sample_rate: int) -> int:
    """Return the samples of context that `limit_peaks` needs at each end of a block."""
    return 2 * round(LOOKAHEAD_SECONDS * sample_rate)


def limit_peaks(block: Float32Array, margin: int, ceiling: float) -> Float32Array:
    """Return the (channels, samples) `block` limited to -1..`ceiling`, without its margins.

    `block` has `margin` samples of context at each end. All channels get the same gain.
    """
    samples = block[:, margin:-margin]
    peak_ratios = np.maximum(block.max(0) / ceiling, -block.min(0))
    if peak_ratios.max() <= 1:
        return samples
    # A moving average of the running maximum is at least the gain reduction that a sample needs.
    held_reduction = _compute_running_max(1 - 1 / np.maximum(peak_ratios, 1), margin + 1)
    cumulative = np.concatenate([[0], np.cumsum(held_reduction, dtype=np.float64)])
    gain_reduction = (cumulative[margin + 1 :] - cumulative[: -margin - 1]) / (margin + 1)
    return np.clip(samples * (1 - gain_reduction), -1, ceiling).astype(np.float32)


def _compute_running_max(values: Float32Array, window_length: int) -> Float32Array:
    """Return the maximum of each complete window, in log2(`window_length`) passes."""
    current_length = 1
    while current_length < window_length:
        shift = min(current_length, window_length - current_length)
        values = np.maximum(values[:-shift], values[shift:])
        current_length += shift
    return values
