"""Time one call of the array API for bench.py, and print the seconds.

usage: bench_api.py encode DIRECTORY OPTIONS_JSON | bench_api.py decode MIX SIDE_INFO OPTIONS_JSON
"""

import json
import sys
import time
from functools import partial
from pathlib import Path

import numpy as np

import isscodec
from isscodec.audio.reading.reader import open_audio


def load_audio(path: Path) -> tuple[np.ndarray, int]:
    """The (channels, samples) array and the sample rate."""
    with open_audio(path) as audio:
        return audio.read(0, audio.length), audio.sample_rate


def load_kernels() -> None:
    """Encode and decode half a second of noise, so that loading compiled code is not timed."""
    noise = np.random.default_rng(0).normal(0, 0.1, (2, 2, 22050))
    isscodec.decode(isscodec.encode({"a": noise[0], "b": noise[1]}, 44100), noise.sum(0))


def main(operation: str, paths: list[Path], options: dict) -> None:
    load_kernels()
    if operation == "encode":
        (directory,) = paths
        stems = {path.stem: load_audio(path)[0] for path in sorted(directory.glob("stem*.wav"))}
        mix, sample_rate = load_audio(directory / "mixture.wav")
        call_api = partial(isscodec.encode, stems, sample_rate, mix=mix)
    else:
        mix_path, side_info_path = paths
        call_api = partial(isscodec.decode, side_info_path.read_bytes(), *load_audio(mix_path))
    start_time = time.perf_counter()
    call_api(**options)
    print(time.perf_counter() - start_time)


if __name__ == "__main__":
    main(sys.argv[1], [*map(Path, sys.argv[2:-1])], json.loads(sys.argv[-1]))
