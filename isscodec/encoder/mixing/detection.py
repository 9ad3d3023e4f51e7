"""Which stems are in the mix, and at what delays."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import subtract_signals, sum_signals
from isscodec.dsp.signal import Signal
from isscodec.dsp.spool import SpooledSignal
from isscodec.dsp.views import SignalSlice
from isscodec.encoder.mixing import offsets
from isscodec.encoder.mixing.chain import SignalChain
from isscodec.encoder.mixing.problem import MixStatistics, Span, choose_excerpts
from isscodec.encoder.mixing.responses import ResponseFitter
from isscodec.model.effects import build_mid_side_matrix
from isscodec.model.mixing import build_default_matrix

# All tuned.
MIN_WEIGHTED_ENERGY = 100  # the energy of an image, weighted by the residual
MIN_WEIGHTED_POWER = 0.01  # nats a sample: under it, the mix is another song
DETECTION_MARGIN = 4
MAX_LOW_GAIN = 0.02


def _refine_at_full_rate(
    chain: SignalChain,
    statistics: MixStatistics,
    target: Signal,
    indices: Sequence[int],
    coarse: offsets.CoarseDelays,
) -> SignalChain:
    problem, delays = chain.problem, chain.delays.copy()
    delays[indices] = coarse.delays
    excerpts = choose_excerpts(problem, statistics, delays.tolist())

    def correlate(index: int) -> Float32Array:
        delayed = SignalSlice(problem.stems[index], -int(delays[index]), problem.length)
        return offsets.correlate_near(problem, excerpts, target, delayed)

    scores = np.array(list(problem.map(correlate, indices)))
    is_common = np.array(coarse.delays) == coarse.common_delay
    common_lag = 0
    if target is problem.mix and is_common.any():
        common_lag = offsets.choose_lag(np.sqrt(scores[is_common]).mean(0) ** 2, 0, 0, min_ratio=1)
    tolerance = round(offsets.PHASE_RADIUS_SECONDS * problem.sample_rate)
    for index, row, shares_delay in zip(indices, scores, is_common, strict=True):
        prior = (common_lag, tolerance) if shares_delay else (0, 0)
        delays[index] += offsets.choose_lag(row, *prior)
    return replace(chain, delays=delays.clip(-problem.length, problem.length))


def find_delays(chain: SignalChain, statistics: MixStatistics) -> SignalChain:
    """Each stem's delay, before anything is known of the master's response."""
    mix, indices = chain.problem.mix, chain.present_indices
    coarse = offsets.find_coarse_delays(chain.problem, mix, indices)
    return _refine_at_full_rate(chain, statistics, mix, indices, coarse)


def find_common_delay(chain: SignalChain) -> int:
    """The most frequent delay among the stems in the chain."""
    delays = sorted(chain.delays[chain.present_indices].tolist()) or [0]
    return max(delays, key=delays.count)


def merge_near_delays(chain: SignalChain) -> SignalChain:
    """Give the most frequent delay to each stem that is within a filter's group delay of it."""
    common_delay = find_common_delay(chain)
    radius = offsets.COMMON_RADIUS_SECONDS * chain.problem.sample_rate
    is_near = np.abs(chain.delays - common_delay) <= radius
    return replace(chain, delays=np.where(is_near, common_delay, chain.delays))


def _spool_residual(chain: SignalChain, excerpts: Sequence[Span]) -> Signal:
    """What the chain leaves of the mix within the excerpts, and silence elsewhere."""
    problem = chain.problem
    residual = subtract_signals(
        problem.mix, [chain.build_image(index) for index in chain.present_indices]
    )
    spool = SpooledSignal(residual.channel_count)
    blocks = problem.map(lambda span: residual.read(*span), excerpts)
    for (start, _), block in zip(excerpts, blocks, strict=True):
        spool.append(block, start)
    return spool


def refine_delays(chain: SignalChain, excerpts: Sequence[Span]) -> SignalChain | None:
    """New delays, if any stem's image fits the mix clearly better when it is shifted."""
    residual = _spool_residual(chain, excerpts)

    def find_lag(index: int) -> int:
        image = chain.build_image(index)
        scores = offsets.correlate_near(
            chain.problem, excerpts, sum_signals([residual, image]), image
        )
        return offsets.choose_lag(scores, 0, 0, min_ratio=offsets.REFINED_PEAK_RATIO)

    lags = np.zeros_like(chain.delays)
    lags[chain.present_indices] = list(chain.problem.map(find_lag, chain.present_indices))
    delays = (chain.delays + lags).clip(-chain.problem.length, chain.problem.length)
    return replace(chain, delays=delays) if lags.any() else None


def compute_median_gain(matrices: Sequence[Float32Array]) -> float:
    gains = [np.linalg.norm(matrix, 2) for matrix in matrices if matrix.any()]
    return float(np.median(gains)) if gains else 1


def build_scaled_default_matrix(chain: SignalChain, index: int, gain: float) -> Float32Array:
    """The stem's matrix if it were routed by default, at this gain."""
    matrix = build_default_matrix(*chain.matrices[index].shape)
    return build_mid_side_matrix(len(matrix)) @ matrix * np.float32(gain)


def reset_stem_matrices(chain: SignalChain, indices: Collection[int], gain: float) -> SignalChain:
    """With these stems routed by default, at this gain. A gain of 0 removes them."""
    matrices = [
        build_scaled_default_matrix(chain, index, gain) if index in indices else matrix
        for index, matrix in enumerate(chain.matrices)
    ]
    responses = chain.responses.copy()
    responses[list(indices)] = 1
    return replace(chain, matrices=matrices, responses=responses)


def find_undetected_stems(fitter: ResponseFitter, sample_count: int) -> list[int]:
    """The stems of the chain whose images explain no more than chance would."""
    energies, indices = (
        fitter.compute_weighted_image_energies(fitter.chain),
        fitter.chain.present_indices,
    )
    if energies.sum() < MIN_WEIGHTED_POWER * sample_count:
        return indices
    return [index for index in indices if energies[index] < MIN_WEIGHTED_ENERGY]


def find_low_gain_stems(fitter: ResponseFitter) -> list[int]:
    """The stems far below the median gain.

    A stem that is not in the mix gets such a gain from its spill, which the other stems hold too.
    """
    chain, indices = fitter.chain, fitter.chain.present_indices
    default_chain = reset_stem_matrices(chain, indices, compute_median_gain(chain.matrices))
    energies, default_energies = (
        fitter.compute_weighted_image_energies(chain),
        fitter.compute_weighted_image_energies(default_chain),
    )
    return [i for i in indices if energies[i] < MAX_LOW_GAIN**2 * default_energies[i]]


def find_undetectable_stems(
    fitter: ResponseFitter, indices: Sequence[int], gain: float
) -> list[int]:
    """Those of the stems that would be too quiet to detect at this gain."""
    energies = fitter.compute_weighted_image_energies(
        reset_stem_matrices(fitter.chain, indices, gain)
    )
    return [index for index in indices if energies[index] < DETECTION_MARGIN * MIN_WEIGHTED_ENERGY]


def search_residual(
    chain: SignalChain, statistics: MixStatistics, indices: Sequence[int]
) -> tuple[SignalChain, list[int]]:
    """Seek stems that are not in the chain in what it leaves of the whole mix.

    Returns the chain with their best delays, and those of them that correlate with the residual.
    """
    residual = _spool_residual(chain, chain.problem.all_spans)
    common_delay = find_common_delay(chain)
    coarse = offsets.find_coarse_delays(chain.problem, residual, indices, common_delay)
    found = [index for index, is_found in zip(indices, coarse.is_detected, strict=True) if is_found]
    return _refine_at_full_rate(chain, statistics, residual, indices, coarse), found
