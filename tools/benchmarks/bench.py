"""Time the commands and the API against opusenc and opusdec, and print a Markdown table.

This process imports no numpy and holds no audio, because a child inherits its parent's peak memory.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from statistics import median

import isscodec
from isscodec.evaluation.tables import format_markdown_table
from isscodec.runtime.parallel import get_default_thread_count
from isscodec.text import format_time

SCRIPT_DIRECTORY = Path(__file__).resolve().parent
COMMAND_DIRECTORY = Path(sys.executable).parent
HAS_OPUS = bool(shutil.which("opusenc") and shutil.which("opusdec"))
OPUS_PROCESS_COUNT = 2
RSS_UNIT_BYTES = 1 if sys.platform == "darwin" else 1024
FIRST_AUDIO_BYTES = 4096  # more than any WAV header
SEEK_SECONDS = 180
OPERATIONS = ("encode", "decode")
TITLES = ["case", "step", "command s", "MB", "API s", "API MB", "Opus s", "over Opus", "note"]

Environment = dict[str, str]
Row = list[str]


@dataclass(frozen=True)
class Case:
    """The settings of one encode and one decode."""

    title: str
    variant: str = "song"
    """A variant name of bench_songs.py."""
    kbps_per_stem: tuple[float, ...] = (16,)
    opus_kbps: int = 32
    decode_options: dict[str, str] = field(default_factory=dict)
    is_encode_timed: bool = True


CASES = {
    "song": Case("the song"),
    "wiener": Case("--mode wiener", decode_options={"mode": "wiener"}, is_encode_timed=False),
    "clip": Case("5 s clip", "clip"),
    "mastered": Case("mastered mix", "mastered"),
    "copy": Case("MP3 copy", "copy", is_encode_timed=False),
    "layers": Case("three layers", kbps_per_stem=(4, 8, 16)),
    "low": Case("1 kbit/s per stem", kbps_per_stem=(1,), opus_kbps=6),
    "high": Case("128 kbit/s per stem", kbps_per_stem=(128,), opus_kbps=128),
    "96k": Case("96 kHz", "96k"),
    "5.1": Case("5.1", "5.1"),
    "many": Case("many stems", "many"),
    "ten": Case("ten times the length", "ten"),
}
SLOW_ROWS = ["ten", "cold"]
ROWS = ["song", "wiener", "remix", "startup", *list(CASES)[2:], "cold"]


@dataclass(frozen=True)
class Timing:
    seconds: float
    peak_megabytes: float
    stdout: str = ""
    stderr: str = ""


def time_command(
    *command: object, env: Environment | None = None, until_first_audio: bool = False
) -> Timing:
    """Run `command`. With `until_first_audio`, stop when audio reaches its standard output."""
    arguments = list(map(str, command))
    with tempfile.TemporaryFile() as stderr_file:
        start_time = time.perf_counter()
        child = subprocess.Popen(arguments, stdout=subprocess.PIPE, stderr=stderr_file, env=env)
        with child.stdout:
            stdout = child.stdout.read(FIRST_AUDIO_BYTES if until_first_audio else -1)
            output_time = time.perf_counter()
        _, status, usage = os.wait4(child.pid, 0)
        seconds = (output_time if until_first_audio else time.perf_counter()) - start_time
        child.returncode = os.waitstatus_to_exitcode(status)
        stderr_file.seek(0)
        stderr = stderr_file.read().decode(errors="replace")
    if len(stdout) < FIRST_AUDIO_BYTES if until_first_audio else child.returncode:
        raise SystemExit(f"{' '.join(arguments)} failed: {stderr.strip()}")
    return Timing(seconds, usage.ru_maxrss * RSS_UNIT_BYTES / 1e6, stdout.decode("latin-1"), stderr)


def time_parallel_commands(commands: list[list[object]]) -> Timing:
    start_time = time.perf_counter()
    with ThreadPoolExecutor(OPUS_PROCESS_COUNT) as pool:
        peak = max(pool.map(lambda command: time_command(*command).peak_megabytes, commands))
    return Timing(time.perf_counter() - start_time, peak)


@dataclass(frozen=True)
class Song:
    """A variant written by bench_songs.py, and the commands that process it."""

    directory: Path
    duration: float
    stem_count: int

    @property
    def mix_path(self) -> Path:
        return self.directory / "song" / "mixture.wav"

    @property
    def decoder_mix_path(self) -> Path:
        """The lossy copy if the variant has one, else the mix."""
        return next(self.directory.glob("copy.*"), self.mix_path)

    @property
    def side_info_path(self) -> Path:
        return self.directory / "side.iss"

    def compute_bitrates(self, case: Case) -> list[float]:
        return [kbps * self.stem_count for kbps in case.kbps_per_stem]

    def time_cli(self, operation: str, case: Case, env: Environment | None = None) -> Timing:
        if operation == "encode":
            bitrates = ",".join(map(str, self.compute_bitrates(case)))
            arguments = [self.mix_path.parent, "--rate", bitrates, "-fo", self.side_info_path]
        else:
            arguments = [self.decoder_mix_path, self.side_info_path]
            arguments += [f"--{name}={value}" for name, value in case.decode_options.items()]
            arguments += ["-fo", self.directory / "decoded"]
        return time_command(COMMAND_DIRECTORY / f"iss-{operation}", *arguments, env=env)

    def time_api(self, operation: str, case: Case) -> Timing:
        if operation == "encode":
            paths, options = [self.mix_path.parent], {"rate": self.compute_bitrates(case)}
        else:
            paths, options = [self.decoder_mix_path, self.side_info_path], case.decode_options
        script = SCRIPT_DIRECTORY / "bench_api.py"
        timing = time_command(sys.executable, script, operation, *paths, json.dumps(options))
        return replace(timing, seconds=float(timing.stdout))

    def time_opus(self, operation: str, case: Case) -> Timing:
        commands = []
        for stem_path in sorted(self.mix_path.parent.glob("stem*.wav")):
            opus_path = self.directory / f"{stem_path.stem}.opus"
            if operation == "encode":
                commands.append(["opusenc", "--bitrate", case.opus_kbps, stem_path, opus_path])
            else:
                commands.append(["opusdec", opus_path, opus_path.with_suffix(".wav")])
        return time_parallel_commands(commands)


@dataclass
class Benchmark:
    song_path: Path
    many_stems_path: Path | None
    run_count: int
    work_directory: Path
    reference_timings: dict[str, tuple[Song, Timing]] = field(default_factory=dict)
    """The command timings of the case "song", by operation."""

    def write_variant(self, variant: str) -> Song:
        """Replaces the previous variant, to limit disk use."""
        directory, song_path = self.work_directory / "case", self.song_path
        shutil.rmtree(directory, ignore_errors=True)
        if variant == "many" and self.many_stems_path:
            song_path, variant = self.many_stems_path, "song"
        script = SCRIPT_DIRECTORY / "bench_songs.py"
        timing = time_command(sys.executable, script, song_path, variant, directory / "song")
        return Song(directory, **json.loads(timing.stdout))

    def measure_medians(self, *actions: Callable[[], Timing], run_count: int = 0) -> list[Timing]:
        """Each action's median time and peak memory. Interleaving spreads other load evenly."""
        runs = [[action() for action in actions] for _ in range(run_count or self.run_count)]
        return [
            Timing(median(t.seconds for t in timings), max(t.peak_megabytes for t in timings))
            for timings in zip(*runs, strict=True)
        ]

    def measure_case(self, name: str) -> Iterator[Row]:
        case = CASES[name]
        song = self.write_variant(case.variant)
        for operation in OPERATIONS:
            actions = {"command": partial(song.time_cli, operation, case)}
            if HAS_OPUS:
                actions["opus"] = partial(song.time_opus, operation, case)
            if operation == "encode" and not case.is_encode_timed:
                self.measure_medians(*actions.values(), run_count=1)  # the decode needs its files
                continue
            if name != "ten":  # the array API holds the whole song, and could exhaust memory
                actions["api"] = partial(song.time_api, operation, case)
            run_count = 1 if name in SLOW_ROWS else self.run_count
            medians = self.measure_medians(*actions.values(), run_count=run_count)
            timings = dict(zip(actions, medians, strict=True))
            if name == "song":
                self.reference_timings[operation] = song, timings["command"]
            note = self.describe_scaling(name, operation, song, timings["command"])
            yield format_row(case.title, operation, note=note, **timings)

    def describe_scaling(self, name: str, operation: str, song: Song, timing: Timing) -> str:
        if name == "song":
            return f"{song.stem_count} stems, {format_time(song.duration, 0)}"
        if name not in ("many", "ten"):
            return ""
        reference_song, reference = self.reference_timings[operation]
        time_ratio = timing.seconds / reference.seconds
        if name == "ten":
            memory_ratio = timing.peak_megabytes / reference.peak_megabytes
            return f"{time_ratio:.1f}x the time, {memory_ratio:.2f}x the memory"
        time_ratio *= reference_song.stem_count * reference_song.duration
        time_ratio /= song.stem_count * song.duration
        return f"{song.stem_count} stems, {time_ratio:.2f}x the time per stem"

    def measure_remix(self) -> Iterator[Row]:
        song = self.write_variant("song")
        song.time_cli("encode", CASES["song"])
        for start in (0, int(min(SEEK_SECONDS, 0.75 * song.duration))):
            command = [COMMAND_DIRECTORY / "iss-remix", song.mix_path, song.side_info_path]
            command += ["--mute", "stem00", "--start", start, "-o", "-"]
            (timing,) = self.measure_medians(
                partial(time_command, *command, until_first_audio=True)
            )
            yield format_row("iss-remix -o -", f"first audio from {format_time(start, 0)}", timing)

    def measure_startup(self) -> Iterator[Row]:
        song = self.write_variant("song")
        song.time_cli("encode", CASES["song"])
        programs = sorted(COMMAND_DIRECTORY.glob("iss-*"))
        timings = self.measure_medians(*(partial(time_command, p, "--help") for p in programs))
        timing, program = max(zip(timings, programs, strict=True), key=lambda pair: pair[0].seconds)
        yield format_row("--help", "slowest command", timing, note=program.name)
        time_info = partial(time_command, COMMAND_DIRECTORY / "iss-info", song.side_info_path)
        yield format_row("iss-info", "", *self.measure_medians(time_info))

    def measure_cold_start(self) -> Iterator[Row]:
        song, case = self.write_variant("clip"), CASES["clip"]
        warm_timings = self.measure_medians(*(partial(song.time_cli, o, case) for o in OPERATIONS))
        for title, is_read_only in (("first run", False), ("first run, read-only install", True)):
            for operation, warm in zip(OPERATIONS, warm_timings, strict=True):
                env = copy_package(Path(tempfile.mkdtemp(dir=self.work_directory)), is_read_only)
                first, second = (song.time_cli(operation, case, env) for _ in range(2))
                note = (
                    f"{first.seconds - warm.seconds:.1f} s more, "
                    f"{'with' if 'compiling' in first.stderr else 'WITHOUT'} a message; "
                    f"the next takes {second.seconds:.1f} s"
                )
                yield format_row(title, operation, first, note=note)

    def measure_rows(self, name: str) -> Iterator[Row]:
        if name in CASES:
            return self.measure_case(name)
        return {
            "remix": self.measure_remix,
            "startup": self.measure_startup,
            "cold": self.measure_cold_start,
        }[name]()


def copy_package(directory: Path, is_read_only: bool) -> Environment:
    """Copy isscodec without its compiled code, and return an environment that imports the copy."""
    package = directory / "isscodec"
    shutil.copytree(Path(isscodec.__file__).parent, package, ignore=lambda *_: ["__pycache__"])
    if is_read_only:  # unlike permissions, a file named as the cache directory also blocks root
        for module in package.rglob("__init__.py"):
            module.with_name("__pycache__").touch()
    env = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    return {**env, "PYTHONPATH": str(directory), "XDG_CACHE_HOME": str(directory / "cache")}


def format_row(
    title: str,
    operation: str,
    command: Timing,
    api: Timing | None = None,
    opus: Timing | None = None,
    note: str = "",
) -> Row:
    cells = [title, operation, f"{command.seconds:.2f}", f"{command.peak_megabytes:.0f}"]
    cells += [f"{api.seconds:.2f}", f"{api.peak_megabytes:.0f}"] if api else ["", ""]
    cells += [f"{opus.seconds:.2f}", f"{command.seconds / opus.seconds:.2f}"] if opus else ["", ""]
    return [*cells, note]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("song", type=Path, help="a directory of stems, or a .stem.mp4")
    parser.add_argument("--rows", help=f"any of {','.join(ROWS)}")
    parser.add_argument("--slow", action="store_true", help=f"add {' and '.join(SLOW_ROWS)}")
    parser.add_argument("--many", type=Path, help="a song of many stems; else 17 shifted copies")
    parser.add_argument("--runs", type=int, default=3, help="report the median of this many runs")
    args = parser.parse_args()
    selected_rows = set(args.rows.split(",")) if args.rows else set(ROWS) - set(SLOW_ROWS)
    if unknown_rows := selected_rows - set(ROWS):
        parser.error(f"unknown row {min(unknown_rows)}; choose from {', '.join(ROWS)}")
    if args.runs < 1:
        parser.error("--runs must be at least 1")
    if args.slow:
        selected_rows.update(SLOW_ROWS)
    if selected_rows & {"many", "ten"}:
        selected_rows.add("song")  # their times are reported relative to it
    if not HAS_OPUS:
        print("opusenc and opusdec are missing; install opus-tools to compare", file=sys.stderr)
    rows = []
    with tempfile.TemporaryDirectory(prefix="iss-bench-") as work_directory:
        benchmark = Benchmark(args.song, args.many, args.runs, Path(work_directory))
        clip = benchmark.write_variant("clip")
        for operation in OPERATIONS:  # compile the kernels before anything is timed
            clip.time_cli(operation, CASES["clip"])
        for name in filter(selected_rows.__contains__, ROWS):
            for row in benchmark.measure_rows(name):
                print(*filter(None, row), sep="  ", file=sys.stderr)
                rows.append(row)
    thread_count = get_default_thread_count()
    print(f"Wall-clock times with {thread_count} threads, median of {args.runs}; peak memory.\n")
    print(format_markdown_table(TITLES, rows))


if __name__ == "__main__":
    main()
