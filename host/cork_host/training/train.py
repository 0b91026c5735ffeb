"""From a feature table to a complete model, with its metrics and diagnostics of the labels."""

import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.training.cross_validation import OutOfFoldPredictions, cross_validate
from cork_host.training.explain import describe_feature_importance
from cork_host.training.fit import TrainingConfig, fit_calibration, fit_predictor
from cork_host.training.metrics import Metrics, ModelAssessment, assess_model
from cork_host.training.numeric import Floats, compute_std, round_to_int
from cork_shared import vision
from cork_shared.core.classifiers import OrdinalClassifier
from cork_shared.core.errors import ModelError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig, InputColumn, InputVectorizer
from cork_shared.core.message import Message
from cork_shared.core.model import (
    InputStatistics,
    Model,
    ModelProfile,
    TrainingCamera,
    dump_model,
    load_model,
)
from cork_shared.core.predictor import ConfidenceCalibration, Predictor
from cork_shared.core.rules import Rule
from cork_shared.core.self_test import SelfTestVectors, compute_outputs
from cork_shared.i18n import load_language
from cork_shared.products import ProductDefinition
from cork_shared.testcard import draw_test_card
from cork_shared.trays.sizing import store_pitch

# The "usual range" that explanations quote holds 80% of a grade's pieces.
GRADE_PERCENTILES = (10, 50, 90)
# A typical piece then takes about 5 kB of the model.
_THUMBNAIL_HEIGHT_PX, _THUMBNAIL_QUALITY = 112, 70


def fit_profile(
    predictor: Predictor, table: FeatureTable, render_piece: Callable[[int], bytes] | None
) -> ModelProfile:
    """Return the model's profile. `render_piece` gives a JPEG for a row of `table`."""
    vectors = table.vectorize(predictor.inputs)
    importances = _compute_importances(predictor, vectors, table.labels)
    linear_columns = [
        InputColumn(column.feature, False, column.aggregation)
        for column in predictor.inputs.columns
    ]
    linear_vectors = table.vectorize(
        InputVectorizer(linear_columns, predictor.inputs.color_defaults)
    )
    indices_by_grade = [np.flatnonzero(table.labels == grade) for grade in range(len(table.grades))]
    percentiles = np.array(
        [
            np.percentile(linear_vectors[piece_indices], GRADE_PERCENTILES, 0)
            for piece_indices in indices_by_grade
        ]
    )
    input_statistics = map(
        InputStatistics,
        round_to_int(importances * ONE).tolist(),
        round_to_int(vectors.std(axis=0)).clip(1).tolist(),
        round_to_int(percentiles).transpose(2, 0, 1).tolist(),
    )
    weighted_vectors = vectors / compute_std(vectors) * importances
    typical_indices = (
        _find_typical_piece(predictor, table, weighted_vectors, piece_indices)
        for piece_indices in indices_by_grade
    )
    thumbnails = (
        [
            encode_thumbnail(render_piece(n), _THUMBNAIL_HEIGHT_PX, _THUMBNAIL_QUALITY)
            for n in typical_indices
        ]
        if render_piece
        else []
    )
    return ModelProfile(list(input_statistics), thumbnails)


def encode_thumbnail(encoded_image: bytes, height: int, quality: int) -> bytes:
    """Return the trusted `encoded_image` as a JPEG that is at most `height` pixels high."""
    output = io.BytesIO()
    with Image.open(io.BytesIO(encoded_image)) as image:
        image.thumbnail((image.width, height))
        image.save(output, "JPEG", quality=quality, optimize=True)
    return output.getvalue()


def _compute_importances(predictor: Predictor, vectors: Integers, labels: Integers) -> Floats:
    """Return standardized weights, or else covariances with the label, that sum to 1."""
    if isinstance(predictor.classifier, OrdinalClassifier):
        strengths = np.array(predictor.classifier.weights, float) * vectors.std(axis=0)
    else:
        strengths = (labels - labels.mean()) @ (vectors / compute_std(vectors))
    strengths = strengths.clip(0)
    importances: Floats = strengths / (strengths.sum() or 1)
    return importances


def _find_typical_piece(
    predictor: Predictor, table: FeatureTable, weighted_vectors: Floats, piece_indices: Integers
) -> int:
    """Return the piece nearest to its grade's median that is confidently graded right."""
    distances = np.abs(
        weighted_vectors[piece_indices] - np.median(weighted_vectors[piece_indices], axis=0)
    ).sum(axis=1)
    nearest: list[int] = piece_indices[distances.argsort(kind="stable")].tolist()
    for piece in nearest:
        prediction = predictor.predict(table.get_heads(piece))
        if prediction.is_confident and prediction.grade == table.labels[piece]:
            return piece
    return nearest[0]


TEST_VECTOR_COUNT = 16
# With fewer scored pieces, the confidence threshold is taken from all the pieces.
_MIN_PIECES_TO_RANK = 20
REVIEW_PERCENTS = (0, 5, 10, 20, 30, 50)


@dataclass(frozen=True)
class ReviewTradeoff:
    """The effect of sending the least confident `percent` of the pieces to manual review."""

    percent: float
    min_confidence: int
    abstain_fraction: float
    accepted_metrics: Metrics

    def to_json(self) -> dict[str, float | None]:
        error = self.accepted_metrics.error if self.accepted_metrics.piece_count else None
        return {"percent": self.percent, "held_back": self.abstain_fraction, "error": error}


@dataclass(frozen=True)
class TrainingResult:
    blob: bytes
    model: Model
    config: TrainingConfig
    predictions: OutOfFoldPredictions
    confidences: Integers
    reviews: tuple[ReviewTradeoff, ...]
    # The one of `reviews` that the model was trained with.
    review: ReviewTradeoff
    assessment: ModelAssessment

    def to_json(self) -> dict[str, Any]:
        return self.predictions.compute_metrics().to_json(self.assessment.is_error_known) | {
            "guessing": self.assessment.at_baseline,
            "verdict": str(self.assessment.message),
            "unsure": self.review.abstain_fraction,
            "rests_on": list(
                map(load_language("en").format_message, describe_feature_importance(self.model))
            ),
            "review": [review.to_json() for review in self.reviews],
        }


def fit_model(
    table: FeatureTable,
    feature_config: FeatureConfig,
    config: TrainingConfig,
    training_signatures: bytes,
    review_percent: float = 0,
    render_piece: Callable[[int], bytes] | None = None,
    camera: TrainingCamera | None = None,
    product: ProductDefinition | None = None,
    pitch_um: int | None = None,
) -> TrainingResult:
    """Return a cross-validated, calibrated and serialized model of `table`.

    `review_percent` sets the abstention threshold. `render_piece` returns a JPEG of a row of
    `table`; with it, the model stores a thumbnail of a typical piece of each grade.
    """
    predictions = cross_validate(table, config)
    assessment = assess_model(
        predictions.compute_metrics(), predictions.compute_metrics_before_rules()
    )
    calibration_mask = table.is_scored & predictions.is_confident
    calibration = fit_calibration(
        predictions.raw_confidences[calibration_mask], predictions.is_correct[calibration_mask]
    )
    confidences = np.array(
        list(map(calibration.calibrate, predictions.raw_confidences.tolist())), np.int64
    )
    percents = sorted({*REVIEW_PERCENTS, review_percent})
    reviews = {percent: _evaluate_review(predictions, confidences, percent) for percent in percents}

    predictor = fit_predictor(config, table)
    predictor.calibration = ConfidenceCalibration(
        calibration.curve, reviews[review_percent].min_confidence
    )
    model = Model(
        table.feature_set.source,
        feature_config,
        predictor,
        _make_self_test(predictor, table, feature_config),
        predictions.compute_metrics().confusion.tolist(),
        training_signatures,
        profile=fit_profile(predictor, table, render_piece),
        camera=camera,
        at_baseline=assessment.at_baseline,
    )
    if pitch_um:
        store_pitch(model, pitch_um)
    if product:
        model.product = product.id, product.name, [grade.id for grade in product.grades]
    blob = _dump_within_limit(model)
    return TrainingResult(
        blob,
        load_model(blob),
        config,
        predictions,
        confidences,
        tuple(reviews.values()),
        reviews[review_percent],
        assessment,
    )


def _dump_within_limit(model: Model) -> bytes:
    """Return the model's bytes, without thumbnails if the signatures leave no room for them."""
    try:
        return dump_model(model)
    except ModelError:
        model.profile.thumbnails = []
        return dump_model(model)


def _evaluate_review(
    predictions: OutOfFoldPredictions, confidences: Integers, percent: float
) -> ReviewTradeoff:
    scored = predictions.table.is_scored
    if scored.sum() < _MIN_PIECES_TO_RANK:
        scored = np.ones_like(scored)
    ranked = np.sort(confidences[scored])
    min_confidence = int(ranked[int(len(ranked) * percent / 100)]) if percent else 0
    is_accepted = predictions.is_confident & (confidences >= min_confidence)
    return ReviewTradeoff(
        percent,
        min_confidence,
        1 - float(is_accepted[scored].mean()),
        predictions.compute_metrics(is_accepted),
    )


def _make_self_test(
    predictor: Predictor, table: FeatureTable, feature_config: FeatureConfig
) -> SelfTestVectors:
    rows_by_grade = np.argsort(table.labels, kind="stable")
    selected_rows = rows_by_grade[np.linspace(0, len(table) - 1, TEST_VECTOR_COUNT).astype(int)]
    pieces = [
        (heads, compute_outputs(predictor, heads)) for heads in map(table.get_heads, selected_rows)
    ]
    if table.feature_set.source != "photo":
        return SelfTestVectors(pieces, None)
    test_card = draw_test_card()
    (circle,) = vision.find_heads(test_card)
    return SelfTestVectors(
        pieces, (list(circle), vision.measure_head(test_card, circle, feature_config).values)
    )


# An error of one grade suggests a wrong label only if the model is this confident.
_MIN_LABEL_ERROR_CONFIDENCE = 0.7
# A grade is small if it has fewer pieces than this, and under half of the others' median count.
SUFFICIENT_GRADE_SIZE = 20


@dataclass(frozen=True)
class LabelError:
    # The piece's row in the feature table, and two grade indices.
    piece_index: int
    label: int
    predicted: int


@dataclass(frozen=True)
class RuleConflict:
    rule: Rule
    # The rows of the pieces whose label is better than the rule allows.
    piece_indices: list[int]
    message: Message


def find_label_errors(result: TrainingResult) -> list[LabelError]:
    """Return the likely label errors, by falling grade error and then confidence.

    Predictions are taken before the user's rules, so a rule never makes a label suspect.
    """
    predictions = result.predictions
    labels = predictions.table.labels
    grade_errors = np.abs(predictions.grades_before_rules - labels) * predictions.table.is_scored
    is_suspect = (grade_errors > 1) | (
        (grade_errors > 0) & (result.confidences >= _MIN_LABEL_ERROR_CONFIDENCE * ONE)
    )
    ranked = np.lexsort((-result.confidences, -grade_errors))
    return [
        LabelError(index, int(labels[index]), int(predictions.grades_before_rules[index]))
        for index in ranked[is_suspect[ranked]].tolist()
    ]


def find_rule_conflicts(result: TrainingResult) -> list[RuleConflict]:
    """Return, for each of the user's rules, the pieces whose label it contradicts."""
    return [_find_rule_conflict(rule, result.predictions.table) for rule in result.config.rules]


def _find_rule_conflict(rule: Rule, table: FeatureTable) -> RuleConflict:
    is_over_limit = table.get_column(rule.feature).max(axis=1) > rule.limit
    piece_indices = np.flatnonzero(is_over_limit & (table.labels < rule.grade)).tolist()
    message = Message(
        "The rule '{feature} over {limit} {unit} is at best grade {grade}' "
        "overrules your own grade for {count} of {pieces} pieces.",
        id="training.rule_overrules",
        count=len(piece_indices),
        pieces=len(table),
        **rule.describe(list(table.grades)).values,
    )
    return RuleConflict(rule, piece_indices, message)


def describe_small_grades(table: FeatureTable) -> list[Message]:
    """Return a message for each grade that has far fewer pieces than the others."""
    counts = np.bincount(table.labels, minlength=len(table.grades))
    return [
        Message(
            "Grade {grade} has only {count} pieces, far fewer than the others; add samples of it.",
            id="training.small_grade",
            grade=name,
            count=int(counts[grade]),
        )
        for grade, name in enumerate(table.grades)
        if counts[grade] < min(SUFFICIENT_GRADE_SIZE, np.median(np.delete(counts, grade)) / 2)
    ]
