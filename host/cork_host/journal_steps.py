"""The steps of a transaction. Each has an inverse, and can tell whether it has been applied.

`run` returns whether the step changed anything. Paths are relative to the workspace root, so the
workspace may be moved or copied. Tags (by default the class names) and encoded field names are the
stored format of `steps.json`.
"""

import hashlib
import shutil
import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import msgspec

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.rig_log import open_read_only
from cork_shared.events.schema import EventId
from cork_shared.events.store import EventStore
from cork_shared.util.files import (
    create_directory,
    rename_path,
    retry_on_permission_error,
    write_atomically,
)

JOURNAL_DIRECTORY = ".cork-changes"
STORE_FILE = "log.sqlite"
_BUSY_TIMEOUT_S = 120
# What file managers leave in a directory, and where measurements are cached.
_METADATA_FILES = ("thumbs.db", "desktop.ini", ".ds_store")
_CACHE_DIRECTORY = ".cork-cache"


class Move(msgspec.Struct, frozen=True, tag=True, omit_defaults=True):
    """Renames a file, or a directory with its current content."""

    source: str
    target: str
    # The SHA-256 of an added file. Undo moves only this content into the journal, which later
    # deletes what it holds.
    digest: str | None = None

    def invert(self) -> "Move":
        return Move(self.target, self.source, self.digest)

    def get_paths(self) -> tuple[str, ...]:
        return self.source, self.target

    def is_applied(self, root: Path) -> bool:
        return not (root / self.source).exists() and (root / self.target).exists()

    def run(self, root: Path) -> bool:
        source, target = root / self.source, root / self.target
        if not source.exists():
            raise build_missing_file_error(self.source)
        # Windows and macOS see one file when only the case of a name changes.
        if target.exists() and not target.samefile(source):
            raise InputRejectedError(
                Message("{name} exists already; move it away first", name=self.target)
            )
        if self.digest and is_in_journal(self.target) and hash_file(source) != self.digest:
            raise _build_conflict_error(self.source)
        create_directory(target.parent)
        rename_path(source, target)
        return True


class Replace(msgspec.Struct, frozen=True, tag=True):
    """`before` and `after` are paths of snapshots of the file. None means that there is no file."""

    path: str
    before: str | None
    after: str | None

    def invert(self) -> "Replace":
        return Replace(self.path, self.after, self.before)

    def get_paths(self) -> tuple[str, ...]:
        return (self.path,)

    def is_applied(self, root: Path) -> bool:
        return read_optional_bytes(root / self.path) == self._read_snapshot(root, self.after)

    def run(self, root: Path) -> bool:
        path = root / self.path
        before, after = (self._read_snapshot(root, name) for name in (self.before, self.after))
        if (current := read_optional_bytes(path)) == after:
            return False
        if current != before:
            raise (
                build_missing_file_error(self.path)
                if current is None
                else _build_conflict_error(self.path)
            )
        if after is None:
            retry_on_permission_error(path.unlink)
        else:
            create_directory(path.parent)
            write_atomically(path, after)
        return True

    def _read_snapshot(self, root: Path, name: str | None) -> bytes | None:
        if name is None:
            return None
        if (data := read_optional_bytes(root / name)) is None:
            raise InputRejectedError(
                Message(
                    "the saved copy {copy} of {name} is missing; make a new change instead",
                    copy=name,
                    name=self.path,
                )
            )
        return data


class Directory(msgspec.Struct, frozen=True, tag="Folder"):
    """Creates a directory, or removes one that holds none of the user's files."""

    path: str
    should_exist: bool = msgspec.field(name="wanted")
    # Whether removal is skipped, instead of rejected, if the directory has files.
    keep_if_used: bool = msgspec.field(name="may_stay", default=False)

    def invert(self) -> "Directory":
        return Directory(self.path, not self.should_exist, self.keep_if_used)

    def get_paths(self) -> tuple[str, ...]:
        return (self.path,)

    def is_applied(self, root: Path) -> bool:
        return (root / self.path).is_dir() == self.should_exist

    def run(self, root: Path) -> bool:
        path = root / self.path
        if self.is_applied(root):
            return False
        if self.should_exist:
            create_directory(path)
        elif all(map(_is_disposable, path.rglob("*"))):
            retry_on_permission_error(lambda: shutil.rmtree(path))
        elif not self.keep_if_used:
            raise _build_conflict_error(self.path)
        return True


class Events(msgspec.Struct, frozen=True, tag=True):
    """Activates or reverts events of the workspace's store, in one SQLite transaction."""

    event_ids: tuple[EventId, ...]
    is_active: bool = True

    def invert(self) -> "Events":
        return Events(self.event_ids, not self.is_active)

    def get_paths(self) -> tuple[str, ...]:
        return (STORE_FILE,)

    def is_applied(self, root: Path) -> bool:
        if not (root / STORE_FILE).exists():
            return False
        with open_event_store(root) as store:
            reverts = store.get_active_reverts()
            return self._is_stored(store) and all(
                (event_id in reverts) != self.is_active for event_id in self.event_ids
            )

    def run(self, root: Path) -> bool:
        with open_event_store(root) as store, store.database:
            store.database.execute("BEGIN IMMEDIATE")
            if not self._is_stored(store):
                raise _build_conflict_error(STORE_FILE)
            store.set_reverted(self.event_ids, not self.is_active, time.time_ns() // 1_000_000)
        return True

    def _is_stored(self, store: EventStore) -> bool:
        return all(store.find_position(event_id) is not None for event_id in self.event_ids)


Step = Move | Replace | Directory | Events


@contextmanager
def connect_store(path: Path, is_writable: bool) -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect(path) if is_writable else open_read_only(path)) as database:
        database.execute(f"PRAGMA busy_timeout = {_BUSY_TIMEOUT_S * 1000}")
        database.execute("PRAGMA synchronous = EXTRA")
        database.execute("PRAGMA fullfsync = ON")
        yield database


@contextmanager
def open_event_store(root: Path) -> Iterator[EventStore]:
    """Yield the existing store of workspace `root`, without migrating it."""
    if not (root / STORE_FILE).exists():
        raise build_missing_file_error(STORE_FILE)
    with reject_store_errors(), connect_store(root / STORE_FILE, is_writable=True) as database:
        yield EventStore(database)


@contextmanager
def reject_store_errors() -> Iterator[None]:
    try:
        yield
    except sqlite3.Error as error:
        message = Message(
            "{name} cannot be changed: {reason}; check the free space, then try again",
            name=STORE_FILE,
            reason=str(error),
        )
        raise InputRejectedError(message) from None


def get_parent_directories(root: Path, steps: Sequence[Step]) -> set[Path]:
    """Return the directories whose entries `steps` change."""
    return {(root / path).parent for step in steps for path in step.get_paths()}


def require_inside_root(root: Path, steps: Sequence[Step], entry_directory: Path) -> None:
    """Reject `steps` if a path or a symbolic link leads out of `root`, which may be untrusted."""
    replacements = [step for step in steps if isinstance(step, Replace)]
    snapshots = [root / name for step in replacements for name in (step.before, step.after) if name]
    paths = [Path(path) for step in steps for path in step.get_paths()]
    traversals = [root / path for path in paths if ".." in path.parts]
    resolved_root = root.resolve()
    for path in *traversals, *snapshots, *get_parent_directories(root, steps), entry_directory:
        if path in traversals or not path.resolve().is_relative_to(resolved_root):
            message = Message("{name} leads out of this folder; move it in", name=path.name)
            raise InputRejectedError(message)


def read_optional_bytes(path: Path) -> bytes | None:
    """Return the content of `path`, or None if there is no such file."""
    try:
        return retry_on_permission_error(path.read_bytes)
    except FileNotFoundError:
        return None


def hash_file(path: Path) -> str:
    with retry_on_permission_error(lambda: path.open("rb")) as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def is_in_journal(relative_path: str) -> bool:
    return relative_path.startswith(f"{JOURNAL_DIRECTORY}/")


def build_missing_file_error(name: str) -> InputRejectedError:
    return InputRejectedError(
        Message("{name} is missing; put it back, or make a new change instead", name=name)
    )


def _build_conflict_error(name: str) -> InputRejectedError:
    return InputRejectedError(
        Message(
            "{name} was changed since, by a pull or by hand; make a new change instead", name=name
        )
    )


def _is_disposable(path: Path) -> bool:
    return path.is_dir() or path.name.lower() in _METADATA_FILES or _CACHE_DIRECTORY in path.parts
