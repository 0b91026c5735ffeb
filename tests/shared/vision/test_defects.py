"""Defect and porosity features, on drawn shapes of known size and against SciPy."""

import numpy as np
import pytest

from cork_host.synthetic import make_piece
from cork_shared import vision
from cork_shared.core.inputs import FeatureConfig
from cork_shared.feature_registry import ROBUST
from cork_shared.vision.features.defects import COUNT_SCALE, measure_blobs
from cork_shared.vision.features.filters import FACE_MASK
from tests.support.drawn_heads import (
    DARK,
    HEAD_CIRCLE,
    ROBUST_CONFIG,
    draw_plain_head,
    measure_features,
)
from tools.drawn import PIT, draw_stroke, polar_to_point

ANGLES = np.radians([0, 11, 22, 45, 73, 90, 131])
BACKGROUNDS = [DARK, (240, 240, 240), (0, 255, 0), (20, 60, 190)]


def test_defect_sizes_are_zero_on_plain_head():
    measured = measure_features(draw_plain_head())
    assert [measured[name] for name in ROBUST.defect_features] == [0] * len(ROBUST.defect_features)
    assert measured["darkness"] < 0.5


@pytest.mark.parametrize("diameter", [1, 2, 3, 5, 8])
def test_largest_pore_matches_drawn_diameter(diameter):
    for angle in ANGLES:
        measured = measure_features(
            draw_stroke(draw_plain_head(), HEAD_CIRCLE, [polar_to_point(5, angle)], diameter, PIT)
        )
        assert measured["largest_pore"] == pytest.approx(diameter, abs=0.25)
        assert measured["largest_hole"] == measured["largest_chip"] == 0


@pytest.mark.parametrize(("length", "width"), [(5, 0.5), (12, 1), (22, 0.35), (22, 0.2)])
def test_longest_crack_matches_drawn_length_at_any_angle(length, width):
    for angle in ANGLES:
        ends = [polar_to_point(side * (length - width) / 2, angle) for side in (1, -1)]
        measured = measure_features(draw_stroke(draw_plain_head(), HEAD_CIRCLE, ends, width, PIT))
        assert measured["longest_crack"] == pytest.approx(length, abs=0.5)
        assert measured["largest_pore"] == pytest.approx(width, abs=0.3)


def test_longest_crack_is_end_to_end_distance_of_one_crack():
    frame = draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(-6, 0), (0, -4), (6, 0)], 0.5, PIT)
    frame = draw_stroke(frame, HEAD_CIRCLE, [(7, 0), (10, 0)], 0.5, PIT)
    assert measure_features(frame)["longest_crack"] == pytest.approx(12.5, abs=0.3)


@pytest.mark.parametrize("background", BACKGROUNDS)
def test_largest_hole_is_invariant_to_background(background):
    measured = measure_features(
        draw_stroke(draw_plain_head(background), HEAD_CIRCLE, [(3, -2)], 4, background)
    )
    assert measured["largest_hole"] == pytest.approx(4, abs=0.25)
    assert measured["largest_pore"] == pytest.approx(4, abs=0.3)
    assert measured["hole_area"] == pytest.approx(100 * (2 / 11.4) ** 2, rel=0.1)
    assert measured["darkness"] == pytest.approx(13.2, abs=1.2)
    assert measured["coloured_ink"] == measured["stain"] == 0


@pytest.mark.parametrize("background", BACKGROUNDS)
@pytest.mark.parametrize("depth", [1.5, 3])
def test_largest_chip_matches_drawn_depth(background, depth):
    for angle in ANGLES[::2]:
        frame = draw_stroke(
            draw_plain_head(background),
            HEAD_CIRCLE,
            [polar_to_point(15 - depth, angle)],
            6,
            background,
        )
        assert measure_features(frame)["largest_chip"] == pytest.approx(depth, abs=0.35)


def test_largest_chip_ignores_channel_at_rim():
    assert (
        measure_features(draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(0, 0), (12, 0)], 0.8, PIT))[
            "largest_chip"
        ]
        == 0
    )


def test_only_lengths_scale_with_nominal_diameter():
    frame = draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(0, 0), (5, 5)], 2, PIT)
    stopper, disk = (
        measure_features(frame),
        measure_features(frame, feature_config=FeatureConfig("robust", 30_000)),
    )
    for name, value in stopper.items():
        assert disk[name] == pytest.approx(
            value * (1.25 if ROBUST.get_feature(name).unit == "mm" else 1), 1e-4
        )


CHANNEL_ANGLES = np.radians([0, 1, 22, 45, 90, 131])


def measure_drawn_pores(centers, diameter):
    frame = draw_plain_head()
    for center in centers:
        frame = draw_stroke(frame, HEAD_CIRCLE, [center], diameter, PIT)
    return measure_features(frame)


def test_pore_count_and_porosity_match_drawn_pores():
    measured = measure_drawn_pores([polar_to_point(4, angle) for angle in range(6)], 2)
    assert measured["pore_count"] == 6
    assert measured["porosity"] == pytest.approx(100 * 6 / (0.96 * 12) ** 2, rel=0.05)
    assert measured["largest_patch"] == pytest.approx(2, abs=0.1)
    assert measure_drawn_pores([(0, 0), (3, 3)], 0.25)["pore_count"] == 0


def test_porosity_separates_center_from_rim():
    central, rim = (
        measure_drawn_pores([(1, 1)], 2),
        measure_drawn_pores([polar_to_point(10.5, 1)], 1.5),
    )
    assert central["rim_porosity"] == rim["centre_porosity"] == 0
    assert central["centre_porosity"] == pytest.approx(100 / (0.55 * 12) ** 2, rel=0.05)
    assert rim["rim_porosity"] == pytest.approx(100 * (0.75 / 12) ** 2 / (0.96**2 - 0.77**2), 0.08)


@pytest.mark.parametrize("width", [1, 2.1, 4])
def test_pore_width_and_longest_channel_match_drawn_channel(width):
    for angle in CHANNEL_ANGLES:
        measured = measure_features(
            draw_stroke(
                draw_plain_head(),
                HEAD_CIRCLE,
                [polar_to_point(6, angle), polar_to_point(-6, angle)],
                width,
                PIT,
            )
        )
        assert measured["pore_width"] == pytest.approx(width, abs=0.3)
        assert measured["longest_channel"] == pytest.approx(12 + width, abs=0.3)


def test_ragged_holes_ignores_straight_channels():
    hole_raggedness = measure_drawn_pores([(-4, 0), (4, 2)], 2.5)["ragged_holes"]
    for angle in CHANNEL_ANGLES:
        channel = draw_stroke(
            draw_plain_head(),
            HEAD_CIRCLE,
            [polar_to_point(12, angle), polar_to_point(-12, angle)],
            1,
            PIT,
        )
        assert measure_features(channel)["ragged_holes"] < hole_raggedness / 10


@pytest.mark.parametrize("width", [0.15, 0.18])
def test_fine_crack_matches_drawn_length_at_any_angle(width):
    for angle in CHANNEL_ANGLES:
        crack = draw_stroke(
            draw_plain_head(),
            HEAD_CIRCLE,
            [polar_to_point(10, angle), polar_to_point(-10, angle)],
            width,
            PIT,
        )
        assert measure_features(crack)["fine_crack"] == pytest.approx(20, abs=1.2)


def test_fine_crack_continues_through_pore():
    crack = draw_stroke(
        draw_plain_head(), HEAD_CIRCLE, [polar_to_point(10, 1), polar_to_point(-10, 1)], 0.18, PIT
    )
    assert measure_features(draw_stroke(crack, HEAD_CIRCLE, [(0, 0)], 2, PIT))["fine_crack"] > 18


def test_fine_crack_ignores_channel():
    channel = draw_stroke(
        draw_plain_head(), HEAD_CIRCLE, [polar_to_point(10, 1), polar_to_point(-10, 1)], 0.6, PIT
    )
    assert measure_features(channel)["fine_crack"] < 2


def test_relative_stain_is_invariant_to_saturation():
    frame = draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(-3, 2)], 8, (162, 121, 93))
    gray = frame @ np.array([0.299, 0.587, 0.114])[:, None]
    plain, saturated = (
        measure_features(frame),
        measure_features(np.uint8((gray + 1.3 * (frame - gray)).round())),
    )
    assert saturated["relative_stain"] == pytest.approx(plain["relative_stain"], rel=0.15)
    assert saturated["stain"] > 1.3 * plain["stain"] > 0


def test_measure_head_requested_features_match_full_measurement():
    frame = make_piece(4, 3)[0]
    (circle,) = vision.find_heads(frame)
    all_values = vision.measure_head(frame, circle, ROBUST_CONFIG).values
    for feature in ROBUST.features:
        values = vision.measure_head(
            frame, circle, ROBUST_CONFIG, requested_features={feature.name}
        ).values
        assert feature.name in values
        assert values.items() < all_values.items()


@pytest.mark.laptop
@pytest.mark.parametrize("dark_fraction", [0.05, 0.3, 0.6])
def test_measure_blobs_matches_scipy_label(dark_fraction):
    from scipy import ndimage

    dark = (np.random.default_rng(0).random(FACE_MASK.shape) < dark_fraction) & (FACE_MASK > 0)
    areas = np.bincount(ndimage.label(dark, np.ones((3, 3)))[0].ravel())[1:]
    blobs = measure_blobs(np.where(dark, 0, 9).astype(np.int16), 5)
    assert (blobs.area, blobs.soft_count) == (areas.max(), (areas - 2).clip(0, COUNT_SCALE).sum())
