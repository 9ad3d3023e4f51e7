"""Encoder presets for each mode and tuning, and the masking parameters that they give.

Throughout the encoder, `log2_mean_power` is log2 of the song's power per bin, summed over stems and
channels. `log2_noise_level` is log2 of the masking threshold of a tile of that power, relative to
that power. It is the variable of rate control: raising it by 1 allows 3 dB more noise.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import Enum, auto

import numpy as np

from isscodec.bitstream.side_info import Mode, Tune
from isscodec.coding.source_model import KNOT_COUNT, MAX_LOG_POWER_INDEX, Masking
from isscodec.dsp.arrays import Int64Array

MAX_WEIGHT_DB = 48  # tuned: `build_masking` clips a source's weight to plus or minus this
MAX_CURVE_DB = 96  # tuned: likewise for each value of a masking curve
RESIDUAL_WEIGHT_DB = -MAX_WEIGHT_DB
MIN_STEM_WEIGHT_DB = -39  # tuned: keeps the residual the cheapest source to allocate error to
TARGET_DISTORTION = 0.2  # tuned: the error power that coding leaves, over the masking threshold
QUARTER_LOG2_STEPS_PER_DB = 4 / (10 * np.log10(2))
MASKING_EXPONENT_SCALE = 16  # the format stores the exponent in 16ths


class SourceRole(Enum):
    STEM = auto()
    RESIDUAL = auto()
    """The mix minus the stems. It is modelled only so that it does not leak into them."""


@dataclass(frozen=True)
class EncoderPreset:
    """All values are tuned. The defaults minimise the squared error in posterior mode.

    Distortions and `power_floor` are relative to the masking threshold.
    """

    masking_exponent: int = 0  # in 16ths: the threshold follows this power of the masker's power
    tilt_db: tuple[float, ...] = (0,) * KNOT_COUNT  # of the threshold, at knots an octave apart
    floor_db: tuple[float, ...] = (0,) * KNOT_COUNT  # added masker power, re the song's mean power
    variance_threshold_shift: int = 5  # a variance under 2**-shift squared steps is not coded
    target_distortion: float = TARGET_DISTORTION  # in the NTF loss
    has_layers: bool = True  # whether layers code the error of the Wiener estimate
    power_loss_weight: float = 0.02  # of the power term of the NTF loss, per bin
    power_floor: float = 0.02  # the power term ignores differences below this
    tiling_distortion: float = 0.4  # the target distortion in block switching
    block_bits: float = 2.2  # the parameter rate that block switching assumes per block and source
    factor_step: int = 6  # of the NTF factors' quantiser, in quarter-log2 steps
    component_count: float = 2.7  # of the NTF, for each source, at the reference rate of a stage
    iteration_count: int = 32  # of the NTF fit's Newton steps
    initial_correction_ratio: float = 1.3  # coded over predicted bytes, until a segment is coded


SDR_PRESET = EncoderPreset()
LISTEN_PRESET = EncoderPreset(
    masking_exponent=13,
    tilt_db=(-2, -2, -1, 0, 0, 1, 3, 5, 8, 11),
    floor_db=(-45, -55, -60, -65, -65, -65, -65, -65, -65, -55),
    variance_threshold_shift=3,
    power_loss_weight=1.5,  # noise filling makes the model's power audible
    power_floor=0.01,
    tiling_distortion=0.2,
    factor_step=4,
    component_count=1.7,
    iteration_count=16,
    initial_correction_ratio=1.55,
)
WIENER_SDR_PRESET = EncoderPreset(
    has_layers=False,
    tiling_distortion=4,
    block_bits=1.5,
    factor_step=4,
    component_count=12,
    iteration_count=16,
    initial_correction_ratio=0.75,
)
WIENER_LISTEN_PRESET = replace(
    WIENER_SDR_PRESET,
    masking_exponent=7,
    tilt_db=LISTEN_PRESET.tilt_db,
    floor_db=LISTEN_PRESET.floor_db,
    power_loss_weight=0.5,
)


def get_preset(mode: Mode, tune: Tune) -> EncoderPreset:
    if mode == "wiener":
        return WIENER_LISTEN_PRESET if tune == "listen" else WIENER_SDR_PRESET
    return LISTEN_PRESET if tune == "listen" else SDR_PRESET


def _compute_log2_normalisation(preset: EncoderPreset, log2_mean_power: float) -> float:
    """Return the part of the masking offset that makes the threshold scale with the song's gain."""
    return log2_mean_power * (1 - preset.masking_exponent / MASKING_EXPONENT_SCALE)


def round_noise_level(
    preset: EncoderPreset, log2_noise_level: float, log2_mean_power: float
) -> float:
    """Return the noise level that `build_masking` gives after quantising its offset."""
    normalisation = _compute_log2_normalisation(preset, log2_mean_power)
    return round(4 * (log2_noise_level + normalisation)) / 4 - normalisation


def _quantise_curve(log2_offset: float, curve_db: Sequence[float] | np.ndarray) -> Int64Array:
    """Return `log2_offset` plus `curve_db`, in quarter-log2 steps."""
    curve_db = np.clip(curve_db, -MAX_CURVE_DB, MAX_CURVE_DB)
    steps = round(4 * log2_offset) + QUARTER_LOG2_STEPS_PER_DB * curve_db
    return np.clip(np.round(steps), -MAX_LOG_POWER_INDEX, MAX_LOG_POWER_INDEX).astype(np.int64)


def build_masking(
    preset: EncoderPreset,
    log2_noise_level: float,
    log2_mean_power: float,
    weights_db: Sequence[float],
) -> Masking:
    """Build a group's masking parameters. Each source's weight lowers its threshold."""
    log2_offset = log2_noise_level + _compute_log2_normalisation(preset, log2_mean_power)
    return Masking(
        preset.masking_exponent,
        _quantise_curve(log2_offset, -np.clip(weights_db, -MAX_WEIGHT_DB, MAX_WEIGHT_DB)),
        _quantise_curve(0, preset.tilt_db),
        _quantise_curve(log2_mean_power if preset.masking_exponent else 0, preset.floor_db),
    )
