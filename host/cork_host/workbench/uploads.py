"""Stores uploaded files in a hidden directory of the workspace until a job imports them."""

import re
import secrets
import shutil
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO

import filelock

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.util.names import escape_path_component

UPLOADS_DIRECTORY = ".cork-uploads"
MAX_UPLOAD_BYTES = 1 << 30
_MAX_NAME_BYTES = 180
_MAX_DEPTH = 8


class Uploads:
    """The uploaded batches. A batch is the files of one drop, and the page generates its id.

    Each running workbench has a subdirectory, and holds the lock file of the same name.
    """

    def __init__(self, root: Path) -> None:
        self._directory = root / UPLOADS_DIRECTORY / secrets.token_hex(8)
        self._owner_lock: filelock.BaseFileLock | None = None
        self._mutex = threading.Lock()

    def store(self, batch: str, name: str, content: IO[bytes]) -> None:
        """Store `content` at relative path `name` in `batch`. A failure discards the batch."""
        batch_directory = self._get_batch_directory(batch)
        try:
            self._write_file(batch_directory, name, content)
        except Exception:
            shutil.rmtree(batch_directory, ignore_errors=True)
            raise

    def _write_file(self, batch_directory: Path, name: str, content: IO[bytes]) -> None:
        parts = [escape_path_component(part) for part in name.split("/") if part][-_MAX_DEPTH:]
        if not parts or any(len(part.encode()) > _MAX_NAME_BYTES for part in parts):
            raise InputRejectedError(Message("this name is too long; rename the file"), name)
        self._create_directory()
        path = batch_directory.joinpath(*parts)
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            with path.open("xb") as file:
                shutil.copyfileobj(content, file)
        except FileExistsError:
            raise InputRejectedError(
                Message("two files have this name; rename one"), name
            ) from None

    @contextmanager
    def consume_batch(self, batch: str) -> Iterator[Path]:
        """Yield the directory of `batch`, and delete it afterwards."""
        if not (directory := self._get_batch_directory(batch)).is_dir():
            raise InputRejectedError(
                Message("there are no photos among these files; drop photos of cork")
            )
        try:
            yield directory
        finally:
            shutil.rmtree(directory, ignore_errors=True)

    @contextmanager
    def open_scratch_directory(self) -> Iterator[Path]:
        """Yield an empty directory on the workspace's file system, and delete it afterwards."""
        self._create_directory()
        with TemporaryDirectory(dir=self._directory, ignore_cleanup_errors=True) as directory:
            yield Path(directory)

    def delete_abandoned(self) -> None:
        """Delete the uploads of every workbench that is no longer running."""
        for owner_path in {path.with_suffix("") for path in self._directory.parent.glob("*")}:
            lock_path = owner_path.with_suffix(".lock")
            # `filelock.Timeout`, which a running owner causes, is an OSError too.
            with suppress(OSError):
                if lock_path.exists():
                    filelock.FileLock(lock_path).acquire(blocking=False).lock.release()
                shutil.rmtree(owner_path, ignore_errors=True)
                lock_path.unlink()

    def _create_directory(self) -> None:
        with self._mutex:
            self._directory.parent.mkdir(exist_ok=True)
            if self._owner_lock is None:
                lock = filelock.FileLock(self._directory.with_suffix(".lock"), thread_local=False)
                lock.acquire()
                self._owner_lock = lock
            self._directory.mkdir(exist_ok=True)

    def _get_batch_directory(self, batch: str) -> Path:
        if not re.fullmatch(r"[0-9a-f-]{8,36}", batch):
            raise InputRejectedError(Message("this request is not understood; load the page again"))
        return self._directory / batch
