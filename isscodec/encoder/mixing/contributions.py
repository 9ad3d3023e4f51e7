"""Each stem's contribution to the mix: its modelled image plus its share of the residual."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.energy import compute_energy
from isscodec.dsp.lazy import LazySignal, split_range, subtract_signals, sum_signals
from isscodec.dsp.signal import Signal
from isscodec.dsp.spool import SpooledSignal
from isscodec.encoder.mixing.chain import SignalChain
from isscodec.encoder.mixing.detection import build_scaled_default_matrix, compute_median_gain
from isscodec.encoder.mixing.problem import MixingProblem, Span
from isscodec.model.attribution import attribute_residual
from isscodec.model.effects import build_mid_side_matrix

BLOCK_LENGTHS_PER_SPAN = 6
MIN_ATTRIBUTED_ENERGY_FRACTION = (
    0.1  # tuned: of a stem's energy at the median gain, for it to count as in the mix
)
# The error of a contribution, as fractions of its share and of its image times residual / images.
SHARE_ERROR_FRACTION, IMAGE_ERROR_FRACTION = 0.4, 0.1  # tuned
MIN_IMAGE_GAIN = 0.25  # tuned: under this stem gain, the image no longer shows the stem's power


@dataclass(frozen=True)
class Contributions:
    """Signals in the mix's channels, and (stems,) energies."""

    images: list[Signal]
    shares: list[Signal]
    image_energies: Float64Array
    share_energies: Float64Array
    error_energies: Float64Array
    """The expected squared error of each contribution."""
    residual_energy: float
    """Of the mix minus the images."""
    unattributed_energy: float
    """Of the mix minus the contributions."""
    delays: list[int]
    is_absent: list[bool]
    """The stem is not silent, but it is not in the mix."""

    @property
    def energies(self) -> Float64Array:
        return self.image_energies + self.share_energies

    def describe_error_cause(self, index: int) -> str:
        """Why a stem's contribution is uncertain."""
        if self.image_energies[index] < self.share_energies[index]:
            return (
                "its waveform does not null against the mix, as after another take, render or "
                "edit, pitch correction or clock drift; export it from the session that was mixed"
            )
        if self.unattributed_energy > self.share_energies.sum():
            return (
                "the mix holds audio that is in no stem; supply any missing stem or effect return"
            )
        return "distortion or modulated effects follow it in the mix; export it with its effects"

    @property
    def signals(self) -> list[Signal]:
        return [sum_signals(pair) for pair in zip(self.images, self.shares, strict=True)]


class _BlockResult(NamedTuple):
    shares: dict[int, Float32Array]
    error_energies: Float64Array
    reference_energies: list[float]
    residual_energy: float
    unattributed_energy: float


def _get_spans(problem: MixingProblem) -> list[Span]:
    return split_range(0, problem.length, BLOCK_LENGTHS_PER_SPAN * problem.block_length)


def spool_signal(problem: MixingProblem, signal: Signal) -> tuple[Signal, float]:
    """A copy that is cheap to read, and its energy."""
    spool, total_energy = SpooledSignal(signal.channel_count), 0.0
    for block in problem.map(lambda span: signal.read(*span), _get_spans(problem)):
        spool.append(block, spool.length)
        total_energy += compute_energy(block)
    return spool, total_energy


def _build_reference(chain: SignalChain, index: int, image: Signal) -> Signal:
    """The stem at its level in the mix, also where its waveform could not be found there.

    A reverb tail or a synthesiser that was rendered again has the same power in the mix, but
    another phase, so the chain gives it a gain of 0.
    """
    matrix = chain.matrices[index]
    if not matrix.any():
        matrix = build_scaled_default_matrix(chain, index, compute_median_gain(chain.matrices))
    matrix = build_mid_side_matrix(len(matrix)) @ matrix
    is_present = index in chain.present_indices

    def compute_block(start: int, stop: int) -> Float32Array:
        block = image.read(start, stop)
        stem_gain = chain.read_stem_gain(index, start, stop) * is_present
        if stem_gain.min() < MIN_IMAGE_GAIN:
            fallback_gain = (1 - stem_gain / MIN_IMAGE_GAIN).clip(0) * chain.read_master_gain(
                start, stop
            )
            block += matrix @ chain.read_stem(index, start, stop) * fallback_gain
        return chain.silence_outside_mix(block, start)

    return LazySignal(image.channel_count, chain.problem.length, compute_block)


def estimate_contributions(chain: SignalChain) -> Contributions:
    problem, indices = chain.problem, range(len(chain.matrices))
    silence = LazySignal(problem.mix.channel_count, 0, problem.mix.read)
    spooled = [
        spool_signal(problem, chain.build_image(index)) if matrix.any() else (silence, 0.0)
        for index, matrix in enumerate(chain.matrices)
    ]
    images = [image for image, _ in spooled]
    references = [_build_reference(chain, index, image) for index, image in enumerate(images)]
    residual, unmodelled = (
        subtract_signals(problem.mix, images),
        set(indices) - set(chain.present_indices),
    )

    def attribute(span: Span) -> _BlockResult:
        shares, errors = attribute_residual(
            residual, references, problem.sample_rate, span, indices, unmodelled
        )
        block = residual.read(*span)
        reference_energies = [
            0 if matrix.any() else compute_energy(reference.read(*span))
            for matrix, reference in zip(chain.matrices, references, strict=True)
        ]
        unattributed = block - sum(shares.values())
        return _BlockResult(
            shares, errors, reference_energies, compute_energy(block), compute_energy(unattributed)
        )

    spools = [SpooledSignal(problem.mix.channel_count) for _ in indices]
    share_energies, error_energies, reference_energies = np.zeros((3, len(indices)))
    residual_energy = unattributed_energy = 0.0
    block_spans = _get_spans(problem)
    for (start, _), result in zip(block_spans, problem.map(attribute, block_spans), strict=True):
        for index, share in result.shares.items():
            spools[index].append(share, start)
            share_energies[index] += compute_energy(share)
        error_energies += result.error_energies
        reference_energies += result.reference_energies
        residual_energy += result.residual_energy
        unattributed_energy += result.unattributed_energy
    is_present = share_energies >= MIN_ATTRIBUTED_ENERGY_FRACTION * reference_energies
    unattributed_energy += share_energies[~is_present].sum()
    share_energies *= is_present
    # The images also have errors that cancel in their sum, and so are not in the residual.
    image_energies = np.array([image_energy for _, image_energy in spooled])
    residual_ratio = share_energies.sum() / (image_energies.sum() + 1e-30)
    error_energies += SHARE_ERROR_FRACTION * share_energies
    error_energies += IMAGE_ERROR_FRACTION * residual_ratio * image_energies
    return Contributions(
        images,
        [spool if present else silence for spool, present in zip(spools, is_present, strict=True)],
        image_energies,
        share_energies,
        error_energies * is_present,
        residual_energy,
        unattributed_energy,
        chain.delays.tolist(),
        (~is_present).tolist(),
    )
