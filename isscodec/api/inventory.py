"""The files that make up a song, as the encoding functions report them."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from isscodec.api.reporting import Reporter
from isscodec.audio.songs.stem_set import StemSet
from isscodec.audio.songs.tracks import InputTrack
from isscodec.bitstream.side_info import SampleFormat


@dataclass(frozen=True)
class TrackInfo:
    """An input stem, or the input mix."""

    name: str
    paths: tuple[Path, ...]
    """Several for split mono files, and for a subdirectory whose files are summed."""
    channel_count: int
    sample_format: SampleFormat
    sample_rate: int
    """Of the files, before any resampling."""

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "files": [str(path) for path in self.paths],
            "channels": self.channel_count,
            "depth": self.sample_format,
            "sample_rate": self.sample_rate,
        }


@dataclass(frozen=True)
class SkippedInput:
    """A file or subdirectory that is neither a stem nor the mix."""

    path: Path
    reason: str


@dataclass(frozen=True)
class SongInventory:
    """The role of each input file of one song."""

    sample_rate: int
    length: int
    """Of the longest track, in samples."""
    mix: TrackInfo | None
    """None if the mix is the sum of the stems because no file holds it."""
    stems: tuple[TrackInfo, ...]
    skipped: tuple[SkippedInput, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "sample_rate": self.sample_rate,
            "length": self.length,
            "mix": self.mix.to_json() if self.mix else None,
            "stems": [stem.to_json() for stem in self.stems],
            "skipped": [{"file": str(item.path), "reason": item.reason} for item in self.skipped],
        }


def _build_track_info(track: InputTrack) -> TrackInfo:
    channel_count = track.signal.channel_count
    return TrackInfo(
        track.name, tuple(track.paths), channel_count, track.sample_format, track.sample_rate
    )


def build_inventory(stem_set: StemSet) -> SongInventory:
    return SongInventory(
        sample_rate=stem_set.sample_rate,
        length=stem_set.length,
        mix=_build_track_info(stem_set.mix) if stem_set.mix else None,
        stems=tuple(map(_build_track_info, stem_set.stems)),
        skipped=tuple(SkippedInput(file.path, file.reason) for file in stem_set.skipped),
    )


def report_input_warnings(stem_set: StemSet, reporter: Reporter) -> None:
    """Warn of each skipped audio file, and of each stem that may be a mixdown."""
    for file in stem_set.skipped:
        if file.has_audio:
            reporter.warn(f"skipped {file.path}: {file.reason}")
    for warning in stem_set.warnings:
        reporter.warn(warning)
