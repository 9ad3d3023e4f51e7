"""The time-invariant part of the chain: each stem's matrix, and the complex responses.

Both minimise the squared error of the mix's STFT, weighted by the inverse of the residual's local
power, plus a smoothness prior on each response. They work on cross-spectra pooled into narrow
bands, so that many iterations cost one pass over the audio.
"""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray
from scipy.ndimage import uniform_filter

from isscodec.dsp.arrays import ComplexArray, Float32Array, Float64Array
from isscodec.dsp.stft import Stft
from isscodec.encoder.mixing.chain import SignalChain
from isscodec.encoder.mixing.solvers import solve_block_banded
from isscodec.model import effects
from isscodec.model.curves import compute_knot_positions, get_filter_length

# All tuned. A difference variance is the prior variance of the difference of adjacent knots.
BAND_COUNT = 192
RELATIVE_FLOOR = 1e-7  # of the mix's local power: no tile counts as more exact than this
VARIANCE_INFLATION = 8  # the residual follows the music, so its samples are not independent
COMMON_DIFFERENCE_VARIANCE = 0.2**2  # of the common response, from knot to knot
INITIAL_DIFFERENCE_VARIANCE = 0.03**2  # of the other responses
MIN_DIFFERENCE_VARIANCE = 1e-9
MAX_DIFFERENCE_VARIANCE = 0.3**2
MATRIX_DAMPING = 1e-4  # regularises unidentifiable directions, as in a mono recording
MATRIX_PRIOR_WEIGHT = 4
COMMON_ITERATION_COUNT = 12
JOINT_ITERATION_COUNT = 4


@dataclass(frozen=True)
class CrossSpectra:
    """Weighted sums over an excerpt or several. `n` counts the channels of all stems."""

    covariance: ComplexArray
    """(bands, n, n): the stems' cross-spectra."""
    correlation: ComplexArray
    """(bands, mix channels, n): the cross-spectra of the residual with the stems."""
    cost: float
    """The residual's code length in nats, up to a constant."""

    def __add__(self, other: "CrossSpectra") -> "CrossSpectra":
        return CrossSpectra(
            self.covariance + other.covariance,
            self.correlation + other.correlation,
            self.cost + other.cost,
        )


def get_response_stft(sample_rate: int) -> Stft:
    return Stft(get_filter_length(sample_rate) // 2, overlap=2)


@lru_cache(maxsize=2)
def build_response_bands(sample_rate: int) -> tuple[NDArray[np.intp], Float64Array]:
    """The bands' edges in bins, and the (bands, knots) spline basis."""
    size = get_response_stft(sample_rate).window_length
    positions = compute_knot_positions(size, sample_rate, BAND_COUNT + 1)
    edges = np.unique([*np.searchsorted(positions, range(BAND_COUNT)), len(positions)])
    basis = np.add.reduceat(effects.build_spline_basis(size, sample_rate), edges[:-1], dtype=float)
    return edges, basis / np.diff(edges)[:, None]


def measure_cross_spectra(
    chain: SignalChain,
    stems: dict[int, Float32Array],
    mix: Float32Array,
    residual: Float32Array,
    floor: float,
) -> CrossSpectra:
    """`stems` are the active ones, by index, with their gains applied. `floor` is a power."""
    stft = get_response_stft(chain.problem.sample_rate)
    edges, _ = build_response_bands(chain.problem.sample_rate)
    widths, channel_count = np.diff(edges).astype(np.float32), len(residual)
    spectra = stft.transform(np.concatenate([mix[:1], residual, *stems.values()]))
    powers = np.add.reduceat(np.square(np.abs(spectra[: 1 + channel_count])), edges[:-1], axis=2)
    power = uniform_filter(powers[1:].mean(0) + RELATIVE_FLOOR * powers[0], 3, float)
    power = np.maximum(power, 0) / uniform_filter(widths, 3) + floor * stft.hop
    cost = float(np.log(power / (floor * stft.hop)).sum(0) @ widths) * channel_count / 2
    inverse_deviations = (
        ((VARIANCE_INFLATION * power) ** -0.5).astype(np.float32).repeat(np.diff(edges), 1)
    )
    rows = np.ascontiguousarray((spectra[1:] * inverse_deviations).T)
    bands = (rows[low:high].reshape(-1, rows.shape[-1]) for low, high in pairwise(edges))
    products = np.array([band.T @ band.conj() for band in bands])
    column_stem_indices = _get_column_stem_indices(chain)
    columns = np.flatnonzero(np.isin(column_stem_indices, list(stems)))
    covariance = np.zeros(
        (len(widths), len(column_stem_indices), len(column_stem_indices)), complex
    )
    correlation = np.zeros((len(widths), channel_count, len(column_stem_indices)), complex)
    covariance[:, columns[:, None], columns] = products[:, channel_count:, channel_count:]
    correlation[..., columns] = products[:, :channel_count, channel_count:]
    return CrossSpectra(covariance, correlation, cost)


def _get_column_stem_indices(chain: SignalChain) -> NDArray[np.intp]:
    """For each channel of all the stems, its stem's index."""
    return np.repeat(np.arange(len(chain.matrices)), [m.shape[1] for m in chain.matrices])


@dataclass(frozen=True)
class ResponseFitter:
    """The quadratic cost of the stems' matrices (channels, n) and responses (stems + 2, knots)."""

    chain: SignalChain
    """The model whose residual `spectra` hold."""
    spectra: CrossSpectra

    @cached_property
    def _basis(self) -> Float64Array:
        return build_response_bands(self.chain.problem.sample_rate)[1]

    @cached_property
    def _column_stem_indices(self) -> NDArray[np.intp]:
        return _get_column_stem_indices(self.chain)

    @cached_property
    def _stem_start_columns(self) -> NDArray[np.intp]:
        return np.flatnonzero(np.diff(self._column_stem_indices, prepend=-1))

    @cached_property
    def _target(self) -> ComplexArray:
        """(bands, channels, n): the cross-spectra of the mix with the stems."""
        transfer = self._compute_transfer(self.chain.responses) * np.hstack(self.chain.matrices)
        return self.spectra.correlation + transfer @ self.spectra.covariance

    def _compute_transfer(
        self, responses: ComplexArray, excluded_index: int | None = None
    ) -> ComplexArray:
        """(bands, channels, n): the product of the responses, but for one type.

        `excluded_index` is 0 for the stems' responses, -2 for the common and -1 for the side's.
        """
        values = responses @ self._basis.T
        if excluded_index is not None:
            values[slice(-2) if excluded_index == 0 else excluded_index] = 1
        bus_term = effects.combine_responses(
            values[-2], values[-1], self.chain.problem.mix.channel_count
        )
        return bus_term.T[:, :, None] * values[self._column_stem_indices].T[:, None]

    def compute_cost(self, matrix: Float64Array, responses: ComplexArray) -> float:
        transfer = self._compute_transfer(responses) * matrix
        return float(np.vdot(transfer, transfer @ self.spectra.covariance - 2 * self._target).real)

    def compute_weighted_image_energies(self, chain: SignalChain) -> Float64Array:
        """For each stem, the weighted energy of its image in `chain`, in nats."""
        transfer = self._compute_transfer(chain.responses) * np.hstack(chain.matrices)
        block_diagonal = self.spectra.covariance * (
            self._column_stem_indices == self._column_stem_indices[:, None]
        )
        energies = (transfer.conj() * (transfer @ block_diagonal)).real.sum((0, 1))
        return np.add.reduceat(energies, self._stem_start_columns)

    def _solve_matrix(self, matrix: Float64Array, responses: ComplexArray) -> Float64Array:
        transfer = self._compute_transfer(responses)
        right_hand_sides = (transfer.conj() * self._target).real.sum(0)
        gains = np.sqrt(np.add.reduceat(np.square(matrix).sum(0), self._stem_start_columns))
        prior_weight = MATRIX_PRIOR_WEIGHT / max(gains.max(), 1e-9) ** 2
        solved = np.empty_like(matrix)
        for channel, row in enumerate(transfer.swapaxes(0, 1)):
            normal = np.einsum("bi,bij,bj->ij", row, self.spectra.covariance, row.conj()).real
            stem_traces = np.add.reduceat(normal.diagonal(), self._stem_start_columns)[
                self._column_stem_indices
            ]
            damping = np.diag(MATRIX_DAMPING * stem_traces + prior_weight)
            gradient = right_hand_sides[channel] - normal @ matrix[channel]
            solved[channel] = matrix[channel] + np.linalg.solve(normal + damping, gradient)
        return solved * np.isin(self._column_stem_indices, self.chain.present_indices)

    def _build_normal_equations(
        self, matrix: Float64Array, responses: ComplexArray
    ) -> tuple[ComplexArray, ComplexArray]:
        """The normal matrix (bands, stems + 2, stems + 2) and the right side, band by band."""
        covariance, stem_count = self.spectra.covariance, len(self._stem_start_columns)
        stem_jacobian, common_jacobian, side_jacobian = (
            self._compute_transfer(responses, i) * matrix for i in (0, -2, -1)
        )
        side_jacobian *= np.arange(len(matrix))[:, None] == 1
        error = self._target - (self._compute_transfer(responses) * matrix) @ covariance
        normal = np.empty((len(covariance), stem_count + 2, stem_count + 2), complex)
        pairs = (stem_jacobian.conj().swapaxes(1, 2) @ stem_jacobian) * covariance.conj()
        normal[:, :-2, :-2] = np.add.reduceat(
            np.add.reduceat(pairs, self._stem_start_columns, 1), self._stem_start_columns, 2
        )

        def correlate_with_jacobian(signal: ComplexArray) -> ComplexArray:
            stems = np.add.reduceat(
                (stem_jacobian.conj() * signal).sum(1), self._stem_start_columns, 1
            )
            return np.column_stack(
                [
                    stems,
                    *((b.conj() * signal).sum((1, 2)) for b in (common_jacobian, side_jacobian)),
                ]
            )

        for index, bus_term in ((-2, common_jacobian), (-1, side_jacobian)):
            normal[:, :, index] = correlate_with_jacobian(bus_term @ covariance)
            normal[:, index] = normal[:, :, index].conj()
        return normal, correlate_with_jacobian(error)

    def _solve_responses(
        self, matrix: Float64Array, responses: ComplexArray, difference_variances: Float64Array
    ) -> tuple[ComplexArray, Float64Array]:
        """One Gauss-Newton step in the responses with a non-zero prior `difference_variances`.

        Also returns new variances, by MacKay's fixed point for the evidence.
        """
        free = np.flatnonzero(difference_variances)
        normal, gradient = self._build_normal_equations(matrix, responses)
        normal, basis, indices = normal[:, free[:, None], free], self._basis, np.arange(len(free))
        diagonals = [
            np.tensordot((basis[:, offset:] * basis[:, : basis.shape[1] - offset]).T, normal, 1)
            for offset in range(4)
        ]
        precision_ratios = (basis.T @ normal[:, indices, indices].real) * difference_variances[free]
        weights = np.broadcast_to(1 / difference_variances[free], (basis.shape[1] - 1, len(free)))
        weighted_differences = np.diff(responses[free]).T * weights
        right_side = basis.T @ gradient[:, free] + np.diff(
            weighted_differences, axis=0, prepend=0, append=0
        )
        damping = 1 + 1e-7 * diagonals[0][:, indices, indices].real
        diagonals[0][:, indices, indices] += damping
        diagonals[0][1:, indices, indices] += weights
        diagonals[0][:-1, indices, indices] += weights
        diagonals[1][:, indices, indices] -= weights
        solved = responses.copy()
        solved[free] += solve_block_banded(diagonals, right_side).T
        effective_parameter_counts = np.sqrt(precision_ratios / (precision_ratios + 4)).sum(0) + 1
        variances = difference_variances.copy()
        variances[free] = (
            np.square(np.abs(np.diff(solved[free]))).sum(1) / effective_parameter_counts
        )
        variances[free] = variances[free].clip(MIN_DIFFERENCE_VARIANCE, MAX_DIFFERENCE_VARIANCE)
        variances[-2] = difference_variances[-2]
        return solved, variances

    def _normalise_responses(
        self, matrix: Float64Array, responses: ComplexArray
    ) -> tuple[Float64Array, ComplexArray]:
        """Move each response's weighted mean gain, and a stem's polarity, into the matrices."""
        normal = self._build_normal_equations(matrix, responses)[0]
        weights = np.sqrt(np.abs(normal.diagonal(axis1=1, axis2=2).T) @ self._basis) + 1e-9
        magnitudes = np.abs(responses) + 1e-9
        gains = (weights * magnitudes**2).sum(1) / (weights * magnitudes).sum(1)
        gains *= np.where((weights * responses.real).sum(1) < 0, -1, 1)
        channel_gains = effects.combine_responses(gains[-2], gains[-1], len(matrix)).real
        return matrix * gains[self._column_stem_indices] * channel_gains[
            :, None
        ], responses / gains[:, None]

    def _build_chain(self, matrix: Float64Array, responses: ComplexArray) -> SignalChain:
        matrices = np.split(matrix.astype(np.float32), self._stem_start_columns[1:], axis=1)
        return replace(self.chain, matrices=matrices, responses=responses)

    def fit_matrices(self) -> SignalChain:
        """The matrices alone."""
        matrix = np.hstack(self.chain.matrices).astype(float)
        for _ in range(3):  # to undo the damping
            matrix = self._solve_matrix(matrix, self.chain.responses)
        return self._build_chain(matrix, self.chain.responses)

    def fit_common_response(self) -> SignalChain:
        """The common response and the matrices, from two starts.

        Fitting the matrices first finds a stem whose polarity is inverted. Fitting the response
        first keeps an all-pass from looking like such a stem.
        """
        variances = np.zeros(len(self.chain.responses))
        variances[-2] = COMMON_DIFFERENCE_VARIANCE
        candidates = []
        for start in (self.chain, self.fit_matrices()):
            matrix, responses = np.hstack(start.matrices).astype(float), start.responses
            for _ in range(COMMON_ITERATION_COUNT):
                responses = self._solve_responses(matrix, responses, variances)[0]
                matrix = self._solve_matrix(matrix, responses)
            candidates.append((matrix, responses))
        best = min(candidates, key=lambda candidate: self.compute_cost(*candidate))
        return self._build_chain(*self._normalise_responses(*best))

    def fit_all_responses(self) -> SignalChain:
        """Every response and the matrices. A stem's response stays flat without evidence."""
        matrix, responses = np.hstack(self.chain.matrices).astype(float), self.chain.responses
        variances = np.square(np.abs(np.diff(responses))).mean(1) + INITIAL_DIFFERENCE_VARIANCE
        variances[-2] = COMMON_DIFFERENCE_VARIANCE
        variances[:-2] *= [stem_matrix.any() for stem_matrix in self.chain.matrices]
        variances[-1] *= len(matrix) > 1
        for _ in range(JOINT_ITERATION_COUNT):
            responses, variances = self._solve_responses(matrix, responses, variances)
            matrix, responses = self._normalise_responses(
                self._solve_matrix(matrix, responses), responses
            )
        return self._build_chain(matrix, responses)
