"""The names that users' programs depend on. Add new names here; never remove or rename one."""

import ast
import csv
import importlib
import inspect
import json
import subprocess
import sys
import tomllib
from pathlib import Path

import click
import pytest

import isscodec
from helpers.cli_helpers import run_command
from helpers.song_factory import write_song

PROJECT = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]

EXIT_CODES = {
    "IssError": 1,
    "UsageError": 2,
    "InputError": 3,
    "WrongMixError": 4,
    "DamagedError": 5,
    "VersionError": 6,
    "OutputError": 7,
}
ENCODER_KEYWORDS = "rate quality mode tune favour voices as_mixed min_suppression_db threads"
# Positional parameters, in order, then `*` and the keyword-only parameters, in any order.
FUNCTIONS = {
    "encode": f"stems sample_rate * mix {ENCODER_KEYWORDS}",
    "decode": "side mix sample_rate * rate mode as_mixed threads",
    "encode_files": f"stems * mix output mix_out {ENCODER_KEYWORDS} lossless force progress",
    "preview_encode": "stems * mix",
    "encode_batch": f"root * output {ENCODER_KEYWORDS} lossless "
    "jobs scheduler dry_run force progress",
    "inspect_file": "side * plot force",
    "verify_stems": "side stems * mix threads",
    "verify_file": "side *",
    "trim_side_info": "side * rate output force",
    "embed_side_info": "mix side * output force",
    "extract_side_info": "mix * output force",
    "strip_side_info": "mix * output force",
    "decode_files": "mix side * output stems rate mode as_mixed start duration bits format "
    "library groups lossy as_delivered salvage threads force progress",
    "remix_file": "mix side * output mute solo gain_db pan karaoke rate start duration bits "
    "library threads force progress",
    "decode_batch": "root * output library format jobs force progress",
    "remix_batch": "root * output library format jobs force progress",
    "embed_batch": "root * output library jobs force progress",
    "load_library": "directory *",
    "search_library": "mix library *",
    "open_stems": "mix side * rate mode as_mixed salvage threads cache_bytes",
    "serve_player": "mix side * port threads",
    "separate_file": "mix guides * output bits format threads force progress",
    "run_sweep": "root * output rates per_stem baseline_rates methods mix copy perceptual "
    "no_plots jobs scheduler force progress",
    "compute_metrics": "references estimates sample_rate * mix perceptual",
    "compute_bd_rate": "curve baseline *",
}
# The documented attributes of each class, except those that `__init__` assigns.
CLASSES = {
    "ProgressEvent": "stage fraction duration",
    "EncodeResult": "output mix_output byte_count kbps layers_kbps explained_db stems inventory "
    "warnings to_json",
    "EncodedStem": "name sdr_db suppression_db offset is_absent",
    "PreviewResult": "inventory sum_db warnings to_json",
    "SongInventory": "sample_rate length mix stems skipped",
    "TrackInfo": "name paths channel_count sample_format sample_rate",
    "SkippedInput": "path reason",
    "BatchResult": "songs failed_songs unused_paths warnings to_json",
    "BatchSong": "name status output inventory result reason warnings",
    "InspectResult": "format_version byte_count kbps sample_rate channel_count length duration "
    "mode tune symbol_model segment_count segment_length mix_is_sum as_mixed "
    "stems model_only layers bytes_by_part to_json",
    "InspectedStem": "name channel_count sample_format suppression_db",
    "LayerSize": "byte_count kbps",
    "StemVerification": "has_lossless_layer stems is_exact to_json",
    "VerifiedStem": "name is_exact sdr_db",
    "VerifyResult": "is_intact reason corrupt_segments is_salvageable to_json",
    "TrimResult": "output byte_count kbps layer_count input_layer_count warnings to_json",
    "PackResult": "output byte_count side_info_byte_count warnings to_json",
    "AlignmentInfo": "offset gain sample_rate is_swapped",
    "DecodeResult": "stems sample_rate start length layer_count alignment corrupt_segments "
    "side_info_path clipped_sample_counts moved_sample_counts warnings to_json",
    "DecodedStem": "name path sources",
    "ExportBatchResult": "songs failed_songs warnings to_json",
    "ExportedSong": "name status outputs reason warnings",
    "Library": "directory paths warnings",
    "RemixResult": "path sample_rate start length changed_stems muted_stems peak_db is_limited "
    "side_info_path alignment warnings to_json",
    "StemReader": "read read_mix close is_closed names channel_counts duration voices "
    "with_options check_karaoke",
    "LocalServer": "wait close",
    "StemDescription": "name channel_count is_residual is_in_mix is_voice suppression_db "
    "is_separable is_weakly_separated",
    "SeparateResult": "stems sample_rate length clipped_sample_counts moved_sample_counts "
    "warnings to_json",
    "SeparatedStem": "name path energy_fraction",
    "ScoreGuide": "path",
    "ExampleGuide": "name path",
    "HumGuide": "name path",
    "TextGuide": "name words language",
    "LabelGuide": "path",
    "VersionGuide": "path",
    "SweepResult": "output trials failures summary warnings to_json",
    "SweepSummary": "points bd_rates break_even_rates",
    "TrialResult": "song method rate target_kbps kbps byte_count duration encode_seconds "
    "decode_seconds pooled_sdr_db stems",
    "TrialFailure": "song method rate reason",
    "SeparationMetrics": "pooled_sdr_db stems",
    "StemMetrics": "name is_silent sdr_db si_sdr_db museval_median_sdr_db zimtohrli_mos",
}

SHARED_OPTIONS = "-h --help --version -f --force -q --quiet --json"
OUTPUT_OPTIONS = f"{SHARED_OPTIONS} -o --output"
MODE, BITS, FORMAT = "--mode=posterior|wiener", "--bits=16|24|float", "--format=wav|flac|aiff"
BATCH_OPTIONS = "--library --batch -j --jobs"
OPTIONS = {
    "iss-encode": f"{OUTPUT_OPTIONS} --mix --mix-out --rate {MODE} --tune=listen|sdr --favour "
    "--quality --voice --as-mixed --min-suppression --dry-run --batch -j --jobs --scheduler "
    "--threads --lossless",
    "iss-decode": f"{OUTPUT_OPTIONS} --stem --rate {MODE} --as-mixed --start --duration {BITS} "
    f"{FORMAT}|mp3|m4a|opus|stem.mp4 --group {BATCH_OPTIONS} --salvage "
    "--lossy --as-delivered --threads",
    "iss-remix": f"{OUTPUT_OPTIONS} --mute --solo --gain --pan --karaoke --rate --start --duration "
    f"{BITS} {FORMAT}|mp3|m4a|opus {BATCH_OPTIONS} --threads",
    "iss-play": "-h --help --version -q --quiet --port --no-browser --threads",
    "iss-info": f"{SHARED_OPTIONS} --check --plot --verify --mix",
    "iss-pack": "-h --help --version",
    "iss-pack trim": f"{OUTPUT_OPTIONS} --rate",
    "iss-pack embed": f"{OUTPUT_OPTIONS} {BATCH_OPTIONS}",
    "iss-pack extract": OUTPUT_OPTIONS,
    "iss-pack strip": OUTPUT_OPTIONS,
    "iss-separate": f"{OUTPUT_OPTIONS} --score --example --hum --text --language --labels "
    f"--other-version {BITS} {FORMAT} --threads",
    "iss-sweep": f"{OUTPUT_OPTIONS} --rates --per-stem --baseline-rates --methods "
    "--mix=supplied|sum --copy --perceptual --no-plots -j --jobs --scheduler",
}


def prefix_keys(parent: str, keys: str) -> str:
    return " ".join([parent, *(f"{parent}.{key}" for key in keys.split())])


TRACK_KEYS = "name files channels depth sample_rate"
INVENTORY_KEYS = (
    f"sample_rate length {prefix_keys('mix', TRACK_KEYS)} {prefix_keys('stems', TRACK_KEYS)} "
    f"{prefix_keys('skipped', 'file reason')}"
)
ENCODE_KEYS = (
    f"{INVENTORY_KEYS} output mix_output bytes kbps layers_kbps exact_sum explained_db not_in_mix "
    "lossless "
    f"{prefix_keys('stems', 'sdr_db silent suppression_db offset')}"
)
JSON_KEYS = {
    "iss-encode songs/a -o new.iss": ENCODE_KEYS,
    "iss-encode songs/a --dry-run": f"{INVENTORY_KEYS} sum_db exact_sum",
    "iss-encode songs --batch -o batch": "unused "
    + prefix_keys("songs", f"song status warnings {ENCODE_KEYS}"),
    "iss-encode songs --batch --dry-run": "unused "
    + prefix_keys("songs", f"song status warnings output {INVENTORY_KEYS}"),
    "iss-decode embedded.wav": "sample_rate start length layers lossless damage clipped moved side "
    f"{prefix_keys('stems', 'name file sources')} {prefix_keys('copy', 'offset gain sample_rate')}",
    "iss-remix embedded.wav --mute bass -o remix.wav": "file sample_rate start length changed "
    "peak_db limited side",
    "iss-decode . --batch -o stem-tree": prefix_keys("songs", "song status files reason warnings"),
    "iss-separate embedded.wav --labels labels.txt -o separated": "sample_rate length clipped "
    f"moved {prefix_keys('stems', 'name file share')}",
    "iss-info song.iss": "format bytes kbps sample_rate channels length seconds mode tune "
    "symbol_model segments segment_length mix_is_sum as_mixed lossless spent "
    f"{prefix_keys('stems', 'name channels depth suppression_db')} "
    f"{prefix_keys('model_only', 'bytes kbps')} {prefix_keys('layers', 'bytes kbps')}",
    "iss-info song.iss --check": "intact",
    "iss-pack trim song.iss --rate 100 -o trimmed.iss": "output bytes layers kbps",
    "iss-pack embed songs/a/mixture.wav song.iss -o packed.wav": "output bytes",
    "iss-pack extract embedded.wav -o extracted.iss": "output bytes",
    "iss-pack strip embedded.wav -o stripped.wav": "output bytes",
}
DATA_KEYED_OBJECTS = {"clipped", "moved", "spent"}  # their keys are stem names or file parts

SWEEP_METHODS = "posterior-listen posterior-sdr wiener-listen wiener-sdr opus aac mix oracle-wiener"
METRIC_COLUMNS = "sdr_db pooled_sdr_db si_sdr_db museval_median_sdr_db zimtohrli_mos"
CSV_COLUMNS = (
    f"song method target_kbps stem kbps bytes duration_s stems silent {METRIC_COLUMNS} "
    "encode_s decode_s"
)
SWEEP_KEYS = " ".join(
    [
        "methods rates baseline_rates jobs scheduler",
        prefix_keys("conditions", "root per_stem linear_mix copy perceptual ffmpeg codec_digest"),
        prefix_keys("machine", "platform python cores"),
        prefix_keys("failures", "song method rate reason"),
        prefix_keys("summary", "songs stems silent_stems"),
        prefix_keys("summary.points", "method rate songs kbps incomplete encode_s decode_s"),
        prefix_keys("summary.points", METRIC_COLUMNS),
        prefix_keys("summary.bjontegaard", "method baseline metric percent songs"),
        prefix_keys("summary.break_even", "method baseline bound kbps"),
    ]
)


def load_command(command_line: str) -> click.Command:
    module_name, attribute = PROJECT["scripts"][command_line.split()[0]].split(":")
    return getattr(importlib.import_module(module_name), attribute)


def collect_keys(value, prefix="") -> set[str]:
    """Return the dotted path of every key in `value`. The items of a list share its path."""
    if isinstance(value, list):
        return {key for item in value for key in collect_keys(item, prefix)}
    keys = set()
    for key, item in value.items() if isinstance(value, dict) else ():
        keys.add(prefix + key)
        if key not in DATA_KEYED_OBJECTS:
            keys |= collect_keys(item, f"{prefix}{key}.")
    return keys


def test_package_exports_exactly_the_public_names():
    expected = {*EXIT_CODES, *FUNCTIONS, *CLASSES}
    assert set(isscodec.__all__) == expected
    assert {name for name in dir(isscodec) if not name.startswith("_")} == expected
    assert not hasattr(isscodec, "no_such_name")


def test_type_checking_imports_match_lazy_exports():
    tree = ast.parse(Path(isscodec.__file__).read_bytes())
    imports = [node for node in ast.walk(tree) if isinstance(node, ast.ImportFrom)]
    modules = {alias.name: node.module for node in imports for alias in node.names}
    assert modules == {name: getattr(isscodec, name).__module__ for name in isscodec.__all__}


def test_package_import_loads_no_numerical_library():
    script = "import sys, isscodec; dir(isscodec); isscodec.inspect_file; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "numba", "av", "scipy"} & set(loaded)


@pytest.mark.parametrize("name", FUNCTIONS)
def test_function_parameters_are_unchanged(name):
    parameters = inspect.signature(getattr(isscodec, name)).parameters.values()
    positional, keywords = (part.split() for part in FUNCTIONS[name].split("*"))
    assert [p.name for p in parameters if p.kind is p.POSITIONAL_OR_KEYWORD] == positional
    assert {p.name for p in parameters if p.kind is p.KEYWORD_ONLY} == set(keywords)


@pytest.mark.parametrize("name", CLASSES)
def test_class_attributes_are_present(name):
    public_class = getattr(isscodec, name)
    attributes = {*dir(public_class), *inspect.get_annotations(public_class)}
    assert set(CLASSES[name].split()) <= attributes


def test_exit_codes_are_unchanged():
    assert {name: getattr(isscodec, name).exit_code for name in EXIT_CODES} == EXIT_CODES
    assert all(issubclass(getattr(isscodec, name), isscodec.IssError) for name in EXIT_CODES)
    assert issubclass(isscodec.UsageError, ValueError)


def test_commands_and_extras_are_unchanged():
    assert set(PROJECT["scripts"]) == {name.split()[0] for name in OPTIONS}
    assert set(PROJECT["optional-dependencies"]) == {
        "plot",
        "perceptual",
        "cluster",
        "train",
        "dev",
    }


@pytest.mark.parametrize("name", OPTIONS)
def test_command_options_are_unchanged(name):
    command = load_command(name)
    for subcommand in name.split()[1:]:
        command = command.commands[subcommand]
    observed = set()
    for option in command.get_params(click.Context(command, **command.context_settings)):
        if isinstance(option, click.Option):
            choices = "|".join(getattr(option.type, "choices", ()))
            flags = [*option.opts, *option.secondary_opts]
            observed |= {f"{flag}={choices}" if choices else flag for flag in flags}
    assert observed == set(OPTIONS[name].split())


@pytest.fixture(scope="module")
def input_directory(tmp_path_factory):
    directory = tmp_path_factory.mktemp("public_names")
    song = write_song(directory / "songs/a")
    (song / "notes.txt").write_text("a skipped file")
    (directory / "labels.txt").write_text("0.0\t0.5\tvoice\n")
    output = isscodec.encode_files(song, output=directory / "song.iss").output
    isscodec.embed_side_info(song / "mixture.wav", output, output=directory / "embedded.wav")
    return directory


@pytest.mark.parametrize("command_line", JSON_KEYS)
def test_json_keys_are_unchanged(input_directory, monkeypatch, command_line):
    monkeypatch.chdir(input_directory)
    result = run_command(load_command(command_line), *command_line.split()[1:], "--json")
    assert collect_keys(json.loads(result.stdout)) == set(JSON_KEYS[command_line].split())


def test_info_part_names_are_unchanged(input_directory):
    parts = isscodec.inspect_file(input_directory / "song.iss").to_json()["spent"]
    assert {"header", "fingerprint", "model", "layer 1", "framing"} <= set(parts)


def test_sweep_files_methods_columns_and_keys_are_unchanged(tmp_path):
    write_song(tmp_path / "songs/valid")
    (write_song(tmp_path / "songs/invalid") / "bass.wav").write_bytes(b"not audio")
    arguments = (
        "--rates",
        "40,80",
        "--baseline-rates",
        "12,48",
        "--no-plots",
        "--perceptual",
        "--json",
    )
    output = tmp_path / "results"
    result = run_command(
        load_command("iss-sweep"), tmp_path / "songs", "-o", output, *arguments, exit_code=1
    )
    report = json.loads((output / "sweep.json").read_text())
    assert json.loads(result.stdout) == report
    assert report["methods"] == SWEEP_METHODS.split()
    assert set(SWEEP_KEYS.split()) - collect_keys(report) == set()
    with open(output / "results.csv", newline="") as file:
        assert next(csv.reader(file)) == CSV_COLUMNS.split()
    assert (output / "summary.md").is_file() and (output / "trials").is_dir()
