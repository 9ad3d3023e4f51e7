"""A speaker's words as a guide. They are synthesised, and the speech is aligned to the mix."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from isscodec.arguments import check_type
from isscodec.errors import InputError
from isscodec.separation.analysis import MixAnalysis
from isscodec.separation.guides import speech
from isscodec.separation.guides.base import Guidance, WarningCallback, check_text
from isscodec.separation.guides.espeak import synthesise_speech
from isscodec.separation.guides.loading import GuideLoader
from isscodec.separation.guides.recording import Recording
from isscodec.separation.models.base import NamedModel

MIN_CONFIDENCE = 0.0  # tuned


@dataclass(frozen=True)
class TextGuide:
    """The `words` that the source `name` speaks, in a `language` that espeak-ng has."""

    name: str
    words: str
    language: str = "en"

    def __post_init__(self) -> None:
        check_text("name", self.name)
        check_text("words", self.words)
        check_type("language", self.language, str, "a string")

    @property
    def input_paths(self) -> Sequence[Path]:
        return ()

    def load_guidance(self, loader: GuideLoader) -> Guidance:
        signal = loader.register_audio(synthesise_speech(self.words, self.language))
        return Guidance([_TextModelBuilder(self.name, f"the text of '{self.name}'", signal)])


class _TextModelBuilder(Recording):
    window_seconds = speech.WINDOW_SECONDS
    is_dialogue = True

    def build_models(self, analysis: MixAnalysis, warn: WarningCallback) -> list[NamedModel]:
        alignment = speech.align_speech(self, analysis)
        if not alignment.is_match(MIN_CONFIDENCE):
            raise InputError(
                f"{self.display_name}: the words were not found in the mix; check them and "
                "`language`, or record them at the speaker's pace and give that as an example"
            )
        if not alignment.is_match(speech.RELIABLE_CONFIDENCE):
            warn(f"{self.display_name}: the words match the mix only weakly; check them")
        return [(self.source_name, speech.build_speech_model(self, analysis, alignment))]
