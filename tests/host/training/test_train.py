"""The default method on synthetic features, labeled by criteria that it has to discover."""

from dataclasses import replace

import numpy as np
import pytest

from cork_host.dataset.feature_table import FeatureTable
from cork_host.training.cross_validation import cross_validate
from cork_host.training.explain import describe_feature_importance, explain_grade, list_measurements
from cork_host.training.fit import TrainingConfig, fit_predictor
from cork_host.training.rule_parser import DEFECT_PATTERNS
from cork_host.training.train import (
    describe_small_grades,
    find_label_errors,
    find_rule_conflicts,
    fit_model,
)
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.rules import Rule
from cork_shared.feature_registry import ROBUST
from cork_shared.i18n import load_language
from tests.support.feature_tables import label_by_feature, make_unlabeled_features

HEADS = make_unlabeled_features(200)
PORE_TABLE = label_by_feature(HEADS, "pore_width", np.max)


def train_with_rules(table, *rules, review=0):
    return fit_model(table, FeatureConfig("robust"), TrainingConfig(rules=rules), b"", review)


def format_in_english(messages):
    return list(map(load_language("en").format_message, messages))


@pytest.fixture(scope="module")
def pore_result():
    return train_with_rules(PORE_TABLE)


@pytest.mark.parametrize(
    ("feature", "aggregation", "expected_text"),
    [
        ("pore_width", np.max, "mostly the widest pore with its brown edge, on the worse head"),
        ("pore_count", np.mean, "mostly the pore count, on both heads"),
        ("porosity", np.min, "mostly the porosity, on the better head"),
        ("rim_porosity", np.max, "mostly the porosity near the rim, on the worse head"),
        ("relative_stain", np.mean, "mostly the stained area, on both heads"),
    ],
)
def test_feature_importance_names_labeling_criterion(feature, aggregation, expected_text):
    result = train_with_rules(label_by_feature(HEADS, feature, aggregation))
    assert result.predictions.compute_metrics().error < 0.1
    assert format_in_english(describe_feature_importance(result.model)) == [expected_text]
    assert result.assessment.level == "good"


def test_training_vectors_equal_prediction_vectors():
    table = replace(PORE_TABLE, values=HEADS.copy())
    table.get_column("has_colour")[::3, 0] = 0
    for method, aggregation in ("neural", "mean"), ("neural", "worst"), ("simple", "best"):
        inputs = fit_predictor(TrainingConfig(method, aggregation), table).inputs
        graded = [inputs.vectorize(table.get_heads(piece)) for piece in range(len(table))]
        assert table.vectorize(inputs).tolist() == graded


def test_predictor_is_monotonic_in_defects_despite_labels():
    score = PORE_TABLE.get_column("darkness").mean(axis=1) - PORE_TABLE.get_column(
        "deep_darkness"
    ).mean(axis=1)
    table = replace(PORE_TABLE, labels=np.argsort(np.argsort(score)) // 50)
    predictor = fit_predictor(TrainingConfig(), table)
    for piece in range(0, len(table), 5):
        first, second = table.get_heads(piece)
        grade = predictor.predict([first, second]).grade
        for name in ROBUST.base_features + ROBUST.candidate_features:
            assert predictor.predict([first | {name: first[name] * 2}, second]).grade >= grade


@pytest.mark.parametrize("proportions", [(1, 1, 1, 1), (1, 8, 1), (1, 1)])
@pytest.mark.parametrize("count", [24, 200])
def test_fit_model_with_shuffled_labels_is_at_baseline(proportions, count):
    labels = np.resize(np.repeat(range(len(proportions)), proportions), count)
    labels = np.random.default_rng(count).permutation(labels)
    result = train_with_rules(
        FeatureTable.create(ROBUST, "ABCD"[: len(proportions)], labels, HEADS[:count])
    )
    assert result.model.at_baseline
    assert result.to_json()["guessing"] is True
    assert not describe_feature_importance(result.model)


def test_fit_model_learns_from_three_pieces_per_grade():
    table = label_by_feature(HEADS, "darkness", np.mean)
    first_rows = [np.flatnonzero(table.labels == grade)[:3] for grade in range(4)]
    result = train_with_rules(table.select(np.isin(np.arange(len(table)), first_rows)))
    assert not result.model.at_baseline
    assert np.mean(table.predict(result.model.predictor)[0] != table.labels) < 0.35


def test_cross_validate_does_not_leak_held_out_label():
    changed = PORE_TABLE.labels.copy()
    changed[0] = (changed[0] + 2) % 4
    cork_ids = np.where(np.arange(len(PORE_TABLE)) == 0, 0, 1 + np.arange(len(PORE_TABLE)) % 4)
    predictions = [
        cross_validate(replace(PORE_TABLE, labels=labels, cork_ids=cork_ids), TrainingConfig())
        for labels in (PORE_TABLE.labels, changed)
    ]
    assert predictions[0].raw_confidences[0] == predictions[1].raw_confidences[0]


def test_fit_model_with_pseudo_labels_leaves_error_unknown():
    result = train_with_rules(replace(PORE_TABLE, is_scored=~PORE_TABLE.is_scored), review=20)
    assert (result.assessment.level, result.model.at_baseline) == ("unknown", False)
    assert result.to_json()["error"] is None
    assert not np.any(result.model.confusion)
    assert result.review.abstain_fraction == pytest.approx(0.2, abs=0.02)
    assert np.mean(PORE_TABLE.predict(result.model.predictor)[0] == PORE_TABLE.labels) > 0.9


def test_explain_grade_gives_value_head_and_range(pore_result):
    sizes = PORE_TABLE.get_column("pore_width") / ONE
    for piece in np.flatnonzero(pore_result.predictions.is_correct & (PORE_TABLE.labels == 2))[:10]:
        low, high = np.percentile(sizes[PORE_TABLE.labels == 1].max(axis=1), (10, 90))
        reasons = explain_grade(pore_result.model, PORE_TABLE.get_heads(piece))
        assert reasons.compared_grade == 1
        assert format_in_english(reasons.messages)[-1] == (
            "the widest pore with its brown edge "
            f"is {sizes[piece].max():.1f} mm on head {sizes[piece].argmax() + 1}, "
            f"the worse one; grade B usually has {low:.1f} to {high:.1f} mm"
        )


@pytest.mark.parametrize(("predicted", "label"), [(2, 0), (0, 2), (1, 2)])
def test_explain_grade_compares_with_label_and_cites_table(pore_result, predicted, label):
    model = pore_result.model
    piece = np.flatnonzero(pore_result.predictions.is_correct & (PORE_TABLE.labels == predicted))[0]
    heads = PORE_TABLE.get_heads(piece)
    *_, reason = messages = explain_grade(model, heads, label=label).messages
    rows = {row.feature: row for row in list_measurements(model.feature_config, heads, messages)}
    assert reason.values["grade"] == model.grades[label]
    assert (float(reason.values["size"]) > float(reason.values["high"])) == (predicted > label)
    assert reason.values["size"] in rows[reason.values["feature"]].values
    assert all(value.isdigit() for value in rows["pore_count"].values)
    assert rows.keys() >= DEFECT_PATTERNS.keys()


def test_rule_reports_size_and_causes_no_label_errors(pore_result):
    limit = int(np.median(PORE_TABLE.get_column("longest_crack").max(axis=1)))
    result = train_with_rules(PORE_TABLE, Rule("longest_crack", "mm", limit, 2))
    is_cracked = (PORE_TABLE.get_column("longest_crack").max(axis=1) > limit) & (
        PORE_TABLE.labels < 2
    )
    (rule,) = find_rule_conflicts(result)
    assert rule.piece_indices == np.flatnonzero(is_cracked).tolist()
    assert (
        len(find_label_errors(result))
        == len(find_label_errors(pore_result))
        < len(rule.piece_indices)
    )
    heads = PORE_TABLE.get_heads(int(np.argmax(is_cracked & (PORE_TABLE.labels == 0))))
    heads[1]["longest_crack"] = limit + ONE
    heads[0]["longest_crack"] = 0
    prediction = result.model.predictor.predict(heads)
    assert (prediction.grade, prediction.grade_before_rules, prediction.rule.limit) == (2, 0, limit)
    (reason,) = format_in_english(explain_grade(result.model, heads).messages)
    assert reason.startswith(f"the longest crack is {limit / ONE + 1:.1f} mm, and over")


@pytest.mark.parametrize("second_grade_has_them", [True, False])
def test_learned_rule_demotes_only_if_labels_support_it(
    second_grade_has_them,
):
    table = label_by_feature(HEADS.copy(), "darkness", np.mean)
    pores = table.get_column("largest_pore")
    pores[:] = ONE
    pores[np.flatnonzero(table.labels == 1)[:5]] += 3 * ONE * second_grade_has_them
    first, second = table.get_heads(int(table.get_column("darkness").sum(axis=1).argmin()))
    predictor = train_with_rules(table).model.predictor
    prediction = predictor.predict([first, second | {"largest_pore": 3 * ONE}])
    assert (prediction.grade, prediction.is_confident) == (
        (1, True) if second_grade_has_them else (0, False)
    )
    assert prediction.rule is None
    assert "is 3.0 mm" in str(prediction.reason)


def test_find_label_errors_ranks_mislabeled_pieces_first():
    labels = PORE_TABLE.labels.copy()
    mislabeled = np.flatnonzero(labels == 3)[:4]
    labels[mislabeled] = 0
    label_errors = find_label_errors(train_with_rules(replace(PORE_TABLE, labels=labels)))
    assert (
        sorted(label_error.piece_index for label_error in label_errors[:4]) == mislabeled.tolist()
    )


def test_describe_small_grades_reports_only_small_grade():
    assert not describe_small_grades(PORE_TABLE)
    small_table = PORE_TABLE.select(
        (PORE_TABLE.labels != 1) | (np.cumsum(PORE_TABLE.labels == 1) <= 4)
    )
    (message,) = describe_small_grades(small_table)
    assert str(message).startswith("Grade B has only 4 pieces")
