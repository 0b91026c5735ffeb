"""The fold from events to lots: which parts each has, and what the owner has stated of it.

A part is one `LotStart`. It belongs to one member, which has an id, a name and details of its own.
A lot is one member, or several that are joined. Joining overwrites nothing.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, Literal

from msgspec import UNSET

from cork_shared.events.schema import (
    AcceptanceCriterion,
    Basis,
    LotEdit,
    LotEnd,
    LotJoin,
    LotSeparation,
    LotStart,
    Origin,
    PartMove,
    PartyRole,
    Record,
    parse_event_id,
)
from cork_shared.util.names import normalize_name

if TYPE_CHECKING:
    from cork_host.workspace.store import WorkspaceStore

StatedOrigin = Origin | Literal["unknown"] | None
# The fields of `LotEdit` that a joined lot takes from the first member that has stated them.
_SHARED_FIELDS = (
    "party",
    "party_is",
    "agreed",
    "basis",
    "price_paid",
    "reference_lot",
    "checked_by",
    "made_for",
)


@dataclass(frozen=True)
class LotDetails:
    """The net effect of the `LotEdit` events of a lot."""

    party: str = ""
    party_is: PartyRole = "supplier"
    agreed: tuple[AcceptanceCriterion, ...] = ()
    size: int | None = None
    origin: StatedOrigin = None
    reference_lot: str | None = None
    checked_by: str = ""
    made_for: str = ""
    # None if nobody said, which is taken as "sorter".
    basis: Basis | None = None
    price_paid: float | None = None


@dataclass(frozen=True)
class LotPart:
    id: str
    member_id: str
    # None if the record of its start is damaged.
    name: str | None
    product: str
    # None before log format 3.
    product_id: str | None
    started_ms: int
    clock_trusted: bool
    # As its start recorded it, or as the owner has stated it since.
    origin: Origin | None = None
    # All None while the part is open.
    ended_ms: int | None = None
    end_seq: int | None = None
    pieces_taken: int | None = None


@dataclass(frozen=True)
class Lot:
    # Both None for all the pieces of the logs, in a lot or not.
    id: str | None
    name: str | None
    # Oldest first, without the removed ones.
    parts: tuple[LotPart, ...]
    details: LotDetails = field(default_factory=LotDetails)
    # The name of each member by its id. The first is the lot's own.
    members: dict[str, str] = field(default_factory=dict)

    @property
    def part_ids(self) -> tuple[str, ...]:
        return tuple(part.id for part in self.parts)

    @property
    def origin(self) -> Origin | None:
        """None if it is not known, or if the parts differ."""
        if stated := self.details.origin:
            return None if stated == "unknown" else stated
        origins = {part.origin for part in self.parts}
        return origins.pop() if len(origins) == 1 else None

    @property
    def is_open(self) -> bool:
        return any(part.ended_ms is None for part in self.parts)

    def with_details(self, **changes: Any) -> "Lot":
        return replace(self, details=replace(self.details, **changes))


class LotState:
    """A snapshot of the lots of one store."""

    def __init__(self, store: "WorkspaceStore") -> None:
        self.reverted_ids = set(store.get_active_reverts())
        # By id, oldest first, removed ones included.
        self.parts = {part.id: part for part in _read_parts(store)}
        # The next three are keyed by member id.
        self._stated_fields: dict[str, dict[str, Any]] = {}
        self._origin_edits: dict[str, LotEdit] = {}
        self._groups: dict[str, list[str]] = {}
        self._size_edits: list[LotEdit] = []
        for event, record in store.list_records(LotEdit, LotJoin, LotSeparation, PartMove):
            if event.id not in self.reverted_ids:
                self._apply_record(event.id, record)
        # By id, oldest first. A lot whose parts are all removed is left out.
        self.lots = {str(lot.id): lot for lot in self._build_lots()}

    def get_lot(self, lot_id: str | None) -> Lot | None:
        """Return the lot that has the member `lot_id`."""
        return self.lots.get(self._get_group(lot_id)[0]) if lot_id else None

    def get_lot_of_part(self, part_id: str | None) -> Lot | None:
        part = self.parts.get(part_id or "")
        return self.get_lot(part.member_id) if part and part.id not in self.reverted_ids else None

    def find_by_name(self, name: str) -> list[Lot]:
        key = normalize_name(name)
        return [lot for lot in self.lots.values() if normalize_name(str(lot.name)) == key]

    def plan_legacy_joins(self, new_part_ids: set[str]) -> Iterator[LotJoin | PartMove]:
        """Yield the events that keep starts of formats 1 and 2 with one name in one lot."""
        legacy_lots = [
            lot for lot in self.lots.values() if not any(part.product_id for part in lot.parts)
        ]
        legacy_lots.sort(key=lambda lot: new_part_ids.issuperset(lot.part_ids))
        first_ids: dict[str, str] = {}
        for lot in legacy_lots:
            lot_id = str(lot.id)
            first_id = first_ids.setdefault(normalize_name(str(lot.name)), lot_id)
            if first_id != lot_id and new_part_ids.issuperset(lot.part_ids):
                is_plain = lot.part_ids == (lot_id,) and lot_id not in self._stated_fields
                yield PartMove(lot_id, first_id) if is_plain else LotJoin(first_id, lot_id)

    def _get_group(self, member_id: str) -> list[str]:
        """Return the members that are joined with `member_id`. They all share this list."""
        return self._groups.setdefault(member_id, [member_id])

    def _apply_record(self, event_id: str, record: Record) -> None:
        match record:
            case LotEdit():
                values = ((name, getattr(record, name)) for name in ("name", *_SHARED_FIELDS))
                stated_fields = {name: value for name, value in values if value is not UNSET}
                self._stated_fields.setdefault(record.lots[0], {}).update(stated_fields)
                if record.origin is not UNSET:
                    self._origin_edits |= dict.fromkeys(record.lots, record)
                if record.size is not UNSET:
                    self._size_edits.append(record)
            case LotJoin():
                group, other_group = self._get_group(record.lot), self._get_group(record.other)
                if group is not other_group:
                    group += other_group
                    self._groups |= dict.fromkeys(other_group, group)
            case LotSeparation():
                self._get_group(record.lot).remove(record.lot)
                del self._groups[record.lot]
            case PartMove() if part := self.parts.get(record.part):
                member_id = record.lot or event_id
                if record.name is not None:
                    fields = self._stated_fields.get(part.member_id, {})
                    self._stated_fields[member_id] = fields | {"name": record.name}
                    if edit := self._origin_edits.get(part.member_id):
                        self._origin_edits[member_id] = edit
                self.parts[part.id] = replace(part, member_id=member_id)

    def _build_lots(self) -> Iterator[Lot]:
        parts_by_lot: dict[str, list[LotPart]] = {}
        for part in self.parts.values():
            if part.id not in self.reverted_ids:
                parts_by_lot.setdefault(self._get_group(part.member_id)[0], []).append(part)
        for lot_id, parts in parts_by_lot.items():
            member_ids = self._get_group(lot_id)
            fields: dict[str, Any] = {}
            for member_id in reversed(member_ids):
                fields |= self._stated_fields.get(member_id, {})
            fields.pop("name", None)
            stated_origins = [self._get_stated_origin(part) for part in parts]
            origin = stated_origins[0] if len(set(stated_origins)) == 1 else None
            details = LotDetails(**fields, origin=origin, size=self._get_size(member_ids, parts))
            members = {member_id: self._get_name(member_id, parts) for member_id in member_ids}
            parts = list(map(_apply_origin, parts, stated_origins))
            yield Lot(lot_id, members[lot_id], tuple(parts), details, members)

    def _get_name(self, member_id: str, parts: Sequence[LotPart]) -> str:
        first_part = self.parts.get(member_id, parts[0])
        stated_name = self._stated_fields.get(member_id, {}).get("name")
        return stated_name or first_part.name or f"? {first_part.id}"

    def _get_stated_origin(self, part: LotPart) -> StatedOrigin:
        edit = self._origin_edits.get(part.member_id)
        # Taking a sorted part for a received one could pass a failing lot.
        if edit is None or (part.origin == "sorted" and part.id not in edit.parts):
            return None
        return edit.origin or None

    def _get_size(self, member_ids: Sequence[str], parts: Sequence[LotPart]) -> int | None:
        """Return the sum of the latest sizes that were stated of disjoint sets of the members."""
        uncovered_ids, size = set(member_ids), 0
        required_ids = {part.member_id for part in parts}
        for edit in reversed(self._size_edits):
            if uncovered_ids.issuperset(edit.lots) and not required_ids.isdisjoint(edit.lots):
                stated_parts = filter(None, map(self.parts.get, edit.parts))
                if not edit.size or any(part.member_id not in edit.lots for part in stated_parts):
                    return None
                uncovered_ids.difference_update(edit.lots)
                size += edit.size
        return size if required_ids.isdisjoint(uncovered_ids) else None


def _apply_origin(part: LotPart, stated_origin: StatedOrigin) -> LotPart:
    return (
        replace(part, origin=None if stated_origin == "unknown" else stated_origin)
        if stated_origin
        else part
    )


def _read_parts(store: "WorkspaceStore") -> list[LotPart]:
    parts = {}
    for event, start in store.list_records(LotStart):
        time = store.correct_time(event.id, event.time_ms, event.clock_trusted)
        product = start.product, start.product_id
        parts[event.id] = LotPart(
            event.id, start.lot or event.id, start.name, *product, *time, start.origin
        )
    # Pieces name their part by its start, so they stay together when that is damaged.
    for part_id in store.list_damaged_ids():
        if part_id not in parts and (piece := store.get_first_piece(part_id)):
            time = store.correct_time(piece.id, piece.time_ms, piece.clock_trusted)
            setup = store.require_setup(piece.setup)
            parts[part_id] = LotPart(part_id, part_id, None, setup.product, setup.product_id, *time)
    for event, end in store.list_records(LotEnd):
        if part := parts.get(end.lot):
            ended_ms = store.correct_time(event.id, event.time_ms, event.clock_trusted)[0]
            parts[part.id] = replace(
                part, ended_ms=ended_ms, end_seq=event.seq, pieces_taken=end.pieces
            )
    return sorted(parts.values(), key=lambda part: (part.started_ms, parse_event_id(part.id)[::-1]))
