"""FLAC: side information is split across one or more APPLICATION metadata blocks."""

from collections.abc import Iterator

from isscodec.audio.byte_ranges import MAX_CHUNK_COUNT, ByteRangeReader, ContainerError
from isscodec.audio.embedding.id3 import read_tag_size

APPLICATION_BLOCK, LAST_BLOCK_FLAG = 2, 0x80
APPLICATION_ID = b"issc"
MAX_PAYLOAD_BYTES = 2**24 - 1 - len(APPLICATION_ID)  # a block's length field has 24 bits


def matches_format(file: ByteRangeReader) -> bool:
    return file.peek(read_tag_size(file), 4) == b"fLaC"


def read_metadata_blocks(file: ByteRangeReader) -> tuple[list[tuple[int, bytes]], int]:
    """Return the (type, body) of each metadata block, and the offset of the first audio frame."""
    blocks, position = [], read_tag_size(file) + 4
    for _ in range(MAX_CHUNK_COUNT):
        header = file.read(position, 4)
        body_bytes = int.from_bytes(header[1:], "big")
        blocks.append((header[0] & ~LAST_BLOCK_FLAG, file.read(position + 4, body_bytes)))
        position += 4 + body_bytes
        if header[0] & LAST_BLOCK_FLAG:
            return blocks, position
    raise ContainerError(f"has more than {MAX_CHUNK_COUNT} FLAC metadata blocks")


def _is_side_info_block(block_type: int, body: bytes) -> bool:
    return block_type == APPLICATION_BLOCK and body.startswith(APPLICATION_ID)


def extract_side_info(file: ByteRangeReader) -> bytes:
    return b"".join(
        body[len(APPLICATION_ID) :]
        for block_type, body in read_metadata_blocks(file)[0]
        if _is_side_info_block(block_type, body)
    )


def replace_side_info(file: ByteRangeReader, side_info_bytes: bytes) -> Iterator[bytes]:
    blocks, audio_offset = read_metadata_blocks(file)
    blocks = [block for block in blocks if not _is_side_info_block(*block)]
    for start in range(0, len(side_info_bytes), MAX_PAYLOAD_BYTES):
        payload = side_info_bytes[start : start + MAX_PAYLOAD_BYTES]
        blocks.append((APPLICATION_BLOCK, APPLICATION_ID + payload))
    return replace_metadata_blocks(file, blocks, audio_offset)


def replace_metadata_blocks(
    file: ByteRangeReader, blocks: list[tuple[int, bytes]], audio_offset: int
) -> Iterator[bytes]:
    """Yield the file's bytes, with `blocks` as the metadata before `audio_offset`."""
    yield from file.read_blocks(0, read_tag_size(file) + 4)
    for index, (block_type, body) in enumerate(blocks):
        flag = LAST_BLOCK_FLAG if index == len(blocks) - 1 else 0
        yield bytes([block_type | flag]) + len(body).to_bytes(3, "big") + body
    yield from file.read_blocks(audio_offset)
