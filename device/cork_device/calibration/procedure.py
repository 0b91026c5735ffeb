"""The calibration procedure: focus, exposure, flat field and scale, for each camera."""

import logging
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from cork_device.calibration.controls import (
    SATURATED_INTENSITY,
    Metering,
    auto_expose,
    autofocus,
    compute_total_exposure,
    crop_center,
    measure_sharpness,
    meter_cork,
    meter_paper,
    suppress_flicker,
)
from cork_device.calibration.drift import MARK_COLUMNS, detect_single_head
from cork_device.calibration.file_format import (
    GRID_COLUMNS,
    GRID_ROWS,
    Calibration,
    CalibrationReply,
    CameraCalibration,
    ScaleReference,
    encode_calibration,
)
from cork_device.calibration.flat_field import (
    GREEN,
    PAPER_INTENSITY,
    UNITY_GAINS,
    FlatField,
    compute_cell_gray,
    compute_cell_intensity,
    compute_flat_field_gains,
    compute_median,
    measure_face_gray,
    resample_shading,
)
from cork_device.calibration.illumination import (
    MAX_LAMP_GAIN,
    MIN_CARD_CONTRAST,
    measure_background,
    measure_grid_intensity,
    measure_tray_background,
)
from cork_device.hardware.camera import GRAY_TO_LINEAR
from cork_device.hardware.interfaces import (
    MILLI_ONE,
    NS_PER_MS,
    CameraControls,
    CameraDriver,
    Clock,
    Pins,
)
from cork_shared import vision
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.protocol.status import get_calibration_steps
from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.jit.integer_math import IntArray
from cork_shared.vision.quality.checks import BLURRED

Readings = dict[str, Any]
LIGHT_SETTLING_NS = 50 * NS_PER_MS
FLAT_FIELD_FRAME_COUNT = 4
MAX_AMBIENT_PERCENT = 3
MIN_UNIFORMITY_PERCENT = 60
MAX_SPECK_CONTRAST_PERCENT = 8
MIN_BACKGROUND_GRAY = 8
# One caliper reading of an oval piece is a poor estimate of its mean diameter.
MAX_OVALITY_UM = 250
# On a tray, paper is sought in cells that average corks and board. It makes a cell this much
# brighter, and must cover this much of the tray. An A4 sheet covers 58% of the standard board.
_PAPER_COLUMNS, _MIN_PAPER_GAIN_PERCENT, _MIN_PAPER_AREA_PERCENT = 32, 125, 15
logger = logging.getLogger(__name__)


class CameraCalibrator:
    """Calibrates one camera. The last step sets `result`.

    Each step returns its readings, or raises `InputRejectedError` with advice for the technician.
    """

    result: CameraCalibration

    def __init__(self, camera: CameraDriver, pins: Pins, clock: Clock) -> None:
        self.camera, self._pins, self._clock = camera, pins, clock
        self.controls = self._cork_controls = CameraControls()
        self._gains: tuple[int, ...] = UNITY_GAINS
        self._best_sharpness = 0

    def run_step(self, step: str, diameter_um: int) -> Readings:
        steps = {
            "focus": self.calibrate_focus,
            "exposure": self.calibrate_exposure,
            "flat_field": self.calibrate_flat_field,
        }
        return steps[step]() if step in steps else self.calibrate_scale(diameter_um)

    def calibrate_focus(self) -> Readings:
        sensor = self.camera.sensor
        self.controls = auto_expose(self._capture_frame, self.controls, sensor, self._meter_cork)
        if sensor.lens_range:
            self.controls = autofocus(self._capture_frame, self.controls, sensor.lens_range)
        self._cork_controls = self.controls
        frame = self._capture_frame(self.controls)
        sharpness = measure_sharpness(frame)
        self._best_sharpness = max(self._best_sharpness, sharpness)
        circle = self._detect_head(frame)
        if vision.unfit_reason(frame, circle) == BLURRED:
            raise InputRejectedError(
                Message(
                    "the piece is out of focus (sharpness {sharpness}); "
                    "turn the focus ring, or move the camera farther from the piece",
                    sharpness=sharpness,
                )
            )
        readings = {"sharpness": sharpness, "head_px": 2 * circle.radius // PIXEL}
        if sensor.lens_range:
            return readings | {"lens_dioptres": self.controls.lens / 1000}
        return readings | {"best_sharpness": self._best_sharpness}

    def calibrate_exposure(self) -> Readings:
        self._check_paper(
            compute_cell_intensity(self._capture_frame(self.controls), GRID_COLUMNS),
            require_uniform=False,
        )
        controls = auto_expose(
            self._capture_frame, self._cork_controls, self.camera.sensor, meter_paper
        )
        self._check_paper(compute_cell_intensity(self._capture_frame(controls), GRID_COLUMNS))
        if compute_total_exposure(controls) > 2 * compute_total_exposure(self._cork_controls):
            raise _make_not_paper_error()
        ambient_percent = self._measure_ambient_percent(controls)
        if ambient_percent > MAX_AMBIENT_PERCENT:
            raise InputRejectedError(
                Message(
                    "with the lamp off, {percent}% of the light remains; "
                    "close the shroud against room light, and check the lamp's switch",
                    percent=ambient_percent,
                )
            )
        self.controls = controls
        return _list_exposure_readings(controls) | {"room_light_percent": ambient_percent}

    def calibrate_flat_field(self) -> Readings:
        frames = [self._capture_frame(self.controls) for _ in range(FLAT_FIELD_FRAME_COUNT)]
        paper = np.sum(
            [compute_cell_intensity(frame, GRID_COLUMNS) for frame in frames], axis=0
        ) // len(frames)
        uniformity = self._check_paper(paper)
        if 10 * abs(int(paper.max()) - PAPER_INTENSITY) > PAPER_INTENSITY:
            raise _make_not_paper_error()
        gains = compute_flat_field_gains(paper)
        _require_clean_paper(FlatField(gains).apply(frames[0]))
        self._gains = gains
        return {"evenness_percent": uniformity}

    def calibrate_scale(self, diameter_um: int) -> Readings:
        frame = FlatField(self._gains).apply(self._capture_frame(self.controls))
        circle = self._detect_valid_head(frame)
        diameter, ovality = vision.outline(frame, circle)
        if ovality * diameter_um > MAX_OVALITY_UM * diameter:
            raise InputRejectedError(
                Message("this piece is oval or askew; seat a rounder one, squarely")
            )
        background = measure_background(frame, circle)
        if background.sum() <= np.count_nonzero(background) * GRAY_TO_LINEAR[MIN_BACKGROUND_GRAY]:
            raise InputRejectedError(
                Message(
                    "the backdrop is too dark to check the lamp; "
                    "stick a strip of grey card at the edge of the view"
                )
            )
        return self._store_result(frame, circle, diameter, diameter_um, background)

    def _store_result(
        self, frame: Frame, circle: Circle, diameter: int, diameter_um: int, background: IntArray
    ) -> Readings:
        """Set `result`, and return the readings. `diameter` is in 1/256 px."""
        rim_sharpness = vision.rim_sharpness(frame, circle)
        if rim_sharpness is None:
            raise InputRejectedError(BLURRED)
        appearance = rim_sharpness, measure_face_gray(frame, circle)
        self.result = CameraCalibration(
            self.camera.sensor.identity,
            self.controls,
            self._gains,
            ScaleReference(diameter_um, circle.x, circle.y, diameter, *appearance),
            tuple(background.reshape(-1).tolist()),
        )
        return {"mm_per_px": round(diameter_um * PIXEL / diameter / 1000, 5)}

    def _meter_cork(self, frame: Frame) -> Metering:
        return meter_cork(frame, GRID_COLUMNS)

    def _detect_head(self, frame: Frame) -> Circle:
        return detect_single_head(frame)

    def _detect_valid_head(self, frame: Frame) -> Circle:
        circle = self._detect_head(frame)
        if reason := vision.unfit_reason(frame, circle):
            raise InputRejectedError(reason)
        return circle

    def _capture_frame(self, controls: CameraControls) -> Frame:
        return self.camera.capture(controls, self._clock() + LIGHT_SETTLING_NS)

    def _measure_ambient_percent(self, controls: CameraControls) -> int:
        self._pins.set_light(False)
        dark = compute_cell_intensity(self._capture_frame(controls), GRID_COLUMNS)
        self._pins.set_light(True)
        return 100 * compute_median(crop_center(dark)[..., GREEN]) // PAPER_INTENSITY

    def _check_paper(self, cells: IntArray, require_uniform: bool = True) -> int:
        """Return the uniformity in percent. Rejects `cells` that are not evenly lit paper."""
        center = crop_center(cells)[..., GREEN]
        uniformity = 100 * int(center.min()) // max(int(cells[..., GREEN].max()), 1)
        if uniformity < MIN_UNIFORMITY_PERCENT // 3:
            raise _make_not_paper_error()
        if require_uniform and uniformity < MIN_UNIFORMITY_PERCENT:
            raise InputRejectedError(
                Message(
                    "the middle of the view gets only {percent}% of the brightest light; "
                    "flatten the paper, centre the lamp and shade any glare",
                    percent=uniformity,
                )
            )
        return uniformity


class TrayCameraCalibrator(CameraCalibrator):
    """Calibrates a tray stand, which is open to the room and has lamps that the rig cannot switch.

    No sheet of paper fills its view, so the flat field removes only the lens's known shading.
    Feature extraction levels the remaining illumination of each head.
    """

    def __init__(self, camera: CameraDriver, pins: Pins, clock: Clock) -> None:
        super().__init__(camera, pins, clock)
        self._gains = resample_shading(camera.sensor.shading)
        self._flat_field = FlatField(self._gains)

    def calibrate_focus(self) -> Readings:
        readings = super().calibrate_focus()
        frame = self._capture_frame(self.controls)
        self._tray_cells = compute_cell_intensity(frame, _PAPER_COLUMNS)[..., GREEN]
        cell_size = frame.shape[1] // _PAPER_COLUMNS * PIXEL
        columns, rows, _ = np.array(self._detect_heads(frame)).T // cell_size
        self._is_tray = np.zeros(self._tray_cells.shape, np.bool_)
        self._is_tray[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1] = True
        return readings

    def calibrate_exposure(self) -> Readings:
        is_paper = self._detect_paper(self._capture_frame(self._cork_controls))

        def meter_sheet(frame: Frame) -> Metering:
            cells = compute_cell_intensity(frame, _PAPER_COLUMNS)[is_paper]
            color = tuple(map(compute_median, cells.T))
            return Metering(max(color), color)

        sensor = self.camera.sensor
        controls = auto_expose(self._capture_frame, self._cork_controls, sensor, meter_sheet)
        self.controls, flicker_hz = suppress_flicker(self._capture_frame, controls)
        return _list_exposure_readings(self.controls) | {"flicker_hz": flicker_hz}

    def calibrate_scale(self, diameter_um: int) -> Readings:
        frame = self._capture_frame(self.controls)
        circle = self._detect_valid_head(frame)
        is_table = self._detect_table(frame)
        background = measure_tray_background(frame, is_table)
        return self._store_result(frame, circle, 2 * circle.radius, diameter_um, background)

    def _capture_frame(self, controls: CameraControls) -> Frame:
        return self._flat_field.apply(super()._capture_frame(controls))

    def _meter_cork(self, frame: Frame) -> Metering:
        return meter_cork(frame, MARK_COLUMNS)

    def _detect_paper(self, frame: Frame) -> NDArray[np.bool_]:
        """Return the mask of the cells where paper now covers the tray, wherever it lies."""
        cells = compute_cell_intensity(frame, _PAPER_COLUMNS)[..., GREEN]
        is_paper = self._is_tray & (100 * cells > _MIN_PAPER_GAIN_PERCENT * self._tray_cells)
        if 100 * is_paper.sum() < _MIN_PAPER_AREA_PERCENT * self._is_tray.sum():
            raise InputRejectedError(
                Message("no paper is on the tray; lay a sheet of white printer paper on the corks")
            )
        return is_paper

    def _detect_table(self, frame: Frame) -> NDArray[np.bool_]:
        """Return the mask of the grid's outer columns, where they show the bare table."""
        circles, cell_width = self._detect_heads(frame), frame.shape[1] * PIXEL // GRID_COLUMNS
        # A board's edge is within two radii of its outer holes' centers.
        left = min(circle.x - 2 * circle.radius for circle in circles) // cell_width
        right = max(circle.x + 2 * circle.radius for circle in circles) // cell_width
        is_table = np.zeros((GRID_ROWS, GRID_COLUMNS), np.bool_)
        is_table[:, 0], is_table[:, -1] = left > 0, right < GRID_COLUMNS - 1
        board = measure_tray_background(frame, np.zeros_like(is_table))
        cells = measure_grid_intensity(frame)
        # The table must stay below saturation at the highest gain that is corrected.
        is_unclipped = cells * MAX_LAMP_GAIN < SATURATED_INTENSITY * MILLI_ONE
        return is_table & (cells > board + MIN_CARD_CONTRAST) & is_unclipped

    def _detect_heads(self, frame: Frame) -> list[Circle]:
        circles = vision.find_heads(frame)
        if len(circles) <= 2:
            raise InputRejectedError(
                Message("no tray is in view; lay a full tray under the camera")
            )
        return circles

    def _detect_head(self, frame: Frame) -> Circle:
        """Return the head nearest to the center of the frame."""
        x, y = frame.shape[1] * PIXEL // 2, len(frame) * PIXEL // 2
        circles = self._detect_heads(frame)
        return min(circles, key=lambda circle: (circle.x - x) ** 2 + (circle.y - y) ** 2)


def _list_exposure_readings(controls: CameraControls) -> Readings:
    return {
        "exposure_ms": controls.exposure_us / 1000,
        "gain": controls.gain / MILLI_ONE,
        "red_gain": controls.red_gain / MILLI_ONE,
        "blue_gain": controls.blue_gain / MILLI_ONE,
    }


def _make_not_paper_error() -> InputRejectedError:
    return InputRejectedError(
        Message("this is not white paper; stand the paper so that it fills the view")
    )


def _require_clean_paper(paper: Frame) -> None:
    """Reject a speck on `paper`, which the flat field would imprint on every piece."""
    gray_levels = compute_cell_gray(paper, MARK_COLUMNS)
    rows, columns = gray_levels.shape
    gray_levels = gray_levels[rows // 6 : -rows // 6, columns // 4 : -columns // 4]
    if 100 * int(gray_levels.min()) < (100 - MAX_SPECK_CONTRAST_PERCENT) * compute_median(
        gray_levels
    ):
        raise InputRejectedError(
            Message("a speck is in view; clean the lens and the window, and use clean paper")
        )


class CalibrationProcedure:
    """A calibration in progress, which runs each step on every camera."""

    def __init__(
        self,
        cameras: Sequence[CameraDriver],
        pins: Pins,
        clock: Clock,
        nominal_um: int,
        in_trays: bool,
    ) -> None:
        self._nominal_um = nominal_um
        calibrator_class = TrayCameraCalibrator if in_trays else CameraCalibrator
        self.calibrators = [calibrator_class(camera, pins, clock) for camera in cameras]
        self._step_names = [step.name for step in get_calibration_steps(in_trays)]
        self._step_index = 0

    @property
    def next_step(self) -> str:
        return self._step_names[self._step_index]

    def run_step(self, step: str, diameter_um: int | None) -> CalibrationReply:
        """Run `step` and return its outcome.

        Repeating a completed step invalidates the later ones.
        """
        step_names = self._step_names
        if step not in step_names[: self._step_index + 1]:
            out_of_order = Message(
                "the step that is due is '{step}'; do it first", step=self.next_step
            )
            return CalibrationReply(False, out_of_order, {})
        diameter_um = self._nominal_um if diameter_um is None else diameter_um
        if 10 * abs(diameter_um - self._nominal_um) > self._nominal_um:
            wrong_diameter = Message(
                "the product is {nominal} mm across; "
                "measure one of its pieces, or create a product for this size",
                nominal=f"{self._nominal_um / 1000:g}",
            )
            return CalibrationReply(False, wrong_diameter, {})
        self._step_index = step_names.index(step)
        readings: Readings = {}
        for number, calibrator in enumerate(self.calibrators, 1):
            prefix = f"camera_{number}_" if len(self.calibrators) > 1 else ""
            try:
                camera_readings = calibrator.run_step(step, diameter_um)
            except InputRejectedError as error:
                return CalibrationReply(False, error.message, {"camera": number} if prefix else {})
            logger.debug("calibration step %s, camera %d: %s", step, number, camera_readings)
            readings |= {prefix + name: value for name, value in camera_readings.items()}
        if step == step_names[-1]:
            blob = encode_calibration(
                Calibration(tuple(calibrator.result for calibrator in self.calibrators))
            )
            return CalibrationReply(True, Message("The product is calibrated."), readings, blob)
        self._step_index += 1
        if step == "focus" and not self.calibrators[0].camera.sensor.lens_range:
            advice = Message(
                "Turn the focus ring a little and repeat this step until the sharpness peaks. "
                "Then lock the ring."
            )
            return CalibrationReply(True, advice, readings | {"by_hand": True})
        return CalibrationReply(True, Message("Good."), readings)
