from dataclasses import replace

import numpy as np
import pytest
from mutagen.flac import FLAC

import isscodec
from helpers.cli_helpers import generate_noise, save_audio
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.bitstream.side_info import SUPPRESSION_CHUNK
from isscodec.bitstream.suppression import StemSuppression, SuppressionReport, pack_suppression

SAMPLE_RATE = 16000


def write_encoded_song(path, stems):
    mix = sum(stems.values())
    save_audio(path, mix, SAMPLE_RATE, "PCM_24", "FLAC")
    side_info_bytes = isscodec.encode(stems, SAMPLE_RATE, mix=mix, rate=[24, 96], tune="sdr")
    path.with_suffix(".iss").write_bytes(side_info_bytes)
    return side_info_bytes


@pytest.fixture(scope="session")
def library(tmp_path_factory):
    """Three songs at 16 kHz, in the order in which the player lists them.

    a-noise has 0.75 s of bass, drums and vocals. b-tones has 2 s of two low sines, in which a click
    is measurable. c-limited has markup in its tags and names, and stems with low suppression.
    """
    directory = tmp_path_factory.mktemp("library")
    names = ("bass", "drums", "vocals")
    stems = {name: generate_noise(seed, 12000) for seed, name in enumerate(names)}
    side_info = parse_side_info(write_encoded_song(directory / "a-noise.flac", stems))

    phases = 2 * np.pi * np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    tones = {
        name: np.tile(np.round(8192 * np.sin(frequency * phases)) / 2**15, (2, 1))
        for name, frequency in (("bass", 53), ("vocals", 131))
    }
    write_encoded_song(directory / "b-tones.flac", tones)

    path = directory / "nested" / "c-limited <i>.flac"
    save_audio(path, sum(stems.values()), SAMPLE_RATE, "PCM_24", "FLAC")
    tags = FLAC(path)
    tags.update(title="<img src=x onerror=alert(1)>", artist="<b>Tom & Zoë</b>")
    tags.save()
    estimates = (StemSuppression(20), StemSuppression(4), StemSuppression(2.5, 0, True))
    report = pack_suppression(SuppressionReport(estimates, 2, False))
    limited = replace(
        side_info,
        stems=(replace(side_info.stems[0], name="<u>bass"), *side_info.stems[1:]),
        extensions={**side_info.extensions, SUPPRESSION_CHUNK: report},
    )
    path.with_suffix(".iss").write_bytes(pack_side_info(limited))
    save_audio(directory / "no-side-info.wav", stems["bass"], SAMPLE_RATE)
    return directory


@pytest.fixture(scope="module")
def server(library):
    with isscodec.serve_player(library) as server:
        yield server
