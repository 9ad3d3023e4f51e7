"""The protocol of a source model."""

from typing import Protocol

from isscodec.dsp.arrays import Float32Array


class SourceModel(Protocol):
    """One additive term of the mix's spectrogram, with parameters to fit.

    Methods copy models with `copy.deepcopy`.
    """

    def compute_spectrogram(self) -> Float32Array:
        """Return a new (frames, bands) array, which the caller may modify."""

    def update_parameters(self, mix_ratio: Float32Array, fit_fraction: float) -> None:
        """Lower the KL divergence from `mix_ratio * compute_spectrogram()` by one update.

        `mix_ratio` (frames, bands) is the mix's spectrogram over the sum of all models.
        `fit_fraction` is the fraction of the fit's iterations that is complete.
        """


NamedModel = tuple[str, SourceModel]
"""A source's name and a model of it. A source with several models is their sum."""
