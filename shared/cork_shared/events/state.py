"""The folds from events to a piece's state and to a lot's counts."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from typing import NamedTuple

from cork_shared.defect_types import RejectionReason
from cork_shared.events.schema import (
    AbstainKind,
    Correction,
    Record,
    Rejection,
    Revert,
    Role,
    Status,
    Undo,
)


class PieceEdits(NamedTuple):
    """The net effect of the corrections, rejections, undos and reverts of one piece."""

    # The grade that a person gave the piece, by its name in the piece's setup.
    correction: str | None = None
    # A correction in force made the piece a sample.
    sampled: bool = False
    undone: bool = False
    # The id of the undo in force, or else of the correction in force.
    last_edit: str | None = None
    rejection: RejectionReason | None = None


class PieceState(NamedTuple):
    """A row of table `pieces`: a `Piece` without its features, and its `PieceEdits`."""

    position: int
    id: str
    lot: str | None
    setup: str
    tray: str | None
    time_ms: int
    clock_trusted: bool
    status: Status
    role: Role | None
    # By its name in the setup, as is `grade_cap`.
    grade: str | None
    abstain_kind: AbstainKind | None
    # The best grade that the rules allow, or None if the events do not say.
    grade_cap: str | None
    # A rule lowered the grade.
    ruled: bool
    confidence: float | None
    # In percent, as the mean of both heads.
    porosity: float | None
    porosity_feature: str | None
    diameter_um: int | None
    ovality_um: int | None
    correction: str | None = None
    sampled: bool = False
    undone: bool = False
    last_edit: str | None = None
    rejection: RejectionReason | None = None
    # The distinct types on its heads, separated by spaces. None if a head was not inspected.
    defects: str | None = None
    # The grade of each head alone, by its name in the setup.
    better_face: str | None = None
    poorer_face: str | None = None

    @property
    def final_grade(self) -> str | None:
        return None if self.undone else get_final_grade(self.status, self.grade, self.correction)

    @property
    def count_key(self) -> "CountKey":
        return CountKey._make(getattr(self, name) for name in CountKey._fields)

    @property
    def is_sample(self) -> bool:
        return not self.undone and (self.status == "taught" or bool(self.sampled))


class CountKey(NamedTuple):
    """The columns of `PieceState` that a lot's counts and its acceptance depend on."""

    setup: str
    status: Status
    grade: str | None
    correction: str | None = None
    abstain_kind: AbstainKind | None = None
    grade_cap: str | None = None
    rejection: RejectionReason | None = None

    @property
    def final_grade(self) -> str | None:
        """The grade in the lot's mix, which a rejected piece does not have."""
        return None if self.rejection else get_final_grade(self.status, self.grade, self.correction)


@dataclass(frozen=True)
class LotCounts:
    """How many pieces of each kind count in a lot. Taught and undone pieces never do."""

    by_key: Counter[CountKey] = field(default_factory=Counter)
    # The readings that are not in `by_key`, because another reading of the same cork is.
    repeat_count: int = 0

    def __add__(self, other: "LotCounts") -> "LotCounts":
        return LotCounts(self.by_key + other.by_key, self.repeat_count + other.repeat_count)

    def __sub__(self, other: "LotCounts") -> "LotCounts":
        return LotCounts(self.by_key - other.by_key, self.repeat_count - other.repeat_count)

    def count(self, predicate: Callable[[CountKey], object]) -> int:
        return sum(count for key, count in self.by_key.items() if predicate(key))

    @property
    def piece_count(self) -> int:
        return self.by_key.total()

    @property
    def refused_count(self) -> int:
        return self.count(lambda key: key.status == "refused" and not key.rejection)

    @property
    def rejected_count(self) -> int:
        return self.count(lambda key: key.rejection)

    @property
    def unsure_count(self) -> int:
        """The unsure pieces that no person has graded."""
        return self.count(
            lambda key: key.status == "unsure" and not (key.correction or key.rejection)
        )

    @property
    def resolved_count(self) -> int:
        """The unsure pieces that a person has graded."""
        return self.count(lambda key: key.status == "unsure" and key.final_grade)

    @property
    def corrected_count(self) -> int:
        """The graded pieces to which a person gave another grade."""
        return self.count(
            lambda key: key.status == "graded" and key.final_grade not in (key.grade, None)
        )

    def count_by_grade(self, get_name: Callable[[str, str], str]) -> Counter[str]:
        """Return the counts by final grade, which `get_name(setup_id, grade)` names."""
        counts: Counter[str] = Counter()
        for key, count in self.by_key.items():
            if grade := key.final_grade:
                counts[get_name(key.setup, grade)] += count
        return counts


def get_final_grade(status: Status, grade: str | None, correction: str | None) -> str | None:
    """Return the grade that a piece counts under, or None if it is refused or still unsure."""
    return correction or (grade if status in ("graded", "taught") else None)


def iter_active_records(
    records: Iterable[tuple[str, Record | None]],
) -> Iterator[tuple[str, Record]]:
    """Yield the `(event id, record)` pairs that no `Revert` in force cancels, in the given order.

    `records` must be in the store's order, in which a revert follows its target. Reverting a
    revert restores its target.
    """
    reverted_ids: set[str] = set()
    active = []
    for event_id, record in reversed(list(records)):
        if record is not None and event_id not in reverted_ids:
            active.append((event_id, record))
            if isinstance(record, Revert):
                reverted_ids.add(record.entry)
    return reversed(active)


def fold_piece_edits(records: Iterable[tuple[str, Record | None]]) -> PieceEdits:
    """Return the net effect of the `(event id, record)` pairs that name one piece.

    The owner's latest correction overrides the operators', since neither saw the other's.
    """
    active = list(iter_active_records(records))
    undo_ids = [event_id for event_id, record in active if isinstance(record, Undo)]
    corrections = [(id_, record) for id_, record in active if isinstance(record, Correction)]
    corrections.sort(key=lambda pair: pair[1].by_owner)
    correction_id, correction = corrections[-1] if corrections else (None, None)
    rejections = [record for _, record in active if isinstance(record, Rejection)]
    rejections.sort(key=lambda record: record.by_owner)
    return PieceEdits(
        correction.grade if correction else None,
        any(record.sampled for _, record in corrections),
        bool(undo_ids),
        undo_ids[-1] if undo_ids else correction_id,
        rejections[-1].reason if rejections else None,
    )
