"""`inspect_file`, `verify_file` and the container operations."""

import pytest

import isscodec
from helpers.cli_helpers import FIXTURE_SONG, generate_noise, load_audio, save_audio
from helpers.side_info_factory import create_side_info, create_side_info_for_mix
from isscodec.bitstream.container import pack_side_info
from isscodec.bitstream.side_info import SUPPRESSION_CHUNK
from isscodec.bitstream.suppression import StemSuppression, SuppressionReport, pack_suppression

SUPPRESSIONS_DB = [12.5, -3.0, float("inf"), None]


@pytest.fixture
def side_info_path(tmp_path):
    """Return a file of 3 segments and 2 layers, with 40 bytes in each model and layer chunk."""
    report = SuppressionReport(tuple(map(StemSuppression, SUPPRESSIONS_DB)), 2, True)
    side_info = create_side_info(extensions={SUPPRESSION_CHUNK: pack_suppression(report)})
    path = tmp_path / "song.iss"
    path.write_bytes(pack_side_info(side_info))
    return path


def test_inspect_file_returns_header_and_sizes(side_info_path):
    result = isscodec.inspect_file(side_info_path)
    assert (result.format_version, result.segment_count, result.as_mixed) == (1, 3, True)
    assert result.stems[0] == isscodec.InspectedStem("bass", 2, "16", 12.5)
    assert [stem.suppression_db for stem in result.stems] == SUPPRESSIONS_DB
    assert [stem["suppression_db"] for stem in result.to_json()["stems"]] == [12.5, -3, None, None]
    assert sum(result.bytes_by_part.values()) == side_info_path.stat().st_size
    assert result.bytes_by_part["layer 1"] == 3 * 40


def test_trim_side_info_keeps_lower_layer_and_invalidates_suppression(side_info_path, tmp_path):
    layer = isscodec.inspect_file(side_info_path).layers[0]
    result = isscodec.trim_side_info(side_info_path, rate=layer.kbps, output=tmp_path / "a.iss")
    assert (result.layer_count, result.input_layer_count, result.warnings) == (1, 2, ())
    assert result.byte_count == layer.byte_count == result.output.stat().st_size
    assert {stem.suppression_db for stem in isscodec.inspect_file(result.output).stems} == {None}


def test_trim_side_info_below_first_layer_warns(side_info_path, tmp_path):
    rate = isscodec.inspect_file(side_info_path).model_only.kbps
    result = isscodec.trim_side_info(side_info_path, rate=rate, output=tmp_path / "a.iss")
    assert result.layer_count == 0 and "no layer fits" in result.warnings[0]


def test_verify_file_returns_corruption_and_raises_for_missing_file(side_info_path):
    assert isscodec.verify_file(side_info_path)
    side_info_path.write_bytes(side_info_path.read_bytes()[:-1])
    result = isscodec.verify_file(side_info_path)
    assert not result and result.is_salvageable and "truncated" in result.reason
    assert [line.split(" (")[0] for line in result.corrupt_segments] == ["segment 3"]
    side_info_path.write_text("some other file")
    assert isscodec.verify_file(side_info_path).to_json() == {"intact": False}
    with pytest.raises(isscodec.InputError):
        isscodec.verify_file(side_info_path.with_name("missing.iss"))


def test_embed_extract_and_strip_round_trip_and_print_nothing(tmp_path, capfd):
    mix = load_audio(FIXTURE_SONG / "mixture.flac")[:, :44100]
    mix_path = save_audio(tmp_path / "mix.wav", mix)
    data = pack_side_info(create_side_info_for_mix(mix))
    (tmp_path / "mix.iss").write_bytes(data)
    embedded = isscodec.embed_side_info(mix_path, output=tmp_path / "embedded.wav")
    extracted = isscodec.extract_side_info(embedded.output)
    stripped = isscodec.strip_side_info(str(embedded.output), output=tmp_path / "stripped.wav")
    assert extracted.output == tmp_path / "embedded.iss" and extracted.output.read_bytes() == data
    assert stripped.output.read_bytes() == mix_path.read_bytes()
    for result in (embedded, extracted, stripped):
        assert result.byte_count == result.output.stat().st_size
        assert result.side_info_byte_count == len(data)
    assert capfd.readouterr() == ("", "")
    other_path = save_audio(tmp_path / "other.wav", generate_noise(0, 44100))
    with pytest.raises(isscodec.WrongMixError):
        isscodec.embed_side_info(other_path, extracted.output, output=tmp_path / "wrong.wav")


@pytest.mark.parametrize(
    ("function_name", "path", "options", "parameter"),
    [
        ("inspect_file", b"bytes of a file", {}, "side"),
        ("verify_file", None, {}, "side"),
        ("trim_side_info", "a.iss", {"rate": float("nan"), "output": "b.iss"}, "rate"),
        ("embed_side_info", "a.wav", {"output": None}, "output"),
        ("extract_side_info", "-", {}, "output"),
        ("strip_side_info", "a.wav", {"output": "b.wav", "force": "yes"}, "force"),
    ],
)
def test_invalid_argument_names_parameter(function_name, path, options, parameter):
    with pytest.raises(isscodec.UsageError) as error:
        getattr(isscodec, function_name)(path, **options)
    assert error.value.parameter == parameter
