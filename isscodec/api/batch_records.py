"""What a batch wrote for each song, and from what, so that a later run can resume."""

import hashlib
import json
import os
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path

from isscodec.audio.outputs import write_bytes

RECORD_DIRECTORY = ".iss-batch"

FileSignature = list[int]
"""The size in bytes and the modification time in ns; empty if the file does not exist."""


def get_file_signature(path: Path) -> FileSignature:
    try:
        status = os.stat(path)
    except OSError:
        return []
    return [status.st_size, status.st_mtime_ns]


def collect_signatures(paths: Iterable[Path], directory: Path) -> dict[str, FileSignature]:
    """The keys are relative to `directory`, so that the trees can be moved together."""
    return {os.path.relpath(path, directory): get_file_signature(path) for path in paths}


def list_changed_paths(signatures: dict[str, FileSignature], directory: Path) -> list[Path]:
    paths = {Path(os.path.normpath(directory / name)): item for name, item in signatures.items()}
    return [path for path, signature in paths.items() if get_file_signature(path) != signature]


@dataclass(frozen=True)
class SongRecord:
    options: str
    """The options that affect the output, as JSON."""
    inputs: dict[str, FileSignature]
    """Relative to the root of the input tree."""
    outputs: dict[str, FileSignature]
    """Relative to the root of the output tree."""


def get_record_path(output_directory: Path, output: Path) -> Path:
    digest = hashlib.sha256(os.fsencode(output.relative_to(output_directory))).hexdigest()
    return output_directory / RECORD_DIRECTORY / f"{digest[:32]}.json"


def read_record(path: Path) -> SongRecord | None:
    """Return None if the record is absent or invalid."""
    try:
        record = SongRecord(**json.loads(path.read_bytes()))
    except (OSError, ValueError, TypeError):
        return None
    return record if isinstance(record.inputs, dict) and isinstance(record.outputs, dict) else None


def write_record(path: Path, record: SongRecord) -> None:
    write_bytes(path, json.dumps(asdict(record)).encode())
