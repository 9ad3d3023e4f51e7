"""Opens a song's stems and mix from a directory, a list of files or a Stems file."""

import os
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input
from isscodec.audio.names import check_distinct_names
from isscodec.audio.provenance import is_unmodified_output
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.directories import AUDIO_SUFFIX, is_stems_file
from isscodec.audio.songs.mixdowns import Classification, MixdownMatch, classify_signals
from isscodec.audio.songs.name_hints import MIX_NAMES, is_mix_name
from isscodec.audio.songs.song_files import SkippedFile, SongFiles
from isscodec.audio.songs.stems_mp4 import open_stems_file
from isscodec.audio.songs.sums import is_copy_of, is_sum_of
from isscodec.audio.songs.tracks import InputTrack, create_track, get_sum_layout, resample_track
from isscodec.bitstream.side_info import MAX_STEMS
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError
from isscodec.model.mixing import build_unity_sum
from isscodec.text import format_count

__all__ = ["AUDIO_SUFFIX", "MIX_NAMES", "InputTrack", "Mixdown", "StemSet", "open_stem_set"]


@dataclass(frozen=True)
class Mixdown:
    """A file that is neither a stem nor the mix, but a sum of stems, possibly mastered."""

    paths: tuple[Path, ...]
    signal: Signal
    """At the song's sample rate, and not shifted by `delay`."""
    stem_names: tuple[str, ...]
    absent_stem_names: tuple[str, ...]
    """A stem in neither tuple is too quiet to decide."""
    delay: int
    """Relative to the stems, in samples, accurate to about 0.3 ms."""
    is_exact: bool
    """It is the unity-gain sum of `stem_names`."""


@dataclass(frozen=True)
class StemSet:
    """The stems and mix of one song. All their signals are at `sample_rate`."""

    stems: tuple[InputTrack, ...]
    mix: InputTrack | None
    sample_rate: int
    skipped: tuple[SkippedFile, ...] = ()
    mixdowns: tuple[Mixdown, ...] = ()
    """Their files are in `skipped` too."""
    warnings: tuple[str, ...] = ()
    """One for each stem that may be a mixdown or a duplicate."""

    @property
    def tracks(self) -> tuple[InputTrack, ...]:
        return (*self.stems, self.mix) if self.mix else self.stems

    @property
    def length(self) -> int:
        return max(track.signal.length for track in self.tracks)

    @property
    def channel_layouts(self) -> list[int | None]:
        """The speaker mask of the mix, then of each stem, for `pack_channel_layouts`."""
        mix_layout = self.mix.channel_layout if self.mix else get_sum_layout(self.stems)
        return [mix_layout, *(stem.channel_layout for stem in self.stems)]

    @property
    def input_paths(self) -> list[Path]:
        """The files that no output may replace: all but earlier side information and sums."""
        return [path for track in self.tracks for path in track.paths] + [
            path
            for path, *_ in self.skipped
            if path.suffix != ".iss" and not is_unmodified_output(path, "sum")
        ]


def open_stem_set(
    paths: Sequence[PathArgument],
    mix: PathArgument | None = None,
    mixdown_paths: Sequence[Path] = (),
) -> StemSet:
    """Open the files in `paths`, and classify each as a stem, the mix, a mixdown or skipped.

    `mix` overrides a mix found in `paths`. `mixdown_paths` may include the mix, but never a stem.
    """
    if len(paths) == 1 and not os.path.isdir(paths[0]):
        files = SongFiles(mix)
        embedded_mix, named_stems = open_stems_file(paths[0])
        files.tracks = [create_track(audio, name) for name, audio in named_stems]
        mix_track = create_track(embedded_mix if mix is None else open_audio(mix))
        return _assemble_stem_set(paths[0], files, files.tracks, mix_track)
    specified_mix = None if mix is None else create_track(open_audio(mix))

    def assign_roles(files: SongFiles) -> StemSet:
        files.outer_tracks += files.open_tracks(files.list_files(mixdown_paths))
        return _assign_roles(paths[0], files, specified_mix)

    nested_stem_set, files = None, SongFiles(mix)
    if len(paths) == 1 and files.add_directory_tree(Path(paths[0])):
        nested_stem_set = assign_roles(files)
        if not _has_outer_stems(files, nested_stem_set):
            return nested_stem_set
    files = SongFiles(mix)
    file_paths = files.list_files(paths)
    audio_paths = [
        path for path in file_paths if AUDIO_SUFFIX.search(path.name) or is_stems_file(path)
    ]
    if len(audio_paths) == 1 and is_stems_file(audio_paths[0]):
        stem_set = open_stem_set(audio_paths, mix)
        for track in files.open_tracks([path for path in file_paths if path not in audio_paths]):
            files.skip_track(track, "beside a Stems file")
        return replace(stem_set, skipped=tuple(sorted(files.skipped)))
    files.tracks = files.open_tracks(file_paths)
    stem_set = assign_roles(files)
    return (
        nested_stem_set
        if nested_stem_set and nested_stem_set.mix and not stem_set.mix
        else stem_set
    )


def _has_outer_stems(files: SongFiles, stem_set: StemSet) -> bool:
    """Return whether unrelated files of equal length, like stems, are outside `Stems/`."""
    related_paths = {mixdown.paths for mixdown in stem_set.mixdowns} | {
        track.paths for track in stem_set.tracks
    }
    lengths = Counter(
        track.signal.length
        for track in files.outer_tracks
        if track.paths not in related_paths and not is_mix_name(track.name)
    )
    return max(lengths.values(), default=0) > 1


def _assign_roles(
    location: PathArgument, files: SongFiles, specified_mix: InputTrack | None
) -> StemSet:
    """Classify the tracks of `files` by name and content. `location` names the song in errors."""
    all_tracks = files.tracks + files.outer_tracks
    earlier_sums = [track for track in all_tracks if is_unmodified_output(track.paths[0], "sum")]
    mixes = [track for track in all_tracks if is_mix_name(track.name) and track not in earlier_sums]
    if specified_mix:
        for track in mixes:
            files.skip_track(track, "another mix")
    mix = specified_mix or _select_mix(files, mixes)
    stems = [track for track in files.tracks if track not in earlier_sums + mixes]
    tracks = stems + [track for track in files.outer_tracks if track not in earlier_sums + mixes]

    analysis_rate = mode(stem.sample_rate for stem in stems) if stems else 0
    classification = Classification()
    if len(tracks) > 2 and 2 <= len(stems) <= 2 * MAX_STEMS:
        classification = classify_signals(
            [track.name for track in tracks],
            [resample_track(track, analysis_rate).signal for track in tracks],
            len(stems),
            resample_track(mix, analysis_rate).signal if mix else None,
            analysis_rate,
        )
    matches = {tracks[index]: match for index, match in classification.mixdowns.items()}
    for track in tracks[len(stems) :]:
        if track not in matches:
            files.skip_track(track, "outside the stems' directory, and not a mix of them")
    stems = [stem for stem in stems if stem not in matches]
    if not specified_mix:
        # A file with one of `MIX_NAMES` takes precedence over the unity-gain sum.
        candidates = [
            track
            for track, match in matches.items()
            if match.is_full_mix and not (mix and match.is_exact)
        ]
        mix = _select_mix(files, [mix, *candidates] if mix else candidates)
        matches = {track: match for track, match in matches.items() if track not in candidates}
    for track in earlier_sums:
        if not mix and _is_current_sum(track, stems):
            mix = track
        else:
            files.skip_track(track, "an earlier output of iss-encode", has_audio=False)

    sample_rate = _get_sample_rate(stems, mix)
    mixdowns = []
    for track, match in matches.items():
        files.skip_track(track, _describe_mixdown(match, tracks))
        mixdowns.append(
            Mixdown(
                track.paths,
                resample_track(track, sample_rate).signal,
                _get_names(tracks, match.present),
                _get_names(tracks, match.absent),
                round(match.delay * sample_rate / analysis_rate),
                match.is_exact,
            )
        )
    warnings = _list_warnings(classification, tracks, mix is not None)
    return _assemble_stem_set(location, files, stems, mix, tuple(mixdowns), warnings)


def _select_mix(files: SongFiles, candidates: Sequence[InputTrack]) -> InputTrack | None:
    """Return the only candidate, ignoring exact duplicates. Raises `InputError` for several."""
    for track in candidates[1:]:
        first = candidates[0]
        if track.sample_rate != first.sample_rate or not is_sum_of(track.signal, [first.signal]):
            listing = " and ".join(str(candidate.paths[0]) for candidate in candidates)
            raise InputError(f"{listing} could each be the mix; choose one with `mix`")
        files.skip_track(track, f"the same as {first.name}")
    return candidates[0] if candidates else None


def _is_current_sum(track: InputTrack, stems: Sequence[InputTrack]) -> bool:
    """Return whether `track`, a sum written by an earlier run, still equals the sum of `stems`."""
    if not stems or track.sample_rate != _get_sample_rate(stems, None):
        return False
    return is_copy_of(
        track.signal,
        build_unity_sum([resample_track(stem, track.sample_rate).signal for stem in stems]),
    )


def _get_sample_rate(stems: Sequence[InputTrack], mix: InputTrack | None) -> int:
    return mix.sample_rate if mix else max((stem.sample_rate for stem in stems), default=0)


def _get_names(tracks: Sequence[InputTrack], indices: Collection[int]) -> tuple[str, ...]:
    return tuple(tracks[index].name for index in sorted(indices))


def _describe_mixdown(match: MixdownMatch, tracks: Sequence[InputTrack]) -> str:
    if not match.is_exact and not match.absent:
        return "another mix"
    relation = "the same as" if match.is_exact else "a mixdown of"
    return f"{relation} {' + '.join(_get_names(tracks, match.present))}"


def _list_warnings(
    classification: Classification, tracks: Sequence[InputTrack], has_mix: bool
) -> tuple[str, ...]:
    warnings = [
        f"{tracks[index].name} is taken as a stem, although it resembles "
        f"{' + '.join(_get_names(tracks, members))}; remove it if the mix does not contain both"
        for index, members in classification.redundant_stems.items()
        if members
    ]
    if not has_mix:
        warnings += [
            f"{name} is taken as a stem; if it is the mix, specify its file with `mix`"
            for name in _get_names(tracks, classification.unconfirmed_hints)
        ]
    return tuple(warnings)


def _assemble_stem_set(
    location: PathArgument,
    files: SongFiles,
    stems: Sequence[InputTrack],
    mix: InputTrack | None,
    mixdowns: tuple[Mixdown, ...] = (),
    warnings: tuple[str, ...] = (),
) -> StemSet:
    if not 2 <= len(stems) <= MAX_STEMS:
        hint = "; specify one song's directory, or encode a batch" if len(stems) < 2 else ""
        raise InputError(
            f"{describe_input(location)}: found {format_count(len(stems), 'stem')}, "
            f"but a song needs 2 to {MAX_STEMS}{hint}"
        )
    check_distinct_names(stem.name for stem in stems)
    sample_rate = _get_sample_rate(stems, mix)
    resampled_stems = tuple(resample_track(stem, sample_rate) for stem in stems)
    return StemSet(
        resampled_stems, mix, sample_rate, tuple(sorted(files.skipped)), mixdowns, warnings
    )
