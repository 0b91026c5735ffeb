"""The outlier limits and the learned rules, fitted to the training distribution."""

from collections.abc import Callable

import numpy as np

from cork_host.dataset.feature_table import FeatureTable
from cork_host.training.numeric import Floats
from cork_shared.core.fixed_point import ONE
from cork_shared.core.rules import OutlierLimits, Rule
from cork_shared.feature_registry import Feature

# A fence lies this many times as far from the median as the 10th or the 90th percentile does.
_FENCE_FACTOR = 3
# A defect does most harm in the best grade, where a few lenient labels must not raise its limit.
# So the largest are trimmed: a tenth of the grade, but at most this fraction of all the pieces.
_MAX_TRIMMED_FRACTION = 0.015
# Defects this near to the ceiling show that the workshop accepts them.
_NEAR_CEILING_FRACTION = 0.95
# Other grades allow every training value, except rare outliers in a very large dataset.
_MAX_QUANTILE = 0.998
# Extra margins for the poorest grade. The number grows with the square of the grade index.
_POOREST_GRADE_MARGINS = 3
# A grade with this many pieces gets one more margin, for the defects that its sample lacks.
_SMALL_SAMPLE_SIZE = 14
_MAX_SMALL_SAMPLE_MARGINS = 5

_LimitFitter = Callable[[FeatureTable, Feature], list[int]]


def fit_outlier_limits(table: FeatureTable) -> OutlierLimits:
    """Return the feature ranges and the per-grade defect limits of the pieces in `table`."""
    features = table.feature_set

    def fit_each(names: tuple[str, ...], fit: _LimitFitter) -> list[tuple[str, list[int]]]:
        return [(name, fit(table, features.get_feature(name))) for name in names]

    return OutlierLimits(
        fit_each(features.novelty_features, _fit_two_sided_range)
        + fit_each(features.severity_features, _fit_upper_range),
        fit_each(features.defect_features, _fit_defect_limits),
    )


def fit_learned_rules(table: FeatureTable, is_predicted_best: Callable[[int], bool]) -> list[Rule]:
    """Return rules that demote a piece to the second grade, where the labels support them.

    Without such a rule the model would abstain, and a person would usually just demote the piece.
    `is_predicted_best` tells whether the classifier gives a row of `table` the best grade.
    """
    rules = []
    for feature in map(table.feature_set.get_feature, table.feature_set.cosmetic_features):
        sizes, labels = table.get_column(feature.name).max(axis=1), table.labels
        limit = int(_fit_best_grade_limit(sizes[labels == 0] / ONE, len(labels), feature) * ONE)
        over_limit = np.flatnonzero((sizes > limit) & (labels <= 1))
        demoted_labels = labels[
            [index for index in over_limit.tolist() if is_predicted_best(index)]
        ]
        wrong_count, correct_count = np.sum(demoted_labels == 0), np.sum(demoted_labels == 1)
        if labels[over_limit].any() and wrong_count <= max(correct_count, 1):
            rules.append(Rule(feature.name, feature.unit, limit, 1))
    return rules


def _fit_two_sided_range(table: FeatureTable, feature: Feature) -> list[int]:
    """Return fences from quantiles, so that one coin among the samples does not widen them."""
    values = table.get_valid_values(feature.name)
    lowest, low, median, high, highest = np.quantile(values, [0.01, 0.1, 0.5, 0.9, 0.99])
    power = 2 if feature.is_sqrt_scaled else 1
    low, median, high = np.array([low, median, high]) ** (1 / power)
    fence_factor = _FENCE_FACTOR * (1 + _SMALL_SAMPLE_SIZE / len(table))
    lower_fence, upper_fence = (
        max(median - fence_factor * (median - low), 0),
        median + fence_factor * (high - median),
    )
    margin = feature.margin * ONE
    return [
        int(min(lower_fence**power, lowest - margin)),
        int(max(upper_fence**power, highest + margin)),
    ]


def _fit_upper_range(table: FeatureTable, feature: Feature) -> list[int]:
    poorest = np.quantile(table.get_valid_values(feature.name), _MAX_QUANTILE, method="higher")
    return [0, int(poorest + feature.margin * ONE * (1 + _SMALL_SAMPLE_SIZE / len(table)))]


def _fit_defect_limits(table: FeatureTable, feature: Feature) -> list[int]:
    sizes, labels = table.get_column(feature.name).max(axis=1) / ONE, table.labels
    poorest_grade = len(table.grades) - 1
    limits = [_fit_best_grade_limit(sizes[labels == 0], len(labels), feature)]
    for grade in range(1, poorest_grade + 1):
        # What a better grade may have, a poorer one may have too.
        largest = np.quantile(np.append(sizes[labels <= grade], 0), _MAX_QUANTILE, method="higher")
        grade_margins = _POOREST_GRADE_MARGINS * (grade / poorest_grade) ** 2
        small_sample_margins = (_SMALL_SAMPLE_SIZE / max(int(np.sum(labels == grade)), 1)) ** 2
        margin_count = 1 + grade_margins + min(small_sample_margins, _MAX_SMALL_SAMPLE_MARGINS)
        limits.append(max(float(largest) + margin_count * feature.margin, limits[-1]))
    return [int(limit * ONE) for limit in limits]


def _fit_best_grade_limit(sizes: Floats, piece_count: int, feature: Feature) -> float:
    trimmed_count = min(len(sizes) // 10, int(_MAX_TRIMMED_FRACTION * piece_count))
    descending_sizes = np.sort(np.append(sizes, [0, 0]))[::-1]
    limit = float(descending_sizes[trimmed_count]) + feature.best_grade_margin
    # One lenient label does not show what the workshop accepts.
    is_ceiling_accepted = (
        descending_sizes[max(trimmed_count, 1)]
        >= _NEAR_CEILING_FRACTION * feature.best_grade_ceiling
    )
    return min(limit, feature.best_grade_max if is_ceiling_accepted else feature.best_grade_ceiling)
