"""The grading thread, and the job queue through which other threads reach it."""

import queue
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future, wait
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

import filelock

from cork_device.acquisition.source import CaptureSource
from cork_device.alerts import Alerts, describe_start_error, describe_write_error
from cork_device.clock import Clock
from cork_device.runtime.inspection_loop import InspectionLoop
from cork_device.runtime.snapshot import SnapshotBuilder
from cork_device.storage.products import ProductManager
from cork_device.storage.recorder import Recorder
from cork_device.storage.supervisor import LogSupervisor
from cork_shared.core.errors import CorkError, RequestRejectedError, RigError
from cork_shared.core.message import Message
from cork_shared.protocol.inventory import Product
from cork_shared.util.files import create_directory
from cork_shared.warm_up import precompile_in_subprocess, warm_up_trays

JobResult = TypeVar("JobResult")

_POLL_INTERVAL_S = 0.2
_IDLE_TIMEOUT_S = 0.01
_LOCK_TIMEOUT_S = 2


class JobQueue:
    """Jobs that any thread posts, and the grading thread runs in order."""

    def __init__(self) -> None:
        self._queue: queue.SimpleQueue[tuple[Callable[[], Any], Future[Any]]] = queue.SimpleQueue()
        self.closed = threading.Event()

    def post(self, job: Callable[[], JobResult]) -> Future[JobResult]:
        future: Future[JobResult] = Future()
        self._queue.put((job, future))
        return future

    def execute(self, job: Callable[[], JobResult]) -> JobResult:
        return self.wait_for_result(self.post(job))

    def wait_for_result(self, future: Future[JobResult]) -> JobResult:
        """Return the result of `future`. A closed queue raises `RequestRejectedError`."""
        while not wait([future], _POLL_INTERVAL_S).done:
            if self.closed.is_set():
                raise RequestRejectedError(Message("the rig is shutting down"))
        return future.result()

    def run_next(self, timeout_s: float, after_job: Callable[[], None]) -> None:
        """Run one job, if one arrives within `timeout_s`, and then `after_job` in any case.

        The job's future completes only after `after_job`, so its caller sees the new snapshot.
        """
        try:
            job, future = self._queue.get(timeout=timeout_s)
        except queue.Empty:
            after_job()
            return
        try:
            result = job()
        except Exception as error:  # noqa: BLE001 (it is raised again in the caller's thread)
            after_job()
            future.set_exception(error)
        else:
            after_job()
            future.set_result(result)


class Engine:
    """Owns the capture source and the log, which only the thread that calls `run` may use.

    Slow work (verifying a model, encoding an image, reading the log) runs in the caller's thread,
    and only its last short step is queued for the grading thread.
    """

    def __init__(
        self, state_directory: Path, source: CaptureSource, max_log_bytes: int, clock: Clock
    ) -> None:
        create_directory(state_directory)
        self._state_lock = _acquire_state_lock(state_directory)
        try:
            self._open_state(state_directory, source, max_log_bytes, clock)
        except BaseException:
            self._state_lock.release()
            raise

    def _open_state(
        self, state_directory: Path, source: CaptureSource, max_log_bytes: int, clock: Clock
    ) -> None:
        self.alerts = Alerts(state_directory)
        self.jobs = JobQueue()
        self._products = ProductManager(state_directory, self.alerts, self._is_in_use)
        active, has_run = self._products.active, not self._products.is_new
        self.log = LogSupervisor(
            state_directory, max_log_bytes, clock, self.alerts, active.product.definition, has_run
        )
        self.inspection_loop = InspectionLoop(source, self.log, active, self.alerts, clock)
        self._snapshots = SnapshotBuilder(self.inspection_loop, self.alerts, clock)
        self.snapshot = self._snapshots.build(0)
        # Called on the grading thread after each iteration.
        self.after_iteration: Callable[[], None] = lambda: None
        self._changed = threading.Condition()
        self._edit_lock = threading.Lock()
        self._started: Future[None] = Future()
        self._stopping = False

    def run(self, heartbeat: Callable[[], None]) -> None:
        """Run jobs and the inspection loop until `stop`, calling `heartbeat` in each iteration."""
        source = self.inspection_loop.source
        threading.Thread(target=self._load_active_product, name="start", daemon=True).start()
        try:
            with closing(self.log), closing(source):
                while not self._stopping:
                    self.jobs.run_next(_IDLE_TIMEOUT_S, after_job=self._run_iteration)
                    if source.get_state().needs_restart:
                        raise RigError(str(source.get_state().fault))
                    heartbeat()
        finally:
            self._state_lock.release()
            self.jobs.closed.set()

    def stop(self) -> None:
        """Make `run` return. This takes no lock, so a signal handler may call it."""
        self._stopping = True

    def wait_until_started(self) -> None:
        self.jobs.wait_for_result(self._started)

    def wait_for(self, condition: Callable[[], bool], timeout_s: float) -> None:
        """Wait up to `timeout_s` for `condition`, which is tested after each iteration."""
        with self._changed:
            self._changed.wait_for(condition, timeout_s)

    def execute(self, job: Callable[[], JobResult]) -> JobResult:
        """Run `job` on the grading thread, and return its result once the snapshot reflects it."""
        self.wait_until_started()
        return self.jobs.execute(job)

    def execute_write(self, job: Callable[[Recorder], JobResult]) -> JobResult:
        """Like `execute`, but pass `job` the log's recorder."""

        def run_with_writer() -> JobResult:
            self.log.schedule_maintenance()
            with self.log.open_writer() as recorder:
                return job(recorder)

        return self.execute(run_with_writer)

    @contextmanager
    def edit_products(self) -> Iterator[ProductManager]:
        """Yield the products to one editor at a time, and activate its changes between pieces."""
        self.wait_until_started()
        with self._edit_lock:
            try:
                yield self._products
            except OSError as error:
                raise RequestRejectedError(describe_write_error(error.strerror)) from None
            self._activate_changes()

    def _load_active_product(self) -> None:
        try:
            self._products.recover()
            self._activate_changes()
        except Exception as error:  # noqa: BLE001 (the rig must stay up, to be flashed)
            active = replace(self._products.active, model=None, fault=describe_start_error(error))
            self._products.active = active
            self.jobs.post(lambda: self.inspection_loop.activate_product(active))
        self.jobs.post(lambda: None).add_done_callback(lambda _: self._started.set_result(None))

    def _activate_changes(self) -> None:
        """Switch the inspection loop to the active product, and log the edit's records.

        The inventory keeps those records until the log has them, so a power cut loses none.
        """
        products, loop = self._products, self.inspection_loop
        if products.active is not loop.active or loop.is_starting:
            if products.active.product.in_trays:
                precompile_in_subprocess(warm_up_trays)
            self.jobs.execute(lambda: loop.activate_product(products.active))
        is_pending = bool(products.inventory.pending_records)
        if is_pending and self.jobs.execute(loop.log_pending_records):
            with suppress(RequestRejectedError):
                products.clear_pending_records()
                self.jobs.execute(lambda: loop.activate_product(products.active))

    def _run_iteration(self) -> None:
        self.inspection_loop.run_iteration()
        previous = self.snapshot
        if (current := self._snapshots.build(previous.revision)) != previous:
            self.snapshot = replace(current, revision=previous.revision + 1)
        self.after_iteration()
        with self._changed:
            self._changed.notify_all()

    def _is_in_use(self, product: Product, grade: str | None = None) -> bool:
        """Return whether `product`, or only its `grade`, has samples, pieces or a running task."""
        snapshot = self.snapshot
        if product.name != snapshot.product.name:
            counts = self.execute_write(
                lambda recorder: recorder.totals.count_samples(product.definition)
            )
            return bool(counts.by_grade[grade]) if grade else counts.total > 0
        if grade:
            return snapshot.teaching == grade or snapshot.samples.get(grade, 0) > 0
        has_samples = any(snapshot.samples.values()) or any(snapshot.collected.values())
        return bool(
            snapshot.teaching
            or snapshot.collecting
            or has_samples
            or (snapshot.lot and snapshot.counts.total)
        )


def _acquire_state_lock(directory: Path) -> filelock.BaseFileLock:
    """Return the acquired lock of `directory`, which the process's exit also releases."""
    lock = filelock.FileLock(directory / "lock", timeout=_LOCK_TIMEOUT_S, thread_local=False)
    try:
        lock.acquire()
    except filelock.Timeout:
        raise CorkError(
            f"{directory}: another rig is running on this folder; stop it, or use another --state"
        ) from None
    except OSError:
        pass  # On a full or read-only card the rig must still start, to report that fault.
    return lock
