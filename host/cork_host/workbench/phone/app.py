"""The phone's Flask application. It has routes for the open job only, and none of the others."""

from pathlib import Path, PurePath
from typing import Annotated

import msgspec
from flask import Flask, Response, request

from cork_host.grading.capture import CaptureSession, Side
from cork_host.workbench.context import parse_body, register_error_handlers
from cork_host.workbench.phone.pairing import NOT_PAIRED, Pairing
from cork_host.workbench.tray_routes import register_tray_routes, summarize_lot
from cork_shared.core.message import Message
from cork_shared.photos.discovery import SUFFIXES, is_scan
from cork_shared.web.app import (
    STATIC_ENDPOINTS,
    HttpAccessError,
    create_secure_app,
    get_host_names,
    get_locale_fields,
    make_json_response,
)

MAX_PHOTO_BYTES = 64 << 20
_MAX_JSON_BYTES = 16_384
_COOKIE_NAME = "corkgrade_phone"
_PUBLIC_ENDPOINTS = (*STATIC_ENDPOINTS, "get_setup", "post_pair")


class _PairRequest(msgspec.Struct):
    token: str
    nonce: Annotated[str, msgspec.Meta(min_length=16)]


class _RevisionRequest(msgspec.Struct):
    revision: int


class _PhotoQuery(_RevisionRequest):
    side: Side
    name: str = ""


def _authorize_request(session: CaptureSession, pairing: Pairing) -> None:
    is_photo = request.endpoint == "post_photo"
    request.max_content_length = MAX_PHOTO_BYTES if is_photo else _MAX_JSON_BYTES
    if request.endpoint in _PUBLIC_ENDPOINTS:
        return
    is_accepted = pairing.status == "paired" or request.endpoint == "get_state"
    if not (pairing.has_session(request.cookies.get(_COOKIE_NAME, "")) and is_accepted):
        raise HttpAccessError(401, NOT_PAIRED)
    if (request.view_args or {}).get("tray_id", session.tray_id) != session.tray_id:
        raise HttpAccessError(403, Message("this phone can see only the open job's last tray"))
    if request.method == "POST":
        pairing.record_change(is_photo)


def create_phone_app(root: Path, session: CaptureSession, pairing: Pairing) -> Flask:
    app = create_secure_app(__name__, network_names=get_host_names())
    register_error_handlers(app)
    register_tray_routes(app, root)
    app.before_request(lambda: _authorize_request(session, pairing))

    @app.get("/api/setup")
    def get_setup() -> Response:
        return make_json_response(**get_locale_fields(), max_photo_bytes=MAX_PHOTO_BYTES)

    @app.post("/api/pair")
    def post_pair() -> Response:
        body, response = parse_body(_PairRequest), make_json_response()
        key = pairing.redeem_token(body.token, body.nonce, request.remote_addr)
        # A phone may discard a session cookie when it closes the browser to free memory.
        response.set_cookie(_COOKIE_NAME, key, 7 * 86_400, httponly=True, samesite="Strict")
        return response

    @app.get("/api/state")
    def get_state() -> Response:
        if pairing.status != "paired":
            return make_json_response(check_number=pairing.check_number)
        return make_json_response(capture=session.to_json())

    @app.get("/api/summary")
    def get_summary() -> Response:
        lot_id = session.job and session.job.lot_id
        return make_json_response(summary=summarize_lot(root, lot_id) if lot_id else None)

    @app.post("/api/photo")
    def post_photo() -> Response:
        query = msgspec.convert(request.args.to_dict(), _PhotoQuery, strict=False)
        suffix = PurePath(query.name).suffix.lower()
        is_photo_suffix = suffix in SUFFIXES and not is_scan(query.name)
        content = request.get_data()
        session.add_photo(
            query.revision, query.side, content, suffix if is_photo_suffix else ".jpg"
        )
        return get_state()

    @app.post("/api/restart")
    def post_restart() -> Response:
        session.restart_tray(parse_body(_RevisionRequest).revision)
        return get_state()

    return app
