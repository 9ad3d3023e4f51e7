"""Evaluates guided separation on directories of songs, and prints the table in docs/separate.md.

A song is a directory of stems. Hums and labels need a stem called `vocals`, the score case needs
a `score.mid`, and the speech cases need espeak-ng and an ffmpeg with the flite filter.
"""

import tempfile
import zlib
from collections import defaultdict
from pathlib import Path

import click
import numpy as np
import separation_cases as cases
import soundfile
from scipy.optimize import linear_sum_assignment

from isscodec import InputError, ScoreGuide, separate_file
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.dsp.energy import compute_energy, compute_ratio_db
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import ArraySignal
from isscodec.dsp.stft import Stft
from isscodec.separation.banded_stft import compute_power

CASE_BUILDERS = {
    "examples": cases.build_example_case,
    "hum": cases.build_hum_case,
    "time-labels": cases.build_time_label_case,
    "region-labels": cases.build_region_label_case,
    "text": cases.build_text_case,
    "spoken-example": cases.build_spoken_example_case,
    "versions": cases.build_version_case,
}
CASE_TYPES = ["score", *CASE_BUILDERS]
VOCAL_CASE_TYPES = ("hum", "time-labels", "region-labels")
COLUMNS = ["Guide", "Songs", "Rejected", "Trivial", "Scaled", "Separated", "Oracle"]
MIN_STEM_RMS = 1e-4  # a stem below -80 dBFS is silent
MIN_RESIDUAL_ENERGY_RATIO = 1e-6  # a residual 60 dB below the mix is rounding error
ORACLE_WINDOW_LENGTH = 4096
POWER_EPSILON = 1e-20


def compute_sdr_db(reference: np.ndarray, estimate: np.ndarray) -> float:
    return compute_ratio_db(compute_energy(reference), compute_energy(reference - estimate))


def read_stems(song_directory: Path, seconds: float) -> cases.Stems:
    """Return the non-silent stems of the song's middle, in stereo unless all are mono."""
    stem_set = open_stem_set([song_directory])
    signals = {
        stem.name: ResampledSignal(stem.signal, stem_set.sample_rate, cases.SAMPLE_RATE)
        for stem in stem_set.stems
    }
    song_length = max(signal.length for signal in signals.values())
    length = min(song_length, round(seconds * cases.SAMPLE_RATE))
    start, stop = (song_length - length) // 2, (song_length + length) // 2
    channel_count = min(max(signal.channel_count for signal in signals.values()), 2)
    stems = {
        name: np.broadcast_to(signal.read(start, stop)[:2], (channel_count, length))
        for name, signal in signals.items()
    }
    return {name: stem for name, stem in stems.items() if cases.compute_rms(stem) > MIN_STEM_RMS}


def build_case(
    case_type: str, song_directory: Path, stems: cases.Stems, case_directory: Path
) -> cases.Case | None:
    """Return None if the song lacks the score or the vocal that `case_type` needs."""
    if case_type == "score":
        score_path = song_directory / "score.mid"
        if not score_path.exists():
            return None
        return cases.Case(sum(stems.values()), [ScoreGuide(score_path)], stems)
    if case_type in VOCAL_CASE_TYPES and "vocals" not in stems:
        return None
    rng = np.random.default_rng(zlib.crc32(song_directory.name.encode()))
    return CASE_BUILDERS[case_type](stems, case_directory, rng)


def measure_baselines(case: cases.Case) -> tuple[float, float, float]:
    """Return the mean SDR of the mix divided equally, the optimally scaled mix, and the oracle."""
    mix, stft = case.mix.astype(np.float32), Stft(ORACLE_WINDOW_LENGTH)
    sources = list(case.references.values())
    residual = mix - sum(sources)
    if compute_energy(residual) > MIN_RESIDUAL_ENERGY_RATIO * compute_energy(mix):
        sources.append(residual)

    def apply_oracle_masks(frames: range) -> np.ndarray:
        powers = np.stack([compute_power(stft.analyse(ArraySignal(s), frames)) for s in sources])
        masks = powers / (powers.sum(axis=0) + POWER_EPSILON)
        return masks * stft.analyse(ArraySignal(mix), frames)

    oracles = stft.synthesise(apply_oracle_masks, 0, mix.shape[1])
    sdrs_db = [
        (
            compute_sdr_db(reference, mix / len(sources)),
            compute_sdr_db(reference, mix * np.vdot(reference, mix) / compute_energy(mix)),
            compute_sdr_db(reference, oracle),
        )
        for reference, oracle in zip(case.references.values(), oracles, strict=False)
    ]
    return tuple(np.mean(sdrs_db, axis=0))


def measure_separation(case: cases.Case, directory: Path) -> float | None:
    """Return the mean SDR of `separate_file`'s stems, or None if it rejects the guide."""
    mix_path = cases.write_wav(directory / "mix.wav", case.mix)
    try:
        result = separate_file(mix_path, case.guides, output=directory / "out", force=True)
    except InputError:
        return None
    estimates = {stem.name: soundfile.read(stem.path, always_2d=True)[0].T for stem in result.stems}
    references = case.references
    if references.keys() <= estimates.keys():
        return np.mean([compute_sdr_db(references[name], estimates[name]) for name in references])
    # A score's parts need not be named as the stems are, so use the best assignment.
    sdrs_db = np.array(
        [
            [compute_sdr_db(reference, estimate) for estimate in estimates.values()]
            for reference in references.values()
        ]
    )
    return sdrs_db[linear_sum_assignment(sdrs_db, maximize=True)].mean()


@click.command(help=__doc__)
@click.argument("sets", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--only", multiple=True, type=click.Choice(CASE_TYPES), help="Run only these cases.")
@click.option("--seconds", default=45.0, show_default=True, help="How much of each song to use.")
@click.option("--keep", type=click.Path(path_type=Path), help="Keep the cases in this directory.")
def main(sets: list[Path], only: list[str], seconds: float, keep: Path | None) -> None:
    rows_by_type = defaultdict(list)
    for song_directory in sorted(path for root in sets for path in root.iterdir() if path.is_dir()):
        stems = read_stems(song_directory, seconds)
        for case_type in only or CASE_TYPES:
            with tempfile.TemporaryDirectory() as temporary_directory:
                directory = Path(keep or temporary_directory, song_directory.name, case_type)
                directory.mkdir(parents=True, exist_ok=True)
                if not (case := build_case(case_type, song_directory, stems, directory)):
                    continue
                trivial_db, scaled_db, oracle_db = measure_baselines(case)
                separated_db = measure_separation(case, directory)
            is_rejected = separated_db is None  # scored as the scaled mix
            sdrs_db = [trivial_db, scaled_db, scaled_db if is_rejected else separated_db, oracle_db]
            rows_by_type[case_type].append([is_rejected, *sdrs_db])
            sdr_text = " ".join(f"{sdr_db:.1f}" for sdr_db in sdrs_db)
            click.echo(f"{song_directory.name} {case_type}: {sdr_text}", err=True)
    click.echo(f"| {' | '.join(COLUMNS)} |\n|{' --- |' * len(COLUMNS)}")
    for case_type in CASE_TYPES:
        if case_type in rows_by_type:
            rejections, *sdr_columns = np.transpose(rows_by_type[case_type])
            means = " | ".join(f"{column.mean():.1f}" for column in sdr_columns)
            click.echo(f"| {case_type} | {len(rejections)} | {rejections.sum():.0f} | {means} |")


if __name__ == "__main__":
    main()
