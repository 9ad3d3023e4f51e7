"""Access control for a loopback server: a per-run token, and checks of Host and Origin.

The token is the first path segment. A cookie would also be sent to every other port on the host.
"""

import secrets
import threading
from collections.abc import Iterable
from typing import Any
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug import Request, Response
from werkzeug.utils import redirect

TOKEN_BYTES = 24  # chosen: 192 bits
LOOPBACK_ADDRESS = "127.0.0.1"
DEFAULT_HTTP_PORT = "80"
SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; base-uri 'none'; form-action 'none'; "
    "object-src 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}


def _matches_token(candidate: str, token: str) -> bool:
    return secrets.compare_digest(candidate.encode(), token.encode())


def _reject_request(reason: str) -> Response:
    return Response(f"Forbidden: {reason}.\n", 403, mimetype="text/plain")


class Safeguards:
    """WSGI middleware that serves `application` under `/<token>/` and rejects other requests.

    `/<launch_token>` redirects there once. It is for a browser's command line, which other users
    of the machine can read.
    """

    def __init__(self, application: WSGIApplication) -> None:
        self._application = application
        self.token = secrets.token_urlsafe(TOKEN_BYTES)
        self.launch_token = secrets.token_urlsafe(TOKEN_BYTES)
        self._launch_lock = threading.Lock()  # acquired by the first launch, and never released

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        def start_secured_response(status: str, headers: list[tuple[str, str]], *args: Any) -> Any:
            return start_response(status, list((dict(headers) | SECURITY_HEADERS).items()), *args)

        return self._route_request(environ)(environ, start_secured_response)

    def _route_request(self, environ: WSGIEnvironment) -> WSGIApplication:
        request, port = Request(environ, populate_request=False), environ["SERVER_PORT"]
        host, origin = request.headers.get("Host"), request.headers.get("Origin")
        port_suffix = "" if port == DEFAULT_HTTP_PORT else f":{port}"
        if host not in (LOOPBACK_ADDRESS + port_suffix, "localhost" + port_suffix):
            return _reject_request("the Host header does not name this server")
        requires_origin = request.method not in ("GET", "HEAD")
        if origin != f"http://{host}" and (origin is not None or requires_origin):
            return _reject_request("the Origin header does not name this server")
        token, separator, path = environ["PATH_INFO"].removeprefix("/").partition("/")
        if _matches_token(token, self.launch_token) and self._launch_lock.acquire(blocking=False):
            return redirect(f"/{self.token}/")
        if not _matches_token(token, self.token):
            return _reject_request("the token is invalid; open the URL that the command printed")
        environ.update(SCRIPT_NAME=f"/{token}", PATH_INFO=separator + path)
        return self._application
