"""The audio writer for every format in `OUTPUT_CODECS`, to files and to pipes."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from typing import BinaryIO

import av
import numpy as np

from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding import ogg
from isscodec.audio.provenance import finalise_marker, format_marker
from isscodec.audio.tags import id3, mp4, vorbis
from isscodec.audio.tags.fields import Tags
from isscodec.audio.writing import markers
from isscodec.audio.writing.encoders import EncoderLayout, add_audio_stream, select_layout
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.pcm_writer import open_pcm_writer
from isscodec.errors import UsageError

SampleWriter = Callable[[np.ndarray], None]
"""Takes (channels, n) samples: PCM values for an integer sample format, or else floats."""

MUXER_OPTIONS = {"mp4": {"brand": "M4A "}, "mp3": {"id3v2_version": "0"}}
TAG_WRITERS = {
    "flac": vorbis.add_flac_tags,
    "opus": vorbis.add_ogg_tags,
    "mp3": id3.add_mp3_tags,
    "aac": mp4.add_mp4_tags,
}
# By sample format: FFmpeg's planar format, its dtype, and the factor that left-aligns PCM values.
FRAME_FORMATS = {
    "16": ("s16p", np.int16, 1),
    "24": ("s32p", np.int32, 256),
    "float": ("fltp", np.float32, 1),
}


def open_writer(
    file: BinaryIO, audio_format: AudioFormat, tags: Tags | None = None
) -> AbstractContextManager[SampleWriter]:
    """Return a context manager for a function that must get `audio_format.length` samples.

    The output is deterministic. WAV and AIFF are streamed to `file`; the other formats are copied
    to it when they are complete.
    """
    open_format = _open_ffmpeg_writer if audio_format.codec.muxer else open_pcm_writer
    return open_format(file, audio_format, tags)


@contextmanager
def _open_ffmpeg_writer(
    file: BinaryIO, audio_format: AudioFormat, tags: Tags | None
) -> Iterator[SampleWriter]:
    """Muxers seek back to complete their headers, so they write to a temporary file."""
    layout = select_layout(audio_format)
    with ExitStack() as stack:

        def write_temporary_file(blocks: Iterable[bytes] = ()) -> BinaryIO:
            temporary_file = stack.enter_context(tempfile.TemporaryFile())
            temporary_file.writelines(blocks)
            return temporary_file

        encoded_file = write_temporary_file()
        with _open_encoder(encoded_file, audio_format, layout) as write_samples:
            yield write_samples
        if layout.opus_mapping_table:
            ogg.set_opus_mapping_table(encoded_file, layout.opus_mapping_table)
        output_type = audio_format.output_type
        if output_type and audio_format.format_name == "mp3":
            tags = markers.add_marker_field(tags, output_type)
        if tags:
            add_tags = TAG_WRITERS[audio_format.format_name]
            encoded_file = write_temporary_file(add_tags(ByteRangeReader(encoded_file), tags))
        if output_type and audio_format.format_name == "opus":
            blocks = markers.add_ogg_marker(ByteRangeReader(encoded_file), output_type)
            encoded_file = write_temporary_file(blocks)
        elif output_type:
            if audio_format.format_name == "aac":
                encoded_file.seek(0, os.SEEK_END)
                encoded_file.write(markers.build_marker_box(output_type))
            finalise_marker(encoded_file, output_type)
        encoded_file.seek(0)
        shutil.copyfileobj(encoded_file, file)


@contextmanager
def _open_encoder(
    file: BinaryIO, audio_format: AudioFormat, layout: EncoderLayout
) -> Iterator[SampleWriter]:
    muxer = audio_format.codec.muxer or ""
    options = {"fflags": "+bitexact", **MUXER_OPTIONS.get(muxer, {})}
    sample_format, dtype, scale = FRAME_FORMATS[audio_format.sample_format]
    position = 0

    def write_samples(samples: np.ndarray) -> None:
        nonlocal position
        planes = np.ascontiguousarray(samples * scale, dtype)
        frame = av.AudioFrame.from_ndarray(planes, sample_format, layout.name)
        frame.sample_rate, frame.pts = audio_format.sample_rate, position
        container.mux(stream.encode(frame))
        position += samples.shape[1]

    container = av.open(file, "w", muxer, container_options=options)
    try:
        if audio_format.output_type:
            container.metadata[markers.FIELD_NAME] = format_marker(audio_format.output_type)
        stream = add_audio_stream(container, audio_format, layout)
        try:
            container.start_encoding()
        except av.FFmpegError:
            raise UsageError(
                f"{audio_format.format_name} cannot hold {audio_format.channel_count} channels "
                f"({layout.name}) at {audio_format.sample_rate} Hz; write .wav or .flac"
            ) from None
        yield write_samples
        container.mux(stream.encode(None))
    except BaseException:
        with suppress(av.FFmpegError, OSError):  # keep the original exception
            container.close()
        raise
    container.close()
