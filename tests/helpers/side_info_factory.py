"""Side information with an arbitrary payload, for tests that never decode it."""

import random
from dataclasses import replace

from isscodec.bitstream.side_info import Payload, SideInfo, StemInfo
from isscodec.dsp.signal import ArraySignal
from isscodec.fingerprint.extraction import compute_fingerprint

SEGMENT_LENGTH = 16384


def create_side_info(segment_count=3, layer_count=2, chunk_bytes=40, **changes):
    """Return a `SideInfo` with random chunk bodies. `changes` override its fields."""
    rng = random.Random(0)

    def generate_chunks():
        return tuple(rng.randbytes(chunk_bytes) for _ in range(segment_count))

    side_info = SideInfo(
        sample_rate=44100,
        length=segment_count * SEGMENT_LENGTH - 100,
        channel_count=2,
        stems=tuple(StemInfo(name, 2, "16") for name in ("bass", "drums", "other", "vocals")),
        mode="posterior",
        tune="sdr",
        mixing=b"",
        fingerprint=rng.randbytes(12),
        payload=Payload(
            1,
            SEGMENT_LENGTH,
            generate_chunks(),
            tuple(generate_chunks() for _ in range(layer_count)),
        ),
    )
    return replace(side_info, **changes)


def create_side_info_for_mix(mix, sample_rate=44100):
    """Return side information with the fingerprint of the (channels, samples) `mix`."""
    return create_side_info(
        segment_count=-(-mix.shape[1] // SEGMENT_LENGTH),
        length=mix.shape[1],
        channel_count=len(mix),
        sample_rate=sample_rate,
        fingerprint=compute_fingerprint(ArraySignal(mix), sample_rate),
    )
