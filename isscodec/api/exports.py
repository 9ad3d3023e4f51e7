"""`decode_batch`, `remix_batch` and `embed_batch`: a tree of mixes to a parallel tree of outputs.

A song that fails does not raise or stop the others: it is logged as a warning and listed in the
result's `failed_songs`.
"""

import inspect
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from isscodec.api.container import embed_side_info
from isscodec.api.decode import decode_files
from isscodec.api.export_batch import ExportBatchResult, Operation, SongOutputs, run_export_batch
from isscodec.api.library import Library, search_library
from isscodec.api.remix import remix_file
from isscodec.api.reporting import ProgressCallback
from isscodec.api.stem_outputs import CODEC_NAMES, FORMAT_NAMES, STEMS_FILE_FORMAT
from isscodec.arguments import PathArgument, parse_choice
from isscodec.audio.embedding.side_info import get_sidecar_path
from isscodec.audio.writing.formats import OUTPUT_CODECS
from isscodec.errors import UsageError

DEFAULT_REMIX_SUFFIX = ".flac"  # for a mix in a format that cannot be written


def _decode_song(mix: Path, **options: Any) -> SongOutputs:
    result = decode_files(mix, **options)
    paths = tuple(dict.fromkeys(stem.path for stem in result.stems))
    return SongOutputs(paths, result.side_info_path, result.warnings)


def _remix_song(mix: Path, **options: Any) -> SongOutputs:
    result = remix_file(mix, **options)
    return SongOutputs((result.path,), result.side_info_path, result.warnings)


def _embed_song(mix: Path, library: Library | None, **options: Any) -> SongOutputs:
    side_info_path = None if library is None else search_library(mix, library)
    result = embed_side_info(mix, side_info_path, **options)
    return SongOutputs((result.output,), side_info_path or get_sidecar_path(mix), result.warnings)


def _select_options(function: Callable[..., Any], options: Mapping[str, Any]) -> dict[str, Any]:
    """Omit default values, so that a command and an API call record the same options."""
    parameters = inspect.signature(function).parameters
    for name in options:
        if name not in parameters or parameters[name].kind is not inspect.Parameter.KEYWORD_ONLY:
            raise UsageError(f"`{name}` is not a keyword of {function.__name__}")
    return {"threads": None} | {
        name: value
        for name, value in options.items()
        if value not in (parameters[name].default, (), [], {})
    }


def decode_batch(
    root: PathArgument,
    *,
    output: PathArgument,
    library: PathArgument | Library | None = None,
    format: str | None = None,
    jobs: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> ExportBatchResult:
    """Decode every mix under a directory, to NAME-stems/ or NAME.stem.mp4 in a parallel tree.

    Args:
        root: the directory to search, at any depth.
        output: the root of the output tree.
        library: a directory of .iss files, or a `Library`. By default, each mix's side
            information is beside or inside it, and a file that has none is skipped.
        format: as in `decode_files`.
        jobs: the number of worker processes. By default, the songs run in this process.
        force: write every song, including those that are up to date or had other options.
        progress: called with a `ProgressEvent` after each song.
        options: the other keywords of `decode_files`.
    """
    if format is not None:
        format = parse_choice("format", format, FORMAT_NAMES)
    options = _select_options(decode_files, options | {"format": format})
    suffix = f".{STEMS_FILE_FORMAT}" if format == STEMS_FILE_FORMAT else "-stems"
    operation = Operation("decoding", _decode_song, options)
    return run_export_batch(
        operation, lambda _: suffix, root, output, library, jobs, force, progress
    )


def remix_batch(
    root: PathArgument,
    *,
    output: PathArgument,
    library: PathArgument | Library | None = None,
    format: str | None = None,
    jobs: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> ExportBatchResult:
    """Remix every mix under a directory, to a file of the same name in a parallel tree.

    Args:
        format: "wav", "flac", "aiff", "mp3", "m4a" or "opus". By default, that of each mix, or
            "flac" if that cannot be written.
        options: the other keywords of `remix_file`.

    The other arguments are those of `decode_batch`.
    """
    if format is not None:
        format = parse_choice("format", format, CODEC_NAMES)

    def get_suffix(mix: Path) -> str:
        if format:
            return f".{format}"
        is_writable = any(mix.suffix.lower() in codec.suffixes for codec in OUTPUT_CODECS.values())
        return mix.suffix if is_writable else DEFAULT_REMIX_SUFFIX

    operation = Operation("remixing", _remix_song, _select_options(remix_file, options))
    return run_export_batch(operation, get_suffix, root, output, library, jobs, force, progress)


def embed_batch(
    root: PathArgument,
    *,
    output: PathArgument,
    library: PathArgument | Library | None = None,
    jobs: int | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> ExportBatchResult:
    """Copy every mix under a directory to a parallel tree, with its side information embedded.

    The arguments are those of `decode_batch`.
    """
    operation = Operation("embedding", _embed_song, {})
    return run_export_batch(
        operation, lambda mix: mix.suffix, root, output, library, jobs, force, progress
    )
