"""The voice chunk: a bit mask of the stems that were marked as voices at encoding."""

from collections.abc import Collection, Sequence

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.errors import UsageError


def _count_mask_bytes(stem_count: int) -> int:
    return (stem_count + 7) // 8


def pack_voices(names: Sequence[str], voice_names: Collection[str]) -> bytes:
    """Return the chunk body for the stems `names`, in header order; empty if none is marked."""
    for name in voice_names:
        if name not in names:
            raise UsageError(
                f"no stem {name!r} to mark as a voice; the stems are {', '.join(names)}",
                parameter="voices",
            )
    mask = sum(1 << index for index, name in enumerate(names) if name in voice_names)
    return mask.to_bytes(_count_mask_bytes(len(names)), "little") if mask else b""


def parse_voices(names: Sequence[str], body: bytes) -> list[str]:
    """Return the marked stems among `names`, which are all the stems in header order."""
    if not body:
        return []
    mask = int.from_bytes(body, "little")
    if len(body) != _count_mask_bytes(len(names)) or not 0 < mask < 1 << len(names):
        raise make_corruption_error(f"its voice chunk is not a non-zero mask of {len(names)} bits")
    return [name for index, name in enumerate(names) if mask >> index & 1]
