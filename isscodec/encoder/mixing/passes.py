"""One pass over excerpts: refit the time-varying gains, and gather statistics for the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.ndimage import uniform_filter1d

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.energy import compute_energy
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.mixing.chain import MASTER_KNOTS_PER_FRAME, SignalChain, read_knots
from isscodec.encoder.mixing.dynamics import FrameGains, fit_frame_gains, measure_code_length
from isscodec.encoder.mixing.master_gain import fit_master_gain
from isscodec.encoder.mixing.problem import Span
from isscodec.encoder.mixing.responses import CrossSpectra, get_response_stft, measure_cross_spectra
from isscodec.encoder.mixing.reverb import ReverbStatistics, measure_reverb_statistics
from isscodec.encoder.mixing.saturation import measure_saturation
from isscodec.model import effects
from isscodec.model.curves import interpolate_knots

MASTER_GAIN_SMOOTHNESS_STEP = (
    0.01  # tuned: relative; it sets the curve's smoothness, and quantises nothing
)
MAX_ERROR_RATIO = 0.3  # tuned: a subframe master gain that leaves less of the error is always kept
MIN_NATS_PER_KNOT = 1  # tuned: required of a subframe master gain; overfitting gains 0.5


class FittedGains(IntEnum):
    NONE = 0
    MASTER = 1
    ALL = 2


@dataclass(frozen=True)
class PassOptions:
    floor: float
    """The power under which a stem or the residual does not matter."""
    mix_peak: float
    fitted_gains: FittedGains = FittedGains.NONE
    measures_reverb: bool = False


@dataclass(frozen=True)
class PassStatistics:
    spectra: CrossSpectra
    reverb: ReverbStatistics | None
    declipper_sums: Float64Array
    sample_count: int
    """Over all channels."""
    mix_energy: float
    residual_energy: float
    parameter_count: float
    """Of the curves at the frame rate."""

    def __add__(self, other: "PassStatistics") -> "PassStatistics":
        return PassStatistics(
            self.spectra + other.spectra,
            self.reverb.accumulate(other.reverb) if self.reverb and other.reverb else None,
            self.declipper_sums + other.declipper_sums,
            self.sample_count + other.sample_count,
            self.mix_energy + other.mix_energy,
            self.residual_energy + other.residual_energy,
            self.parameter_count + other.parameter_count,
        )


class PassResult(NamedTuple):
    chain: SignalChain
    statistics: PassStatistics
    frame_energies: Float32Array
    """(frames, stems), before the stems' gains; 0 outside the excerpts."""


class _ExcerptCurves(NamedTuple):
    stem_gains: Float32Array
    shelf_gains: Float32Array
    master_gain: Float32Array
    frame_energies: Float32Array


class _ExcerptFitter:
    """One excerpt with a margin on each side. Dry signals start a reverb's length earlier still."""

    def __init__(self, chain: SignalChain, options: PassOptions, span: Span) -> None:
        self.chain, self.options, hop = chain, options, chain.hop
        self.margin = get_response_stft(chain.problem.sample_rate).hop
        self.start = start = span[0] - self.margin
        stop = span[1] + -span[1] % self.margin + self.margin
        has_reverb = len(chain.returns) or options.measures_reverb
        self.history = chain.returns.shape[-1] if has_reverb else 0
        self.mix = chain.read_mix(start, stop)
        self.stems: dict[int, Float32Array] = {}
        self.equalised: dict[int, Float32Array] = {}
        max_power_gain = max(map(compute_energy, chain.matrices))
        for index in chain.present_indices:
            block = chain.read_stem(index, start - self.history, stop)
            if compute_energy(block) * max_power_gain > options.floor * block.size:
                self.stems[index] = chain.silence_outside_mix(block[:, self.history :], start)
                self.equalised[index] = chain.read_equalised_stem(index, start - self.history, stop)
        frames = range(start // hop, stop // hop + 1)
        frames_with_history = range(frames.start - self.history // hop, frames.stop)
        master_knots = range(start // chain.master_hop, stop // chain.master_hop + 1)
        self.stem_gains_with_history = read_knots(chain.stem_gains, frames_with_history)
        self.stem_gains = self.stem_gains_with_history[self.history // hop :]
        self.shelf_gains = read_knots(chain.shelf_gains, frames)
        self.master_gain = read_knots(chain.master_gain, master_knots)

    def _compute_dry_and_wet(self) -> tuple[dict[int, Float32Array], Float32Array]:
        chain, wet = self.chain, np.zeros_like(self.mix)
        dry = {
            index: block * interpolate_knots(self.stem_gains_with_history[:, index], chain.hop)
            for index, block in self.equalised.items()
        }
        if len(chain.returns) and dry:
            send_signals = [chain.sends[index, :, None, None] * dry[index][:2] for index in dry]
            wet[:2] = chain.compute_wet_signal(np.sum(send_signals, axis=0))
        return dry, wet

    def _fit_frame_gains(self) -> float:
        """Update the curves at the frame rate, and return their effective number of parameters."""
        chain, indices = self.chain, list(self.stems)
        signals = [block[:, self.history :] for block in self.equalised.values()]
        stem_gains = self.stem_gains[1:-1, indices]
        if len(chain.returns):
            # The wet signal follows the stems' gains, so its level must not be evidence for them.
            signals.append(self._compute_dry_and_wet()[1])
            stem_gains = np.pad(stem_gains, ((0, 0), (0, 1)), constant_values=1)
        frame_gain = uniform_filter1d(self.master_gain, MASTER_KNOTS_PER_FRAME + 1)
        frame_gain = frame_gain[::MASTER_KNOTS_PER_FRAME]
        subframe_gain = interpolate_knots(self.master_gain, chain.master_hop) / interpolate_knots(
            frame_gain, chain.hop
        )
        fitted = fit_frame_gains(
            [
                *(chain.silence_outside_mix(subframe_gain * s, self.start) for s in signals),
                self.mix,
            ],
            FrameGains(stem_gains, self.shelf_gains[1:-1], frame_gain[1:-1], 0),
            chain.problem.sample_rate,
            self.options.floor,
            is_master_only=self.options.fitted_gains == FittedGains.MASTER,
        )
        self.stem_gains[1:-1, indices] = fitted.stem_gains[:, : len(indices)]
        self.shelf_gains[1:-1], frame_gain[1:-1] = fitted.shelf_gains, fitted.master_gain
        self.master_gain = np.append(
            interpolate_knots(frame_gain, MASTER_KNOTS_PER_FRAME), frame_gain[-1]
        )
        return fitted.parameter_count

    def _fit_subframe_master_gain(self, predicted_mix: Float32Array) -> None:
        """Replace the master gain with one that can follow a limiter, if the residual shows one."""
        hop, floor = self.chain.master_hop, self.options.floor
        subframe_gain = fit_master_gain(
            self.mix, predicted_mix, hop, MASTER_GAIN_SMOOTHNESS_STEP, floor
        )
        errors = [
            self.mix - interpolate_knots(knots, hop) * predicted_mix
            for knots in (self.master_gain, subframe_gain)
        ]
        frame_energy, subframe_energy = map(compute_energy, errors)
        # The code length misses an error in the bass, which has few coefficients but most energy.
        is_better = subframe_energy < MAX_ERROR_RATIO * min(
            frame_energy, MAX_ERROR_RATIO**2 * compute_energy(self.mix)
        )
        if not is_better:
            sample_rate = self.chain.problem.sample_rate
            frame_cost, subframe_cost = (
                measure_code_length(error, sample_rate, floor) for error in errors
            )
            is_better = frame_cost - subframe_cost > MIN_NATS_PER_KNOT * len(subframe_gain)
        if is_better:
            self.master_gain = subframe_gain

    def fit_excerpt(self) -> tuple[PassStatistics, _ExcerptCurves]:
        chain, options, margin = self.chain, self.options, self.margin
        fits_gains = options.fitted_gains != FittedGains.NONE and bool(self.stems)
        parameter_count = self._fit_frame_gains() if fits_gains else 0
        dry, predicted_mix = self._compute_dry_and_wet()
        for block in dry.values():
            predicted_mix += block[:, self.history :]
        if self.shelf_gains.any():
            read_log_gains = partial(read_knots, self.shelf_gains)
            shelved = effects.apply_shelves(
                ArraySignal(predicted_mix), read_log_gains, chain.problem.sample_rate
            )
            predicted_mix = shelved.read(0, predicted_mix.shape[1])
        chain.silence_outside_mix(predicted_mix, self.start)
        if fits_gains:
            self._fit_subframe_master_gain(predicted_mix)
        master_gain = interpolate_knots(self.master_gain, chain.master_hop)
        residual = self.mix - master_gain * predicted_mix

        frame_energies = np.zeros_like(self.stem_gains)
        for index, block in self.equalised.items():
            self.stems[index] *= master_gain * interpolate_knots(
                self.stem_gains[:, index], chain.hop
            )
            hops = block[:, self.history :].reshape(len(block), -1, chain.hop)
            powers = np.einsum("cfn,cfn->f", hops, hops)
            frame_energies[1:-1, index] = (powers[1:] + powers[:-1]) / 2
        excerpt_slice, stft_slice = slice(margin, -margin), slice(margin // 2, -margin // 2)
        reverb = None
        if options.measures_reverb:
            dry = {index: block[:, margin:] for index, block in dry.items()}
            reverb = measure_reverb_statistics(
                chain, dry, residual[:, excerpt_slice], master_gain[excerpt_slice], options.floor
            )
        stems = {index: block[:, stft_slice] for index, block in self.stems.items()}
        statistics = PassStatistics(
            measure_cross_spectra(
                chain, stems, self.mix[:, stft_slice], residual[:, stft_slice], options.floor
            ),
            reverb,
            measure_saturation(
                chain,
                self.start + margin,
                residual[:, excerpt_slice],
                options.floor,
                options.mix_peak,
            ),
            residual[:, excerpt_slice].size,
            compute_energy(self.mix[:, excerpt_slice]),
            compute_energy(residual[:, excerpt_slice]),
            parameter_count,
        )
        frames = slice(margin // chain.hop, -margin // chain.hop)
        knots = slice(margin // chain.master_hop, -margin // chain.master_hop)
        return statistics, _ExcerptCurves(
            self.stem_gains[frames],
            self.shelf_gains[frames],
            self.master_gain[knots],
            frame_energies[frames],
        )


def run_pass(chain: SignalChain, excerpts: Sequence[Span], options: PassOptions) -> PassResult:
    """The chain with new gains in these excerpts, and the statistics of its residual there."""
    gains = (chain.stem_gains.copy(), chain.shelf_gains.copy(), chain.master_gain.copy())
    curves, total = _ExcerptCurves(*gains, np.zeros_like(chain.stem_gains)), None
    hops = (chain.hop, chain.hop, chain.master_hop, chain.hop)
    results = chain.problem.map(
        lambda span: _ExcerptFitter(chain, options, span).fit_excerpt(), excerpts
    )
    for (start, _), (statistics, excerpt_curves) in zip(excerpts, results, strict=True):
        for curve, values, hop in zip(curves, excerpt_curves, hops, strict=True):
            target = curve[start // hop : start // hop + len(values)]
            target[:] = values[: len(target)]
        total = total + statistics if total else statistics
    assert total
    fitted = replace(
        chain,
        stem_gains=curves.stem_gains,
        shelf_gains=curves.shelf_gains,
        master_gain=curves.master_gain,
    )
    return PassResult(fitted, total, curves.frame_energies)
