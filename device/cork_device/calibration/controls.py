"""Searches for a camera's fixed controls: exposure, white balance, flicker and focus."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache
from math import isqrt
from typing import NamedTuple

import numpy as np

from cork_device.calibration.file_format import (
    GRID_COLUMNS,
)
from cork_device.calibration.flat_field import (
    GREEN,
    PAPER_INTENSITY,
    compute_cell_intensity,
    compute_median,
)
from cork_device.hardware.camera import LINEAR_MAX
from cork_device.hardware.interfaces import (
    MILLI_ONE,
    CameraControls,
    SensorInfo,
)
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.types import Frame
from cork_shared.vision.jit.integer_math import IntArray

CaptureFrame = Callable[[CameraControls], Frame]

# The longest exposure that fits in a frame. Beyond it the gain rises, and with it the noise.
MAX_EXPOSURE_US = 30_000
MIN_EXPOSURE_US = 500
MAX_SENSOR_GAIN = 4 * MILLI_ONE
MAX_EXPOSURE_ITERATIONS = 12
# The flat field corrects the residual error of the search.
EXPOSURE_TOLERANCE_PERCENT = 4
FOCUS_SWEEP_STEPS, FOCUS_BISECTIONS = 8, 4
# A cell above this intensity may be clipped, so its true brightness is unknown.
SATURATED_INTENSITY = LINEAR_MAX * 97 // 100
# Lamps on 50 Hz or 60 Hz mains flicker at twice that frequency.
FLICKER_FREQUENCIES_HZ = (100, 120)
# Bands are visible if the ratio of two exposures varies this much over the rows, in thousandths.
MAX_BAND_AMPLITUDE = 25
_BAND_COLUMNS = 96
# In a darker cell, rounding and the sensor's black level would pass for bands.
_MIN_BAND_INTENSITY = LINEAR_MAX // 50


class Metering(NamedTuple):
    """Linear intensities of a frame."""

    # What the exposure brings to `PAPER_INTENSITY`.
    peak: int
    # The red, green and blue of white paper, if that is what is in view.
    white: tuple[int, ...] | None = None


def crop_center(cells: IntArray) -> IntArray:
    """Return the central half of `cells`, in both directions."""
    rows, columns = len(cells) // 4, cells.shape[1] // 4
    return cells[rows:-rows, columns:-columns]


def compute_total_exposure(controls: CameraControls) -> int:
    """Return the equivalent exposure time at unit gain, in microseconds."""
    return controls.exposure_us * controls.gain // MILLI_ONE


def meter_cork(frame: Frame, columns: int) -> Metering:
    """Meter the brightest of `columns` cells across, which are small enough to lie in a head."""
    return Metering(int(compute_cell_intensity(frame, columns).max()))


def meter_paper(frame: Frame) -> Metering:
    """Meter a sheet of paper that fills the view."""
    cells = compute_cell_intensity(frame, GRID_COLUMNS)
    return Metering(int(cells.max()), tuple(map(compute_median, crop_center(cells).T)))


def auto_expose(
    capture_frame: CaptureFrame,
    controls: CameraControls,
    sensor: SensorInfo,
    meter: Callable[[Frame], Metering],
) -> CameraControls:
    """Return the controls that bring the peak of `meter` to `PAPER_INTENSITY`, and level its white.

    Raises `InputRejectedError` if the search does not converge.
    """
    for _ in range(MAX_EXPOSURE_ITERATIONS):
        peak, white = meter(capture_frame(controls))
        brightest, on_paper = max(peak, 1), white is not None
        if brightest > SATURATED_INTENSITY:
            controls = _scale_exposure(controls, 1, 2, sensor)
            continue
        red, green, blue = (max(intensity, 1) for intensity in white or (1, 1, 1))
        pairs = (brightest, PAPER_INTENSITY), (red, green), (blue, green)
        if all(
            100 * abs(actual - target) <= EXPOSURE_TOLERANCE_PERCENT * target
            for actual, target in pairs
        ):
            return controls
        scaled = _scale_exposure(controls, PAPER_INTENSITY, brightest, sensor, strict=on_paper)
        if scaled == controls and not on_paper:
            return controls
        controls = replace(
            scaled,
            red_gain=_balance_color_gain(controls.red_gain, red, green),
            blue_gain=_balance_color_gain(controls.blue_gain, blue, green),
        )
    raise InputRejectedError(
        Message("the picture does not settle; keep the view still, and use a steady white lamp")
    )


def _balance_color_gain(gain: int, channel_intensity: int, green_intensity: int) -> int:
    # A half step in log space, because the camera's colour matrix nearly doubles any change.
    return min(
        max(isqrt(gain * gain * green_intensity // channel_intensity), gain // 2, MILLI_ONE // 2),
        2 * gain,
        8 * MILLI_ONE,
    )


def _scale_exposure(
    controls: CameraControls,
    numerator: int,
    denominator: int,
    sensor: SensorInfo,
    strict: bool = True,
) -> CameraControls:
    """Return `controls` with the total exposure scaled by `numerator / denominator`.

    With `strict`, raise `InputRejectedError` if the sensor's limits prevent a needed change.
    """
    min_gain, max_gain = sensor.gain_range[0], min(sensor.gain_range[1], MAX_SENSOR_GAIN)
    total = controls.exposure_us * max(controls.gain, min_gain) * numerator // denominator
    gain = min(max(total // MAX_EXPOSURE_US, min_gain), max_gain)
    exposure_us = min(max(total // gain, MIN_EXPOSURE_US), MAX_EXPOSURE_US)
    if strict and (exposure_us, gain) == (controls.exposure_us, controls.gain):
        if 100 * numerator < (100 - EXPOSURE_TOLERANCE_PERCENT) * denominator:
            raise InputRejectedError(
                Message("there is too much light; put a diffuser over the lamp")
            )
        if 100 * numerator > (100 + EXPOSURE_TOLERANCE_PERCENT) * denominator:
            raise InputRejectedError(
                Message("there is too little light; check that the lamp is lit and the paper in")
            )
    return replace(controls, exposure_us=exposure_us, gain=gain)


def measure_sharpness(frame: Frame) -> int:
    """Return the RMS gradient of the central green pixels, in thousandths of their RMS level."""
    height, width, _ = frame.shape
    green = frame[height // 4 : -height // 4, width // 4 : -width // 4, GREEN].astype(np.int64)
    dx, dy = green[:, 2:] - green[:, :-2], green[2:] - green[:-2]
    gradient_energy = int((dx * dx).sum() + (dy * dy).sum())
    return isqrt(1_000_000 * gradient_energy // max(int((green * green).sum()), 1))


def autofocus(
    capture_frame: CaptureFrame, controls: CameraControls, lens_range: tuple[int, int]
) -> CameraControls:
    """Return `controls` at the sharpest lens position: a sweep of `lens_range`, then bisection."""
    far, near = lens_range
    sharpness_at = cache(
        lambda position: measure_sharpness(capture_frame(replace(controls, lens=position)))
    )
    step = (near - far) // FOCUS_SWEEP_STEPS
    best = max((far + step * index for index in range(FOCUS_SWEEP_STEPS + 1)), key=sharpness_at)
    for _ in range(FOCUS_BISECTIONS):
        step //= 2
        best = max(best, max(best - step, far), min(best + step, near), key=sharpness_at)
    return replace(controls, lens=best)


def suppress_flicker(
    capture_frame: CaptureFrame, controls: CameraControls
) -> tuple[CameraControls, int]:
    """Return controls of the same total exposure that show no bands, and the flicker in Hz, or 0.

    A rolling shutter turns flicker into bands, unless the exposure is a multiple of its period.
    Raises `InputRejectedError` if no such exposure is short enough, or none removes the bands.
    """

    def has_bands(*exposures_us: int) -> bool:
        first, second = (capture_frame(replace(controls, exposure_us=us)) for us in exposures_us)
        return measure_band_amplitude(first, second) > MAX_BAND_AMPLITUDE

    if not has_bands(controls.exposure_us, controls.exposure_us // 2):
        return controls, 0
    for frequency_hz in FLICKER_FREQUENCIES_HZ:
        period_count = controls.exposure_us * frequency_hz // 1_000_000
        other_count = period_count - 1 or 2
        exposure_us, other_us = (n * 1_000_000 // frequency_hz for n in (period_count, other_count))
        if period_count and not has_bands(exposure_us, other_us):
            gain = controls.gain * controls.exposure_us // exposure_us
            return replace(controls, exposure_us=exposure_us, gain=gain), frequency_hz
    raise InputRejectedError(
        Message(
            "the lamps flicker, which draws bands; move them farther away, "
            "or use flicker-free LED lamps with no dimmer"
        )
    )


def measure_band_amplitude(first: Frame, second: Frame) -> int:
    """Return the spread over the rows, in thousandths, of the ratio of two frames of one scene."""
    cells = np.stack(
        [compute_cell_intensity(f, _BAND_COLUMNS)[..., GREEN] for f in (first, second)]
    )
    # A cell may hold clipped pixels long before its mean saturates, so the median is taken.
    is_valid = ((cells > _MIN_BAND_INTENSITY) & (cells < SATURATED_INTENSITY)).all(axis=0)
    ratios = MILLI_ONE * cells[0] // np.maximum(cells[1], 1)
    row_ratios = sorted(
        compute_median(row[mask])
        for row, mask in zip(ratios, is_valid, strict=True)
        if 8 * mask.sum() >= _BAND_COLUMNS
    )
    if not row_ratios:
        return MILLI_ONE
    tail = len(row_ratios) // 10
    return MILLI_ONE * (row_ratios[-1 - tail] - row_ratios[tail]) // max(row_ratios[tail], 1)
