"""Labeled pieces as arrays of features, and the check of their grades' order."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import combinations
from math import copysign, log1p, sqrt
from statistics import NormalDist
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cork_shared.core.errors import CorkError
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import HAS_COLOR, InputVectorizer
from cork_shared.core.message import Message
from cork_shared.core.predictor import Predictor
from cork_shared.feature_registry import FeatureSet

Integers = NDArray[np.int64]
MIN_GRADE_SIZE = 3


@dataclass(frozen=True)
class FeatureTable:
    feature_set: FeatureSet
    grades: tuple[str, ...]
    labels: Integers
    # Fixed point, by piece, head and feature, in the order of `feature_set.features`.
    values: Integers
    # Pieces with the same number are one cork, so they stay in one fold.
    cork_ids: Integers
    # The pieces that count in the error. The others are taught too, but would skew it:
    # corrections are borderline by selection, and a line on our own score would read 0% wrong.
    is_scored: NDArray[np.bool_]

    @staticmethod
    def create(
        feature_set: FeatureSet, grades: Sequence[str], labels: Integers, values: Integers
    ) -> "FeatureTable":
        """Return a table in which every piece is a distinct cork and counts in the error."""
        corks = np.arange(len(labels), dtype=np.int64)
        return FeatureTable(feature_set, tuple(grades), labels, values, corks, corks >= 0)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def names(self) -> list[str]:
        return [feature.name for feature in self.feature_set.features]

    def get_column(self, name: str) -> Integers:
        """Return feature `name` in Q16, with shape (piece, head)."""
        return self.values[:, :, self.names.index(name)]

    def get_valid_values(self, name: str) -> Integers:
        """Return the flat Q16 values of feature `name`, on the heads where it can be measured."""
        values = self.get_column(name)
        if self.feature_set.get_feature(name).needs_color and self.has_color:
            values = values[self.get_column(HAS_COLOR) > 0]
        return values.ravel()

    @property
    def has_color(self) -> bool:
        return HAS_COLOR in self.names and bool(self.get_column(HAS_COLOR).any())

    def get_heads(self, piece: int) -> list[dict[str, int]]:
        names = self.names
        return [dict(zip(names, head, strict=True)) for head in self.values[piece].tolist()]

    def vectorize(self, inputs: InputVectorizer) -> Integers:
        """Return every piece's input vector at once.

        They are for fitting, and never give a grade.
        """
        names = self.names
        values = self.values[:, :, [names.index(column.feature) for column in inputs.columns]]
        for index, column in enumerate(inputs.columns):
            if column.feature in inputs.color_defaults:
                is_gray = self.get_column(HAS_COLOR) == 0
                values[is_gray, index] = inputs.color_defaults[column.feature]
            if column.use_sqrt:
                values[:, :, index] = np.sqrt(values[:, :, index].clip(0) * float(ONE))
        minimums, maximums = values.min(axis=1), values.max(axis=1)
        aggregations = np.array([column.aggregation for column in inputs.columns])
        vectors: Integers = np.select(
            [aggregations == "best", aggregations == "worst"],
            [minimums, maximums],
            (minimums + maximums) >> 1,
        )
        return vectors

    def predict(self, decider: Predictor) -> tuple[Integers, NDArray[np.bool_]]:
        """Return each piece's predicted grade index, and whether the prediction is confident."""
        decisions = [decider.predict(self.get_heads(piece)) for piece in range(len(self))]
        grades = np.array([decision.grade for decision in decisions], np.int64)
        return grades, np.array([decision.is_confident for decision in decisions], np.bool_)

    def select(self, mask: NDArray[np.bool_]) -> "FeatureTable":
        return replace(
            self,
            labels=self.labels[mask],
            values=self.values[mask],
            cork_ids=self.cork_ids[mask],
            is_scored=self.is_scored[mask],
        )

    def check_grade_sizes(self, location: object) -> None:
        for grade, name in enumerate(self.grades):
            in_grade = self.labels == grade
            count = len(set(self.cork_ids[in_grade].tolist()))
            if count < MIN_GRADE_SIZE:
                values: dict[str, Any] = {"path": str(location), "grade": name, "count": count}
                values["missing"] = MIN_GRADE_SIZE - count
                if duplicate_count := int(in_grade.sum()) - count:
                    raise CorkError(
                        Message(
                            "{path}: grade '{grade}' has too few pieces ({count}, leaving aside "
                            "{repeated} repeated); teach or add at least {missing} more",
                            repeated=duplicate_count,
                            **values,
                        )
                    )
                raise CorkError(
                    Message(
                        "{path}: grade '{grade}' has too few pieces ({count}); "
                        "teach or add at least {missing} more",
                        **values,
                    )
                )


# How often each of the two tests below may stop a dataset whose grades all look alike.
_FALSE_POSITIVE_RATE = 0.003


def detect_wrong_grade_order(examples: FeatureTable) -> list[str] | None:
    """Return the grades from cleanest to poorest if t tests reject their given order, else None."""
    counts = np.bincount(examples.labels, minlength=len(examples.grades))
    degrees_of_freedom = len(examples) - len(counts)
    # The tests need two grades, a mean for each, and a degree of freedom for the variance.
    if len(counts) < 2 or not counts.all() or degrees_of_freedom < 1:
        return None
    ranking_scores = [
        examples.feature_set.compute_ranking_score(examples.get_heads(n))
        for n in range(len(examples))
    ]
    # Poorer grades spread more widely, and a square root evens that out.
    scores = np.sqrt(np.clip(ranking_scores, 0, None))
    means = np.bincount(examples.labels, scores) / counts
    pooled_std = max(
        sqrt(np.square(scores - means[examples.labels]).sum() / degrees_of_freedom), 1e-9
    )

    def is_reversed(weights: NDArray[np.float64], alpha: float) -> bool:
        """A one-sided t test, of a contrast that is positive when the order is right."""
        t = float(weights @ means) / (pooled_std * sqrt((weights**2 / counts).sum()))
        return _convert_t_to_z(t, degrees_of_freedom) < NormalDist().inv_cdf(alpha)

    ranks = np.arange(len(counts))
    trend = counts * (ranks - np.average(ranks, weights=counts))
    identity = np.eye(len(counts))
    pairs = [identity[poorer] - identity[better] for better, poorer in combinations(ranks, 2)]
    if is_reversed(trend, _FALSE_POSITIVE_RATE) or any(
        is_reversed(pair, _FALSE_POSITIVE_RATE / len(pairs)) for pair in pairs
    ):
        return [examples.grades[grade] for grade in np.argsort(means, kind="stable")]
    return None


def _convert_t_to_z(t: float, degrees_of_freedom: int) -> float:
    """Wallace's approximation of Student's distribution, which spares loading SciPy."""
    size = (
        sqrt(degrees_of_freedom * log1p(t * t / degrees_of_freedom))
        * (8 * degrees_of_freedom + 1)
        / (8 * degrees_of_freedom + 3)
    )
    return copysign(size, t)
