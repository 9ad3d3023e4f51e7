import json
import shutil
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

import isscodec
from helpers.cli_helpers import compute_snr_db, load_audio, run_command, save_audio
from helpers.guide_factory import (
    LOWER_MELODY,
    SAMPLE_RATE,
    UNRELATED_MELODY,
    UPPER_MELODY,
    build_midi_file,
    build_midi_track,
    render_melody,
)
from isscodec import ExampleGuide, HumGuide, LabelGuide, ScoreGuide, TextGuide, VersionGuide
from isscodec.cli.separate import main
from isscodec.dsp.signal import ArraySignal
from isscodec.separation.guides.base import Guidance
from isscodec.separation.methods import registry

UPPER_PART, LOWER_PART = render_melody(UPPER_MELODY), render_melody(LOWER_MELODY)


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("flute.mid").write_bytes(build_midi_file(build_midi_track(UPPER_MELODY, "Flute")))
    save_audio(Path("mix.wav"), UPPER_PART + LOWER_PART, SAMPLE_RATE)


def test_separate_file_score_matches_command_and_prints_nothing(capfd):
    result = isscodec.separate_file("mix.wav", [ScoreGuide("flute.mid")], bits=24)
    assert capfd.readouterr() == ("", "")
    assert [(stem.name, stem.path) for stem in result.stems] == [
        ("Flute", Path("mix-stems/Flute.wav")),
        ("rest", Path("mix-stems/rest.wav")),
    ]
    assert (result.sample_rate, result.length) == (SAMPLE_RATE, UPPER_PART.shape[1])
    assert result.stems[0].energy_fraction == pytest.approx(0.5, abs=0.1)
    api_files = [stem.path.read_bytes() for stem in result.stems]
    shutil.rmtree("mix-stems")
    stdout = run_command(main, "mix.wav", "--score", "flute.mid", "--bits", 24, "--json").stdout
    assert [stem.path.read_bytes() for stem in result.stems] == api_files
    assert json.loads(stdout) == result.to_json()
    assert list(result.to_json()) == ["stems", "sample_rate", "length", "clipped", "moved"]
    assert list(result.to_json()["stems"][0]) == ["name", "file", "share"]


def test_separate_file_progress_runs_from_0_to_1_in_each_stage():
    events = []
    isscodec.separate_file("mix.wav", [ScoreGuide("flute.mid")], progress=events.append)
    assert list(dict.fromkeys(event.stage for event in events)) == ["fitting", "separating"]
    for stage in ("fitting", "separating"):
        fractions = [event.fraction for event in events if event.stage == stage]
        assert (fractions[0], fractions[-1], fractions) == (0, 1, sorted(fractions))


def test_separate_file_method_warning_is_logged_and_returned(caplog):
    Path("labels.txt").write_text("0\t5\tvoice\n")
    (warning,) = isscodec.separate_file("mix.wav", [LabelGuide("labels.txt")]).warnings
    assert "labelled throughout" in warning
    assert warning in caplog.messages


def test_separate_file_two_label_guides_equal_one_merged_file():
    lines = ["0.4\t2\ta\n", "3\t4\tA\n"]
    for name, text in [("first", lines[0]), ("second", lines[1]), ("both", "".join(lines))]:
        Path(name).write_text(text)
    isscodec.separate_file("mix.wav", [LabelGuide("first"), LabelGuide("second")], output="two")
    isscodec.separate_file("mix.wav", [LabelGuide("both")], output="one")
    assert Path("two/a.wav").read_bytes() == Path("one/a.wav").read_bytes()


def test_separate_file_existing_output_requires_force():
    guides = [ScoreGuide("flute.mid")]
    expected = isscodec.separate_file("mix.wav", guides)
    with pytest.raises(isscodec.OutputError) as error:
        isscodec.separate_file("mix.wav", guides)
    assert error.value.parameter == "force"
    assert isscodec.separate_file("mix.wav", guides, force=True) == expected


@pytest.mark.skipif(not Path("/proc/self/fd").is_dir(), reason="needs /proc")
def test_separate_file_rejected_guide_closes_inputs(tmp_path):
    save_audio(Path("hum.wav"), render_melody(UNRELATED_MELODY), SAMPLE_RATE)
    with pytest.raises(isscodec.InputError) as error:  # its traceback keeps the locals alive
        isscodec.separate_file("mix.wav", [HumGuide("lead", "hum.wav")])
    assert "not found in the mix" in str(error.value)
    open_paths = [descriptor.resolve() for descriptor in Path("/proc/self/fd").iterdir()]
    assert not [path for path in open_paths if path.parent == tmp_path]


@pytest.mark.parametrize(
    ("parameter", "value"),
    [
        ("mix", None),
        ("guides", []),
        ("guides", ScoreGuide("flute.mid")),
        ("guides", ["flute.mid"]),
        ("guides", [ScoreGuide]),
        ("output", "-"),
        ("output", "stems.wav"),
        ("bits", 8),
        ("format", "mp3"),
        ("threads", 0),
        ("force", "yes"),
        ("progress", True),
    ],
)
def test_separate_file_invalid_argument_is_named_before_reading(parameter, value):
    arguments = {"mix": "absent.wav", "guides": [ScoreGuide("absent.mid")], parameter: value}
    with pytest.raises(isscodec.UsageError) as error:
        isscodec.separate_file(**arguments)
    assert error.value.parameter == parameter


@pytest.mark.parametrize(
    ("guide_type", "arguments", "parameter"),
    [
        (ScoreGuide, [""], "path"),
        (LabelGuide, [b"labels.txt"], "path"),
        (VersionGuide, [None], "path"),
        (ExampleGuide, [" ", "a.wav"], "name"),
        (HumGuide, [Path("a.wav"), "vocals"], "name"),
        (HumGuide, ["vocals", 3], "path"),
        (TextGuide, ["Anna", ""], "words"),
        (TextGuide, ["Anna", "Hello", None], "language"),
    ],
)
def test_guide_invalid_argument_is_named(guide_type, arguments, parameter):
    with pytest.raises(isscodec.UsageError) as error:
        guide_type(*arguments)
    assert error.value.parameter == parameter


@dataclass
class FixedModel:
    spectrogram: np.ndarray

    def compute_spectrogram(self):
        return self.spectrogram.copy()

    def update_parameters(self, mix_ratio, fit_fraction):
        pass


class OracleGuide:
    """A guide and model builder that uses only the protocols. It gives the true spectrograms."""

    input_paths = ()
    source_names = ("upper", "lower")
    window_seconds = 0.1
    max_unexplained_ratio = 1.0
    is_dialogue = False

    def load_guidance(self, loader):
        return Guidance(model_builders=[self])

    def build_models(self, analysis, warn):
        return [
            (name, FixedModel(analysis.transform.compute_spectrogram(ArraySignal(part))))
            for name, part in zip(self.source_names, [UPPER_PART, LOWER_PART], strict=True)
        ]


def test_separate_file_new_guide_type_needs_no_registration():
    upper, lower, _ = isscodec.separate_file("mix.wav", [OracleGuide()]).stems
    assert compute_snr_db(UPPER_PART, load_audio(upper.path)) > 12
    assert compute_snr_db(LOWER_PART, load_audio(lower.path)) > 12


class UniformMaskMethod:
    def is_applicable(self, problem):
        return "Flute" in problem.source_names

    def compute_masks(self, problem, progress):
        shape = len(problem.source_names), *problem.analysis.spectrogram.shape
        return np.full(shape, 1 / shape[0], np.float32)


def test_separate_file_registered_method_is_used_only_where_applicable(monkeypatch):
    monkeypatch.setattr(registry, "METHODS", (UniformMaskMethod(), *registry.METHODS))
    flute, _ = isscodec.separate_file("mix.wav", [ScoreGuide("flute.mid")], bits="float").stems
    np.testing.assert_allclose(load_audio(flute.path), load_audio(Path("mix.wav")) / 2, atol=1e-6)
    upper, *_ = isscodec.separate_file("mix.wav", [OracleGuide()], output="oracle").stems
    assert compute_snr_db(UPPER_PART, load_audio(upper.path)) > 12
