"""Test an aligned input mix against the verification chunk, and name the cause of a mismatch."""

import numpy as np

from isscodec.bitstream.side_info import SideInfo
from isscodec.dsp.lazy import resize_signal
from isscodec.dsp.signal import Signal
from isscodec.fingerprint import probes
from isscodec.fingerprint.checksums import combine_checksums, compute_block_checksums
from isscodec.fingerprint.spectra import (
    BAND_EDGES,
    BANDS_PER_STEREO_BAND,
    EPSILON,
    MAX_CODED_HZ,
    PROBE_BINS,
    get_first_summed_frame,
    get_frame_length,
    measure_mix_spectra,
    split_frames,
    sum_stereo_bands,
)
from isscodec.fingerprint.verification_chunk import (
    BandSummary,
    Verification,
    parse_verification,
    summarise_bands,
)
from isscodec.text import format_time

MIN_MATCHING_BLOCKS = 3  # derived: three chance matches of a byte have a probability of 2**-24
CLIPPING_LEVEL = 1 - 2**-15  # the largest 16-bit sample

# Tuned on MP3, AAC, Opus and Vorbis at 96 kbit/s.
PASSBAND_FRACTION = 0.42  # of the input's sample rate
MAX_BAND_HZ = 12_100
MIN_PROBE_COUNT, MIN_SUMMED_FRAMES = 6, 10
BAND_TOLERANCE_DB = np.array([0.7] * 8 + [1.3])
BAND_NOISE_FLOOR_DB = np.array([-40] * 3 + [-50] * 6)  # relative to the loudest band
MIN_STEREO_BAND_DB = -40
WIDTH_TOLERANCE = np.array([0.03, 0.035, 0.12])
BALANCE_TOLERANCE = np.array([0.025, 0.025, 0.06])
MISSING_STEM_DB = -8


def is_exact_mix(side_info: SideInfo, mix: Signal) -> bool:
    """Whether `mix`, at the song's sample rate, has exactly the samples that were encoded.

    False if `side_info` has no verification chunk. A shorter `mix` is zero-padded, as it was by the
    encoder. Reading stops at the first block that differs.
    """
    verification = parse_verification(side_info)
    if (
        verification is None
        or mix.channel_count != side_info.channel_count
        or mix.length > side_info.length
    ):
        return False
    checksums = []
    measured = compute_block_checksums(
        resize_signal(mix, side_info.length), verification.block_length
    )
    for checksum, expected in zip(measured, verification.block_checksums, strict=True):
        if checksum.crc & 0xFF != expected:
            return False
        checksums.append(checksum)
    return combine_checksums(checksums) == verification.checksum


def describe_edit(seconds: float) -> str:
    return f"it differs at {format_time(seconds)}; use the same edit of the song"


def find_edited_block(
    side_info: SideInfo, verification: Verification, mix: Signal, covered_range: range
) -> str | None:
    """Describe the first block that differs in a mix whose other blocks are mostly bit-exact."""
    block_length, matching_count, differing_spans = verification.block_length, 0, []
    for index, checksum in enumerate(compute_block_checksums(mix, block_length)):
        start, stop = index * block_length, min((index + 1) * block_length, side_info.length)
        if start not in covered_range or stop - 1 not in covered_range:
            continue
        if checksum.crc & 0xFF == verification.block_checksums[index]:
            matching_count += checksum.minimum < checksum.maximum  # silence survives any codec
        elif max(-checksum.minimum, checksum.maximum) < CLIPPING_LEVEL:
            differing_spans.append((start, stop))
    if not differing_spans or matching_count < max(MIN_MATCHING_BLOCKS, len(differing_spans)):
        return None
    start_time, stop_time = (
        format_time(sample / side_info.sample_rate) for sample in differing_spans[0]
    )
    return f"it differs between {start_time} and {stop_time}; use the same edit of the song"


class SpectralComparison:
    """The probes and band powers of `mix`, which is aligned and has audio in `covered_range`."""

    def __init__(
        self,
        side_info: SideInfo,
        verification: Verification,
        mix: Signal,
        covered_range: range,
        input_sample_rate: int,
        is_antiphase: bool,
    ) -> None:
        self._side_info, self._expected_bands = side_info, verification.bands
        self._frame_length = frame_length = get_frame_length(side_info.sample_rate)
        self._bin_hz = side_info.sample_rate / frame_length
        passband_hz = PASSBAND_FRACTION * min(input_sample_rate, side_info.sample_rate)
        self._is_band_kept = BAND_EDGES[1:] * self._bin_hz <= min(passband_hz, MAX_BAND_HZ)
        stems, frame_count = verification.stems, side_info.length // frame_length
        frames = np.concatenate([stem.frames for stem in stems])
        bin_indices = np.concatenate([stem.bin_indices for stem in stems])
        stored = np.concatenate([stem.dequantise_coefficients() for stem in stems])
        measured, noise_power = np.zeros(len(frames), complex), np.zeros(len(frames))
        band_powers = np.zeros((frame_count, 3, len(BAND_EDGES) - 1))
        order = np.argsort(frames)
        sorted_frames = frames[order]
        for span in split_frames(frame_count):
            spectra = measure_mix_spectra(mix, span, frame_length, is_antiphase)
            rows = order[slice(*np.searchsorted(sorted_frames, span))]
            positions = frames[rows] - span[0], bin_indices[rows]
            measured[rows] = spectra.coefficients[positions]
            noise_power[rows] = spectra.noise_power[positions]
            band_powers[slice(*span)] = spectra.band_powers

        first_frame = get_first_summed_frame(frame_count)
        self._bands: BandSummary | None = None
        if (
            frame_count - first_frame >= MIN_SUMMED_FRAMES
            and first_frame * frame_length in covered_range
        ):
            self._bands = summarise_bands(band_powers[first_frame:].sum(0))

        errors = probes.ProbeErrors(
            np.repeat(np.arange(len(stems)), [len(stem.frames) for stem in stems]),
            frames,
            PROBE_BINS[bin_indices],
            np.log(measured / stored + EPSILON),
            abs(stored) ** 2 / (noise_power + EPSILON),
        )
        # Codecs distort their first frame, and that of a truncated stream is incomplete.
        is_usable = (frames - 1) * frame_length >= covered_range.start
        is_usable &= (frames + 1) * frame_length <= covered_range.stop
        is_usable &= errors.bins * self._bin_hz < passband_hz
        is_coded = errors.bins * self._bin_hz < MAX_CODED_HZ
        self._all_errors = errors.select(is_usable)
        self._errors: probes.ProbeErrors | None = None
        if np.sum(is_usable & is_coded) >= MIN_PROBE_COUNT:
            errors = errors.select(is_usable & is_coded)
            self._errors = probes.remove_gain_and_delay(errors, frame_length)

    def _describe_stem_change(self) -> str | None:
        change = probes.find_changed_stem(self._errors) if self._errors else None
        if change is None:
            # Noise substitution keeps only the rough level of a stem such as a hi-hat.
            change = probes.find_changed_stem(self._all_errors)
            if change is None or change[1] > MISSING_STEM_DB:
                return None
        name, change_db = self._side_info.stems[change[0]].name, change[1]
        if change_db < MISSING_STEM_DB:
            return f"the stem '{name}' is missing or much quieter; use the full version of the song"
        return f"the level of '{name}' differs by about {change_db:+.0f} dB; use the same mix"

    def _describe_phase_change(self) -> str | None:
        if not self._errors or not (shift := probes.find_phase_shift(self._errors)):
            return None
        return (
            f"its phase differs by {shift[1]:+.0f} degrees near {shift[0] * self._bin_hz:.0f} Hz, "
            "as after an equaliser or filter; use an unprocessed copy"
        )

    def _describe_spectrum_change(self) -> str | None:
        expected_db = self._expected_bands.levels_db
        if self._bands is None or not self._is_band_kept[expected_db.argmax()]:
            return None
        tolerance_db = BAND_TOLERANCE_DB + 20 * np.log10(
            1 + 10 ** ((BAND_NOISE_FLOOR_DB - expected_db) / 20)
        )
        errors_db = self._bands.levels_db - expected_db
        errors_db -= np.average(errors_db, weights=self._is_band_kept / tolerance_db**4)
        excess_db = np.where(self._is_band_kept, abs(errors_db) - tolerance_db, 0)
        if excess_db[band := excess_db.argmax()] <= 0:
            return None
        low_hz, high_hz = BAND_EDGES[band : band + 2] * self._bin_hz
        return (
            f"its level differs by {errors_db[band]:+.1f} dB from {low_hz:.0f} to {high_hz:.0f} Hz,"
            " as after an equaliser or in another mix; use an unprocessed copy"
        )

    def _describe_stereo_change(self) -> str | None:
        if self._bands is None:
            return None
        expected, measured = self._expected_bands, self._bands
        is_tested = self._is_band_kept[np.cumsum(BANDS_PER_STEREO_BAND) - 1]
        is_tested &= sum_stereo_bands(10 ** (expected.levels_db / 10)) > 10 ** (
            MIN_STEREO_BAND_DB / 10
        )
        widths = is_tested * (measured.widths - expected.widths) / WIDTH_TOLERANCE
        balances = is_tested * (measured.balances - expected.balances) / BALANCE_TOLERANCE
        if max(abs(widths).max(), abs(balances).max()) <= 1:
            return None
        change = "wider" if widths[abs(widths).argmax()] > 0 else "narrower"
        if abs(balances).max() > abs(widths).max():
            change = "balanced differently"
        return f"its stereo image is {change}; use an unprocessed stereo copy"

    def find_difference(self) -> str | None:
        """Describe the most probable cause of any difference that codec noise cannot explain."""
        stem_change = self._describe_stem_change()
        if stem_change and (not self._errors or probes.is_explained_by_stems(self._errors)):
            return stem_change
        edit = self._describe_local_change()
        if edit and self._has_matching_part():
            return edit
        return (
            self._describe_phase_change()
            or self._describe_spectrum_change()
            or self._describe_stereo_change()
            or stem_change
            or edit
        )

    def _describe_local_change(self) -> str | None:
        if not self._errors or not (frames := probes.find_differing_frames(self._errors)):
            return None
        return describe_edit((frames[0] + 0.5) / self._bin_hz)  # a frame lasts 1 / bin_hz seconds

    def _has_matching_part(self) -> bool:
        """Whether the song's first or last quarter matches, as it does around an edit."""
        if not self._errors:
            return False
        frames = self._errors.frames
        low, high = np.quantile(frames, [0.25, 0.75])
        parts = self._errors.select(frames <= low), self._errors.select(frames >= high)
        return any(probes.is_unchanged(part) for part in parts)
