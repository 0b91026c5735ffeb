"""The routes that move work to and from this computer: backups, and exported products."""

import io
import os
from pathlib import Path

import msgspec
from flask import Blueprint, Response, request, send_file

from cork_host.product.exchange import PRODUCT_SUFFIX, export_product, import_product
from cork_host.sync import workspace_backup
from cork_host.util.progress import Progress
from cork_host.workbench.context import (
    UploadRequest,
    get_requested_product,
    get_workbench,
    parse_body,
    start_job,
)
from cork_shared.core.message import Message
from cork_shared.util.names import escape_path_component
from cork_shared.web.app import make_json_response

routes = Blueprint("transfer", __name__)


class PathRequest(msgspec.Struct):
    path: str


@routes.get("/backups")
def list_backups() -> Response:
    """Return the removable drives, and the backups in `directory` or else on the first drive."""
    drives = workspace_backup.list_removable_drives()
    directory = _parse_path(request.args["directory"]) or next(iter(drives), None)
    backups = workspace_backup.list_backups(directory) if directory else []
    return make_json_response(
        drives=list(map(str, drives)),
        directory=str(directory or ""),
        backups=[
            {"path": str(path), "name": manifest.name if manifest else path.name}
            | {"created_ms": manifest and manifest.created_ms}
            for path, manifest in backups
        ],
    )


@routes.post("/backups/create")
def start_backup() -> Response:
    workbench, directory = get_workbench(), _parse_path(parse_body(PathRequest).path) or Path()

    def run_job(progress: Progress) -> Message:
        with workbench.uploads.open_scratch_directory() as scratch_directory:
            workspace_backup.back_up_workspace(
                workbench.root, directory, scratch_directory, progress
            )
        return Message("The backup is complete. You can eject the stick.")

    return start_job(Message("Backing up"), run_job)


@routes.post("/backups/restore")
def start_restore() -> Response:
    workbench, path = get_workbench(), _parse_path(parse_body(PathRequest).path) or Path()

    def run_job(progress: Progress) -> Message:
        with workbench.uploads.open_scratch_directory() as scratch_directory:
            return workspace_backup.restore_workspace(
                workbench.root, path, scratch_directory, progress
            )

    return start_job(Message("Restoring the backup"), run_job)


@routes.get("/products/export")
def download_product() -> Response:
    product = get_requested_product()
    return send_file(
        io.BytesIO(export_product(product)),
        "application/zip",
        as_attachment=True,
        download_name=escape_path_component(product.name) + PRODUCT_SUFFIX,
    )


@routes.post("/products/import")
def start_import() -> Response:
    workbench, batch = get_workbench(), parse_body(UploadRequest).batch

    def run_job(progress: Progress) -> dict[str, str]:
        with workbench.uploads.consume_batch(batch) as directory:
            for path in sorted(directory.iterdir()):
                progress.advance(Message("Importing the product"))
                with workbench.uploads.open_scratch_directory() as scratch_directory:
                    name = import_product(workbench.root, path, scratch_directory)
        return {"name": name}

    return start_job(Message("Importing the product"), run_job)


def _parse_path(text: str) -> Path | None:
    """Return the path that the user typed or pasted. Windows copies a path with quotes."""
    text = text.replace("\0", "").strip().strip('"')
    return Path(os.path.expanduser(text)) if text else None  # noqa: PTH111 - Path's can raise.
