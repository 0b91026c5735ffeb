"""The routes that every screen uses: setup, workspace state, products, undo, jobs and uploads."""

import msgspec
from flask import Blueprint, Response, abort, request

from cork_host import journal
from cork_host.product.directory import (
    compute_revision,
    create_product,
    list_products,
    map_product_directories,
    redo_change,
    rename_product,
    undo_change,
)
from cork_host.product.exchange import PRODUCT_SUFFIX
from cork_host.sync.workspace_backup import read_backup_status
from cork_host.workbench.context import (
    NameRequest,
    get_requested_product,
    get_workbench,
    parse_body,
)
from cork_host.workbench.uploads import MAX_UPLOAD_BYTES
from cork_shared.core.message import Message
from cork_shared.events.rig_log import EXPORT_SUFFIX
from cork_shared.photos.discovery import SUFFIXES
from cork_shared.web.app import get_locale_fields, get_request_language, make_json_response

routes = Blueprint("shell", __name__)

_JOB_WAIT_S = 0.2


class ChangeRequest(msgspec.Struct):
    id: str


class CreateProductRequest(msgspec.Struct):
    name: str
    diameter: str


@routes.get("/setup")
def get_setup() -> Response:
    return make_json_response(
        **get_locale_fields(),
        folder=str(get_workbench().root),
        suffixes=sorted(SUFFIXES),
        export_suffix=EXPORT_SUFFIX,
        product_suffix=PRODUCT_SUFFIX,
        max_upload_bytes=MAX_UPLOAD_BYTES,
        is_demo=get_workbench().demo_photos is not None,
        can_quit=get_workbench().can_quit,
    )


@routes.post("/quit")
def post_quit() -> Response:
    if not (workbench := get_workbench()).can_quit:
        abort(400)
    response = make_json_response()
    response.call_on_close(workbench.quit_requested.set)
    return response


@routes.get("/state")
def get_state() -> Response:
    root = get_workbench().root
    journal.recover_interrupted(root)
    undo, redo = (
        change and {"id": change.id, "label": change.label}
        for change in journal.get_latest_entries(root)
    )
    revision, backup = compute_revision(root), read_backup_status(root)
    return make_json_response(
        revision=revision,
        backup=backup and msgspec.structs.asdict(backup),
        products=list(map_product_directories(root)),
        product_ids={product.name: product.id for product in list_products(root)},
        has_rig=get_workbench().has_rig(revision),
        undo=undo,
        redo=redo,
        jobs=get_workbench().jobs.list_running(),
    )


@routes.post("/products")
def add_product() -> Response:
    body = parse_body(CreateProductRequest)
    return make_json_response(
        name=create_product(get_workbench().root, body.name, body.diameter).name
    )


@routes.post("/products/rename")
def post_product_name() -> Response:
    return make_json_response(
        name=rename_product(get_requested_product(), parse_body(NameRequest).name).name
    )


@routes.post("/undo")
def post_undo() -> Response:
    label = get_request_language().format_message(
        undo_change(get_workbench().root, parse_body(ChangeRequest).id)
    )
    return make_json_response(result=Message("Undone: {name}", name=label))


@routes.post("/redo")
def post_redo() -> Response:
    return make_json_response(
        result=redo_change(get_workbench().root, parse_body(ChangeRequest).id)
    )


@routes.get("/jobs/<job_id>")
def get_job(job_id: str) -> Response:
    job = get_workbench().jobs.find(job_id)
    job.thread.join(_JOB_WAIT_S)
    return make_json_response(job=job.state)


@routes.post("/jobs/<job_id>/stop")
def stop_job(job_id: str) -> Response:
    get_workbench().jobs.find(job_id).stop()
    return make_json_response()


@routes.post("/uploads/<batch>")
def post_upload(batch: str) -> Response:
    get_workbench().uploads.store(batch, request.args.get("name", ""), request.stream)
    return make_json_response()
