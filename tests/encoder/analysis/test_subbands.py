from math import gamma, log2

import numpy as np
import pytest

from isscodec.coding.model_syntax import GroupDimensions
from isscodec.coding.source_model import PAN_ANGLE_COUNT, compute_power_and_threshold
from isscodec.coding.subbands import Subband, build_tile_grid, get_subbands, synthesise_subbands
from isscodec.encoder.analysis.subbands import analyse_group, compute_tile_products
from isscodec.encoder.overrides import NO_OVERRIDES, EncoderOverrides
from isscodec.encoder.presets import LISTEN_PRESET, SourceRole, build_masking

SUBBANDS = get_subbands(8000)
MASKING = build_masking(LISTEN_PRESET, -10, 0, [0, 0])


def analyse_panned_noise(block_count, overrides=NO_OVERRIDES):
    """Source 0 has a power of 16 and is panned left; source 1 has 1 and is panned right."""
    noise = np.random.default_rng(0).standard_normal((2, 1, block_count * 2048), np.float32)
    sources = noise * np.float32([[4, 0], [0, 1]])[..., None]
    audio, dimensions = np.stack([*sources, sources.sum(0)]), GroupDimensions(2, 2, True)
    roles = [SourceRole.STEM] * 2
    return sources, analyse_group(
        audio, dimensions, roles, SUBBANDS, MASKING, 0, LISTEN_PRESET, overrides
    )


def test_compute_tile_products_constant_coefficients_give_known_products():
    grid = build_tile_grid(Subband(0, 512), np.array([1, 1]), 3)
    coefficients = np.float32([[1, 2], [3, -1]])[..., None].repeat(512, -1)
    products = compute_tile_products(coefficients, np.array([1, 0]), grid)
    expected = np.array([[9, 1], [1, 4], [-3, 2], [3 * 1 - 1 * 2, 0]])
    assert (products == expected[..., None, None]).all()


def test_analyse_group_panned_noise_gives_its_power_and_angle():
    """The power term's minimum is (E[p^(1/4)] / E[p^(-1/4)])²; a tile's p is exponential."""
    expected_log2_power = np.array([4, 0]) + 2 * log2(gamma(5 / 4) / gamma(3 / 4))
    _, analyses = analyse_panned_noise(16, EncoderOverrides(split_depths={1: [0] * 16}))
    subband, model = SUBBANDS[-1], analyses[-1].model  # most of its tiles have two bins
    assert sorted(model.source_order) == [0, 1]
    positions = np.argsort(model.source_order)
    assert (model.pan_angles[positions] / PAN_ANGLE_COUNT).tolist() == [1 / 4, 3 / 4]
    power, _ = compute_power_and_threshold(model, MASKING, subband)
    log2_power = np.log2(power[positions]).mean((1, 2))
    assert log2_power == pytest.approx(expected_log2_power, abs=0.5)  # half a quantiser step


def test_analyse_group_overrides_are_applied_and_coefficients_invert():
    split_depths = [0, 6, 6, 5, 4, 3, 2, 1]
    overrides = EncoderOverrides(source_orders={0: [], 1: [0, 1]}, split_depths={1: split_depths})
    sources, analyses = analyse_panned_noise(2, overrides)
    assert [analysis.model.source_order.tolist() for analysis in analyses] == [[], [0, 1]]
    tilings = [analysis.model.split_depths for analysis in analyses]
    assert tilings[1].tolist() == split_depths
    coefficients = [analysis.source_coefficients for analysis in analyses]
    np.testing.assert_allclose(
        synthesise_subbands(coefficients, SUBBANDS, tilings), sources, atol=1e-4
    )
