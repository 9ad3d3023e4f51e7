"""The encoder and decoder of each sweep method. methods.py refers to the encoders by name.

An encoder takes `EncoderInputs` and its method's options, and returns an `EncodedTrial`.
"""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.stem_set import StemSet
from isscodec.bitstream.container import parse_side_info
from isscodec.bitstream.side_info import Mode, Tune
from isscodec.decoder.song import decode_song
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import resize_signal, split_range
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.encoder.song import EncoderSettings, InputStem, encode_song
from isscodec.evaluation.lossy import write_lossy
from isscodec.evaluation.oracle import separate_with_oracle
from isscodec.fingerprint.alignment import align_mix
from isscodec.model.mixing import apply_matrix, build_unity_model

READ_BLOCK_LENGTH = 1 << 17  # samples; tuned: amortises each read, with bounded memory

StemBlocks = Iterator[dict[str, Float32Array]]
"""Consecutive (channels, samples) blocks of each estimated stem, by name."""


@dataclass(frozen=True)
class EncoderInputs:
    song: StemSet
    supplied_mix: Signal | None
    """None if the mix is the sum of the stems."""
    rate: float
    """The method's rate in kbit/s, as requested; 0 for MethodType.ZERO_RATE."""
    target_kbps: float
    """`rate` for all stems together: multiplied by the stem count if it is per stem."""
    threads: int
    output_directory: Path
    """A temporary directory for the encoded files."""


@dataclass(frozen=True)
class DecoderInputs:
    """All that a decoder may use besides the encoded files."""

    input_mix: Signal
    """The mix, or a lossy copy of it, at `input_sample_rate`."""
    input_sample_rate: int
    sample_rate: int
    """The song's sample rate, and so that of the estimates."""
    length: int
    """The song's length in samples."""

    def resample_to_song(self, signal: Signal, signal_sample_rate: int) -> Signal:
        """`signal` at the song's sample rate, truncated or zero-padded to its length."""
        resampled = ResampledSignal(signal, signal_sample_rate, self.sample_rate)
        return resize_signal(resampled, self.length)

    def resample_mix(self) -> Signal:
        return self.resample_to_song(self.input_mix, self.input_sample_rate)


@dataclass(frozen=True)
class EncodedTrial:
    paths: tuple[Path, ...]
    """The files to transmit. Their total size gives the measured bitrate."""
    decode: Callable[[DecoderInputs], StemBlocks]


def _iterate_stem_blocks(signals: Mapping[str, Signal], length: int) -> StemBlocks:
    for start, stop in split_range(0, length, READ_BLOCK_LENGTH):
        yield {name: signal.read(start, stop) for name, signal in signals.items()}


def encode_side_info(inputs: EncoderInputs, mode: Mode, tune: Tune) -> EncodedTrial:
    """Encode the song with isscodec."""
    song, path = inputs.song, inputs.output_directory / "side.iss"
    settings = EncoderSettings((inputs.target_kbps,), mode, tune, threads=inputs.threads)
    stems = [InputStem(stem.name, stem.signal, stem.sample_format) for stem in song.stems]
    path.write_bytes(encode_song(stems, inputs.supplied_mix, song.sample_rate, settings).data)
    return EncodedTrial((path,), partial(_decode_side_info, path, inputs.threads))


def _decode_side_info(path: Path, threads: int, inputs: DecoderInputs) -> StemBlocks:
    side_info = parse_side_info(path.read_bytes())
    alignment = align_mix(side_info, inputs.input_mix, inputs.input_sample_rate)
    return decode_song(side_info, alignment.aligned_mix, threads=threads)


def encode_stem_files(inputs: EncoderInputs, format_name: str) -> EncodedTrial:
    """Encode each stem as a lossy audio file at `inputs.rate`, without using the mix."""
    paths = {}
    for index, stem in enumerate(inputs.song.stems):
        paths[stem.name] = path = inputs.output_directory / f"{index}.{format_name}"
        write_lossy(path, stem.signal, inputs.song.sample_rate, format_name, inputs.rate)
    return EncodedTrial(tuple(paths.values()), partial(_decode_stem_files, paths))


def _decode_stem_files(paths: Mapping[str, Path], inputs: DecoderInputs) -> StemBlocks:
    files = {name: open_audio(path) for name, path in paths.items()}
    stems = {name: inputs.resample_to_song(file, file.sample_rate) for name, file in files.items()}
    return _iterate_stem_blocks(stems, inputs.length)


def prepare_mix_baseline(inputs: EncoderInputs) -> EncodedTrial:
    """Estimate every stem as the whole mix, converted to the stem's channel count."""
    channel_counts = {stem.name: stem.signal.channel_count for stem in inputs.song.stems}

    def decode_stems(decoder_inputs: DecoderInputs) -> StemBlocks:
        mixing_model = build_unity_model(
            decoder_inputs.input_mix.channel_count, list(channel_counts.values())
        )
        stems = {
            name: apply_matrix(parameters.unmixing, decoder_inputs.resample_mix())
            for name, parameters in zip(channel_counts, mixing_model.stems, strict=True)
        }
        return _iterate_stem_blocks(stems, decoder_inputs.length)

    return EncodedTrial((), decode_stems)


def prepare_oracle_baseline(inputs: EncoderInputs) -> EncodedTrial:
    """Apply the oracle Wiener filter, the only decoder that has the reference stems."""
    references = {stem.name: stem.signal for stem in inputs.song.stems}

    def decode_stems(decoder_inputs: DecoderInputs) -> StemBlocks:
        mix = decoder_inputs.resample_mix()
        return separate_with_oracle(references, mix, decoder_inputs.sample_rate)

    return EncodedTrial((), decode_stems)
