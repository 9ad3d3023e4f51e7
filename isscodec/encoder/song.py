"""Encoding a song: fit the mixing model, divide the bitrate, run the core, measure the result."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING

from isscodec.bitstream.channel_layouts import pack_channel_layouts
from isscodec.bitstream.container import pack_side_info, round_up_bitrate
from isscodec.bitstream.side_info import (
    DELIVERY_CHUNK,
    LAYOUT_CHUNK,
    MAX_LAYERS,
    SEGMENT_UNIT,
    SUPPRESSION_CHUNK,
    VOICE_CHUNK,
    Mode,
    Payload,
    SampleFormat,
    SideInfo,
    StemInfo,
    Tune,
    find_limit_violation,
)
from isscodec.bitstream.suppression import StemSuppression, SuppressionReport, pack_suppression
from isscodec.bitstream.voices import pack_voices
from isscodec.dsp.energy import compute_ratio_db
from isscodec.dsp.lazy import resize_signal
from isscodec.dsp.signal import Progress, Signal, scale_progress
from isscodec.encoder.groups import choose_segment_length, encode_groups
from isscodec.encoder.mixing.problem import (
    MixingProblem,
    PartialMaster,
    fits_unity_sum,
    measure_mix_statistics,
)
from isscodec.encoder.overrides import EncoderOverrides
from isscodec.encoder.quality import StemQuality, measure_quality
from isscodec.encoder.quality_plan import QualityPlan, plan_quality
from isscodec.encoder.rate_control.budget import (
    compute_max_file_bytes,
    compute_min_file_bytes,
    compute_payload_budgets,
)
from isscodec.encoder.rate_control.controller import BudgetError
from isscodec.encoder.rate_control.quality_scale import MAX_QUALITY, MIN_QUALITY
from isscodec.encoder.segment import EncoderGroup
from isscodec.encoder.sources import SourcePlan, build_groups, plan_unity_sum
from isscodec.errors import InputError, UsageError
from isscodec.fingerprint.extraction import compute_fingerprint
from isscodec.fingerprint.probe_selection import add_verification
from isscodec.model.mixing import build_unity_sum

if TYPE_CHECKING:
    from isscodec.encoder.mixing.fit import MixingFitter

DEFAULT_KBPS_PER_STEM = 16
ARCHIVE_KBPS_PER_STEM = 4  # tuned: the lossless layer gains nothing from the lossy ones
MAX_KBPS = 1e7  # derived: more than 64 stems of 8 channels take as floats at 192 kHz
MAX_STEM_WEIGHT_DB = 30
EXACT_SUM_ERROR = 1e-12  # derived: of the stems' energy, above a float32 sum's rounding error
CODING_TIME_FRACTION = 0.75  # tuned: of an encode; measuring the result takes the rest


@dataclass(frozen=True)
class InputStem:
    name: str
    signal: Signal
    """At the mix's sample rate."""
    sample_format: SampleFormat = "float"


@dataclass(frozen=True)
class EncoderSettings:
    bitrates_kbps: tuple[float, ...] | None = None
    """Of the whole file in kbit/s, one for each layer."""
    mode: Mode = "posterior"
    tune: Tune = "listen"
    stem_weights_db: Mapping[str, float] = field(default_factory=dict)
    """The weight of each named stem's squared error."""
    threads: int | None = None
    voices: Sequence[str] = ()
    """The names of the stems that karaoke mutes. By default, a decoder goes by the names."""
    as_mixed: bool = False
    """Code the stems' contributions to the mix in their place, and send no mixing model."""
    min_suppression_db: float | None = None
    channel_layouts: Sequence[int | None] | None = None
    """The mix's, then each stem's."""
    lossless: bool = False
    """A lossless layer will be added, which lowers the default bitrate."""
    delivery: bytes = b""
    """The body of the delivery chunk."""
    qualities: tuple[float, ...] | None = None
    """One for each layer. `bitrates_kbps` are then upper limits: one, or one for each layer."""


@dataclass(frozen=True)
class EncodedSong:
    data: bytes
    side_info: SideInfo
    mix: Signal
    """The sum of the stems, if no mix was given."""
    explained_db: float
    """The mix's energy over that of what the stems leave of it: infinite for an exact sum."""
    stems: tuple[StemQuality, ...]


def _check_qualities(qualities: Sequence[float], settings: EncoderSettings) -> None:
    for quality in qualities:
        if not MIN_QUALITY <= quality <= MAX_QUALITY:
            raise UsageError(f"`quality={quality:g}` is outside {MIN_QUALITY} to {MAX_QUALITY}")
    layer_count, rate_count = len(set(qualities)), len(set(settings.bitrates_kbps or ()))
    if not 1 <= layer_count <= MAX_LAYERS:
        raise UsageError(f"`quality` takes 1 to {MAX_LAYERS} values, one for each layer")
    if settings.mode == "wiener" and layer_count > 1:
        raise UsageError("`mode='wiener'` has no layers; give one quality")
    if rate_count > 1 and rate_count != layer_count:
        raise UsageError(
            f"`rate` has {rate_count} distinct values and `quality` has {layer_count}; "
            "give one rate, or one for each quality"
        )


def check_options(settings: EncoderSettings, names: Sequence[str]) -> None:
    """Check the settings against the stems' `names` and the format's limits."""
    for name, weight_db in settings.stem_weights_db.items():
        if name not in names:
            raise UsageError(f"`favour` names no stem {name!r}; the stems are {', '.join(names)}")
        if not abs(weight_db) <= MAX_STEM_WEIGHT_DB:
            raise UsageError(
                f"`favour` of {weight_db:g} dB for {name} is outside "
                f"-{MAX_STEM_WEIGHT_DB} to {MAX_STEM_WEIGHT_DB} dB"
            )
    pack_voices(names, settings.voices)  # rejects an unknown name
    if settings.qualities is not None:
        _check_qualities(settings.qualities, settings)
    if (bitrates_kbps := settings.bitrates_kbps) is None:
        return
    if not all(0 < bitrate_kbps <= MAX_KBPS for bitrate_kbps in bitrates_kbps):
        raise UsageError(f"`rate` must be above 0 and at most {MAX_KBPS:.0f} kbit/s")
    if not 1 <= len(set(bitrates_kbps)) <= MAX_LAYERS:
        raise UsageError(f"`rate` takes 1 to {MAX_LAYERS} rates, one for each layer")
    if settings.mode == "wiener" and len(set(bitrates_kbps)) > 1:
        raise UsageError("`mode='wiener'` has no layers; give one rate")


def _build_header(
    stems: Sequence[InputStem], mix: Signal, sample_rate: int, settings: EncoderSettings
) -> SideInfo:
    """The side information with nothing coded yet."""
    side_info = SideInfo(
        sample_rate=sample_rate,
        length=max(mix.length, *(stem.signal.length for stem in stems)),
        channel_count=mix.channel_count,
        stems=tuple(
            StemInfo(stem.name, stem.signal.channel_count, stem.sample_format) for stem in stems
        ),
        mode=settings.mode,
        tune=settings.tune,
        mixing=b"",
        fingerprint=b"",
        payload=Payload(0, SEGMENT_UNIT, (), ()),
    )
    if violation := find_limit_violation(side_info):
        raise InputError(f"cannot encode this song: {violation}")
    return side_info


@dataclass(frozen=True)
class _CodingPlan:
    """All that precedes the core's work. The mixing model depends on the rates."""

    side_info: SideInfo
    sources: SourcePlan
    groups: list[EncoderGroup]
    stems: Sequence[Signal]
    """What a decoder returns by default."""


@dataclass(frozen=True)
class _SongEncoder:
    header: SideInfo
    problem: MixingProblem
    is_sum: bool
    settings: EncoderSettings
    partial_masters: Sequence[PartialMaster]
    overrides: EncoderOverrides | None

    @cached_property
    def _fitter(self) -> "MixingFitter | None":
        """None for an exact sum."""
        if self.is_sum:
            return None
        statistics = measure_mix_statistics(self.problem)
        max_error = EXACT_SUM_ERROR * statistics.stem_energies.sum()
        if fits_unity_sum(self.problem) and statistics.unity_sum_error <= max_error:
            return None
        # Imported here because scipy is slow to load, and an exact sum does without it.
        from isscodec.encoder.mixing.fit import MixingFitter

        return MixingFitter(self.header, self.problem, statistics)

    @cached_property
    def _supplied_quality_plan(self) -> QualityPlan:
        """For the stems as supplied, since the mixing fit needs the nominal sizes first."""
        return self._plan_quality(plan_unity_sum(self.header, self.problem.stems, math.inf))

    def _plan_quality(self, sources: SourcePlan) -> QualityPlan:
        qualities = sorted(set(self.settings.qualities or ()))
        return plan_quality(sources, self.problem.mix, qualities, self.settings.threads)

    def choose_noise_levels(self, sources: SourcePlan) -> list[float]:
        """One for each layer; empty without a quality target."""
        if not self.settings.qualities:
            return []
        if sources.contributions is None:
            return self._supplied_quality_plan.noise_levels
        return self._plan_quality(sources).noise_levels

    def compute_file_sizes(self) -> tuple[list[int], list[int]]:
        """Return each layer's expected and maximum cumulative size. There may be no maxima."""
        bitrates_kbps = sorted(set(self.settings.bitrates_kbps or ()))
        if not bitrates_kbps and not self.settings.qualities:
            stem_kbps = ARCHIVE_KBPS_PER_STEM if self.settings.lossless else DEFAULT_KBPS_PER_STEM
            bitrates_kbps = [stem_kbps * len(self.header.stems)]
        max_sizes = [compute_max_file_bytes(self.header, kbps) for kbps in bitrates_kbps]
        if not self.settings.qualities:
            return max_sizes, max_sizes
        nominal_sizes = self._supplied_quality_plan.nominal_sizes
        if not max_sizes:
            return nominal_sizes, []
        max_sizes *= len(nominal_sizes) // len(max_sizes)  # a single rate limits every layer
        return list(map(min, nominal_sizes, max_sizes)), max_sizes

    def _plan_sources(self, file_sizes: Sequence[int]) -> SourcePlan:
        fitter, stems = self._fitter, self.problem.stems
        if fitter is None or fitter.is_unity_sum_enough(file_sizes[-1]):
            explained_db = math.inf
            if fitter:
                explained_db = compute_ratio_db(
                    fitter.statistics.mix_energy, fitter.statistics.unity_sum_error
                )
            return plan_unity_sum(self.header, stems, explained_db)
        if self.settings.as_mixed:
            from isscodec.encoder.mixing.as_mixed import plan_contributions

            return plan_contributions(fitter, self.partial_masters, file_sizes[-1])
        return fitter.plan_sources(file_sizes)

    def build_plan(self, file_sizes: Sequence[int]) -> _CodingPlan:
        sources, mix, settings = self._plan_sources(file_sizes), self.problem.mix, self.settings
        side_info, stems = sources.side_info, self.problem.stems
        if settings.as_mixed:
            infos = tuple(
                replace(stem, channel_count=side_info.channel_count) for stem in side_info.stems
            )
            side_info, stems = replace(side_info, stems=infos), sources.images
            sources = replace(sources, side_info=side_info)
        layouts = settings.channel_layouts or [None] * (1 + len(stems))
        if settings.as_mixed:
            layouts = [layouts[0]] * (1 + len(stems))
        reserved = SuppressionReport((StemSuppression(None),) * len(stems), 0, False)
        chunks = {
            DELIVERY_CHUNK: settings.delivery,
            LAYOUT_CHUNK: pack_channel_layouts(side_info, layouts),
            VOICE_CHUNK: pack_voices([stem.name for stem in side_info.stems], settings.voices),
            SUPPRESSION_CHUNK: pack_suppression(reserved),
        }
        chunks = {chunk_type: body for chunk_type, body in chunks.items() if body}
        side_info = replace(side_info, extensions={**side_info.extensions, **chunks})
        side_info = add_verification(
            side_info, sources.images, mix, file_sizes[0], settings.threads
        )
        groups = build_groups(sources, mix, settings.stem_weights_db)
        segment_length = choose_segment_length(
            groups, side_info.length, side_info.sample_rate, self.overrides
        )
        return _CodingPlan(
            replace(side_info, payload=Payload(0, segment_length, (), ())), sources, groups, stems
        )

    def encode_payload(
        self,
        plan: _CodingPlan,
        budgets: Sequence[int],
        progress: Progress | None,
        noise_levels: Sequence[float] = (),
    ) -> Payload:
        side_info, threads = plan.side_info, self.settings.threads
        return encode_groups(
            plan.groups,
            side_info.length,
            side_info.sample_rate,
            budgets,
            side_info.mode,
            side_info.tune,
            threads,
            progress,
            self.overrides,
            noise_levels,
        )

    def find_min_bitrate(
        self, plan: _CodingPlan, required_bytes: int, file_sizes: Sequence[int]
    ) -> float:
        """The lowest bitrate that works, given that the payload needs `required_bytes`."""
        while True:
            bitrate_kbps = round_up_bitrate(
                plan.side_info,
                compute_min_file_bytes(plan.side_info, required_bytes, len(file_sizes)) + 1,
            )
            file_sizes = [
                max(size, compute_max_file_bytes(plan.side_info, bitrate_kbps))
                for size in file_sizes
            ]
            previous, plan = plan, self.build_plan(file_sizes)
            if plan.side_info == previous.side_info:
                return bitrate_kbps
            try:  # a higher rate may lead to a larger mixing model
                self.encode_payload(
                    plan, compute_payload_budgets(plan.side_info, file_sizes)[:1], None
                )
            except BudgetError as error:
                required_bytes = error.required_bytes
            else:
                return bitrate_kbps


def _check_suppression(qualities: Sequence[StemQuality], min_suppression_db: float | None) -> None:
    failures = [
        f"{quality.name} by {quality.suppression_db:.1f} dB ({quality.cause})"
        for quality in qualities
        if quality.suppression_db is not None
        and min_suppression_db is not None
        and quality.suppression_db < min_suppression_db
    ]
    if failures:
        raise InputError(
            f"`min_suppression_db` is {min_suppression_db:g} dB, but muting would remove "
            + "; ".join(failures)
        )


def encode_song(
    stems: Sequence[InputStem],
    mix: Signal | None,
    sample_rate: int,
    settings: EncoderSettings,
    progress: Progress | None = None,
    partial_masters: Sequence[PartialMaster] = (),
    overrides: EncoderOverrides | None = None,
) -> EncodedSong:
    """Stems and mix are padded to the longest. With no mix, the mix is the sum of the stems."""
    if len(stems) < 2:
        raise InputError(f"a song needs at least 2 stems, and this one has {len(stems)}")
    check_options(settings, [stem.name for stem in stems])
    signals = [stem.signal for stem in stems]
    input_mix = mix or build_unity_sum(signals)
    header = _build_header(stems, input_mix, sample_rate, settings)
    padded_mix = resize_signal(input_mix, header.length)
    header = replace(
        header, fingerprint=compute_fingerprint(padded_mix, sample_rate, settings.threads)
    )
    problem = MixingProblem(signals, padded_mix, sample_rate, settings.threads)
    encoder = _SongEncoder(header, problem, mix is None, settings, partial_masters, overrides)
    expected_sizes, file_sizes = encoder.compute_file_sizes()
    plan = encoder.build_plan(expected_sizes)
    coding_progress = scale_progress(progress, 0, CODING_TIME_FRACTION)
    try:
        payload = encoder.encode_payload(
            plan,
            compute_payload_budgets(plan.side_info, file_sizes),
            coding_progress,
            encoder.choose_noise_levels(plan.sources),
        )
    except BudgetError as error:
        if settings.bitrates_kbps:
            min_kbps = encoder.find_min_bitrate(plan, error.required_bytes, file_sizes)
            raise UsageError(
                f"{min(settings.bitrates_kbps):g} kbit/s is too low for this song; "
                f"the lowest rate that works is {min_kbps:.2f}"
            ) from None
        # A clip too short for its own header still gets the default bitrate for its payload.
        payload = encoder.encode_payload(
            plan, [error.required_bytes + file_sizes[0]], coding_progress
        )
    side_info = replace(plan.side_info, payload=payload)
    measuring_progress = scale_progress(progress, CODING_TIME_FRACTION, 1)
    estimates, qualities = measure_quality(
        side_info, padded_mix, plan.stems, plan.sources, settings.threads, measuring_progress
    )
    _check_suppression(qualities, settings.min_suppression_db)
    report = SuppressionReport(tuple(estimates), len(payload.layers), settings.as_mixed)
    side_info = replace(
        side_info, extensions={**side_info.extensions, SUPPRESSION_CHUNK: pack_suppression(report)}
    )
    return EncodedSong(
        pack_side_info(side_info), side_info, input_mix, plan.sources.explained_db, tuple(qualities)
    )
