import numpy as np
import pytest

from isscodec.errors import UsageError
from isscodec.remix.settings import RemixSettings, build_pan_matrix


@pytest.mark.parametrize("position", [-1, -0.3, 0, 0.5, 1])
def test_pan_matrix_centred_source_keeps_its_power(position):
    left, right = build_pan_matrix(position, 2) @ [1, 1]
    assert left**2 + right**2 == pytest.approx(2)
    assert np.sign(right - left) == np.sign(position)


def test_pan_matrix_mono_mix_raises():
    with pytest.raises(UsageError, match="mono"):
        build_pan_matrix(0.5, 1)


def test_difference_matrices_omit_unchanged_stems_and_mute_overrides_gain():
    settings = RemixSettings(mute=["a"], solo=["a", "b", "c"], gain_db={"a": 6, "b": 20, "c": 0})
    matrices = settings.build_difference_matrices(["a", "b", "c", "d"], 1)
    assert {name: matrix.item() for name, matrix in matrices.items()} == {"a": -1, "b": 9, "d": -1}
