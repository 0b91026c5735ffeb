"""Tests of the depth features on shapes whose true values are known."""

import numpy as np
import pytest
from pytest import approx
from scipy import ndimage

from cork_host.scan3d.resampling import denoise_depth
from cork_shared.core.errors import InputRejectedError
from cork_shared.feature_registry import DEPTH
from tests.support.scan_shapes import (
    FACE_AREA_MM2,
    PITS,
    compute_relief,
    make_bore,
    make_cone,
    make_dimple,
    make_dish,
    make_disk_mask,
    make_groove,
    make_head_points,
    measure_points,
    rotate_points,
    shear_points,
)

WARPS = {
    "flat": lambda x, y: 0,
    "bowl": lambda x, y: 0.8 * (x * x + y * y) / 144,
    "dome": lambda x, y: -0.8 * (x * x + y * y) / 144,
    "saddle": lambda x, y: 0.6 * (x * x - y * y) / 144,
    "wave": lambda x, y: 0.25 * np.sin(x * np.pi / 15 + 0.5),
}


@pytest.fixture(scope="module")
def baseline():
    return measure_points(make_head_points())


def assert_depth_close(features, plain, rel=0.03):
    assert features["max_depth"] == approx(plain["max_depth"], abs=0.05)
    assert features["weighted_depth"] == approx(plain["weighted_depth"], rel=rel)


@pytest.mark.parametrize("warp", WARPS)
@pytest.mark.parametrize(
    ("pit", "depth"),
    [
        (make_bore(3, 2, 1, 0.3), 0.3),
        (make_bore(0, 0, 5, 2.0), 2.0),
        (make_bore(11, 0, 3, 0.6), 0.6),
        (make_cone(-4, 5, 1.5, 1.5), 1.5),
        (make_dimple(5, -3, 1.5, 1.0), 1.0),
        (make_groove(1, 2.5, 3.0), 3.0),
        (make_groove(-3, 0.2, 0.8), 0.8),
        (make_bore(0, 0, 7, 0.3), 0.3),
        (make_cone(3, -2, 7.5, 0.6), 0.6),
        (make_dish(0, 1, 7.5, 0.5), 0.5),
        (make_dimple(0, 0, 2.7, 0.8), 0.8),
    ],
)
def test_max_depth_on_tilted_and_warped_face(pit, depth, warp):
    points = shear_points(make_head_points([pit], warp=WARPS[warp]), 3)
    assert measure_points(points)["max_depth"] == approx(depth, abs=0.05)


@pytest.mark.parametrize("warp", WARPS)
def test_max_depth_of_large_hollow_at_rim(warp):
    features = measure_points(
        shear_points(make_head_points([make_bore(9, 0, 5, 0.6)], warp=WARPS[warp]), 3)
    )
    # No defect-free cork constrains the wave over the hollow.
    assert features["max_depth"] == approx(0.6, abs=0.15 if warp == "wave" else 0.05)


@pytest.mark.parametrize(("width", "power"), [(1, 1), (2.5, 1), (2.5, 2), (3.5, 3)])
def test_max_depth_ignores_beveled_edge(width, power):
    def bevel(x, y):
        return 0.4 * np.clip((np.hypot(x, y) - 12) / width + 1, 0, 1) ** power

    features = measure_points(make_head_points([make_dimple(0, 0, 1.5, 0.6)], warp=bevel))
    assert features["max_depth"] == approx(0.6, abs=0.07)


@pytest.mark.parametrize("warp", WARPS)
def test_depth_features_ignore_warp(warp):
    features = measure_points(shear_points(make_head_points([], warp=WARPS[warp], noise=0.02), 5))
    assert features["max_depth"] < 0.05
    assert features["weighted_depth"] == 0


def test_depth_features_of_two_bores():
    features = measure_points(
        make_head_points([make_bore(4, 3, 2, 1.4), make_bore(-5, -2, 0.5, 2.0)], noise=0)
    )
    wide, narrow = np.pi * np.array([2, 0.5]) ** 2 / FACE_AREA_MM2
    expected = dict.fromkeys((feature.name for feature in DEPTH.features), 0) | {
        "dark_deep_area": 100 * (wide + narrow),
        "max_depth": 2.0,
        "max_depth_broad": 1.4,
        "max_depth_narrow": 2.0,
        "weighted_depth": 4 * wide + 5 * narrow,
        "depth_level_0": 100 * (1 - wide - narrow),
        "depth_level_4": 100 * wide,
        "depth_level_5": 100 * narrow,
        "rms_roughness": np.sqrt(wide * 1.4**2 + narrow * 2.0**2),
        "face_diameter": 24,
    }
    assert features == approx(expected, rel=0.02, abs=0.01)


def test_guarded_depths_ignore_bright_dent_and_wide_floor():
    dent = measure_points(make_head_points([make_bore(4, 3, 2, 1.45)], dark_pits=False))
    assert dent["max_depth"] == approx(1.45, abs=0.05)
    assert dent["max_depth_broad"] == dent["max_depth_narrow"] == dent["dark_deep_area"] == 0
    floor = measure_points(
        make_head_points([make_bore(4, 3, 2, 1.45), make_bore(-5, 0, 0.5, 0.55)])
    )
    assert floor["max_depth_narrow"] == approx(0.55, abs=0.05)


@pytest.mark.parametrize("tilt", [shear_points, rotate_points])
@pytest.mark.parametrize("azimuth", [0, 0.6, 1.57, 4])
@pytest.mark.parametrize("pits", [PITS, (make_bore(2, 2, 0.4, 1), make_groove(-4, 0.5, 2))])
def test_depth_features_tolerate_five_degree_tilt(pits, tilt, azimuth):
    assert_depth_close(
        measure_points(tilt(make_head_points(pits), 5, azimuth)),
        measure_points(make_head_points(pits)),
        rel=0.005,
    )


def test_depth_features_tolerate_oblique_scanner(baseline):
    assert_depth_close(
        measure_points(rotate_points(make_head_points(step=(0.05, 0.05), table=None), 25)),
        baseline,
        rel=0.15,
    )


def test_depth_features_ignore_flat_stain(baseline):
    points = make_head_points()
    points[make_disk_mask(points, -4, 6, 4), 3] *= 0.15
    assert measure_points(points) == baseline


@pytest.mark.parametrize("table", [None, 2.5, 45])
@pytest.mark.parametrize("columns", [3, 4])
@pytest.mark.parametrize("signs", [(1, 1, 1, 1), (-1, 1, -1, 1)])
def test_depth_sign_is_inferred_for_any_axis_direction(baseline, table, columns, signs):
    points = make_head_points(table=table) * signs + (150, -40, 650, 0)
    assert_depth_close(measure_points(points[:, :columns]), baseline, rel=0.01)


def test_depth_sign_ignores_raised_holder(baseline):
    assert_depth_close(measure_points(make_head_points(table=-3)), baseline)


def test_detect_head_ignores_round_plate(baseline):
    points = make_head_points(window=(44, 44), step=(0.1, 0.2))
    assert_depth_close(measure_points(points[make_disk_mask(points, 0, 0, 21)]), baseline, rel=0.05)


@pytest.mark.parametrize("mm_per_unit", [1000, 10, 25.4, 0.001])
def test_detect_head_infers_unit_from_diameter(baseline, mm_per_unit):
    assert_depth_close(
        measure_points(make_head_points() / (mm_per_unit, mm_per_unit, mm_per_unit, 1)),
        baseline,
        rel=0.001,
    )


@pytest.mark.parametrize(("gain", "offset"), [(1 / 9000, 0), (7, 0), (0.4, -2048)])
def test_dark_deep_area_is_invariant_to_intensity_range(baseline, gain, offset):
    points = make_head_points() * (1, 1, 1, gain) + (0, 0, 0, offset)
    assert measure_points(points)["dark_deep_area"] == baseline["dark_deep_area"]


@pytest.mark.parametrize("step", [(0.04, 0.04), (0.05, 0.4), (0.27, 0.1), (0.13, 0.13), (0.5, 0.5)])
def test_depth_features_tolerate_any_spacing(baseline, step):
    features = measure_points(make_head_points(step=step))
    assert_depth_close(features, baseline, rel=0.1)
    assert features["shadow_area"] == 0


def test_depth_features_tolerate_unordered_points(baseline):
    points = np.random.default_rng(2).permutation(make_head_points(step=(0.04, 0.04)))[:100_000]
    features = measure_points(points)
    assert_depth_close(features, baseline, rel=0.05)
    assert features["shadow_area"] == 0


@pytest.mark.parametrize("radius", [8, 17])
def test_relief_radius_matches_rim(radius):
    relief = compute_relief(
        make_head_points(
            [make_groove(1, 2, 3), make_bore(radius, 0, 3, 4)], radius=radius, window=(40, 40)
        )
    )
    assert relief.circle.radius / 256 == approx(10 * radius, abs=1)


def test_detect_head_on_wide_table(baseline):
    assert_depth_close(
        measure_points(make_head_points(window=(260, 200), step=(0.3, 0.3))), baseline, rel=0.1
    )


def test_fill_gaps_keeps_depth_of_shadowed_floor(baseline):
    points = make_head_points()
    features = measure_points(points[~make_disk_mask(points, 4, 3, 1.3)])
    assert_depth_close(features, baseline)
    assert features["dark_deep_area"] == approx(baseline["dark_deep_area"], rel=0.02)
    assert features["shadow_area"] == approx(100 * np.pi * 1.3**2 / FACE_AREA_MM2, rel=0.1)


@pytest.mark.parametrize("step", [0.1, 0.25])
def test_fill_gaps_treats_large_shadow_as_pit(step):
    points = make_head_points([], step=(step, step))
    features = measure_points(points[~make_disk_mask(points, 4, 3, 1.5)])
    assert features["dark_deep_area"] == approx(100 * np.pi * 1.5**2 / FACE_AREA_MM2, rel=0.15)


def test_fill_gaps_ignores_dropouts_and_empty_profiles():
    points = make_head_points([])
    mask = np.random.default_rng(3).random(len(points)) > 0.1
    mask &= np.abs(points[:, 1] - 3) > 0.25
    assert measure_points(points[mask])["weighted_depth"] == 0


def test_depth_features_ignore_outliers_and_placeholders(baseline):
    points = make_head_points() + np.array([20, 20, 650, 0])
    points[::997, 2] += 3
    points[5::991, 2] -= 4
    points[7::101] = 0
    points[9::103, 2] = np.nan
    points[11::107, 2] = -9999
    points[13] = 5000
    assert_depth_close(measure_points(points), baseline)


def test_hole_features_of_through_hole():
    features = measure_points(make_head_points([*PITS, make_bore(-3, 5, 1, 5)], table=5))
    assert features["hole_area"] == approx(100 * np.pi / FACE_AREA_MM2, rel=0.05)
    assert features["largest_hole"] == approx(2, abs=0.05)


def make_square_block():
    points = make_head_points([], radius=0)
    points[np.abs(points[:, :2]).max(axis=1) < 11, 2] = 0
    return points


def make_ball():
    return make_head_points([], warp=lambda x, y: -np.sqrt(np.maximum(144 - x * x - y * y, 0)))


def make_two_heads():
    return np.vstack([make_head_points(), make_head_points() + np.array([32, 0, 0, 0])])


@pytest.mark.parametrize(
    ("points", "cause"),
    [
        (lambda: make_head_points([], radius=0), "no head"),
        (make_square_block, "no head"),
        (make_ball, "no head"),
        (lambda: make_head_points([], radius=4), "no head"),
        (lambda: np.random.default_rng(4).uniform(0, 30, (20_000, 4)), "no head"),
        (lambda: np.ones((500, 4)), "no head"),
        (lambda: make_head_points()[:320], "no head"),
        (lambda: make_head_points()[: 320 * 160], "no head"),
        (lambda: make_head_points()[: 320 * 230], "not scanned"),
        (make_two_heads, "2 heads"),
    ],
)
def test_relief_rejects_anything_but_one_whole_head(points, cause):
    with pytest.raises(InputRejectedError, match=cause):
        measure_points(points())


def test_denoise_depth_matches_median_filter_and_removes_spikes():
    depth = np.random.default_rng(5).integers(0, 4, (30, 40)) / 16
    depth[7, 9], depth[20, 3] = 2, -2
    median = ndimage.median_filter(depth, 3, mode="nearest")
    assert (denoise_depth(depth, noise=1) == median).all()
    assert np.argwhere(denoise_depth(depth, noise=0) != depth).tolist() == [[7, 9], [20, 3]]
