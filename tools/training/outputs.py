"""Saving trained weights without replacing a file or losing the result."""

import hashlib
import io
import tempfile
from pathlib import Path

import click
import numpy as np

from isscodec.coding.weights import POST_FILTER, SYMBOL_MODELS

SYMBOL_MODEL_FILE = f"symbols-{max(SYMBOL_MODELS) + 1}.npz"
POST_FILTER_FILE = POST_FILTER.file_name


def prepare_output_directory(directory: Path) -> None:
    """Fail before training if the results could not be saved in `directory`."""
    for path in (directory / SYMBOL_MODEL_FILE, directory / POST_FILTER_FILE):
        if path.exists():
            raise click.UsageError(f"{path} exists and is never replaced; choose another --output")
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise click.UsageError(f"cannot write to {directory}: {error.strerror}") from error


def save_weights(path: Path, arrays: dict[str, np.ndarray]) -> Path:
    """Write `path`, or a file in a new temporary directory if that fails. Return the file."""
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)
    data = buffer.getvalue()
    try:
        with path.open("xb") as file:
            file.write(data)
    except OSError as error:
        click.echo(f"cannot write {path}: {error.strerror}", err=True)
        path = Path(tempfile.mkdtemp(prefix="iss-weights-"), path.name)
        path.write_bytes(data)
    click.echo(f"saved {path}, SHA-256 {hashlib.sha256(data).hexdigest()}")
    return path
