"""Named defects, on drawn shapes of known type, position and size."""

import numpy as np
import pytest
from scipy import ndimage

from cork_shared import vision
from cork_shared.defect_types import DEFECT_COLORS
from cork_shared.types import PIXEL
from cork_shared.vision.features.defects import LENGTH_SCALE, list_blobs
from cork_shared.vision.features.filters import FACE_MASK, PATCH_SIZE
from cork_shared.vision.features.overlay import draw_head
from tests.support.drawn_heads import DARK, HEAD_CIRCLE, ROBUST_CONFIG, draw_plain_head
from tools.drawn import draw_stroke

BLACK, BROWN, GREEN, BLUE = (30, 18, 16), (68, 44, 36), (130, 135, 85), (20, 60, 190)
CHANNELS = [([(-8, y), (-3, y)], 0.6, BROWN) for y in (-4, 0, 4)]
# Each type's strokes as (points in mm, width in mm, color), its center in mm, and its size in mm.
CASES = {
    "worm_hole": ([([(4, -3)], 2.5, BLACK)], (4, -3), 2.5),
    "large_pore": ([([(3, 2)], 3, BROWN)], (3, 2), 3),
    "crack": ([([(4, -6), (4, 6)], 0.5, BLACK)], (4, 0), 12.5),
    "through_hole": ([([(3, -2)], 4, BLUE)], (3, -2), 4),
    "chip": ([([(0, 13)], 7, BLACK)], (0, 10.75), 2.5),
    "green_stain": ([([(4, 3)], 6, GREEN)], (4, 3), 6),
}


def draw_and_measure(strokes, background=BLUE):
    frame = draw_plain_head(background)
    for points, width, color in strokes:
        frame = draw_stroke(frame, HEAD_CIRCLE, points, width, color)
    return frame, vision.measure_head(frame, HEAD_CIRCLE, ROBUST_CONFIG)


@pytest.mark.parametrize("defect_type", CASES)
def test_find_defects_reports_type_position_and_size(defect_type):
    strokes, center_mm, size_mm = CASES[defect_type]
    frame, head = draw_and_measure(CHANNELS + strokes)
    (defect,) = head.format_defects(HEAD_CIRCLE)
    center_px = (np.array(HEAD_CIRCLE[:2]) + np.array(center_mm) * HEAD_CIRCLE.radius / 12) / PIXEL
    assert defect["type"] == defect_type
    assert [defect["x"], defect["y"]] == pytest.approx(center_px, abs=4)
    assert defect["size_mm"] == pytest.approx(size_mm, abs=0.4)
    outline = (draw_head(frame, head, ROBUST_CONFIG, 208) == DEFECT_COLORS[defect_type]).all(axis=2)
    assert np.argwhere(outline).mean(axis=0)[::-1] == pytest.approx(
        104 + np.array(center_mm) * 100 / 12, abs=5
    )


def test_find_defects_ignores_channels_and_small_pores():
    strokes = [*CHANNELS, ([(-6, 7), (7, 7)], 0.6, BLACK), ([(5, 0)], 1.2, BLACK)]
    assert draw_and_measure(strokes, DARK)[1].defects == ()


def test_largest_worm_hole_equals_largest_reported_size():
    _, head = draw_and_measure([([(4, -3)], 2, BLACK), ([(-4, 3)], 3, BLACK), ([(5, 5)], 4, BROWN)])
    sizes_mm = [defect.size_um / 1000 for defect in head.defects if defect.type == "worm_hole"]
    assert len(sizes_mm) == 2
    assert head.features["largest_worm_hole"] == pytest.approx(max(sizes_mm), abs=0.001)


@pytest.mark.parametrize("seed", range(5))
def test_list_blobs_matches_scipy_labels(seed):
    noise = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=FACE_MASK.shape), 2)
    patch = np.where(FACE_MASK > 0, 256 + 900 * noise, 256).astype(np.int16)
    labels, count = ndimage.label(patch < 128, np.ones((3, 3)))
    masks = [mask for label in range(1, count + 1) if (mask := labels == label).sum() >= 5]
    blobs = list_blobs(patch, 128, 5)
    assert [blob[:3] for blob in blobs] == [
        (mask.sum(), (patch[mask] < 64).sum(), patch[mask].sum()) for mask in masks
    ]
    for blob, mask in zip(blobs, masks, strict=True):
        x, y = (round(n / LENGTH_SCALE + (PATCH_SIZE - 1) / 2) for n in (blob.core_x, blob.core_y))
        distances = ndimage.distance_transform_edt(mask)
        assert distances[y, x] == pytest.approx(distances.max(), rel=0.03)
