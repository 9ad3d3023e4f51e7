"""Sums of a song's stems: the groups that a user names, and the four tracks of a Stems file."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

import numpy as np

from isscodec.audio.names import check_distinct_names, find_stem_name, normalise_name
from isscodec.audio.voice_names import _split_words
from isscodec.dsp.arrays import Float32Array
from isscodec.errors import InputError, UsageError
from isscodec.model.mixing import build_default_matrix

Groups = dict[str, tuple[str, ...]]
"""The names of the stems that sum to each output, by the output's name."""

DRUMS, BASS, OTHER, VOCALS = TRACK_NAMES = ("Drums", "Bass", "Other", "Vocals")
"""In the order of Native Instruments' own files, which DJ controllers are mapped to."""

# Each pattern matches a whole word, in lower case and without accents.
_DRUM_WORD = re.compile(
    r"(?!.*conundrum).*(drum|percus|perkus|schlagzeug|trommel|snare|cymbal|hihat).*|percs?|kicks?"
    r"|kit|bd|sd|hh|toms?|hats?|ride|crash|overheads?|claps?|handclaps?|snaps?|rim|rimshot|beats?"
    r"|shakers?|tambourine|tamb|congas?|bongos?|cowbell|cajon|djembe|tabla|timbales|timpani|drms?"
    r"|batterie|bateria|batteria|ударные|барабаны"
)
_BASS_WORD = re.compile(
    r"(e|sub|synth|double|contra|kontra|contre|upright|electric)?bass(es?|o|line|guitar|gtr|synth"
    r"|di|amp)?|bajo|baixo|bas|бас"  # noqa: RUF001
)
_NON_BASS_WORD = re.compile(r"clarinet|trombone|flute|sax|saxophone|recorder|harmonica")
_NEGATION = re.compile(r"(?<![a-z])(no|without|minus)[ _-]+[a-z]+", re.IGNORECASE)
_UNSPACED_TRACK_NAMES = {
    DRUMS: re.compile("ドラム|パーカッション|キック|スネア|鼓|드럼"),
    BASS: re.compile("ベース|贝斯|貝斯|베이스"),
}


def resolve_groups(requested: Mapping[str, Sequence[str]], names: Sequence[str]) -> Groups:
    """Return `requested` with exact stem names. Each stem belongs to at most one group."""
    groups: Groups = {}
    group_by_stem: dict[str, str] = {}
    for group_name, queries in requested.items():
        members = {find_stem_name(query, names) for query in queries}
        groups[group_name] = tuple(name for name in names if name in members)
        for name in groups[group_name]:
            if group_by_stem.setdefault(name, group_name) != group_name:
                raise UsageError(
                    f"`groups` puts '{name}' in both '{group_by_stem[name]}' and '{group_name}'; "
                    "a stem belongs to one group"
                )
    return groups


def _list_ungrouped(groups: Groups, names: Iterable[str]) -> list[str]:
    return [name for name in names if not any(name in members for members in groups.values())]


def add_ungrouped_stems(groups: Groups, names: Sequence[str]) -> Groups:
    """Return `groups`, and a group of one for each other stem, in the order of `names`."""
    items = [*groups.items(), *((name, (name,)) for name in _list_ungrouped(groups, names))]
    try:
        check_distinct_names([name for name, _ in items] if groups else [])
    except InputError as error:
        raise UsageError(str(error), parameter="groups") from None
    return dict(sorted(items, key=lambda item: names.index(item[1][0])))


def classify_stems(names: Sequence[str], voice_names: Collection[str]) -> dict[str, str]:
    """Return each stem's item of `TRACK_NAMES`. Words common to all names are a song title."""
    word_counts = {name: _split_words(_NEGATION.sub(" ", name)) for name in names}

    def is_title_word(word: str, count: int) -> bool:
        return len(names) > 1 and count <= min(counts[word] for counts in word_counts.values())

    def classify_stem(name: str) -> str:
        words = [word for word, n in word_counts[name].items() if not is_title_word(word, n)]
        if name in voice_names:
            return VOCALS
        if any(map(_DRUM_WORD.fullmatch, words)):  # before bass, for "Bass Drum"
            return DRUMS
        if any(map(_BASS_WORD.fullmatch, words)) and not any(map(_NON_BASS_WORD.fullmatch, words)):
            return BASS
        matches = (
            track
            for track, pattern in _UNSPACED_TRACK_NAMES.items()
            if pattern.search(normalise_name(name))
        )
        return next(matches, BASS if "808" in re.findall(r"\d+", name) and not words else OTHER)

    return {name: classify_stem(name) for name in names}


def assign_tracks(
    groups: Groups,
    stem_names: Sequence[str],
    voice_names: Collection[str],
    residuals: Sequence[str],
) -> Groups:
    """Return the four tracks of a Stems file, which hold every stem once. Some may be empty.

    A group named like a track replaces it. Any other group replaces an empty track if there is
    one, and otherwise Bass, Drums, Vocals and Other, in that order. Displaced stems go to Other.
    """
    if len(groups) > len(TRACK_NAMES):
        raise UsageError(f"a Stems file has 4 tracks, but `groups` has {len(groups)}")
    add_ungrouped_stems(groups, [name for members in groups.values() for name in members])
    track_by_stem = classify_stems(stem_names, voice_names)
    ungrouped_names = _list_ungrouped(groups, stem_names)
    tracks_by_key = {normalise_name(track): track for track in TRACK_NAMES}
    group_by_track = {
        tracks_by_key[key]: name
        for name in groups
        if (key := normalise_name(name)) in tracks_by_key
    }
    used_tracks = {OTHER, *(track_by_stem[name] for name in ungrouped_names)}
    for group_name in [name for name in groups if name not in group_by_track.values()]:
        member_tracks = {track_by_stem.get(name) for name in groups[group_name]}
        free_tracks = [item for item in (BASS, DRUMS, VOCALS, OTHER) if item not in group_by_track]
        track = min(
            free_tracks,
            key=lambda item: (item == OTHER, item in used_tracks, item not in member_tracks),
        )
        group_by_track[track] = group_name
    members = {track: list(groups.get(group_by_track.get(track, ""), ())) for track in TRACK_NAMES}
    for name in ungrouped_names:
        track = OTHER if track_by_stem[name] in group_by_track else track_by_stem[name]
        if track == OTHER and normalise_name(group_by_track.get(OTHER, OTHER)) != "other":
            raise UsageError(
                f"`groups` fills all 4 tracks of the Stems file but omits '{name}'; "
                "add it to a group"
            )
        members[track].append(name)
    members[OTHER] += _list_ungrouped(groups, residuals)
    return {group_by_track.get(track, track): tuple(members[track]) for track in TRACK_NAMES}


def sum_groups(
    blocks: Iterable[Mapping[str, Float32Array]], groups: Groups, channel_counts: Mapping[str, int]
) -> Iterator[dict[str, Float32Array]]:
    """Yield each block's sums, with `channel_counts` by group name. An empty group is silent."""
    for block in blocks:
        length = next(iter(block.values())).shape[1]
        yield {
            name: _sum_stems([block[member] for member in members], channel_counts[name], length)
            for name, members in groups.items()
        }


def _sum_stems(stems: Sequence[Float32Array], channel_count: int, length: int) -> Float32Array:
    if len(stems) == 1 and len(stems[0]) == channel_count:
        return stems[0]
    total = np.zeros((channel_count, length), np.float32)
    for stem in stems:
        is_same_count = len(stem) == channel_count
        total += stem if is_same_count else build_default_matrix(channel_count, len(stem)) @ stem
    return total
