import contextlib
import zlib
from dataclasses import replace

import numpy as np
import pytest

from helpers.cli_helpers import generate_noise
from helpers.side_info_factory import create_side_info
from isscodec.bitstream.mixing import parse_mixing, store_mixing
from isscodec.bitstream.side_info import STUDIO_CHUNK, StemInfo
from isscodec.bitstream.words import MAX_WORDS
from isscodec.dsp.signal import ArraySignal
from isscodec.errors import DamagedError
from isscodec.model.studio import get_knots

SIDE_INFO = create_side_info(length=40, sample_rate=1000, stems=(StemInfo("voice", 1, "16"),))
WORDS = [
    *[1],  # residual
    *[1, -1, 1021],  # unobserved flag, delay
    *[-2, 4, -3],  # matrix
    *[-1, 2, 0],  # unmixing
    *[512, 5, 2, -4, 0],  # fader
    *[2, 512, 512, 0, -256, 512, -256, 0, 0],  # equalisers
    *[0],  # master gain
]


def deflate_values(words):
    folded = [2 * word if word >= 0 else -2 * word - 1 for word in words]
    return zlib.compress(bytes([n % 256 for n in folded] + [n // 256 for n in folded]), wbits=-15)


def parse_body(data):
    return parse_mixing(replace(SIDE_INFO, mixing=data))


def test_parse_mixing_documented_fields():
    mixing = parse_body(deflate_values(WORDS))
    (voice,) = mixing.stems
    assert mixing.has_residual_source and voice.has_unobserved_component and voice.delay == -3
    assert voice.matrix.tolist() == [[1], [-0.75]]
    assert voice.unmixing.tolist() == [[1, 0]]
    assert (voice.fader.hop, voice.fader.compute_knots().tolist()) == (32, [2, 0.5, 0.5])
    assert mixing.bus.forward.knots.tolist() == [1, 2 - 0.5j]
    assert mixing.bus.inverse.knots.tolist() == [1, 0.5]
    assert mixing.bus.gain is None


def test_parse_mixing_empty_chunk_gives_unity_sum():
    (voice,) = parse_body(b"").stems
    assert (voice.matrix.tolist(), voice.unmixing.tolist()) == ([[1], [1]], [[0.5, 0.5]])


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"\xff\xff", "does not inflate"),
        (deflate_values(WORDS)[:-1], "invalid size"),
        (deflate_values(WORDS) + b"\0", "invalid size"),
        (zlib.compress(bytes(2 * MAX_WORDS + 2), wbits=-15), "invalid size"),
        (deflate_values([]), "truncated"),
        (deflate_values(WORDS[:-1]), "truncated"),
        (deflate_values([*WORDS, 0]), "after its end"),
        (deflate_values([*WORDS[:2], 1024, *WORDS[3:]]), "delay_high=1024"),
        (deflate_values([*WORDS[:12], 21, *WORDS[13:]]), "gain_index"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_parse_mixing_corrupt_body_is_rejected(data, cause):
    with pytest.raises(DamagedError, match=cause):
        parse_body(data)


def test_parse_mixing_random_values_are_rejected_or_give_finite_audio():
    rng, mix, accepted_count = np.random.default_rng(0), ArraySignal(generate_noise(0, 40)), 0
    for _ in range(1500):
        words = np.array(WORDS)
        words[rng.integers(len(words), size=2)] = rng.integers(-(2**15), 2**15) >> rng.integers(16)
        with contextlib.suppress(DamagedError):
            mixing = parse_body(deflate_values(words.tolist()))
            stem = mixing.restore_stem(0, mixing.bus.invert(mix))
            assert np.isfinite(stem.read(0, 40)).all()
            accepted_count += 1
    assert 100 < accepted_count < 1400


# One mono stem in a stereo mix at 1 kHz, where a return has 256 blocks of 8 bins.
STUDIO_MIXING_WORDS = [0, *[0, 0, 0], *[0, 1, 1], *[-1, 1, 1], 0, 0, 0]
STUDIO_WORDS = [
    *[-1, 4095, 4093],  # delay
    *[2, 8, *[0] * 63, -4, *[0] * 63],  # the stem's response
    *[0, 0],  # the common and side responses
    *[512, 5, 2, -4, 0, *[0] * 5],  # shelves
    *[1, -256, 1024, *[64] * 16],  # declipper
    *[1, 512],  # one return, and its send
    *[4, *[0] * 7, *[0] * 8],  # step indices
    *[2, -2, *[0] * 6, *[0] * 24],  # block counts
    *[3, -1],  # coefficients
]


def parse_studio_words(words, mixing_words=STUDIO_MIXING_WORDS):
    chunks = {STUDIO_CHUNK: deflate_values(words)}
    return parse_mixing(replace(SIDE_INFO, mixing=deflate_values(mixing_words), extensions=chunks))


@pytest.mark.parametrize("is_repacked", [False, True])
def test_parse_studio_documented_fields(is_repacked):
    mixing = parse_studio_words(STUDIO_WORDS)
    if is_repacked:
        mixing = parse_mixing(store_mixing(SIDE_INFO, mixing))
    studio = mixing.studio
    assert studio.delays == (-3,)
    assert get_knots(studio.responses[0]).tolist() == [2 - 1j] * 64
    assert studio.responses[1:] == (None, None)
    assert studio.shelves[0].compute_knots().tolist() == [2, 0.5, 0.5]
    assert mixing.bus.declipper.peak == 0.5
    assert mixing.bus.declipper.gains == pytest.approx(np.linspace(1, 2, 17))
    (effect,) = studio.returns
    assert effect.sends.tolist() == [0.5]
    assert effect.indices[0, 0, 0, :3].tolist() == [3, -1, 0]
    # The transform is orthonormal, so the taps have the energy of the coefficients.
    assert np.square(effect.compute_taps()).sum() == pytest.approx(10 / 16)


def test_parse_studio_without_or_against_the_mixing_chunk_is_rejected():
    with pytest.raises(DamagedError, match="no mixing chunk"):
        parse_mixing(replace(SIDE_INFO, extensions={STUDIO_CHUNK: deflate_values(STUDIO_WORDS)}))
    with pytest.raises(DamagedError, match="delay=7"):
        parse_studio_words(STUDIO_WORDS, [0, 0, 0, 7, *STUDIO_MIXING_WORDS[4:]])


def test_parse_studio_random_words_are_rejected_or_give_finite_audio():
    rng, mix, accepted_count = np.random.default_rng(0), ArraySignal(generate_noise(0, 40)), 0
    for _ in range(300):
        words = np.array(STUDIO_WORDS)
        words[rng.integers(len(words), size=2)] = rng.integers(-(2**15), 2**15) >> rng.integers(16)
        with contextlib.suppress(DamagedError):
            mixing = parse_studio_words(words.tolist())
            assert np.isfinite(mixing.restore_stem(0, mixing.bus.invert(mix)).read(0, 40)).all()
            accepted_count += 1
    assert 30 < accepted_count < 280
