import json
import subprocess
import sys

from helpers.cli_helpers import FIXTURE_SONG, run_command, run_expecting_error
from helpers.side_info_factory import create_side_info
from isscodec.bitstream.container import pack_side_info
from isscodec.bitstream.side_info import StemInfo
from isscodec.cli.info import main

SIDE_INFO_BYTES = pack_side_info(create_side_info())


def test_info_parts_sum_to_file_size():
    report = json.loads(run_command(main, "-", "--json", stdin=SIDE_INFO_BYTES).stdout)
    assert [stem["name"] for stem in report["stems"]] == ["bass", "drums", "other", "vocals"]
    assert sum(report["spent"].values()) == report["layers"][-1]["bytes"] == len(SIDE_INFO_BYTES)
    assert report["spent"]["model"] == report["spent"]["layer 2"] == 3 * 40


def test_info_control_characters_in_names_are_escaped():
    data = pack_side_info(create_side_info(stems=(StemInfo("a\x1b[2J\nb", 1, "24"),)))
    assert r"a\x1b[2J\nb" in run_command(main, "-", stdin=data).stdout


def test_info_check_lists_corrupt_segment():
    assert "intact" in run_command(main, "-", "--check", stdin=SIDE_INFO_BYTES).stdout
    assert (
        "segment 3"
        in run_command(main, "-", "--check", stdin=SIDE_INFO_BYTES[:-1], exit_code=5).stderr
    )


def test_info_invalid_input_reports_cause(tmp_path):
    assert "not side information" in run_expecting_error(main, __file__, exit_code=5)
    assert "is audio" in run_expecting_error(main, FIXTURE_SONG / "bass.flac", exit_code=3)
    assert "no such file" in run_expecting_error(main, tmp_path / "none.iss", exit_code=3)
    assert "truncated" in run_expecting_error(main, "-", stdin=SIDE_INFO_BYTES[:100], exit_code=5)


def test_info_imports_no_numerical_library():
    script = (
        "import sys; from isscodec.cli import info, pack, remix;"
        "info.main(['-'], standalone_mode=False);"
        "assert not {'numpy', 'av', 'numba'} & set(sys.modules)"
    )
    process = subprocess.run(
        [sys.executable, "-c", script], input=SIDE_INFO_BYTES, capture_output=True
    )
    assert process.returncode == 0, process.stderr
