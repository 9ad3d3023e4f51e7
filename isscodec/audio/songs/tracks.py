"""Audio files as named tracks. Split mono files, or the files of one stem, form one track."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from isscodec.audio.names import normalise_name
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.writing.quantisation import select_finest_format
from isscodec.bitstream.side_info import MAX_CHANNELS, SampleFormat
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.lazy import LazySignal
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.errors import InputError
from isscodec.model.mixing import build_unity_sum
from isscodec.text import decode_system_text

# The suffixes of Pro Tools' split files, and the bit of each in WAV's channel mask.
SPEAKER_BITS = {
    **{"l": 0, "r": 1, "c": 2, "lfe": 3, "lf": 3, "ls": 4, "rs": 5, "lsr": 4, "rsr": 5},
    **{"lc": 6, "rc": 7, "s": 8, "cs": 8, "lss": 9, "rss": 10},
    **{"ltf": 12, "rtf": 14, "lts": 12, "rts": 14, "ltm": 12, "rtm": 14, "ltr": 15, "rtr": 17},
}
SIDE_SPEAKER_BITS = {"ls": 9, "rs": 10}  # where the layout also has rear speakers
REAR_SUFFIXES = {"lsr", "rsr", "cs"}


@dataclass(frozen=True)
class InputTrack:
    name: str
    signal: Signal
    sample_format: SampleFormat
    sample_rate: int
    """Of the file. In a `StemSet`, `signal` is resampled to the song's sample rate."""
    paths: tuple[Path, ...]
    channel_layout: int | None = None
    """A speaker mask, as in `bitstream.channel_layouts`; None for the default."""


def create_track(audio: AudioFile, name: str | None = None) -> InputTrack:
    if name is None:
        has_extension = re.fullmatch(r"\.[a-z][a-z0-9]{2,3}|\.wv", audio.path.suffix, re.I)
        name = decode_system_text(audio.path.stem if has_extension else audio.path.name)
    return InputTrack(
        name, audio, audio.sample_format, audio.sample_rate, (audio.path,), audio.channel_layout
    )


def resample_track(track: InputTrack, sample_rate: int) -> InputTrack:
    """Return `track` with its signal resampled from `track.sample_rate` to `sample_rate`."""
    if track.sample_rate == sample_rate:
        return track
    return replace(track, signal=ResampledSignal(track.signal, track.sample_rate, sample_rate))


def sum_tracks(name: str, tracks: Sequence[InputTrack]) -> InputTrack:
    if len(tracks) == 1:
        return replace(tracks[0], name=name)
    sample_rate = max(track.sample_rate for track in tracks)
    signal = build_unity_sum([resample_track(track, sample_rate).signal for track in tracks])
    paths = tuple(path for track in tracks for path in track.paths)
    # The format is float because the sum may exceed full scale.
    return InputTrack(name, signal, "float", sample_rate, paths, get_sum_layout(tracks))


def get_sum_layout(tracks: Sequence[InputTrack]) -> int | None:
    """Return the layout of the sum of `tracks`: that of the track with the most channels."""
    return max(tracks, key=lambda track: track.signal.channel_count).channel_layout


def join_split_channels(tracks: Sequence[InputTrack]) -> list[InputTrack]:
    """Replace the mono tracks `Gtr.L`, `Gtr.R` and so on by `Gtr`, in WAV's channel order."""
    groups: dict[tuple[str, int], dict[str, InputTrack]] = {}
    for track in tracks:
        name, _, suffix = normalise_name(track.name).rpartition(".")
        if name and suffix in SPEAKER_BITS and track.signal.channel_count == 1:
            groups.setdefault((name, track.sample_rate), {}).setdefault(suffix, track)
    joined = list(tracks)
    for group in groups.values():
        speaker_bits = SPEAKER_BITS | (SIDE_SPEAKER_BITS if REAR_SUFFIXES & set(group) else {})
        tracks_by_bit = {speaker_bits[suffix]: track for suffix, track in group.items()}
        if "l" not in group or "r" not in group or len(tracks_by_bit) < len(group):
            continue
        name = group["l"].name.rpartition(".")[0]
        if len(group) > MAX_CHANNELS:
            raise InputError(
                f"{group['l'].paths[0]}: '{name}' is split into {len(group)} channels, "
                f"which exceeds the maximum of {MAX_CHANNELS}; supply a downmix"
            )
        channels = [tracks_by_bit[bit] for bit in sorted(tracks_by_bit)]
        joined[joined.index(group["l"])] = InputTrack(
            name,
            _stack_channels([channel.signal for channel in channels]),
            select_finest_format(channel.sample_format for channel in channels),
            group["l"].sample_rate,
            tuple(channel.paths[0] for channel in channels),
            sum(1 << bit for bit in tracks_by_bit),
        )
        joined = [track for track in joined if track not in channels]
    return joined


def _stack_channels(signals: Sequence[Signal]) -> Signal:
    def read_channels(start: int, stop: int) -> Float32Array:
        return np.concatenate([signal.read(start, stop) for signal in signals])

    return LazySignal(len(signals), max(signal.length for signal in signals), read_channels)
