from dataclasses import replace

import numpy as np
import pytest
import soxr

from helpers.cli_helpers import (
    SAMPLE_RATE,
    compute_snr_db,
    generate_noise,
    require_programs,
    run_bash,
    save_audio,
)
from helpers.side_info_factory import create_side_info_for_mix
from isscodec.audio.reading.reader import open_audio
from isscodec.dsp.signal import ArraySignal
from isscodec.errors import DamagedError, WrongMixError
from isscodec.fingerprint.alignment import align_mix
from isscodec.fingerprint.landmark_chunk import parse_fingerprint


@pytest.fixture(scope="module")
def mix(stems_file):
    audio = open_audio(stems_file)
    return audio.read(0, audio.length) / 2


@pytest.fixture(scope="module")
def side_info(mix):
    return create_side_info_for_mix(mix)


def align_samples(side_info, samples, sample_rate=SAMPLE_RATE):
    return align_mix(side_info, ArraySignal(samples), sample_rate)


def read_all(signal):
    return signal.read(0, signal.length)


def delay_samples(samples, delay, after=0):
    return np.pad(samples[:, max(-delay, 0) :], ((0, 0), (max(delay, 0), after)))


def add_noise(samples, snr_db):
    noise = np.random.default_rng(0).standard_normal(samples.shape)
    return samples + noise * samples.std() * 10 ** (-snr_db / 20)


def test_compute_fingerprint_song_needs_under_100_bits_per_second(side_info):
    assert side_info.compute_kbps(len(side_info.fingerprint)) < 0.1


@pytest.mark.parametrize("snr_db", [200, 60])
def test_align_mix_original_is_identity(side_info, mix, snr_db):
    input_mix = ArraySignal(add_noise(mix, snr_db))
    alignment = align_mix(side_info, input_mix, SAMPLE_RATE)
    assert alignment.is_identity
    assert alignment.aligned_mix is input_mix


@pytest.mark.parametrize(
    ("delay", "gain"),
    [(1, 1), (-1, 1), (5 * SAMPLE_RATE, 0.01), (-SAMPLE_RATE, 3), (1105, -0.5), (0, 0.99)],
)
def test_align_mix_delayed_and_scaled_copy_finds_offset_and_gain(side_info, mix, delay, gain):
    alignment = align_samples(side_info, delay_samples(mix, delay, after=300) * gain)
    assert alignment.offset == delay
    assert alignment.gain == pytest.approx(gain, rel=0.01)
    assert (
        compute_snr_db(mix[:, SAMPLE_RATE:], read_all(alignment.aligned_mix)[:, SAMPLE_RATE:]) > 40
    )
    assert not alignment.is_identity


@pytest.mark.parametrize("delayed_first", [False, True])
def test_align_mix_delay_at_either_sample_rate_is_exact_and_invertible(
    side_info, mix, delayed_first
):
    before, after = (1105, 0) if delayed_first else (0, 1109)
    input_mix = (
        delay_samples(soxr.resample(delay_samples(mix, before).T, SAMPLE_RATE, 48000).T, after)
        * 0.7
    )
    alignment = align_samples(side_info, input_mix, 48000)
    assert (alignment.song_delay, alignment.input_delay) == (before, after)
    assert compute_snr_db(mix, read_all(alignment.aligned_mix)) > 45
    assert compute_snr_db(input_mix, read_all(alignment.map_to_input(ArraySignal(mix)))) > 45


@require_programs("ffmpeg")
@pytest.mark.parametrize(
    ("options", "offset", "gain_db"),
    [
        ("-b:a 128k -write_xing 0 input.mp3", 1105, -0.45),  # LAME scales by 0.95 at this bitrate
        ("-b:a 192k -aac_coder fast input.aac", 1024, 0),
        ("-af volume=-3dB -b:a 96k input.opus", 0, -3),
        ("-q:a 3 input.ogg", 0, 0),
        ("-ar 16000 input.flac", 0, 0),
    ],
)
def test_align_mix_lossy_copy_finds_offset_and_gain(
    side_info, mix, tmp_path, options, offset, gain_db
):
    save_audio(tmp_path / "mix.wav", mix, subtype="FLOAT")
    run_bash(f"ffmpeg -i mix.wav {options}", tmp_path)
    input_mix = open_audio(tmp_path / options.split()[-1])
    alignment = align_mix(side_info, input_mix, input_mix.sample_rate)
    assert alignment.offset == offset
    assert 20 * np.log10(alignment.gain) == pytest.approx(gain_db, abs=0.15)


def test_align_mix_other_song_or_edit_is_rejected(side_info, mix, song_stems):
    half, second = mix.shape[1] // 2, SAMPLE_RATE
    head, tail = mix[:, :half], mix[:, half:]
    other_song = np.tile(sum(song_stems.values()), 2)[:, : mix.shape[1]]
    for input_mix, cause in [
        (other_song, "another song"),
        (mix * 0, "another song"),
        (np.hstack([head, tail[:, second // 10 :]]), "differs"),
        (np.hstack([head, head[:, :second], tail[:, second:]]), "differs"),
        (mix[:, : -second // 5], "ends 0.20 s early"),
        (head, "early"),
        (mix.mean(0, keepdims=True), "stereo image"),
        (np.tile(mix, (3, 1)), "6 channels"),
    ]:
        with pytest.raises(WrongMixError, match=cause):
            align_samples(side_info, input_mix)


def test_align_mix_other_master_is_rejected(side_info, mix):
    gain_curve = 10 ** (2 / 20 * np.sin(np.arange(mix.shape[1]) * 5 / SAMPLE_RATE))
    with pytest.raises(WrongMixError, match="dynamics"):
        align_samples(side_info, mix * gain_curve)


def test_align_mix_missing_peak_is_accepted_only_in_noisy_copy(side_info, mix):
    landmarks = parse_fingerprint(side_info.fingerprint, side_info.length, SAMPLE_RATE).landmarks
    position, input_mix = landmarks[len(landmarks) // 2].position, mix.copy()
    input_mix[:, position - 100 : position + 100] *= -1
    assert align_samples(side_info, add_noise(input_mix, 5)).offset == 0
    with pytest.raises(WrongMixError, match="differs"):
        align_samples(side_info, input_mix)


@pytest.mark.parametrize("bar_length", [SAMPLE_RATE // 4, SAMPLE_RATE])
def test_align_mix_exact_loop_is_aligned_by_endpoints(mix, bar_length):
    loop = np.tile(mix[:, SAMPLE_RATE : SAMPLE_RATE + bar_length], 8 * SAMPLE_RATE // bar_length)
    side_info = create_side_info_for_mix(loop)
    for delay, after in [
        (1105, 0),
        (bar_length, 0),
        (3 * bar_length + 7, 2 * bar_length),
        (-bar_length * 4 // 3, 0),
    ]:
        assert (
            align_samples(side_info, add_noise(delay_samples(loop, delay, after), 20)).offset
            == delay
        )
    with pytest.raises(WrongMixError):
        align_samples(side_info, loop[:, : -bar_length * 3 // 2])


@pytest.mark.parametrize("second_channel", [1, -1])
def test_align_mix_swapped_channels_are_restored(mix, second_channel):
    song = mix * [[1], [second_channel]]
    alignment = align_samples(create_side_info_for_mix(song), song[::-1])
    assert "swapped" in alignment.describe()
    assert compute_snr_db(song, read_all(alignment.aligned_mix)) > 100


def test_align_mix_mono_and_dual_mono_are_interchangeable(mix):
    mono, doubled = mix[:1], mix[[0, 0]]
    assert (
        compute_snr_db(
            mono, read_all(align_samples(create_side_info_for_mix(mono), doubled).aligned_mix)
        )
        > 100
    )
    assert (
        compute_snr_db(
            doubled, read_all(align_samples(create_side_info_for_mix(doubled), mono).aligned_mix)
        )
        > 100
    )


def test_align_mix_missing_trailing_silence_is_accepted(mix):
    assert align_samples(
        create_side_info_for_mix(delay_samples(mix, 0, after=SAMPLE_RATE)), mix
    ).is_identity


@pytest.mark.parametrize("sample_rate", [8000, 192000])
@pytest.mark.parametrize(
    "song",
    [
        *(generate_noise(1, length) for length in (1, 2, 13, 500)),
        generate_noise(2, channel_count=6),
        generate_noise(3) * 1e-7,
        generate_noise(4) * 2**31,
        np.zeros((2, 9000)),
        np.full((1, 9000), 0.5),
        np.eye(1, 90000, 70000),
        np.sin(np.arange(40000)[None] * 0.05),
        np.sin(np.arange(40000)[None] * 3.0),
    ],
)
def test_align_mix_unusual_signal_matches_itself(song, sample_rate):
    assert align_samples(create_side_info_for_mix(song, sample_rate), song, sample_rate).is_identity


def test_align_mix_silent_song_accepts_only_dither():
    side_info = create_side_info_for_mix(np.zeros((2, 8000)))
    assert align_samples(side_info, generate_noise(0, peak=2**-15)).is_identity
    with pytest.raises(WrongMixError):
        align_samples(side_info, generate_noise(0))


def test_align_mix_no_fingerprint_accepts_only_original(side_info, mix):
    without_fingerprint = replace(side_info, fingerprint=b"")
    assert align_samples(without_fingerprint, mix).is_identity
    with pytest.raises(WrongMixError):
        align_samples(without_fingerprint, delay_samples(mix, 1105))


def test_align_mix_truncated_fingerprint_raises_damaged_error(side_info, mix):
    with pytest.raises(DamagedError):
        align_samples(replace(side_info, fingerprint=side_info.fingerprint[:-2]), mix)
