"""Quantises float stems to PCM so that they still sum to the mix, and counts clipped samples."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

import numpy as np

from isscodec.bitstream.side_info import SampleFormat
from isscodec.dsp.arrays import Float32Array
from isscodec.model.mixing import build_default_matrix

FULL_SCALE = {"16": 2.0**15, "24": 2.0**23, "32": 2.0**31}
FORMATS_BY_PRECISION: tuple[SampleFormat, ...] = ("float", "32", "24", "16")
# The excess of a sample over full scale is a broadband error. A broadband stem masks one up to its
# own peak amplitude, and a stem of lower RMS frequency masks less. Tuned on synthetic signals:
MAX_EXCESS_TO_RMS = 3.0  # the crest factor of noise over one window
BROADBAND_FREQUENCY = 0.4  # radians per sample: 2.8 kHz at 44.1 kHz
MASKING_SLOPE = 1.5  # 9 dB per octave below that
MASKING_WINDOW = 256  # samples before the excess: 6 ms at 44.1 kHz, within forward masking
ROUNDING_MARGIN = 2  # tuned: the correction, in LSB of the coarsest stem, that needs no masking
EPSILON = 1e-20


@dataclass
class ClippingStats:
    """The number of samples that exceeded full scale, by stem name."""

    moved: Counter[str] = field(default_factory=Counter)
    """The excess was added to other stems, so the stems still sum to the mix."""
    clipped: Counter[str] = field(default_factory=Counter)
    """The excess was discarded."""


def select_finest_format(sample_formats: Iterable[SampleFormat]) -> SampleFormat:
    return min(sample_formats, key=FORMATS_BY_PRECISION.index)


def find_exact_sample_format(blocks: Iterable[Float32Array]) -> SampleFormat:
    """Return the coarsest of 16-bit, 24-bit and float that neither rounds nor clips `blocks`."""
    sample_formats: list[SampleFormat] = ["16", "24"]
    for block in blocks:
        while sample_formats and not _is_representable(block, FULL_SCALE[sample_formats[0]]):
            del sample_formats[0]
        if not sample_formats:
            return "float"
    return sample_formats[0]


def _is_representable(block: Float32Array, scale: float) -> bool:
    scaled = block * np.float32(scale)
    return np.array_equal(scaled, np.clip(np.rint(scaled), -scale, scale - 1))


def quantise_stems(
    stems: Mapping[str, Float32Array],
    sample_formats: Mapping[str, SampleFormat],
    mix: Float32Array | None,
    clipping_stats: ClippingStats,
    history: Mapping[str, Float32Array] | None = None,
) -> dict[str, np.ndarray]:
    """Return each (channels, samples) stem as PCM values of its format. Floats are not scaled.

    If the stems sum to `mix`, the results sum to it exactly. Corrections go only to non-zero
    samples of stems that have the mix's channel count. An excess over full scale moves only to
    stems that mask it; the remainder is clipped. Both cases are counted in `clipping_stats`.
    `history` has up to `MASKING_WINDOW` samples of each stem from before this block.
    """
    if all(sample_formats[name] == "float" for name in stems):
        return dict(stems)
    input_stems = stems
    if mix is not None and any(stem.shape != mix.shape for stem in stems.values()):
        stems = _distribute_projection_error(stems, mix)
    # float32 represents integers exactly up to 2**24, which a sum of 24-bit stems can exceed.
    dtype = np.float32 if all(sample_formats[name] == "16" for name in stems) else np.float64
    pcm_samples: dict[str, np.ndarray] = {}
    clipped_indices: dict[str, np.ndarray] = {}
    rounding_errors: dict[SampleFormat, np.ndarray] = {}
    for name, stem in stems.items():
        sample_format = sample_formats[name]
        scaled = np.multiply(stem, FULL_SCALE.get(sample_format, 1), dtype=dtype, order="C")
        if sample_format == "float":
            pcm_samples[name] = scaled
            continue
        # Error diffusion: each stem's rounding error is added to the next stem of its format.
        diffuses_error = mix is not None and stem.shape == mix.shape
        if diffuses_error and sample_format in rounding_errors:
            scaled += rounding_errors[sample_format]  # at most 0.5 LSB, so zero stays zero
        quantised = pcm_samples[name] = np.rint(scaled)
        if diffuses_error:
            rounding_errors[sample_format] = np.subtract(scaled, quantised, out=scaled)
        min_value, max_value = -FULL_SCALE[sample_format], FULL_SCALE[sample_format] - 1
        if quantised.min() < min_value or quantised.max() > max_value:
            clipped_indices[name] = np.flatnonzero(
                (quantised < min_value) | (quantised > max_value)
            )
            np.clip(quantised, min_value, max_value, out=quantised)
    uncorrected_indices = None
    if mix is not None:
        clipped_columns = np.zeros(mix.shape[1], bool)
        for indices in clipped_indices.values():
            clipped_columns[indices % mix.shape[1]] = True
        thresholds = {
            name: np.where(
                clipped_columns, _compute_masking_threshold(stem, (history or {}).get(name)), np.inf
            )
            for name, stem in input_stems.items()
            if clipped_indices and stem.shape == mix.shape
        }
        uncorrected_indices = _restore_sum(
            pcm_samples, stems, sample_formats, mix.astype(dtype), thresholds
        )
    for name, indices in clipped_indices.items():
        # The modulo maps flat indices in the mix to those in a mono stem.
        clipped_count = (
            len(indices)
            if uncorrected_indices is None
            else int(np.isin(indices, uncorrected_indices % stems[name].size).sum())
        )
        clipping_stats.clipped += {name: clipped_count}  # type: ignore[arg-type]
        clipping_stats.moved += {name: len(indices) - clipped_count}  # type: ignore[arg-type]
    return pcm_samples


def _upmix(stem: np.ndarray, channel_count: int) -> np.ndarray:
    if len(stem) == channel_count:
        return stem
    return build_default_matrix(channel_count, len(stem)) @ stem


def _distribute_projection_error(
    stems: Mapping[str, Float32Array], mix: Float32Array
) -> dict[str, Float32Array]:
    """Add the mix minus the upmixed stems to the stems that have the mix's channel count.

    That difference is the coding error that mono stems cannot represent. It is split in proportion
    to sample magnitude, since louder stems mask more of it.
    """
    projection_error = mix - sum(_upmix(stem, len(mix)) for stem in stems.values())
    magnitudes = {name: np.abs(stem) for name, stem in stems.items() if stem.shape == mix.shape}
    projection_error /= sum(magnitudes.values()) + EPSILON
    corrected = {name: stems[name] + projection_error * magnitudes[name] for name in magnitudes}
    return {**stems, **corrected}


def _compute_masking_threshold(stem: Float32Array, history: Float32Array | None) -> np.ndarray:
    """Return the largest error that `stem` masks at each sample, from the window ending there."""
    samples = (stem if history is None else np.hstack([history, stem])).astype(np.float64)
    stops = np.arange(samples.shape[1] - stem.shape[1], samples.shape[1]) + 1
    starts = np.maximum(stops - MASKING_WINDOW, 0)

    def compute_power(values: np.ndarray) -> np.ndarray:
        energy = np.cumsum(np.pad(np.square(values), ((0, 0), (1, 0))), axis=1)
        return (energy[:, stops] - energy[:, starts]) / (stops - starts)

    differences = np.diff(samples, prepend=samples[:, :1])
    power = compute_power(samples)
    frequency = np.sqrt(compute_power(differences) / (power + EPSILON))
    weight = np.minimum(frequency / BROADBAND_FREQUENCY, 1) ** MASKING_SLOPE
    return MAX_EXCESS_TO_RMS * np.sqrt(power) * weight


def _restore_sum(
    pcm_samples: Mapping[str, np.ndarray],
    stems: Mapping[str, Float32Array],
    sample_formats: Mapping[str, SampleFormat],
    mix: np.ndarray,
    thresholds: Mapping[str, np.ndarray],
) -> np.ndarray:
    """Add the mix minus the stems' sum to non-zero `pcm_samples`, in place. Overwrites `mix`.

    Errors are in LSB of the finest format. Each correction is limited by the stem's headroom and by
    its masking threshold; `thresholds` is empty if nothing clipped. Returns the flat indices at
    which an error remains.
    """
    names = sorted(pcm_samples, key=lambda name: FORMATS_BY_PRECISION.index(sample_formats[name]))
    scales = {name: FULL_SCALE.get(sample_formats[name], 1) for name in names}
    finest_scale = FULL_SCALE.get(sample_formats[names[0]], FULL_SCALE["32"])
    sum_error = mix
    sum_error *= finest_scale
    for name in names:
        quantised = pcm_samples[name]
        if scales[name] != finest_scale:
            quantised = quantised * (finest_scale / scales[name])
        sum_error -= _upmix(quantised, len(sum_error))
    indices = np.flatnonzero(np.abs(sum_error) > 0.5)
    remaining_error = sum_error.take(indices)
    names = [name for name in names if pcm_samples[name].shape == sum_error.shape]
    coarsest_scale = min(FULL_SCALE.get(key, finest_scale) for key in sample_formats.values())
    margin = ROUNDING_MARGIN * finest_scale / coarsest_scale
    limits = {
        name: np.where(
            stems[name].take(indices) == 0,
            0,
            thresholds[name].take(indices) * finest_scale + margin if thresholds else np.inf,
        )
        for name in names
    }

    def add_error(name: str, error: np.ndarray) -> None:
        step, old_values = finest_scale / scales[name], pcm_samples[name].take(indices)
        new_values = old_values + np.clip(error, -limits[name], limits[name]) / step
        if sample_formats[name] != "float":
            new_values = np.clip(np.rint(new_values), -scales[name], scales[name] - 1)
        pcm_samples[name].put(indices, new_values)
        added = (new_values - old_values) * step
        remaining_error[:] -= added
        limits[name] = np.maximum(limits[name] - np.abs(added), 0)

    if thresholds:  # a split in proportion to the thresholds minimises the peak error-to-mask ratio
        weights = {name: np.nan_to_num(limit, posinf=0) for name, limit in limits.items()}
        error_per_weight = remaining_error / (sum(weights.values()) + EPSILON)
        for name in names:
            add_error(name, error_per_weight * weights[name])
    for name in names:
        add_error(name, np.where(np.abs(remaining_error) > 0.5, remaining_error, 0))
    return indices[np.abs(remaining_error) > 0.5]
