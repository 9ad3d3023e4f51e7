import numpy as np
import pytest

from helpers.cli_helpers import (
    compute_snr_db,
    generate_noise,
    require_programs,
    run_bash,
    save_audio,
)
from isscodec.audio.songs.stem_set import StemSet, open_stem_set
from isscodec.errors import InputError

A, B, C, D = (generate_noise(seed) for seed in range(4))


def write_files(directory, **files):
    for name, samples in files.items():
        save_audio(directory / f"{name}.wav", samples)
    return directory


def get_stem_names(song: StemSet) -> list[str]:
    return [stem.name for stem in song.stems]


def test_open_stem_set_non_audio_and_hidden_files_are_skipped(tmp_path):
    write_files(tmp_path, bass=A, drums=B, MASTER=A + B)
    save_audio(tmp_path / "__MACOSX" / "bass.wav", A)
    ignored_names = [
        "._bass.wav",
        ".DS_Store",
        "bass.wav.asd",
        "bass.wav.reapeaks",
        "cover.jpg",
        "README",
    ]
    for name in ignored_names:
        (tmp_path / name).write_bytes(np.random.default_rng(0).bytes(5000))
    for paths in ([tmp_path], sorted(tmp_path.iterdir())):
        song = open_stem_set(paths)
        assert (get_stem_names(song), song.mix.name) == (["bass", "drums"], "MASTER")
        assert {path.name for path, *_ in song.skipped} >= set(ignored_names)


def test_open_stem_set_unreadable_stem_is_rejected(tmp_path):
    (write_files(tmp_path, bass=A, drums=B) / "vocals.wav").write_bytes(b"RIFF")
    with pytest.raises(InputError, match=r"vocals\.wav"):
        open_stem_set([tmp_path])


def test_open_stem_set_two_mixes_require_mix_and_neither_is_a_stem(tmp_path):
    write_files(tmp_path, bass=A, drums=B, mix=A + B, Master=2 * (A + B))
    with pytest.raises(InputError, match="`mix`"):
        open_stem_set([tmp_path])
    write_files(tmp_path, final=3 * (A + B))
    song = open_stem_set([tmp_path], tmp_path / "." / "final.wav")
    assert (get_stem_names(song), song.mix.name) == (["bass", "drums"], "final")


@pytest.mark.parametrize("mix", [None, A + B + C + D, np.tanh(3 * (A + B + C + D))])
def test_open_stem_set_submixes_are_skipped(tmp_path, mix):
    write_files(tmp_path, kick=A, snare=B, bass=C, vocals=D, drums=A + B, accompaniment=A + B + C)
    if mix is not None:
        save_audio(tmp_path / "mixture.wav", mix)
    song = open_stem_set([tmp_path])
    assert get_stem_names(song) == ["bass", "kick", "snare", "vocals"]
    assert song.skipped[1][:2] == (tmp_path / "drums.wav", "the same as kick + snare")
    assert (song.mix is None) == (mix is None)


def test_open_stem_set_sum_of_all_stems_with_any_name_is_the_mix(tmp_path):
    song = open_stem_set([write_files(tmp_path, bass=A, drums=B, **{"Song v3": A + B})])
    assert (get_stem_names(song), song.mix.name) == (["bass", "drums"], "Song v3")


def test_open_stem_set_accompaniment_equal_to_one_stem_is_skipped(tmp_path):
    song = open_stem_set([write_files(tmp_path, accompaniment=A, piano=A, vocals=B, mix=A + B)])
    assert get_stem_names(song) == ["piano", "vocals"]


@pytest.mark.parametrize(
    "stems",
    [[A, A, B], [A, -A, B], [A, A * 0, B * 0], [A, B, A + B], [A[:, :1], A[:, :1], 2 * A[:, :1]]],
    ids=["doubled", "cancelling", "silent", "parallel bus", "one sample"],
)
def test_open_stem_set_stems_contained_in_the_mix_are_kept(tmp_path, stems):
    song = open_stem_set(
        [write_files(tmp_path, **dict(zip("abc", stems, strict=True)), mix=sum(stems))]
    )
    assert get_stem_names(song) == ["a", "b", "c"]


@pytest.mark.parametrize("channels", [["L", "R"], ["L", "R", "C", "LFE", "Ls", "Rs"]])
def test_open_stem_set_split_channels_form_one_stem(tmp_path, channels):
    guitar = generate_noise(5, channel_count=len(channels))
    files = {f"Gtr.{name}": row[None] for name, row in zip(channels, guitar, strict=True)}
    song = open_stem_set(
        [write_files(tmp_path, **files, **{"Tom.L": A[:1], "Vox L": B[:1], "Vox R": C[:1]})]
    )
    assert get_stem_names(song) == ["Gtr", "Tom.L", "Vox L", "Vox R"]
    assert np.array_equal(song.stems[0].signal.read(0, 8000), guitar)


def test_open_stem_set_resampled_stems_keep_format_and_duration(tmp_path):
    save_audio(tmp_path / "a.wav", A, 96000, "PCM_24")
    save_audio(tmp_path / "b.flac", B[:, :100], 48000, format="FLAC")
    assert open_stem_set([tmp_path]).sample_rate == 96000
    save_audio(tmp_path / "mix.wav", C[:, :3000], 48000)
    song = open_stem_set([tmp_path])
    assert (song.sample_rate, song.length) == (48000, 4000)
    assert [(stem.signal.length, stem.sample_format) for stem in song.stems] == [
        (4000, "24"),
        (100, "16"),
    ]


@pytest.mark.parametrize(
    "pair", [("a.wav", "a.flac"), ("Bass.wav", "bass.aif"), ("é.wav", "e\u0301.aif")]
)
def test_open_stem_set_colliding_output_names_are_rejected(tmp_path, pair):
    with pytest.raises(InputError, match="share one output"):
        open_stem_set([save_audio(tmp_path / pair[0], A), save_audio(tmp_path / pair[1], B)])


@pytest.mark.parametrize("stem_count", [0, 1, 65])
def test_open_stem_set_stem_count_out_of_range_is_rejected(tmp_path, stem_count):
    write_files(tmp_path, **{f"s{index}": generate_noise(index, 10) for index in range(stem_count)})
    with pytest.raises(InputError, match=f"found {stem_count} stem"):
        open_stem_set([tmp_path])


def test_open_stem_set_single_track_file_is_rejected(tmp_path):
    with pytest.raises(InputError, match="is one recording"):
        open_stem_set([save_audio(tmp_path / "a.wav", A)])


def test_open_stem_set_stems_file_gives_stems_and_mix(stems_file):
    song = open_stem_set([stems_file])
    assert get_stem_names(song) == ["Drums", "Bass", "Other", "Vox"]
    total = sum(stem.signal.read(0, song.length) for stem in song.stems)
    assert compute_snr_db(song.mix.signal.read(0, song.length), total) > 12


@require_programs("ffmpeg")
def test_open_stem_set_stems_file_without_names_has_numbered_stems(tmp_path, stems_file):
    run_bash(f"ffmpeg -v error -i '{stems_file}' -map 0:a -t 1 -c copy bare.stem.mp4", tmp_path)
    assert get_stem_names(open_stem_set([tmp_path])) == ["Stem 1", "Stem 2", "Stem 3", "Stem 4"]


def test_open_stem_set_stems_file_with_equal_names_has_numbered_stems(tmp_path, stems_file):
    (tmp_path / "a").write_bytes(stems_file.read_bytes().replace(b'"Other"', b'"Drums"'))
    assert get_stem_names(open_stem_set([tmp_path / "a"])) == [
        "Drums 1",
        "Bass 2",
        "Drums 3",
        "Vox 4",
    ]
