"""The integer correction and its numerics, against floating-point references."""

import numpy as np
import pytest
from scipy import ndimage

from cork_shared.camera_normalization.correction import apply_correction
from cork_shared.camera_normalization.numerics import interpolate_linear, solve_least_squares
from cork_shared.camera_normalization.transform import CURVE_LEVELS, UNIT, CameraCorrection
from cork_shared.vision.features.filters import FACE_MASK, PATCH_SIZE

GRAY_WEIGHTS = np.array([77, 150, 29]) / 256


def test_solve_least_squares_matches_lapack():
    rng = np.random.default_rng(0)
    rows, targets = rng.integers(-1000, 1000, (200, 30)), rng.integers(-(10**6), 10**6, 200)
    expected = np.linalg.lstsq(rows, targets)[0]
    assert solve_least_squares(rows, targets, 1000) == pytest.approx(1000 * expected, abs=0.51)


def test_interpolate_linear_matches_numpy():
    knots, heights, values = np.array([0, 10, 50]), np.array([-5, 100, 130]), np.arange(51)
    assert interpolate_linear(values, knots, heights) == pytest.approx(
        np.interp(values, knots, heights), abs=1
    )


def test_apply_correction_matches_float_reference():
    noise = np.random.default_rng(0).integers(600, 3200, (3, PATCH_SIZE, PATCH_SIZE))
    curves = tuple(
        tuple(round(4080 * (x / 4080) ** power) for x in CURVE_LEVELS) for power in (0.9, 1, 1.2)
    )
    correction = CameraCorrection(300, -150, curves, 400, 60)

    def smooth_image(image):
        return ndimage.correlate(image, np.outer([1, 2, 1], [1, 2, 1])[None] / 16)

    levels = noise.astype(float)
    gray = np.tensordot(GRAY_WEIGHTS, levels, 1)
    levels += (300 * (smooth_image(smooth_image(levels)) - levels) - 150 * (levels - gray)) / UNIT
    levels = np.array([np.interp(a, CURVE_LEVELS, b) for a, b in zip(levels, curves, strict=True)])
    light = np.tensordot(GRAY_WEIGHTS, levels, 1)[None] ** 2
    levels += np.sqrt((light + 400 / UNIT * (light - smooth_image(light))).clip(0)) - np.sqrt(light)
    y, x = (np.indices((PATCH_SIZE, PATCH_SIZE)) - (PATCH_SIZE - 1) / 2) / 64
    levels *= 1 + 60 / UNIT * (x * x + y * y)

    errors = (apply_correction(noise.astype(np.int16), correction) - levels)[
        :, (FACE_MASK.max() == FACE_MASK) & (levels.min(axis=0) > 300)
    ]
    # In 1/16 of a level.
    assert np.abs(errors).max() < 8
    assert abs(errors.mean()) < 0.6
