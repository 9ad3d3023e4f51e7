import numpy as np
import pytest

from isscodec.bitstream.side_info import MAX_SEGMENT_SAMPLES
from isscodec.dsp.signal import ArraySignal
from isscodec.encoder.groups import choose_segment_length
from isscodec.encoder.presets import SourceRole
from isscodec.encoder.segment import EncoderGroup


@pytest.mark.parametrize(
    ("source_count", "group_count", "sample_rate"),
    [(65, 1, 192_000), (48, 3, 96_000), (65, 4, 48_000)],
)
def test_choose_segment_length_many_channels_stays_within_format_limit(
    source_count, group_count, sample_rate
):
    stereo = ArraySignal(np.zeros((2, 0), np.float32))
    groups = [
        EncoderGroup(
            [stereo] * source_count, stereo, [0] * source_count, [SourceRole.STEM] * source_count
        )
    ] * group_count
    length = choose_segment_length(groups, 240 * sample_rate, sample_rate)
    assert length * source_count * 2 * group_count <= MAX_SEGMENT_SAMPLES


@pytest.mark.parametrize(
    ("block_count", "expected_blocks"), [(1, 1), (112, 112), (113, 57), (640, 64)]
)
def test_choose_segment_length_ordinary_song_gives_equal_segments(block_count, expected_blocks):
    stereo = ArraySignal(np.zeros((2, 0), np.float32))
    group = EncoderGroup([stereo] * 4, stereo, [0] * 4, [SourceRole.STEM] * 4)
    assert choose_segment_length([group], block_count * 8192 - 1, 44100) == expected_blocks * 8192
