import pytest
from click.testing import CliRunner

import isscodec
from helpers.song_factory import write_song
from isscodec.cli import decode, remix


@pytest.fixture(scope="module")
def song_directory(tmp_path_factory):
    song = write_song(tmp_path_factory.mktemp("song"), names=("bass", "Lead & $voice"))
    isscodec.encode_files(song)
    isscodec.embed_side_info(song / "mixture.wav", output=song / "embedded.wav")
    return song


@pytest.mark.parametrize(
    ("shell", "line", "expected"),
    [
        ("bash", "iss-decode mixture.wav --stem b", "plain,bass"),
        ("bash", "iss-decode other.mp3 mixture.iss --stem l", "plain,'Lead & $voice'"),
        ("bash", "iss-remix embedded.wav --solo bass --gain b", "plain,bass="),
        ("bash", "iss-remix mixture.wav --gain lead = 3 --mute b", "plain,bass"),
        ("bash", "iss-remix absent.wav --mute b", ""),
        ("bash", "iss-remix bass.wav --mute b", ""),
        ("zsh", "iss-remix mixture.wav --mute l", "plain\nLead & $voice\n_"),
        ("zsh", "iss-decode mixture.wav --group all=lead,b", "plain\nall=lead,bass\n_"),
        ("fish", "iss-remix embedded.wav --mute l", "plain,Lead & $voice"),
    ],
)
def test_completion_lists_stem_names(song_directory, monkeypatch, shell, line, expected):
    monkeypatch.chdir(song_directory)
    words = line.split()
    environment = {
        f"_{words[0].upper().replace('-', '_')}_COMPLETE": f"{shell}_complete",
        "COMP_WORDS": line,
        "COMP_CWORD": words[-1] if shell == "fish" else str(len(words) - 1),
    }
    command = decode.main if words[0] == "iss-decode" else remix.main
    result = CliRunner().invoke(command, env=environment, catch_exceptions=False)
    assert result.stdout.strip() == expected
