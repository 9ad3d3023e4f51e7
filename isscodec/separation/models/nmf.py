"""An unconstrained NMF source model."""

from dataclasses import dataclass

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.model.ntf import update_activations, update_bases
from isscodec.separation.analysis import MixAnalysis

KULLBACK_LEIBLER_BETA = 1
# Tuned: the distributions of the random initial factors, both with a mean of one.
BASIS_GAMMA_SHAPE_AND_SCALE = 2, 0.5
ACTIVATION_FACTOR_RANGE = 0.5, 1.5


@dataclass
class NmfModel:
    """`activations @ bases`. It can fit any spectrum in the frames with non-zero activations."""

    activations: Float32Array
    """(frames, components)."""
    bases: Float32Array
    """(components, bands)."""

    @classmethod
    def initialise_randomly(
        cls, analysis: MixAnalysis, mean_activations: Float32Array, rng: np.random.Generator
    ) -> "NmfModel":
        """With `mean_activations` of one, the expected model is the mix's mean spectrum."""
        frame_count, component_count = mean_activations.shape
        mean_basis = analysis.spectrogram.mean(axis=0) / component_count
        basis_factors = rng.gamma(*BASIS_GAMMA_SHAPE_AND_SCALE, (component_count, len(mean_basis)))
        activation_factors = rng.uniform(*ACTIVATION_FACTOR_RANGE, (frame_count, component_count))
        activations, bases = mean_activations * activation_factors, basis_factors * mean_basis
        return cls(activations.astype(np.float32), bases.astype(np.float32))

    def compute_spectrogram(self) -> Float32Array:
        return self.activations @ self.bases

    def update_parameters(self, mix_ratio: Float32Array, fit_fraction: float) -> None:
        target, beta = mix_ratio * self.compute_spectrogram(), KULLBACK_LEIBLER_BETA
        self.activations = update_activations(target, self.activations, self.bases, beta)
        self.bases = update_bases(target, self.activations, self.bases, beta)
