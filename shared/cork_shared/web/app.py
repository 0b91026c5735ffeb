"""A secured Flask application with translated responses, and its threaded server."""

import logging
import mimetypes
import re
import socket
import threading
from collections.abc import Collection
from dataclasses import fields, is_dataclass
from ipaddress import ip_address
from typing import Any

from flask import Blueprint, Flask, Request, Response, current_app, jsonify, request
from waitress import wasyncore
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from cork_shared.core.message import Message
from cork_shared.i18n import LANGUAGES, Language, load_language

_SECURITY_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' blob:; frame-ancestors 'none'; "
    "base-uri 'none'; form-action 'none'",
    "X-Frame-Options": "DENY",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "no-store",
}
# Unlike a form, a cross-site POST of these types needs a CORS preflight, which is never granted.
_ALLOWED_POST_TYPES = ("application/json", "application/octet-stream")
_HOST = re.compile(r"(?:\[([0-9a-f:.]+)\]|([a-z0-9.-]+))(?::\d+)?")


class HttpAccessError(Exception):
    """A request is denied with the HTTP `status` and a translatable `message`."""

    def __init__(self, status: int, message: Message) -> None:
        self.status, self.message = status, message


def check_host(request: Request, network_names: Collection[str]) -> None:
    """Raise `HttpAccessError` for an unknown `Host` header, which prevents DNS rebinding.

    With no `network_names`, only loopback addresses are accepted.
    """
    match = _HOST.fullmatch(request.headers.get("Host", "").lower())
    name = match[1] or match[2] if match else ""
    try:
        is_allowed = ip_address(name).is_loopback or bool(network_names)
    except ValueError:
        is_allowed = name == "localhost" or name in network_names
    if not is_allowed:
        raise HttpAccessError(
            403, Message("this name is not known here; open the page by its IP address")
        )


def get_host_names() -> tuple[str, ...]:
    """Return the names that this computer has on a local network."""
    name = socket.gethostname().lower().partition(".")[0]
    return name, f"{name}.local"


def check_origin(request: Request) -> None:
    """Raise `HttpAccessError` unless `request` comes from this site's own page."""
    own_origin = f"http://{request.headers['Host']}"
    is_same_origin = (
        request.headers.get("Origin", own_origin) == own_origin
        and request.headers.get("Sec-Fetch-Site", "none") in ("same-origin", "none")
        and (request.method != "POST" or request.mimetype in _ALLOWED_POST_TYPES)
    )
    if not is_same_origin:
        raise HttpAccessError(403, Message("this came from another site; use Corkgrade's own page"))


def add_security_headers(response: Response) -> Response:
    """Return `response` with each security header that its route has not already set."""
    for name, value in _SECURITY_HEADERS.items():
        response.headers.setdefault(name, value)
    return response


# The endpoints that serve the page's own files, which hold no data.
STATIC_ENDPOINTS = ("page", "static", "shared.static")


def create_secure_app(
    import_name: str, default_language: str | None = None, network_names: Collection[str] = ()
) -> Flask:
    """Return an app that serves `static/` beside the module `import_name`, and `/shared/`.

    `index.html` is served as `/`. With no `default_language`, the browser's is used.
    `network_names` opens the site beyond loopback, under those names and under any IP address.
    """
    # Windows may have scripts registered as plain text, which a browser will not run.
    mimetypes.add_type("text/javascript", ".js")
    app = Flask(import_name)
    app.config["LANGUAGE"] = default_language
    app.register_blueprint(Blueprint("shared", __name__, "static", "/shared"))
    app.add_url_rule("/", "page", lambda: app.send_static_file("index.html"))

    @app.before_request
    def check_request() -> None:
        check_host(request, network_names)
        if request.endpoint not in STATIC_ENDPOINTS:
            check_origin(request)

    app.after_request(add_security_headers)
    app.register_error_handler(
        HttpAccessError, lambda error: make_error_response(error.message, error.status)
    )
    for error_type in HTTPException, RecursionError:
        app.register_error_handler(error_type, handle_bad_request)
    return app


def get_request_language() -> Language:
    """Return the language in the query, or else the app's default, or else the browser's."""
    code = request.args.get("language", "")
    if code not in LANGUAGES:
        browser_code = request.accept_languages.best_match(LANGUAGES, "en")
        code = current_app.config["LANGUAGE"] or browser_code
    return load_language(code)


def get_locale_fields() -> dict[str, Any]:
    """Return the fields that `setLocale` in i18n.js takes."""
    request_language = get_request_language()
    return {
        "language": request_language.code,
        "languages": LANGUAGES,
        "words": request_language.get_translations(),
    }


def make_json_response(**values: Any) -> Response:
    """Return `values` as a JSON response, with every message in the request's language."""
    return jsonify(translate_messages(values, get_request_language()))


def make_error_response(message: Message | str, status: int) -> tuple[Response, int]:
    """Return the response and `status` that `request` in http.js throws as an `HttpError`."""
    return make_json_response(error=message), status


def handle_bad_request(error: Exception) -> tuple[Response, int]:
    message = Message("this request is not understood; load the page again")
    return make_error_response(message, getattr(error, "code", 400))


def translate_messages(value: Any, language: Language) -> Any:
    """Return `value` as JSON values, with every message translated into `language`."""
    if isinstance(value, Message):
        return language.format_message(value)
    if isinstance(value, tuple | list):
        return [translate_messages(item, language) for item in value]
    if isinstance(value, dict):
        return {name: translate_messages(item, language) for name, item in value.items()}
    if is_dataclass(value):
        return {
            field.name: translate_messages(getattr(value, field.name), language)
            for field in fields(value)
        }
    return value


_MAX_HEADER_BYTES = 16_384
_IDLE_TIMEOUT_S = 20


class WebServer:
    """Waitress reads and writes every socket in one thread, so a slow browser holds no worker."""

    def __init__(
        self,
        app: Flask,
        port: int,
        thread_count: int,
        max_body_bytes: int,
        listen_address: str = "127.0.0.1",
        max_connection_count: int = 100,
    ) -> None:
        """Start serving `app`. Port 0 selects a free port. Raises `OSError` if binding fails."""
        address = ip_address(listen_address)
        family = socket.AF_INET6 if address.version == 6 else socket.AF_INET
        listener = socket.create_server((str(address), port), family=family)
        if address.is_unspecified:
            address = ip_address("::1" if address.version == 6 else "127.0.0.1")
        host = f"[{address}]" if address.version == 6 else address
        self.url = f"http://{host}:{listener.getsockname()[1]}/"

        # Waitress warns of queued requests, and of workers that are still busy at shutdown.
        logging.getLogger("waitress").setLevel(logging.ERROR)
        self._channels: dict[int, Any] = {}
        self._server: Any = create_server(
            app,
            map=self._channels,
            sockets=[listener],
            threads=thread_count,
            ident="corkgrade",
            max_request_header_size=_MAX_HEADER_BYTES,
            # Waitress rejects a body of exactly this size too.
            max_request_body_size=max_body_bytes + 1,
            connection_limit=max_connection_count,
            channel_timeout=_IDLE_TIMEOUT_S,
            cleanup_interval=5,
        )
        self._thread = threading.Thread(target=self._server.run, name="web", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._server.task_dispatcher.shutdown(timeout=0)
        self._server.trigger.pull_trigger(lambda: wasyncore.close_all(self._channels))
        self._thread.join()
