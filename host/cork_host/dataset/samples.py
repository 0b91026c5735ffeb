"""Measured pieces with their grades."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from cork_host.dataset import duplicates, thumbnails
from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.dataset.layout import LabeledPiece
from cork_host.dataset.scenes import (
    compute_piece_signature,
    drop_traceback,
    is_for_scans,
    measure_files,
)
from cork_host.util.parallel import map_in_threads
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.message import Message
from cork_shared.core.model import Model
from cork_shared.feature_registry import FEATURE_SETS
from cork_shared.photos.discovery import estimate_frame_bytes
from cork_shared.types import Frame


@dataclass(frozen=True, slots=True)
class Sample:
    sorted_piece: LabeledPiece
    values: Integers
    signature: bytes
    # Gives a JPEG of both heads.
    thumbnail: Callable[[], bytes] = thumbnails.encode_blank_pair

    def render_heads(self, recipe: FeatureConfig, size: int) -> list[Frame]:
        """Return each head at `size` pixels with its defects outlined, drawn from the thumbnail."""
        if is_for_scans(recipe):
            return thumbnails.render_resized_heads(self.thumbnail(), size)
        return thumbnails.render_outlined_heads(self.thumbnail(), recipe, size)


SampleMeasurer = Callable[[LabeledPiece, FeatureConfig], Sample]


def sample_piece(sorted_piece: LabeledPiece, recipe: FeatureConfig) -> Sample:
    measured = measure_files(sorted_piece.piece, recipe)
    features = FEATURE_SETS[recipe.feature_set].features
    values = [[head.values[feature.name] for feature in features] for head in measured.heads]
    return Sample(sorted_piece, np.array(values, np.int64), compute_piece_signature(measured))


def measure_samples(
    pieces: Sequence[LabeledPiece], recipe: FeatureConfig, measure: SampleMeasurer = sample_piece
) -> Iterator[Sample | InputRejectedError]:
    def measure_sample(sorted_piece: LabeledPiece) -> Sample | InputRejectedError:
        try:
            return measure(sorted_piece, recipe)
        except InputRejectedError as refused:
            return drop_traceback(refused)

    return map_in_threads(
        measure_sample, pieces, lambda sorted_piece: estimate_frame_bytes(sorted_piece.piece)
    )


def to_prediction_table(
    samples: Sequence[Sample], grades: Sequence[str], recipe: FeatureConfig
) -> FeatureTable:
    """Return the table of `samples`, skipping the search for duplicates that training needs."""
    labels = np.array([sample.sorted_piece.grade for sample in samples], np.int64)
    values = np.array([sample.values for sample in samples], np.int64)
    return FeatureTable.create(FEATURE_SETS[recipe.feature_set], grades, labels, values)


def to_feature_table(
    samples: Sequence[Sample], grades: Sequence[str], recipe: FeatureConfig
) -> FeatureTable:
    return replace(
        to_prediction_table(samples, grades, recipe),
        cork_ids=duplicates.find_first_occurrences(_stack_sample_signatures(samples)),
        is_scored=np.array([sample.sorted_piece.is_scored for sample in samples], np.bool_),
    )


def find_training_pieces(model: Model, samples: Sequence[Sample]) -> NDArray[np.bool_]:
    """Return whether `model` was trained on each of `samples`."""
    return duplicates.find_known_pieces(
        _stack_sample_signatures(samples), duplicates.stack_signatures(model.training_signatures)
    )


def _stack_sample_signatures(samples: Sequence[Sample]) -> duplicates.Signatures:
    return duplicates.stack_signatures([sample.signature for sample in samples])


def describe_duplicates(samples: Sequence[Sample], examples: FeatureTable) -> Iterator[Message]:
    """Yield a message for each of `samples` that duplicates an earlier one."""
    for index, first in enumerate(examples.cork_ids.tolist()):
        if first == index:
            continue
        first_piece, duplicate = samples[first].sorted_piece, samples[index].sorted_piece
        if first_piece.grade == duplicate.grade:
            yield Message(
                "{one} and {other} show the same piece twice; remove one",
                id="dataset.duplicate",
                one=first_piece.location,
                other=duplicate.location,
            )
        else:
            yield Message(
                "{one} and {other} show the same piece in two grades, '{grade}' and "
                "'{other_grade}'; remove the wrong one",
                id="dataset.conflicting_duplicate",
                one=first_piece.location,
                other=duplicate.location,
                grade=examples.grades[first_piece.grade],
                other_grade=examples.grades[duplicate.grade],
            )
