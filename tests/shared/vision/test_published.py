"""The published features against scikit-image and SciPy, on the same face pixels."""

import math

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from skimage.feature import graycomatrix, graycoprops
from skimage.measure import shannon_entropy

from cork_shared.core.fixed_point import ONE
from cork_shared.core.inputs import FeatureConfig
from cork_shared.types import PIXEL, Circle
from cork_shared.vision import measure_head
from cork_shared.vision.detection.geometry import avoid_rounding_ties, compute_face_radius
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    LOG_BITS,
    SINE_BITS,
    SINES,
    fixed_log2,
    integer_sqrt,
)
from tests.support.scenes import make_circle, to_gray

FRAME_SIZE = 90


@st.composite
def generate_frames(draw):
    rng = np.random.default_rng(draw(st.integers(0, 2**32)))
    noise = ndimage.gaussian_filter(
        rng.normal(size=(FRAME_SIZE, FRAME_SIZE)), draw(st.floats(0, 9))
    )
    gray = draw(st.integers(0, 255)) + draw(st.integers(0, 150)) * noise / noise.std()
    if draw(st.booleans()):
        gray = gray[..., None] * rng.uniform(0.5, 1.5, 3)
    return np.clip(gray, 0, 255).astype(np.uint8)


coordinates = st.integers(0, (FRAME_SIZE - 1) * PIXEL)
circles = st.builds(Circle, coordinates, coordinates, st.integers(3 * PIXEL, 60 * PIXEL))


def get_face_pixels(frame, head):
    """Return the gray levels of `frame` and the mask of the face."""
    x, y = (math.floor(value / PIXEL + 0.5) for value in head[:2])
    radius = (head.radius * 96 + 50 * PIXEL) // (100 * PIXEL)
    rows, columns = np.indices(frame.shape[:2])
    gray = frame if frame.ndim == 2 else to_gray(frame)
    return gray, (columns - x) ** 2 + (rows - y) ** 2 <= radius**2


@given(generate_frames(), circles, st.integers(0, 256))
def test_defect_area_and_largest_defect_match_scipy(frame, head, level):
    gray, face = get_face_pixels(frame, head)
    defects = face & (gray < level)
    values = measure_head(frame, head, FeatureConfig("published", defect_threshold=level)).values
    assert values["defect_area"] == math.floor(100 * ONE * defects.sum() / face.sum() + 0.5)
    pass_count = 0
    while defects.any():
        defects, pass_count = ndimage.binary_erosion(defects, np.ones((5, 5))), pass_count + 1
    assert values["largest_defect"] == pass_count * ONE


@given(generate_frames(), circles)
def test_contrast_and_entropy_match_skimage(frame, head):
    gray, face = get_face_pixels(frame, head)
    # Level 256 stands for everything outside the face, and is then dropped.
    levels = np.where(face, gray.astype(np.uint16), 256)
    matrix = graycomatrix(levels, [1], np.arange(4) * np.pi / 4, levels=257, symmetric=True)
    matrix = matrix[:256, :256].sum(axis=3, keepdims=True)
    probabilities = matrix[matrix > 0] / matrix.sum()
    features = measure_head(frame, head, FeatureConfig("published")).features
    assert features["contrast"] == pytest.approx(graycoprops(matrix, "contrast")[0, 0], abs=1 / ONE)
    assert features["entropy"] == pytest.approx(
        -(probabilities * np.log2(probabilities)).sum(), abs=1e-4
    )


def test_published_features_do_not_overflow_at_size_limit():
    side = 8192
    frame, head = np.zeros((side, side), np.uint8), make_circle(4096, 4096, 6200)
    black = measure_head(frame, head, FeatureConfig("published")).features
    assert (black["defect_area"], black["contrast"], black["entropy"]) == (100, 0, 0)
    assert black["largest_defect"] == side / 4
    frame[::2] = 255
    striped = measure_head(frame, head, FeatureConfig("published")).features
    assert striped["contrast"] == pytest.approx(255**2 * 3 / 4, rel=1e-3)
    assert striped["entropy"] == pytest.approx(shannon_entropy([0, 1] + [2, 3] * 3), abs=1e-3)


@given(st.integers(0, 5000), st.integers(-3, 3))
def test_printed_circle_rounds_to_same_face_by_any_rule(pixel, off):
    tie = pixel * PIXEL + PIXEL // 2 + off
    head = avoid_rounding_ties(Circle(tie, tie, round(tie / 0.96)))
    x, _, radius = (round(value / PIXEL, 2) for value in head)
    assert round(x) == math.floor(x + 0.5) == math.floor(tie / PIXEL + 0.5)
    assert round(0.96 * radius) == compute_face_radius(head)


@given(st.integers(1, 2**40))
def test_integer_log_and_root_match_math(value):
    assert fixed_log2(value) / 2**LOG_BITS == pytest.approx(math.log2(value), abs=4e-6)
    assert integer_sqrt(value) == math.isqrt(value)


def test_sine_tables_match_numpy():
    angles = np.arange(FULL_TURN) * 2 * np.pi / FULL_TURN
    assert (np.rint(np.sin(angles) * 2**SINE_BITS) == SINES).all()
    assert (np.rint(np.cos(angles) * 2**SINE_BITS) == COSINES).all()
