from dataclasses import replace

import numpy as np
import pytest
from scipy.stats import binomtest
from sklearn.metrics import cohen_kappa_score, confusion_matrix

from cork_host.training.comparison import PairedComparison
from cork_host.training.cross_validation import assign_stratified_folds, cross_validate
from cork_host.training.fit import TrainingConfig
from cork_host.training.metrics import Metrics
from cork_host.training.train import fit_model
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from tests.support.feature_tables import make_feature_table

TRAIN_TABLE = make_feature_table(100, overlap=1.2)
TEST_TABLE = make_feature_table(400, seed=1, overlap=1.2)


def test_metrics_match_scikit_learn():
    labels = np.random.default_rng(0).integers(0, 5, 200)
    predicted = np.clip(labels + np.random.default_rng(1).integers(-2, 3, 200), 0, 4)
    metrics = Metrics.from_labels(labels, predicted, 5)
    assert np.array_equal(metrics.confusion, confusion_matrix(labels, predicted))
    assert metrics.kappa == pytest.approx(cohen_kappa_score(labels, predicted, weights="quadratic"))
    assert (metrics.error, metrics.off_by_two) == (
        np.mean(labels != predicted),
        np.mean(abs(labels - predicted) > 1),
    )


@pytest.mark.parametrize("seed", [0, 1])
def test_assign_stratified_folds_balances_grades(seed):
    folds = assign_stratified_folds(TRAIN_TABLE, seed, 10)
    assert (confusion_matrix(TRAIN_TABLE.labels, folds)[:7] == 10).all()


def test_cross_validate_keeps_duplicates_in_one_fold():
    noise = replace(TRAIN_TABLE, values=np.random.default_rng(0).permutation(TRAIN_TABLE.values))
    unique_table = noise.select(np.arange(len(noise)) % 5 == 0)
    duplicated_table = replace(
        unique_table,
        **{
            name: np.repeat(getattr(unique_table, name), 2, axis=0)
            for name in ("labels", "values", "cork_ids", "is_scored")
        },
    )
    assert (
        cross_validate(duplicated_table, TrainingConfig("knn", neighbor_count=1))
        .compute_metrics()
        .error
        > 0.7
    )


def test_fit_model_trains_on_corrections_without_scoring_them():
    table = replace(TRAIN_TABLE, is_scored=np.arange(len(TRAIN_TABLE)) % 4 > 0)
    result = fit_model(table, FeatureConfig("published"), TrainingConfig("scaled"), b"")
    fully_scored_result = fit_model(
        TRAIN_TABLE, FeatureConfig("published"), TrainingConfig("scaled"), b""
    )
    assert result.predictions.compute_metrics().piece_count == 525
    assert (
        result.model.predictor.classifier.centers
        == fully_scored_result.model.predictor.classifier.centers
    )


@pytest.mark.parametrize("method", ["ordinal", "scaled", "neural"])
def test_fit_model_error_and_confidence_hold_on_test_set(method):
    result = fit_model(TRAIN_TABLE, FeatureConfig("published"), TrainingConfig(method), b"")
    predictions = [
        result.model.predictor.predict(TEST_TABLE.get_heads(index))
        for index in range(len(TEST_TABLE))
    ]
    is_correct = np.array([prediction.grade for prediction in predictions]) == TEST_TABLE.labels
    confidence = np.array([prediction.confidence for prediction in predictions]) / ONE
    assert result.predictions.compute_metrics().error == pytest.approx(
        1 - is_correct.mean(), abs=0.05
    )
    for third in np.array_split(np.argsort(confidence), 3):
        assert confidence[third].mean() == pytest.approx(is_correct[third].mean(), abs=0.08)


def test_fit_model_review_abstains_on_requested_fraction():
    result = fit_model(
        TRAIN_TABLE, FeatureConfig("published"), TrainingConfig(), b"", review_percent=30
    )
    predicted, is_confident = TEST_TABLE.predict(result.model.predictor)
    assert 1 - is_confident.mean() == pytest.approx(0.3, abs=0.05)
    assert (predicted == TEST_TABLE.labels)[is_confident].mean() > (
        predicted == TEST_TABLE.labels
    ).mean() + 0.03


@pytest.mark.parametrize(
    ("old_wins", "new_wins"), [(0, 5), (0, 6), (10, 21), (10, 22), (30, 12), (4, 4)]
)
def test_paired_comparison_matches_scipy_sign_test(old_wins, new_wins):
    metrics = Metrics.from_confusion([[50, 0], [0, 50]])
    is_significant = binomtest(old_wins, old_wins + new_wins).pvalue <= 0.05
    expected = (
        ("better" if new_wins > old_wins else "worse") if is_significant else "no clear difference"
    )
    assert PairedComparison(metrics, metrics, old_wins, new_wins).verdict == expected
