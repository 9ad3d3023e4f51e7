import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import isscodec

PROGRAM = """
import click
from isscodec.cli.common import Command
from isscodec_kernels import double, triple

@click.command(cls=Command)
def main():
    print(triple(double(7)))

main()
"""
KERNELS = """
from isscodec.runtime.jit import kernel

@kernel
def double(x):
    return 2 * x

@kernel
def triple(x):
    return 3 * x
"""


@pytest.fixture
def run_kernels(tmp_path):
    """Return a function that runs kernels whose directory cannot hold a cache, even for root."""
    (tmp_path / "isscodec_kernels.py").write_text(KERNELS)
    (tmp_path / "__pycache__").touch()

    def run_with_home(home):
        settings = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
        process = subprocess.run(
            [sys.executable, "-c", PROGRAM],
            cwd=tmp_path,
            env=os.environ | settings,
            capture_output=True,
            text=True,
        )
        assert process.stdout == "42\n", process.stderr
        return process.stderr

    return run_with_home


def test_kernel_read_only_install_logs_once_and_caches_in_home(run_kernels, tmp_path):
    assert (
        run_kernels(tmp_path / "home")
        == "compiling the codec for this machine; this happens once\n"
    )
    assert run_kernels(tmp_path / "home") == ""


@pytest.mark.skipif(sys.platform == "win32", reason="the cache directory is not under HOME there")
def test_kernel_no_writable_cache_runs_and_logs_advice(run_kernels, tmp_path):
    assert "NUMBA_CACHE_DIR" in run_kernels(tmp_path / "__pycache__")


@pytest.mark.parametrize("suffix", [".nbi", ".nbc"])
@pytest.mark.parametrize("kept_fraction", [0, 0.5])
def test_kernel_cache_truncated_recompiles_once(run_kernels, tmp_path, suffix, kept_fraction):
    run_kernels(tmp_path / "home")
    for path in (tmp_path / "home").rglob(f"*{suffix}"):
        os.truncate(path, int(path.stat().st_size * kept_fraction))
    assert "compiling" in run_kernels(tmp_path / "home")
    assert run_kernels(tmp_path / "home") == ""


def test_kernel_cache_after_edit_of_imported_file_runs_new_code(tmp_path):
    package = tmp_path / "isscodec"
    (package / "runtime").mkdir(parents=True)
    (package / "__init__.py").touch()
    for name in ("jit.py", "source_digest.py"):
        shutil.copy(Path(isscodec.__file__).parent / "runtime" / name, package / "runtime")
    (package / "scaling.py").write_text(
        "from isscodec.constants import FACTOR\nfrom isscodec.runtime.jit import kernel\n"
        "scale = kernel(lambda value: FACTOR * value)\n"
    )
    command = [sys.executable, "-Bc", "from isscodec.scaling import scale; print(scale(7))"]
    environment = os.environ | {"NUMBA_CACHE_DIR": "", "PYTHONPATH": ""}
    for factor in (2, 3):
        (package / "constants.py").write_text(f"FACTOR = {factor}\n")
        assert int(subprocess.check_output(command, cwd=tmp_path, env=environment)) == 7 * factor
    assert len(list(package.rglob("*.nbc"))) == 1
