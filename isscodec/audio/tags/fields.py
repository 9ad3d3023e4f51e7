"""Format-independent tags, named as Vorbis comments, and their keys in the other formats."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

# Vorbis comment, ID3v2.4 frame, MP4 item, and the other names that FFmpeg or tag editors use.
# Fields without a frame or an item are stored under their own name, as TXXX or freeform.
_FIELD_KEYS = [
    ("TITLE", "TIT2", "©nam", "NAME"),
    ("ARTIST", "TPE1", "©ART", "AUTHOR"),
    ("ALBUM", "TALB", "©alb", ""),
    ("ALBUMARTIST", "TPE2", "aART", "ALBUM_ARTIST,ALBUM ARTIST"),
    ("COMPOSER", "TCOM", "©wrt", ""),
    ("LYRICIST", "TEXT", "", "TXT"),
    ("CONDUCTOR", "TPE3", "", ""),
    ("REMIXER", "TPE4", "", "TP4"),
    ("GENRE", "TCON", "©gen", ""),
    ("DATE", "TDRC", "©day", "YEAR,TYER"),
    ("ORIGINALDATE", "TDOR", "", "TORY"),
    ("RELEASEDATE", "TDRL", "", ""),
    ("TRACKNUMBER", "TRCK", "trkn", "TRACK"),
    ("TRACKTOTAL", "", "", "TOTALTRACKS"),
    ("DISCNUMBER", "TPOS", "disk", "DISC,TPA"),
    ("DISCTOTAL", "", "", "TOTALDISCS"),
    ("COMMENT", "COMM", "©cmt", "DESCRIPTION"),
    ("LYRICS", "USLT", "©lyr", "UNSYNCEDLYRICS,UNSYNCED LYRICS"),
    ("BPM", "TBPM", "tmpo", "TBP,TEMPO"),
    ("INITIALKEY", "TKEY", "", "KEY,INITIAL KEY,INITIAL_KEY,TKE"),
    ("GROUPING", "TIT1", "©grp", "TT1"),
    ("SUBTITLE", "TIT3", "", "TT3"),
    ("DISCSUBTITLE", "TSST", "", "DISC_SUBTITLE"),
    ("COPYRIGHT", "TCOP", "cprt", "TCR"),
    ("LABEL", "TPUB", "", "PUBLISHER,ORGANIZATION,TPB"),
    ("ISRC", "TSRC", "", "TRC"),
    ("LANGUAGE", "TLAN", "", ""),
    ("MOOD", "TMOO", "", ""),
    ("MEDIA", "TMED", "", ""),
    ("ENCODEDBY", "TENC", "", "ENCODED_BY"),
    ("COMPILATION", "TCMP", "cpil", ""),
    ("TITLESORT", "TSOT", "sonm", "TITLE-SORT,SORT_NAME"),
    ("ARTISTSORT", "TSOP", "soar", "ARTIST-SORT,SORT_ARTIST"),
    ("ALBUMSORT", "TSOA", "soal", "ALBUM-SORT,SORT_ALBUM"),
    ("ALBUMARTISTSORT", "TSO2", "soaa", "SORT_ALBUM_ARTIST"),
    ("COMPOSERSORT", "TSOC", "soco", "SORT_COMPOSER"),
]
ID3_FRAME_IDS = {name: frame_id for name, frame_id, _, _ in _FIELD_KEYS if frame_id}
MP4_ITEM_TYPES = {name: item.encode("latin-1") for name, _, item, _ in _FIELD_KEYS if item}
STANDARD_NAMES = {
    alias: name
    for name, frame_id, _, aliases in _FIELD_KEYS
    for alias in (name, frame_id, *aliases.split(","))
    if alias
}
"""By any upper-case key."""
RIFF_INFO_IDS = {
    "TITLE": b"INAM",
    "ARTIST": b"IART",
    "ALBUM": b"IPRD",
    "GENRE": b"IGNR",
    "DATE": b"ICRD",
    "TRACKNUMBER": b"IPRT",
    "COMMENT": b"ICMT",
    "COPYRIGHT": b"ICOP",
}
TOTAL_NAMES = {"TRACKNUMBER": "TRACKTOTAL", "DISCNUMBER": "DISCTOTAL"}
FRONT_COVER, OTHER_PICTURE = 3, 0  # picture types of ID3 and FLAC

Fields = dict[str, list[str]]


@dataclass(frozen=True)
class Cover:
    mime_type: str
    data: bytes
    picture_type: int
    width: int
    height: int


@dataclass(frozen=True)
class Tags:
    fields: Mapping[str, list[str]]
    """Values by standard name. Other fields keep the name that they had."""
    cover: Cover | None = None

    def __bool__(self) -> bool:
        return bool(self.fields or self.cover)


def group_fields(pairs: Iterable[tuple[str, str]]) -> Fields:
    """Collect the distinct values of (key, value) `pairs` by standard name."""
    values_by_name: dict[str, dict[str, None]] = {}
    for key, value in pairs:
        if key and value:
            values_by_name.setdefault(STANDARD_NAMES.get(key.upper(), key), {})[value] = None
    return {name: list(values) for name, values in values_by_name.items()}


def split_totals(fields: Mapping[str, list[str]]) -> Fields:
    """Turn a track or disc number such as `3/12` into the two fields of Vorbis comments."""
    result = dict(fields)
    for name, total_name in TOTAL_NAMES.items():
        number, _, total = fields.get(name, [""])[0].partition("/")
        if total:
            result.update({name: [number], total_name: [total]})
    return result


def join_totals(fields: Mapping[str, list[str]]) -> Fields:
    """The inverse of `split_totals`."""
    result = dict(fields)
    for name, total_name in TOTAL_NAMES.items():
        if name in result and total_name in result:
            result[name] = [f"{result[name][0]}/{result.pop(total_name)[0]}"]
    return result
