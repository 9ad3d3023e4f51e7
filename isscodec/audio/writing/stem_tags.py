"""The tags of exported stems, derived from those of the mix."""

import re
from dataclasses import replace

from isscodec.audio.tags.fields import Tags

# These identify the released recording, which a single stem is not.
_RECORDING_KEY = re.compile(
    r"isrc|titlesort|taut|acoustid.*|musicbrainz.?(release.?)?(track|recording).?id", re.IGNORECASE
)


def replace_surrogates(text: str) -> str:
    """Return `text` as valid Unicode. A name from the file system may hold undecodable bytes."""
    return text.encode(errors="surrogateescape").decode(errors="replace")


def add_default_title(tags: Tags, title: str) -> Tags:
    return replace(tags, fields={"TITLE": [replace_surrogates(title)], **tags.fields})


def build_stem_tags(mix_tags: Tags, stem_name: str) -> Tags:
    """Return `mix_tags`, which has a title, with `stem_name` in the title and as the subtitle."""
    name = replace_surrogates(stem_name)
    fields = {
        key: item for key, item in mix_tags.fields.items() if not _RECORDING_KEY.fullmatch(key)
    }
    fields |= {"TITLE": [f"{fields['TITLE'][0]} ({name})"], "SUBTITLE": [name]}
    return replace(mix_tags, fields=fields)
