"""A rig's log file: the event store with the rig's own tables, on the rig or exported to a stick.

A rig only appends, so an event's `position` in its log equals its `seq`.
"""

import json
import os
import re
import sqlite3
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, NamedTuple
from urllib.parse import quote

from cork_shared.core.framing import decode_json_object
from cork_shared.events.schema import Event, EventId, Renaming, derive_definition, format_event_id
from cork_shared.events.store import (
    SCHEMA,
    EncodedImages,
    EventStore,
    SequenceRange,
    compute_checksum,
)
from cork_shared.products import ProductLink, merge_grade_ids
from cork_shared.util.files import write_atomically
from cork_shared.util.migrations import DatabaseStep, execute_script, get_database_version
from cork_shared.util.names import escape_path_component
from cork_shared.util.typed_json import from_builtins, to_builtins

EXPORT_SUFFIX = ".corklog"
RECEIPT_SUFFIX = ".receipt"
# In events. Without thumbnails a page holds eight times as many.
PAGE_SIZE = 64
_LAST_EVENT_SUFFIX = re.compile(r"-[0-9a-f]{12}-[0-9]{6,}\+*\Z")

_FORMAT_1 = """
CREATE TABLE boots (
    boot TEXT PRIMARY KEY, first_seq INTEGER NOT NULL, last_seq INTEGER NOT NULL,
    pulled_seq INTEGER NOT NULL
);
CREATE TABLE entries (
    seq INTEGER PRIMARY KEY, boot TEXT NOT NULL, time_ms INTEGER NOT NULL,
    clock_trusted INTEGER NOT NULL, kind TEXT NOT NULL, checksum INTEGER NOT NULL,
    body TEXT NOT NULL
);
CREATE INDEX lot_entries ON entries (seq) WHERE kind IN ('lot_start', 'lot_end');
CREATE TABLE thumbnails (seq INTEGER PRIMARY KEY, head_a BLOB, head_b BLOB);
-- `entry` is the position of the piece or correction that made the piece a sample.
CREATE TABLE samples (
    seq INTEGER PRIMARY KEY, entry INTEGER NOT NULL, checksum INTEGER NOT NULL,
    head_a BLOB, head_b BLOB
);
CREATE INDEX held_samples ON samples (entry) WHERE head_a IS NOT NULL;
CREATE TABLE pieces (
    seq INTEGER PRIMARY KEY, boot TEXT NOT NULL, product TEXT NOT NULL, lot TEXT, run TEXT,
    status TEXT NOT NULL, grade TEXT, correction TEXT, undone INTEGER NOT NULL DEFAULT 0
);
CREATE INDEX taught_pieces ON pieces (product, seq) WHERE run IS NOT NULL;
CREATE INDEX loose_pieces ON pieces (seq) WHERE lot IS NULL
"""

_FORMAT_2 = """
CREATE TABLE spares (
    seq INTEGER PRIMARY KEY, boot TEXT NOT NULL, kind TEXT NOT NULL, checksum INTEGER NOT NULL,
    body TEXT NOT NULL
);
ALTER TABLE pieces ADD COLUMN role TEXT;
ALTER TABLE pieces ADD COLUMN tray INTEGER;
ALTER TABLE pieces ADD COLUMN undo TEXT;
CREATE TABLE corrections (piece INTEGER NOT NULL, id TEXT, grade TEXT NOT NULL);
CREATE INDEX corrected_pieces ON corrections (piece);
-- The samples that no laptop is known to hold. `since` is the position of the event that made one
-- wanted. A `presumed` one was covered by a pull of format 1, which skipped damage silently.
CREATE TABLE unsaved (seq INTEGER PRIMARY KEY, since INTEGER NOT NULL, presumed INTEGER NOT NULL);
INSERT INTO unsaved SELECT seq, entry, entry <= pulled_seq
    FROM boots CROSS JOIN samples ON entry BETWEEN first_seq AND last_seq WHERE head_a IS NOT NULL;
-- The last event that was copied to a USB stick.
CREATE TABLE copied (seq INTEGER NOT NULL);
INSERT INTO copied VALUES (0)
"""

# The tables that hold pictures are most of the file, so only their columns' names change.
_FORMAT_3 = f"""
ALTER TABLE pieces RENAME TO old_pieces;
DROP INDEX taught_pieces;
DROP INDEX loose_pieces;
ALTER TABLE thumbnails RENAME COLUMN seq TO position;
ALTER TABLE samples RENAME COLUMN seq TO position;
ALTER TABLE unsaved RENAME COLUMN seq TO position;
{SCHEMA};
-- The last event of each session that a laptop has saved.
CREATE TABLE acknowledgements (session_id TEXT PRIMARY KEY, acknowledged_seq INTEGER NOT NULL);
-- A teaching run has the id of its first piece.
CREATE TABLE teaching_runs (position INTEGER PRIMARY KEY, run TEXT NOT NULL);
-- The rows of `pieces` that outlive their events, so that their lot's counts stay complete.
CREATE TABLE evicted_pieces (position INTEGER PRIMARY KEY);

INSERT INTO sessions SELECT boot, first_seq, last_seq FROM boots;
INSERT INTO acknowledgements SELECT boot, pulled_seq FROM boots;
INSERT INTO events SELECT seq, boot, seq, time_ms, clock_trusted, kind, checksum, body
    FROM entries JOIN boots USING (boot) WHERE seq BETWEEN first_seq AND last_seq ORDER BY seq;
DROP TABLE entries;
INSERT INTO replicas SELECT seq, kind, checksum, body FROM spares;
INSERT INTO teaching_runs SELECT seq, run FROM old_pieces WHERE run IS NOT NULL;
INSERT INTO evicted_pieces SELECT seq FROM old_pieces
    WHERE seq NOT IN (SELECT position FROM events)
"""

# A piece whose event was evicted or is damaged keeps its row. Its setup is the last one before it.
_FORMAT_3_REMAINDER = """
CREATE TEMP TABLE setups (position INTEGER PRIMARY KEY, id TEXT);
INSERT INTO setups SELECT position, session_id || '-' || printf('%06d', seq)
    FROM replicas JOIN events USING (position) WHERE replicas.kind = 'setup';
INSERT OR IGNORE INTO pieces (
    position, id, lot, setup, time_ms, clock_trusted, status, role, grade, ruled, correction,
    sampled, undone, last_edit
) SELECT
    seq, boot || '-' || printf('%06d', seq), lot, coalesce(
        (SELECT id FROM setups WHERE position < seq ORDER BY position DESC LIMIT 1),
        boot || '-000000'
    ), 0, 0, status, role, grade, 0, correction,
    status != 'taught' AND seq IN (SELECT position FROM samples), undone, undo
FROM old_pieces WHERE seq NOT IN (SELECT position FROM pieces);
DROP TABLE setups;
DROP TABLE old_pieces;
DROP TABLE corrections;
DROP TABLE spares;
DROP TABLE boots
"""


def _migrate_to_format_3(database: sqlite3.Connection) -> None:
    execute_script(database, _FORMAT_3)
    EventStore(database).rebuild_projections()
    execute_script(database, _FORMAT_3_REMAINDER)


MIGRATIONS: tuple[DatabaseStep, ...] = (_FORMAT_1, _FORMAT_2, _migrate_to_format_3)


class FetchedSample(NamedTuple):
    pictures: EncodedImages
    state: Literal["intact", "damaged", "gone"]


class RigLog(EventStore):
    """The log at the latest format."""

    def read_events(
        self, sequence_range: SequenceRange, with_thumbnails: bool = True
    ) -> list[tuple[Event, EncodedImages]]:
        """Return the first page of `sequence_range`, each event with its thumbnails."""
        events = self.read_page(sequence_range, PAGE_SIZE if with_thumbnails else 8 * PAGE_SIZE)
        return [(e, self.get_thumbnails(e.id) if with_thumbnails else ()) for e in events]

    def fetch_sample(self, session_id: str, seq: int) -> FetchedSample:
        """Return the sample of piece `seq`, or the one that correction `seq` made."""
        for column in "position", "entry":
            row = self.database.execute(
                "SELECT checksum, CAST(head_a AS BLOB), CAST(head_b AS BLOB) FROM samples"
                f" WHERE {column} = :seq AND head_a IS NOT NULL AND EXISTS (SELECT 1 FROM sessions"
                " WHERE id = :id AND :seq BETWEEN first_seq AND last_seq)",
                {"seq": seq, "id": session_id},
            ).fetchone()
            if row:
                images = tuple(filter(None, row[1:]))
                is_intact = compute_checksum(*images) == row[0]
                return FetchedSample(images, "intact" if is_intact else "damaged")
        return FetchedSample((), "gone")

    def get_intact_sample(self, session_id: str, seq: int) -> EncodedImages:
        images, state = self.fetch_sample(session_id, seq)
        return images if state == "intact" else ()


def open_existing(path: Path, mode: Literal["ro", "rw"]) -> sqlite3.Connection:
    # SQLite refuses a URI with a host, so the server of a Windows share goes into the path.
    uri_path = quote(os.fsencode(path.absolute().as_posix()), safe="/:")
    return sqlite3.connect(f"file:///{uri_path.removeprefix('/')}?mode={mode}", uri=True)


def open_read_only(path: Path) -> sqlite3.Connection:
    return open_existing(path, "ro")


def list_stored_ranges(database: sqlite3.Connection) -> list[SequenceRange]:
    """Return the ranges of a log of any format, without the cost of migrating it."""
    source = "id, first_seq, last_seq FROM sessions"
    if get_database_version(database) < 3:
        source = "boot, first_seq, last_seq FROM boots"
    return from_builtins(
        list[SequenceRange],
        [to_builtins(SequenceRange(*row)) for row in database.execute(f"SELECT {source}")],
    )


def count_stored_events(database: sqlite3.Connection, first_seq: int, last_seq: int) -> int:
    """Return how many events from `first_seq` to `last_seq` a log of any format holds."""
    table = "entries" if get_database_version(database) < 3 else "events"
    query = f"SELECT count(*) FROM {table} WHERE rowid BETWEEN ? AND ?"
    return int(database.execute(query, (first_seq, last_seq)).fetchone()[0])


def derive_link(renaming: Renaming, rig: str) -> ProductLink:
    """Return the link between the derived ids before and after `renaming`, which `rig` logged."""
    before = derive_definition(rig, renaming.product, renaming.grades, renaming.diameter_um)
    after = derive_definition(rig, renaming.new_product, renaming.new_grades, renaming.diameter_um)
    grade_ids = {
        grade.id: merge_grade_ids(new.id for new in after.grades if new.name in new_names)
        for grade in before.grades
        if (new_names := set(renaming.became.get(grade.name, ())) & set(renaming.new_grades))
    }
    return ProductLink(before.id, after.id, grade_ids)


@dataclass(frozen=True)
class Receipt:
    """What a laptop leaves beside an export, for the rig to read at its next one."""

    # Of format 1: the laptop holds these events, and their intact samples that have a grade.
    pulled: tuple[SequenceRange, ...] = ()
    # The laptop holds these events and their samples, except the samples of `unsaved`.
    saved: tuple[SequenceRange, ...] = ()
    unsaved: tuple[EventId, ...] = ()


def build_export_name(rig: str, ranges: Sequence[SequenceRange]) -> str:
    """Return a name with the last event's id in it, since restored and cloned rigs share a name."""
    suffix = f"-{format_event_id(ranges[-1].boot, ranges[-1].last_seq)}" if ranges else ""
    return f"{escape_path_component(rig)}{suffix}{EXPORT_SUFFIX}"


def get_export_rig(export_path: Path) -> str:
    """Return the name of the rig that wrote `export_path`."""
    return _LAST_EVENT_SUFFIX.sub("", export_path.stem)


def write_receipt(
    export_path: Path, ranges: Sequence[SequenceRange], unsaved: Sequence[str] = ()
) -> None:
    receipt = to_builtins(Receipt(saved=tuple(ranges), unsaved=tuple(unsaved)))
    write_atomically(export_path.with_suffix(RECEIPT_SUFFIX), json.dumps(receipt).encode())


def read_receipt(path: Path) -> Receipt:
    return from_builtins(Receipt, decode_json_object(path.read_bytes()))
