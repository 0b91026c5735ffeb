"""The handler of each request, registered for its type."""

import json
import threading
import zlib
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import singledispatch
from typing import Any

from cork_device.config import Settings
from cork_device.runtime import samples
from cork_device.runtime.engine import Engine
from cork_device.runtime.inspection import CollectionTask, ReferenceCheckTask, get_feature_config
from cork_device.storage import product_rules, retention
from cork_device.storage.active_product import ActiveProduct, StoredCheck, compute_references_key
from cork_device.storage.product_rules import with_bins
from cork_device.storage.products import ProductManager
from cork_device.storage.recorder import (
    STALE_REQUEST,
    Recorder,
    correct_piece,
    get_editable_piece,
    list_unresolved_pieces,
    revert_edit,
    undo_pieces,
    undo_run,
)
from cork_shared.camera_normalization.references import learn_references
from cork_shared.camera_normalization.transform import CameraTransform
from cork_shared.core.errors import InputRejectedError, RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import MAX_REFERENCES, ReferenceCork
from cork_shared.events.schema import ReferenceCheck, Role, parse_event_id
from cork_shared.events.store import EncodedImages, SequenceRange
from cork_shared.pipeline import detect_head_rois
from cork_shared.products import ProductLinks
from cork_shared.protocol import requests
from cork_shared.protocol.inventory import Product, validate_name
from cork_shared.protocol.requests import MultipartResponse, Request
from cork_shared.protocol.status import (
    CANCEL_STEP,
    CalibrationStepResult,
    EarlierLot,
    PieceProgress,
    RecentPiece,
    Snapshot,
)
from cork_shared.util.typed_json import to_builtins
from cork_shared.warm_up import (
    PHOTO_FEATURE_SETS,
    load_kernels,
    precompile_in_subprocess,
    warm_up_normalization,
)

NO_REFERENCES = Message(
    "the model has no reference corks; teach about seven as references, "
    "then pull, train and flash again",
    id="reference.none_in_model",
)
_PIECE_TIMEOUT_S = 1


@dataclass
class HandlerContext:
    """The state that all handlers share."""

    engine: Engine
    settings: Settings
    # A running calibration step compares this count to detect that it was cancelled.
    cancellation_count: int = 0


@singledispatch
def handle_request(request: Request[Any], context: HandlerContext) -> Any:
    """Run the handler of `request` in the caller's thread, and return its response."""
    raise NotImplementedError(type(request))


@handle_request.register
def handle_calibrate(request: requests.Calibrate, context: HandlerContext) -> CalibrationStepResult:
    # A cancel request blocks until the running step ends, so it is counted first.
    context.cancellation_count += request.step == CANCEL_STEP
    cancellation_count, source = context.cancellation_count, context.engine.inspection_loop.source
    with context.engine.edit_products() as products:
        reply = context.engine.execute(lambda: source.calibrate(request.step, request.diameter_um))
        if reply.calibration is None:
            return CalibrationStepResult(reply.done, reply.advice, reply.readings, None)
        if context.cancellation_count != cancellation_count:
            raise RequestRejectedError(
                Message("the calibration was cancelled, so the earlier one stays")
            )
        products.calibrate(reply.calibration)
        calibration_id = products.get_product().calibration
    return CalibrationStepResult(reply.done, reply.advice, reply.readings, calibration_id)


@handle_request.register
def handle_start_check(_: requests.StartCheck, context: HandlerContext) -> None:
    loop = context.engine.inspection_loop
    with context.engine.edit_products() as products:
        model = products.active.model
        if model is None or not model.model.references:
            raise RequestRejectedError(NO_REFERENCES)

        def start_check() -> None:
            if fault := loop.source.get_state().fault:
                raise RequestRejectedError(fault)
            loop.last_check = None
            loop.set_task(ReferenceCheckTask(model))

        context.engine.execute(start_check)


@handle_request.register
def handle_cancel_check(_: requests.CancelCheck, context: HandlerContext) -> None:
    with context.engine.edit_products():
        context.engine.execute(lambda: _stop_check(context.engine))


@handle_request.register
def handle_finish_check(_: requests.FinishCheck, context: HandlerContext) -> ReferenceCheck:
    _finish_check(context.engine)
    if (outcome := context.engine.inspection_loop.last_check) is None:
        raise RequestRejectedError(Message("no check is under way; start it again"))
    return outcome


class CheckFinisher:
    """Fits the camera transform in a background thread once the last cork is captured."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._started_for: ReferenceCheckTask | None = None

    def start_if_due(self) -> None:
        check = self._engine.inspection_loop.task
        if not isinstance(check, ReferenceCheckTask):
            self._started_for = None
        elif check.is_closed and check is not self._started_for:
            self._started_for = check
            threading.Thread(
                target=self._finish_in_background,
                args=(check,),
                name="reference-check",
                daemon=True,
            ).start()

    def _finish_in_background(self, check: ReferenceCheckTask) -> None:
        try:
            _finish_check(self._engine, check)
        except RequestRejectedError as error:
            self._engine.alerts.add(error.message)


@handle_request.register
def handle_find_lot(request: requests.FindLot, context: HandlerContext) -> EarlierLot | None:
    return context.engine.execute_write(lambda recorder: recorder.find_lot(request.name))


@handle_request.register
def handle_start_lot(request: requests.StartLot, context: HandlerContext) -> EarlierLot | None:
    """Start or continue a lot, and return the earlier lot of that name, if there is one.

    Teaching stops, or a whole bale could be stored as samples of one grade.
    """
    loop, name = context.engine.inspection_loop, validate_name(request.name)

    def start_lot(recorder: Recorder) -> EarlierLot | None:
        earlier = recorder.find_lot(name)
        if earlier is None and request.mode == "continue":
            raise RequestRejectedError(
                Message(
                    "this rig has no lot {lot} of product {product} to continue; start a new lot",
                    lot=name,
                    product=recorder.product.name,
                )
            )
        if earlier and (
            request.mode == "continue" or (request.mode == "auto" and earlier.is_recent)
        ):
            recorder.start_lot(earlier.name, request.origin, earlier.id)
        else:
            recorder.start_lot(name, request.origin, None)
        if isinstance(loop.task, CollectionTask):
            loop.set_task(None)
        return earlier

    with context.engine.edit_products():
        _require_no_open_lot(context.engine)
        return context.engine.execute_write(start_lot)


@handle_request.register
def handle_end_lot(request: requests.EndLot, context: HandlerContext) -> None:
    with context.engine.edit_products():
        lot = context.engine.snapshot.lot
        _require_unchanged(request.lot, lot and lot.id)
        if lot is None:
            raise RequestRejectedError(Message("no lot is open"))
        context.engine.execute_write(lambda recorder: recorder.end_lot(lot))


@handle_request.register
def handle_get_status(_: requests.GetStatus, context: HandlerContext) -> Snapshot:
    """Return the snapshot without the tray map, which would take seconds on the serial link."""
    context.engine.wait_until_started()
    return replace(context.engine.snapshot, tray=None)


@handle_request.register
def handle_dismiss_alerts(request: requests.DismissAlerts, context: HandlerContext) -> None:
    context.engine.execute(lambda: context.engine.alerts.dismiss(request.seen))


@handle_request.register
def handle_get_settings(_: requests.GetSettings, context: HandlerContext) -> dict[str, Any]:
    sections = to_builtins(context.settings)
    del sections["panel"]["pin"]  # It would end up in backups.
    return {
        f"{name}.{key}": value for name, keys in sections.items() for key, value in keys.items()
    }


@handle_request.register
def handle_trigger(request: requests.Trigger, context: HandlerContext) -> PieceProgress:
    loop = context.engine.inspection_loop

    def trigger_source() -> int:
        if fault := loop.get_fault():
            raise RequestRejectedError(fault)
        loop.source.trigger()
        return loop.results.count + 1

    number = context.engine.execute(trigger_source)
    return _wait_for_progress(context, number, _PIECE_TIMEOUT_S if request.wait else 0)


@handle_request.register
def handle_get_result(request: requests.GetResult, context: HandlerContext) -> PieceProgress:
    return _wait_for_progress(context, request.number, _PIECE_TIMEOUT_S)


@handle_request.register
def handle_reset_capture(_: requests.ResetCapture, context: HandlerContext) -> None:
    context.engine.execute(context.engine.inspection_loop.source.reset)


@handle_request.register
def handle_get_piece(request: requests.GetPiece, context: HandlerContext) -> RecentPiece:
    return context.engine.execute_write(
        lambda recorder: get_editable_piece(recorder, request.piece)
    )


@handle_request.register
def handle_list_unsure_pieces(
    request: requests.ListUnsurePieces, context: HandlerContext
) -> tuple[RecentPiece, ...]:
    return tuple(
        context.engine.execute_write(
            lambda recorder: list_unresolved_pieces(recorder, request.before)
        )
    )


@handle_request.register
def handle_correct_piece(request: requests.CorrectPiece, context: HandlerContext) -> bool:
    context.engine.wait_until_started()
    product = context.engine.snapshot.product
    grade = product.resolve_grade_name(request.grade)
    sample: EncodedImages = ()
    if cached_piece := context.engine.inspection_loop.cached_pieces.get(request.piece):
        load_kernels(*PHOTO_FEATURE_SETS)
        sample = cached_piece.encode_sample(product.diameter_um)

    def write_correction(recorder: Recorder) -> bool:
        piece = get_editable_piece(recorder, request.piece)
        return correct_piece(recorder, piece, grade, sample, request.ended_lot)

    return context.engine.execute_write(write_correction)


@handle_request.register
def handle_undo_piece(request: requests.UndoPiece, context: HandlerContext) -> None:
    """Undo a piece. The request is idempotent."""

    def write_undo(recorder: Recorder) -> None:
        undo_pieces(recorder, [get_editable_piece(recorder, request.piece)], request.ended_lot)

    context.engine.execute_write(write_undo)


@handle_request.register
def handle_undo_tray(request: requests.UndoTray, context: HandlerContext) -> int:
    def write_undo(recorder: Recorder) -> int:
        if not (corks := [piece for piece in recorder.tray.values() if piece.tray == request.tray]):
            raise RequestRejectedError(Message("only the last tray can be undone"))
        return undo_pieces(recorder, corks, request.ended_lot)

    return context.engine.execute_write(write_undo)


@handle_request.register
def handle_revert_edit(request: requests.RevertEdit, context: HandlerContext) -> None:
    context.engine.execute_write(
        lambda recorder: revert_edit(recorder, request.change, request.ended_lot)
    )


@handle_request.register
def handle_create_product(request: requests.CreateProduct, context: HandlerContext) -> None:
    product = product_rules.create_product(
        request.name,
        request.grades,
        request.diameter_um,
        request.bins,
        product_id=request.id,
        grade_ids=request.grade_ids,
    )
    with context.engine.edit_products() as products:
        _require_no_open_lot(context.engine)
        products.create(product)


@handle_request.register
def handle_select_product(request: requests.SelectProduct, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        if (product := products.get_product(request.name)) != products.get_product():
            _require_no_open_lot(context.engine)
            products.select(product)


@handle_request.register
def handle_edit_product(request: requests.EditProduct, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        name = products.get_product_by_id(request.product_id).name
        products.edit(_get_product_without_open_lot(context, products, name), request)


@handle_request.register
def handle_remove_product(request: requests.RemoveProduct, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        products.remove(products.get_product(request.name))


@handle_request.register
def handle_set_bins(request: requests.SetBins, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        product = products.get_product(request.product)
        bins = dict(zip(product.grades, product.bins, strict=True))
        bins |= {product.resolve_grade_name(name): number for name, number in request.bins.items()}
        updated = with_bins(product, list(bins.values()))
        products.replace_product(
            product, replace(updated, follows_model=False, default_grades=False)
        )


@handle_request.register
def handle_set_trays(request: requests.SetTrays, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        if products.get_product(request.product).in_trays != request.in_trays:
            product = _get_product_without_open_lot(context, products, request.product)
            products.replace_product(product, replace(product, in_trays=request.in_trays))


@handle_request.register
def handle_flash(request: requests.Flash, context: HandlerContext) -> Product:
    with context.engine.edit_products() as products:
        product = products.get_product(request.product)
        if request.edit and _is_grading_changed(product, request.edit):
            _get_product_without_open_lot(context, products, request.product)
        return products.flash(request)


@handle_request.register
def handle_rollback(request: requests.Rollback, context: HandlerContext) -> Product:
    with context.engine.edit_products() as products:
        product = products.get_product(request.product)
        _require_unchanged(request.to, product.previous_model and product.previous_model.model_id)
        return products.rollback(product)


@handle_request.register
def handle_get_file(request: requests.GetFile, context: HandlerContext) -> MultipartResponse:
    with context.engine.edit_products() as products:
        return MultipartResponse(None, (products.read_file(request.key),))


@handle_request.register
def handle_put_file(request: requests.PutFile, context: HandlerContext) -> str:
    with context.engine.edit_products() as products:
        return products.store.put(request.content)


@handle_request.register
def handle_restore(request: requests.Restore, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        _require_no_open_lot(context.engine)
        products.restore(request.inventory)
        context.engine.execute(lambda: context.engine.inspection_loop.set_task(None))


@handle_request.register
def handle_get_sequence_ranges(
    _: requests.GetSequenceRanges, context: HandlerContext
) -> tuple[SequenceRange, ...]:
    return context.engine.execute_write(lambda recorder: recorder.log.list_ranges())


@handle_request.register
def handle_get_events(request: requests.GetEvents, context: HandlerContext) -> MultipartResponse:
    with context.engine.log.open_reader() as reader:
        page = reader.read_events(request.span, request.thumbnails)
    # One call per event, because `json.dumps` holds the GIL and would stall the grading thread.
    events_json = ",".join(json.dumps(vars(event), separators=(",", ":")) for event, _ in page)
    counts, images = _flatten_thumbnails([thumbnails for _, thumbnails in page])
    return MultipartResponse(counts, (zlib.compress(f"[{events_json}]".encode()), *images))


@handle_request.register
def handle_get_thumbnails(
    request: requests.GetThumbnails, context: HandlerContext
) -> MultipartResponse:
    with context.engine.log.open_reader() as reader:
        return _flatten_thumbnails(list(map(reader.get_thumbnails, request.entries)))


@handle_request.register
def handle_get_sample(request: requests.GetSample, context: HandlerContext) -> MultipartResponse:
    with context.engine.log.open_reader() as reader:
        images, state = reader.fetch_sample(request.boot, request.seq)
    return MultipartResponse(state, images)


@handle_request.register
def handle_mark_saved(request: requests.MarkSaved, context: HandlerContext) -> None:
    def write_acknowledgement(recorder: Recorder) -> None:
        with recorder.log.database as database:
            retention.acknowledge_ranges(database, request.spans, request.unsaved)
        recorder.totals.recount()

    context.engine.execute_write(write_acknowledgement)


@handle_request.register
def handle_teach(request: requests.Teach, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        if request.grade is None:
            context.engine.execute_write(lambda _: context.engine.inspection_loop.set_task(None))
        else:
            grade = products.get_product().resolve_grade_name(request.grade)
            _start_collecting(context.engine, products.active, grade, None)


@handle_request.register
def handle_collect(request: requests.Collect, context: HandlerContext) -> None:
    with context.engine.edit_products() as products:
        _start_collecting(context.engine, products.active, None, request.role)


@handle_request.register
def handle_undo_run(request: requests.UndoRun, context: HandlerContext) -> int:
    def write_undo(recorder: Recorder) -> int:
        run = recorder.last_run
        _require_unchanged(request.run, run and run.id)
        _require_unchanged(request.count, run and run.count)
        if run is None:
            raise RequestRejectedError(
                Message("there is no teaching run to undo; only the last one can be")
            )
        return undo_run(recorder, run.id)

    return context.engine.execute_write(write_undo)


def _require_unchanged(expected: object, actual: object) -> None:
    """Reject a request made from an outdated screen. An `expected` of None skips the test."""
    if expected is not None and expected != actual:
        raise RequestRejectedError(STALE_REQUEST)


def _require_no_open_lot(engine: Engine) -> None:
    if lot := engine.snapshot.lot:
        raise RequestRejectedError(Message("lot {lot} is still open; end it first", lot=lot.name))


def _finish_check(engine: Engine, expected_check: ReferenceCheckTask | None = None) -> None:
    """Fit and store the transform of the running check, unless it is not `expected_check`.

    A request and `CheckFinisher` may both call this; only the first call fits the transform.
    """
    loop = engine.inspection_loop

    def close_check() -> ReferenceCheckTask | None:
        check = loop.task
        if not isinstance(check, ReferenceCheckTask) or expected_check not in (None, check):
            return None
        if not check.cork_count and not check.is_closed:
            raise RequestRejectedError(
                Message(
                    "no reference cork was shown yet; show them, or cancel",
                    id="reference.none_shown",
                )
            )
        check.is_closed = True
        return check

    check = None
    try:
        with engine.edit_products() as products:
            if (check := engine.execute(close_check)) and loop.last_check is None:
                loop.last_check = _fit_camera(engine, products, check)
    finally:
        # The new transform is active by now, so pieces may be accepted again.
        if check:
            with suppress(RequestRejectedError):
                engine.execute(lambda: _stop_check(engine, check))


def _fit_camera(
    engine: Engine, products: ProductManager, check: ReferenceCheckTask
) -> ReferenceCheck:
    active, transform = products.active, check.model.grader.fit_transform(check.rois)
    outcome = _build_check_record(active, check, transform)
    event = engine.execute_write(lambda recorder: recorder.append(outcome))
    key, in_trays = compute_references_key(check.model.model), active.product.in_trays
    products.save_check(StoredCheck(key, in_trays, transform, outcome, event.id, event.time_ms))
    return outcome


def _stop_check(engine: Engine, expected_check: ReferenceCheckTask | None = None) -> None:
    check = engine.inspection_loop.task
    if isinstance(check, ReferenceCheckTask) and expected_check in (None, check):
        engine.inspection_loop.set_task(None)


def _build_check_record(
    active: ActiveProduct, check: ReferenceCheckTask, transform: CameraTransform
) -> ReferenceCheck:
    changes_per_thousand = transform.changes_per_thousand
    return ReferenceCheck(
        rig=active.inventory.rig,
        product=active.product.name,
        model_id=check.model.facts.model_id,
        calibration=active.product.calibration,
        passed=transform.passed,
        recognised=len(transform.used_references),
        expected_changes=None if changes_per_thousand is None else changes_per_thousand / 1000,
        summary=transform.format_summary(),
        left_out=transform.exclusion_messages,
    )


def _wait_for_progress(context: HandlerContext, number: int, timeout_s: float) -> PieceProgress:
    """Wait for result `number` or for the prompt to turn the piece, and return the progress."""
    engine, prompt = context.engine, context.engine.snapshot.prompt
    results = engine.inspection_loop.results

    def has_progressed() -> bool:
        return results.count >= number or (engine.snapshot.prompt == "turn" != prompt)

    engine.wait_for(has_progressed, timeout_s)
    snapshot, lines = engine.snapshot, results.by_number.get(number, ())
    corks = lines if any("place" in line for line in lines) else ()
    first_line = min(lines, key=lambda line: line["status"] == "reference", default=None)
    status_fields = snapshot.replay, snapshot.prompt, snapshot.fault, snapshot.warnings
    return PieceProgress(number, first_line, *status_fields, corks, snapshot.practice)


def _is_grading_changed(product: Product, edit: requests.EditProduct) -> bool:
    """Return whether `edit` changes more than ids, which an open lot does not notice."""
    links = ProductLinks([edit.link] if edit.link else [])
    return links.resolve_definition(product.definition) != edit.definition


def _get_product_without_open_lot(
    context: HandlerContext, products: ProductManager, name: str | None
) -> Product:
    """Return product `name`, or reject the request if it is active and a lot is open."""
    if (product := products.get_product(name)) == products.get_product():
        _require_no_open_lot(context.engine)
    return product


def _flatten_thumbnails(thumbnails: list[EncodedImages]) -> MultipartResponse:
    """Return each event's thumbnail count as the value, and all the images as the parts."""
    images = tuple(image for group in thumbnails for image in group)
    return MultipartResponse(list(map(len, thumbnails)), images)


def _start_collecting(
    engine: Engine, active: ActiveProduct, grade: str | None, role: Role | None
) -> None:
    load_kernels(*PHOTO_FEATURE_SETS)
    references = () if role == "reference" else _load_references(engine, active)
    engine.execute_write(
        lambda _: engine.inspection_loop.set_task(CollectionTask(grade, role, references))
    )


def _load_references(engine: Engine, active: ActiveProduct) -> list[ReferenceCork]:
    """Return the model's reference corks or, if it has none, those taught on this rig."""
    if active.model and active.model.model.references:
        return active.model.model.references
    piece_ids = engine.execute_write(lambda recorder: recorder.list_reference_corks())
    if piece_ids:
        precompile_in_subprocess(warm_up_normalization, get_feature_config(active).feature_set)
    corks = {}
    with engine.log.open_reader() as reader:
        for piece_id in piece_ids[-MAX_REFERENCES:]:
            if images := reader.get_intact_sample(*parse_event_id(piece_id)):
                with suppress(InputRejectedError):
                    corks[piece_id] = detect_head_rois(samples.decode_sample(images))
    return learn_references(corks, get_feature_config(active))
