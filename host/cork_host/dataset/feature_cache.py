"""Caches a dataset's measurements beside its files, so that no photo is decoded twice.

A key is derived from the files' content, each entry has a checksum, and the cache file is named
after a hash of the code that filled it. A stale, corrupt, locked or read-only cache therefore only
costs time.
"""

import hashlib
import os
import sqlite3
import threading
import time
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path

import PIL

import cork_host
import cork_shared
from cork_host.dataset.layout import CACHE_DIRECTORY

_WRITE_BATCH_SIZE = 200
_BUSY_TIMEOUT_S = 1
# A file that changed more recently could change again with the same timestamp: FAT counts in 2 s.
_TIMESTAMP_RESOLUTION_NS = 2_100_000_000
_CHECKSUM_BYTES = 4
_VERSION_DIGITS = 16
# The statements here are fixed, so SQLITE_ERROR means a corrupt header or schema.
_CORRUPTION_CODES = (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB, sqlite3.SQLITE_ERROR)


def compute_cache_key(*parts: bytes | str) -> bytes:
    return hashlib.sha256(repr(parts).encode()).digest()[:16]


class MeasurementCache:
    """A thread-safe key-value store in directory `dataset`. With None it persists nothing."""

    def __init__(self, dataset: Path | None) -> None:
        self._path = (
            dataset / CACHE_DIRECTORY / f"{_compute_code_version()}.sqlite" if dataset else None
        )
        self._database: sqlite3.Connection | None = None
        self._pending: dict[bytes, bytes] = {}
        self._lock = threading.RLock()
        self._user_count = 0
        self._is_batching_reads = False

    def __enter__(self) -> "MeasurementCache":
        with self._lock:
            self._user_count += 1
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._user_count -= 1
            if not self._user_count:
                self._flush()

    def get(self, key: bytes) -> bytes | None:
        with self, self._lock:
            record = self._pending.get(key)
            if record is None and self._path and (self._database or self._path.exists()):
                with self._suppress_errors():
                    query = "SELECT value FROM entries WHERE key = ?"
                    (record,) = self._connect().execute(query, (key,)).fetchone() or (None,)
        if not isinstance(record, bytes):
            return None
        value = record[_CHECKSUM_BYTES:]
        return value if record == _add_checksum(key, value) else None

    @contextmanager
    def batch_reads(self) -> Iterator[None]:
        """Hold one read transaction, which is far faster than one for each `get`. Do not `put`."""
        with self, self._lock:
            self._is_batching_reads = True
            if self._path and self._path.exists():
                with self._suppress_errors():
                    self._connect().execute("BEGIN")
            try:
                yield
            finally:
                self._is_batching_reads = False
                self._disconnect()

    def put(self, key: bytes, value: bytes) -> None:
        with self, self._lock:
            self._pending[key] = _add_checksum(key, value)
            if len(self._pending) >= _WRITE_BATCH_SIZE:
                self._flush()

    def get_cached_digest(self, file: str) -> bytes | None:
        """Return the digest of `file` if it is cached for the file's present size and times."""
        return self.get(_compute_stat_key(file, os.stat(file)))  # noqa: PTH116

    def compute_digest(self, file: str) -> bytes:
        """Return a 16-byte digest of the content of `file`."""
        if cached_digest := self.get_cached_digest(file):
            return cached_digest
        with Path(file).open("rb") as stream:
            state, now_ns = Path(file).stat(), time.time_ns()
            digest = hashlib.file_digest(stream, "sha256").digest()[:16]
        # A copy may preserve an old mtime, but not its ctime.
        change_times_ns = state.st_mtime_ns, state.st_ctime_ns
        if all(abs(now_ns - time_ns) > _TIMESTAMP_RESOLUTION_NS for time_ns in change_times_ns):
            self.put(_compute_stat_key(file, state), digest)
        return digest

    def _flush(self) -> None:
        entries, self._pending = self._pending, {}
        if entries and self._path:
            with self._suppress_errors():
                self._path.parent.mkdir(exist_ok=True)
                with self._connect() as database:
                    database.executemany("REPLACE INTO entries VALUES (?, ?)", entries.items())

    def _connect(self) -> sqlite3.Connection:
        if self._database is None and self._path:
            if not self._path.exists():
                for stale_file in self._path.parent.glob("[0-9a-f]" * _VERSION_DIGITS + ".sqlite*"):
                    with suppress(OSError):
                        stale_file.unlink()
            self._database = sqlite3.connect(
                self._path, timeout=_BUSY_TIMEOUT_S, check_same_thread=False
            )
            self._database.execute("PRAGMA synchronous = OFF")
            self._database.execute("CREATE TABLE IF NOT EXISTS entries (key PRIMARY KEY, value)")
        assert self._database
        return self._database

    def _disconnect(self) -> None:
        if self._database:
            self._database.close()
            self._database = None

    @contextmanager
    def _suppress_errors(self) -> Iterator[None]:
        """Around each access. The file is closed after it, since the dataset may be renamed."""
        try:
            yield
        except (sqlite3.Error, OSError, UnicodeError) as error:
            self._disconnect()
            code = getattr(error, "sqlite_errorcode", 0) & 0xFF
            if code == sqlite3.SQLITE_BUSY:
                # Waiting for each entry in turn would take longer than measuring.
                self._path = None
            elif self._path and (code in _CORRUPTION_CODES or isinstance(error, UnicodeError)):
                with suppress(OSError):
                    self._path.unlink()
        finally:
            if not self._is_batching_reads:
                self._disconnect()


def _add_checksum(key: bytes, value: bytes) -> bytes:
    return zlib.crc32(value, zlib.crc32(key)).to_bytes(_CHECKSUM_BYTES) + value


def _compute_stat_key(file: str, state: os.stat_result) -> bytes:
    """Changes whenever the file does, as Git's index assumes too."""
    # The path is included because some network shares and USB sticks have no stable inode numbers.
    fields = state.st_ino, state.st_size, state.st_mtime_ns, state.st_ctime_ns
    return compute_cache_key(os.path.abspath(file), repr(fields))  # noqa: PTH100


@cache
def _compute_code_version() -> str:
    """A hash of all the code that lies between a file and its values."""
    shared, host = (Path(package.__path__[0]) for package in (cork_shared, cork_host))
    digest = hashlib.sha256(PIL.__version__.encode())
    for directory in shared, host / "dataset", host / "scan3d":
        for source in sorted(directory.rglob("*.py")):
            digest.update(source.read_bytes())
    return digest.hexdigest()[:_VERSION_DIGITS]
