import shutil

import numpy as np
import pytest

from isscodec.separation.guides.espeak import PROGRAM, normalise_words, synthesise_speech

WORDS = "We leave the caf\xe9"


@pytest.mark.parametrize(
    "words",
    [
        "We leave the cafe\u0301",
        "\ufeffWe\xa0le\u200bave\r\nthe\tcaf\xe9 ",
        "\uff37\uff45 leave the caf\xe9",
        "We [[leave]] \x01the caf\xe9",
    ],
)
def test_normalise_words_pasted_text_equals_typed_text(words):
    assert normalise_words(words) == WORDS


@pytest.mark.skipif(not shutil.which(PROGRAM), reason="needs espeak-ng")
def test_speak_locale_name_equals_language_tag():
    actual, expected = synthesise_speech(WORDS, "en_US"), synthesise_speech(WORDS, "en-us")
    assert np.array_equal(actual.read(0, actual.length), expected.read(0, expected.length))
