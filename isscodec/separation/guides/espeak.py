"""Speech synthesis by the espeak-ng program."""

import re
import shutil
import subprocess
import tempfile
import unicodedata
from pathlib import Path

from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import decode_track
from isscodec.errors import UsageError
from isscodec.text import CONTROL_CHARACTERS, decode_system_text

PROGRAM = "espeak-ng"
_INVISIBLE_CHARACTERS = re.compile("[\u00ad\u200b\u2060\ufeff]")
_WIDTH_VARIANTS = re.compile("[\uff00-\uffef]+")
_SEPARATORS = re.compile(rf"[\s{CONTROL_CHARACTERS}]+")  # U+0001 starts an espeak-ng command
_PHONEME_BRACKETS = re.compile(r"\[{2,}|\]{2,}")


def normalise_words(words: str) -> str:
    """Remove the characters of pasted text that would change espeak-ng's pronunciation."""
    text = _INVISIBLE_CHARACTERS.sub("", decode_system_text(words))
    text = _WIDTH_VARIANTS.sub(lambda match: unicodedata.normalize("NFKC", match[0]), text)
    text = _SEPARATORS.sub(" ", _PHONEME_BRACKETS.sub(" ", text))
    return unicodedata.normalize("NFC", text).strip()


def _make_language_error(language: str) -> UsageError:
    return UsageError(
        f"{PROGRAM} could not synthesise the words in the language {language!r}; "
        f"set `language` to one that '{PROGRAM} --voices' lists"
    )


def synthesise_speech(words: str, language: str) -> AudioFile:
    program_path = shutil.which(PROGRAM)
    if not program_path:
        raise UsageError(
            f"a text guide needs the {PROGRAM} program, which is not on the PATH; "
            "install it, or record the words and give that as an example"
        )
    if "\0" in language:  # no command-line argument can hold it
        raise _make_language_error(language)
    voice = language.replace("_", "-")  # locales are written as pt_BR
    with tempfile.TemporaryDirectory() as directory:
        wav_path = Path(directory, "words.wav")
        # The words go through standard input, so that they are never parsed as options.
        command = [program_path, "-b", "1", "-v", voice, "-w", str(wav_path), "--stdin"]
        text = normalise_words(words).encode(errors="replace")
        process = subprocess.run(command, input=text, capture_output=True)
        if process.returncode or not wav_path.exists():
            raise _make_language_error(language)
        # An AudioFile keeps its file open, which on Windows would prevent deleting `directory`.
        with tempfile.TemporaryFile() as temporary_file:
            temporary_file.write(wav_path.read_bytes())
            temporary_file.flush()
            return decode_track(temporary_file, wav_path)
