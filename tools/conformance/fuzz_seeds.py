"""The fuzzer's seed files: each valid vector, as it is and with every extension chunk added."""

from dataclasses import replace

import numpy as np
from vectors import load_vector, read_manifest

from isscodec.bitstream.channel_layouts import UNSPECIFIED_LAYOUT, pack_channel_layouts
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.bitstream.delivery import Delivery, StemDelivery, pack_delivery
from isscodec.bitstream.mixing import parse_mixing, store_mixing
from isscodec.bitstream.side_info import (
    DELIVERY_CHUNK,
    LAYOUT_CHUNK,
    SUPPRESSION_CHUNK,
    VOICE_CHUNK,
    SideInfo,
)
from isscodec.bitstream.suppression import StemSuppression, SuppressionReport, pack_suppression
from isscodec.bitstream.voices import pack_voices
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import ArraySignal
from isscodec.fingerprint.extraction import compute_fingerprint
from isscodec.fingerprint.probe_selection import add_verification
from isscodec.model import effects
from isscodec.model.mixing import MasterBus
from isscodec.model.studio import EffectReturn, Response, StudioModel

NOMINAL_FILE_BYTES = 20_000  # gives the verification chunk a budget for some probes


def _add_studio_chunk(side_info: SideInfo) -> SideInfo:
    """Add a studio model with delays, responses, a shelf, a declipper and an effect return."""
    mixing_model, stem_count = parse_mixing(side_info), len(side_info.stems)
    channel_count = min(side_info.channel_count, 2)
    bin_count = effects.get_reverb_length(side_info.sample_rate) // effects.REVERB_BLOCK_COUNT
    coefficients = np.zeros(
        (channel_count, channel_count, bin_count, effects.REVERB_BLOCK_COUNT), np.int16
    )
    coefficients[0, 0, :2, :2] = 1
    effect_return = EffectReturn(
        np.full(stem_count, 0.25, np.float32),
        np.full((channel_count, bin_count), 8, np.int16),
        coefficients,
    )
    response = Response(4, np.full((2, effects.RESPONSE_KNOT_COUNT), [[16], [1]], np.int16))
    studio = StudioModel(
        side_info.sample_rate,
        tuple(range(stem_count)),
        (response,) * (stem_count + 2),
        (mixing_model.bus.gain, *[None] * (len(effects.SHELF_HZ) - 1)),
        (effect_return,),
    )
    gains = np.linspace(1, 2, effects.SATURATION_KNOT_COUNT, dtype=np.float32)
    bus = MasterBus(mixing_model.bus.gain, declipper=effects.Declipper(0.5, gains))
    return store_mixing(side_info, replace(mixing_model, bus=bus, studio=studio))


def add_extension_chunks(data: bytes, mix: Float32Array, stems: list[Float32Array]) -> bytes:
    """Return the file `data` with each extension chunk; the studio chunk needs a mixing chunk."""
    side_info, signal = parse_side_info(data), ArraySignal(mix)
    if side_info.mixing:
        side_info = _add_studio_chunk(side_info)
    names = [stem.name for stem in side_info.stems]
    estimates = (StemSuppression(12.5, -3),) * len(names)
    report = SuppressionReport(estimates, len(side_info.payload.layers), is_as_mixed=False)
    stem_delivery = StemDelivery(side_info.sample_rate, side_info.length, time_reference=1)
    delivery = Delivery([stem_delivery] * len(names), {"TITLE": "Song"})
    layouts = [UNSPECIFIED_LAYOUT] * (1 + len(names))
    side_info = replace(
        side_info,
        fingerprint=compute_fingerprint(signal, side_info.sample_rate, threads=1),
        extensions={
            **side_info.extensions,
            DELIVERY_CHUNK: pack_delivery(delivery, side_info.sample_rate, side_info.length),
            LAYOUT_CHUNK: pack_channel_layouts(side_info, layouts),
            SUPPRESSION_CHUNK: pack_suppression(report),
            VOICE_CHUNK: pack_voices(names, names[:1]),
        },
    )
    images = [ArraySignal(stem) for stem in stems[: len(names)]]
    return pack_side_info(add_verification(side_info, images, signal, NOMINAL_FILE_BYTES, 1))


def load_seeds() -> list[tuple[bytes, Float32Array]]:
    """Return (file, mix) pairs."""
    seeds = []
    for name, expected in read_manifest().items():
        if "symbols" in expected:
            data, mix, stems = load_vector(name)
            seeds += [(data, mix), (add_extension_chunks(data, mix, stems), mix)]
    return seeds
