"""Windows cannot delete a directory that holds an open file. Linux lists them in /proc."""

import os
import shutil
import tempfile
from pathlib import Path

import pytest

from helpers.song_factory import write_song
from isscodec.audio.songs.discovery import SongLocation
from isscodec.evaluation import trial
from isscodec.evaluation.settings import SweepSettings
from isscodec.runtime.source_digest import compute_source_digest
from isscodec.separation.guides.espeak import PROGRAM, synthesise_speech

DESCRIPTOR_DIRECTORY = Path("/proc/self/fd")
pytestmark = pytest.mark.skipif(not DESCRIPTOR_DIRECTORY.is_dir(), reason="needs /proc")


@pytest.fixture
def open_paths_per_cleanup(monkeypatch):
    records, original_exit = [], tempfile.TemporaryDirectory.__exit__

    def record_and_exit(directory, *exception):
        paths = [os.path.realpath(link) for link in DESCRIPTOR_DIRECTORY.iterdir()]
        prefix = os.path.realpath(directory.name)
        records.append([path for path in paths if path.startswith(prefix)])
        original_exit(directory, *exception)

    monkeypatch.setattr(tempfile.TemporaryDirectory, "__exit__", record_and_exit)
    return records


@pytest.mark.skipif(not shutil.which(PROGRAM), reason="needs espeak-ng")
def test_synthesise_speech_cleanup_finds_no_open_file(open_paths_per_cleanup):
    assert synthesise_speech("hello", "en").read(0, 8000).any()
    assert open_paths_per_cleanup == [[]]


def test_run_trial_success_or_failure_leaves_no_open_file(
    open_paths_per_cleanup, tmp_path, monkeypatch
):
    song = SongLocation("song", write_song(tmp_path / "song"))
    opus_trial = trial.Trial(song, "opus", 32, SweepSettings(), 1, compute_source_digest())
    trial.run_trial(opus_trial)

    def raise_memory_error(*arguments):
        raise MemoryError

    monkeypatch.setattr(trial, "evaluate_stems", raise_memory_error)
    with pytest.raises(MemoryError):
        trial.run_trial(opus_trial)
    assert open_paths_per_cleanup == [[], []]
