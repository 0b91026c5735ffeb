"""Cross-validation by piece, through the same integer code that the rig runs."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.training.fit import TrainingConfig, fit_predictor
from cork_host.training.metrics import Metrics

FOLD_COUNT = 10


@dataclass(frozen=True)
class OutOfFoldPredictions:
    """Each piece's prediction by the model of the fold that held it out."""

    table: FeatureTable
    grades: Integers
    grades_before_rules: Integers
    raw_confidences: Integers
    is_confident: NDArray[np.bool_]

    @property
    def is_correct(self) -> NDArray[np.bool_]:
        """Whether each prediction equals the label, before the user's rules."""
        is_correct: NDArray[np.bool_] = self.grades_before_rules == self.table.labels
        return is_correct

    def compute_metrics(self, mask: NDArray[np.bool_] | bool = True) -> Metrics:
        """Return the metrics of the scored pieces within `mask`."""
        return self._compute_metrics(self.grades, self.table.is_scored & mask)

    def compute_metrics_before_rules(self) -> Metrics:
        return self._compute_metrics(self.grades_before_rules, self.table.is_scored)

    def _compute_metrics(self, predicted: Integers, mask: NDArray[np.bool_]) -> Metrics:
        return Metrics.from_labels(self.table.labels[mask], predicted[mask], len(self.table.grades))


def assign_stratified_folds(table: FeatureTable, seed: int, fold_count: int) -> Integers:
    """Return each piece's fold, stratified by grade. All the rows of one cork share a fold.

    Corks are assigned round-robin: in their listed order for `seed` 0, and otherwise shuffled.
    """
    _, first_rows, cork_indices = np.unique(table.cork_ids, return_index=True, return_inverse=True)
    order = np.random.default_rng(seed).permutation(len(first_rows)) if seed else first_rows
    folds = np.empty(len(first_rows), np.int64)
    stratified_order = np.lexsort((order, table.labels[first_rows], ~table.is_scored[first_rows]))
    folds[stratified_order] = np.arange(len(first_rows)) % fold_count
    return folds[cork_indices]


def compute_pooled_metrics(
    table: FeatureTable, config: TrainingConfig, repeat_count: int = 1, subsample_factor: int = 1
) -> Metrics:
    """Return the metrics of `repeat_count` cross-validations, with their counts pooled."""
    config = replace(config, fit_limits=False)
    repeats = [
        cross_validate(table, config, seed, subsample_factor).compute_metrics()
        for seed in range(repeat_count)
    ]
    return Metrics(np.sum([metrics.confusion for metrics in repeats], axis=0))


def cross_validate(
    table: FeatureTable, config: TrainingConfig, seed: int = 0, subsample_factor: int = 1
) -> OutOfFoldPredictions:
    """Return the out-of-fold predictions for `table`. `seed` selects the folds.

    For a learning curve, each fold trains on only one in `subsample_factor` of its pieces.
    """
    folds = assign_stratified_folds(table, seed, FOLD_COUNT)
    outputs = np.zeros((len(table), 4), np.int64)
    for fold in np.unique(folds):
        train_mask = folds != fold
        if subsample_factor > 1:
            train_mask[train_mask] = (
                assign_stratified_folds(table.select(train_mask), seed, subsample_factor)
                == fold % subsample_factor
            )
        predictor = fit_predictor(config, table.select(train_mask))
        for index in np.flatnonzero(folds == fold).tolist():
            prediction = predictor.predict(table.get_heads(index))
            outputs[index] = (
                prediction.grade,
                prediction.grade_before_rules,
                prediction.confidence,
                prediction.is_confident,
            )
    grades, before_rules, raw_confidences, is_confident = outputs.T
    return OutOfFoldPredictions(table, grades, before_rules, raw_confidences, is_confident > 0)
