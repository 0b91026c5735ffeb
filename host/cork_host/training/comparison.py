"""Paired comparison of a new model with an old one, on pieces that neither was trained on."""

from collections.abc import Sequence
from dataclasses import dataclass
from math import comb
from typing import Any, Literal

import numpy as np

from cork_host.dataset.samples import Sample, find_training_pieces, to_prediction_table
from cork_host.training.fit import TrainingConfig
from cork_host.training.metrics import Metrics
from cork_host.training.train import TrainingResult
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.util.names import find_grade

_SIGNIFICANCE_LEVEL = 0.05


@dataclass(frozen=True)
class PairedComparison:
    old: Metrics
    new: Metrics
    only_old_correct: int
    only_new_correct: int

    @property
    def verdict(self) -> Literal["better", "worse", "no clear difference", "unknown"]:
        """The result of McNemar's exact test on the discordant pieces."""
        if not self.new.piece_count:
            return "unknown"
        min_wins, max_wins = sorted((self.only_old_correct, self.only_new_correct))
        p_value = (
            2
            * sum(comb(min_wins + max_wins, wins) for wins in range(min_wins + 1))
            / 2 ** (min_wins + max_wins)
        )
        if p_value > _SIGNIFICANCE_LEVEL:
            return "no clear difference"
        return "better" if max_wins == self.only_new_correct else "worse"

    @property
    def message(self) -> Message:
        if self.verdict == "unknown":
            return Message(
                "cannot tell: the old model was trained on all these pieces; add new ones",
                id="retraining.no_unseen_pieces",
            )
        values: dict[str, str | int] = {
            "new": f"{100 * self.new.error:.1f}",
            "old": f"{100 * self.old.error:.1f}",
            "pieces": self.new.piece_count,
        }
        if self.verdict == "better":
            return Message(
                "the new model is better: {new}% wrong against the old model's {old}%, "
                "on {pieces} pieces that neither was trained on",
                id="retraining.better",
                **values,
            )
        if self.verdict == "worse":
            return Message(
                "the new model is worse: {new}% wrong against the old model's {old}%, "
                "on {pieces} pieces that neither was trained on",
                id="retraining.worse",
                **values,
            )
        return Message(
            "no clear difference: {new}% wrong against the old model's {old}%, "
            "on {pieces} pieces that neither was trained on",
            id="retraining.no_difference",
            **values,
        )

    def __str__(self) -> str:
        return str(self.message)

    def to_json(self) -> dict[str, Any]:
        return {
            "verdict": self.verdict,
            "pieces": self.new.piece_count,
            "old_error": self.old.error if self.old.piece_count else None,
            "new_error": self.new.error if self.new.piece_count else None,
        }


def check_comparable(old: Model, location: object, grades: Sequence[str], source: str) -> None:
    """Raise `CorkError`, prefixed with `location`, if `old` has another source or grades."""
    if old.source != source:
        raise CorkError(
            f"{location}: a model for {old.source}s cannot grade {source}s; leave out --against"
        )
    if [find_grade(name, grades) for name in old.grades] != list(range(len(grades))):
        raise CorkError(
            f"{location}: its grades ({', '.join(old.grades)}) are not the dataset's "
            f"({', '.join(grades)}); leave out --against"
        )


def describe_dropped_rules(old: Model, config: TrainingConfig) -> list[Message]:
    """Return a message for each user's rule of `old` whose feature has none in `config`."""
    ruled_features = {rule.feature for rule in config.rules}
    return [
        Message(
            "the old model has the rule '{feature} over {limit} {unit} is at best grade {grade}'; "
            "to keep it, add it to rules.txt",
            id="retraining.rule_dropped",
            **rule.describe(old.grades).values,
        )
        for rule in old.predictor.rules
        if rule.feature not in ruled_features and old.method != "prefilter"
    ]


def compare_on_unseen_pieces(
    old: Model,
    new: TrainingResult,
    samples: Sequence[Sample],
    old_config_samples: Sequence[Sample | None] = (),
) -> PairedComparison:
    """Return the comparison on the scored `samples` that `old` was not trained on.

    The new model's grades are its out-of-fold predictions. `old_config_samples` holds the samples
    as measured with the old model's feature configuration, if that differs.
    """
    table, old_samples = new.predictions.table, old_config_samples or samples
    is_in_old_training = find_training_pieces(old, samples)
    is_unseen = table.is_scored & ~np.isin(table.cork_ids, table.cork_ids[is_in_old_training])
    test_samples = {
        index: sample
        for index in np.flatnonzero(is_unseen).tolist()
        if (sample := old_samples[index])
    }
    labels, new_grades = (
        table.labels[list(test_samples)],
        new.predictions.grades[list(test_samples)],
    )
    old_table = to_prediction_table(list(test_samples.values()), old.grades, old.feature_config)
    old_grades = old_table.predict(old.predictor)[0]
    return PairedComparison(
        Metrics.from_labels(labels, old_grades, len(old.grades)),
        Metrics.from_labels(labels, new_grades, len(old.grades)),
        int(((old_grades == labels) & (new_grades != labels)).sum()),
        int(((new_grades == labels) & (old_grades != labels)).sum()),
    )
