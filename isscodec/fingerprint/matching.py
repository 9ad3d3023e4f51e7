"""Compare an aligned input mix with the fingerprint's landmarks.

A landmark is the position of a waveform peak, with the power and crest factor around it.
"""

import numpy as np

from isscodec.dsp.arrays import BoolArray, Float64Array
from isscodec.dsp.energy import power_to_db
from isscodec.dsp.signal import Signal
from isscodec.fingerprint.landmark_chunk import (
    CREST_FACTOR_STEP,
    MAX_CREST_FACTOR,
    MAX_LANDMARK_DB,
)
from isscodec.fingerprint.landmarks import (
    EPSILON,
    MIN_RELIABLE_DB,
    MIN_SIDE_TO_MID_DB,
    SILENCE_DBFS,
    Fingerprint,
    compute_side_to_mid_db,
    find_peak_lag,
    get_window_length,
    measure_landmarks,
)

# All tuned. A crest ratio is a landmark's measured crest factor over its stored one.
MAX_LAG = 4  # samples searched on each side of a landmark
MIN_CREST_RATIO = 0.45  # of every landmark in a lossy copy
TYPICAL_CREST_RATIO = 0.75  # exceeded by the mean in a lossy copy
MAX_ORIGINAL_CREST_ERROR = 2 * CREST_FACTOR_STEP
MIN_NOISY_CREST_ERROR = 0.4 * CREST_FACTOR_STEP  # RMS; quantisation alone gives 0.29 steps
MIN_COVERED_FRACTION, MIN_MATCHING_FRACTION = 1 / 3, 1 / 4  # of the landmarks
MIN_COVERED_POWER_FRACTION = 0.5
MAX_DITHER_DBFS = SILENCE_DBFS + 20  # accepted in a copy of a silent song
POWER_TOLERANCE_DB = 4
QUIET_LANDMARK_DB = -15  # the tolerance grows below this: codecs give quiet passages few bits
SUBSTITUTION_TOLERANCE_DB = 2
MAX_MEAN_POWER_ERROR_DB = 0.8  # the poorest codecs stay under 0.5
MIN_LOUD_LANDMARK_COUNT = 8
SIDE_TO_MID_TOLERANCE_DB = 10
WARM_UP_SECONDS, MAX_WARM_UP_DIVISOR = 1, 8  # Opus at a low bitrate smears its first peaks
SWAP_THRESHOLD = -0.6  # on a scale from -1, for swapped channels, to 1
CORRELATION_FLOOR = 0.01  # normalised


class FingerprintMatch:
    """The errors of `signal` at the landmarks whose windows start in `covered_range`.

    `signal` is on the song's timeline, and has audio in the samples `covered_range`.
    """

    def __init__(
        self, fingerprint: Fingerprint, signal: Signal, sample_rate: int, covered_range: range
    ) -> None:
        self._fingerprint, self._sample_rate = fingerprint, sample_rate
        radius = get_window_length(sample_rate) // 2
        covered, missing = [], []
        for landmark in fingerprint.landmarks:
            if max(landmark.position - radius, 0) in covered_range:
                covered.append(landmark)
            else:
                missing.append(landmark)
        missing_power = sum(10 ** (landmark.power_db / 10) for landmark in missing)
        self._covered_power_fraction = 1 - missing_power / len(fingerprint.landmarks)
        self._positions = [landmark.position for landmark in covered]
        self._stored_powers_db = np.array([landmark.power_db for landmark in covered])
        self._stored_signs = np.array(
            [1 if landmark.has_positive_correlation else -1 for landmark in covered]
        )
        self._measured = measure_landmarks(
            signal, self._positions, sample_rate, fingerprint.is_antiphase, MAX_LAG
        )

        stored_crests = np.array([landmark.crest_factor for landmark in covered])
        self._has_peak = stored_crests > 0
        stored_crests = stored_crests[self._has_peak]
        measured_crests = self._measured.crest_factors[self._has_peak, MAX_LAG]
        # These two have an entry only for each landmark that has a peak.
        self._crest_ratios = measured_crests / stored_crests
        self._crest_errors = np.minimum(measured_crests, MAX_CREST_FACTOR) - stored_crests

        self._warm_up_length = min(
            WARM_UP_SECONDS * sample_rate, signal.length // MAX_WARM_UP_DIVISOR
        )
        self._is_song_silent = fingerprint.power_db < SILENCE_DBFS

    def estimate_lag(self) -> float:
        """Return the signal's remaining delay, in samples."""
        if self._is_song_silent or not self._has_peak.any():
            return 0.0
        lag = find_peak_lag(self._measured.crest_factors[self._has_peak])
        return lag - self._fingerprint.fractional_offset

    def estimate_gain_db(self) -> float:
        """Return the signal's level relative to the encoded mix."""
        if self._is_song_silent:
            return 0.0
        landmark_count = len(self._fingerprint.landmarks)
        # The mean power is quantised finely and each landmark's coarsely, so the covered fraction
        # is computed from whichever set of landmarks, missing or covered, has less power.
        fraction = self._covered_power_fraction
        if fraction < MIN_COVERED_POWER_FRACTION:
            fraction = np.sum(10 ** (self._stored_powers_db / 10)) / landmark_count
        mean_power = self._measured.power.sum() / landmark_count / fraction
        return float(power_to_db(mean_power, EPSILON)) - self._fingerprint.power_db

    def is_original(self) -> bool:
        """Whether all crest factors match so closely that no other offset could fit better."""
        return self._is_song_silent or bool(
            np.all(abs(self._crest_errors) < MAX_ORIGINAL_CREST_ERROR)
        )

    def is_same_song(self) -> bool:
        """Whether enough landmarks match to identify the song, even if the others differ."""
        if self._is_song_silent:
            return bool(np.all(power_to_db(self._measured.power, EPSILON) < MAX_DITHER_DBFS))
        covered_fraction = len(self._positions) / len(self._fingerprint.landmarks)
        if covered_fraction < MIN_COVERED_FRACTION or not self._measured.power.any():
            return False
        matching_count = np.sum(self._crest_ratios > TYPICAL_CREST_RATIO)
        return bool(matching_count >= MIN_MATCHING_FRACTION * self._crest_ratios.size)

    def _compute_power_errors_db(self) -> Float64Array:
        """Return each landmark's measured minus stored power, after removing the overall gain."""
        powers_db = power_to_db(self._measured.power, EPSILON) - self._fingerprint.power_db
        powers_db = np.clip(powers_db - self.estimate_gain_db(), MIN_RELIABLE_DB, MAX_LANDMARK_DB)
        return powers_db - np.maximum(self._stored_powers_db, MIN_RELIABLE_DB)

    def _detect_noise_substitution(self, is_lost: BoolArray) -> BoolArray:
        """Select the isolated lost peaks that a codec may have replaced by noise of equal power."""
        is_isolated = np.zeros_like(is_lost)
        is_isolated[1:-1] = is_lost[1:-1] & ~is_lost[:-2] & ~is_lost[2:]
        if (
            not is_isolated.any()
            or np.mean(self._crest_errors[~is_lost] ** 2) < MIN_NOISY_CREST_ERROR**2
        ):
            return np.zeros_like(is_lost)
        power_errors_db = self._compute_power_errors_db()[self._has_peak]
        return is_isolated & (abs(power_errors_db) < SUBSTITUTION_TOLERANCE_DB)

    def find_first_difference(self) -> float | None:
        """Return the time in seconds of the first landmark that lossy coding cannot explain."""
        if self._is_song_silent:
            return None
        extra_tolerance_db = np.maximum(QUIET_LANDMARK_DB - self._stored_powers_db, 0) / 2
        differs = abs(self._compute_power_errors_db()) > POWER_TOLERANCE_DB + extra_tolerance_db
        if self._crest_ratios.size:
            if self._crest_ratios.mean() >= TYPICAL_CREST_RATIO:
                is_lost = self._crest_ratios < MIN_CREST_RATIO
                is_after_warm_up = np.array(self._positions)[self._has_peak] >= self._warm_up_length
                is_lost &= is_after_warm_up & ~self._detect_noise_substitution(is_lost)
            else:
                is_lost = self._crest_ratios < TYPICAL_CREST_RATIO
            differs[self._has_peak] |= is_lost
        return self._positions[np.argmax(differs)] / self._sample_rate if differs.any() else None

    def has_different_dynamics(self) -> bool:
        """Whether the loud landmarks' power errors vary more than lossy coding explains."""
        errors_db = self._compute_power_errors_db()[self._stored_powers_db > QUIET_LANDMARK_DB]
        if self._is_song_silent or len(errors_db) < MIN_LOUD_LANDMARK_COUNT:
            return False
        return bool(abs(errors_db - np.median(errors_db)).mean() > MAX_MEAN_POWER_ERROR_DB)

    def has_different_stereo_width(self) -> bool:
        measured_db = compute_side_to_mid_db(self._measured.power, self._measured.side_power)
        error_db = measured_db - self._fingerprint.side_to_mid_db
        return not self._is_song_silent and abs(error_db) > SIDE_TO_MID_TOLERANCE_DB

    def has_swapped_channels(self) -> bool:
        """Whether the mid-side correlations mostly have the opposite of their stored signs."""
        if self._is_song_silent or self._fingerprint.side_to_mid_db <= MIN_SIDE_TO_MID_DB:
            return False
        correlations = self._measured.mid_side_correlation
        # A symmetric mix has no correlation, and rounding noise must not determine the result.
        floor = CORRELATION_FLOOR * np.sqrt(self._measured.power * self._measured.side_power).sum()
        agreement = np.sum(correlations * self._stored_signs)
        return bool(agreement < SWAP_THRESHOLD * (abs(correlations).sum() + floor))
