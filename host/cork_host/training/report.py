"""The page that `cork train` writes beside its model."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from cork_host.dataset.feature_table import MIN_GRADE_SIZE, FeatureTable
from cork_host.dataset.samples import Sample
from cork_host.reports.render import frame_to_uri, render_page
from cork_host.training.cross_validation import compute_pooled_metrics
from cork_host.training.explain import describe_feature_importance, rank_inputs
from cork_host.training.metrics import Metrics
from cork_host.training.train import (
    SUFFICIENT_GRADE_SIZE,
    TrainingResult,
    describe_small_grades,
    find_label_errors,
    find_rule_conflicts,
)
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import InputColumn, InputVectorizer
from cork_shared.feature_registry import Feature
from cork_shared.i18n import Language, load_language
from cork_shared.i18n.feature_labels import FEATURE_LABELS, UNIT_LABELS
from cork_shared.util.files import write_atomically

MAX_THUMBNAILS, MAX_LISTED_PIECES = 12, 200
_THUMBNAIL_PX = 176
_SUBSAMPLING_FACTORS = (4, 2, 1)
# Each point of the learning curve averages splits up to this many predictions, to reduce variance.
_MAX_CURVE_PREDICTIONS = 600
_MIN_ERROR_DECREASE = 0.02


@dataclass(frozen=True)
class _FeatureDistribution:
    feature: Feature
    combine: str
    # For each grade: the 10th, 25th, 50th, 75th and 90th percentile.
    percentiles: list[list[float]]
    low: float
    high: float


def write_training_report(
    path: Path, trained: TrainingResult, samples: Sequence[Sample], notes: Sequence[str]
) -> None:
    """Write the English report on `trained` to `path`."""
    write_atomically(path, render_training_report(trained, samples, notes, load_language("en")))


def render_training_report(
    trained: TrainingResult, samples: Sequence[Sample], notes: Sequence[str], language: Language
) -> bytes:
    """Return the HTML report on `trained`.

    `samples` are the training pieces, in the order of their features. `notes` are shown as
    warnings, and must be in `language` already.
    """
    examples, model = trained.predictions.table, trained.model
    label_errors = find_label_errors(trained)
    curve = _compute_learning_curve(trained)
    return render_page(
        "training.html",
        language,
        feature_labels=FEATURE_LABELS,
        unit_labels=UNIT_LABELS,
        trained=trained,
        model=model,
        score=trained.predictions.compute_metrics(),
        before_rules=trained.predictions.compute_metrics_before_rules(),
        unscored=int((~examples.is_scored).sum()),
        notes=notes,
        rests_on=describe_feature_importance(model),
        rules=find_rule_conflicts(trained),
        names=[sample.sorted_piece.piece.id for sample in samples],
        misfiled=label_errors,
        pictures=[
            frame_to_uri(
                np.hstack(
                    samples[label_error.piece_index].render_heads(
                        model.feature_config, _THUMBNAIL_PX
                    )
                )
            )
            for label_error in label_errors[:MAX_THUMBNAILS]
        ],
        most_listed=MAX_LISTED_PIECES,
        thin_grades=describe_small_grades(examples),
        curve=curve,
        still_falling=bool(curve)
        and curve[-2][1].error - curve[-1][1].error >= _MIN_ERROR_DECREASE,
        enough_in_a_grade=SUFFICIENT_GRADE_SIZE,
        spreads=[_compute_distribution(examples, column) for column in _select_inputs(trained)],
    )


def _compute_learning_curve(trained: TrainingResult) -> list[tuple[int, Metrics]]:
    """Return (piece count, score) pairs, or none if half of the pieces are too few to train on."""
    examples, config = trained.predictions.table, replace(trained.config, rules=())
    min_piece_count = MIN_GRADE_SIZE * len(examples.grades)
    factors = [
        factor for factor in _SUBSAMPLING_FACTORS if len(examples) // factor >= min_piece_count
    ]
    if len(factors) < 2 or not trained.assessment.is_error_known:
        return []
    is_fast = config.method not in ("neural", "kmeans")
    split_count = int(np.clip(_MAX_CURVE_PREDICTIONS // len(examples), 1, 3)) if is_fast else 1
    return [
        (len(examples) // factor, compute_pooled_metrics(examples, config, split_count, factor))
        for factor in factors
    ]


def _select_inputs(trained: TrainingResult) -> list[InputColumn]:
    """Return the model's inputs by descending importance, then the features that rules use."""
    inputs = [(column.feature, column.aggregation) for column, _ in rank_inputs(trained.model)]
    inputs += [(rule.feature, "worst") for rule in trained.config.rules]
    return [InputColumn(feature, False, combine) for feature, combine in dict.fromkeys(inputs)]


def _compute_distribution(examples: FeatureTable, column: InputColumn) -> _FeatureDistribution:
    values = examples.vectorize(InputVectorizer([column], {}))[:, 0] / ONE
    percentiles = np.array(
        [
            np.percentile(values[examples.labels == grade], (10, 25, 50, 75, 90))
            for grade in range(len(examples.grades))
        ]
    )
    low, high = float(percentiles.min()), float(percentiles.max())
    feature = examples.feature_set.get_feature(column.feature)
    return _FeatureDistribution(
        feature, column.aggregation, percentiles.tolist(), low, high if high > low else low + 1
    )
