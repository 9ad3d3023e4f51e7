"""From the fitted chain to the model in the file, with which a decoder restores the stems."""

from dataclasses import dataclass

import numpy as np

from isscodec.bitstream.studio import MAX_SHELF_LOG2_GAIN
from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.encoder.mixing import quantisers
from isscodec.encoder.mixing.chain import MASTER_KNOTS_PER_FRAME, SignalChain
from isscodec.encoder.mixing.detection import compute_median_gain
from isscodec.encoder.mixing.problem import Span
from isscodec.encoder.mixing.responses import build_response_bands
from isscodec.model import effects
from isscodec.model.curves import GainCurve
from isscodec.model.mixing import MasterBus, MixingModel, StemMixingParameters
from isscodec.model.studio import Response, StudioModel

# Both tuned: a weaker direction of a matrix is cheaper to code apart from the mix.
MIN_DIRECTION_GAIN = 0.2  # of the stem's strongest direction
MIN_STEM_GAIN = 1 / 50  # of a typical stem's
MIN_DIRECTION_POWER = 1e-5  # tuned: of an image's, as in the side channel of a mono recording
MIN_PAIR_FRACTION = 1e-5  # tuned: of a matrix's energy, for the stem to feed a pair of channels


def _compute_unmixing(
    matrix: Float32Array, covariance: Float64Array, min_gain: float
) -> Float32Array:
    """The least-squares estimate of a stem from the strong directions of its image."""
    covariance = covariance / (covariance.trace() or 1)
    powers, directions = np.linalg.eigh(matrix @ covariance @ matrix.T)
    threshold = max(MIN_DIRECTION_GAIN * np.sqrt(powers.sum().clip(0)), min_gain)
    rank = (np.linalg.svd(matrix, compute_uv=False) > threshold).sum()
    rank = min(rank, (powers > MIN_DIRECTION_POWER * powers.sum()).sum())
    kept = slice(len(powers) - rank, None)
    inverse = (directions[:, kept] / powers[kept]) @ directions[:, kept].T
    return (covariance @ matrix.T @ inverse).astype(np.float32)


def build_matrices(
    chain: SignalChain, excerpts: list[Span]
) -> list[tuple[Float32Array, Float32Array]]:
    """Each stem's mixing and unmixing matrix, in the mix's own channels."""
    min_gain = MIN_STEM_GAIN * compute_median_gain(chain.matrices)

    def build(index: int) -> tuple[Float32Array, Float32Array]:
        matrix = (
            effects.build_mid_side_matrix(chain.problem.mix.channel_count) @ chain.matrices[index]
        )
        for first in range(0, len(matrix), 2):  # zeros keep the stem out of that pair's group
            pair = matrix[first : first + 2]
            pair *= np.square(pair).sum() > MIN_PAIR_FRACTION * np.square(matrix).sum()
        blocks = (chain.read_stem(index, *span) for span in excerpts)
        covariance = np.sum([block @ block.T for block in blocks], axis=0, dtype=float)
        return matrix, _compute_unmixing(matrix, covariance, min_gain)

    return list(chain.problem.map(build, range(len(chain.matrices))))


@dataclass(frozen=True)
class ChainQuantiser:
    chain: SignalChain
    matrices: list[tuple[Float32Array, Float32Array]]
    frame_energies: Float64Array
    """(frames, stems), of the stems as supplied. A stem that cannot be restored has none."""
    spectra: Float64Array
    """(stems, 2, bins): the same energies, of mid and side, by frequency."""
    byte_price: float

    def _quantise_responses(self) -> tuple[Response | None, ...]:
        edges, basis = build_response_bands(self.chain.problem.sample_rate)
        cumulative = np.pad(self.spectra.cumsum(2), ((0, 0), (0, 0), (1, 0)))
        positions = np.linspace(0, edges[-1], cumulative.shape[2])
        energies = np.diff(
            [[np.interp(edges, positions, row) for row in rows] for rows in cumulative]
        )
        *own, common, side = self.chain.responses @ basis.T
        # An error in a response is divided by that response when the stem is restored.
        frequencies_hz = edges[:-1] / edges[-1] * self.chain.problem.sample_rate / 2
        min_gains = effects.compute_min_inverted_gain(frequencies_hz)
        gains = np.maximum(np.abs(own * common), min_gains) ** -2
        weights = energies.clip(0) * gains[:, None]

        def quantise(
            target: np.ndarray, band_weights: Float64Array
        ) -> tuple[Response | None, np.ndarray]:
            return quantisers.quantise_response(target, band_weights, basis, self.byte_price)

        common_response, sent = quantise(common, (weights.sum(1) * np.abs(own) ** 2).sum(0))
        side_response = quantise(side, (weights[:, 1] * np.abs(own * common) ** 2).sum(0))[0]
        sent_power = np.square(np.abs(sent)) + 1e-9
        stem_responses = [
            quantise(values * common * sent.conj() / sent_power, row.sum(0) * sent_power)[0]
            for values, row in zip(own, weights, strict=True)
        ]
        return *stem_responses, common_response, side_response

    def _quantise_curve(
        self, gains: np.ndarray, weights: Float64Array
    ) -> tuple[GainCurve | None, Float64Array]:
        chain = self.chain
        return quantisers.quantise_curve(
            gains.astype(np.float32), weights, chain.hop, chain.problem.length, self.byte_price
        )

    def _quantise_gains(
        self,
    ) -> tuple[list[GainCurve | None], list[GainCurve | None], GainCurve | None]:
        """Faders, shelves and master gain. Each later curve corrects what it can of the earlier."""
        chain, problem = self.chain, self.chain.problem
        faders, values = zip(
            *map(self._quantise_curve, chain.stem_gains.T, self.frame_energies.T), strict=True
        )
        sent = np.array(values).T.clip(effects.MIN_INVERTED_GAIN)
        weights = self.frame_energies * (chain.stem_gains > effects.MIN_INVERTED_GAIN)
        frame_weights = weights.sum(1)
        log_errors = np.log(chain.stem_gains.clip(effects.MIN_INVERTED_GAIN) / sent)
        correction = (weights * log_errors).sum(1) / (frame_weights + 1e-30)

        spectrum = self.spectra.sum((0, 1))
        frequencies = (np.arange(len(spectrum)) + 0.5) * problem.sample_rate / 2 / len(spectrum)
        shapes = np.vstack([effects.compute_shelf_shapes(frequencies), np.ones(len(spectrum))])
        gram = (shapes * spectrum) @ shapes.T / (spectrum.sum() + 1e-30) + 1e-6 * np.eye(
            len(shapes)
        )
        feedback = np.linalg.cholesky(np.linalg.inv(gram))
        targets, shelves = np.column_stack([chain.shelf_gains, correction]), []
        for index in range(len(effects.SHELF_HZ)):
            limit = (MAX_SHELF_LOG2_GAIN - 1) * np.log(2)
            target = targets[:, index].clip(-limit, limit)
            shelf, sent = self._quantise_curve(
                np.exp(target), frame_weights / feedback[index, index] ** 2
            )
            shelves.append(shelf)
            targets += np.outer(
                np.log(sent) - targets[:, index], feedback[:, index] / feedback[index, index]
            )

        positions = np.arange(len(chain.master_gain)) / MASTER_KNOTS_PER_FRAME
        frames = np.arange(len(targets))
        master = chain.master_gain * np.exp(
            np.interp(positions, frames, targets[:, -1]).clip(-1, 1)
        )
        master_weights = np.interp(positions, frames, frame_weights) / MASTER_KNOTS_PER_FRAME
        master_gain, _ = quantisers.quantise_curve(
            master.astype(np.float32),
            master_weights,
            chain.master_hop,
            problem.length,
            self.byte_price,
            16 * quantisers.MAX_CURVE_KNOTS,
        )
        return list(faders), shelves, master_gain

    def quantise(self) -> MixingModel:
        chain = self.chain
        faders, shelves, master_gain = self._quantise_gains()
        spectra = self.spectra[:, : chain.returns.shape[2]]
        returns = [
            quantisers.quantise_return(taps, sends, spectra, self.byte_price)
            for taps, sends in zip(chain.returns, chain.sends.T, strict=True)
        ]
        studio = StudioModel(
            chain.problem.sample_rate,
            tuple(chain.delays.tolist()),
            self._quantise_responses(),
            tuple(shelves),
            tuple(effect for effect in returns if effect),
        )
        parameters = (
            StemMixingParameters(*pair, fader=fader)
            for pair, fader in zip(self.matrices, faders, strict=True)
        )
        return MixingModel(
            tuple(parameters), MasterBus(master_gain, declipper=chain.declipper), studio=studio
        )
