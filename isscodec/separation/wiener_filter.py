"""Computes the sources' samples from the mix and one soft mask per source."""

import numpy as np

from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.separation import multichannel
from isscodec.separation.analysis import MixAnalysis
from isscodec.separation.multichannel import FloatArray

SPATIAL_ITERATION_COUNT = 5  # tuned
POWER_ITERATION_COUNT = 2  # tuned
# Tuned: frames sampled evenly from the mix. A spatial covariance has only two free parameters.
MAX_SPATIAL_FRAME_COUNT = 500
WEIGHT_EPSILON = 1e-20


class MultichannelWienerFilter:
    """Filters each pair of channels jointly. An unpaired last channel is multiplied by the mask."""

    def __init__(self, analysis: MixAnalysis, masks: Float32Array) -> None:
        """`masks` is (sources, frames, bands), and sums to one over the sources."""
        self._mix, self._transform, self._masks = analysis.mix, analysis.transform, masks
        left_channels = range(0, self._mix.channel_count - 1, 2)
        self._channel_pairs = [slice(left, left + 2) for left in left_channels]
        self._spatial_covariances = [self._estimate_spatial(pair) for pair in self._channel_pairs]

    def _compute_band_covariance(self, stereo_spectra: ComplexArray) -> FloatArray:
        return self._transform.sum_bands(multichannel.compute_covariance(stereo_spectra))

    def _estimate_spatial(self, channel_pair: slice) -> FloatArray:
        """Return spatial covariances (sources, 3, 1, bands) by EM, with the masks as powers."""
        stft, frame_count = self._transform.stft, self._masks.shape[1]
        frame_step = -(-frame_count // MAX_SPATIAL_FRAME_COUNT)
        frame_covariances = [
            self._compute_band_covariance(stft.analyse(self._mix, range(n, n + 1))[channel_pair])
            for n in range(0, frame_count, frame_step)
        ]
        mix_covariance: FloatArray = np.concatenate(frame_covariances, axis=1).astype(np.float64)
        weights = np.sqrt(mix_covariance[0] + mix_covariance[2]) + WEIGHT_EPSILON
        mix_covariance = multichannel.normalise_covariance(mix_covariance)
        power = self._masks[:, ::frame_step]
        repeat_counts = len(power), 1, 1, self._transform.band_count
        spatial = np.tile(multichannel.DIFFUSE_COVARIANCE, repeat_counts)
        for _ in range(SPATIAL_ITERATION_COUNT):
            spatial = multichannel.update_spatial(mix_covariance, power, spatial, weights)
        return spatial.astype(np.float32)

    def _compute_spectra(self, frames: range) -> ComplexArray:
        """Return (sources - 1, channels, frames, bins). `read` derives the last source."""
        band_index_by_bin = self._transform.band_index_by_bin
        mix = self._transform.stft.analyse(self._mix, frames)
        masks = self._masks.take(frames, axis=1, mode="clip")
        sources = np.empty((len(masks) - 1, *mix.shape), np.complex64)
        if len(mix) % 2:
            sources[:, -1] = masks[:-1].take(band_index_by_bin, axis=-1) * mix[-1]
        for pair, spatial in zip(self._channel_pairs, self._spatial_covariances, strict=True):
            covariance = multichannel.normalise_covariance(self._compute_band_covariance(mix[pair]))
            power: FloatArray = masks
            for _ in range(POWER_ITERATION_COUNT):
                power = multichannel.update_power(covariance, power, spatial)
            band_gains = multichannel.iterate_wiener_gains(power, spatial)
            for source, band_gain in zip(sources, band_gains, strict=False):
                gain = band_gain.take(band_index_by_bin, axis=-1)
                source[pair] = gain[:, 0] * mix[pair][0] + gain[:, 1] * mix[pair][1]
        return sources

    def read(self, start: int, stop: int) -> list[Float32Array]:
        """Return each source's (channels, samples). The last is the mix minus the others."""
        sources = self._transform.stft.synthesise(self._compute_spectra, start, stop)
        return [*sources, self._mix.read(start, stop) - sources.sum(axis=0)]
