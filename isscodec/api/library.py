"""`search_library`: finding a mix's side information among many files, by its fingerprint."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from isscodec.api.reporting import Reporter
from isscodec.arguments import PathArgument, parse_path
from isscodec.audio.decoder_input import SIDE_INFO_ERRORS
from isscodec.audio.embedding.side_info import (
    parse_side_info_file,
    prefix_errors_with_path,
    read_side_info_bytes,
)
from isscodec.audio.inputs import describe_input, open_seekable, translate_read_errors
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import decode_track
from isscodec.bitstream.preview import read_preview
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.degradation import check_song_length
from isscodec.errors import InputError, WrongMixError
from isscodec.fingerprint.alignment import MixAlignment, align_mix
from isscodec.fingerprint.screening import SongKey, build_song_key, screen_songs
from isscodec.fingerprint.verification import is_exact_mix
from isscodec.fingerprint.verification_chunk import parse_verification
from isscodec.text import format_count

MAX_LISTED_COUNT = 3  # of the files that one message names
SAME_LENGTH_SECONDS = 1  # tuned: a match that is shorter by more than this is an excerpt


@dataclass(frozen=True)
class Library:
    """The fingerprints of the .iss files under a directory. `load_library` creates it."""

    directory: Path
    paths: tuple[Path, ...] = field(repr=False)
    """The files that a search can find."""
    warnings: tuple[str, ...]
    """Why other files were skipped."""
    _keys: tuple[SongKey, ...] = field(repr=False, compare=False)


class LibraryMatch(NamedTuple):
    path: Path
    side_info_bytes: bytes
    side_info: SideInfo
    alignment: MixAlignment


def _find_side_info_files(directory: Path, reasons: list[str]) -> Iterator[Path]:
    def record_error(error: OSError) -> None:
        reasons.append(f"{error.filename}: {error.strerror}")

    for parent, directory_names, file_names in os.walk(directory, onerror=record_error):
        directory_names[:] = sorted(name for name in directory_names if not name.startswith("."))
        for name in sorted(file_names):
            if name.lower().endswith(".iss") and not name.startswith("._"):
                yield Path(parent, name)


def _read_song_key(path: Path) -> SongKey:
    if not path.is_file():  # opening a named pipe would block
        raise InputError(f"{path}: is not a regular file")
    with translate_read_errors(path), open(path, "rb") as file, prefix_errors_with_path(path):
        preview = read_preview(file)
        if not preview.fingerprint:
            raise InputError(f"{path}: has no fingerprint")
        return build_song_key(preview)


def _join_first(items: list[str], separator: str = "; ") -> str:
    omitted_count = len(items) - MAX_LISTED_COUNT
    suffix = [f"and {omitted_count} more"] if omitted_count > 0 else []
    return separator.join(items[:MAX_LISTED_COUNT] + suffix)


def load_library(directory: PathArgument) -> Library:
    """Read the fingerprint of every .iss file under `directory`, for any number of searches.

    Files that cannot be read are skipped with a warning. Nothing is written.
    """
    reporter, directory = Reporter(), parse_path("library", directory)
    if not os.path.isdir(directory):
        raise InputError(f"{directory}: is not a directory; set `library` to one with .iss files")
    keys: dict[Path, SongKey] = {}
    reasons: list[str] = []
    for path in _find_side_info_files(directory, reasons):
        try:
            keys[path] = _read_song_key(path)
        except SIDE_INFO_ERRORS as error:
            reasons.append(str(error))
    if reasons:
        count = format_count(len(reasons), "path")
        reporter.warn(f"skipped {count} of the library: {_join_first(reasons)}")
    if not keys:
        raise InputError(f"{directory}: has no valid .iss files; choose another `library`")
    return Library(directory, tuple(keys), reporter.warnings, tuple(keys.values()))


def resolve_library(library: "PathArgument | Library") -> Library:
    return library if isinstance(library, Library) else load_library(library)


def _verify_file(path: Path, input_mix: AudioFile, salvage: bool) -> LibraryMatch:
    """Raise one of `SIDE_INFO_ERRORS` or `WrongMixError`, naming `path`, unless it matches."""
    data = read_side_info_bytes(path)
    side_info = parse_side_info_file(data, path, salvage)
    with prefix_errors_with_path(path), prefix_errors_with_path(path, WrongMixError):
        check_song_length(side_info, input_mix.length, input_mix.sample_rate)
        alignment = align_mix(side_info, input_mix, input_mix.sample_rate)
        if parse_verification(side_info) is None:
            # Landmarks alone accept some instrumental versions.
            raise WrongMixError(
                "it may match, but has no verification chunk to tell versions of a song apart; "
                "specify it after the mix, or encode it again"
            )
    return LibraryMatch(path, data, side_info, alignment)


def _identify_mix(side_info: SideInfo) -> tuple[int, int, int]:
    verification = parse_verification(side_info)
    assert verification is not None
    return side_info.sample_rate, side_info.length, verification.checksum


def _select_match(matches: list[LibraryMatch], input_mix: AudioFile) -> LibraryMatch:
    """Return the largest file among those of one mix. Raise if several mixes match equally."""
    if len(matches) > 1:
        matches = [
            match
            for match in matches
            if match.alignment.is_identity and is_exact_mix(match.side_info, input_mix)
        ] or matches
    min_duration = max(match.side_info.duration for match in matches) - SAME_LENGTH_SECONDS
    matches = [match for match in matches if match.side_info.duration >= min_duration]
    paths_by_mix = {_identify_mix(match.side_info): str(match.path) for match in matches}
    if len(paths_by_mix) > 1:
        raise WrongMixError(
            f"{describe_input(input_mix.path)}: matches the side information of different mixes "
            f"({_join_first(list(paths_by_mix.values()), ', ')}); specify one after the mix"
        )
    return max(matches, key=lambda match: len(match.side_info_bytes))


def find_library_match(
    library: Library, input_mix: AudioFile, reporter: Reporter, salvage: bool = False
) -> LibraryMatch:
    """Return the file that passes all of the decoder's tests, or raise `WrongMixError`."""
    reasons = []
    for indices in screen_songs(library._keys, input_mix, input_mix.sample_rate):
        matches = []
        for index in indices:
            try:
                matches.append(_verify_file(library.paths[index], input_mix, salvage))
            except (WrongMixError, *SIDE_INFO_ERRORS) as error:
                reasons.append(str(error))
        if matches:
            match = _select_match(matches, input_mix)
            choice = f", the best of {len(matches)} matches" if len(matches) > 1 else ""
            reporter.note(f"side information: {match.path}{choice}")
            return match
    raise WrongMixError(
        f"{describe_input(input_mix.path)}: matches no side information among "
        f"{format_count(len(library.paths), 'file')} in {library.directory}"
        + (f". Nearest: {_join_first(reasons)}" if reasons else "")
    )


def search_library(mix: PathArgument, library: "PathArgument | Library") -> Path:
    """Return the path of the side information for `mix`, whatever the files' names.

    Args:
        mix: the mix or a copy of it, which may be lossy, shifted, rescaled or resampled.
        library: a directory with .iss files at any depth, or the result of `load_library`.

    Raises `WrongMixError` if no file matches, or if the files of different mixes do.
    """
    mix_path = parse_path("mix", mix)
    with open_seekable(mix_path) as file:
        library = resolve_library(library)
        with decode_track(file, mix_path) as input_mix:
            return find_library_match(library, input_mix, Reporter()).path
