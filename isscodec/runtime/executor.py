"""Runs independent jobs in this process, in worker processes, or on a Dask cluster.

A job that raises an exception or crashes its worker yields a `Failure`; the others continue.
"""

import logging
import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from dataclasses import dataclass
from typing import TypeVar

from isscodec.errors import IssError, UsageError
from isscodec.runtime.extras import import_extra
from isscodec.runtime.parallel import get_default_thread_count

Job = TypeVar("Job")
Output = TypeVar("Output")

CONNECT_TIMEOUT_SECONDS = 10
WORKER_DIED_MESSAGE = "the worker process terminated, possibly out of memory; try fewer `jobs`"


@dataclass(frozen=True)
class Failure:
    reason: str


@dataclass(frozen=True)
class Executor:
    process_count: int = 1
    """With 1 and no `scheduler`, jobs run in the calling process."""
    scheduler: str | None = None
    """A Dask scheduler's address. Its workers must have the same files at the same paths."""
    warn: Callable[[str], None] = lambda message: None

    @property
    def threads(self) -> int:
        """The thread count for one job. A Dask worker already runs one job per thread."""
        return 1 if self.scheduler else max(1, get_default_thread_count() // self.process_count)

    def run(
        self, function: Callable[[Job], Output], jobs: Sequence[Job]
    ) -> Generator[tuple[Job, Output | Failure], None, None]:
        """Yield each job with its outcome, in order of completion.

        Closing the generator cancels the remaining jobs. For workers, `function` and `jobs` must
        be picklable.
        """
        if self.scheduler and jobs:
            yield from _run_on_cluster(function, jobs, self.scheduler, self.warn)
        elif self.process_count > 1:
            yield from _run_in_processes(function, jobs, self.process_count)
        else:
            yield from ((job, _run_job(function, job)) for job in jobs)


def _run_job(function: Callable[[Job], Output], job: Job) -> Output | Failure:
    try:
        return function(job)
    except IssError as error:
        return Failure(str(error))
    except Exception as error:  # an unexpected error in one job must not abort the others
        return Failure(f"{type(error).__name__}: {error}")


def _initialise_worker() -> None:
    """Ignore SIGINT, which the parent handles; unwind on SIGTERM; exit if the parent does."""

    def exit_after_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(1))
    threading.Thread(target=exit_after_parent, daemon=True).start()


def _create_worker() -> ProcessPoolExecutor:
    """A pool of one process: a crash breaks a whole pool, and must fail only the job that ran."""
    return ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _initialise_worker)


def _run_in_processes(
    function: Callable[[Job], Output], jobs: Sequence[Job], process_count: int
) -> Generator[tuple[Job, Output | Failure], None, None]:
    existing_children = set(multiprocessing.active_children())
    pending_jobs = list(reversed(jobs))
    idle_workers: list[ProcessPoolExecutor] = []
    running: dict[Future[Output | Failure], tuple[Job, ProcessPoolExecutor]] = {}
    try:
        while pending_jobs or running:
            while pending_jobs and len(running) < process_count:
                job = pending_jobs.pop()
                worker = idle_workers.pop() if idle_workers else _create_worker()
                running[worker.submit(_run_job, function, job)] = job, worker
            for future in wait(running, return_when=FIRST_COMPLETED).done:
                job, worker = running.pop(future)
                try:
                    outcome = future.result()
                    idle_workers.append(worker)
                except (BrokenProcessPool, SystemExit):
                    outcome = Failure(WORKER_DIED_MESSAGE)
                    worker.shutdown()
                yield job, outcome
    finally:
        if running:
            for child in set(multiprocessing.active_children()) - existing_children:
                child.terminate()
        for worker in idle_workers + [worker for _, worker in running.values()]:
            worker.shutdown()


def _run_on_cluster(
    function: Callable[[Job], Output],
    jobs: Sequence[Job],
    address: str,
    warn: Callable[[str], None],
) -> Generator[tuple[Job, Output | Failure], None, None]:
    """The scheduler itself reassigns the jobs of a worker that disconnects."""
    distributed = import_extra("distributed", "cluster", "`scheduler`")
    # Failures are reported as outcomes or exceptions, so Dask's own tracebacks are redundant.
    for name in ("distributed", "distributed.client"):
        logging.getLogger(name).setLevel(logging.CRITICAL)
    try:
        client = distributed.Client(address, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, RuntimeError) as error:
        raise UsageError(
            f"cannot connect to a Dask scheduler at {address}; start one with 'dask scheduler'",
            parameter="scheduler",
        ) from error
    with client:
        if not client.nthreads():
            warn(f"waiting for a worker; start one with 'dask worker {address}'")
        running = {client.submit(_run_job, function, job, pure=False): job for job in jobs}
        for future in distributed.as_completed(list(running), loop=client.loop):
            try:
                outcome = future.result()
            except distributed.KilledWorker:
                outcome = Failure(WORKER_DIED_MESSAGE)
            except Exception as error:
                if client.status != "running":
                    raise IssError(
                        f"lost the connection to the scheduler at {address}; restart it, "
                        "and run this again to resume"
                    ) from error
                outcome = Failure(f"the job did not run ({type(error).__name__}: {error})")
            yield running.pop(future), outcome
