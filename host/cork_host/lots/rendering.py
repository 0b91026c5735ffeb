"""A lot's report as a self-contained page and as CSV, and the list of lots."""

import csv
import errno
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from functools import cache, lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Literal

from cork_host.lots.acceptance import CriterionResult
from cork_host.lots.criteria import format_criterion, parse_criteria
from cork_host.lots.issued_reports import issue_report, read_letterhead
from cork_host.lots.page import render_html
from cork_host.lots.report import LotReport, build_report
from cork_host.lots.repository import (
    ALL_PIECES,
    LotRepository,
    combine_lots,
    open_repository,
)
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workspace.log_copies import iter_copy_warnings
from cork_host.workspace.lot_repeats import link_lots_temporarily
from cork_host.workspace.lot_state import Lot
from cork_shared import i18n
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Basis, Origin, parse_event_id
from cork_shared.events.state import PieceState
from cork_shared.i18n import Language, load_language
from cork_shared.util.terminal import escape_unprintable
from cork_shared.util.typed_json import from_builtins


def format_interval(result: CriterionResult, language: Language) -> str:
    """Return the interval rounded outward, so that it never looks narrower than it is."""
    tenths = math.floor(round(1000 * result.low, 6)), math.ceil(round(1000 * result.high, 6))
    low, high = (f"{language.format_number(bound / 10, 1)}%" for bound in tenths)
    return language.format_text("{low} to {high}", low=low, high=high)


_ORDINAL = re.compile(r"\d+\.?(st|nd|rd|th|º|ª)", re.IGNORECASE)
# The id of a model or a piece is safe unless its only letter is an exponent's.
_ID = re.compile(r"(?=.*[a-df])[0-9a-f]{12}(-\d+)?")
# Words that a spreadsheet reads as a truth value, or with a number as a date or as money.
_VALUE_PATTERN = re.compile(
    r"(true|false|verdadeiro|verdadero|falso)$"
    r"|(jan|ene|fe[bv]|mar|a[pb]r|ma[iy]|ju[nl]|aug|ago|se[pt]|o[cu]t|nov|d[eiz][cz]"
    r"|r\$|eur|usd)[^\W\d]*\W*\d",
    re.IGNORECASE,
)


@lru_cache(256)
def escape_cell(name: str | None) -> str:
    """Return `name`, with an apostrophe first if it might parse as a formula, number or date."""
    if not name or _ID.fullmatch(name) or _ORDINAL.fullmatch(name):
        return name or ""
    name = escape_unprintable(name)
    # Opened with the other language's separator, a cell would start anew after `,` or `;`.
    name = re.sub(r"([,;])(?=[\s\"]*[-=+@])", r"\1'", name)
    return name if name[0].isalpha() and not _VALUE_PATTERN.match(name) else f"'{name}"


def render_csv(report: LotReport, language: Language) -> bytes:
    _, repository = language.format_text, report.catalogue
    headings = [
        *(_("Lot"), _("Product"), _("Rig"), _("Piece"), _("Time"), _("Status")),
        *(_("Grade"), _("Grade by the rig"), _("Grade by the operator"), _("Confidence")),
        *(_("Porosity (%)"), _("Diameter (mm)"), _("Ovality (mm)"), _("Model")),
        _("Reason"),
    ]
    # `writerow` returns what `write` does. A line takes far less memory than its cells.
    separator = ";" if language.decimal_mark == "," else ","
    format_line = csv.writer(SimpleNamespace(write=str), delimiter=separator).writerow
    lot_names = {part.id: lot.name for lot in repository.lots.values() for part in lot.parts}
    get_setup = repository.store.require_setup
    pieces = sorted(
        report.pieces.counted, key=lambda p: (get_setup(p.setup).rig, parse_event_id(p.id)[::-1])
    )
    rows = (_build_row(report, p, lot_names.get(p.lot or ""), language) for p in pieces)
    text = "".join([format_line(headings), *map(format_line, rows)])
    # Without the byte order mark, Excel does not take the file as UTF-8.
    return text.encode("utf-8-sig", "replace")


def _build_row(
    report: LotReport, piece: PieceState, lot_name: str | None, language: Language
) -> list[object]:
    store, summary = report.catalogue.store, report.summary
    setup, event = store.require_setup(piece.setup), store.get_event(piece.id)
    # Decoding the whole record, with its features, would take most of the time.
    body = event.body if event else {}
    reason = (
        summary.rename_message(setup, from_builtins(Message, body["reason"]))
        if body.get("reason")
        else None
    )
    time_ms, is_dated = store.correct_time(piece.id, piece.time_ms, piece.clock_trusted)
    is_settled = piece.status == "unsure" and piece.correction
    grades = piece.final_grade, piece.grade, piece.correction
    sizes_mm = (um and um / 1000 for um in (piece.diameter_um, piece.ovality_um))
    numbers = piece.confidence, piece.porosity, *sizes_mm
    return [
        *map(escape_cell, (lot_name, summary.get_product_name(setup), setup.rig)),
        escape_cell(body.get("name") or piece.id),
        datetime.fromtimestamp(time_ms // 1000) if is_dated else "",
        _get_status_labels(language.code)["settled" if is_settled else piece.status],
        *(escape_cell(report.pieces.get_grade_name(piece, grade)) for grade in grades),
        *("" if n is None else f"{n:.2f}".replace(".", language.decimal_mark) for n in numbers),
        escape_cell(setup.model.model_id if setup.model else None),
        escape_cell(language.format_message(reason) if reason else None),
    ]


@cache
def _get_status_labels(code: str) -> dict[str, str]:
    _ = i18n.load_language(code).format_text
    return {
        "graded": _("graded"),
        "unsure": _("unsure"),
        "settled": _("settled"),
        "refused": _("refused"),
    }


@dataclass(frozen=True)
class ReportOptions:
    """The selection and format. `agreed`, `lot_size` and `origin` default to the lot's own."""

    # Several are reported as one. With none, it is the latest lot.
    lots: Sequence[str] = ()
    # Only these parts of the lot, counted from 1.
    parts: Sequence[int] = ()
    everything: bool = False
    against: Sequence[str] = ()
    agreed: Sequence[str] = ()
    lot_size: int | None = None
    origin: Origin | Literal["unknown"] | None = None
    basis: Basis | None = None
    language: str = "en"
    with_csv: bool = False
    # Give the page a number and keep it in the first workspace, or return the one that is kept.
    is_issued: bool = False


@dataclass(frozen=True)
class RenderedReport:
    facts: dict[str, Any]
    findings: Sequence[CriterionResult]
    # For the owner, and so not on the page.
    advice: Sequence[Message]
    html: bytes
    csv: bytes | None


def render_report(
    roots: Sequence[Path], options: ReportOptions, progress: Progress = NO_PROGRESS
) -> RenderedReport:
    progress.advance(Message("Writing the report"))
    language = load_language(options.language)
    _warn_of_copies(roots, progress)
    with open_repository(roots) as repository:
        against = (
            combine_lots([*map(repository.find_lot, options.against)]) if options.against else None
        )
        report = build_report(repository, _select_lot(repository, options), against)
        for lot_report in filter(None, (report, report.against)):
            _require_pieces(lot_report)
        report = replace(report, lot=_apply_options(report, options))
        page, number = _render_page(roots[0], report, language, options.is_issued, progress)
        for warning in report.iter_warnings():
            progress.warn(warning)
        csv_content = render_csv(report, language) if options.with_csv else None
        return RenderedReport(
            report.to_json() | {"report_number": number},
            report.findings,
            report.list_advice(),
            page,
            csv_content,
        )


def _render_page(
    root: Path, report: LotReport, language: Language, is_issued: bool, progress: Progress
) -> tuple[bytes, str | None]:
    """Return the page of `report` and its number, which only an issued one has."""
    findings = [
        (result, format_criterion(result.clause, language), format_interval(result, language))
        for result in report.findings
    ]
    render = partial(render_html, report, language, findings, read_letterhead(root))
    if is_issued:
        try:
            issued, page = issue_report(root, report, language.code, render)
        except OSError as error:
            if error.errno not in (errno.EACCES, errno.EPERM, errno.EROFS):
                raise
            progress.warn(
                Message(
                    "this folder cannot be written, so the report has no number and is not kept"
                )
            )
        else:
            return page, issued.number
    return render(), None


def list_lots(roots: Sequence[Path], progress: Progress = NO_PROGRESS) -> Iterator[dict[str, Any]]:
    """Yield the summary and the parts of each lot, oldest first."""
    _warn_of_copies(roots, progress)
    with open_repository(roots) as repository:
        lots = repository.lots.values()
        for lot in progress.track(lots, Message("Reading the lots"), len(lots)):
            report = build_report(repository, lot)
            yield report.summary_to_json() | {"parts": report.parts_to_json()}


def _warn_of_copies(roots: Sequence[Path], progress: Progress) -> None:
    for root in roots:
        for warning in iter_copy_warnings(root):
            progress.warn(warning)


def _select_lot(repository: LotRepository, options: ReportOptions) -> Lot:
    if options.everything:
        return ALL_PIECES
    lots = [*map(repository.find_lot, options.lots)] or [repository.find_latest_lot()]
    link_lots_temporarily(repository.store, lots)
    lot = combine_lots(lots)
    if invalid_numbers := [number for number in options.parts if not 0 < number <= len(lot.parts)]:
        raise CorkError(
            f"--part: the lot has no part {invalid_numbers[0]}; 'cork lots' lists its parts"
        )
    parts = tuple(part for number, part in enumerate(lot.parts, 1) if number in options.parts)
    if 0 < len(parts) < len(lot.parts):
        return replace(lot, parts=parts).with_details(size=None)
    return lot


def _require_pieces(report: LotReport) -> None:
    if report.summary.piece_count:
        return
    if (name := report.lot.name) is None:
        raise InputRejectedError(
            Message("these logs have no graded pieces; grade some, then pull again")
        )
    raise InputRejectedError(
        Message("lot {lot} has no graded pieces; grade some, then pull again", lot=name)
    )


def _apply_options(report: LotReport, options: ReportOptions) -> Lot:
    grades = list(report.summary.count_grades())
    criteria = parse_criteria(", ".join(options.agreed), grades) if options.agreed else []
    overrides = {
        "agreed": tuple(map(report.summary.bind_criterion, criteria)),
        "size": options.lot_size,
        "origin": options.origin,
        "basis": options.basis,
    }
    return report.lot.with_details(**{name: value for name, value in overrides.items() if value})
