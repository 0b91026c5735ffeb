"""Hole detection on drawn heads, against dark and colored backgrounds."""

import numpy as np
import pytest

from cork_shared.vision import measure
from cork_shared.vision.features.holes import find_holes
from tests.support.scenes import DARK, Scene, make_circle, to_gray

HEAD = (320, 240, 132)
BACKGROUNDS = [DARK, (240, 240, 240), (0, 60, 190)]


def measure_hole_area(frame):
    (head,) = measure(frame)
    return head.features["hole_area"]


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("radius", [7, 16, 50])
def test_hole_area_matches_drawn_hole(background, radius):
    frame = Scene(background).draw_head(*HEAD).draw_disk(290, 260, radius, background).render()
    expected_percent = 100 * ((radius - 0.4) / (0.96 * HEAD[2])) ** 2
    assert measure_hole_area(frame) == pytest.approx(expected_percent, rel=0.1)
    assert measure_hole_area(to_gray(frame)) >= 0.9 * expected_percent


@pytest.mark.parametrize("background", BACKGROUNDS[1:])
@pytest.mark.parametrize("x", range(290, 294))
def test_hole_area_detects_small_hole_on_non_cork_color(background, x):
    assert (
        measure_hole_area(
            Scene(background).draw_head(*HEAD).draw_disk(x, x, 5, background).render()
        )
        > 0
    )


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("pit_color", [(48, 28, 27), (34, 20, 14), (5, 5, 5)])
def test_hole_area_ignores_pore(background, pit_color):
    assert (
        measure_hole_area(
            Scene(background).draw_head(*HEAD).draw_disk(290, 260, 16, pit_color).render()
        )
        == 0
    )


def test_find_holes_ignores_cork_of_background_level():
    frame = to_gray(Scene((132, 132, 132)).draw_head(*HEAD).render(noise=6))
    assert find_holes(frame, make_circle(*HEAD)).areas == []


def test_find_holes_separates_and_locates_holes_on_large_head():
    scene = Scene(size=(900, 900)).draw_head(450, 450, 400)
    frame = scene.draw_disk(300, 450, 30, DARK).draw_disk(500, 600, 60, DARK).render()
    mask, pitch, areas, centers = find_holes(frame, make_circle(450, 450, 400))
    assert np.array(centers) == pytest.approx(np.array([(50, 150), (-150, 0)]), abs=3)
    assert areas == pytest.approx([np.pi * 60**2, np.pi * 30**2], rel=0.07)
    center = len(mask) // 2
    assert mask[center, center - 150 // pitch]
    assert not mask[center, center]
