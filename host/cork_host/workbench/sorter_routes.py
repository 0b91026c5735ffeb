"""The Sorters screen's routes: the blind inter-rater test and its results."""

from dataclasses import dataclass
from typing import Any

import msgspec
from flask import Blueprint, Response, request

from cork_host.product import rater_agreement
from cork_host.product.editing import concurrent_change_error
from cork_host.product.ranking import Ranking
from cork_host.product.rater_agreement import (
    Agreement,
    GradesByPiece,
    SorterComparison,
    SorterTest,
    compare_with_sorters,
    compute_agreement,
    get_current_sorter_grades,
    read_sorter_test,
)
from cork_host.workbench.context import (
    NameRequest,
    describe_image,
    get_ranking,
    get_ranking_with_timeout,
    get_requested_product,
    parse_body,
)
from cork_shared.core.predictor import MIN_GRADES
from cork_shared.web.app import make_json_response

routes = Blueprint("sorters", __name__)


@dataclass(frozen=True)
class SorterResults:
    # The names of the sorters who have finished.
    sorters: list[str]
    # A row and a column for each sorter. The diagonal compares a sorter's repeated answers.
    between: list[list[Agreement | None]]
    # Each sorter's agreement with the model, or None while that is missing or outdated.
    with_model: list[Agreement | None]
    comparison: SorterComparison | None


def _compute_sorter_results(ranking: Ranking, test: SorterTest) -> SorterResults:
    """Return the agreements. They use the sorters' answers, never the dataset's labels."""
    grades_by_sorter = get_current_sorter_grades(test, ranking.contents)
    predictions = _predict_test_grades(ranking, test)
    return SorterResults(
        list(grades_by_sorter),
        [
            [
                compute_agreement(row.first, row.repeated if column is row else column.first)
                for column in grades_by_sorter.values()
            ]
            for row in grades_by_sorter.values()
        ],
        [compute_agreement(sorter.first, predictions) for sorter in grades_by_sorter.values()],
        compare_with_sorters(predictions, [sorter.first for sorter in grades_by_sorter.values()]),
    )


def _predict_test_grades(ranking: Ranking, test: SorterTest) -> GradesByPiece:
    """Return each test piece's grade from a model that was not trained on it."""
    saved = ranking.saved_model
    if not (saved and saved.summary and ranking.model_state == "current"):
        return {}
    grades = {}
    for piece in filter(ranking.scores.__contains__, test.pieces):
        if predicted := saved.summary.guesses.get(piece):
            grades[piece] = saved.model.grades.index(predicted)
        else:
            grades[piece] = saved.model.predictor.predict(
                ranking.get_head_features(ranking.require_measured_cork(piece)[1])
            ).grade
    return grades


class AnswerRequest(msgspec.Struct):
    test: str
    sorter: str
    showing: int
    # None for a piece that was removed since the test began.
    grade: str | None


@routes.get("/sorters")
def get_sorter_test() -> Response:
    ranking = get_ranking_with_timeout()
    test = read_sorter_test(ranking.product)
    return make_json_response(
        has_grades=len(ranking.contents.grades) >= MIN_GRADES,
        model=ranking.model_state,
        test=test and _describe_sorter_test(ranking, test),
    )


@routes.get("/sorters/turn")
def get_next_piece() -> Response:
    """Return a sorter's sequence of pieces, without their labels or others' answers."""
    ranking, sorter = get_ranking(), request.args["sorter"]
    test = read_sorter_test(ranking.product)
    if not test or sorter not in test.answers:
        raise concurrent_change_error()
    return make_json_response(
        test=test.id,
        grades=test.grades,
        answered=len(test.answers[sorter]),
        showings=[
            describe_image(ranking.corks[piece]) if piece in ranking.scores else None
            for piece in test.get_presentation_order(sorter)
        ],
    )


@routes.post("/sorters/start")
def post_sorter_test() -> Response:
    rater_agreement.start_sorter_test(get_requested_product(), get_ranking().scores)
    return make_json_response()


@routes.post("/sorters/add")
def post_sorter() -> Response:
    return make_json_response(
        name=rater_agreement.add_sorter(get_requested_product(), parse_body(NameRequest).name)
    )


@routes.post("/sorters/answer")
def post_answer() -> Response:
    answer = parse_body(AnswerRequest)
    rater_agreement.record_answer(
        get_requested_product(), answer.test, answer.sorter, answer.showing, answer.grade
    )
    return make_json_response()


@routes.post("/sorters/file")
def post_sorter_labels() -> Response:
    return make_json_response(result=rater_agreement.apply_sorter_labels(get_requested_product()))


def _describe_sorter_test(ranking: Ranking, test: SorterTest) -> dict[str, Any]:
    results = _compute_sorter_results(ranking, test)
    return {
        "showings": len(test.pieces) + len(test.repeated),
        "answered": [(sorter, len(answers)) for sorter, answers in test.answers.items()],
        "unfiled": len(rater_agreement.compute_consensus_labels(test, ranking.contents)),
        "results": results,
        "outcome": results.comparison and results.comparison.outcome,
    }
