"""Resolving a user's stem names and the karaoke option against the stems of one song."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from isscodec.audio.names import find_stem_name
from isscodec.audio.voice_names import find_voices
from isscodec.bitstream.side_info import SideInfo
from isscodec.decoder.degradation import find_absent_stems
from isscodec.decoder.song import list_output_names
from isscodec.errors import UsageError
from isscodec.remix.settings import RemixSettings
from isscodec.remix.suppression import check_separable, describe_weak_suppression


class StemSelection(NamedTuple):
    settings: RemixSettings
    """With exact stem names, and with the voices muted for karaoke."""
    muted_names: list[str]
    audible_names: list[str]
    """Neither list includes the stems that are absent from the mix."""
    warnings: list[str]


def _resolve_keys(
    parameter: str, values: Mapping[str, float], names: Sequence[str]
) -> dict[str, float]:
    resolved_values = {find_stem_name(query, names): value for query, value in values.items()}
    if len(resolved_values) < len(values):
        raise UsageError(f"`{parameter}` names one stem twice; give each stem one value")
    return resolved_values


def select_stems(side_info: SideInfo, requested: RemixSettings, karaoke: bool) -> StemSelection:
    """Resolve the partial names in `requested`, and reject a remix that cannot be rendered."""
    names = list_output_names(side_info, as_mixed=True)
    gain_db = _resolve_keys("gain_db", requested.gain_db, names)
    mute = [find_stem_name(query, names) for query in requested.mute]
    solo = [find_stem_name(query, names) for query in requested.solo]
    pan = _resolve_keys("pan", requested.pan, names)
    absent_names = find_absent_stems(side_info)
    for name in absent_names:
        if name in solo:
            raise UsageError(f"`solo` names {name}, which is not in the mix; decode it instead")
    present_names = [name for name in names if name not in absent_names]
    for name in (*mute, *solo):
        check_separable(side_info, [name])
    if karaoke:
        stem_names = [stem.name for stem in side_info.stems if stem.name in present_names]
        voice_names = [name for name in find_voices(side_info, stem_names) if name not in gain_db]
        check_separable(side_info, voice_names)
        mute += voice_names
    settings = RemixSettings(mute, solo, gain_db, pan)
    muted_names = [name for name in present_names if settings.is_muted(name)]
    audible_names = [name for name in present_names if name not in muted_names]
    if not audible_names:
        raise UsageError("every stem is muted, so the remix would be silent; keep at least one")
    selected_names = [*mute, *solo, *gain_db, *pan]
    warnings = [
        f"{name} is not in the mix, so changing it has no effect"
        for name in absent_names
        if name in selected_names
    ]
    warnings += describe_weak_suppression(side_info, selected_names)
    return StemSelection(settings, muted_names, audible_names, warnings)
