"""The protocol of a separation method, and its input."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Progress
from isscodec.separation.analysis import REST, MixAnalysis
from isscodec.separation.guides.base import WarningCallback
from isscodec.separation.labels import LabelTrack
from isscodec.separation.models.base import NamedModel


@dataclass(frozen=True)
class SeparationProblem:
    """A signal to split, and everything that the guides give about its sources."""

    analysis: MixAnalysis
    source_names: Sequence[str]
    """The last is `REST`. `models` and `labels` use only these names."""
    models: Sequence[NamedModel]
    """Aligned to the mix, and not yet fitted."""
    labels: LabelTrack
    max_unexplained_ratio: float
    """The least `ModelBuilder.max_unexplained_ratio` of the guides."""
    warn: WarningCallback

    @property
    def unmodelled_names(self) -> list[str]:
        """The sources, other than `REST`, that have no model."""
        modelled_names = {REST, *(name for name, _ in self.models)}
        return [name for name in self.source_names if name not in modelled_names]


class SeparationMethod(Protocol):
    def is_applicable(self, problem: SeparationProblem) -> bool: ...

    def compute_masks(self, problem: SeparationProblem, progress: Progress | None) -> Float32Array:
        """Return soft masks (sources, frames, bands), in the order of `problem.source_names`.

        A mask is the source's fraction of the mix's power, so the masks sum to one. They must not
        depend on `problem.analysis.threads`.
        """
