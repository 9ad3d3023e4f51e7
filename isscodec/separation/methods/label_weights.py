"""Converts labels to time-frequency weights on the source models."""

from collections.abc import Sequence
from functools import reduce

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.separation.analysis import MixAnalysis
from isscodec.separation.labels import LabelTrack

ENERGY_EPSILON = 1e-9

# All tuned. A region's log weight is the natural logarithm of its source's weight over the others'.
TARGET_ENERGY_RATIO = 10  # of a region's source to all other sources, within the region
INITIAL_LOG_WEIGHT, MAX_LOG_WEIGHT = 0.5, 4.0
LOG_WEIGHT_STEP_SIZE = 0.15
MAX_LOG_RATIO_ERROR = 3


def _sum_within_regions(values: Float32Array, regions: NDArray[np.intp]) -> Float64Array:
    """Return the sum of `values` (frames, bands) in each region, by a summed-area table."""
    table = np.pad(values, ((1, 0), (1, 0))).cumsum(axis=1, dtype=np.float64)
    np.cumsum(table, axis=0, out=table)
    start_frames, stop_frames, start_bands, stop_bands = regions.T
    sums = (
        table[stop_frames, stop_bands]
        - table[start_frames, stop_bands]
        - table[stop_frames, start_bands]
        + table[start_frames, start_bands]
    )
    return np.maximum(sums, 0)


def _rasterise_regions(
    shape: tuple[int, ...], regions: NDArray[np.intp], values: NDArray
) -> Float32Array:
    """Return (frames, bands): at each point, the sum of `values` of the regions that contain it."""
    differences = np.zeros((shape[0] + 1, shape[1] + 1), np.float32)
    start_frames, stop_frames, start_bands, stop_bands = regions.T
    for frames, bands, sign in [
        (start_frames, start_bands, 1),
        (start_frames, stop_bands, -1),
        (stop_frames, start_bands, -1),
        (stop_frames, stop_bands, 1),
    ]:
        np.add.at(differences, (frames, bands), sign * values)
    return differences.cumsum(axis=0).cumsum(axis=1)[:-1, :-1]


class LabelWeights:
    """Weights from 0 to 1 that multiply the source models, so that they satisfy the labels.

    A source's weight is zero outside its time labels. Within one of its regions, the other sources
    are attenuated only as far as `TARGET_ENERGY_RATIO` requires, so that they keep the points that
    their models fit well.
    """

    def __init__(
        self, labels: LabelTrack, source_names: Sequence[str], analysis: MixAnalysis
    ) -> None:
        self.source_names, self._analysis = source_names, analysis
        self._activity = {
            name: labels.compute_activity(name, analysis)[:, None] for name in source_names
        }
        all_regions = {name: labels.compute_regions(name, analysis) for name in source_names}
        self._regions = {name: regions for name, regions in all_regions.items() if len(regions)}
        self._region_log_weights = {
            name: np.full(len(regions), INITIAL_LOG_WEIGHT)
            for name, regions in self._regions.items()
        }
        self.weights: dict[str, Float32Array] = {}
        """(frames, bands) or (frames, 1) by source name. An absent source has a weight of one."""
        self._update_weights()

    @property
    def has_regions(self) -> bool:
        return bool(self._regions)

    def _update_weights(self) -> None:
        self.weights = {
            name: is_active.astype(np.float32)
            for name, is_active in self._activity.items()
            if not is_active.all()
        }
        if not self.has_regions:
            return
        shape = self._analysis.spectrogram.shape
        log_weights = {
            name: _rasterise_regions(shape, regions, self._region_log_weights[name])
            for name, regions in self._regions.items()
        }
        peak_log_weight = reduce(np.maximum, log_weights.values())
        for name in self.source_names:
            attenuation = np.minimum(peak_log_weight - log_weights.get(name, 0), MAX_LOG_WEIGHT)
            self.weights[name] = np.exp(-attenuation) * self._activity[name]

    def update_regions(self, masks: Float32Array) -> None:
        """Move each region's log weight towards the least that reaches `TARGET_ENERGY_RATIO`.

        `masks` (sources, frames, bands) are those of the current fit.
        """
        energy = self._analysis.spectrogram**2 / self._analysis.transform.band_widths
        for name, regions in self._regions.items():
            mask = masks[self.source_names.index(name)]
            source_energy = _sum_within_regions(energy * mask, regions) + ENERGY_EPSILON
            interference_energy = _sum_within_regions(energy * (1 - mask), regions) + ENERGY_EPSILON
            log_ratio_error = np.log(TARGET_ENERGY_RATIO * interference_energy / source_energy)
            log_ratio_error = np.clip(log_ratio_error, -MAX_LOG_RATIO_ERROR, MAX_LOG_RATIO_ERROR)
            log_weights = self._region_log_weights[name] + LOG_WEIGHT_STEP_SIZE * log_ratio_error
            self._region_log_weights[name] = np.clip(log_weights, 0, MAX_LOG_WEIGHT)
        self._update_weights()
