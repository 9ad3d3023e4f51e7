"""`verify_stems`: comparing side information with the stems from which it was encoded."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from isscodec.api.archiving import open_stem_files
from isscodec.api.reporting import replace_non_finite
from isscodec.arguments import PathArgument, parse_optional, parse_path, parse_paths, parse_threads
from isscodec.audio.embedding.side_info import (
    parse_side_info_file,
    prefix_errors_with_path,
    read_side_info_bytes,
)
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.songs.stem_set import InputTrack, StemSet, open_stem_set
from isscodec.bitstream.archive import ArchiveHeader, ArchiveTrack, parse_archive_header
from isscodec.bitstream.side_info import SideInfo
from isscodec.coding.lossless.tracks import compute_track_digest
from isscodec.decoder.song import decode_song
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.dsp.lazy import split_range
from isscodec.dsp.resample import ResampledSignal
from isscodec.errors import InputError
from isscodec.fingerprint.alignment import align_mix
from isscodec.model.mixing import build_unity_sum


@dataclass(frozen=True)
class VerifiedStem:
    name: str
    is_exact: bool
    """The lossless layer holds this stem's samples, sample rate and length."""
    sdr_db: float | None
    """Of the lossy layers. None if the stem is exact or silent."""


@dataclass(frozen=True)
class StemVerification:
    has_lossless_layer: bool
    stems: tuple[VerifiedStem, ...]

    @property
    def is_exact(self) -> bool:
        return all(stem.is_exact for stem in self.stems)

    def to_json(self) -> dict[str, Any]:
        stems = [
            {"name": stem.name, "exact": stem.is_exact, "sdr_db": stem.sdr_db}
            for stem in self.stems
        ]
        return replace_non_finite({"lossless": self.has_lossless_layer, "stems": stems})


def verify_stems(
    side: PathArgument,
    stems: PathArgument | Sequence[PathArgument],
    *,
    mix: PathArgument | None = None,
    threads: int | None = None,
) -> StemVerification:
    """Compare side information with the original stems, as iss-info --verify does.

    Args:
        side: an .iss file, or a mix with embedded side information.
        stems: a directory, a list of audio files, or one .stem.mp4 file.
        mix: needed only for stems that are not exact. By default, as in `encode_files`.
        threads: by default, one for each core, up to 8.
    """
    path, stem_paths = parse_path("side", side), parse_paths("stems", stems)
    mix_path, threads = parse_optional(parse_path, "mix", mix), parse_threads(threads)
    side_info = parse_side_info_file(read_side_info_bytes(path), path)
    stem_set = open_stem_set(stem_paths, mix_path)
    originals = {stem.name: stem for stem in stem_set.stems}
    names = [stem.name for stem in side_info.stems]
    if set(originals) != set(names):
        raise InputError(f"expected the stems {', '.join(names)}, got {', '.join(originals)}")
    with prefix_errors_with_path(path):
        header = parse_archive_header(side_info) if side_info.archive else None
        inexact = {
            name: originals[name]
            for index, name in enumerate(names)
            if not (header and _is_archived(header, index, originals[name]))
        }
        sdrs_db = _measure_sdrs(side_info, stem_set, inexact, threads) if inexact else {}
    return StemVerification(
        header is not None,
        tuple(VerifiedStem(name, name not in inexact, sdrs_db.get(name)) for name in names),
    )


def _matches_track(header: ArchiveHeader, track: ArchiveTrack, audio: AudioFile) -> bool:
    spans = split_range(0, track.length, header.segment_length)
    return (audio.sample_rate, audio.length) == (track.sample_rate, track.length) and all(
        compute_track_digest(audio.read_exact(*span)) == digest
        for span, digest in zip(spans, track.digests, strict=True)
    )


def _is_archived(header: ArchiveHeader, stem_index: int, stem: InputTrack) -> bool:
    tracks = {track.name: track for track in header.tracks if track.stem_index == stem_index}
    files = dict(open_stem_files(stem))
    return files.keys() == tracks.keys() and all(
        _matches_track(header, tracks[name], audio) for name, audio in files.items()
    )


def _measure_sdrs(
    side_info: SideInfo, stem_set: StemSet, stems: dict[str, InputTrack], threads: int | None
) -> dict[str, float]:
    """Return the SDR of each of `stems` that is not silent."""
    for info in side_info.stems:
        if info.name in stems and stems[info.name].signal.channel_count != info.channel_count:
            raise InputError(
                f"{info.name}: expected {info.channel_count} channels, "
                f"got {stems[info.name].signal.channel_count}"
            )
    if not stem_set.mix and side_info.mixing:
        raise InputError("the mix is not the sum of the stems, and is not among them; set `mix`")
    signals = [stem.signal for stem in stem_set.stems]
    mix = stem_set.mix.signal if stem_set.mix else build_unity_sum(signals)
    aligned_mix = align_mix(side_info, mix, stem_set.sample_rate).aligned_mix
    references = {
        name: ResampledSignal(stem.signal, stem_set.sample_rate, side_info.sample_rate)
        for name, stem in stems.items()
    }
    energies, errors, start = dict.fromkeys(stems, 0.0), dict.fromkeys(stems, 0.0), 0
    for block in decode_song(side_info, aligned_mix, names=list(stems), threads=threads):
        for name, decoded in block.items():
            reference = references[name].read(start, stop := start + decoded.shape[1])
            energies[name] += compute_energy(reference)
            errors[name] += compute_energy(reference - decoded)
        start = stop
    return {
        name: compute_ratio_db(energies[name], errors[name]) for name in stems if energies[name]
    }
