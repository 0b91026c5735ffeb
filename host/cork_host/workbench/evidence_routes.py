"""The routes of a lot's stored photos, and of the watched directory."""

import threading
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
from flask import Blueprint, Response, current_app, request

from cork_host.grading.capture import CaptureJob, CaptureSession
from cork_host.grading.regrade import regrade_lot
from cork_host.grading.watch import DirectoryWatcher
from cork_host.lots.evidence import measure_photo_bytes, prune_photos
from cork_host.lots.repository import open_repository
from cork_host.product.directory import find_product
from cork_host.product.saved_model import read_saved_model
from cork_host.util.progress import Progress
from cork_host.workbench.context import get_workbench, parse_body, start_job
from cork_host.workbench.jobs import describe_error
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.pipeline import Grader
from cork_shared.web.app import make_json_response

routes = Blueprint("evidence", __name__)


class LotRequest(msgspec.Struct):
    lot: str


class WatchRequest(msgspec.Struct):
    directory: str
    job: CaptureJob


@dataclass
class _Watch:
    watcher: DirectoryWatcher
    problems: list[dict[str, Any]] = field(default_factory=list)
    lock: threading.Lock = field(default_factory=threading.Lock)


@routes.get("/lots/photos")
def get_disk_use() -> Response:
    root = get_workbench().root
    with open_repository([root]) as repository:
        lot = repository.find_lot(request.args["lot"])
        return make_json_response(bytes=measure_photo_bytes(root, repository, lot))


@routes.post("/lots/prune")
def prune_lot() -> Response:
    freed_bytes = prune_photos(get_workbench().root, parse_body(LotRequest).lot)
    if not freed_bytes:
        raise InputRejectedError(
            Message(
                "another lot or version has the same photos, so they stay; remove that lot first"
            )
        )
    return make_json_response(bytes=freed_bytes)


@routes.post("/lots/regrade")
def start_regrading() -> Response:
    root, lot_key = get_workbench().root, parse_body(LotRequest).lot
    with open_repository([root]) as repository:
        part = repository.find_lot(lot_key).parts[-1]
    if not (saved := read_saved_model(find_product(root, part.product, part.product_id or ""))):
        raise InputRejectedError(
            Message("this product has no model yet; sort some corks and train one first")
        )
    grader = Grader(saved.model)

    def regrade(progress: Progress) -> dict[str, str | None]:
        return {"lot_id": regrade_lot(root, lot_key, grader, progress).lot_id}

    return start_job(Message("Grading"), regrade)


@routes.post("/watch/start")
def start_watching() -> Response:
    body = parse_body(WatchRequest)
    watcher = DirectoryWatcher(Path(body.directory.strip().strip('"')).expanduser())
    _get_session().open_job(body.job)
    current_app.extensions["watch"] = _Watch(watcher)
    return make_json_response()


@routes.post("/watch/poll")
def poll_directory() -> Response:
    """Pass new trays to the open job. The directory is watched only while a page calls this."""
    watch: _Watch | None = current_app.extensions.get("watch")
    if watch is None:
        raise InputRejectedError(Message("the workbench was started again meanwhile; try again"))
    session = _get_session()
    with watch.lock:
        for item in watch.watcher.poll():
            if isinstance(item, InputRejectedError):
                watch.problems.append(describe_error(item))
                continue
            try:
                session.add_scene(item.scene, list(item.files.files))
            except InputRejectedError as error:
                named = InputRejectedError(error.message, item.files.id)
                watch.problems.append(describe_error(named))
        unpaired = list(map(describe_error, watch.watcher.list_unpaired()))
    return make_json_response(**session.to_json(), problems=[*watch.problems[-3:], *unpaired[-3:]])


def _get_session() -> CaptureSession:
    session: CaptureSession = current_app.extensions["phone"].session
    return session
