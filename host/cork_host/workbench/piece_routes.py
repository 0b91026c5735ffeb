"""The routes that import, show and label pieces."""

import io
from dataclasses import dataclass

import msgspec
from flask import Blueprint, Response, abort, request
from PIL import Image

from cork_host.dataset import thumbnails
from cork_host.dataset.measurements import Measurement
from cork_host.dataset.scenes import is_for_scans, measure_files
from cork_host.lots.edits import iter_pieces_with_summary
from cork_host.lots.repository import open_repository
from cork_host.product import grades, labeling, references
from cork_host.product.importer import add_photos, crop_tray_into_samples
from cork_host.product.ranking import RankedCork, Ranking
from cork_host.product.saved_model import find_model
from cork_host.training.explain import explain_grade, list_measurements
from cork_host.util.progress import Progress
from cork_host.workbench.context import (
    SelectionRequest,
    UploadRequest,
    describe_tile,
    get_ranking,
    get_requested_product,
    get_workbench,
    parse_body,
    send_image,
    start_job,
)
from cork_shared.core.message import Message
from cork_shared.events.schema import EventId, Piece
from cork_shared.i18n.feature_labels import FEATURE_LABELS, UNIT_LABELS
from cork_shared.photos.discovery import read_frames
from cork_shared.preview import render_sides
from cork_shared.types import Frame, Head
from cork_shared.vision.features.overlay import draw_head
from cork_shared.web.app import get_request_language, make_json_response

routes = Blueprint("pieces", __name__)

_HEAD_PX = 640


@dataclass(frozen=True)
class ModelExplanation:
    verdict: Message
    reasons: list[Message]
    # The question that `reasons` answer.
    question: Message | None
    # The predicted grade, and the one that `reasons` compare the piece with, best first.
    grades: list[str]


def _render_head(ranking: Ranking, cork_id: str, side: int, outlined: bool, size_px: int) -> Frame:
    cork, measurement = ranking.require_measured_cork(cork_id)
    if is_for_scans(ranking.feature_config):
        piece = measure_files(cork.measured.source_files, ranking.feature_config)
        return render_sides(piece, ranking.feature_config, size_px)[side]
    frames, circle = read_frames(cork.measured.source_files), measurement.circles[side]
    frame = frames[-1] if side else frames[0]
    if outlined:
        return draw_head(frame, Head(circle, {}), ranking.feature_config, size_px)
    return thumbnails.render_head_square(frame, circle, size_px)


def _describe_label_source(ranking: Ranking, cork: RankedCork) -> Message:
    piece, contents = cork.piece, ranking.contents
    if piece is None:
        return Message("This is a reference cork.")
    if piece.grade is None:
        return Message("This piece is not sorted yet.")
    if (
        piece.name in contents.pseudo_labeled_names
        and piece.name not in contents.manually_labeled_names
    ):
        return Message("A line put this piece in its grade.")
    return Message("A person put this piece in its grade.")


def _explain_prediction(
    ranking: Ranking, measurement: Measurement, label: str | None
) -> ModelExplanation | None:
    model = ranking.saved_model and ranking.saved_model.model
    if not model or vars(model.feature_config) != vars(ranking.feature_config):
        return None
    heads = ranking.get_head_features(measurement)
    decision = model.predictor.predict(heads)
    grade = model.grades[decision.grade]
    verdict = (
        Message("The model says {grade}", grade=grade)
        if decision.is_confident
        else Message("The model is unsure, and guesses {grade}", grade=grade)
    )
    label_index = model.grades.index(label) if label in model.grades else None
    explanation = explain_grade(model, heads, label=label_index)
    if (index := explanation.compared_grade) is None:
        return ModelExplanation(verdict, explanation.messages, None, [grade])
    question = (
        Message("Why not {grade}, as it is filed?", grade=model.grades[index])
        if index == label_index
        else Message("Why not {grade}?", grade=model.grades[index])
    )
    grades = [model.grades[index] for index in sorted((index, decision.grade))]
    return ModelExplanation(verdict, explanation.messages, question, grades)


class AddPhotosRequest(UploadRequest):
    grades: tuple[str, ...] = ()


class RelabelRequest(SelectionRequest):
    grade: str | None


class PieceRequest(msgspec.Struct):
    id: str


@routes.post("/pieces/add")
def post_photos() -> Response:
    workbench, product, body = (
        get_workbench(),
        get_requested_product(),
        parse_body(AddPhotosRequest),
    )

    def run_job(progress: Progress) -> Message:
        with workbench.uploads.consume_batch(body.batch) as directory:
            label = add_photos(product, directory, progress, body.grades)
        workbench.rankings.get_current(product, progress)
        return label

    return start_job(Message("Adding photos"), run_job)


@routes.post("/pieces/cut")
def post_tray_crop() -> Response:
    uploads, product = get_workbench().uploads, get_requested_product()
    tray = get_ranking().require_measured_cork(parse_body(PieceRequest).id)[0].measured.source_files

    def run_job(_: Progress) -> Message:
        with uploads.open_scratch_directory() as scratch_directory:
            return crop_tray_into_samples(product, tray, scratch_directory)

    return start_job(Message("Cutting up the tray"), run_job)


@routes.post("/pieces/refile")
def post_labels() -> Response:
    body = parse_body(RelabelRequest)
    return make_json_response(
        result=labeling.relabel_pieces(get_requested_product(), body.ids, body.grade)
    )


@routes.post("/pieces/remove")
def post_removal() -> Response:
    return make_json_response(
        result=labeling.remove_pieces(get_requested_product(), parse_body(SelectionRequest).ids)
    )


@routes.post("/references/mark")
def mark_references() -> Response:
    rankings, product = get_workbench().rankings, get_requested_product()
    ids = parse_body(SelectionRequest).ids

    def run_job(progress: Progress) -> Message:
        label = references.mark_references(
            product, rankings.get_current(product, progress).map_to_reference_tray(ids)
        )
        ranking = rankings.get_current(product, progress)
        return grades.relabel_by_new_scores(product, ranking.get_matched_tray_scores()) or label

    return start_job(Message("Marking the reference corks"), run_job)


@routes.post("/references/unmark")
def unmark_reference() -> Response:
    return make_json_response(
        result=references.unmark_reference(get_requested_product(), parse_body(PieceRequest).id)
    )


@routes.get("/pieces/picture")
def get_thumbnail() -> Response:
    ranking = get_workbench().rankings.get_latest(request.args["product"]) or get_ranking()
    cork = ranking.corks.get(request.args["id"])
    return send_image(cork.measurement.thumbnail() if cork and cork.measurement else None)


@routes.get("/pieces/head")
def get_head_image() -> Response:
    side, outlined = int(request.args["side"] == "1"), request.args["outlined"] == "true"
    frame = _render_head(get_ranking(), request.args["id"], side, outlined, _HEAD_PX)
    buffer = io.BytesIO()
    Image.fromarray(frame).save(buffer, "JPEG", quality=92)
    return send_image(buffer.getvalue())


@routes.get("/pieces/facts")
def get_piece_details() -> Response:
    ranking = get_ranking()
    cork, measurement = ranking.require_measured_cork(request.args["id"])
    grade_index = cork.piece.grade if cork.piece else None
    grade = None if grade_index is None else ranking.contents.grades[grade_index]
    explanation = _explain_prediction(ranking, measurement, grade)
    heads, decimal_mark = (
        ranking.get_head_features(measurement),
        get_request_language().decimal_mark,
    )
    reasons = explanation.reasons if explanation else ()
    rows = [
        {
            "name": FEATURE_LABELS.get(row.feature, row.feature),
            "unit": UNIT_LABELS.get(row.unit, row.unit),
            "values": [value.replace(".", decimal_mark) for value in row.values],
            "is_cited": row.is_cited,
        }
        for row in list_measurements(ranking.feature_config, heads, reasons)
    ]
    return make_json_response(
        grade=grade,
        graded_how=_describe_label_source(ranking, cork),
        model=explanation,
        measurements=rows,
        typical=[
            describe_tile(ranking, ranking.corks[cork_id])
            for cork_id in ranking.list_typical_piece_ids()
        ],
    )


@routes.get("/lots/piece/why")
def explain_lot_piece() -> Response:
    """Return why the model that graded a lot's piece gave it its grade, in today's grade names."""
    root, piece_id = get_workbench().root, msgspec.convert(request.args["piece"], EventId)
    with open_repository([root]) as repository:
        if not isinstance(record := repository.store.get_record(piece_id), Piece):
            abort(404)
        setup = repository.store.require_setup(record.setup)
        if not (record.grade and record.heads and setup.model):
            return make_json_response(grade=None, reasons=[record.reason] if record.reason else [])
        if model := find_model(root, setup.model.model_id):
            heads = [head.values for head in record.heads]
            reasons = explain_grade(model, heads, record.reason).messages
        else:
            missing_model = Message(
                "the model that graded this piece is not in this folder, "
                "so its reasons cannot be shown"
            )
            reasons = [record.reason or missing_model]
        ((_, summary),) = iter_pieces_with_summary(repository, [piece_id])
        return make_json_response(
            grade=summary.get_grade_name(setup, record.grade),
            reasons=[summary.rename_message(setup, reason) for reason in reasons],
        )
