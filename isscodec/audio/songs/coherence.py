"""Measures how well a signal is explained as a filtered, delayed sum of other signals."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import scipy.fft

from isscodec.dsp.arrays import Float32Array
from isscodec.dsp.signal import Signal

# All tuned. Delays are searched in one decimated excerpt from the middle of the signals.
DELAY_SEARCH_RATE_HZ = 2800
DELAY_EXCERPT_LENGTH = 2**16  # decimated samples: about 24 s
WHITENING_BAND_COUNT = 128
WHITENING_FLOOR = 1e-3  # relative to the mean power
MIN_PEAK_SIGMAS = 12  # the correlation peak over the RMS correlation of all lags
MIN_PEAK_COEFFICIENT = 0.12  # normalised correlation; stems that only share a rhythm stay below it
MIN_PEAK_RATIO = 1.25  # to the correlation at the current delay
MIXDOWN_REFERENCE_WEIGHT = 0.25  # of a likely mixdown in the sum that others are aligned to

FRAME_SECONDS = 0.046
MIN_FRAME_COUNT, MAX_FRAME_COUNT = 64, 256  # between these, one frame a second
BAND_BIN_COUNT, BAND_COUNT = 8, 48  # up to about 8 kHz, which every lossy codec preserves
DIAGONAL_LOADING = 1e-4  # relative to each predictor's power
MIN_OBSERVATIONS_PER_SIGNAL = 8
VARIANCE_INFLATION = 8  # adjacent bins of music are not independent observations
MIN_RELATIVE_GAIN = 10 ** (-18 / 10)  # a component at a lower power gain is absent
MAX_BAND_BOOST = 10 ** (12 / 10)  # of a band's power gain over the predictor's broadband gain
ABSENCE_NOISE_DIVISOR = 8  # absence needs a gain variance below this multiple of the threshold
EPSILON = 1e-20


@dataclass(frozen=True)
class Regression:
    explained_ratio: float
    """The fraction of the target's power that the predictors explain, averaged over bands."""
    single_ratio: float
    """The same for the best predictor alone."""
    cancellation_ratio: float
    """The predictors' separate contributions over the target's power: about 1 for a sum, and
    higher for a difference."""
    present: frozenset[int]
    """The predictors that the target contains."""
    absent: frozenset[int]
    """A predictor in neither set is too quiet to decide."""


class CrossSpectra:
    """The covariance of the signals' mono downmixes in each band, after time alignment."""

    def __init__(self, signals: Sequence[Signal], delays: Sequence[int], sample_rate: int) -> None:
        frame_length = max(2 ** round(np.log2(FRAME_SECONDS * sample_rate)), 1024)
        length = max(signal.length for signal in signals)
        frame_count = min(max(length // sample_rate, MIN_FRAME_COUNT), MAX_FRAME_COUNT)
        starts = range(0, length, max(length // frame_count, frame_length))
        window = np.hanning(frame_length).astype(np.float32)
        bands = np.empty((BAND_COUNT, len(signals), len(starts), BAND_BIN_COUNT), np.complex128)
        for index, (signal, delay) in enumerate(zip(signals, delays, strict=True)):
            frames = [_read_mono(signal, start + delay, frame_length) for start in starts]
            # The first two bins are omitted because a DC offset leaks into them.
            bins = scipy.fft.rfft(np.stack(frames) * window)[:, 2 : 2 + BAND_COUNT * BAND_BIN_COUNT]
            bands[:, index] = bins.reshape(len(starts), BAND_COUNT, -1).swapaxes(0, 1)
        rows = bands.reshape(BAND_COUNT, len(signals), -1)
        self.observation_count = rows.shape[-1]
        self.is_reliable = self.observation_count >= MIN_OBSERVATIONS_PER_SIGNAL * len(signals)
        self.covariances = rows.conj() @ rows.swapaxes(1, 2)
        self.powers = np.einsum("bii->bi", self.covariances).real + EPSILON

    def compute_coherences(self) -> np.ndarray:
        """Return each pair's magnitude-squared coherence, averaged over log frequency.

        The shape is (signals, signals), with a zero diagonal.
        """
        normalisers = self.powers[:, :, None] * self.powers[:, None]
        coherences = np.abs(self.covariances) ** 2 / normalisers
        averages = np.average(coherences, axis=0, weights=1 / (np.arange(BAND_COUNT) + 2))
        np.fill_diagonal(averages, 0)
        return np.maximum(averages - VARIANCE_INFLATION / self.observation_count, 0)

    def regress_bands(self, target: int, predictors: Sequence[int]) -> Regression:
        """Minimise |target - sum_i gain_i * predictor_i|^2 in each band, over complex gains."""
        powers, target_powers = self.powers[:, predictors], self.powers[:, target]
        loading = DIAGONAL_LOADING * powers[:, :, None] * np.eye(len(predictors))
        inverses = np.linalg.inv(self.covariances[:, predictors][:, :, predictors] + loading)
        cross_covariances = self.covariances[:, predictors, target]
        gains = np.einsum("bij,bj->bi", inverses, cross_covariances)
        residuals = target_powers - np.einsum("bi,bi->b", gains.conj(), cross_covariances).real
        residuals = np.maximum(residuals, EPSILON) / (1 - len(predictors) / self.observation_count)
        # Weighting bands by amplitude keeps both the bass and the noise floor from dominating.
        weights = np.sqrt(target_powers) / np.sqrt(target_powers).sum()
        band_gains, relative_powers = np.abs(gains) ** 2, powers / target_powers[:, None]
        contributions = weights @ (band_gains * relative_powers)

        # Each predictor's broadband power gain is the precision-weighted mean of its band gains.
        variances = np.einsum("bii->bi", inverses).real * residuals[:, None]
        precisions = self.observation_count / (VARIANCE_INFLATION * variances)
        power_gains = (precisions * band_gains).sum(0) / precisions.sum(0)
        gain_variances = BAND_COUNT / precisions.sum(0)
        threshold = MIN_RELATIVE_GAIN * np.exp(
            np.average(np.log(power_gains + EPSILON), weights=contributions + EPSILON)
        )
        # A bass is predictable from its bleed into a drum microphone, but only with a gain that is
        # high in a few bands and zero in the others. No mastering equaliser has that response.
        plausible_gains = np.minimum(band_gains, MAX_BAND_BOOST * power_gains)
        plausible_contributions = weights @ (plausible_gains * relative_powers)
        plausible_ratio = plausible_contributions.sum() / (contributions.sum() + EPSILON)
        indices = np.array(predictors)
        return Regression(
            explained_ratio=float((1 - weights @ (residuals / target_powers)) * plausible_ratio),
            single_ratio=float(
                (weights @ (np.abs(cross_covariances) ** 2 / powers / target_powers[:, None])).max()
            ),
            cancellation_ratio=float(contributions.sum()),
            present=frozenset(
                indices[power_gains > np.maximum(threshold, gain_variances)].tolist()
            ),
            absent=frozenset(
                indices[
                    np.maximum(power_gains, gain_variances / ABSENCE_NOISE_DIVISOR) < threshold
                ].tolist()
            ),
        )


def estimate_delays(
    signals: Sequence[Signal], is_likely_mixdown: Sequence[bool], sample_rate: int
) -> list[int]:
    """Return each signal's delay in samples, up to about 12 s, relative to the sum of the others.

    This greedily maximises the whitened cross-correlation. The signal whose correlation improves
    most is shifted first, so a mixdown is shifted and its stems are not.
    """
    decimation_factor = max(round(sample_rate / DELAY_SEARCH_RATE_HZ), 1)
    lengths = sorted(signal.length for signal in signals)
    excerpt_length = min(
        DELAY_EXCERPT_LENGTH, max(lengths[-1] // decimation_factor, WHITENING_BAND_COUNT)
    )
    start = max((lengths[len(lengths) // 2] - excerpt_length * decimation_factor) // 2, 0)
    fft_length = 1 << (2 * excerpt_length - 1).bit_length()
    spectra = [
        _compute_whitened_spectrum(
            _read_mono(signal, start, excerpt_length * decimation_factor),
            decimation_factor,
            fft_length,
        )
        for signal in signals
    ]
    weights = [MIXDOWN_REFERENCE_WEIGHT if is_mixdown else 1 for is_mixdown in is_likely_mixdown]
    lags = np.arange(-(excerpt_length // 2), excerpt_length // 2)
    overlaps = (1 - np.abs(lags) / excerpt_length).astype(np.float32)
    delays = [0] * len(signals)
    unshifted = set(range(len(signals)))
    while unshifted:
        total = sum(weight * spectrum for weight, spectrum in zip(weights, spectra, strict=True))
        shifts = []
        for index in unshifted:
            reference = total - weights[index] * spectra[index]
            correlation = np.abs(scipy.fft.irfft(spectra[index] * reference.conj(), fft_length))
            peak = int((correlation[lags] / overlaps).argmax())
            peak_value, current_value = correlation[lags[peak]], correlation[[-1, 0, 1]].max()
            sigma = np.sqrt(np.square(correlation[lags]).mean())
            norm = 2 * np.linalg.norm(spectra[index]) * np.linalg.norm(reference) / fft_length
            if peak_value > max(
                MIN_PEAK_SIGMAS * sigma, MIN_PEAK_RATIO * current_value, MIN_PEAK_COEFFICIENT * norm
            ):
                shifts.append((peak_value - current_value, index, int(lags[peak])))
        if not shifts:
            break
        _, index, lag = max(shifts)
        phases = 2j * np.pi * lag / fft_length * np.arange(fft_length // 2)
        spectra[index] *= np.exp(phases).astype(np.complex64)
        delays[index] = lag * decimation_factor
        # A shift cannot create a peak for a signal that has none.
        unshifted = {shifted for _, shifted, _ in shifts} - {index}
    return delays


def _read_mono(signal: Signal, start: int, sample_count: int) -> Float32Array:
    return signal.read(start, start + sample_count).sum(0)


def _compute_whitened_spectrum(
    samples: Float32Array, decimation_factor: int, fft_length: int
) -> np.ndarray:
    """Return the whitened spectrum of the decimated `samples`, without the Nyquist bin."""
    decimated = samples.reshape(-1, decimation_factor) @ np.ones(decimation_factor, np.float32)
    bands = scipy.fft.rfft(decimated - decimated.mean(), fft_length)[:-1].reshape(
        WHITENING_BAND_COUNT, -1
    )
    powers = np.square(np.abs(bands)).mean(1, keepdims=True)
    return np.ravel(bands / np.sqrt(powers + WHITENING_FLOOR * powers.mean() + EPSILON))
