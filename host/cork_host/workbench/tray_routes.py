"""The routes of stored trays. `register_tray_routes` adds those that a phone has too."""

from pathlib import Path
from typing import Any

import msgspec
from flask import Blueprint, Flask, Response, abort, request

from cork_host.lots.evidence import list_trays
from cork_host.lots.report import get_lot_status
from cork_host.lots.repository import open_repository
from cork_host.lots.tray_maps import PICKING_DIRECTORY, BinNumber, load_tray_map, save_bins
from cork_host.product.corrections import correct_pieces
from cork_host.workbench.context import get_workbench, parse_body, send_image
from cork_host.workspace.store import open_store
from cork_shared.events.schema import EventId
from cork_shared.web.app import make_json_response
from cork_shared.web.picking import create_picking_routes

routes = Blueprint("lot_trays", __name__)

# The summary's other fields, such as the worth, are not for a phone.
_SUMMARY_KEYS = ("pieces", "unsure", "refused", "rejected", "verdict", "pieces_needed")


class CorrectionRequest(msgspec.Struct):
    piece: EventId
    grade: str


class BinsRequest(msgspec.Struct):
    tray: EventId
    bins: dict[str, BinNumber]


def summarize_lot(root: Path, lot_id: str) -> dict[str, Any] | None:
    """Return the running mix and the verdict of lot `lot_id`, or None if it was removed."""
    with open_repository([root]) as repository:
        if not repository.get_lot(lot_id):
            return None
    fields = get_lot_status(root, lot_id)
    grades = list(fields["grades"].items())
    return {key: fields.get(key) for key in _SUMMARY_KEYS} | {"grades": grades}


def register_tray_routes(app: Flask, root: Path) -> None:
    """Add the routes of stored-tray.js. Each has a `tray_id`, by which a phone is authorized."""
    app.register_blueprint(create_picking_routes(root / PICKING_DIRECTORY / "progress.json"))

    def require_piece_in_tray(tray_id: str, piece_id: str) -> None:
        with open_store(root) as store:
            if not (piece := store.get_piece(piece_id)) or piece.tray != tray_id:
                abort(404)

    def send_thumbnail(event_id: str, side: int) -> Response:
        with open_store(root) as store:
            thumbnails = store.get_thumbnails(msgspec.convert(event_id, EventId))
        return send_image(thumbnails[side] if side < len(thumbnails) else None)

    @app.get("/api/trays/<tray_id>")
    def get_tray(tray_id: str) -> Response:
        return make_json_response(**load_tray_map(root, msgspec.convert(tray_id, EventId)))

    @app.get("/api/trays/<tray_id>/picture")
    def get_tray_picture(tray_id: str) -> Response:
        return send_thumbnail(tray_id, 0)

    @app.get("/api/trays/<tray_id>/heads/<piece_id>/<int(max=1):side>")
    def get_head_picture(tray_id: str, piece_id: str, side: int) -> Response:
        require_piece_in_tray(tray_id, piece_id)
        return send_thumbnail(piece_id, side)

    @app.post("/api/trays/<tray_id>/correct")
    def correct_cork(tray_id: str) -> Response:
        body = parse_body(CorrectionRequest)
        require_piece_in_tray(tray_id, body.piece)
        correct_pieces(root, [body.piece], body.grade)
        return get_tray(tray_id)


@routes.get("/lots/trays")
def list_lot_trays() -> Response:
    with open_repository([get_workbench().root]) as repository:
        lot = repository.find_lot(request.args["lot"])
        counted_ids = {piece.tray for piece in repository.get_pieces(lot).counted}
        trays = [
            {"id": tray.id, "number": tray.number, "name": tray.record.name}
            for tray in list_trays(repository, lot)
            if tray.id in counted_ids
        ]
    return make_json_response(trays=trays)


@routes.post("/lots/bins")
def post_bins() -> Response:
    body = parse_body(BinsRequest)
    save_bins(get_workbench().root, body.tray, body.bins)
    return make_json_response()
