import multiprocessing
import os
import socket
import subprocess
import sys
from contextlib import ExitStack

import pytest

from helpers.cli_helpers import run_command, run_expecting_error
from helpers.song_factory import read_untimed_results, write_song
from isscodec.cli import encode
from isscodec.cli.sweep import main
from isscodec.evaluation.sweep import run_sweep
from isscodec.runtime import executor
from isscodec.runtime.executor import WORKER_DIED_MESSAGE, Executor, Failure

LOOPBACK_OPTIONS = ["--host", "127.0.0.1", "--no-dashboard", "--dashboard-address", "127.0.0.1:0"]


def test_executor_job_raises_or_crashes_only_that_job_fails():
    jobs = ["1", "__import__('os')._exit(1)", "1/0", "2", "3"]
    outcomes = dict(Executor(2).run(eval, jobs))
    failures = [Failure(WORKER_DIED_MESSAGE), Failure("ZeroDivisionError: division by zero")]
    assert [outcomes[job] for job in jobs] == [1, *failures, 2, 3]


def test_executor_closed_early_terminates_workers():
    outcomes = Executor(2).run(eval, ["1", "__import__('time').sleep(600)"])
    assert next(outcomes) == ("1", 1)
    outcomes.close()
    assert not multiprocessing.active_children()


@pytest.fixture
def cluster(tmp_path):
    """A client of a real scheduler, and the processes of its two workers."""
    from distributed import Client

    scheduler_file = str(tmp_path / "scheduler.json")
    env = {**os.environ, "DASK_TEMPORARY_DIRECTORY": str(tmp_path), "TMPDIR": str(tmp_path)}
    with ExitStack() as stack:

        def start_dask(*arguments):
            command = [
                sys.executable,
                "-m",
                "dask",
                *arguments,
                *LOOPBACK_OPTIONS,
                "--scheduler-file",
                scheduler_file,
            ]
            process = stack.enter_context(subprocess.Popen(command, env=env, cwd=tmp_path))
            stack.callback(process.kill)
            return process

        start_dask("scheduler", "--port", "0")
        workers = [start_dask("worker", "--no-nanny", "--nthreads", "1") for _ in range(2)]
        with Client(scheduler_file=scheduler_file, timeout=120, set_as_default=False) as client:
            client.wait_for_workers(2, timeout=120)
            yield client, workers


def test_cluster_worker_killed_gives_same_results_as_local_run(tmp_path, cluster):
    client, workers = cluster
    address, root = client.scheduler.address, tmp_path / "songs"
    for seed in range(4):
        write_song(root / f"song{seed}", seed)
    busy_when_killed = []

    def kill_worker_once(event):
        if event.fraction > 0 and not busy_when_killed:
            busy_when_killed.append(all(client.processing().values()))
            workers[0].kill()

    result = run_sweep(
        root,
        output=tmp_path / "remote",
        methods=["posterior-sdr", "opus"],
        rates=[16, 32],
        baseline_rates=[16],
        no_plots=True,
        scheduler=address,
        progress=kill_worker_once,
    )
    assert busy_when_killed == [True] and len(client.nthreads()) == 1
    assert result.failures == ()
    options = ["--methods", "posterior-sdr,opus", "--rates", "16,32", "--baseline-rates", 16]
    run_command(main, root, *options, "--no-plots", "-o", tmp_path / "local")
    assert read_untimed_results(tmp_path / "remote") == read_untimed_results(tmp_path / "local")

    run_command(encode.main, "--batch", root, "--scheduler", address, "-o", tmp_path / "batch")
    run_command(encode.main, root / "song3", "-qo", tmp_path / "alone.iss")
    assert (tmp_path / "batch/song3.iss").read_bytes() == (tmp_path / "alone.iss").read_bytes()


def test_sweep_unreachable_scheduler_prints_one_error_line(tmp_path, monkeypatch):
    monkeypatch.setattr(executor, "CONNECT_TIMEOUT_SECONDS", 0.2)
    with socket.socket() as unlistening_socket:
        unlistening_socket.bind(("127.0.0.1", 0))
        address = f"tcp://127.0.0.1:{unlistening_socket.getsockname()[1]}"
        arguments = [write_song(tmp_path / "song"), "--scheduler", address, "-o", tmp_path / "out"]
        assert "cannot connect to a Dask scheduler" in run_expecting_error(
            main, *arguments, exit_code=2
        )
