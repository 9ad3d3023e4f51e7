import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import (
    SAMPLE_RATE,
    compute_snr_db,
    generate_noise,
    load_audio,
    run_command,
    run_expecting_error,
    save_audio,
)
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.bitstream.side_info import SUPPRESSION_CHUNK
from isscodec.bitstream.suppression import StemSuppression, SuppressionReport, pack_suppression
from isscodec.cli.remix import main

NAMES = ("drums", "harmony", "vocals")
STEMS = {name: generate_noise(seed, SAMPLE_RATE // 2) for seed, name in enumerate(NAMES)}
CLEAN = StemSuppression(20)
WEAK = StemSuppression(4.5)
INSEPARABLE = StemSuppression(2, is_model_limited=True)


@pytest.fixture(scope="module")
def side_info():
    return parse_side_info(isscodec.encode(STEMS, SAMPLE_RATE, rate=200))


@pytest.fixture(autouse=True)
def write_song(tmp_path, monkeypatch, side_info):
    monkeypatch.chdir(tmp_path)
    save_audio(Path("song.wav"), sum(STEMS.values()))
    write_estimates(side_info)


def write_estimates(side_info, **estimates):
    """Write song.iss with these suppression estimates, and `CLEAN` for the other stems."""
    report = SuppressionReport(tuple(estimates.get(name, CLEAN) for name in NAMES), 1, False)
    extensions = {**side_info.extensions, SUPPRESSION_CHUNK: pack_suppression(report)}
    Path("song.iss").write_bytes(pack_side_info(replace(side_info, extensions=extensions)))


def test_remix_file_result_matches_command_and_prints_nothing(capfd):
    events = []
    result = isscodec.remix_file(
        "song.wav", output="a.wav", karaoke=True, gain_db={"DRUMS": 30}, progress=events.append
    )
    assert capfd.readouterr() == ("", "")
    assert (result.changed_stems, result.muted_stems) == (NAMES, ("harmony", "vocals"))
    assert result.is_limited and result.peak_db > 0 and "`bits='float'`" in result.warnings[0]
    assert (events[-1].stage, events[-1].fraction) == ("remixing", 1)
    api_bytes = Path("a.wav").read_bytes()
    output = run_command(
        main, "song.wav", "--karaoke", "--gain", "DRUMS=30", "-fo", "a.wav", "--json"
    )
    report = json.loads(output.stdout)
    assert report == result.to_json() and Path("a.wav").read_bytes() == api_bytes
    assert " ".join(report) == "file side sample_rate start length changed peak_db limited"
    assert "--bits float" in output.stderr


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("mute", "drums"),
        ("gain_db", {"drums": 61}),
        ("gain_db", {"drums": float("nan")}),
        ("gain_db", {"drums": 1, "DRUMS": 2}),
        ("pan", {"drums": -1.5}),
        ("karaoke", "yes"),
        ("rate", 0),
        ("duration", -1),
        ("bits", "float"),
    ],
)
def test_remix_file_invalid_argument_error_names_parameter(parameter, value):
    with pytest.raises(isscodec.UsageError) as caught:
        isscodec.remix_file("song.wav", output="a.flac", **{parameter: value})
    assert caught.value.parameter == parameter and "--" not in str(caught.value)


@pytest.mark.parametrize("options", ["--mute vocals", "--solo vocals", "--karaoke"])
def test_remix_inseparable_stem_exits_3_without_output(side_info, options):
    write_estimates(side_info, vocals=INSEPARABLE)
    message = run_expecting_error(main, "song.wav", *options.split(), "-o", "a.wav", exit_code=3)
    assert "vocals cannot be separated" in message and not Path("a.wav").exists()


def test_remix_inseparable_stem_allows_gain_and_muting_other_stems(side_info):
    write_estimates(side_info, vocals=INSEPARABLE)
    assert isscodec.remix_file("song.wav", output="a.wav", mute=["drums"]).warnings == ()
    (warning,) = isscodec.remix_file("song.wav", output="b.wav", gain_db={"vocals": -3}).warnings
    assert "vocals is separated by only about 2.0 dB" in warning


def test_remix_karaoke_with_quiet_inseparable_voice_only_warns(side_info):
    write_estimates(side_info, harmony=replace(INSEPARABLE, level_db=-20))
    (warning,) = isscodec.remix_file("song.wav", output="a.wav", karaoke=True).warnings
    assert warning.startswith("harmony is separated by only")
    with pytest.raises(isscodec.InputError, match="harmony cannot be separated"):
        isscodec.remix_file("song.wav", output="b.wav", mute=["harmony"])


@pytest.mark.parametrize(
    "options", ["--mute drums", "--solo drums", "--gain drums=-3", "--pan drums=0.5"]
)
def test_remix_weak_suppression_warns_despite_quiet(side_info, options):
    arguments = ["song.wav", *options.split(), "-qfo", "a.wav"]
    assert run_command(main, *arguments).stderr == ""
    write_estimates(side_info, drums=WEAK)
    assert "drums is separated by only about 4.5 dB" in run_command(main, *arguments).stderr


def test_remix_without_suppression_chunk_does_not_warn(side_info):
    extensions = {k: body for k, body in side_info.extensions.items() if k != SUPPRESSION_CHUNK}
    Path("song.iss").write_bytes(pack_side_info(replace(side_info, extensions=extensions)))
    assert isscodec.remix_file("song.wav", output="a.wav", karaoke=True).warnings == ()


def test_remix_muted_stem_removes_its_distortion_and_keeps_unsupplied_audio(song_stems):
    stems = {name: stem[:, 2 * SAMPLE_RATE : 5 * SAMPLE_RATE] for name, stem in song_stems.items()}
    unsupplied, vocals = stems.pop("drums"), stems["vocals"]
    drive = 3 / vocals.std()
    distorted = np.tanh(drive * vocals) * vocals.std()
    backing = stems["bass"] + stems["keys"] + unsupplied
    mix = backing + distorted
    save_audio(Path("song.wav"), mix, subtype="FLOAT")
    Path("song.iss").write_bytes(isscodec.encode(stems, SAMPLE_RATE, mix=mix, rate=300, tune="sdr"))

    isscodec.remix_file("song.wav", output="karaoke.wav", mute=["vocals"])
    isscodec.remix_file("song.wav", output="residual.wav", solo=["residual"])
    # If all distortion stays in the residual, these are 14.5 dB and 6.5 dB.
    assert compute_snr_db(backing, load_audio("karaoke.wav")) > 17.5
    assert compute_snr_db(unsupplied, load_audio("residual.wav")) > 9.5
