"""Conformance: the vectors must decode identically in every release and on every processor."""

import hashlib
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import vectors

import isscodec
from helpers.cli_helpers import compute_snr_db, generate_noise
from isscodec.bitstream.container import parse_side_info
from isscodec.coding.model_syntax import GroupDimensions
from isscodec.coding.subbands import get_subbands
from isscodec.coding.weights import SYMBOL_MODELS, load_symbol_model
from isscodec.decoder.segment import decode_models, open_layers
from isscodec.dsp.signal import ArraySignal

ROOT = Path(__file__).parents[2]
MANIFEST = vectors.read_manifest()
SUBPROCESS_PROGRAM = """
import sys, numpy as np, isscodec, vectors
data, mix, _ = vectors.load_vector("ordinary-layers")
np.save(sys.argv[1], [*isscodec.decode(data, mix, threads=3).values()])
vectors.main()
"""


class UnreadableSignal(ArraySignal):
    def read(self, start, stop):
        raise AssertionError("the mix was read")


@pytest.mark.parametrize("name", MANIFEST)
def test_decode_vector_matches_manifest(name):
    assert vectors.check_vector(name, MANIFEST[name]) is None


def test_decode_symbols_unreadable_mix_matches_manifest():
    data, mix, _ = vectors.load_vector("ordinary-layers")
    symbol_hash = vectors.compute_symbol_hash(parse_side_info(data), UnreadableSignal(mix))
    assert symbol_hash == MANIFEST["ordinary-layers"]["symbols"]


def test_decode_noisy_mix_changes_stems_by_at_most_the_noise():
    """A range decoder that depended on the mix would lose synchronisation instead."""
    data, mix, expected_stems = vectors.load_vector("ordinary-layers")
    noise = 0.01 * generate_noise(0, mix.shape[1])
    _, stems = vectors.decode_normative(data, mix + noise)
    for stem, expected in zip(stems, expected_stems, strict=True):
        assert np.linalg.norm(stem - expected) < 2 * np.linalg.norm(noise)


def test_decode_with_post_filter_differs_slightly_from_normative_output():
    data, mix, normative_stems = vectors.load_vector("ordinary-sdr")
    stems = np.stack([*isscodec.decode(data, mix).values()])
    assert 25 < compute_snr_db(np.stack(normative_stems), stems) < 80


def test_decode_without_simd_matches_vectors(tmp_path):
    """The kernels use no AVX or fused multiply-add, and numpy only its baseline instructions."""
    extensions = np.show_config("dicts")["SIMD Extensions"].get("found", [])
    environment = {
        "NUMBA_CPU_NAME": "generic",
        "NUMBA_CPU_FEATURES": "",
        "NUMBA_CACHE_DIR": str(tmp_path),
        "NPY_DISABLE_CPU_FEATURES": " ".join(extensions) if platform.machine() == "x86_64" else "",
    }
    process = subprocess.run(
        [sys.executable, "-c", SUBPROCESS_PROGRAM, tmp_path / "stems.npy"],
        cwd=Path(vectors.__file__).parent,
        env=os.environ | environment,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, process.stdout + process.stderr
    data, mix, _ = vectors.load_vector("ordinary-layers")
    expected = [*isscodec.decode(data, mix, threads=1).values()]
    assert np.abs(np.load(tmp_path / "stems.npy") - expected).max() < 2**-15


@pytest.mark.parametrize("number", SYMBOL_MODELS)
def test_specification_gives_digest_of_symbol_model(number):
    data = (ROOT / f"isscodec/coding/symbols-{number}.npz").read_bytes()
    assert hashlib.sha256(data).hexdigest() in (ROOT / "docs/format-segments.md").read_text("utf-8")


def test_specification_worked_example_matches_tiny_vector():
    page = (ROOT / "docs/format.md").read_text("utf-8")
    section = page.split("## A tiny file")[1].split("\n## ")[0]
    data, _, _ = vectors.load_vector("unusual-tiny")
    assert bytes.fromhex("".join(re.findall(r"^\| `([0-9a-f ]+)` \|", section, re.M))) == data
    payload, symbol_model = parse_side_info(data).payload, load_symbol_model(1)
    groups, subbands = [GroupDimensions(2, 1, True)], get_subbands(8000)
    (model,) = decode_models(payload.models[0], groups, symbol_model, subbands, 2048)
    (layer,) = open_layers([payload.layers[0][0]], symbol_model)
    lower_subband = model.subbands[1]
    expected_values = {
        "source order": lower_subband.source_order.tolist(),
        "split depths": lower_subband.split_depths.tolist(),
        "log-power offset": lower_subband.log_power_offset,
        "activations": lower_subband.activations.reshape(2, -1).tolist(),
        "offsets": model.masking.offsets.tolist(),
        "step index": layer.step_index,
        "symbol hash": MANIFEST["unusual-tiny"]["symbols"],
    }
    for name, value in expected_values.items():
        assert f"{name} `{value}`" in " ".join(section.split())
