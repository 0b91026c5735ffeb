"""Trains a product's model in its directory, and compares it with the previous model."""

import os
from collections import Counter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import numpy as np

from cork_host.dataset.feature_table import MIN_GRADE_SIZE
from cork_host.product.directory import WorkspaceProduct, retry_if_renamed
from cork_host.product.editing import DatasetContents, edit_dataset
from cork_host.product.ranking import Ranking, format_cork_id
from cork_host.product.saved_model import (
    ModelComparison,
    TrainingSummary,
    bind_model_grades,
    compute_fingerprint,
    compute_photo_digest,
    read_saved_model,
    save_model,
)
from cork_host.training.comparison import compare_on_unseen_pieces
from cork_host.training.dataset_training import DatasetTraining, TrainingOptions, train_model
from cork_host.training.explain import describe_feature_importance
from cork_host.training.train import describe_small_grades, find_label_errors, find_rule_conflicts
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.products import has_overlap


class _WarningFreeProgress(Progress):
    """Forwards progress and drops warnings, which the training summary shows instead."""

    def __init__(self, progress: Progress) -> None:
        self._progress = progress

    def advance(self, stage: Message, done: int = 0, total: int | None = None) -> None:
        self._progress.advance(stage, done, total)


def train_without_warnings(product: WorkspaceProduct, progress: Progress) -> DatasetTraining:
    return train_model(
        product.directory, TrainingOptions(with_ids=True), _WarningFreeProgress(progress)
    )


def train_product(
    product: WorkspaceProduct,
    load_ranking: Callable[[WorkspaceProduct], Ranking],
    progress: Progress = NO_PROGRESS,
) -> TrainingSummary:
    """Train and save the model that `cork train` makes of the product's directory."""

    def run_training(product: WorkspaceProduct) -> tuple[bytes, TrainingSummary]:
        ranking = load_ranking(product)
        contents = ranking.contents
        _require_enough_samples(ranking)
        fingerprint, photo_digest = compute_fingerprint(contents), compute_photo_digest(contents)
        training = train_without_warnings(product, progress)
        previous, comparison = read_saved_model(product), None
        if previous and previous.blob != training.trained.blob:
            comparison = compare_models(contents, previous.model, training)
        summary = _build_summary(training, contents, fingerprint, comparison)
        return training.trained.blob, replace(summary, photo_digest=photo_digest)

    blob, summary = retry_if_renamed(product, run_training)
    with edit_dataset(product, Message("Trained a model", id="model.trained")) as edit:
        # This also stores an inferred grade order, which training has verified.
        edit.write_definition(edit.contents.definition)
        save_model(edit.transaction, edit.contents.directory, blob, summary)
    return summary


def compare_models(
    contents: DatasetContents, old: Model, training: DatasetTraining
) -> ModelComparison:
    """Compare `old` with the new model, across renamed, merged or split grades."""
    new, table = training.trained.model, training.trained.predictions.table
    new_grades = bind_model_grades(new, contents)
    new_indexes = [
        [index for index, grade in enumerate(new_grades) if has_overlap(grade.id, old_grade.id)]
        for old_grade in bind_model_grades(old, contents)
    ]
    if vars(old.feature_config) != vars(new.feature_config) or not all(new_indexes):
        reason = Message(
            "the two models have other grades or sizes, and cannot be compared",
            id="retraining.incompatible",
        )
        return ModelComparison("unknown", reason, 0, 0, 0)
    old_predictions, new_predictions = (table.predict(model.predictor)[0] for model in (old, new))
    better = int((new_predictions < np.array(list(map(min, new_indexes)))[old_predictions]).sum())
    poorer = int((new_predictions > np.array(list(map(max, new_indexes)))[old_predictions]).sum())
    if new_indexes != [[index] for index in range(len(new.grades))]:
        reason = Message(
            "the grades have changed, so neither model can be called better",
            id="retraining.grades_changed",
        )
        return ModelComparison("unknown", reason, len(table), better, poorer)
    if not training.trained.assessment.is_error_known:
        reason = Message(
            "too few pieces were graded by eye to tell which model is better",
            id="retraining.too_few_pieces",
        )
        return ModelComparison("unknown", reason, len(table), better, poorer)
    outcome = compare_on_unseen_pieces(old, training.trained, training.samples)
    return ModelComparison(outcome.verdict, outcome.message, len(table), better, poorer)


def _require_enough_samples(ranking: Ranking) -> None:
    corks = (ranking.corks[cork_id] for cork_id in ranking.scores)
    counts = Counter(cork.piece.grade for cork in corks if cork.piece)
    if not ranking.contents.grades:
        raise InputRejectedError(Message("there are no grades yet; name them first"))
    for index, grade in enumerate(ranking.contents.grades):
        if counts[index] < MIN_GRADE_SIZE:
            raise InputRejectedError(
                Message(
                    "grade {grade} has fewer than {count} pieces; add some, or merge it",
                    grade=grade,
                    count=MIN_GRADE_SIZE,
                )
            )


def _build_summary(
    training: DatasetTraining,
    contents: DatasetContents,
    fingerprint: str,
    comparison: ModelComparison | None,
) -> TrainingSummary:
    trained, grades = training.trained, training.dataset.grades
    by_first_file = {piece.files.files[0]: piece for piece in contents.pieces.values()}
    samples = [sample.sorted_piece for sample in training.samples]
    # A piece that was added or moved during training has no id here.
    ids = {
        index: format_cork_id(piece, sample.tray_position)
        for index, sample in enumerate(samples)
        if (piece := by_first_file.get(sample.piece.files[0]))
    }
    return TrainingSummary(
        trained.model.model_id,
        fingerprint,
        trained.assessment.level,
        trained.assessment.message,
        describe_feature_importance(trained.model),
        [
            *describe_small_grades(trained.predictions.table),
            *(conflict.message for conflict in find_rule_conflicts(trained)),
            *(_make_paths_relative(warning, contents.directory) for warning in training.warnings),
        ],
        len(samples),
        sum(sample.is_pseudo_labeled for sample in samples),
        trained.review.abstain_fraction,
        {cork_id: grades[trained.predictions.grades[index]] for index, cork_id in ids.items()},
        {
            ids[error.piece_index]: (grades[error.label], grades[error.predicted])
            for error in find_label_errors(trained)
            if error.piece_index in ids
        },
        comparison,
    )


def _make_paths_relative(message: Message, directory: Path) -> Message:
    values = {
        name: value.removeprefix(f"{directory}{os.sep}") if isinstance(value, str) else value
        for name, value in message.values.items()
    }
    return Message(message.template, id=message.id, **values)
