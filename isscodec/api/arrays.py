"""The codec on arrays. Audio is (channels, samples), or (samples,) for mono; full scale is 1."""

from collections.abc import Iterable, Mapping, Sequence
from mmap import mmap
from typing import get_args

import numpy as np
from numpy.typing import ArrayLike

from isscodec.api.encoder_settings import parse_encoder_settings
from isscodec.arguments import (
    check_name_mapping,
    check_type,
    make_type_error,
    parse_choice,
    parse_flag,
    parse_number,
    parse_optional,
    parse_positive_integer,
    parse_threads,
)
from isscodec.bitstream.container import parse_side_info, trim_to_bitrate
from isscodec.bitstream.side_info import (
    MAX_CHANNELS,
    MAX_SAMPLE_RATE,
    MIN_SAMPLE_RATE,
    Mode,
    Tune,
    encode_name,
)
from isscodec.decoder.degradation import check_song_length
from isscodec.decoder.song import decode_song
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import split_range
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.song import InputStem, encode_song
from isscodec.errors import InputError, UsageError
from isscodec.fingerprint.alignment import align_mix

# Derived: above the full scale of 32-bit PCM, and low enough that float32 energies are finite.
MAX_SAMPLE_MAGNITUDE = 2**32
VALIDATION_BLOCK_LENGTH = 2**18  # samples; arbitrary, it bounds the temporary arrays


def encode(
    stems: Mapping[str, ArrayLike],
    sample_rate: int,
    *,
    mix: ArrayLike | None = None,
    rate: float | Sequence[float] | None = None,
    quality: float | Sequence[float] | None = None,
    mode: Mode = "posterior",
    tune: Tune = "listen",
    favour: Mapping[str, float] | None = None,
    threads: int | None = None,
    voices: Sequence[str] = (),
    as_mixed: bool = False,
    min_suppression_db: float | None = None,
) -> bytes:
    """Return the side information from which `decode` reconstructs the stems, given the mix.

    Args:
        stems: 2 to 64 named stems. Short ones are zero-padded at the end.
        sample_rate: of the stems and the mix, in Hz.
        mix: the released mix, which may be mastered. By default, the sum of the stems.
        rate: the maximum bitrate of the whole result, in kbit/s. Several give one layer each. By
            default, 16 per stem, or unlimited with `quality`.
        quality: from 0 to 10; holds the quality constant instead of the bitrate. Several give one
            layer each. `rate` is then an upper limit: one value, or one for each layer.
        mode: "wiener" sends only the source model; "posterior" also codes its estimation error.
        tune: minimise the perceptually weighted error ("listen") or the squared error ("sdr").
        favour: for each named stem, the weight of its error in dB.
        threads: by default, one per core, up to 8. The result does not depend on it.
        voices: the stems that karaoke mutes. By default, the decoder infers them from their names.
        as_mixed: code the stems as they sound in the mix, and send no mixing model.
        min_suppression_db: raise `InputError` if muting a stem would attenuate it by less.
    """
    _check_stem_names(stems)
    sample_rate = parse_positive_integer("sample_rate", sample_rate)
    settings = parse_encoder_settings(
        rate=rate,
        quality=quality,
        mode=mode,
        tune=tune,
        favour=favour,
        voices=voices,
        as_mixed=as_mixed,
        min_suppression_db=min_suppression_db,
        threads=threads,
    )
    input_stems = [
        InputStem(name, parse_audio(f"stems[{name!r}]", audio, sample_rate))
        for name, audio in stems.items()
    ]
    input_mix = None if mix is None else parse_audio("mix", mix, sample_rate)
    return encode_song(input_stems, input_mix, sample_rate, settings).data


def decode(
    side: bytes,
    mix: ArrayLike,
    sample_rate: int | None = None,
    *,
    rate: float | None = None,
    mode: Mode = "posterior",
    as_mixed: bool = False,
    threads: int | None = None,
) -> dict[str, Float32Array]:
    """Return each stem as (channels, samples), at the encoded song's sample rate, level and length.

    Args:
        side: the result of `encode`, or the bytes of an .iss file.
        mix: the mix or a copy of it, which may be lossy, shifted, rescaled or resampled.
        sample_rate: of `mix`, if it differs from the encoded song's.
        rate: use only the layers that fit in this bitrate, in kbit/s.
        mode: "wiener" uses only the source model.
        as_mixed: return the stems as they sound in the mix, with any residual. These sum to it.
        threads: by default, one per core, up to 8.
    """
    check_type("side", side, (bytes, bytearray, memoryview, mmap), "bytes")
    is_wiener = parse_choice("mode", mode, get_args(Mode)) == "wiener"
    as_mixed, threads = parse_flag("as_mixed", as_mixed), parse_threads(threads)
    rate = parse_optional(parse_number, "rate", rate)
    sample_rate = parse_optional(parse_sample_rate, "sample_rate", sample_rate)
    side_info = parse_side_info(bytes(side))
    if rate is not None:
        side_info = trim_to_bitrate(side_info, rate)
    input_sample_rate = sample_rate or side_info.sample_rate
    input_mix = parse_audio("mix", mix, input_sample_rate)
    check_song_length(side_info, input_mix.length, input_sample_rate)
    aligned_mix = align_mix(side_info, input_mix, input_sample_rate).aligned_mix
    blocks = decode_song(
        side_info, aligned_mix, wiener=is_wiener, as_mixed=as_mixed, threads=threads
    )
    return _concatenate_blocks(blocks, side_info.length)


def _concatenate_blocks(
    blocks: Iterable[Mapping[str, Float32Array]], length: int
) -> dict[str, Float32Array]:
    """Copy each block into preallocated stems, so that only one block is held besides them."""
    stems: dict[str, Float32Array] = {}
    start = 0
    for block in blocks:
        for name, samples in block.items():
            if not start:
                stems[name] = np.empty((len(samples), length), np.float32)
            stems[name][:, start : start + samples.shape[1]] = samples
        start += samples.shape[1]
    return stems


def _check_stem_names(stems: Mapping[str, ArrayLike]) -> None:
    check_name_mapping("stems", stems, "arrays")
    for name in stems:
        try:
            encode_name(name)
        except UnicodeEncodeError:
            raise UsageError(f"the key {name!r} of `stems` is not valid Unicode") from None


def parse_sample_rate(parameter: str, value: object) -> int:
    sample_rate = parse_positive_integer(parameter, value)
    if not MIN_SAMPLE_RATE <= sample_rate <= MAX_SAMPLE_RATE:
        raise UsageError(
            f"`{parameter}={sample_rate}` is outside {MIN_SAMPLE_RATE} to {MAX_SAMPLE_RATE} Hz"
        )
    return sample_rate


def parse_audio(parameter: str, audio: ArrayLike, sample_rate: int) -> ArraySignal:
    try:
        samples = np.asarray(audio)
    except (TypeError, ValueError):
        raise make_type_error(parameter, audio, "a rectangular array of floats") from None
    if not samples.ndim or samples.dtype.kind not in "biufc":
        raise make_type_error(parameter, audio, "an array of floats")
    samples = np.atleast_2d(samples)
    if samples.dtype.kind != "f":
        raise InputError(
            f"`{parameter}` has dtype {samples.dtype}; expected floats, with full scale at 1"
        )
    if samples.ndim != 2 or not 1 <= len(samples) <= MAX_CHANNELS:
        raise InputError(
            f"`{parameter}` has shape {samples.shape}; expected (channels, samples) with at most "
            f"{MAX_CHANNELS} channels, so transpose an array that soundfile has read"
        )
    for start, stop in split_range(0, samples.shape[1], VALIDATION_BLOCK_LENGTH):
        is_valid = (np.abs(samples[:, start:stop]) <= np.float32(MAX_SAMPLE_MAGNITUDE)).all(axis=0)
        if not is_valid.all():
            seconds = (start + is_valid.argmin()) / sample_rate
            raise InputError(
                f"`{parameter}` has a NaN, infinite or out-of-range sample at {seconds:.3f} s"
            )
    return ArraySignal(samples)
