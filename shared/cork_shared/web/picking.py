"""Stores how far each tray has been picked, for `TrayPicker` in picking.js.

The server stores it because the rig's browser is incognito, and a phone's origin may change.
"""

import threading
from pathlib import Path
from typing import Annotated

import msgspec
from flask import Blueprint, Response, abort, request

from cork_shared.util.files import create_directory, write_atomically
from cork_shared.vision.detection.tray import MAX_HEAD_COUNT
from cork_shared.web.app import make_json_response

_MAX_TRAY_COUNT = 100
# Two servers of one process may share a file.
_write_lock = threading.Lock()

# A bin's number, or a negative code that picking.js defines.
_StepKey = Annotated[int, msgspec.Meta(ge=-99, le=999)]


class _Progress(msgspec.Struct):
    step: _StepKey
    # For each cork of the map, the step in which it was picked, or 0.
    picked: Annotated[list[_StepKey], msgspec.Meta(max_length=2 * MAX_HEAD_COUNT)]
    quarter_turns: Annotated[int, msgspec.Meta(ge=0, le=3)]


def create_picking_routes(path: Path) -> Blueprint:
    """Return the routes `api/picking/TRAY`, which keep the latest trays in the file `path`."""
    routes = Blueprint("picking", __name__, url_prefix="/api/picking")

    def read_all() -> dict[str, _Progress]:
        try:
            return msgspec.json.decode(path.read_bytes(), type=dict[str, _Progress])
        except (FileNotFoundError, msgspec.DecodeError):
            return {}

    @routes.get("/<string(maxlength=32):tray_id>")
    def get_progress(tray_id: str) -> Response:
        return make_json_response(progress=msgspec.to_builtins(read_all().get(tray_id)))

    @routes.post("/<string(maxlength=32):tray_id>")
    def post_progress(tray_id: str) -> Response:
        try:
            progress = msgspec.json.decode(request.get_data(), type=_Progress)
        except msgspec.DecodeError:
            abort(400)
        with _write_lock:
            others = [item for item in read_all().items() if item[0] != tray_id]
            create_directory(path.parent)
            latest = dict([*others, (tray_id, progress)][-_MAX_TRAY_COUNT:])
            write_atomically(path, msgspec.json.encode(latest))
        return make_json_response()

    return routes
