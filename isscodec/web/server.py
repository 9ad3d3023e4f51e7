"""The loopback HTTP server, and the Flask application that every page starts from."""

import logging
import mimetypes
import socket
import threading
from collections.abc import Callable
from typing import Any, Self

from flask import Flask
from waitress import create_server, wasyncore
from werkzeug.exceptions import HTTPException

from isscodec import IssError, UsageError
from isscodec.text import escape_unprintable
from isscodec.web.safeguards import LOOPBACK_ADDRESS, Safeguards

WORKER_THREAD_COUNT = 8  # derived: exceeds a browser's six connections for each host
MAX_REQUEST_BYTES = 2**20  # chosen: the settings of 1,000 stems take under a tenth of it
MAX_BUFFERED_RESPONSE_BYTES = 2**27  # chosen so that no audio chunk is spooled to disk
WAIT_INTERVAL_SECONDS = 0.5  # Windows delivers Ctrl-C only between waits


def format_message(message: object) -> str:
    """Return a library message for display in a page, without the backticks around keywords."""
    return escape_unprintable(message).replace("`", "")


def create_application() -> Flask:
    """Return an application that serves static/ and reports errors as `{"error": message}`."""
    # The Windows registry may map .js to text/plain, which browsers reject for modules.
    mimetypes.add_type("text/javascript", ".js")
    application = Flask(__name__)

    @application.errorhandler(IssError)
    def report_codec_error(error: IssError) -> tuple[dict[str, str], int]:
        return {"error": format_message(error)}, 400 if isinstance(error, UsageError) else 422

    @application.errorhandler(HTTPException)
    def report_http_error(error: HTTPException) -> tuple[dict[str, str], int]:
        return {"error": str(error.description)}, error.code or 500

    return application


class LocalServer:
    """Serves an application on the loopback interface, from background threads, until `close`.

    Attributes:
        url: the page's address, which includes the access token.
        launch_url: an address that redirects to `url` once, for a browser's command line.
    """

    def __init__(self, application: Flask, port: int, on_close: Callable[[], object]) -> None:
        try:
            listener = socket.create_server((LOOPBACK_ADDRESS, port))
        except OSError as error:
            raise UsageError(f"cannot listen on `port={port}`: {error.strerror}") from None
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # queueing is not a fault
        safeguards = Safeguards(application)
        origin = f"http://{LOOPBACK_ADDRESS}:{listener.getsockname()[1]}"
        self.url = f"{origin}/{safeguards.token}/"
        self.launch_url = f"{origin}/{safeguards.launch_token}"
        self._on_close = on_close
        self._channels: dict[int, Any] = {}
        self._server: Any = create_server(
            safeguards,
            map=self._channels,
            sockets=[listener],
            threads=WORKER_THREAD_COUNT,
            max_request_body_size=MAX_REQUEST_BYTES,
            outbuf_overflow=MAX_BUFFERED_RESPONSE_BYTES,
        )
        self._thread = threading.Thread(target=self._server.run, daemon=True)
        self._thread.start()

    def wait(self) -> None:
        """Block until another thread calls `close`, or until `KeyboardInterrupt`."""
        while self._thread.is_alive():
            self._thread.join(WAIT_INTERVAL_SECONDS)

    def close(self) -> None:
        """Stop serving, and release the application's resources. Later calls have no effect."""
        if self._thread.is_alive():
            self._server.task_dispatcher.shutdown()
            # Only the server's thread may close the sockets that it polls.
            self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
            self._thread.join()
        self._on_close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception_info: object) -> None:
        self.close()
