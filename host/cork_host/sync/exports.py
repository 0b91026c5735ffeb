"""The logs that rigs exported to a USB stick."""

import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from pathlib import Path

from cork_host.util.file_errors import build_later_format_error
from cork_host.workspace.store import explain_database_errors
from cork_shared.core.errors import CorkError
from cork_shared.core.message import Message
from cork_shared.events.rig_log import (
    EXPORT_SUFFIX,
    MIGRATIONS,
    FetchedSample,
    RigLog,
    list_stored_ranges,
    open_read_only,
    write_receipt,
)
from cork_shared.events.schema import Event
from cork_shared.events.store import EncodedImages, SequenceRange
from cork_shared.util.migrations import get_database_version, migrate_database
from cork_shared.util.typed_json import from_builtins, to_builtins

EXPORT_PATTERN = f"[!.]*{EXPORT_SUFFIX}"


class Export:
    """An exported log. It implements `pull.LogSource`."""

    def __init__(self, path: Path, database: sqlite3.Connection) -> None:
        self._path = path
        self._log = RigLog(database)

    def spans(self) -> tuple[SequenceRange, ...]:
        with _translate_export_errors(self._path):
            return from_builtins(tuple[SequenceRange, ...], to_builtins(self._log.list_ranges()))

    def entries(
        self, span: SequenceRange, thumbnails: bool = True
    ) -> list[tuple[Event, EncodedImages]]:
        with _translate_export_errors(self._path):
            return self._log.read_events(span, thumbnails)

    def thumbnails(self, event_ids: Iterable[str]) -> list[EncodedImages]:
        with _translate_export_errors(self._path):
            return list(map(self._log.get_thumbnails, event_ids))

    def fetch_sample(self, session_id: str, seq: int) -> FetchedSample:
        with _translate_export_errors(self._path):
            return self._log.fetch_sample(session_id, seq)

    def mark_saved(self, spans: Sequence[SequenceRange], unsaved: Sequence[str] = ()) -> None:
        """Write the receipt, which tells the rig at its next export what it may evict."""
        # On a write-protected stick the rig just keeps its samples.
        with suppress(OSError):
            write_receipt(self._path, spans, unsaved)


def find_exports(path: Path) -> list[Path]:
    """Return the exports at `path`, oldest first: those may hold pieces that were evicted since."""
    paths = list(path.glob(EXPORT_PATTERN)) if path.is_dir() else [path]
    if not paths:
        raise CorkError(
            Message(
                "{path}: there is no {suffix} file; export on the rig first",
                path=str(path),
                suffix=EXPORT_SUFFIX,
            )
        )
    return sorted(paths, key=lambda export_path: (_read_last_seq(export_path), export_path))


@contextmanager
def open_export(path: Path) -> Iterator[Export]:
    """Open the export at `path` without changing it. One of an earlier format is read as a copy."""
    with ExitStack() as stack:
        with _translate_export_errors(path):
            database = stack.enter_context(closing(open_read_only(path)))
            if (version := get_database_version(database)) > len(MIGRATIONS):
                raise build_later_format_error(path)
            if version < 1:
                raise sqlite3.DatabaseError("this is not a rig's log")
            if version < len(MIGRATIONS):
                # SQLite deletes a database without a name when it is closed.
                original, database = database, stack.enter_context(closing(sqlite3.connect("")))
                original.backup(database)
                migrate_database(database, MIGRATIONS)
        yield Export(path, database)


def _read_last_seq(path: Path) -> int:
    """Return the last sequence number in `path`, or 0 if it is corrupt, which the pull reports.

    Exports are ordered by this because a rig's clock, and so a file's mtime, may be wrong.
    """
    with suppress(CorkError, sqlite3.Error), closing(open_read_only(path)) as database:
        return max((session.last_seq for session in list_stored_ranges(database)), default=0)
    return 0


def _translate_export_errors(path: Path) -> AbstractContextManager[None]:
    return explain_database_errors(
        path, Message("{path}: {cause}; export it again, and let the rig finish before unplugging")
    )
