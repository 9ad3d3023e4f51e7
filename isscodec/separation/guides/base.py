"""The protocols of a guide, and what a loaded guide gives to the pipeline."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, runtime_checkable

from isscodec.arguments import PathArgument, check_type, parse_path
from isscodec.errors import UsageError
from isscodec.separation.analysis import MixAnalysis
from isscodec.separation.common_part import LanguageVersion
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.labels import LabelTrack
from isscodec.separation.models.base import NamedModel

WarningCallback = Callable[[str], None]


class ModelBuilder(Protocol):
    """A loaded guide that gives models of some sources."""

    @property
    def source_names(self) -> list[str]: ...

    @property
    def window_seconds(self) -> float:
        """The preferred length of the analysis window. The shortest of all guides' is used."""

    @property
    def max_unexplained_ratio(self) -> float:
        """The fraction of a mix's energy that such models miss even if every source has one."""

    @property
    def is_dialogue(self) -> bool:
        """True if, with language versions, the sources are in the dialogue."""

    def build_models(self, analysis: MixAnalysis, warn: WarningCallback) -> list[NamedModel]:
        """Align to the mix and return initial models. Raise `InputError` if there is no match."""


@dataclass(frozen=True)
class Guidance:
    """The information in one or more guides."""

    model_builders: Sequence[ModelBuilder] = ()
    label_tracks: Sequence[LabelTrack] = ()
    versions: Sequence[LanguageVersion] = ()

    def __add__(self, other: "Guidance") -> "Guidance":
        return Guidance(
            [*self.model_builders, *other.model_builders],
            [*self.label_tracks, *other.label_tracks],
            [*self.versions, *other.versions],
        )


@runtime_checkable
class Guide(Protocol):
    """An item of `separate_file`'s `guides`. Its constructor checks arguments and reads no file."""

    @property
    def input_paths(self) -> Sequence[Path]:
        """The files that `load_guidance` reads. They are never overwritten."""

    def load_guidance(self, loader: GuideLoader) -> Guidance: ...


class FileGuide:
    """Base of the frozen dataclasses of guides that read one file, in their field `path`."""

    path: PathArgument

    def __post_init__(self) -> None:
        object.__setattr__(self, "path", parse_path("path", self.path))

    @property
    def input_paths(self) -> Sequence[Path]:
        return (Path(self.path),)


def check_text(parameter: str, value: str) -> None:
    """Raise `UsageError` unless `value` is a string with more than white space."""
    check_type(parameter, value, str, "a string")
    if not value.strip():
        raise UsageError(f"`{parameter}` must not be blank, got {value!r}")
