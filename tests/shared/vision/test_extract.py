"""The `measure` entry point, and the invariances of the robust features."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image

from cork_host.synthetic import Camera, make_piece
from cork_shared import vision
from cork_shared.core.errors import CorkError
from cork_shared.feature_registry import ROBUST
from cork_shared.types import PIXEL, Circle
from cork_shared.vision import measure
from cork_shared.vision.features.filters import FACE_MASK, HEAD_DIAMETER, MARGIN
from cork_shared.vision.features.normalize import LEVEL_SCALE, resample_head
from tests.support.drawn_heads import (
    HEAD_CIRCLE,
    ROBUST_CONFIG,
    detect_and_measure,
    draw_plain_head,
    measure_features,
)
from tests.support.scenes import DARK, Scene, to_gray
from tools.drawn import PIT, draw_stroke, polar_to_point

FRAME = Scene(size=(320, 240)).draw_head(150, 120, 90).draw_disk(130, 110, 9, DARK).render()


def test_measure_accepts_any_memory_layout():
    read_only = np.frombuffer(FRAME.tobytes(), np.uint8).reshape(FRAME.shape)
    sliced = np.dstack([FRAME, FRAME])[..., :3]
    reversed_twice = FRAME[::-1, ::-1, ::-1].copy()[::-1, ::-1, ::-1]
    (expected,) = measure(FRAME)
    for frame in (read_only, sliced, reversed_twice, np.asfortranarray(FRAME)):
        assert measure(frame) == [expected]


def test_measure_accepts_gray_with_channel_axis():
    assert measure(to_gray(FRAME)[..., None]) == measure(to_gray(FRAME)) != []


@pytest.mark.parametrize("shape", [(0, 0), (0, 9, 3), (1, 1), (3, 3, 3), (1, 50_000), (9_000, 17)])
def test_measure_finds_no_head_in_degenerate_frame(shape):
    assert measure(np.zeros(shape, np.uint8)) == []


@pytest.mark.parametrize(
    ("frame", "expected_message"),
    [
        ("photo.png", "not str"),
        (FRAME / 255, "not float64"),
        (FRAME.astype(np.uint16), "not uint16"),
        (np.zeros((9, 9, 4), np.uint8), r"\(9, 9, 4\)"),
        (np.zeros(9, np.uint8), r"\(9,\)"),
        (np.broadcast_to(np.uint8(0), (9000, 9000)), "64 megapixels"),
    ],
)
def test_measure_rejects_invalid_frame(frame, expected_message):
    with pytest.raises(CorkError, match=expected_message):
        measure(frame)


def test_measure_rejects_unknown_feature_set():
    with pytest.raises(CorkError, match="'best'; choose published or robust"):
        measure(np.zeros((9, 9), np.uint8), "best")


def test_measure_is_thread_safe():
    frames = [np.roll(FRAME, shift, axis=1) for shift in range(40)]
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(measure, frames)) == [measure(frame) for frame in frames]


DARKNESS_FEATURES = "darkness", "deep_darkness", "irregular_darkness"
FACE_AREA = np.pi * (0.96 * 12) ** 2


def test_registry_lists_exactly_the_measured_features():
    assert sorted(measure_features(draw_plain_head())) == sorted(
        feature.name for feature in ROBUST.features
    )


@pytest.mark.parametrize("radius", [40.3, 64, 131.7, 480.2])
def test_resample_head_matches_pillow(radius):
    frame = np.random.default_rng(0).integers(0, 256, (1000, 1000, 3), np.uint8)
    circle = Circle(500 * PIXEL + 37, 495 * PIXEL + 201, round(radius * PIXEL))
    x, y, radius = (np.array(circle) / PIXEL + (0.5, 0.5, 0)).tolist()
    box = x - radius, y - radius, x + radius, y + radius
    expected = Image.fromarray(frame).resize(
        (HEAD_DIAMETER, HEAD_DIAMETER), Image.Resampling.BILINEAR, box
    )
    inner = np.s_[MARGIN:-MARGIN, MARGIN:-MARGIN]
    actual = resample_head(frame, *circle).transpose(1, 2, 0)[inner] / LEVEL_SCALE
    assert np.abs(actual - expected)[FACE_MASK[inner] > 0].max() < 2


def test_darkness_is_rms_of_intensity_deficit():
    measured = measure_features(
        draw_stroke(draw_plain_head(color=(200,) * 3), HEAD_CIRCLE, [(2, 1)], 10, (50,) * 3)
    )
    area_fraction = np.pi * 5**2 / FACE_AREA
    assert measured["darkness"] == pytest.approx(100 * 0.75 * area_fraction**0.5, rel=0.02)
    assert measured["deep_darkness"] == pytest.approx(100 * 0.75**2 * area_fraction**0.5, rel=0.03)
    assert measured["irregular_darkness"] == pytest.approx(measured["darkness"], rel=0.03)
    assert measured["standard_defect_area"] == pytest.approx(100 * area_fraction, rel=0.05)


def test_irregular_darkness_discounts_channel_at_any_angle():
    ratios = []
    for angle in np.radians([0, 20, 45, 90, 160]):
        measured = measure_features(
            draw_stroke(
                draw_plain_head(),
                HEAD_CIRCLE,
                [polar_to_point(9, angle), polar_to_point(-9, angle)],
                1,
                PIT,
            )
        )
        ratios.append(measured["irregular_darkness"] / measured["darkness"])
    assert max(ratios) < 0.5
    assert np.ptp(ratios) < 0.02


def test_stain_is_area_of_red_deficit():
    stained = measure_features(
        draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(-3, 2)], 6, (140, 120, 92))
    )
    assert stained["stain"] == pytest.approx(100 * 3**2 / (0.925 * 12) ** 2, rel=0.1)
    assert (
        measure_features(draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(-3, 2)], 6, (85, 60, 46)))[
            "stain"
        ]
        == 0
    )


@pytest.mark.parametrize("kind", ["stopper", "disk"])
@pytest.mark.parametrize("pale", [False, True])
def test_darkness_is_invariant_to_light_scale_rotation_and_background(kind, pale):
    first = detect_and_measure(make_piece(3, 5, kind=kind, pale=pale)[0])
    setups = [
        ((640, 480), Camera(light=0.25)),
        ((1000, 800), Camera(fill=0.8)),
        ((640, 480), Camera(backdrop=(20, 60, 190))),
    ]
    for showing, (size, camera) in enumerate(setups, 1):
        frame = make_piece(3, 5, kind=kind, pale=pale, showing=showing, size=size, camera=camera)[0]
        repeated = detect_and_measure(frame)
        for name in DARKNESS_FEATURES:
            assert repeated[name] == pytest.approx(first[name], rel=0.03)


def test_darkness_is_invariant_to_illumination_gradient():
    frame = make_piece(4, 2)[0]
    (circle,) = vision.find_heads(frame)
    dimmed = (frame * np.linspace(0.4, 1, 640)[:, None]).round().astype(np.uint8)
    even, uneven = measure_features(frame, circle), measure_features(dimmed, circle)
    for name in DARKNESS_FEATURES:
        assert uneven[name] == pytest.approx(even[name], rel=0.01)


def test_measure_head_on_gray_frame_loses_only_color_features():
    frame = make_piece(4, 3)[0]
    (circle,) = vision.find_heads(frame)
    gray = np.array(Image.fromarray(frame).convert("L"))
    color_features, gray_features = measure_features(frame, circle), measure_features(gray, circle)
    assert gray_features | {"has_colour": 1} == measure_features(np.dstack([gray] * 3), circle)
    assert gray_features["stain"] == gray_features["coloured_ink"] == 0
    for name in DARKNESS_FEATURES:
        assert gray_features[name] == pytest.approx(color_features[name], rel=0.01)


@pytest.mark.parametrize("size", [(320, 240), (640, 480), (1456, 1088)])
def test_measure_head_on_crop_is_bit_identical(size):
    frame = make_piece(6, 1, kind="disk", size=size)[0]
    (circle,) = vision.find_heads(frame)
    crop = vision.crop_head(frame, circle)
    x, y = (len(crop) // 2 * PIXEL + (coordinate + 128) % PIXEL - 128 for coordinate in circle[:2])
    cropped = vision.measure_head(crop, Circle(x, y, circle.radius), ROBUST_CONFIG)
    assert cropped.values == vision.measure_head(frame, circle, ROBUST_CONFIG).values


def test_measure_head_does_not_overflow_on_largest_head():
    small = draw_stroke(
        draw_plain_head(color=(255,) * 3), HEAD_CIRCLE, [(-4, 0), (4, 0)], 4, (90,) * 3
    )[..., 0]
    scale = 26
    large = small.repeat(scale, 0).repeat(scale, 1)
    x, y = (coordinate * scale + (scale - 1) * PIXEL // 2 for coordinate in HEAD_CIRCLE[:2])
    expected, measured = (
        measure_features(small),
        measure_features(large, Circle(x, y, HEAD_CIRCLE.radius * scale)),
    )
    for name in (*DARKNESS_FEATURES, *ROBUST.defect_features):
        assert measured[name] == pytest.approx(expected[name], rel=0.03)


def test_measure_head_stays_in_range_on_extreme_frames():
    rng = np.random.default_rng(0)
    stripes = np.arange(320)[:, None] // 8 % 2 * 255
    fills = [0, 255, (255, 0, 0), (0, 255, 0), (0, 0, 255), stripes, rng.integers(0, 256, (320, 3))]
    for fill in fills:
        frame = np.broadcast_to(fill, (300, 320, 3)).astype(np.uint8)
        for circle in (
            HEAD_CIRCLE,
            Circle(0, 0, 90 * PIXEL),
            Circle(9 * PIXEL, 9 * PIXEL, 3 * PIXEL),
        ):
            measured = measure_features(frame, circle)
            assert min(measured.values()) >= 0
            assert all(measured[name] <= 100.1 for name in (*ROBUST.base_features, "concentricity"))
            assert all(measured[name] <= 24.5 for name in ROBUST.defect_features)
