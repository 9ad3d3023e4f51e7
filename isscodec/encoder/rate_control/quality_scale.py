"""The quality scale: what each value from 0 to 10 aims at, and the noise level that gives it."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from isscodec.bitstream.side_info import Mode, Tune
from isscodec.dsp.arrays import Float64Array
from isscodec.encoder.analysis.tiles import EPSILON
from isscodec.encoder.rate_control.first_pass import NOISE_LEVEL_GRID
from isscodec.encoder.rate_control.quality_model import (
    ErrorStatistics,
    predict_distances,
    predict_error_ratios,
)

MIN_QUALITY, MAX_QUALITY = 0, 10


class QualityScale(NamedTuple):
    """Each pair holds the values at `MIN_QUALITY` and `MAX_QUALITY`."""

    max_noise_levels: tuple[float, float]
    """A song that needs few bits still gets a model, which the prediction takes for granted."""
    predict: Callable[[ErrorStatistics, Float64Array], Float64Array] | None = None
    """None in Wiener mode, whose error depends more on the song than on the noise level."""
    targets: tuple[float, float] = (1, 1)
    """For the result of `predict`; interpolated geometrically."""


# Tuned so that quality 5 takes about the default rate, or 1 kbit/s per stem in Wiener mode.
QUALITY_SCALES: dict[tuple[Mode, Tune], QualityScale] = {
    ("posterior", "listen"): QualityScale((4, -2), predict_distances, (1.5, 0.06)),
    ("posterior", "sdr"): QualityScale((3, -4), predict_error_ratios, (10**-1.5, 10**-4.5)),
    ("wiener", "listen"): QualityScale((6, 0)),
    ("wiener", "sdr"): QualityScale((4, -4)),
}


def choose_noise_levels(
    errors: ErrorStatistics, qualities: Sequence[float], mode: Mode, tune: Tune
) -> list[float]:
    """Return the highest noise level that is predicted to give each of `qualities`."""
    scale, quality_range = QUALITY_SCALES[mode, tune], (MIN_QUALITY, MAX_QUALITY)
    noise_levels = np.interp(qualities, quality_range, scale.max_noise_levels)
    if scale.predict:
        grid = NOISE_LEVEL_GRID[::-1]
        log_targets = np.interp(qualities, quality_range, np.log(scale.targets))
        log_predictions = np.log(scale.predict(errors, grid) + EPSILON)
        noise_levels = np.minimum(noise_levels, np.interp(log_targets, log_predictions, grid))
    return noise_levels.tolist()
