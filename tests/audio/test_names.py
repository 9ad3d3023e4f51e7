import pytest

from isscodec.audio.names import find_stem_name
from isscodec.errors import UsageError

NAMES = ["Bass", "Song_01 Bass DI", "Song_02_Drums", "Lead Vox", "Backing Vox"]


@pytest.mark.parametrize(
    ("query", "index"), [("bass", 0), ("bass di", 1), ("01", 1), ("DRUMS", 2), ("lead", 3)]
)
def test_find_stem_name_whole_words_match_and_full_name_has_priority(query, index):
    assert find_stem_name(query, NAMES) == NAMES[index]


@pytest.mark.parametrize(
    ("query", "expected_listing"),
    [("vox", "from 'Lead Vox', 'Backing Vox'"), ("drum", "'Bass'"), ("", "'Bass'")],
)
def test_find_stem_name_ambiguous_or_unknown_query_is_rejected(query, expected_listing):
    with pytest.raises(UsageError, match=expected_listing):
        find_stem_name(query, NAMES)
