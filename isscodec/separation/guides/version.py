"""Another language version of the soundtrack as a guide."""

from dataclasses import dataclass

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input
from isscodec.separation.common_part import LanguageVersion
from isscodec.separation.guides.base import FileGuide, Guidance
from isscodec.separation.guides.loading import GuideLoader


@dataclass(frozen=True)
class VersionGuide(FileGuide):
    """The same soundtrack in another language. Gives the stems `common` and `dialogue`."""

    path: PathArgument

    def load_guidance(self, loader: GuideLoader) -> Guidance:
        version = LanguageVersion(describe_input(self.path), loader.open_recording(self.path))
        return Guidance(versions=[version])
