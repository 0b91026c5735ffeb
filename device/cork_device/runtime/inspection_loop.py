"""The loop that captures, grades, stores and then signals each piece or tray."""

from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

from cork_device.acquisition.source import Capture, CaptureSource
from cork_device.alerts import Alerts
from cork_device.clock import Clock
from cork_device.runtime import inspection
from cork_device.runtime.inspection import (
    CachedPiece,
    CollectionTask,
    InspectionResult,
    NormalizationState,
    ReferenceCheckTask,
)
from cork_device.storage.active_product import ActiveProduct
from cork_device.storage.supervisor import LogSupervisor
from cork_shared.core.errors import CorkError, InputRejectedError, RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.events.schema import ReferenceCheck
from cork_shared.pipeline import describe_pieces
from cork_shared.preview import encode_tray_picture
from cork_shared.products import ProductLinks
from cork_shared.protocol.status import RecentPiece
from cork_shared.scene import Scene

# The frames of recent pieces stay in memory, since a correction turns them into a sample.
_MAX_CACHED_FRAME_BYTES = 32_000_000
_MAX_RESULT_COUNT = 64
_THROUGHPUT_WINDOW_S = 60
_MIN_WINDOW_S = 10
STARTING = Message("the rig is starting and checking itself; wait a moment")
CHECK_IN_PROGRESS = Message("the rig is matching its camera to the reference corks; wait a moment")
NO_MODEL = Message(
    "this product has no model yet; teach some pieces, then run 'cork pull', 'cork train' "
    "and 'cork flash'"
)


class ResultHistory:
    """The results of the last pieces and trays, numbered from 1."""

    def __init__(self) -> None:
        self.count = 0
        self.by_number: dict[int, tuple[dict[str, Any], ...]] = {}

    def add(self, lines: tuple[dict[str, Any], ...]) -> None:
        retained = list(self.by_number.items())[1 - _MAX_RESULT_COUNT :]
        # `count` changes last, so a thread that reads the new count finds its result.
        self.by_number = dict(retained) | {self.count + 1: lines}
        self.count += 1


def select_cached_pieces(
    available_pieces: dict[str, CachedPiece], recent: Sequence[RecentPiece]
) -> dict[str, CachedPiece]:
    """Return the newest piece of `recent`, and the earlier ones that fit in the cache."""
    newest, *earlier = recent
    selected, size_bytes = (
        {newest.id: available_pieces[newest.id]},
        _get_frame_bytes(available_pieces[newest.id]),
    )
    # An unsure piece is the likeliest to be corrected.
    for piece in sorted(earlier, key=lambda piece: piece.status != "unsure"):
        if piece.id in available_pieces and piece.status != "taught":
            size_bytes += _get_frame_bytes(available_pieces[piece.id])
            if size_bytes <= _MAX_CACHED_FRAME_BYTES:
                selected[piece.id] = available_pieces[piece.id]
    return selected


class ThroughputMeter:
    """The piece rate over a sliding window."""

    def __init__(self) -> None:
        self._times_s: deque[float] = deque()

    def add(self, now_s: float, piece_count: int) -> None:
        self._times_s += [now_s] * piece_count

    def get_pieces_per_minute(self, now_s: float) -> int:
        while self._times_s and self._times_s[0] < now_s - _THROUGHPUT_WINDOW_S:
            self._times_s.popleft()
        if not self._times_s:
            return 0
        return round(60 * len(self._times_s) / max(int(now_s - self._times_s[0]), _MIN_WINDOW_S))


class InspectionLoop:
    """The state of the grading thread.

    Other threads may read `cached_pieces` and `results`, whose dictionaries are replaced and never
    modified.
    """

    def __init__(
        self,
        source: CaptureSource,
        log: LogSupervisor,
        active: ActiveProduct,
        alerts: Alerts,
        clock: Clock,
    ) -> None:
        self.source = source
        self.log = log
        self.active = active
        self.is_starting = True
        # The purpose of the next captures. None means grading.
        self.task: CollectionTask | ReferenceCheckTask | None = None
        self.normalization = NormalizationState()
        self.last_check: ReferenceCheck | None = None
        self.results = ResultHistory()
        self.throughput = ThroughputMeter()
        self.cached_pieces: dict[str, CachedPiece] = {}
        self._alerts = alerts
        self._clock = clock
        self._source_selection: object = None
        self._is_ready: bool | None = None

    def activate_product(self, active: ActiveProduct) -> None:
        """Switch to `active`, and cancel a task that its changes invalidate."""
        previous, product = self.active.product, active.product
        if self.is_starting:
            with suppress(RequestRejectedError), self.log.open_writer() as recorder:
                recorder.append_once(active.inventory.pending_records)
                recorder.link_migrated_products(active.inventory)
        self.active, self.is_starting = active, False
        self.log_pending_records()
        selection = product.name, product.diameter_um, active.calibration, product.in_trays
        if selection != self._source_selection:
            self._source_selection = selection
            self._configure_source(active)
        links = ProductLinks(filter(None, [active.inventory.link]))
        if product.definition != links.resolve_definition(previous.definition):
            self.set_task(None)
        self.log.select_product(product.definition)
        camera_or_model = (product.name, product.calibration, product.in_trays, product.model)
        if camera_or_model != (
            previous.name,
            previous.calibration,
            previous.in_trays,
            previous.model,
        ):
            self.last_check = None
            if isinstance(self.task, ReferenceCheckTask):
                self.set_task(None)
        # This state remains if the log cannot be read.
        self.normalization = NormalizationState(abstain_reason=inspection.CHECK_REQUIRED)
        with suppress(RequestRejectedError), self.log.catch_errors() as recorder:
            self.normalization = inspection.get_normalization_state(active, recorder.log)

    def log_pending_records(self) -> bool:
        """Return whether the log now has the records of the inventory's last edit."""
        with suppress(RequestRejectedError), self.log.open_writer() as recorder:
            recorder.append_once(self.active.inventory.pending_records)
            return True
        return False

    def set_task(self, task: CollectionTask | ReferenceCheckTask | None) -> None:
        """Switch to `task`, and discard a partly acquired piece of the previous one."""
        if task != self.task:
            self.source.reset()
            self.source.request_class(_get_practice_label(task))
            self.log.recorder.switch_teaching()
        self.task = task

    def get_fault(self) -> Message | None:
        """Return the reason why no piece is accepted now, or None."""
        if self.is_starting:
            return STARTING
        if isinstance(self.task, ReferenceCheckTask) and self.task.is_closed:
            return CHECK_IN_PROGRESS
        needs_model = self.task is None and self.active.model is None
        model_fault = (self.active.fault or NO_MODEL) if needs_model else None
        return self.source.get_state().fault or self.log.fault or model_fault

    def run_iteration(self) -> None:
        fault = self._signal_fault()
        if capture := self.source.poll():
            self._inspect_capture(capture, fault)
            self.log.schedule_maintenance()
        recorder = self.log.recorder
        self.log.run_maintenance()
        if self.log.recorder is not recorder and isinstance(self.task, CollectionTask):
            self.set_task(None)
        self._signal_fault()

    def _signal_fault(self) -> Message | None:
        fault = self.get_fault()
        if self._is_ready != (fault is None):
            self._is_ready = fault is None
            self.source.set_ready(self._is_ready)
        return fault

    def _configure_source(self, active: ActiveProduct) -> None:
        product = active.product
        try:
            self.source.select_product(product.diameter_um, active.calibration, product.in_trays)
        except CorkError as error:
            self._alerts.add(
                Message(
                    "the calibration of product {product} cannot be used: {cause}",
                    id="calibration.unusable",
                    product=product.name,
                    cause=str(error),
                )
            )
            self.source.select_product(product.diameter_um, None, product.in_trays)

    def _inspect_capture(self, capture: Capture, fault: Message | None) -> None:
        if not fault and any(piece.result.cork for piece in self.cached_pieces.values()):
            self.cached_pieces = {}  # Frees the last tray's frames.
        collection = self.task if isinstance(self.task, CollectionTask) else None
        scene = (
            self._reject_capture(capture, InputRejectedError(fault))
            if fault
            else self._run_pipeline(capture)
        )
        if self.log.recorder.lot and not self.task:
            scene = describe_pieces(scene)
        if isinstance(self.task, ReferenceCheckTask) and not fault:
            self.task.rejection = scene.piece.reason
        result = InspectionResult(capture, scene, self.active, collection)
        try:
            # The corks of a check are not pieces, so only its outcome is logged.
            stored_pieces = (
                []
                if fault or isinstance(self.task, ReferenceCheckTask)
                else self._store_result(result)
            )
        except RequestRejectedError as error:
            # A piece that is not in the log is not accepted.
            scene_with_error = self._reject_capture(capture, InputRejectedError(error.message))
            result, stored_pieces = (
                InspectionResult(capture, scene_with_error, self.active, collection),
                [],
            )
        self._signal_result(result, stored_pieces)
        if stored_pieces:
            self._store_thumbnails(result, stored_pieces)
            self.throughput.add(self._clock.monotonic(), len(stored_pieces))
        self.results.add(
            result.to_json((stored_pieces[0].tray or stored_pieces[0].id) if stored_pieces else "")
        )

    def _run_pipeline(self, capture: Capture) -> Scene:
        try:
            if capture.rejection:
                raise capture.rejection
            if isinstance(self.task, ReferenceCheckTask):
                return self.task.add_capture(capture)
            if self.task:
                return inspection.label_capture(capture, self.active, self.task)
        except InputRejectedError as error:
            return self._reject_capture(capture, error)
        assert self.active.model
        return inspection.grade_capture(capture, self.active, self.active.model, self.normalization)

    def _reject_capture(self, capture: Capture, error: InputRejectedError) -> Scene:
        return Scene.from_error(error, capture.frames, is_tray=self.active.product.in_trays)

    def _store_result(self, result: InspectionResult) -> list[RecentPiece]:
        with self.log.open_writer() as recorder:
            recorder.append_once(self.active.inventory.pending_records)
            setup_id = recorder.get_or_append_setup(self.active.setup)
            lot_id = recorder.lot.id if recorder.lot else None
            return recorder.add_scene(
                result.build_records(setup_id, lot_id), result.encode_samples()
            )

    def _signal_result(self, result: InspectionResult, stored_pieces: list[RecentPiece]) -> None:
        """Drive the outputs for `result`.

        Corks in a tray are picked by hand and get no bin signal.
        """
        if result.scene.tray:
            self.source.signal_result("taught" if self.task else "graded", None)
        elif stored_pieces:
            (piece,) = stored_pieces
            self.source.signal_result(
                piece.status, None if self.active.product.in_trays else piece.bin
            )
        else:
            is_reference = result.scene.piece.status == "reference"
            self.source.signal_result("taught" if is_reference else "refused", None)

    def _store_thumbnails(self, result: InspectionResult, stored_pieces: list[RecentPiece]) -> None:
        pieces_by_id = {
            piece.id: cached for piece, cached in zip(stored_pieces, result.pieces, strict=True)
        }
        thumbnails = {
            piece_id: cached.encode_thumbnails() for piece_id, cached in pieces_by_id.items()
        }
        if tray_id := stored_pieces[0].tray:
            thumbnails[tray_id] = (encode_tray_picture(result.scene),)
        with suppress(RequestRejectedError), self.log.open_writer() as recorder:
            recorder.add_thumbnails(thumbnails)
        self.cached_pieces = (
            pieces_by_id
            if tray_id
            else select_cached_pieces(self.cached_pieces | pieces_by_id, self.log.recorder.recent)
        )


def _get_frame_bytes(piece: CachedPiece) -> int:
    return sum(frame.nbytes for frame in piece.result.frames)


def _get_practice_label(task: CollectionTask | ReferenceCheckTask | None) -> str | None:
    """Return the class of piece that a simulated source should feed for `task`."""
    if task is None:
        return None
    if isinstance(task, ReferenceCheckTask) or task.role == "reference":
        return "reference"
    return task.grade
