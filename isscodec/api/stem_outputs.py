"""The outputs of `decode_files`: their paths and file format, and the stems that each holds."""

import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from isscodec.api.reporting import Reporter
from isscodec.arguments import check_name_mapping, parse_names
from isscodec.audio.inputs import is_stream
from isscodec.audio.names import find_stem_name
from isscodec.audio.provenance import OutputType
from isscodec.audio.songs.directories import AUDIO_SUFFIX, is_stems_file
from isscodec.audio.voice_names import list_voices
from isscodec.audio.writing.files import build_stem_paths, get_default_stem_directory
from isscodec.audio.writing.formats import OUTPUT_CODECS
from isscodec.audio.writing.markers import is_unmodified_ogg_output
from isscodec.audio.writing.stems_file import CHANNEL_COUNT
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.song import list_output_names
from isscodec.errors import UsageError
from isscodec.remix.grouping import Groups, add_ungrouped_stems, assign_tracks, resolve_groups

STEMS_FILE_FORMAT = "stem.mp4"
CODEC_NAMES = {codec.suffixes[0][1:]: name for name, codec in OUTPUT_CODECS.items()}
"""The key of `OUTPUT_CODECS` for each value of `format` that gives one file per stem."""
FORMAT_NAMES = (*CODEC_NAMES, STEMS_FILE_FORMAT)


def parse_groups(value: Any) -> dict[str, tuple[str, ...]]:
    if value is None:
        return {}
    check_name_mapping("groups", value, "lists of stem names")
    groups = {name: parse_names(f"groups[{name!r}]", value[name]) for name in value}
    for name, members in groups.items():
        if not name.strip() or not members:
            raise UsageError(f"each of `groups` needs a name and at least one stem, got {name!r}")
    return groups


def get_suffix_format(output: Path | None) -> str | None:
    """Return the item of `FORMAT_NAMES` that the name of `output` selects; None for a directory."""
    if output is None or os.path.isdir(output):
        return None
    if is_stems_file(output):
        return STEMS_FILE_FORMAT
    for format_name, codec_name in CODEC_NAMES.items():
        if output.suffix.lower() in OUTPUT_CODECS[codec_name].suffixes:
            return format_name
    if AUDIO_SUFFIX.search(output.name) or output.suffix.lower() == ".mp4":
        suffixes = ", ".join(f".{name}" for name in FORMAT_NAMES)
        raise UsageError(f"{output}: stems are written as {suffixes}", parameter="output")
    return None


def select_format(output: Path | None, requested_format: str | None) -> str:
    suffix_format = get_suffix_format(output)
    if suffix_format and requested_format not in (None, suffix_format):
        raise UsageError(f"{output}: the suffix conflicts with `format={requested_format!r}`")
    return requested_format or suffix_format or "wav"


def _is_single_file(output: Path | None) -> bool:
    return output is not None and bool(get_suffix_format(output) or is_stream(output))


def build_output_paths(
    mix_path: Path, output: Path | None, names: Sequence[str], format_name: str
) -> dict[str, Path]:
    """Return the path of each output in `names`. The tracks of a Stems file share one."""
    if format_name == STEMS_FILE_FORMAT and not _is_single_file(output):
        song_name = "song" if is_stream(mix_path) else mix_path.stem.removesuffix(".stem")
        return dict.fromkeys(names, Path(output or "", f"{song_name}.{STEMS_FILE_FORMAT}"))
    if output is None or not _is_single_file(output):
        return build_stem_paths(output or get_default_stem_directory(mix_path), names, format_name)
    if len(names) > 1 and format_name != STEMS_FILE_FORMAT:
        raise UsageError(
            f"`output` {output} holds only one stem; select it with `stems`, or name a directory"
        )
    return dict.fromkeys(names, output)


def get_implicit_types(paths: Mapping[str, Path], output: Path | None) -> dict[Path, OutputType]:
    """Return the `implicit_types` of `check_outputs`, which cannot verify an Ogg file's marker."""
    return {
        path: "decoded"
        for path in paths.values()
        if path != output and not is_unmodified_ogg_output(path, "decoded")
    }


def build_groups(
    side_info: SideInfo, requested: Mapping[str, Sequence[str]], as_mixed: bool
) -> Groups:
    """Return every output of a decode to separate files."""
    names = list_output_names(side_info, as_mixed)
    return add_ungrouped_stems(resolve_groups(requested, names), names)


def select_outputs(groups: Groups, queries: Sequence[str]) -> list[str]:
    names = list(groups)
    return list(dict.fromkeys(find_stem_name(query, names) for query in queries)) or names


def build_tracks(
    side_info: SideInfo, requested: Mapping[str, Sequence[str]], reporter: Reporter
) -> Groups:
    """Return the four tracks of a Stems file."""
    if side_info.channel_count > CHANNEL_COUNT:
        raise UsageError(
            f"a Stems file is stereo, but the mix has {side_info.channel_count} channels; "
            "use `format='wav'`"
        )
    names, stem_count = list_output_names(side_info, as_mixed=True), len(side_info.stems)
    groups = resolve_groups(requested, names)
    tracks = assign_tracks(groups, names[:stem_count], list_voices(side_info), names[stem_count:])
    for track_name, members in tracks.items():
        reporter.note(f"{track_name}: {', '.join(members) or 'silent'}")
    if stem_count > 1 and not groups and sum(map(bool, tracks.values())) == 1:
        reporter.warn(
            "all stems are in one track, judging by their names; separate them with `groups`"
        )
    return tracks
