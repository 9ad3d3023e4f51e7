"""The sources that the core codes for a song, and how much each one's error counts."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import numpy as np

from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.routing import build_group_routings
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.dsp.lazy import resize_signal, select_channels, subtract_signals
from isscodec.dsp.signal import Signal
from isscodec.encoder.presets import MIN_STEM_WEIGHT_DB, RESIDUAL_WEIGHT_DB, SourceRole
from isscodec.encoder.segment import EncoderGroup
from isscodec.model.mixing import MixingModel, build_default_images

if TYPE_CHECKING:
    from isscodec.encoder.mixing.contributions import Contributions


@dataclass(frozen=True)
class SourcePlan:
    side_info: SideInfo
    """With its mixing model, if it has one."""
    images: Sequence[Signal]
    explained_db: float
    """The mix's energy over that of what the stems' images leave of it."""
    unobserved: Mapping[int, Signal] = field(default_factory=dict)
    """By stem index."""
    contributions: "Contributions | None" = None
    """None if the mix is the unity-gain sum."""


def plan_unity_sum(header: SideInfo, stems: Sequence[Signal], explained_db: float) -> SourcePlan:
    padded = [resize_signal(stem, header.length) for stem in stems]
    return SourcePlan(header, build_default_images(padded, header.channel_count), explained_db)


def _compute_error_weights_db(mixing: MixingModel) -> tuple[list[float], float]:
    """The weights of each image, and of any unobserved component, that treat all stems alike."""
    gains = [
        compute_energy(stem.unmixing) / max(np.linalg.matrix_rank(stem.unmixing, rtol=1e-3), 1)
        for stem in mixing.stems
    ]
    typical = float(np.median([gain for gain in gains if gain] or [1]))
    return [compute_ratio_db(gain or typical, typical) for gain in gains], compute_ratio_db(
        1, typical
    )


def build_groups(
    plan: SourcePlan, mix: Signal, stem_weights_db: Mapping[str, float]
) -> list[EncoderGroup]:
    mixing = parse_mixing(plan.side_info)
    pre_master_mix = mixing.bus.invert(mix)
    image_weights_db, unobserved_weight_db = _compute_error_weights_db(mixing)
    offsets_db = [stem_weights_db.get(stem.name, 0) for stem in plan.side_info.stems]
    groups = []
    for routing in build_group_routings(mixing):
        if routing.is_unobserved:
            sources = [plan.unobserved[index] for index in routing.stem_indices]
            weights_db = [
                unobserved_weight_db + offsets_db[index] for index in routing.stem_indices
            ]
        else:
            sources = [plan.images[index] for index in routing.stem_indices]
            weights_db = [
                image_weights_db[index] + offsets_db[index] for index in routing.stem_indices
            ]
        weights_db = [max(weight_db, MIN_STEM_WEIGHT_DB) for weight_db in weights_db]
        roles = [SourceRole.STEM] * len(sources)
        if routing.has_residual:
            sources.append(subtract_signals(pre_master_mix, tuple(sources)))
            weights_db.append(RESIDUAL_WEIGHT_DB)
            roles.append(SourceRole.RESIDUAL)
        paired = [select_channels(source, routing.channels) for source in sources]
        group_mix = (
            None if routing.is_unobserved else select_channels(pre_master_mix, routing.channels)
        )
        groups.append(EncoderGroup(paired, group_mix, weights_db, roles))
    return groups
