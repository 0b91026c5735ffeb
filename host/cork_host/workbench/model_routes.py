"""The Model screen's routes: training, its assessment, and the rules."""

from functools import partial
from typing import Any

import msgspec
from flask import Blueprint, Response

from cork_host.dataset import layout
from cork_host.product import grades as rules
from cork_host.product.ranking import Ranking
from cork_host.product.retraining import train_product, train_without_warnings
from cork_host.product.saved_model import SavedModel, TrainingSummary, require_current_model
from cork_host.training.report import render_training_report
from cork_host.training.rule_parser import DEFECT_PATTERNS
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workbench.context import (
    describe_tile,
    get_ranking_with_timeout,
    get_requested_product,
    get_workbench,
    parse_body,
    start_job,
)
from cork_shared.core.message import Message
from cork_shared.i18n.feature_labels import FEATURE_LABELS
from cork_shared.web.app import get_request_language, make_json_response

routes = Blueprint("model", __name__)

_MAX_LABEL_ERRORS = 24
_MAX_ADVICE_COUNT = 8
_REPORT_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'; sandbox"


class AddRuleRequest(msgspec.Struct):
    defect: str
    size: str
    grade: str


class CouncilRulesRequest(msgspec.Struct):
    below_a: str
    below_b: str


class PitchRequest(msgspec.Struct):
    pitch: str


class RemoveRuleRequest(msgspec.Struct):
    line: str


@routes.get("/model")
def get_model() -> Response:
    ranking = get_ranking_with_timeout()
    saved, grades = ranking.saved_model, ranking.contents.grades
    return make_json_response(
        grades=grades,
        state=ranking.model_state,
        training=_describe_training(ranking, saved, saved.summary)
        if saved and saved.summary
        else None,
        rules=[
            {"line": source.line, "words": source.rule and source.rule.describe(list(grades))}
            for source in rules.read_rules(ranking.contents)
        ],
        defects=[(defect, FEATURE_LABELS[defect]) for defect in DEFECT_PATTERNS],
        pitch=" ".join(layout.read_list(ranking.contents.directory, layout.PITCH_FILE)),
    )


@routes.post("/model/train")
def start_training() -> Response:
    rankings, product = get_workbench().rankings, get_requested_product()

    def run_job(progress: Progress) -> None:
        train_product(product, partial(rankings.get_current, progress=progress), progress)

    return start_job(Message("Training"), run_job)


@routes.get("/model/report")
def get_training_report() -> Response:
    """Return the current model's report. Training is deterministic, so it is repeated for this."""
    product, language = get_requested_product(), get_request_language()
    summary = require_current_model(product).summary
    training = train_without_warnings(product, NO_PROGRESS)
    notes = [language.format_message(advice) for advice in (summary.advice if summary else ())]
    page = render_training_report(training.trained, training.samples, notes, language)
    return Response(page, mimetype="text/html", headers={"Content-Security-Policy": _REPORT_POLICY})


@routes.post("/rules/add")
def add_rule() -> Response:
    rule = parse_body(AddRuleRequest)
    return make_json_response(
        result=rules.add_rule(get_requested_product(), rule.defect, rule.size, rule.grade)
    )


@routes.post("/rules/council")
def add_council_rules() -> Response:
    body = parse_body(CouncilRulesRequest)
    return make_json_response(
        result=rules.add_council_rules(get_requested_product(), body.below_a, body.below_b)
    )


@routes.post("/pitch")
def set_pitch() -> Response:
    return make_json_response(
        result=rules.set_pitch(get_requested_product(), parse_body(PitchRequest).pitch)
    )


@routes.post("/rules/remove")
def remove_rule() -> Response:
    return make_json_response(
        result=rules.remove_rule(get_requested_product(), parse_body(RemoveRuleRequest).line)
    )


def _describe_training(
    ranking: Ranking, saved: SavedModel, summary: TrainingSummary
) -> dict[str, Any]:
    tiles = (
        (describe_tile(ranking, ranking.corks[name]), *grades)
        for name, grades in summary.misfiled.items()
        if name in ranking.scores
    )
    label_errors = [
        tile | {"looks_like": predicted}
        for tile, label, predicted in tiles
        if tile["grade"] == label and predicted in ranking.contents.grades
    ]
    return vars(summary) | {
        "grades": saved.model.grades,
        "references": len(saved.model.references),
        "confusion": saved.model.confusion,
        "advice": summary.advice[:_MAX_ADVICE_COUNT],
        "guesses": None,
        "typical": [
            describe_tile(ranking, ranking.corks[cork_id])
            for cork_id in ranking.list_typical_piece_ids()
        ],
        "misfiled": label_errors[:_MAX_LABEL_ERRORS],
        "misfiled_count": len(label_errors),
    }
