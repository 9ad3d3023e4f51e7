"""Serialising and parsing `SideInfo`, and dropping its layers to reduce the bitrate."""

import math
from dataclasses import replace

from isscodec.bitstream.chunks import (
    Chunk,
    DirectoryEntry,
    compute_file_size,
    make_corruption_error,
    make_version_error,
    read_chunks,
    read_version,
    write_chunks,
)
from isscodec.bitstream.header import pack_header, parse_header
from isscodec.bitstream.side_info import (
    EXTENSION_NAMES,
    ArchiveChunks,
    SideInfo,
    find_limit_violation,
)
from isscodec.errors import DamagedError, InputError, UsageError

HEADER_CHUNK = b"H"
MIXING_CHUNK = b"X"
FINGERPRINT_CHUNK = b"f"
MODEL_CHUNK = b"M"
LAYER_CHUNK = b"L"
ARCHIVE_HEADER_CHUNK = b"a"
ARCHIVE_SEGMENT_CHUNK = b"r"
CHUNK_NAMES = {
    HEADER_CHUNK: "header",
    MIXING_CHUNK: "mixing",
    FINGERPRINT_CHUNK: "fingerprint",
    MODEL_CHUNK: "model",
    LAYER_CHUNK: "layer",
    ARCHIVE_HEADER_CHUNK: "archive",
    ARCHIVE_SEGMENT_CHUNK: "lossless",
    **EXTENSION_NAMES,
}
MAX_LAYER_CHUNK_BYTES = 2**28 - 1  # derived: 32 bits for each of MAX_SEGMENT_SAMPLES
BITRATE_TOLERANCE = 1e-9  # relative: absorbs floating-point rounding in a comparison of bitrates


def _list_song_chunks(side_info: SideInfo) -> list[tuple[bytes, bytes]]:
    """Return the (chunk type, body) pairs that apply to the whole song, in file order."""
    if violation := find_limit_violation(side_info):
        raise InputError(f"the song does not fit the format: {violation}")
    chunks = [
        (HEADER_CHUNK, pack_header(side_info)),
        (MIXING_CHUNK, side_info.mixing),
        (FINGERPRINT_CHUNK, side_info.fingerprint),
        *sorted(side_info.extensions.items()),
    ]
    return [(chunk_type, body) for chunk_type, body in chunks if body]


def _list_payload_chunks(side_info: SideInfo) -> list[tuple[bytes, bytes | None]]:
    """Return the (chunk type, body) pairs of the segments, in file order."""
    chunks = [(MODEL_CHUNK, body) for body in side_info.payload.models]
    return chunks + [(LAYER_CHUNK, body) for layer in side_info.payload.layers for body in layer]


def _list_archive_chunks(side_info: SideInfo) -> list[tuple[bytes, bytes | None]]:
    if (archive := side_info.archive) is None:
        return []
    segments = [(ARCHIVE_SEGMENT_CHUNK, body) for body in archive.segments]
    return [(ARCHIVE_HEADER_CHUNK, archive.header), *segments]


def _compute_size(side_info: SideInfo, payload_entries: list[DirectoryEntry]) -> int:
    song_entries = [(chunk_type, len(body)) for chunk_type, body in _list_song_chunks(side_info)]
    return compute_file_size(song_entries + payload_entries)


def pack_side_info(side_info: SideInfo) -> bytes:
    """Return the file for `side_info`, in the format `side_info.version`."""
    chunks = _list_song_chunks(side_info)
    for chunk_type, body in _list_payload_chunks(side_info) + _list_archive_chunks(side_info):
        if body is None:
            raise make_corruption_error("a salvaged file cannot be written again")
        chunks.append((chunk_type, body))
    return write_chunks(chunks, side_info.version)


def compute_max_overhead(
    side_info: SideInfo,
    segment_count: int,
    layer_count: int,
    max_file_bytes: int = MAX_LAYER_CHUNK_BYTES,
) -> int:
    """Return an upper bound on the bytes outside the bodies of the model and layer chunks.

    `max_file_bytes` tightens the bound, because it limits the varints in the directory.
    """
    chunk_count = segment_count * (1 + layer_count)
    max_chunk_bytes = min(max_file_bytes, MAX_LAYER_CHUNK_BYTES)
    entries = [(LAYER_CHUNK, max_chunk_bytes)] * chunk_count
    return _compute_size(side_info, entries) - max_chunk_bytes * chunk_count


def keep_layers(side_info: SideInfo, layer_count: int) -> SideInfo:
    """Return `side_info` with only its first `layer_count` layers, and no lossless layer."""
    payload = replace(side_info.payload, layers=side_info.payload.layers[:layer_count])
    return replace(side_info, payload=payload, archive=None)


def compute_layer_sizes(side_info: SideInfo) -> list[int]:
    """Return the file size in bytes with 0 layers (the model only), 1 layer, and so on."""
    entries = [
        (chunk_type, len(body or b"")) for chunk_type, body in _list_payload_chunks(side_info)
    ]
    segment_count = len(side_info.payload.models)
    stops = range(segment_count, len(entries) + 1, segment_count)
    return [_compute_size(side_info, entries[:stop]) for stop in stops]


def round_up_bitrate(side_info: SideInfo, byte_count: int) -> float:
    """Return the least multiple of 0.01 kbit/s at which `trim_to_bitrate` keeps `byte_count`."""
    return math.ceil(side_info.compute_kbps(byte_count) * 100) / 100


def trim_to_bitrate(side_info: SideInfo, bitrate_kbps: float) -> SideInfo:
    """Keep the layers that fit in `bitrate_kbps`, which may be none if the model alone fits."""
    sizes = compute_layer_sizes(side_info)
    max_kbps = bitrate_kbps * (1 + BITRATE_TOLERANCE)
    layer_count = sum(side_info.compute_kbps(size) <= max_kbps for size in sizes) - 1
    if layer_count < 0:
        min_kbps = round_up_bitrate(side_info, sizes[0])
        raise UsageError(
            f"nothing fits in {bitrate_kbps:g} kbit/s; the lowest rate here is {min_kbps:.2f}",
            parameter="rate",
        )
    return keep_layers(side_info, layer_count)


def _get_bodies(chunks: list[Chunk], chunk_type: bytes) -> tuple[bytes | None, ...]:
    return tuple(chunk.body for chunk in chunks if chunk.chunk_type == chunk_type)


def _get_unique_body(chunks: list[Chunk], chunk_type: bytes) -> bytes:
    """Return the body of a chunk that occurs at most once.

    The result is empty if the chunk is absent, or if it is optional and corrupt.
    """
    matches = [chunk for chunk in chunks if chunk.chunk_type == chunk_type]
    if not matches:
        return b""
    name = CHUNK_NAMES[chunk_type]
    if len(matches) > 1:
        raise make_corruption_error(f"it has more than one {name} chunk")
    if matches[0].body is None and matches[0].is_required:
        raise make_corruption_error(f"its {name} chunk is truncated or fails its checksum")
    return matches[0].body or b""


def _collect_archive(chunks: list[Chunk]) -> ArchiveChunks | None:
    header = _get_unique_body(chunks, ARCHIVE_HEADER_CHUNK)
    segments = _get_bodies(chunks, ARCHIVE_SEGMENT_CHUNK)
    return ArchiveChunks(header or None, segments) if header or segments else None


def _build_side_info(chunks: list[Chunk], version: int) -> SideInfo:
    header = parse_header(_get_unique_body(chunks, HEADER_CHUNK))
    models, layer_bodies = _get_bodies(chunks, MODEL_CHUNK), _get_bodies(chunks, LAYER_CHUNK)
    segment_count = len(models)
    if not segment_count or len(layer_bodies) % segment_count:
        raise make_corruption_error(
            f"it has {len(layer_bodies)} layer chunks for {segment_count} model chunks"
        )
    layers = tuple(
        layer_bodies[start : start + segment_count]
        for start in range(0, len(layer_bodies), segment_count)
    )
    side_info = replace(
        header,
        mixing=_get_unique_body(chunks, MIXING_CHUNK),
        fingerprint=_get_unique_body(chunks, FINGERPRINT_CHUNK),
        payload=replace(header.payload, models=models, layers=layers),
        extensions={
            chunk_type: body
            for chunk_type in EXTENSION_NAMES
            if (body := _get_unique_body(chunks, chunk_type))
        },
        archive=_collect_archive(chunks),
        version=version,
    )
    if violation := find_limit_violation(side_info):
        raise make_corruption_error(violation)
    expected_count = math.ceil(side_info.length / side_info.payload.segment_length)
    if segment_count != expected_count:
        raise make_corruption_error(f"expected {expected_count} segments, got {segment_count}")
    if side_info.mode == "wiener" and layers:
        raise make_corruption_error("it has layers in Wiener mode")
    return side_info


def _make_salvageable_error(description: str) -> DamagedError:
    return DamagedError(
        f"the side information is {description}; get a fresh copy", parameter="salvage"
    )


def parse_side_info(data: bytes, salvage: bool = False) -> SideInfo:
    """Parse and verify the file `data`.

    With `salvage`, corrupt model and layer chunks become None and corrupt optional chunks are
    dropped. Without it, they raise a `DamagedError` whose `parameter` is "salvage".
    """
    chunks, expected_bytes = read_chunks(data)
    for chunk in chunks:
        if chunk.is_required and chunk.chunk_type not in CHUNK_NAMES:
            raise make_version_error(f"it needs chunks of type 0x{chunk.chunk_type.hex()}")
    side_info = _build_side_info(chunks, read_version(data))
    if salvage:
        return side_info
    if len(data) != expected_bytes:
        fault = "truncated" if len(data) < expected_bytes else "corrupt"
        raise _make_salvageable_error(f"{fault}: expected {expected_bytes} bytes, got {len(data)}")
    for chunk in chunks:
        if chunk.body is None:
            name = CHUNK_NAMES.get(chunk.chunk_type, "skippable")
            raise _make_salvageable_error(f"corrupt: a {name} chunk fails its checksum")
    return side_info


def describe_corrupt_segments(side_info: SideInfo) -> list[str]:
    """Return one line for each segment of a salvaged file that has a corrupt chunk."""
    payload, sample_rate, lines = side_info.payload, side_info.sample_rate, []
    for index, bodies in enumerate(zip(payload.models, *payload.layers, strict=True)):
        if None not in bodies:
            continue
        start = index * payload.segment_length / sample_rate
        stop = min(start + payload.segment_length / sample_rate, side_info.duration)
        outcome = "not separated"
        if intact_count := bodies.index(None):
            outcome = f"using {intact_count - 1} of {len(payload.layers)} layers"
        lines.append(f"segment {index + 1} ({start:.1f} to {stop:.1f} s) is corrupt: {outcome}")
    return lines
