"""Copies the log to a USB stick, and takes in the receipts that a laptop has left there."""

import secrets
import sqlite3
from contextlib import closing, suppress
from pathlib import Path

from cork_device.storage import retention
from cork_device.storage.database import LATER_FORMAT, LaterFormatError, get_log_format
from cork_shared.core.errors import CorkError, RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events import rig_log
from cork_shared.events.rig_log import (
    EXPORT_SUFFIX,
    MIGRATIONS,
    RECEIPT_SUFFIX,
    RigLog,
    open_existing,
    open_read_only,
)
from cork_shared.events.store import compute_checksum
from cork_shared.util.files import commit_file, sync_directory
from cork_shared.util.migrations import migrate_database

_TEMP_SUFFIX = ".corkgrade.partial"


def export_log(log: Path, rig: str, stick: Path) -> Path:
    """Safe while the rig grades. Nothing counts as pulled until a laptop's receipt says so."""
    partial = stick / f".{secrets.token_hex(4)}{_TEMP_SUFFIX}"
    try:
        for left_over in stick.glob(f".*{_TEMP_SUFFIX}"):
            left_over.unlink()
        with closing(open_existing(log, "rw")) as database:
            get_log_format(database)
            migrate_database(database, MIGRATIONS)
            _apply_receipts(database, stick)
            database.execute("VACUUM INTO ?", (str(partial.absolute()),))
            return _commit_export(database, partial, rig)
    except LaterFormatError:
        raise RequestRejectedError(LATER_FORMAT) from None
    except (OSError, sqlite3.Error) as error:
        with suppress(OSError):
            partial.unlink()
        raise RequestRejectedError(
            Message(
                "the log could not be copied to {folder} ({cause}); "
                "check that the stick is plugged in, writable and not full",
                folder=str(stick),
                cause=getattr(error, "strerror", None) or str(error),
            )
        ) from None


def _apply_receipts(database: sqlite3.Connection, stick: Path) -> None:
    for path in stick.glob(f"*{RECEIPT_SUFFIX}"):
        # A torn receipt only means that the rig keeps those samples longer.
        with suppress(CorkError), database:
            receipt = rig_log.read_receipt(path)
            retention.acknowledge_format_1_ranges(database, receipt.pulled)
            retention.acknowledge_ranges(database, receipt.saved, receipt.unsaved)


def _commit_export(database: sqlite3.Connection, partial: Path, rig: str) -> Path:
    with closing(open_read_only(partial)) as copy:
        spans = RigLog(copy).list_ranges()
        target = partial.with_name(rig_log.build_export_name(rig, spans))
        found = partial.parent.glob(f"*{EXPORT_SUFFIX}")
        needless = [path for path in found if _is_superseded(path, copy)]
    while target.exists() and target not in needless:
        target = target.with_stem(f"{target.stem}+")
    commit_file(partial, target)
    for path in set(needless) - {target}:
        path.unlink()
        path.with_suffix(RECEIPT_SUFFIX).unlink(missing_ok=True)
    sync_directory(target.parent)
    with database:
        database.execute("UPDATE copied SET seq = ?", (spans[-1].last_seq if spans else 0,))
    return target


def _is_superseded(earlier_export: Path, copy: sqlite3.Connection) -> bool:
    """Whether all of an earlier export has been pulled, or is intact in the new copy too."""
    query = (
        "SELECT id, last_seq, coalesce(acknowledged_seq, first_seq - 1)"
        " FROM sessions LEFT JOIN acknowledgements ON session_id = id"
    )
    ours = {row[0]: row[1:] for row in copy.execute(query)}
    with (
        suppress(sqlite3.Error, CorkError, LaterFormatError),
        closing(open_read_only(earlier_export)) as earlier,
    ):
        if not get_log_format(earlier):
            return False
        for span in rig_log.list_stored_ranges(earlier):
            our_last_seq, pulled_seq = ours.get(span.boot, (-1, 0))
            unpulled = pulled_seq + 1, span.last_seq
            stored_count = rig_log.count_stored_events(earlier, *unpulled)
            if our_last_seq < span.last_seq or _count_intact_events(copy, *unpulled) < stored_count:
                return False
        return True
    return False


def _count_intact_events(log: sqlite3.Connection, first_seq: int, last_seq: int) -> int:
    """How many of those entries pass their checksum, and so does their sample."""
    rows = log.execute(
        "SELECT events.checksum, CAST(kind || body AS BLOB), coalesce(samples.checksum, 0),"
        " CAST(head_a AS BLOB), CAST(head_b AS BLOB) FROM events"
        " LEFT JOIN samples ON samples.position = events.position AND head_a IS NOT NULL"
        " WHERE events.position BETWEEN ? AND ?",
        (first_seq, last_seq),
    )
    return sum(
        compute_checksum(text) == of_entry and compute_checksum(*filter(None, heads)) == of_sample
        for of_entry, text, of_sample, *heads in rows
    )
