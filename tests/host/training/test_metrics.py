import pytest
from scipy.stats import binomtest

from cork_host.training.metrics import Metrics, assess_model


@pytest.mark.parametrize(
    ("confusion", "level"),
    [
        ([[36, 4, 0], [5, 30, 5], [0, 4, 36]], "good"),
        ([[22, 12, 6], [12, 16, 12], [6, 12, 22]], "weak"),
        ([[14, 13, 13], [13, 14, 13], [13, 13, 14]], "guessing"),
        # Never off by two, since nearly all go to the middle grade.
        ([[1, 39, 0], [2, 196, 2], [0, 39, 1]], "guessing"),
        # It follows the grades a little, but is wrong more often than the commonest grade.
        ([[14, 26, 0], [28, 144, 28], [0, 26, 14]], "guessing"),
        # It finds most of a rare grade, though it is wrong as often as the commonest grade.
        ([[182, 8], [2, 8]], "weak"),
        ([[3, 0], [1, 2]], "unknown"),
        ([[2, 0], [0, 2]], "unknown"),
        ([[50, 0], [0, 0]], "unknown"),
        ([[0, 0], [0, 0]], "unknown"),
    ],
)
def test_assess_model_level_of_confusion_matrix(confusion, level):
    assert assess_model(Metrics.from_confusion(confusion)).level == level


@pytest.mark.parametrize(
    ("before_rules", "level"),
    [([[48, 2], [2, 48]], "good"), ([[35, 15], [15, 35]], "weak"), ([[25, 25]] * 2, "guessing")],
)
def test_assess_model_quotes_error_with_rules_and_keeps_level(before_rules, level):
    assessment = assess_model(
        Metrics.from_confusion([[14, 36], [0, 50]]), Metrics.from_confusion(before_rules)
    )
    assert assessment.level == level
    assert "gets 36% wrong with the rules" in str(assessment.message)


@pytest.mark.parametrize(("error_count", "piece_count"), [(0, 20), (20, 20), (87, 280), (0, 5000)])
def test_metrics_margin_covers_exact_interval(error_count, piece_count):
    metrics = Metrics.from_confusion([[piece_count - error_count, error_count], [0, 0]])
    low, high = binomtest(error_count, piece_count).proportion_ci()
    assert metrics.margin == pytest.approx(max(metrics.error - low, high - metrics.error))
    assert 0 <= metrics.margin_points - 100 * metrics.margin < 1
