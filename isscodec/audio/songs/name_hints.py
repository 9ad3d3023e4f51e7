"""What a file's name suggests about its role. Only `MIX_NAMES` decides without the content."""

import re
from typing import Literal

from isscodec.audio.names import normalise_name
from isscodec.audio.voice_names import is_voice_name

NameHint = Literal["mix", "instrumental", "a cappella"]

MIX_NAMES = ("mixture", "mix", "master")
# In order of precedence: `Instrumental Master` is an instrumental.
_HINT_PATTERNS: dict[NameHint, str] = {
    "instrumental": r"instrumental|instr?|instru|accompaniment|karaoke|backing track|playback"
    r"|tv (mix|track)|(no|minus|without) ?(lead )?(vocals?|vox|voice)",
    "a cappella": r"a ?cap+el+a|acap|(vocals?|vox) only",
    "mix": r"(pre|re|un)?master(ed)?|mstr|(final|full|rough)?mix(down|ture)?|final|bounce",
}
_BUS_PATTERN = r"buss?|sub|group|drums?|kit|perc(ussion)?|guitars?|gtrs?|keys|synths?|strings"


def split_words(name: str) -> list[str]:
    """Return the alphabetic words of `name`, normalised. A change to upper case starts a word."""
    return re.findall(r"[^\W\d_]+", normalise_name(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)))


def contains_words(name: str, pattern: str) -> bool:
    """Return whether the regular expression `pattern` matches whole words of `name`."""
    return bool(re.search(rf"\b({pattern})\b", " ".join(split_words(name))))


def is_mix_name(name: str) -> bool:
    return normalise_name(name).strip() in MIX_NAMES


def suggests_bus(name: str) -> bool:
    """Return whether `name` restricts a mix to a group of stems, as in `Drum Mix`."""
    return contains_words(name, _BUS_PATTERN) or is_voice_name(name)


def get_name_hint(name: str) -> NameHint | None:
    matches = (hint for hint, pattern in _HINT_PATTERNS.items() if contains_words(name, pattern))
    return next(matches, None)


def remove_common_words(names: list[str]) -> list[str]:
    """Return each name without the words common to all, such as a title containing `Master`."""
    word_lists = [split_words(name) for name in names]
    common_words = set.intersection(*map(set, word_lists)) if names else set()
    distinct_names = []
    for words in word_lists:
        for word in common_words:
            words.remove(word)
        distinct_names.append(" ".join(words))
    return distinct_names
