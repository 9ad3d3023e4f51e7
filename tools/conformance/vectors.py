"""Check the decoder against the conformance vectors in fixtures/vectors.

    python tools/conformance/vectors.py

It needs only the codec's own dependencies, so it also runs under emulation.
"""

import hashlib
import json
import sys
from pathlib import Path

import numpy as np

from isscodec.bitstream.container import parse_side_info
from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.groups import decode_symbols
from isscodec.decoder.song import decode_song
from isscodec.decoder.sources import build_decoder_groups
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import ArraySignal, Signal
from isscodec.errors import IssError

VECTOR_DIRECTORY = Path(__file__).parents[2] / "fixtures" / "vectors"
MANIFEST_PATH = VECTOR_DIRECTORY / "manifest.json"
FULL_SCALE = np.float32(2**15)  # the vectors store audio in 16-bit LSBs
TOLERANCE_LSB = 1  # from the specification


def read_manifest() -> dict[str, dict]:
    return json.loads(MANIFEST_PATH.read_text())


def load_vector(name: str) -> tuple[bytes, Float32Array, list[Float32Array]]:
    """Return a valid vector's side information, its mix and its expected stems."""
    with np.load(VECTOR_DIRECTORY / f"{name}.npz") as arrays:
        mix, *stems = (arrays[key].astype(np.float32) / FULL_SCALE for key in arrays)
    return (VECTOR_DIRECTORY / f"{name}.iss").read_bytes(), mix, stems


def compute_symbol_hash(side_info: SideInfo, mix: Signal) -> str:
    """Return the symbol hash that docs/format.md defines. No sample of `mix` is read."""
    groups = build_decoder_groups(side_info, parse_mixing(side_info), mix)
    subbands = decode_symbols(side_info.payload, groups, side_info.length, side_info.sample_rate)
    digest = hashlib.sha256()
    for stages, innovations in subbands:
        for stage in stages:
            digest.update(stage.variance.astype("<f4").tobytes())
        for innovation in innovations:
            digest.update(innovation.cumulative_values.astype("<f4").tobytes())
    return digest.hexdigest()


def decode_normative(data: bytes, mix: Float32Array) -> tuple[str, list[Float32Array]]:
    """Return the symbol hash of `data`, and its stems without the post-filter."""
    side_info, mix_signal = parse_side_info(data), ArraySignal(mix)
    blocks = list(decode_song(side_info, mix_signal, threads=1, post_filter=False))
    stems = [np.hstack([block[name] for block in blocks]) for name in blocks[0]]
    return compute_symbol_hash(side_info, mix_signal), stems


def _check_faulty_vector(name: str, expected_exit_code: int) -> str | None:
    data = (VECTOR_DIRECTORY / f"{name}.iss").read_bytes()
    try:
        decode_normative(data, np.zeros((1, 1), np.float32))
    except IssError as error:
        if error.exit_code == expected_exit_code:
            return None
        return f"expected exit code {expected_exit_code}, got {error.exit_code}: {error}"
    return f"expected exit code {expected_exit_code}, but the file decoded"


def check_vector(name: str, expected: dict) -> str | None:
    """Return how the decoder fails the vector with the manifest entry `expected`, or None."""
    if "exit code" in expected:
        return _check_faulty_vector(name, expected["exit code"])
    data, mix, expected_stems = load_vector(name)
    symbol_hash, stems = decode_normative(data, mix)
    if symbol_hash != expected["symbols"]:
        return f"expected symbol hash {expected['symbols']}, got {symbol_hash}"
    errors = [np.abs(a - b).max() for a, b in zip(expected_stems, stems, strict=True)]
    error_lsb = FULL_SCALE * np.max(errors)
    if error_lsb <= TOLERANCE_LSB:
        return None
    return f"the peak error of {error_lsb:.1f} LSB exceeds the tolerance of {TOLERANCE_LSB}"


def main() -> None:
    failures = {name: check_vector(name, entry) for name, entry in read_manifest().items()}
    for name, failure in failures.items():
        print(f"{name}: {failure or 'ok'}")
    sys.exit(any(failures.values()))


if __name__ == "__main__":
    main()
