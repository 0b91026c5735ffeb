"""How many grades change through other cameras, with reference corks and without.

    python -m tools.camera_changes MODEL USUAL CHANGED [CHANGED ...]

USUAL holds photos from the teaching camera, of pieces that MODEL was not trained on. Each CHANGED
holds the same pieces, under the same names, through another camera. To measure matching, the
model's reference corks must be among them; they are recognised, and left out of the counts.
"""

import argparse
from collections.abc import Mapping
from pathlib import Path
from statistics import mean
from typing import NamedTuple

from cork_host.training.model_file import open_grader
from cork_host.util.parallel import map_in_threads
from cork_shared.camera_normalization.references import identify_references
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import InputRejectedError
from cork_shared.photos.discovery import PieceFiles, find_pieces, read_frames
from cork_shared.pipeline import Grader, detect_head_rois
from cork_shared.scene import PieceResult, Scene
from cork_shared.types import HeadRoi

# The views of each piece. One that was refused has none.
Pieces = Mapping[str, tuple[HeadRoi, ...]]


class ChangeRates(NamedTuple):
    """In percent. An unsure piece changes by its best guess, and a refused one always."""

    changed: float
    held_back: float
    changed_and_graded: float


def read_pieces(directory: Path) -> Pieces:
    def detect_rois(piece: PieceFiles) -> tuple[HeadRoi, ...]:
        try:
            return detect_head_rois(read_frames(piece))
        except InputRejectedError:
            return ()

    pieces = find_pieces([directory])
    return dict(
        zip((piece.id for piece in pieces), map_in_threads(detect_rois, pieces), strict=True)
    )


def grade_pieces(
    grader: Grader, pieces: Pieces, match: CameraTransform | None = None
) -> dict[str, PieceResult]:
    def grade_piece(views: tuple[HeadRoi, ...]) -> PieceResult:
        try:
            heads = [grader.measure(view, match) for view in views]
        except InputRejectedError as refused:
            return Scene.from_error(refused).piece
        return (
            grader.predict(PieceResult("measured", heads=tuple(heads)))
            if heads
            else PieceResult("refused")
        )

    return {name: grade_piece(views) for name, views in pieces.items()}


def compute_change_rates(
    before: Mapping[str, PieceResult], after: Mapping[str, PieceResult]
) -> ChangeRates:
    rows = [
        (after[name].grade != previous.grade, after[name].status != "graded")
        for name, previous in before.items()
    ]
    return ChangeRates(
        100 * mean(changed for changed, _ in rows),
        100 * mean(held for _, held in rows),
        100 * mean(changed and not held for changed, held in rows),
    )


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("model", type=Path)
    parser.add_argument("usual", type=Path)
    parser.add_argument("changed", type=Path, nargs="+")
    args = parser.parse_args()

    grader, usual = open_grader(args.model), read_pieces(args.usual)
    reference_names = {
        name
        for name, views in usual.items()
        if any(identify_references(grader.model.references, views))
    }
    before = grade_pieces(
        grader, {name: views for name, views in usual.items() if name not in reference_names}
    )
    held_back = compute_change_rates(before, before).held_back
    print(f"{len(before)} pieces, {held_back:.1f}% held back; {len(reference_names)} references")
    print(f"{'':16}{'with references':^30}{'without':^30}")
    print(f"{'':16}{'changed':>10}{'expected':>10}{'held back':>10}", end="")
    print(f"{'changed':>10}{'held back':>10}{'not held':>10}")
    table = []
    for directory in args.changed:
        pieces = read_pieces(directory)
        match = grader.fit_transform([view for name in reference_names for view in pieces[name]])
        matched = compute_change_rates(before, grade_pieces(grader, pieces, match))
        expected = (match.changes_per_thousand or 0) / 10
        table.append(
            (
                matched.changed,
                expected,
                matched.held_back,
                *compute_change_rates(before, grade_pieces(grader, pieces)),
            )
        )
        _print_row(directory.name, table[-1])
    _print_row("mean", tuple(map(mean, zip(*table, strict=True))))
    _print_row("worst", tuple(map(max, zip(*table, strict=True))))


def _print_row(name: str, percents: tuple[float, ...]) -> None:
    print(f"{name:16}" + "".join(f"{percent:9.1f}%" for percent in percents), flush=True)


if __name__ == "__main__":
    main()
