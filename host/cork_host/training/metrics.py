"""Metrics of a confusion matrix, and the assessment of a model against the majority baseline."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import ceil, sqrt
from typing import Any, Literal

import numpy as np

from cork_host.dataset.feature_table import MIN_GRADE_SIZE, Integers
from cork_host.util.intervals import compute_binomial_interval
from cork_shared.core.message import Message


@dataclass(frozen=True)
class Metrics:
    # A row is a true grade, and a column is a predicted grade.
    confusion: Integers

    @staticmethod
    def from_labels(labels: Integers, predicted: Integers, grade_count: int) -> "Metrics":
        counts = np.bincount(labels * grade_count + predicted, minlength=grade_count**2)
        return Metrics(counts.reshape(grade_count, grade_count).astype(np.int64))

    @staticmethod
    def from_confusion(confusion: Sequence[Sequence[int]]) -> "Metrics":
        return Metrics(np.array(confusion, np.int64))

    @property
    def piece_count(self) -> int:
        return int(self.confusion.sum())

    @property
    def error(self) -> float:
        return self._compute_fraction_off_by(1)

    @property
    def off_by_two(self) -> float:
        return self._compute_fraction_off_by(2)

    @property
    def margin(self) -> float:
        """The longer side of the 95% Clopper-Pearson interval of `error`."""
        error_count = self.piece_count - int(self.confusion.trace())
        low, high = compute_binomial_interval(error_count, self.piece_count)
        return max(self.error - low, high - self.error)

    @property
    def margin_points(self) -> int:
        """`margin` in percentage points, rounded up so that it never reads as 0."""
        return ceil(100 * self.margin)

    @property
    def kappa(self) -> float | None:
        """Cohen's kappa with quadratic weights, or None if only one grade occurs."""
        expected_confusion = np.outer(
            self.confusion.sum(axis=1), self.confusion.sum(axis=0) / max(1, self.piece_count)
        )
        expected = float((self._grade_distances**2 * expected_confusion).sum())
        return (
            1 - float((self._grade_distances**2 * self.confusion).sum()) / expected
            if expected
            else None
        )

    @property
    def baseline_error(self) -> float:
        """The error of the majority-class baseline."""
        return 1 - float(self.confusion.sum(axis=1).max()) / max(1, self.piece_count)

    @property
    def baseline_off_by_two(self) -> float:
        """The lowest `off_by_two` that a constant prediction achieves."""
        return float((self.confusion.sum(axis=1) @ (self._grade_distances >= 2)).min()) / max(
            1, self.piece_count
        )

    @property
    def _grade_distances(self) -> Integers:
        rows, columns = np.indices(self.confusion.shape, np.int64)
        distances: Integers = np.abs(rows - columns)
        return distances

    def _compute_fraction_off_by(self, min_distance: int) -> float:
        return float(self.confusion[self._grade_distances >= min_distance].sum()) / max(
            1, self.piece_count
        )

    def to_json(self, is_error_known: bool = True) -> dict[str, Any]:
        """Return the `--json` fields. The rates are None unless `is_error_known`."""
        rates = {"error": self.error, "off_by_two": self.off_by_two, "kappa": self.kappa}
        counts = {"pieces": self.piece_count, "confusion": self.confusion.tolist()}
        return (rates if is_error_known else dict.fromkeys(rates)) | counts


AssessmentLevel = Literal["unknown", "guessing", "weak", "good"]

# By chance, kappa is 0 with a standard error of 1 / sqrt(pieces). This z is one-sided p = 0.01.
_SIGNIFICANCE_Z = 2.3
# Below this kappa a model is of no practical use, however significant it is.
_MIN_KAPPA = 0.2
# With this much agreement a model is never rejected. Its pieces may be too few for significance,
# or one grade so common that the baseline's error is low too.
_PROMISING_KAPPA = 0.5
# A good model's error relative to the baseline's, and its fraction off by two grades or more.
_MAX_GOOD_ERROR_RATIO, _MAX_GOOD_OFF_BY_TWO = 0.55, 0.07


@dataclass(frozen=True)
class ModelAssessment:
    level: AssessmentLevel
    message: Message

    @property
    def at_baseline(self) -> bool:
        return self.level == "guessing"

    @property
    def is_error_known(self) -> bool:
        return self.level != "unknown"


def assess_model(metrics: Metrics, metrics_before_rules: Metrics | None = None) -> ModelAssessment:
    """Return the level of `metrics_before_rules`, with a message that quotes `metrics`.

    The level ignores the user's rules, which a model need not learn.
    """
    before_rules = metrics_before_rules or metrics
    level = _select_level(before_rules)
    if level == "unknown" or round(100 * metrics.error) == round(100 * before_rules.error):
        return ModelAssessment(level, _describe_level(level, metrics))
    return ModelAssessment(level, _describe_with_rules(level, metrics, before_rules))


def _select_level(metrics: Metrics) -> AssessmentLevel:
    grade_counts = metrics.confusion.sum(axis=1)
    if (
        metrics.piece_count < MIN_GRADE_SIZE * len(grade_counts)
        or np.count_nonzero(grade_counts) < 2
    ):
        return "unknown"
    kappa = metrics.kappa or 0
    if kappa < max(_MIN_KAPPA, _SIGNIFICANCE_Z / sqrt(metrics.piece_count)):
        return "unknown" if kappa >= _PROMISING_KAPPA else "guessing"
    if kappa < _PROMISING_KAPPA and metrics.error >= metrics.baseline_error:
        return "guessing"
    has_low_error = metrics.error <= _MAX_GOOD_ERROR_RATIO * metrics.baseline_error
    return "good" if has_low_error and metrics.off_by_two <= _MAX_GOOD_OFF_BY_TWO else "weak"


def _describe_level(level: AssessmentLevel, metrics: Metrics) -> Message:
    if level == "unknown":
        return Message(
            "The error is not yet known, since too few pieces were graded by eye. "
            "Grade more pieces of each grade without seeing the model's answer.",
            id="training.error_unknown",
        )
    error_percent, baseline_percent = (
        round(100 * metrics.error),
        round(100 * metrics.baseline_error),
    )
    if level == "guessing":
        return Message(
            "This model is no better than guessing: it gets {wrong}% wrong, and giving every piece "
            "the commonest grade gets {guessing}% wrong. Do not use it. Check that the grades are "
            "listed best first, hold the right pieces, and differ in what the heads show.",
            id="training.at_baseline",
            wrong=error_percent,
            guessing=baseline_percent,
        )
    if level == "weak":
        return Message(
            "This model has learned only part of your way of sorting: it gets {wrong}% wrong, "
            "where guessing gets {guessing}%. Look at the likely misfiled pieces, or merge grades "
            "that look alike. The training report says whether more samples would help.",
            id="training.partly_learned",
            wrong=error_percent,
            guessing=baseline_percent,
        )
    return Message(
        "This model has learned your way of sorting: it gets {wrong}% wrong, "
        "where guessing gets {guessing}%.",
        id="training.learned",
        wrong=error_percent,
        guessing=baseline_percent,
    )


def _describe_with_rules(
    level: AssessmentLevel, metrics: Metrics, before_rules: Metrics
) -> Message:
    percents = {
        "wrong": round(100 * metrics.error),
        "unruled": round(100 * before_rules.error),
        "guessing": round(100 * metrics.baseline_error),
    }
    if level == "guessing":
        return Message(
            "This model gets {wrong}% wrong with the rules. Without them it is no better than "
            "guessing: it gets {unruled}% wrong, where guessing gets {guessing}%. Do not use it. "
            "Check that the grades are listed best first, hold the right pieces, and differ in "
            "what the heads show.",
            id="training.at_baseline_with_rules",
            **percents,
        )
    if level == "weak":
        return Message(
            "This model has learned only part of your way of sorting: it gets {wrong}% wrong with "
            "the rules and {unruled}% without them, where guessing gets {guessing}%. Look at the "
            "likely misfiled pieces, or merge grades that look alike. The training report says "
            "whether more samples would help.",
            id="training.partly_learned_with_rules",
            **percents,
        )
    return Message(
        "This model has learned your way of sorting: it gets {wrong}% wrong with the rules and "
        "{unruled}% without them, where guessing gets {guessing}%.",
        id="training.learned_with_rules",
        **percents,
    )
