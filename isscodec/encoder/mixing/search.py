"""The search for the `SignalChain`: delays, then larger models, each kept only if it costs less.

Models are compared by the code length of their residual, on excerpts from the whole song, plus a
penalty for their curves' parameters. The winner is then compared with the best time-invariant
model over every sample.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from isscodec.encoder.mixing import detection
from isscodec.encoder.mixing.chain import MASTER_KNOTS_PER_FRAME, SignalChain
from isscodec.encoder.mixing.passes import FittedGains, PassOptions, PassResult, run_pass
from isscodec.encoder.mixing.problem import MixingProblem, MixStatistics, Span, choose_excerpts
from isscodec.encoder.mixing.responses import ResponseFitter
from isscodec.encoder.mixing.reverb import add_return, refit_returns
from isscodec.encoder.mixing.saturation import refit_declipping

# All tuned.
NOISE_FLOOR = 1e-7  # of the mix's mean power
NEGLIGIBLE_RESIDUAL_RATIO = 3e-7  # of the mix's energy: no larger model is tried
NATS_PER_PARAMETER = 1.5
MIN_COST_DECREASE = 0.03  # nats a sample, or 0.26 dB: a smaller one ends the iteration
MIN_MODEL_COST_DECREASE = 0.002  # nats a sample, for a model with more time-invariant parameters
MIN_DELAY_COST_DECREASE = 0.1  # nats a sample, for delays that were found before the response
MAX_ITERATION_COUNT = 6
MAX_EFFECT_ITERATION_COUNT = 3
MIN_INTERMITTENT_ENERGY_FRACTION = 0.002  # of a stem's energy, for it to be in a part of the mix


def _compute_cost(result: PassResult) -> float:
    """Nats a sample."""
    statistics = result.statistics
    penalty = NATS_PER_PARAMETER * statistics.parameter_count
    return (statistics.spectra.cost + penalty) / statistics.sample_count


def _select_model(
    simpler: PassResult, larger: PassResult, min_saving: float = MIN_MODEL_COST_DECREASE
) -> PassResult:
    return larger if _compute_cost(larger) < _compute_cost(simpler) - min_saving else simpler


def _has_negligible_residual(result: PassResult) -> bool:
    return (
        result.statistics.residual_energy
        <= NEGLIGIBLE_RESIDUAL_RATIO * result.statistics.mix_energy
    )


def _get_fitter(result: PassResult) -> ResponseFitter:
    return ResponseFitter(result.chain, result.statistics.spectra)


def _normalise_gains(chain: SignalChain, frame_energies: np.ndarray) -> SignalChain:
    """Move each curve's weighted mean gain into the matrices, where the curve has been fitted."""
    is_fitted = frame_energies > 0
    weights = np.sqrt(frame_energies, dtype=float) * chain.stem_gains
    gains = ((weights * chain.stem_gains).sum(0) + 1e-30) / (weights.sum(0) + 1e-30)
    gains = gains.clip(1 / 16).astype(np.float32)
    master_gain = chain.master_gain[::MASTER_KNOTS_PER_FRAME]
    weights = weights.sum(1) * master_gain
    mean_master_gain = np.float32((weights @ master_gain + 1e-30) / (weights.sum() + 1e-30))
    has_master = is_fitted.any(1).repeat(MASTER_KNOTS_PER_FRAME)[: len(chain.master_gain)]
    return replace(
        chain,
        matrices=[
            matrix * (gain * mean_master_gain)
            for matrix, gain in zip(chain.matrices, gains, strict=True)
        ],
        stem_gains=np.where(is_fitted, chain.stem_gains / gains, chain.stem_gains),
        master_gain=np.where(has_master, chain.master_gain / mean_master_gain, chain.master_gain),
    )


def _refit_filters(result: PassResult) -> SignalChain:
    """One step in everything that does not vary with time."""
    chain = _normalise_gains(_get_fitter(result).fit_all_responses(), result.frame_energies)
    reverb = result.statistics.reverb
    return refit_returns(chain, reverb) if reverb and len(chain.returns) else chain


@dataclass(frozen=True)
class _Search:
    excerpts: Sequence[Span]
    options: PassOptions

    def evaluate_chain(
        self, chain: SignalChain, gains: FittedGains = FittedGains.NONE
    ) -> PassResult:
        options = replace(self.options, fitted_gains=gains, measures_reverb=len(chain.returns) > 0)
        return run_pass(chain, self.excerpts, options)

    def fit_static_model(self, chain: SignalChain) -> PassResult:
        """The matrices alone, or with the master's response."""
        initial_result = self.evaluate_chain(chain)
        best = _select_model(
            initial_result, self.evaluate_chain(_get_fitter(initial_result).fit_matrices())
        )
        if _has_negligible_residual(best):
            return self.evaluate_chain(_get_fitter(best).fit_matrices())
        return _select_model(
            best, self.evaluate_chain(_get_fitter(initial_result).fit_common_response())
        )

    def fit_delays(self, chain: SignalChain) -> PassResult:
        """The static model, in which a stem keeps a delay of its own only if that fits better.

        The master's phase response shifts each stem's correlation peak by a different amount, so
        the response is first fitted with the nearby delays made equal.
        """
        merged_delay_chain = detection.merge_near_delays(chain)
        best = self.fit_static_model(merged_delay_chain)
        common_delay = detection.find_common_delay(merged_delay_chain)
        if (merged_delay_chain.delays != common_delay).any() and not _has_negligible_residual(best):
            # A loop or a sustained note can correlate best at a wrong repeat.
            single_delay_result = self.fit_static_model(
                replace(chain, delays=np.full_like(chain.delays, common_delay))
            )
            individual_energies, single_delay_energies = (
                _get_fitter(result).compute_weighted_image_energies(result.chain)
                for result in (best, single_delay_result)
            )
            is_reverted = (single_delay_energies > individual_energies) & (
                merged_delay_chain.delays != common_delay
            )
            if is_reverted.any():
                chain = replace(chain, delays=np.where(is_reverted, common_delay, chain.delays))
                merged_delay_chain = detection.merge_near_delays(chain)
                best = _select_model(self.fit_static_model(merged_delay_chain), best)
        if (merged_delay_chain.delays != chain.delays).any():
            best = _select_model(best, self.fit_static_model(chain), MIN_DELAY_COST_DECREASE)
        if not _has_negligible_residual(best) and (
            shifted := detection.refine_delays(best.chain, self.excerpts)
        ):
            best = _select_model(best, self.fit_static_model(replace(chain, delays=shifted.delays)))
        return best

    def refine_model(
        self, best: PassResult, gains: FittedGains, iteration_count: int
    ) -> PassResult:
        """Alternate between the filters and the gains, while that improves the model."""
        for _ in range(iteration_count):
            if _has_negligible_residual(best):
                break
            previous, best = (
                best,
                _select_model(best, self.evaluate_chain(_refit_filters(best), gains)),
            )
            if _compute_cost(previous) - _compute_cost(best) < MIN_COST_DECREASE:
                break
        return best

    def add_effect_return(self, best: PassResult) -> PassResult:
        reverb = best.statistics.reverb
        if reverb is None:
            options = replace(self.options, measures_reverb=True)
            reverb = run_pass(best.chain, self.excerpts, options).statistics.reverb
        assert reverb
        chain = add_return(best.chain, reverb)
        return _select_model(best, self.evaluate_chain(chain, FittedGains.ALL)) if chain else best

    def add_declipping(self, best: PassResult) -> PassResult:
        statistics = best.statistics
        chain = refit_declipping(
            best.chain, statistics.declipper_sums, statistics.sample_count, self.options.mix_peak
        )
        return _select_model(best, self.evaluate_chain(chain, FittedGains.ALL)) if chain else best

    def fit_gains_and_effects(self, best: PassResult) -> PassResult:
        """Each stem's gain, multiband gain, effect returns and saturation."""
        best = self.refine_model(best, FittedGains.ALL, MAX_ITERATION_COUNT)
        for _ in range(MAX_EFFECT_ITERATION_COUNT):
            previous = best
            for extend in (self.add_effect_return, self.add_declipping):
                if not _has_negligible_residual(best) and (extended := extend(best)) is not best:
                    best = self.refine_model(extended, FittedGains.ALL, MAX_ITERATION_COUNT)
            if _compute_cost(previous) - _compute_cost(best) < 8 * MIN_COST_DECREASE:
                break
        return best


def _remove_undetected_stems(
    static: PassResult, search: _Search, statistics: MixStatistics
) -> tuple[PassResult, _Search, list[int]]:
    """Remove the stems that cannot be found, after seeking them in the whole song's residual.

    Also returns a search on excerpts for any new delays, and the removed stems that do correlate
    with the residual: those may play in only a part of the mix. A stem that is too quiet to be
    detected stays, at the median gain.
    """
    fitter, sample_count = _get_fitter(static), static.statistics.sample_count
    undetected = detection.find_undetected_stems(fitter, sample_count)
    if not undetected:
        return static, search, []
    chain = detection.reset_stem_matrices(static.chain, undetected, 0)
    gain = detection.compute_median_gain(chain.matrices)
    undetectable_indices = (
        detection.find_undetectable_stems(fitter, undetected, gain) if chain.present_indices else []
    )
    chain, found = detection.search_residual(chain, statistics, undetected)
    intermittent_indices = []
    if found:
        search = replace(
            search, excerpts=choose_excerpts(chain.problem, statistics, chain.delays.tolist())
        )
        static = search.evaluate_chain(detection.reset_stem_matrices(chain, found, gain))
        static = search.evaluate_chain(_get_fitter(static).fit_matrices())
        undetected = detection.find_undetected_stems(_get_fitter(static), sample_count)
        intermittent_indices = [
            index for index in undetected if index in found and index not in undetectable_indices
        ]
        chain = detection.reset_stem_matrices(static.chain, undetected, 0)
    reinserted_indices = [
        index for index in undetectable_indices if index not in chain.present_indices
    ]
    return (
        search.evaluate_chain(detection.reset_stem_matrices(chain, reinserted_indices, gain)),
        search,
        intermittent_indices,
    )


def _add_intermittent_stems(
    best: PassResult, whole_song: _Search, indices: Sequence[int]
) -> PassResult:
    """Add these stems with a gain of 0, and keep those whose fitted gain is significant."""
    gain = detection.compute_median_gain(best.chain.matrices)
    stem_gains = best.chain.stem_gains.copy()
    stem_gains[:, indices] = 0
    chain = replace(detection.reset_stem_matrices(best.chain, indices, gain), stem_gains=stem_gains)
    trial = whole_song.evaluate_chain(chain, FittedGains.ALL)
    mixed_energies = (trial.frame_energies * np.square(trial.chain.stem_gains)).sum(0)
    is_present = mixed_energies > MIN_INTERMITTENT_ENERGY_FRACTION * trial.frame_energies.sum(0)
    absent = [index for index in indices if not is_present[index]]
    if len(absent) == len(indices):
        return best
    trial = whole_song.evaluate_chain(
        detection.reset_stem_matrices(trial.chain, absent, 0), FittedGains.ALL
    )
    return _select_model(best, whole_song.refine_model(trial, FittedGains.ALL, 2))


def fit_chain(problem: MixingProblem, statistics: MixStatistics) -> PassResult:
    """The best chain, with its curves over the whole song. It has no stems if none was found."""
    floor = NOISE_FLOOR * statistics.mix_energy / problem.length / problem.mix.channel_count
    whole_song = _Search(problem.all_spans, PassOptions(floor, statistics.mix_peak))
    chain = SignalChain.create_unity_gain(problem, statistics.mix_span)
    if problem.length < problem.block_length // 4:  # any model fits so short a clip
        return whole_song.evaluate_chain(chain)
    gain = np.sqrt(statistics.mix_energy / statistics.stem_energies.sum(), dtype=np.float32)
    pairs = zip(chain.matrices, statistics.stem_energies.sum(1) > 0, strict=True)
    chain = replace(chain, matrices=[matrix * gain * is_active for matrix, is_active in pairs])
    chain = detection.find_delays(chain, statistics)
    excerpts = choose_excerpts(problem, statistics, chain.delays.tolist())
    search = replace(whole_song, excerpts=excerpts)
    static = search.fit_delays(chain)
    static, search, intermittent_indices = _remove_undetected_stems(static, search, statistics)
    if not static.chain.present_indices:
        return static
    best = search.fit_gains_and_effects(
        search.refine_model(static, FittedGains.MASTER, MAX_ITERATION_COUNT)
    )
    for index in detection.find_low_gain_stems(_get_fitter(best)):
        trial = search.evaluate_chain(
            detection.reset_stem_matrices(best.chain, [index], 0), FittedGains.ALL
        )
        if _compute_cost(trial) < _compute_cost(best) + MIN_COST_DECREASE:
            best, static = (
                trial,
                search.evaluate_chain(detection.reset_stem_matrices(static.chain, [index], 0)),
            )
            intermittent_indices.append(index)
    if len(search.excerpts) < len(problem.all_spans):
        chain, best = best.chain, whole_song.evaluate_chain(static.chain)
        if not _has_negligible_residual(best):
            fitted = whole_song.refine_model(
                whole_song.evaluate_chain(chain, FittedGains.ALL), FittedGains.ALL, 1
            )
            best = _select_model(best, fitted)
    return (
        _add_intermittent_stems(best, whole_song, intermittent_indices)
        if intermittent_indices
        else best
    )
