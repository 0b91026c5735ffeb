"""The workshop's letterhead, and the numbered reports that were issued, which never change.

They are files outside the undo journal, since a page that a customer holds cannot be undone.
"""

import hashlib
import io
from collections.abc import Callable
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import TypeVar

import filelock
import msgspec
from PIL import Image, ImageOps

from cork_host.lots.report import LotReport
from cork_host.workspace.store import get_time_ms
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.util.files import create_directory, write_atomically

REPORTS_DIRECTORY = ".reports"
_LETTERHEAD_FILE = "letterhead.json"
_LOGO_SIZE_PX = (600, 240)
_MAX_LOGO_PIXELS = 50_000_000

Value = TypeVar("Value")


class Letterhead(msgspec.Struct, frozen=True):
    name: str = ""
    contact: str = ""
    # A PNG image, or no bytes.
    logo: bytes = b""


class IssuedReport(msgspec.Struct, frozen=True):
    """Its JSON file is named after `number`, and its pages after `number` and their language."""

    year: int
    serial: int
    # 0 for the original, then 1 for its first amendment.
    revision: int
    issued_ms: int
    # The ids of the parts that it covers.
    part_ids: tuple[str, ...]
    # The lot's id, or None if the report combines lots or covers only some parts.
    lot_id: str | None
    # Of all that the page states, other than the pieces.
    details_digest: str
    # Of an amendment: the pieces that were added, removed or regraded since the previous revision.
    changed_count: int = 0

    @property
    def number(self) -> str:
        return self.format_number(self.revision)

    def format_number(self, revision: int) -> str:
        return f"{self.year}-{self.serial:04}" + (f"-A{revision}" if revision else "")


def read_letterhead(root: Path) -> Letterhead:
    path = root / REPORTS_DIRECTORY / _LETTERHEAD_FILE
    return _read_json(path, Letterhead) if path.exists() else Letterhead()


def save_letterhead(root: Path, letterhead: Letterhead) -> None:
    create_directory(root / REPORTS_DIRECTORY)
    write_atomically(root / REPORTS_DIRECTORY / _LETTERHEAD_FILE, msgspec.json.encode(letterhead))


def convert_logo(content: bytes) -> bytes:
    """Return the image `content` as a small upright PNG, without its metadata."""
    error = InputRejectedError(Message("this logo cannot be read; choose a PNG or JPEG picture"))
    try:
        with Image.open(io.BytesIO(content), formats=["PNG", "JPEG", "GIF", "BMP", "WEBP"]) as file:
            if file.width * file.height > _MAX_LOGO_PIXELS:
                raise error
            image = ImageOps.exif_transpose(file).convert("RGBA")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise error from None
    image.thumbnail(_LOGO_SIZE_PX)
    image.save(output := io.BytesIO(), "PNG")
    return output.getvalue()


def list_issued_reports(root: Path) -> list[IssuedReport]:
    """Return the reports of workspace `root` in the order of their numbers."""
    paths = (root / REPORTS_DIRECTORY).glob("[0-9]*.json")
    reports = (_read_json(path, IssuedReport) for path in paths)
    return sorted(reports, key=lambda issued: (issued.year, issued.serial, issued.revision))


def list_issued_pages(root: Path, issued: IssuedReport) -> dict[str, Path]:
    """Return the stored pages of `issued` by language code."""
    paths = sorted((root / REPORTS_DIRECTORY).glob(f"{issued.number}.*.html"))
    return {path.suffixes[-2].removeprefix("."): path for path in paths}


def issue_report(
    root: Path, report: LotReport, language_code: str, render: Callable[[IssuedReport], bytes]
) -> tuple[IssuedReport, bytes]:
    """Return the record and the page of `report`. `render` is called only for a new page.

    An unchanged lot gets its stored page. A lot that changed since its report gets an amendment.
    """
    directory, states = root / REPORTS_DIRECTORY, _get_piece_states(report)
    create_directory(directory)
    # The workspace's lock would deadlock with a writer, since `report` holds a read transaction.
    with filelock.FileLock(directory / "lock"):
        issued = _plan_issue(root, report, states)
        page_path = directory / f"{issued.number}.{language_code}.html"
        record_path = directory / f"{issued.number}.json"
        if not (record_path.exists() and page_path.exists()):
            write_atomically(page_path, render(issued))
        if not record_path.exists():
            write_atomically(directory / f"{issued.number}.pieces", msgspec.json.encode(states))
            write_atomically(record_path, msgspec.json.encode(issued))
        return issued, page_path.read_bytes()


def _plan_issue(root: Path, report: LotReport, states: dict[str, str]) -> IssuedReport:
    """Return the stored record that still describes `report`, or else the next one."""
    lot, all_issued = report.lot, list_issued_reports(root)
    part_ids, digest = tuple(sorted(lot.part_ids)), _hash_details(report, read_letterhead(root))
    whole_lot = report.catalogue.get_lot(lot.id)
    lot_id = lot.id if whole_lot and whole_lot.part_ids == lot.part_ids else None
    earlier = [
        issued
        for issued in all_issued
        if (
            issued.lot_id == lot_id
            if lot_id
            else (issued.lot_id, issued.part_ids) == (None, part_ids)
        )
    ]
    if not earlier:
        year = date.today().year
        serial = 1 + max((issued.serial for issued in all_issued if issued.year == year), default=0)
        return IssuedReport(year, serial, 0, get_time_ms(), part_ids, lot_id, digest)
    last = earlier[-1]
    last_states = _read_json(root / REPORTS_DIRECTORY / f"{last.number}.pieces", dict[str, str])
    changed_count = len({piece_id for piece_id, _ in states.items() ^ last_states.items()})
    if not changed_count and last.details_digest == digest:
        return last
    header = last.year, last.serial, last.revision + 1, get_time_ms()
    return IssuedReport(*header, part_ids, lot_id, digest, changed_count)


def _get_piece_states(report: LotReport) -> dict[str, str]:
    """Return what each piece counts as, by id. Renaming a grade changes no state."""
    return {piece.id: piece.rejection or piece.final_grade or "" for piece in report.pieces.counted}


def _hash_details(report: LotReport, letterhead: Letterhead) -> str:
    lot, against = report.lot, report.against
    stated = (
        (lot.name, lot.is_open, lot.details.size, lot.details.made_for, lot.details.checked_by),
        [(replace(result.clause, grade=""), result.counted) for result in report.findings],
        (lot.origin, report.verdict.basis, report.verdict.outcome),
        against and (against.lot.name, _get_piece_states(against)),
        letterhead,
    )
    return hashlib.sha256(msgspec.json.encode(stated, order="deterministic")).hexdigest()


def _read_json(path: Path, value_type: type[Value]) -> Value:
    try:
        return msgspec.json.decode(path.read_bytes(), type=value_type)
    except (msgspec.DecodeError, FileNotFoundError):
        message = Message("{name} is damaged; restore it from a backup", name=str(path))
        raise InputRejectedError(message) from None
