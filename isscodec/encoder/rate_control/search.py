"""The search for the noise level at which an encoding just fits its budget."""

from collections.abc import Callable
from math import log2
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")

MAX_LOG2_NOISE_LEVEL = 48.0  # tuned: so high that no coefficient is coded
MIN_LOG2_NOISE_LEVEL = -36.0  # tuned: a lower level exceeds the precision of float32
MAX_ATTEMPT_COUNT = 12  # tuned
MAX_SLOPE_RATIO = 4  # tuned: limits each secant update, since sizes are not smooth


class SizeTarget(NamedTuple):
    max_bytes: int
    tolerance_bytes: float  # a size this far below `max_bytes` ends the search
    initial_estimate: float  # of the log2 noise level
    initial_slope: float  # -d log2(size) / d log2(noise level)


def _clip_noise_level(log2_noise_level: float) -> float:
    return min(max(log2_noise_level, MIN_LOG2_NOISE_LEVEL), MAX_LOG2_NOISE_LEVEL)


def search_noise_level(
    encode: Callable[[float], tuple[int, Result]], target: SizeTarget
) -> tuple[float, Result] | None:
    """Maximise the size subject to `target.max_bytes`, by a bracketed secant search on log2(size).

    `encode` maps a log2 noise level to a byte count, which should fall as the level rises, and a
    result. Returns the level and result of the largest attempt that fits. If none of
    `MAX_ATTEMPT_COUNT` fits, the maximum level is tried; None means that it did not fit either.
    """
    best: tuple[int, float, Result] | None = None
    # The size exceeds the budget at `lower_bound`, and fits at `upper_bound`.
    lower_bound, upper_bound = MIN_LOG2_NOISE_LEVEL - 1, MAX_LOG2_NOISE_LEVEL + 1
    log2_target_size = log2(max(target.max_bytes - target.tolerance_bytes / 2, 1))
    noise_level, slope = target.initial_estimate, target.initial_slope
    previous_level, previous_log2_size = None, 0.0
    for attempt in range(MAX_ATTEMPT_COUNT + 1):
        if attempt == MAX_ATTEMPT_COUNT:
            if best:
                break
            noise_level = MAX_LOG2_NOISE_LEVEL
        noise_level = _clip_noise_level(noise_level)
        byte_count, result = encode(noise_level)
        if byte_count > target.max_bytes:
            lower_bound = noise_level
        else:
            upper_bound = noise_level
            if best is None or byte_count > best[0]:
                best = byte_count, noise_level, result
        del result  # it may be large, so free it before the next attempt
        is_converged = 0 <= target.max_bytes - byte_count <= target.tolerance_bytes
        is_at_limit = lower_bound >= MAX_LOG2_NOISE_LEVEL or upper_bound <= MIN_LOG2_NOISE_LEVEL
        if is_converged or is_at_limit:
            break
        log2_size = log2(byte_count + 1)
        if previous_level is not None and previous_level != noise_level:
            secant_slope = (previous_log2_size - log2_size) / (noise_level - previous_level)
            slope = min(max(secant_slope, slope / MAX_SLOPE_RATIO), slope * MAX_SLOPE_RATIO)
        previous_level, previous_log2_size = noise_level, log2_size
        noise_level += (log2_size - log2_target_size) / slope
        if not lower_bound < _clip_noise_level(noise_level) < upper_bound:
            noise_level = (lower_bound + upper_bound) / 2
    return best[1:] if best else None
