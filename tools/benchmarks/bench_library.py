"""Time a library search, and count missed copies and wrong matches.

Each of SETS is a directory of songs, and a song is a directory of stems with a `mixture` file. The
library has each whole song, and excerpts at other speeds as further songs. Its files have real
fingerprints and verification chunks, and placeholder segments, which a search does not read. It is
kept in WORK_DIRECTORY, with the queries, for later runs. It needs ffmpeg.
"""

import json
import resource
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import count, islice
from pathlib import Path

import click
import numpy as np
import soundfile
import soxr
from evaluate_copies import SAMPLE_RATE, Stems, build_side_info, read_song

import isscodec
from isscodec.audio.voice_names import is_voice_name
from isscodec.bitstream.container import pack_side_info
from isscodec.bitstream.side_info import SEGMENT_UNIT, Payload

KBPS_PER_STEM = 16  # the encoder's default
MAX_SONG_SECONDS = 600
EXCERPT_LENGTH = 20 * SAMPLE_RATE
SEGMENT_LENGTH = 12 * SAMPLE_RATE // SEGMENT_UNIT * SEGMENT_UNIT
SPEED_STEP = 0.011
COPY_OPTIONS = {
    "copy.mp3": "-b:a 128k -af adelay=1500:all=1,volume=-4dB",
    "copy.opus": "-b:a 96k -compression_level 2 -af atrim=start=2,asetpts=N/SR/TB",
}
VERSION_OPTIONS = "-b:a 128k -compression_level 7"
SEARCH_SCRIPT = "import sys, isscodec; print(isscodec.search_library(*sys.argv[1:]))"


def write_side_info(path: Path, mix: np.ndarray, stems: Stems) -> None:
    side_info = build_side_info(mix, stems, KBPS_PER_STEM)
    bodies = (bytes(1000),) * -(-side_info.length // SEGMENT_LENGTH)
    payload = Payload(1, SEGMENT_LENGTH, bodies, (bodies,))
    path.write_bytes(pack_side_info(replace(side_info, payload=payload)))


def write_query(path: Path, samples: np.ndarray, options: str) -> None:
    command = f"ffmpeg -v error -y -f f32le -ar {SAMPLE_RATE} -ac 2 -i - {options}".split()
    subprocess.run([*command, path], input=samples.T.astype("<f4").tobytes(), check=True)


def generate_excerpts(mixes: list[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield excerpts that do not overlap at any one speed."""
    for step in count(1):
        for mix in mixes:
            for start in range(0, mix.shape[1] - EXCERPT_LENGTH + 1, EXCERPT_LENGTH):
                excerpt = mix[:, start : start + EXCERPT_LENGTH].T
                yield soxr.resample(excerpt, 1 + SPEED_STEP * step, 1, "QQ").T


def build_library(songs: list[Path], directory: Path, file_count: int) -> dict[str, str | None]:
    """Write the library and the queries. Return each query's expected file, or None."""
    library, queries = directory / "library", directory / "queries"
    library.mkdir(parents=True, exist_ok=True)
    queries.mkdir(exist_ok=True)
    expected: dict[str, str | None] = {}
    mixes = []
    for song in songs:
        mix, stems = read_song(song, MAX_SONG_SECONDS)
        mixes.append(mix)
        write_side_info(library / f"{song.name}.iss", mix, stems)
        soundfile.write(queries / f"{song.name}.original.wav", mix.T, SAMPLE_RATE, "FLOAT")
        for name, options in COPY_OPTIONS.items():
            write_query(queries / f"{song.name}.{name}", mix, options)
        for name in ("original.wav", *COPY_OPTIONS):
            expected[f"{song.name}.{name}"] = f"{song.name}.iss"
        # Without voices, the quietest stem stands in for them.
        names = list(filter(is_voice_name, stems)) or [min(stems, key=lambda n: stems[n].std())]
        voices = sum(stems[name] for name in names)
        for name, gain in (("instrumental", 0), ("voice-down-6dB", 0.5)):
            query = queries / f"{song.name}.{name}.mp3"
            write_query(query, mix - (1 - gain) * voices, VERSION_OPTIONS)
            expected[query.name] = None
    for index, excerpt in enumerate(islice(generate_excerpts(mixes), file_count - len(songs))):
        write_side_info(library / f"{index:04}.iss", excerpt, {"a": excerpt / 2, "b": excerpt / 2})
        if index % 50 == 0:
            write_query(queries / f"{index:04}.excerpt.mp3", excerpt, COPY_OPTIONS["copy.mp3"])
            expected[f"{index:04}.excerpt.mp3"] = f"{index:04}.iss"
    return expected


def time_process(query: Path, library: Path) -> tuple[float, float]:
    """Return the CPU and wall seconds of one search in a new process, including its imports."""

    def get_child_seconds() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    cpu_start, wall_start = get_child_seconds(), time.perf_counter()
    command = [sys.executable, "-c", SEARCH_SCRIPT, query, library]
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
    return get_child_seconds() - cpu_start, time.perf_counter() - wall_start


@click.command(help=__doc__)
@click.argument("work_directory", type=click.Path(file_okay=False, path_type=Path))
@click.argument("sets", nargs=-1, type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option("--files", "file_count", default=1000, show_default=True)
@click.option("--time-only", is_flag=True, help="Do not count the errors.")
def main(work_directory: Path, sets: tuple[Path, ...], file_count: int, time_only: bool) -> None:
    manifest = work_directory / "expected.json"
    if not manifest.exists():
        songs = {song.name: song for root in sets for song in sorted(root.iterdir())}
        if not songs:
            raise click.UsageError("the first run needs SETS")
        expected = build_library(list(songs.values()), work_directory, file_count)
        manifest.write_text(json.dumps(expected))
    expected = json.loads(manifest.read_text())
    queries, library = work_directory / "queries", isscodec.load_library(work_directory / "library")
    click.echo(f"{len(library.paths)} files")
    originals = sorted(queries.glob("*.original.wav"), key=lambda path: path.stat().st_size)
    for original in (originals[0], originals[-1]):
        for name in ("original.wav", *COPY_OPTIONS):
            query = original.with_name(original.name.replace("original.wav", name))
            runs = [time_process(query, library.directory) for _ in range(3)]
            cpu, wall = np.median(runs, axis=0)
            duration = soundfile.info(original).duration
            click.echo(f"{query.name} ({duration:.0f} s): {cpu:.2f} s CPU, {wall:.2f} s wall")
    if time_only:
        return
    outcomes: Counter[tuple[str, str]] = Counter()
    for name, expected_name in expected.items():
        try:
            observed_name = isscodec.search_library(queries / name, library).name
        except isscodec.WrongMixError:
            observed_name = None
        outcome = "wrong match" if observed_name else "missed"
        if observed_name == expected_name:
            outcome = "found" if expected_name else "rejected"
        else:
            click.echo(f"{name}: {outcome} {observed_name or ''}")
        outcomes[name.split(".", 1)[1], outcome] += 1
    for (query_type, outcome), query_count in sorted(outcomes.items()):
        click.echo(f"{query_type}: {query_count} {outcome}")


if __name__ == "__main__":
    main()
