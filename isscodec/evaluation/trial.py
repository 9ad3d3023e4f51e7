"""A trial: one method at one rate on one song, encoded to files, decoded and evaluated."""

import tempfile
import time
import traceback
from dataclasses import dataclass
from pathlib import Path

from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.discovery import SongLocation
from isscodec.audio.songs.stem_set import StemSet, open_stem_set
from isscodec.audio.writing.files import write_stems
from isscodec.audio.writing.formats import AudioFormat
from isscodec.dsp.lazy import resize_signal
from isscodec.dsp.signal import Signal
from isscodec.errors import VersionError
from isscodec.evaluation import pipelines
from isscodec.evaluation.lossy import write_lossy
from isscodec.evaluation.methods import METHODS, MethodType
from isscodec.evaluation.metrics import evaluate_stems
from isscodec.evaluation.pipelines import DecoderInputs, EncodedTrial, EncoderInputs, StemBlocks
from isscodec.evaluation.results import TrialResult
from isscodec.evaluation.settings import SweepSettings
from isscodec.model.mixing import build_unity_sum
from isscodec.runtime.source_digest import compute_source_digest


@dataclass(frozen=True)
class Trial:
    song: SongLocation
    method: str
    """A key of METHODS."""
    rate: float | None
    """In kbit/s, as requested; None for MethodType.ZERO_RATE."""
    settings: SweepSettings
    threads: int
    codec_digest: str
    """The source digest of the process that submitted the trial. A worker's must be equal."""


def _build_decoder_inputs(
    song: StemSet, mix: Signal, settings: SweepSettings, temporary_directory: Path
) -> DecoderInputs:
    if settings.copy is None:
        return DecoderInputs(mix, song.sample_rate, song.sample_rate, song.length)
    path = temporary_directory / "copy"
    write_lossy(path, mix, song.sample_rate, *settings.copy)
    lossy_copy = open_audio(path)
    return DecoderInputs(lossy_copy, lossy_copy.sample_rate, song.sample_rate, song.length)


def _compute_target_kbps(trial: Trial, stem_count: int) -> float | None:
    if trial.rate is None:
        return None
    is_per_stem = trial.settings.per_stem or METHODS[trial.method].type is MethodType.STEM_CODEC
    return trial.rate * stem_count if is_per_stem else trial.rate


def _write_estimates(blocks: StemBlocks, song: StemSet, output_directory: Path) -> dict[str, Path]:
    """Write each estimated stem as a float WAV file, so that memory does not grow with length."""
    paths = {stem.name: output_directory / f"{index}.wav" for index, stem in enumerate(song.stems)}
    formats = {
        stem.name: AudioFormat(
            "wav", song.sample_rate, stem.signal.channel_count, song.length, "float"
        )
        for stem in song.stems
    }
    write_stems(blocks, paths, formats)
    return paths


def _measure_trial(trial: Trial, temporary_directory: Path) -> TrialResult:
    song = open_stem_set([trial.song.path], mixdown_paths=trial.song.mixdown_paths)
    settings, method = trial.settings, METHODS[trial.method]
    references = {stem.name: stem.signal for stem in song.stems}
    supplied_mix = song.mix.signal if song.mix and not settings.linear_mix else None
    mix = resize_signal(supplied_mix or build_unity_sum(list(references.values())), song.length)
    target_kbps = _compute_target_kbps(trial, len(song.stems))
    encoder_inputs = EncoderInputs(
        song, supplied_mix, trial.rate or 0, target_kbps or 0, trial.threads, temporary_directory
    )
    decoder_inputs = _build_decoder_inputs(song, mix, settings, temporary_directory)

    encode_start_time = time.perf_counter()
    encoded: EncodedTrial = getattr(pipelines, method.encoder)(encoder_inputs, **method.options)
    decode_start_time = time.perf_counter()
    estimate_paths = _write_estimates(encoded.decode(decoder_inputs), song, temporary_directory)
    decode_stop_time = time.perf_counter()

    estimates = {name: open_audio(path) for name, path in estimate_paths.items()}
    metrics = evaluate_stems(references, estimates, mix, song.sample_rate, settings.perceptual)
    return TrialResult(
        song=trial.song.name,
        method=trial.method,
        rate=trial.rate,
        target_kbps=target_kbps,
        byte_count=sum(path.stat().st_size for path in encoded.paths),
        duration=song.length / song.sample_rate,
        encode_seconds=decode_start_time - encode_start_time,
        decode_seconds=decode_stop_time - decode_start_time,
        pooled_sdr_db=metrics.pooled_sdr_db,
        stems=metrics.stems,
    )


def run_trial(trial: Trial) -> TrialResult:
    """Run `trial` in a temporary directory. This is the function that workers execute."""
    if trial.codec_digest != compute_source_digest():
        raise VersionError(
            "a worker has a different version of isscodec; install the same on every machine"
        )
    # Windows cannot delete an open file. The audio files close when `_measure_trial` returns, or
    # when the traceback of its exception releases them.
    with tempfile.TemporaryDirectory(prefix="iss-sweep-") as directory:
        try:
            return _measure_trial(trial, Path(directory))
        except BaseException as error:
            traceback.clear_frames(error.__traceback__)
            raise
