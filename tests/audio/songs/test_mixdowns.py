import numpy as np
import pytest
import scipy.signal

from helpers.cli_helpers import SAMPLE_RATE, generate_noise, require_programs, run_bash, save_audio
from isscodec.audio.songs.name_hints import get_name_hint
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.errors import InputError


def write_files(directory, files):
    for name, samples in files.items():
        save_audio(directory / f"{name}.wav", samples, subtype="FLOAT")
    return directory


def apply_mastering(samples, delay=0):
    """A high-pass, a treble boost, saturation and a delay."""
    filtered = scipy.signal.sosfilt(
        scipy.signal.butter(2, 40, "high", fs=SAMPLE_RATE, output="sos"), samples
    )
    filtered = scipy.signal.lfilter([1.4, -0.5], 1, filtered)
    limited = 0.7 * np.tanh(filtered * 0.5 / filtered.std())
    return np.pad(limited, [(0, 0), (delay, 0)]) if delay >= 0 else limited[:, -delay:]


def get_stem_names(song):
    return {stem.name for stem in song.stems}


@pytest.mark.parametrize("name", ["Song_Master", "Song - Mix v3", "Song"])
@pytest.mark.parametrize("delay", [0, 77_001, -20_000])
def test_open_stem_set_mastered_mixdown_becomes_mix(tmp_path, song_stems, name, delay):
    master = apply_mastering(sum(song_stems.values()), delay)
    song = open_stem_set([write_files(tmp_path, {**song_stems, name: master})])
    assert (get_stem_names(song), song.mix.name, song.warnings) == (set(song_stems), name, ())


@pytest.mark.parametrize("instrumental_name", ["Song (Instrumental Master)", "Song b"])
@pytest.mark.parametrize("delay", [0, 50_000])
def test_open_stem_set_partial_mixdowns_list_their_stems(
    tmp_path, song_stems, instrumental_name, delay
):
    mix, vocals = sum(song_stems.values()), song_stems["vocals"]
    mixdowns = {"Song_Master": mix, instrumental_name: mix - vocals, "Song Acapella": vocals}
    mastered = {name: apply_mastering(samples, delay) for name, samples in mixdowns.items()}
    song = open_stem_set([write_files(tmp_path, {**song_stems, **mastered})])
    assert (get_stem_names(song), song.mix.name) == (set(song_stems), "Song_Master")
    assert {mixdown.paths[0].stem: mixdown.stem_names for mixdown in song.mixdowns} == {
        instrumental_name: ("bass", "drums", "keys"),
        "Song Acapella": ("vocals",),
    }
    assert all(abs(mixdown.delay - delay) <= 32 for mixdown in song.mixdowns)
    assert {file.path for file in song.skipped} == {mixdown.paths[0] for mixdown in song.mixdowns}


@require_programs("ffmpeg")
def test_open_stem_set_lossy_mixdown_at_other_rate_sets_song_rate(tmp_path, song_stems):
    write_files(tmp_path, {"master": apply_mastering(sum(song_stems.values()), 30_000)})
    write_files(tmp_path / "song", song_stems)
    run_bash("ffmpeg -v error -i master.wav -ar 48000 -b:a 128k song/Tune.mp3", tmp_path)
    song = open_stem_set([tmp_path / "song"])
    assert (get_stem_names(song), song.mix.name) == (set(song_stems), "Tune")
    assert song.sample_rate == 48000


@pytest.mark.parametrize("other_name", ["Song - Mix v3", "mixture"])
def test_open_stem_set_two_full_mixes_need_a_choice(tmp_path, song_stems, other_name):
    mix = sum(song_stems.values())
    write_files(tmp_path, {**song_stems, "Song_Master": apply_mastering(mix), other_name: mix})
    with pytest.raises(InputError, match="could each be the mix") as error:
        open_stem_set([tmp_path])
    assert "Song_Master" in str(error.value) and other_name in str(error.value)
    song = open_stem_set([tmp_path], tmp_path / "Song_Master.wav")
    assert get_stem_names(song) == set(song_stems)


@pytest.mark.parametrize("mix_name", [None, "mixture", "Song", "Song_Master"])
@pytest.mark.parametrize("vocal_name", ["vocals", "Acapella"])
def test_open_stem_set_instrumental_of_two_stem_song_is_a_stem(
    tmp_path, song_stems, mix_name, vocal_name
):
    mix, vocals = sum(song_stems.values()), song_stems["vocals"]
    stems = {vocal_name: vocals, "Instrumental": mix - vocals}
    write_files(tmp_path, {**stems, **({mix_name: apply_mastering(mix)} if mix_name else {})})
    song = open_stem_set([tmp_path])
    assert (get_stem_names(song), song.mix and song.mix.name) == (set(stems), mix_name)


def test_open_stem_set_stems_with_mixdown_names_or_bleed_are_kept(tmp_path, song_stems):
    bass, drums, keys, vocals = song_stems.values()
    stems = {
        "Bass Master": bass,
        "Drum Mix": drums + 0.1 * (bass + keys),
        "Inst 1": keys + 0.1 * drums,
        "Vox Final": vocals + 0.1 * (drums + keys + bass),
    }
    song = open_stem_set(
        [write_files(tmp_path, {**stems, "mix": apply_mastering(sum(stems.values()))})]
    )
    assert (get_stem_names(song), song.warnings) == (set(stems), ())


def test_open_stem_set_parallel_bus_is_kept_with_warning(tmp_path):
    stems = {
        name: generate_noise(seed, 40_000) for seed, name in enumerate(["kick", "snare", "b", "c"])
    }
    stems["crush"] = 0.1 * apply_mastering(stems["kick"] + stems["snare"])
    song = open_stem_set([write_files(tmp_path, stems)])
    assert get_stem_names(song) == set(stems)
    assert "crush is taken as a stem, although it resembles kick + snare" in song.warnings[0]


def test_open_stem_set_master_without_unused_track_becomes_mix(tmp_path, song_stems):
    files = {**song_stems, "click": generate_noise(0, 6 * SAMPLE_RATE)}
    files["Song_Master"] = apply_mastering(sum(song_stems.values()))
    assert open_stem_set([write_files(tmp_path, files)]).mix.name == "Song_Master"


@pytest.mark.parametrize("channel", [0, 5])
@pytest.mark.parametrize("is_submix", [False, True])
def test_open_stem_set_brief_difference_in_one_channel_is_not_redundant(
    tmp_path, channel, is_submix
):
    a, b, c, d = (generate_noise(seed, 200_000, channel_count=6) for seed in range(4))
    edited = a + b if is_submix else a.copy()
    edited[channel, 101_500:101_900] = 0
    stems = {"a": a, "b": b, "c": c, "d": d, "edited": edited}
    mix = edited + c + d + (0 if is_submix else b)
    assert get_stem_names(open_stem_set([write_files(tmp_path, {**stems, "mix": mix})])) == set(
        stems
    )


def test_open_stem_set_submix_with_briefly_active_stem_is_skipped(tmp_path):
    a, b, c, fill = (generate_noise(seed, 200_000) for seed in range(4))
    fill[:, :101_500] = fill[:, 101_900:] = 0
    song = open_stem_set([write_files(tmp_path, dict(a=a, b=b, c=c, fill=fill, bus=a + b + fill))])
    (mixdown,) = song.mixdowns
    assert (mixdown.stem_names, mixdown.absent_stem_names) == (("a", "b", "fill"), ("c",))
    assert mixdown.is_exact and song.mix is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("SongMaster2", "mix"),
        ("Song_INST_master", "instrumental"),
        ("no_vocals", "instrumental"),
        ("Song (A Cappella)", "a cappella"),
        ("Jazzmaster", None),
        ("Remix Synth", None),
    ],
)
def test_get_name_hint_whole_words_give_hint(name, expected):
    assert get_name_hint(name) == expected


def test_open_stem_set_several_microphones_on_one_source_are_stems(tmp_path, song_stems):
    keys = song_stems["keys"]
    stems = {
        "keys a": keys + 0.02 * generate_noise(0, keys.shape[1]),
        "keys b": scipy.signal.lfilter([0.6, 0.3], 1, keys)
        + 0.02 * generate_noise(1, keys.shape[1]),
        "keys c": 0.5 * np.roll(keys, 9, axis=1) + 0.02 * generate_noise(2, keys.shape[1]),
        "vocals": song_stems["vocals"],
    }
    assert get_stem_names(open_stem_set([write_files(tmp_path, stems)])) == set(stems)


def test_open_stem_set_drum_mix_of_most_stems_is_not_the_mix(tmp_path):
    stems = {
        name: generate_noise(seed) for seed, name in enumerate(["kick", "snare", "tom", "bass"])
    }
    drums = stems["kick"] + stems["snare"] + stems["tom"]
    song = open_stem_set([write_files(tmp_path, {**stems, "Drum Mix": drums})])
    assert (get_stem_names(song), song.mix) == (set(stems), None)


@pytest.mark.parametrize("vocal_name", ["Vocals", "Gesang", "ボーカル"])
def test_open_stem_set_master_without_the_voice_is_not_the_mix(tmp_path, song_stems, vocal_name):
    instruments = {name: stem for name, stem in song_stems.items() if name != "vocals"}
    master = apply_mastering(sum(instruments.values()))
    files = {**instruments, vocal_name: song_stems["vocals"], "Song_Master": master}
    song = open_stem_set([write_files(tmp_path, files)])
    assert song.mix is None
    assert [mixdown.absent_stem_names for mixdown in song.mixdowns] == [(vocal_name,)]
