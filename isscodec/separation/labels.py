"""Labels: the times at which a source is active, and the regions in which it is dominant."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from isscodec.dsp.arrays import BoolArray
from isscodec.errors import InputError
from isscodec.separation.analysis import MixAnalysis
from isscodec.text import format_time

END_TOLERANCE_SECONDS = 1.0  # an editor's selection can extend a little past the end of the mix
MAX_TIME_SECONDS = 1e9  # keeps frame indices within 64 bits


@dataclass(frozen=True)
class Label:
    """A time label, or a region if it has a frequency range. Times are in seconds."""

    name: str
    start: float
    stop: float
    frequency_range_hz: tuple[float, float] | None = None


def _get_frame_slice(label: Label, analysis: MixAnalysis) -> slice:
    times = np.clip([label.start, label.stop], 0, MAX_TIME_SECONDS)
    first_frame, last_frame = times / analysis.transform.hop_seconds
    return slice(round(first_frame), round(last_frame) + 1)


@dataclass(frozen=True)
class LabelTrack:
    display_name: str = ""
    labels: Sequence[Label] = ()

    @classmethod
    def merge(cls, tracks: Sequence["LabelTrack"]) -> "LabelTrack":
        display_name = ", ".join(track.display_name for track in tracks)
        return cls(display_name, [label for track in tracks for label in track.labels])

    @property
    def source_names(self) -> list[str]:
        return list(dict.fromkeys(label.name for label in self.labels))

    def map_names(self, function: Callable[[str], str]) -> "LabelTrack":
        labels = [replace(label, name=function(label.name)) for label in self.labels]
        return LabelTrack(self.display_name, labels)

    def select_sources(self, source_names: Sequence[str]) -> "LabelTrack":
        labels = [label for label in self.labels if label.name in source_names]
        return LabelTrack(self.display_name, labels)

    def check_bounds(self, mix_seconds: float, sample_rate: int) -> None:
        """Raise `InputError` for a label outside the mix's duration or frequency range."""
        for label in self.labels:
            subject = f"{self.display_name}: the label '{label.name}' at {label.start:g} s"
            if label.start > mix_seconds + END_TOLERANCE_SECONDS or label.stop <= 0:
                raise InputError(
                    f"{subject} is outside the mix, which is {format_time(mix_seconds)} long; "
                    "use labels made on this mix, in seconds"
                )
            if label.frequency_range_hz and label.frequency_range_hz[0] >= sample_rate / 2:
                raise InputError(
                    f"{subject} is above the mix's Nyquist frequency, {sample_rate / 2:g} Hz; "
                    "move it or remove it"
                )

    def has_time_label(self, name: str) -> bool:
        return any(label.name == name and not label.frequency_range_hz for label in self.labels)

    def compute_activity(self, name: str, analysis: MixAnalysis) -> BoolArray:
        """Return (frames,): true within the source's labels, or always if it has no time label."""
        is_active = np.full(len(analysis.spectrogram), not self.has_time_label(name))
        for label in self.labels:
            if label.name == name:
                is_active[_get_frame_slice(label, analysis)] = True
        return is_active

    def compute_regions(self, name: str, analysis: MixAnalysis) -> NDArray[np.intp]:
        """Return (regions, 4): the start frame, stop frame, start band and stop band of each."""
        band_centres_hz, regions = analysis.transform.band_centres_hz, []
        for label in self.labels:
            if label.name == name and label.frequency_range_hz:
                frames = _get_frame_slice(label, analysis)
                start_band, stop_band = np.searchsorted(band_centres_hz, label.frequency_range_hz)
                stop_band = max(stop_band, start_band + 1)
                regions.append((frames.start, frames.stop, start_band, stop_band))
        limits = np.repeat(analysis.spectrogram.shape, 2)
        return np.minimum(np.array(regions, np.intp).reshape(-1, 4), limits)
