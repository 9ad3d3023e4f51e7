"""The measurements of one trial, and their JSON form. docs/sweep.md defines each metric."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, Self


@dataclass(frozen=True)
class StemMetrics:
    """The quality of one estimated stem.

    A metric is None if it is undefined or was not requested. All are None for a silent reference.
    """

    name: str
    sdr_db: float | None = None
    si_sdr_db: float | None = None
    museval_median_sdr_db: float | None = None
    zimtohrli_mos: float | None = None

    @property
    def is_silent(self) -> bool:
        return self.sdr_db is None

    def to_json(self) -> dict[str, Any]:
        return {
            "name": self.name,
            "sdr_db": self.sdr_db,
            "si_sdr_db": self.si_sdr_db,
            "museval_median_sdr_db": self.museval_median_sdr_db,
            "zimtohrli_mos": self.zimtohrli_mos,
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            name=data["name"],
            sdr_db=data["sdr_db"],
            si_sdr_db=data["si_sdr_db"],
            museval_median_sdr_db=data["museval_median_sdr_db"],
            zimtohrli_mos=data["zimtohrli_mos"],
        )


@dataclass(frozen=True)
class SeparationMetrics:
    """The quality of one song's estimated stems."""

    pooled_sdr_db: float
    """The total energy of the non-silent reference stems over the total energy of their errors."""
    stems: tuple[StemMetrics, ...]

    def to_json(self) -> dict[str, Any]:
        return {
            "pooled_sdr_db": self.pooled_sdr_db,
            "stems": [stem.to_json() for stem in self.stems],
        }


@dataclass(frozen=True)
class TrialResult:
    """The measurements of one method at one rate on one song."""

    song: str
    method: str
    rate: float | None
    """In kbit/s, as requested. None for a baseline that transmits nothing."""
    target_kbps: float | None
    """`rate` for all stems together: multiplied by the stem count if it is per stem."""
    byte_count: int
    """The total size of the encoded files."""
    duration: float
    """The song's length in seconds."""
    encode_seconds: float
    decode_seconds: float
    pooled_sdr_db: float
    stems: tuple[StemMetrics, ...]

    @property
    def kbps(self) -> float:
        """The measured bitrate."""
        return self.byte_count * 8 / 1000 / self.duration

    def to_json(self) -> dict[str, Any]:
        """The keys are the names of the CSV's columns, where it has them."""
        return {
            "song": self.song,
            "method": self.method,
            "rate": self.rate,
            "target_kbps": self.target_kbps,
            "bytes": self.byte_count,
            "duration_s": self.duration,
            "encode_s": self.encode_seconds,
            "decode_s": self.decode_seconds,
            "pooled_sdr_db": self.pooled_sdr_db,
            "stems": [stem.to_json() for stem in self.stems],
        }

    @classmethod
    def from_json(cls, data: Mapping[str, Any]) -> Self:
        return cls(
            song=data["song"],
            method=data["method"],
            rate=data["rate"],
            target_kbps=data["target_kbps"],
            byte_count=data["bytes"],
            duration=data["duration_s"],
            encode_seconds=data["encode_s"],
            decode_seconds=data["decode_s"],
            pooled_sdr_db=data["pooled_sdr_db"],
            stems=tuple(map(StemMetrics.from_json, data["stems"])),
        )


@dataclass(frozen=True)
class TrialFailure:
    """A trial that raised an exception, or whose worker process terminated."""

    song: str
    method: str
    rate: float | None
    reason: str

    def to_json(self) -> dict[str, Any]:
        return {"song": self.song, "method": self.method, "rate": self.rate, "reason": self.reason}
