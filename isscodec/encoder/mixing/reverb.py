"""Effect returns, such as reverb and delay: a long impulse response, and a send from each stem.

The responses minimise the squared error of the mix, whitened by the residual's spectrum. They are
solved on two halves of the audio apart, and only what the halves agree on is kept. Stems are taken
as uncorrelated at these lags; the next pass over the audio corrects for that.
"""

from dataclasses import dataclass, replace

import numpy as np
import scipy.fft
from scipy.ndimage import uniform_filter, uniform_filter1d

from isscodec.bitstream.studio import MAX_RETURN_COUNT
from isscodec.dsp.arrays import ComplexArray, Float32Array
from isscodec.dsp.mdct import imdct, mdct
from isscodec.encoder.mixing.chain import SignalChain
from isscodec.model.effects import REVERB_BLOCK_COUNT

# All tuned.
ITERATION_COUNT = 6
PRIOR_ENERGY = 0.1  # of a return, over that of its input
RELAXATION_FACTOR = 0.9
MIN_AGREEMENT = 0.25  # the correlation of the halves, in a tile of the response, that chance gives
MIN_EXPLAINED_FRACTION = 0.01  # of the whitened residual, across halves, for a new return
WHITENING_BINS = 257


@dataclass(frozen=True)
class ReverbStatistics:
    """Sums over excerpts, for the first two channels. Lags run up to the length of a return."""

    correlation: Float32Array
    """(halves, stems, outputs, inputs, lags): the whitened residual with each dry stem."""
    autocorrelation: Float32Array
    """(halves, stems, inputs, inputs, 2 · lags), circular: of each dry stem, equally weighted."""
    sample_count: int

    def accumulate(self, other: "ReverbStatistics") -> "ReverbStatistics":
        """The sum, which reuses this object's large arrays."""
        return ReverbStatistics(
            np.add(self.correlation, other.correlation, out=self.correlation),
            np.add(self.autocorrelation, other.autocorrelation, out=self.autocorrelation),
            self.sample_count + other.sample_count,
        )


def measure_reverb_statistics(
    chain: SignalChain,
    dry: dict[int, Float32Array],
    residual: Float32Array,
    master_gain: Float32Array,
    floor: float,
) -> ReverbStatistics:
    """`dry` holds the active stems by index, from one return's length before `residual` starts."""
    width, tap_count = chain.returns.shape[2:]
    shape = (2, len(chain.matrices), width, width)
    correlation = np.zeros((*shape, tap_count), np.float32)
    autocorrelation = np.zeros((*shape, 2 * tap_count), np.float32)
    half_length, size = residual.shape[1] // 2, tap_count + 4 * chain.problem.block_length
    for half, start in enumerate((0, half_length)):
        gain = master_gain[start : start + half_length]
        padded = np.pad(residual[:2, start : start + half_length] * gain, ((0, 0), (tap_count, 0)))
        spectrum = scipy.fft.rfft(padded, size)
        gain_power = np.square(gain).mean()
        noise = uniform_filter1d(np.square(np.abs(spectrum)).mean(0), WHITENING_BINS, output=float)
        weights = (1 / (noise.clip(0) / half_length / gain_power + floor)).astype(np.float32)
        spectrum *= weights
        weights *= gain_power * half_length / (half_length + tap_count)
        for index, signal in dry.items():
            inputs = scipy.fft.rfft(signal[:2, start : start + half_length + tap_count], size)
            conjugates = inputs.conj()
            correlation[half, index] = scipy.fft.irfft(spectrum[:, None] * conjugates)[
                ..., :tap_count
            ]
            lags = scipy.fft.irfft((inputs * weights)[:, None] * conjugates)
            autocorrelation[half, index, ..., :tap_count] = lags[..., :tap_count]
            autocorrelation[half, index, ..., tap_count:] = lags[..., -tap_count:]
    return ReverbStatistics(correlation, autocorrelation, width * 2 * half_length)


def _multiply_toeplitz(spectrum: ComplexArray, taps: Float32Array) -> Float32Array:
    """`taps` (..., outputs, inputs, lags) times the block Toeplitz matrix with this spectrum."""
    tap_count = taps.shape[-1]
    spectra = scipy.fft.rfft(taps, 2 * tap_count)
    product = (spectra[..., None, :] * spectrum[..., None, :, :, :]).sum(-3)
    return scipy.fft.irfft(product)[..., :tap_count]


def _solve_toeplitz(
    autocorrelation: Float32Array, right_side: Float32Array, ridge: float
) -> Float32Array:
    """Conjugate gradients for each half and output, with a circulant preconditioner."""
    tap_count = right_side.shape[-1]
    spectrum = scipy.fft.rfft(autocorrelation)
    triangle = np.abs(np.linspace(-1, 1, 2 * tap_count, endpoint=False, dtype=np.float32))
    diagonal = np.einsum("hiil->hil", autocorrelation) * triangle
    smoothed = scipy.fft.rfft(diagonal[..., :tap_count] + diagonal[..., tap_count:]).real
    preconditioner = 1 / (smoothed.clip(0)[:, None] + np.float32(ridge))
    solution, direction = np.zeros_like(right_side), np.zeros_like(right_side)
    error, previous_norm = right_side.copy(), np.float32(1)
    for _ in range(ITERATION_COUNT):
        preconditioned = scipy.fft.irfft(scipy.fft.rfft(error) * preconditioner)
        norm = (error * preconditioned).sum((2, 3), keepdims=True) + np.float32(1e-30)
        direction = preconditioned + norm / previous_norm * direction
        product = _multiply_toeplitz(spectrum, direction) + np.float32(ridge) * direction
        curvature = (direction * product).sum((2, 3), keepdims=True)
        step = np.divide(norm, curvature, out=np.zeros_like(norm), where=curvature > 1e-30)
        solution += step * direction
        error -= step * product
        previous_norm = norm
    return solution


def get_block_sizes(tap_count: int) -> np.ndarray:
    return np.full(REVERB_BLOCK_COUNT, tap_count // REVERB_BLOCK_COUNT)


def _keep_agreement(halves: Float32Array) -> Float32Array:
    """The mean of two estimates, Wiener-filtered in tiles by how well they correlate."""
    sizes = get_block_sizes(halves.shape[-1])
    first, second = mdct(halves.copy(), sizes).reshape(*halves.shape[:-1], len(sizes), -1)
    mean, tile = (first + second) / 2, (1, 1, 7, 15)
    signal, power = uniform_filter(first * second, tile), uniform_filter(mean**2, tile)
    gains = ((signal / (power.clip(0) + 1e-30) - MIN_AGREEMENT) / (1 - MIN_AGREEMENT)).clip(0, 1)
    gains[..., 0, :] = 0  # the stems' responses cover the first 6 ms
    return imdct((mean * np.sqrt(gains)).reshape(halves.shape[1:]), sizes)


def _solve_halves(
    statistics: ReverbStatistics, taps: Float32Array, sends: Float32Array
) -> Float32Array:
    """(halves, outputs, inputs, lags): each half's estimate of one return, from `taps`."""
    ridge = taps.shape[-1] / PRIOR_ENERGY / 2
    gradient = np.tensordot(sends, statistics.correlation, (0, 1)) - np.float32(ridge) * taps
    autocorrelation = np.tensordot(sends**2, statistics.autocorrelation, (0, 1))
    return taps + RELAXATION_FACTOR * _solve_toeplitz(autocorrelation, gradient, ridge)


def _compute_send_terms(
    statistics: ReverbStatistics, taps: Float32Array
) -> tuple[Float32Array, Float32Array]:
    """(halves, stems) twice: the gradient and the curvature in each send, for each half's taps."""
    spectra = scipy.fft.rfft(taps, 2 * taps.shape[-1])
    products = scipy.fft.irfft((spectra[:, :, :, None].conj() * spectra[:, :, None]).sum(1))
    gradient = np.einsum("hjoil,hoil->hj", statistics.correlation, taps)
    return gradient, np.einsum("hjikl,hikl->hj", statistics.autocorrelation, products).clip(0)


def refit_returns(chain: SignalChain, statistics: ReverbStatistics) -> SignalChain:
    """One step in the responses, and one in the sends."""
    returns, sends = chain.returns.copy(), chain.sends.copy()
    for index, taps in enumerate(chain.returns):
        own_sends = chain.sends[:, index]
        returns[index] = _keep_agreement(_solve_halves(statistics, taps, own_sends))
        gradient, curvature = (
            t.sum(0) for t in _compute_send_terms(statistics, np.stack([taps] * 2))
        )
        # The step in the response has already changed the sends' common level.
        common = (own_sends @ gradient) / (own_sends**2 @ curvature + 1e-30)
        updated = own_sends + (gradient - common * own_sends * curvature) / (curvature + 100)
        sends[:, index] = updated
    return replace(chain, returns=returns, sends=sends)


def add_return(chain: SignalChain, statistics: ReverbStatistics) -> SignalChain | None:
    """The chain with one more return, if one half of the audio predicts the other with it."""
    if len(chain.returns) >= MAX_RETURN_COUNT:
        return None
    silence = np.zeros(chain.returns.shape[1:], np.float32)
    powers = np.einsum("hjii->j", statistics.autocorrelation[..., 0]) + 1
    agreement = np.einsum("joil,joil->j", *statistics.correlation).clip(0)
    sends = np.sqrt(agreement) / (powers + 0.1 * powers.max())
    for _ in range(2):
        if not sends.any():
            return None
        sends = (sends / np.abs(sends).max()).astype(np.float32)
        halves = _solve_halves(statistics, silence, sends)
        gradient, curvature = (t.sum(0) for t in _compute_send_terms(statistics, halves[::-1]))
        used_sends, sends = sends, gradient / (curvature + 100)
        explained = gradient @ sends / statistics.sample_count
        if explained < MIN_EXPLAINED_FRACTION:
            return None
    returns = np.concatenate([chain.returns, _keep_agreement(halves)[None]])
    return replace(chain, returns=returns, sends=np.column_stack([chain.sends, used_sends]))
