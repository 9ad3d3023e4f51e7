"""`serve_player`: the routes of the mixer page."""

from contextlib import ExitStack
from typing import Any

from flask import Flask, Response, abort, request, send_file

from isscodec import UsageError
from isscodec.arguments import PathArgument, parse_number, parse_optional, parse_path, parse_threads
from isscodec.web.discovery import find_songs
from isscodec.web.exports import EXPORT_FORMATS, ExportJob, ExportStore
from isscodec.web.server import LocalServer, create_application
from isscodec.web.songs import SongStore

MAX_PORT = 65535
BINARY_TYPE = "application/octet-stream"


def add_song_routes(application: Flask, store: SongStore) -> None:
    """Add the routes that static/mixer/ reads."""

    @application.get("/songs/<int:song_index>")
    def describe_song(song_index: int) -> dict[str, Any]:
        return store.describe_song(song_index)

    @application.get("/songs/<int:song_index>/mix/<int:chunk_index>")
    def read_mix_chunk(song_index: int, chunk_index: int) -> Response:
        return Response(store.read_mix_chunk(song_index, chunk_index), mimetype=BINARY_TYPE)

    @application.get("/songs/<int:song_index>/layers/<int:layer_index>/<int:chunk_index>")
    def read_stem_chunk(song_index: int, layer_index: int, chunk_index: int) -> Response:
        chunk = store.read_stem_chunk(song_index, layer_index, chunk_index)
        return Response(chunk, mimetype=BINARY_TYPE)

    @application.get("/songs/<int:song_index>/waveforms/<int:page_index>")
    def read_waveform_page(song_index: int, page_index: int) -> Response:
        return Response(store.get_waveform_page(song_index, page_index), mimetype=BINARY_TYPE)


def _add_player_routes(application: Flask, store: SongStore, exports: ExportStore) -> None:
    @application.get("/")
    def send_page() -> Response:
        return application.send_static_file("player.html")

    @application.get("/songs")
    def list_songs() -> dict[str, Any]:
        return {"labels": [song.label for song in store.locations], "formats": EXPORT_FORMATS}

    @application.post("/songs/<int:song_index>/exports")
    def start_export(song_index: int) -> dict[str, int]:
        return {"id": exports.add_job(ExportJob(store, song_index, request.get_json()))}

    @application.get("/exports/<int:export_id>")
    def describe_export(export_id: int) -> dict[str, Any]:
        return exports.get_job(export_id).describe_status()

    @application.delete("/exports/<int:export_id>")
    def cancel_export(export_id: int) -> dict[str, Any]:
        exports.remove_job(export_id)
        return {}

    @application.get("/exports/<int:export_id>/file")
    def download_export(export_id: int) -> Response:
        job = exports.get_job(export_id)
        result = job.get_result() or abort(409, f"export {export_id} is still being rendered")
        return send_file(result.path, as_attachment=True, download_name=job.file_name)


def serve_player(
    mix: PathArgument,
    side: PathArgument | None = None,
    *,
    port: int = 0,
    threads: int | None = None,
) -> LocalServer:
    """Start serving the mixer on the loopback interface, and return the running server.

    Args:
        mix: the mix or a copy of it, or a directory that is searched recursively for mixes with
            side information. A single mix is verified before the server starts.
        side: the .iss file. By default, the one beside `mix`, or else the embedded one.
        port: the TCP port. By default, a free one.
        threads: for decoding. By default, one for each core, up to 8.
    """
    mix_path, side_info_path = parse_path("mix", mix), parse_optional(parse_path, "side", side)
    port_number, threads = parse_number("port", port), parse_threads(threads)
    if not (0 <= port_number <= MAX_PORT and port_number.is_integer()):
        raise UsageError(f"`port` must be an integer from 0 to {MAX_PORT}, got {port_number:g}")
    store, exports = SongStore(find_songs(mix_path, side_info_path), threads), ExportStore()
    if not mix_path.is_dir():
        store.get_reader(0)
    application = create_application()
    add_song_routes(application, store)
    _add_player_routes(application, store, exports)
    resources = ExitStack()
    resources.callback(store.close)
    resources.callback(exports.close)
    return LocalServer(application, int(port_number), resources.close)
