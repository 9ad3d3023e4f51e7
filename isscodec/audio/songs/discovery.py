"""Finds the songs under a directory: stem directories at any depth, and Stems files."""

import os
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from isscodec.audio.inputs import translate_read_errors
from isscodec.audio.provenance import is_unmodified_output
from isscodec.audio.songs.directories import (
    STEMS_FILE_SUFFIX,
    find_nested_layout,
    is_mix_directory,
    is_stems_file,
    list_audio_files,
    list_directory,
)
from isscodec.audio.songs.name_hints import contains_words, get_name_hint, is_mix_name, split_words
from isscodec.errors import InputError

# Beside a song's files, a directory with only such words in its name belongs to that song.
AUXILIARY_WORDS = {
    *("old", "backup", "backups", "alt", "alts", "takes", "unused", "raw", "decoded", "samples"),
    *("audio", "files", "bounces", "bounced", "reference", "references", "refs", "stems", "v"),
}


@dataclass(frozen=True)
class SongLocation:
    name: str
    """The path relative to the root, which is unique."""
    path: Path
    """Absolute, since a worker process may have another working directory."""
    mixdown_paths: tuple[Path, ...] = ()
    """Files beside the song's directory that have its title in their names."""
    is_certain: bool = True
    """False for a directory whose only evidence of a song is several audio files."""

    def compute_file_signature(self) -> list[tuple[str, int, int]]:
        """Return the name, size and modification time of each of the song's audio files."""
        files = [self.path]
        if os.path.isdir(self.path):
            directories = [self.path, *_list_song_subdirectories(self.path)]
            files = [file for directory in directories for file in list_audio_files(directory)]
        existing_files = [file for file in files if os.path.exists(file)]
        return [
            (file.name, file.stat().st_size, file.stat().st_mtime_ns) for file in existing_files
        ]


def _list_song_subdirectories(directory: Path) -> list[Path]:
    """Return the subdirectories that `open_stem_set` reads for `directory`."""
    layout = find_nested_layout(directory)
    return layout.directories if layout else []


def _is_auxiliary(directory: Path, parent_files: list[Path]) -> bool:
    """Return whether `directory` has backups, takes or decoded copies of its parent's song."""
    words, files = split_words(directory.name), list_audio_files(directory)
    return (bool(words) and set(words) <= AUXILIARY_WORDS) or (
        bool(files)
        and (
            {file.stem for file in files} <= {file.stem for file in parent_files}
            or is_unmodified_output(files[0], "decoded")
        )
    )


def _resembles_stems(files: list[Path]) -> bool:
    """Return whether `files` include a mix and stems, or at least three stems of equal size."""
    stems = [file for file in files if not get_name_hint(file.stem)]
    sizes = Counter(file.stat().st_size for file in stems if os.path.exists(file))
    has_mix = any(is_mix_name(file.stem) for file in files)
    return (has_mix and len(stems) > 1) or max(sizes.values(), default=0) > 2


def _find_mixdown_paths(directory: Path, files: list[Path]) -> tuple[Path, ...]:
    """Return the `files` named with the title of `directory`, plus only numbers or a name hint."""
    title = [word for word in split_words(directory.name) if word not in ("stem", "stems")]

    def has_title(file: Path) -> bool:
        words = split_words(file.stem)
        return words == title or (
            contains_words(file.stem, " ".join(title)) and bool(get_name_hint(file.stem))
        )

    return tuple(filter(has_title, files)) if title else ()


def _find_locations(directory: Path, excluded_paths: frozenset[str]) -> list[SongLocation]:
    """Search recursively. `excluded_paths` gains each ancestor's real path, to stop link cycles."""
    location = SongLocation("", directory)
    if not os.access(directory, os.R_OK | os.X_OK):
        return [location]  # so that it is reported as a failure
    excluded_paths |= {os.path.realpath(directory)}
    files = list_audio_files(directory)
    song_subdirectories = _list_song_subdirectories(directory)
    has_mix = any(is_mix_name(file.stem) for file in files)
    is_candidate = has_mix or len(files) > 1 or bool(song_subdirectories)
    descendants: list[SongLocation] = []
    for path in list_directory(directory):
        if not os.path.isdir(path):
            descendants += [SongLocation("", path)] if is_stems_file(path) else []
        elif os.path.realpath(path) not in excluded_paths and path not in song_subdirectories:
            locations = _find_locations(path, excluded_paths)
            if is_mix_directory(path) or (is_candidate and _is_auxiliary(path, files)):
                locations = [child for child in locations if child.is_certain]
            mixdown_paths = _find_mixdown_paths(path, files)
            descendants += [
                replace(child, mixdown_paths=mixdown_paths) if child.path == path else child
                for child in locations
            ]
    if song_subdirectories or (has_mix and _resembles_stems(files)):
        return [location, *(child for child in descendants if child.is_certain)]
    is_album = any(child.is_certain or child.mixdown_paths for child in descendants)
    if is_candidate and (not descendants or (not is_album and _resembles_stems(files))):
        return [replace(location, is_certain=has_mix), *descendants]
    return descendants


def find_songs(root: Path, output_directory: Path | None = None) -> list[SongLocation]:
    """Return the songs under `root`, which may itself be one. `output_directory` is excluded."""
    with translate_read_errors(root):
        root.stat()
    absolute_root = Path(os.path.abspath(root))
    excluded_paths = frozenset([os.path.realpath(output_directory)] if output_directory else [])
    locations = (
        _find_locations(absolute_root, excluded_paths)
        if absolute_root.is_dir()
        else [SongLocation("", absolute_root)]
    )
    if not locations:
        raise InputError(
            f"{root}: contains no song; specify a tree of stem directories or Stems files"
        )
    names = [
        absolute_root.name
        if location.path == absolute_root
        else location.path.relative_to(absolute_root).as_posix()
        for location in locations
    ]
    short_names = [STEMS_FILE_SUFFIX.sub("", name) for name in names]
    counts = Counter(short_names)
    return [
        replace(location, name=short_name if counts[short_name] == 1 else name)
        for location, name, short_name in zip(locations, names, short_names, strict=True)
    ]
