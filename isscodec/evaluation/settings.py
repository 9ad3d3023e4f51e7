"""The parameters of a sweep. Importing this module does not import numpy."""

from dataclasses import dataclass
from typing import Any

from isscodec.evaluation.methods import METHODS, MethodType

DEFAULT_OUTPUT_DIRECTORY = "results"
DEFAULT_RATES_KBPS = (4, 8, 16, 32, 64)
DEFAULT_BASELINE_RATES_KBPS = (6, 12, 24, 48, 96, 192)
MIX_CHOICES = ("supplied", "sum")
COPY_FORMATS = ("mp3", "aac", "opus")


@dataclass(frozen=True)
class SweepSettings:
    """Settings that apply to every trial. Results are comparable only if these are equal."""

    per_stem: bool = False
    """The rates of MethodType.CODEC are per stem, as those of MethodType.STEM_CODEC always are."""
    linear_mix: bool = False
    """Use the sum of the stems as the mix, even if the song has a mix file."""
    copy: tuple[str, float] | None = None
    """The format and kbit/s of the lossy copy of the mix that the decoder gets instead of it."""
    perceptual: bool = False
    """Also compute the Zimtohrli metric."""

    def to_json(self) -> dict[str, Any]:
        return {
            "per_stem": self.per_stem,
            "linear_mix": self.linear_mix,
            "copy": None if self.copy is None else list(self.copy),
            "perceptual": self.perceptual,
        }


@dataclass(frozen=True)
class ParameterGrid:
    """The methods and rates (kbit/s) to run on each song. A resumed sweep may change them."""

    methods: tuple[str, ...]
    rates: tuple[float, ...]
    baseline_rates: tuple[float, ...]

    def list_operating_points(self) -> list[tuple[str, float | None]]:
        """Each (method name, rate), in the order of METHODS and then by ascending rate."""
        rates_by_type: dict[MethodType, list[float | None]] = {
            MethodType.CODEC: [*sorted(set(self.rates))],
            MethodType.STEM_CODEC: [*sorted(set(self.baseline_rates))],
            MethodType.ZERO_RATE: [None],
        }
        return [
            (name, rate)
            for name, method in METHODS.items()
            if name in self.methods
            for rate in rates_by_type[method.type]
        ]

    def to_json(self) -> dict[str, Any]:
        return {
            "methods": list(self.methods),
            "rates": list(self.rates),
            "baseline_rates": list(self.baseline_rates),
        }
