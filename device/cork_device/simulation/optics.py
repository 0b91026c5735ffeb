"""A model of the lamp, lens and sensor. A scene is an ideal camera's image, at gamma 2.2."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from math import ceil, hypot

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageFilter

from cork_shared.types import Frame

FloatArray = NDArray[np.float32]
# x, y and radius in pixels, and the fraction of the light that the mark absorbs.
LensMark = tuple[float, float, float, float]

PAPER_GRAY, TABLE_GRAY, BACKGROUND_GRAY = 230, 124, 22
# What Camera Module 3 sees from 45 cm, and the time from its first row to its last at full size.
STAND_VIEW_MM, READOUT_US = (584, 336), 68_000
A4_MM = 297, 210
# The exposure, at unit gain, that reproduces a scene's gray levels.
NOMINAL_EXPOSURE_US = 12_000
COLOR_CAST = np.array([1 / 1.7, 1, 1 / 1.45], np.float32)
COLOR_MATRIX = np.array([[1.7, -0.6, -0.1], [-0.3, 1.6, -0.3], [0, -0.6, 1.6]], np.float32)
BLUR_PX_PER_DIOPTER = 2.5
SCENE_TO_LINEAR = ((np.arange(256) / 255) ** 2.2).astype(np.float32)
# Frames are rendered in bands, which bounds the memory that a tray needs.
_BAND_ROWS = 240
# A frame with more blur is always rejected, so a fast approximation is sufficient.
_MAX_EXACT_BLUR_PX = 2


@dataclass(frozen=True)
class Optics:
    lamp: float = 1.0
    room: float = 0.0
    # The fraction of white that a dusty window adds to every pixel.
    flare: float = 0.0
    # The in-focus lens position in diopters, and the residual blur sigma at that position.
    focus: float = 7.3
    blur_px: float = 0.0
    # The fraction of the light that the corners lose.
    vignetting: float = 0.3
    mark: LensMark | None = None
    # The room's lamps flicker at this frequency, by this fraction of their mean.
    flicker_hz: float = 100
    flicker: float = 0.0

    def render_frame(
        self,
        scene: Frame,
        is_lit: bool,
        exposure_us: int,
        gain: float,
        color_gains: tuple[float, float],
        lens: float | None,
        gamma_curve: Sequence[int],
    ) -> Frame:
        """Return the frame that the camera produces of `scene`.

        `lens` is in diopters, or None without a motor.
        """
        blur = hypot(self.blur_px, 0 if lens is None else BLUR_PX_PER_DIOPTER * (lens - self.focus))
        if blur > _MAX_EXACT_BLUR_PX:
            scene = np.asarray(Image.fromarray(scene).filter(ImageFilter.GaussianBlur(blur)))
            blur = 0
        red, blue = color_gains
        mixing = COLOR_MATRIX * (COLOR_CAST * [red, 1, blue]) @ np.linalg.inv(COLOR_MATRIX)
        mixing *= exposure_us * gain / NOMINAL_EXPOSURE_US * 65_535
        row_light = self.lamp * is_lit + self.room * self._compute_flicker(len(scene), exposure_us)
        frame = np.empty_like(scene)
        for top in range(0, len(scene), _BAND_ROWS):
            band = slice(top, top + _BAND_ROWS)
            light = _blur_linear(scene, band, blur) + np.float32(self.flare)
            light = (light.reshape(-1, 3) @ mixing.T.astype(np.float32)).reshape(light.shape)
            shading = _compute_shading(len(scene), scene.shape[1], top, self.vignetting, self.mark)
            light *= shading * row_light[band, None, None]
            frame[band] = _make_gamma_table(tuple(gamma_curve))[
                light.clip(0, 65_535).astype(np.uint16)
            ]
        return frame

    def _compute_flicker(self, row_count: int, exposure_us: int) -> FloatArray:
        """Return each row's mean of the room's light, under a rolling shutter."""
        middles_s = (np.linspace(0, READOUT_US, row_count) - exposure_us / 2) / 1e6
        amplitude = self.flicker * np.sinc(self.flicker_hz * exposure_us / 1e6)
        return np.asarray(
            1 + amplitude * np.sin(2 * np.pi * self.flicker_hz * middles_s), np.float32
        )


# A stand is lit by mains lamps that the rig cannot switch. A Pi 4 leaves its corners at 79%.
STAND_OPTICS = Optics(lamp=0.0, room=0.9, vignetting=0.21, flicker=0.5)


def compute_lens_shading(vignetting: float) -> tuple[tuple[int, ...], ...]:
    """Return the gains, in thousandths, that a tuning file would give for a centered lens."""
    y, x = ((np.arange(count) + 0.5) / count - 0.5 for count in (12, 16))
    width_mm, height_mm = STAND_VIEW_MM
    squared_distance = (np.hypot(x * width_mm, y[:, None] * height_mm) / hypot(*STAND_VIEW_MM)) ** 2
    return tuple(
        map(tuple, np.rint(1000 / (1 - 4 * vignetting * squared_distance)).astype(int).tolist())
    )


def make_stand_scene(tray: Frame) -> Frame:
    """Return the photo of a `tray` on a table, widened to the view of the stand's camera."""
    width_mm, height_mm = STAND_VIEW_MM
    margin = max(len(tray) * width_mm // height_mm - tray.shape[1], 0) // 2
    return np.pad(tray, ((0, 0), (margin, margin), (0, 0)), constant_values=TABLE_GRAY)


def overlay_paper(scene: Frame, offset_mm: tuple[int, int] = (20, -15)) -> Frame:
    """Return the stand's `scene` with an A4 sheet on it, `offset_mm` from the center."""
    px_per_mm = scene.shape[1] / STAND_VIEW_MM[0]
    columns, rows = (
        slice(
            *(
                max(round(length / 2 + (offset + edge) * px_per_mm), 0)
                for edge in (-size / 2, size / 2)
            )
        )
        for length, offset, size in zip(scene.shape[1::-1], offset_mm, A4_MM, strict=True)
    )
    scene = scene.copy()
    scene[rows, columns] = make_blank_scene(PAPER_GRAY, scene[rows, columns].shape[1::-1])
    return scene


def make_blank_scene(gray_level: int, size: Sequence[int] = (640, 480)) -> Frame:
    """Return a scene of paper or background at `gray_level`, with grain.

    `size` is (width, height).
    """
    grain = np.random.default_rng(gray_level).integers(-2, 3, (size[1], size[0], 1), np.int16)
    grain += gray_level
    return np.asarray(grain, np.uint8).repeat(3, axis=2)


def normalize_brightness(photo: Frame) -> Frame:
    """Return `photo` scaled to the bench's background level, if it is within 25% of that."""
    margin = photo.shape[1] // 8
    gain = np.mean([photo[:, :margin], photo[:, -margin:]]) / BACKGROUND_GRAY
    if not 0.75 < gain < 1.25:
        return photo
    return np.asarray((np.arange(256) / gain + 0.5).clip(0, 255).astype(np.uint8)[photo])


def _blur_linear(scene: Frame, band: slice, sigma: float) -> FloatArray:
    if sigma < 0.25:
        return SCENE_TO_LINEAR[scene[band]]
    radius = ceil(3 * sigma)
    weights = np.exp(-0.5 * (np.arange(-radius, radius + 1) / sigma) ** 2)
    rows = np.arange(band.start - radius, min(band.stop, len(scene)) + radius)
    columns = np.arange(-radius, scene.shape[1] + radius)
    light = SCENE_TO_LINEAR[scene.take(rows, 0, mode="clip").take(columns, 1, mode="clip")]
    for _ in "y", "x":
        total = np.zeros_like(light[2 * radius :])
        for shift, weight in enumerate((weights / weights.sum()).astype(np.float32)):
            total += weight * light[shift : shift + len(total)]
        light = total.swapaxes(0, 1)
    return light


@lru_cache(2)
def _compute_shading(
    height: int, width: int, top: int, vignetting: float, mark: LensMark | None
) -> FloatArray:
    y = np.arange(top, min(top + _BAND_ROWS, height), dtype=np.float32)[:, None]
    x = np.arange(width, dtype=np.float32)
    # The peak is off center, because a ring light is never mounted exactly.
    squared_distance = ((x - 0.55 * width) ** 2 + (y - 0.48 * height) ** 2) / (
        (width**2 + height**2) / 4
    )
    shading = 1 - vignetting * squared_distance
    if mark:
        mark_x, mark_y, radius, absorption = mark
        shading *= 1 - absorption * np.clip((radius - np.hypot(x - mark_x, y - mark_y)) / 2, 0, 1)
    return np.asarray(shading[..., None], np.float32)


@cache
def _make_gamma_table(curve: tuple[int, ...]) -> Frame:
    levels = np.interp(np.arange(65_536), curve[::2], curve[1::2])
    return np.asarray(np.round(levels / 257), np.uint8)
