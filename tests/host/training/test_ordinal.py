"""The ordinal fit, on pieces sampled from a known proportional-odds model."""

from dataclasses import replace

import numpy as np
import pytest
from scipy.optimize import minimize
from scipy.special import expit

from cork_host.dataset.feature_table import FeatureTable
from cork_host.training.fit import TrainingConfig, fit_predictor
from cork_host.training.ordinal import (
    LABEL_NOISE,
    PRIOR_MEAN_WEIGHT,
    compute_null_thresholds,
    fit_proportional_odds,
)
from cork_shared.core.classifiers import WEIGHT_BITS
from cork_shared.core.fixed_point import ONE
from cork_shared.feature_registry import Feature, FeatureSet

FEATURE_SET = FeatureSet(
    "table", "table", tuple(Feature(name, "", "") for name in "abc"), tuple("abc")
)
WEIGHTS = np.array([5, -2, 0])
EVEN_THRESHOLDS = [-6, -2, 2, 6]


def sample_table(count, thresholds=EVEN_THRESHOLDS, seed=0):
    rng = np.random.default_rng(seed)
    inputs = rng.normal(size=(count, 3))
    labels = np.searchsorted(thresholds, inputs @ WEIGHTS + rng.logistic(size=count))
    values = np.round(inputs * ONE).astype(np.int64)[:, None]
    return FeatureTable.create(FEATURE_SET, map(str, range(len(thresholds) + 1)), labels, values)


def fit_default(table):
    return fit_predictor(TrainingConfig(), table)


def predict_all(predictor, table):
    predictions = map(predictor.predict, map(table.get_heads, range(len(table))))
    return np.array([(prediction.grade, prediction.confidence) for prediction in predictions]).T


def get_weights(predictor):
    pairs = zip(predictor.inputs.columns, predictor.classifier.weights, strict=True)
    return {column.feature: weight / 2**WEIGHT_BITS for column, weight in pairs}


def compute_regret(train_table, thresholds=EVEN_THRESHOLDS):
    """Return the fit's test error minus that of the true model."""
    test_table = sample_table(3000, thresholds, seed=99)
    best = np.searchsorted(thresholds, test_table.values[:, 0] @ WEIGHTS / ONE)
    return np.mean(
        predict_all(fit_default(train_table), test_table)[0] != test_table.labels
    ) - np.mean(best != test_table.labels)


def test_fit_proportional_odds_matches_scipy():
    table = sample_table(200)
    inputs, labels = table.values[:, 0, :2] / ONE * [1, -1], table.labels

    def compute_cost(parameters):
        edges, scores = np.array([-np.inf, *parameters[2:], np.inf]), inputs @ parameters[:2]
        probabilities = expit(edges[labels + 1] - scores) - expit(edges[labels] - scores)
        noise_probabilities = LABEL_NOISE * np.bincount(labels)[labels] / len(labels)
        return (
            parameters[:2].sum() / PRIOR_MEAN_WEIGHT
            - np.log(probabilities + noise_probabilities).sum()
        )

    actual = fit_proportional_odds(
        inputs[None], labels, np.zeros(2), compute_null_thresholds(labels)
    )
    best = minimize(compute_cost, [5, 2, *EVEN_THRESHOLDS]).x
    assert [*actual.weights[0], *actual.thresholds[0]] == pytest.approx(best, abs=0.15)


def test_fit_ordinal_recovers_weights_and_confidence():
    predictor, test_table = fit_default(sample_table(20_000)), sample_table(4000, seed=1)
    assert get_weights(predictor) == pytest.approx({"a": 5, "b": -2}, abs=0.3)
    grades, confidences = predict_all(predictor, test_table)
    for quarter in np.array_split(np.argsort(confidences), 4):
        accuracy = np.mean(grades[quarter] == test_table.labels[quarter])
        assert confidences[quarter].mean() / ONE == pytest.approx(accuracy, abs=0.05)


@pytest.mark.parametrize("thresholds", [EVEN_THRESHOLDS, [0], [-3, 3], [5, 8, 11], [-11, 10]])
def test_fit_ordinal_has_low_regret_with_few_or_imbalanced_grades(thresholds):
    assert compute_regret(sample_table(300, thresholds), thresholds) < 0.02


def test_fit_ordinal_has_low_regret_with_ten_pieces_per_grade():
    assert np.mean([compute_regret(sample_table(50, seed=seed)) for seed in range(4)]) < 0.06


def test_fit_ordinal_is_robust_to_label_errors():
    table = sample_table(200)
    labels = table.labels.copy()
    labels[np.argsort(table.values[:, 0, 0])[-6:]] = 0
    assert compute_regret(replace(table, labels=labels)) < 0.02


@pytest.mark.parametrize("missing", [0, 2, 4])
def test_fit_ordinal_never_predicts_empty_grade(missing):
    table = sample_table(300)
    train_table = table.select(table.labels != missing)
    assert set(predict_all(fit_default(train_table), train_table)[0]) == set(range(5)) - {missing}


def test_fit_ordinal_ignores_constant_feature():
    table = sample_table(100)
    table.values[:, :, 2] = 7
    assert "c" not in get_weights(fit_default(table))
