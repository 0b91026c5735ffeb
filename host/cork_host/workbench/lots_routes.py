"""The routes of the Lots screen: views, pieces, edits, and grading photos as a lot."""

import io
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec
from flask import Blueprint, Response, abort, jsonify, request, send_file
from PIL import Image

from cork_host.grading.batch import Graded, GradingOptions, LotTarget, grade_pieces
from cork_host.lots import edits
from cork_host.lots.acceptance import BASIS_MESSAGES, criterion_to_json
from cork_host.lots.comparison import compare_lots
from cork_host.lots.counts import LotSummary, PieceOrder
from cork_host.lots.criteria import COUNTED_DEFECT_LABELS, format_criterion
from cork_host.lots.edits import get_joined_member_id
from cork_host.lots.photo_lots import require_lot_target
from cork_host.lots.rendering import ReportOptions, format_interval, render_report
from cork_host.lots.report import build_report
from cork_host.lots.repository import LotRepository, get_start_date, open_repository, parse_lot_name
from cork_host.product.corrections import correct_pieces
from cork_host.product.directory import find_product, map_product_directories
from cork_host.product.saved_model import read_saved_model
from cork_host.util.progress import Progress
from cork_host.workbench.context import Workbench, get_workbench, parse_body, send_image, start_job
from cork_host.workspace.log_copies import find_log_copies, merge_log_copy
from cork_host.workspace.lot_state import Lot
from cork_host.workspace.store import STORE_FILE_NAME, open_store
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.defect_types import REJECTION_LABELS, RejectionReason
from cork_shared.events.schema import EventId, Origin, Piece, Price
from cork_shared.events.store import compute_porosity
from cork_shared.photos.discovery import find_pieces, list_unused_files
from cork_shared.pipeline import Grader
from cork_shared.util.names import escape_path_component
from cork_shared.util.typed_json import from_builtins
from cork_shared.web.app import get_request_language, make_json_response

routes = Blueprint("lots", __name__)

_MAX_EARLIER_LOT_COUNT = 6


class ResolveRequest(msgspec.Struct):
    pieces: list[EventId]
    grade: str


class RejectionRequest(msgspec.Struct):
    pieces: list[EventId]
    reason: RejectionReason | None


class PieceListQuery(msgspec.Struct):
    lot: str
    order: PieceOrder


class PieceQuery(msgspec.Struct):
    piece: EventId


class LotNameRequest(msgspec.Struct):
    lot: str
    name: str


class SeparationRequest(msgspec.Struct):
    lot: str
    part: str
    name: str | None = None


class RemovalRequest(msgspec.Struct):
    lot: str
    part: EventId | None = None
    # The event ids of pieces or trays.
    pieces: list[EventId] | None = None


class DetailsRequest(msgspec.Struct):
    lot: str
    changed: dict[str, Any]


class PricesRequest(msgspec.Struct):
    prices: dict[str, dict[str, Price | None]]
    lot: str | None = None


class GradeRequest(msgspec.Struct):
    lot: str
    product: str
    origin: Origin | None
    is_new: bool
    batch: str = ""
    product_id: str = ""
    # The fields of `LotDetails` for a new lot.
    details: dict[str, Any] = {}


@dataclass(frozen=True)
class GradedLot:
    lot: str
    lot_id: str | None
    news: Message
    # The first of the trays, which is the next to be picked.
    tray_id: str | None


@routes.get("/lots")
def list_lots() -> Response:
    """Return the lots, newest first. No pieces are read, so the time does not depend on them."""
    copies = [path.name for path in find_log_copies(get_workbench().root)]
    if not (get_workbench().root / STORE_FILE_NAME).exists():
        return make_json_response(lots=[], log_copies=copies)
    with _open_repository() as repository:
        entries = [_build_list_entry(repository, lot) for lot in reversed(repository.lots.values())]
        return make_json_response(lots=entries, log_copies=copies)


@routes.get("/lots/summaries")
def list_summaries() -> Response:
    """Return the summaries of the lots whose ids or names `lots` lists, one a line."""
    keys = set(request.args["lots"].split("\n"))
    with _open_repository() as repository:
        requested_lots = (lot for lot in repository.lots.values() if keys & {lot.id, lot.name})
        return make_json_response(
            lots=[
                _convert_grades_to_pairs(build_report(repository, lot).summary_to_json())
                for lot in requested_lots
            ]
        )


@routes.get("/lots/overview")
def get_overview() -> Response:
    language = get_request_language()
    with _open_repository() as repository:
        lot = repository.find_lot(request.args["lot"])
        report = build_report(repository, lot)
        terms = [
            result.to_json()
            | {"words": format_criterion(result.clause, language)}
            | {"range": format_interval(result, language)}
            for result in report.findings
        ]
        summary, prices = report.summary, dict[str, dict[str, float | None]]()
        for setup, scale in summary.scales.items():
            for recorded_name, grade in scale.items():
                price = summary.find_price(setup, recorded_name, repository.price_changes)
                prices.setdefault(summary.get_product_name(setup), {}).setdefault(grade.name, price)
        # Separating a part of a joined lot gives back that whole lot, which has this name.
        parts = [
            part | {"joined_lot": lot.members.get(get_joined_member_id(lot, part["id"]) or "")}
            for part in report.parts_to_json()
        ]
        fields = _convert_grades_to_pairs(report.to_json()) | {
            "terms": terms,
            "rules": report.rules,
        }
        return make_json_response(
            **fields,
            details=_get_details(repository, lot),
            parts=parts,
            prices=[[product, list(by_grade.items())] for product, by_grade in prices.items()],
            warnings=list(report.iter_warnings()),
            advice=report.list_advice(),
            next_step=report.verdict.next_step,
            basis_text=BASIS_MESSAGES[report.verdict.basis],
            origin_matters=report.origin_matters,
            defect_labels=list(COUNTED_DEFECT_LABELS.items()),
        )


@routes.get("/lots/comparisons")
def get_comparisons() -> Response:
    with _open_repository() as repository:
        report = build_report(repository, repository.find_lot(request.args["lot"]))
        reference, chosen_key = repository.get_reference_lot(report.lot), request.args.get("with")
        earlier = repository.list_earlier_lots(report.lot)[:_MAX_EARLIER_LOT_COUNT]

        def build_comparison(lot: Lot) -> dict[str, Any]:
            other_report = build_report(repository, lot.with_details(agreed=()))
            comparison = compare_lots(report.pieces, other_report.pieces)
            outcome = {"difference": comparison.difference, "why": comparison.explanation}
            return (
                _convert_grades_to_pairs(other_report.summary_to_json())
                | outcome
                | {"basis": comparison.basis}
            )

        return make_json_response(
            lot=_convert_grades_to_pairs(report.summary_to_json()),
            reference=build_comparison(reference) if reference else None,
            earlier=list(map(build_comparison, earlier)),
            chosen=build_comparison(repository.find_lot(chosen_key)) if chosen_key else None,
        )


@routes.get("/lots/report")
def download_report() -> Response:
    lot_key, is_csv = request.args["lot"], "csv" in request.args
    options = ReportOptions(
        [lot_key], language=get_request_language().code, with_csv=is_csv, is_issued=not is_csv
    )
    report = render_report([get_workbench().root], options)
    file_name = f"{escape_path_component(report.facts['lot'])}.{'csv' if is_csv else 'html'}"
    content = io.BytesIO(report.csv or report.html)
    mimetype = "text/csv" if is_csv else "text/html"
    return send_file(content, mimetype, as_attachment=True, download_name=file_name)


@routes.get("/lots/pieces")
def list_pieces() -> Response:
    query = from_builtins(PieceListQuery, request.args.to_dict())
    with _open_repository() as repository:
        pieces = repository.get_pieces(repository.find_lot(query.lot))
        sections = [
            {
                "status": section.status,
                "grade": section.grade,
                # Each row is the id, the predicted grade, and whether it was corrected.
                "pieces": [
                    (p.id, pieces.get_grade_name(p, p.grade), bool(p.correction))
                    for p in section.pieces
                ],
            }
            for section in pieces.list_sections(query.order)
        ]
        # There is nothing to translate, and `make_json_response` would take long to find that out.
        return jsonify(
            sections=sections,
            grades=list(pieces.summary.count_grades()),
            unsure=pieces.summary.counts.unsure_count,
            rejection_labels=[
                (reason, get_request_language().format_message(label))
                for reason, label in REJECTION_LABELS.items()
            ],
        )


@routes.get("/lots/piece")
def get_piece() -> Response:
    piece_id = from_builtins(PieceQuery, request.args.to_dict()).piece
    with _open_repository() as repository:
        if not isinstance(record := repository.store.get_record(piece_id), Piece):
            abort(404)
        reason = record.reason
        if reason and "grade" in reason.values:
            ((state, summary),) = edits.iter_pieces_with_summary(repository, [piece_id])
            reason = summary.rename_message(repository.store.require_setup(state.setup), reason)
    return make_json_response(
        name=record.name or record.place,
        tray=record.tray,
        confidence=record.confidence,
        reason=reason,
        porosity=compute_porosity(record)[0],
        diameter_um=record.diameter_um,
    )


@routes.get("/lots/pictures/<piece_id>")
def get_thumbnail(piece_id: str) -> Response:
    with open_store(get_workbench().root) as store:
        heads = store.get_thumbnails(from_builtins(PieceQuery, {"piece": piece_id}).piece)
    return send_image(_join_thumbnails(heads) if len(heads) > 1 else b"".join(heads))


@routes.post("/lots/settle")
def resolve_pieces() -> Response:
    body = parse_body(ResolveRequest)
    return make_json_response(result=correct_pieces(get_workbench().root, body.pieces, body.grade))


@routes.post("/lots/reject")
def reject_pieces() -> Response:
    body = parse_body(RejectionRequest)
    return make_json_response(
        result=edits.reject_pieces(get_workbench().root, body.pieces, body.reason)
    )


@routes.post("/lots/rename")
def rename_lot() -> Response:
    body = parse_body(LotNameRequest)
    label = edits.rename_lot(get_workbench().root, body.lot, body.name)
    return make_json_response(result=label, lot=label.values["name"])


@routes.post("/lots/join")
def join_lots() -> Response:
    body = parse_body(LotNameRequest)
    return make_json_response(result=edits.join_lots(get_workbench().root, body.lot, body.name))


@routes.post("/lots/part")
def separate_part() -> Response:
    body = parse_body(SeparationRequest)
    return make_json_response(
        result=edits.separate_part(get_workbench().root, body.lot, body.part, body.name)
    )


@routes.post("/lots/details")
def change_details() -> Response:
    body = parse_body(DetailsRequest)
    return make_json_response(
        result=edits.change_details(get_workbench().root, body.lot, body.changed)
    )


@routes.post("/lots/prices")
def set_prices() -> Response:
    body = parse_body(PricesRequest)
    return make_json_response(result=edits.set_prices(get_workbench().root, body.prices, body.lot))


@routes.post("/lots/remove")
def remove_from_lot() -> Response:
    root, body = get_workbench().root, parse_body(RemovalRequest)
    if body.pieces is None:
        return make_json_response(result=edits.remove_lot(root, body.lot, body.part))
    return make_json_response(result=edits.remove_pieces(root, body.lot, body.pieces))


@routes.post("/lots/merge-copies")
def merge_copies() -> Response:
    root = get_workbench().root
    piece_count = sum(merge_log_copy(root, path) for path in find_log_copies(root))
    return make_json_response(
        result=Message("Merged the copies. New pieces: {count:,}", count=piece_count)
    )


@routes.post("/lots/grade/check")
def check_grade_request() -> Response:
    """Validate the form before the upload, and return the lots that have the new lot's name."""
    root, body = get_workbench().root, parse_body(GradeRequest)
    _require_model(root, body)
    if not body.is_new:
        require_lot_target(root, body.lot, "continue")
    if not (body.is_new and (root / STORE_FILE_NAME).exists()):
        return make_json_response(namesakes=[])
    with open_repository([root]) as repository:
        lots = repository.find_by_name(body.lot)
        return make_json_response(
            namesakes=[[lot.id, get_start_date(lot.parts[0])] for lot in lots]
        )


@routes.post("/lots/grade")
def start_grading() -> Response:
    body, workbench = parse_body(GradeRequest), get_workbench()
    return start_job(Message("Grading"), lambda progress: _grade_uploads(workbench, body, progress))


def _open_repository() -> AbstractContextManager[LotRepository]:
    return open_repository([get_workbench().root])


def _build_list_entry(repository: LotRepository, lot: Lot) -> dict[str, Any]:
    names = {"lot": lot.name, "lot_id": lot.id, "date": get_start_date(lot.parts[0])}
    return names | {"open": lot.is_open, "details": _get_details(repository, lot)}


def _get_details(repository: LotRepository, lot: Lot) -> dict[str, Any]:
    reference = repository.get_reference_lot(lot)
    criteria = (
        LotSummary({}, repository.products).resolve_criterion(c) for c in lot.details.agreed
    )
    return vars(lot.details) | {
        "agreed": list(map(criterion_to_json, criteria)),
        "reference_lot": reference and reference.name,
        "reference_lot_id": reference and reference.id,
    }


def _convert_grades_to_pairs(fields: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with its grades as pairs, since JavaScript sorts numeric object keys."""
    return fields | {"grades": list(fields["grades"].items())}


def _join_thumbnails(heads: tuple[bytes, ...]) -> bytes | None:
    try:
        images = [Image.open(io.BytesIO(head), formats=["JPEG"]).convert("RGB") for head in heads]
    except OSError:
        # A thumbnail has no checksum, and may have been damaged on the rig.
        return None
    width, height = max(image.width for image in images), max(image.height for image in images)
    strip, buffer = Image.new("RGB", (width * len(images), height)), io.BytesIO()
    for index, image in enumerate(images):
        strip.paste(image, (index * width, 0))
    strip.save(buffer, "JPEG", quality=90)
    return buffer.getvalue()


def _require_model(root: Path, body: GradeRequest) -> Model:
    parse_lot_name(body.lot)
    saved_model = map_product_directories(root) and read_saved_model(
        find_product(root, body.product, body.product_id)
    )
    if not saved_model:
        raise InputRejectedError(
            Message("this product has no model yet; sort some corks and train one first")
        )
    return saved_model.model


def _grade_uploads(workbench: Workbench, body: GradeRequest, progress: Progress) -> GradedLot:
    name = parse_lot_name(body.lot)

    def collect_result(graded: Graded) -> None:
        if graded.scene.advice and graded.scene.tray:
            progress.warn(InputRejectedError(graded.scene.advice, graded.piece.id))
        for error in graded.refusals:
            progress.warn(error)

    target = LotTarget(
        name, workbench.root, body.origin, body.product, "new" if body.is_new else "continue"
    )
    options = GradingOptions(lot=target)
    with workbench.uploads.consume_batch(body.batch) as directory:
        grader = Grader(_require_model(workbench.root, body))
        pieces = find_pieces([directory])
        progress.warn_all(list_unused_files([directory], pieces))
        stored_part = grade_pieces(grader, pieces, options, progress, collect_result).kept
    if stored_part and stored_part.duplicate_count:
        progress.warn(
            Message(
                "pieces that the lot held already, and count once: {count:,}",
                count=stored_part.duplicate_count,
            )
        )
    if not (stored_part and stored_part.has_new_photos):
        raise InputRejectedError(Message("no piece was added"))
    if body.is_new and body.details:
        edits.apply_initial_details(workbench.root, str(stored_part.lot_id), body.details, progress)
    return GradedLot(
        stored_part.lot_name,
        stored_part.lot_id,
        Message("Added pieces: {count}", id="samples.added", count=stored_part.added_count),
        next((tray.id for tray in stored_part.trays), None),
    )
