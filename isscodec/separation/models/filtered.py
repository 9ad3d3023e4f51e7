"""A smooth time-varying filter, and the source model that applies one to a fixed spectrogram."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from isscodec.dsp.arrays import Float32Array
from isscodec.model.ntf import EPSILON

INITIAL_CURVE_DEVIATION = 0.5  # tuned: curves that start equal would stay equal


class TimeVaryingFilter:
    """In each frame, a weighted sum of a few EQ curves: `activations @ curves @ filterbank`."""

    def __init__(self, frame_count: int, filterbank: Float32Array, curve_count: int) -> None:
        """`filterbank` is (filters, bands). The initial response is about one."""
        deviation = INITIAL_CURVE_DEVIATION if curve_count > 1 else 0
        rng = np.random.default_rng(0)
        curves = rng.uniform(1 - deviation, 1 + deviation, (curve_count, len(filterbank)))
        self.filterbank, self.curves = filterbank, curves.astype(np.float32)
        self.activations = np.full((frame_count, curve_count), 1 / curve_count, np.float32)

    def compute_response(self) -> Float32Array:
        """Return (frames, bands)."""
        return self.activations @ (self.curves @ self.filterbank)

    def update_parameters(
        self, mix_ratio: Float32Array, filter_input: Float32Array, smoothing_frames: float = 0
    ) -> None:
        """Apply one multiplicative KL update to the model `filter_input * compute_response()`.

        `smoothing_frames` is the standard deviation of a Gaussian that smooths the update of the
        activations over time.
        """
        target_sums = (mix_ratio * filter_input) @ self.filterbank.T
        input_sums = filter_input @ self.filterbank.T
        numerator, denominator = target_sums @ self.curves.T, input_sums @ self.curves.T
        if smoothing_frames:
            numerator = gaussian_filter1d(numerator, smoothing_frames, axis=0)
            denominator = gaussian_filter1d(denominator, smoothing_frames, axis=0)
        old_activations = self.activations
        self.activations = old_activations * numerator / (denominator + EPSILON)
        curve_numerator = old_activations.T @ target_sums
        self.curves *= curve_numerator / (self.activations.T @ input_sums + EPSILON)


@dataclass
class FilteredModel:
    """A fixed spectrogram, `template` (frames, bands), whose EQ and gain over time are fitted."""

    template: Float32Array
    filter: TimeVaryingFilter
    smoothing_frames: float

    def compute_spectrogram(self) -> Float32Array:
        return self.filter.compute_response() * self.template

    def update_parameters(self, mix_ratio: Float32Array, fit_fraction: float) -> None:
        self.filter.update_parameters(mix_ratio, self.template, self.smoothing_frames)
