"""The inputs of the mixing fit, and a first pass that says whether they sum and where to sample."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

import numpy as np

from isscodec.dsp.arrays import Float64Array
from isscodec.dsp.energy import compute_energy
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal
from isscodec.model.curves import get_filter_length
from isscodec.model.mixing import build_default_matrix, multiply_block
from isscodec.runtime.parallel import map_in_order

Span = tuple[int, int]
Job = TypeVar("Job")
Result = TypeVar("Result")

EVEN_EXCERPT_COUNT = 6  # tuned
MIN_SAMPLED_FRACTION = 0.5  # tuned: a stem's energy in the excerpts, over that in its loudest


@dataclass(frozen=True)
class MixingProblem:
    """The stems and the mix, which is at least as long as each of them."""

    stems: Sequence[Signal]
    mix: Signal
    sample_rate: int
    threads: int | None

    @property
    def length(self) -> int:
        return self.mix.length

    @property
    def block_length(self) -> int:
        """About 0.7 s: much longer than an equaliser's ringing."""
        return 2 * get_filter_length(self.sample_rate)

    @property
    def all_spans(self) -> list[Span]:
        """Consecutive spans of about 5 s that cover the song."""
        return split_range(0, self.length, 7 * self.block_length)

    def map(self, work: Callable[[Job], Result], jobs: Iterable[Job]) -> Iterator[Result]:
        return map_in_order(work, jobs, self.threads)


class PartialMaster(NamedTuple):
    """An instrumental or a cappella master."""

    signal: Signal
    stem_indices: Sequence[int]
    """The stems that it may contain."""


@dataclass(frozen=True)
class MixStatistics:
    stem_energies: Float64Array
    """(stems, blocks)."""
    mix_energy: float
    mix_peak: float
    mix_span: Span
    """Outside it, the mix is digital silence."""
    unity_sum_error: float
    """The energy of the mix minus the unity-gain sum of the stems."""


def measure_mix_statistics(problem: MixingProblem) -> MixStatistics:
    matrices = [
        build_default_matrix(problem.mix.channel_count, stem.channel_count)
        for stem in problem.stems
    ]

    def measure_block(start: int) -> list[float]:
        error = problem.mix.read(start, start + problem.block_length)
        active = start + np.flatnonzero(error.any(0))
        edges = (active[0], active[-1] + 1) if len(active) else (problem.length, 0)
        row = [*edges, max(error.max(), -error.min()), compute_energy(error)]
        for stem, matrix in zip(problem.stems, matrices, strict=True):
            block = stem.read(start, start + problem.block_length)
            error -= multiply_block(matrix, block)
            row.append(compute_energy(block))
        return [*row, compute_energy(error)]

    def measure_excerpt(span: Span) -> Float64Array:
        return np.array([measure_block(start) for start in range(*span, problem.block_length)])

    table = np.concatenate(list(problem.map(measure_excerpt, problem.all_spans))).T
    starts, stops, peaks, mix_energies, *_, errors = table
    mix_span = int(starts.min()), int(stops.max())
    return MixStatistics(table[4:-1], mix_energies.sum(), peaks.max(), mix_span, errors.sum())


def choose_excerpts(
    problem: MixingProblem, statistics: MixStatistics, delays: Sequence[int]
) -> list[Span]:
    """Excerpts spread evenly over the mix, and one more for each stem that those miss."""
    excerpts = problem.all_spans
    positions = (np.arange(EVEN_EXCERPT_COUNT) + 0.5) * len(excerpts) / EVEN_EXCERPT_COUNT
    chosen = set(positions.astype(int).tolist())
    for block_energies, delay in zip(statistics.stem_energies, delays, strict=True):
        cumulative = np.concatenate([[0], block_energies.cumsum()])
        edges = (np.array(excerpts) - delay) / problem.block_length
        energies = np.diff(np.interp(edges, np.arange(len(cumulative)), cumulative))[:, 0]
        if energies[sorted(chosen)].sum() < MIN_SAMPLED_FRACTION * energies.max():
            chosen.add(int(energies.argmax()))
    return [excerpts[index] for index in sorted(chosen)]


def fits_unity_sum(problem: MixingProblem) -> bool:
    """Whether a unity-gain sum in the mix's channels keeps every channel of every stem."""
    return all(stem.channel_count <= problem.mix.channel_count for stem in problem.stems)
