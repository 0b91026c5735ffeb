"""Objects with cork's color and grain, which only the material cues distinguish from cork."""

import numpy as np
import pytest
from scipy import ndimage

from cork_shared.camera_normalization.domain_shift import NOT_CORK
from cork_shared.pipeline import detect_head_rois
from cork_shared.scene import PieceResult
from tests.support.camera_distortions import (
    NEW_PIECES,
    compute_distance_mm,
    make_reference_grader,
    render_piece,
)


def make_grain(roi, rng, size):
    noise = ndimage.gaussian_filter(rng.normal(size=roi.frame.shape[:2]), size)
    return noise / noise.std()


def draw_coin(roi, rng):
    relief = (make_grain(roi, rng, 7) > 0.6) + 2.0 * (compute_distance_mm(roi) > 10.5)
    return 1 + 0.3 * np.gradient(ndimage.gaussian_filter(relief, 1.2), axis=0)


def draw_wood(roi, rng):
    return 1 + 0.06 * make_grain(roi, rng, (14, 0.8)) - 0.3 * (make_grain(roi, rng, (9, 1)) > 1.8)


def draw_button(roi, _):
    holes = [compute_distance_mm(roi, x, y) < 1 for x in (-2, 2) for y in (-2, 2)]
    return 1 - 0.8 * np.any(holes, axis=0)


def draw_washer(roi, _):
    return np.where(compute_distance_mm(roi) < 4, 0.2, 1)


def draw_cardboard(roi, rng):
    return 1 + 0.04 * make_grain(roi, rng, 1.5)


@pytest.mark.parametrize(
    "draw_pattern", [draw_coin, draw_wood, draw_button, draw_washer, draw_cardboard]
)
def test_predict_abstains_on_other_materials(draw_pattern):
    rng, grader, heads = np.random.default_rng(0), make_reference_grader(), []
    for roi in detect_head_rois(render_piece(0, 200)):
        face = compute_distance_mm(roi) < 11.9
        intensity = draw_pattern(roi, rng) + 0.025 * make_grain(roi, rng, 0.7)
        frame = roi.frame.copy()
        frame[face] = (np.median(frame[face], axis=0) * intensity[face, None]).clip(0, 255)
        heads.append(grader.measure(roi._replace(frame=frame)))
    verdict = grader.predict(PieceResult("measured", heads=tuple(heads)))
    assert (verdict.status, verdict.reason) == ("unsure", NOT_CORK)


def test_grade_accepts_cork_of_every_grade():
    grader = make_reference_grader()
    assert all(grader.grade(render_piece(*piece)).piece.reason != NOT_CORK for piece in NEW_PIECES)
