"""Which sources the core codes, and in which groups of one or two channels."""

from dataclasses import dataclass

from isscodec.model.mixing import MixingModel


@dataclass(frozen=True)
class GroupRouting:
    channels: slice
    """Of the mix, or of the stem if the group is an unobserved component."""
    stem_indices: tuple[int, ...]
    """The stems whose images, or whose unobserved component, the sources are."""
    has_residual: bool = False
    """Whether the residual follows them."""
    is_unobserved: bool = False

    @property
    def source_count(self) -> int:
        return len(self.stem_indices) + self.has_residual

    @property
    def channel_count(self) -> int:
        return self.channels.stop - self.channels.start


def _split_into_pairs(channel_count: int) -> list[slice]:
    return [slice(first, min(first + 2, channel_count)) for first in range(0, channel_count, 2)]


def build_group_routings(mixing: MixingModel) -> list[GroupRouting]:
    """The mix's channel pairs that any stem feeds, then the pairs of each unobserved component."""
    routings = []
    for pair in _split_into_pairs(len(mixing.stems[0].matrix)):
        if stem_indices := [
            index for index, stem in enumerate(mixing.stems) if stem.matrix[pair].any()
        ]:
            routings.append(GroupRouting(pair, tuple(stem_indices), mixing.has_residual_source))
    for index, stem in enumerate(mixing.stems):
        if stem.has_unobserved_component:
            routings += [
                GroupRouting(pair, (index,), is_unobserved=True)
                for pair in _split_into_pairs(stem.matrix.shape[1])
            ]
    return routings
