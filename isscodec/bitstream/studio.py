"""The studio chunk. docs/format-studio.md lists its fields."""

import numpy as np
from numpy.typing import ArrayLike

from isscodec.bitstream.side_info import STUDIO_CHUNK, SideInfo
from isscodec.bitstream.words import (
    WordReader,
    deflate_words,
    encode_curve,
    encode_deltas,
    round_to_int16,
)
from isscodec.model import effects
from isscodec.model.studio import EffectReturn, Response, StudioModel

DELAY_RADIX = 4096
PRECISION_RANGE = (2, 12)
MAX_SHELF_LOG2_GAIN = 3
PEAK_STEPS_PER_OCTAVE = 256
MAX_PEAK_INDEX = 40 * PEAK_STEPS_PER_OCTAVE
DECLIPPING_STEPS = 1024  # in a gain of 1
SEND_STEPS = 1024  # likewise
MAX_RETURN_COUNT = 3
STEP_INDEX_RANGE = (0, 48)


def encode_response(response: Response | None) -> list[ArrayLike]:
    return [[response.precision], encode_deltas(response.indices)] if response else [[0]]


def encode_return(effect: EffectReturn) -> list[ArrayLike]:
    positions = np.arange(effect.indices.shape[-1])
    lengths = ((effect.indices != 0) * (positions + 1)).max(-1)
    return [
        round_to_int16(effect.sends * SEND_STEPS),
        encode_deltas(effect.step_indices),
        encode_deltas(lengths),
        effect.indices[positions < lengths[..., None]],
    ]


def pack_studio(studio: StudioModel, declipper: effects.Declipper | None) -> bytes:
    parts: list[ArrayLike] = []
    for change in np.diff(studio.delays, prepend=0).tolist():
        parts.append([change // DELAY_RADIX**2, *divmod(change % DELAY_RADIX**2, DELAY_RADIX)])
    for response in studio.responses:
        parts += encode_response(response)
    for shelf in studio.shelves:
        parts += encode_curve(shelf)
    parts.append([declipper is not None])
    if declipper:
        parts.append([round(np.log2(declipper.peak) * PEAK_STEPS_PER_OCTAVE)])
        parts.append(encode_deltas(round_to_int16(declipper.gains * DECLIPPING_STEPS)))
    parts.append([len(studio.returns)])
    for effect in studio.returns:
        parts += encode_return(effect)
    return deflate_words(parts)


def _read_delays(reader: WordReader, side_info: SideInfo) -> tuple[int, ...]:
    digits = reader.read_words(3 * len(side_info.stems)).reshape(-1, 3).astype(np.int64)
    delays = np.cumsum(digits @ np.array([DELAY_RADIX**2, DELAY_RADIX, 1]))
    reader.check_range("delay", delays, -side_info.length, side_info.length)
    return tuple(delays.tolist())


def _read_response(reader: WordReader) -> Response | None:
    precision = reader.read_number("response_precision", 0, PRECISION_RANGE[1])
    if not precision:
        return None
    return Response(precision, reader.read_deltas(2, effects.RESPONSE_KNOT_COUNT))


def _read_declipper(reader: WordReader) -> effects.Declipper | None:
    if not reader.read_number("declipping_flag", 0, 1):
        return None
    peak_index = reader.read_number("peak_index", -MAX_PEAK_INDEX, MAX_PEAK_INDEX)
    indices = reader.read_deltas(effects.SATURATION_KNOT_COUNT)
    reader.check_range("declipping_gain", indices, DECLIPPING_STEPS, 4 * DECLIPPING_STEPS)
    gains = (indices / DECLIPPING_STEPS).astype(np.float32)
    return effects.Declipper(2 ** (peak_index / PEAK_STEPS_PER_OCTAVE), gains)


def _read_return(reader: WordReader, side_info: SideInfo) -> EffectReturn:
    width, block_count = min(side_info.channel_count, 2), effects.REVERB_BLOCK_COUNT
    bin_count = effects.get_reverb_length(side_info.sample_rate) // block_count
    sends = (reader.read_words(len(side_info.stems)) / SEND_STEPS).astype(np.float32)
    step_indices = reader.read_deltas(width, bin_count)
    reader.check_range("step_index", step_indices, *STEP_INDEX_RANGE)
    lengths = reader.read_deltas(width, width, bin_count)
    reader.check_range("block_count", lengths, 0, block_count)
    indices = np.zeros((*lengths.shape, block_count), np.int16)
    indices[np.arange(block_count) < lengths[..., None]] = reader.read_words(int(lengths.sum()))
    return EffectReturn(sends, step_indices, indices)


def parse_studio(side_info: SideInfo) -> tuple[StudioModel, effects.Declipper | None]:
    reader = WordReader(side_info.extensions[STUDIO_CHUNK], "studio model", side_info.length)
    delays = _read_delays(reader, side_info)
    responses = tuple(_read_response(reader) for _ in range(len(side_info.stems) + 2))
    shelves = tuple(reader.read_curve(MAX_SHELF_LOG2_GAIN) for _ in effects.SHELF_HZ)
    declipper = _read_declipper(reader)
    return_count = reader.read_number("return_count", 0, MAX_RETURN_COUNT)
    returns = tuple(_read_return(reader, side_info) for _ in range(return_count))
    reader.check_end()
    return StudioModel(side_info.sample_rate, delays, responses, shelves, returns), declipper
