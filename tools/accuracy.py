"""Error, repeatability, doubts and calibration of the default model, through the product's code.

    python -m tools.accuracy DATASET [AGAIN ...] [--habits FILE.csv]

Each AGAIN is a dataset that shows the same pieces, under the same names, in other frames.
FILE.csv sorts them in other ways: a column `piece`, and a column of grades from 0 for each habit.
An unsure piece counts by its best guess; a refused one counts as wrong, or as changed.
"""

import argparse
import csv
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from itertools import pairwise
from pathlib import Path

import numpy as np

from cork_host.dataset.feature_table import FeatureTable, Integers
from cork_host.dataset.layout import read_dataset
from cork_host.dataset.loader import measure_dataset
from cork_host.dataset.samples import Sample, to_feature_table
from cork_host.training.cross_validation import FOLD_COUNT, assign_stratified_folds, cross_validate
from cork_host.training.explain import describe_feature_importance
from cork_host.training.fit import TrainingConfig, fit_predictor
from cork_host.training.train import fit_model
from cork_shared import vision
from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from cork_shared.core.predictor import Predictor
from cork_shared.photos.discovery import read_frames
from cork_shared.pipeline import Grader
from cork_shared.types import Frame
from tools import drawn

RECIPE, PLAN = FeatureConfig("robust"), TrainingConfig()
SPLIT_COUNT = 20
TRAINING_SIZES = (3, 5, 10, 20, 30)
DRAW_COUNT = 50
CONFIDENCE_BANDS = (0, 0.55, 0.65, 0.75, 0.85, 1)
DRAWINGS: dict[str, Callable[..., Frame]] = {
    "a 3 mm hole, pit-coloured": drawn.draw_hole,
    "a 3 mm hole, black": partial(drawn.draw_hole, color=drawn.BLACK),
    "a 22 mm crack, 0.5 mm wide": partial(drawn.draw_crack, width=0.5),
    "a 22 mm crack, 0.18 mm wide": partial(drawn.draw_crack, width=0.18),
    "a 22 mm crack, 0.1 mm wide": partial(drawn.draw_crack, width=0.1),
    "a black scribble": drawn.draw_scribble,
    "a blue scribble": partial(drawn.draw_scribble, color=(30, 40, 150)),
}


@dataclass(frozen=True)
class MeasuredDataset:
    samples: list[Sample]
    examples: FeatureTable
    # Refused pieces included.
    size: int

    @staticmethod
    def read(directory: Path) -> "MeasuredDataset":
        dataset = read_dataset(directory)
        samples = measure_dataset(dataset, RECIPE).list_samples()
        return MeasuredDataset(
            samples, to_feature_table(samples, dataset.grades, RECIPE), len(dataset.pieces)
        )

    @property
    def names(self) -> list[str]:
        return [sample.sorted_piece.piece.id for sample in self.samples]

    def predict_by_name(self, decider: Predictor) -> dict[str, int]:
        return dict(zip(self.names, self.examples.predict(decider)[0].tolist(), strict=True))

    def format_error_rate(self, fraction: float) -> str:
        """A share of the measured pieces, with the refused ones added."""
        return f"{1 - (1 - fraction) * len(self.samples) / self.size:.1%}"


def fit_default_predictor(examples: FeatureTable) -> Predictor:
    return fit_predictor(PLAN, examples)


def report_errors(measured: MeasuredDataset, title: str) -> Iterator[str]:
    runs = [cross_validate(measured.examples, PLAN, split) for split in range(SPLIT_COUNT)]
    wrong, by_two, held_back = np.mean(
        [
            (
                run.compute_metrics().error,
                run.compute_metrics().off_by_two,
                1 - run.is_confident.mean(),
            )
            for run in runs
        ],
        axis=0,
    )
    yield (
        f"{title}: wrong {measured.format_error_rate(wrong)}, "
        f"off by two or more {measured.format_error_rate(by_two)}, "
        f"held back {measured.format_error_rate(held_back)}"
    )


def relabel(measured: MeasuredDataset, labels: Integers) -> MeasuredDataset:
    grades = tuple(map(str, range(labels.max() + 1)))
    return replace(measured, examples=replace(measured.examples, grades=grades, labels=labels))


def report_merged_grades(
    measured: MeasuredDataset, title: str, boundaries: list[int]
) -> Iterator[str]:
    """With grades merged: `boundaries` are those that begin a new one."""
    labels = np.searchsorted(boundaries, measured.examples.labels, side="right")
    return report_errors(relabel(measured, labels), f"{title} {np.bincount(labels).tolist()}")


def report_small_training_set(measured: MeasuredDataset, count: int) -> Iterator[str]:
    examples, outcomes = measured.examples, []
    if count >= np.bincount(examples.labels).min():
        return
    for draw in range(DRAW_COUNT):
        rng, train_mask = np.random.default_rng(draw), np.zeros(len(examples), np.bool_)
        for grade in range(len(examples.grades)):
            train_mask[rng.permutation(np.flatnonzero(examples.labels == grade))[:count]] = True
        predicted, sure = examples.select(~train_mask).predict(
            fit_default_predictor(examples.select(train_mask))
        )
        grade_errors = np.abs(predicted - examples.labels[~train_mask])
        outcomes.append((np.mean(grade_errors > 0), np.mean(grade_errors > 1), 1 - sure.mean()))
    wrong, by_two, held_back = map(measured.format_error_rate, np.mean(outcomes, axis=0))
    yield f"trained on {count} a grade: wrong {wrong}, off by two {by_two}, held back {held_back}"


def report_sorting_criteria(
    measured: MeasuredDataset, table: Path, again: dict[str, MeasuredDataset]
) -> Iterator[str]:
    with table.open(newline="", encoding="utf-8") as file:
        rows = {row.pop("piece"): row for row in csv.DictReader(file)}
    for criterion in next(iter(rows.values())):
        resorted = relabel(
            measured, np.array([int(rows[name][criterion]) for name in measured.names])
        )
        yield from report_errors(resorted, criterion)
        model = fit_model(resorted.examples, RECIPE, PLAN, b"").model
        yield f"rests on: {'; '.join(map(str, describe_feature_importance(model)))}"
        yield from report_small_training_set(resorted, TRAINING_SIZES[0])
        yield from report_repeatability(resorted, again)


def report_repeatability(
    measured: MeasuredDataset, again: dict[str, MeasuredDataset]
) -> Iterator[str]:
    decider = fit_default_predictor(measured.examples)
    first = measured.predict_by_name(decider)
    for name, repeat in again.items():
        same = sum(
            first.get(piece) == grade for piece, grade in repeat.predict_by_name(decider).items()
        )
        yield f"changes grade in {name}: {1 - same / repeat.size:.1%}"


def iter_held_out_graders(
    measured: MeasuredDataset, split: int = 0
) -> Iterator[tuple[int, Grader]]:
    """Each piece, with a fully trained model that has not seen it."""
    folds = assign_stratified_folds(measured.examples, split, FOLD_COUNT)
    for fold in np.unique(folds):
        grader = Grader(fit_model(measured.examples.select(folds != fold), RECIPE, PLAN, b"").model)
        yield from ((piece, grader) for piece in np.flatnonzero(folds == fold).tolist())


def report_calibration(measured: MeasuredDataset) -> Iterator[str]:
    decisions = [
        (
            grader.model.predictor.predict(measured.examples.get_heads(piece)),
            measured.examples.labels[piece],
        )
        for split in range(3)
        for piece, grader in iter_held_out_graders(measured, split)
    ]
    confidence = np.array([decision.confidence / ONE for decision, _ in decisions])
    is_correct = np.array([decision.grade == label for decision, label in decisions])
    for low, high in pairwise(CONFIDENCE_BANDS):
        if (band := (low < confidence) & (confidence <= high)).any():
            yield (
                f"confidence {low:.2f} to {high:.2f}: {band.mean():.0%} of pieces, "
                f"says {confidence[band].mean():.0%}, right {is_correct[band].mean():.0%}"
            )


def report_drawn_defects(measured: MeasuredDataset) -> Iterator[str]:
    verdicts: dict[str, list[tuple[bool, bool]]] = {name: [] for name in DRAWINGS}
    for piece, grader in iter_held_out_graders(measured):
        if measured.examples.labels[piece] == 0:
            first, second = read_frames(measured.samples[piece].sorted_piece.piece)
            head = vision.find_heads(first)[0]
            for name, draw in DRAWINGS.items():
                verdict = grader.grade(
                    [draw(first, head, np.random.default_rng(piece)), second]
                ).piece
                graded = verdict.status == "graded"
                verdicts[name].append((not graded, graded and verdict.grade_index == 0))
    for name, outcomes in verdicts.items():
        held_back, still_best = np.mean(outcomes, axis=0)
        yield f"best grade with {name}: held back {held_back:.0%}, still best {still_best:.0%}"


def main() -> None:
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("dataset", type=Path)
    parser.add_argument("again", type=Path, nargs="*")
    parser.add_argument("--habits", type=Path)
    args = parser.parse_args()
    measured = MeasuredDataset.read(args.dataset)
    count = len(measured.examples.grades)
    print(
        f"{measured.size} pieces in {count} grades, {measured.size - len(measured.samples)} refused"
    )
    again = {directory.name: MeasuredDataset.read(directory) for directory in args.again}
    parts = [
        report_errors(measured, f"mean of {SPLIT_COUNT} splits"),
        report_repeatability(measured, again),
    ]
    parts += [report_small_training_set(measured, piece_count) for piece_count in TRAINING_SIZES]
    if args.habits:
        parts.append(report_sorting_criteria(measured, args.habits, again))
    if count > 3:
        parts.append(
            report_merged_grades(measured, "three grades", [count // 3, count - count // 3])
        )
        parts.append(report_merged_grades(measured, "unequal grades", [1, count - 1]))
    for part in *parts, report_calibration(measured), report_drawn_defects(measured):
        for line in part:
            print(line, flush=True)


if __name__ == "__main__":
    main()
