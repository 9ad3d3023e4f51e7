"""The separation metrics on arrays. Audio is (channels, samples), or (samples,) for mono."""

from collections.abc import Mapping

from numpy.typing import ArrayLike

from isscodec.api.arrays import parse_audio, parse_sample_rate
from isscodec.arguments import check_name_mapping, parse_flag
from isscodec.errors import InputError, UsageError
from isscodec.evaluation.metrics import evaluate_stems
from isscodec.evaluation.results import SeparationMetrics
from isscodec.model.mixing import build_unity_sum


def compute_metrics(
    references: Mapping[str, ArrayLike],
    estimates: Mapping[str, ArrayLike],
    sample_rate: int,
    *,
    mix: ArrayLike | None = None,
    perceptual: bool = False,
) -> SeparationMetrics:
    """Compute the metrics of `run_sweep` for stems estimated by any method.

    Args:
        references: the original stems by name, as floats with full scale at 1.
        estimates: an estimate for each name in `references`, with the same channel count. Other
            names are ignored. Arrays are zero-padded to the longest reference or `mix`, and no
            estimate may be longer than that.
        sample_rate: of all the arrays, in Hz.
        mix: sets the playback level for `perceptual`. By default, the sum of `references`.
        perceptual: also compute Zimtohrli, which needs the `perceptual` extra.
    """
    check_name_mapping("references", references, "arrays")
    check_name_mapping("estimates", estimates, "arrays")
    sample_rate = parse_sample_rate("sample_rate", sample_rate)
    perceptual = parse_flag("perceptual", perceptual)
    if not references:
        raise UsageError("`references` is empty")
    reference_signals, estimate_signals = {}, {}
    for name in references:
        if name not in estimates:
            raise UsageError(f"`estimates` has no stem {name!r}")
        reference = parse_audio(f"references[{name!r}]", references[name], sample_rate)
        estimate = parse_audio(f"estimates[{name!r}]", estimates[name], sample_rate)
        if estimate.channel_count != reference.channel_count:
            raise InputError(
                f"`estimates[{name!r}]` has a channel count of {estimate.channel_count}, "
                f"but its reference has {reference.channel_count}"
            )
        reference_signals[name], estimate_signals[name] = reference, estimate
    mix_signal = (
        build_unity_sum(list(reference_signals.values()))
        if mix is None
        else parse_audio("mix", mix, sample_rate)
    )
    length = max(signal.length for signal in (mix_signal, *reference_signals.values()))
    if not length:
        raise InputError("every stem is empty, so no metric is defined")
    for name, estimate in estimate_signals.items():
        if estimate.length > length:
            raise InputError(
                f"`estimates[{name!r}]` has {estimate.length} samples, but the song has {length}"
            )
    return evaluate_stems(reference_signals, estimate_signals, mix_signal, sample_rate, perceptual)
