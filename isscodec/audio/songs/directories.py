"""The directory layouts in which songs are delivered, recognised without opening audio."""

import os
import re
from pathlib import Path
from typing import NamedTuple

from isscodec.audio.provenance import is_unmodified_output
from isscodec.audio.songs.name_hints import contains_words, split_words

# A file with such a name is expected to be audio, so a failure to read it is an error.
AUDIO_SUFFIX = re.compile(
    r"\.(wave?|bwf|rf64|w64|aif[fc]?|caf|flac|mp3|m4a|aac|og[ga]|opus|wv)$", re.I
)
# Video and other formats that contain audio. Skipping one causes a warning.
OTHER_AUDIO_SUFFIX = re.compile(
    r"\.(mov|mp4|mk[av]|webm|wma|ape|tta|tak|mp[2c]|e?ac3|dts|dsf|dff|sd2|au|snd|amr|m4b)$", re.I
)
STEMS_FILE_SUFFIX = re.compile(r"\.stem\.(mp4|m4a)$", re.I)
MOISESDB_STEM_NAMES = {
    *("vocals", "bass", "drums", "guitar", "piano", "percussion", "wind", "other"),
    *("other_keys", "other_plucked", "bowed_strings"),
}
MAX_TRACKS_PER_STEM = 64  # tuned: a directory with more files is a sample library


class NestedLayout(NamedTuple):
    """The subdirectories of a song whose stems are not directly in its own directory."""

    stems_directory: Path | None
    """The subdirectory named like `Stems`, if any."""
    stem_groups: list[Path]
    """Directories whose files sum to one stem each."""
    mix_directories: list[Path]

    @property
    def directories(self) -> list[Path]:
        stems_directories = [self.stems_directory] if self.stems_directory else []
        return [*stems_directories, *self.stem_groups, *self.mix_directories]


def list_directory(directory: Path) -> list[Path]:
    """Return the sorted entries that are not hidden; none if `directory` cannot be read."""
    try:
        paths = sorted(directory.iterdir())
    except OSError:
        return []
    return [path for path in paths if not path.name.startswith((".", "__MACOSX"))]


def list_subdirectories(directory: Path) -> list[Path]:
    return [path for path in list_directory(directory) if os.path.isdir(path)]


def list_audio_files(directory: Path) -> list[Path]:
    """Return the visible audio files directly in `directory`, except Stems files."""
    return [
        path
        for path in list_directory(directory)
        if AUDIO_SUFFIX.search(path.name) and not is_stems_file(path) and not os.path.isdir(path)
    ]


def is_stems_file(path: Path) -> bool:
    return bool(STEMS_FILE_SUFFIX.search(path.name))


def has_audio_name(path: Path) -> bool:
    """Return whether the suffix is that of audio. AppleDouble files (`._*`) are only metadata."""
    has_suffix = AUDIO_SUFFIX.search(path.name) or OTHER_AUDIO_SUFFIX.search(path.name)
    return bool(has_suffix) and not path.name.startswith("._")


def find_audio_recursively(directory: Path) -> list[Path]:
    """Return all audio files, including hidden ones. Links to directories are not followed."""
    paths = (Path(parent, name) for parent, _, names in os.walk(directory) for name in names)
    return sorted(filter(has_audio_name, paths))


def _find_stem_groups(directory: Path) -> list[Path]:
    """Return the subdirectories whose files sum to one stem each, as in MoisesDB."""
    file_counts = {path: len(list_audio_files(path)) for path in list_subdirectories(directory)}
    groups = [path for path in file_counts if path.name.lower() in MOISESDB_STEM_NAMES]
    groups = [path for path in groups if file_counts[path]]
    is_song = len(groups) > 1 and max(file_counts[path] for path in groups) <= MAX_TRACKS_PER_STEM
    return groups if is_song else []


def _find_stems_directories(directory: Path) -> list[Path]:
    """Return the subdirectories named like `Stems`, except those with decoded copies."""
    sibling_names = {path.stem for path in list_audio_files(directory)}

    def contains_stems(path: Path) -> bool:
        files = list_audio_files(path)
        if len(files) < 2:
            return bool(_find_stem_groups(path))
        is_copy = {file.stem for file in files} <= sibling_names
        return not is_copy and not is_unmodified_output(files[0], "decoded")

    for pattern in ("stems?", "multi ?tracks?"):
        matches = [
            path for path in list_subdirectories(directory) if contains_words(path.name, pattern)
        ]
        if matches := list(filter(contains_stems, matches)):
            return matches
    return []


def find_nested_layout(directory: Path) -> NestedLayout | None:
    """Return None unless `directory` is one song with its stems in subdirectories."""
    stems_directories = _find_stems_directories(directory)
    if len(stems_directories) > 1:
        return None
    stems_directory = stems_directories[0] if stems_directories else None
    stem_groups = _find_stem_groups(stems_directory or directory)
    if not stems_directory and not stem_groups:
        return None
    mix_directories = list(filter(is_mix_directory, list_subdirectories(directory)))
    return NestedLayout(stems_directory, stem_groups, mix_directories)


def is_mix_directory(path: Path) -> bool:
    """Return whether `path` is named like a directory of mixes: `Masters`, `Final Mix`."""
    words = split_words(path.name)
    return bool(words) and set(words) <= {"final", "master", "masters", "mix", "mixes", "mixdown"}
