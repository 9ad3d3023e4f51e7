"""A label track as a guide."""

from dataclasses import dataclass

from isscodec.arguments import PathArgument
from isscodec.audio.inputs import describe_input
from isscodec.separation.guides.base import FileGuide, Guidance
from isscodec.separation.guides.label_file import parse_labels
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.labels import LabelTrack


@dataclass(frozen=True)
class LabelGuide(FileGuide):
    """An Audacity label track. Gives one stem for each label name."""

    path: PathArgument

    def load_guidance(self, loader: GuideLoader) -> Guidance:
        display_name = describe_input(self.path)
        labels = parse_labels(loader.read_bytes(self.path), display_name)
        return Guidance(label_tracks=[LabelTrack(display_name, labels)])
