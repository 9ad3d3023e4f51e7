import numpy as np
import pytest

from isscodec.coding.subbands import Subband
from isscodec.encoder.analysis.tiling import MAX_SPLIT_DEPTH, choose_tiling
from isscodec.encoder.presets import LISTEN_PRESET, SDR_PRESET, build_masking

SUBBAND, LENGTH = Subband(512, 2048), 8 * 2048


def choose_split_depths(samples, preset):
    masking = build_masking(preset, -10, np.log2(np.mean(samples**2)), [0])
    signals = np.float32(samples)[None, None]
    return choose_tiling(signals, SUBBAND, masking, np.arange(1), False, preset)


@pytest.mark.parametrize("preset", [SDR_PRESET, LISTEN_PRESET])
def test_choose_tiling_stationary_tone_gets_longest_blocks(preset):
    tone = np.sin(2 * np.arange(LENGTH)) * np.hanning(LENGTH)  # an abrupt end would be a transient
    split_depths = choose_split_depths(tone, preset)
    sample_depths = np.repeat(split_depths, SUBBAND.stop_bin >> split_depths)
    assert not sample_depths[SUBBAND.stop_bin : -SUBBAND.stop_bin].any()  # apart from the fades


@pytest.mark.parametrize("preset", [SDR_PRESET, LISTEN_PRESET])
def test_choose_tiling_impulse_gets_shortest_block(preset):
    impulse_index = 9250
    split_depths = choose_split_depths(np.arange(LENGTH) == impulse_index, preset)
    block_stops = np.cumsum(SUBBAND.stop_bin >> split_depths)
    assert block_stops[-1] == LENGTH
    assert split_depths[np.searchsorted(block_stops, impulse_index)] == MAX_SPLIT_DEPTH
    assert split_depths[0] == split_depths[-1] == 0
