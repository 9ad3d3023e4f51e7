"""Writes Native Instruments Stems files: five stereo AAC tracks, and a JSON manifest."""

import json
import shutil
import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import BinaryIO

import av
import numpy as np
from av.audio.stream import AudioStream
from av.stream import Disposition

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding.mp4 import build_box, find_box, iterate_boxes
from isscodec.audio.provenance import finalise_marker
from isscodec.audio.tags.fields import Tags
from isscodec.audio.tags.mp4 import add_mp4_tags
from isscodec.audio.writing.encoders import EncoderLayout, add_audio_stream
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.markers import build_marker_box
from isscodec.audio.writing.stem_tags import replace_surrogates
from isscodec.audio.writing.writer import MUXER_OPTIONS
from isscodec.dsp.arrays import Float32Array
from isscodec.runtime.parallel import map_in_order

CHANNEL_COUNT = 2
# The tracks sum to the master only if coding preserves their waveforms. Noise substitution and
# intensity stereo do not, and at this bitrate the fast coder has FFmpeg's highest SNR.
ENCODER_OPTIONS = {"aac_coder": "fast", "aac_pns": "0", "aac_is": "0"}
TRACK_COLOURS = ("#009E73", "#D55E00", "#CC79A7", "#56B4E9")  # those of Native Instruments' files
# Players require these objects. Both are disabled, because the stems already sum to the master.
MASTERING_DSP = {
    "compressor": {
        "enabled": False,
        "ratio": 3,
        "threshold": 0,
        "attack": 0.003,
        "release": 0.3,
        "input_gain": 0.5,
        "output_gain": 0.5,
        "hp_cutoff": 300,
        "dry_wet": 50,
    },
    "limiter": {"enabled": False, "threshold": 0, "ceiling": -0.35, "release": 0.05},
}


def write_stems_file(
    file: BinaryIO,
    blocks: Iterable[Mapping[str, Float32Array]],
    names: Sequence[str],
    sample_rate: int,
    tags: Tags,
    threads: int | None = None,
) -> None:
    """Write the sum of the four stereo stems `names` of `blocks`, and then each of them."""
    with ExitStack() as stack:
        encoded_file, tagged_file, complete_file = (
            stack.enter_context(tempfile.TemporaryFile()) for _ in range(3)
        )
        _encode_tracks(encoded_file, blocks, names, sample_rate, threads)
        tags = replace(tags, fields={**tags.fields, "TAUT": ["STEM"]})
        tagged_file.writelines(add_mp4_tags(ByteRangeReader(encoded_file), tags))
        complete_file.writelines(_add_manifest(ByteRangeReader(tagged_file), names))
        complete_file.write(build_marker_box("decoded"))
        finalise_marker(complete_file, "decoded")
        complete_file.seek(0)
        shutil.copyfileobj(complete_file, file)


def _encode_tracks(
    file: BinaryIO,
    blocks: Iterable[Mapping[str, Float32Array]],
    names: Sequence[str],
    sample_rate: int,
    threads: int | None,
) -> None:
    # DJ software expects one of these two sample rates. The encoder resamples its input.
    output_sample_rate = 48_000 if sample_rate % 48_000 == 0 else 44_100
    audio_format = AudioFormat("aac", output_sample_rate, CHANNEL_COUNT, 0, "float")
    layout, position = EncoderLayout("stereo"), 0

    def encode_block(track: tuple[AudioStream, Float32Array]) -> list[av.Packet]:
        stream, samples = track
        frame = av.AudioFrame.from_ndarray(np.ascontiguousarray(samples), "fltp", layout.name)
        frame.sample_rate, frame.pts = sample_rate, position
        return stream.encode(frame)

    options = {"fflags": "+bitexact", **MUXER_OPTIONS["mp4"]}
    container = av.open(file, "w", "mp4", container_options=options)
    try:
        streams = [add_audio_stream(container, audio_format, layout) for _ in range(len(names) + 1)]
        for stream in streams:
            stream.codec_context.options = dict(ENCODER_OPTIONS)
        streams[0].disposition = Disposition.default  # the muxer enables only this track
        container.start_encoding()
        for block in blocks:
            stems = [block[name] for name in names]
            tracks = list(zip(streams, [np.sum(stems, axis=0), *stems], strict=True))
            for packets in list(map_in_order(encode_block, tracks, threads)):
                container.mux(packets)
            position += stems[0].shape[1]
        for stream in streams:
            container.mux(stream.encode(None))
    except BaseException:
        with suppress(av.FFmpegError, OSError):  # keep the original exception
            container.close()
        raise
    container.close()


def _add_manifest(file: ByteRangeReader, names: Sequence[str]) -> Iterator[bytes]:
    """Yield the bytes of `file`, which ends with moov/udta, with a `stem` box in that box."""
    stems = [
        {"name": replace_surrogates(name), "color": colour}
        for name, colour in zip(names, TRACK_COLOURS, strict=True)
    ]
    manifest = json.dumps({"version": 1, "mastering_dsp": MASTERING_DSP, "stems": stems})
    *_, movie = iterate_boxes(file, 0, file.byte_count)
    user_data = find_box(file, b"moov", b"udta")
    assert user_data and user_data.stop == file.byte_count
    tracks = file.read(movie.body_start, user_data.start - movie.body_start)
    metadata = file.read(user_data.body_start, user_data.stop - user_data.body_start)
    yield from file.read_blocks(0, movie.start)
    yield build_box(
        b"moov", tracks, build_box(b"udta", build_box(b"stem", manifest.encode()), metadata)
    )
