import pytest

from isscodec.audio.songs.discovery import find_songs
from isscodec.errors import InputError


def create_files_and_find_songs(root, *files):
    for file in files:
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        (root / file).touch()
    return [song.name for song in find_songs(root)]


def test_find_songs_unrelated_files_and_link_cycles_are_ignored(tmp_path):
    songs = [
        "test/A - x.y/mixture.wav",
        "train/A - x.y/Mix.FLAC",
        "b.stem.mp4",
        "c/1.wav",
        "c/2.wav",
    ]
    ignored_files = [
        "._b.stem.mp4",
        "__MACOSX/d/mix.wav",
        "a.mp3",
        "z.mp3",
        "c/old/1.wav",
        "c/old/2.wav",
    ]
    (tmp_path / "loop").symlink_to(tmp_path)
    assert create_files_and_find_songs(tmp_path, *songs, *ignored_files) == [
        "b",
        "c",
        "test/A - x.y",
        "train/A - x.y",
    ]


def test_find_songs_colliding_names_keep_the_suffix(tmp_path):
    assert create_files_and_find_songs(tmp_path, "a/mix.wav", "a.stem.mp4") == ["a", "a.stem.mp4"]


def test_find_songs_root_that_is_a_song_gives_its_name(tmp_path):
    assert create_files_and_find_songs(
        tmp_path / "song", "mix.wav", "decoded/a.wav", "decoded/b.wav"
    ) == ["song"]
    (tmp_path / "x.stem.mp4").touch()
    assert create_files_and_find_songs(tmp_path / "x.stem.mp4") == ["x"]


@pytest.mark.parametrize("root", ["", "missing"])
def test_find_songs_empty_or_missing_root_is_rejected(tmp_path, root):
    with pytest.raises(InputError):
        find_songs(tmp_path / root)


def test_find_songs_data_set_layouts_give_one_song_each(tmp_path):
    slakh = ["train/Track1/mix.flac", "train/Track1/stems/S00.flac", "train/Track1/stems/S01.flac"]
    moisesdb = [f"v0.1/id/{path}.wav" for path in ("drums/1", "drums/2", "bass/3")]
    stems_files = ["dj/a.stem.m4a", "dj/b.STEM.M4A"]
    expected = ["dj/a", "dj/b", "train/Track1", "v0.1/id"]
    assert create_files_and_find_songs(tmp_path, *slakh, *moisesdb, *stems_files) == expected


def test_find_songs_album_master_does_not_hide_songs(tmp_path):
    files = ["master.wav", "a/1.wav", "a/2.wav", "b/1.wav", "b/2.wav"]
    assert create_files_and_find_songs(tmp_path, *files, "Masters/a.wav", "Masters/b.wav") == [
        "a",
        "b",
    ]
