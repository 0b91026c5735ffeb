"""Background jobs that the page polls, their errors, and the cache of rankings."""

import errno
import logging
import secrets
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

from cork_host.product.directory import WorkspaceProduct, compute_revision, retry_if_renamed
from cork_host.product.ranking import Ranking
from cork_host.util.progress import NO_PROGRESS, Progress
from cork_host.workbench.uploads import UPLOADS_DIRECTORY
from cork_shared.core.errors import (
    CorkError,
    InputRejectedError,
    ModelError,
    RequestRejectedError,
    RigError,
)
from cork_shared.core.message import Message

_MAX_FINISHED_JOBS = 20
_MAX_WARNINGS = 200
_POLL_INTERVAL_S = 0.1
# The operating system's own texts are in English.
_OS_ERROR_MESSAGES: dict[int | None, Message] = {
    errno.ENOSPC: Message("the disk is full; make room on it, then try again"),
    errno.ENOENT: Message("a file or folder is missing; put it back, or plug its disk in"),
    **dict.fromkeys(
        (errno.EACCES, errno.EPERM, errno.EROFS),
        Message("a file or folder is locked; close other programs, and check its permissions"),
    ),
}


def describe_error(error: Message | Exception) -> dict[str, Any]:
    """Return the `text` of `error`, and the name of the `file` that it concerns, if any."""
    file = getattr(error, "file", None) or getattr(error, "filename", None)
    return {"file": Path(file).name if file else None, "text": _format_error(error)}


def _format_error(error: Message | Exception) -> Message:
    if isinstance(error, Message):
        return error
    if isinstance(error, InputRejectedError | RequestRejectedError):
        return error.message
    if isinstance(error, CorkError) and isinstance(message := error.args[0], Message):
        return _shorten_upload_path(message)
    if isinstance(error, RigError):
        return Message(
            "the rig does not answer; check that it is switched on, that its cable is plugged in, "
            "and that no other program is using it"
        )
    if isinstance(error, ModelError):
        return Message(
            "this model is damaged, or from a later Corkgrade; upgrade Corkgrade, or train again"
        )
    if isinstance(error, OSError):
        return _OS_ERROR_MESSAGES.get(error.errno) or Message(
            "the folder cannot be read or written ({cause}); check the disk and its free space",
            cause=error.strerror or str(error),
        )
    return Message("that did not work ({cause}); try again", cause=str(error))


def _shorten_upload_path(message: Message) -> Message:
    """Return `message` with only the name of an uploaded file, whose directory is temporary."""
    path = Path(str(message.values.get("path", "")))
    if UPLOADS_DIRECTORY not in path.parts:
        return message
    return Message(message.template, id=message.id, **message.values | {"path": path.name})


class _JobCancelledError(Exception):
    pass


@dataclass
class JobState:
    id: str
    title: Message
    stage: Message | None = None
    done: int = 0
    total: int | None = None
    warnings: list[dict[str, Any]] = field(default_factory=list)
    finished: bool = False
    # The work's return value. The page shows a `Message` as a toast.
    result: Any = None
    error: dict[str, Any] | None = None


class Job(Progress):
    def __init__(self, title: Message, work: Callable[[Progress], Any]) -> None:
        self.state = JobState(secrets.token_hex(8), title)
        self.failure: Exception | None = None
        self._is_cancelled = False
        self.thread = threading.Thread(target=self._run, args=[work], name="job", daemon=True)

    def advance(self, stage: Message, done: int = 0, total: int | None = None) -> None:
        if self._is_cancelled:
            raise _JobCancelledError
        self.state.stage, self.state.done, self.state.total = stage, done, total

    def warn(self, warning: Message | InputRejectedError) -> None:
        if len(self.state.warnings) < _MAX_WARNINGS:
            self.state.warnings.append(describe_error(warning))

    def stop(self) -> None:
        self._is_cancelled = True

    def _run(self, work: Callable[[Progress], Any]) -> None:
        try:
            self.state.result = work(self)
        except _JobCancelledError:
            self.state.error = describe_error(Message("stopped before the end"))
        except Exception as error:
            if not isinstance(error, CorkError | OSError):
                logging.getLogger(__name__).exception("%s failed", self.state.title)
            self.failure, self.state.error = error, describe_error(error)
        finally:
            self.state.finished = True


class JobRegistry:
    def __init__(self) -> None:
        self._jobs: list[Job] = []
        self._lock = threading.Lock()

    def start(self, title: Message, work: Callable[[Progress], Any]) -> Job:
        with self._lock:
            expired_jobs = [job for job in self._jobs if job.state.finished][:-_MAX_FINISHED_JOBS]
            job = Job(title, work)
            self._jobs = [*(old_job for old_job in self._jobs if old_job not in expired_jobs), job]
        job.thread.start()
        return job

    def find(self, job_id: str) -> Job:
        for job in self._jobs:
            if job.state.id == job_id:
                return job
        raise InputRejectedError(Message("the workbench was started again meanwhile; try again"))

    def list_running(self) -> list[JobState]:
        return [job.state for job in self._jobs if not job.state.finished]


@dataclass(frozen=True)
class _RankingJob:
    revision: str
    job: Job


class RankingCache:
    def __init__(self) -> None:
        self._jobs: dict[str, _RankingJob] = {}
        self._latest: dict[str, Ranking] = {}
        self._lock = threading.Lock()

    def get_current(self, product: WorkspaceProduct, progress: Progress = NO_PROGRESS) -> Ranking:
        """Wait for the ranking of the current revision. `progress` may raise to stop waiting."""
        revision = compute_revision(product.root)
        while True:
            ranking_job = self._ensure_job(product, revision)
            ranking_job.job.thread.join(_POLL_INTERVAL_S)
            state = ranking_job.job.state
            if not state.finished:
                progress.advance(state.stage or state.title, state.done, state.total)
            elif ranking_job.revision == revision:
                return self._get_result(product, ranking_job.job)

    def prepare(self, product: WorkspaceProduct) -> None:
        """Start measuring `product` in the background, while the browser is opening."""
        self._ensure_job(product, compute_revision(product.root))

    def get_latest(self, product_name: str) -> Ranking | None:
        """Return the last ranking, even if outdated. Moving a piece keeps its thumbnail."""
        return self._latest.get(product_name)

    def _ensure_job(self, product: WorkspaceProduct, expected_revision: str) -> _RankingJob:
        """Return the product's job. Only one runs at a time, as two would repeat the work."""
        with self._lock:
            ranking_job = self._jobs.get(product.id)
            if not ranking_job or (
                ranking_job.job.state.finished and ranking_job.revision != expected_revision
            ):
                job = Job(Message("Measuring the pieces"), partial(_load_ranking, product))
                ranking_job = self._jobs[product.id] = _RankingJob(expected_revision, job)
                job.thread.start()
            return ranking_job

    def _get_result(self, product: WorkspaceProduct, job: Job) -> Ranking:
        if job.failure:
            self._jobs.pop(product.id, None)
            raise job.failure
        ranking: Ranking = job.state.result
        self._latest[ranking.product.name] = ranking
        return ranking


def _load_ranking(product: WorkspaceProduct, progress: Progress) -> Ranking:
    return retry_if_renamed(product, lambda current_product: Ranking(current_product, progress))
