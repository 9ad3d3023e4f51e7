"""Coding each stem's contribution to the mix in its place, with no mixing model."""

from collections.abc import Sequence
from dataclasses import replace

from isscodec.bitstream.side_info import MAX_STEMS, StemInfo
from isscodec.decoder.song import get_residual_name
from isscodec.dsp.lazy import resize_signal, subtract_signals
from isscodec.dsp.signal import Signal
from isscodec.encoder.mixing.fit import MixingFitter
from isscodec.encoder.mixing.problem import PartialMaster, measure_mix_statistics
from isscodec.encoder.sources import SourcePlan
from isscodec.errors import WrongMixError

MIN_IMPROVEMENT_DB = 0.5  # tuned: in how much of the mix is explained


def _refit(fitter: MixingFitter, stems: Sequence[Signal], mix: Signal) -> MixingFitter:
    length = max(mix.length, *(stem.length for stem in stems))
    problem = replace(fitter.problem, stems=stems, mix=resize_signal(mix, length))
    return MixingFitter(fitter.header, problem, measure_mix_statistics(problem))


def _apply_partial_master(fitter: MixingFitter, master: PartialMaster) -> MixingFitter:
    """Replace stems with their contributions to `master`, if those explain the mix better.

    The contributions include the stems' effects, even those that no model can reproduce.
    """
    stems = list(fitter.problem.stems)
    try:
        partial = _refit(fitter, [stems[index] for index in master.stem_indices], master.signal)
        contributions = partial.contributions
    except WrongMixError:
        return fitter
    rows = zip(master.stem_indices, contributions.signals, contributions.energies, strict=True)
    for index, signal, signal_energy in rows:
        if signal_energy:
            stems[index] = signal
    candidate = _refit(fitter, stems, fitter.problem.mix)
    return (
        candidate if candidate.explained_db > fitter.explained_db + MIN_IMPROVEMENT_DB else fitter
    )


def plan_contributions(
    fitter: MixingFitter, partial_masters: Sequence[PartialMaster], byte_count: int
) -> SourcePlan:
    """What belongs to no stem becomes one more stem, if a file of `byte_count` gains by that."""
    for master in partial_masters:
        fitter = _apply_partial_master(fitter, master)
    header, contributions = fitter.header, fitter.contributions
    images = [resize_signal(signal, header.length) for signal in contributions.signals]
    has_residual = fitter.is_worth_a_source(contributions.unattributed_energy, byte_count)
    if has_residual and len(header.stems) < MAX_STEMS:
        residual = StemInfo(
            get_residual_name(header), header.channel_count, header.stems[0].sample_format
        )
        header = replace(header, stems=(*header.stems, residual))
        images.append(
            resize_signal(subtract_signals(fitter.problem.mix, tuple(images)), header.length)
        )
    return SourcePlan(header, images, fitter.explained_db, contributions=contributions)
