"""What all routes share: the workbench, the request's body, its product and the ranking."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar
from zlib import crc32

import msgspec
from flask import Flask, Response, current_app, request

from cork_host.product.directory import WorkspaceProduct, find_product
from cork_host.product.ranking import RankedCork, Ranking
from cork_host.sync.client import RigClient
from cork_host.util.progress import Progress
from cork_host.workbench.jobs import JobRegistry, RankingCache, describe_error
from cork_host.workbench.uploads import Uploads
from cork_host.workspace.store import open_store
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.web.app import handle_bad_request, make_json_response

RequestBody = TypeVar("RequestBody")


_MEASURING_TIMEOUT_S = 1.2


class ProductRequest(msgspec.Struct):
    product: str
    # The id still finds the product after another tab has renamed it.
    product_id: str = ""


class NameRequest(msgspec.Struct):
    name: str


class SelectionRequest(msgspec.Struct):
    ids: list[str]


class UploadRequest(msgspec.Struct):
    batch: str


class Workbench:
    def __init__(
        self,
        root: Path,
        open_rig: Callable[[], RigClient],
        demo_photos: Path | None = None,
        can_quit: bool = False,
        phone_address: str | None = None,
    ) -> None:
        """`demo_photos` has a subdirectory for each set of photos that the page offers.

        With `can_quit` there is no terminal, so the page offers to set `quit_requested`.
        `phone_address` replaces the list of networks that a phone can be invited on.
        """
        self.phone_address = phone_address
        self.can_quit, self.quit_requested = can_quit, threading.Event()
        self.root = root.absolute()
        self.demo_photos = demo_photos and demo_photos.absolute()
        self.jobs = JobRegistry()
        self.rankings = RankingCache()
        self.uploads = Uploads(self.root)
        self._open_rig = open_rig
        self._port_lock = threading.Lock()
        self._has_rig = demo_photos is not None
        self._checked_revision = ""

    @contextmanager
    def connect_rig(self) -> Iterator[RigClient]:
        """Yield a client, and close the port afterwards so that commands can use the rig."""
        with self._port_lock, self._open_rig() as rig:
            self._has_rig = True
            yield rig

    def has_rig(self, revision: str) -> bool:
        """Return whether a rig has answered, or the workspace at `revision` has pulled from one."""
        if not self._has_rig and revision != self._checked_revision:
            self._checked_revision = revision
            # A workspace has no store before its first pull or lot.
            with suppress(CorkError, OSError), open_store(self.root) as store:
                self._has_rig |= bool(store.get_cursors())
        return self._has_rig


def get_workbench() -> Workbench:
    """Return the current request's workbench. A job's thread cannot call this."""
    workbench: Workbench = current_app.extensions["workbench"]
    return workbench


def register_error_handlers(app: Flask) -> None:
    def handle_error(error: Exception) -> tuple[Response, int]:
        description = describe_error(error)
        return make_json_response(error=description["text"], file=description["file"]), 409

    app.register_error_handler(msgspec.DecodeError, handle_bad_request)
    for error_type in CorkError, OSError:
        app.register_error_handler(error_type, handle_error)


def parse_body(body_type: type[RequestBody]) -> RequestBody:
    return msgspec.json.decode(request.get_data(), type=body_type)


def start_job(title: Message, work: Callable[[Progress], Any]) -> Response:
    """Run `work` in the background, and return the response that `runJob` in jobs.js expects."""
    return make_json_response(job=get_workbench().jobs.start(title, work).state.id)


def send_image(data: bytes | None, mimetype: str = "image/jpeg") -> Response:
    """Return a cacheable response, for a URL whose image never changes, or 404 without `data`."""
    if not data:
        return Response(status=404)
    return Response(data, mimetype=mimetype, headers={"Cache-Control": "private, max-age=86400"})


class MeasuringTimeoutError(Exception):
    """The ranking is not ready. The page shows this progress and repeats the request."""

    def __init__(self, stage: Message, done: int, total: int | None) -> None:
        self.stage, self.done, self.total = stage, done, total


class _TimeoutProgress(Progress):
    def __init__(self) -> None:
        self._deadline_s = time.monotonic() + _MEASURING_TIMEOUT_S

    def advance(self, stage: Message, done: int = 0, total: int | None = None) -> None:
        if time.monotonic() > self._deadline_s:
            raise MeasuringTimeoutError(stage, done, total)


def get_requested_product() -> WorkspaceProduct:
    if request.method == "POST":
        query = parse_body(ProductRequest)
    else:
        query = ProductRequest(request.args["product"], request.args.get("product_id", ""))
    return find_product(get_workbench().root, query.product, query.product_id)


def get_ranking() -> Ranking:
    return get_workbench().rankings.get_current(get_requested_product())


def get_ranking_with_timeout() -> Ranking:
    """Return the ranking, or raise `MeasuringTimeoutError` after `_MEASURING_TIMEOUT_S`."""
    return get_workbench().rankings.get_current(get_requested_product(), _TimeoutProgress())


def describe_image(cork: RankedCork) -> dict[str, Any]:
    """Return the query fields of the images of `cork`. `stamp` changes with its photos."""
    measurement = cork.measurement
    return {"id": cork.id, "stamp": crc32(measurement.content_key) if measurement else 0}


def describe_tile(ranking: Ranking, cork: RankedCork) -> dict[str, Any]:
    """Return the JSON of one tile. Absent fields are omitted, since there may be thousands."""
    piece, outcome, contents = cork.piece, cork.measured.outcome, ranking.contents
    tile = describe_image(cork) | {"name": cork.measured.piece.id}
    tile["grade"] = None if piece is None or piece.grade is None else contents.grades[piece.grade]
    if isinstance(outcome, InputRejectedError):
        tile["trouble"] = outcome.message
    if piece is None:
        return tile | {"reference": cork.measured.source_files.id}
    if cork.measured.tray_position:
        return tile | {"in_tray": True}
    if piece.name in contents.manually_labeled_names:
        tile["exception"] = True
    if piece.id in contents.reference_ids:
        tile["reference"] = piece.id
    return tile | {"movable": True}
