"""Finds the songs that the player may serve."""

import os
from dataclasses import dataclass
from pathlib import Path

from isscodec import DamagedError, InputError, UsageError, VersionError, inspect_file
from isscodec.text import escape_unprintable

EMBEDDING_SUFFIXES = {".wav", ".flac", ".mp3", ".m4a", ".mp4", ".ogg", ".oga", ".opus"}
AUDIO_SUFFIXES = EMBEDDING_SUFFIXES | {
    ".aif",
    ".aiff",
    ".aifc",
    ".caf",
    ".w64",
    ".wv",
    ".aac",
    ".mka",
    ".webm",
}


@dataclass(frozen=True)
class SongLocation:
    label: str
    """The mix's path relative to the served directory, escaped for display."""
    mix_path: Path
    side_info_path: Path | None


def _has_side_info(mix_path: Path) -> bool:
    if mix_path.with_suffix(".iss").is_file():
        return True
    if mix_path.suffix.lower() not in EMBEDDING_SUFFIXES or not mix_path.stat().st_size:
        return False
    try:
        inspect_file(mix_path)
    except (DamagedError, VersionError):
        return True  # listed, so that opening it shows the error
    except InputError:
        return False
    return True


def _list_audio_files(root: Path) -> list[Path]:
    """Return the audio files under `root`, except hidden ones and those in linked directories."""
    paths: list[Path] = []
    for directory, directory_names, file_names in os.walk(root):
        directory_names[:] = [name for name in directory_names if not name.startswith(".")]
        paths += [Path(directory, name) for name in file_names if not name.startswith(".")]
    audio_paths = [path for path in paths if path.suffix.lower() in AUDIO_SUFFIXES]
    return sorted(filter(os.path.isfile, audio_paths), key=lambda path: str(path).casefold())


def find_songs(mix_path: Path, side_info_path: Path | None) -> list[SongLocation]:
    """Return the song `mix_path` or, for a directory, each mix in it that has side information."""
    if not mix_path.is_dir():
        for path in filter(None, (mix_path, side_info_path)):
            # An export opens the files again, which a pipe does not allow.
            if str(path) == "-" or (path.exists() and not (path.is_file() or path.is_dir())):
                raise UsageError(f"{path}: the player cannot read a pipe; save it to a file")
        absolute_side_info_path = side_info_path and side_info_path.absolute()
        label = escape_unprintable(mix_path.name)
        return [SongLocation(label, mix_path.absolute(), absolute_side_info_path)]
    if side_info_path is not None:
        raise UsageError(f"{mix_path}: is a directory, so `side` cannot be specified")
    songs = [
        SongLocation(escape_unprintable(path.relative_to(mix_path)), path.absolute(), None)
        for path in _list_audio_files(mix_path)
        if _has_side_info(path)
    ]
    if not songs:
        raise InputError(
            f"{mix_path}: contains no mix with embedded side information or with an .iss file of "
            "the same name; specify a mix and its .iss file"
        )
    return songs
