"""The outputs of `decode_files` as they were delivered: timecode, sample rate, or exact samples."""

import io
from collections.abc import Iterator, Mapping
from dataclasses import replace
from fractions import Fraction

from isscodec.api.reporting import Reporter
from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding.wav import iterate_chunks
from isscodec.audio.tags.fields import Tags
from isscodec.audio.tags.stored import (
    TIME_REFERENCE_KEY,
    build_bext_chunk,
    get_time_reference,
    parse_tags,
)
from isscodec.audio.writing.formats import AudioFormat
from isscodec.audio.writing.tracks import Block
from isscodec.bitstream.archive import ArchiveHeader, ArchiveTrack
from isscodec.bitstream.delivery import parse_delivery
from isscodec.bitstream.side_info import SampleFormat, SideInfo
from isscodec.decoder.lossless import decode_archive
from isscodec.dsp.signal import Signal
from isscodec.remix.grouping import Groups

TAG_CHUNK_IDS = {b"LIST", b"id3 ", b"ID3 "}

Output = tuple[AudioFormat, Tags]


def convert_range(side_info: SideInfo, span: range, sample_rate: int, length: int) -> range:
    """Return the samples of a stem, at its own `sample_rate`, within the song's samples `span`."""
    start, stop = (
        min(round(position * sample_rate / side_info.sample_rate), length)
        for position in (span.start, span.stop)
    )
    return range(start, length if span.stop == side_info.length else stop)


def _add_time_reference(audio_format: AudioFormat, tags: Tags, value: int | None) -> Output:
    fields = {key: item for key, item in tags.fields.items() if key.lower() != TIME_REFERENCE_KEY}
    if value is not None and audio_format.format_name == "wav":
        audio_format = replace(audio_format, wav_chunks=build_bext_chunk(value))
    elif value is not None:
        fields[TIME_REFERENCE_KEY] = [str(value)]
    return audio_format, replace(tags, fields=fields)


def _get_song_fields(side_info: SideInfo) -> dict[str, list[str]]:
    return {name: [value] for name, value in parse_delivery(side_info).fields.items()}


def describe_lossy_outputs(
    side_info: SideInfo,
    groups: Groups,
    formats: Mapping[str, AudioFormat],
    span: range,
    as_mixed: bool,
    as_delivered: bool,
) -> tuple[dict[str, AudioFormat], dict[str, Tags]]:
    """Add the delivery chunk's contents to `formats`, which are at the song's sample rate."""
    names = [stem.name for stem in side_info.stems]
    deliveries = dict(zip(names, parse_delivery(side_info).stems, strict=True))
    song_tags, new_formats, tags = Tags(_get_song_fields(side_info)), {}, {}
    for name, audio_format in formats.items():
        time_reference = None
        # A stem as mixed is on the mix's timeline, to which its own timecode does not apply.
        if members := [] if as_mixed else [deliveries[member] for member in groups[name]]:
            start, sample_rate = span.start, audio_format.sample_rate
            if as_delivered:
                sample_rate = max(stem.sample_rate for stem in members)
                length = max(stem.length * sample_rate // stem.sample_rate for stem in members)
                own_span = convert_range(side_info, span, sample_rate, length)
                audio_format = replace(audio_format, sample_rate=sample_rate, length=len(own_span))
                start = own_span.start
            references = {
                None
                if stem.time_reference is None
                else start + round(Fraction(stem.time_reference * sample_rate, stem.sample_rate))
                for stem in members
            }
            time_reference = references.pop() if len(references) == 1 else None
        new_formats[name], tags[name] = _add_time_reference(audio_format, song_tags, time_reference)
    return new_formats, tags


def _has_tag_chunk(wav_chunks: bytes) -> bool:
    chunks = iterate_chunks(ByteRangeReader(io.BytesIO(wav_chunks)), position=0)
    return any(chunk_id in TAG_CHUNK_IDS for chunk_id, _, _ in chunks)


def describe_exact_output(
    side_info: SideInfo,
    track: ArchiveTrack,
    span: range,
    format_name: str,
    sample_format: SampleFormat | None,
    reporter: Reporter,
) -> Output:
    """`span` is on the song's timeline. `sample_format` overrides the track's own."""
    own_span = convert_range(side_info, span, track.sample_rate, track.length)
    audio_format = AudioFormat(
        format_name,
        track.sample_rate,
        track.channel_count,
        len(own_span),
        sample_format or track.sample_format,
        "decoded",
        track.channel_layout,
    )
    tags, song_fields = parse_tags(track.tags), _get_song_fields(side_info)
    if track.wav_chunks and format_name == "wav" and len(own_span) == track.length:
        added_tags = Tags({} if _has_tag_chunk(track.wav_chunks) else song_fields)
        return replace(audio_format, wav_chunks=track.wav_chunks), added_tags
    if track.wav_chunks:
        reporter.note(f"{track.name}: its WAV chunks are written only to a whole WAV file")
    time_reference = get_time_reference(tags)
    return _add_time_reference(
        audio_format,
        replace(tags, fields=song_fields | dict(tags.fields)),
        None if time_reference is None else time_reference + own_span.start,
    )


def decode_exact_blocks(
    side_info: SideInfo,
    header: ArchiveHeader,
    mix: Signal,
    track_indices: list[int],
    span: range,
    threads: int | None,
) -> Iterator[Block]:
    """Yield the tracks' samples within the song's samples `span`, by track name."""
    spans, segment_length, needed = {}, header.segment_length, set[int]()
    for index in track_indices:
        track = header.tracks[index]
        if own_span := convert_range(side_info, span, track.sample_rate, track.length):
            spans[index] = own_span
            first_segment = own_span.start // segment_length
            needed.update(range(first_segment, header.count_segments(own_span.stop)))
    segments = decode_archive(side_info, header, mix, spans, sorted(needed), threads)
    for segment_index, segment in zip(sorted(needed), segments, strict=True):
        origin = segment_index * segment_length
        yield {
            header.tracks[index].name: samples[
                :, max(spans[index].start - origin, 0) : max(spans[index].stop - origin, 0)
            ]
            for index, samples in segment.items()
        }
