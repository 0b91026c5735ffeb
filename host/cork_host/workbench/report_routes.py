"""The routes of the customer's report: its letterhead, issuing it, and the issued ones."""

import io
from typing import Annotated

import msgspec
from flask import Blueprint, Response, abort, request, send_file

from cork_host.lots import issued_reports
from cork_host.lots.issued_reports import Letterhead
from cork_host.workbench.context import get_workbench, parse_body
from cork_shared.events.schema import ShortText
from cork_shared.web.app import make_json_response

routes = Blueprint("reports", __name__)


class LetterheadRequest(msgspec.Struct):
    name: ShortText
    contact: Annotated[str, msgspec.Meta(max_length=400)]
    # In base64. None keeps the logo, and no bytes remove it.
    logo: bytes | None


@routes.get("/reports")
def list_reports() -> Response:
    """Return the letterhead, and the issued reports of the lot with id `lot`, newest first."""
    root = get_workbench().root
    letterhead = issued_reports.read_letterhead(root)
    return make_json_response(
        name=letterhead.name,
        contact=letterhead.contact,
        has_logo=bool(letterhead.logo),
        issued=[
            {"number": issued.number, "issued_ms": issued.issued_ms, "language": code}
            for issued in reversed(issued_reports.list_issued_reports(root))
            if issued.lot_id == request.args["lot"]
            for code in issued_reports.list_issued_pages(root, issued)
        ],
    )


@routes.get("/reports/page")
def download_issued_page() -> Response:
    root = get_workbench().root
    reports = {issued.number: issued for issued in issued_reports.list_issued_reports(root)}
    issued = reports.get(request.args["number"])
    pages = issued_reports.list_issued_pages(root, issued) if issued else {}
    if (path := pages.get(request.args["language"])) is None:
        abort(404)
    return send_file(io.BytesIO(path.read_bytes()), "text/html", True, path.name)


@routes.post("/reports/letterhead")
def post_letterhead() -> Response:
    root, body = get_workbench().root, parse_body(LetterheadRequest)
    if body.logo is None:
        logo = issued_reports.read_letterhead(root).logo
    else:
        logo = body.logo and issued_reports.convert_logo(body.logo)
    issued_reports.save_letterhead(root, Letterhead(body.name.strip(), body.contact.strip(), logo))
    return make_json_response()
