import numpy as np
import pytest
import scipy.signal

from helpers.cli_helpers import generate_noise
from isscodec.coding.subbands import (
    SPLIT_DEPTH_COUNT,
    analyse_subbands,
    build_tile_grid,
    get_max_block_length,
    get_subbands,
    synthesise_subbands,
)
from isscodec.dsp.mdct import KAISER_ALPHA, imdct, mdct
from isscodec.dsp.segments import (
    SEGMENT_OVERLAP,
    fold_segment,
    split_into_segments,
    unfold_boundary,
)


def generate_tiling(rng, block_count):
    def split_block(depth):
        is_split = depth < SPLIT_DEPTH_COUNT - 1 and rng.random() < 0.6
        return split_block(depth + 1) + split_block(depth + 1) if is_split else [depth]

    return np.array([depth for _ in range(block_count) for depth in split_block(0)])


def test_mdct_inner_block_matches_direct_formula():
    length, signal = 64, generate_noise(0, 192, 1)
    window = scipy.signal.windows.kaiser_bessel_derived(2 * length, KAISER_ALPHA * np.pi)
    time, bins = np.arange(2 * length) - length / 2, np.arange(length)[:, None]
    basis = np.sqrt(2 / length) * window * np.cos(np.pi / length * (time + 0.5) * (bins + 0.5))
    expected = basis @ signal[0, length // 2 : -length // 2]
    assert mdct(signal, np.full(3, length))[0, length:-length] == pytest.approx(expected, abs=1e-6)


def test_imdct_random_tiling_reconstructs_signal():
    signal, block_lengths = (
        generate_noise(1, 1024),
        256 >> generate_tiling(np.random.default_rng(1), 4),
    )
    assert imdct(mdct(signal.copy(), block_lengths), block_lengths) == pytest.approx(
        signal, abs=1e-6
    )


@pytest.mark.parametrize("sample_rate", [8000, 22050, 44100, 96000])
def test_analyse_subbands_random_tiling_preserves_energy_and_is_invertible(sample_rate):
    rng, subbands = np.random.default_rng(sample_rate), get_subbands(sample_rate)
    signal = generate_noise(2, 2 * get_max_block_length(sample_rate))
    tilings = [generate_tiling(rng, 2) for _ in subbands]
    spectra = analyse_subbands(signal.copy(), subbands, tilings)
    assert sum(np.square(s).sum() for s in spectra) == pytest.approx(np.square(signal).sum(), 1e-4)
    assert np.abs(synthesise_subbands(spectra, subbands, tilings) - signal).max() < 1e-6


@pytest.mark.parametrize(("frequency_hz", "subband_index"), [(9000, 0), (3000, 1), (200, 2)])
def test_analyse_subbands_tone_has_energy_in_one_subband(frequency_hz, subband_index):
    tone = np.sin(2 * np.pi * frequency_hz / 44100 * np.arange(32768, dtype=np.float32))[None]
    spectra = analyse_subbands(tone, get_subbands(44100), [np.full(16, 2)] * 3)
    energies = [np.square(spectrum).sum() for spectrum in spectra]
    assert energies[subband_index] > 0.999 * sum(energies)


@pytest.mark.parametrize("band_width_shift", range(8))
def test_build_tile_grid_any_split_depth_covers_subband(band_width_shift):
    for subband in get_subbands(48000):
        edges = build_tile_grid(subband, np.zeros(1, np.int64), band_width_shift).band_edges
        assert (np.diff(edges) >= 0).all()
        assert edges[:, [0, -1]].tolist() == [
            [x >> depth for x in subband] for depth in range(SPLIT_DEPTH_COUNT)
        ]


def test_unfold_boundary_adjacent_segments_reconstructs_signal():
    signal = generate_noise(3, 4096)
    padded = np.pad(signal, ((0, 0), (SEGMENT_OVERLAP, SEGMENT_OVERLAP)))
    before, after = (
        fold_segment(padded[:, s.start : s.start + s.length + 2 * SEGMENT_OVERLAP].copy(), s)
        for s in split_into_segments(4096, 2048, 2048)
    )
    reconstructed = np.hstack(
        [before[:, :-SEGMENT_OVERLAP], unfold_boundary(before, after), after[:, SEGMENT_OVERLAP:]]
    )
    assert np.abs(reconstructed - signal).max() < 1e-6
