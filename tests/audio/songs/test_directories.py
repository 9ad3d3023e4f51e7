import numpy as np
import pytest

from helpers.cli_helpers import generate_noise, save_audio
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.errors import InputError

A, B, C, D = (generate_noise(seed, 30_000) for seed in range(4))


def write_files(directory, files):
    for name, samples in files.items():
        save_audio(directory / f"{name}.wav", samples)
    return directory


def get_roles(song):
    return [stem.name for stem in song.stems], song.mix and song.mix.name


@pytest.mark.parametrize("mix_path", ["Tune - Master", "Tune", "mix", "Masters/Tune"])
@pytest.mark.parametrize("stems_directory", ["stems", "Tune_STEMS"])
def test_open_stem_set_mixdowns_beside_stems_directory_are_not_stems(
    tmp_path, mix_path, stems_directory
):
    write_files(tmp_path / stems_directory, {"bass": A, "drums": B, "vocals": C})
    outer_files = {
        mix_path: np.tanh(3 * (A + B + C)),
        "Tune (Inst)": np.tanh(3 * (A + B)),
        "ref": D,
    }
    song = open_stem_set([write_files(tmp_path, outer_files)])
    assert get_roles(song) == (["bass", "drums", "vocals"], mix_path.split("/")[-1])
    assert {file.path.stem for file in song.skipped if file.has_audio} == {"Tune (Inst)", "ref"}


def test_open_stem_set_stems_beside_old_stems_directory_are_used(tmp_path):
    write_files(tmp_path, {"a": A, "b": B, "mix": A + B, "old stems/c": C, "old stems/d": D})
    song = open_stem_set([tmp_path])
    assert get_roles(song) == (["a", "b"], "mix")
    assert song.skipped == ((tmp_path / "old stems", "a directory with 2 audio files", True),)


def test_open_stem_set_moisesdb_layout_sums_each_directory(tmp_path):
    write_files(tmp_path, {"drums/1f": A, "drums/2e": B[:1], "other_keys/3d": C, "vocals/4c": D})
    (tmp_path / "data.json").write_text("{}")
    song = open_stem_set([tmp_path])
    assert get_roles(song) == (["drums", "other_keys", "vocals"], None)
    assert np.array_equal(song.stems[0].signal.read(0, song.length), A + B[:1])


@pytest.mark.parametrize(
    ("suffixes", "channel_layout"),
    [
        ("L R C", 0x7),
        ("L R C S", 0x107),
        ("L R Ls Rs", 0x33),
        ("L R C Ls Rs", 0x37),
        ("L R C LFE Cs Ls Rs", 0x70F),
        ("L R C Lsr Rsr Lss Rss", 0x637),
        ("L R C LFE Ls Rs Lc Rc", 0xFF),
    ],
)
def test_open_stem_set_split_files_join_in_wav_order(tmp_path, suffixes, channel_layout):
    samples = generate_noise(5, channel_count=len(suffixes.split()))
    files = {
        f"Gtr.{suffix}": row[None] for suffix, row in zip(suffixes.split(), samples, strict=True)
    }
    song = open_stem_set([write_files(tmp_path, {**files, "b": B})])
    guitar, _ = song.stems
    assert song.channel_layouts == [channel_layout, channel_layout, 0x3]
    assert np.array_equal(guitar.signal.read(0, 8000), samples)
    assert (guitar.name, guitar.channel_layout) == ("Gtr", channel_layout)


def test_open_stem_set_ten_split_files_are_rejected(tmp_path):
    suffixes = ["L", "C", "R", "Lss", "Rss", "Lsr", "Rsr", "LFE", "Lts", "Rts"]
    write_files(tmp_path, {f"Bed.{suffix}": A[:1] for suffix in suffixes})
    with pytest.raises(InputError, match="split into 10 channels"):
        open_stem_set([tmp_path])
