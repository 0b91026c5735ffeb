"""The SQLite event store: one schema and one implementation for the rig and the laptop.

Events are only ever added. Table `pieces` is a projection of them, which each write updates in
the same transaction. The caller owns the connection and its transactions.
"""

import json
import secrets
import sqlite3
import zlib
from base64 import b64decode
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

from cork_shared.core.fixed_point import ONE
from cork_shared.core.framing import decode_json_object
from cork_shared.core.rules import find_strictest_rule
from cork_shared.events.schema import (
    KIND_NAMES,
    Event,
    ModelRecord,
    Piece,
    Record,
    Repeats,
    Revert,
    SessionId,
    Setup,
    get_edited_piece_ids,
    parse_event_id,
)
from cork_shared.events.state import (
    CountKey,
    LotCounts,
    PieceEdits,
    PieceState,
    fold_piece_edits,
    iter_active_records,
)
from cork_shared.util.typed_json import Int62, to_builtins

RecordT = TypeVar("RecordT", bound=Record)
# A piece's two heads, one picture that shows both, or none.
EncodedImages = tuple[bytes, ...]

# The kind of an event that fails its checksum. SQLite does not notice a flipped bit in a value.
DAMAGED_KIND = "damaged"
# A piece's porosity is the first of these features that it has.
_POROSITY_FEATURES = ("porosity", "standard_defect_area", "defect_area")
_EVENT_COLUMNS = (
    "position, session_id, seq, time_ms, clock_trusted,"
    " CAST(kind AS BLOB), CAST(body AS BLOB), checksum"
)
_BY_ID = "session_id = ? AND seq = ?"

# `position` is local to one store. In a store that only appends, such as a rig's, it equals `seq`.
SCHEMA = """
CREATE TABLE IF NOT EXISTS sessions (
    id TEXT PRIMARY KEY, first_seq INTEGER NOT NULL, last_seq INTEGER NOT NULL
);
CREATE TABLE IF NOT EXISTS events (
    position INTEGER PRIMARY KEY, session_id TEXT NOT NULL, seq INTEGER NOT NULL,
    time_ms INTEGER NOT NULL, clock_trusted INTEGER NOT NULL, kind TEXT NOT NULL,
    checksum INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE UNIQUE INDEX IF NOT EXISTS events_by_id ON events (session_id, seq);
CREATE INDEX IF NOT EXISTS events_by_kind ON events (kind) WHERE kind != 'piece';
-- A second copy of each event that is not a piece, since many pieces may depend on it.
CREATE TABLE IF NOT EXISTS replicas (
    position INTEGER PRIMARY KEY, kind TEXT NOT NULL, checksum INTEGER NOT NULL, body TEXT NOT NULL
);
CREATE INDEX IF NOT EXISTS replicas_by_kind ON replicas (kind);
CREATE TABLE IF NOT EXISTS thumbnails (position INTEGER PRIMARY KEY, head_a BLOB, head_b BLOB);
-- The fields of PieceState.
CREATE TABLE IF NOT EXISTS pieces (
    position INTEGER PRIMARY KEY, id TEXT NOT NULL UNIQUE, lot TEXT, setup TEXT NOT NULL,
    tray TEXT, time_ms INTEGER NOT NULL, clock_trusted INTEGER NOT NULL, status TEXT NOT NULL,
    role TEXT, grade TEXT, abstain_kind TEXT, grade_cap TEXT, ruled INTEGER NOT NULL,
    confidence REAL, porosity REAL, porosity_feature TEXT, diameter_um INTEGER, ovality_um INTEGER,
    correction TEXT, sampled INTEGER NOT NULL, undone INTEGER NOT NULL, last_edit TEXT,
    rejection TEXT, defects TEXT, better_face TEXT, poorer_face TEXT
);
CREATE INDEX IF NOT EXISTS pieces_by_lot ON pieces (lot);
CREATE INDEX IF NOT EXISTS sample_pieces ON pieces (setup) WHERE status = 'taught' OR sampled;
-- The position of each correction, undo and revert that names a piece.
CREATE TABLE IF NOT EXISTS piece_edits (
    piece_id TEXT NOT NULL, position INTEGER NOT NULL, PRIMARY KEY (piece_id, position)
) WITHOUT ROWID;
-- `Piece.descriptors`, decoded.
CREATE TABLE IF NOT EXISTS descriptors (position INTEGER PRIMARY KEY, data BLOB NOT NULL);
-- The pieces that `Repeats` events name. Those of one physical cork have the same `cork`.
CREATE TABLE IF NOT EXISTS repeats (id TEXT PRIMARY KEY, cork TEXT NOT NULL) WITHOUT ROWID;
CREATE INDEX IF NOT EXISTS repeats_by_cork ON repeats (cork)
"""
# Of a cork's readings the best counts: one that a person rejected or graded, else the first one
# that is graded, a close call, unsure or refused, in this order.
_REPEATS_QUERY = """
SELECT id FROM (
    SELECT id, row_number() OVER (
        PARTITION BY cork ORDER BY rejection IS NULL, correction IS NULL, status = 'refused',
        status = 'unsure', abstain_kind, iif(correction IS NULL, 1, -1) * substr(id, 14), id
    ) AS rank FROM repeats JOIN pieces USING (id) WHERE ({}) AND NOT undone
) WHERE rank > 1"""
# For `COUNTED_CONDITION`, the parameter is the result of `list_repeat_ids` as JSON.
COUNTED_CONDITION = (
    "status != 'taught' AND NOT undone AND id NOT IN (SELECT value FROM json_each(?))"
)
_MAX_REPEATS_PER_EVENT = 1000


@dataclass(frozen=True)
class SequenceRange:
    """The events that one session wrote, with both ends included."""

    boot: SessionId
    first_seq: Int62
    last_seq: Int62


class EventStore:
    """Reads and writes the events of one SQLite connection.

    The store's order is `(seq, session id)`. A new event's `seq` exceeds every one in the store,
    so it follows all that its writer could see, also after copies of the store are merged.
    """

    def __init__(self, database: sqlite3.Connection) -> None:
        self.database = database
        # Drawn for each instance, so ids stay unique across rigs, cloned cards and copied files.
        self.session_id = secrets.token_hex(6)
        self._setups: dict[str, Setup] = {}

    def append(self, record: Record, time_ms: int, clock_trusted: bool = True) -> Event:
        """Store `record` as the next event of this session, and return that event."""
        seq, kind = self.get_last_seq() + 1, KIND_NAMES[type(record)]
        event = Event(self.session_id, seq, time_ms, clock_trusted, kind, to_builtins(record))
        self._write_event(max(seq, self.get_last_position() + 1), event, record)
        return event

    def insert(self, event: Event) -> bool:
        """Store an event from another store. Return False if this one holds it already."""
        if self.find_position(event.id) is not None:
            return False
        self._write_event(None, event, event.decode_record())
        return True

    def merge(self, other: "EventStore") -> int:
        """Insert the events and thumbnails that only `other` holds. Return the events' count."""
        new_count = 0
        query = "SELECT session_id || '-' || printf('%06d', seq) FROM events ORDER BY seq"
        for (event_id,) in other.database.execute(query).fetchall():
            if self.find_position(event_id) is None and (event := other.get_event(event_id)):
                new_count += self.insert(event)
            if not self.get_thumbnails(event_id):
                self.put_thumbnails(event_id, other.get_thumbnails(event_id))
        return new_count

    def set_reverted(self, event_ids: Iterable[str], is_reverted: bool, time_ms: int) -> None:
        """Append the reverts, if any, that cancel events `event_ids` or put them back in force."""
        reverts = self.get_active_reverts()
        for event_id in event_ids:
            if is_reverted != (event_id in reverts):
                piece_ids = get_edited_piece_ids(self.get_record(event_id))
                for target_id in reverts.get(event_id, [event_id]):
                    self.append(Revert(target_id, piece_ids), time_ms)

    def get_active_reverts(self) -> dict[str, list[str]]:
        """Return the ids of the reverts in force, by the id of the event that they cancel."""
        pairs = ((event.id, revert) for event, revert in self.list_records(Revert))
        reverts: dict[str, list[str]] = {}
        for revert_id, revert in iter_active_records(pairs):
            if isinstance(revert, Revert):
                reverts.setdefault(revert.entry, []).append(revert_id)
        return reverts

    def put_thumbnails(self, event_id: str, images: EncodedImages) -> None:
        if images and (position := self.find_position(event_id)) is not None:
            query = "INSERT OR IGNORE INTO thumbnails VALUES (?, ?, ?)"
            self.database.execute(query, (position, *to_head_columns(images)))

    def rebuild_projections(self) -> None:
        """Derive all other tables from table `events`, keeping the rows that they already have."""
        positions = self.database.execute("SELECT position FROM events ORDER BY seq").fetchall()
        for (position,) in positions:
            (event,) = self.select_events("position = ?", position)
            self._project_event(position, event, event.decode_record())

    def get_last_position(self) -> int:
        return int(self.select_value("SELECT coalesce(max(position), 0) FROM events"))

    def get_last_seq(self) -> int:
        return int(self.select_value("SELECT coalesce(max(last_seq), 0) FROM sessions"))

    def list_ranges(self) -> tuple[SequenceRange, ...]:
        rows = self.database.execute("SELECT id, first_seq, last_seq FROM sessions ORDER BY 2")
        return tuple(SequenceRange(*row) for row in rows)

    def read_page(self, sequence_range: SequenceRange, max_count: int) -> list[Event]:
        """Return the first `max_count` events of `sequence_range` that the store still holds."""
        return self.select_events(
            "session_id = ? AND seq BETWEEN ? AND ? ORDER BY seq LIMIT ?",
            sequence_range.boot,
            sequence_range.first_seq,
            sequence_range.last_seq,
            max_count,
        )

    def find_position(self, event_id: str) -> int | None:
        query = f"SELECT position FROM events WHERE {_BY_ID}"
        position: int | None = self.select_value(query, *parse_event_id(event_id))
        return position

    def get_event(self, event_id: str) -> Event | None:
        return next(iter(self.select_events(_BY_ID, *parse_event_id(event_id))), None)

    def get_record(self, event_id: str) -> Record | None:
        """Return None for an event that is missing, damaged or of an unknown kind."""
        return event.decode_record() if (event := self.get_event(event_id)) else None

    def get_setup(self, setup_id: str) -> Setup | None:
        if setup_id not in self._setups and isinstance(setup := self.get_record(setup_id), Setup):
            self._setups[setup_id] = setup
        return self._setups.get(setup_id)

    def list_events(self, *kinds: str, after_seq: int = 0) -> list[Event]:
        """Return the events of `kinds`, which must not include pieces, in the store's order."""
        in_kinds = f"kind IN ({', '.join('?' * len(kinds))})"
        events = self.select_events(
            f"position IN (SELECT position FROM events WHERE kind != 'piece' AND {in_kinds}"
            f" UNION SELECT position FROM replicas WHERE {in_kinds})"
            " AND seq > ? ORDER BY seq, session_id",
            *kinds,
            *kinds,
            after_seq,
        )
        return [event for event in events if event.kind in kinds]

    def list_records(
        self, *record_types: type[RecordT], after_seq: int = 0
    ) -> list[tuple[Event, RecordT]]:
        """Return the events of `record_types` with their records, reverted ones included."""
        kinds = (name for kind, name in KIND_NAMES.items() if kind in record_types)
        pairs = (
            (event, event.decode_record())
            for event in self.list_events(*kinds, after_seq=after_seq)
        )
        return [(event, record) for event, record in pairs if isinstance(record, record_types)]

    def get_thumbnails(self, event_id: str) -> EncodedImages:
        query = f"SELECT head_a, head_b FROM thumbnails JOIN events USING (position) WHERE {_BY_ID}"
        row = self.database.execute(query, parse_event_id(event_id)).fetchone()
        return tuple(filter(None, row or ()))

    def get_piece(self, piece_id: str) -> PieceState | None:
        return next(iter(self.select_pieces("id = ?", piece_id)), None)

    def select_pieces(self, where: str, *values: object) -> list[PieceState]:
        """Return the rows of table `pieces` that match the SQL clause `where`."""
        rows = self.database.execute(f"SELECT * FROM pieces WHERE {where}", values)
        return list(map(PieceState._make, rows))

    def count_pieces(self, where: str, *values: object) -> LotCounts:
        """Return the counts of the rows of table `pieces` that match the SQL condition `where`."""
        columns = ", ".join(CountKey._fields)
        repeat_ids = self.list_repeat_ids(where, *values)
        rows = self.database.execute(
            f"SELECT {columns}, count(*) FROM pieces"
            f" WHERE ({where}) AND {COUNTED_CONDITION} GROUP BY {columns}",
            (*values, json.dumps(repeat_ids)),
        )
        by_key = Counter({CountKey._make(key): count for *key, count in rows})
        return LotCounts(by_key, len(repeat_ids))

    def list_repeat_ids(self, where: str, *values: object) -> list[str]:
        """Return the pieces that match `where` and have a better reading that matches it too."""
        if not self.select_value("SELECT 1 FROM repeats"):
            return []
        rows = self.database.execute(_REPEATS_QUERY.format(where), values)
        return [piece_id for (piece_id,) in rows]

    def list_readings(self, where: str, *values: object) -> list[PieceState]:
        """Return all readings of the corks that were seen twice, and that match `where` once."""
        corks = f"SELECT cork FROM pieces CROSS JOIN repeats USING (id) WHERE {where}"
        return self.select_pieces(
            f"id IN (SELECT id FROM repeats WHERE cork IN ({corks}))", *values
        )

    def append_repeats(
        self, links: dict[str, str], time_ms: int, clock_trusted: bool = True
    ) -> None:
        """Store that each key of `links` is a piece that shows the same cork as its value."""
        pairs = tuple(links.items())
        for start in range(0, len(pairs), _MAX_REPEATS_PER_EVENT):
            self.append(
                Repeats(pairs[start : start + _MAX_REPEATS_PER_EVENT]), time_ms, clock_trusted
            )

    def project_repeats(self, pairs: Iterable[tuple[str, str]]) -> None:
        """Merge the corks of the two pieces of each of `pairs` in table `repeats`."""
        cork_of = "(SELECT cork FROM repeats WHERE id = ?)"
        for piece_id, other_id in pairs:
            query = "INSERT OR IGNORE INTO repeats VALUES (?, ?), (?, ?)"
            self.database.execute(query, (piece_id, piece_id, other_id, other_id))
            query = f"UPDATE repeats SET cork = {cork_of} WHERE cork = {cork_of}"
            self.database.execute(query, (other_id, piece_id))

    def list_piece_edits(self, piece_id: str) -> list[Event]:
        """Return the corrections, undos and reverts of piece `piece_id`, in the store's order."""
        return self.select_events(
            "position IN (SELECT position FROM piece_edits WHERE piece_id = ?)"
            " ORDER BY seq, session_id",
            piece_id,
        )

    def select_events(self, where: str, *values: object) -> list[Event]:
        """Return the events that match the SQL clause `where`, each verified by its checksum."""
        rows = self.database.execute(f"SELECT {_EVENT_COLUMNS} FROM events WHERE {where}", values)
        events = []
        for position, session_id, seq, time_ms, trusted, kind, body, checksum in rows.fetchall():
            if compute_checksum(kind, body) != checksum:
                kind, body = self._read_replica(position)
            fields = decode_json_object(body)
            events.append(Event(session_id, seq, time_ms, trusted == 1, kind.decode(), fields))
        return events

    def select_value(self, query: str, *values: object) -> Any:
        """Return the first column of the first row of `query`, or None without a row."""
        row = self.database.execute(query, values).fetchone()
        return row[0] if row else None

    def _read_replica(self, position: int) -> tuple[bytes, bytes]:
        query = "SELECT CAST(kind AS BLOB), CAST(body AS BLOB), checksum FROM replicas"
        for kind, body, checksum in self.database.execute(
            f"{query} WHERE position = ?", [position]
        ):
            if compute_checksum(kind, body) == checksum:
                return kind, body
        return DAMAGED_KIND.encode(), b"{}"

    def _write_event(self, position: int | None, event: Event, record: Record | None) -> None:
        body = json.dumps(event.body, separators=(",", ":"))
        checksum = compute_checksum(event.kind.encode(), body.encode())
        header = position, event.boot, event.seq, event.time_ms, event.clock_trusted
        cursor = self.database.execute(
            "INSERT INTO events (position, session_id, seq, time_ms, clock_trusted, kind, checksum,"
            " body) VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
            (*header, event.kind, checksum, body),
        )
        assert cursor.lastrowid is not None
        self._project_event(cursor.lastrowid, event, record)

    def _project_event(self, position: int, event: Event, record: Record | None) -> None:
        execute = self.database.execute
        execute(
            "INSERT INTO sessions VALUES (:id, :seq, :seq) ON CONFLICT (id)"
            " DO UPDATE SET first_seq = min(first_seq, :seq), last_seq = max(last_seq, :seq)",
            {"id": event.boot, "seq": event.seq},
        )
        if isinstance(record, Piece):
            row = self._build_piece_state(position, event, record)
            execute(f"INSERT OR REPLACE INTO pieces VALUES ({', '.join('?' * len(row))})", row)
            if record.descriptors:
                descriptors = b64decode(record.descriptors)
                execute("INSERT OR IGNORE INTO descriptors VALUES (?, ?)", (position, descriptors))
        elif event.kind != DAMAGED_KIND:
            execute(
                "INSERT OR IGNORE INTO replicas"
                " SELECT position, kind, checksum, body FROM events WHERE position = ?",
                (position,),
            )
        if isinstance(record, Repeats):
            self.project_repeats(record.pairs)
        for piece_id in get_edited_piece_ids(record):
            execute("INSERT OR IGNORE INTO piece_edits VALUES (?, ?)", (piece_id, position))
            edits = self._fold_edits(piece_id, {event.id: record})
            assignments = ", ".join(f"{column} = ?" for column in PieceEdits._fields)
            execute(f"UPDATE pieces SET {assignments} WHERE id = ?", (*edits, piece_id))

    def _fold_edits(self, piece_id: str, decoded: dict[str, Record | None]) -> PieceEdits:
        """`decoded` spares decoding an undo of many pieces again for each of them."""
        rows = self.database.execute(
            "SELECT session_id || '-' || printf('%06d', seq) FROM piece_edits"
            " CROSS JOIN events USING (position) WHERE piece_id = ? ORDER BY seq, session_id",
            (piece_id,),
        )
        return fold_piece_edits(
            (edit_id, decoded.get(edit_id) or self.get_record(edit_id))
            for (edit_id,) in rows.fetchall()
        )

    def _build_piece_state(self, position: int, event: Event, piece: Piece) -> PieceState:
        setup = self.get_setup(piece.setup)
        porosity, porosity_feature = compute_porosity(piece)
        faces = piece.head_grades[:: -1 if piece.better_head == "b" else 1] or (None,)
        return PieceState(
            position=position,
            id=event.id,
            lot=piece.lot,
            setup=piece.setup,
            tray=piece.tray,
            time_ms=event.time_ms,
            clock_trusted=event.clock_trusted,
            status=piece.status,
            role=piece.role,
            grade=piece.grade,
            abstain_kind=piece.doubt,
            grade_cap=_find_grade_cap(piece, setup.model if setup else None),
            ruled=piece.ruled,
            confidence=piece.confidence,
            porosity=porosity,
            porosity_feature=porosity_feature,
            diameter_um=piece.diameter_um,
            ovality_um=piece.ovality_um,
            defects=_format_defect_types(piece),
            better_face=faces[0],
            poorer_face=faces[-1],
            **self._fold_edits(event.id, {})._asdict(),
        )


def compute_checksum(*parts: bytes) -> int:
    return zlib.crc32(b"".join(parts))


def to_head_columns(images: EncodedImages) -> Sequence[bytes | None]:
    """Return `images` as the values of columns `head_a` and `head_b`."""
    return (*images, None, None)[:2]


def compute_porosity(piece: Piece) -> tuple[float | None, str | None]:
    """Return the mean porosity of the piece's heads in percent, and the feature that gives it."""
    for feature in _POROSITY_FEATURES:
        if piece.heads and all(feature in head.values for head in piece.heads):
            total = sum(head.values[feature] for head in piece.heads)
            return total / (ONE * len(piece.heads)), feature
    return None, None


def _format_defect_types(piece: Piece) -> str | None:
    if not piece.heads or any(head.defects is None for head in piece.heads):
        return None
    return " ".join(sorted({defect.type for head in piece.heads for defect in head.defects or ()}))


def _find_grade_cap(piece: Piece, model: ModelRecord | None) -> str | None:
    if piece.ruled:
        return piece.grade
    if not (model and model.rules and model.grades and piece.heads):
        return None
    heads = [head.values for head in piece.heads]
    rules = [rule for rule in model.build_rules() if all(rule.feature in head for head in heads)]
    strictest = find_strictest_rule(rules, heads, 0)
    return model.grades[strictest.grade if strictest else 0]
