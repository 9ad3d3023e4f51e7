"""Convert an input mix to the encoded mix's timeline, level, sample rate and channels."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from isscodec.bitstream.side_info import SideInfo
from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.energy import power_to_db
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.dsp.views import MatrixedSignal, SignalSlice
from isscodec.errors import WrongMixError
from isscodec.fingerprint.landmark_chunk import parse_fingerprint
from isscodec.fingerprint.landmarks import EPSILON, MIN_WINDOW_SECONDS, Fingerprint
from isscodec.fingerprint.matching import FingerprintMatch
from isscodec.fingerprint.offset_search import find_offsets
from isscodec.fingerprint.verification import (
    SpectralComparison,
    describe_edit,
    find_edited_block,
    is_exact_mix,
)
from isscodec.fingerprint.verification_chunk import Verification, parse_verification

GAIN_TOLERANCE_DB = 0.01  # derived: two steps of the stored power; a smaller gain counts as unity

# Tuned.
LAG_TOLERANCE = 0.3  # in samples
INPUT_GRID_BIAS = LAG_TOLERANCE / 3  # in samples: favours an offset on the input's sample grid
MAX_SHORTFALL_SECONDS = 0.06  # some MP3 decoders drop the last frame
MAX_SHORTFALL_DIVISOR = 20  # and at most this part of a very short song may be missing
MIN_ACTIVE_DB = -25  # relative to the song's power
NOISE_FLOOR_DBFS = -60


@dataclass(frozen=True)
class MixAlignment:
    """The transformation from the encoded mix to `input_mix`, apart from coding noise."""

    side_info: SideInfo
    input_mix: Signal
    input_sample_rate: int
    input_delay: int = 0
    """In samples at `input_sample_rate`. At most one of the two delays is non-zero."""
    song_delay: int = 0
    """In samples at the song's sample rate."""
    gain: float = 1.0
    """The input's amplitude over the encoded mix's; negative if the polarity is inverted."""
    is_swapped: bool = False
    """Whether left and right are exchanged."""

    @property
    def offset(self) -> int:
        """The position of the song's start in the input, in samples at the song's sample rate."""
        sample_rate = self.side_info.sample_rate
        return self.song_delay + round(self.input_delay * sample_rate / self.input_sample_rate)

    @property
    def has_same_format(self) -> bool:
        """Whether the input has the song's sample rate and channel count."""
        return (
            self.input_sample_rate == self.side_info.sample_rate
            and self.input_mix.channel_count == self.side_info.channel_count
        )

    @property
    def is_identity(self) -> bool:
        """Whether the input's samples are used unchanged."""
        return self.has_same_format and not self.offset and self.gain == 1 and not self.is_swapped

    @property
    def covered_range(self) -> range:
        """The samples of the song's timeline for which the input has audio."""
        sample_rate = self.side_info.sample_rate
        length = math.ceil(self.input_mix.length * sample_rate / self.input_sample_rate)
        return range(-self.offset, length - self.offset)

    @cached_property
    def aligned_mix(self) -> Signal:
        """The input after the inverse transformation: an estimate of the encoded mix."""
        side_info, signal = self.side_info, self.input_mix
        if self.input_sample_rate != side_info.sample_rate:
            signal = _delay_signal(signal, -self.input_delay)
            signal = ResampledSignal(signal, self.input_sample_rate, side_info.sample_rate)
        if self.song_delay or signal.length != side_info.length:
            signal = SignalSlice(signal, self.song_delay, side_info.length)
        if self.gain != 1 or self.is_swapped or signal.channel_count != side_info.channel_count:
            matrix = self._build_channel_matrix(signal.channel_count, side_info.channel_count)
            signal = MatrixedSignal(signal, matrix / self.gain)
        return signal

    def map_to_input(self, signal: Signal) -> Signal:
        """Convert `signal` from the song's timeline, level and format to the input's."""
        matrix = self._build_channel_matrix(signal.channel_count, self.input_mix.channel_count)
        signal = _delay_signal(MatrixedSignal(signal, matrix * self.gain), self.song_delay)
        if self.input_sample_rate != self.side_info.sample_rate:
            signal = ResampledSignal(signal, self.side_info.sample_rate, self.input_sample_rate)
        return SignalSlice(signal, -self.input_delay, self.input_mix.length)

    def _build_channel_matrix(self, input_count: int, output_count: int) -> Float32Array:
        if input_count != output_count:
            return np.full((output_count, input_count), 1 / input_count, np.float32)
        identity = np.eye(input_count, dtype=np.float32)
        return identity[::-1] if self.is_swapped else identity

    def describe(self) -> str:
        """Return a one-line summary for a message."""
        sample_rate, gain_db = self.side_info.sample_rate, 20 * np.log10(abs(self.gain))
        measurements = [
            f"offset {self.offset:+d} samples ({self.offset / sample_rate:+.3f} s)",
            f"gain {gain_db:+.2f} dB",
            f"{self.input_sample_rate} Hz",
        ]
        outro_seconds = (self.covered_range.stop - self.side_info.length) / sample_rate
        notes = {
            f"{outro_seconds:.1f} s follow the song's end": outro_seconds >= 1,
            "polarity inverted": self.gain < 0,
            "channels swapped": self.is_swapped,
            f"the song's first {-self.offset / sample_rate:.3f} s are missing": self.offset < 0,
        }
        return ", ".join(measurements + [note for note, applies in notes.items() if applies])


def _delay_signal(signal: Signal, delay: int) -> Signal:
    return SignalSlice(signal, -delay, max(signal.length + delay, 0)) if delay else signal


def _round_offset(alignment: MixAlignment, offset: float) -> MixAlignment:
    """Set `offset`, rounded to the nearer of the input's and the song's sample grids."""
    ratio = alignment.input_sample_rate / alignment.side_info.sample_rate
    input_delay, song_delay = round(offset * ratio), round(offset)
    input_error, song_error = abs(input_delay / ratio - offset), abs(song_delay - offset)
    if ratio != 1 and input_error <= song_error + INPUT_GRID_BIAS:
        return replace(alignment, input_delay=input_delay, song_delay=0)
    return replace(alignment, input_delay=0, song_delay=song_delay)


def _match_landmarks(fingerprint: Fingerprint, alignment: MixAlignment) -> FingerprintMatch:
    return FingerprintMatch(
        fingerprint, alignment.aligned_mix, alignment.side_info.sample_rate, alignment.covered_range
    )


def _make_mismatch_error(cause: str) -> WrongMixError:
    return WrongMixError(f"this is not the mix that was encoded: {cause}")


def _check_end(alignment: MixAlignment, silent_tail_length: int, min_active_dbfs: float) -> None:
    """Raise `WrongMixError` if the input ends before the song's last audible sample."""
    side_info, input_mix = alignment.side_info, alignment.input_mix
    sample_rate = alignment.input_sample_rate
    song_stop = round((alignment.offset + side_info.length) * sample_rate / side_info.sample_rate)
    missing_seconds = (song_stop - input_mix.length) / sample_rate
    tolerance_seconds = (
        silent_tail_length / side_info.sample_rate
        + min(MAX_SHORTFALL_SECONDS, side_info.duration / MAX_SHORTFALL_DIVISOR)
        + 2 / sample_rate  # rounding of the offset and of the resampled length
    )
    if missing_seconds > tolerance_seconds:
        raise _make_mismatch_error(f"it ends {missing_seconds:.2f} s early; get the whole file")
    # A truncated loop also matches some bars earlier, where its start appears to be missing and
    # audio follows the song's end.
    if alignment.offset >= 0 or len(alignment.covered_range) >= side_info.length:
        return
    outro_start = song_stop + round(MAX_SHORTFALL_SECONDS * sample_rate)
    for start in range(outro_start, input_mix.length, sample_rate):
        power = np.square(input_mix.read(start, start + sample_rate)).mean()
        if power_to_db(power, EPSILON) > min_active_dbfs:
            raise _make_mismatch_error(
                "it plays on after the song's end; use the same edit of the song"
            )


def _generate_candidates(
    fingerprint: Fingerprint, initial: MixAlignment
) -> Iterator[tuple[MixAlignment, FingerprintMatch]]:
    """Yield alignments with an offset and a polarity, the best first, and their landmark errors."""
    side_info, input_mix = initial.side_info, initial.input_mix
    missing_length = side_info.length - input_mix.length
    if initial.is_identity and 0 <= missing_length <= fingerprint.silent_tail_length:
        match = _match_landmarks(fingerprint, initial)
        if match.is_original() and abs(match.estimate_lag()) < LAG_TOLERANCE:
            yield initial, match
            return
    resampled = ResampledSignal(input_mix, initial.input_sample_rate, side_info.sample_rate)
    offsets = find_offsets(fingerprint, resampled, side_info.length, side_info.sample_rate)
    for offset, polarity in offsets:
        candidate = replace(initial, song_delay=offset, gain=polarity)
        match = _match_landmarks(fingerprint, candidate)
        yield _round_offset(candidate, offset + match.estimate_lag()), match


def _verify_content(
    fingerprint: Fingerprint, verification: Verification, alignment: MixAlignment
) -> None:
    """Raise `WrongMixError` if the aligned input fails a test of the verification chunk."""
    side_info, covered_range = alignment.side_info, alignment.covered_range
    unscaled_mix = replace(alignment, gain=1.0, is_swapped=False).aligned_mix
    if alignment.has_same_format and is_exact_mix(side_info, unscaled_mix):
        return
    cause = SpectralComparison(
        side_info,
        verification,
        alignment.aligned_mix,
        covered_range,
        alignment.input_sample_rate,
        fingerprint.is_antiphase,
    ).find_difference()
    if cause is None and alignment.has_same_format:
        cause = find_edited_block(side_info, verification, unscaled_mix, covered_range)
    if cause:
        raise _make_mismatch_error(cause)


def _verify_candidate(
    fingerprint: Fingerprint,
    verification: Verification | None,
    candidate: MixAlignment,
    match: FingerprintMatch,
) -> MixAlignment:
    """Return `candidate` with its gain and channel order, or raise `WrongMixError`."""
    side_info = candidate.side_info
    if not match.is_same_song():
        raise _make_mismatch_error(
            "it is another song or version, or only a part; use the song's whole mix"
        )
    gain_db, difference_time = match.estimate_gain_db(), match.find_first_difference()
    input_duration = candidate.input_mix.length / candidate.input_sample_rate
    input_end_time = input_duration - candidate.offset / side_info.sample_rate
    # Truncation explains a difference whose measurement window reaches the input's end.
    if difference_time is None or difference_time > input_end_time - MIN_WINDOW_SECONDS:
        min_active_dbfs = max(fingerprint.power_db + gain_db + MIN_ACTIVE_DB, NOISE_FLOOR_DBFS)
        _check_end(candidate, fingerprint.silent_tail_length, min_active_dbfs)
    gain = candidate.gain * (10 ** (gain_db / 20) if abs(gain_db) > GAIN_TOLERANCE_DB else 1)
    is_swapped = side_info.channel_count == 2 and match.has_swapped_channels()
    if is_swapped and fingerprint.is_antiphase:
        gain = -gain  # the swap inverts the mid channel, which the search took for the polarity
    alignment = replace(candidate, gain=gain, is_swapped=is_swapped)
    if verification:
        _verify_content(fingerprint, verification, alignment)
    if difference_time is not None:
        raise _make_mismatch_error(describe_edit(difference_time))
    if match.has_different_dynamics():
        raise _make_mismatch_error(
            "its dynamics differ, as another master's do; use a copy of the same master"
        )
    if match.has_different_stereo_width():
        raise _make_mismatch_error(
            "its stereo image differs, as a mono copy's does; use a stereo copy"
        )
    return alignment


def align_mix(side_info: SideInfo, input_mix: Signal, input_sample_rate: int) -> MixAlignment:
    """Align `input_mix` with the song of `side_info`.

    Raises `WrongMixError` unless it is the encoded mix or a copy of it.
    """
    channel_counts = {input_mix.channel_count, side_info.channel_count}
    if len(channel_counts) > 1 and channel_counts != {1, 2}:
        raise _make_mismatch_error(
            f"it has {input_mix.channel_count} channels, not {side_info.channel_count}; "
            "use a full copy"
        )
    initial = MixAlignment(side_info, input_mix, input_sample_rate)
    if initial.is_identity and is_exact_mix(side_info, input_mix):
        return initial
    if not side_info.fingerprint:
        if not initial.is_identity or input_mix.length != side_info.length:
            raise _make_mismatch_error("without a fingerprint, only the original mix can be used")
        return initial
    fingerprint = parse_fingerprint(side_info.fingerprint, side_info.length, side_info.sample_rate)
    verification, errors = parse_verification(side_info), []
    for candidate, match in _generate_candidates(fingerprint, initial):
        try:
            return _verify_candidate(fingerprint, verification, candidate, match)
        except WrongMixError as error:
            errors.append(error)
    raise errors[0]
