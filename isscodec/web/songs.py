"""The served songs: their descriptions, audio chunks and waveforms, in bounded memory."""

import threading
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from isscodec import IssError, StemDescription, StemReader, UsageError, open_stems
from isscodec.text import escape_unprintable
from isscodec.web.discovery import SongLocation
from isscodec.web.server import format_message
from isscodec.web.waveforms import WaveformLayout, compute_peaks

CHUNK_LENGTH = 49152  # samples; derived: a quarter of the reader's block, about 1 s
MAX_OPEN_SONG_COUNT = 2  # chosen: two tabs do not evict each other's song
MAX_DECODER_COUNT = 2  # chosen: two layers can be compared without restarting either decoder
DECODER_CACHE_BYTES = 2**26  # tuned: the page has its own buffer, so this serves only short seeks
MAX_WAVEFORM_PAGE_COUNT = 4096  # derived: all pages of two songs, at most 8 KiB for each stem


def _check_index(parameter: str, index: int, count: int) -> None:
    if not 0 <= index < count:
        raise UsageError(f"`{parameter}={index}` is outside the range 0 to {count - 1}")


def _describe_stem(stem: StemDescription) -> dict[str, Any]:
    warning = None
    if not stem.is_in_mix:
        warning = "Not in the mix"
    elif not stem.is_separable:
        warning = "Cannot be separated from this mix"
    elif stem.is_weakly_separated:
        warning = f"Separated by only about {stem.suppression_db:.1f} dB"
    return {
        "name": escape_unprintable(stem.name),
        "isVoice": stem.is_voice,
        "isInMix": stem.is_in_mix,
        "isSeparable": stem.is_separable,
        "warning": warning,
    }


def _get_karaoke_error(reader: StemReader) -> str | None:
    try:
        reader.check_karaoke()
    except IssError as error:
        return format_message(error)
    return None


def _pack_samples(samples: Any) -> bytes:
    return np.asarray(samples, "<f4").tobytes()


class SongStore:
    """Thread-safe. Songs are addressed by index, so no request can name a path.

    An evicted reader is not closed, because another request may be using it. It is released with
    its last reference.
    """

    def __init__(self, locations: Sequence[SongLocation], threads: int | None) -> None:
        self.locations, self._threads = locations, threads
        self._lock = threading.RLock()  # prevents two requests from opening the same reader
        self._open_song = lru_cache(MAX_OPEN_SONG_COUNT)(self._create_reader)
        self._open_layer = lru_cache(MAX_DECODER_COUNT)(self._create_layer_reader)
        self._open_scanner = lru_cache(1)(self._create_waveform_reader)
        self.get_waveform_page = lru_cache(MAX_WAVEFORM_PAGE_COUNT)(self._compute_waveform_page)

    def get_reader(self, song_index: int) -> StemReader:
        """Return the reader that owns the song's mix. No stem is decoded through it."""
        _check_index("song", song_index, len(self.locations))
        with self._lock:
            return self._open_song(song_index)

    def get_layer_options(self, song_index: int, layer_index: int) -> dict[str, Any]:
        """Return the keywords of `remix_file` and `with_options` that select a layer."""
        rates = self.get_reader(song_index).layer_rates or (None,)
        _check_index("layer", layer_index, len(rates))
        return {"rate": rates[layer_index], "threads": self._threads}

    def describe_song(self, song_index: int) -> dict[str, Any]:
        reader, location = self.get_reader(song_index), self.locations[song_index]
        layout = WaveformLayout(reader.length)
        title, artist, album = (
            escape_unprintable(", ".join(reader.tags.get(name, ())))
            for name in ("TITLE", "ARTIST", "ALBUM")
        )
        return {
            "title": title or escape_unprintable(location.mix_path.stem),
            "artist": artist,
            "album": album,
            "sampleRate": reader.sample_rate,
            "length": reader.length,
            "channelCount": reader.mix_channel_count,
            "chunkLength": CHUNK_LENGTH,
            "layerRates": reader.layer_rates,
            "stems": [_describe_stem(stem) for stem in reader.stems],
            "karaokeError": _get_karaoke_error(reader),
            "warnings": [format_message(warning) for warning in reader.warnings],
            "waveform": {"binCount": layout.bin_count, "pageCount": layout.page_count},
        }

    def read_mix_chunk(self, song_index: int, chunk_index: int) -> bytes:
        """Return (channels, samples) little-endian float32 values."""
        reader = self.get_reader(song_index)
        return _pack_samples(reader.read_mix(*self._get_chunk_range(reader, chunk_index)))

    def read_stem_chunk(self, song_index: int, layer_index: int, chunk_index: int) -> bytes:
        """Return (stems, channels, samples) little-endian float32 values, as mixed."""
        with self._lock:
            reader = self._open_layer(song_index, layer_index)
        stems = reader.read(*self._get_chunk_range(reader, chunk_index))
        return b"".join(map(_pack_samples, stems.values()))

    def close(self) -> None:
        with self._lock:
            for cache in (self._open_layer, self._open_scanner, self._open_song):
                cache.cache_clear()

    @staticmethod
    def _get_chunk_range(reader: StemReader, chunk_index: int) -> tuple[int, int]:
        _check_index("chunk", chunk_index, len(range(0, reader.length, CHUNK_LENGTH)))
        return chunk_index * CHUNK_LENGTH, (chunk_index + 1) * CHUNK_LENGTH

    def _create_reader(self, song_index: int) -> StemReader:
        location = self.locations[song_index]
        return open_stems(location.mix_path, location.side_info_path, as_mixed=True)

    def _create_layer_reader(self, song_index: int, layer_index: int) -> StemReader:
        options = self.get_layer_options(song_index, layer_index)
        return self.get_reader(song_index).with_options(**options, cache_bytes=DECODER_CACHE_BYTES)

    def _create_waveform_reader(self, song_index: int) -> StemReader:
        # Wiener estimates suffice for an envelope. A separate decoder never blocks playback.
        return self.get_reader(song_index).with_options(mode="wiener", threads=1, cache_bytes=1)

    def _compute_waveform_page(self, song_index: int, page_index: int) -> bytes:
        """Return (1 + stems, bins) little-endian float32 peaks, with the mix first."""
        with self._lock:
            reader = self._open_scanner(song_index)
        page_count = WaveformLayout(reader.length).page_count
        _check_index("page", page_index, page_count)
        peaks = compute_peaks(reader, page_index)
        if page_index == page_count - 1:
            self._open_scanner.cache_clear()
        return _pack_samples(peaks)
