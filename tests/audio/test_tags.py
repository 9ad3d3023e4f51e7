"""mutagen is the independent reader and writer of the tags."""

import base64
from dataclasses import replace

import av
import mutagen
import pytest
from mutagen import flac, id3

from helpers.cli_helpers import SAMPLE_RATE, generate_noise
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.tags.fields import Cover, Tags
from isscodec.audio.tags.read import read_tags
from isscodec.audio.writing.files import write_audio
from isscodec.audio.writing.formats import OUTPUT_CODECS, AudioFormat


def encode_png(width):
    encoder = av.CodecContext.create("png", "w")
    encoder.width, encoder.height, encoder.pix_fmt = width, 8, "rgb24"
    return bytes(encoder.encode(av.VideoFrame(width, 8, "rgb24"))[0])


FRONT, BACK = encode_png(16), encode_png(8)
LYRICS = "line one\nline two"
TAGS = Tags(
    {
        "TITLE": ["Tïtle; 歌"],
        "ARTIST": ["A", "B"],
        "COMMENT": ["note"],
        "LYRICS": [LYRICS],
        "BPM": ["124"],
        "INITIALKEY": ["Am"],
        "DATE": ["2020-05-17"],
        "TRACKNUMBER": ["3"],
        "TRACKTOTAL": ["12"],
        "ISRC": ["XX0002000001"],
        "Custom Field": ["x"],
    },
    Cover("image/png", FRONT, 3, 16, 8),
)


def write_tagged(directory, container, tags):
    codec, samples = OUTPUT_CODECS[container], generate_noise(0)
    audio_format = AudioFormat(
        container, SAMPLE_RATE, *samples.shape, "16" if codec.sample_formats else "float"
    )
    path = directory / f"out{codec.suffixes[0]}"
    with open(path, "wb") as file:
        write_audio(file, [samples], audio_format, tags)
    return path


def load_tags(path):
    with open(path, "rb") as file:
        return read_tags(file, path)


@pytest.mark.parametrize("container", OUTPUT_CODECS)
def test_tags_round_trip_and_leave_the_audio_unchanged(tmp_path, container):
    expected = open_audio(write_tagged(tmp_path, container, None)).read(0, 9000)
    path = write_tagged(tmp_path, container, TAGS)
    assert load_tags(path) == TAGS
    assert (open_audio(path).read(0, 9000) == expected).all()


@pytest.mark.parametrize("container", ["mp3", "wav", "aiff"])
def test_id3_tag_has_standard_frames(tmp_path, container):
    tags = mutagen.File(write_tagged(tmp_path, container, TAGS)).tags
    expected = {"TPE1": ["A", "B"], "COMM": ["note"], "USLT": LYRICS, "TBPM": ["124"]}
    for frame_id, text in {**expected, "TKEY": ["Am"], "TRCK": ["3/12"]}.items():
        assert [frame.text for frame in tags.getall(frame_id)] == [text]
    assert [(frame.type, frame.data) for frame in tags.getall("APIC")] == [(3, FRONT)]


@pytest.mark.parametrize("container", ["flac", "opus"])
def test_vorbis_comments_have_standard_names(tmp_path, container):
    file = mutagen.File(write_tagged(tmp_path, container, TAGS))
    assert {name: file[name] for name in TAGS.fields} == TAGS.fields
    if container == "flac":
        (picture,) = file.pictures
    else:
        picture = flac.Picture(base64.b64decode(file["metadata_block_picture"][0]))
    assert (picture.type, picture.data) == (3, FRONT)


def test_mp4_items_have_standard_types(tmp_path):
    tags = mutagen.File(write_tagged(tmp_path, "aac", TAGS)).tags
    expected = {"©ART": ["A", "B"], "©cmt": ["note"], "©lyr": [LYRICS], "tmpo": [124]}
    expected |= {"trkn": [(3, 12)], "covr": [FRONT], "----:com.apple.iTunes:initialkey": [b"Am"]}
    assert {key: tags[key] for key in expected} == expected


def test_mp4_non_numeric_track_is_kept_as_text(tmp_path):
    tags = replace(TAGS, fields={"TRACKNUMBER": ["A1"], "BPM": ["fast"]})
    assert load_tags(write_tagged(tmp_path, "aac", tags)) == tags


@pytest.mark.parametrize("container", OUTPUT_CODECS)
def test_read_tags_drops_loudness_measurements(tmp_path, container):
    names = ["replaygain_track_gain", "REPLAYGAIN_ALBUM_PEAK", "R128_TRACK_GAIN", "iTunNORM"]
    fields = {name: ["1"] for name in [*names, "MP3GAIN_MINMAX", "TITLE"]}
    assert load_tags(write_tagged(tmp_path, container, Tags(fields))).fields == {"TITLE": ["1"]}


@pytest.mark.parametrize("version", [3, 4])
def test_read_tags_from_a_tag_editor_finds_fields_and_front_cover(tmp_path, version):
    path, tag = write_tagged(tmp_path, "mp3", None), id3.ID3()
    for frame in [
        id3.TPE1(1, ["Ä", "B"]),
        id3.TCON(0, ["(17)"]),
        id3.TDRC(0, ["2020-05-17"]),
        id3.COMM(1, "eng", "iTunNORM", [" 00000001"]),
        id3.COMM(1, "deu", "", ["note"]),
        id3.USLT(1, "deu", "Text", LYRICS),
        id3.APIC(0, "image/png", 4, "back", BACK),
        id3.APIC(0, "image/png", 3, "front cover", FRONT),
    ]:
        tag.add(frame)
    if version == 3:
        tag.update_to_v23()
    tag.save(path, v2_version=version, v23_sep=None)
    fields = {"ARTIST": ["Ä", "B"], "GENRE": ["Rock"], "DATE": ["2020-05-17"]}
    assert load_tags(path) == Tags({**fields, "COMMENT": ["note"], "LYRICS": [LYRICS]}, TAGS.cover)
