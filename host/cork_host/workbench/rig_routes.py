"""The Rig dialog's routes: status, commands, pulling, and sending a model."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal

import msgspec
from flask import Blueprint, Response, request

from cork_host.product.directory import WorkspaceProduct
from cork_host.sync import push, workspace_backup
from cork_host.sync.client import RigClient
from cork_host.sync.exports import EXPORT_PATTERN, find_exports, open_export
from cork_host.sync.pull import PullResult, pull
from cork_host.util.progress import Progress
from cork_host.workbench.context import (
    get_requested_product,
    get_workbench,
    parse_body,
    start_job,
)
from cork_host.workbench.jobs import describe_error
from cork_shared.core.errors import CorkError, InputRejectedError, RequestRejectedError, RigError
from cork_shared.core.message import Message
from cork_shared.protocol import requests
from cork_shared.protocol.status import ReferenceStatus, Snapshot
from cork_shared.web.app import make_json_response

routes = Blueprint("rig", __name__)


class RigCommandRequest(msgspec.Struct):
    """A request of the rig's protocol, limited to those that the page has a button for."""

    op: Literal[
        "collect",
        "teach",
        "start_check",
        "cancel_check",
        "start_lot",
        "end_lot",
        "pick_product",
        "rollback",
    ]
    fields: dict[str, Any]


class StickRequest(msgspec.Struct):
    batch: str | None = None


class FeedRequest(msgspec.Struct):
    count: int


class SendModelRequest(msgspec.Struct):
    model_id: str


@routes.get("/rig")
def get_rig_status() -> Response:
    has_stick = bool(_list_stick_directories())
    try:
        with get_workbench().connect_rig() as rig:
            status = rig.execute(requests.GetStatus())
    except RigError as error:
        return make_json_response(absent=describe_error(error)["text"], has_stick=has_stick)
    return make_json_response(
        has_stick=has_stick,
        name=status.rig,
        simulated=status.replay or status.practice,
        references=_describe_references(status.references) if status.references else None,
        picked=status.product.name,
        can_grade=status.model is not None,
        teaching=status.teaching,
        collecting=status.collecting,
        collected=status.collected.get(status.collecting, 0) if status.collecting else 0,
        lot=status.lot and vars(status.lot) | {"pieces": status.counts.total},
        unpulled=status.storage.unpulled_pieces,
        troubles=list(filter(None, (status.fault, *status.alerts, *status.warnings))),
        product=_describe_rig_product(get_requested_product(), status)
        if request.args.get("product")
        else None,
    )


@routes.get("/rig/lot")
def find_earlier_lot() -> Response:
    """Return the rig's latest lot of the requested name, which a new start could continue."""
    with get_workbench().connect_rig() as rig:
        earlier_lot = rig.execute(requests.FindLot(request.args["name"]))
    return make_json_response(earlier=earlier_lot and vars(earlier_lot))


@routes.post("/rig/do")
def post_rig_command() -> Response:
    command = parse_body(RigCommandRequest)
    with get_workbench().connect_rig() as rig:
        rig.execute(requests.parse_request(command.op, command.fields))
    return make_json_response()


@routes.post("/rig/feed")
def feed_simulated_rig() -> Response:
    """Make a simulated rig capture `count` pieces, since no operator feeds it."""
    count = parse_body(FeedRequest).count

    def run_job(rig: RigClient, progress: Progress) -> None:
        for _ in progress.track(range(count), Message("Feeding the simulated rig"), count):
            step = rig.capture_piece()
            if step.result is None and step.fault:
                raise RequestRejectedError(step.fault)

    return _start_rig_job(Message("Feeding the simulated rig"), run_job)


@routes.post("/rig/pull")
def pull_by_cable() -> Response:
    root = get_workbench().root
    return _start_rig_job(
        Message("Pulling"), lambda rig, progress: _summarize_pulls([pull(rig.log, root, progress)])
    )


@routes.post("/rig/stick")
def pull_from_stick() -> Response:
    """Pull the exports on the removable drives, or else the uploaded copies of `batch`."""
    workbench, batch = get_workbench(), parse_body(StickRequest).batch

    def run_job(progress: Progress) -> Message:
        if batch is None:
            return _pull_exports(_list_stick_exports(), workbench.root, progress)
        with workbench.uploads.consume_batch(batch) as directory:
            summary = _pull_exports(find_exports(directory), workbench.root, progress)
        # The receipts were written beside the copies.
        progress.warn(
            Message(
                "these files were copied, so the rig will not learn that they were pulled, "
                "and keeps everything; next time plug in the stick itself"
            )
        )
        return summary

    return start_job(Message("Pulling"), run_job)


@routes.post("/rig/compare")
def start_comparison() -> Response:
    product = get_requested_product()
    return _start_rig_job(
        Message("Comparing the models"),
        lambda rig, progress: push.compare_with_rig(product, rig, progress),
    )


@routes.post("/rig/send")
def start_model_transfer() -> Response:
    product, model_id = get_requested_product(), parse_body(SendModelRequest).model_id
    return _start_rig_job(
        Message("Sending the model"), lambda rig, _: push.send_model(product, rig, model_id)
    )


@routes.post("/rig/names")
def send_names() -> Response:
    with get_workbench().connect_rig() as rig:
        return make_json_response(result=push.send_names(get_requested_product(), rig))


def _start_rig_job(title: Message, work: Callable[[RigClient, Progress], Any]) -> Response:
    workbench = get_workbench()

    def run_with_rig(progress: Progress) -> Any:
        progress.advance(Message("Looking for the rig"))
        with workbench.connect_rig() as rig:
            progress.advance(title)
            return work(rig, progress)

    return start_job(title, run_with_rig)


def _describe_references(references: ReferenceStatus) -> dict[str, Any]:
    return {
        "count": references.count,
        "shown": references.shown,
        "is_due": references.due is not None,
        "outcome": references.last_check.summary if references.last_check else None,
    }


def _describe_rig_product(
    workspace_product: WorkspaceProduct, status: Snapshot
) -> dict[str, Any] | None:
    if (edit := push.plan_edit(workspace_product, status)) is None:
        return None
    rig_product = edit.rig_product
    grade_ids = tuple(grade.id for grade in rig_product.definition.grades)
    previous_grade_ids = rig_product.previous_model and rig_product.previous_model.grade_ids
    return {
        "name": rig_product.name,
        "model_id": rig_product.model and rig_product.model.model_id,
        "previous_id": rig_product.previous_model and rig_product.previous_model.model_id,
        "previous_has_other_grades": (previous_grade_ids or grade_ids) != grade_ids,
        "has_old_names": edit.changes_names,
    }


def _list_stick_directories() -> list[Path]:
    """Return the removable drives that hold an export."""
    drives = workspace_backup.list_removable_drives()
    return [drive for drive in drives if any(drive.glob(EXPORT_PATTERN))]


def _list_stick_exports() -> list[Path]:
    if not (directories := _list_stick_directories()):
        raise InputRejectedError(
            Message("no USB stick with a rig's export is plugged in; plug it in and try again")
        )
    return [path for directory in directories for path in find_exports(directory)]


def _pull_exports(paths: list[Path], root: Path, progress: Progress) -> Message:
    """Pull each of `paths`. A damaged one is a warning, unless no other could be pulled."""
    pulls, errors = [], []
    for path in paths:
        try:
            with open_export(path) as export:
                pulls.append(pull(export, root, progress))
        except CorkError as error:
            errors.append(error)
    for skipped_error in errors if pulls else errors[1:]:
        progress.warn(describe_error(skipped_error)["text"])
    if not pulls:
        raise errors[0]
    return _summarize_pulls(pulls)


def _summarize_pulls(pulls: list[PullResult]) -> Message:
    pieces, samples = (
        sum(result.pieces for result in pulls),
        sum(result.samples for result in pulls),
    )
    return Message(
        "Pulled. New pieces: {count}. New samples: {samples}.", count=pieces, samples=samples
    )
