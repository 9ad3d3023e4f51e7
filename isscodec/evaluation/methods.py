"""The registry of the methods that a sweep compares. Importing it does not import numpy."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any


class MethodType(Enum):
    CODEC = auto()
    """Runs at each of `rates`, and is compared with every baseline."""
    STEM_CODEC = auto()
    """A baseline that codes each stem as a separate file, at each of `baseline_rates`."""
    ZERO_RATE = auto()
    """A baseline that transmits nothing, and so runs once for each song."""


@dataclass(frozen=True)
class Method:
    type: MethodType
    encoder: str
    """The name of the function in pipelines.py that encodes a song by this method."""
    line_style: Mapping[str, Any]
    """Keyword arguments for matplotlib's `plot`."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """Keyword arguments for `encoder`."""


# Reports list the methods in this order. The colours are from the Okabe-Ito palette; markers and
# dashes also distinguish the lines in greyscale.
METHODS = {
    "posterior-listen": Method(
        MethodType.CODEC,
        "encode_side_info",
        {"color": "#0072B2", "marker": "o"},
        {"mode": "posterior", "tune": "listen"},
    ),
    "posterior-sdr": Method(
        MethodType.CODEC,
        "encode_side_info",
        {"color": "#D55E00", "marker": "s"},
        {"mode": "posterior", "tune": "sdr"},
    ),
    "wiener-listen": Method(
        MethodType.CODEC,
        "encode_side_info",
        {"color": "#56B4E9", "marker": "o", "markersize": 8, "linestyle": "--"},
        {"mode": "wiener", "tune": "listen"},
    ),
    "wiener-sdr": Method(
        MethodType.CODEC,
        "encode_side_info",
        {"color": "#E69F00", "marker": "s", "linestyle": "--"},
        {"mode": "wiener", "tune": "sdr"},
    ),
    "opus": Method(
        MethodType.STEM_CODEC,
        "encode_stem_files",
        {"color": "#009E73", "marker": "^"},
        {"format_name": "opus"},
    ),
    "aac": Method(
        MethodType.STEM_CODEC,
        "encode_stem_files",
        {"color": "#CC79A7", "marker": "v"},
        {"format_name": "aac"},
    ),
    "mix": Method(
        MethodType.ZERO_RATE, "prepare_mix_baseline", {"color": "#888888", "linestyle": ":"}
    ),
    "oracle-wiener": Method(
        MethodType.ZERO_RATE, "prepare_oracle_baseline", {"color": "#333333", "linestyle": "-."}
    ),
}
