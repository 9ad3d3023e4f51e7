"""Stem names, which are untrusted text: conversion to file names, comparison and look-up."""

import os
import re
import sys
import unicodedata
from collections.abc import Iterable, Sequence

from isscodec.bitstream.side_info import encode_name
from isscodec.errors import InputError, UsageError
from isscodec.text import CONTROL_CHARACTERS, decode_system_text

FORBIDDEN_CHARACTER = re.compile(
    rf'[{CONTROL_CHARACTERS}/\\<>:"|?*]' if os.name == "nt" else rf"[{CONTROL_CHARACTERS}/\\]"
)
WINDOWS_DEVICE_NAME = re.compile(
    r"(CON|PRN|AUX|NUL|(COM|LPT)[0-9¹²³]|CONIN\$|CONOUT\$) *(\.|$)", re.I
)
MAX_NAME_BYTES = 250  # file systems allow 255, and the suffix takes up to 5


def sanitise_file_name(name: str) -> str:
    """Return `name` as a single valid path component, without a suffix. Valid names are kept."""
    file_name = FORBIDDEN_CHARACTER.sub("_", name)
    if (
        not file_name
        or WINDOWS_DEVICE_NAME.match(file_name)
        or (file_name != name and file_name.startswith("."))
    ):
        file_name = f"_{file_name}"
    while len(encode_name(file_name)) > MAX_NAME_BYTES:
        file_name = file_name[:-1]
    # The name on disk is always UTF-8, since the locale's encoding may lack its characters.
    return encode_name(file_name).decode(sys.getfilesystemencoding(), "surrogateescape")


def normalise_name(name: str) -> str:
    """Return a key that ignores case and Unicode normalisation, as macOS file systems do."""
    return unicodedata.normalize("NFC", decode_system_text(name)).casefold()


def check_distinct_names(names: Iterable[str]) -> None:
    """Raise `InputError` if two stems would have the same output file on some file system."""
    names_by_key: dict[str, str] = {}
    for name in names:
        key = normalise_name(sanitise_file_name(name))
        if key in names_by_key:
            raise InputError(
                f"the stems '{names_by_key[key]}' and '{name}' would share one output file; "
                "rename or omit one"
            )
        names_by_key[key] = name


def find_stem_name(query: str, names: Sequence[str]) -> str:
    """Return the one name that equals `query`, or else contains its words, ignoring case."""
    if query in names:
        return query
    key = normalise_name(query).strip()
    # Unlike `\b`, this boundary treats an underscore as a separator.
    word_pattern = re.compile(rf"(?<![^\W_]){re.escape(key)}(?![^\W_])")
    matches = [name for name in names if normalise_name(name).strip() == key]
    matches = matches or [
        name for name in names if key and word_pattern.search(normalise_name(name))
    ]
    if len(matches) != 1:
        listing = ", ".join(f"'{name}'" for name in matches or names)
        raise UsageError(f"no stem is called '{query}'; choose from {listing}")
    return matches[0]
