"""A model of a pitched instrument: harmonic templates, each active only around its notes."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float32Array
from isscodec.model.ntf import EPSILON
from isscodec.separation.banded_stft import MAGNITUDE_EXPONENT, BandedStft

A4_PITCH, A4_HZ = 69, 440
# Derived: the Hann window's main lobe, as offsets from the bin below a partial.
MAIN_LOBE_OFFSETS = np.arange(-2, 4)

# All tuned.
HARMONIC_COUNT = 60
DETUNINGS_SEMITONES = np.linspace(-0.6, 0.6, 13)  # templates per pitch, for intonation and vibrato
DETUNING_STD_SEMITONES = 0.25  # of their initial activations
TIED_AMPLITUDES_FRACTION = 0.2  # of the iterations, in which all pitches share their amplitudes


def convert_pitch_to_hz(pitch: NDArray[np.floating]) -> NDArray[np.floating]:
    """`pitch` is a fractional MIDI note number."""
    return A4_HZ * 2 ** ((pitch - A4_PITCH) / 12)


def build_default_amplitudes() -> Float32Array:
    """Return the amplitude 1 / k for harmonic k."""
    return np.reciprocal(np.arange(1, HARMONIC_COUNT + 1, dtype=np.float32))


class HarmonicTemplates:
    """A sparse linear map from the amplitudes of the harmonics to one spectrum per MIDI pitch."""

    def __init__(self, transform: BandedStft, pitches: NDArray[np.floating]) -> None:
        bin_count, band_count = transform.stft.bin_count, transform.band_count
        harmonic_numbers = np.arange(1, HARMONIC_COUNT + 1)[:, None]
        partials_hz = convert_pitch_to_hz(pitches)[:, None, None] * harmonic_numbers
        partial_bins = partials_hz / transform.bin_width_hz
        bins = np.minimum(partial_bins, bin_count).astype(np.intp) + MAIN_LOBE_OFFSETS
        offsets = bins - partial_bins
        hann_response = np.sinc(offsets) + (np.sinc(offsets - 1) + np.sinc(offsets + 1)) / 2
        is_in_range = (bins >= 0) & (bins < bin_count)
        self.lobe_values = np.where(is_in_range, np.abs(hann_response) ** MAGNITUDE_EXPONENT, 0)
        """(pitches, harmonics, main lobe bins)."""
        self._shape = len(pitches), band_count
        bands = transform.band_index_by_bin[np.where(is_in_range, bins, 0)]
        self._flat_indices = bands + band_count * np.arange(len(pitches))[:, None, None]

    def compute_spectra(self, harmonic_amplitudes: Float32Array) -> Float32Array:
        """Return (pitches, bands) for `harmonic_amplitudes` (harmonics,)."""
        values = self.lobe_values * harmonic_amplitudes[:, None]
        element_count = self._shape[0] * self._shape[1]
        spectra = np.bincount(self._flat_indices.ravel(), values.ravel(), element_count)
        return spectra.reshape(self._shape).astype(np.float32)

    def apply_adjoint(self, spectra: Float32Array) -> Float32Array:
        """Return (harmonics,) for `spectra` (pitches, bands): the adjoint of `compute_spectra`."""
        products = spectra.ravel()[self._flat_indices] * self.lobe_values
        return products.sum(axis=(0, 2)).astype(np.float32)


@dataclass
class _PitchComponent:
    """All of a part's notes of one pitch."""

    active_frames: NDArray[np.intp]
    activations: Float32Array
    """(active frames, detunings)."""
    templates: HarmonicTemplates
    harmonic_amplitudes: Float32Array

    def compute_spectra(self) -> Float32Array:
        return self.templates.compute_spectra(self.harmonic_amplitudes)


class HarmonicModel:
    """One instrument. Its harmonic amplitudes are fitted for all pitches, and then for each."""

    def __init__(
        self,
        transform: BandedStft,
        frame_count: int,
        activations_by_pitch: dict[float, Float32Array],
    ) -> None:
        """`activations_by_pitch` holds initial values (frames,). Zeros stay zero."""
        self._shape = frame_count, transform.band_count
        deviations = DETUNINGS_SEMITONES / DETUNING_STD_SEMITONES
        detuning_weights = np.exp(-0.5 * deviations**2).astype(np.float32)
        self._components = []
        for pitch, activations in activations_by_pitch.items():
            active_frames = np.flatnonzero(activations)
            component = _PitchComponent(
                active_frames,
                np.outer(activations[active_frames], detuning_weights),
                HarmonicTemplates(transform, pitch + DETUNINGS_SEMITONES),
                build_default_amplitudes(),
            )
            self._components.append(component)

    def compute_spectrogram(self) -> Float32Array:
        total = np.zeros(self._shape, np.float32)
        for component in self._components:
            total[component.active_frames] += component.activations @ component.compute_spectra()
        return total

    def update_parameters(self, mix_ratio: Float32Array, fit_fraction: float) -> None:
        numerators, denominators = np.zeros((2, len(self._components), HARMONIC_COUNT), np.float32)
        for index, component in enumerate(self._components):
            templates, spectra = component.templates, component.compute_spectra()
            active_ratio = mix_ratio[component.active_frames]
            numerators[index] = templates.apply_adjoint(component.activations.T @ active_ratio)
            component.activations *= active_ratio @ spectra.T / (spectra.sum(axis=1) + EPSILON)
            lobe_sums = templates.lobe_values.sum(axis=2)
            denominators[index] = component.activations.sum(axis=0) @ lobe_sums
        if fit_fraction < TIED_AMPLITUDES_FRACTION:
            numerators[:], denominators[:] = numerators.sum(axis=0), denominators.sum(axis=0)
        multipliers = numerators / (denominators + EPSILON)
        for component, multiplier in zip(self._components, multipliers, strict=True):
            component.harmonic_amplitudes *= multiplier
