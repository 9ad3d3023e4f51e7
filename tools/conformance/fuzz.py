"""Decode mutated conformance vectors, with numba's bounds checks and a memory limit.

    python tools/conformance/fuzz.py --cases 20000

Each case must produce finite stems or raise an `IssError`. Any other exception is printed with the
case's index, and `--first INDEX --cases 1` repeats it. A timeout or a crash ends the run with a
stack dump; build/fuzz/current-case then holds the index, and current-case.iss the mutated file.
"""

# ruff: noqa: E402 (numba reads its settings when it is imported)

import argparse
import faulthandler
import os
import resource
import sys
import traceback
import warnings
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random

# numba's cache key omits the bounds-check setting, so these kernels need a separate cache.
CACHE_DIRECTORY = Path(__file__).parents[2] / "build" / "fuzz"
os.environ.update(
    NUMBA_BOUNDSCHECK="1", NUMBA_CACHE_DIR=str(CACHE_DIRECTORY), OPENBLAS_NUM_THREADS="1"
)

import numpy as np
from fuzz_seeds import load_seeds
from mutations import mutate_file

from isscodec.api.inspection import inspect_file
from isscodec.audio.voice_names import list_voices
from isscodec.bitstream.channel_layouts import parse_channel_layouts
from isscodec.bitstream.container import describe_corrupt_segments, parse_side_info
from isscodec.bitstream.delivery import parse_delivery
from isscodec.decoder.song import decode_song
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import ArraySignal
from isscodec.errors import DamagedError, IssError, WrongMixError
from isscodec.fingerprint.alignment import align_mix

MAX_MEMORY_BYTES = 2**30
TIMEOUT_SECONDS = 120  # includes compiling the kernels on a busy machine
MAX_DECODED_LENGTH = 2**16  # a mutated header may declare hours of audio
WIENER_PROBABILITY, AS_MIXED_PROBABILITY = 0.15, 0.3
MIX_GAINS = (1, 0.5)  # a gain other than 1 fails the checksums, so that the probes are tested


def run_case(path: Path, mix: Float32Array, rng: Random) -> None:
    """Parse every chunk of the file at `path`, align `mix` with it, and decode it."""
    with suppress(DamagedError):  # inspection does not salvage
        inspect_file(path)
    side_info = parse_side_info(path.read_bytes(), salvage=True)
    describe_corrupt_segments(side_info)
    parse_channel_layouts(side_info)
    parse_delivery(side_info)
    list_voices(side_info)
    with suppress(WrongMixError):  # decoding must also be safe after a false acceptance
        align_mix(side_info, ArraySignal(mix * rng.choice(MIX_GAINS)), side_info.sample_rate)
    blocks = decode_song(
        side_info,
        ArraySignal(np.resize(mix, (side_info.channel_count, mix.shape[1]))),
        stop=min(side_info.length, MAX_DECODED_LENGTH),
        wiener=rng.random() < WIENER_PROBABILITY,
        as_mixed=rng.random() < AS_MIXED_PROBABILITY,
        threads=1,
    )
    for block in blocks:
        assert all(np.isfinite(stem).all() for stem in block.values()), "a sample is not finite"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--cases", type=int, default=1000, help="the number of cases")
    parser.add_argument("--first", type=int, default=0, help="the index of the first case")
    arguments = parser.parse_args()

    seeds, outcome_counts = load_seeds(), Counter()
    CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
    case_path = CACHE_DIRECTORY / "current-case.iss"
    faulthandler.enable()
    warnings.simplefilter("error", RuntimeWarning)
    resource.setrlimit(resource.RLIMIT_DATA, (MAX_MEMORY_BYTES, MAX_MEMORY_BYTES))
    for case_index in range(arguments.first, arguments.first + arguments.cases):
        (CACHE_DIRECTORY / "current-case").write_text(str(case_index))
        faulthandler.dump_traceback_later(TIMEOUT_SECONDS, exit=True)
        rng = Random(case_index)
        data, mix = rng.choice(seeds)
        case_path.write_bytes(mutate_file(data, rng))
        try:
            run_case(case_path, mix, rng)
            outcome_counts["decoded"] += 1
        except IssError:
            outcome_counts["rejected"] += 1
        except Exception:
            outcome_counts["failed"] += 1
            print(f"case {case_index}:\n{traceback.format_exc(limit=-3)}", file=sys.stderr)
    faulthandler.cancel_dump_traceback_later()
    print(", ".join(f"{outcome_counts[name]} {name}" for name in ("decoded", "rejected", "failed")))
    sys.exit(bool(outcome_counts["failed"]))


if __name__ == "__main__":
    main()
