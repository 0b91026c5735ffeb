"""Transactions on a workspace's files and events: locked, atomic, durable and undoable.

`history.json` lists the entries, and is the only file that says what is committed. It names the
running entry before its first step. Each entry has a directory for its steps and snapshots.
"""

import secrets
import shutil
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path, PurePosixPath
from typing import Annotated, Literal

import filelock
import msgspec
from msgspec.structs import replace

from cork_host.journal_steps import (
    JOURNAL_DIRECTORY,
    STORE_FILE,
    Directory,
    Events,
    Move,
    Replace,
    Step,
    build_missing_file_error,
    get_parent_directories,
    hash_file,
    is_in_journal,
    open_event_store,
    read_optional_bytes,
    reject_store_errors,
    require_inside_root,
)
from cork_host.util.file_errors import build_later_format_error
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import Record
from cork_shared.events.store import EventStore
from cork_shared.util.files import (
    commit_file,
    create_directory,
    rename_path,
    sync_directory,
    sync_file,
    sync_renamed_file,
    write_atomically,
)
from cork_shared.util.migrations import UnsupportedVersionError, migrate_data
from cork_shared.util.names import normalize_name
from cork_shared.util.typed_json import ValidationError, from_builtins, match_pattern, to_builtins

FOLDER = JOURNAL_DIRECTORY
JOURNAL_FORMAT = 2
MAX_ENTRY_COUNT = 500
_LOCK_TIMEOUT_S = 60
_HISTORY_FILE, _STEPS_FILE, _PROGRESS_FILE = "history.json", "steps.json", "progress"
_TRASH_DIRECTORY = ".removed"
# What format 1 changed as files, and the migration of the store has turned into events.
_LEGACY_PATHS = ("lots.json", ".withdrawn/")

_Action = Literal["do", "undo", "redo"]


class JournalEntry(msgspec.Struct, frozen=True):
    id: Annotated[str, match_pattern("[0-9a-f]{12}")]
    label: Message


class _History(msgspec.Struct, frozen=True):
    format: int = JOURNAL_FORMAT
    # Stacks: the next entry to undo or redo is the last.
    done: list[JournalEntry] = []
    undone: list[JournalEntry] = []
    running: JournalEntry | None = None
    action: _Action = "do"


class Transaction:
    """Collects the steps of one change. `open_transaction` applies them."""

    def __init__(self, root: Path, entry_directory: Path, label: Message) -> None:
        self.label = label
        self.steps: list[Step] = []
        self._root, self._entry_directory = root, entry_directory
        self._known_directories: set[Path] = set()
        self._store: EventStore | None = None

    def append_events(self, store: EventStore, records: Iterable[Record]) -> None:
        """Append `records` to the workspace's `store` with this change. Undo reverts them."""
        time_ms = time.time_ns() // 1_000_000
        self.add_events(store, [store.append(record, time_ms).id for record in records])

    def add_events(self, store: EventStore, event_ids: Sequence[str]) -> None:
        """Commit the open transaction of `store` with this change. Undo reverts `event_ids`."""
        if event_ids:
            self._store = store
            # It is the first step, so that the rollback of any other reverts what was committed.
            first_step = self.steps[0] if self.steps else None
            if isinstance(first_step, Events):
                self.steps[0] = Events((*first_step.event_ids, *event_ids))
            else:
                self.steps.insert(0, Events(tuple(event_ids)))

    def commit_events(self) -> bool:
        """Commit the store's open transaction.

        Return whether there was one: step 0 is then applied.
        """
        if self._store:
            with reject_store_errors():
                self._store.database.commit()
        return self._store is not None

    def write_file(self, path: Path, data: bytes | None) -> None:
        """Replace `path`, or delete it if `data` is None. Call this before moving its directory."""
        if (before := read_optional_bytes(path)) != data:
            self._ensure_directory(path.parent)
            snapshots = self._save_snapshot("before", before), self._save_snapshot("after", data)
            self.steps.append(Replace(self._make_relative(path), *snapshots))

    def move_path(self, source: Path, target: Path) -> None:
        if str(source) != str(target):
            self._add_move(source, target)

    def add_file(self, scratch_file: Path, target: Path) -> None:
        """Move `scratch_file`, which is on the workspace's file system, to `target`."""
        create_directory(self._entry_directory)
        staged_path = self._entry_directory / f"{len(self.steps)}-added"
        rename_path(scratch_file, staged_path)
        sync_file(staged_path)
        self._add_move(staged_path, target, hash_file(staged_path))

    def create_directory(self, path: Path) -> None:
        """Create `path`. Undo is rejected once a pull or a user has put a file into it."""
        self._known_directories.add(path)
        self.steps.append(Directory(self._make_relative(path), should_exist=True))

    def remove_directory_if_empty(self, path: Path) -> None:
        self.steps.append(
            Directory(self._make_relative(path), should_exist=False, keep_if_used=True)
        )

    def _add_move(self, source: Path, target: Path, digest: str | None = None) -> None:
        self._ensure_directory(target.parent)
        self.steps.append(Move(self._make_relative(source), self._make_relative(target), digest))

    def _ensure_directory(self, directory: Path) -> None:
        if directory not in self._known_directories:
            self._known_directories.add(directory)
            if not directory.is_dir():
                self._ensure_directory(directory.parent)
                path = self._make_relative(directory)
                self.steps.append(Directory(path, should_exist=True, keep_if_used=True))

    def _save_snapshot(self, suffix: str, data: bytes | None) -> str | None:
        if data is None:
            return None
        create_directory(self._entry_directory)
        write_atomically(path := self._entry_directory / f"{len(self.steps)}-{suffix}", data)
        return self._make_relative(path)

    def _make_relative(self, path: Path) -> str:
        return path.absolute().relative_to(self._root).as_posix()


@contextmanager
def lock_workspace(root: Path) -> Iterator[None]:
    """Hold the reentrant lock on the files of `root`, and recover any interrupted transaction."""
    create_directory(root / FOLDER)
    lock = filelock.FileLock(root.resolve() / FOLDER / "lock", is_singleton=True)
    try:
        lock.acquire(_LOCK_TIMEOUT_S)
    except filelock.Timeout:
        raise InputRejectedError(
            Message("another program is changing this folder; try again soon")
        ) from None
    try:
        if lock.lock_counter == 1:
            _recover_transaction(root)
        yield
    finally:
        lock.release()


def recover_interrupted(directory: Path) -> None:
    """Recover any interrupted transaction of `directory`, a workspace or a dataset in one."""
    for root in directory, directory.absolute().parent:
        if (root / FOLDER).is_dir() and _read_history(root).running:
            with lock_workspace(root):
                return


@contextmanager
def open_transaction(root: Path, label: Message) -> Iterator[Transaction]:
    """Yield a transaction, whose steps run when the block ends.

    Read `root` only inside the block.
    """
    with lock_workspace(root):
        entry_directory = root.absolute() / FOLDER / secrets.token_hex(6)
        transaction = Transaction(root.absolute(), entry_directory, label)
        try:
            yield transaction
            if transaction.steps:
                create_directory(entry_directory)
                write_atomically(
                    entry_directory / _STEPS_FILE, msgspec.json.encode(transaction.steps)
                )
                entry = JournalEntry(entry_directory.name, transaction.label)
                _run_transaction(root, entry, "do", transaction.commit_events)
        except Exception:
            # Its staged files would keep a full disk full.
            if entry_directory.name not in _get_entry_ids(_read_history(root)):
                shutil.rmtree(entry_directory, ignore_errors=True)
            raise


def get_latest_entries(root: Path) -> tuple[JournalEntry | None, JournalEntry | None]:
    """Return the next entry to undo and the next to redo. Either may be None."""
    history = _read_history(root)
    return next(reversed(history.done), None), next(reversed(history.undone), None)


def undo_entry(root: Path, entry_id: str) -> Message:
    """Undo `entry_id`, and return its label. It is rejected if another tab has added an entry."""
    with lock_workspace(root):
        return _run_transaction(root, _require_entry(get_latest_entries(root)[0], entry_id), "undo")


def redo_entry(root: Path, entry_id: str) -> Message:
    """Redo `entry_id`, which must be the next entry to redo, and return its label."""
    with lock_workspace(root):
        entry = _require_entry(get_latest_entries(root)[1], entry_id)
        _migrate_undone_merge(root, entry.id)
        return _run_transaction(root, entry, "redo")


def list_replacements(root: Path) -> Iterator[tuple[str, Replace, bool]]:
    """Yield `(entry id, step, is_done)` for each readable `Replace`, in the order of doing them."""
    with suppress(CorkError):
        history = _read_history(root)
        for entry in (*history.done, *reversed(history.undone)):
            with suppress(CorkError):
                steps = [step for step in _read_steps(root, entry.id) if isinstance(step, Replace)]
                require_inside_root(root, steps, root / FOLDER / entry.id)
                yield from ((entry.id, step, entry in history.done) for step in steps)


class _Execution:
    """Applies `steps` atomically: all of them, or none after a rollback.

    Steps run in batches. A batch's steps touch unrelated paths, so after a power cut each can tell
    whether it was applied. A batch is synced before the progress file records it, and that file
    before the next batch starts. It has a byte for each completed step: 1 if it changed anything.
    """

    def __init__(self, root: Path, steps: Sequence[Step], progress_path: Path) -> None:
        self._root, self._steps, self._progress_path = root, steps, progress_path
        self._batches = list(_split_into_batches(steps))
        self._changed = bytearray(len(steps))
        self._completed_count = 0

    def load_progress(self) -> None:
        """Continue from where a killed process stopped."""
        progress = (read_optional_bytes(self._progress_path) or b"")[: len(self._steps)]
        self._changed[: len(progress)] = progress
        self._completed_count = len(progress)
        for batch in self._get_pending_batches()[:1]:
            for index in range(len(progress), batch.stop):
                self._changed[index] = self._steps[index].is_applied(self._root)

    def mark_applied(self, index: int) -> None:
        self._changed[index] = True

    def apply_steps(self) -> None:
        for batch in self._get_pending_batches():
            for index in range(self._completed_count, batch.stop):
                if not self._changed[index]:
                    self._changed[index] = self._steps[index].run(self._root)
            self._sync_steps(self._steps[batch.start : batch.stop])
            # The caller's commit records the last batch.
            if batch.stop < len(self._steps):
                self._save_progress(batch.stop)

    def roll_back(self) -> None:
        """Invert the applied steps. If this is interrupted, the progress file remains valid."""
        for batch in reversed(self._batches):
            if self._completed_count > batch.start:
                self._save_progress(batch.start)
            # In reverse order, each inverse finds the disk space that its step freed.
            indices = [index for index in reversed(batch) if self._changed[index]]
            inverses = [self._steps[index].invert() for index in indices]
            for step in inverses:
                step.run(self._root)
            self._sync_steps(inverses)

    def _get_pending_batches(self) -> list[range]:
        return [batch for batch in self._batches if batch.stop > self._completed_count]

    def _save_progress(self, completed_count: int) -> None:
        self._completed_count = completed_count
        write_atomically(self._progress_path, bytes(self._changed[:completed_count]))

    def _sync_steps(self, steps: Sequence[Step]) -> None:
        for step in steps:
            if isinstance(step, Move) and (self._root / step.target).exists():
                sync_renamed_file(self._root / step.target)
        for directory in get_parent_directories(self._root, steps):
            if directory.is_dir():
                sync_directory(directory)


def _split_into_batches(steps: Sequence[Step]) -> Iterator[range]:
    """Yield index ranges within which no step's path equals or contains another step's."""
    start = 0
    batch_paths: set[PurePosixPath] = set()
    batch_ancestors: set[PurePosixPath] = set()
    for index, step in enumerate(steps):
        paths = {PurePosixPath(normalize_name(path)) for path in step.get_paths()}
        ancestors = {parent for path in paths for parent in path.parents}
        if (paths | ancestors) & batch_paths or paths & batch_ancestors:
            yield range(start, index)
            start, batch_paths, batch_ancestors = index, set(), set()
        batch_paths |= paths
        batch_ancestors |= ancestors
    yield range(start, len(steps))


def _require_entry(entry: JournalEntry | None, expected_id: str) -> JournalEntry:
    if entry is None or entry.id != expected_id:
        raise InputRejectedError(
            Message("another change was made meanwhile; look again, and then choose")
        )
    return entry


def _recover_transaction(root: Path) -> None:
    history = _read_history(root)
    if history.running:
        # A transaction that can no longer be committed is rolled back, which is also consistent.
        with suppress(InputRejectedError):
            _run_transaction(root, history.running, history.action)
        if _read_history(root).running:
            raise _build_corrupt_journal_error(root)


def _run_transaction(
    root: Path,
    entry: JournalEntry,
    action: _Action,
    commit_events: Callable[[], bool] = lambda: False,
) -> Message:
    """Start `entry`, or resume it if the history names it as running."""
    history, history_path = _read_history(root), root / FOLDER / _HISTORY_FILE
    entry_directory = root / FOLDER / entry.id
    steps = [_convert_legacy_step(root, entry.id, step) for step in _read_steps(root, entry.id)]
    if action == "undo":
        steps = [step.invert() for step in reversed(steps)]
    original = replace(history, running=None)
    try:
        require_inside_root(root, steps, entry_directory)
    except InputRejectedError:
        _write_history(history_path, original)
        raise

    # Both outcomes are written first, so that a full disk cannot keep either from being recorded.
    committed = _advance_history(original, entry, action)
    commit_path, rollback_path = entry_directory / "commit.json", entry_directory / "rollback.json"
    _write_history(commit_path, committed)
    _write_history(rollback_path, original)
    execution = _Execution(root, steps, entry_directory / _PROGRESS_FILE)
    if history.running:
        execution.load_progress()
    else:
        write_atomically(entry_directory / _PROGRESS_FILE, b"")
        _write_history(history_path, replace(history, running=entry, action=action))
    try:
        if commit_events():
            execution.mark_applied(0)
        execution.apply_steps()
        rename_path(commit_path, history_path)
    except (InputRejectedError, OSError):
        # This frees the space that the rollback needs.
        with suppress(OSError):
            commit_path.unlink()
        execution.roll_back()
        commit_file(rollback_path, history_path)
        raise
    # The change is committed. If the commit does not reach the disk, recovery repeats it.
    with suppress(OSError):
        sync_renamed_file(history_path)
        sync_directory(history_path.parent)
        rollback_path.unlink()
        _prune_entries(root, committed)
    return entry.label


def _advance_history(history: _History, entry: JournalEntry, action: _Action) -> _History:
    if action == "undo":
        return replace(history, done=history.done[:-1], undone=[*history.undone, entry])
    undone = history.undone[:-1] if action == "redo" else []
    return replace(history, done=[*history.done, entry][-MAX_ENTRY_COUNT:], undone=undone)


def _get_entry_ids(history: _History) -> set[str]:
    return {entry.id for entry in (*history.done, *history.undone, history.running) if entry}


def _prune_entries(root: Path, history: _History) -> None:
    entry_ids = _get_entry_ids(history)
    for directory in (root / FOLDER).iterdir():
        if directory.name not in entry_ids and directory.is_dir():
            with suppress(CorkError):
                _trash_unverified_files(root, directory.name)
            shutil.rmtree(directory, ignore_errors=True)


def _trash_unverified_files(root: Path, entry_id: str) -> None:
    """Keep each added file that was stored without a digest: it may have been overwritten."""
    for step in _read_steps(root, entry_id):
        if isinstance(step, Move) and is_in_journal(step.source) and not step.digest:
            move = Move(step.source, f"{_TRASH_DIRECTORY}/{entry_id}/{step.target}")
            if (root / step.source).exists():
                require_inside_root(root, [move], root / FOLDER / entry_id)
                move.run(root)


def _read_steps(root: Path, entry_id: str) -> list[Step]:
    relative_path = f"{FOLDER}/{entry_id}/{_STEPS_FILE}"
    if (data := read_optional_bytes(root / relative_path)) is None:
        raise build_missing_file_error(relative_path)
    try:
        return msgspec.json.decode(data, type=list[Step])
    except msgspec.DecodeError:
        raise _build_corrupt_journal_error(root) from None


def _convert_legacy_step(root: Path, entry_id: str, step: Step) -> Step:
    """Return the step that stands for `step` once the store is migrated."""
    is_legacy = isinstance(step, Replace) and step.path.startswith(_LEGACY_PATHS)
    if is_legacy and (root / STORE_FILE).exists():
        with open_event_store(root) as store:
            query = "SELECT events FROM legacy_steps WHERE entry = ?"
            if store.select_value("SELECT 1 FROM sqlite_master WHERE name = 'legacy_steps'") and (
                event_ids := store.select_value(query, entry_id)
            ):
                return Events(tuple(msgspec.json.decode(event_ids)))
    return step


def _migrate_undone_merge(root: Path, entry_id: str) -> None:
    """Rewrite each move of a directory to the trash as its removal if it is empty.

    Format 1 ended a merge of grades with that move, which would take along any photo filed since.
    The entry must be undone, so that the trash holds nothing that a later undo must restore.
    """

    def migrate_step(step: Step) -> Step:
        if (
            isinstance(step, Move)
            and _TRASH_DIRECTORY in PurePosixPath(step.target).parts
            and (root / step.source).is_dir()
        ):
            return Directory(step.source, should_exist=False, keep_if_used=True)
        return step

    steps = _read_steps(root, entry_id)
    if (migrated_steps := list(map(migrate_step, steps))) != steps:
        require_inside_root(root, steps, entry_directory := root / FOLDER / entry_id)
        write_atomically(entry_directory / _STEPS_FILE, msgspec.json.encode(migrated_steps))


def _read_history(root: Path) -> _History:
    path = root / FOLDER / _HISTORY_FILE
    try:
        history = from_builtins(_History, msgspec.json.decode(read_optional_bytes(path) or b"{}"))
    except (msgspec.DecodeError, ValidationError):
        raise _build_corrupt_journal_error(root) from None
    try:
        # Format 2 only adds the step `Events`.
        return migrate_data(history, history.format, [lambda old: replace(old, format=2)])
    except UnsupportedVersionError:
        raise build_later_format_error(path) from None


def _write_history(path: Path, history: _History) -> None:
    write_atomically(path, msgspec.json.encode(to_builtins(history)))


def _build_corrupt_journal_error(root: Path) -> CorkError:
    return CorkError(
        Message(
            "{path}: damaged; delete it, which loses only the undo list", path=str(root / FOLDER)
        )
    )
