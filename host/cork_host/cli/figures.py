"""Printing of a model's score."""

from collections.abc import Sequence

from cork_host.cli.output import print_line, print_table
from cork_host.training.metrics import Metrics


def format_kappa(score: Metrics) -> str:
    return "-" if score.kappa is None else f"{score.kappa:.2f}"


def print_score(score: Metrics, grades: Sequence[str], basis: str) -> None:
    """Print the error rates and the confusion matrix.

    `basis` says what the score was measured on.
    """
    print_line(f"Wrong {score.error:.1%} (give or take {score.margin_points} points), {basis}")
    print_line(
        f"Off by two or more {score.off_by_two:.1%} (one grade for all pieces would give "
        f"{score.baseline_off_by_two:.1%}), quadratic kappa {format_kappa(score)}"
    )
    print_line()
    print_confusion_matrix(score, grades)


def print_confusion_matrix(score: Metrics, grades: Sequence[str]) -> None:
    rows = ([grade, *row] for grade, row in zip(grades, score.confusion.tolist(), strict=True))
    print_table([["yours \\ model's", *grades], *rows])
