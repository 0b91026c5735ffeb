"""Detection of a head inside a round fixture."""

import numpy as np
import pytest

from cork_host.synthetic import make_piece
from cork_shared.types import PIXEL
from cork_shared.vision import find_heads

FRAMES = [make_piece(grade, seed=grade)[0] for grade in (0, 3, 6)]
ROWS, COLUMNS = np.indices(FRAMES[0].shape[:2])
NOISE = np.random.default_rng(0).normal(0, 2.5, FRAMES[0].shape)
FIXTURES = {
    "wood of the cork's colour": np.array([185, 140, 100]) + NOISE,
    "grained wood": (1 + 0.07 * np.sin(ROWS / 2.1))[..., None] * [190, 150, 110] + NOISE,
    "steel": 140 + NOISE,
    "white": 235 + NOISE,
    "speckled green": np.array([60, 130, 70]) + 6 * NOISE[..., :1],
}


def create_disk_mask(x, y, radius):
    return np.clip(radius + 0.5 - np.hypot(COLUMNS - x, ROWS - y), 0, 1)[..., None]


def blend_color(frame, mask, color):
    return np.clip(frame + mask * (color - frame), 0, 255).astype(np.uint8)


@pytest.mark.parametrize("radius_ratio", [1.1, 1.15, 1.3, 1.6])
@pytest.mark.parametrize("fixture_color", FIXTURES.values(), ids=FIXTURES)
def test_find_heads_detects_head_inside_fixture(fixture_color, radius_ratio):
    for frame in FRAMES:
        x, y, radius = head = np.array(find_heads(frame)[0]) / PIXEL
        ring = create_disk_mask(x + 2, y - 1, radius_ratio * radius) * (
            1 - create_disk_mask(x, y, radius)
        )
        (detected_head,) = find_heads(blend_color(frame, ring, fixture_color))
        np.testing.assert_allclose(np.array(detected_head) / PIXEL, head, atol=1.5)


@pytest.mark.parametrize("tint", [(0.5, 0.9, 0.6), (0.7, 0.35, 0.5), (0.4, 0.4, 0.4)])
def test_find_heads_does_not_mistake_stain_for_head(tint):
    for frame in FRAMES:
        x, y, radius = head = np.array(find_heads(frame)[0]) / PIXEL
        (detected_head,) = find_heads(
            blend_color(frame, create_disk_mask(x, y, 0.6 * radius), frame * np.array(tint))
        )
        np.testing.assert_allclose(np.array(detected_head) / PIXEL, head, atol=0.1)
