"""How much error the codec will leave at a rate, which sets what a byte of model must save."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from isscodec.dsp.arrays import Float32Array, Float64Array
from isscodec.dsp.signal import Signal
from isscodec.dsp.stft import Stft
from isscodec.encoder.mixing.problem import MixingProblem, MixStatistics, Span, choose_excerpts
from isscodec.model.effects import build_mid_side_matrix

FRAMES_PER_BLOCK = 16
TILE_BINS = 4
POWER_CLASSES = np.geomspace(1e-20, 1e20, 401)


@dataclass(frozen=True)
class StemSpectra:
    """The stems' power, measured on excerpts and scaled to the whole song."""

    coefficient_counts: Float64Array
    """In each of `POWER_CLASSES`, without the loudest stem of each tile, which the mix gives."""
    energies: Float64Array
    """(stems, 2, bins): each stem's mid and other channels, and its side channel."""

    def compute_noise_power(self, byte_count: float) -> float:
        """About the error in each coded coefficient of such a file, by reverse water-filling."""
        log_powers = np.log2(POWER_CLASSES[:-1])
        bits = 0.5 * np.maximum(log_powers - log_powers[:, None], 0) @ self.coefficient_counts
        return float(np.exp2(np.interp(8 * byte_count, bits[::-1], log_powers[::-1])))

    def compute_noise_energy(self, noise_power: float) -> float:
        return float(np.minimum(POWER_CLASSES[:-1], noise_power) @ self.coefficient_counts)


def _compute_powers(stem: Signal, span: Span, stft: Stft, channel_count: int) -> Float32Array:
    """(channel_count, frames, bins), for frames that do not overlap."""
    block = stem.read(span[0], span[1] + (span[0] - span[1]) % stft.window_length)
    frames = (build_mid_side_matrix(len(block)) @ block).reshape(len(block), -1, stft.window_length)
    powers = np.square(np.abs(stft.transform(frames)[..., 0, :-1])) / stft.hop
    return np.pad(powers, ((0, channel_count - len(block)), (0, 0), (0, 0)))


def measure_stem_spectra(problem: MixingProblem, statistics: MixStatistics) -> StemSpectra:
    stft = Stft(problem.block_length // FRAMES_PER_BLOCK, overlap=2)
    channel_count = max(2, *(stem.channel_count for stem in problem.stems))
    excerpts: Sequence[Span] = choose_excerpts(problem, statistics, [0] * len(problem.stems))

    def measure(span: Span) -> tuple[Float64Array, Float64Array]:
        powers = np.array([_compute_powers(s, span, stft, channel_count) for s in problem.stems])
        tiles = np.mean([powers[..., offset::TILE_BINS] for offset in range(TILE_BINS)], axis=0)
        np.put_along_axis(tiles, tiles.argmax(0)[None], 0, axis=0)
        spectra = powers.sum(2, dtype=float)
        pair = np.stack([spectra.sum(1) - spectra[:, 1], spectra[:, 1]], axis=1).clip(0)
        return np.histogram(tiles, POWER_CLASSES)[0].astype(float), pair

    counts, spectra = (
        np.sum(parts, 0) for parts in zip(*problem.map(measure, excerpts), strict=True)
    )
    scale = problem.length / sum(stop - start for start, stop in excerpts)
    totals = statistics.stem_energies.sum(1) / (spectra.sum((1, 2)) + 1e-30)
    return StemSpectra((counts + 1e-3) * 2 * TILE_BINS * scale, spectra * totals[:, None, None])
