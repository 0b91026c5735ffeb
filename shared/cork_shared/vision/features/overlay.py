"""Renders a head with its defects outlined. No grade depends on this module."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw

from cork_shared.core.inputs import FeatureConfig
from cork_shared.defect_types import DEFECT_COLORS, RADIUS_UNITS, Defect
from cork_shared.types import Frame, Head
from cork_shared.vision.detection.geometry import compute_face_radius
from cork_shared.vision.features.defects import DEFECT_THRESHOLD, enhance_hairlines
from cork_shared.vision.features.filters import HEAD_DIAMETER, PATCH_SIZE
from cork_shared.vision.features.normalize import normalize_head
from cork_shared.vision.jit.frames import crop_gray, to_pixel_array, validate_frame
from cork_shared.vision.jit.integer_math import round_to_pixel

# Cyan stands out on cork and on pits, also for color-blind viewers.
OUTLINE_COLOR = (0, 229, 255)
# Half the side of the image, in head radii.
_HALF_SIDE_RADII = 1.04
# The outline is one pixel thick for each this many pixels of the image's side.
_SIZE_PER_OUTLINE_PX = 240
# The gap between a named defect and its outline, in the defect's units.
_DEFECT_MARGIN = 45
_HALF_TURN_ANGLES = np.linspace(-np.pi / 2, np.pi / 2, 13)


def draw_head(frame: Frame, head: Head, feature_config: FeatureConfig, size: int) -> Frame:
    """Return a (`size`, `size`, 3) image of `head` with its pores and defects outlined."""
    frame = validate_frame(frame)
    image = np.array(_crop_and_resize(frame, head.x, head.y, head.radius, size).convert("RGB"))
    segment_defects = (
        _segment_published_defects
        if feature_config.feature_set == "published"
        else _segment_robust_defects
    )
    defects = dilated = segment_defects(frame, head, feature_config, size)
    for _ in range(max(round(size / _SIZE_PER_OUTLINE_PX), 1)):
        dilated = _dilate_mask(dilated)
    image[dilated & ~defects] = OUTLINE_COLOR
    return _draw_defects(image, head.defects) if head.defects else image


def _draw_defects(pixels: Frame, defects: Sequence[Defect]) -> Frame:
    """Return the head's picture `pixels` with a capsule in its type's color around each defect."""
    image, size = Image.fromarray(pixels), len(pixels)
    draw, scale = ImageDraw.Draw(image), size / (2 * _HALF_SIDE_RADII * RADIUS_UNITS)
    for defect in defects:
        axis = complex(defect.dx, defect.dy)
        arc = np.exp(1j * (np.angle(axis) + _HALF_TURN_ANGLES)) * (defect.radius + _DEFECT_MARGIN)
        outline = complex(defect.x, defect.y) + np.concatenate([axis + arc, -axis - arc])
        points = np.column_stack([outline.real, outline.imag]) * scale + (size - 1) / 2
        closed = [*points.ravel().tolist(), *points[0].tolist()]
        draw.line(closed, DEFECT_COLORS[defect.type], 1 + max(size // 160, 1), joint="curve")
    return np.array(image)


def _segment_robust_defects(
    frame: Frame, head: Head, feature_config: FeatureConfig, size: int
) -> NDArray[np.bool_]:
    patch = normalize_head(to_pixel_array(frame), head.circle)
    intensity = enhance_hairlines(patch.intensity, patch.smoothed).clip(0, 255).astype(np.uint8)
    center = (PATCH_SIZE - 1) / 2
    return (
        np.asarray(_crop_and_resize(intensity, center, center, HEAD_DIAMETER / 2, size))
        < DEFECT_THRESHOLD
    )


def _segment_published_defects(
    frame: Frame, head: Head, feature_config: FeatureConfig, size: int
) -> NDArray[np.bool_]:
    x, y, radius = (
        round_to_pixel(head.circle.x),
        round_to_pixel(head.circle.y),
        compute_face_radius(head.circle),
    )
    left, right = np.clip([x - radius, x + radius + 1], 0, frame.shape[1]).tolist()
    top, bottom = np.clip([y - radius, y + radius + 1], 0, frame.shape[0]).tolist()
    rows, columns = np.ogrid[top:bottom, left:right]
    mask = (
        crop_gray(to_pixel_array(frame), left, top, right, bottom) < feature_config.defect_threshold
    )
    mask &= (columns - x) ** 2 <= radius**2 - (rows - y) ** 2
    resized = _crop_and_resize(mask * np.uint8(255), head.x - left, head.y - top, head.radius, size)
    return np.asarray(resized) > 127


def _crop_and_resize(pixels: Frame, x: float, y: float, radius: float, size: int) -> Image.Image:
    """Return the square around a circle at `size` pixels, black outside `pixels`."""
    # Pillow copies its whole input, and 2x2 source pixels per output pixel are enough.
    step = max(int(radius) // size, 1)
    pixels, x, y, radius = pixels[::step, ::step], x / step, y / step, radius / step
    half_side = radius * _HALF_SIDE_RADII
    side = int(2 * half_side) + 2
    left, top = int((x + 0.5 - half_side) // 1), int((y + 0.5 - half_side) // 1)
    crop = pixels[max(top, 0) : max(top + side, 0), max(left, 0) : max(left + side, 0)]
    image = Image.fromarray(crop[..., 0] if crop.shape[2:] == (1,) else crop)
    pad_x, pad_y = min(left, 0), min(top, 0)
    x, y = x + 0.5 - left, y + 0.5 - top
    return image.crop((pad_x, pad_y, pad_x + side, pad_y + side)).resize(
        (size, size),
        Image.Resampling.BILINEAR,
        (x - half_side, y - half_side, x + half_side, y + half_side),
    )


def _dilate_mask(mask: NDArray[np.bool_]) -> NDArray[np.bool_]:
    dilated = mask.copy()
    dilated[1:] |= mask[:-1]
    dilated[:-1] |= mask[1:]
    dilated[:, 1:] |= mask[:, :-1]
    dilated[:, :-1] |= mask[:, 1:]
    return dilated
