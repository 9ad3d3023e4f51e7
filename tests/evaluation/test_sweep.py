import json
import logging

import pytest

from helpers.cli_helpers import load_audio, save_audio
from helpers.song_factory import SAMPLE_RATE, read_results, write_song
from isscodec.errors import OutputError, UsageError
from isscodec.evaluation import pipelines
from isscodec.evaluation.methods import METHODS, Method, MethodType
from isscodec.evaluation.sweep import run_sweep

FAST_OPTIONS = {"methods": ["mix"], "no_plots": True}


@pytest.fixture
def song(tmp_path):
    return write_song(tmp_path / "songs" / "one")


def test_run_sweep_json_and_csv_have_the_documented_keys(song, tmp_path):
    write_song(song.with_name("two")).joinpath("bass.wav").write_bytes(b"junk")
    output = tmp_path / "output"
    result = run_sweep(
        song.parent,
        output=output,
        methods=["wiener-sdr", "opus", "mix"],
        rates=16,
        baseline_rates=[16],
        copy=("mp3", 64),
        no_plots=True,
    )
    report = result.to_json()
    assert report == json.loads((output / "sweep.json").read_text())
    assert report["conditions"]["copy"] == ["mp3", 64]
    summary = report["summary"]
    expected_keys = [
        (report, "conditions methods rates baseline_rates jobs scheduler machine failures summary"),
        (
            report["conditions"],
            "root per_stem linear_mix copy perceptual "
            "isscodec numpy scipy numba soxr av ffmpeg codec_digest",
        ),
        (report["machine"], "platform python cores"),
        (report["failures"][0], "song method rate reason"),
        (summary, "songs stems silent_stems points bjontegaard break_even"),
        (
            summary["points"][0],
            "method rate songs kbps pooled_sdr_db sdr_db si_sdr_db museval_median_sdr_db "
            "incomplete encode_s decode_s",
        ),
        (summary["bjontegaard"][0], "method baseline metric percent songs"),
        (summary["break_even"][0], "method baseline bound kbps"),
        (
            read_results(output)[0],
            "song method target_kbps stem kbps bytes duration_s stems silent sdr_db pooled_sdr_db "
            "si_sdr_db museval_median_sdr_db zimtohrli_mos encode_s decode_s",
        ),
    ]
    for mapping, keys in expected_keys:
        assert list(mapping) == keys.split()


def test_run_sweep_failed_trial_is_returned_and_logged_but_not_printed(
    song, tmp_path, capsys, caplog
):
    write_song(song.with_name("two")).joinpath("bass.wav").write_bytes(b"junk")
    events = []
    with caplog.at_level(logging.WARNING, "isscodec"):
        result = run_sweep(
            song.parent, output=tmp_path / "o", progress=events.append, **FAST_OPTIONS
        )
    assert [trial.song for trial in result.trials] == ["one"]
    assert [failure.song for failure in result.failures] == ["two"]
    assert len(result.warnings) == 1 and caplog.messages == list(result.warnings)
    assert [event.fraction for event in events] == [0, 0.5, 1]
    assert capsys.readouterr() == ("", "")


def test_run_sweep_resumed_loads_equal_results_and_reruns_corrupt_ones(song, tmp_path):
    options = {"output": tmp_path / "output", **FAST_OPTIONS}
    (first,) = run_sweep(song, **options).trials
    assert run_sweep(song, **options).trials == (first,)  # including the measured times
    (cache_path,) = (tmp_path / "output" / "trials").iterdir()
    cache_path.write_text('{"song": "one"}')
    assert run_sweep(song, **options).trials[0].stems == first.stems
    with pytest.raises(OutputError, match=r"differs in linear_mix.*`force=True`"):
        run_sweep(song, mix="sum", **options)


def test_run_sweep_mixdown_beside_stem_directory_is_the_mix(tmp_path):
    song = write_song(tmp_path / "songs" / "Title")
    save_audio(song / "mixture.wav", 2 * load_audio(song / "mixture.wav"), SAMPLE_RATE)
    expected = run_sweep(song, output=tmp_path / "inside", **FAST_OPTIONS).trials[0].stems
    (song / "mixture.wav").rename(song.parent / "Title master.wav")
    (trial,) = run_sweep(song.parent, output=tmp_path / "beside", **FAST_OPTIONS).trials
    assert trial.stems == expected


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("output", "-"),
        ("rates", []),
        ("rates", [8, 0]),
        ("baseline_rates", float("inf")),
        ("methods", "opus"),
        ("methods", []),
        ("methods", ["flac"]),
        ("mix", "mixture.wav"),
        ("copy", "mp3:192"),
        ("copy", ("flac", 192)),
        ("copy", ("mp3", -1)),
        ("per_stem", "yes"),
        ("jobs", 0),
    ],
)
def test_run_sweep_invalid_argument_names_it_and_writes_nothing(song, tmp_path, parameter, value):
    with pytest.raises(UsageError) as raised:
        run_sweep(song, **{"output": tmp_path / "output", parameter: value})
    assert raised.value.parameter == parameter
    assert not (tmp_path / "output").exists()


def test_methods_every_encoder_is_defined():
    assert all(callable(getattr(pipelines, method.encoder)) for method in METHODS.values())


def test_methods_new_entry_is_run_compared_and_plotted(song, tmp_path, monkeypatch):
    mp3 = Method(
        MethodType.STEM_CODEC, "encode_stem_files", {"marker": "x"}, {"format_name": "mp3"}
    )
    monkeypatch.setitem(METHODS, "mp3", mp3)
    output = tmp_path / "output"
    result = run_sweep(
        song, output=output, methods=["wiener-sdr", "mp3"], rates=16, baseline_rates=32
    )
    assert [trial.target_kbps for trial in result.trials] == [16, 64]
    assert {bd_rate.baseline for bd_rate in result.summary.bd_rates} == {"mp3"}
    assert ">mp3<" in (output / "overall.svg").read_text(encoding="utf-8")
