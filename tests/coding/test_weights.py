import tempfile
from itertools import pairwise
from pathlib import Path

import click
import numpy as np
import pytest

from isscodec.coding import context, index_coder, post_filter, weights
from isscodec.errors import IssError, VersionError
from tools.training.outputs import SYMBOL_MODEL_FILE, prepare_output_directory, save_weights

PACKAGE_DIRECTORY = Path(weights.__file__).parent
SPECS = [*weights.SYMBOL_MODELS.values(), weights.POST_FILTER]


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.file_name)
def test_registry_layer_widths_match_weight_files(spec):
    arrays = weights.load_arrays(spec)
    shapes = [arrays[key].shape for key in sorted(arrays) if key.startswith("weights")]
    assert shapes == list(pairwise(spec.layer_widths))


def test_registry_layer_widths_match_kernel_buffers():
    for spec in weights.SYMBOL_MODELS.values():
        assert spec.layer_widths[0] == 2 * context.PACKED_INPUT_COUNT
        assert spec.layer_widths[-1] == index_coder.OUTPUT_COUNT
    assert weights.POST_FILTER.layer_widths[0] == 2 * post_filter.PACKED_INPUT_COUNT
    assert weights.POST_FILTER.layer_widths[-1] == post_filter.OUTPUT_COUNT


@pytest.mark.parametrize("number", [0, max(weights.SYMBOL_MODELS) + 1])
def test_load_symbol_model_unregistered_number_raises(number):
    with pytest.raises(VersionError, match=f"symbol model {number}"):
        weights.load_symbol_model(number)


@pytest.mark.parametrize("spec", SPECS, ids=lambda spec: spec.file_name)
@pytest.mark.parametrize("modification", ["missing", "truncated", "retrained"])
def test_load_arrays_modified_file_raises(spec, modification, tmp_path, monkeypatch):
    arrays, path = weights.load_arrays(spec), tmp_path / spec.file_name
    if modification == "truncated":
        path.write_bytes((PACKAGE_DIRECTORY / path.name).read_bytes()[:-1])
    elif modification == "retrained":
        np.savez_compressed(path, **{key: array + 1 for key, array in arrays.items()})
    monkeypatch.setattr(weights, "files", lambda package: tmp_path)
    with pytest.raises(IssError, match=f"{spec.file_name} .* reinstall"):
        weights.load_arrays(spec)


def test_prepare_output_directory_released_weights_raises():
    assert not (PACKAGE_DIRECTORY / SYMBOL_MODEL_FILE).exists()
    with pytest.raises(click.UsageError, match="never replaced"):
        prepare_output_directory(PACKAGE_DIRECTORY)


def test_prepare_output_directory_missing_is_created_and_invalid_raises(tmp_path):
    prepare_output_directory(tmp_path / "a" / "b")
    assert list((tmp_path / "a" / "b").iterdir()) == []
    (tmp_path / "file").touch()
    with pytest.raises(click.UsageError, match="cannot write"):
        prepare_output_directory(tmp_path / "file" / "b")


def test_save_weights_existing_file_keeps_both_results(tmp_path, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    paths = [save_weights(tmp_path / "w.npz", {"a": np.array(value)}) for value in range(2)]
    assert paths[0] == tmp_path / "w.npz"
    for value, path in enumerate(paths):
        with np.load(path) as arrays:
            assert arrays["a"] == value
