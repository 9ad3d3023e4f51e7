"""Finds signals that are unity-gain sums of others: duplicates, submixes and the unmastered mix."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import Signal

EXCERPT_COUNT, EXCERPT_LENGTH = 64, 1024  # tuned: the excerpts of the screening pass
MIN_SAMPLE_COUNT = 4096  # in a shorter clip, one signal can be the sum of two others by chance
READ_LENGTH = 64 * EXCERPT_LENGTH
MAX_ERROR_RATIO = 10 ** (-25 / 10)  # tuned: allows some clipping
DITHER_POWER = 2.0**-28  # tuned: 2 LSB RMS at 16 bits for each signal, for noise-shaped dither
CLIPPING_THRESHOLD = 0.999  # tuned: a sample of this magnitude, up to 1, may be clipped
COPY_TOLERANCE = 2**-20  # tuned: covers the float32 rounding error of a sum


@dataclass(frozen=True)
class SumAnalysis:
    mix_is_sum: bool
    """The mix is the sum of all the signals, so none is redundant."""
    submixes: dict[int, frozenset[int]]
    """By signal index, the components of each redundant signal. No component is redundant."""
    duplicates: dict[int, int]
    """Signals equal to an earlier one, where the mix does not show that one is redundant."""
    near_sums: frozenset[int]
    """Signals that match a sum overall, but not in every block and channel."""


def analyse_sums(
    signals: Sequence[Signal], is_likely_mixdown: Sequence[bool], mix: Signal | None
) -> SumAnalysis:
    """Find the sums among `signals`. They are read in full only if excerpts show a candidate."""
    length = max(signal.length for signal in signals)
    if length < MIN_SAMPLE_COUNT:
        return SumAnalysis(False, {}, {}, frozenset())
    inputs = [*signals, mix] if mix else signals
    starts = range(0, length, max(length // EXCERPT_COUNT, EXCERPT_LENGTH))
    gram = _compute_gram(inputs, [(start, start + EXCERPT_LENGTH) for start in starts])
    indices = range(len(signals))
    if mix and _compute_error(gram, -1, indices) <= MAX_ERROR_RATIO * gram[-1, -1]:
        # Relative to the quietest signal too, or a quiet duplicate would pass as part of the mix.
        energies = gram.diagonal()
        if _compute_error(gram, -1, indices) <= energies[energies > 0].min(initial=np.inf) / 2:
            return SumAnalysis(True, {}, {}, frozenset())
    active_indices = {index for index in indices if gram[index, index] > 0}
    if not any(_find_components(gram, index, active_indices - {index}) for index in active_indices):
        return SumAnalysis(False, {}, {}, frozenset())
    gram = _compute_gram(inputs, split_range(0, length, READ_LENGTH))
    return _select_submixes(signals, is_likely_mixdown, gram, mix is not None)


def is_sum_of(target: Signal, components: Sequence[Signal]) -> bool:
    """Return whether `target` is the sum in every block and channel, up to dither and clipping."""
    signals = [target, *components]
    noise_energy = DITHER_POWER * len(signals) * EXCERPT_LENGTH
    for start in range(0, max(signal.length for signal in signals), READ_LENGTH):
        samples = _read_stacked(signals, start, start + READ_LENGTH)
        observed, expected = samples[0], samples[1:].sum(0)
        is_clipped = (np.abs(observed) >= CLIPPING_THRESHOLD) & (np.abs(observed) <= 1)
        is_clipped &= observed * expected > observed * observed
        error = np.where(is_clipped, 0, observed - expected)
        error_energies = np.square(error).reshape(-1, EXCERPT_LENGTH).sum(1)
        energies = np.square(observed).reshape(-1, EXCERPT_LENGTH).sum(1)
        if (error_energies > MAX_ERROR_RATIO * energies + noise_energy).any():
            return False
    return True


def is_copy_of(signal: Signal, reference: Signal) -> bool:
    """Return whether the shapes are equal, and the samples are equal up to float32 rounding."""
    return (signal.channel_count, signal.length) == (
        reference.channel_count,
        reference.length,
    ) and all(
        np.allclose(
            signal.read(start, stop), reference.read(start, stop), rtol=0, atol=COPY_TOLERANCE
        )
        for start, stop in split_range(0, signal.length, READ_LENGTH)
    )


def _select_submixes(
    signals: Sequence[Signal], is_likely_mixdown: Sequence[bool], gram: np.ndarray, has_mix: bool
) -> SumAnalysis:
    """Select redundant signals. A sum that the mix contains besides its components is a stem."""
    energies = gram.diagonal()
    retained = {index for index in range(len(signals)) if energies[index] > 0}
    submixes: dict[int, frozenset[int]] = {}
    duplicates: dict[int, int] = {}
    near_sums: set[int] = set()
    # Of two duplicates, the one named like a mixdown is tested, and so removed, first.
    priorities = energies[: len(signals)] * np.where(is_likely_mixdown, 1 + MAX_ERROR_RATIO, 1)
    for index in sorted(retained, key=lambda index: (priorities[index], index), reverse=True):
        candidates = retained - {index}
        components = _find_components(gram, index, candidates)
        max_error = MAX_ERROR_RATIO * energies[index]
        if not components or (has_mix and _compute_error(gram, -1, retained) <= max_error):
            continue
        if not is_sum_of(signals[index], [signals[component] for component in components]):
            near_sums.add(index)
        elif len(components) > 1 or (has_mix and _compute_error(gram, -1, candidates) <= max_error):
            submixes = {
                submix: members - {index} | components if index in members else members
                for submix, members in submixes.items()
            }
            submixes[index], retained = components, candidates
        elif min(components) not in duplicates:
            duplicates[index] = min(components)
    return SumAnalysis(False, submixes, duplicates, frozenset(near_sums))


def _read_stacked(signals: Sequence[Signal], start: int, stop: int) -> Float32Array:
    """Return (signals, channels, samples). A mono signal is copied to left and right."""
    channel_count = max(signal.channel_count for signal in signals)
    samples = np.zeros((len(signals), channel_count, stop - start), np.float32)
    for row, signal in zip(samples, signals, strict=True):
        row[: max(signal.channel_count, 2)] = signal.read(start, stop)
    return samples


def _compute_gram(signals: Sequence[Signal], ranges: Iterable[tuple[int, int]]) -> np.ndarray:
    """Return the (signals, signals) matrix of inner products over the sample `ranges`."""
    gram = np.zeros((len(signals), len(signals)))
    for start, stop in ranges:
        rows = _read_stacked(signals, start, stop).reshape(len(signals), -1).astype(np.float64)
        gram += rows @ rows.T
    return gram


def _compute_error(gram: np.ndarray, target: int, components: Iterable[int]) -> float:
    """Return the energy of the target minus the components. Index -1 is the mix."""
    weights = np.zeros(len(gram))
    weights[list(components)] = -1
    weights[target] = 1
    return float(weights @ gram @ weights)


def _find_components(gram: np.ndarray, target: int, candidates: set[int]) -> frozenset[int]:
    """Return the subset of `candidates` that sums to the target, by greedy search, if any."""
    components: frozenset[int] = frozenset()
    for _ in range(2 * len(candidates)):
        moves = [components, *(components ^ {candidate} for candidate in sorted(candidates))]
        best_move = min(moves, key=lambda move: _compute_error(gram, target, move))
        if best_move is components:
            break
        components = best_move
    is_match = _compute_error(gram, target, components) <= MAX_ERROR_RATIO * gram[target, target]
    return components if is_match else frozenset()
