"""Estimation and correction of the change in lamp gain and flare since calibration.

The model is `intensity = lamp_gain * scene + flare`. A black background with a strip of gray card
determines both unknowns. Without the card, a rise is attributed to flare and a fall to the lamp,
because a window only gets dustier and a lamp only weaker.
"""

from collections import deque
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from cork_device.calibration.file_format import GRID_COLUMNS, GRID_ROWS
from cork_device.calibration.flat_field import (
    GREEN,
    compute_cell_intensity,
    compute_median,
    compute_median_step,
    make_circle_mask,
)
from cork_device.hardware.camera import GRAY_TO_LINEAR, LINEAR_MAX, LINEAR_TO_GRAY
from cork_device.hardware.interfaces import MILLI_ONE
from cork_shared.core.message import Message
from cork_shared.types import Circle, Frame
from cork_shared.vision.jit.integer_math import IntArray

# Flare is a linear intensity. A change within the deadband is noise, and is not corrected.
FLARE_DEADBAND, FLARE_WARNING_LEVEL, MAX_FLARE = (
    LINEAR_MAX // 6000,
    LINEAR_MAX // 400,
    LINEAR_MAX // 50,
)
# The lamp gain is in thousandths.
GAIN_DEADBAND, GAIN_WARNING_LEVEL = 30, 60
MIN_LAMP_GAIN, MAX_LAMP_GAIN = 550, 1250
# On a lighter background, flare is indistinguishable from a slightly brighter lamp.
MAX_BLACK_INTENSITY = LINEAR_MAX // 50
# A cell that is this much lighter than the background shows the gray card.
MIN_CARD_CONTRAST = LINEAR_MAX // 25
# If the background varies more than this between heads, flare is too uncertain to correct.
MAX_JITTER = LINEAR_MAX // 2500
HISTORY_LENGTH, SHIFT_RUN_LENGTH = 40, 14
# Cells this small resolve the board between the holes of a tray.
_BOARD_COLUMNS = 480
# Cells beyond this percentage of the head's radius are clear of its rim.
_HEAD_MARGIN_PERCENT = 135
# A 2x2 ordered dither: the rounding offset, in eighths of a gray level, by row and column parity.
_DITHER_EIGHTHS = {(0, 0): -3, (1, 1): -1, (0, 1): 1, (1, 0): 3}

STRAY_LIGHT = Message(
    "stray light veils the picture; clean the glass, and screen off the room's light",
    id="calibration.stray_light",
)
LIGHT_UNSTEADY = Message(
    "the light is unsteady and has left its calibration; "
    "clean the window, check the lamp's supply, then calibrate again",
    id="calibration.light_unsteady",
)


def measure_background(frame: Frame, circle: Circle) -> IntArray:
    """Return each grid cell's linear green intensity, or 0 if it is near the head."""
    is_background = ~make_circle_mask(frame, GRID_COLUMNS, circle, _HEAD_MARGIN_PERCENT)
    intensity: IntArray = (
        np.maximum(compute_cell_intensity(frame, GRID_COLUMNS)[..., GREEN], 1) * is_background
    )
    return intensity


def measure_grid_intensity(frame: Frame) -> IntArray:
    """Return the linear green intensity on the calibration's grid, stretched over `frame`."""
    cells = compute_cell_intensity(frame, GRID_COLUMNS)[..., GREEN]
    return cells[(2 * np.arange(GRID_ROWS) + 1) * len(cells) // (2 * GRID_ROWS)]


def measure_tray_background(frame: Frame, is_table: NDArray[np.bool_]) -> IntArray:
    """Return a grid of the board's intensity, but with the table's where `is_table` is set.

    The board is lighter than its holes and much darker than cork, and shows the flare. The table
    beside it shows the lamps' gain, as a cradle's gray card does.
    """
    cells = compute_cell_intensity(frame, _BOARD_COLUMNS)[..., GREEN]
    rows, columns = len(cells) // 4, cells.shape[1] // 4
    cells = np.sort(cells[rows:-rows, columns:-columns], axis=None)
    dark = cells[cells <= cells[len(cells) // 10] + MAX_BLACK_INTENSITY]
    table = measure_grid_intensity(frame) if is_table.any() else 0
    return np.maximum(np.where(is_table, table, dark[len(dark) * 2 // 3]), 1)


@dataclass(frozen=True)
class IlluminationEstimate:
    """The illumination of one frame, relative to the calibration."""

    lamp_gain: int = MILLI_ONE
    flare: int = 0
    # Set when the change is too large or too uncertain to correct.
    abstain_reason: Message | None = None

    def correct_frame(self, frame: Frame) -> Frame:
        """Return `frame` as it would appear under the calibration's illumination."""
        if (self.lamp_gain, self.flare) == (MILLI_ONE, 0):
            return frame
        intensity = (GRAY_TO_LINEAR - self.flare) * MILLI_ONE // max(self.lamp_gain, 1)
        level = LINEAR_TO_GRAY[intensity.clip(0, LINEAR_MAX)]
        step = np.diff(GRAY_TO_LINEAR)[np.minimum(level, 254)]
        corrected = np.empty_like(frame)
        # Dither, because a rounding bias of half a level in every pore would change grades.
        for (row, column), eighths in _DITHER_EIGHTHS.items():
            table = LINEAR_TO_GRAY[(intensity + step * eighths // 8).clip(0, LINEAR_MAX)]
            corrected[row::2, column::2] = table[frame[row::2, column::2]]
        return corrected

    @property
    def warning(self) -> Message | None:
        if self.abstain_reason or self.flare > FLARE_WARNING_LEVEL:
            return self.abstain_reason or STRAY_LIGHT
        return (
            _describe_lamp_change(self.lamp_gain)
            if abs(self.lamp_gain - MILLI_ONE) > GAIN_WARNING_LEVEL
            else None
        )


class IlluminationEstimator:
    """Estimates the illumination from the background, given its cells at calibration."""

    def __init__(self, background: tuple[int, ...]) -> None:
        self._calibrated_cells = np.array(background, np.int64).reshape(GRID_ROWS, GRID_COLUMNS)
        self._background_level = compute_median(self._calibrated_cells[self._calibrated_cells > 0])
        self.is_card = self._calibrated_cells > self._background_level + MIN_CARD_CONTRAST
        # The background's intensity minus its calibrated value, for the most recent heads.
        self._offsets: deque[int] = deque(maxlen=HISTORY_LENGTH)

    def estimate(self, *backgrounds: IntArray) -> list[IlluminationEstimate]:
        """Return an estimate for each of the `backgrounds`, which belong to one piece or tray."""
        comparisons = [self._compare_background(background) for background in backgrounds]
        self._offsets.extend(offset for offset, _ in comparisons)
        return [self._fit_illumination(offset, lamp_gain) for offset, lamp_gain in comparisons]

    def _compare_background(self, current: IntArray) -> tuple[int, int | None]:
        """Return the background's offset, and the lamp gain if a card is visible.

        Medians ignore fingers.
        """
        is_visible = (current > 0) & (self._calibrated_cells > 0)
        is_card = is_visible & self.is_card
        if not (is_background := is_visible & ~is_card).any():
            return LINEAR_MAX, MILLI_ONE
        offset = compute_median((current - self._calibrated_cells)[is_background])
        if not is_card.any():
            return offset, None
        card_gains = (
            (current[is_card] - self._background_level - offset)
            * MILLI_ONE
            // (self._calibrated_cells[is_card] - self._background_level)
        )
        return offset, compute_median(card_gains)

    def _fit_illumination(self, offset: int, lamp_gain: int | None) -> IlluminationEstimate:
        if lamp_gain is None:
            jitter = compute_median_step(self._offsets)
            if jitter > FLARE_DEADBAND and not self._has_shifted(offset, jitter):
                return IlluminationEstimate()
            if jitter > max(MAX_JITTER, self._background_level // 50):
                return IlluminationEstimate(abstain_reason=LIGHT_UNSTEADY)
            lamp_gain = MILLI_ONE + min(offset, 0) * MILLI_ONE // self._background_level
            if self._background_level > MAX_BLACK_INTENSITY and offset > 0:
                is_brighter = offset * MILLI_ONE > GAIN_DEADBAND * self._background_level
                return IlluminationEstimate(abstain_reason=STRAY_LIGHT if is_brighter else None)
        flare = offset + self._background_level - self._background_level * lamp_gain // MILLI_ONE
        abstain_reason = STRAY_LIGHT if abs(flare) > MAX_FLARE else None
        if not MIN_LAMP_GAIN <= lamp_gain <= MAX_LAMP_GAIN:
            abstain_reason = _describe_lamp_change(lamp_gain)
        lamp_gain = lamp_gain if abs(lamp_gain - MILLI_ONE) > GAIN_DEADBAND else MILLI_ONE
        return IlluminationEstimate(
            lamp_gain, flare if abs(flare) > FLARE_DEADBAND else 0, abstain_reason
        )

    def _has_shifted(self, offset: int, jitter: int) -> bool:
        """Return whether the background has shifted by more than lamp jitter can explain."""
        recent = list(self._offsets)[-SHIFT_RUN_LENGTH:]
        if len(recent) == SHIFT_RUN_LENGTH and (min(recent) > jitter or max(recent) < -jitter):
            return True
        if jitter <= MAX_JITTER:
            return abs(offset) > 5 * jitter
        return not -6 * self._background_level < 10 * offset < 12 * self._background_level


def _describe_lamp_change(lamp_gain: int) -> Message:
    if lamp_gain < MILLI_ONE:
        return Message(
            "the light is {percent}% dimmer than at calibration; "
            "check the lamp and its supply, then calibrate again",
            id="calibration.light_dimmer",
            percent=(MILLI_ONE - lamp_gain + 5) // 10,
        )
    return Message(
        "the view is {percent}% brighter than at calibration; "
        "screen off the room's light and dust the backdrop, or calibrate again",
        id="calibration.light_brighter",
        percent=(lamp_gain - MILLI_ONE + 5) // 10,
    )
