import json
import subprocess
from pathlib import Path

import numpy as np
import pytest
import soundfile
import soxr

from helpers.cli_helpers import (
    compute_snr_db,
    generate_noise,
    load_audio,
    require_programs,
    run_bash,
    run_command,
    run_expecting_error,
    save_audio,
)
from helpers.guide_factory import (
    BEAT_SECONDS,
    LOWER_MELODY,
    SAMPLE_RATE,
    UNRELATED_MELODY,
    UPPER_MELODY,
    build_midi_file,
    build_midi_track,
    generate_noise_bursts,
    render_melody,
)
from isscodec.audio.songs.stem_set import open_stem_set
from isscodec.cli.separate import main

UPPER_PART, LOWER_PART = render_melody(UPPER_MELODY), render_melody(LOWER_MELODY, roll_off=1.5)
LENGTH = UPPER_PART.shape[1]
SCORE_OPTIONS = ["--score", "duet.mid"]
WORDS = "Please carry the blue chair upstairs, and shut the window."


def write_wav(name, samples, sample_rate=SAMPLE_RATE):
    save_audio(Path(name), samples, sample_rate)
    return name


def run_separation(mix, *options):
    """Return the stems by name, and assert that they sum to the mix exactly."""
    run_command(main, write_wav("mix.wav", mix), *options, "-fo", "out")
    stems = {path.stem: load_audio(path) for path in Path("out").iterdir()}
    assert np.array_equal(sum(stems.values()), load_audio(Path("mix.wav")))
    return stems


@pytest.fixture(autouse=True)
def working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("duet.mid").write_bytes(
        build_midi_file(
            build_midi_track(UPPER_MELODY, "Flute"), build_midi_track(LOWER_MELODY, "Cello")
        )
    )
    write_wav("mix.wav", UPPER_PART + LOWER_PART)


@pytest.mark.parametrize("semitones", [0, 0.45, -1])
def test_score_different_tempo_and_tuning_separates_parts(semitones):
    upper, lower = (
        render_melody(UPPER_MELODY, semitones=semitones),
        render_melody(LOWER_MELODY, semitones=semitones),
    )
    stems = run_separation(upper + lower, *SCORE_OPTIONS)
    assert min(compute_snr_db(upper, stems["Flute"]), compute_snr_db(lower, stems["Cello"])) > 12
    assert compute_snr_db(upper + lower, upper + lower - stems["rest"]) > 30


def test_score_missing_part_goes_to_rest():
    Path("duet.mid").write_bytes(build_midi_file(build_midi_track(UPPER_MELODY, "Flute")))
    assert (
        compute_snr_db(LOWER_PART, run_separation(UPPER_PART + LOWER_PART, *SCORE_OPTIONS)["rest"])
        > 10
    )


def test_score_drum_channel_separates_drums():
    times_since_beat = np.arange(LENGTH) / SAMPLE_RATE % BEAT_SECONDS
    hits = (
        generate_noise(0, LENGTH, 1, 0.4)
        * np.exp(-times_since_beat / 0.04)
        * (np.abs(render_melody([60] * 10)) > 0)
    )
    Path("duet.mid").write_bytes(
        build_midi_file(
            build_midi_track(UPPER_MELODY, "Flute"), build_midi_track([38] * 10, "Kit", channel=9)
        )
    )
    assert compute_snr_db(hits, run_separation(UPPER_PART + hits, *SCORE_OPTIONS)["Kit"]) > 8


def test_example_different_tempo_key_timbre_and_sample_rate_separates_source():
    cover = soxr.resample(
        render_melody(UPPER_MELODY, 0.45, 2.2, roll_off=2).T, SAMPLE_RATE, 22050
    ).T
    stems = run_separation(
        UPPER_PART + LOWER_PART, "--example", f"lead={write_wav('cover.wav', cover, 22050)}"
    )
    assert compute_snr_db(UPPER_PART, stems["lead"]) > 10


def test_hum_two_octaves_down_separates_melody():
    hum = write_wav("hum.wav", render_melody(UPPER_MELODY, 0.37, -24.2, roll_off=4))
    assert (
        compute_snr_db(
            UPPER_PART, run_separation(UPPER_PART + LOWER_PART, "--hum", f"lead={hum}")["lead"]
        )
        > 8
    )


def synthesise_mix_speech():
    subprocess.run(["espeak-ng", "-v", "en-us+f3", "-s", "160", "-w", "a.wav", WORDS], check=True)
    speech = soxr.resample(*soundfile.read("a.wav"), SAMPLE_RATE)[None, : LENGTH - 4000]
    return np.pad(speech, ((0, 0), (4000, LENGTH - 4000 - speech.shape[1]))) * 0.7


@require_programs("espeak-ng")
@pytest.mark.parametrize("guide", [["--text", f"Anna={WORDS}"], ["--example", "Anna=line.wav"]])
def test_speech_guide_different_voice_improves_snr(guide):
    subprocess.run(["espeak-ng", "-w", "line.wav", WORDS], check=True)
    speech = synthesise_mix_speech()
    mix = speech + render_melody([48] * 5 + [53] * 5)
    scaled_mix = mix * np.vdot(mix, speech) / np.vdot(mix, mix)
    assert (
        compute_snr_db(speech, run_separation(mix, *guide)["Anna"])
        > compute_snr_db(speech, scaled_mix) + 3
    )


def test_text_missing_espeak_names_program(monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "espeak-ng" in run_expecting_error(main, "mix.wav", "--text", "Anna=Hello", exit_code=2)


@pytest.mark.parametrize("pans", [[(1, 1)], [(1, 0.3), (0.3, 1)], [(1, 0.3), (0.3, 1), (1, 1)]])
def test_time_labels_one_to_three_channels_separate_source(pans):
    voice, accompaniment = np.array(pans).T[:, :, None] * [
        render_melody(LOWER_MELODY),
        render_melody([45, 47] * 5),
    ]
    voice[:, : round(2.4 * SAMPLE_RATE)] = 0
    Path("labels.txt").write_text("2.4\t3\tVoice\n3\t4.4\tvoice\n")
    stems = run_separation(voice + accompaniment, "--labels", "labels.txt")
    assert not stems["Voice"][:, : 2 * SAMPLE_RATE].any()
    assert compute_snr_db(voice, stems["Voice"]) > (8 if len(pans) > 1 else 5)


def test_regions_swapped_names_swap_sources():
    lower = render_melody(LOWER_MELODY, roll_off=4)
    regions = "0.4\t3\t{}\n\\\t450\t-1\n0.4\t3\t{}\n\\\t0\t300\n"
    for names, expected in [(("a", "rest"), UPPER_PART), (("rest", "a"), lower)]:
        Path("labels.txt").write_text(regions.format(*names))
        estimate = run_separation(UPPER_PART + lower, "--labels", "labels.txt")["a"][
            :, : 3 * SAMPLE_RATE
        ]
        assert compute_snr_db(expected[:, : 3 * SAMPLE_RATE], estimate) > 10


def test_time_labels_covering_mix_separate_accompaniment():
    voice, accompaniment = render_melody(LOWER_MELODY), render_melody([45, 47] * 5)
    voice[:, : round(2.4 * SAMPLE_RATE)] = 0
    Path("labels.txt").write_text("2.4\t4.4\tvoice\n0\t4.8\tband\n")
    assert (
        compute_snr_db(
            accompaniment, run_separation(voice + accompaniment, "--labels", "labels.txt")["band"]
        )
        > 8
    )


def test_time_label_without_pause_warns_despite_quiet():
    Path("labels.txt").write_text("0\t5\tvoice\n")
    assert (
        "labelled throughout" in run_command(main, "mix.wav", "--labels", "labels.txt", "-q").stderr
    )


def test_time_labels_with_score_constrain_part():
    Path("labels.txt").write_text("0\t2\tFLUTE\n")
    stems = run_separation(UPPER_PART + LOWER_PART, *SCORE_OPTIONS, "--labels", "labels.txt")
    assert sorted(stems) == ["Cello", "Flute", "rest"]
    assert not stems["Flute"][:, 3 * SAMPLE_RATE :].any()
    assert (
        compute_snr_db(UPPER_PART[:, : 2 * SAMPLE_RATE], stems["Flute"][:, : 2 * SAMPLE_RATE]) > 10
    )


def write_versions(music):
    """Return the options for two versions: filtered and delayed, and inverted and advanced."""
    delayed = np.pad(
        0.6 * music + 0.2 * np.roll(music, 1) + generate_noise_bursts(2, LENGTH),
        ((0, 0), (5000, 0)),
    )
    advanced = (generate_noise_bursts(3, LENGTH) - music)[:, 321:]
    return [
        "--other-version",
        write_wav("fr.wav", delayed),
        "--other-version",
        write_wav("de.wav", advanced),
    ]


def test_versions_delayed_and_filtered_give_common_and_dialogue():
    music, dialogue = (
        UPPER_PART + LOWER_PART + generate_noise(0, LENGTH, 1, 0.03),
        generate_noise_bursts(1, LENGTH),
    )
    stems = run_separation(music + dialogue, *write_versions(music))
    assert sorted(stems) == ["common", "dialogue"]
    assert compute_snr_db(dialogue, stems["dialogue"]) > 10


def test_version_shorter_than_mix_keeps_music_in_common():
    music = UPPER_PART + LOWER_PART + generate_noise(0, LENGTH, 1, 0.03)
    short = write_wav("short.wav", (music + generate_noise_bursts(2, LENGTH))[:, : 3 * SAMPLE_RATE])
    stems = run_separation(music, "--other-version", short)
    assert compute_snr_db(music, stems["common"]) > 20


def test_versions_with_score_split_common_part():
    music = UPPER_PART + LOWER_PART + generate_noise(0, LENGTH, 1, 0.03)
    stems = run_separation(
        music + generate_noise_bursts(1, LENGTH), *write_versions(music), *SCORE_OPTIONS
    )
    assert sorted(stems) == ["Cello", "Flute", "common", "dialogue"]
    assert compute_snr_db(UPPER_PART, stems["Flute"]) > 10


@require_programs("espeak-ng")
def test_versions_with_text_split_dialogue():
    music, speech = (
        UPPER_PART + LOWER_PART + generate_noise(0, LENGTH, 1, 0.03),
        synthesise_mix_speech(),
    )
    stems = run_separation(
        music + speech, *write_versions(music), *SCORE_OPTIONS, "--text", f"Anna={WORDS}"
    )
    assert compute_snr_db(speech, stems["Anna"]) > 6
    assert compute_snr_db(UPPER_PART, stems["Flute"]) > 10


@pytest.mark.parametrize(
    ("options", "content", "cause"),
    [
        (
            ["--score", "guide"],
            build_midi_file(
                build_midi_track(UNRELATED_MELODY), build_midi_track(UNRELATED_MELODY[::-1])
            ),
            "does not match",
        ),
        (
            ["--score", "guide"],
            build_midi_file(build_midi_track([60] * 4000)),
            "the limit is 30 minutes",
        ),
        (["--score", "guide"], build_midi_file(*[build_midi_track([60])] * 64), "65 sources"),
        (["--score", "guide"], build_midi_file(build_midi_track([])), "no notes"),
        (["--score", "mix.wav"], b"", "not a MIDI file"),
        (["--score", "absent.mid"], b"", "no such file"),
        (["--example", "a=guide"], generate_noise_bursts(0, LENGTH), "not in the mix"),
        (["--example", "a=guide"], 0 * UPPER_PART, "silent"),
        (["--hum", "a=guide"], generate_noise_bursts(0, LENGTH), "no clear pitch"),
        (["--hum", "a=guide"], render_melody(UNRELATED_MELODY), "not found"),
        (["--labels", "guide"], b"60\t70\ta", "outside the mix"),
        (["--labels", "guide"], b"1\t2\ta\n\\\t9000\t9500", "Nyquist frequency"),
        (["--labels", "guide"], b"1\t2\ta\n1\t2\tb", "always play together"),
        (["--labels", "guide"], b"1\t2\trest", "nothing but 'rest'"),
        (["--labels", "guide"], b"1\t2\ta/b\n2\t3\ta_b", "share one output"),
        (["--other-version", "guide"], generate_noise_bursts(0, LENGTH), "shares no music"),
        (["--other-version", "guide"], generate_noise(0, LENGTH), "2 channels"),
        (["--other-version", "mix.wav", "--labels", "guide"], b"1\t2\tDialogue", "already"),
        (["--other-version", "mix.wav"], b"", "the same audio as the mix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_separate_invalid_guide_exits_3_without_output(options, content, cause):
    if isinstance(content, bytes):
        Path("guide").write_bytes(content)
    else:
        write_wav("guide", content)
    assert cause in run_expecting_error(main, "mix.wav", *options, "-o", "out", exit_code=3)
    assert not Path("out").exists()


@pytest.mark.parametrize(
    "mix", [0 * UPPER_PART, np.full((2, 1), 0.5)], ids=["silence", "one sample"]
)
@pytest.mark.parametrize(
    "guide", [SCORE_OPTIONS, ["--hum", "a=a.wav"], ["--other-version", "a.wav"]]
)
def test_separate_degenerate_mix_exits_3(mix, guide):
    write_wav("a.wav", UPPER_PART.repeat(len(mix), axis=0))
    assert run_expecting_error(main, write_wav("mix.wav", mix), *guide, exit_code=3).startswith(
        "iss-separate: "
    )


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ([], "no guide"),
        (["--hum", "me.wav"], "a name and a file"),
        ([*SCORE_OPTIONS, *SCORE_OPTIONS], "more than once"),
        ([*SCORE_OPTIONS, "-o", "-"], "--output must name a directory"),
        (["--score", "-", "--labels", "-"], "only one input"),
    ],
)
def test_separate_invalid_options_exit_2(options, cause):
    assert cause in run_expecting_error(main, "mix.wav", *options, exit_code=2)


def test_force_foreign_file_or_input_is_not_overwritten():
    write_wav("out/rest.wav", UPPER_PART + LOWER_PART)
    original_bytes = Path("out/rest.wav").read_bytes()
    assert "--force does not replace" in run_expecting_error(
        main, "mix.wav", *SCORE_OPTIONS, "-fo", "out", exit_code=7
    )
    assert "is an input" in run_expecting_error(
        main, "out/rest.wav", *SCORE_OPTIONS, "-fo", "out", exit_code=7
    )
    assert [path.read_bytes() for path in Path("out").iterdir()] == [original_bytes]


def test_score_track_name_with_path_and_escape_is_sanitised():
    Path("duet.mid").write_bytes(
        build_midi_file(
            build_midi_track(UPPER_MELODY, "../\x1b[2Jup"), build_midi_track(LOWER_MELODY, "Бас")
        )
    )
    result = run_command(
        main, "mix.wav", *SCORE_OPTIONS, "--json", "--bits", "24", "--format", "flac"
    )
    stems = json.loads(result.stdout)["stems"]
    assert {Path(stem["file"]) for stem in stems} == set(Path("mix-stems").iterdir())
    assert sum(stem["share"] for stem in stems) == pytest.approx(1)
    assert soundfile.info("mix-stems/Бас.flac").subtype == "PCM_24"
    assert "\x1b" not in result.stdout + result.stderr


def test_score_part_named_master_is_read_back_as_stem():
    Path("duet.mid").write_bytes(
        build_midi_file(
            build_midi_track(UPPER_MELODY, "Master"), build_midi_track(LOWER_MELODY, "Cello")
        )
    )
    run_command(main, "mix.wav", *SCORE_OPTIONS, "-o", "out")
    assert sorted(stem.name for stem in open_stem_set(["out"]).stems) == [
        "Cello",
        "Master stem",
        "rest",
    ]


def test_separate_other_audio_in_output_directory_warns():
    assert not run_command(main, "mix.wav", *SCORE_OPTIONS, "-qo", "out").stderr
    write_wav("out/Viola.wav", LOWER_PART)
    assert (
        "Viola.wav: is not one of"
        in run_command(main, "mix.wav", *SCORE_OPTIONS, "-qfo", "out").stderr
    )


def test_separate_pipes_and_thread_count_give_identical_bytes(tmp_path):
    write_wav("mix.wav", np.tile(np.vstack([UPPER_PART + LOWER_PART / 2, LOWER_PART]), 2))
    Path("labels.txt").write_text("1\t3\ta\n")
    run_command(
        main, "mix.wav", "--labels", "labels.txt", "--bits", "float", "--threads", 1, "-o", "one"
    )
    command = "iss-separate - --labels <(cat labels.txt) --bits float --threads 3 -qo three"
    process = run_bash(f"cat mix.wav | {command}", tmp_path)
    assert process.stdout + process.stderr == b""
    assert Path("one/a.wav").read_bytes() == Path("three/a.wav").read_bytes()


@require_programs("espeak-ng")
def test_text_unknown_language_names_option():
    options = ["--text", "Anna=Hello", "--language", "zz-unknown"]
    assert "set --language" in run_expecting_error(main, "mix.wav", *options, exit_code=2)
