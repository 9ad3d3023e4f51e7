"""Opens the files among a song's paths, and records each one that is skipped."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import is_stream, translate_read_errors
from isscodec.audio.reading.reader import NotAudioError, open_audio
from isscodec.audio.songs.directories import (
    AUDIO_SUFFIX,
    find_audio_recursively,
    find_nested_layout,
    has_audio_name,
    is_stems_file,
)
from isscodec.audio.songs.tracks import InputTrack, create_track, join_split_channels, sum_tracks
from isscodec.bitstream.side_info import MAX_CHANNELS, MAX_STEMS
from isscodec.errors import InputError
from isscodec.text import decode_system_text, format_count

IGNORED_SUFFIX = re.compile(
    r"\.(asd|reapeaks|pkf|sfk|iss|mov|mp4|mkv|jpe?g|png|pdf|txt|midi?|zip|json|ya?ml)$", re.I
)
MAX_FILE_COUNT = MAX_CHANNELS * (MAX_STEMS + 1)  # derived: stems and mix, as split mono files


class SkippedFile(NamedTuple):
    path: Path
    reason: str
    has_audio: bool = True
    """It is, or contains, audio that the user may expect to be encoded."""


@dataclass
class SongFiles:
    """The tracks of one song before their roles are known."""

    mix_path: PathArgument | None
    """The mix that the caller specified, which is not opened here."""
    tracks: list[InputTrack] = field(default_factory=list)
    outer_tracks: list[InputTrack] = field(default_factory=list)
    """Tracks from outside the stems' directory, which cannot be stems."""
    skipped: list[SkippedFile] = field(default_factory=list)

    def add_directory_tree(self, directory: Path) -> bool:
        """Add the tracks of a `NestedLayout`. Returns False if `directory` does not have one."""
        layout = find_nested_layout(directory)
        if layout is None:
            return False
        visited = layout.directories
        for group in layout.stem_groups:
            members = self.open_tracks(self.list_files([group]))
            self.tracks.append(sum_tracks(decode_system_text(group.name), members))
        if layout.stems_directory:
            self.tracks += self.open_tracks(self.list_files([layout.stems_directory], visited))
        self.outer_tracks += self.open_tracks(
            self.list_files([directory, *layout.mix_directories], visited)
        )
        return True

    def list_files(self, paths: Sequence[PathArgument], visited: Sequence[Path] = ()) -> list[Path]:
        """Return the files among `paths`, and directly in its directories, except `visited`."""
        files = []
        for argument in map(Path, paths):
            with translate_read_errors(argument):
                is_directory = argument.is_dir() and argument.name != "__MACOSX"
                for path in sorted(argument.iterdir()) if is_directory else [argument]:
                    if path in visited or self._is_named_mix(path):
                        continue
                    if path.is_dir():
                        self._skip_directory(path)
                    elif path.name.startswith("._" if path is argument else "."):
                        self.skipped.append(SkippedFile(path, "hidden", has_audio_name(path)))
                    elif path is not argument and is_stream(path):
                        self.skipped.append(SkippedFile(path, "not a file", has_audio_name(path)))
                    else:
                        files.append(path)
        return files

    def open_tracks(self, files: Sequence[Path]) -> list[InputTrack]:
        if sum(bool(AUDIO_SUFFIX.search(path.name)) for path in files) > MAX_FILE_COUNT:
            raise InputError(
                f"{files[0].parent}: contains far more than {MAX_STEMS} stems; specify one song"
            )
        tracks = []
        for path in files:
            if (IGNORED_SUFFIX.search(path.name) or is_stems_file(path)) and path.exists():
                reason = "a whole song" if is_stems_file(path) else "not a stem"
                self.skipped.append(SkippedFile(path, reason, has_audio_name(path)))
                continue
            try:
                tracks.append(create_track(open_audio(path)))
            except NotAudioError:
                if AUDIO_SUFFIX.search(path.name) or is_stream(path):
                    raise
                reason = "not in a supported format" if has_audio_name(path) else "not audio"
                self.skipped.append(SkippedFile(path, reason, has_audio_name(path)))
        return join_split_channels(tracks)

    def skip_track(self, track: InputTrack, reason: str, has_audio: bool = True) -> None:
        self.skipped += [SkippedFile(path, reason, has_audio) for path in track.paths]

    def _skip_directory(self, path: Path) -> None:
        file_count = sum(not self._is_named_mix(file) for file in find_audio_recursively(path))
        if file_count:
            reason = f"a directory with {format_count(file_count, 'audio file')}"
        else:
            reason = "hidden" if path.name.startswith(".") else "a directory"
        self.skipped.append(SkippedFile(path, reason, file_count > 0))

    def _is_named_mix(self, path: Path) -> bool:
        mix = self.mix_path
        return bool(mix and os.path.exists(path) and os.path.exists(mix) and path.samefile(mix))
