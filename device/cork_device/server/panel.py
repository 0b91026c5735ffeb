"""The panel's routes and web server, which run beside the grading thread and never block it."""

import os
import secrets
import subprocess
import threading
import time
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

import msgspec
from flask import Flask, Response, abort, request

from cork_device.config import Settings
from cork_device.runtime.rig import Rig
from cork_device.server.auth import COOKIE_NAME, PinAuthenticator
from cork_device.storage.product_rules import MAX_BIN
from cork_shared.core.errors import CorkError, RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.core.predictor import MAX_GRADES
from cork_shared.protocol import requests
from cork_shared.protocol.inventory import MAX_NAME_LENGTH, find_product
from cork_shared.protocol.status import (
    CALIBRATION_STEPS,
    CANCEL_STEP,
    TRAY_CALIBRATION_STEPS,
    Snapshot,
)
from cork_shared.util.typed_json import Int62, ValidationError, from_builtins
from cork_shared.web.app import (
    STATIC_ENDPOINTS,
    WebServer,
    create_secure_app,
    get_host_names,
    get_locale_fields,
    handle_bad_request,
    make_error_response,
    make_json_response,
)
from cork_shared.web.picking import create_picking_routes

# Further long polls return at once, so that worker threads stay free for other requests.
MAX_LONG_POLL_COUNT = 6
LONG_POLL_TIMEOUT_S = 4
LIVE_PX = 480
LIVE_INTERVAL_S = 0.2
HEAD_PX = 224
_PICTURE_CACHE_SIZE = 32
_SHUTDOWN_TIMEOUT_S = 20
_PUBLIC_ENDPOINTS = (*STATIC_ENDPOINTS, "get_setup", "post_unlock")

# Models, backups and the log are transferred only over the link.
_OPERATOR_REQUESTS = {
    requests.Trigger,
    requests.ResetCapture,
    requests.Calibrate,
    requests.DismissAlerts,
    requests.GetPiece,
    requests.ListUnsurePieces,
    requests.CorrectPiece,
    requests.RevertEdit,
    requests.UndoPiece,
    requests.UndoTray,
    requests.UndoRun,
    requests.Teach,
    requests.Collect,
    requests.StartCheck,
    requests.FinishCheck,
    requests.CancelCheck,
    requests.FindLot,
    requests.StartLot,
    requests.EndLot,
    requests.CreateProduct,
    requests.SelectProduct,
    requests.RemoveProduct,
    requests.SetBins,
    requests.SetTrays,
    requests.Rollback,
}
_MAX_REQUEST_BYTES = 16_384


class ViewCache:
    """Limits the load that browsers put on the rig: long polls, head images and the live view."""

    def __init__(self, rig: Rig) -> None:
        self._rig = rig
        self._long_poll_slots = threading.Semaphore(MAX_LONG_POLL_COUNT)
        self._head_lock = threading.Lock()
        self._live_lock = threading.Lock()
        self._live_jpeg: bytes | None = None
        self._live_expiry_s = 0.0
        self._encode_head_cached = lru_cache(_PICTURE_CACHE_SIZE)(rig.encode_head_picture)

    def get_snapshot(self, after: int | None) -> Snapshot:
        """Return the snapshot, after a long poll if the client knows revision `after`."""
        if after is None or not self._long_poll_slots.acquire(blocking=False):
            return self._rig.get_snapshot()
        try:
            return self._rig.wait_for_snapshot(after, LONG_POLL_TIMEOUT_S)
        finally:
            self._long_poll_slots.release()

    def get_head_picture(self, piece_id: str, side: int) -> bytes | None:
        with self._head_lock:
            return self._encode_head_cached(piece_id, side, HEAD_PX)

    def get_live_picture(self) -> bytes | None:
        """Return the live view's JPEG, from the cache if it is fresh or is being refreshed."""
        if time.monotonic() >= self._live_expiry_s and self._live_lock.acquire(blocking=False):
            try:
                self._live_jpeg = self._rig.encode_live_view(LIVE_PX)
                self._live_expiry_s = time.monotonic() + LIVE_INTERVAL_S
            finally:
                self._live_lock.release()
        return self._live_jpeg


class SystemActions:
    def __init__(self, rig: Rig, settings: Settings) -> None:
        self._rig, self._settings = rig, settings
        self._export_lock = threading.Lock()

    def copy_to_stick(self) -> Message:
        stick = Path(self._settings.storage.usb_folder)
        with self._export_lock:
            # Listing the directory triggers the automount.
            with suppress(OSError):
                next(stick.iterdir(), None)
            if not stick.is_mount():
                raise RequestRejectedError(
                    Message("no USB stick is plugged in; plug one in and wait a moment")
                )
            self._rig.export(stick)
        return Message("the log is copied, and the stick can be taken out")

    def shut_down(self) -> None:
        if not (command := self._settings.panel.shutdown_command):
            raise RequestRejectedError(
                Message("this rig may not shut down; set shutdown_command in rig.toml")
            )
        if self._export_lock.locked():
            raise RequestRejectedError(
                Message("the log is being copied to the stick; wait until that is done")
            )
        try:
            subprocess.run(command, check=True, capture_output=True, timeout=_SHUTDOWN_TIMEOUT_S)
        except (OSError, subprocess.SubprocessError):
            message = Message("the rig could not shut down; check shutdown_command in rig.toml")
            raise RequestRejectedError(message) from None


class _GradeDraft(msgspec.Struct):
    name: str
    # The names of the stored grades that it replaces.
    was: tuple[str, ...]


class _ProductDraft(msgspec.Struct):
    """The content of the page's product editor, whose new grades have no ids yet."""

    product: str
    name: str
    grades: tuple[_GradeDraft, ...]
    diameter_um: Int62


class Routes:
    def __init__(self, rig: Rig, settings: Settings, authenticator: PinAuthenticator) -> None:
        self._rig, self._settings, self._authenticator = rig, settings, authenticator
        self._view_cache, self._system = ViewCache(rig), SystemActions(rig, settings)

    def require_authentication(self) -> None:
        if request.endpoint not in _PUBLIC_ENDPOINTS:
            self._authenticator.require_unlocked(request)

    def get_setup(self) -> Response:
        """Return the translations and constants, which do not change while the rig runs."""
        return make_json_response(
            **get_locale_fields(),
            steps=[step._asdict() for step in CALIBRATION_STEPS],
            tray_steps=[step._asdict() for step in TRAY_CALIBRATION_STEPS],
            cancel=CANCEL_STEP,
            most={"name": MAX_NAME_LENGTH, "grades": MAX_GRADES, "bin": MAX_BIN},
            can_shut_down=bool(self._settings.panel.shutdown_command),
        )

    def post_unlock(self) -> Response:
        pin = from_builtins(dict[str, str], request.get_json()).get("pin", "")
        token = self._authenticator.unlock(pin, request.remote_addr or "0.0.0.0")
        response = make_json_response()
        response.set_cookie(COOKIE_NAME, token, httponly=True, samesite="Strict")
        return response

    def get_state(self) -> Response:
        return make_json_response(
            **vars(self._view_cache.get_snapshot(request.args.get("after", type=int)))
        )

    def get_live_view(self) -> Response:
        return _create_jpeg_response(self._view_cache.get_live_picture())

    def get_head_image(self, piece_id: str, side: int) -> Response:
        return _create_jpeg_response(self._view_cache.get_head_picture(piece_id, side))

    def get_tray_image(self, tray_id: str) -> Response:
        return _create_jpeg_response(self._rig.get_tray_picture(tray_id))

    def post_request(self, op: str) -> Response:
        """Execute request `op`.

        The response has the new state, so the page never shows a stale one.
        """
        rig_request = requests.parse_request(op, request.get_json())
        if type(rig_request) not in _OPERATOR_REQUESTS:
            abort(400)
        return make_json_response(
            result=self._rig.execute(rig_request), state=self._rig.get_snapshot()
        )

    def post_product_edit(self) -> Response:
        draft = from_builtins(_ProductDraft, request.get_json())
        product = find_product(self._rig.get_snapshot().products, draft.product)
        grades = [(grade.name, grade.was) for grade in draft.grades[: MAX_GRADES + 1]]
        definition = product.redefine(draft.name, grades, draft.diameter_um)
        self._rig.execute(requests.EditProduct(definition, secrets.token_hex(6)))
        return make_json_response(result=None, state=self._rig.get_snapshot())

    def post_export(self) -> Response:
        return make_json_response(result=self._system.copy_to_stick())

    def post_shutdown(self) -> Response:
        self._system.shut_down()
        return make_json_response()


def create_app(
    rig: Rig, settings: Settings, authenticator: PinAuthenticator | None = None
) -> Flask:
    panel = settings.panel
    app = create_secure_app(__name__, panel.language, get_host_names() if panel.is_open else ())
    routes = Routes(rig, settings, authenticator or PinAuthenticator(panel))
    app.before_request(routes.require_authentication)
    app.register_error_handler(
        RequestRejectedError, lambda error: make_error_response(error.message, 409)
    )
    app.register_error_handler(ValidationError, handle_bad_request)
    for error_type in CorkError, OSError:
        app.register_error_handler(error_type, _create_error_response)
    app.get("/api/setup")(routes.get_setup)
    app.get("/api/state")(routes.get_state)
    app.get("/api/live")(routes.get_live_view)
    app.get("/api/head/<piece_id>/<int(max=1):side>")(routes.get_head_image)
    app.get("/api/tray/<tray_id>")(routes.get_tray_image)
    app.register_blueprint(create_picking_routes(rig.state_directory / "picking.json"))
    app.post("/api/unlock")(routes.post_unlock)
    app.post("/api/edit_product")(routes.post_product_edit)
    app.post("/api/export")(routes.post_export)
    app.post("/api/shut_down")(routes.post_shutdown)
    app.post("/api/<op>")(routes.post_request)
    return app


class PanelServer(WebServer):
    def __init__(self, rig: Rig, settings: Settings, port: int) -> None:
        app, listen = create_app(rig, settings), settings.panel.listen
        try:
            super().__init__(app, port, MAX_LONG_POLL_COUNT + 6, _MAX_REQUEST_BYTES, listen)
        except OSError as error:
            raise CorkError(
                f"the panel cannot listen on {listen} port {port} "
                f"({os.strerror(error.errno or 0).lower()}); "
                "change [panel] in rig.toml, or give another --panel-port"
            ) from None


def _create_jpeg_response(jpeg: bytes | None) -> Response:
    return Response(jpeg, mimetype="image/jpeg") if jpeg else Response(status=204)


def _create_error_response(error: Exception) -> tuple[Response, int]:
    return make_error_response(
        Message("that did not work ({cause}); try again", cause=str(error)), 500
    )
