"""Detecting the conditions under which a decode is incomplete, and describing each in one line."""

from collections.abc import Collection

from isscodec.bitstream.container import compute_layer_sizes, round_up_bitrate
from isscodec.bitstream.mixing import parse_mixing
from isscodec.bitstream.side_info import SideInfo
from isscodec.errors import WrongMixError
from isscodec.fingerprint.alignment import MixAlignment
from isscodec.fingerprint.landmark_chunk import parse_fingerprint
from isscodec.text import format_time

MAX_MISSING_SECONDS = 300  # a chosen limit, far more than any trimmed silence
RESAMPLING_TOLERANCE = 2  # samples; derived: a resampled length is rounded in each direction


def check_song_length(side_info: SideInfo, mix_length: int, mix_sample_rate: int) -> None:
    """Reject a song longer than twice the mix plus `MAX_MISSING_SECONDS`.

    This bounds the output size, whatever trailing silence or offset `side_info` declares.
    """
    mix_seconds = mix_length / mix_sample_rate
    if side_info.duration - mix_seconds > mix_seconds + MAX_MISSING_SECONDS:
        raise WrongMixError(
            f"this is not the mix that was encoded: it lasts {format_time(mix_seconds)}, "
            f"and the song {format_time(side_info.duration)}; use the complete file"
        )


def find_absent_stems(side_info: SideInfo) -> list[str]:
    """Return the names of the stems whose mixing matrix is zero."""
    pairs = zip(side_info.stems, parse_mixing(side_info).stems, strict=True)
    return [stem.name for stem, parameters in pairs if not parameters.matrix.any()]


def describe_missing_audio(alignment: MixAlignment, start: int, stop: int) -> list[str]:
    """Describe the song's samples in `start..stop` that the input mix lacks.

    Trailing silence does not count. Each line continues a sentence whose subject is the input mix.
    """
    side_info, lines = alignment.side_info, []
    sample_rate = side_info.sample_rate
    if start < -alignment.offset:
        lines.append(f"lacks the song's first {-alignment.offset / sample_rate:.3f} s")
    input_length = round(alignment.input_mix.length * sample_rate / alignment.input_sample_rate)
    input_stop = input_length - alignment.offset
    audible_stop = side_info.length
    if side_info.fingerprint:
        fingerprint = parse_fingerprint(side_info.fingerprint, side_info.length, sample_rate)
        audible_stop -= fingerprint.silent_tail_length
    if min(stop, audible_stop) > input_stop + RESAMPLING_TOLERANCE:
        lines.append(f"lacks the song's last {(side_info.length - input_stop) / sample_rate:.3f} s")
    return lines


def describe_missing_layers(complete: SideInfo, trimmed: SideInfo) -> list[str]:
    """Return a warning if trimming to a bitrate removed every layer."""
    if trimmed.payload.layers or not complete.payload.layers:
        return []
    first_layer_kbps = round_up_bitrate(complete, compute_layer_sizes(complete)[1])
    return [
        f"`rate` is under the first layer's {first_layer_kbps:.2f} kbit/s, "
        "so only the source model is used, as in Wiener mode"
    ]


def describe_wiener_losses(side_info: SideInfo, names: Collection[str]) -> list[str]:
    """Return a warning for each stem in `names` that is incomplete when decoded without layers."""
    lines = []
    for stem, parameters in zip(side_info.stems, parse_mixing(side_info).stems, strict=True):
        if stem.name not in names:
            continue
        is_unobserved = parameters.has_unobserved_component
        # A file encoded in Wiener mode flags no unobserved components.
        if not parameters.matrix.any() and (is_unobserved or side_info.mode == "wiener"):
            lines.append(f"{stem.name} is not in the mix, so Wiener mode gives silence for it")
        elif is_unobserved:
            lines.append(f"part of {stem.name} is not in the mix, so Wiener mode omits that part")
    return lines
