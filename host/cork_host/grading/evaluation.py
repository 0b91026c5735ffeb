"""Scoring a model on sorted pieces, graded just as `cork grade` would grade them."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cork_host.dataset import duplicates, layout
from cork_host.dataset.layout import Dataset, format_location, read_dataset
from cork_host.dataset.photo_stream import PhotoStream, SceneFiles
from cork_host.dataset.references import fit_transform_from_photos
from cork_host.dataset.scenes import compute_piece_signature
from cork_host.grading.files import grade_scene
from cork_host.training.metrics import Metrics
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_shared.camera_normalization.batch_check import check_run
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.pipeline import Grader


@dataclass(frozen=True)
class Evaluation:
    # An unsure piece counts by its best guess.
    metrics: Metrics
    # The same, on the pieces that the model was not trained on.
    held_out_metrics: Metrics
    unsure_count: int
    refusals: list[InputRejectedError]

    @property
    def training_piece_count(self) -> int:
        return self.metrics.piece_count - self.held_out_metrics.piece_count

    def to_json(self) -> dict[str, Any]:
        return self.metrics.to_json() | {
            "unsure": self.unsure_count,
            "refused": len(self.refusals),
            "taught": self.training_piece_count,
            "unseen_error": self.held_out_metrics.error
            if self.held_out_metrics.piece_count
            else None,
        }


@dataclass(frozen=True, slots=True)
class _LabeledPrediction:
    label: int
    predicted: int
    is_confident: bool
    signature: bytes


_Outcome = _LabeledPrediction | InputRejectedError


def evaluate_model(
    grader: Grader, directory: Path, reference: Path | None = None, progress: Progress = NO_PROGRESS
) -> Evaluation:
    model = grader.model
    dataset = read_dataset(directory, model.grades, reference)
    match = fit_transform_from_photos(
        grader, reference or _find_reference_directory(dataset, grader), progress
    )
    scored = [item for item in dataset.pieces if item.is_scored]
    predictions: list[_LabeledPrediction] = []
    refusals = list(dataset.unlabeled_file_errors)
    labels_by_file = {item.piece.files[0]: item.grade for item in scored}

    def score_scene(detected: SceneFiles) -> tuple[list[_Outcome], Any]:
        graded = grade_scene(grader, detected, match)
        label = labels_by_file[graded.files.files[0]]
        return _list_predictions(graded, label), grader.observe_scene(graded.scene)

    observed = PhotoStream(
        score_scene, feature_config=grader.feature_config, get_group=labels_by_file.get
    ).run([item.piece for item in scored], progress, Message("Grading"))
    for results, abstain_reason in check_run(grader.batch_checker, observed):
        predictions += [
            replace(item, is_confident=False) if abstain_reason else item
            for item in results
            if isinstance(item, _LabeledPrediction)
        ]
        refusals += [item for item in results if isinstance(item, InputRejectedError)]
    progress.warn_all(refusals)
    if not predictions:
        raise CorkError(
            f"{directory}: no piece can be scored; add sorted pieces that are fit to grade"
        )

    labels, predicted = np.array([(item.label, item.predicted) for item in predictions], np.int64).T
    piece_signatures = duplicates.stack_signatures([item.signature for item in predictions])
    is_held_out = ~duplicates.find_known_pieces(
        piece_signatures, duplicates.stack_signatures(model.training_signatures)
    )
    return Evaluation(
        Metrics.from_labels(labels, predicted, len(model.grades)),
        Metrics.from_labels(labels[is_held_out], predicted[is_held_out], len(model.grades)),
        sum(not item.is_confident for item in predictions),
        refusals,
    )


def _find_reference_directory(dataset: Dataset, grader: Grader) -> Path | None:
    if not (dataset.references and grader.model.references):
        return None
    return layout.find_subdirectory(dataset.directory, layout.REFERENCE_DIRECTORY)


def _list_predictions(graded: SceneFiles, label: int) -> list[_Outcome]:
    predictions: list[_Outcome] = []
    for piece in graded.scene.pieces:
        if piece.grade_index is not None:
            is_sure = piece.status == "graded"
            predictions.append(
                _LabeledPrediction(
                    label, piece.grade_index, is_sure, compute_piece_signature(piece)
                )
            )
        elif error := piece.error:
            file = format_location(error.file or graded.files.files[0], piece.tray_position)
            predictions.append(InputRejectedError(error.message, file))
    return predictions
