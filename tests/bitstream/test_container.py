from dataclasses import replace

import pytest
import zstandard

from helpers.side_info_factory import create_side_info
from isscodec.bitstream import chunks
from isscodec.bitstream.container import (
    compute_layer_sizes,
    compute_max_overhead,
    describe_corrupt_segments,
    pack_side_info,
    parse_side_info,
    round_up_bitrate,
    trim_to_bitrate,
)
from isscodec.bitstream.side_info import StemInfo
from isscodec.errors import DamagedError, InputError, UsageError, VersionError

SIDE_INFO = create_side_info(mixing=b"mixing model")
DATA = pack_side_info(SIDE_INFO)
CHUNKS = [(chunk.chunk_type, chunk.body) for chunk in chunks.read_chunks(DATA)[0]]


def flip_bit(position, bit=0):
    return DATA[:position] + bytes([DATA[position] ^ 1 << bit]) + DATA[position + 1 :]


def test_pack_side_info_unusual_names_round_trip():
    names = ["ボーカル", "a.b, c", "../x", "caf\udce9", "nul\0", "x" * 1024]
    side_info = replace(SIDE_INFO, stems=tuple(StemInfo(name, 1, "float") for name in names))
    assert parse_side_info(pack_side_info(side_info)) == side_info


def test_parse_side_info_any_truncation_or_flipped_bit_raises():
    corrupt_files = [DATA[:size] for size in range(len(DATA))] + [DATA + b"\0"]
    corrupt_files += [flip_bit(position, bit) for position in range(len(DATA)) for bit in range(8)]
    for data in corrupt_files:
        with pytest.raises(DamagedError):
            parse_side_info(data)


def test_salvage_corrupt_layer_chunk_keeps_other_chunks():
    side_info = parse_side_info(flip_bit(DATA.index(SIDE_INFO.payload.layers[1][1])), salvage=True)
    first, (before, _, after) = SIDE_INFO.payload.layers
    assert side_info.payload == replace(SIDE_INFO.payload, layers=(first, (before, None, after)))
    assert describe_corrupt_segments(side_info) == [
        "segment 2 (0.4 to 0.7 s) is corrupt: using 1 of 2 layers"
    ]


def test_salvage_truncated_file_keeps_lower_layers():
    side_info = parse_side_info(
        DATA[: DATA.index(SIDE_INFO.payload.layers[1][0]) + 3], salvage=True
    )
    assert side_info.payload.layers == (SIDE_INFO.payload.layers[0], (None, None, None))


def test_salvage_corrupt_song_chunk_raises_only_if_required():
    assert (
        parse_side_info(flip_bit(DATA.index(SIDE_INFO.fingerprint)), salvage=True).fingerprint
        == b""
    )
    with pytest.raises(DamagedError, match="mixing"):
        parse_side_info(flip_bit(DATA.index(SIDE_INFO.mixing)), salvage=True)


def test_parse_side_info_unknown_chunk_is_skipped_unless_required():
    assert parse_side_info(chunks.write_chunks([(b"z", b"later"), *CHUNKS])) == SIDE_INFO
    with pytest.raises(VersionError):
        parse_side_info(chunks.write_chunks([*CHUNKS, (b"Z", b"later")]))


@pytest.mark.parametrize(
    ("version", "error_type"), [(0, DamagedError), (2, VersionError), (255, VersionError)]
)
def test_parse_side_info_unreadable_version_raises(version, error_type):
    with pytest.raises(error_type, match=f"format {version}"):
        parse_side_info(pack_side_info(replace(SIDE_INFO, version=version)))


def test_parse_side_info_later_release_reads_each_listed_version(monkeypatch):
    monkeypatch.setattr(chunks, "READABLE_VERSIONS", frozenset({1, 3}))
    for version in (1, 3):
        assert parse_side_info(chunks.write_chunks(CHUNKS, version)).version == version
    with pytest.raises(VersionError, match="reads 1, 3"):
        parse_side_info(chunks.write_chunks(CHUNKS, 2))


def test_parse_side_info_truncated_file_reports_sizes_and_salvage_parameter():
    message = f"truncated: expected {len(DATA)} bytes, got {len(DATA) - 1}"
    with pytest.raises(DamagedError, match=message) as error:
        parse_side_info(DATA[:-1])
    assert error.value.parameter == "salvage"


@pytest.mark.parametrize(
    "file_chunks", [CHUNKS[1:], CHUNKS[:-1], CHUNKS[:3], CHUNKS[:1] + CHUNKS, []]
)
def test_parse_side_info_missing_or_repeated_chunks_raise(file_chunks):
    with pytest.raises(DamagedError):
        parse_side_info(chunks.write_chunks(file_chunks))


def test_parse_side_info_oversized_metadata_raises_before_decompression():
    header = CHUNKS[0][1][:11] + zstandard.compress(bytes(2**20))[4:]
    with pytest.raises(DamagedError, match="metadata"):
        parse_side_info(chunks.write_chunks([(b"H", header), *CHUNKS[1:]]))


@pytest.mark.parametrize(
    "changes",
    [
        {"channel_count": 9},
        {"sample_rate": 0},
        {"length": 2**32},
        {"stems": tuple(StemInfo(str(n), 1, "16") for n in range(65))},
        {"stems": (StemInfo("duplicate", 1, "16"),) * 2},
    ],
)
def test_limit_violation_raises_in_writer_and_reader(changes, monkeypatch):
    side_info = replace(SIDE_INFO, **changes)
    with pytest.raises(InputError):
        pack_side_info(side_info)
    with monkeypatch.context() as patch:
        patch.setattr("isscodec.bitstream.container.find_limit_violation", lambda side_info: None)
        data = pack_side_info(side_info)
    with pytest.raises(DamagedError):
        parse_side_info(data)


def test_trim_to_bitrate_each_layer_rate_keeps_layers_that_fit():
    for layer_count, size in enumerate(compute_layer_sizes(SIDE_INFO)):
        trimmed = trim_to_bitrate(SIDE_INFO, round_up_bitrate(SIDE_INFO, size))
        assert trimmed.payload.layers == SIDE_INFO.payload.layers[:layer_count]
        assert len(pack_side_info(trimmed)) == size
    assert (
        len(trim_to_bitrate(SIDE_INFO, SIDE_INFO.compute_kbps(len(DATA) - 1)).payload.layers) == 1
    )
    with pytest.raises(UsageError, match="lowest"):
        trim_to_bitrate(SIDE_INFO, 0.1)


def test_compute_max_overhead_with_size_limit_is_exact():
    side_info = create_side_info(segment_count=2, layer_count=1, chunk_bytes=900, fingerprint=b"")
    actual = len(pack_side_info(side_info)) - 4 * 900
    assert (
        actual
        == compute_max_overhead(side_info, 2, 1, max_file_bytes=3700)
        <= compute_max_overhead(side_info, 2, 1)
    )
    assert actual < 80
