from dataclasses import replace

import pytest

from helpers.side_info_factory import create_side_info
from isscodec.bitstream.container import keep_layers, pack_side_info
from isscodec.encoder.rate_control.budget import (
    compute_max_file_bytes,
    compute_min_file_bytes,
    compute_payload_budgets,
)


def test_compute_max_file_bytes_fractional_size_is_rounded_down():
    side_info = create_side_info(length=2 * 44100)
    assert compute_max_file_bytes(side_info, 64) == 16000
    assert compute_max_file_bytes(side_info, 0.999) == 249


@pytest.mark.parametrize("max_file_bytes", [[600, 5000], [70000, 70001]])
def test_compute_payload_budgets_full_layers_just_fit_each_file_size(max_file_bytes):
    side_info = create_side_info(segment_count=1)
    base_budget, top_budget = compute_payload_budgets(side_info, max_file_bytes)
    assert base_budget <= top_budget
    layers = (bytes(base_budget - 200),), (bytes(top_budget - base_budget),)
    payload = replace(side_info.payload, models=(bytes(200),), layers=layers)
    for layer_count, max_bytes in enumerate(max_file_bytes, 1):
        data = pack_side_info(keep_layers(replace(side_info, payload=payload), layer_count))
        assert max_bytes - 16 <= len(data) <= max_bytes


@pytest.mark.parametrize("payload_bytes", [1, 100, 16300, 10**6])
def test_compute_min_file_bytes_is_inverse_of_budget(payload_bytes):
    side_info = create_side_info()
    file_bytes = compute_min_file_bytes(side_info, payload_bytes, 1)
    assert compute_payload_budgets(side_info, [file_bytes]) == [payload_bytes]
    assert compute_payload_budgets(side_info, [file_bytes - 1])[0] < payload_bytes
