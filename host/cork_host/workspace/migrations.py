"""Migrates `log.sqlite`, and format 2's `lots.json` and `.withdrawn/` with their undo history."""

import hashlib
import json
import sqlite3
from collections.abc import Collection, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, NamedTuple

import msgspec

from cork_host.journal import list_replacements
from cork_host.util.file_errors import build_later_format_error
from cork_host.util.text_input import read_text
from cork_host.workspace.dataset_migration import migrate_datasets
from cork_host.workspace.lot_state import LotPart, LotState
from cork_host.workspace.store import (
    APPLICATION_ID,
    LEGACY_NOTES_FILE_NAME,
    WorkspaceStore,
    get_time_ms,
)
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.events.schema import (
    MAX_CRITERION_COUNT,
    AcceptanceCriterion,
    Correction,
    Event,
    EventId,
    GradePrice,
    LotEdit,
    LotJoin,
    LotSeparation,
    LotSize,
    Origin,
    PartyRole,
    Price,
    PriceChange,
    Record,
    Revert,
    Setup,
    ShortText,
)
from cork_shared.events.store import DAMAGED_KIND, SCHEMA
from cork_shared.util.migrations import execute_script, migrate_database
from cork_shared.util.names import normalize_name
from cork_shared.util.typed_json import ValidationError

_WITHDRAWN_DIRECTORY = ".withdrawn"

# Never change a step that was released.
_VERSION_1 = f"""
CREATE TABLE cursors (boot TEXT PRIMARY KEY, last_seq INTEGER NOT NULL);
CREATE TABLE entries (
    boot TEXT NOT NULL, seq INTEGER NOT NULL, time_ms INTEGER NOT NULL,
    clock_trusted INTEGER NOT NULL, kind TEXT NOT NULL, lot TEXT, taught INTEGER NOT NULL,
    body TEXT NOT NULL, UNIQUE (boot, seq)
);
CREATE INDEX other_entries ON entries (seq) WHERE kind != 'piece';
CREATE INDEX lot_pieces ON entries (lot) WHERE lot IS NOT NULL;
CREATE INDEX taught_pieces ON entries (seq) WHERE taught;
CREATE TABLE thumbnails (piece TEXT PRIMARY KEY, head_a BLOB, head_b BLOB);
-- What this folder's datasets were given, so that a later pull changes only what the rig changed.
CREATE TABLE datasets (folder TEXT PRIMARY KEY, product TEXT NOT NULL UNIQUE);
CREATE TABLE placed (piece TEXT PRIMARY KEY, folder TEXT NOT NULL, grade TEXT NOT NULL);
CREATE TABLE lists (path TEXT PRIMARY KEY, text TEXT NOT NULL);
PRAGMA application_id = {APPLICATION_ID}
"""

_VERSION_2 = """
-- What a lot's counts need of each piece, so that they need not read its features.
CREATE TABLE pieces (
    id TEXT NOT NULL, lot TEXT NOT NULL, setup TEXT NOT NULL, time_ms INTEGER NOT NULL,
    clock_trusted INTEGER NOT NULL, status TEXT NOT NULL, grade TEXT, doubt TEXT, cap TEXT,
    ruled INTEGER NOT NULL, confidence REAL, porosity REAL, porosity_feature TEXT,
    diameter_um INTEGER, ovality_um INTEGER, PRIMARY KEY (lot, id)
) WITHOUT ROWID;
CREATE TABLE thumbnails_due (boot TEXT NOT NULL, seq INTEGER NOT NULL, PRIMARY KEY (boot, seq));
-- Renamings and damaged entries that a pull has dealt with.
CREATE TABLE handled (entry TEXT PRIMARY KEY);
-- The photos of lots that were graded on the laptop.
CREATE TABLE photos (digest TEXT NOT NULL, lot TEXT NOT NULL, PRIMARY KEY (lot, digest));
-- One dataset may now serve a product whose grades have changed.
CREATE TABLE products (product TEXT PRIMARY KEY, folder TEXT NOT NULL);
INSERT INTO products SELECT product, folder FROM datasets;
DROP TABLE datasets
"""


_VERSION_3_BEFORE_COPY = f"""
DROP TABLE pieces;
ALTER TABLE thumbnails RENAME TO legacy_thumbnails;
{SCHEMA};
-- The tray or the piece that the photos show. NULL before version 3.
ALTER TABLE photos ADD COLUMN event TEXT;
-- The events that stand for a journal entry's step on `lots.json` or `.withdrawn`, as JSON.
CREATE TABLE legacy_steps (entry TEXT PRIMARY KEY, events TEXT NOT NULL)
"""

_VERSION_3_AFTER_COPY = """
DROP TABLE entries;
INSERT INTO thumbnails SELECT position, head_a, head_b FROM events
    JOIN legacy_thumbnails ON piece = session_id || '-' || printf('%06d', seq);
DROP TABLE legacy_thumbnails
"""


class LegacyDetails(msgspec.Struct, frozen=True):
    party: ShortText = ""
    party_is: PartyRole = "supplier"
    agreed: tuple[AcceptanceCriterion, ...] = ()
    size: LotSize | None = None
    origin: Origin | Literal["unknown"] | None = None
    # The name of the reference lot.
    reference_lot: str | None = None
    checked_by: ShortText = ""
    made_for: ShortText = ""


class LegacyCorrection(msgspec.Struct, frozen=True, array_like=True):
    grade: str
    time_ms: int


class LegacyNotes(msgspec.Struct):
    format: int = 1
    # The current name of each renamed part, by part id.
    names: dict[str, str] = {}
    # By `normalize_name` of the lot's name. A lot was all the parts that had one name.
    lots: dict[str, LegacyDetails] = {}
    settled: dict[EventId, LegacyCorrection] = {}
    # By the names of the product and the grade.
    prices: dict[str, dict[str, Price]] = {}


class _LegacyLot(NamedTuple):
    name: str
    part_ids: tuple[str, ...]
    details: LegacyDetails


def migrate_store(database: sqlite3.Connection, root: Path, with_notes: bool = True) -> None:
    """Bring the log of workspace `root` to the latest version, in one transaction."""

    def migrate_to_version_3(database: sqlite3.Connection) -> None:
        execute_script(database, _VERSION_3_BEFORE_COPY)
        store = WorkspaceStore(database)
        _copy_entries(store)
        execute_script(database, _VERSION_3_AFTER_COPY)
        migrate_datasets(root, store)
        if with_notes:
            import_legacy_notes(root, store)

    migrate_database(database, (_VERSION_1, _VERSION_2, migrate_to_version_3))


def import_legacy_notes(
    root: Path, store: WorkspaceStore, only_part_ids: Collection[str] | None = None
) -> None:
    """Append the events that stand for the files in `root`, inside the caller's transaction.

    With `only_part_ids`, it is just what they state of those parts, without an undo history.
    """
    parts = LotState(store).parts.values()
    selected_parts = [part for part in parts if only_part_ids is None or part.id in only_part_ids]
    if not selected_parts and not (root / LEGACY_NOTES_FILE_NAME).exists():
        return
    notes = _read_notes(root / LEGACY_NOTES_FILE_NAME)
    steps = list(_read_notes_history(root)) if only_part_ids is None else []
    withdrawn_ids = [
        part.id for part in selected_parts if (root / _WITHDRAWN_DIRECTORY / part.id).exists()
    ]
    if only_part_ids is not None:
        pieces = filter(None, map(store.get_piece, notes.settled))
        notes.settled = {
            piece.id: notes.settled[piece.id] for piece in pieces if piece.lot in only_part_ids
        }
        notes.prices = {} if store.list_records(PriceChange) else notes.prices
    writer = WorkspaceStore(store.database)
    # Two laptops that migrate one synchronised workspace then write the same events.
    inputs = ascii((notes, steps, selected_parts, withdrawn_ids, store.get_last_seq()))
    writer.session_id = hashlib.sha256(inputs.encode()).hexdigest()[:12]
    converter = _NotesConverter(writer, selected_parts, withdrawn_ids)
    events_by_entry: dict[str, list[str]] = {}
    undone_ids = list(withdrawn_ids)
    for is_done in True, False:
        for entry_id, before, after, _ in (step for step in steps if step[3] == is_done):
            converter.advance(before)
            events_by_entry[entry_id] = converter.advance(after)
            undone_ids += () if is_done else events_by_entry[entry_id]
        if is_done:
            converter.advance(notes)
    writer.set_reverted(undone_ids, True, get_time_ms())
    for entry_id, step, _ in list_replacements(root) if only_part_ids is None else ():
        directory, _, part_id = step.path.partition("/")
        if directory == _WITHDRAWN_DIRECTORY and any(part.id == part_id for part in selected_parts):
            events_by_entry[entry_id] = [part_id]
    rows = [(entry_id, json.dumps(ids)) for entry_id, ids in events_by_entry.items()]
    store.database.executemany("INSERT INTO legacy_steps VALUES (?, ?)", rows)


class _NotesConverter:
    """Appends the events that lead from one version of `lots.json` to the next."""

    def __init__(
        self, store: WorkspaceStore, parts: Sequence[LotPart], withdrawn_ids: Collection[str]
    ) -> None:
        self._store = store
        # A withdrawn part gives no lot its name.
        self._parts = sorted(parts, key=lambda part: part.id in withdrawn_ids)
        self._notes = LegacyNotes()
        # By part id.
        self._lots = {
            part.id: _LegacyLot(_get_name(part), (part.id,), LegacyDetails()) for part in parts
        }
        self._correction_ids: dict[str, list[str]] = {}

    def advance(self, notes: LegacyNotes) -> list[str]:
        """Append the events that lead to `notes`, and return their ids."""
        records = [*self._convert_lots(notes), *self._convert_prices(notes)]
        event_ids = [self._store.append(record, get_time_ms()).id for record in records]
        for piece_id in sorted(self._notes.settled.keys() - notes.settled.keys()):
            for correction_id in self._correction_ids.pop(piece_id):
                revert = Revert(correction_id, (piece_id,))
                event_ids.append(self._store.append(revert, get_time_ms()).id)
        for piece_id, legacy_correction in notes.settled.items():
            if legacy_correction != self._notes.settled.get(piece_id):
                correction = Correction(
                    piece_id, legacy_correction.grade, sampled=False, by_owner=True
                )
                event_ids.append(self._store.append(correction, legacy_correction.time_ms).id)
                self._correction_ids.setdefault(piece_id, []).append(event_ids[-1])
        self._notes = notes
        return event_ids

    def _convert_lots(self, notes: LegacyNotes) -> Iterator[Record]:
        names = {part.id: notes.names.get(part.id) or _get_name(part) for part in self._parts}
        groups: dict[str, list[str]] = {}
        for part_id, name in names.items():
            groups.setdefault(normalize_name(name), []).append(part_id)
        changed_lots, regrouped_lots = [], []
        for key, part_ids in groups.items():
            name = names[part_ids[0]]
            # The part that had this name already leads, so a joined one keeps its own details.
            part_ids.sort(key=lambda part_id: normalize_name(self._lots[part_id].name) != key)
            lot = _LegacyLot(name, tuple(part_ids), notes.lots.get(key, LegacyDetails()))
            previous = self._lots[part_ids[0]]
            if set(previous.part_ids) == set(part_ids):
                lot = lot._replace(part_ids=previous.part_ids)
            else:
                regrouped_lots.append(lot)
            if lot != previous:
                changed_lots.append(lot)
            part_ids[:] = lot.part_ids
        for lot in regrouped_lots:
            yield from (
                LotSeparation(part_id)
                for part_id in lot.part_ids
                if self._lots[part_id].part_ids[1:]
            )
        for lot in regrouped_lots:
            yield from (LotJoin(lot.part_ids[0], part_id) for part_id in lot.part_ids[1:])
        for lot in changed_lots:
            self._lots |= dict.fromkeys(lot.part_ids, lot)
            reference_ids = groups.get(normalize_name(lot.details.reference_lot or ""), [None])
            fields: dict[str, Any] = msgspec.structs.asdict(lot.details) | {
                "agreed": self._bind_criteria(lot),
                "reference_lot": reference_ids[0],
            }
            yield LotEdit(lot.part_ids, lot.part_ids, lot.name, **fields)

    def _bind_criteria(self, lot: _LegacyLot) -> tuple[AcceptanceCriterion, ...]:
        query = "SELECT DISTINCT setup FROM pieces WHERE lot = ?"
        products = [
            self._store.require_setup(setup_id).definition
            for part_id in (lot.part_ids if lot.details.agreed else ())
            for (setup_id,) in self._store.database.execute(query, (part_id,)).fetchall()
        ]

        def bind_criterion(criterion: AcceptanceCriterion) -> AcceptanceCriterion:
            for product in products:
                if grade := product.get_grade(criterion.grade):
                    return replace(criterion, product_id=product.id, grade_id=grade.id)
            return criterion

        return tuple(map(bind_criterion, lot.details.agreed[:MAX_CRITERION_COUNT]))

    def _convert_prices(self, notes: LegacyNotes) -> Iterator[Record]:
        """Yield one event for all prices, so that a product's former name keeps its own."""
        if notes.prices == self._notes.prices:
            return
        products = dict.fromkeys(setup.definition for _, setup in self._store.list_records(Setup))
        prices = (
            GradePrice(product.id, grade.id, product.name, grade.name, new_prices.get(grade.name))
            for product in products
            for old_prices, new_prices in [
                (version.prices.get(product.name, {}) for version in (self._notes, notes))
            ]
            for grade in product.grades
            if grade.name in old_prices or grade.name in new_prices
        )
        yield PriceChange(tuple(prices))


def _get_name(part: LotPart) -> str:
    return part.name or f"? {part.id}"


def _read_notes_history(root: Path) -> Iterator[tuple[str, LegacyNotes, LegacyNotes, bool]]:
    """Yield `(entry id, before, after, is_done)`. An entry that lacks a snapshot is left out."""
    for entry_id, step, is_done in list_replacements(root):
        snapshots = [name and root / name for name in (step.before, step.after)]
        if step.path == LEGACY_NOTES_FILE_NAME and all(path.exists() for path in snapshots if path):
            with suppress(CorkError):
                before, after = (_read_notes(path) if path else LegacyNotes() for path in snapshots)
                yield entry_id, before, after, is_done


def _read_notes(path: Path) -> LegacyNotes:
    if not path.exists():
        return LegacyNotes()
    try:
        notes = msgspec.json.decode(read_text(path), type=LegacyNotes)
    except msgspec.DecodeError as error:
        raise CorkError(
            Message(
                "{path}: {cause}; mend it, or restore it from a copy",
                path=str(path),
                cause=str(error),
            )
        ) from None
    if notes.format > 1:
        raise build_later_format_error(path)
    return notes


def _copy_entries(store: WorkspaceStore) -> None:
    """An entry that can no longer be decoded becomes a damaged event."""
    query = "SELECT boot, seq, time_ms, clock_trusted, kind, CAST(body AS BLOB) FROM entries"
    for session_id, seq, time_ms, trusted, kind, body in store.database.execute(
        f"{query} ORDER BY seq"
    ):
        header = session_id, seq, time_ms, bool(trusted)
        try:
            store.insert(Event(*header, kind, json.loads(body)))
        except (ValueError, ValidationError):
            store.insert(Event(*header, DAMAGED_KIND, {}))
