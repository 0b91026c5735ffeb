"""The state machines that turn button presses and motion into captures of pieces or trays."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence

import numpy as np

from cork_device.acquisition.source import Capture
from cork_device.calibration.drift import CalibratedCamera, HeadDetection
from cork_device.calibration.file_format import CameraCalibration
from cork_device.calibration.flat_field import FlatField, compute_cell_gray
from cork_device.calibration.illumination import (
    IlluminationEstimate,
    IlluminationEstimator,
    measure_tray_background,
)
from cork_device.config import Settings, SizeSettings
from cork_device.hardware.gpio import Annunciator
from cork_device.hardware.interfaces import NS_PER_MS, NS_PER_S, CameraDriver, Clock
from cork_shared import vision
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.fixed_point import divide_rounded
from cork_shared.core.message import Message
from cork_shared.events.schema import Status
from cork_shared.protocol.status import Prompt
from cork_shared.types import Frame, HeadRoi
from cork_shared.vision.jit.integer_math import IntArray

# Cells of 16 px average the noise away, and still show a rim that moves by one pixel.
MOTION_COLUMNS = 40
MOTION_THRESHOLD_GRAY = 4


class MotionTrigger:
    """Detects that the scene has moved and then stayed still for `rest_ms`."""

    def __init__(self, rest_ms: int) -> None:
        self._rest_ns = rest_ms * NS_PER_MS
        self._reference_cells: IntArray | None = None
        self._trigger_ns: int | None = None

    def detect_rest(self, frames: Sequence[Frame], now_ns: int) -> bool:
        """Return True once after each movement. A scene that has never moved does not trigger."""
        cells = np.array([compute_cell_gray(frame, MOTION_COLUMNS) for frame in frames])
        if self._reference_cells is None:
            self._reference_cells = cells
        elif np.abs(cells - self._reference_cells).max() > MOTION_THRESHOLD_GRAY:
            self._reference_cells, self._trigger_ns = cells, now_ns + self._rest_ns
        elif self._trigger_ns is not None and now_ns >= self._trigger_ns:
            self._trigger_ns = None
            return True
        return False


def check_piece_size(
    heads: Sequence[HeadDetection], nominal_um: int, limits: SizeSettings
) -> tuple[InputRejectedError | None, int, int]:
    """Return the rejection or None, the mean diameter and the larger ovality, in micrometers."""
    diameter_um = divide_rounded(sum(head.diameter_um for head in heads), len(heads))
    ovality_um = max(head.ovality_um for head in heads)
    worst_um = max((head.diameter_um for head in heads), key=lambda um: abs(um - nominal_um))
    reason = None
    if abs(worst_um - nominal_um) > round(limits.tolerance_mm * 1000):
        reason = Message(
            "the piece is {measured} mm across, and the product is {nominal} mm; "
            "seat it fully, pick its product, or set it aside",
            id="capture.wrong_diameter",
            measured=_format_mm(worst_um),
            nominal=_format_mm(nominal_um),
        )
    elif ovality_um > round(limits.max_ovality_mm * 1000):
        reason = Message(
            "the piece is oval by {measured} mm; set it aside",
            id="capture.oval",
            measured=_format_mm(ovality_um),
        )
    return InputRejectedError(reason) if reason else None, diameter_um, ovality_um


def _format_mm(length_um: int) -> str:
    return f"{length_um / 1000:.2f}"


class HeadSequencer:
    """Tracks which head is expected, and rejects a repeated one.

    One camera supplies one head at a time; two cameras supply both at once.
    """

    def __init__(self, turn_timeout_s: float) -> None:
        self._timeout_ns = int(turn_timeout_s * NS_PER_S)
        self._first_head: HeadDetection | None = None
        self._deadline_ns = 0
        self._previous_heads: Sequence[HeadDetection] = ()
        self._was_removed = True

    @property
    def prompt(self) -> Prompt:
        return "turn" if self._first_head else "place" if self._was_removed else "remove"

    def add_heads(
        self, heads: Sequence[HeadDetection], pressed: bool, now_ns: int
    ) -> Sequence[HeadDetection]:
        """Return both heads once the piece is complete, and otherwise an empty sequence.

        Raises `InputRejectedError` if the head has already been captured.
        """
        if self._first_head:
            if heads[0].is_same_head(self._first_head):
                raise InputRejectedError(
                    Message(
                        "this is the same head again; turn the piece over", id="capture.same_head"
                    )
                )
            heads = self._first_head, *heads
        elif self._is_previous_piece(heads[0], pressed):
            raise InputRejectedError(
                Message(
                    "this piece is done; take it out and seat the next", id="capture.piece_done"
                )
            )
        if len(heads) == 1:
            self._first_head, self._deadline_ns = heads[0], now_ns + self._timeout_ns
            return ()
        self._first_head, self._previous_heads, self._was_removed = None, heads, False
        return heads

    def _is_previous_piece(self, head: HeadDetection, pressed: bool) -> bool:
        # Removing a piece, seating it again and pressing is a request to capture it again.
        is_deliberate = pressed and self._was_removed
        return not is_deliberate and any(map(head.is_same_head, self._previous_heads))

    def mark_cradle_empty(self) -> None:
        self._was_removed = True

    def has_timed_out(self, now_ns: int) -> bool:
        return self._first_head is not None and now_ns >= self._deadline_ns

    def reset(self) -> None:
        self._first_head, self._was_removed = None, True


class Acquisition(ABC):
    """The state that pieces and trays share: the pending press and its settling time."""

    def __init__(self, signals: Annunciator, settings: Settings, clock: Clock) -> None:
        self._signals, self._settings, self._clock = signals, settings, clock
        self._press_ns: int | None = None
        # The reason why the last press captured nothing.
        self.rejection_reason: Message | None = None

    @property
    @abstractmethod
    def prompt(self) -> Prompt: ...

    @abstractmethod
    def get_drift_warnings(self) -> tuple[Message, ...]: ...

    @abstractmethod
    def grab_frames(self, not_before_ns: int) -> list[Frame]:
        """Return a new frame from each active camera, exposed after `not_before_ns`."""

    @abstractmethod
    def process_frames(self, frames: Sequence[Frame]) -> Capture | None:
        """Process the result of `grab_frames`, and return the capture once it is complete."""

    @abstractmethod
    def signal_result(self, outcome: Status, bin_number: int | None) -> None: ...

    def run_deferred_work(self) -> None:  # noqa: B027 (only single pieces defer work)
        """Run the slow work that was deferred until the last result had been signalled."""

    def register_press(self, pressed_ns: int) -> None:
        if self._press_ns is None:
            self._press_ns = pressed_ns
            return
        # The head that the earlier press was meant for may have been removed by now.
        self.reset()
        self._reject_press(
            Message(
                "two presses came before the beep; start the piece again", id="capture.double_press"
            )
        )

    def reset(self) -> None:
        self._press_ns = self.rejection_reason = None

    def has_pending_press(self) -> bool:
        return self._press_ns is not None

    def _get_exposure_start_ns(self, not_before_ns: int) -> int:
        """Return the earliest exposure start, which is after a pending press has settled."""
        if self._press_ns is None:
            return not_before_ns
        return max(not_before_ns, self._press_ns + self._settings.trigger.settle_ms * NS_PER_MS)

    def _reject_press(self, reason: Message, beep: bool = True) -> None:
        self.rejection_reason = reason
        if beep:
            self._signals.beep_error()


logger = logging.getLogger(__name__)


class PieceAcquisition(Acquisition):
    """Acquires single pieces from calibrated cameras, on a press or when they come to rest."""

    def __init__(
        self,
        cameras: Sequence[CalibratedCamera],
        diameter_um: int,
        signals: Annunciator,
        settings: Settings,
        clock: Clock,
    ) -> None:
        super().__init__(signals, settings, clock)
        self._cameras, self._diameter_um = cameras, diameter_um
        self._motion_trigger = (
            MotionTrigger(settings.trigger.rest_ms) if settings.trigger.mode == "rest" else None
        )
        self._sequencer = HeadSequencer(settings.trigger.turn_timeout_s)

    @property
    def prompt(self) -> Prompt:
        return self._sequencer.prompt

    def run_deferred_work(self) -> None:
        for camera in self._cameras:
            camera.drift_monitor.update_mark_detector()

    def get_drift_warnings(self) -> tuple[Message, ...]:
        warnings = (
            warning for camera in self._cameras for warning in camera.drift_monitor.warnings
        )
        return tuple(dict.fromkeys(warnings))

    def reset(self) -> None:
        super().reset()
        self._sequencer.reset()

    def has_pending_press(self) -> bool:
        return super().has_pending_press() and self._can_acquire()

    def grab_frames(self, not_before_ns: int) -> list[Frame]:
        return [
            camera.grab_frame(self._get_exposure_start_ns(not_before_ns))
            for camera in self._cameras
        ]

    def process_frames(self, frames: Sequence[Frame]) -> Capture | None:
        if self._sequencer.has_timed_out(self._clock()):
            self.reset()
            self._reject_press(
                Message(
                    "the second head did not come in time; start the piece again",
                    id="capture.second_head_timeout",
                )
            )
        is_empty = all(map(CalibratedCamera.is_cradle_empty, self._cameras, frames))
        if is_empty:
            self._sequencer.mark_cradle_empty()
        if not self._can_acquire():
            return None
        at_rest = (
            self._motion_trigger
            and self._motion_trigger.detect_rest(frames, self._clock())
            and not is_empty
        )
        pressed, self._press_ns = self._press_ns is not None, None
        try:
            return self._acquire_heads(frames, pressed) if pressed or at_rest else None
        except InputRejectedError as error:
            logger.debug("head rejected (pressed: %s): %s", pressed, error)
            self._reject_press(error.message, beep=pressed)
            return None

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        self._signals.signal_result(outcome, bin_number, self._clock())

    def _can_acquire(self) -> bool:
        """Return False if the next head would complete a piece while the outputs are still busy."""
        completes_piece = len(self._cameras) == 2 or self.prompt == "turn"
        return not completes_piece or self._clock() >= self._signals.busy_until_ns

    def _acquire_heads(self, frames: Sequence[Frame], pressed: bool) -> Capture | None:
        heads = list(map(CalibratedCamera.detect_head, self._cameras, frames))
        quality_errors = (vision.unfit_reason(head.frame, head.circle) for head in heads)
        # The motion trigger skips a bad frame, such as one with a finger. A press accepts it, and
        # the whole piece is rejected later, so that presses in rhythm never pair two pieces' heads.
        if not pressed and (reason := next(filter(None, quality_errors), None)):
            raise InputRejectedError(reason)
        piece = self._sequencer.add_heads(heads, pressed, self._clock())
        self.rejection_reason = None
        if not piece:
            self._signals.beep()
            return None
        return self._build_capture(piece)

    def _build_capture(self, heads: Sequence[HeadDetection]) -> Capture:
        rois, camera_count = (
            [HeadRoi(head.frame, head.circle) for head in heads],
            len(self._cameras),
        )
        corrections = [
            camera.drift_monitor.correct_heads(rois[index::camera_count])
            for index, camera in enumerate(self._cameras)
        ]
        return Capture(
            tuple(frame for corrected in corrections for frame in corrected.frames),
            *check_piece_size(heads, self._diameter_um, self._settings.size),
            abstain_reason=corrections[0].abstain_reason or corrections[-1].abstain_reason,
            defocus_warning=corrections[0].defocus_warning or corrections[-1].defocus_warning,
        )


class TrayAcquisition(Acquisition):
    """Acquires a tray with one press for each side.

    The second side has no timeout, because registration rejects two sides of different trays.
    """

    def __init__(
        self,
        camera: CameraDriver,
        calibration: CameraCalibration,
        signals: Annunciator,
        settings: Settings,
        clock: Clock,
    ) -> None:
        super().__init__(signals, settings, clock)
        self._camera, self._controls = camera, calibration.controls
        self._illumination, self._last_estimate = (
            IlluminationEstimator(calibration.surround),
            IlluminationEstimate(),
        )
        self._flat_field = FlatField(calibration.gains)
        self._first_side: Frame | None = None

    @property
    def prompt(self) -> Prompt:
        return "place" if self._first_side is None else "turn"

    def get_drift_warnings(self) -> tuple[Message, ...]:
        return tuple(filter(None, [self._last_estimate.warning]))

    def reset(self) -> None:
        super().reset()
        self._first_side = None

    def grab_frames(self, not_before_ns: int) -> list[Frame]:
        return [self._camera.capture(self._controls, self._get_exposure_start_ns(not_before_ns))]

    def process_frames(self, frames: Sequence[Frame]) -> Capture | None:
        if not self.has_pending_press():
            return None
        first_side = self._first_side
        self.reset()
        frame = self._flat_field.apply(frames[0])
        if first_side is None:
            self._first_side = frame
            self._signals.beep()
            return None
        sides, is_table = (first_side, frame), self._illumination.is_card
        estimates = self._illumination.estimate(
            *(measure_tray_background(side, is_table) for side in sides)
        )
        self._last_estimate = estimates[-1]
        corrected = tuple(map(IlluminationEstimate.correct_frame, estimates, sides))
        return Capture(
            corrected, abstain_reason=estimates[0].abstain_reason or estimates[1].abstain_reason
        )

    def signal_result(self, outcome: Status, bin_number: int | None) -> None:
        """Only beep: a sorter must not move for a whole tray."""
        self._signals.beep_result(outcome)
