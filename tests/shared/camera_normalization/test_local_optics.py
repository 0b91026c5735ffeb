"""Flare and blur that vary across a tray's photo: their estimate, correction and advice."""

import numpy as np
import pytest
from scipy import ndimage

from cork_shared.camera_normalization.correction import apply_correction, localize_correction
from cork_shared.camera_normalization.local_optics import estimate_local_optics
from cork_shared.camera_normalization.transform import UNIT, CameraCorrection
from cork_shared.trays import advice
from cork_shared.types import HeadRoi, LocalOptics
from cork_shared.vision.detection.detector import detect_heads
from cork_shared.vision.features.filters import FACE_MASK, PATCH_SIZE
from tests.support.trays import render_tray


def distort_light(distortion):
    """Return a tray's photo after `distortion` of its linear light and its x, from 0 to 1."""
    light = (render_tray().frames[0] / 255) ** 2.2
    x = np.linspace(0, 1, light.shape[1])[:, None]
    return np.round(255 * distortion(light, x).clip(0, 1) ** (1 / 2.2)).astype(np.uint8)


def add_flare(light, x):
    return light + 0.015 * x


def blur_left(light, x):
    return x * light + (1 - x) * ndimage.gaussian_filter(light, (1.2, 1.2, 0))


def shake(light, _):
    return ndimage.uniform_filter1d(light, 3, axis=1)


def test_estimate_local_optics_recovers_flare_ramp():
    frame = distort_light(add_flare)
    circles = detect_heads(frame).heads
    optics = estimate_local_optics([HeadRoi(frame, circle) for circle in circles], circles)
    positions = [circle.x / 256 / frame.shape[1] for circle in circles]
    slope = np.polyfit(positions, [local.flare / 65535 for local in optics], 1)[0]
    assert slope == pytest.approx(0.015, rel=0.2)


def test_localize_correction_subtracts_flare_in_linear_light():
    channels = np.full((3, PATCH_SIZE, PATCH_SIZE), 60 * 16, np.int16)
    correction = localize_correction(CameraCorrection(flare_gain=UNIT), LocalOptics(flare=655))
    levels = apply_correction(channels, correction)[:, FACE_MASK > 0] / 16
    assert levels == pytest.approx(255 * ((60 / 255) ** 2.2 - 0.01) ** (1 / 2.2), abs=0.1)


@pytest.mark.parametrize(
    ("distortion", "expected_advice"),
    [
        (lambda light, _: light, None),
        (add_flare, advice.WIPE_LENS),
        (blur_left, advice.SOFT_SIDES[0]),
        (shake, advice.HOLD_STILL),
    ],
)
def test_check_side_names_cause(distortion, expected_advice):
    frame = distort_light(distortion)
    assert advice.check_side(frame, detect_heads(frame)) == expected_advice
