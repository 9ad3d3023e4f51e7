import ast
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import tomllib
from contextlib import closing
from http.client import HTTPConnection
from pathlib import Path
from urllib.parse import urlsplit

import numpy as np
import pytest
import soundfile

import isscodec
from helpers.cli_helpers import load_audio, run_expecting_error, save_audio
from isscodec.cli.play import main
from isscodec.web import waveforms

WEB_PACKAGE = Path(waveforms.__file__).parent
DEFAULT_CONTROLS = {"gainDb": 0, "pan": 0, "isMuted": False, "isSoloed": False}


def send_request(url, path="", method="GET", body=None, **headers):
    """Return the status, headers and body. `path` is relative to `url` unless it starts with /."""
    parts = urlsplit(url)
    with closing(HTTPConnection(parts.netloc, timeout=60)) as connection:
        target = path if path.startswith("/") else parts.path + path
        connection.request(method, target, body, {"Content-Type": "application/json", **headers})
        response = connection.getresponse()
        return response.status, response.headers, response.read()


def export_remix(server, song_index=0, muted_index=2, **overrides):
    """Return the last status code, and the file or the error's JSON."""
    stems = [{**DEFAULT_CONTROLS, "isMuted": index == muted_index} for index in range(3)]
    settings = {"format": "wav", "range": None, "layerIndex": 1, "isKaraoke": False, "stems": stems}
    status, _, body = send_request(
        server.url,
        f"songs/{song_index}/exports",
        "POST",
        json.dumps(settings | overrides),
        Origin=f"http://{urlsplit(server.url).netloc}",
    )
    if status == 200:
        path = f"exports/{json.loads(body)['id']}/file"
        while (response := send_request(server.url, path))[0] == 409:
            time.sleep(0.02)
        status, _, body = response
    return status, body


@pytest.mark.parametrize(
    ("path", "method", "headers"),
    [
        ("/", "GET", {}),
        ("/songs/0", "GET", {}),
        ("/%FF%C3%A9/songs", "GET", {}),
        ("/static/player.js", "GET", {}),
        ("songs", "GET", {"Host": "rebound.invalid"}),
        ("songs", "GET", {"Host": "127.0.0.1:1"}),
        ("songs", "GET", {"Origin": "http://other.invalid"}),
        ("songs", "GET", {"Origin": "null"}),
        ("songs/0/exports", "POST", {}),
        ("exports/1", "DELETE", {"Origin": "http://127.0.0.1:1"}),
    ],
)
def test_request_with_wrong_token_host_or_origin_is_forbidden(server, path, method, headers):
    assert send_request(server.url, path, method, **headers)[0] == 403


def test_server_has_loopback_url_restrictive_policy_and_single_use_launch_url(server):
    status, headers, _ = send_request(server.url)
    assert status == 200 and urlsplit(server.url).hostname == "127.0.0.1"
    assert headers["Content-Security-Policy"].startswith("default-src 'self';")
    status, headers, _ = send_request(server.launch_url)
    assert (status, headers["Location"]) == (302, urlsplit(server.url).path)
    assert send_request(server.launch_url)[0] == 403


@pytest.mark.parametrize(
    ("path", "expected_status"),
    [
        ("songs/3", 400),
        ("songs/0/mix/1", 400),
        ("songs/0/layers/2/0", 400),
        ("songs/0/waveforms/1", 400),
        ("exports/99/file", 400),
        ("songs/a-noise.flac", 404),
        ("static/../player.py", 404),
        ("static/%2e%2e/player.py", 404),
    ],
)
def test_request_outside_served_songs_gets_json_error(server, path, expected_status):
    status, _, body = send_request(server.url, path)
    assert status == expected_status and json.loads(body)["error"]


def test_directory_lists_sidecar_and_embedded_songs_and_wrong_mix_fails_alone(library, tmp_path):
    side_info_path = library / "a-noise.iss"
    isscodec.embed_side_info(library / "a-noise.flac", side_info_path, output=tmp_path / "b.FLAC")
    for name in ("a.flac", ".hidden.flac"):
        shutil.copy(library / "b-tones.flac", tmp_path / name)
        shutil.copy(side_info_path, (tmp_path / name).with_suffix(".iss"))
    shutil.copy(library / "no-side-info.wav", tmp_path)
    save_audio(tmp_path / "plain.aiff", np.zeros((2, 100)), format="AIFF")
    (tmp_path / "empty.mp3").touch()
    with isscodec.serve_player(tmp_path) as server:
        assert json.loads(send_request(server.url, "songs")[2])["labels"] == ["a.flac", "b.FLAC"]
        status, _, body = send_request(server.url, "songs/0")
        assert status == 422 and b"not the mix that was encoded" in body
        assert json.loads(send_request(server.url, "songs/1")[2])["length"] == 12000


def test_compute_peaks_with_bins_across_reads_equals_direct_maximum(library, monkeypatch):
    for name, value in (("MAX_BIN_COUNT", 17), ("PAGE_LENGTH", 3000), ("READ_LENGTH", 500)):
        monkeypatch.setattr(waveforms, name, value)
    with isscodec.open_stems(library / "a-noise.flac") as reader:
        signals = np.abs([reader.read_mix(), *reader.read().values()])
        page_count = waveforms.WaveformLayout(reader.length).page_count
        peaks = np.hstack([waveforms.compute_peaks(reader, index) for index in range(page_count)])
    expected = [signals[..., start : start + 706].max((1, 2)) for start in range(0, 12000, 706)]
    assert np.array_equal(peaks.T, expected)


def test_export_range_of_delayed_copy_uses_song_timeline_and_is_deleted(
    library, tmp_path, monkeypatch
):
    mix = load_audio(library / "a-noise.flac")
    copy_path = save_audio(tmp_path / "copy.wav", np.pad(mix, ((0, 0), (800, 0))), 16000)
    (temporary_directory := tmp_path / "temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(temporary_directory))
    with isscodec.serve_player(copy_path, library / "a-noise.iss") as server:
        export_remix(server)
        _, body = export_remix(server, muted_index=None, range=[1001, 7003], format="flac")
        assert len(os.listdir(temporary_directory)) == 1
    assert np.array_equal(soundfile.read(io.BytesIO(body))[0].T, mix[:, 1001:7003])
    assert not os.listdir(temporary_directory)


@pytest.mark.parametrize(
    ("song_index", "overrides", "expected"),
    [
        (0, {"format": "../x"}, "format"),
        (0, {"stems": [DEFAULT_CONTROLS]}, "invalid"),
        (0, {"stems": [{**DEFAULT_CONTROLS, "isMuted": True}] * 3}, "every stem is muted"),
        (0, {"layerIndex": "1"}, "invalid"),
        (2, {}, "vocals cannot be separated"),
    ],
)
def test_export_with_invalid_settings_reports_cause(server, song_index, overrides, expected):
    status, body = export_remix(server, song_index, **overrides)
    assert status in (400, 422) and expected in json.loads(body)["error"]


def test_command_with_invalid_input_prints_one_line(library, server, tmp_path):
    mix_path, port = library / "a-noise.flac", urlsplit(server.url).port
    for arguments, exit_code, expected in [
        ([tmp_path], 3, "contains no mix"),
        ([tmp_path / "missing.wav"], 3, "missing.wav"),
        ([library, library / "a-noise.iss"], 2, "is a directory, so SIDE"),
        (["-"], 2, "cannot read a pipe"),
        ([mix_path, library / "b-tones.iss"], 4, "not the mix"),
        ([mix_path, "--port", port], 2, f"cannot listen on --port {port}"),
        ([mix_path, "--port", 70000], 2, "--port must be"),
    ]:
        assert expected in run_expecting_error(main, *arguments, exit_code=exit_code)


def test_command_prints_url_opens_browser_and_stops_on_signal(library):
    script = "import webbrowser as w; w.open = print; from isscodec.cli.play import main; main()"
    command = [sys.executable, "-uc", script, "-q", library / "a-noise.flac"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        try:
            url, launch_url = (process.stdout.readline().decode().strip() for _ in range(2))
            assert send_request(launch_url)[1]["Location"] == urlsplit(url).path
            assert send_request(url, "songs/0/mix/0")[0] == 200
        finally:
            process.terminate()
        assert (process.wait(30), process.stderr.read()) == (128 + signal.SIGTERM, b"")


def test_web_package_imports_only_public_api_and_text_utilities():
    modules = {
        node.module.split(".")[1]
        for path in WEB_PACKAGE.glob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.startswith("isscodec.")
    }
    assert modules == {"web", "arguments", "text"}


def test_package_data_patterns_match_every_static_file():
    project = tomllib.loads((WEB_PACKAGE.parents[1] / "pyproject.toml").read_text())
    patterns = project["tool"]["setuptools"]["package-data"]["isscodec.web"]
    packaged = {path for pattern in patterns for path in WEB_PACKAGE.glob(pattern)}
    assert packaged >= set(WEB_PACKAGE.glob("static/**/*.*"))
