import pickle
from pathlib import Path

import numpy as np
import pytest

import isscodec
from helpers.side_info_factory import create_side_info
from isscodec.arguments import (
    parse_bits,
    parse_numbers,
    parse_path,
    parse_paths,
    parse_sample_range,
)
from isscodec.bitstream.container import pack_side_info

AUDIO = np.zeros((2, 100), np.float32)
INVALID_AUDIO = ["song.wav", Path("song.wav"), b"RIFF", 0.5, {"a": AUDIO}, [[0.0], []], (AUDIO, 8)]
INVALID_NUMBERS = ["16", b"16", True, 1j, {}, [[16]], object(), 10**400, float("nan")]
INVALID_STRINGS = [None, 1, b"sdr", ["wiener"], np.array(["wiener", "sdr"])]
COMMON_CASES = {
    "mix": INVALID_AUDIO,
    "sample_rate": [*INVALID_NUMBERS, 44100.5, [44100]],
    "mode": INVALID_STRINGS,
    "threads": [*INVALID_NUMBERS, 1.5, 0],
}
ENCODE_CASES = {
    **COMMON_CASES,
    "stems": [
        *(None, "song", [AUDIO, AUDIO], AUDIO, {0: AUDIO, 1: AUDIO}, {"\ud800": AUDIO, "b": AUDIO}),
        *({"a": AUDIO, "b": audio} for audio in [None, *INVALID_AUDIO]),
    ],
    "rate": [*INVALID_NUMBERS, [16, None], []],
    "quality": [*INVALID_NUMBERS, -0.1, 10.1, [5, None], [], np.linspace(0, 10, 17)],
    "tune": INVALID_STRINGS,
    "voices": [None, "a", [0], ["c"]],
    "as_mixed": ["no", None, AUDIO],
    "min_suppression_db": INVALID_NUMBERS,
    "favour": ["a", 3, [("a", 3)], {0: 3}, {"a": "3"}, {"a": None}],
}
DECODE_CASES = {
    **COMMON_CASES,
    "side": [None, "song.iss", Path("song.iss"), 100, AUDIO],
    "sample_rate": [*COMMON_CASES["sample_rate"], 44, 10**12],
    "rate": ["16", True, [16, 32], float("nan")],
    "as_mixed": ["no", None, AUDIO],
}


@pytest.mark.parametrize("parameter", ENCODE_CASES)
def test_encode_invalid_argument_raises_usage_error(parameter):
    valid_arguments = {"stems": {"a": AUDIO, "b": AUDIO}, "sample_rate": 44100}
    for value in ENCODE_CASES[parameter]:
        with pytest.raises(isscodec.UsageError):
            isscodec.encode(**{**valid_arguments, parameter: value})


@pytest.mark.parametrize("parameter", DECODE_CASES)
def test_decode_invalid_argument_raises_usage_error(parameter):
    valid_arguments = {"side": pack_side_info(create_side_info()), "mix": AUDIO}
    for value in DECODE_CASES[parameter]:
        with pytest.raises(isscodec.UsageError):
            isscodec.decode(**{**valid_arguments, parameter: value})


@pytest.mark.parametrize("value", [16, np.float32(16), np.array(16), np.array([16]), range(16, 17)])
def test_parse_numbers_numeric_types_are_accepted(value):
    assert parse_numbers("rate", value) == (16.0,)


@pytest.mark.parametrize(
    "value", [None, "", b"song.wav", 3, "a\0b", "\ud800", ["song.wav"]], ids=ascii
)
def test_parse_path_invalid_value_names_parameter(value):
    with pytest.raises(isscodec.UsageError) as error:
        parse_path("output", value)
    assert error.value.parameter == "output"


def test_parse_paths_accepts_one_path_or_an_iterable():
    assert parse_paths("stems", "song") == parse_paths("stems", Path("song")) == (Path("song"),)
    assert parse_paths("stems", iter(["a", "/dev/stdin"])) == (Path("a"), Path("-"))


def test_parse_bits_accepts_integers_and_strings():
    values = [16, "24", np.int64(24), "float", None]
    assert list(map(parse_bits, values)) == ["16", "24", "24", "float", None]
    for value in (32, True, 16.0, "FLOAT"):
        with pytest.raises(isscodec.UsageError, match="`bits`"):
            parse_bits(value)


@pytest.mark.parametrize(
    ("start", "duration", "expected"),
    [(0, None, (0, 1000)), (2.5, 1, (250, 350)), (9, 1e300, (900, 1000))],
)
def test_parse_sample_range_is_clipped_to_song(start, duration, expected):
    assert parse_sample_range(start, duration, 1000, 100) == expected


@pytest.mark.parametrize(
    ("start", "duration", "parameter"),
    [(-1, None, "start"), (10, None, "start"), (0, 0.001, "duration"), (0, np.nan, "duration")],
)
def test_parse_sample_range_invalid_time_names_parameter(start, duration, parameter):
    with pytest.raises(isscodec.UsageError) as error:
        parse_sample_range(start, duration, 1000, 100)
    assert error.value.parameter == parameter


def test_error_pickling_keeps_message_and_parameter():
    error = pickle.loads(pickle.dumps(isscodec.UsageError("too low", parameter="rate")))
    assert (type(error), str(error), error.parameter) == (isscodec.UsageError, "too low", "rate")
