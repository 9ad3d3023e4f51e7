import io

import numpy as np
import pytest

from helpers.cli_helpers import SAMPLE_RATE, generate_noise, load_audio, save_audio
from isscodec.audio.outputs import check_outputs, open_atomic_outputs
from isscodec.audio.provenance import is_unmodified_output
from isscodec.audio.writing.files import write_audio
from isscodec.audio.writing.formats import AudioFormat
from isscodec.bitstream.chunks import SIGNATURE
from isscodec.errors import OutputError

SAMPLES = generate_noise(0, 8001, channel_count=1)


def write_marked(path, output_type="decoded", sample_format="24"):
    audio_format = AudioFormat(
        path.suffix[1:], SAMPLE_RATE, *SAMPLES.shape, sample_format, output_type
    )
    with open_atomic_outputs([path]) as (file,):
        write_audio(file, [SAMPLES], audio_format)
    return audio_format


@pytest.mark.parametrize("container", ["wav", "flac", "aiff"])
def test_marker_in_file_and_stream_is_identical_and_valid(tmp_path, container):
    path, stream = tmp_path / f"a.{container}", io.BytesIO()
    write_audio(stream, [SAMPLES[:, :99], SAMPLES[:, 99:]], write_marked(path))
    assert stream.getvalue() == path.read_bytes()
    assert np.array_equal(load_audio(path), SAMPLES)
    assert is_unmodified_output(path, "decoded")
    assert not is_unmodified_output(path, "separated")


@pytest.mark.parametrize("container", ["wav", "flac", "aiff"])
def test_marker_after_any_edit_is_invalid(tmp_path, container):
    write_marked(path := tmp_path / f"a.{container}")
    data = path.read_bytes()
    edits = [data + b"\0", data[:-1], data[:-5]]
    for index in (5, len(data) // 2, len(data) - 1):
        edits.append(data[:index] + bytes([data[index] ^ 1]) + data[index + 1 :])
    for edited in edits:
        path.write_bytes(edited)
        assert not is_unmodified_output(path, "decoded")


def test_check_outputs_with_force_replaces_only_explicit_or_marked_files(tmp_path):
    marked, empty, explicit, first, second = paths = [tmp_path / f"{name}.wav" for name in "abcde"]
    write_marked(marked)
    empty.touch()
    for path in (explicit, first, second):
        save_audio(path, SAMPLES)
    implicit = dict.fromkeys([marked, empty, first, second], "decoded")
    check_outputs([marked, empty, explicit], force=True, implicit_types=implicit)
    for force, expected in ((True, [first, second]), (False, paths)):
        with pytest.raises(OutputError) as error:
            check_outputs(paths, force=force, implicit_types=implicit)
        assert [path for path in paths if str(path) in str(error.value)] == expected


def test_check_outputs_implicit_side_info_needs_the_signature(tmp_path):
    path = tmp_path / "setup.iss"
    path.write_bytes(SIGNATURE + b"\1")
    check_outputs([path], force=True, implicit_types={path: "side"})
    path.write_text("[Setup]")
    with pytest.raises(OutputError, match="`force=True` does not replace"):
        check_outputs([path], force=True, implicit_types={path: "side"})
