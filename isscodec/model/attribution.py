"""Attributing the residual of a mix to the stems that caused it. It needs no side information.

The residual's STFT is modelled as independent Gaussians: one for each stem's reverb and distortion,
and one for other audio, such as a stem that was not supplied. A stem's variance is a weighted sum
of its own power and of that power's decay. The other audio's variance is a low-rank NMF. Both
minimise the Itakura-Saito divergence in each band of a block, and Wiener masks share the residual.
"""

from collections.abc import Collection, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.model.curves import get_filter_length
from isscodec.model.effects import build_mid_side_matrix

# All tuned.
TILE_BINS = 2
BAND_EDGES = (0, 1 / 64, 1 / 16, 1 / 4, 1)  # fractions of the Nyquist frequency
MID_SIDE_CROSSTALK = 0.1
FREQUENCY_SPREAD = 0.2
DECAY_FACTOR = 0.72  # in each hop of 46 ms
DECAY_FRAME_COUNT = 10
NMF_COMPONENT_COUNT = 4
ITERATION_COUNT = 16
INITIAL_WEIGHT = 0.01
MAX_WEIGHT = 2
VARIANCE_FLOOR = 1e-6  # of a band's mean power
EPSILON = np.float32(1e-12)


class Attribution(NamedTuple):
    shares: dict[int, Float32Array]
    """(channels, samples) for each requested stem that is active, by index."""
    error_energies: NDArray[np.float64]
    """(stems,): the expected squared error of each share."""


def _get_stft(sample_rate: int) -> Stft:
    return Stft(get_filter_length(sample_rate) // 4, overlap=2)


def get_attribution_context(sample_rate: int) -> int:
    """The number of samples that `attribute_residual` reads on each side, at most."""
    return (DECAY_FRAME_COUNT + 2) * _get_stft(sample_rate).hop


def _compute_tile_powers(spectra: ComplexArray) -> Float32Array:
    """(channels, frames, tiles), without the Nyquist bin."""
    power = np.square(np.abs(spectra[..., :-1]))
    return np.sum([power[..., offset::TILE_BINS] for offset in range(TILE_BINS)], axis=0)


def _build_features(powers: Float32Array) -> Float32Array:
    """(stems, 2, channels, frames, tiles): each stem's power, spread a little, and its decay."""
    powers[..., 1:] += FREQUENCY_SPREAD * powers[..., :-1]
    powers[..., :-1] += FREQUENCY_SPREAD * powers[..., 1:]
    features = np.stack([powers, (1 - DECAY_FACTOR) * powers], axis=1)
    direct, decay = features.swapaxes(0, 1)
    if powers.shape[1] > 1:
        direct[:, :2] += MID_SIDE_CROSSTALK * powers[:, 1::-1]
        decay[:, :2] = decay[:, :2].mean(1, keepdims=True)
    for frame in range(1, decay.shape[2]):
        decay[:, :, frame] += DECAY_FACTOR * decay[:, :, frame - 1]
    return features


def _fit_masks(
    features: Float32Array, power: Float32Array, initial_weights: Float32Array
) -> Float32Array:
    """(stems, channels, frames, tiles): each stem's fraction of the variance, in one band."""
    scale = 1 / (power.mean() + np.float32(1e-30))
    target = power.reshape(-1, power.shape[-1]) * scale
    rows = np.minimum(features.reshape(2 * len(features), -1) * scale, 1 / EPSILON)
    weights = initial_weights.flatten()
    # Any start that tells the components apart will do, but it must be the same in every run.
    phases = np.outer(1 + np.arange(NMF_COMPONENT_COUNT), np.linspace(0, np.pi, len(target)))
    activations = (target.mean(1) * (1.2 + np.cos(phases, dtype=np.float32))).T
    bases = np.tile(target.mean(0) / (3 * NMF_COMPONENT_COUNT), (NMF_COMPONENT_COUNT, 1))
    for iteration in range(ITERATION_COUNT + 1):
        inverse = 1 / (
            (weights @ rows).reshape(target.shape) + activations @ bases + VARIANCE_FLOOR
        )
        if iteration == ITERATION_COUNT:
            break
        weighted = (target + VARIANCE_FLOOR) * inverse * inverse
        weights *= (rows @ weighted.ravel()) / (rows @ inverse.ravel() + EPSILON)
        weights = weights.clip(EPSILON, MAX_WEIGHT)
        if iteration % 2:
            bases *= (activations.T @ weighted) / (activations.T @ inverse + EPSILON)
        else:
            activations *= (weighted @ bases.T) / (inverse @ bases.T + EPSILON)
    variances = (weights[:, None] * rows).reshape(features.shape).sum(1)
    return variances * inverse.reshape(power.shape)


def attribute_residual(
    residual: Signal,
    references: Sequence[Signal],
    sample_rate: int,
    span: tuple[int, int],
    requested: Collection[int],
    unmodelled: Collection[int] = (),
) -> Attribution:
    """Share `span` of the residual. `references` are the stems at their levels in the mix.

    The `unmodelled` stems have no image, so the residual is expected to hold all of their power.
    """
    stft, (start, stop) = _get_stft(sample_rate), span
    rotation = build_mid_side_matrix(residual.channel_count)
    first_frame, stop_frame = start // stft.hop - DECAY_FRAME_COUNT, -(-stop // stft.hop) + 1
    padded_span = (first_frame - 1) * stft.hop, stop_frame * stft.hop
    powers = {
        index: _compute_tile_powers(stft.transform(rotation @ block))
        for index, reference in enumerate(references)
        if (block := reference.read(*padded_span)).any()
    }
    error_energies = np.zeros(len(references))
    if not powers:
        return Attribution({}, error_energies)
    spectra = stft.transform(rotation @ residual.read(*padded_span))
    power, features = _compute_tile_powers(spectra), _build_features(np.stack([*powers.values()]))
    edges = [round(edge * power.shape[-1]) for edge in BAND_EDGES]
    bands = [slice(low, high) for low, high in pairwise(edges) if low < high]
    weights = np.array(
        [[1 if i in unmodelled else INITIAL_WEIGHT, INITIAL_WEIGHT] for i in powers], np.float32
    )
    masks = np.concatenate(
        [_fit_masks(features[..., b], power[..., b], weights) for b in bands], axis=-1
    )
    errors = (masks * (1 - masks) * power)[:, :, DECAY_FRAME_COUNT:-1]
    error_energies[list(powers)] = errors.sum((1, 2, 3), dtype=float) / stft.hop

    def synthesise_share(mask: Float32Array) -> Float32Array:
        masked = spectra[..., :-1] * mask.repeat(TILE_BINS, axis=-1)
        return rotation @ stft.synthesise(
            lambda frames: masked[:, frames.start - first_frame : frames.stop - first_frame], *span
        )

    pairs = zip(powers, masks, strict=True)
    shares = {index: synthesise_share(mask) for index, mask in pairs if index in requested}
    return Attribution(shares, error_energies)
