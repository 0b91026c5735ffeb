import numpy as np
import pytest
from scipy import stats

from cork_host.dataset.feature_table import FeatureTable, _convert_t_to_z, detect_wrong_grade_order
from cork_shared.core.fixed_point import ONE
from cork_shared.feature_registry import FEATURE_SETS

PUBLISHED = FEATURE_SETS["published"]


def examples(rng, defects_by_grade, per_grade, spread=0.4):
    labels = np.repeat(np.arange(len(defects_by_grade)), per_grade)
    areas = np.array(list(defects_by_grade.values()))[labels] + rng.normal(0, spread, len(labels))
    values = np.tile((areas * ONE).astype(np.int64)[:, None, None], (1, 2, len(PUBLISHED.features)))
    return FeatureTable.create(PUBLISHED, list(defects_by_grade), labels, values)


@pytest.mark.parametrize(
    ("guessed", "per_grade", "by_looks"),
    [
        ({"1 star": 9, "2 stars": 7, "3 stars": 5}, 3, ["3 stars", "2 stars", "1 star"]),
        ({"E": 6, "F": 5, "S": 7}, 15, ["F", "E", "S"]),
    ],
)
def test_an_order_that_the_pieces_contradict_is_caught(guessed, per_grade, by_looks):
    assert (
        detect_wrong_grade_order(examples(np.random.default_rng(0), guessed, per_grade)) == by_looks
    )


@pytest.mark.parametrize(("step", "per_grade", "most"), [(0.3, 3, 0), (0, 3, 5), (0, 20, 5)])
def test_luck_seldom_stops_a_right_order_or_grades_that_look_alike(step, per_grade, most):
    rng, grades = np.random.default_rng(1), {str(n): 5 + step * n for n in range(7)}
    stops = sum(
        bool(detect_wrong_grade_order(examples(rng, grades, per_grade))) for _ in range(200)
    )
    assert stops <= most


@pytest.mark.parametrize(("t", "freedom"), [(-3, 4), (-8, 4), (-4, 14), (2, 273)])
def test_students_distribution_agrees_with_scipy(t, freedom):
    assert _convert_t_to_z(t, freedom) == pytest.approx(
        stats.norm.ppf(stats.t.cdf(t, freedom)), 0.02
    )


@pytest.mark.parametrize("labels", [[0, 0, 0], [0, 1], [0, 0, 2, 2], []])
def test_order_by_looks_abstains_without_enough_grades_or_pieces(labels):
    values = np.zeros((len(labels), 2, len(PUBLISHED.features)), np.int64)
    grades = "ABC"[: max(labels, default=-1) + 1]
    assert (
        detect_wrong_grade_order(
            FeatureTable.create(PUBLISHED, grades, np.array(labels, int), values)
        )
        is None
    )
