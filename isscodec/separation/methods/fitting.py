"""Fits source models to the mix jointly, and converts them to soft masks. Methods share this."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Progress
from isscodec.model.ntf import EPSILON
from isscodec.separation.analysis import REST, MixAnalysis
from isscodec.separation.banded_stft import MAGNITUDE_EXPONENT
from isscodec.separation.methods.label_weights import LabelWeights
from isscodec.separation.models.base import NamedModel
from isscodec.separation.models.nmf import NmfModel

# All tuned.
MODEL_FLOOR_RATIO, MODEL_FLOOR = 1e-3, 1e-9  # relative to the mix's mean spectrum, and absolute
REGION_UPDATE_INTERVAL = 3  # iterations
RUMBLE_CUTOFF_HZ = 50
UNEXPLAINED_MARGIN = 2  # the mix is unexplained where it exceeds this multiple of the models' sum
INITIAL_NMF_ACTIVATION = 0.5

# Where all models are zero, these floors give the point to the sources that are active in that
# frame, or to `REST` if there are none.
ACTIVE_POWER_FLOOR, REST_POWER_FLOOR = np.float32(1e-15), np.float32(1e-20)


def build_nmf_model(
    analysis: MixAnalysis, frame_gains: NDArray, component_count: int, seed: Sequence[int]
) -> NmfModel:
    """Return a random model, scaled by `frame_gains` (frames,), for a source that has none."""
    component_gains = np.full(component_count, INITIAL_NMF_ACTIVATION, np.float32)
    activations = np.outer(frame_gains, component_gains)
    return NmfModel.initialise_randomly(analysis, activations, np.random.default_rng(seed))


def _iterate_spectrograms(
    models: Sequence[NamedModel], weights: Mapping[str, Float32Array]
) -> Iterator[tuple[str, Float32Array]]:
    for name, model in models:
        spectrogram = model.compute_spectrogram()
        if name in weights:
            spectrogram *= weights[name]
        yield name, spectrogram


def _sum_models(
    analysis: MixAnalysis, models: Sequence[NamedModel], weights: Mapping[str, Float32Array]
) -> Float32Array:
    """The sum includes a floor, so that energy which no model can fit does not bias the models."""
    floor = MODEL_FLOOR_RATIO * analysis.spectrogram.mean(axis=0) + MODEL_FLOOR
    total = np.tile(floor, (len(analysis.spectrogram), 1))
    for _, spectrogram in _iterate_spectrograms(models, weights):
        total += spectrogram
    return total


def fit_models(
    analysis: MixAnalysis,
    models: Sequence[NamedModel],
    label_weights: LabelWeights,
    iteration_count: int,
    progress: Progress | None = None,
) -> None:
    """Minimise `KL(mix spectrogram || floor + sum_j weight[j] * model[j])` over the models.

    `models` and the region weights of `label_weights` are updated in place.
    """
    for iteration in range(iteration_count):
        weights = label_weights.weights
        mix_ratio = analysis.spectrogram / _sum_models(analysis, models, weights)
        for name, model in models:
            model.update_parameters(
                mix_ratio * weights[name] if name in weights else mix_ratio,
                iteration / iteration_count,
            )
        if label_weights.has_regions and (iteration + 1) % REGION_UPDATE_INTERVAL == 0:
            names = label_weights.source_names
            label_weights.update_regions(compute_soft_masks(analysis, names, models, weights))
        if progress:
            progress((iteration + 1) / iteration_count)


def compute_unexplained_ratio(
    analysis: MixAnalysis, models: Sequence[NamedModel], weights: Mapping[str, Float32Array]
) -> float:
    """Return the fraction of the mix's energy above `RUMBLE_CUTOFF_HZ` that exceeds the models."""
    transform = analysis.transform
    band_weights = (transform.band_centres_hz > RUMBLE_CUTOFF_HZ) / transform.band_widths
    energy = analysis.spectrogram**2
    explained_energy = (UNEXPLAINED_MARGIN * _sum_models(analysis, models, weights)) ** 2
    excess = np.maximum(energy - explained_energy, 0)
    return float(excess.sum(axis=0) @ band_weights / (energy.sum(axis=0) @ band_weights + EPSILON))


def compute_soft_masks(
    analysis: MixAnalysis,
    source_names: Sequence[str],
    models: Sequence[NamedModel],
    weights: Mapping[str, Float32Array],
) -> Float32Array:
    """Return (sources, frames, bands): each source's fraction of the modelled power."""
    power = np.zeros((len(source_names), *analysis.spectrogram.shape), np.float32)
    for name, spectrogram in _iterate_spectrograms(models, weights):
        power[source_names.index(name)] += spectrogram
    for name, source_power in zip(source_names, power, strict=True):
        source_power **= np.float32(2 / MAGNITUDE_EXPONENT)
        if name == REST:
            source_power += REST_POWER_FLOOR
        else:
            source_power += ACTIVE_POWER_FLOOR * source_power.any(axis=1)[:, None]
    power /= power.sum(axis=0)
    return power
