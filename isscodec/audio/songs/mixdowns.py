"""Distinguishes stems from mixdowns by content.

A mixdown is a sum of stems, possibly mastered: a master, an instrumental, an a cappella or a
submix. Exact sums are found by `sums`, and processed ones by regression in `coherence`.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from isscodec.audio.songs.coherence import CrossSpectra, Regression, estimate_delays
from isscodec.audio.songs.name_hints import get_name_hint, remove_common_words, suggests_bus
from isscodec.audio.songs.sums import MIN_SAMPLE_COUNT, analyse_sums
from isscodec.audio.voice_names import is_voice_name
from isscodec.dsp.signal import Signal

# All tuned. Fractions of a signal's power that the stems must explain for it to be a mixdown:
MIN_EXPLAINED_RATIO = 0.85
MIN_EXPLAINED_RATIO_OF_FULL_MIX = 0.7
MIN_EXPLAINED_RATIO_OF_LARGE_MIX = 0.55
MIN_EXPLAINED_RATIO_WITH_HINT = 0.45
LARGE_MIX_STEM_COUNT = 6  # a microphone rarely picks up this many sources coherently
MIN_JOINT_IMPROVEMENT = 0.05  # of the explained ratio over that of the best single stem
MAX_CANCELLATION_RATIO = 1.5  # above it a signal is a difference of others, not a sum
MIN_PAIR_COHERENCE = 0.3  # with one other signal; above it both may be mixdowns
MIN_TOTAL_COHERENCE = 0.2  # with all other signals; below it a signal is not tested


@dataclass(frozen=True)
class MixdownMatch:
    present: frozenset[int]
    absent: frozenset[int]
    """The indices of the stems that it contains and lacks. Others are too quiet to decide."""
    delay: int = 0
    """Relative to the stems, in samples."""
    is_exact: bool = False
    """It is the unity-gain sum of the `present` stems."""
    is_full_mix: bool = False
    """It is a candidate for the song's mix."""


@dataclass(frozen=True)
class Classification:
    """The signals that are not ordinary stems, by index."""

    mixdowns: dict[int, MixdownMatch] = field(default_factory=dict)
    redundant_stems: dict[int, frozenset[int]] = field(default_factory=dict)
    """Stems that resemble a sum of others, without the evidence to skip them."""
    unconfirmed_hints: frozenset[int] = frozenset()
    """Stems whose names suggest a mix."""


def classify_signals(
    names: Sequence[str],
    signals: Sequence[Signal],
    stem_count: int,
    mix: Signal | None,
    sample_rate: int,
) -> Classification:
    """Find the mixdowns among `signals`, of which only the first `stem_count` can be stems."""
    classifier = _Classifier(names, stem_count)
    is_likely_mixdown = [
        bool(hint) or index >= stem_count for index, hint in enumerate(classifier.hints)
    ]
    sums = analyse_sums(signals[:stem_count], is_likely_mixdown[:stem_count], mix)
    if sums.mix_is_sum and stem_count == len(signals):
        return Classification()
    matches = {
        index: MixdownMatch(components, frozenset(), is_exact=True)
        for index, components in sums.submixes.items()
    }
    redundant_stems = {index: frozenset([original]) for index, original in sums.duplicates.items()}
    indices = [index for index in range(len(signals)) if index not in matches]
    if len(indices) > 2 and max(signal.length for signal in signals) >= MIN_SAMPLE_COUNT:
        outcomes = [
            (delays, classifier.regress_candidates(spectra, indices, sums.near_sums))
            for delays, spectra in _list_alignments(
                signals, indices, is_likely_mixdown, sample_rate
            )
        ]
        delays, regressions = max(outcomes, key=lambda outcome: _score_mixdowns(outcome[1]))
        for index, (regression, is_mixdown) in regressions.items():
            if is_mixdown and (index >= stem_count or not sums.mix_is_sum):
                stem_delay = int(np.median([delays[stem] for stem in regression.present]))
                delay = delays[index] - stem_delay
                matches[index] = MixdownMatch(regression.present, regression.absent, delay)
            elif _resembles_mixdown(regression) and not sums.mix_is_sum:
                redundant_stems[index] = regression.present
    stems = frozenset(range(stem_count)) - set(matches)
    return Classification(
        {index: classifier.resolve_match(index, matches, stems, signals) for index in matches},
        {index: members & stems for index, members in redundant_stems.items() if index in stems},
        frozenset(index for index in stems if classifier.hints[index] == "mix"),
    )


class _Classifier:
    def __init__(self, names: Sequence[str], stem_count: int) -> None:
        self.stem_count = stem_count
        distinct_names = [*remove_common_words(list(names[:stem_count])), *names[stem_count:]]
        self.hints = [get_name_hint(name) for name in distinct_names]
        self.bus_indices = {
            index for index, name in enumerate(distinct_names) if suggests_bus(name)
        }
        self.voice_indices = {
            index
            for index, name in enumerate(distinct_names)
            if is_voice_name(name) or self.hints[index] == "a cappella"
        }

    def regress_candidates(
        self, spectra: CrossSpectra, indices: Sequence[int], near_sums: frozenset[int]
    ) -> dict[int, tuple[Regression, bool]]:
        """Return, for each signal coherent with others, its regression and whether it is a mixdown.

        `mix = a + b` also gives `a = mix - b`. The signals most coherent with the others are
        therefore removed first, and then tested, in reverse order, against those that remain.
        """
        if not spectra.is_reliable:
            return {}
        coherences = spectra.compute_coherences()
        stems = [index for index in indices if index < self.stem_count]
        candidates = [index for index in indices if index >= self.stem_count]
        while len(stems) > 2:
            totals = coherences[np.ix_(stems, stems)].sum(1)
            if totals.max() < MIN_TOTAL_COHERENCE:
                break
            candidates.append(stems.pop(len(stems) - 1 - int(totals[::-1].argmax())))
        results: dict[int, tuple[Regression, bool]] = {}

        def test_signal(index: int) -> bool:
            regression = spectra.regress_bands(index, [stem for stem in stems if stem != index])
            results[index] = regression, self.is_mixdown(index, regression, index in near_sums)
            return results[index][1]

        for index in reversed(candidates):
            if index < self.stem_count and not test_signal(index):
                stems.append(index)
        # An a cappella and the only vocal stem are symmetric in content, so the name decides.
        for index in [stem for stem in stems if self.hints[stem]]:
            if len(stems) > 2 and test_signal(index):
                stems.remove(index)
        for index in candidates:
            if index not in stems:
                test_signal(index)
        return results

    def is_mixdown(self, index: int, regression: Regression, is_near_sum: bool) -> bool:
        """Compare the explained ratio with a threshold that depends on the other evidence."""
        present, absent, hint = regression.present, regression.absent, self.hints[index]
        if not present or regression.cancellation_ratio > MAX_CANCELLATION_RATIO:
            return False
        is_outside = index >= self.stem_count
        is_majority = len(present) > max(len(absent), 1)
        is_instrumental = len(present) > 1 and bool(absent) and absent <= self.voice_indices
        if (
            (is_outside and len(present) > 1)
            or (hint == "mix" and is_majority)
            or (hint == "instrumental" and (is_majority or is_instrumental))
            or (hint == "a cappella" and present <= self.voice_indices)
        ):
            return regression.explained_ratio >= MIN_EXPLAINED_RATIO_WITH_HINT
        if is_outside or hint in ("instrumental", "a cappella"):
            return regression.explained_ratio >= MIN_EXPLAINED_RATIO
        # A second microphone on one source is explained by the first alone.
        if regression.explained_ratio < regression.single_ratio + MIN_JOINT_IMPROVEMENT:
            return False
        if len(present) >= LARGE_MIX_STEM_COUNT and not absent:
            return regression.explained_ratio >= MIN_EXPLAINED_RATIO_OF_LARGE_MIX
        if (len(present) > 1 and not absent) or (is_instrumental and not is_near_sum):
            return regression.explained_ratio >= MIN_EXPLAINED_RATIO_OF_FULL_MIX
        # A processed sum of fewer stems may be a parallel-processing bus, which is a stem.
        lacks_one_stem = len(present) > 2 and len(absent) == 1 and not is_near_sum
        return lacks_one_stem and regression.explained_ratio >= MIN_EXPLAINED_RATIO

    def resolve_match(
        self,
        index: int,
        matches: dict[int, MixdownMatch],
        stems: frozenset[int],
        signals: Sequence[Signal],
    ) -> MixdownMatch:
        """Return the match in terms of the final `stems`, with `is_full_mix` set."""
        match, hint = matches[index], self.hints[index]
        nested = [matches[member].present for member in match.present if member in matches]
        present = match.present.union(*nested) & stems
        absent = match.absent & stems - present
        if match.is_exact:
            absent = frozenset(stem for stem in stems - present if not _is_silent(signals[stem]))
        lacks_voices = bool(absent & self.voice_indices) and not present & self.voice_indices
        # A master may omit an unused take or a click track.
        has_unused_stems = (
            len(present) > 2 * len(absent) and not lacks_voices and index not in self.bus_indices
        )
        is_full_mix = len(present) > 1 and (
            (hint is None and not absent)
            or (hint == "mix" and (not absent or has_unused_stems))
            or (hint == "instrumental" and not absent and not stems & self.voice_indices - present)
        )
        return MixdownMatch(present, absent, match.delay, match.is_exact, is_full_mix)


def _list_alignments(
    signals: Sequence[Signal],
    indices: Sequence[int],
    is_likely_mixdown: Sequence[bool],
    sample_rate: int,
) -> list[tuple[list[int], CrossSpectra]]:
    """Return zero delays and, if they differ, the estimated ones, which loops can make wrong."""
    zero_delays = [0] * len(signals)
    spectra = CrossSpectra(signals, zero_delays, sample_rate)
    # Two mixdowns with equal delays correlate at lag 0, so both get a low reference weight.
    has_coherent_pair = (
        spectra.compute_coherences()[np.ix_(indices, indices)].max(1) > MIN_PAIR_COHERENCE
    )
    estimates = estimate_delays(
        [signals[index] for index in indices],
        [
            is_likely_mixdown[index] or is_paired
            for index, is_paired in zip(indices, has_coherent_pair, strict=True)
        ],
        sample_rate,
    )
    if not any(estimates):
        return [(zero_delays, spectra)]
    delays_by_index = dict(zip(indices, estimates, strict=True))
    delays = [delays_by_index.get(index, 0) for index in range(len(signals))]
    return [(zero_delays, spectra), (delays, CrossSpectra(signals, delays, sample_rate))]


def _score_mixdowns(regressions: dict[int, tuple[Regression, bool]]) -> float:
    return sum(fit.explained_ratio for fit, is_mixdown in regressions.values() if is_mixdown)


def _resembles_mixdown(regression: Regression) -> bool:
    has_all_stems = len(regression.present) > 1 and not regression.absent
    min_ratio = MIN_EXPLAINED_RATIO_WITH_HINT if has_all_stems else MIN_EXPLAINED_RATIO
    return regression.explained_ratio >= min_ratio


def _is_silent(signal: Signal) -> bool:
    starts = range(0, signal.length, MIN_SAMPLE_COUNT)
    return not any(signal.read(start, start + MIN_SAMPLE_COUNT).any() for start in starts)
