import json
import sys
from xml.etree import ElementTree

import numpy as np
import pytest

from helpers.cli_helpers import (
    compute_snr_db,
    generate_noise,
    load_audio,
    run_command,
    run_expecting_error,
    save_audio,
)
from helpers.song_factory import SAMPLE_RATE, read_results, read_untimed_results, write_song
from isscodec.cli import decode, encode
from isscodec.cli.sweep import main
from isscodec.evaluation import sweep as sweep_module
from isscodec.evaluation.methods import METHODS

FAST_OPTIONS = ["--no-plots", "--methods", "posterior-sdr,mix", "--rates", "16"]


@pytest.fixture
def root(tmp_path):
    for seed, name in enumerate(["test/one", "train/two"]):
        write_song(tmp_path / "songs" / name, seed)
    return tmp_path / "songs"


@pytest.fixture
def output_directory(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def executed_trials(monkeypatch):
    """Records each trial that is run rather than loaded from the cache."""
    calls, run_trial = [], sweep_module.run_trial
    monkeypatch.setattr(sweep_module, "run_trial", lambda t: calls.append(t) or run_trial(t))
    return calls


def test_sweep_all_methods_writes_csv_summary_json_and_plots(tmp_path, output_directory):
    song = write_song(tmp_path / "song", names=("=bass", "$voice^$"))
    save_audio(song / "silent.wav", np.zeros((2, SAMPLE_RATE)), SAMPLE_RATE)
    stdout = run_command(
        main, song, "--rates", "8,32", "--baseline-rates", "8,48", "-o", output_directory
    ).stdout
    rows = read_results(output_directory)
    assert len(rows) == (6 * 2 + 2) * 3 and {row["method"] for row in rows} == set(METHODS)
    assert {row["stem"] for row in rows if row["silent"] == "0"} == {"'=bass", "$voice^$"}
    assert stdout == (output_directory / "summary.md").read_text()
    assert "excluded from every metric: 1" in stdout and "Bjøntegaard" in stdout
    assert (
        json.loads((output_directory / "sweep.json").read_text())["conditions"]["numpy"]
        == np.__version__
    )
    assert (
        "$voice^$ (1 song)"
        in ElementTree.parse(output_directory / "stems.svg").getroot().itertext()
    )
    assert (output_directory / "overall.png").read_bytes().startswith(b"\x89PNG")


def test_sweep_size_and_sdr_match_encode_and_decode_commands(tmp_path, output_directory):
    song, side_info_path, stems = (
        write_song(tmp_path / "song"),
        tmp_path / "x.iss",
        tmp_path / "stems",
    )
    run_command(main, song, *FAST_OPTIONS, "--per-stem", "-o", output_directory)
    run_command(encode.main, song, "--rate", 32, "--tune", "sdr", "-qo", side_info_path)
    run_command(decode.main, song / "mixture.wav", side_info_path, "--bits", "float", "-o", stems)
    pair = (
        np.stack([load_audio(f / "bass.wav"), load_audio(f / "voice.wav")]) for f in (song, stems)
    )
    row = read_results(output_directory)[0]
    assert int(row["bytes"]) == side_info_path.stat().st_size
    assert float(row["pooled_sdr_db"]) == pytest.approx(compute_snr_db(*pair), abs=1e-3)


def test_sweep_mix_and_copy_options_select_the_decoder_input(tmp_path, output_directory):
    song = write_song(tmp_path / "song")
    bass, voice = load_audio(song / "bass.wav"), load_audio(song / "voice.wav")
    save_audio(song / "mixture.wav", 2 * (bass + voice), SAMPLE_RATE)

    def measure_bass_sdr(*options):
        run_command(main, song, *FAST_OPTIONS, *options, "-fo", output_directory)
        return {
            row["method"]: float(row["sdr_db"])
            for row in read_results(output_directory)
            if row["stem"] == "bass"
        }

    supplied, summed = measure_bass_sdr(), measure_bass_sdr("--mix", "sum")
    assert supplied["mix"] == pytest.approx(compute_snr_db(bass, 2 * (bass + voice)), abs=1e-3)
    assert summed["mix"] == pytest.approx(compute_snr_db(bass, bass + voice), abs=1e-3)
    copied = measure_bass_sdr("--mix", "sum", "--copy", "opus:128")
    assert 0 < summed["posterior-sdr"] - copied["posterior-sdr"] < 3


def test_sweep_directory_of_stems_files_measures_each_stem(tmp_path, output_directory, stems_file):
    (tmp_path / "falcon.stem.mp4").symlink_to(stems_file)
    run_command(main, tmp_path, "--methods", "mix", "--no-plots", "-o", output_directory)
    assert [row["song"] for row in read_results(output_directory)] == ["falcon"] * 4


def test_sweep_any_job_count_gives_same_results(root, tmp_path):
    for jobs in (1, 2):
        run_command(main, root, *FAST_OPTIONS, "--jobs", jobs, "-o", tmp_path / str(jobs))
    assert read_untimed_results(tmp_path / "1") == read_untimed_results(tmp_path / "2")


def test_sweep_after_interruption_resumes(
    root, output_directory, tmp_path, executed_trials, monkeypatch
):
    run_and_record = sweep_module.run_trial

    def interrupt_fourth_trial(trial):
        if len(executed_trials) == 3:
            raise KeyboardInterrupt
        return run_and_record(trial)

    monkeypatch.setattr(sweep_module, "run_trial", interrupt_fourth_trial)
    run_command(main, root, *FAST_OPTIONS, "-o", output_directory, exit_code=130)
    executed_trials.clear()
    assert (
        "3 of 4 trials already done"
        in run_command(main, root, *FAST_OPTIONS, "-o", output_directory).stderr
    )
    assert len(executed_trials) == 1
    monkeypatch.undo()
    run_command(main, root, *FAST_OPTIONS, "-o", tmp_path / "uninterrupted")
    assert read_untimed_results(output_directory) == read_untimed_results(
        tmp_path / "uninterrupted"
    )


def test_sweep_repeated_runs_only_new_rates_and_changed_songs(
    root, output_directory, executed_trials
):
    run_command(main, root, *FAST_OPTIONS, "-o", output_directory)
    executed_trials.clear()
    run_command(main, root, *FAST_OPTIONS, "--rates", "24", "-o", output_directory)
    assert [trial.rate for trial in executed_trials] == [24, 24]
    assert {row["target_kbps"] for row in read_results(output_directory)} == {"24", ""}
    executed_trials.clear()
    write_song(root / "test/one", 7, ("bass", "voice", "keys"))
    run_command(main, root, *FAST_OPTIONS, "-o", output_directory)
    assert [trial.song.name for trial in executed_trials] == ["test/one"] * 2


def test_sweep_unrelated_or_incompatible_results_are_not_overwritten(
    root, output_directory, executed_trials, monkeypatch
):
    output_directory.mkdir()
    (output_directory / "results.csv").write_text("unrelated")
    assert "exists" in run_expecting_error(
        main, root, *FAST_OPTIONS, "-o", output_directory, exit_code=7
    )
    run_command(main, root, *FAST_OPTIONS, "-fo", output_directory)
    original_rows = read_results(output_directory)
    assert "differs in copy" in run_expecting_error(
        main, root, *FAST_OPTIONS, "--copy", "aac:64", "-o", output_directory, exit_code=7
    )
    monkeypatch.setattr(sweep_module.provenance, "compute_source_digest", lambda: "edited")
    assert "differs in codec_digest" in run_expecting_error(
        main, root, *FAST_OPTIONS, "-o", output_directory, exit_code=7
    )
    assert read_results(output_directory) == original_rows and len(executed_trials) == 4


def test_sweep_corrupt_song_warns_once_and_measures_the_others(root, output_directory):
    (root / "test/one/bass.wav").write_bytes(b"junk")
    result = run_command(
        main, root, *FAST_OPTIONS, "-q", "--json", "-o", output_directory, exit_code=1
    )
    warning, error = result.stderr.splitlines()
    assert "bass.wav" in warning and "2 of 4 trials failed, in 1 song" in error
    assert len(json.loads(result.stdout)["failures"]) == 2
    assert {row["song"] for row in read_results(output_directory)} == {"train/two"}
    save_audio(root / "test/one/bass.wav", generate_noise(0, SAMPLE_RATE), SAMPLE_RATE)
    run_command(main, root, *FAST_OPTIONS, "-o", output_directory)
    assert len(read_results(output_directory)) == 8


def test_sweep_missing_extra_is_named(root, output_directory, monkeypatch):
    for module in ("matplotlib", "zimtohrli", "distributed"):
        monkeypatch.setitem(sys.modules, module, None)
    assert "isscodec[perceptual]" in run_expecting_error(
        main, root, "--perceptual", "-o", output_directory, exit_code=2
    )
    assert "isscodec[cluster]" in run_expecting_error(
        main, root, "--scheduler", "unused", "-o", output_directory, exit_code=2
    )
    assert not output_directory.exists()
    (warning,) = run_command(
        main, root, "--methods", "mix", "-qo", output_directory
    ).stderr.splitlines()
    assert "isscodec[plot]" in warning and len(read_results(output_directory)) == 4


@pytest.mark.parametrize("arguments", ["--methods flac", "--copy mp3", "--rates 0", "-o -", "-j 0"])
def test_sweep_invalid_option_exits_with_2(root, arguments):
    assert run_expecting_error(main, root, *arguments.split(), exit_code=2).startswith(
        "iss-sweep: "
    )
