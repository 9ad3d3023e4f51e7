"""Whether existing side information is up to date with a song's files."""

from pathlib import Path

from isscodec.audio.inputs import translate_read_errors
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.stem_set import StemSet
from isscodec.audio.songs.sums import is_copy_of
from isscodec.bitstream.container import parse_side_info
from isscodec.errors import DamagedError, InputError, WrongMixError
from isscodec.fingerprint.alignment import align_mix
from isscodec.model.mixing import build_unity_sum


def has_lossless_layer(side_info_path: Path) -> bool:
    try:
        with translate_read_errors(side_info_path):
            return parse_side_info(side_info_path.read_bytes(), salvage=True).archive is not None
    except DamagedError:
        return False


def find_outdated_reason(
    stem_set: StemSet, side_info_path: Path, mix_output: Path | None, lossless: bool = False
) -> str | None:
    """Return why `side_info_path` must be encoded again, or None if it is up to date.

    `mix_output` is the mix that the encoder writes if the song has no mix file.
    """
    with translate_read_errors(side_info_path):
        data, modified_ns = side_info_path.read_bytes(), side_info_path.stat().st_mtime_ns
    try:
        side_info = parse_side_info(data)
    except DamagedError:
        return "it is corrupt" if data else "it is empty"
    if lossless and not side_info.archive:
        return "it has no lossless layer"
    expected_stems = {(stem.name, stem.signal.channel_count) for stem in stem_set.stems}
    if {(stem.name, stem.channel_count) for stem in side_info.stems} != expected_stems:
        return "its stems differ"
    if (side_info.sample_rate, side_info.length) != (stem_set.sample_rate, stem_set.length):
        return "its sample rate or length differs"
    # The mix is checked by content: it may be written after the side information, or be tagged.
    for path in (path for stem in stem_set.stems for path in stem.paths):
        if path.stat().st_mtime_ns > modified_ns:
            return f"{path} is newer"
    mix = (
        stem_set.mix.signal
        if stem_set.mix
        else build_unity_sum([stem.signal for stem in stem_set.stems])
    )
    try:
        if mix_output and not is_copy_of(open_audio(mix_output), mix):
            return f"{mix_output} is not its current mix"
        is_same_mix = align_mix(side_info, mix, stem_set.sample_rate).is_identity
    except InputError as error:
        return str(error)
    except WrongMixError:
        is_same_mix = False
    return None if is_same_mix else "it was encoded for another mix"
