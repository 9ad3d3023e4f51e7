"""Describes a song's files as they were delivered, for the delivery and archive chunks."""

from collections.abc import Collection
from statistics import median_low

from isscodec.api.reporting import Reporter
from isscodec.audio.names import check_distinct_names
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import open_audio
from isscodec.audio.songs.stem_set import StemSet
from isscodec.audio.songs.tracks import InputTrack, create_track
from isscodec.audio.tags.stored import (
    get_time_reference,
    pack_tags,
    read_path_tags,
    read_wav_chunks,
)
from isscodec.bitstream.archive import ArchiveTrack
from isscodec.bitstream.delivery import FIELD_NAMES, Delivery, StemDelivery, pack_delivery
from isscodec.dsp.resample import ResampledSignal
from isscodec.dsp.signal import Signal
from isscodec.encoder.lossless import LosslessInput, encode_archive
from isscodec.encoder.song import EncodedSong

MAX_FIELD_LENGTH = 256  # characters: the delivery chunk counts towards the bitrate


def _get_original_signal(track: InputTrack) -> Signal:
    return track.signal.signal if isinstance(track.signal, ResampledSignal) else track.signal


def build_delivery_chunk(stem_set: StemSet) -> bytes:
    """A field comes from the mix, or else from the stems if they agree on it."""
    stem_tags = [read_path_tags(stem.paths[0]) for stem in stem_set.stems]
    mix_fields = read_path_tags(stem_set.mix.paths[0]).fields if stem_set.mix else {}
    fields = {}
    for name in FIELD_NAMES:
        stem_values = {tuple(tags.fields.get(name, ())) for tags in stem_tags}
        if values := mix_fields.get(name) or (stem_values.pop() if len(stem_values) == 1 else ()):
            fields[name] = "; ".join(values)[:MAX_FIELD_LENGTH]
    stems = [
        StemDelivery(stem.sample_rate, _get_original_signal(stem).length, get_time_reference(tags))
        for stem, tags in zip(stem_set.stems, stem_tags, strict=True)
    ]
    return pack_delivery(Delivery(stems, fields), stem_set.sample_rate, stem_set.length)


def open_stem_files(stem: InputTrack) -> list[tuple[str, AudioFile]]:
    """Return the track name and audio of each file of `stem`. A single file has the stem's name."""
    if isinstance(signal := _get_original_signal(stem), AudioFile):
        return [(stem.name, signal)]
    files = [(create_track(audio).name, audio) for audio in map(open_audio, stem.paths)]
    return [
        (name if name.startswith(f"{stem.name}.") else f"{stem.name}.{name}", audio)
        for name, audio in files
    ]


def _list_inputs(
    stem_set: StemSet, mix_channel_count: int, mixed_names: Collection[str]
) -> list[LosslessInput]:
    inputs = []
    for stem_index, stem in enumerate(stem_set.stems):
        files = open_stem_files(stem)
        is_split = sum(audio.channel_count for _, audio in files) == stem.signal.channel_count
        for file_index, (name, audio) in enumerate(files):
            first_channel, channel_count = 0, max(audio.channel_count, 2)
            if is_split and len(files) > 1:
                first_channel, channel_count = file_index, 1
            channel_count = min(channel_count, mix_channel_count - first_channel)
            is_mixed = stem.name in mixed_names and audio.sample_rate == stem_set.sample_rate
            if not is_mixed or channel_count < 1:
                first_channel = channel_count = 0
            track = ArchiveTrack(
                name=name,
                stem_index=stem_index,
                sample_rate=audio.sample_rate,
                length=audio.length,
                channel_count=audio.channel_count,
                channel_layout=audio.channel_layout,
                sample_format=audio.sample_format,
                first_mix_channel=first_channel,
                mix_channel_count=channel_count,
                tags=pack_tags(read_path_tags(audio.path)),
                wav_chunks=read_wav_chunks(audio.path),
            )
            inputs.append(LosslessInput(track, audio.read_exact))
    check_distinct_names(item.track.name for item in inputs)
    return inputs


def add_lossless_layer(
    stem_set: StemSet, encoded: EncodedSong, mix: Signal, threads: int | None, reporter: Reporter
) -> bytes:
    """Return the file of `encoded` with a lossless layer. `mix` is what the decoder will read."""
    mixed_stems = [stem for stem in encoded.stems if not stem.is_absent]
    if isinstance(mix, AudioFile) and not mix.is_lossless:
        reporter.warn(
            "the mix is a lossy file, whose samples differ between machines, so the lossless "
            "layer cannot use it and is larger; a lossless mix avoids that"
        )
        mixed_stems = []
    delays = [stem.delay for stem in mixed_stems if stem.suppression_db is not None]
    return encode_archive(
        encoded.side_info,
        _list_inputs(stem_set, mix.channel_count, {stem.name for stem in mixed_stems}),
        mix,
        mix_offset=int(median_low(delays or [0])),
        is_sum=not encoded.side_info.mixing,
        threads=threads,
        progress=reporter.start_stage("archiving", stem_set.length / stem_set.sample_rate),
    )
