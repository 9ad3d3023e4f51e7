"""Separates a mix by any combination of guides."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from threadpoolctl import threadpool_limits

from isscodec.audio.names import normalise_name
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import LazySignal, split_range
from isscodec.dsp.signal import ArraySignal, Progress, Signal
from isscodec.dsp.stft import BLOCK_SAMPLES
from isscodec.errors import InputError
from isscodec.runtime.parallel import map_in_order
from isscodec.separation.analysis import DEFAULT_WINDOW_SECONDS, REST, MixAnalysis, check_duration
from isscodec.separation.banded_stft import BandedStft
from isscodec.separation.common_part import estimate_common_part
from isscodec.separation.guides.base import Guidance, WarningCallback
from isscodec.separation.labels import LabelTrack
from isscodec.separation.methods.base import SeparationProblem
from isscodec.separation.methods.registry import select_method
from isscodec.separation.wiener_filter import MultichannelWienerFilter

COMMON, DIALOGUE = "common", "dialogue"  # the stems that replace `REST` with language versions
MAX_SOURCE_COUNT = 64  # a documented limit
MAX_SOURCE_MINUTES = 300  # limits memory: a source's spectrogram takes about 5 MB per minute

BlockReader = Callable[[int, int], dict[str, Float32Array]]
"""Maps a range of samples to each stem's (channels, samples)."""


@dataclass(frozen=True)
class SeparationPipeline:
    """A mix and its loaded guides.

    With language versions, the mix is first split into its common part and its dialogue. Guides
    to dialogue then split the dialogue, and the other guides split the common part.
    """

    mix: Signal
    sample_rate: int
    display_name: str
    guidance: Guidance
    warn: WarningCallback
    threads: int | None = None

    @cached_property
    def _labels(self) -> LabelTrack:
        return LabelTrack.merge(self.guidance.label_tracks)

    @cached_property
    def _canonical_names(self) -> dict[str, str]:
        """The first spelling of each normalised name, so that letter case makes no new source."""
        canonical_names = {REST: REST, COMMON: REST} if self.guidance.versions else {REST: REST}
        names = [name for builder in self.guidance.model_builders for name in builder.source_names]
        for name in [*names, *self._labels.source_names]:
            canonical_names.setdefault(normalise_name(name), name)
        return canonical_names

    def _get_canonical_name(self, name: str) -> str:
        return self._canonical_names[normalise_name(name)]

    def _list_guided_names(self) -> list[str]:
        return [name for name in self._canonical_names.values() if name != REST]

    def _list_speaker_names(self) -> list[str]:
        """Return the sources to extract from the dialogue. Without versions there are none."""
        speaker_names = {
            self._get_canonical_name(name)
            for builder in self.guidance.model_builders
            if self.guidance.versions and builder.is_dialogue
            for name in builder.source_names
        }
        return [name for name in self._list_guided_names() if name in speaker_names]

    def list_stem_names(self) -> list[str]:
        """Return the names of the output stems, without analysing any audio."""
        if not self.guidance.versions:
            return [*self._list_guided_names(), REST]
        if DIALOGUE in self._canonical_names:
            raise InputError(
                f"the language versions already give a stem named '{DIALOGUE}'; "
                "rename the guide's source"
            )
        return [*self._list_guided_names(), COMMON, DIALOGUE]

    def _check_limits(self) -> None:
        seconds, source_count = self.mix.length / self.sample_rate, len(self.list_stem_names())
        check_duration(self.display_name, seconds)
        if source_count > MAX_SOURCE_COUNT or source_count * seconds / 60 > MAX_SOURCE_MINUTES:
            raise InputError(
                f"the guides name {source_count} sources, and the limit is {MAX_SOURCE_COUNT}, or "
                f"{MAX_SOURCE_MINUTES} minutes over all sources; merge some, or split the mix"
            )
        for label_track in self.guidance.label_tracks:
            label_track.check_bounds(seconds, self.sample_rate)

    def _read_into_memory(self, signal: Signal) -> Signal:
        samples = np.empty((signal.channel_count, signal.length), np.float32)
        sample_ranges = split_range(0, signal.length, BLOCK_SAMPLES)
        blocks = map_in_order(lambda bounds: signal.read(*bounds), sample_ranges, self.threads)
        for (start, stop), block in zip(sample_ranges, blocks, strict=True):
            samples[:, start:stop] = block
        return ArraySignal(samples)

    def _build_problem(
        self, signal: Signal, source_names: list[str], guided_names: list[str]
    ) -> SeparationProblem:
        """Analyse `signal`, and collect the models and labels of the sources in `guided_names`."""
        builders = [
            builder
            for builder in self.guidance.model_builders
            if any(self._get_canonical_name(name) in guided_names for name in builder.source_names)
        ]
        window_seconds = min((b.window_seconds for b in builders), default=DEFAULT_WINDOW_SECONDS)
        transform = BandedStft.from_duration(window_seconds, self.sample_rate)
        if self.guidance.versions:  # the common part is costly to compute, and is read many times
            signal = self._read_into_memory(signal)
        analysis = MixAnalysis.from_signal(signal, transform, self.threads)
        if not analysis.spectrogram.any():
            raise InputError(f"{self.display_name}: is silent, so there is nothing to separate")
        models = [
            (self._get_canonical_name(name), model)
            for builder in builders
            for name, model in builder.build_models(analysis, self.warn)
        ]
        return SeparationProblem(
            analysis,
            source_names,
            models=[(name, model) for name, model in models if name in guided_names],
            labels=self._labels.map_names(self._get_canonical_name).select_sources(guided_names),
            max_unexplained_ratio=min((b.max_unexplained_ratio for b in builders), default=0),
            warn=self.warn,
        )

    def _split_signal(
        self, signal: Signal, names: list[str], remainder_name: str, progress: Progress | None
    ) -> BlockReader:
        """Split `signal` into the sources in `names`, and the remainder."""
        if not names:
            return lambda start, stop: {remainder_name: signal.read(start, stop)}
        source_names = [*names, REST]
        # A guide to `REST` describes the music and effects, never the dialogue.
        guided_names = names if remainder_name == DIALOGUE else source_names
        problem = self._build_problem(signal, source_names, guided_names)
        masks = select_method(problem).compute_masks(problem, progress)
        wiener_filter = MultichannelWienerFilter(problem.analysis, masks)
        stem_names = [*names, remainder_name]
        return lambda *bounds: dict(zip(stem_names, wiener_filter.read(*bounds), strict=True))

    def _split_versions(self, progress: Progress | None) -> BlockReader:
        """Split the mix into its common part and its dialogue, and each of these by its guides."""
        mix, speaker_names = self.mix, self._list_speaker_names()
        music_names = [name for name in self._list_guided_names() if name not in speaker_names]
        common = estimate_common_part(mix, self.guidance.versions, self.sample_rate)
        readers = [self._split_signal(common, music_names, COMMON, progress)]
        if speaker_names:
            dialogue = LazySignal(
                mix.channel_count,
                mix.length,
                lambda start, stop: mix.read(start, stop) - common.read(start, stop),
            )
            progress = None if music_names else progress
            readers.append(self._split_signal(dialogue, speaker_names, DIALOGUE, progress))

        def read_block(start: int, stop: int) -> dict[str, Float32Array]:
            stems = {name: stem for read in readers for name, stem in read(start, stop).items()}
            stems.pop(DIALOGUE, None)
            return stems | {DIALOGUE: mix.read(start, stop) - sum(stems.values())}

        return read_block

    def separate_mix(self, progress: Progress | None = None) -> Iterator[dict[str, Float32Array]]:
        """Fit the models now, and return consecutive blocks of the stems, which sum to the mix."""
        stem_names, guided_names = self.list_stem_names(), self._list_guided_names()
        if guided_names:
            self._check_limits()
        elif not self.guidance.versions:
            raise InputError(f"the guides name nothing but '{REST}'; name a source to extract")
        with threadpool_limits(1):  # the order of BLAS's sums depends on its thread count
            if self.guidance.versions:
                read_block = self._split_versions(progress)
            else:
                read_block = self._split_signal(self.mix, guided_names, REST, progress)

        def read_in_stem_order(bounds: tuple[int, int]) -> dict[str, Float32Array]:
            stems = read_block(*bounds)
            return {name: stems[name] for name in stem_names}

        sample_ranges = split_range(0, self.mix.length, BLOCK_SAMPLES)
        return map_in_order(read_in_stem_order, sample_ranges, self.threads)
