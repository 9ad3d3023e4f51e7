"""Count false rejections of lossy copies and false acceptances of other versions of a mix.

Each of SETS is a directory of songs, and a song is a directory of stems with a `mixture` file. The
counts in docs/format-verification.md come from this script. It needs ffmpeg.
"""

import subprocess
import tempfile
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice
from pathlib import Path

import click
import numpy as np
import soundfile
from scipy.signal import butter, lfilter

from isscodec.audio.reading.reader import open_audio
from isscodec.bitstream.side_info import (
    SEGMENT_UNIT,
    VERIFICATION_CHUNK,
    Payload,
    SideInfo,
    StemInfo,
)
from isscodec.dsp.signal import ArraySignal, Signal
from isscodec.encoder.rate_control.budget import compute_max_file_bytes
from isscodec.errors import WrongMixError
from isscodec.fingerprint.alignment import align_mix
from isscodec.fingerprint.extraction import compute_fingerprint
from isscodec.fingerprint.probe_selection import add_verification

SAMPLE_RATE = 44100
WORD_LENGTH = round(0.3 * SAMPLE_RATE)
LOSSY_COPIES = {
    "96k.mp3": "-b:a 96k",
    "96k.m4a": "-b:a 96k -aac_coder fast",
    "96k.opus": "-b:a 96k",
    "96k.ogg": "-b:a 96k",
    "128k-48kHz.aac": "-b:a 128k -ar 48000 -af volume=-6dB",
    "128k-32kHz.mp3": "-b:a 128k -ar 32000 -af volume=-3dB -write_xing 0",
}
LOW_RATE_COPY_COUNT = sum(name.startswith("96k") for name in LOSSY_COPIES)
Stems = dict[str, np.ndarray]


def read_song(directory: Path, seconds: float) -> tuple[np.ndarray, Stems]:
    """Return the middle `seconds` of the mix, and of the stems that are not silent there."""
    files = {path.stem: open_audio(path) for path in sorted(directory.glob("*.*"))}
    start = max(files["mixture"].length - round(seconds * SAMPLE_RATE), 0) // 2
    stop = files["mixture"].length - start
    stems = {
        name: np.broadcast_to(file.read(start, stop), (2, stop - start))
        for name, file in files.items()
    }
    mix = stems.pop("mixture")
    return mix, {name: stem for name, stem in stems.items() if stem.std() > 0.01 * mix.std()}


def build_side_info(mix: np.ndarray, stems: Stems, kbps_per_stem: float) -> SideInfo:
    """Return side_info information with no payload, which verification does not read."""
    signal, stem_infos = ArraySignal(mix), tuple(StemInfo(name, 2, "float") for name in stems)
    payload = Payload(0, SEGMENT_UNIT, (), ())
    side_info = SideInfo(
        SAMPLE_RATE, signal.length, 2, stem_infos, "posterior", "sdr", b"", b"", payload
    )
    side_info = replace(side_info, fingerprint=compute_fingerprint(signal, SAMPLE_RATE, 1))
    images = [ArraySignal(stem) for stem in stems.values()]
    return add_verification(
        side_info, images, signal, compute_max_file_bytes(side_info, kbps_per_stem * len(stems)), 1
    )


def transcode_mix(mix: np.ndarray, name: str) -> tuple[Signal, int]:
    with tempfile.TemporaryDirectory() as directory:
        soundfile.write(Path(directory, "mix.wav"), mix.T, SAMPLE_RATE, "FLOAT")
        command = ["ffmpeg", "-v", "error", "-i", "mix.wav", *LOSSY_COPIES[name].split(), name]
        subprocess.run(command, cwd=directory, check=True, stdin=subprocess.DEVNULL)
        audio = open_audio(Path(directory, name))
        return ArraySignal(audio.read(0, audio.length)), audio.sample_rate


def generate_processed_mixes(mix: np.ndarray) -> Iterator[tuple[str, np.ndarray]]:
    mid = mix.mean(0)
    yield "width x1.5 or x0.6", mid + 1.5 * (mix - mid)
    yield "width x1.5 or x0.6", mid + 0.6 * (mix - mid)
    yield "balance 1.5 dB", mix * [[1], [0.84]]
    yield "high-pass at 30 Hz", lfilter(*butter(2, 30, "high", fs=SAMPLE_RATE), mix)
    yield "all-pass at 300 Hz", lfilter([-0.958, 1], [1, -0.958], mix)
    yield "treble +3 dB", mix + 0.41 * lfilter(*butter(1, 3000, "high", fs=SAMPLE_RATE), mix)


def generate_remixes(mix: np.ndarray, stems: Stems) -> Iterator[tuple[str, np.ndarray]]:
    for stem in stems.values():
        yield "a stem missing", mix - stem
        yield "a stem at -3 dB", mix - 0.29 * stem
    if (voice := stems.get("vocals")) is None:
        return
    starts = np.arange(0, mix.shape[1] - WORD_LENGTH, WORD_LENGTH // 3)
    levels = np.array([voice[:, start : start + WORD_LENGTH].std() for start in starts])
    rng = np.random.default_rng(0)
    tone = voice.std() * np.sin(2 * np.pi * 1000 / SAMPLE_RATE * np.arange(WORD_LENGTH))
    for edit in (np.zeros_like, np.fliplr, lambda word: tone):
        start = rng.choice(starts[levels > voice.std() / 2])
        edited, span = mix.copy(), np.s_[:, start : start + WORD_LENGTH]
        edited[span] += edit(voice[span]) - voice[span]
        yield "a word edited", edited
        yield "a word edited, MP3", edited


def generate_cases(mix: np.ndarray, stems: Stems) -> Iterator[tuple[str, bool, Signal, int]]:
    """Yield each case's name, whether it must be accepted, its audio and its sample rate."""
    for name in LOSSY_COPIES:
        yield name, True, *transcode_mix(mix, name)
    versions = [*generate_processed_mixes(mix)]
    if (mix - sum(stems.values())).std() < 0.05 * mix.std():  # subtracting a stem removes it
        versions += generate_remixes(mix, stems)
    for name, samples in versions:
        if name.endswith("MP3"):
            yield name, False, *transcode_mix(samples, "96k.mp3")
        else:
            yield name, False, ArraySignal(samples), SAMPLE_RATE


@click.command(help=__doc__)
@click.argument("sets", nargs=-1, required=True, type=click.Path(exists=True, path_type=Path))
@click.option("--seconds", default=20.0, show_default=True, help="How much of each song to use.")
@click.option("--rate", "rates", multiple=True, default=[1.0, 4.0, 16.0], help="kbit/s a stem.")
@click.option("--lossy-only", is_flag=True, help="Run only the 96 kbit/s copies.")
@click.option("--verbose", is_flag=True, help="Print every result, and not only the errors.")
def main(
    sets: list[Path], seconds: float, rates: list[float], lossy_only: bool, verbose: bool
) -> None:
    case_counts, error_counts = Counter(), Counter()
    for song in sorted(path for directory in sets for path in directory.iterdir() if path.is_dir()):
        mix, stems = read_song(song, seconds)
        side_infos = {rate: build_side_info(mix, stems, rate) for rate in rates}
        sizes = [len(side_info.extensions[VERIFICATION_CHUNK]) for side_info in side_infos.values()]
        click.echo(f"{song}: {len(stems)} stems, chunks of {sizes} bytes", err=True)
        cases = islice(generate_cases(mix, stems), LOW_RATE_COPY_COUNT if lossy_only else None)
        for name, must_accept, signal, sample_rate in cases:
            row = f"{name} ({'rejected' if must_accept else 'accepted'})"
            case_counts[row] += 1
            for rate, side_info in side_infos.items():
                try:
                    align_mix(side_info, signal, sample_rate)
                    result = "accepted"
                except WrongMixError as error:
                    result = str(error).partition(": ")[2]
                is_error = (result == "accepted") != must_accept
                error_counts[row, rate] += is_error
                if verbose or is_error:
                    click.echo(f"  {name} at {rate:g}: {result}", err=True)
    click.echo(f"| Input (error) | Cases | {' | '.join(f'{rate:g} kbit/s' for rate in rates)} |")
    click.echo(f"|{' --- |' * (len(rates) + 2)}")
    for row, count in case_counts.items():
        errors = " | ".join(str(error_counts[row, rate]) for rate in rates)
        click.echo(f"| {row} | {count} | {errors} |")


if __name__ == "__main__":
    main()
