"""Durable file operations: a power cut leaves the whole old state or the whole new one."""

import os
import secrets
import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

Result = TypeVar("Result")

_RETRY_COUNT = 20 if os.name == "nt" else 0
_RETRY_INTERVAL_S = 0.1


def retry_on_permission_error(operation: Callable[[], Result]) -> Result:
    """Return the result of `operation`, which is retried for two seconds on Windows.

    Windows denies access to a file while another thread or a virus scanner has it open.
    """
    for _ in range(_RETRY_COUNT):
        with suppress(PermissionError):
            return operation()
        time.sleep(_RETRY_INTERVAL_S)
    return operation()


def sync_directory(directory: Path) -> None:
    # Windows cannot open a directory, and NTFS journals its entries.
    if os.name != "nt":
        _sync_path(directory, os.O_RDONLY)


def sync_file(path: Path) -> None:
    # Windows flushes only a handle with write access.
    retry_on_permission_error(
        lambda: _sync_path(path, os.O_RDWR if os.name == "nt" else os.O_RDONLY)
    )


def sync_renamed_file(path: Path) -> None:
    """Sync `path` again: on FAT, Linux leaves a renamed file's directory entry empty until then."""
    if os.name != "nt":
        _sync_path(path, os.O_RDONLY)


def rename_path(source: Path, target: Path) -> None:
    """Rename a file or directory, replacing a file at `target`. The caller syncs the result."""
    retry_on_permission_error(lambda: source.replace(target))


def commit_file(temp_path: Path, path: Path) -> None:
    """Replace `path` atomically and durably with the finished file `temp_path`."""
    sync_file(temp_path)
    rename_path(temp_path, path)
    sync_renamed_file(path)
    sync_directory(path.parent)


def write_atomically(path: Path, data: bytes) -> None:
    """Replace the content of `path` with `data` durably. An `OSError` names `path`."""
    temp_path = path.with_name(f".{secrets.token_hex(8)}.part")
    try:
        with temp_path.open("xb") as file:
            file.write(data)
        commit_file(temp_path, path)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    finally:
        with suppress(OSError):
            temp_path.unlink()


def create_directory(directory: Path) -> None:
    """Create `directory` and its parents, and sync each new entry against a power cut."""
    if not directory.parent.is_dir():
        create_directory(directory.parent)
    if not directory.is_dir():
        directory.mkdir(exist_ok=True)
        sync_directory(directory.parent)


def _sync_path(path: Path, flags: int) -> None:
    descriptor = os.open(path, flags)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
