"""Random mutations of a side-information file. All but one keep the checksums valid."""

import zlib
from dataclasses import replace
from random import Random

from isscodec.bitstream.chunks import CHECKSUM_BYTES, read_chunks, write_chunks
from isscodec.bitstream.container import CHUNK_NAMES, HEADER_CHUNK, MIXING_CHUNK, parse_side_info
from isscodec.bitstream.header import pack_header
from isscodec.bitstream.side_info import EXTENSION_NAMES, SEGMENT_UNIT, STUDIO_CHUNK, StemInfo
from isscodec.bitstream.words import RAW_DEFLATE

Chunks = list[tuple[bytes, bytes]]
"""(chunk type, body) pairs."""

DEFLATED_CHUNKS = (MIXING_CHUNK, STUDIO_CHUNK)
INFLATION_PROBABILITY = 0.9  # a mutation of the deflated bytes rarely reaches the chunk's parser
PREFIX_BYTES = 12  # most chunks start with their counts and step sizes


def mutate_bytes(body: bytes, rng: Random) -> bytes:
    """Flip, overwrite, delete or insert bytes. Half of the mutations are in `PREFIX_BYTES`."""
    data = bytearray(body)
    for _ in range(rng.choice([1, 1, 1, 2, 8])):
        start = rng.randrange(min(len(data), rng.choice([PREFIX_BYTES, len(data)])) or 1)
        byte_count = rng.choice([1, 2, 5, 40, 2000])
        match rng.randrange(8):
            case 0 | 1 if data:
                data[start] ^= 1 << rng.randrange(8)
            case 2:
                data[start : start + 1] = bytes([rng.choice([0, 1, 0x7F, 0x80, 0xFF])])
            case 3:
                data[start : start + byte_count] = rng.randbytes(byte_count)
            case 4:
                data[start : start + byte_count] = bytes([rng.choice([0, 0xFF])]) * byte_count
            case 5:
                del data[start : start + byte_count]
            case 6:
                del data[start:]
            case _:
                data[start:start] = rng.randbytes(byte_count)
    return bytes(data)


def _mutate_inflated_bytes(body: bytes, rng: Random) -> bytes:
    data = bytearray(zlib.decompress(body, RAW_DEFLATE))
    for _ in range(rng.choice([1, 1, 4])):
        data[rng.randrange(len(data))] = rng.choice([0, 1, 2, 0xFF, rng.randrange(256)])
    return zlib.compress(data, wbits=RAW_DEFLATE)


def _mutate_body(chunks: Chunks, index: int, rng: Random) -> bytes:
    chunk_type, body = chunks[index]
    if chunk_type in DEFLATED_CHUNKS and rng.random() < INFLATION_PROBABILITY:
        chunks[index] = chunk_type, _mutate_inflated_bytes(body, rng)
    else:
        chunks[index] = chunk_type, mutate_bytes(body, rng)
    return write_chunks(chunks)


def _mutate_any_chunk(data: bytes, chunks: Chunks, rng: Random) -> bytes:
    return _mutate_body(chunks, rng.randrange(len(chunks)), rng)


def _mutate_extension_chunk(data: bytes, chunks: Chunks, rng: Random) -> bytes:
    """Mutate an extension chunk, or any chunk if the file has none."""
    indices = [index for index, chunk in enumerate(chunks) if chunk[0] in EXTENSION_NAMES]
    return _mutate_body(chunks, rng.choice(indices or range(len(chunks))), rng)


def _rearrange_chunks(data: bytes, chunks: Chunks, rng: Random) -> bytes:
    """Delete or repeat chunks, or change the body or the type of one."""
    target, source = rng.sample(range(len(chunks)), 2)
    match rng.randrange(4):
        case 0:
            del chunks[target]
        case 1:
            chunks += chunks[target:] * rng.choice([1, 2, 20])
        case 2:
            chunks[target] = chunks[target][0], chunks[source][1]
        case _:
            chunks[target] = rng.choice([*CHUNK_NAMES, b"z", b"Z"]), chunks[target][1]
    return write_chunks(chunks)


def _replace_header_fields(data: bytes, chunks: Chunks, rng: Random) -> bytes:
    """Write a well-formed header with other values, which mutating its bytes rarely produces."""
    side_info = parse_side_info(data)
    stems = tuple(
        StemInfo(str(index), rng.choice([side_info.channel_count, rng.randrange(10)]), "16")
        for index in range(rng.choice([0, 1, 2, len(side_info.stems), 5, 64, 65]))
    )
    segment_length = SEGMENT_UNIT * rng.choice([0, 1, 2, 3, 64, 512, 513])
    nearby_length = side_info.length + rng.randint(-900, 900)
    values = {
        "sample_rate": rng.choice([0, 1000, 8000, 44101, 96000, 768000, 2**32]),
        "length": rng.choice([0, 1, nearby_length, segment_length, 2**32 - 1]),
        "channel_count": rng.randrange(10),
        "stems": stems,
        "mode": rng.choice(["posterior", "wiener"]),
        "tune": rng.choice(["listen", "sdr"]),
        "payload": replace(side_info.payload, segment_length=segment_length),
    }
    changes = dict(rng.sample(list(values.items()), rng.choice([1, 1, 2, 3])))
    return write_chunks([(HEADER_CHUNK, pack_header(replace(side_info, **changes))), *chunks[1:]])


def _mutate_directory(data: bytes, chunks: Chunks, rng: Random) -> bytes:
    """Mutate the preamble and the directory, and update their checksum."""
    first_chunk_start = len(data) - sum(len(body) + CHECKSUM_BYTES for _, body in chunks)
    directory = mutate_bytes(data[: first_chunk_start - CHECKSUM_BYTES], rng)
    checksum = zlib.crc32(directory).to_bytes(CHECKSUM_BYTES, "little")
    return directory + checksum + data[first_chunk_start:]


def _truncate_or_flip_bit(data: bytes, chunks: Chunks, rng: Random) -> bytes:
    """The only mutation that invalidates a checksum, and so exercises salvaging."""
    position = rng.randrange(len(data))
    return data[:position] + rng.choice([b"", bytes([data[position] ^ 1]) + data[position + 1 :]])


MUTATION_WEIGHTS = {
    _mutate_any_chunk: 12,
    _mutate_extension_chunk: 4,
    _rearrange_chunks: 1,
    _replace_header_fields: 3,
    _mutate_directory: 1,
    _truncate_or_flip_bit: 1,
}


def mutate_file(data: bytes, rng: Random) -> bytes:
    """Apply one random mutation to the valid file `data`."""
    chunks = [(chunk.chunk_type, chunk.body) for chunk in read_chunks(data)[0]]
    (mutation,) = rng.choices(list(MUTATION_WEIGHTS), list(MUTATION_WEIGHTS.values()))
    return mutation(data, chunks, rng)
