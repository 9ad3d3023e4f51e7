"""Encoding one song from audio files to a side-information file."""

import math
import os
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, BinaryIO

from isscodec.api.archiving import add_lossless_layer, build_delivery_chunk
from isscodec.api.encoder_settings import parse_encoder_settings
from isscodec.api.inventory import SongInventory, build_inventory, report_input_warnings
from isscodec.api.reporting import ProgressCallback, Reporter, replace_non_finite
from isscodec.arguments import PathArgument, parse_flag, parse_optional, parse_path, parse_paths
from isscodec.audio.embedding.side_info import prefix_errors_with_path
from isscodec.audio.inputs import describe_input, is_stream
from isscodec.audio.names import find_stem_name
from isscodec.audio.outputs import check_outputs, open_atomic_outputs, translate_write_errors
from isscodec.audio.provenance import OutputType
from isscodec.audio.reading.reader import decode_track
from isscodec.audio.songs.name_hints import is_mix_name
from isscodec.audio.songs.stem_set import StemSet, open_stem_set
from isscodec.audio.writing.files import iterate_blocks, write_audio
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.quantisation import find_exact_sample_format
from isscodec.bitstream.container import compute_layer_sizes
from isscodec.bitstream.side_info import Mode, Tune
from isscodec.bitstream.suppression import MIN_USEFUL_SUPPRESSION_DB
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.dsp.lazy import resize_signal, subtract_signals
from isscodec.dsp.signal import Signal
from isscodec.encoder.mixing.problem import PartialMaster
from isscodec.encoder.song import EncodedSong, EncoderSettings, InputStem, encode_song
from isscodec.errors import UsageError, WrongMixError
from isscodec.model.mixing import build_unity_sum
from isscodec.text import format_count


@dataclass(frozen=True)
class EncodedStem:
    """The quality of one stem, measured by decoding all layers."""

    name: str
    sdr_db: float | None
    """Signal-to-distortion ratio. None for a silent stem, and infinite for an exact one."""
    suppression_db: float | None
    """The estimated attenuation when the stem is muted. None if it adds nothing to the mix."""
    offset: int
    """The stem's delay in the mix, in samples. Negative if it is earlier in the mix."""
    is_absent: bool
    """The stem is not silent, but was not found in the mix."""


@dataclass(frozen=True)
class EncodeResult:
    output: Path
    mix_output: Path | None
    """The WAV file written for a song whose mix is not a single file."""
    byte_count: int
    kbps: float
    layers_kbps: tuple[float, ...]
    """The bitrate of the file up to and including each layer."""
    explained_db: float
    """The mix's energy over the mixing model's residual energy. Infinite for an exact sum."""
    stems: tuple[EncodedStem, ...]
    inventory: SongInventory
    is_lossless: bool
    """The file has a lossless layer, which has been verified. `stems` describes the lossy ones."""
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        inventory = self.inventory.to_json()
        for entry, stem in zip(inventory["stems"], self.stems, strict=True):
            entry["sdr_db"] = stem.sdr_db
            entry["silent"] = stem.sdr_db is None
            entry["suppression_db"] = stem.suppression_db
            entry["offset"] = stem.offset
        report = {
            "output": str(self.output),
            "mix_output": str(self.mix_output) if self.mix_output else None,
            "bytes": self.byte_count,
            "kbps": self.kbps,
            "layers_kbps": self.layers_kbps,
            "lossless": self.is_lossless,
            "exact_sum": self.explained_db == math.inf,
            "explained_db": self.explained_db,
            "not_in_mix": [stem.name for stem in self.stems if stem.is_absent],
        }
        return replace_non_finite(report | inventory)


@dataclass(frozen=True)
class PreviewResult:
    inventory: SongInventory
    sum_db: float | None
    """The mix's energy over that of the mix minus the unity-gain sum. None without a mix."""
    warnings: tuple[str, ...]

    def to_json(self) -> dict[str, Any]:
        report = {"sum_db": self.sum_db, "exact_sum": self.sum_db in (None, math.inf)}
        return replace_non_finite(self.inventory.to_json() | report)


@dataclass(frozen=True)
class OutputPaths:
    side_info: Path
    mix: Path | None
    """Where the mix is written, if the decoder would have no single file for it."""
    implicit_types: Mapping[Path, OutputType]
    """The paths that the caller did not name, as `check_outputs` takes them."""

    @property
    def paths(self) -> list[Path]:
        return [self.side_info, self.mix] if self.mix else [self.side_info]


def encode_files(
    stems: PathArgument | Sequence[PathArgument],
    *,
    mix: PathArgument | None = None,
    output: PathArgument | None = None,
    mix_out: PathArgument | None = None,
    rate: float | Sequence[float] | None = None,
    quality: float | Sequence[float] | None = None,
    mode: Mode = "posterior",
    tune: Tune = "listen",
    favour: Mapping[str, float] | None = None,
    voices: Sequence[str] = (),
    as_mixed: bool = False,
    min_suppression_db: float | None = None,
    threads: int | None = None,
    lossless: bool = False,
    force: bool = False,
    progress: ProgressCallback | None = None,
) -> EncodeResult:
    """Encode a song's audio files to a side-information file, as iss-encode does.

    The keywords from `rate` to `threads` are those of `encode`, except that stem names also match
    in any letter case and by whole words.

    Args:
        stems: a directory, a list of audio files, or one .stem.mp4 file.
        mix: the released mix. By default, the input that is a mix of the stems, else their sum.
        output: the side-information file. By default, the mix's path with the suffix .iss.
        mix_out: the WAV file for the sum, if there is no mix. By default, `output` with .wav.
        lossless: add a layer from which the stems decode bit for bit. The default `rate`, which
            covers only the lossy layers, is then 4 per stem.
        force: replace existing outputs. Inputs are never replaced.
        progress: called with a `ProgressEvent` as the encode advances.
    """
    reporter = Reporter(progress)
    input_paths = parse_paths("stems", stems)
    mix_path = parse_optional(parse_path, "mix", mix)
    side_info_path = parse_optional(parse_path, "output", output)
    sum_path = parse_optional(parse_path, "mix_out", mix_out)
    force = parse_flag("force", force)
    settings = parse_encoder_settings(
        rate=rate,
        quality=quality,
        mode=mode,
        tune=tune,
        favour=favour,
        voices=voices,
        as_mixed=as_mixed,
        min_suppression_db=min_suppression_db,
        lossless=lossless,
        threads=threads,
    )
    stem_set = open_stem_set(input_paths, mix_path)
    outputs = choose_output_paths(
        stem_set,
        side_info_path or _get_default_output(stem_set, input_paths[0]),
        sum_path,
        is_implicit=side_info_path is None,
    )
    return encode_stem_set(stem_set, settings, outputs, force, reporter)


def preview_encode(
    stems: PathArgument | Sequence[PathArgument], *, mix: PathArgument | None = None
) -> PreviewResult:
    """Report which files `encode_files` would use and skip, as iss-encode --dry-run does."""
    reporter = Reporter()
    stem_set = open_stem_set(parse_paths("stems", stems), parse_optional(parse_path, "mix", mix))
    sum_db = _measure_sum_db(stem_set)
    for warning in stem_set.warnings:
        reporter.warn(warning)
    return PreviewResult(build_inventory(stem_set), sum_db, reporter.warnings)


def _measure_sum_db(stem_set: StemSet) -> float | None:
    if not stem_set.mix:
        return None
    mix = resize_signal(stem_set.mix.signal, stem_set.length)
    unity_sum = build_unity_sum([stem.signal for stem in stem_set.stems], mix.channel_count)
    mix_energy, error_energy = (
        sum(map(compute_energy, iterate_blocks(signal)))
        for signal in (mix, subtract_signals(mix, [unity_sum]))
    )
    return compute_ratio_db(mix_energy, error_energy)


def get_mix_path(stem_set: StemSet) -> Path | None:
    """Return None if there is no mix, or if it consists of several files."""
    return stem_set.mix.paths[0] if stem_set.mix and len(stem_set.mix.paths) == 1 else None


def _get_default_output(stem_set: StemSet, first_input: Path) -> Path:
    """Return the mix's sidecar path, else the name of the stems' directory with .iss."""
    if (mix_path := get_mix_path(stem_set)) and not is_stream(mix_path):
        return mix_path.with_suffix(".iss")
    first_input = Path(os.path.abspath(first_input))
    directory = first_input if first_input.is_dir() else first_input.parent
    return Path(f"{directory.name or 'song'}.iss")


def choose_output_paths(
    stem_set: StemSet, output: Path, mix_out: Path | None, is_implicit: bool
) -> OutputPaths:
    """`is_implicit` is true if the caller did not name `output`."""
    implicit_types: dict[Path, OutputType] = {output: "side"} if is_implicit else {}
    if get_mix_path(stem_set):
        if mix_out:
            raise UsageError("`mix_out` is for a song without a mix, and this song has one")
    elif not mix_out:
        if is_stream(output) or os.path.isdir(output):
            check_outputs([output])
            raise UsageError("the song has no mix, so one must be written; name it with `mix_out`")
        mix_out = output.with_suffix(".wav")
        implicit_types[mix_out] = "sum"
    return OutputPaths(output, mix_out, implicit_types)


def encode_stem_set(
    stem_set: StemSet,
    settings: EncoderSettings,
    outputs: OutputPaths,
    force: bool,
    reporter: Reporter,
) -> EncodeResult:
    """Check the outputs, encode, and write all outputs or none."""
    settings = _resolve_settings(settings, stem_set)
    check_outputs(outputs.paths, stem_set.input_paths, force, outputs.implicit_types)
    _report_input_notes(stem_set, reporter)
    report_input_warnings(stem_set, reporter)

    stems = [InputStem(stem.name, stem.signal, stem.sample_format) for stem in stem_set.stems]
    mix = stem_set.mix.signal if stem_set.mix else None
    mix_path = stem_set.mix.paths[0] if stem_set.mix else outputs.paths[-1]
    progress = reporter.start_stage("encoding", stem_set.length / stem_set.sample_rate)
    with prefix_errors_with_path(mix_path, WrongMixError):
        encoded = encode_song(
            stems, mix, stem_set.sample_rate, settings, progress, _list_partial_masters(stem_set)
        )
    if settings.lossless:
        encoded = _add_archive(stem_set, encoded, outputs.mix, settings.threads, reporter)
    with open_atomic_outputs(outputs.paths) as files:
        files[0].write(encoded.data)
        if outputs.mix:
            with translate_write_errors(outputs.mix):
                _write_mix(files[1], encoded.mix, stem_set)
    _report_stem_warnings(encoded, settings.as_mixed, reporter)
    return _build_result(stem_set, encoded, outputs, settings.lossless, reporter.warnings)


def _add_archive(
    stem_set: StemSet,
    encoded: EncodedSong,
    mix_output: Path | None,
    threads: int | None,
    reporter: Reporter,
) -> EncodedSong:
    mix = encoded.mix
    if mix_output:
        # A computed mix may vary with the range that is read, so its samples are stored first.
        with tempfile.TemporaryFile() as file, translate_write_errors(mix_output):
            _write_mix(file, mix, stem_set)
            file.flush()
            mix = decode_track(file, mix_output)
    data = add_lossless_layer(stem_set, encoded, mix, threads, reporter)
    return replace(encoded, data=data, mix=mix)


def _resolve_settings(settings: EncoderSettings, stem_set: StemSet) -> EncoderSettings:
    """Replace abbreviated stem names with full ones, and add the properties of the files."""
    names = [stem.name for stem in stem_set.stems]
    weights_db = settings.stem_weights_db
    return replace(
        settings,
        stem_weights_db={find_stem_name(name, names): weights_db[name] for name in weights_db},
        voices=[find_stem_name(name, names) for name in settings.voices],
        channel_layouts=stem_set.channel_layouts,
        delivery=build_delivery_chunk(stem_set),
    )


def _list_partial_masters(stem_set: StemSet) -> list[PartialMaster]:
    """Return the instrumental and a cappella masters. Exact sums add no information."""
    names = [stem.name for stem in stem_set.stems]
    return [
        PartialMaster(
            mixdown.signal,
            [index for index, name in enumerate(names) if name not in mixdown.absent_stem_names],
        )
        for mixdown in stem_set.mixdowns
        if mixdown.absent_stem_names and not mixdown.is_exact
    ]


def _write_mix(file: BinaryIO, mix: Signal, stem_set: StemSet) -> None:
    """Write a WAV file in the smallest sample format that neither rounds nor clips."""
    audio_format = AudioFormat(
        "wav",
        stem_set.sample_rate,
        mix.channel_count,
        mix.length,
        find_exact_sample_format(iterate_blocks(mix)),
        output_type="sum",
        channel_layout=stem_set.channel_layouts[0],
    )
    write_audio(file, iterate_blocks(mix), audio_format)


def _report_input_notes(stem_set: StemSet, reporter: Reporter) -> None:
    for file in stem_set.skipped:
        if not file.has_audio and file.reason != "hidden":
            reporter.note(f"skipped {file.path}: {file.reason}")
    if stem_set.mix and not is_mix_name(stem_set.mix.name):
        reporter.note(f"the mix is {' + '.join(map(describe_input, stem_set.mix.paths))}")
    for stem in stem_set.stems:
        if stem.sample_rate != stem_set.sample_rate:
            reporter.note(
                f"{stem.name}: resampled from {stem.sample_rate} to {stem_set.sample_rate} Hz"
            )
        if padding_length := stem_set.length - stem.signal.length:
            padding = format_count(padding_length, "sample")
            reporter.note(f"{stem.name}: padded with {padding} of silence at the end")


def _report_stem_warnings(encoded: EncodedSong, as_mixed: bool, reporter: Reporter) -> None:
    for stem in encoded.stems:
        if stem.is_absent:
            outcome = "silent" if as_mixed else "coded on its own, at a higher cost"
            reporter.warn(f"{stem.name} was not found in the mix, so it is {outcome}")
        elif stem.suppression_db is not None and stem.suppression_db < MIN_USEFUL_SUPPRESSION_DB:
            reporter.warn(
                f"muting {stem.name} removes only about {stem.suppression_db:.1f} dB: {stem.cause}"
            )


def _build_result(
    stem_set: StemSet,
    encoded: EncodedSong,
    outputs: OutputPaths,
    is_lossless: bool,
    warnings: tuple[str, ...],
) -> EncodeResult:
    side_info = encoded.side_info
    return EncodeResult(
        output=outputs.side_info,
        mix_output=outputs.mix,
        byte_count=len(encoded.data),
        kbps=side_info.compute_kbps(len(encoded.data)),
        layers_kbps=tuple(map(side_info.compute_kbps, compute_layer_sizes(side_info)[1:])),
        explained_db=encoded.explained_db,
        stems=tuple(
            EncodedStem(stem.name, stem.sdr_db, stem.suppression_db, stem.delay, stem.is_absent)
            for stem in encoded.stems
        ),
        inventory=build_inventory(stem_set),
        is_lossless=is_lossless,
        warnings=warnings,
    )
