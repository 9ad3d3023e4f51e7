"""Identify the stems that are voices: those marked at encoding, or else by their names."""

import operator
import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence
from functools import reduce

from isscodec.bitstream.side_info import VOICE_CHUNK, SideInfo
from isscodec.bitstream.voices import parse_voices
from isscodec.errors import UsageError

# Each pattern matches a whole word, in lower case and without accents.
_QUALIFIERS = (
    "lead|ld|main|back|backing|backup|background|bg|bk|all|male|female|kids?|gang|group|guide"
    "|solo|extra|high|hi|low|lo|mid|left|right|[a-z]|dry|wet|comp|tuned|stems?|bus|mix|track"
    "|verses?|bridge|intro|outro|pre"
)
_PARTS = "doubles?|doubled|dbls?|dubs?|stacks?|hooks?|chorus|verses?"
_UNSPACED_VOICES = (
    "ボーカル|ヴォーカル|コーラス|ハモリ|ハモ|ラップ|歌声|人声|人聲|主唱|伴唱|合唱|和声|和聲"
    "|说唱|說唱|보컬|코러스|목소리|화음|애드립|랩"
)
_VOICE = re.compile(
    r".*(vocal|vokal|wokal|вокал|acc?app?ell?a|gesang).*|singers?|singing|vocs|voices?|voix|voz"
    r"|vozes|voces|voce|voci|voiceover|zang|sanger(in)?|chanteu(r|se)|cantante|голоса?"
    rf"|({_QUALIFIERS})?(voc|voice)s?({_QUALIFIERS}|{_PARTS}|fx)?|(b|bg|l)vs?|{_UNSPACED_VOICES}"
)
# Voices unless the name also has an instrument, as in "Guitar Harmony" or "Vox Organ".
_PROBABLE_VOICE = re.compile(
    rf"({_QUALIFIERS})?(harmony|harmonies|harms|choirs?|adlibs?)|harm|harmonie|armonias?"
    r"|(?!.*(amp|ac$|gtr|guitar|organ)).*vox.*|vo|vx|raps?|rappers?|rapping|chor|chore|choeurs?"
    r"|chorale?|coros?|cori|coral|koor|kor|хор|рэп|бэки?|chants?|canto|sang"  # noqa: RUF001
    r"|stimmen?|spoken|speech|narration|narrator|whispers?|screams?|shouts?|growls?|humming"
    r"|oo+hs?|a+hs?|sopranos?|sopran|mezzo|altos?|contralto|tenors?|baritones?|backups?|backings"
)
_VOICE_COMPOUND = re.compile(".+(singer|choir|voice)s?")
_INSTRUMENT = re.compile(
    r".*(guitar|gitarre|chitarra|gtr|synth|piano|organ|drum|sax|string|horn|trumpet|trombon|flute"
    r"|clarinet|violin|cello|mellotron).*|git|gt|amp|amplifier|ac|cab|continental|wah|keys?"
    r"|keyboards?|pads?|rhodes|brass|viola|fiddle|recorder|banjo|ukulele|uke|mandolin|harp"
    r"|beats?|perc|percussion|kick|snare|toms?|hats?|cymbals?|bass"
)
# Voices only if every other word is a qualifier: "Lead Double", but not "Double Bass".
_PART = re.compile(_PARTS)
_QUALIFIER = re.compile(_QUALIFIERS)
_ACCOMPANIMENT = re.compile("instrumental|accompaniment|伴奏|カラオケ|반주")
_NEGATED_VOICE = re.compile(
    r"(?<![a-z])(no|non|not|without|w o|wo|minus|off|sans|sin|sem|senza|ohne|zonder|без) ?"
    rf"((lead|backing|main) ?)?(vo[ckxiz]|gesang|zang|вокал|bg?v|choir|rap)[^ ]*|vocal(less| free)"
    rf"|(无|無|去|オフ) ?({_UNSPACED_VOICES})|({_UNSPACED_VOICES}) ?(なし|無し|抜き|제거)"
)
_CAMEL_CASE_BOUNDARY = re.compile("(?<=[a-z])(?=[A-Z])|(?<=[A-Z])(?=[A-Z][a-z]{2})")
_SPLIT_COMPOUND = re.compile(r"\b(ad(?= libs?\b)|a(?= capp?ell?a)) ")
_UNSPACED_WORD = re.compile(
    f"(トラップ|クラップ|スラップ|ハモンド|ハモニカ|트랩|클랩|슬랩|{_UNSPACED_VOICES}"
    "|伴奏|カラオケ|반주|[\u3040-\ud7af])"
)


def _split_words(name: str) -> Counter[str]:
    """Count the normalised words of `name`, omitting negated ones such as "no vocals"."""
    text = re.sub("[\u0300-\u036f]", "", unicodedata.normalize("NFKD", name))
    text = _CAMEL_CASE_BOUNDARY.sub(" ", unicodedata.normalize("NFC", text))
    text = re.sub(r"[\W\d_]+", " ", text.casefold().replace("œ", "oe"))
    text = _NEGATED_VOICE.sub(" accompaniment ", _SPLIT_COMPOUND.sub(r"\1", text))
    return Counter(_UNSPACED_WORD.sub(r" \1 ", text).split())


def _has_match(pattern: re.Pattern[str], words: Collection[str]) -> bool:
    return any(map(pattern.fullmatch, words))


def _has_only_qualifiers(words: Collection[str]) -> bool:
    return all(_QUALIFIER.fullmatch(word) or _PART.fullmatch(word) for word in words)


def _is_voice(words: Collection[str]) -> bool:
    if _has_match(_ACCOMPANIMENT, words):
        return False
    return (
        _has_match(_VOICE, words)
        or (_has_match(_PROBABLE_VOICE, words) and not _has_match(_INSTRUMENT, words))
        or (_has_match(_PART, words) and _has_only_qualifiers(words))
    )


def is_voice_name(name: str) -> bool:
    """Whether `name` suggests a voice. Unlike `list_voices`, it accepts "Gospelchoir"."""
    words = _split_words(name)
    return _is_voice(words) or _has_match(_VOICE_COMPOUND, words)


def _match_voice_names(names: Sequence[str]) -> list[str]:
    """Return the voices among `names`, ignoring words common to all, such as a song title."""
    word_counts = [_split_words(name) for name in names]
    common_words = reduce(operator.and_, word_counts)
    distinct_words = [words - common_words for words in word_counts]
    # In "Lead Vocals" and "Harmony Vocals" the common word gives the type of all the stems.
    if _is_voice(common_words) and all(
        _is_voice(words) or _has_only_qualifiers(words) for words in distinct_words
    ):
        return list(names)
    return [name for name, words in zip(names, distinct_words, strict=True) if _is_voice(words)]


def _list_marked_voices(side_info: SideInfo) -> list[str]:
    names = [stem.name for stem in side_info.stems]
    return parse_voices(names, side_info.extensions.get(VOICE_CHUNK, b""))


def list_voices(side_info: SideInfo) -> list[str]:
    """Return the stems that are marked as voices or, if there are none, named like voices."""
    names = [stem.name for stem in side_info.stems]
    return _list_marked_voices(side_info) or _match_voice_names(names)


def find_voices(side_info: SideInfo, names: Sequence[str]) -> list[str]:
    """Return the voices among `names`, the stems of the remix, which may include the residual.

    Raises UsageError if removing them would change nothing or leave silence.
    """
    candidates = list_voices(side_info)
    voice_names = [name for name in names if name in candidates]
    listing = ", ".join(f"'{name}'" for name in names)
    criterion = "marked as" if _list_marked_voices(side_info) else "named like"
    if not voice_names:
        raise UsageError(f"no stem is {criterion} a voice; use `mute` with one of {listing}")
    if len(voice_names) == len(names):
        raise UsageError(
            f"every stem is {criterion} a voice, so karaoke would be silent; "
            f"use `mute` with some of {listing}"
        )
    return voice_names
