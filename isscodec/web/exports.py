"""Renders the mixer's settings to a temporary file in the background, with `remix_file`."""

import tempfile
import threading
from concurrent.futures import CancelledError, ThreadPoolExecutor
from pathlib import Path
from typing import Any

from isscodec import ProgressEvent, RemixResult, StemReader, UsageError, remix_file
from isscodec.arguments import parse_choice, parse_finite_number, parse_flag
from isscodec.text import escape_unprintable
from isscodec.web.server import format_message
from isscodec.web.songs import SongStore

EXPORT_FORMATS = ("wav", "flac", "aiff", "mp3", "m4a", "ogg", "opus")


def _parse_mixer_settings(settings: Any, reader: StemReader) -> dict[str, Any]:
    """Return the keywords of `remix_file` that reproduce what the mixer plays."""
    karaoke = parse_flag("karaoke", settings["isKaraoke"])
    options: dict[str, Any] = {"karaoke": karaoke, "mute": [], "solo": [], "gain_db": {}, "pan": {}}
    for stem, controls in zip(reader.stems, settings["stems"], strict=True):
        for keyword, key in (("mute", "isMuted"), ("solo", "isSoloed")):
            if parse_flag(keyword, controls[key]):
                options[keyword].append(stem.name)
        if karaoke and stem.is_voice:
            continue  # `remix_file` would keep a voice that has a gain
        for keyword, key in (("gain_db", "gainDb"), ("pan", "pan")):
            if value := parse_finite_number(keyword, controls[key]):
                options[keyword][stem.name] = value
    if settings["range"] is not None:
        # The mixer uses the song's timeline, and `remix_file` that of the input mix.
        start, stop = (
            max(parse_finite_number("range", index) + reader.alignment.offset, 0)
            for index in settings["range"]
        )
        options["start"] = start / reader.sample_rate
        options["duration"] = (stop - start) / reader.sample_rate
    return options


class ExportJob:
    """One export. Its file exists until `close`."""

    def __init__(self, store: SongStore, song_index: int, settings: Any) -> None:
        reader, location = store.get_reader(song_index), store.locations[song_index]
        try:
            format_name = parse_choice("format", settings["format"], EXPORT_FORMATS)
            options = _parse_mixer_settings(settings, reader)
            options |= store.get_layer_options(song_index, settings["layerIndex"])
        except (KeyError, TypeError, ValueError) as error:
            raise UsageError(f"the export settings are invalid: {error}") from None
        self.file_name = f"{escape_unprintable(location.mix_path.stem)}-remix.{format_name}"
        self._fraction = 0.0
        self._cancellation = threading.Event()
        self._directory = tempfile.TemporaryDirectory(
            prefix="iss-play-", ignore_cleanup_errors=True
        )
        self._executor = ThreadPoolExecutor(1)
        self._future = self._executor.submit(
            remix_file,
            location.mix_path,
            location.side_info_path,
            output=Path(self._directory.name, f"remix.{format_name}"),
            progress=self._record_progress,
            **options,
        )

    def get_result(self) -> RemixResult | None:
        """Return None while rendering. Raises the error with which `remix_file` failed."""
        return self._future.result() if self._future.done() else None

    def describe_status(self) -> dict[str, Any]:
        result = self.get_result()
        return {
            "isDone": result is not None,
            "fraction": self._fraction,
            "fileName": self.file_name,
            "warnings": [format_message(warning) for warning in result.warnings] if result else [],
        }

    def close(self) -> None:
        """Cancel the rendering, and delete the file."""
        self._cancellation.set()
        self._executor.shutdown()
        self._directory.cleanup()

    def _record_progress(self, event: ProgressEvent) -> None:
        if self._cancellation.is_set():
            raise CancelledError
        self._fraction = event.fraction


class ExportStore:
    """Thread-safe. Keeps only the latest export, which bounds the CPU and disk use."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._jobs: dict[int, ExportJob] = {}
        self._latest_id = 0

    def add_job(self, job: ExportJob) -> int:
        with self._lock:
            previous_jobs, self._latest_id = self._jobs, self._latest_id + 1
            export_id, self._jobs = self._latest_id, {self._latest_id: job}
        for previous_job in previous_jobs.values():
            previous_job.close()
        return export_id

    def get_job(self, export_id: int) -> ExportJob:
        if (job := self._jobs.get(export_id)) is None:
            raise UsageError(f"export {export_id} was cancelled or replaced by a later one")
        return job

    def remove_job(self, export_id: int) -> None:
        with self._lock:
            job = self._jobs.pop(export_id, None)
        if job:
            job.close()

    def close(self) -> None:
        self.remove_job(self._latest_id)
