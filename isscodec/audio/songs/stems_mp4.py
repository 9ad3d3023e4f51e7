"""Native Instruments Stems files: an MP4 with the mix as its first track, then the stems."""

import json
import logging
from typing import BinaryIO

from isscodec.arguments import PathArgument
from isscodec.audio.byte_ranges import ByteRangeReader
from isscodec.audio.embedding.mp4 import find_box
from isscodec.audio.inputs import describe_input, open_seekable, open_unbuffered_view
from isscodec.audio.names import normalise_name, sanitise_file_name
from isscodec.audio.reading.audio_file import AudioFile
from isscodec.audio.reading.reader import decode_track, open_container
from isscodec.errors import InputError

MAX_MANIFEST_BYTES = 1 << 20  # real manifests have about 1 kB
MIN_TRACK_COUNT = 3  # the mix and two stems


def open_stems_file(path: PathArgument) -> tuple[AudioFile, list[tuple[str, AudioFile]]]:
    """Return the mix, and the name and audio of each stem."""
    with open_seekable(path) as file:
        with open_container(file, path) as container:
            track_count = len(container.streams.audio)
        if track_count < MIN_TRACK_COUNT:
            raise InputError(
                f"{describe_input(path)}: is one recording, not a song's stems; "
                "specify two or more stems, their directory, or a .stem.mp4"
            )
        with open_unbuffered_view(file) as view:
            names = _read_stem_names(view)
        if len(names) != track_count - 1:
            logging.getLogger(__name__).info("%s: no stem names can be read", describe_input(path))
            names = ["Stem"] * (track_count - 1)
        if len({normalise_name(sanitise_file_name(name)) for name in names}) < len(names):
            names = [f"{name} {number}" for number, name in enumerate(names, 1)]
        mix, *stems = (decode_track(file, path, track_index) for track_index in range(track_count))
    return mix, list(zip(names, stems, strict=True))


def _read_stem_names(file: BinaryIO) -> list[str]:
    """Parse the JSON manifest in moov/udta/stem, which FFmpeg ignores. Empty if it is invalid."""
    reader = ByteRangeReader(file)
    try:
        box = find_box(reader, b"moov", b"udta", b"stem")
        if box is None:
            return []
        body = reader.read(box.body_start, min(box.stop - box.body_start, MAX_MANIFEST_BYTES))
        manifest = json.loads(body.rstrip(b"\0"))
        return [
            stem["name"].encode(errors="replace").decode() or "Stem" for stem in manifest["stems"]
        ]
    except (LookupError, ValueError, TypeError, AttributeError, RecursionError):
        return []
