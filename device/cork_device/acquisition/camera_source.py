"""The capture source of a rig with cameras and GPIO pins."""

import logging
import threading
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future, InvalidStateError
from contextlib import contextmanager, suppress
from dataclasses import replace

import numpy as np

from cork_device.acquisition.source import Capture, SourceState
from cork_device.acquisition.trigger import Acquisition, PieceAcquisition, TrayAcquisition
from cork_device.calibration.drift import CalibratedCamera
from cork_device.calibration.file_format import (
    GRID_COLUMNS,
    GRID_ROWS,
    CalibrationReply,
    CameraCalibration,
    decode_calibration,
)
from cork_device.calibration.flat_field import UNITY_GAINS, FlatField, compute_cell_intensity
from cork_device.calibration.procedure import CalibrationProcedure
from cork_device.config import Settings
from cork_device.hardware.camera import open_cameras
from cork_device.hardware.gpio import Annunciator, PiPins
from cork_device.hardware.interfaces import (
    NS_PER_MS,
    NS_PER_S,
    CameraControls,
    CameraDriver,
    Clock,
    HardwareError,
    OutputLevel,
    Pins,
)
from cork_shared import vision
from cork_shared.core.message import Message
from cork_shared.events.schema import Status
from cork_shared.protocol.status import CANCEL_STEP, get_calibration_steps
from cork_shared.testcard import draw_test_card
from cork_shared.types import Frame
from cork_shared.warm_up import precompile_in_subprocess

FRAME_INTERVAL_NS = 80 * NS_PER_MS
# A full frame is slow to copy, and only the live view needs one between two presses.
TRAY_FRAME_INTERVAL_NS = 500 * NS_PER_MS
CALIBRATION_TIMEOUT_NS = 600 * NS_PER_S

UNCALIBRATED = Message("this product is not calibrated; calibrate it on the panel or the laptop")
CAMERA_CHANGED = Message(
    "the camera or its picture size has changed since this product was calibrated; calibrate again"
)
CALIBRATING = Message("a calibration is under way; finish it or cancel it")
NOT_CALIBRATING = Message("no calibration is under way; start again from the first step")


logger = logging.getLogger(__name__)
RETRY_INTERVAL_S = 3


class CameraSource:
    def __init__(
        self,
        cameras: Sequence[CameraDriver],
        pins: Pins,
        settings: Settings,
        clock: Clock,
        fault: Message | None = None,
        late_cameras: Future[list[CameraDriver]] | None = None,
    ) -> None:
        """With a `fault`, the source only reports it, until `late_cameras` resolves."""
        self._cameras, self._pins, self._settings, self._clock = cameras, pins, settings, clock
        self._annunciator = Annunciator(pins, settings.signals)
        self._hardware_fault, self._calibration_fault, self._late_cameras = (
            fault,
            UNCALIBRATED,
            late_cameras,
        )
        self._calibrations: Sequence[CameraCalibration] = ()
        self._acquisition: Acquisition | None = None
        self._procedure: CalibrationProcedure | None = None
        self._frames: Sequence[Frame] = ()
        self._ready = self._in_trays = False
        self._diameter_um = self._light_on_ns = self._next_frame_ns = (
            self._calibration_deadline_ns
        ) = 0
        self._switch_light_on()

    def select_product(
        self, diameter_um: int, calibration: bytes | None, trays: bool = False
    ) -> None:
        self._diameter_um, self._in_trays = diameter_um, trays
        self._calibrations = decode_calibration(calibration).cameras if calibration else ()
        self._configure_acquisition()

    def request_class(self, class_name: str | None) -> None:
        """Do nothing: the panel shows the operator what to feed."""

    def trigger(self) -> None:
        self._handle_press(self._clock())

    def reset(self) -> None:
        self._procedure = None
        if self._acquisition:
            self._acquisition.reset()

    def set_ready(self, ready: bool) -> None:
        self._ready = ready
        if self._acquisition and not ready:
            self._acquisition.reset()

    def poll(self) -> Capture | None:
        if self._late_cameras and self._late_cameras.done():
            self._cameras, self._late_cameras = self._late_cameras.result(), None
            self._hardware_fault = None
            self._switch_light_on()
            self._configure_acquisition()
        if self._hardware_fault:
            return None
        if self._acquisition:
            self._acquisition.run_deferred_work()
        with self._handle_hardware_errors():
            self._read_buttons()
            if self._procedure and self._clock() >= self._calibration_deadline_ns:
                self.reset()
            acquisition = self._get_active_acquisition()
            if self._clock() >= self._next_frame_ns or (
                acquisition and acquisition.has_pending_press()
            ):
                self._grab_frames()
                return acquisition.process_frames(self._frames) if acquisition else None
        return None

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        if self._acquisition and not self._hardware_fault:
            self._acquisition.signal_result(outcome, bin_number)

    def get_state(self) -> SourceState:
        base_state = SourceState("place", wired_bins=len(self._settings.pins.bins) or None)
        if self._hardware_fault:
            # A restart cannot help hardware that never worked, and the rig can still be flashed.
            return replace(base_state, fault=self._hardware_fault, needs_restart=bool(self._frames))
        if self._procedure:
            return replace(
                base_state, fault=CALIBRATING, calibration_step=self._procedure.next_step
            )
        if not self._acquisition:
            return replace(base_state, fault=self._calibration_fault)
        warnings = filter(
            None, (self._acquisition.rejection_reason, *self._acquisition.get_drift_warnings())
        )
        return replace(base_state, prompt=self._acquisition.prompt, warnings=tuple(warnings))

    def get_live_view(self) -> Frame | None:
        if self._hardware_fault or not self._frames:
            return None
        return np.hstack(self._frames) if len(self._frames) > 1 else self._frames[0]

    def calibrate(self, step: str, diameter_um: int | None = None) -> CalibrationReply:
        if step == CANCEL_STEP:
            self.reset()
            return CalibrationReply(True, Message("The calibration is cancelled."), {})
        if not self._hardware_fault:
            with self._handle_hardware_errors():
                return self._run_calibration_step(step, diameter_um)
        assert self._hardware_fault
        return CalibrationReply(False, self._hardware_fault, {})

    def close(self) -> None:
        if self._late_cameras and not self._late_cameras.cancel():
            self._cameras = self._late_cameras.result()
        self._pins.close()
        self._close_cameras()

    def _switch_light_on(self) -> None:
        # The lamp stays on: its brightness drifts while it warms up, and the live view needs it.
        with self._handle_hardware_errors():
            self._light_on_ns = 0 if self._hardware_fault else self._pins.set_light(True)

    def _configure_acquisition(self) -> None:
        self._acquisition = self._procedure = None
        self._calibration_fault = CAMERA_CHANGED if self._calibrations else UNCALIBRATED
        if self._hardware_fault:
            return
        with self._handle_hardware_errors():
            self._cameras[0].set_full_resolution(self._in_trays)
            identities = [camera.sensor.identity for camera in self._get_active_cameras()]
            calibrated_identities = [calibration.sensor for calibration in self._calibrations]
            logger.debug("sensors: %s; calibrated for: %s", identities, calibrated_identities)
            if identities == calibrated_identities:
                self._acquisition = self._create_acquisition()

    def _get_active_cameras(self) -> Sequence[CameraDriver]:
        return self._cameras[:1] if self._in_trays else self._cameras

    def _create_acquisition(self) -> Acquisition:
        dependencies = self._annunciator, self._settings, self._clock
        if self._in_trays:
            return TrayAcquisition(self._cameras[0], self._calibrations[0], *dependencies)
        cameras = list(map(CalibratedCamera, self._cameras, self._calibrations))
        return PieceAcquisition(cameras, self._diameter_um, *dependencies)

    def _run_calibration_step(self, step: str, diameter_um: int | None) -> CalibrationReply:
        if not self._procedure:
            if step != get_calibration_steps(self._in_trays)[0].name:
                return CalibrationReply(False, NOT_CALIBRATING, {})
            self.reset()
            dependencies = self._get_active_cameras(), self._pins, self._clock
            self._procedure = CalibrationProcedure(*dependencies, self._diameter_um, self._in_trays)
        self._update_lamps()
        reply = self._procedure.run_step(step, diameter_um)
        self._calibration_deadline_ns = self._clock() + CALIBRATION_TIMEOUT_NS
        if reply.calibration:
            self._procedure = None
        return reply

    def _get_active_acquisition(self) -> Acquisition | None:
        """Return the acquisition, or None while pieces cannot be captured."""
        is_enabled = self._ready and not self._hardware_fault and not self._procedure
        return self._acquisition if is_enabled else None

    def _handle_press(self, pressed_ns: int) -> None:
        if acquisition := self._get_active_acquisition():
            acquisition.register_press(pressed_ns)
        else:
            self._annunciator.beep_error()

    def _read_buttons(self) -> None:
        for button, pressed_ns in self._pins.read_presses():
            if button == "trigger":
                self._handle_press(pressed_ns)
            else:
                self.reset()

    def _grab_frames(self) -> None:
        not_before_ns = max(self._light_on_ns, self._clock() - FRAME_INTERVAL_NS)
        if self._procedure:
            calibrators = self._procedure.calibrators
            self._frames = [
                calibrator.camera.capture(calibrator.controls, not_before_ns)
                for calibrator in calibrators
            ]
        elif self._acquisition:
            self._frames = self._acquisition.grab_frames(not_before_ns)
        else:
            self._frames = [
                camera.capture(CameraControls(), not_before_ns)
                for camera in self._get_active_cameras()
            ]
        self._next_frame_ns = self._clock() + (
            TRAY_FRAME_INTERVAL_NS if self._in_trays else FRAME_INTERVAL_NS
        )

    def _update_lamps(self) -> None:
        acquisition = self._get_active_acquisition()
        has_warning = bool(acquisition and acquisition.get_drift_warnings())
        self._annunciator.update_lamps(acquisition.prompt if acquisition else None, has_warning)

    @contextmanager
    def _handle_hardware_errors(self) -> Iterator[None]:
        """Update the lamps after the block. On a `HardwareError`, enter the fault state instead."""
        try:
            yield
            self._update_lamps()
        except HardwareError as error:
            logger.debug("hardware error: %s", error)
            self._hardware_fault = error.message
            self._annunciator.signal_fault()
            self._close_cameras()

    def _close_cameras(self) -> None:
        cameras, self._cameras = self._cameras, ()
        for camera in cameras:
            camera.close()


def open_camera_source(settings: Settings) -> CameraSource:
    """Return the rig's source. If the hardware cannot be opened, the source reports that fault."""
    try:
        pins = PiPins(settings)
    except HardwareError as error:
        return CameraSource([], NullPins(), settings, time.monotonic_ns, error.message)
    try:
        return CameraSource(_open_and_warm_up_cameras(settings), pins, settings, time.monotonic_ns)
    except HardwareError as error:
        late_cameras: Future[list[CameraDriver]] = Future()
        threading.Thread(
            target=_retry_opening_cameras, args=(settings, late_cameras), daemon=True
        ).start()
        return CameraSource([], pins, settings, time.monotonic_ns, error.message, late_cameras)


def _open_and_warm_up_cameras(settings: Settings) -> list[CameraDriver]:
    cameras = open_cameras(settings.camera)
    precompile_in_subprocess(warm_up_capture_kernels)
    return cameras


def _retry_opening_cameras(settings: Settings, late_cameras: Future[list[CameraDriver]]) -> None:
    """Retry until the cameras open: at boot, their driver may load after the rig has started."""
    while not late_cameras.done():
        with suppress(HardwareError, InvalidStateError):
            late_cameras.set_result(_open_and_warm_up_cameras(settings))
        time.sleep(RETRY_INTERVAL_S)


def warm_up_capture_kernels() -> None:
    """Load or compile the capture kernels, so that the first piece does not wait for them."""
    card = draw_test_card()
    compute_cell_intensity(card, GRID_COLUMNS)
    FlatField(UNITY_GAINS).apply(np.zeros((GRID_ROWS, GRID_COLUMNS, 3), np.uint8))
    (circle,) = vision.find_heads(card)
    vision.unfit_reason(card, circle)
    vision.outline(card, circle)
    vision.likeness(card, circle, card, circle)
    vision.rim_sharpness(card, circle)


class NullPins:
    """The `Pins` that do nothing, used when the real ones cannot be opened."""

    def set_light(self, on: bool) -> int:
        return 0

    def set_lamp(self, lamp: str, level: OutputLevel) -> None: ...

    def queue_pulse(self, output: str, length_ms: int, gap_ms: int) -> None: ...

    def read_presses(self) -> list[tuple[str, int]]:
        return []

    def clear_outputs(self) -> None: ...

    def close(self) -> None: ...
