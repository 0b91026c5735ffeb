"""The customer's report on a lot, as one self-contained page."""

from collections.abc import Sequence
from dataclasses import dataclass

from cork_host.lots.acceptance import BASIS_MESSAGES, CriterionResult, count_checked_pieces
from cork_host.lots.counts import LotSummary
from cork_host.lots.defect_examples import group_by_defect, select_examples
from cork_host.lots.issued_reports import IssuedReport, Letterhead
from cork_host.lots.report import LotReport
from cork_host.lots.repository import PHOTOS_RIG_NAME, format_date
from cork_host.reports.render import render_page, to_data_uri
from cork_shared.core.message import Message
from cork_shared.defect_types import DEFECT_COLORS, DEFECT_LABELS, REJECTION_LABELS
from cork_shared.i18n import Language

# Equals `overlay.OUTLINE_COLOR`, whose import would load Numba.
_PORE_COLOR = (0, 229, 255)


@dataclass(frozen=True)
class _DefectRow:
    label: Message
    color: tuple[int, int, int]
    piece_count: int
    # The JPEG of a head and the defect's size in millimeters, largest first.
    examples: list[tuple[bytes, float]]


def render_html(
    report: LotReport,
    language: Language,
    findings: Sequence[tuple[CriterionResult, str, str]],
    letterhead: Letterhead,
    issued: IssuedReport | None = None,
) -> bytes:
    """Return the page of `report`. Without `issued` it has no number.

    `findings` holds each result with its criterion and its interval, formatted in `language`.
    """
    summary, fields, span = report.summary, report.to_json(), report.pieces.time_span
    fields["rigs"] = [rig for rig in fields["rigs"] if rig != PHOTOS_RIG_NAME]
    return render_page(
        "lot.html",
        language,
        **fields,
        report=report,
        letterhead=letterhead,
        logo=letterhead.logo and to_data_uri("image/png", letterhead.logo),
        issued=issued,
        issue_date=issued and format_date(issued.issued_ms),
        findings=findings,
        thumbnails=report.find_typical_thumbnails(),
        basis_message=BASIS_MESSAGES[report.verdict.basis],
        defect_rows=_list_defects(report),
        pore_color=_PORE_COLOR,
        rejection_rows=[
            (label, count)
            for reason, label in REJECTION_LABELS.items()
            if (count := fields["rejections"].get(reason))
        ],
        inspected_count=summary.inspected_count,
        checked_count=count_checked_pieces(summary, report.lot.details.size),
        days=list(dict.fromkeys(filter(None, map(format_date, (span.first_ms, span.last_ms))))),
        undated_count=summary.piece_count - span.piece_count,
        untrained_grades=_list_untrained_grades(summary),
    )


def _list_defects(report: LotReport) -> list[_DefectRow]:
    """Return a row for each type of defect that the lot has."""
    store, ids_by_type, rows = report.catalogue.store, group_by_defect(report.pieces.counted), []
    for defect_type, label in DEFECT_LABELS.items():
        if piece_ids := ids_by_type.get(defect_type):
            pictures = [
                (thumbnail, size_um / 1000)
                for size_um, piece_id, index in select_examples(store, piece_ids, defect_type)
                for thumbnail in store.get_thumbnails(piece_id)[index : index + 1]
            ]
            rows.append(_DefectRow(label, DEFECT_COLORS[defect_type], len(piece_ids), pictures))
    return rows


def _list_untrained_grades(summary: LotSummary) -> list[str]:
    names = (
        summary.get_grade_name(setup, grade)
        for setup in summary.counts_by_setup
        for grade in setup.grades
        if setup.model and grade not in setup.model.grades
    )
    return list(dict.fromkeys(names))
