"""The mixing and studio chunks. docs/format-mixing.md and docs/format-studio.md list the fields."""

from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from isscodec.bitstream.chunks import make_corruption_error
from isscodec.bitstream.side_info import STUDIO_CHUNK, SideInfo
from isscodec.bitstream.studio import pack_studio, parse_studio
from isscodec.bitstream.words import WordReader, deflate_words, encode_curve, encode_matrix
from isscodec.model.curves import Equaliser
from isscodec.model.mixing import MasterBus, MixingModel, StemMixingParameters, build_unity_model

MAX_EQUALISER_KNOTS = 256
EQUALISER_STEP = 1 / 512
DELAY_RADIX = 1024


def store_mixing(side_info: SideInfo, mixing: MixingModel) -> SideInfo:
    """`side_info` with the two chunks of a model that has a studio part.

    This rounds the matrices, so an encoder must continue with what `parse_mixing` gives.
    """
    assert mixing.studio
    parts: list[ArrayLike] = [[mixing.has_residual_source]]
    for stem in mixing.stems:
        parts += [[stem.has_unobserved_component, 0, 0], *encode_matrix(stem.matrix)]
        parts += [*encode_matrix(stem.unmixing), *encode_curve(stem.fader)]
    body = deflate_words([*parts, [0], *encode_curve(mixing.bus.gain)])
    studio_chunk = {STUDIO_CHUNK: pack_studio(mixing.studio, mixing.bus.declipper)}
    return replace(side_info, mixing=body, extensions={**side_info.extensions, **studio_chunk})


def _read_stem_parameters(
    reader: WordReader, mix_channel_count: int, channel_count: int
) -> StemMixingParameters:
    has_unobserved_component = bool(reader.read_number("unobserved_flag", 0, 1))
    delay = reader.read_number("delay_high", -DELAY_RADIX, DELAY_RADIX - 1) * DELAY_RADIX
    delay += reader.read_number("delay_low", 0, DELAY_RADIX - 1)
    matrix = reader.read_matrix(mix_channel_count, channel_count)
    unmixing = reader.read_matrix(channel_count, mix_channel_count)
    return StemMixingParameters(
        matrix, unmixing, delay, reader.read_curve(), has_unobserved_component
    )


def _read_equaliser(reader: WordReader, knot_count: int, sample_rate: int) -> Equaliser | None:
    if not knot_count:
        return None
    real, imaginary = reader.read_deltas(2, knot_count).astype(np.float64)
    return Equaliser(sample_rate, (real + 1j * imaginary) * EQUALISER_STEP)


def parse_mixing(side_info: SideInfo) -> MixingModel:
    has_studio = STUDIO_CHUNK in side_info.extensions
    if not side_info.mixing:
        if has_studio:
            raise make_corruption_error("it has a studio chunk but no mixing chunk")
        return build_unity_model(
            side_info.channel_count, [stem.channel_count for stem in side_info.stems]
        )
    reader = WordReader(side_info.mixing, "mixing model", side_info.length)
    has_residual_source = bool(reader.read_number("residual_flag", 0, 1))
    stems = tuple(
        _read_stem_parameters(reader, side_info.channel_count, stem.channel_count)
        for stem in side_info.stems
    )
    knot_count = reader.read_number("knot_count", 0, 0 if has_studio else MAX_EQUALISER_KNOTS)
    forward, inverse = (
        _read_equaliser(reader, knot_count, side_info.sample_rate) for _ in range(2)
    )
    gain = reader.read_curve()
    reader.check_end()
    if not has_studio:
        return MixingModel(stems, MasterBus(gain, forward, inverse), has_residual_source)
    reader.check_range("delay", [stem.delay for stem in stems], 0, 0)
    studio, declipper = parse_studio(side_info)
    return MixingModel(stems, MasterBus(gain, declipper=declipper), has_residual_source, studio)
