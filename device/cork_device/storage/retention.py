"""Keeps the log under its cap. Samples and lots that no laptop has saved are never evicted."""

import json
import shutil
import sqlite3
from collections.abc import Iterable, Sequence
from enum import Enum, auto

from cork_device.storage import queries
from cork_device.storage.database import WritableLog
from cork_device.storage.recorder import Recorder
from cork_shared.events.schema import parse_event_id
from cork_shared.events.store import SequenceRange

# Left free on the card, for the write-ahead file, a flash and the system.
RESERVE_BYTES = 32_000_000
_EVICT_SAVED_PERCENT = 80
_EVICT_UNSAVED_PERCENT = 95

# A laptop fetches no sample of an undone piece, and the undo may yet be reverted.
_ACKNOWLEDGED_SAMPLES = """
since BETWEEN (SELECT first_seq FROM sessions WHERE id = :id)
    AND (SELECT min(last_seq, :last) FROM sessions WHERE id = :id)
AND EXISTS (SELECT 1 FROM pieces WHERE pieces.position = unsaved.position AND NOT undone {})"""

# Each query finds only a few rows, so that an eviction never holds up a piece for long.
_UNDONE_SAMPLES = """
SELECT position FROM unsaved CROSS JOIN pieces USING (position)
WHERE undone AND position < :keep_from AND last_edit IS NOT :last_undo LIMIT 8"""
# Reference corks stay, because the rig tells them from the other corks of a tray.
_SAVED_SAMPLES = """
SELECT id, position, entry, presumed FROM samples INDEXED BY held_samples
CROSS JOIN pieces USING (position) LEFT JOIN unsaved USING (position)
WHERE head_a IS NOT NULL AND presumed IS NOT 0 AND (role IS NOT 'reference' OR undone)
ORDER BY entry LIMIT 8"""
_EVICTABLE = """
position < :keep_from AND position NOT IN (SELECT position FROM samples) AND NOT (
    status = 'unsure' AND coalesce(lot, '') IN (SELECT value FROM json_each(:open_parts))
) LIMIT 32"""
_PULLED_PIECES = f"""
SELECT position, tray, lot FROM acknowledgements JOIN sessions
ON sessions.id = acknowledgements.session_id
CROSS JOIN events ON events.position BETWEEN first_seq AND acknowledged_seq
CROSS JOIN pieces USING (position) WHERE {_EVICTABLE}"""
_PIECES_WITHOUT_LOT = f"""
SELECT position, tray, lot FROM pieces INDEXED BY pieces_by_lot
WHERE lot IS NULL AND {_EVICTABLE}"""


class StorageLevel(Enum):
    OK = auto()
    EVICTING_SAVED = auto()
    NEARLY_FULL = auto()
    EVICTING_UNSAVED = auto()
    FULL = auto()


def acknowledge_ranges(
    database: sqlite3.Connection, ranges: Sequence[SequenceRange], unsaved: Iterable[str]
) -> None:
    """Record that a laptop holds the events of `ranges`, and their samples but `unsaved`."""
    query = (
        "SELECT position, since, 0 FROM unsaved JOIN samples USING (position)"
        " WHERE ? IN (position, entry)"
    )
    session_ids = {session_id for (session_id,) in database.execute("SELECT id FROM sessions")}
    seqs = [seq for session_id, seq in map(parse_event_id, unsaved) if session_id in session_ids]
    retained_rows = [row for seq in seqs for row in database.execute(query, (seq,))]
    _acknowledge(database, ranges, f"DELETE FROM unsaved WHERE {_ACKNOWLEDGED_SAMPLES.format('')}")
    database.executemany("INSERT OR REPLACE INTO unsaved VALUES (?, ?, ?)", retained_rows)


def acknowledge_format_1_ranges(
    database: sqlite3.Connection, ranges: Sequence[SequenceRange]
) -> None:
    """Record a receipt of format 1, whose laptop fetched no sample that lacks a grade."""
    graded = _ACKNOWLEDGED_SAMPLES.format("AND coalesce(correction, grade) IS NOT NULL")
    _acknowledge(database, ranges, f"UPDATE unsaved SET presumed = 1 WHERE {graded}")


def _acknowledge(
    database: sqlite3.Connection, ranges: Sequence[SequenceRange], samples_statement: str
) -> None:
    values = [{"id": session.boot, "last": session.last_seq} for session in ranges]
    database.executemany(samples_statement, values)
    database.executemany(
        "INSERT INTO acknowledgements SELECT id, min(last_seq, :last) FROM sessions WHERE id = :id"
        " ON CONFLICT (session_id)"
        " DO UPDATE SET acknowledged_seq = max(acknowledged_seq, excluded.acknowledged_seq)",
        values,
    )


def get_used_bytes(log: WritableLog) -> int:
    pages = log.select_value("PRAGMA page_count") - log.select_value("PRAGMA freelist_count")
    return int(pages * log.select_value("PRAGMA page_size"))


def get_limit_bytes(log: WritableLog, cap_bytes: int) -> int:
    """The cap, or less if the card is smaller."""
    if log.path is None:
        return cap_bytes
    size = log.select_value("PRAGMA page_count") * log.select_value("PRAGMA page_size")
    return int(max(0, min(cap_bytes, size + shutil.disk_usage(log.path).free - RESERVE_BYTES)))


def evict_batch(recorder: Recorder, limit: int) -> StorageLevel:
    """Drops a batch of what matters least. It spares the pieces that the panel shows."""
    log = recorder.log
    percent = 100 * get_used_bytes(log) / max(limit, 1)
    if percent < _EVICT_SAVED_PERCENT:
        return StorageLevel.OK
    visible = (parse_event_id(piece.id)[1] for piece in (*recorder.recent, *recorder.tray.values()))
    spared: dict[str, object] = {
        "keep_from": min(visible, default=log.get_last_seq()),
        "open_parts": json.dumps(recorder.list_part_ids()),
        "last_undo": recorder.last_undo and recorder.last_undo.id,
    }
    with log.begin_unsynced():
        if (
            _evict_undone_samples(log, spared)
            or _evict_saved_samples(recorder)
            or _evict_old_rows(recorder)
            or _evict_pieces(recorder, _PULLED_PIECES, spared)
        ):
            return StorageLevel.EVICTING_SAVED
        if percent >= _EVICT_UNSAVED_PERCENT and _evict_pieces(
            recorder, _PIECES_WITHOUT_LOT, spared
        ):
            return StorageLevel.EVICTING_UNSAVED
    return StorageLevel.NEARLY_FULL if percent < 100 else StorageLevel.FULL


def _evict_undone_samples(log: WritableLog, spared: dict[str, object]) -> bool:
    positions = log.database.execute(_UNDONE_SAMPLES, spared).fetchall()
    for table in "samples", "unsaved":
        log.database.executemany(f"DELETE FROM {table} WHERE position = ?", positions)
    return bool(positions)


def _evict_saved_samples(recorder: Recorder) -> bool:
    """The row stays, because the panel counts the samples of each grade."""
    log, execute = recorder.log, recorder.log.database.execute
    rows = execute(_SAVED_SAMPLES).fetchall()
    for piece_id, position, event_position, is_presumed in rows:
        with recorder.totals.track_eviction(position, position):
            if is_presumed and not _was_fetchable(log, piece_id, event_position):
                execute("UPDATE unsaved SET presumed = 0 WHERE position = ?", (position,))
                continue
            execute(
                "UPDATE samples SET head_a = NULL, head_b = NULL WHERE position = ?", [position]
            )
            execute("DELETE FROM unsaved WHERE position = ?", (position,))
    return bool(rows)


def _was_fetchable(log: WritableLog, piece_id: str, event_position: int) -> bool:
    """Return whether the sample is intact, and so is every record that a pull needs to file it."""
    return bool(
        log.get_intact_sample(*parse_event_id(piece_id))
        and queries.get_piece_setup(log, piece_id)
        and all(
            event.decode_record() for event in log.select_events("position = ?", event_position)
        )
    )


def _evict_pieces(recorder: Recorder, query: str, spared: dict[str, object]) -> bool:
    """A piece of a lot keeps its row, so that the lot's counts survive a restart."""
    execute = recorder.log.database.execute
    rows = execute(query, spared).fetchall()
    for position, tray_id, part_id in rows:
        tray_position = tray_id and parse_event_id(tray_id)[1]
        execute("DELETE FROM events WHERE position = ?", (position,))
        execute("DELETE FROM thumbnails WHERE position IN (?, ?)", (position, tray_position))
        if part_id:
            execute("INSERT OR IGNORE INTO evicted_pieces VALUES (?)", (position,))
        else:
            _delete_row(recorder, position)
    return bool(rows)


def _evict_old_rows(recorder: Recorder) -> bool:
    """Delete rows that outlived their events, once their lot is neither open nor recent."""
    query = "SELECT position FROM evicted_pieces WHERE position < ? LIMIT 32"
    rows = recorder.log.database.execute(query, [recorder.get_first_recent_lot_position()])
    for position in (positions := [position for (position,) in rows]):
        _delete_row(recorder, position)
    return bool(positions)


def _delete_row(recorder: Recorder, position: int) -> None:
    execute = recorder.log.database.execute
    with recorder.totals.track_eviction(position, position):
        query = (
            "DELETE FROM piece_edits WHERE piece_id = (SELECT id FROM pieces WHERE position = ?)"
        )
        execute(query, (position,))
        for table in "pieces", "descriptors", "teaching_runs", "evicted_pieces":
            execute(f"DELETE FROM {table} WHERE position = ?", (position,))
