"""Finds photographed corks among the lots of a workspace."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cork_host.lots.counts import LotPieces
from cork_host.lots.evidence import list_trays
from cork_host.lots.repository import LotRepository, format_date, open_repository
from cork_host.workspace.lot_state import Lot
from cork_shared.core.message import Message
from cork_shared.cork_index import CorkMatch, Reading
from cork_shared.events.repeats import LotIndex
from cork_shared.events.schema import Piece, Status
from cork_shared.scene import Scene
from cork_shared.types import HeadRoi
from cork_shared.vision.detection.rectify import rectify_head
from cork_shared.vision.quality.descriptor import compute_descriptor

NOT_FOUND = Message("not one of ours")
# Another camera may put the rim on the other edge of a chamfer, so each head is tried at these
# percentages of its radius.
_RADIUS_PERCENTS = (100, 96, 104)

# The readings of one photographed cork, one for each of `_RADIUS_PERCENTS`.
TraceQuery = tuple[Reading, ...]


@dataclass(frozen=True)
class Trace:
    """The reading under which a cork counts in the latest lot that holds it."""

    lot: str
    lot_id: str
    piece_id: str
    # Both None for a cork that was shown alone.
    tray: int | None
    place: str | None
    # "graded" also if a person gave the grade.
    status: Status
    # The best guess if it is unsure, and None if it was refused.
    grade: str | None
    # In ISO format. None if the rig's clock was not set.
    date: str | None
    # In thousandths.
    similarity: int
    # The names of the earlier lots that hold it too.
    other_lots: tuple[str, ...]

    def describe(self) -> Message:
        values: dict[str, Any] = {"lot": self.lot} | ({"grade": self.grade} if self.grade else {})
        if self.tray is None or self.place is None:
            if self.status == "unsure":
                return Message("{lot}, unsure, best guess {grade}", **values)
            if self.grade:
                return Message("{lot}, graded {grade}", **values)
            return Message("{lot}, not graded", **values)
        values |= {"tray": self.tray, "place": self.place}
        if self.status == "unsure":
            return Message("{lot}, tray {tray}, {place}, unsure, best guess {grade}", **values)
        if self.grade:
            return Message("{lot}, tray {tray}, {place}, graded {grade}", **values)
        return Message("{lot}, tray {tray}, {place}, not graded", **values)


def build_query(rois: Sequence[HeadRoi]) -> TraceQuery:
    """Return the query for the cork whose one or two heads are `rois`.

    One head is enough, since wine or a corkscrew may have spoiled the other.
    """
    heads = [rectify_head(roi.frame, roi.circle) for roi in rois]
    return tuple(
        Reading(
            b"".join(
                compute_descriptor(frame, circle._replace(radius=circle.radius * percent // 100))
                for frame, circle in heads
            ),
            is_complete=False,
        )
        for percent in _RADIUS_PERCENTS
    )


def trace_scene(root: Path, scene: Scene) -> list[Trace | None]:
    """Return the trace in workspace `root` of each piece of `scene`, which has its frames."""

    return trace_corks(root, [build_query(piece.rois) for piece in scene.pieces])


def trace_corks(root: Path, queries: Sequence[TraceQuery]) -> list[Trace | None]:
    """Return for each of `queries` its trace, or None if no lot of workspace `root` holds it."""
    readings = [reading for query in queries for reading in query]
    hits: list[list[tuple[Lot, str, int]]] = [[] for _ in queries]
    with open_repository([root]) as repository:
        for lot in repository.lots.values():
            index = LotIndex(repository.store, lot.part_ids)
            matches = iter(
                index.find_matches(readings) if index.piece_ids else [None] * len(readings)
            )
            for query, query_hits in zip(queries, hits, strict=True):
                found: list[CorkMatch] = [match for _ in query if (match := next(matches))]
                if best := max(found, key=lambda m: (m.head_count, m.similarity), default=None):
                    query_hits.append((lot, index.piece_ids[best.row], best.similarity))
        return list(map(_TraceBuilder(repository).build_trace, hits))


class _TraceBuilder:
    """Reads each lot's grade names and tray numbers once."""

    def __init__(self, repository: LotRepository) -> None:
        self._repository = repository
        self._lots: dict[str | None, tuple[LotPieces, dict[str, int]]] = {}

    def build_trace(self, hits: Sequence[tuple[Lot, str, int]]) -> Trace | None:
        """`hits` holds the lot, piece id and similarity of each match, oldest lot first."""
        store, counted = self._repository.store, []
        for lot, piece_id, similarity in hits:
            if lot.id not in self._lots:
                numbers = {tray.id: tray.number for tray in list_trays(self._repository, lot)}
                self._lots[lot.id] = self._repository.get_pieces(lot), numbers
            repeat_ids = self._lots[lot.id][0].repeat_ids
            readings = store.list_readings("id = ?", piece_id) or store.select_pieces(
                "id = ?", piece_id
            )
            counted += [
                (lot, piece, similarity)
                for piece in readings
                if piece.lot in lot.part_ids and not piece.undone and piece.id not in repeat_ids
            ]
        if not counted:
            return None
        lot, piece, similarity = counted[-1]
        (pieces, numbers), record = self._lots[lot.id], store.get_record(piece.id)
        time_ms, is_trusted = store.correct_time(piece.id, piece.time_ms, piece.clock_trusted)
        return Trace(
            str(lot.name),
            str(lot.id),
            piece.id,
            numbers.get(piece.tray or ""),
            record.place if isinstance(record, Piece) else None,
            "graded" if piece.final_grade else piece.status,
            pieces.get_grade_name(piece, piece.final_grade or piece.grade),
            format_date(time_ms if is_trusted else None),
            similarity,
            tuple(str(other.name) for other, _, _ in counted[:-1]),
        )
