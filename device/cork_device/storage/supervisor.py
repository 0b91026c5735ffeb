"""Detects and quarantines a corrupt log, and reports a full or failing card.

Only evidence in the file counts as corruption.
"""

import re
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path

from cork_device.alerts import Alerts, describe_write_error
from cork_device.clock import Clock
from cork_device.storage import retention
from cork_device.storage.database import (
    LATER_FORMAT,
    LaterFormatError,
    WritableLog,
    get_log_format,
    get_log_path,
    quarantine_log,
)
from cork_device.storage.recorder import Recorder
from cork_device.storage.retention import StorageLevel
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events.rig_log import MIGRATIONS, RigLog, open_read_only
from cork_shared.events.schema import ClockSet
from cork_shared.events.store import compute_checksum
from cork_shared.products import ProductDefinition
from cork_shared.protocol.status import StorageStatus
from cork_shared.util.migrations import migrate_database
from cork_shared.util.typed_json import ValidationError

# SQLite does not notice a flipped bit within a value; the code that then reads it does.
DECODING_ERRORS = (TypeError, ValueError, ValidationError)
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB)
_AMBIGUOUS_CODES = (sqlite3.SQLITE_ERROR, sqlite3.SQLITE_CONSTRAINT, sqlite3.SQLITE_MISMATCH)
_COLUMN_TYPES = {"INTEGER": int, "TEXT": str}


def reports_corruption(error: Exception) -> bool:
    """Whether SQLite itself reports a malformed file."""
    return getattr(error, "sqlite_errorcode", 0) & 0xFF in _CORRUPTION_CODES


def may_be_corruption(error: Exception) -> bool:
    """Whether a corrupt file can cause `error`, as a bug or a transient read failure also can.

    False for a full, read-only or busy disk, which a new log would not cure.
    """
    if isinstance(error, OSError):
        return False
    code = getattr(error, "sqlite_errorcode", sqlite3.SQLITE_ERROR)
    return code == sqlite3.SQLITE_IOERR_READ or code & 0xFF in _AMBIGUOUS_CODES


def has_corrupt_pages(path: Path) -> bool:
    """Run SQLite's integrity check, which reads the whole file."""
    return _fails_checks(path, _check_pages)


def has_corrupt_content(path: Path) -> bool:
    """Also check the schema and the stored values, to explain an error that has occurred."""
    return _fails_checks(path, _check_pages, _check_schema, _check_values, _check_events)


def _fails_checks(path: Path, *checks: Callable[[sqlite3.Connection], bool]) -> bool:
    try:
        with closing(open_read_only(path)) as database:
            database.execute("BEGIN")
            return not all(check(database) for check in checks)
    except LaterFormatError:
        return False
    except (sqlite3.Error, *DECODING_ERRORS) as error:
        # The checks' own statements succeed on every valid log.
        return reports_corruption(error) or may_be_corruption(error)


def _check_pages(database: sqlite3.Connection) -> bool:
    return bool(database.execute("PRAGMA integrity_check(1)").fetchone()[0] == "ok")


def _check_schema(database: sqlite3.Connection) -> bool:
    with closing(sqlite3.connect(":memory:")) as expected:
        migrate_database(expected, MIGRATIONS[: get_log_format(database)])
        return _read_schema(database) == _read_schema(expected)


def _read_schema(database: sqlite3.Connection) -> set[str]:
    rows = database.execute("SELECT sql FROM sqlite_master WHERE name NOT LIKE 'sqlite%'")
    return {re.sub(r"--.*|\s", "", statement) for (statement,) in rows}


def _check_values(database: sqlite3.Connection) -> bool:
    """Each value has its column's type, and no row's key is beyond the last one assigned."""
    is_migrated = get_log_format(database) >= 3
    key, sessions = ("position", "sessions") if is_migrated else ("seq", "boots")
    tables = database.execute(
        "SELECT name FROM sqlite_master WHERE type = 'table' AND name NOT LIKE 'sqlite%'"
    )
    for (table,) in tables.fetchall():
        columns = database.execute("SELECT name, type FROM pragma_table_info(?)", (table,))
        types = {name: _COLUMN_TYPES[kind] for name, kind in columns if kind in _COLUMN_TYPES}
        for row in database.execute(f"SELECT {', '.join(types)} FROM {table}"):
            typed_values = zip(row, types.values(), strict=True)
            if not all(isinstance(value, kind | None) for value, kind in typed_values):
                return False
        last_seq = f"SELECT coalesce(max(last_seq), 0) FROM {sessions}"
        unassigned = f"SELECT 1 FROM {table} WHERE {key} > ({last_seq})"
        if key in types and database.execute(unassigned).fetchone():
            return False
    return True


def _check_events(database: sqlite3.Connection) -> bool:
    """Each event passes its checksum and belongs to a known session."""
    if not (version := get_log_format(database)):
        return True
    source = "session_id IN (SELECT id FROM sessions) FROM events"
    if version < 3:
        source = "boot IN (SELECT boot FROM boots) FROM entries"
    rows = database.execute(f"SELECT checksum, CAST(kind || body AS BLOB), {source}")
    return all(stored == compute_checksum(text) and is_known for stored, text, is_known in rows)


_MAINTENANCE_INTERVAL_S = 2
# A larger log may take minutes to check on an SD card, so the rig grades meanwhile.
_MAX_BLOCKING_CHECK_BYTES = 16_000_000

LOG_DAMAGED = Message(
    "the log was damaged; it was set aside and a new one begun, so start the lot or teaching again",
    id="log.damaged",
)
LOG_MISSING = Message(
    "the log was missing or empty; a new one was begun, so start the lot again", id="log.missing"
)
STORAGE_NEARLY_FULL = Message(
    "the rig's storage is nearly full; run 'cork pull' or export to a USB stick"
)
PIECES_EVICTED = Message(
    "the rig's storage filled up, so the oldest pieces outside any lot were dropped from the log; "
    "run 'cork pull' more often",
    id="log.pieces_dropped",
)
STORAGE_FULL = Message(
    "the rig's storage is full of lots and samples that were not pulled; "
    "run 'cork pull' to go on grading"
)


class LogSupervisor:
    """Only the grading thread may call these methods, except `open_reader`.

    A log is `expected` if the rig has run before.
    """

    def __init__(
        self,
        state: Path,
        cap_bytes: int,
        clock: Clock,
        alerts: Alerts,
        product: ProductDefinition,
        expected: bool,
    ) -> None:
        self.path = get_log_path(state)
        self._state = state
        self._cap_bytes = cap_bytes
        self._clock = clock
        self._alerts = alerts
        self._write_fault: Message | None = None
        self._storage_level = StorageLevel.OK
        self._used_and_limit = 0, cap_bytes
        self._next_maintenance_s = 0.0
        self._damage_detected = threading.Event()
        self._quarantine_count = 0
        self._diagnosis: threading.Thread | None = None
        if expected and not self._get_log_size():
            alerts.add(LOG_MISSING)
        self.recorder = self._open(product)
        if self.recorder.log.path:
            self._start_check(has_corrupt_pages)
        self.run_maintenance()

    @property
    def fault(self) -> Message | None:
        return self._write_fault or (
            STORAGE_FULL if self._storage_level is StorageLevel.FULL else None
        )

    @property
    def warnings(self) -> tuple[Message, ...]:
        return (
            (STORAGE_NEARLY_FULL,)
            if self._storage_level in (StorageLevel.NEARLY_FULL, StorageLevel.EVICTING_UNSAVED)
            else ()
        )

    @property
    def storage(self) -> StorageStatus:
        pieces, uncopied_pieces = self.recorder.totals.get_unpulled("piece")
        samples, uncopied_samples = self.recorder.totals.get_unpulled("sample")
        return StorageStatus(
            *self._used_and_limit, pieces, samples, uncopied_pieces, uncopied_samples
        )

    @contextmanager
    def open_writer(self) -> Iterator[Recorder]:
        if self.recorder.log.path is None and self._write_fault:
            raise RequestRejectedError(self._write_fault)
        with self.catch_errors() as recorder:
            yield recorder

    @contextmanager
    def catch_errors(self) -> Iterator[Recorder]:
        """A failure becomes the rig's fault, and `RequestRejectedError` for the caller."""
        try:
            yield self.recorder
        except sqlite3.Error as error:
            if self._diagnose_error(error):
                raise RequestRejectedError(LOG_DAMAGED) from None
            self._write_fault = describe_write_error(error)
            raise RequestRejectedError(self._write_fault) from None

    @contextmanager
    def open_reader(self) -> Iterator[RigLog]:
        """From any thread, through a connection that never blocks the writer."""
        if self._write_fault == LATER_FORMAT:
            raise RequestRejectedError(LATER_FORMAT)
        try:
            with closing(open_read_only(self.path)) as database:
                yield RigLog(database)
        except sqlite3.Error as error:
            self._diagnose_error(error)
            raise RequestRejectedError(
                Message("the rig cannot read its log ({cause}); try again", cause=str(error))
            ) from None

    def select_product(self, product: ProductDefinition) -> None:
        if product != self.recorder.product:
            self.recorder.product = product
            with suppress(RequestRejectedError), self.catch_errors() as recorder:
                recorder.select_product(product)

    def set_clock(self, time_ms: int, asked_at: float) -> None:
        """Logs the shift that puts right the times that were guessed since the start."""
        guessed = not self._clock.is_trusted
        shift_ms = self._clock.set_time(
            time_ms + round(1000 * (self._clock.monotonic() - asked_at))
        )
        with suppress(RequestRejectedError), self.open_writer() as recorder:
            log = recorder.log
            if guessed and any(session.boot == log.session_id for session in log.list_ranges()):
                recorder.append(ClockSet(shift_ms))

    def schedule_maintenance(self) -> None:
        self._next_maintenance_s = 0.0

    def run_maintenance(self) -> None:
        if self._damage_detected.is_set():
            self.recorder.log.close()
            self.recorder = self._open(self.recorder.product, damaged=True)
        if self._clock.monotonic() < self._next_maintenance_s:
            return
        self._next_maintenance_s = self._clock.monotonic() + _MAINTENANCE_INTERVAL_S
        if self.recorder.log.path is None:
            self.recorder.log.close()
            self.recorder = self._open(self.recorder.product)
        with suppress(RequestRejectedError), self.open_writer() as recorder:
            if self._write_fault:
                recorder.log.probe_write()
                self._write_fault = None
            recorder.totals.recount_if_stale()
            self._evict(recorder)

    def close(self) -> None:
        self.recorder.log.close()

    def _evict(self, recorder: Recorder) -> None:
        limit = retention.get_limit_bytes(recorder.log, self._cap_bytes)
        self._storage_level = retention.evict_batch(recorder, limit)
        self._used_and_limit = retention.get_used_bytes(recorder.log), limit
        if self._storage_level is StorageLevel.EVICTING_UNSAVED:
            self._alerts.add(PIECES_EVICTED)
        if self._storage_level in (StorageLevel.EVICTING_SAVED, StorageLevel.EVICTING_UNSAVED):
            self.schedule_maintenance()

    def _open(self, product: ProductDefinition, damaged: bool = False) -> Recorder:
        """If no log can be opened, an empty one in memory lets the rig stay up and say why."""
        log = None
        try:
            if damaged:
                self._quarantine_log()
            log = WritableLog(self.path, self._clock)
            return Recorder(log, product)
        except LaterFormatError:
            self._write_fault = LATER_FORMAT
        except (sqlite3.Error, OSError, *DECODING_ERRORS) as error:
            if log:
                log.close()
            if not damaged and self._diagnose_error(error):
                return self._open(product, damaged=True)
            self._write_fault = describe_write_error(getattr(error, "strerror", None) or error)
        return Recorder(WritableLog(None, self._clock), product)

    def _quarantine_log(self) -> None:
        try:
            self._alerts.add(LOG_DAMAGED)
            quarantine_log(self._state)
        finally:
            self._quarantine_count += 1
            self._damage_detected.clear()

    def _diagnose_error(self, error: Exception) -> bool:
        """Return whether the log is known to be corrupt, so `run_maintenance` quarantines it."""
        is_checking = self._diagnosis and self._diagnosis.is_alive()
        if reports_corruption(error):
            self._damage_detected.set()
        elif may_be_corruption(error) and not is_checking:
            self._diagnosis = self._start_check(has_corrupt_content)
        return self._damage_detected.is_set()

    def _start_check(self, is_corrupt: Callable[[Path], bool]) -> threading.Thread | None:
        """Check a small log before returning, and a large one on the returned thread."""
        quarantine_count = self._quarantine_count

        def check_log() -> None:
            if is_corrupt(self.path) and quarantine_count == self._quarantine_count:
                self._damage_detected.set()

        if self._get_log_size() <= _MAX_BLOCKING_CHECK_BYTES:
            check_log()
            return None
        thread = threading.Thread(target=check_log, name="log check", daemon=True)
        thread.start()
        return thread

    def _get_log_size(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0
