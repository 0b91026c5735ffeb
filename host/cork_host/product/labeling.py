"""Labels pieces by hand or by a threshold on their score.

No threshold is stored: it lies wherever one grade's pieces end.
"""

from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path

from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import (
    DatasetContents,
    DatasetEdit,
    DatasetPiece,
    concurrent_change_error,
    edit_dataset,
)
from cork_shared.core.message import Message

# Ranking scores by piece id; lower is better. A piece that cannot be a sample has no score.
Scores = Mapping[str, int]


@dataclass(frozen=True)
class ThresholdMove:
    """The effect of moving one threshold. All lists are ordered best first."""

    source: int
    target: int
    pieces: list[DatasetPiece]
    # The movable pieces that keep their grade, on the better and on the poorer side.
    above: list[DatasetPiece]
    below: list[DatasetPiece]
    # The score of the last piece to cross.
    score: int | None

    def get_new_grade(self, grade: int, score: int) -> int:
        """Return the grade after the move of a piece outside the dataset, such as a lot's."""
        if grade != self.source or self.score is None:
            return grade
        crosses = score >= self.score if self.target > self.source else score <= self.score
        return self.target if crosses else grade


def rank_pieces(contents: DatasetContents, scores: Scores, grade: int | None) -> list[DatasetPiece]:
    """Return the scored pieces of `grade`, best first. None selects the unsorted ones."""
    pieces = (piece for piece in contents.pieces.values() if piece.grade == grade)
    return sorted(
        (piece for piece in pieces if piece.id in scores), key=lambda piece: scores[piece.id]
    )


def partition_evenly(pieces: Sequence[DatasetPiece], count: int) -> list[Sequence[DatasetPiece]]:
    """Split `pieces` into `count` consecutive slices of nearly equal length."""
    ends = [len(pieces) * index // count for index in range(count + 1)]
    return [pieces[start:end] for start, end in pairwise(ends)]


def sample_evenly(ranked_ids: Sequence[str], max_count: int) -> list[str]:
    """Return at most `max_count` evenly spaced elements of `ranked_ids`."""
    count = min(max_count, len(ranked_ids))
    return [ranked_ids[(2 * index + 1) * len(ranked_ids) // (2 * count)] for index in range(count)]


def partition_by_thresholds(
    contents: DatasetContents, scores: Scores
) -> Sequence[Sequence[DatasetPiece]]:
    """Return the unsorted pieces that fall into each grade.

    A threshold's rank among the samples is the number of samples in the grades above it.
    """
    unsorted = rank_pieces(contents, scores, None)
    pieces_by_grade = [
        rank_pieces(contents, scores, grade) for grade in range(len(contents.grades))
    ]
    sample_scores = sorted(scores[piece.id] for pieces in pieces_by_grade for piece in pieces)
    if not sample_scores:
        return partition_evenly(unsorted, len(pieces_by_grade))
    unsorted_scores = [scores[piece.id] for piece in unsorted]

    def count_unsorted_above(sample_count: int) -> int:
        if sample_count in (0, len(sample_scores)):
            return len(unsorted) if sample_count else 0
        return bisect_left(
            unsorted_scores, (sample_scores[sample_count - 1] + sample_scores[sample_count]) / 2
        )

    ends = map(count_unsorted_above, accumulate(map(len, pieces_by_grade), initial=0))
    return [unsorted[start:end] for start, end in pairwise(ends)]


def plan_threshold_move(
    contents: DatasetContents, scores: Scores, upper_index: int, step_count: int
) -> ThresholdMove:
    """Plan moving the threshold below grade `upper_index` past `step_count` pieces.

    A negative `step_count` makes that grade stricter.
    """
    above, below = (
        [
            piece
            for piece in rank_pieces(contents, scores, grade)
            if piece.name not in contents.manually_labeled_names
        ]
        for grade in (upper_index, upper_index + 1)
    )
    if step_count < 0:
        remaining, pieces = above[:step_count], above[step_count:]
        last_score = scores[pieces[0].id] if pieces else None
        return ThresholdMove(upper_index, upper_index + 1, pieces, remaining, below, last_score)
    pieces = below[:step_count]
    last_score = scores[pieces[-1].id] if pieces else None
    return ThresholdMove(
        upper_index + 1, upper_index, pieces, above, below[step_count:], last_score
    )


def relabel_pieces(product: WorkspaceProduct, ids: Sequence[str], grade: str | None) -> Message:
    """Label the pieces `ids` manually with `grade`, or make them unsorted if it is None.

    A pseudo-labeled piece stays out of the error estimate: it was selected because its threshold
    was wrong.
    """
    if grade is None:
        label = Message("Made unsorted: {count}", id="samples.unsorted", count=len(ids))
    else:
        label = Message(
            "Moved to {grade}: {count}", id="samples.moved", grade=grade, count=len(ids)
        )
    with edit_dataset(product, label) as edit:
        index = None if grade is None else edit.contents.get_grade_index(grade)
        directory = edit.contents.get_grade_directory(grade)
        for piece in edit.contents.get_pieces(ids):
            if piece.grade != index:
                name = edit.move_piece(piece, directory)
                if grade is None:
                    edit.manually_labeled_names.discard(name)
                else:
                    edit.manually_labeled_names.add(name)
    return label


def move_threshold(
    product: WorkspaceProduct, ids: Sequence[str], source: str, target: str
) -> Message:
    """Pseudo-label the previewed pieces `ids`, which must be in `source`, with `target`."""
    label = Message(
        "Moved a line: {count} from {name} to {grade}",
        id="samples.threshold_moved",
        count=len(ids),
        name=source,
        grade=target,
    )
    with edit_dataset(product, label) as edit:
        edit.contents.get_grade_index(target)
        grade = edit.contents.get_grade_index(source)
        pieces = edit.contents.get_pieces(ids)
        if any(
            piece.grade != grade or piece.name in edit.manually_labeled_names for piece in pieces
        ):
            raise concurrent_change_error()
        label_by_threshold(edit, {target: pieces})
    return label


def label_by_threshold(
    edit: DatasetEdit, pieces_by_grade: Mapping[str, Sequence[DatasetPiece]]
) -> None:
    for grade, pieces in pieces_by_grade.items():
        directory = edit.contents.get_grade_directory(grade)
        for piece in pieces:
            edit.pseudo_labeled_names.add(edit.move_piece(piece, directory))


def remove_pieces(product: WorkspaceProduct, ids: Sequence[str]) -> Message:
    label = Message("Taken out: {count}", id="samples.removed", count=len(ids))
    with edit_dataset(product, label) as edit:
        pieces = edit.contents.get_pieces(ids)
        edit.move_to_trash(Path(file) for piece in pieces for file in piece.files.files)
    return label
