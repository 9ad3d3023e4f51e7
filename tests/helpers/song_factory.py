"""Writes short synthetic songs, and reads the results.csv of a sweep."""

import csv
from pathlib import Path

import numpy as np

from helpers.cli_helpers import generate_noise, save_audio

SAMPLE_RATE = 16000


def write_song(
    directory: Path, seed: int = 0, names=("bass", "voice"), has_mix: bool = True
) -> Path:
    """Write one second of white noise for each stem, at decreasing amplitudes."""
    stems = [
        generate_noise(seed * 10 + index, SAMPLE_RATE, peak=0.1 / (index + 1))
        for index in range(len(names))
    ]
    for name, stem in zip(names, stems, strict=True):
        save_audio(directory / f"{name}.wav", stem, SAMPLE_RATE)
    if has_mix:
        save_audio(directory / "mixture.wav", np.sum(stems, axis=0), SAMPLE_RATE)
    return directory


def read_results(directory: Path) -> list[dict[str, str]]:
    with open(directory / "results.csv", encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def read_untimed_results(directory: Path) -> list[dict[str, str]]:
    """Return the rows with the timing columns cleared, since these are not reproducible."""
    return [{**row, "encode_s": "", "decode_s": ""} for row in read_results(directory)]
