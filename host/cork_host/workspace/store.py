"""`log.sqlite`: the events of every rig that was pulled into a workspace, and the owner's own."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path

from cork_host.journal import lock_workspace, recover_interrupted
from cork_host.journal_steps import STORE_FILE, connect_store
from cork_host.util.file_errors import build_later_format_error
from cork_host.workspace.lot_state import LotState
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.events.schema import KIND_NAMES, ClockSet, Event, LotStart, Setup, parse_event_id
from cork_shared.events.state import PieceState
from cork_shared.events.store import DAMAGED_KIND, SCHEMA, EncodedImages, EventStore
from cork_shared.util.files import create_directory
from cork_shared.util.migrations import get_database_version

STORE_FILE_NAME = STORE_FILE
# The owner's lot details before format 3. Only the migration reads it.
LEGACY_NOTES_FILE_NAME = "lots.json"
STORE_FORMAT = 3
# "Cork" in ASCII, which distinguishes this file from other databases.
APPLICATION_ID = 0x436F726B
# The placeholder for a setup whose record is damaged.
LOST_SETUP = Setup("?", "?", (), 0, None, None)

_KINDS_WITH_THUMBNAILS = ("piece", "tray")
_NOT_WRITABLE_CODES = (sqlite3.SQLITE_READONLY, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_FULL)

Page = Sequence[tuple[Event, EncodedImages]]


class WorkspaceStore(EventStore):
    """The shared event store, with the tables that only a host has."""

    def get_cursors(self) -> dict[str, int]:
        """Return the last `seq` that was pulled of each session."""
        return dict(self.database.execute("SELECT boot, last_seq FROM cursors").fetchall())

    def store_page(self, session_id: str, last_seq: int, page: Page) -> list[Event]:
        """Store `page` and its cursor in one transaction. Return the events that were new."""
        new_events = []
        with self.database:
            self.database.execute("BEGIN IMMEDIATE")
            for event, thumbnails in page:
                if is_new := self.insert(event):
                    new_events.append(event)
                if thumbnails:
                    self.store_thumbnails(event.id, thumbnails)
                elif is_new and event.kind in _KINDS_WITH_THUMBNAILS:
                    query = "INSERT OR IGNORE INTO thumbnails_due VALUES (?, ?)"
                    self.database.execute(query, (event.boot, event.seq))
            self.join_legacy_parts(new_events)
            self.database.execute(
                "INSERT INTO cursors VALUES (?, ?)"
                " ON CONFLICT (boot) DO UPDATE SET last_seq = max(last_seq, excluded.last_seq)",
                (session_id, last_seq),
            )
        return new_events

    def join_legacy_parts(self, new_events: Sequence[Event]) -> None:
        """Add each start of format 1 or 2 among `new_events` to the lot that has its name."""
        starts = (event for event in new_events if event.kind == KIND_NAMES[LotStart])
        if part_ids := {event.id for event in starts if not event.body.get("product_id")}:
            for record in LotState(self).plan_legacy_joins(part_ids):
                self.append(record, get_time_ms())

    def store_thumbnails(self, event_id: str, thumbnails: EncodedImages) -> None:
        """Store `thumbnails`, and mark the event as no longer pending even if there are none."""
        self.put_thumbnails(event_id, thumbnails)
        query = "DELETE FROM thumbnails_due WHERE boot = ? AND seq = ?"
        self.database.execute(query, parse_event_id(event_id))

    def list_pending_thumbnails(self, session_id: str) -> list[int]:
        """Return the `seq` of each event of a session whose thumbnails are still to be fetched."""
        rows = self.database.execute("SELECT seq FROM thumbnails_due WHERE boot = ?", (session_id,))
        return [seq for (seq,) in rows]

    def list_damaged_ids(self) -> list[str]:
        """Return the ids of the events that failed their checksum on the rig."""
        return [event.id for event in self.list_events(DAMAGED_KIND)]

    def require_setup(self, setup_id: str) -> Setup:
        return self.get_setup(setup_id) or LOST_SETUP

    def get_first_piece(self, part_id: str) -> PieceState | None:
        return next(iter(self.select_pieces("lot = ? LIMIT 1", part_id)), None)

    def correct_time(self, event_id: str, time_ms: int, clock_trusted: bool) -> tuple[int, bool]:
        """Return an event's time and trust, corrected if a laptop set the rig's clock later."""
        shift_ms = None if clock_trusted else self._clock_shifts_ms.get(parse_event_id(event_id)[0])
        return (time_ms, bool(clock_trusted)) if shift_ms is None else (time_ms + shift_ms, True)

    @cached_property
    def _clock_shifts_ms(self) -> dict[str, int]:
        return {event.boot: record.shift_ms for event, record in self.list_records(ClockSet)}


class CombinedStore(WorkspaceStore):
    """A temporary union of `sources`. The bodies of pieces and all thumbnails stay in those."""

    def __init__(self, database: sqlite3.Connection, sources: Sequence[WorkspaceStore]) -> None:
        super().__init__(database)
        self._sources = sources
        database.executescript(SCHEMA)
        placeholders = ", ?" * (len(PieceState._fields) - 1)
        for source in sources:
            rows = (row[1:] for row in source.database.execute("SELECT * FROM pieces"))
            database.executemany(f"INSERT OR IGNORE INTO pieces VALUES (NULL{placeholders})", rows)
        new_events = [
            list(filter(self.insert, source.select_events("kind != 'piece'"))) for source in sources
        ]
        for events in new_events[1:]:
            self.join_legacy_parts(events)

    def get_event(self, event_id: str) -> Event | None:
        events = (source.get_event(event_id) for source in self._sources)
        return super().get_event(event_id) or next(filter(None, events), None)

    def get_thumbnails(self, event_id: str) -> EncodedImages:
        return next(filter(None, (source.get_thumbnails(event_id) for source in self._sources)), ())


def get_time_ms() -> int:
    return time.time_ns() // 1_000_000


@contextmanager
def explain_database_errors(path: Path, message: Message) -> Iterator[None]:
    """Raise an SQLite error on `path` as `message`, whose template has `path` and `cause`."""
    try:
        yield
    except sqlite3.Error as error:
        if _get_error_code(error) == sqlite3.SQLITE_BUSY:
            message = Message(
                "{path}: {cause}; close the other program that is using it, then try again"
            )
        raise CorkError(Message(message.template, path=str(path), cause=str(error))) from None


@contextmanager
def open_store(root: Path, create: bool = False) -> Iterator[WorkspaceStore]:
    """Yield the store of workspace `root` at the latest format. With `create` it is writable."""
    path = root / STORE_FILE_NAME
    if create:
        create_directory(root)
    elif not path.is_file():
        raise CorkError(
            Message(
                "{path}: there is no pulled log here; run 'cork pull {path}' first", path=str(root)
            )
        )
    recover_interrupted(root)
    # Only a connection that may write can roll back what an interrupted pull left.
    is_writable = create or path.with_name(f"{STORE_FILE_NAME}-journal").exists()
    with (
        explain_database_errors(
            path, Message("{path}: {cause}; check the free space, or pull into a new folder")
        ),
        ExitStack() as stack,
    ):
        database = stack.enter_context(connect_store(path, is_writable))
        if require_supported_version(path, database, may_be_empty=create) < STORE_FORMAT:
            try:
                _migrate_in_place(root)
            except (sqlite3.OperationalError, OSError) as error:
                is_read_only = isinstance(error, OSError) or _is_write_failure(error)
                if create or not is_read_only:
                    raise
                database = stack.enter_context(open_migrated_copy(database, root))
        yield WorkspaceStore(database)


@contextmanager
def open_migrated_copy(
    original: sqlite3.Connection, root: Path, with_notes: bool = True
) -> Iterator[sqlite3.Connection]:
    """Yield a temporary copy of `original` at the latest format."""
    from cork_host.workspace.migrations import migrate_store

    # SQLite deletes a database without a name when it is closed.
    with closing(sqlite3.connect("")) as copy:
        original.backup(copy)
        migrate_store(copy, root, with_notes)
        yield copy


def require_supported_version(
    path: Path, database: sqlite3.Connection, may_be_empty: bool = False
) -> int:
    """Return the format version of `database`, which must be a workspace's log."""
    table_count, application_id = database.execute(
        "SELECT (SELECT count(*) FROM sqlite_master), application_id FROM pragma_application_id"
    ).fetchone()
    if application_id != APPLICATION_ID and (table_count or not may_be_empty):
        raise CorkError(
            Message("{path}: this is not a pulled log; use another folder", path=str(path))
        )
    if (version := get_database_version(database)) > STORE_FORMAT:
        raise build_later_format_error(path)
    return version


def _migrate_in_place(root: Path) -> None:
    from cork_host.workspace.migrations import migrate_store

    with connect_store(root / STORE_FILE_NAME, is_writable=True) as database:
        # This fails on a read-only file before the lock creates the journal's directory.
        database.execute("BEGIN IMMEDIATE")
        database.execute(f"PRAGMA application_id = {APPLICATION_ID}")
        database.rollback()
        with lock_workspace(root):
            migrate_store(database, root)


def _is_write_failure(error: sqlite3.Error) -> bool:
    return _get_error_code(error) in _NOT_WRITABLE_CODES


def _get_error_code(error: sqlite3.Error) -> int:
    return getattr(error, "sqlite_errorcode", 0) & 0xFF
