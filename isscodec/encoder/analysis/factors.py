"""Rate-optimised estimation and quantisation of the NTF factors.

The model power of source `j` in block `n` and band `b` is

    P[j, n, b] = sum_k exp(log_activations[j, k, n] + log_spectral_bases[j, k, b])

A *row* is the last axis of a factor; its quantised entries are coded differentially. The objective,
in nats, is `loss.compute_loss(P)` plus the estimated rate of those differences.

1. Multiplicative updates give the initial estimate.
2. Newton steps alternate between the two factors, with a total-variation penalty as the rate.
3. A Viterbi search quantises the spectral bases. The activations are refitted, then quantised.
"""

import numpy as np

from isscodec.dsp.arrays import Float32Array, Int64Array
from isscodec.encoder.analysis.loss import (
    POSTERIOR_LOSS_WEIGHTS,
    WIENER_LOSS_WEIGHTS,
    SourceStatistics,
    compute_derivatives,
)
from isscodec.encoder.presets import EncoderPreset
from isscodec.model.ntf import update_activations, update_bases
from isscodec.runtime.jit import kernel

ACTIVATIONS, SPECTRAL_BASES = 0, 1  # the values of `factor_index`

# Initial estimate.
KULLBACK_LEIBLER_BETA = 1
INITIAL_ITERATION_COUNT = 20  # tuned
INITIAL_FLOOR_RATIO = 0.3  # tuned: of the components' mean; a far lower log factor never recovers
MAGNITUDE_EPSILON = 1e-9  # tuned: keeps the logarithm of a zero factor finite

# Newton steps.
SMOOTHNESS_WEIGHT = 1.4  # tuned: nats per quantiser step of difference along a row
SMOOTHNESS_CORNER_STEPS = 0.3  # tuned: the penalty is quadratic below about this difference
NEWTON_DAMPING = 1e-3  # tuned: added to each curvature
RELAXATION_FACTOR = 1.2  # tuned: over 1, because the curvature is overestimated
MOMENTUM = 0.6  # tuned
FINAL_ITERATIONS_WITHOUT_MOMENTUM = 2  # tuned
MAX_LOG_FACTOR = 22.0  # derived: the square of a product of two factors, e^88, fits a float32

# Quantisation.
CANDIDATE_COUNT = 5  # tuned: integers around each entry, which are the Viterbi states
QUANTISER_DAMPING = 0.02  # tuned: nats per squared step of quantisation error
REFIT_ITERATION_COUNT = 2  # tuned: of the activations, after the bases are quantised
MAX_FACTOR_INDEX = 63  # derived: the parameter coder can code any difference of two such indices


@kernel
def apply_newton_step(
    rows: Float32Array,
    gradient: Float32Array,
    curvature: Float32Array,
    smoothness_weight: float,
    corner: float,
) -> None:
    """Move each row `x` of `rows`, in place, towards the `y` that minimises

        sum_i gradient[i] (y[i] - x[i]) + curvature[i] / 2 (y[i] - x[i])²
              + smoothness_weight sqrt((y[i + 1] - y[i])² + corner²)

    The square root is majorised by a parabola at `x`, as in reweighted least squares. The normal
    equations are then tridiagonal, and the Thomas algorithm solves them. Arrays are (rows, length).
    """
    length = rows.shape[1]
    multipliers, partial_solution = np.zeros(length), np.zeros(length)
    for row in range(len(rows)):
        x = rows[row]
        diagonal = right_hand_side = 0.0  # of equation i, with the entries before i eliminated
        for i in range(length):
            damped_curvature = curvature[row, i] + NEWTON_DAMPING
            diagonal += damped_curvature
            right_hand_side += damped_curvature * x[i] - gradient[row, i]
            coupling = 0.0
            if i + 1 < length:
                coupling = smoothness_weight / np.sqrt((x[i + 1] - x[i]) ** 2 + corner**2)
            multipliers[i] = coupling / (diagonal + coupling)
            partial_solution[i] = right_hand_side / (diagonal + coupling)
            diagonal, right_hand_side = diagonal * multipliers[i], right_hand_side * multipliers[i]
        solution = 0.0
        for i in range(length - 1, -1, -1):
            solution = partial_solution[i] + multipliers[i] * solution
            relaxed = x[i] + RELAXATION_FACTOR * (solution - x[i])
            x[i] = min(max(relaxed, -MAX_LOG_FACTOR), MAX_LOG_FACTOR)


@kernel
def quantise_rows(
    rows: Float32Array, gradient: Float32Array, curvature: Float32Array
) -> Int64Array:
    """For each row `x` of `rows`, find by Viterbi search the integers `y` that minimise

        sum_i gradient[i] (y[i] - x[i]) + (curvature[i] / 2 + QUANTISER_DAMPING) (y[i] - x[i])²
              + rate(y[i] - y[i - 1])

    where rate(0) = 0 and otherwise rate(d) = 1 + |d| nats. Arrays are (rows, length), in steps.
    """
    row_count, length = rows.shape
    indices = np.zeros((row_count, length), np.int64)  # the lowest candidates, until the traceback
    predecessors = np.zeros((length, CANDIDATE_COUNT), np.int64)
    path_costs = np.zeros((length + 1, CANDIDATE_COUNT))
    for row in range(row_count):
        for i in range(length):
            indices[row, i] = int(np.rint(rows[row, i])) - CANDIDATE_COUNT // 2
            candidate_shift = indices[row, i] - indices[row, max(i - 1, 0)]
            for state in range(CANDIDATE_COUNT):
                min_cost = np.inf
                for previous_state in range(CANDIDATE_COUNT):
                    difference = abs(candidate_shift + state - previous_state)
                    cost = path_costs[i, previous_state] + (1 + difference if difference else 0)
                    if cost < min_cost:
                        min_cost, predecessors[i, state] = cost, previous_state
                error = indices[row, i] + state - rows[row, i]
                path_costs[i + 1, state] = min_cost + error * (
                    gradient[row, i] + error * (curvature[row, i] / 2 + QUANTISER_DAMPING)
                )
        state = 0
        for candidate in range(CANDIDATE_COUNT):
            if path_costs[length, candidate] < path_costs[length, state]:
                state = candidate
        for i in range(length - 1, -1, -1):
            indices[row, i] += state
            state = predecessors[i, state]
    return indices


def _factorise_magnitudes(
    magnitudes: Float32Array, component_count: int
) -> tuple[Float32Array, Float32Array]:
    """Minimise the Kullback-Leibler divergence from `magnitudes`, (sources, blocks, bands).

    Returns activations with a mean of 1 and bases, (sources, components, blocks or bands).
    """
    generator = np.random.default_rng(0)
    source_count, block_count, band_count = magnitudes.shape
    bases = 0.5 + generator.random((component_count, band_count), np.float32)
    bases = magnitudes.mean(1, keepdims=True) * bases
    activations = 0.5 + generator.random((source_count, block_count, component_count), np.float32)
    activations = activations / np.float32(component_count)
    for _ in range(INITIAL_ITERATION_COUNT if component_count > 1 else 1):  # rank 1 is closed-form
        activations = update_activations(magnitudes, activations, bases, KULLBACK_LEIBLER_BETA)
        bases = update_bases(magnitudes, activations, bases, KULLBACK_LEIBLER_BETA)
    mean_activations = activations.mean(1)[..., None]
    return activations.swapaxes(1, 2) / mean_activations, bases * mean_activations


def _initialise_log_factors(power: Float32Array, component_count: int) -> list[Float32Array]:
    """Return log activations with a median of 0, and log bases that match the mean log `power`."""
    log_activations, log_bases = (
        np.ascontiguousarray(
            2 * np.log(x + INITIAL_FLOOR_RATIO * x.mean(1, keepdims=True) + MAGNITUDE_EPSILON)
        )
        for x in _factorise_magnitudes(np.sqrt(power), component_count)
    )
    model_power = np.exp(log_activations).swapaxes(1, 2) @ np.exp(log_bases)
    log_bases += np.log(power / model_power).mean((1, 2), keepdims=True)
    median = np.median(log_activations, -1, keepdims=True)
    return [
        np.clip(log_factor, -MAX_LOG_FACTOR, MAX_LOG_FACTOR)
        for log_factor in (log_activations - median, log_bases + median)
    ]


class FactorSolver:
    """Holds `log_factors`: natural logarithms, each (sources, components, blocks or bands)."""

    def __init__(
        self,
        statistics: SourceStatistics,
        block_count: int,
        component_count: int,
        has_mix: bool,
        preset: EncoderPreset,
    ):
        self.statistics, self.has_mix = statistics, has_mix
        self.loss_weights = POSTERIOR_LOSS_WEIGHTS if preset.has_layers else WIENER_LOSS_WEIGHTS
        self.step_size = preset.factor_step / 4 * np.log(2)  # of the quantiser, in log power
        power = (statistics.power + statistics.power_floor).reshape(
            len(statistics.power), block_count, -1
        )
        self.log_factors = _initialise_log_factors(power, component_count)
        self._tile_gradient = np.empty_like(statistics.power)
        self._tile_curvature = np.empty_like(statistics.power)

    def _get_rows(self, factor_index: int) -> Float32Array:
        """Return a writable view, (sources * components, blocks or bands)."""
        log_factor = self.log_factors[factor_index]
        return log_factor.reshape(-1, log_factor.shape[-1])

    def compute_row_derivatives(
        self, factor_index: int, curvature_exponent: int
    ) -> tuple[Float32Array, Float32Array]:
        """Return the loss's gradient and curvature in one log factor, shaped as its rows.

        A tile's gradient is weighted by the component's fraction of the tile's power, and its
        curvature by that fraction to the power `curvature_exponent`. 2 is the chain rule for one
        entry. 1 is an upper bound that allows all components to move at once.
        """
        factors = [np.exp(log_factor) for log_factor in self.log_factors]
        power = factors[ACTIVATIONS].swapaxes(1, 2) @ factors[SPECTRAL_BASES]
        compute_derivatives(
            power.reshape(self._tile_gradient.shape), self.statistics, self.loss_weights,
            self.has_mix, self._tile_gradient, self._tile_curvature,
        )  # fmt: skip

        def sum_over_tiles(tile_values: Float32Array, exponent: int) -> Float32Array:
            # With several components at `MAX_LOG_FACTOR` the square is inf, and the tile adds 0.
            with np.errstate(over="ignore"):
                scaled = tile_values.reshape(power.shape) / power**exponent
            if factor_index == ACTIVATIONS:
                sums = factors[SPECTRAL_BASES] ** exponent @ scaled.swapaxes(1, 2)
            else:
                sums = factors[ACTIVATIONS] ** exponent @ scaled
            return (factors[factor_index] ** exponent * sums).reshape(-1, sums.shape[-1])

        gradient = sum_over_tiles(self._tile_gradient, 1)
        return gradient, sum_over_tiles(self._tile_curvature, curvature_exponent)

    def update_factor(self, factor_index: int) -> None:
        """Take one Newton step on one factor."""
        gradient, curvature = self.compute_row_derivatives(factor_index, curvature_exponent=1)
        weight, corner = (
            SMOOTHNESS_WEIGHT / self.step_size,
            SMOOTHNESS_CORNER_STEPS * self.step_size,
        )
        apply_newton_step(self._get_rows(factor_index), gradient, curvature, weight, corner)

    def minimise_loss(self, iteration_count: int) -> None:
        """Alternate Newton steps on the two factors, with Nesterov momentum."""
        previous = [log_factor.copy() for log_factor in self.log_factors]
        for iteration in range(iteration_count):
            for factor_index, log_factor in enumerate(self.log_factors):
                self.update_factor(factor_index)
                change = log_factor - previous[factor_index]
                previous[factor_index] = log_factor.copy()
                if iteration < iteration_count - FINAL_ITERATIONS_WITHOUT_MOMENTUM:
                    log_factor += np.float32(MOMENTUM) * change
                    log_factor.clip(-MAX_LOG_FACTOR, MAX_LOG_FACTOR, out=log_factor)

    def quantise_factor(self, factor_index: int) -> Int64Array:
        """Return one factor's quantiser indices, and replace it by its dequantised values."""
        gradient, curvature = self.compute_row_derivatives(factor_index, curvature_exponent=2)
        rows, step_size = self._get_rows(factor_index), self.step_size
        indices = quantise_rows(
            rows * np.float32(step_size**-1),
            gradient * np.float32(step_size),
            curvature * np.float32(step_size**2),
        ).clip(-MAX_FACTOR_INDEX, MAX_FACTOR_INDEX)
        rows[:] = indices * step_size
        return indices.reshape(self.log_factors[factor_index].shape)


def fit_factors(
    statistics: SourceStatistics,
    block_count: int,
    component_count: int,
    has_mix: bool,
    preset: EncoderPreset,
) -> tuple[Int64Array, Int64Array]:
    """Return the quantised activations and spectral bases: (sources, components, blocks or bands).

    An index `i` stands for a power of `2**(i * preset.factor_step / 4)`.
    """
    solver = FactorSolver(statistics, block_count, component_count, has_mix, preset)
    solver.minimise_loss(preset.iteration_count)
    spectral_bases = solver.quantise_factor(SPECTRAL_BASES)
    for _ in range(REFIT_ITERATION_COUNT):
        solver.update_factor(ACTIVATIONS)
    return solver.quantise_factor(ACTIVATIONS), spectral_bases
