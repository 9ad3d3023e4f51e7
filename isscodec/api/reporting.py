"""How an API call reports to its caller: progress events, log records and JSON values."""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from isscodec.arguments import make_type_error
from isscodec.text import format_count

if TYPE_CHECKING:
    from isscodec.audio.writing.quantisation import ClippingStats

logger = logging.getLogger("isscodec")


@dataclass(frozen=True)
class ProgressEvent:
    """The argument of a `progress` callback."""

    stage: str
    """The current operation, such as "encoding" or "decoding"."""
    fraction: float
    """The completed part of the stage, from 0 to 1."""
    duration: float | None
    """Seconds of audio that the stage processes, or None if that is unknown."""


ProgressCallback = Callable[[ProgressEvent], None]


class Reporter:
    """Sends one API call's progress to its callback and its messages to the `isscodec` logger.

    It keeps the warnings for the call's result. With `is_logging=False` it only keeps them, and
    discards the notes.
    """

    def __init__(self, progress: ProgressCallback | None = None, is_logging: bool = True) -> None:
        if progress is not None and not callable(progress):
            raise make_type_error("progress", progress, "a function of one ProgressEvent")
        self._progress = progress
        self._is_logging = is_logging
        self._warnings: list[str] = []

    @property
    def warnings(self) -> tuple[str, ...]:
        return tuple(self._warnings)

    def warn(self, message: str) -> None:
        """Report that the output differs from what was requested."""
        self._warnings.append(message)
        if self._is_logging:
            logger.warning("%s", message)

    def note(self, message: str) -> None:
        if self._is_logging:
            logger.info("%s", message)

    def start_stage(self, stage: str, duration: float | None = None) -> Callable[[float], None]:
        """Report a fraction of 0, and return a function that reports the later fractions."""

        def report_fraction(fraction: float) -> None:
            if self._progress is not None:
                self._progress(ProgressEvent(stage, float(fraction), duration))

        report_fraction(0)
        return report_fraction

    def report_overs(self, stats: "ClippingStats") -> None:
        """Report the samples of each output stem that exceeded full scale."""
        for name, sample_count in stats.moved.items():
            self.note(
                f"{name}: {format_count(sample_count, 'sample')} exceeded full scale, and the "
                "excess was moved to stems that mask it; `bits='float'` avoids that"
            )
        for name, sample_count in stats.clipped.items():
            self.warn(
                f"{name}: {format_count(sample_count, 'sample')} clipped at full scale; "
                "`bits='float'` avoids that"
            )


def replace_non_finite(value: Any) -> Any:
    """Copy nested dictionaries and sequences with None for infinity and NaN, which JSON lacks."""
    if isinstance(value, dict):
        return {key: replace_non_finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [replace_non_finite(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value
