"""The blind inter-rater test: its stored answers, and the sorters' and model's agreement."""

import random
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from pathlib import Path
from statistics import fmean, median_high, median_low
from typing import Literal

import msgspec

from cork_host import journal
from cork_host.dataset.product_file import bind_grades
from cork_host.product.directory import WorkspaceProduct
from cork_host.product.editing import DatasetContents, concurrent_change_error, edit_dataset
from cork_host.product.labeling import Scores, sample_evenly
from cork_host.util.file_errors import build_damaged_file_error, build_later_format_error
from cork_host.util.intervals import compute_binomial_interval, compute_mean_interval
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.core.predictor import MIN_GRADES
from cork_shared.products import GradeId, is_subset
from cork_shared.protocol.inventory import validate_name
from cork_shared.util.files import write_atomically
from cork_shared.util.names import normalize_name

# Grade indexes by piece id.
GradesByPiece = Mapping[str, int]
ComparisonOutcome = Literal["better", "poorer", "no clear difference"]

SORTER_TEST_FILE = "sorter-test.json"
# The answers by test id and sorter. They are not the owner's changes, so they bypass the journal.
ANSWERS_FILE = "sorter-answers.json"
SORTER_TEST_FORMAT = 1
TEST_PIECE_COUNT, REPEATED_PIECE_COUNT = 50, 15
MIN_PIECE_COUNT = 20
# On one piece, the model's lead is largest when it matches one of two sorters who disagree.
_MIN_DIFFERENCE, _MAX_DIFFERENCE = -1, 0.5


@dataclass(frozen=True)
class FractionEstimate:
    """A fraction with its 95% confidence interval."""

    share: float
    low: float
    high: float


@dataclass(frozen=True)
class Agreement:
    pieces: int
    same: FractionEstimate
    within_one: float


@dataclass(frozen=True)
class SorterComparison:
    pieces: int
    model_with_sorters: FractionEstimate
    sorters_with_each_other: FractionEstimate
    difference: FractionEstimate

    @property
    def outcome(self) -> ComparisonOutcome:
        if self.difference.high < 0:
            return "poorer"
        return "better" if self.difference.low > 0 else "no clear difference"


def compute_agreement(first: GradesByPiece, second: GradesByPiece) -> Agreement | None:
    """Return the agreement on the pieces that both graded, or None if there are none."""
    distances = [abs(first[piece] - second[piece]) for piece in first.keys() & second.keys()]
    if not distances:
        return None
    within_one = sum(distance <= 1 for distance in distances) / len(distances)
    same_count = distances.count(0)
    same = FractionEstimate(
        same_count / len(distances), *compute_binomial_interval(same_count, len(distances))
    )
    return Agreement(len(distances), same, within_one)


def compare_with_sorters(
    model: GradesByPiece, sorters: Sequence[GradesByPiece]
) -> SorterComparison | None:
    """Compare the model's agreement with the sorters to their agreement with each other.

    Return None if the model and two sorters graded fewer than `MIN_PIECE_COUNT` common pieces. The
    answers about one piece are not independent, so each piece is one observation.
    """
    rows = []
    for piece in sorted(model):
        if len(answers := [sorter[piece] for sorter in sorters if piece in sorter]) > 1:
            pairs = [a == b for a, b in combinations(answers, 2)]
            rows.append((answers.count(model[piece]) / len(answers), sum(pairs) / len(pairs)))
    if len(rows) < MIN_PIECE_COUNT:
        return None
    return SorterComparison(
        len(rows),
        _estimate_mean([with_model for with_model, _ in rows], 0, 1),
        _estimate_mean([among_sorters for _, among_sorters in rows], 0, 1),
        _estimate_mean(
            [with_model - among_sorters for with_model, among_sorters in rows],
            _MIN_DIFFERENCE,
            _MAX_DIFFERENCE,
        ),
    )


def _estimate_mean(values: Sequence[float], minimum: float, maximum: float) -> FractionEstimate:
    return FractionEstimate(fmean(values), *compute_mean_interval(values, minimum, maximum))


class SorterTest(msgspec.Struct):
    id: str
    grades: tuple[str, ...]
    pieces: tuple[str, ...]
    # These are shown a second time.
    repeated: tuple[str, ...]
    # Each sorter's grades so far, in the order of `get_presentation_order`. None stands for a
    # piece that was removed from the product before it could be shown.
    answers: dict[str, list[str | None]]
    format: int = SORTER_TEST_FORMAT
    # The ids of `grades`. A test that was started before grades had ids has none.
    grade_ids: tuple[GradeId, ...] = ()

    def get_presentation_order(self, sorter: str) -> list[str]:
        """Return the order for `sorter`. A piece repeats only after a third of the test."""

        def shuffle_pieces(pieces: Sequence[str], salt: str) -> list[str]:
            # Python promises the same numbers from `random()` in every version, but not `shuffle`.
            draw = random.Random(f"{self.id} {sorter} {salt}").random
            return sorted(pieces, key=lambda _: draw())

        unrepeated = shuffle_pieces(
            [piece for piece in self.pieces if piece not in self.repeated], "once"
        )
        gap = (len(self.pieces) + len(self.repeated)) // 3
        early, late = unrepeated[gap:][::2], unrepeated[gap:][1::2]
        first, again = shuffle_pieces([*self.repeated, *early], "first"), [*self.repeated, *late]
        return [*first, *unrepeated[:gap], *shuffle_pieces(again, "again")]

    def is_finished_by(self, sorter: str) -> bool:
        return len(self.answers[sorter]) == len(self.pieces) + len(self.repeated)


@dataclass(frozen=True)
class SorterGrades:
    first: GradesByPiece
    repeated: GradesByPiece


def read_sorter_test(product: WorkspaceProduct) -> SorterTest | None:
    path = product.directory / SORTER_TEST_FILE
    try:
        test = msgspec.json.decode(path.read_bytes(), type=SorterTest)
    except FileNotFoundError:
        return None
    except msgspec.DecodeError as error:
        raise build_damaged_file_error(path, error) from None
    if test.format > SORTER_TEST_FORMAT:
        raise build_later_format_error(path)
    stored_answers = _read_answers(product).get(test.id, {})
    test.answers = {name: stored_answers.get(name, old) for name, old in test.answers.items()}
    return test


def _read_answers(product: WorkspaceProduct) -> dict[str, dict[str, list[str | None]]]:
    path = product.directory / ANSWERS_FILE
    try:
        return msgspec.json.decode(path.read_bytes(), type=dict[str, dict[str, list[str | None]]])
    except FileNotFoundError:
        return {}
    except msgspec.DecodeError as error:
        raise build_damaged_file_error(path, error) from None


def start_sorter_test(product: WorkspaceProduct, scores: Scores) -> Message:
    """Start a test of pieces that are evenly spread by score, replacing any earlier test."""
    label = Message("Started a test of the sorters", id="sorter_test.started")
    with edit_dataset(product, label) as edit:
        contents = edit.contents
        ranked_ids = sorted(contents.pieces.keys() & scores.keys(), key=scores.__getitem__)
        if len(contents.grades) < MIN_GRADES:
            raise InputRejectedError(
                Message("a product needs 2 to 12 grades, each with its own name")
            )
        if len(ranked_ids) < MIN_PIECE_COUNT:
            raise InputRejectedError(
                Message("the test needs {count} pieces; add more photos", count=MIN_PIECE_COUNT)
            )
        pieces = contents.get_pieces(sample_evenly(ranked_ids, TEST_PIECE_COUNT))
        names = tuple(edit.move_piece(piece, Path(piece.files.files[0]).parent) for piece in pieces)
        repeated = sample_evenly(names, len(names) * REPEATED_PIECE_COUNT // TEST_PIECE_COUNT)
        test = SorterTest(secrets.token_hex(4), contents.grades, names, tuple(repeated), {})
        test.grade_ids = tuple(grade.id for grade in contents.definition.grades)
        edit.write_definition(contents.definition)
        _write_sorter_test(edit.transaction, product, test)
    return label


def add_sorter(product: WorkspaceProduct, typed_name: str) -> str:
    """Add a sorter to the test, and return the validated name."""
    name = validate_name(typed_name)
    with journal.open_transaction(
        product.root, Message("Added the sorter {name}", id="sorter_test.sorter_added", name=name)
    ) as transaction:
        test = _require_sorter_test(product)
        if normalize_name(name) in map(normalize_name, test.answers):
            raise InputRejectedError(
                Message("there is a sorter of this name already; add a surname")
            )
        test.answers[name] = []
        _write_sorter_test(transaction, product, test)
    return name


def record_answer(
    product: WorkspaceProduct, test_id: str, sorter: str, presentation_index: int, grade: str | None
) -> None:
    """Store one answer at once. An earlier `presentation_index` overwrites that answer."""
    with journal.lock_workspace(product.root):
        test = _require_sorter_test(product)
        answers = test.answers.get(sorter)
        if test.id != test_id or answers is None or grade not in (*test.grades, None):
            raise concurrent_change_error()
        last_index = len(test.pieces) + len(test.repeated) - 1
        if not 0 <= presentation_index <= min(len(answers), last_index):
            raise concurrent_change_error()
        answers[presentation_index : presentation_index + 1] = [grade]
        stored_answers = _read_answers(product)
        stored_answers.setdefault(test.id, {})[sorter] = answers
        write_atomically(product.directory / ANSWERS_FILE, msgspec.json.encode(stored_answers))


def get_current_sorter_grades(
    test: SorterTest, contents: DatasetContents
) -> dict[str, SorterGrades]:
    """Return the grades of each sorter who has finished, except those split since."""
    definition = contents.definition
    bound_grades = bind_grades(definition, test.grades, contents.directory).grades
    grade_ids = test.grade_ids or [grade.id for grade in bound_grades]
    grade_indexes = {
        name: index
        for name, grade_id in zip(test.grades, grade_ids, strict=False)
        for index, grade in enumerate(definition.grades)
        if is_subset(grade_id, grade.id)
    }
    grades_by_sorter = {}
    for sorter in filter(test.is_finished_by, test.answers):
        first: dict[str, int] = {}
        repeated: dict[str, int] = {}
        presented_ids = set()
        for piece, grade in zip(
            test.get_presentation_order(sorter), test.answers[sorter], strict=True
        ):
            if grade and grade in grade_indexes:
                (repeated if piece in presented_ids else first)[piece] = grade_indexes[grade]
            presented_ids.add(piece)
        grades_by_sorter[sorter] = SorterGrades(first, repeated)
    return grades_by_sorter


def compute_consensus_labels(test: SorterTest, contents: DatasetContents) -> dict[str, int]:
    """Return the sorters' median grade, by id, of each piece that no person had labeled.

    The earlier sorter breaks a tie between two medians, since dropping the pieces that they
    disagree on would bias the model's error downwards.
    """
    sorters = [sorter.first for sorter in get_current_sorter_grades(test, contents).values()]
    grades = {}
    for piece in filter(None, map(contents.pieces.get, test.pieces)):
        answers = [sorter[piece.id] for sorter in sorters if piece.id in sorter]
        if answers and (piece.grade is None or piece.name in contents.pseudo_labeled_names):
            medians = median_low(answers), median_high(answers)
            grades[piece.id] = next(grade for grade in answers if grade in medians)
    return grades


def apply_sorter_labels(product: WorkspaceProduct) -> Message:
    """Apply the consensus labels. They were given blind, so they count in the model's error."""
    label = Message("Filed the pieces as the sorters graded them", id="sorter_test.labels_applied")
    with edit_dataset(product, label) as edit:
        contents = edit.contents
        directories = list(map(contents.get_grade_directory, contents.grades))
        test = _require_sorter_test(product)
        for name, grade in compute_consensus_labels(test, contents).items():
            edit.move_piece(contents.pieces[name], directories[grade])
            edit.pseudo_labeled_names.discard(name)
            edit.manually_labeled_names.add(name)
    return label


def _require_sorter_test(product: WorkspaceProduct) -> SorterTest:
    if (test := read_sorter_test(product)) is None:
        raise concurrent_change_error()
    return test


def _write_sorter_test(
    transaction: journal.Transaction, product: WorkspaceProduct, test: SorterTest
) -> None:
    transaction.write_file(
        product.directory / SORTER_TEST_FILE, msgspec.json.format(msgspec.json.encode(test))
    )
