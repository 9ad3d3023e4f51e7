import io
import json
import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import soundfile

from helpers.cli_helpers import (
    ENVIRONMENT,
    SAMPLE_RATE,
    compute_snr_db,
    generate_noise,
    load_audio,
    require_programs,
    run_bash,
    run_command,
    run_expecting_error,
    save_audio,
)
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.cli.decode import main as decode
from isscodec.cli.encode import main as encode

EXCERPT = np.s_[:, SAMPLE_RATE : 3 * SAMPLE_RATE]


@pytest.fixture(scope="module")
def song_directory(tmp_path_factory, song_stems):
    """in/ holds stems; song.wav is their sum, song.iss has two layers, and whole/ is its decode."""
    directory = tmp_path_factory.mktemp("song")
    for name, stem in song_stems.items():
        save_audio(directory / "in" / f"{name}.wav", stem[EXCERPT])
    run_command(
        encode, directory / "in", "-qo", directory / "song.iss", "--rate", "24,96", "--tune", "sdr"
    )
    run_command(decode, directory / "song.wav", "-o", directory / "whole")
    return directory


@pytest.fixture
def directory(song_directory, tmp_path, monkeypatch):
    shutil.copytree(song_directory, tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


def load_stems(directory) -> np.ndarray:
    return np.stack([load_audio(path) for path in sorted(directory.iterdir())])


@pytest.mark.parametrize(
    ("options", "expected_format"),
    [
        ([], ("WAV", "PCM_16")),
        (["--format", "flac", "--bits", 24], ("FLAC", "PCM_24")),
        (["--format", "AIFF", "--mode", "wiener"], ("AIFF", "PCM_16")),
    ],
)
def test_decode_any_format_and_thread_count_nulls_against_mix(directory, options, expected_format):
    run_command(decode, "song.wav", *options, "-o", "a", "--threads", 1)
    run_command(decode, "song.wav", *options, "-o", "b", "--threads", 3)
    assert np.array_equal(load_stems(directory / "a").sum(0), load_audio(directory / "song.wav"))
    for path in (directory / "a").iterdir():
        assert (soundfile.info(path).format, soundfile.info(path).subtype) == expected_format
        assert path.read_bytes() == (directory / "b" / path.name).read_bytes()


def test_decode_excerpt_of_one_stem_equals_full_decode(directory):
    options = ["--stem", "VOCALS", "--start", "0:00.75", "--duration", 1]
    piped = run_command(decode, "song.wav", *options, "-o", "-").stdout_bytes
    run_command(decode, "song.wav", *options, "-o", "part.flac")
    excerpt = np.s_[:, 3 * SAMPLE_RATE // 4 : 7 * SAMPLE_RATE // 4]
    expected = load_audio(directory / "whole" / "vocals.wav")[excerpt]
    assert np.array_equal(soundfile.read(io.BytesIO(piped))[0].T, expected)
    assert np.array_equal(load_audio(directory / "part.flac"), expected)


def test_decode_lower_rate_uses_fewer_layers(directory):
    report = json.loads(run_command(decode, "song.wav", "--rate", 30, "-o", "low", "--json").stdout)
    reference = load_stems(directory / "in")
    assert report["layers"] == 1
    assert (
        compute_snr_db(reference, load_stems(directory / "low"))
        < compute_snr_db(reference, load_stems(directory / "whole")) - 3
    )


def test_decode_shifted_copy_reports_alignment(directory):
    save_audio(
        directory / "copy.wav",
        np.pad(load_audio(directory / "song.wav") / 2, ((0, 0), (500, 0))),
        SAMPLE_RATE,
        "FLOAT",
    )
    stderr = run_command(decode, "copy.wav", "song.iss").stderr
    assert "offset +500 samples" in stderr and "gain -6.0" in stderr
    assert (
        compute_snr_db(load_stems(directory / "whole"), load_stems(directory / "copy-stems")) > 40
    )


def test_decode_as_mixed_sums_to_mastered_mix(directory):
    mix = save_audio(
        directory / "master.wav", np.tanh(3 * load_audio(directory / "song.wav")) * 0.9
    )
    assert "explain the mix to" in run_command(encode, "in", "--mix", mix).stderr
    run_command(decode, mix, "--as-mixed")
    assert np.array_equal(load_stems(directory / "master-stems").sum(0), load_audio(mix))


def test_decode_salvage_uses_intact_layer_and_warns(directory):
    data = bytearray((directory / "song.iss").read_bytes())
    data[-100] ^= 1
    (directory / "corrupt.iss").write_bytes(data)
    message = run_expecting_error(decode, "song.wav", "corrupt.iss", exit_code=5)
    assert "corrupt.iss" in message and "--salvage" in message
    stderr = run_command(decode, "song.wav", "corrupt.iss", "--salvage", "-qo", "salvaged").stderr
    assert "segment 1 (0.0 to 2.0 s) is corrupt: using 1 of 2 layers" in stderr
    run_command(decode, "song.wav", "--rate", 24, "-o", "low")
    assert np.array_equal(load_stems(directory / "salvaged"), load_stems(directory / "low"))


@pytest.mark.parametrize(
    ("arguments", "exit_code", "expected"),
    [
        ("song.wav --stem kazoo", 2, "'bass', 'drums', 'keys', 'vocals'"),
        ("song.wav -o -", 2, "--stem"),
        ("song.wav --stem bass -o bass.aac", 2, "stems are written as .wav"),
        ("song.wav --start 2", 2, "0:02.0 long"),
        ("song.wav --start 1:75", 2, "such as 83.5"),
        ("song.wav --duration 0", 2, "--duration"),
        ("song.wav --format flac --bits float", 2, "--bits 24"),
        ("song.iss song.wav", 2, "the mix first"),
        ("- -", 2, "standard input"),
        ("absent.wav song.iss", 3, "absent.wav: no such file"),
        ("other.wav", 3, "other.iss"),
        ("other.wav song.iss", 4, "other.wav: this is not the mix"),
        ("song.wav -o whole", 7, "--force"),
        ("song.wav --stem bass -fo song.wav", 7, "is an input"),
    ],
)
def test_decode_invalid_arguments_exit_without_output(directory, arguments, exit_code, expected):
    save_audio(directory / "other.wav", generate_noise(0, 2 * SAMPLE_RATE))
    initial_paths = sorted(directory.rglob("*"))
    assert expected in run_expecting_error(decode, *arguments.split(), exit_code=exit_code)
    assert sorted(directory.rglob("*")) == initial_paths


def test_decode_empty_output_path_is_rejected(directory):
    assert "empty" in run_expecting_error(decode, "song.wav", "-o", "", exit_code=2)


def test_decode_unsafe_stem_names_are_sanitised(directory):
    side_info = parse_side_info((directory / "song.iss").read_bytes())
    names = ["../x", "a/b", "CON", "\x1b]0;title\x07"]
    stems = tuple(
        replace(stem, name=name) for stem, name in zip(side_info.stems, names, strict=True)
    )
    (directory / "song.iss").write_bytes(pack_side_info(replace(side_info, stems=stems)))
    initial_paths = set(directory.rglob("*"))
    run_command(decode, "song.wav", "-o", "out")
    assert [path.parent for path in set(directory.rglob("*.wav")) - initial_paths] == [
        directory / "out"
    ] * 4
    assert run_expecting_error(decode, "song.wav", "--stem", "y", exit_code=2).isprintable()


@require_programs("bash", "ffmpeg", "sox", "flac")
def test_decode_through_pipes_equals_file_decode(directory):
    script = """
        ffmpeg -v error -i song.wav -f wav - | iss-decode - song.iss --stem keys -o - |
            flac -s - -o a.flac
        sox song.wav -t flac - | iss-decode - <(cat song.iss) --stem keys --format flac -o - |
            ffmpeg -v error -i - b.wav
        iss-encode in -q --mix <(flac -sc song.wav) --rate 24,96 --tune sdr -o - |
            iss-decode song.wav - --stem keys -o >(sox -t wav - c.wav) | cat
    """
    assert run_bash(script, directory).stdout == b""
    for name in ("a.flac", "b.wav", "c.wav"):
        assert np.array_equal(
            load_audio(directory / name), load_audio(directory / "whole" / "keys.wav")
        )


@require_programs("bash")
def test_decode_closed_pipe_exits_without_message(directory):
    process = run_bash(
        "iss-decode song.wav --stem keys -o /dev/stdout <&- | head -c 4", directory, exit_code=141
    )
    assert (process.stdout, process.stderr) == (b"RIFF", b"")


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_decode_on_terminal_shows_progress_and_rejects_binary(directory):
    def run_on_terminal(*arguments):
        controller, terminal = os.openpty()
        command = ["iss-decode", "song.wav", *arguments]
        process = subprocess.run(command, env=ENVIRONMENT, stdout=terminal, stderr=terminal)
        output = os.read(controller, 10000)
        os.close(controller)
        os.close(terminal)
        return process.returncode, output

    exit_code, output = run_on_terminal("--stem", "keys", "-o", "-")
    assert exit_code == 2 and b"binary data to a terminal" in output and b"RIFF" not in output
    exit_code, output = run_on_terminal()
    assert exit_code == 0 and b"decoding   0%" in output


@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM])
def test_decode_signal_while_writing_leaves_no_file(directory, signal_number, request):
    # A background job ignores SIGINT. A child inherits that, whereas a handler is reset by exec.
    previous_handler = signal.signal(signal_number, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal_number, previous_handler))
    (directory / "out").mkdir()
    os.mkfifo(directory / "out" / "vocals.wav")  # blocks the decoder in the middle of the song
    command = ["iss-decode", "song.wav", "-o", "out"]
    with (
        subprocess.Popen(command, env=ENVIRONMENT, stderr=subprocess.PIPE) as process,
        open(directory / "out" / "vocals.wav", "rb") as fifo,
    ):
        fifo.read(20000)
        process.send_signal(signal_number)
        fifo.read()
        assert b"Traceback" not in process.stderr.read()
    assert process.returncode == 128 + signal_number
    assert os.listdir(directory / "out") == ["vocals.wav"]
