"""Tests of textures and thresholds against naive implementations of their definitions."""

from collections import Counter

import numpy as np
import pytest
from pytest import approx
from scipy.spatial import ConvexHull

from cork_host.studies.features import (
    FORMS,
    GLOBAL_METHODS,
    LOCAL_METHODS,
    MEASURES,
    compute_global_thresholds,
    compute_texture_measures,
)

LEVELS = np.arange(256)


def make_disk_mask(side):
    y, x = np.indices((side, side)) - side // 2
    return np.hypot(x, y) <= side // 2


def compute_reference_measures(gray, face, offsets):
    pairs = Counter(
        (int(gray[y, x]), int(gray[y + dy, x + dx]))
        for y, x in np.argwhere(face)
        for dy, dx in offsets
        if 0 <= y + dy < len(face) and 0 <= x + dx < len(face) and face[y + dy, x + dx]
    )

    def mean(term):
        return sum(n * term(i, j, n / pairs.total()) for (i, j), n in pairs.items()) / pairs.total()

    mi, mj = mean(lambda i, j, p: i), mean(lambda i, j, p: j)
    spread = (mean(lambda i, j, p: (i - mi) ** 2) * mean(lambda i, j, p: (j - mj) ** 2)) ** 0.5
    return {
        "energy": mean(lambda i, j, p: p),
        "contrast": mean(lambda i, j, p: (i - j) ** 2),
        "homogeneity": mean(lambda i, j, p: 1 / (1 + abs(i - j))),
        "entropy": mean(lambda i, j, p: -np.log2(p)),
        "inverse difference moment": mean(lambda i, j, p: 1 / (1 + (i - j) ** 2)),
        "correlation": mean(lambda i, j, p: (i - mi) * (j - mj)) / spread,
        "cluster shade": mean(lambda i, j, p: (i + j - mi - mj) ** 3),
        "cluster prominence": mean(lambda i, j, p: (i + j - mi - mj) ** 4),
        "maximum probability": max(pairs.values()) / pairs.total(),
    }


@pytest.mark.parametrize(("low", "high"), [(0, 256), (90, 100)])
def test_texture_measures_match_definitions(low, high):
    gray, face = (
        np.random.default_rng(1).integers(low, high, (25, 25), np.uint8),
        make_disk_mask(25),
    )
    all_offsets = [(dy, dx) for dy in (-1, 0, 1) for dx in (-1, 0, 1) if dy or dx]
    actual = compute_texture_measures(gray, face)
    for form, offsets in zip(FORMS, ([(0, 1)], all_offsets), strict=True):
        expected = compute_reference_measures(gray, face, offsets)
        assert {name: actual[name, form] for name in MEASURES} == approx(expected)


def test_uniform_face_has_finite_textures_and_no_defects():
    gray, face = np.full((41, 41), 150, np.uint8), make_disk_mask(41)
    assert np.isfinite(list(compute_texture_measures(gray, face).values())).all()
    assert max(compute_global_thresholds(np.bincount(gray[face], minlength=256)).values()) < 150
    assert not any(method(gray, face).any() for method in LOCAL_METHODS.values())


@pytest.fixture(scope="module", params=[1, 2, 3])
def pixels(request):
    rng = np.random.default_rng(request.param)
    pits, cork = rng.normal(50, 10, 6000), rng.normal(150, 14, 40_000)
    return np.rint(np.concatenate([pits, cork, rng.uniform(50, 150, 1500)])).astype(int)


def compute_thresholds(pixels):
    return compute_global_thresholds(np.bincount(pixels, minlength=256))


def compute_entropy(probabilities):
    probabilities = probabilities[probabilities > 0]
    return -(probabilities * np.log(probabilities)).sum()


def test_global_thresholds_optimize_their_criteria(pixels):
    p = np.bincount(pixels, minlength=256) / len(pixels)

    def otsu(t):
        dark, light = pixels[pixels <= t], pixels[pixels > t]
        return -len(dark) * dark.var() - len(light) * light.var()

    def kapur(t):
        return sum(compute_entropy(part / part.sum()) for part in (p[: t + 1], p[t + 1 :]))

    def pun(t):
        parts = p[: t + 1], p[t + 1 :]
        return sum(
            compute_entropy(part) * np.log(part.sum()) / np.log(part.max()) for part in parts
        )

    def johannsen(t):
        sides = [(p[t], rest.sum()) for rest in (p[:t], p[t + 1 :])]
        return -sum(compute_entropy(np.array(side) / sum(side)) for side in sides)

    actual, occupied_levels = compute_thresholds(pixels), np.flatnonzero(p)
    assert actual["Otsu"] == max(occupied_levels[:-1], key=otsu)
    assert actual["Kapur-Sahoo-Wong"] == max(occupied_levels[:-1], key=kapur)
    assert actual["first Pun"] == max(occupied_levels[:-1], key=pun)
    assert actual["Johannsen-Bille"] == max(occupied_levels[1:-1], key=johannsen)


def test_concavity_threshold_matches_convex_hull(pixels):
    counts = np.bincount(pixels, minlength=256)
    occupied_levels = np.arange(pixels.min(), pixels.max() + 1)
    outline = np.array(
        [
            *zip(occupied_levels, counts[occupied_levels], strict=True),
            (occupied_levels[0], -1),
            (occupied_levels[-1], -1),
        ]
    )
    corners = np.sort([n for n in ConvexHull(outline).vertices if n < len(occupied_levels)])
    depth = np.interp(occupied_levels, *outline[corners].T) - counts[occupied_levels]
    assert (
        compute_thresholds(pixels)["histogram concavity"]
        == occupied_levels[depth[occupied_levels < 150].argmax()]
    )


def test_moment_threshold_preserves_moments(pixels):
    m1, m2, m3 = (np.mean(pixels.astype(float) ** power) for power in (1, 2, 3))
    dark, light = np.sort(np.roots([1, *np.linalg.solve([[m1, 1], [m2, m1]], [-m2, -m3])]))
    expected = np.quantile(pixels, (light - m1) / (light - dark), method="inverted_cdf")
    assert compute_thresholds(pixels)["moment-preserving"] == expected


def test_closed_form_thresholds_match_definitions(pixels):
    actual = compute_thresholds(pixels)
    assert tuple(actual) == GLOBAL_METHODS
    assert len(actual) == 11
    assert actual["static, below 69"] == 68
    assert actual["min-max"] == (pixels.min() + pixels.max()) // 2
    assert actual["maximum average"] == approx(100, abs=2)
    # A normal curve's slope is a twentieth of its steepest at 3.03 sigma.
    assert actual["slope"] == approx(150 - 3.03 * np.hypot(14, 3), abs=3)
    p = np.bincount(pixels) / len(pixels)
    anisotropy = compute_entropy(p[: int(np.median(pixels)) + 1]) / compute_entropy(p)
    assert actual["second Pun"] == np.quantile(pixels, anisotropy, method="inverted_cdf")


@pytest.mark.parametrize("name", LOCAL_METHODS)
def test_local_thresholds_segment_pits_under_gradient(name):
    y, x = np.indices((201, 201))
    face = make_disk_mask(201)
    pits = (np.hypot(x % 25 - 12, y % 25 - 12) < 4) & face
    noise = np.random.default_rng(1).normal(0, 2, face.shape)
    gray = (np.where(pits, 0.45, 1) * (80 + 0.8 * x) + noise).astype(np.uint8)
    assert gray[pits].max() > gray[face & ~pits].min()
    actual = LOCAL_METHODS[name](gray, face)
    assert (actual & pits).sum() / (actual | pits).sum() > 0.9
