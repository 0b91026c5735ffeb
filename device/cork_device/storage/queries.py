"""Reads products, lots and running counts from the log."""

import json
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, get_args

from cork_device.storage.database import WritableLog
from cork_shared.events.rig_log import RigLog, derive_link
from cork_shared.events.schema import (
    ClockSet,
    LotEnd,
    LotStart,
    Piece,
    Renaming,
    Role,
    Setup,
    derive_definition,
    parse_event_id,
)
from cork_shared.events.state import LotCounts, PieceState, get_final_grade
from cork_shared.products import Grade, ProductDefinition, ProductLink, ProductLinks, is_subset
from cork_shared.protocol.inventory import Inventory
from cork_shared.protocol.status import LotPart, PieceCounts
from cork_shared.util.names import normalize_name


class ProductResolver:
    """Relates the log's setups to a product as it is now. A new link needs a new instance."""

    def __init__(self, log: RigLog) -> None:
        self._log = log
        self._links = ProductLinks(link for _, link in log.list_records(ProductLink))
        self._renamings = log.list_records(Renaming)
        self._definitions: dict[str, ProductDefinition | None] = {}
        # For the product that was asked about last: by setup, the present name of each grade.
        self._named_product: ProductDefinition | None = None
        self._present_names: dict[str, dict[str, str]] = {}

    def is_of_product(self, setup_id: str, product: ProductDefinition) -> bool:
        definition = self._get_definition(setup_id)
        return bool(definition and definition.id == self._links.resolve_product_id(product.id))

    def get_present_name(self, setup_id: str, name: str, product: ProductDefinition) -> str | None:
        """Return the best grade of `product` that overlaps the setup's grade `name`, if any."""
        if product is not self._named_product:
            self._named_product, self._present_names = product, {}
        if setup_id not in self._present_names:
            definition = self._get_definition(setup_id)
            find_grades = self._links.resolve_definition(product).find_overlapping_grades
            self._present_names[setup_id] = {
                grade.name: overlapping[0].name
                for grade in (definition.grades if definition else ())
                if (overlapping := find_grades(grade.id))
            }
        return self._present_names[setup_id].get(name)

    def get_setup_name(self, setup_id: str, name: str, product: ProductDefinition) -> str | None:
        """Return a grade of the setup that lies wholly within grade `name` of `product`, if any."""
        definition = self._get_definition(setup_id)
        grade = self._links.resolve_definition(product).get_grade(name)
        if not (definition and grade and self.is_of_product(setup_id, product)):
            return None
        names = [old.name for old in definition.grades if is_subset(old.id, grade.id)]
        return name if name in names else next(iter(names), None)

    def is_same_product(self, first_id: str, second_id: str) -> bool:
        return self._links.resolve_product_id(first_id) == self._links.resolve_product_id(second_id)

    def iter_migration_links(self, inventory: Inventory) -> Iterator[ProductLink]:
        """Yield the links that keep samples without ids with the migrated product of their name.

        Their derived ids differ from the product's if, for example, a restore renamed the rig.
        """
        query = "SELECT DISTINCT setup FROM samples CROSS JOIN pieces USING (position)"
        migrated = {
            (normalize_name(p.name), p.diameter_um): p.id
            for p in inventory.products
            if p.id == derive_definition(inventory.rig, p.name, p.grades, p.diameter_um).id
        }
        for (setup_id,) in self._log.database.execute(query).fetchall() if migrated else ():
            setup, old = self._log.get_setup(setup_id), self._get_definition(setup_id)
            if setup and old and setup.product_id is None:
                target_id = migrated.get((normalize_name(old.name), old.diameter_um))
                if target_id and not any(
                    self.is_same_product(old.id, p.id) for p in inventory.products
                ):
                    yield ProductLink(old.id, target_id, {})

    def _get_definition(self, setup_id: str) -> ProductDefinition | None:
        """Return the setup's grades under their names in it, with today's ids."""
        if setup_id not in self._definitions:
            definition = None
            if setup := self._log.get_setup(setup_id):
                definition = self._apply_renamings(setup, parse_event_id(setup_id)[1])
            self._definitions[setup_id] = definition and self._links.resolve_definition(definition)
        return self._definitions[setup_id]

    def _apply_renamings(self, setup: Setup, seq: int) -> ProductDefinition:
        """One by one, since a swap of two names in format 2 leaves the derived id unchanged."""
        product = setup.definition
        for event, renaming in self._renamings:
            if event.seq > seq and setup.product_id is None and renaming.product == product.name:
                link = derive_link(renaming, setup.rig)
                links = ProductLinks([replace(link, source_id="old")])
                grades = (
                    Grade(links.resolve_grade_id("old", g.id), g.name) for g in product.grades
                )
                product = ProductDefinition(
                    link.target_id, renaming.new_product, product.diameter_um, tuple(grades)
                )
        return product


@dataclass
class LotHistory:
    """The parts of one lot on this rig."""

    start: LotStart
    # Oldest first.
    parts: list[LotPart] = field(default_factory=list)
    # Of the ended parts, undone ones included.
    piece_count: int = 0
    is_open: bool = False
    # Of its last start or end. None if the clock was a guess then.
    last_time_ms: int | None = None


def list_lots(log: RigLog) -> list[LotHistory]:
    """Return the lots in the order of their last starts."""
    lots: dict[str, LotHistory] = {}
    lots_by_part: dict[str, LotHistory] = {}
    ids_by_name: dict[str, str] = {}
    shifts_ms = {event.boot: clock.shift_ms for event, clock in log.list_records(ClockSet)}
    for event in log.list_events("lot_start", "lot_end"):
        match record := event.decode_record():
            case LotStart():
                lot_id = record.lot or event.id
                if record.product_id is None:
                    lot_id = ids_by_name.setdefault(normalize_name(record.name), event.id)
                lot = lots[lot_id] = lots_by_part[event.id] = lots.pop(lot_id, LotHistory(record))
                lot.parts.append(
                    LotPart(event.id, record.name, event.time_ms, record.origin, lot_id)
                )
                lot.start, lot.is_open = record, True
            case LotEnd() if record.lot in lots_by_part:
                lot = lots_by_part[record.lot]
                lot.piece_count, lot.is_open = lot.piece_count + record.pieces, False
            case _:
                continue
        shift_ms = 0 if event.clock_trusted else shifts_ms.get(event.boot)
        lot.last_time_ms = None if shift_ms is None else event.time_ms + shift_ms
    return list(lots.values())


def get_piece_setup(log: RigLog, piece_id: str) -> Setup | None:
    piece = log.get_record(piece_id)
    return log.get_setup(piece.setup) if isinstance(piece, Piece) else None


MAX_POSITION = 1 << 62

_SAMPLE_COUNT_QUERY = """
SELECT setup, role, grade, correction, count(*) FROM samples CROSS JOIN pieces USING (position)
WHERE position BETWEEN :first AND :last AND NOT undone GROUP BY 1, 2, 3, 4"""
# Each row says whether its pieces or samples are on no USB stick either.
_UNPULLED_COUNT_QUERY = """
SELECT 'piece', position > copied.seq, count(*)
FROM copied, sessions LEFT JOIN acknowledgements ON session_id = sessions.id CROSS JOIN pieces
ON position BETWEEN max(:first, first_seq, coalesce(acknowledged_seq, 0) + 1)
    AND min(:last, last_seq)
WHERE last_seq >= :first GROUP BY 2
UNION ALL SELECT 'sample', since > copied.seq, count(*)
FROM copied, unsaved CROSS JOIN pieces USING (position)
WHERE position BETWEEN :first AND :last AND NOT presumed AND NOT undone GROUP BY 2"""


class SampleCounts(NamedTuple):
    by_grade: dict[str, int]
    # An unsorted piece that was given a grade counts under that grade instead.
    by_role: dict[Role, int]
    total: int


class RunningCounts:
    """Counts the pieces of the lot with `part_ids`, or with none those that come from now on."""

    def __init__(
        self,
        log: WritableLog,
        resolver: ProductResolver,
        product: ProductDefinition,
        part_ids: Sequence[str],
    ) -> None:
        self._log, self._resolver, self._product = log, resolver, product
        self._first_position = (
            parse_event_id(part_ids[0])[1] if part_ids else log.get_last_seq() + 1
        )
        self._part_ids = json.dumps(part_ids or [""])
        self._pieces = self._count_pieces(0, MAX_POSITION)
        self.recount()

    def get_filter(self) -> tuple[str, tuple[object, ...]]:
        """Return the SQL condition, with its values, that selects the counted pieces."""
        where = "position >= ? AND coalesce(lot, '') IN (SELECT value FROM json_each(?))"
        return where, (self._first_position, self._part_ids)

    def recount_if_stale(self) -> None:
        """An export writes through a connection of its own, perhaps in another process."""
        if self._log.select_value("PRAGMA data_version") != self._data_version:
            self.recount()

    def recount(self) -> None:
        self._data_version: int = self._log.select_value("PRAGMA data_version")
        self._samples = self._count_rows(_SAMPLE_COUNT_QUERY, 0, MAX_POSITION)
        self._unpulled = self._count_rows(_UNPULLED_COUNT_QUERY, 0, MAX_POSITION)
        self.samples = self.count_samples(self._product)
        self._update_counts()

    def add_pieces(self, states: Sequence[PieceState]) -> None:
        """Count pieces that were just appended. It is quicker than `track_edit`."""
        self._unpulled["piece", True] += len(states)
        if taught := [state for state in states if state.status == "taught"]:
            self._unpulled["sample", True] += len(taught)
            self._samples.update((state.setup, state.role, state.grade, None) for state in taught)
            self.samples = self.count_samples(self._product)
        if states:
            first = states[0].position
            earlier = self._list_other_readings(first, MAX_POSITION)
            self._pieces += self._count_pieces(first, MAX_POSITION, earlier)
            if earlier:
                self._pieces -= self._count_pieces(first, first - 1, earlier)
            self._update_counts()

    @contextmanager
    def track_edit(self, first: int, last: int) -> Iterator[None]:
        """Wrap a write that changes only the pieces at positions `first` to `last`."""
        others = self._list_other_readings(first, last)
        before = self._count_pieces(first, last, others)
        with self.track_eviction(first, last):
            yield
        self._pieces = self._pieces + self._count_pieces(first, last, others) - before
        self._update_counts()

    @contextmanager
    def track_eviction(self, first: int, last: int) -> Iterator[None]:
        """Wrap an eviction at positions `first` to `last`. The pieces' results go on counting."""
        samples, unpulled = (
            self._count_rows(query, first, last)
            for query in (_SAMPLE_COUNT_QUERY, _UNPULLED_COUNT_QUERY)
        )
        yield
        self._unpulled = (
            self._unpulled + self._count_rows(_UNPULLED_COUNT_QUERY, first, last) - unpulled
        )
        if (new_samples := self._count_rows(_SAMPLE_COUNT_QUERY, first, last)) != samples:
            self._samples = self._samples + new_samples - samples
            self.samples = self.count_samples(self._product)

    def count_samples(self, product: ProductDefinition) -> SampleCounts:
        by_grade = dict.fromkeys(product.grade_names, 0)
        by_role: dict[Role, int] = dict.fromkeys(get_args(Role), 0)
        for (setup_id, role, grade, correction), count in self._samples.items():
            if not self._resolver.is_of_product(setup_id, product):
                continue
            if final_grade := get_final_grade("taught", grade, correction):
                if name := self._resolver.get_present_name(setup_id, final_grade, product):
                    by_grade[name] += count
            elif role in by_role:
                by_role[role] += count
        return SampleCounts(by_grade, by_role, sum(by_grade.values()) + sum(by_role.values()))

    def get_unpulled(self, kind: str) -> tuple[int, int]:
        """Return how many of `kind` "piece" or "sample" are not pulled, and not copied either."""
        uncopied_count = self._unpulled[kind, True]
        return self._unpulled[kind, False] + uncopied_count, uncopied_count

    def _update_counts(self) -> None:
        pieces, product = self._pieces, self._product
        by_grade = pieces.count_by_grade(
            lambda setup_id, name: self._resolver.get_present_name(setup_id, name, product) or name
        )
        self.counts = PieceCounts(
            dict.fromkeys(product.grade_names, 0) | by_grade,
            pieces.unsure_count,
            pieces.refused_count,
            pieces.corrected_count,
            pieces.repeat_count,
        )

    def _list_other_readings(self, first: int, last: int) -> list[int]:
        """Return the positions outside `first` to `last` that show a cork of that range."""
        readings = self._log.list_readings("position BETWEEN ? AND ?", first, last)
        return [piece.position for piece in readings if not first <= piece.position <= last]

    def _count_pieces(self, first: int, last: int, others: Sequence[int] = ()) -> LotCounts:
        """Count the positions `first` to `last` and `others`."""
        return self._log.count_pieces(
            "(position BETWEEN ? AND ? OR position IN (SELECT value FROM json_each(?)))"
            " AND coalesce(lot, '') IN (SELECT value FROM json_each(?))",
            max(first, self._first_position),
            last,
            json.dumps(others),
            self._part_ids,
        )

    def _count_rows(self, query: str, first: int, last: int) -> Counter[tuple[Any, ...]]:
        rows = self._log.database.execute(query, {"first": first, "last": last})
        return Counter({row[:-1]: row[-1] for row in rows})
