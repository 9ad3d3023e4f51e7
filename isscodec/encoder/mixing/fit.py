"""How a mix was made from its stems, and the sources that the core must code for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from isscodec.bitstream.mixing import parse_mixing, store_mixing
from isscodec.bitstream.side_info import STUDIO_CHUNK, SideInfo
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.energy import compute_ratio_db
from isscodec.dsp.signal import Signal
from isscodec.encoder.mixing.contributions import (
    Contributions,
    estimate_contributions,
    spool_signal,
)
from isscodec.encoder.mixing.detection import compute_median_gain
from isscodec.encoder.mixing.distortion import StemSpectra, measure_stem_spectra
from isscodec.encoder.mixing.passes import PassResult
from isscodec.encoder.mixing.problem import (
    MixingProblem,
    MixStatistics,
    choose_excerpts,
    fits_unity_sum,
)
from isscodec.encoder.mixing.quantisers import NATS_PER_BYTE
from isscodec.encoder.mixing.restoration import ChainQuantiser, build_matrices
from isscodec.encoder.mixing.search import fit_chain
from isscodec.encoder.mixing.unobserved import build_unobserved_component, shift_circularly
from isscodec.encoder.rate_control.budget import compute_max_file_bytes
from isscodec.encoder.sources import SourcePlan
from isscodec.errors import WrongMixError
from isscodec.model.mixing import MixingModel, build_default_matrix

# All tuned.
NORMALISED_RD_SLOPE = 4  # the squared error that one more nat saves, over the noise power
LISTEN_NOISE_RATIO = 10  # the squared error of the perceptual tuning over that of the SDR tuning
LISTEN_SPECTRAL_EXPONENT = 0.6  # flattens the stems' spectra, since that tuning follows the power
NEGLIGIBLE_NATS = 1000  # about what the smallest model or source costs
WIENER_KBPS_PER_STEM = 1  # the posterior rate that is about as good as Wiener mode gets
MAX_MODEL_FRACTION = 0.25  # of the first layer
MAX_PRICE_INCREASE_COUNT = 6  # by a factor of 4 each, until the model is that small
RESIDUAL_COST_FRACTION = 0.25  # of the file: what the residual must cost as error to be coded
UNOBSERVED_MARGIN = 8  # over the coding noise
MAX_UNOBSERVED_THRESHOLD_RATIO = (
    0.25  # of a stem's local power: a larger unobserved component is always coded
)


@dataclass(frozen=True)
class MixingFitter:
    """Caches the analysis, which does not depend on the rate."""

    header: SideInfo
    problem: MixingProblem
    statistics: MixStatistics

    @property
    def _noise_ratio(self) -> float:
        return LISTEN_NOISE_RATIO if self.header.tune == "listen" else 1

    @cached_property
    def _spectra(self) -> StemSpectra:
        return measure_stem_spectra(self.problem, self.statistics)

    @cached_property
    def fit(self) -> PassResult:
        if self.statistics.mix_energy and self.statistics.stem_energies.any():
            with threadpool_limits(1):  # so that sums do not depend on the number of cores
                if (result := fit_chain(self.problem, self.statistics)).chain.present_indices:
                    return result._replace(statistics=replace(result.statistics, reverb=None))
        raise WrongMixError("none of the stems can be found in the mix; is it the same song?")

    @cached_property
    def contributions(self) -> Contributions:
        chain = self.fit.chain
        with threadpool_limits(1):
            return estimate_contributions(chain)

    @property
    def explained_db(self) -> float:
        return compute_ratio_db(self.statistics.mix_energy, self.contributions.residual_energy)

    @cached_property
    def _matrices(self) -> list[tuple[Float32Array, Float32Array]]:
        chain = self.fit.chain
        excerpts = choose_excerpts(self.problem, self.statistics, chain.delays.tolist())
        matrices = build_matrices(chain, excerpts)
        for index in np.flatnonzero(self.contributions.share_energies):
            if not matrices[index][0].any():  # in the mix, but with another waveform
                matrices[index] = (
                    build_default_matrix(*matrices[index][0].shape),
                    matrices[index][1],
                )
        return matrices

    def _quantise(self, byte_price: float, max_byte_count: float) -> SideInfo:
        is_restorable = np.array([unmixing.any() for _, unmixing in self._matrices])
        totals = self.statistics.stem_energies.sum(1) * is_restorable
        frame_energies = self.fit.frame_energies.astype(float)
        frame_energies *= totals / (frame_energies.sum(0) + 1e-30)
        spectra = self._spectra.energies
        if self.header.tune == "listen":
            spectra = spectra**LISTEN_SPECTRAL_EXPONENT
        spectra = spectra * (totals / (spectra.sum((1, 2)) + 1e-30))[:, None, None]
        for _ in range(MAX_PRICE_INCREASE_COUNT):
            quantiser = ChainQuantiser(
                self.fit.chain, self._matrices, frame_energies, spectra, byte_price
            )
            side_info = store_mixing(self.header, quantiser.quantise())
            if len(side_info.mixing) + len(side_info.extensions[STUDIO_CHUNK]) <= max_byte_count:
                break
            byte_price *= 4
        return side_info

    def _build_unobserved(
        self, mixing: MixingModel, images: Sequence[Signal], byte_count: int
    ) -> dict[int, Signal]:
        problem, min_ratio, components = self.problem, 0.0, {}
        noise_power = self._compute_noise_power(byte_count)
        min_power = UNOBSERVED_MARGIN * self._noise_ratio * noise_power
        min_energy = NEGLIGIBLE_NATS / NATS_PER_BYTE * self._compute_byte_price(byte_count)
        if self.header.tune == "listen":
            noise_energy = LISTEN_NOISE_RATIO * self._spectra.compute_noise_energy(noise_power)
            noise_fraction = noise_energy / self.statistics.stem_energies.sum()
            min_ratio = min(UNOBSERVED_MARGIN * noise_fraction, MAX_UNOBSERVED_THRESHOLD_RATIO)
        for index in np.flatnonzero(self.statistics.stem_energies.any(1)).tolist():
            stem = shift_circularly(problem.stems[index], mixing.delays[index], problem.length)
            if not mixing.stems[index].unmixing.any():
                components[index] = stem
                continue
            restored = mixing.restore_stem(index, images[index])
            component = build_unobserved_component(
                stem, restored, problem.sample_rate, min_power, min_ratio
            )
            spool, component_energy = spool_signal(problem, component)
            if component_energy > min_energy:
                components[index] = spool
        return components

    def _compute_noise_power(self, byte_count: float) -> float:
        if self.header.mode == "wiener":
            byte_count = min(
                byte_count,
                compute_max_file_bytes(self.header, WIENER_KBPS_PER_STEM * len(self.header.stems)),
            )
        return self._spectra.compute_noise_power(byte_count)

    def _compute_byte_price(self, byte_count: float) -> float:
        """The squared error, in the stems, that one more byte saves in a file of this size."""
        return (
            NORMALISED_RD_SLOPE
            * NATS_PER_BYTE
            * self._noise_ratio
            * self._compute_noise_power(byte_count)
        )

    def is_worth_a_source(self, error_energy: float, byte_count: int) -> bool:
        """Whether so much of the mix costs less as a source than as error in the stems."""
        stem_error = error_energy / compute_median_gain(self.fit.chain.matrices) ** 2
        return stem_error > RESIDUAL_COST_FRACTION * byte_count * self._compute_byte_price(
            byte_count
        )

    def is_unity_sum_enough(self, byte_count: int) -> bool:
        """Dither or rounding needs no model, but even a quiet stem that is absent must be named."""
        if not fits_unity_sum(self.problem):
            return False
        error, energies = self.statistics.unity_sum_error, self.statistics.stem_energies.sum(1)
        if error >= energies[energies > 0].min(initial=math.inf) / 2:
            return False
        if error < 2 * NEGLIGIBLE_NATS * self._compute_noise_power(byte_count):
            return True
        saving = error - self.contributions.residual_energy
        is_model_useless = saving < NEGLIGIBLE_NATS / NATS_PER_BYTE * self._compute_byte_price(
            byte_count
        )
        return is_model_useless and not self.is_worth_a_source(error, byte_count)

    def plan_sources(self, sizes: Sequence[int]) -> SourcePlan:
        """`sizes` are the file's bytes up to each layer."""
        header, problem, contributions = self.header, self.problem, self.contributions
        byte_price = self._compute_byte_price(math.sqrt(sizes[0] * sizes[-1]))
        has_residual = self.is_worth_a_source(contributions.residual_energy, sizes[-1])
        # The decoder shares out a residual source, but only among the stems that have an image.
        includes_share = ~(has_residual & (contributions.image_energies > 0))
        choices = zip(contributions.signals, contributions.images, includes_share, strict=True)
        sources = [
            contribution if has_share else image for contribution, image, has_share in choices
        ]
        with threadpool_limits(1):
            mixing = parse_mixing(self._quantise(byte_price, MAX_MODEL_FRACTION * sizes[0]))
            images = [mixing.bus.undo_gains(source, problem.mix) for source in sources]
            unobserved = {}
            if header.mode != "wiener":  # which can only share out the mix
                unobserved = self._build_unobserved(mixing, images, sizes[-1])
        parameters = [
            replace(stem, has_unobserved_component=index in unobserved)
            for index, stem in enumerate(mixing.stems)
        ]
        mixing = replace(mixing, stems=tuple(parameters), has_residual_source=has_residual)
        return SourcePlan(
            store_mixing(header, mixing), images, self.explained_db, unobserved, contributions
        )
