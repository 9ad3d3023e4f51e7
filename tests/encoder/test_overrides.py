import pytest

from isscodec.encoder.overrides import EncoderOverrides
from isscodec.errors import UsageError


@pytest.mark.parametrize("length", [0, -8192, 10000, 3 * 8192])
def test_get_segment_length_invalid_value_is_rejected(length):
    with pytest.raises(UsageError, match=f"segment_length={length} "):
        EncoderOverrides(segment_length=length).get_segment_length(8192, 2 * 8192)


@pytest.mark.parametrize("indices", [[0, 0], [2], [-1]])
def test_get_source_order_invalid_indices_are_rejected(indices):
    with pytest.raises(UsageError, match=r"source_orders\[1\]"):
        EncoderOverrides(source_orders={1: indices}).get_source_order(1, 2)


@pytest.mark.parametrize("depths", [[], [0], [0, 0, 0], [1, 0, 1], [-1], [7] * 256])
def test_get_split_depths_invalid_tiling_is_rejected(depths):
    with pytest.raises(UsageError, match=r"split_depths\[0\]"):
        EncoderOverrides(split_depths={0: depths}).get_split_depths(0, 2)
