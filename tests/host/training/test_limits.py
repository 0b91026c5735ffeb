"""Outlier limits and abstention, from frames of synthetic cork to the grade result."""

from dataclasses import replace
from functools import partial

import numpy as np
import pytest

from cork_host.dataset.feature_table import FeatureTable
from cork_host.synthetic import Camera, make_piece
from cork_host.training.fit import TrainingConfig
from cork_host.training.limits import fit_outlier_limits
from cork_host.training.train import fit_model
from cork_shared import vision
from cork_shared.camera_normalization.domain_shift import NOT_CORK
from cork_shared.core.fixed_point import ONE
from cork_shared.feature_registry import ROBUST
from cork_shared.pipeline import Grader, measure_piece
from cork_shared.vision.features.print_detection import PRINTED_HEAD
from tests.support.drawn_heads import CORK, ROBUST_CONFIG
from tools import drawn

GRADES, PER_GRADE = 4, 15
render_piece = partial(make_piece, grades=GRADES, size=(320, 300), camera=Camera(fill=0.8))


@pytest.fixture(scope="module")
def table():
    labels = np.arange(GRADES).repeat(PER_GRADE)
    pieces = [
        measure_piece(render_piece(grade, index), ROBUST_CONFIG)
        for index, grade in enumerate(labels.tolist())
    ]
    values = [
        [[head.values[feature.name] for feature in ROBUST.features] for head in heads]
        for heads in pieces
    ]
    return FeatureTable.create(ROBUST, "ABCD", labels, np.array(values, np.int64))


@pytest.fixture(scope="module")
def grader(table):
    return Grader(fit_model(table, ROBUST_CONFIG, TrainingConfig(), b"").model)


def grade_with_drawing(grader, draw):
    for seed in range(100, 105):
        first, second = render_piece(0, seed)
        (head,) = vision.find_heads(second)
        yield grader.grade([first, draw(second, head, np.random.default_rng(seed))]).piece


def test_grader_on_new_cork_is_accurate_and_seldom_abstains(grader):
    results = [grader.grade(render_piece(seed % GRADES, seed)).piece for seed in range(200, 260)]
    grade_errors = [
        abs(result.grade_index - index % GRADES) for index, result in enumerate(results)
    ]
    assert sum(result.status != "graded" for result in results) <= 3
    assert max(grade_errors) <= 1
    assert np.mean(grade_errors) < 0.25


def test_grader_abstains_on_cork_poorer_than_training_set(table):
    best_two = replace(table.select(table.labels < 2), grades=("A", "B"))
    grader = Grader(fit_model(best_two, ROBUST_CONFIG, TrainingConfig(), b"").model)
    poorest = [grader.grade(render_piece(GRADES - 1, seed)).piece for seed in range(300, 310)]
    assert {result.status for result in poorest} == {"unsure"}
    assert sum("darkness" in str(result.reason) for result in poorest) >= 8


@pytest.mark.parametrize(
    "draw",
    [
        drawn.draw_hole,
        partial(drawn.draw_hole, color=drawn.BLACK),
        drawn.draw_crack,
        partial(drawn.draw_crack, width=0.18),
    ],
)
def test_grader_never_gives_best_grade_to_dangerous_defect(grader, draw):
    for result in grade_with_drawing(grader, draw):
        assert result.status == "unsure" or result.grade_index > 0


@pytest.mark.parametrize(
    ("draw", "feature"),
    [
        (drawn.draw_scribble, "black_strokes"),
        (partial(drawn.draw_scribble, color=(30, 40, 150)), "coloured_ink"),
        (partial(drawn.draw_cap, color=CORK), "blankness"),
        (partial(drawn.draw_coin, color=CORK), "blankness"),
        (partial(drawn.draw_coin, color=(190, 155, 70)), "blueness"),
        (partial(drawn.draw_coin, color=(170, 170, 175)), "redness"),
    ],
)
def test_grader_abstains_on_foreign_object_and_names_feature(grader, draw, feature):
    results = list(grade_with_drawing(grader, draw))
    assert {result.status for result in results} == {"unsure"}
    predictor = grader.model.predictor
    outliers = [predictor.predict([h.values for h in result.heads]).reason for result in results]
    assert feature in {outlier.values["feature"] for outlier in outliers if outlier}
    for result, outlier in zip(results, outliers, strict=True):
        # A check that knows the cause takes precedence over the outlier limit.
        assert result.reason in (outlier, NOT_CORK, PRINTED_HEAD)


def replace_first_value(table, name, value):
    values = table.values.copy()
    values[0, 0, table.names.index(name)] = value * ONE
    return replace(table, values=values)


def test_fit_outlier_limits_ignores_single_outlier(table):
    doubled_table = table.select(np.tile(np.arange(len(table)), 2))
    assert dict(
        fit_outlier_limits(replace_first_value(doubled_table, "largest_pore", 9)).defect_limits
    )["largest_pore"][0] < (3 * ONE)
    assert dict(
        fit_outlier_limits(replace_first_value(doubled_table, "blankness", 90)).feature_ranges
    )["blankness"][1] < (50 * ONE)


def test_defect_limits_increase_and_cover_training_values(table):
    for name, limits in fit_outlier_limits(table).defect_limits:
        assert limits == sorted(limits)
        is_within_limit = table.get_column(name).max(axis=1) < np.array(limits)[table.labels]
        assert is_within_limit[table.labels > 0].all()


@pytest.mark.parametrize(("pore_size_mm", "limit"), [(1.5, 2.05), (2.5, 2.75), (3.5, 4.05)])
def test_best_grade_pore_limit_follows_training_values(table, pore_size_mm, limit):
    values = table.values.copy()
    values[:, :, table.names.index("largest_pore")] = pore_size_mm * ONE
    limits = dict(fit_outlier_limits(replace(table, values=values)).defect_limits)["largest_pore"]
    assert limits[0] / ONE == pytest.approx(limit, abs=0.01)
