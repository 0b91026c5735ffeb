"""The route that traces uploaded photos of corks."""

from base64 import b64encode
from dataclasses import dataclass

import msgspec
from flask import Blueprint, Response

from cork_host.grading.tracing import trace_files
from cork_host.lots.trace import NOT_FOUND, Trace
from cork_host.util.progress import Progress
from cork_host.workbench.context import Workbench, get_workbench, parse_body, start_job
from cork_shared.core.message import Message
from cork_shared.photos.discovery import find_pieces, list_unused_files

routes = Blueprint("trace", __name__)


class TraceRequest(msgspec.Struct):
    batch: str


@dataclass(frozen=True)
class TraceRow:
    name: str
    answer: Message
    # The JPEG of the uploaded heads, in base64.
    jpeg: str
    trace: Trace | None


@routes.post("/trace")
def start_tracing() -> Response:
    batch, workbench = parse_body(TraceRequest).batch, get_workbench()
    return start_job(Message("Tracing"), lambda progress: _trace_batch(workbench, batch, progress))


def _trace_batch(workbench: Workbench, batch: str, progress: Progress) -> list[TraceRow]:
    with workbench.uploads.consume_batch(batch) as directory:
        pieces = find_pieces([directory])
        progress.warn_all(list_unused_files([directory], pieces))
        corks = trace_files(workbench.root, pieces, progress, with_pictures=True)
        progress.warn_all(cork.error for cork in corks if cork.error)
    return [
        TraceRow(
            cork.name,
            cork.trace.describe() if cork.trace else NOT_FOUND,
            b64encode(cork.picture).decode(),
            cork.trace,
        )
        for cork in corks
        if not cork.error
    ]
