import pytest

from helpers.side_info_factory import create_side_info
from isscodec.audio.voice_names import find_voices, is_voice_name, list_voices
from isscodec.bitstream.container import pack_side_info, parse_side_info
from isscodec.bitstream.side_info import VOICE_CHUNK, StemInfo
from isscodec.bitstream.voices import pack_voices, parse_voices
from isscodec.errors import DamagedError, UsageError

VOICE_NAMES = (
    "Vocals|LeadVox2|03_BV|BGVs|BVs|LV|voice 1|Lead Voc|leadvoc|BGVox|VOXDouble|Harmony 2|Harms"
    "|harmonies|Ad-Libs|AdLib|ad_lib L|Choir|Gospel Choir|Rap Verse|Doubles|Lead Dbl|Hook|Soprano"
    "|A Cappella|Vocal FX|Bass Vocal|Chœurs|Voix|Coros|Gesang|Chöre|Wokal|Бэк-вокал|ボーカル"
    "|ｺｰﾗｽ|主唱1|리드보컬|Piano Vocal|Trap Vocals"
)
INSTRUMENT_NAMES = (
    "no_vocals|NoVox|novocals|Song (Without Lead Vocals)|Off Vocal|sans voix|Vocoder|Gtr Vox AC30"
    "|Vox AC15|VoxAmp|Vox Continental|Piano voicing|Harmonica|Harmonium|Harmonics|Trap|Trap Beat"
    "|Scrape|Double Bass|Guitar Double|Gtr Harmony|Chorus Gtr|Chorus FX|Synth Choir|Alto Sax|Lead"
    "|Chords|Backing Track|Instrumental + BV|Cor anglais|OH|OH L|Drums OHs|Reverb|クラップ"
    "|ハモンド|ボーカルなし|无人声|Rap Beat|Dub Siren"
)


def make_side_info(names, voice_names=()):
    body = pack_voices(names, voice_names)
    stems = tuple(StemInfo(name, 2, "16") for name in names)
    return parse_side_info(
        pack_side_info(create_side_info(stems=stems, extensions={VOICE_CHUNK: body}))
    )


def find_by_name(*names):
    return find_voices(make_side_info(names), names)


@pytest.mark.parametrize("name", VOICE_NAMES.split("|"))
def test_find_voices_voice_name_is_selected(name):
    assert find_by_name("tuba", name) == [name]


@pytest.mark.parametrize("name", INSTRUMENT_NAMES.split("|"))
def test_find_voices_instrument_name_is_not_selected(name):
    assert find_by_name("tuba", "singer", name) == ["singer"]


@pytest.mark.parametrize(
    "names",
    [
        ("x_(Vocals)_Voc_FT", "x_(Other)_Voc_FT"),
        ("Vocals Up - Vocals", "Vocals Up - Drums", "Vocals Up - Lead"),
        ("Guitar Song Harmony", "Guitar Song Guitar"),
        ("vocals", "no_vocals"),
        ("合唱曲ボーカル", "合唱曲ピアノ"),
    ],
)
def test_find_voices_common_words_are_ignored(names):
    assert find_by_name(*names) == [names[0]]


@pytest.mark.parametrize("names", [("Lead Vocals", "Harmony Vocals"), ("Rap", "Choir")])
def test_find_voices_only_voices_raises_unless_residual_remains(names):
    with pytest.raises(UsageError, match="every stem"):
        find_by_name(*names)
    assert find_voices(make_side_info(names), [*names, "residual"]) == list(names)


def test_find_voices_no_voice_raises_with_names():
    with pytest.raises(UsageError, match=r"no stem .* 'bass', 'drums'"):
        find_by_name("bass", "drums")


def test_find_voices_marked_stems_override_names():
    names = ["Anna", "Vocal Chops", "drums"]
    assert find_voices(make_side_info(names, ["Anna"]), names) == ["Anna"]


@pytest.mark.parametrize(("names", "expected"), [(["bass"], []), (["Rap", "BV"], ["Rap", "BV"])])
def test_list_voices_no_voice_or_only_voices_does_not_raise(names, expected):
    assert list_voices(make_side_info(names)) == expected
    assert list(filter(is_voice_name, names)) == expected


@pytest.mark.parametrize("name", ["Leadsinger", "Gospelchoir", "Childvoice"])
def test_is_voice_name_compound_word_is_true(name):
    assert is_voice_name(name)


def test_pack_voices_nine_stems_gives_little_endian_mask():
    names = list("abcdefghi")
    assert pack_voices(names, ["i", "b"]) == b"\x02\x01"
    assert parse_voices(names, b"\x02\x01") == ["b", "i"]


def test_pack_voices_unknown_name_raises():
    with pytest.raises(UsageError, match="'c'"):
        pack_voices(["a", "b"], ["c"])


@pytest.mark.parametrize("body", [b"\x00", b"\x04", b"\x01\x00"])
def test_parse_voices_invalid_mask_raises(body):
    with pytest.raises(DamagedError):
        parse_voices(["a", "b"], body)
