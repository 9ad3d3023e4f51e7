"""Runs the commands and external programs, and creates and reads test audio."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import click
import numpy as np
import pytest
import soundfile
from click.testing import CliRunner, Result

FIXTURE_SONG = Path(__file__).parents[2] / "fixtures" / "song"
SAMPLE_RATE = 44100
ENVIRONMENT = {
    **os.environ,
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
}


def require_programs(*programs: str) -> pytest.MarkDecorator:
    """Return a mark that skips a test unless all `programs` are on the PATH."""
    missing = [program for program in programs if not shutil.which(program)]
    return pytest.mark.skipif(bool(missing), reason=f"needs {', '.join(missing)}")


def run_command(
    command: click.Command, *args: object, exit_code: int = 0, stdin: bytes | None = None
) -> Result:
    """Run a command in this process, and assert its exit code."""
    result = CliRunner().invoke(command, list(map(str, args)), stdin, catch_exceptions=False)
    assert result.exit_code == exit_code, result.stderr
    return result


def run_expecting_error(
    command: click.Command, *args: object, exit_code: int, stdin: bytes | None = None
) -> str:
    """Run a command that must fail, and return its single line of standard error."""
    result = run_command(command, "-q", *args, exit_code=exit_code, stdin=stdin)
    assert result.stdout == ""
    (line,) = result.stderr.splitlines()
    return line


def run_bash(
    script: str, directory: Path, exit_code: int = 0
) -> subprocess.CompletedProcess[bytes]:
    """Run `script` in `directory` with the iss-* commands on the PATH, and assert its exit code."""
    command = ["bash", "-o", "pipefail", "-ec", script]
    process = subprocess.run(
        command, cwd=directory, env=ENVIRONMENT, stdin=subprocess.DEVNULL, capture_output=True
    )
    assert process.returncode == exit_code, process.stderr.decode(errors="replace")
    return process


def save_audio(
    path: Path,
    samples: np.ndarray,
    sample_rate: int = SAMPLE_RATE,
    subtype: str = "PCM_16",
    format: str = "WAV",
) -> Path:
    """Write (channels, samples) floats, exactly if `subtype` can represent them."""
    path.parent.mkdir(parents=True, exist_ok=True)
    frames = samples.T.astype(np.float64)
    if subtype.startswith("PCM"):
        frames = np.rint(frames * 2**31).astype(np.int32)
    soundfile.write(os.fsencode(path), frames, sample_rate, subtype, format=format)
    return path


def load_audio(path: Path) -> np.ndarray:
    """Return (channels, samples) floats, read by libsndfile as an independent reference."""
    return soundfile.read(os.fsencode(path), dtype="float32", always_2d=True)[0].T


def generate_noise(
    seed: int, length: int = 8000, channel_count: int = 2, peak: float = 0.1
) -> np.ndarray:
    """Return (channel_count, length) white noise that 16-bit PCM represents exactly."""
    max_pcm_value = round(peak * 2**15)
    pcm_samples = np.random.default_rng(seed).integers(
        -max_pcm_value, max_pcm_value, (channel_count, length)
    )
    return (pcm_samples / 2**15).astype(np.float32)


def compute_snr_db(reference: np.ndarray, estimate: np.ndarray) -> float:
    error = np.square(reference - estimate, dtype=float).sum()
    return float(10 * np.log10(np.square(reference, dtype=float).sum() / (error + 1e-30)))
