"""Detection of one or two heads, on drawn scenes with known circles."""

import numpy as np
import pytest
from scipy import ndimage

from cork_host.synthetic import make_piece
from cork_shared.vision import crop_head, find_heads, measure
from tests.support.scenes import CORK, DARK, PALE_CORK, Scene, to_gray, to_pixels

HEAD = (301.3, 244.8, 131.6)


def assert_detects(frame, *heads, tolerance_px=0.1):
    np.testing.assert_allclose(to_pixels(find_heads(frame)), heads, atol=tolerance_px, rtol=0)


@pytest.mark.parametrize("background", [DARK, (240, 240, 240), (0, 60, 190), (170, 20, 20)])
@pytest.mark.parametrize("color", [CORK, (150, 110, 80), (205, 180, 150)])
def test_find_heads_is_accurate_in_color_and_gray(background, color):
    frame = Scene(background).draw_head(*HEAD, color).render()
    assert_detects(frame, HEAD)
    assert_detects(to_gray(frame), HEAD)


def test_find_heads_uses_chroma_or_texture_on_equal_gray():
    frame = Scene((132, 132, 132)).draw_head(*HEAD).render(noise=0.5)
    assert_detects(frame, HEAD)
    assert_detects(to_gray(frame), HEAD, tolerance_px=0.03 * HEAD[2])


@pytest.mark.parametrize("head", [(500.5, 70.2, 30), (100, 380.6, 55), (320, 239.5, 240)])
def test_find_heads_detects_small_and_border_heads(head):
    assert_detects(Scene().draw_head(*head).render(), head, tolerance_px=0.2)


@pytest.mark.parametrize("radius", [32, 1450])
def test_find_heads_handles_twelve_megapixels(radius):
    patch = Scene(size=(300, 300)).draw_head(149.5, 149.5, 145).render()
    if radius > 145:
        patch = patch.repeat(10, axis=0).repeat(10, axis=1)
    else:
        patch = Scene(size=(300, 300)).draw_head(149.5, 149.5, radius).render()
    frame = np.full((3000, 4000, 3), DARK, np.uint8)
    frame[: len(patch), 700 : 700 + len(patch)] = patch
    center = (len(patch) - 1) / 2
    assert_detects(frame, (700 + center, center, radius), tolerance_px=radius / 200)


def test_find_heads_sorts_from_left_to_right():
    left, right = (133.5, 133.5, 133), (410, 131, 127)
    scene = Scene((0, 255, 0), (540, 268)).draw_head(*right, seed=1).draw_head(*left, PALE_CORK)
    assert_detects(scene.render(noise=0), left, right)


def test_find_heads_detects_second_head_by_texture():
    left, right = (150, 150, 130), (440, 150, 127)
    scene = Scene((132, 132, 132), (600, 300)).draw_head(*left).draw_head(*right, PALE_CORK, seed=1)
    assert_detects(to_gray(scene.render(noise=0)), left, right, tolerance_px=0.5)


def test_find_heads_ignores_chip_clamp_and_glare():
    scene = Scene().draw_disk(560, 420, 25, (255, 255, 255), softness=20)
    scene.pixels[360:, 220:380] = (150, 150, 160)
    scene.draw_head(*HEAD).draw_disk(440, 230, 35, DARK).draw_disk(200, 150, 20, DARK)
    assert_detects(scene.render(), HEAD)


@pytest.mark.parametrize("softness", [1, 12])
def test_find_heads_excludes_shadow(softness):
    scene = Scene((230, 230, 230)).draw_disk(316, 256, 132, (160, 160, 160), softness=softness)
    assert_detects(scene.draw_head(*HEAD).render(), HEAD, tolerance_px=0.3)


def test_find_heads_excludes_plate_and_fixture():
    head = (300, 250, 100)
    assert_detects(
        Scene().draw_disk(320, 240, 210, (230, 230, 230)).draw_head(*head).render(), head
    )
    assert_detects(
        Scene((50, 50, 50)).draw_disk(300, 250, 125, DARK).draw_head(*head).render(), head
    )


def test_find_heads_ignores_large_round_hole():
    assert_detects(Scene().draw_head(*HEAD).draw_disk(310, 240, 55, DARK).render(), HEAD)


def test_find_heads_detects_truncated_head():
    assert_detects(Scene().draw_head(45, 240, 130).render(), (45, 240, 130), tolerance_px=0.5)


@pytest.mark.parametrize("smoothing", [0, 1, 3, 10])
def test_find_heads_rejects_noise(smoothing):
    for seed in range(5):
        noise = np.random.default_rng(seed).normal(size=(480, 640))
        noise = ndimage.gaussian_filter(noise, smoothing)
        assert find_heads(np.clip(128 + 40 * noise / noise.std(), 0, 255).astype(np.uint8)) == []


def test_find_heads_rejects_blank_spotlight_and_square():
    square = Scene()
    square.pixels[140:340, 200:400] = CORK
    pool = Scene().draw_disk(320, 240, 200, (120, 120, 120), softness=400)
    for scene in (Scene(), Scene((255, 255, 255)), pool, square):
        assert find_heads(scene.render()) == []


@pytest.mark.parametrize("features", ["published", "robust"])
@pytest.mark.parametrize("size", [(320, 240), (1024, 768)])
def test_crop_head_preserves_features(features, size):
    for grade in (0, 3, 6):
        for frame in make_piece(grade, seed=grade, size=size):
            (head,) = measure(frame, features)
            crop = crop_head(frame, head.circle)
            assert [cropped_head.values for cropped_head in measure(crop, features)] == [
                head.values
            ]
            assert max(crop.shape) < 2.5 * head.radius
