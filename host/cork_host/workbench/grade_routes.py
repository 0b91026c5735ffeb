"""The Grades screen's routes: the ranking, its thresholds, and edits of the grades."""

from collections.abc import Iterable
from typing import Any

import msgspec
from flask import Blueprint, Response, request

from cork_host.product import grades, labeling
from cork_host.product.editing import DatasetContents, DatasetPiece, concurrent_change_error
from cork_host.product.references import list_reference_numbers
from cork_host.util.grade_order import infer_grade_order
from cork_host.workbench.context import (
    NameRequest,
    SelectionRequest,
    describe_tile,
    get_ranking,
    get_ranking_with_timeout,
    get_requested_product,
    parse_body,
)
from cork_host.workbench.jobs import describe_error
from cork_shared.core.predictor import MAX_GRADES, MIN_GRADES
from cork_shared.web.app import make_json_response

routes = Blueprint("grades", __name__)

# The number of pieces that are shown on each side of a moving threshold.
_NEIGHBOR_COUNT = 12
_MAX_WARNINGS = 5


class NamesRequest(msgspec.Struct):
    names: list[str]


class OrderRequest(NamesRequest):
    previous: list[str] | None = None


class RenameRequest(NameRequest):
    grade: str


class MergeRequest(msgspec.Struct):
    grade: str
    into: str


class ThresholdRequest(SelectionRequest):
    source: str
    target: str


@routes.get("/grades")
def get_grades() -> Response:
    ranking = get_ranking_with_timeout()
    tiles_by_grade: dict[str | None, list[dict[str, Any]]] = {None: []}
    tiles_by_grade |= {grade: [] for grade in ranking.contents.grades}
    for cork_id in ranking.ranked_ids:
        tile = describe_tile(ranking, ranking.corks[cork_id])
        tiles_by_grade[tile["grade"]].append(tile)
    unranked = [cork for cork in ranking.corks.values() if cork.id not in ranking.scores]
    numbers = list_reference_numbers(ranking.contents)
    references = [
        describe_tile(ranking, cork) | {"number": numbers.get(cork.measured.piece.id)}
        for cork in unranked
        if not cork.piece
    ]
    return make_json_response(
        count=len(ranking.corks),
        grades=ranking.contents.grades,
        unsorted=tiles_by_grade.pop(None),
        graded=list(tiles_by_grade.values()),
        references=sorted(references, key=lambda tile: tile["number"] or 0),
        refused=[describe_tile(ranking, cork) for cork in unranked if cork.piece],
        repeated=ranking.likely_references,
        possible_references=ranking.list_reference_candidates(),
        order_by_looks=ranking.observed_grade_order,
        warnings=list(map(describe_error, ranking.list_warnings()[:_MAX_WARNINGS])),
        model=ranking.model_state,
    )


@routes.get("/lines")
def preview_threshold_move() -> Response:
    ranking = get_ranking()
    names, upper_index = (
        ranking.contents.grades,
        ranking.contents.get_grade_index(request.args["grade"]),
    )
    if upper_index + 1 == len(names):
        raise concurrent_change_error()
    step_count = request.args.get("steps", 0, type=int)
    move = labeling.plan_threshold_move(ranking.contents, ranking.scores, upper_index, step_count)

    def describe_tiles(pieces: Iterable[DatasetPiece]) -> list[dict[str, Any]]:
        return [describe_tile(ranking, ranking.corks[piece.id]) for piece in pieces]

    return make_json_response(
        source=names[move.source],
        target=names[move.target],
        pieces=describe_tiles(move.pieces),
        above=describe_tiles(move.above[-_NEIGHBOR_COUNT:]),
        below=describe_tiles(move.below[:_NEIGHBOR_COUNT]),
        lots=[lot.compute_proportions(move, names) for lot in ranking.recent_lots],
    )


@routes.post("/lines/move")
def post_threshold_move() -> Response:
    body = parse_body(ThresholdRequest)
    return make_json_response(
        result=labeling.move_threshold(get_requested_product(), body.ids, body.source, body.target)
    )


@routes.post("/lines/sort")
def post_threshold_labels() -> Response:
    return make_json_response(
        result=grades.label_unsorted_pieces(get_requested_product(), get_ranking().scores)
    )


@routes.post("/grades/suggest")
def suggest_grade_names() -> Response:
    """Return dropped directories' names, best first, if they could be the first grades."""
    names = parse_body(NamesRequest).names
    is_valid = (
        MIN_GRADES <= len(names) <= MAX_GRADES
        and not DatasetContents(get_requested_product()).grades
    )
    return make_json_response(
        names=(infer_grade_order(names) or sorted(names)) if is_valid else None
    )


@routes.post("/grades/name")
def post_initial_grades() -> Response:
    return make_json_response(
        result=grades.create_initial_grades(
            get_requested_product(), parse_body(NamesRequest).names, get_ranking().scores
        )
    )


@routes.post("/grades/add")
def post_grade() -> Response:
    return make_json_response(
        result=grades.add_grade(get_requested_product(), parse_body(NameRequest).name)
    )


@routes.post("/grades/rename")
def post_rename() -> Response:
    body = parse_body(RenameRequest)
    return make_json_response(
        result=grades.rename_grade(get_requested_product(), body.grade, body.name)
    )


@routes.post("/grades/split")
def post_split() -> Response:
    body = parse_body(RenameRequest)
    return make_json_response(
        result=grades.split_grade(
            get_requested_product(), body.grade, body.name, get_ranking().scores
        )
    )


@routes.post("/grades/merge")
def post_merge() -> Response:
    body = parse_body(MergeRequest)
    return make_json_response(
        result=grades.merge_grades(get_requested_product(), body.grade, body.into)
    )


@routes.post("/grades/order")
def post_order() -> Response:
    body = parse_body(OrderRequest)
    return make_json_response(
        result=grades.reorder_grades(get_requested_product(), body.names, body.previous)
    )
