"""A calibrated camera, and the monitoring of its illumination, focus and lens marks for drift."""

import logging
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cork_device.calibration.file_format import GRID_COLUMNS, GRID_ROWS, CameraCalibration
from cork_device.calibration.flat_field import (
    FlatField,
    compute_cell_gray,
    compute_median,
    compute_median_step,
    make_circle_mask,
    measure_face_gray,
)
from cork_device.calibration.illumination import (
    HISTORY_LENGTH,
    IlluminationEstimator,
    measure_background,
)
from cork_device.hardware.camera import LINEAR_TO_GRAY
from cork_device.hardware.interfaces import CameraDriver
from cork_shared import vision
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.fixed_point import divide_rounded
from cork_shared.core.message import Message
from cork_shared.types import Circle, Frame, HeadRoi

# Cells are about 0.4 mm wide. Contrast is in thousandths of the face's median gray level.
MARK_COLUMNS = 160
MARK_CONTRAST_THRESHOLD = 130
MARK_TIME_CONSTANT_HEADS = 20
# Contrast is clipped, so that a few deep pores at one position do not add up to a mark.
MAX_CELL_CONTRAST = 300
# Only the cells within this percentage of the radius are used, which excludes the chamfer.
_FACE_RADIUS_PERCENT = 90

LENS_MARK = Message(
    "a mark stays put from piece to piece; clean the lens and the window",
    id="calibration.lens_mark",
)
# The tolerated loss of rim sharpness, relative to the calibration.
MAX_SHARPNESS_LOSS_PERCENT = 4
# A warning needs this many consecutive pieces, because hands and unusual pieces are transient.
WARNING_RUN_LENGTH = 3

DEFOCUSED = Message(
    "the picture is less sharp than at calibration; "
    "seat pieces fully and clean the lens, or calibrate again",
    id="calibration.less_sharp",
)
logger = logging.getLogger(__name__)


class LensMarkDetector:
    """A leaky sum of each cell's contrast. Pores average out, and a mark on the glass does not."""

    def __init__(self) -> None:
        self._accumulator = np.zeros(
            (MARK_COLUMNS * GRID_ROWS // GRID_COLUMNS, MARK_COLUMNS), np.int64
        )

    def add_head(self, frame: Frame, circle: Circle) -> None:
        face = make_circle_mask(frame, MARK_COLUMNS, circle, _FACE_RADIUS_PERCENT)
        gray_levels = compute_cell_gray(frame, MARK_COLUMNS)[face]
        contrast = np.clip(
            1000 * gray_levels // max(compute_median(gray_levels), 1) - 1000,
            -MAX_CELL_CONTRAST,
            MAX_CELL_CONTRAST,
        )
        # Pores only darken, so the mean lies below the median; remove that bias.
        contrast -= contrast.sum() // len(contrast)
        self._accumulator[face] += contrast
        self._accumulator -= self._accumulator // MARK_TIME_CONSTANT_HEADS

    @property
    def abstain_reason(self) -> Message | None:
        max_contrast = int(np.abs(self._accumulator).max()) // MARK_TIME_CONSTANT_HEADS
        return LENS_MARK if max_contrast > MARK_CONTRAST_THRESHOLD else None


class CorrectedFrames(NamedTuple):
    frames: tuple[Frame, ...]
    abstain_reason: Message | None
    defocus_warning: Message | None


class DriftMonitor:
    """Compares heads with the calibration. It corrects the illumination, and flags other drift."""

    def __init__(self, calibration: CameraCalibration) -> None:
        self._illumination, self._mark_detector = (
            IlluminationEstimator(calibration.surround),
            LensMarkDetector(),
        )
        self._calibrated_sharpness = calibration.scale.rim_sharpness
        self._sharpness_history: deque[int] = deque(maxlen=HISTORY_LENGTH)
        self._recent_warnings: deque[tuple[Message | None, ...]] = deque(maxlen=WARNING_RUN_LENGTH)
        self._pending_heads: Sequence[HeadRoi] = ()
        self._mark_warning: Message | None = None

    def correct_heads(self, heads: Sequence[HeadRoi]) -> CorrectedFrames:
        """Return the corrected frames of this camera's `heads` of one piece."""
        estimates = self._illumination.estimate(
            *(measure_background(head.frame, head.circle) for head in heads)
        )
        heads = [
            HeadRoi(estimate.correct_frame(head.frame), head.circle)
            for estimate, head in zip(estimates, heads, strict=True)
        ]
        defocus_warning = DEFOCUSED if self._is_defocused(heads) else None
        self._recent_warnings.append((estimates[-1].warning, defocus_warning))
        logger.debug("illumination: %s; defocused: %s", estimates, bool(defocus_warning))
        self._pending_heads = heads
        abstain_reason = next(
            filter(None, (estimate.abstain_reason for estimate in estimates)), self._mark_warning
        )
        return CorrectedFrames(tuple(head.frame for head in heads), abstain_reason, defocus_warning)

    def _is_defocused(self, heads: Sequence[HeadRoi]) -> bool:
        """Return whether even the sharpest rim is blurred.

        Chamfers vary by head; defocus affects all.
        """
        measurements = (vision.rim_sharpness(head.frame, head.circle) for head in heads)
        rim_sharpness = [sharpness for sharpness in measurements if sharpness is not None]
        if not rim_sharpness:
            return True
        self._sharpness_history.extend(rim_sharpness)
        tolerance = max(
            self._calibrated_sharpness * MAX_SHARPNESS_LOSS_PERCENT // 100,
            3 * compute_median_step(self._sharpness_history),
        )
        return max(rim_sharpness) < self._calibrated_sharpness - tolerance

    def update_mark_detector(self) -> None:
        """Add the heads last corrected to the mark detector.

        It is slow: signal the result first.
        """
        heads, self._pending_heads = self._pending_heads, ()
        for head in heads:
            self._mark_detector.add_head(head.frame, head.circle)
            self._mark_warning = self._mark_detector.abstain_reason

    @property
    def warnings(self) -> tuple[Message, ...]:
        """The warnings that the last `WARNING_RUN_LENGTH` pieces all raised, and any lens mark."""
        histories = (
            zip(*self._recent_warnings, strict=True)
            if len(self._recent_warnings) == WARNING_RUN_LENGTH
            else ()
        )
        persistent = (history[-1] for history in histories if all(history))
        return tuple(filter(None, (*persistent, self._mark_warning)))


@dataclass(frozen=True)
class HeadDetection:
    """A head that was detected in a flat-field-corrected frame."""

    frame: Frame
    circle: Circle
    diameter_um: int
    ovality_um: int

    def is_same_head(self, other: "HeadDetection") -> bool:
        similarity = vision.likeness(self.frame, self.circle, other.frame, other.circle)
        return similarity >= vision.SAME_HEAD


def detect_single_head(frame: Frame) -> Circle:
    """Return the circle of the head in `frame`.

    Raises `InputRejectedError` unless there is exactly one.
    """
    circles = vision.find_heads(frame)
    if not circles:
        raise InputRejectedError(
            Message(
                "no piece is in view; seat one in the cradle and take your hand away",
                id="capture.no_piece",
            )
        )
    if len(circles) > 1:
        raise InputRejectedError(
            Message(
                "more than one piece is in view; seat one at a time", id="capture.multiple_pieces"
            )
        )
    return circles[0]


class CalibratedCamera:
    """A camera with its fixed controls, flat field, scale and drift monitor."""

    def __init__(self, camera: CameraDriver, calibration: CameraCalibration) -> None:
        self._camera, self._controls, self._scale = camera, calibration.controls, calibration.scale
        self._flat_field = FlatField(calibration.gains)
        background = np.array(calibration.surround, np.int64)
        self._background_gray = int(LINEAR_TO_GRAY[compute_median(background[background > 0])])
        self.drift_monitor = DriftMonitor(calibration)

    def grab_frame(self, after_ns: int) -> Frame:
        return self._flat_field.apply(self._camera.capture(self._controls, after_ns))

    def is_cradle_empty(self, frame: Frame) -> bool:
        """Return whether the cradle shows the background.

        A hand that hides the piece does not count.
        """
        scale = self._scale
        cradle = Circle(scale.x, scale.y, scale.diameter // 2)
        change = measure_face_gray(frame, cradle) - self._background_gray
        return 3 * abs(change) < abs(scale.face_grey - self._background_gray)

    def detect_head(self, frame: Frame) -> HeadDetection:
        """Return the measured head.

        Raises `InputRejectedError` unless `frame` shows exactly one.
        """
        circle = detect_single_head(frame)
        return HeadDetection(
            frame, circle, *map(self._to_micrometers, vision.outline(frame, circle))
        )

    def _to_micrometers(self, length: int) -> int:
        return divide_rounded(length * self._scale.diameter_um, self._scale.diameter)
