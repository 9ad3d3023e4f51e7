"""Generate the missing vectors in fixtures/vectors. Existing vectors are never changed.

    python tools/conformance/make_vectors.py

The vectors whose mixing chunk has delays or equalisers were written by release 1.0.0.
"""

import json
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import soundfile
import soxr
from vectors import FULL_SCALE, MANIFEST_PATH, VECTOR_DIRECTORY, decode_normative, read_manifest

from isscodec.bitstream.chunks import read_chunks, write_chunks
from isscodec.bitstream.container import keep_layers, pack_side_info, parse_side_info
from isscodec.bitstream.mixing import parse_mixing, store_mixing
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.overrides import EncoderOverrides
from isscodec.encoder.song import EncoderSettings, InputStem, encode_song
from isscodec.errors import DamagedError, IssError, VersionError
from isscodec.model.curves import GainCurve, count_knots
from isscodec.model.effects import (
    RESPONSE_KNOT_COUNT,
    REVERB_BLOCK_COUNT,
    SATURATION_KNOT_COUNT,
    Declipper,
    get_reverb_length,
)
from isscodec.model.mixing import MasterBus
from isscodec.model.studio import EffectReturn, Response

Vector = tuple[bytes, Float32Array]  # the side information and its mix
STEM_NAMES = ("bass", "drums", "keys", "vocals")
EXCERPT_START = 87800  # in samples of the fixture song: just before a drum hit
VERSION_OFFSET, DIRECTORY_SIZE_OFFSET, CRC_BYTES = 4, 5, 4  # in a file with a short directory


def round_to_16_bits(audio: Float32Array) -> Float32Array:
    return (np.round(audio * FULL_SCALE) / FULL_SCALE).astype(np.float32)


def read_excerpt(sample_rate: int, length: int) -> list[Float32Array]:
    """Return `length` samples of each stem of the fixture song, resampled to `sample_rate`."""
    stems = []
    for name in STEM_NAMES:
        path = VECTOR_DIRECTORY.parent / "song" / f"{name}.flac"
        frames, file_sample_rate = soundfile.read(path, start=EXCERPT_START)
        resampled = soxr.resample(frames, file_sample_rate, sample_rate)
        stems.append(round_to_16_bits(resampled[:length].T))
    return stems


def encode_vector(
    stems: list[Float32Array],
    sample_rate: int,
    bitrates_kbps: Sequence[float],
    mix: Float32Array | None = None,
    names: Sequence[str] = STEM_NAMES,
    overrides: EncoderOverrides | None = None,
    **options: Any,
) -> Vector:
    """Encode (channels, samples) stems; `options` are further fields of `EncoderSettings`."""
    mix = round_to_16_bits(sum(stems) if mix is None else mix)
    inputs = [InputStem(name, ArraySignal(stem)) for name, stem in zip(names, stems, strict=False)]
    settings = EncoderSettings(tuple(bitrates_kbps), **options)
    song = encode_song(inputs, ArraySignal(mix), sample_rate, settings, overrides=overrides)
    return song.data, mix


def replace_payload(data: bytes, **changes: Any) -> bytes:
    side_info = parse_side_info(data)
    return pack_side_info(replace(side_info, payload=replace(side_info.payload, **changes)))


def append_chunk(data: bytes, chunk_type: bytes) -> bytes:
    return write_chunks([*(chunk[:2] for chunk in read_chunks(data)[0]), (chunk_type, b"later")])


def replace_version(data: bytes, version: int) -> bytes:
    """Change the version byte, and recompute the CRC of the preamble and directory."""
    crc_offset = DIRECTORY_SIZE_OFFSET + 1 + data[DIRECTORY_SIZE_OFFSET]
    prefix = bytearray(data[:crc_offset])
    prefix[VERSION_OFFSET] = version
    crc = zlib.crc32(prefix).to_bytes(CRC_BYTES, "little")
    return bytes(prefix) + crc + data[crc_offset + CRC_BYTES :]


def create_studio_vector(stems: list[Float32Array], sample_rate: int) -> Vector:
    """Add every part of the studio model directly; the encoder selects few for a short song."""
    mix = sum(np.roll(stem, delay, 1) for stem, delay in zip(stems, (-900, 30, 0), strict=True))
    data, mix = encode_vector(stems, sample_rate, [60], mix, tune="sdr")
    side_info, rng = parse_side_info(data), np.random.default_rng(0)
    mixing = parse_mixing(side_info)
    assert mixing.studio

    def create_curve(slope: int) -> GainCurve:
        indices = np.arange(count_knots(side_info.length, 2048), dtype=np.int16)
        return GainCurve(2048, 64, indices * np.int16(slope))

    def create_response() -> Response:
        knots = np.array([[256], [0]]) + rng.integers(-12, 13, (2, RESPONSE_KNOT_COUNT)).cumsum(1)
        return Response(8, knots.astype(np.int16))

    bin_count = get_reverb_length(sample_rate) // REVERB_BLOCK_COUNT
    indices = np.zeros((2, 2, bin_count, REVERB_BLOCK_COUNT), np.int16)
    indices[:, :, :6, 2:10] = rng.integers(-2, 3, (2, 2, 6, 8))
    sends, step_indices = np.float32([1, 0, -0.5]), np.full((2, bin_count), 17, np.int16)
    studio = replace(
        mixing.studio,
        responses=(create_response(), None, None, create_response(), create_response()),
        shelves=(create_curve(2), None, None, None, create_curve(-3), None),
        returns=(EffectReturn(sends, step_indices, indices),),
    )
    declipper = Declipper(0.5, np.linspace(1, 1.5, SATURATION_KNOT_COUNT, dtype=np.float32))
    stem_parameters = (replace(mixing.stems[0], fader=create_curve(-20)), *mixing.stems[1:])
    bus = MasterBus(create_curve(1), declipper=declipper)
    mixing = replace(mixing, stems=stem_parameters, bus=bus, studio=studio)
    return pack_side_info(store_mixing(side_info, mixing)), mix


def create_tiny_vector() -> Vector:
    """Encode two decaying mono tones, for the worked example in docs/format.md."""
    times = np.arange(2048)[None] / 8000
    stems = [
        round_to_16_bits(0.3 * np.cos(2 * np.pi * frequency * times) * np.exp(-20 * times))
        for frequency in (220, 224)
    ]
    data, mix = encode_vector(stems, 8000, [6], tune="sdr")
    return pack_side_info(replace(parse_side_info(data), fingerprint=b"", extensions={})), mix


def create_tiling_vector() -> Vector:
    """Encode three longest blocks: no source in the upper subband, every split depth below it."""
    overrides = EncoderOverrides(
        source_orders={0: []}, split_depths={1: [0, 6, 6, 5, 4, 3, 2, 1, 0]}
    )
    return encode_vector(
        read_excerpt(8000, 6144)[:3], 8000, [12, 24], overrides=overrides, tune="sdr"
    )


def create_segments_vector() -> Vector:
    """Encode three segments, with a silent interval across the first boundary."""
    bass, drums, keys, _ = read_excerpt(16000, 18000)
    gated_keys = keys * (np.abs(np.arange(18000) - 9000) > 5000)
    overrides = EncoderOverrides(segment_length=8192)
    return encode_vector([bass, drums, gated_keys], 16000, [12, 30], overrides=overrides)


def generate_valid_vectors() -> Iterator[tuple[str, Vector]]:
    stereo = read_excerpt(44100, 5000)
    layered, mix = encode_vector(stereo, 44100, [60, 150, 400])
    yield "ordinary-layers", (layered, mix)
    weighted = encode_vector(stereo[:3], 44100, [60], tune="sdr", stem_weights_db={"keys": 6})
    yield "ordinary-sdr", weighted
    yield "ordinary-wiener", encode_vector(stereo[1:3], 44100, [30], mode="wiener")
    yield "ordinary-segments", create_segments_vector()

    yield "unusual-studio", create_studio_vector(read_excerpt(16000, 7000)[1:], 16000)
    yield "unusual-tiling-and-order", create_tiling_vector()
    yield "unusual-tiny", create_tiny_vector()
    yield "unusual-model-alone", (pack_side_info(keep_layers(parse_side_info(layered), 0)), mix)
    first, second, _ = parse_side_info(layered).payload.layers
    yield "unusual-empty-piece", (replace_payload(layered, layers=(first, (b"",), second)), mix)
    bass, drums, keys, vocals = read_excerpt(8000, 3000)
    mono, mix = encode_vector([drums[:1], keys[:1]], 8000, [900], tune="sdr")
    yield "unusual-mono-high-rate", (mono, mix)
    layers = ((b"",), *parse_side_info(mono).payload.layers)
    yield "unusual-empty-first-piece", (replace_payload(mono, layers=layers), mix)
    yield "unusual-unknown-chunk", (append_chunk(mono, b"z"), mix)
    yield "unusual-96-khz", encode_vector(read_excerpt(96000, 4000)[1:3], 96000, [200])
    stems = [np.vstack([drums, bass[:1]]), np.vstack([keys, vocals[:1]])]
    yield "unusual-three-channels", encode_vector(stems, 8000, [40])
    stems, names = [bass[:1], drums, keys, 0 * vocals], ("../bass", "鼓", "Clés, 2", "CON")
    yield "unusual-stems", encode_vector(stems, 8000, [40], names=names)


def generate_invalid_vectors() -> Iterator[tuple[str, bytes, type[IssError]]]:
    data = create_tiny_vector()[0]
    yield "faulty-cut-short", data[:-1], DamagedError
    yield "faulty-too-long", data + b"\0", DamagedError
    yield "faulty-flipped-bit", data[:-6] + bytes([data[-6] ^ 1]) + data[-5:], DamagedError
    yield "faulty-signature", b"RIFF" + data[4:], DamagedError
    yield "faulty-model", replace_payload(data, models=(b"\xff" * 8,)), DamagedError
    yield "faulty-newer-version", replace_version(data, 2), VersionError
    yield "faulty-newer-chunk", append_chunk(data, b"Z"), VersionError
    yield "faulty-newer-weights", replace_payload(data, symbol_model=255), VersionError


def main() -> None:
    VECTOR_DIRECTORY.mkdir(exist_ok=True)
    manifest = read_manifest() if MANIFEST_PATH.exists() else {}
    for name, (data, mix) in generate_valid_vectors():
        if name not in manifest:
            symbol_hash, stems = decode_normative(data, mix)
            audio = {"mix": mix, **{f"stem{index}": stem for index, stem in enumerate(stems)}}
            pcm_samples = {
                key: np.round(x * FULL_SCALE).astype(np.int32) for key, x in audio.items()
            }
            np.savez_compressed(VECTOR_DIRECTORY / f"{name}.npz", **pcm_samples)
            (VECTOR_DIRECTORY / f"{name}.iss").write_bytes(data)
            manifest[name] = {"symbols": symbol_hash}
    for name, data, error_type in generate_invalid_vectors():
        if name not in manifest:
            (VECTOR_DIRECTORY / f"{name}.iss").write_bytes(data)
            manifest[name] = {"exit code": error_type.exit_code}
    MANIFEST_PATH.write_text(json.dumps(manifest, indent=2) + "\n")


if __name__ == "__main__":
    main()
