"""The owner's side of "Use a phone": the job, the invitation and the approval."""

import io

import msgspec
from flask import Blueprint, Response, abort, current_app

from cork_host.dataset.product_file import read_definition
from cork_host.grading.capture import CaptureJob
from cork_host.workbench.context import get_requested_product, parse_body
from cork_host.workbench.phone.link import PhoneLink
from cork_shared.web.app import make_json_response

routes = Blueprint("phone", __name__)


class InvitationRequest(msgspec.Struct):
    address: str


class ApprovalRequest(msgspec.Struct):
    check_number: str


def get_phone_link() -> PhoneLink:
    link: PhoneLink = current_app.extensions["phone"]
    return link


@routes.get("/phone")
def get_phone_state() -> Response:
    link = get_phone_link()
    return make_json_response(
        link=link.to_json(),
        capture=link.session.to_json(),
        networks=[] if link.pairing else list(link.list_networks().items()),
    )


@routes.get("/phone/grades")
def list_grades() -> Response:
    definition = read_definition(get_requested_product().directory)
    return make_json_response(grades=definition.grade_names)


@routes.get("/phone/code")
def get_qr_code() -> Response:
    import segno

    link, svg = get_phone_link().to_json(), io.BytesIO()
    if not (link and link["invitation"]):
        abort(404)
    segno.make_qr(link["invitation"], error="M").save(svg, "svg", light="#fff", omitsize=True)
    return Response(svg.getvalue(), mimetype="image/svg+xml")


@routes.post("/phone/job")
def post_job() -> Response:
    get_phone_link().session.open_job(parse_body(CaptureJob))
    return get_phone_state()


@routes.post("/phone/invite")
def post_invitation() -> Response:
    get_phone_link().invite_phone(parse_body(InvitationRequest).address)
    return get_phone_state()


@routes.post("/phone/accept")
def post_approval() -> Response:
    if pairing := get_phone_link().pairing:
        pairing.accept_phone(parse_body(ApprovalRequest).check_number)
    return get_phone_state()


@routes.post("/phone/end")
def end_pairing() -> Response:
    get_phone_link().close()
    return get_phone_state()
