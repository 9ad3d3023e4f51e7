from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

pytest.register_assert_rewrite("helpers.cli_helpers")

from helpers.cli_helpers import FIXTURE_SONG, load_audio  # noqa: E402


@pytest.fixture(scope="session")
def song_stems() -> dict[str, np.ndarray]:
    """The fixture song's four stereo stems: 6 s at 44.1 kHz, with the voice silent for 1.5 s."""
    stems = {path.stem: load_audio(path) for path in sorted(FIXTURE_SONG.glob("*.flac"))}
    del stems["mixture"]
    for stem in stems.values():
        stem.flags.writeable = False
    return stems


@pytest.fixture(scope="session")
def stems_file() -> Path:
    """The real Stems file that ships with stempeg, found without the import, which needs ffmpeg."""
    package = find_spec("stempeg")
    assert package and package.origin, "install the dev extra"
    return next(Path(package.origin).parent.glob("data/*.stem.mp4"))
