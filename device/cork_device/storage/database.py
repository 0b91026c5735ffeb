"""Appending to the log, so that what was reported survives a power cut."""

import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from cork_device.alerts import QUARANTINE_DIRECTORY
from cork_device.clock import Clock
from cork_shared.core.message import Message
from cork_shared.events.rig_log import MIGRATIONS, RigLog
from cork_shared.events.schema import Event, Record, parse_event_id
from cork_shared.events.state import PieceState
from cork_shared.util.files import create_directory, sync_directory
from cork_shared.util.migrations import get_database_version, migrate_database

LATER_FORMAT = Message(
    "a later version of Corkgrade wrote this rig's log, so it is left as it is; "
    "install that version again"
)
# Folding the write-ahead file into the log takes long. It falls to the thumbnails' commit, which
# comes after the outputs have fired, and to a result's only when that has not happened.
_CHECKPOINT_PAGES, _LATE_CHECKPOINT_PAGES = 1000, 4000


def get_log_path(state: Path) -> Path:
    """In a folder of its own, so that one rename sets it aside with its write-ahead file."""
    return state / "log" / "log.sqlite"


def quarantine_log(state: Path) -> None:
    aside = state / QUARANTINE_DIRECTORY
    create_directory(aside)
    get_log_path(state).parent.rename(aside / f"log.{secrets.token_hex(4)}")
    sync_directory(aside)
    sync_directory(state)


class LaterFormatError(Exception):
    """A later version of Corkgrade wrote the log."""


def get_log_format(database: sqlite3.Connection) -> int:
    """Return the log's format. A negative one is damage, and not a release's."""
    if (version := get_database_version(database)) > len(MIGRATIONS):
        raise LaterFormatError
    if version < 0:
        raise sqlite3.DatabaseError(f"the log's format {version} is not a version")
    return version


class WritableLog(RigLog):
    """For the grading thread alone. Without a path it lives in memory."""

    def __init__(self, path: Path | None, clock: Clock) -> None:
        self.path = path
        self.clock = clock
        if path:
            create_directory(path.parent)
        super().__init__(sqlite3.connect(path or ":memory:", check_same_thread=False))
        try:
            self._prepare()
        except BaseException:
            self.database.close()
            raise

    def _prepare(self) -> None:
        get_log_format(self.database)  # Before anything is written.
        self.database.execute("PRAGMA journal_mode = WAL")
        self._set_commit_mode("FULL", checkpoint_pages=_LATE_CHECKPOINT_PAGES)
        self.database.execute("PRAGMA journal_size_limit = 8000000")
        migrate_database(self.database, MIGRATIONS)
        if self.select_value("SELECT 1 FROM events WHERE position > ?", self.get_last_seq()):
            raise sqlite3.DatabaseError("an event lies beyond the last session")

    @contextmanager
    def begin_unsynced(self) -> Iterator[None]:
        """A transaction that a power cut may lose, until the next ordinary one syncs it too."""
        self._set_commit_mode("NORMAL", checkpoint_pages=_CHECKPOINT_PAGES)
        try:
            with self.database:
                yield
        finally:
            self._set_commit_mode("FULL", checkpoint_pages=_LATE_CHECKPOINT_PAGES)

    def _set_commit_mode(self, synchronous: str, checkpoint_pages: int) -> None:
        self.database.execute(f"PRAGMA synchronous = {synchronous}")
        self.database.execute(f"PRAGMA wal_autocheckpoint = {checkpoint_pages}")

    def append_now(self, record: Record) -> Event:
        """Call it inside `with log.database:`, which commits and syncs."""
        return self.append(record, self.clock.get_time_ms(), self.clock.is_trusted)

    def list_run_pieces(self, run_id: str) -> list[PieceState]:
        """Return the pieces of teaching run `run_id` that are not undone."""
        return self.select_pieces(
            "position IN (SELECT position FROM teaching_runs WHERE position >= ? AND run = ?)"
            " AND NOT undone",
            parse_event_id(run_id)[1],
            run_id,
        )

    def probe_write(self) -> None:
        """Raises while nothing can be written."""
        self.database.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")

    def close(self) -> None:
        self.database.close()
