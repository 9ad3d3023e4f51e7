"""Check, create or fuzz the vector of the lossless layer, in fixtures/vectors/lossless.

    python tools/conformance/lossless_vectors.py [--create | --fuzz CASES]

The vector holds a digest of every segment of every track, so a decoder conforms if it decodes the
file. Its mix is that of the vector `BASE_VECTOR`, whose lossy layers it also has.
"""

import argparse
import warnings
from collections import Counter
from dataclasses import replace
from random import Random

import numpy as np
import zstandard
from vectors import VECTOR_DIRECTORY, load_vector

from isscodec.audio.tags.stored import parse_tags
from isscodec.bitstream.archive import ArchiveTrack, parse_archive_header
from isscodec.bitstream.container import parse_side_info
from isscodec.bitstream.delivery import Delivery, StemDelivery, pack_delivery, parse_delivery
from isscodec.bitstream.side_info import DELIVERY_CHUNK, ArchiveChunks, SideInfo
from isscodec.decoder.lossless import decode_archive, is_archive_mix
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.lossless import LosslessInput, encode_archive
from isscodec.errors import IssError

VECTOR_PATH = VECTOR_DIRECTORY / "lossless" / "method-1.iss"
BASE_VECTOR = "ordinary-layers"
LENGTH, SEGMENT_LENGTH, MIX_OFFSET = 5000, 3000, 20
EXPECTED_SAMPLE_COUNT = 44_400


def _generate_tracks(mix: np.ndarray) -> list[tuple[np.ndarray, str, int]]:
    """Return (samples, sample format, mix channel count) of tracks that use every coding tool."""
    rng = np.random.default_rng(0)
    excerpt = ArraySignal(mix).read(MIX_OFFSET, MIX_OFFSET + LENGTH).astype(float)
    tone = 0.01 * np.sin(0.05 * np.arange(LENGTH)) + rng.normal(0, 1e-4, LENGTH)
    tone[1000:1500], tone[2000] = 0, 0.9
    integers = np.rint((0.4 * excerpt + tone) * 2**15) / 2**15 + 0.0
    floats = tone[None, :3400].astype(np.float32)
    floats[0, 100:104] = -0.0, 1e-44, -1e-39, 2**20
    wide = np.rint(np.vstack([tone, tone, 0 * tone])[:, :2000] * 2**31) / 2**31 + 0.0
    return [
        (integers, "16", len(mix)),
        (excerpt - integers, "float", len(mix)),
        (floats.astype(float), "float", 0),
        (wide, "32", 0),
        (np.rint(np.vstack([tone, -tone, tone[::-1]]) * 2**20) / 2**20 + 0.0, "24", 0),
    ]


def create_vector() -> None:
    data, mix, _ = load_vector(BASE_VECTOR)
    side_info, inputs = parse_side_info(data), []
    stem_count, sample_rate = len(side_info.stems), side_info.sample_rate
    for index, (samples, sample_format, mix_channel_count) in enumerate(_generate_tracks(mix)):
        channel_count, length = samples.shape
        properties = (sample_rate, length, channel_count, 0, sample_format, 0, mix_channel_count)
        track = ArchiveTrack(f"track {index}", index % stem_count, *properties, b"", b"")
        inputs.append(LosslessInput(track, lambda start, stop, rows=samples: rows[:, start:stop]))
    delivery = Delivery([StemDelivery(sample_rate, LENGTH, 2**33)] * stem_count, {"TITLE": "é"})
    body = pack_delivery(delivery, sample_rate, side_info.length)
    side_info = replace(side_info, extensions={**side_info.extensions, DELIVERY_CHUNK: body})
    data = encode_archive(
        side_info,
        inputs,
        ArraySignal(mix),
        mix_offset=MIX_OFFSET,
        max_segment_length=SEGMENT_LENGTH,
    )
    VECTOR_PATH.parent.mkdir(exist_ok=True)
    with VECTOR_PATH.open("xb") as file:
        file.write(data)


def load_lossless_vector() -> tuple[SideInfo, ArraySignal]:
    return parse_side_info(VECTOR_PATH.read_bytes()), ArraySignal(load_vector(BASE_VECTOR)[1])


def count_verified_samples(side_info: SideInfo, mix: ArraySignal) -> int:
    """Decode the lossless layer. The result is 0 if it needs another mix."""
    header = parse_archive_header(side_info)
    parse_delivery(side_info)
    for track in header.tracks:
        parse_tags(track.tags)
    if not is_archive_mix(side_info, header, mix):
        return 0
    segments = decode_archive(side_info, header, mix, threads=1)
    return sum(samples.size for segment in segments for samples in segment.values())


def _mutate_bytes(data: bytes, rng: Random) -> bytes:
    mutated = bytearray(data)
    for _ in range(rng.choice([1, 1, 3])):
        start = rng.randrange(min(len(data), rng.choice([24, len(data)])))
        value = rng.choice([0, 1, 3, 64, 255, rng.randrange(256)])
        count = rng.choice([1, 1, 1, 40])
        mutated[start : start + count] = bytes([value]) * count
    return bytes(mutated)


def fuzz_vector(case_count: int) -> Counter[str]:
    """Mutate chunk bodies, past their CRCs. Any exception but an `IssError` propagates."""
    (original, mix), outcomes = load_lossless_vector(), Counter()
    for rng in map(Random, range(case_count)):
        header, segments = original.archive.header, list(original.archive.segments)
        extensions, target = dict(original.extensions), rng.randrange(-2, len(segments))
        if target == -2:
            extensions[DELIVERY_CHUNK] = _mutate_bytes(extensions[DELIVERY_CHUNK], rng)
        elif target == -1:
            mutated = _mutate_bytes(zstandard.decompress(header[1:]), rng)
            header = header[:1] + zstandard.compress(mutated)
        else:
            segments[target] = _mutate_bytes(segments[target], rng)
        archive = ArchiveChunks(header, tuple(segments))
        try:
            with warnings.catch_warnings(action="error"):
                count_verified_samples(
                    replace(original, archive=archive, extensions=extensions), mix
                )
            outcomes["accepted"] += 1
        except IssError:
            outcomes["rejected"] += 1
    return outcomes


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--create", action="store_true", help="never replaces the vector")
    parser.add_argument("--fuzz", type=int, metavar="CASES")
    arguments = parser.parse_args()
    if arguments.create:
        create_vector()
    sample_count = count_verified_samples(*load_lossless_vector())
    if sample_count != EXPECTED_SAMPLE_COUNT:
        raise SystemExit(f"expected {EXPECTED_SAMPLE_COUNT} samples, got {sample_count}")
    print(dict(fuzz_vector(arguments.fuzz)) if arguments.fuzz else "ok")


if __name__ == "__main__":
    main()
