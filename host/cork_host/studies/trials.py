"""The results that the papers report, and the trials and sections that a study produces."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.dataset.samples import SampleMeasurer
from cork_host.training.cross_validation import cross_validate
from cork_host.training.fit import TrainingConfig
from cork_host.training.metrics import Metrics
from cork_shared.feature_registry import Feature, FeatureSet

PAPER_2D = (
    "Different Classifiers for the Problem of Evaluating Cork Quality in an Industrial System"
)
PAPER_3D = "Using 3D Features to Evaluate Cork Quality"


class PaperResult(NamedTuple):
    """A paper's result for one row, on 350 disks in seven grades set by an expert.

    For some rows the paper says only which one it chose.
    """

    error: float | None = None
    remark: str = ""
    score: Metrics | None = None

    def __str__(self) -> str:
        figure = "" if self.error is None else f"{self.error:.1%}"
        return ", ".join(filter(None, (figure, self.remark)))


CHOSEN = PaperResult(remark="chosen")


def _parse_confusion_matrix(remark: str, *rows: str) -> PaperResult:
    score = Metrics(np.array([row.split() for row in rows], np.int64))
    return PaperResult(score.error, remark, score)


NEURAL = _parse_confusion_matrix(
    "table 1",
    "36 0 0 14 0 0 0",
    "28 0 0 22 0 0 0",
    "15 0 0 35 0 0 0",
    "12 0 0 38 0 0 0",
    " 8 0 0 42 0 0 0",
    " 3 0 0 47 0 0 0",
    " 2 0 0 48 0 0 0",
)
K_MEANS = _parse_confusion_matrix(
    "table 3",
    "39 0  8  3  0  0  0",
    "25 0 15  9  0  0  1",
    " 5 0 20 23  0  1  1",
    " 1 0  7 24  4  3 11",
    " 0 0  3  9 12 19  7",
    " 0 0  0  7 17 24  2",
    " 0 0  1  6 17 22  4",
)
NEAREST_NEIGHBORS = _parse_confusion_matrix(
    "table 5",
    "38  9  3  0  0  0  0",
    "24 15 11  0  0  0  0",
    " 8 12 20  9  1  0  0",
    " 1  8 10 16 10  2  3",
    " 1  0  4 13 15  7 10",
    " 0  0  2  7 12 10 19",
    " 0  0  4  4 11 16 15",
)
MODIFIED_SCALED = _parse_confusion_matrix(
    "table 7",
    "33 12  4  1  0 0  0",
    "19 14 13  3  1 0  0",
    " 6  9 15 18  2 0  0",
    " 1  4  7 23 11 0  4",
    " 2  0  1 10 13 3 21",
    " 0  0  1 12  7 6 24",
    " 1  0  1  7  7 3 31",
)
MAXIMUM_DEPTH = _parse_confusion_matrix(
    "table 1",
    "21 4 4 2 3 15 1",
    "15 2 6 2 1 24 0",
    "20 3 4 1 1 21 0",
    "14 5 3 2 3 23 0",
    " 9 2 2 4 4 29 0",
    " 9 2 2 1 0 36 0",
    " 3 2 2 2 0 41 0",
)
WEIGHTED_DEPTH = _parse_confusion_matrix(
    "table 3",
    "35 14  1  0  0 0  0",
    "20 22  7  1  0 0  0",
    " 1 10 29 10  0 0  0",
    " 0  1 14 33  1 1  0",
    " 0  0  1 12 22 4 11",
    " 0  0  0  4 20 6 20",
    " 0  0  1  4 13 8 24",
)
DARK_DEEP_BY_HEAD = {
    "best": PaperResult(0.5942),
    "worst": PaperResult(0.7028),
    "mean": PaperResult(0.5257),
}
BROAD_DEPTH = PaperResult(0.78, "its best")
NARROW_DEPTH = PaperResult(0.6628, "at almost every X")
SECOND_DEPTH_LEVEL = PaperResult(0.5542)


# Both papers evaluate a single feature, by the nearest prototype under the Euclidean distance.
SINGLE_FEATURE_METHOD = "simple"


@dataclass(frozen=True)
class Trial:
    """The cross-validated score of one feature or method, and the paper's result for it."""

    name: str
    score: Metrics
    # The column of this trial, in a section that has several.
    form: str | None = None
    details: dict[str, Any] = field(default_factory=dict)
    reported: PaperResult | None = None


class Curve(NamedTuple):
    x_label: str
    y_label: str
    lines: Mapping[str, tuple[Sequence[float], Sequence[float]]]
    markers: dict[str, float]


@dataclass(frozen=True)
class StudySection:
    key: str
    title: str
    # The paper and its section that this comparison reproduces.
    source: str
    explanation: str
    trials: Sequence[Trial]
    # Plotted instead of a bar for each trial.
    curve: Curve | None = None
    advice: str | None = None

    @property
    def forms(self) -> list[str | None]:
        return list(dict.fromkeys(result.form for result in self.trials))

    @property
    def rows(self) -> dict[str, list[Trial]]:
        """The trials grouped by name, with one for each form."""
        rows: dict[str, list[Trial]] = {}
        for result in self.trials:
            rows.setdefault(result.name, []).append(result)
        return rows

    @property
    def best(self) -> Trial:
        return min(self.trials, key=lambda result: result.score.error)

    @property
    def matrices(self) -> list[Trial]:
        """The trials whose confusion matrix the paper also gives, or else the best trial."""
        return [result for result in self.trials if result.reported and result.reported.score] or [
            self.best
        ]

    def format_paper_results(self, name: str) -> str:
        """Return the paper's results for the row `name`, as text."""
        has_several_forms = len(self.forms) > 1
        return "; ".join(
            f"{result.reported} ({result.form})" if has_several_forms else str(result.reported)
            for result in self.rows[name]
            if result.reported
        )

    def to_json(self) -> list[dict[str, Any]]:
        return [
            {"study": self.key, "name": result.name, "form": result.form}
            | result.score.to_json()
            | {"source": self.source, "paper_error": result.reported and result.reported.error}
            | result.details
            for result in self.trials
        ]


class Study(NamedTuple):
    # The feature set with which heads are detected and checked.
    feature_set: str
    # Returns a sample with the values that `analyze` needs, or raises `InputRejectedError`.
    measure: SampleMeasurer
    analyze: Callable[[FeatureTable], list[StudySection]]


def build_error_curve(trials: Sequence[Trial], x_label: str, x_key: str) -> Curve:
    """Return the error of `trials` against their detail `x_key`, with a line for each form."""
    lines: dict[str, tuple[list[float], list[float]]] = {}
    for result in trials:
        x, y = lines.setdefault(result.form or "", ([], []))
        x.append(result.details[x_key])
        y.append(result.score.error)
    return Curve(x_label, "wrong", lines, {})


def with_single_feature(examples: FeatureTable, values: Integers) -> FeatureTable:
    """Return `examples` with one feature, whose `values` have the shape (pieces, heads)."""
    feature_set = FeatureSet(
        "study", examples.feature_set.source, (Feature("only", "", ""),), ("only",)
    )
    return replace(examples, feature_set=feature_set, values=values[..., None])


def score_feature(examples: FeatureTable, values: Integers, combine: str = "mean") -> Metrics:
    """Return the cross-validated score of the feature `values`, of shape (pieces, heads)."""
    return cross_validate(
        with_single_feature(examples, values), TrainingConfig(SINGLE_FEATURE_METHOD, combine)
    ).compute_metrics()
