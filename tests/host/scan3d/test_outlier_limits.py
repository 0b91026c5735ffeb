"""Tests of the outlier limits of a model that was trained on scans."""

import numpy as np
import pytest

from cork_host.dataset.feature_table import FeatureTable
from cork_host.training.limits import fit_outlier_limits
from cork_shared.core.fixed_point import ONE
from cork_shared.feature_registry import DEPTH
from tests.support.scan_shapes import (
    PITS,
    make_bore,
    make_cone,
    make_dish,
    make_head_points,
    measure_points,
)

TRAINING_VALUES = {feature.name: 0 for feature in DEPTH.features} | {
    "max_depth": 1,
    "dark_deep_area": 4,
}


@pytest.mark.parametrize("grade", [0, 1])
@pytest.mark.parametrize(
    ("change", "should_abstain"),
    [
        ({"max_depth": 1.1}, False),
        ({"dark_deep_area": 5}, False),
        ({"max_depth": 4}, True),
        ({"largest_hole": 6}, True),
        ({"dark_deep_area": 12}, True),
    ],
)
def test_outlier_limits_abstain_only_far_outside_training_range(grade, change, should_abstain):
    values = ONE * np.tile(list(TRAINING_VALUES.values()), (80, 2, 1))
    limits = fit_outlier_limits(FeatureTable.create(DEPTH, "AB", np.arange(80) % 2, values))
    head = {name: int(ONE * value) for name, value in (TRAINING_VALUES | change).items()}
    assert (
        limits.get_abstain_reason([head, head], grade, "AB"[grade]) is not None
    ) == should_abstain


def measure_fixed_point(pits, bowl_mm=0.0):
    features = measure_points(
        make_head_points(pits, step=(0.3, 0.3), warp=lambda x, y: bowl_mm * (x * x + y * y) / 144)
    )
    return {name: round(ONE * value) for name, value in features.items()}


@pytest.fixture(scope="module")
def low_warp_limits():
    heads = [list(measure_fixed_point(PITS, bowl).values()) for bowl in (-0.3, -0.1, 0.1, 0.3)]
    values = np.tile(np.reshape(heads, (2, 2, -1)), (20, 1, 1))
    return fit_outlier_limits(FeatureTable.create(DEPTH, "AB", np.arange(40) // 20, values))


@pytest.mark.parametrize(
    ("pits", "should_abstain"),
    [
        (PITS, False),
        ([], False),
        ([make_bore(0, 0, 9, 1)], True),
        ([make_bore(0, 0, 11, 0.5)], True),
        ([make_dish(0, 0, 11, 1.5)], True),
        ([make_dish(1, 0, 9, 0.7)], True),
        ([make_cone(0, 0, 10, 1)], True),
    ],
)
def test_outlier_limits_abstain_on_hollow_hidden_by_leveling(low_warp_limits, pits, should_abstain):
    heads = [measure_fixed_point(pits, 0.05), measure_fixed_point(PITS)]
    assert (low_warp_limits.get_abstain_reason(heads, 1, "B") is not None) == should_abstain
