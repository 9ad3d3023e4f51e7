import sys
from xml.etree import ElementTree

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import generate_noise, run_command, run_expecting_error
from isscodec.bitstream.container import parse_side_info
from isscodec.cli.info import main
from isscodec.plotting.file_plot import (
    BAND_COUNT,
    MIN_FREQUENCY_HZ,
    compute_model_spectrograms,
    compute_segment_bitrates,
)

SAMPLE_RATE = 16000


@pytest.fixture(scope="module")
def side_info_bytes():
    time = np.arange(2 * SAMPLE_RATE) / SAMPLE_RATE
    early, late = (0.3 * np.sin(2 * np.pi * frequency_hz * time) for frequency_hz in (200, 3000))
    noise = generate_noise(0, len(time), peak=0.03)  # so that both stems are always active
    stems = {
        "$early^$ <b>": early * (time < 1) + noise[0],
        "晩\x1b": late * (time >= 1) + noise[1],
    }
    return isscodec.encode(stems, SAMPLE_RATE, rate=(8, 16))


def test_model_spectrograms_tones_peak_at_their_time_and_frequency(side_info_bytes):
    images = compute_model_spectrograms(parse_side_info(side_info_bytes)).values()
    band_frequencies_hz = np.geomspace(MIN_FREQUENCY_HZ, SAMPLE_RATE / 2, BAND_COUNT)
    for image, frequency_hz, half_index in zip(images, (200, 3000), (0, 1), strict=True):
        peak_band = image.sum(1).argmax()
        assert band_frequencies_hz[peak_band] == pytest.approx(frequency_hz, rel=0.15)
        assert image[peak_band].reshape(2, -1)[half_index].sum() > 0.8 * image[peak_band].sum()


def test_segment_bitrates_two_layers_match_payload_sizes(side_info_bytes):
    side_info = parse_side_info(side_info_bytes)
    bitrates = compute_segment_bitrates(side_info)
    assert list(bitrates) == ["model", "layer 1", "layer 2"]
    assert bitrates["layer 2"].mean() == pytest.approx(
        side_info.compute_kbps(len(side_info.payload.layers[1][0]))
    )


def test_info_plot_svg_or_png_is_written_and_other_suffix_is_rejected(
    side_info_bytes, tmp_path, monkeypatch
):
    side_info_path, svg, png = (tmp_path / name for name in ("x.iss", "x.svg", "x.PNG"))
    side_info_path.write_bytes(side_info_bytes)
    run_command(main, side_info_path, "--plot", svg)
    assert {"$early^$ <b>", "晩\\x1b"} <= set(ElementTree.parse(svg).getroot().itertext())
    png.touch()
    assert "exists" in run_expecting_error(main, side_info_path, "--plot", png, exit_code=7)
    run_command(main, side_info_path, "--plot", png, "-f")
    assert png.read_bytes().startswith(b"\x89PNG")
    assert ".png or .svg" in run_expecting_error(
        main, side_info_path, "--plot", tmp_path / "x.bmp", exit_code=2
    )
    monkeypatch.setitem(sys.modules, "matplotlib", None)
    assert "isscodec[plot]" in run_expecting_error(
        main, side_info_path, "--plot", png, "-f", exit_code=2
    )
