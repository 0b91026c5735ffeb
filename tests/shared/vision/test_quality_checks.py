"""The quality gate on drawn heads: blur, exposure, position and size."""

import numpy as np
import pytest
from scipy import ndimage

from cork_shared.vision import find_heads, rim_sharpness, unfit_reason
from cork_shared.vision.quality.checks import BLURRED, CUT_OFF, TOO_BRIGHT, TOO_DARK
from tests.support.scenes import CORK, PALE_CORK, Scene, make_circle, to_gray

HEAD = (320, 240, 132)


def get_unfit_reason(frame):
    (head,) = find_heads(frame)
    return unfit_reason(frame, head)


def blur_scene(scene, sigma):
    scene.pixels = ndimage.gaussian_filter(scene.pixels, (sigma, sigma, 0))
    return scene


@pytest.mark.parametrize(
    ("color", "gain"), [(CORK, 0.5), (CORK, 1), (CORK, 1.4), (PALE_CORK, 1), (PALE_CORK, 1.12)]
)
def test_unfit_reason_accepts_good_frames(color, gain):
    frame = Scene().draw_head(*HEAD, color).render(gain=gain)
    assert get_unfit_reason(frame) is None
    assert get_unfit_reason(to_gray(frame)) is None


def test_unfit_reason_accepts_blank_cap_and_chamfer():
    assert get_unfit_reason(Scene().draw_disk(*HEAD, (200, 40, 40)).render()) is None
    assert get_unfit_reason(Scene().draw_head(*HEAD, softness=6).render()) is None


@pytest.mark.parametrize("radius", [128, 384])
def test_unfit_reason_scales_blur_limit_with_head_size(radius):
    def make_blurred_frame(sigma_fraction):
        center = 1.2 * radius
        scene = Scene(size=(round(2 * center),) * 2).draw_head(center, center, radius)
        return blur_scene(scene, sigma_fraction * radius).render()

    assert get_unfit_reason(make_blurred_frame(0.005)) is None
    assert get_unfit_reason(make_blurred_frame(0.015)) == BLURRED
    assert get_unfit_reason(make_blurred_frame(0.04)) == BLURRED


@pytest.mark.parametrize("motion_kernel", [np.ones((1, 10)), np.ones((10, 1)), np.eye(7)])
def test_unfit_reason_rejects_motion_blur_in_any_direction(motion_kernel):
    scene = Scene().draw_head(*HEAD)
    scene.pixels = ndimage.convolve(scene.pixels, motion_kernel[..., None] / motion_kernel.sum())
    assert get_unfit_reason(scene.render()) == BLURRED


def test_rim_sharpness_falls_with_slight_blur():
    frames = (blur_scene(Scene().draw_head(*HEAD), sigma).render() for sigma in (0, 0.6, 1))
    sharp, soft, softer = (rim_sharpness(frame, make_circle(*HEAD)) for frame in frames)
    assert sharp > soft + 50 > softer + 100


def test_unfit_reason_rejects_bad_exposure():
    scene = Scene().draw_head(*HEAD)
    assert get_unfit_reason(scene.render(gain=0.2)) == TOO_DARK
    assert get_unfit_reason(scene.render(gain=2.3)) == TOO_BRIGHT
    assert get_unfit_reason(to_gray(scene.render(gain=2.6))) == TOO_BRIGHT


@pytest.mark.parametrize("center", [(115, 240), (525, 240), (320, 60), (320, 365)])
def test_unfit_reason_rejects_cut_off_head(center):
    assert get_unfit_reason(Scene().draw_head(*center, 132).render()) == CUT_OFF


def test_unfit_reason_accepts_head_touching_edge():
    assert get_unfit_reason(Scene(size=(264, 264)).draw_head(131.5, 131.5, 133).render()) is None


def test_unfit_reason_reports_diameter_of_small_head():
    assert "only 60 pixels" in str(get_unfit_reason(Scene().draw_head(320, 240, 30).render()))
