"""Informed source separation: decode a song's stems from its mix and a small side-information file.

Each public name is imported on first use, so that `import isscodec` and `--help` do not load numpy,
numba, FFmpeg or scipy. docs/api.md is the reference.
"""

import importlib
import typing

_EXPORTS_BY_MODULE = {
    "api.arrays": ["decode", "encode"],
    "api.batch": ["BatchResult", "BatchSong", "encode_batch"],
    "api.comparison": ["StemVerification", "VerifiedStem", "verify_stems"],
    "api.container": [
        "PackResult",
        "TrimResult",
        "embed_side_info",
        "extract_side_info",
        "strip_side_info",
        "trim_side_info",
    ],
    "api.decode": ["DecodedStem", "DecodeResult", "decode_files"],
    "api.encode": [
        "EncodedStem",
        "EncodeResult",
        "PreviewResult",
        "encode_files",
        "preview_encode",
    ],
    "api.export_batch": ["ExportBatchResult", "ExportedSong"],
    "api.exports": ["decode_batch", "embed_batch", "remix_batch"],
    "api.library": ["Library", "load_library", "search_library"],
    "api.inspection": [
        "InspectedStem",
        "InspectResult",
        "LayerSize",
        "VerifyResult",
        "inspect_file",
        "verify_file",
    ],
    "api.inventory": ["SkippedInput", "SongInventory", "TrackInfo"],
    "api.matching": ["AlignmentInfo"],
    "api.reader": ["StemDescription", "StemReader", "open_stems"],
    "api.remix": ["RemixResult", "remix_file"],
    "api.reporting": ["ProgressEvent"],
    "api.separate": ["SeparatedStem", "SeparateResult", "separate_file"],
    "errors": [
        "DamagedError",
        "InputError",
        "IssError",
        "OutputError",
        "UsageError",
        "VersionError",
        "WrongMixError",
    ],
    "evaluation.arrays": ["compute_metrics"],
    "evaluation.bjontegaard": ["compute_bd_rate"],
    "evaluation.results": ["SeparationMetrics", "StemMetrics", "TrialFailure", "TrialResult"],
    "evaluation.summary": ["SweepSummary"],
    "evaluation.sweep": ["SweepResult", "run_sweep"],
    "separation.guides.example": ["ExampleGuide"],
    "separation.guides.hum": ["HumGuide"],
    "separation.guides.labels": ["LabelGuide"],
    "separation.guides.score": ["ScoreGuide"],
    "separation.guides.text": ["TextGuide"],
    "separation.guides.version": ["VersionGuide"],
    "web.player": ["serve_player"],
    "web.server": ["LocalServer"],
}

__all__ = [
    "AlignmentInfo",
    "BatchResult",
    "BatchSong",
    "DamagedError",
    "DecodeResult",
    "DecodedStem",
    "EncodeResult",
    "EncodedStem",
    "ExampleGuide",
    "ExportBatchResult",
    "ExportedSong",
    "HumGuide",
    "InputError",
    "InspectResult",
    "InspectedStem",
    "IssError",
    "LabelGuide",
    "LayerSize",
    "Library",
    "LocalServer",
    "OutputError",
    "PackResult",
    "PreviewResult",
    "ProgressEvent",
    "RemixResult",
    "ScoreGuide",
    "SeparateResult",
    "SeparatedStem",
    "SeparationMetrics",
    "SkippedInput",
    "SongInventory",
    "StemDescription",
    "StemMetrics",
    "StemReader",
    "StemVerification",
    "SweepResult",
    "SweepSummary",
    "TextGuide",
    "TrackInfo",
    "TrialFailure",
    "TrialResult",
    "TrimResult",
    "UsageError",
    "VerifiedStem",
    "VerifyResult",
    "VersionError",
    "VersionGuide",
    "WrongMixError",
    "compute_bd_rate",
    "compute_metrics",
    "decode",
    "decode_batch",
    "decode_files",
    "embed_batch",
    "embed_side_info",
    "encode",
    "encode_batch",
    "encode_files",
    "extract_side_info",
    "inspect_file",
    "load_library",
    "open_stems",
    "preview_encode",
    "remix_batch",
    "remix_file",
    "run_sweep",
    "search_library",
    "separate_file",
    "serve_player",
    "strip_side_info",
    "trim_side_info",
    "verify_file",
    "verify_stems",
]

if typing.TYPE_CHECKING:
    from isscodec.api.arrays import decode, encode
    from isscodec.api.batch import BatchResult, BatchSong, encode_batch
    from isscodec.api.comparison import StemVerification, VerifiedStem, verify_stems
    from isscodec.api.container import (
        PackResult,
        TrimResult,
        embed_side_info,
        extract_side_info,
        strip_side_info,
        trim_side_info,
    )
    from isscodec.api.decode import DecodedStem, DecodeResult, decode_files
    from isscodec.api.encode import (
        EncodedStem,
        EncodeResult,
        PreviewResult,
        encode_files,
        preview_encode,
    )
    from isscodec.api.export_batch import ExportBatchResult, ExportedSong
    from isscodec.api.exports import decode_batch, embed_batch, remix_batch
    from isscodec.api.inspection import (
        InspectedStem,
        InspectResult,
        LayerSize,
        VerifyResult,
        inspect_file,
        verify_file,
    )
    from isscodec.api.inventory import SkippedInput, SongInventory, TrackInfo
    from isscodec.api.library import Library, load_library, search_library
    from isscodec.api.matching import AlignmentInfo
    from isscodec.api.reader import StemDescription, StemReader, open_stems
    from isscodec.api.remix import RemixResult, remix_file
    from isscodec.api.reporting import ProgressEvent
    from isscodec.api.separate import SeparatedStem, SeparateResult, separate_file
    from isscodec.errors import (
        DamagedError,
        InputError,
        IssError,
        OutputError,
        UsageError,
        VersionError,
        WrongMixError,
    )
    from isscodec.evaluation.arrays import compute_metrics
    from isscodec.evaluation.bjontegaard import compute_bd_rate
    from isscodec.evaluation.results import (
        SeparationMetrics,
        StemMetrics,
        TrialFailure,
        TrialResult,
    )
    from isscodec.evaluation.summary import SweepSummary
    from isscodec.evaluation.sweep import SweepResult, run_sweep
    from isscodec.separation.guides.example import ExampleGuide
    from isscodec.separation.guides.hum import HumGuide
    from isscodec.separation.guides.labels import LabelGuide
    from isscodec.separation.guides.score import ScoreGuide
    from isscodec.separation.guides.text import TextGuide
    from isscodec.separation.guides.version import VersionGuide
    from isscodec.web.player import serve_player
    from isscodec.web.server import LocalServer
else:  # hidden from type checkers, which would otherwise accept any attribute

    def __getattr__(name: str) -> object:
        for module_name, names in _EXPORTS_BY_MODULE.items():
            if name in names:
                return getattr(importlib.import_module(f"isscodec.{module_name}"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *(name for name in globals() if name.startswith("__"))})
