"""Backs a whole workspace up to one archive on a USB stick, and restores it."""

import errno
import os
import secrets
import sqlite3
from collections.abc import Iterator
from contextlib import closing, suppress
from datetime import datetime
from itertools import count
from pathlib import Path

import msgspec
import psutil

from cork_host import journal
from cork_host.dataset.layout import CACHE_DIRECTORY
from cork_host.journal_steps import connect_store
from cork_host.product.directory import compute_revision
from cork_host.util.archives import (
    Manifest,
    build_invalid_archive_error,
    open_archive,
    require_free_space,
    write_archive,
)
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workspace.store import STORE_FILE_NAME, open_store, require_supported_version
from cork_shared.core.errors import CorkError, InputRejectedError
from cork_shared.core.message import Message
from cork_shared.util.files import commit_file, create_directory, rename_path, write_atomically
from cork_shared.util.names import escape_path_component

# Holds what each restore replaced, so that Undo can put it back.
REPLACED_DIRECTORY = ".cork-replaced"
_STATUS_FILE = ".cork-backup.json"
# Top-level entries with this prefix are the state of one computer: undo list, uploads and caches.
_LOCAL_PREFIX = ".cork-"
_ARCHIVE_PREFIX = "corkgrade-backup-"
_REMOVABLE_MOUNT_PREFIXES = ("/media/", "/run/media/", "/Volumes/")


class BackupStatus(msgspec.Struct):
    """The backup that the workspace was last written to or restored from."""

    created_ms: int
    directory: str
    # The workspace's revision at that time.
    revision: str


def read_backup_status(root: Path) -> BackupStatus | None:
    with suppress(OSError, msgspec.DecodeError):
        return msgspec.json.decode((root / _STATUS_FILE).read_bytes(), type=BackupStatus)
    return None


def list_removable_drives() -> list[Path]:
    """Return the mount points of USB sticks and external disks."""
    return [
        Path(partition.mountpoint)
        for partition in psutil.disk_partitions()
        if "removable" in partition.opts.split(",")
        or partition.mountpoint.startswith(_REMOVABLE_MOUNT_PREFIXES)
    ]


def list_backups(directory: Path) -> list[tuple[Path, Manifest | None]]:
    """Return the backups in `directory`, newest first. A damaged one has no manifest."""
    backups: dict[Path, Manifest | None] = {}
    for path in directory.glob("[!.]*.zip"):
        if path.name.startswith(_ARCHIVE_PREFIX):
            backups[path] = None
        with suppress(InputRejectedError, OSError), open_archive(path, "backup") as archive:
            backups[path] = archive.manifest
    return sorted(backups.items(), key=lambda item: -item[1].created_ms if item[1] else 0)


def back_up_workspace(
    root: Path, output_directory: Path, scratch_directory: Path, progress: Progress = NO_PROGRESS
) -> Path:
    """Write a new backup of `root` to `output_directory`, and return its path.

    The file gets its name only once it is synced. No earlier backup is changed or deleted.
    """
    if not (output_directory.is_absolute() and output_directory.is_dir()):
        raise InputRejectedError(Message("this folder is not there; plug in the stick again"))
    if output_directory.resolve().is_relative_to(root.resolve()):
        raise InputRejectedError(
            Message("this is inside the folder that is being backed up; choose a USB stick")
        )
    with journal.lock_workspace(root):
        files = _list_workspace_files(root, scratch_directory)
        revision = compute_revision(root)
        path, manifest = _write_backup(root.name, files, output_directory, progress)
        _save_status(root, BackupStatus(manifest.created_ms, str(output_directory), revision))
    if output_directory.stat().st_dev == root.stat().st_dev:
        progress.warn(
            Message("this backup is on the same disk as your work; make one on a USB stick too")
        )
    return path


def restore_workspace(
    root: Path, path: Path, scratch_directory: Path, progress: Progress = NO_PROGRESS
) -> Message:
    """Replace the content of `root` with the backup at `path`, as one undoable transaction.

    Nothing changes until the whole backup has been extracted and verified.
    """
    with open_archive(path, "backup") as archive:
        extracted_directory = archive.extract_files(scratch_directory, progress)
    _verify_store(extracted_directory / STORE_FILE_NAME, path)
    label = Message("Restored the backup {name}", id="backup.restored", name=path.name)
    with journal.lock_workspace(root):
        # Opening the store rolls back a hot journal, which must not outlive its database.
        with suppress(CorkError), open_store(root):
            pass
        create_directory(trash_directory := root / REPLACED_DIRECTORY / secrets.token_hex(4))
        rename_path(extracted_directory, trash_directory / "backup")
        with journal.open_transaction(root, label) as transaction:
            for entry in _list_portable_entries(root):
                transaction.move_path(entry, trash_directory / "before" / entry.name)
            for entry in _list_portable_entries(trash_directory / "backup"):
                transaction.move_path(entry, root / entry.name)
        status = BackupStatus(archive.manifest.created_ms, str(path.parent), compute_revision(root))
        _save_status(root, status)
    return label


def _list_portable_entries(root: Path) -> list[Path]:
    entries = (path for path in root.iterdir() if not path.name.startswith(_LOCAL_PREFIX))
    return sorted(filter(Path.exists, entries))


def _list_workspace_files(root: Path, scratch_directory: Path) -> dict[str, Path]:
    """Return the source of each file by relative path. The store's source is a snapshot."""
    files = {
        path.relative_to(root).as_posix(): path
        for entry in _list_portable_entries(root)
        for path in _walk_files(entry, frozenset([root.resolve()]))
    }
    if STORE_FILE_NAME in files:
        # A pull writes to the store without the workspace's lock.
        files[STORE_FILE_NAME] = scratch_directory / STORE_FILE_NAME
        with open_store(root) as store, closing(sqlite3.connect(files[STORE_FILE_NAME])) as copy:
            store.database.backup(copy)
        files.pop(f"{STORE_FILE_NAME}-journal", None)
    return files


def _walk_files(path: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    """Yield the files at or below `path`. Links are followed, except those to `ancestors`."""
    if path.is_file():
        yield path
    elif path.is_dir() and path.name != CACHE_DIRECTORY and path.resolve() not in ancestors:
        ancestors |= {path.resolve()}
        for child in sorted(path.iterdir()):
            yield from _walk_files(child, ancestors)


def _write_backup(
    name: str, files: dict[str, Path], output_directory: Path, progress: Progress
) -> tuple[Path, Manifest]:
    name = os.fsencode(name).decode(errors="replace")
    stem = f"{_ARCHIVE_PREFIX}{escape_path_component(name)[:40]}"
    # The name is fixed, so that the remains of an interrupted backup do not accumulate.
    temp_path = output_directory / f".{stem}.part"
    stem += datetime.now().strftime("-%Y-%m-%d-%H%M")
    paths = (output_directory / f"{stem}{f'-{n}' if n > 1 else ''}.zip" for n in count(1))
    try:
        temp_path.unlink(missing_ok=True)
        require_free_space(output_directory, sum(file.stat().st_size for file in files.values()))
        with temp_path.open("xb") as output:
            manifest = write_archive(output, "backup", name, files, progress)
        commit_file(temp_path, path := next(path for path in paths if not path.exists()))
    except OSError as error:
        if error.filename and Path(error.filename) in files.values():
            raise
        raise InputRejectedError(_describe_write_error(error)) from None
    finally:
        with suppress(OSError):
            temp_path.unlink()
    return path, manifest


def _describe_write_error(error: OSError) -> Message:
    if error.errno == errno.ENOSPC:
        return Message("the stick is full, so no backup was made; delete older backups from it")
    if error.errno == errno.EFBIG:
        return Message("this stick cannot hold a file over 4 GB; use one formatted as exFAT")
    return Message(
        "the stick was pulled out or cannot be written, so no backup was made; "
        "plug it in and try again"
    )


def _verify_store(store_path: Path, archive_path: Path) -> None:
    if not store_path.exists():
        return
    with suppress(sqlite3.Error), connect_store(store_path, is_writable=False) as database:
        require_supported_version(archive_path, database)
        if database.execute("PRAGMA quick_check").fetchone() == ("ok",):
            return
    raise build_invalid_archive_error(archive_path, "backup")


def _save_status(root: Path, status: BackupStatus) -> None:
    write_atomically(root / _STATUS_FILE, msgspec.json.encode(status))
