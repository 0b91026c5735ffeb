"""Finds and merges other copies of `log.sqlite`, such as a cloud drive leaves after a conflict."""

import sqlite3
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from pathlib import Path

from cork_host.journal import lock_workspace
from cork_host.journal_steps import connect_store
from cork_host.workspace.lot_repeats import link_received_pieces
from cork_host.workspace.lot_state import LotState
from cork_host.workspace.store import (
    APPLICATION_ID,
    STORE_FILE_NAME,
    STORE_FORMAT,
    WorkspaceStore,
    explain_database_errors,
    open_migrated_copy,
    open_store,
    require_supported_version,
)
from cork_shared.core.message import Message
from cork_shared.events.schema import LotStart
from cork_shared.events.store import SCHEMA
from cork_shared.util.migrations import get_database_version

# https://www.sqlite.org/fileformat.html#the_database_header
_SQLITE_MAGIC = b"SQLite format 3\0"
_APPLICATION_ID_BYTES = slice(68, 72)
# These describe the log itself. All other host-only tables describe the files beside it.
_LOG_TABLES = {"photos", "thumbnails_due"}


def is_workspace_log(path: Path) -> bool:
    """Return whether `path` is a `log.sqlite` of any version, whatever it is called."""
    with suppress(OSError):
        if path.is_file():
            with path.open("rb") as file:
                header = file.read(_APPLICATION_ID_BYTES.stop)
            application_id = int.from_bytes(header[_APPLICATION_ID_BYTES])
            return header.startswith(_SQLITE_MAGIC) and application_id == APPLICATION_ID
    return False


def find_log_copies(root: Path) -> list[Path]:
    """Return the logs in `root` that hold events which its `log.sqlite` lacks."""
    paths = (path for path in sorted(root.glob("[!.]*")) if path.name != STORE_FILE_NAME)
    if not (copies := list(filter(is_workspace_log, paths))):
        return []
    own_ranges = _read_ranges(root / STORE_FILE_NAME) or {}

    def has_new_events(path: Path) -> bool:
        ranges = _read_ranges(path)
        return ranges is None or any(
            seq not in own_ranges.get(session_id, ())
            for session_id, seqs in ranges.items()
            for seq in (seqs[0], seqs[-1])
        )

    return list(filter(has_new_events, copies))


def iter_copy_warnings(root: Path) -> Iterator[Message]:
    for path in find_log_copies(root):
        yield Message(
            "{name} is another copy of the log, and what only it holds is not counted; "
            'merge it with: cork pull "{folder}" --from "{file}"',
            name=path.name,
            folder=str(root),
            file=str(path),
        )


def merge_log_copy(root: Path, path: Path) -> int:
    """Add to workspace `root` what only the log at `path` holds. Return the count of new pieces.

    It is one transaction, and the file at `path` is left as it was.
    """
    with open_store(root, create=True) as store, lock_workspace(root), ExitStack() as stack:
        if path.samefile(root / STORE_FILE_NAME):
            return 0
        stack.enter_context(
            explain_database_errors(
                path, Message("{path}: {cause}; wait until it is copied whole, then try again")
            )
        )
        database = stack.enter_context(connect_store(path, is_writable=False))
        if is_legacy := require_supported_version(path, database) < STORE_FORMAT:
            database = stack.enter_context(open_migrated_copy(database, path.parent, False))
        with store.database:
            store.database.execute("BEGIN IMMEDIATE")
            piece_count = store.select_value("SELECT count(*) FROM pieces")
            known_ids, last_position = set(LotState(store).parts), store.get_last_position()
            store.merge(WorkspaceStore(database))
            _merge_tables(store.database, database, path.parent.samefile(root))
            starts = [
                event for event, _ in store.list_records(LotStart) if event.id not in known_ids
            ]
            if is_legacy:
                from cork_host.workspace.migrations import import_legacy_notes

                import_legacy_notes(path.parent, store, {event.id for event in starts})
            store.join_legacy_parts(starts)
            link_received_pieces(store, last_position)
            return int(store.select_value("SELECT count(*) FROM pieces") - piece_count)


def _merge_tables(
    target: sqlite3.Connection, source: sqlite3.Connection, is_same_directory: bool
) -> None:
    """Copy the missing rows of the host-only tables of `source` that apply to `target`."""
    query = "SELECT name FROM sqlite_master WHERE type = 'table'"
    for (table,) in target.execute(query).fetchall():
        is_shared = f"EXISTS {table} (" in SCHEMA
        if not is_shared and (is_same_directory or table in _LOG_TABLES):
            rows = source.execute(f"SELECT * FROM {table}")
            placeholders = ", ".join("?" * len(rows.description))
            target.executemany(f"INSERT OR IGNORE INTO {table} VALUES ({placeholders})", rows)


def _read_ranges(path: Path) -> dict[str, range] | None:
    """Return the sequence numbers of each session, or None if the log cannot be read."""
    with suppress(sqlite3.Error), connect_store(path, is_writable=False) as database:
        query = "SELECT id, first_seq, last_seq FROM sessions"
        if get_database_version(database) < STORE_FORMAT:
            query = "SELECT boot, min(seq), max(seq) FROM entries GROUP BY boot"
        return {
            session_id: range(first_seq, last_seq + 1)
            for session_id, first_seq, last_seq in database.execute(query)
        }
    return None
