"""`run_sweep`: list the trials, run those that are not cached, and write the reports."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from isscodec.api.jobs import create_executor
from isscodec.api.reporting import ProgressCallback, Reporter
from isscodec.arguments import (
    PathArgument,
    make_type_error,
    parse_choice,
    parse_flag,
    parse_numbers,
    parse_optional,
    parse_path,
    parse_positive_number,
)
from isscodec.audio.inputs import STDIO_PATH
from isscodec.audio.songs.discovery import find_songs
from isscodec.errors import UsageError
from isscodec.evaluation import provenance
from isscodec.evaluation.csv_report import format_csv
from isscodec.evaluation.markdown_report import format_summary
from isscodec.evaluation.methods import METHODS
from isscodec.evaluation.metrics import import_zimtohrli
from isscodec.evaluation.plots import render_rate_plots
from isscodec.evaluation.results import TrialFailure, TrialResult
from isscodec.evaluation.settings import (
    COPY_FORMATS,
    DEFAULT_BASELINE_RATES_KBPS,
    DEFAULT_OUTPUT_DIRECTORY,
    DEFAULT_RATES_KBPS,
    MIX_CHOICES,
    ParameterGrid,
    SweepSettings,
)
from isscodec.evaluation.summary import SweepSummary, summarise_results
from isscodec.evaluation.trial import Trial, run_trial
from isscodec.evaluation.trial_cache import CSV_FILE_NAME, SUMMARY_FILE_NAME, TrialCache
from isscodec.plotting.figures import require_matplotlib
from isscodec.runtime.executor import Executor, Failure
from isscodec.text import format_count


@dataclass(frozen=True)
class SweepResult:
    output: Path
    """The directory that holds the reports."""
    conditions: Mapping[str, Any]
    """The root, settings and software versions, all of which must be equal to resume."""
    grid: ParameterGrid
    jobs: int
    scheduler: str | None
    machine: Mapping[str, Any]
    trials: tuple[TrialResult, ...]
    """The successful trials, cached ones included, ordered by song, method and rate."""
    failures: tuple[TrialFailure, ...]
    summary: SweepSummary | None
    """None if every trial failed."""
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        """The content of sweep.json."""
        return {
            "conditions": dict(self.conditions),
            **self.grid.to_json(),
            "jobs": self.jobs,
            "scheduler": self.scheduler,
            "machine": dict(self.machine),
            "failures": [failure.to_json() for failure in self.failures],
            "summary": None if self.summary is None else self.summary.to_json(),
        }


def _parse_bitrates(parameter: str, value: object) -> tuple[float, ...]:
    bitrates = parse_numbers(parameter, value)
    if not bitrates:
        raise UsageError(f"`{parameter}` is empty")
    return tuple(parse_positive_number(parameter, kbps) for kbps in bitrates)


def _parse_methods(value: object) -> tuple[str, ...]:
    if value is None:
        return tuple(METHODS)
    if not isinstance(value, list | tuple | set | frozenset):
        raise make_type_error("methods", value, "a list of method names")
    if not value:
        raise UsageError("`methods` is empty")
    return tuple(parse_choice("methods", name, METHODS) for name in value)


def _parse_copy(parameter: str, value: object) -> tuple[str, float]:
    if not isinstance(value, tuple | list) or len(value) != 2:
        raise make_type_error(parameter, value, "a format and a bitrate, such as ('mp3', 192)")
    format_name, kbps = value
    return parse_choice(parameter, format_name, COPY_FORMATS), parse_positive_number(
        parameter, kbps
    )


def _check_plotting_available(reporter: Reporter) -> bool:
    """Warn instead of failing: a later run adds the plots from the cached trials."""
    try:
        require_matplotlib()
    except UsageError as error:
        reporter.warn(f"{error}, then run the sweep again to add the plots")
        return False
    return True


def _run_trials(
    cache_keys: Mapping[Trial, object], cache: TrialCache, executor: Executor, reporter: Reporter
) -> tuple[tuple[TrialResult, ...], tuple[TrialFailure, ...]]:
    """Load or run each trial. Failures are not cached, so the next sweep retries them."""
    outcomes: dict[Trial, TrialResult | TrialFailure | None] = {
        trial: cache.load_result(key) for trial, key in cache_keys.items()
    }
    pending_trials = [trial for trial, outcome in outcomes.items() if outcome is None]
    cached_count = len(outcomes) - len(pending_trials)
    if cached_count:
        total = format_count(len(outcomes), "trial")
        reporter.note(f"resuming: {cached_count} of {total} already done")
    reported_failures = set()
    report_progress = reporter.start_stage("sweeping")
    with closing(executor.run(run_trial, pending_trials)) as completed_trials:
        for completed_count, (trial, outcome) in enumerate(completed_trials, 1):
            song, method = trial.song.name, trial.method
            if isinstance(outcome, Failure):
                outcomes[trial] = TrialFailure(song, method, trial.rate, outcome.reason)
                # An unreadable song fails all of its trials for the same reason: warn once.
                if (song, outcome.reason) not in reported_failures:
                    reported_failures.add((song, outcome.reason))
                    reporter.warn(f"{song}, {method}: {outcome.reason}")
            else:
                outcomes[trial] = outcome
                cache.save_result(cache_keys[trial], outcome)
                reporter.note(
                    f"[{cached_count + completed_count}/{len(outcomes)}] {song}, {method}: "
                    f"{outcome.kbps:.1f} kbit/s, pooled SDR {outcome.pooled_sdr_db:.1f} dB"
                )
            report_progress(completed_count / len(pending_trials))
    return (
        tuple(outcome for outcome in outcomes.values() if isinstance(outcome, TrialResult)),
        tuple(outcome for outcome in outcomes.values() if isinstance(outcome, TrialFailure)),
    )


def _write_reports(result: SweepResult, cache: TrialCache, with_plots: bool) -> None:
    reports = {}
    if result.summary:
        reports[CSV_FILE_NAME] = format_csv(result.trials)
        reports[SUMMARY_FILE_NAME] = format_summary(result.summary).encode()
        if with_plots:
            reports |= render_rate_plots(result.trials)
    cache.write_reports(reports)
    cache.write_json(result.to_json())


def run_sweep(
    root: PathArgument,
    *,
    output: PathArgument = DEFAULT_OUTPUT_DIRECTORY,
    rates: float | Sequence[float] = DEFAULT_RATES_KBPS,
    per_stem: bool = False,
    baseline_rates: float | Sequence[float] = DEFAULT_BASELINE_RATES_KBPS,
    methods: Sequence[str] | None = None,
    mix: Literal["supplied", "sum"] = "supplied",
    copy: tuple[str, float] | None = None,
    perceptual: bool = False,
    no_plots: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> SweepResult:
    """Measure quality against bitrate for the codec and its baselines, as `iss-sweep` does.

    Trials already cached in `output` are not run again. A trial that fails does not raise: it is
    listed in the result's `failures`.

    Args:
        root: one song, or a directory tree of songs.
        output: the directory for the reports and the trial cache.
        rates: the codec's bitrates in kbit/s, for all stems together.
        per_stem: multiply `rates` by each song's stem count.
        baseline_rates: the bitrates of Opus and AAC in kbit/s, always per stem.
        methods: the names of the methods to run. By default, all.
        mix: "supplied" uses a song's mix file if it has one; "sum" always sums the stems.
        copy: decode from a lossy copy of the mix, given as (format, kbit/s): ("mp3", 192).
        perceptual: also compute Zimtohrli, which needs the `perceptual` extra.
        no_plots: skip the plots, which need the `plot` extra.
        jobs: the number of worker processes. By default, trials run in this process.
        scheduler: the address of a Dask scheduler, instead of `jobs`.
        force: discard the results in `output` instead of resuming.
        progress: called after each trial, with the stage "sweeping".
    """
    reporter = Reporter(progress)
    root, output = parse_path("root", root), parse_path("output", output)
    if output == STDIO_PATH:
        raise UsageError("`output` must be a directory, not standard output")
    grid = ParameterGrid(
        _parse_methods(methods),
        _parse_bitrates("rates", rates),
        _parse_bitrates("baseline_rates", baseline_rates),
    )
    settings = SweepSettings(
        per_stem=parse_flag("per_stem", per_stem),
        linear_mix=parse_choice("mix", mix, MIX_CHOICES) == "sum",
        copy=parse_optional(_parse_copy, "copy", copy),
        perceptual=parse_flag("perceptual", perceptual),
    )
    no_plots, force = parse_flag("no_plots", no_plots), parse_flag("force", force)
    if settings.perceptual:
        import_zimtohrli()
    executor = create_executor(jobs, scheduler, reporter.warn)

    songs, versions = find_songs(root, output), provenance.get_versions(settings.perceptual)
    conditions = {"root": os.path.realpath(root), **settings.to_json(), **versions}
    cache = TrialCache(output, conditions, force)
    with_plots = not no_plots and _check_plotting_available(reporter)
    cache_keys: dict[Trial, object] = {}
    for song in songs:
        file_signature = song.compute_file_signature()
        for method, rate in grid.list_operating_points():
            trial = Trial(song, method, rate, settings, executor.threads, versions["codec_digest"])
            cache_keys[trial] = song.name, file_signature, method, rate
    trials, failures = _run_trials(cache_keys, cache, executor, reporter)
    result = SweepResult(
        output=output,
        conditions=cache.conditions,
        grid=grid,
        jobs=executor.process_count,
        scheduler=executor.scheduler,
        machine=provenance.describe_machine(),
        trials=trials,
        failures=failures,
        summary=summarise_results(trials) if trials else None,
        warnings=reporter.warnings,
    )
    _write_reports(result, cache, with_plots)
    return result
