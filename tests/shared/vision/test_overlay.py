"""The defect outlines that `draw_head` renders."""

import numpy as np
import pytest

from cork_shared import vision
from cork_shared.core.inputs import FeatureConfig
from cork_shared.types import PIXEL
from cork_shared.vision.features.overlay import OUTLINE_COLOR, draw_head
from tests.support.drawn_heads import HEAD_CIRCLE, ROBUST_CONFIG, draw_plain_head
from tools.drawn import PIT, draw_stroke

IMAGE_SIZE = 250
PX_PER_MM = IMAGE_SIZE / (24 * 1.04)
FEATURE_CONFIGS = [ROBUST_CONFIG, FeatureConfig("published")]


def find_outline_points_mm(frame, feature_config, circle=HEAD_CIRCLE):
    image = draw_head(
        frame, vision.measure_head(frame, circle, feature_config), feature_config, IMAGE_SIZE
    )
    assert (image.shape, image.dtype) == ((IMAGE_SIZE, IMAGE_SIZE, 3), np.uint8)
    return (
        np.argwhere((image == OUTLINE_COLOR).all(axis=2))[:, ::-1] + 0.5 - IMAGE_SIZE / 2
    ) / PX_PER_MM


@pytest.mark.parametrize("feature_config", FEATURE_CONFIGS)
@pytest.mark.parametrize("channels", [np.s_[:], 1, np.s_[1:2]])
@pytest.mark.parametrize("crop_px", [0, 60])
def test_draw_head_outlines_defect(feature_config, channels, crop_px):
    frame = draw_stroke(draw_plain_head(), HEAD_CIRCLE, [(4, -3)], 4, PIT)[:, crop_px:, channels]
    points = find_outline_points_mm(
        frame, feature_config, HEAD_CIRCLE._replace(x=HEAD_CIRCLE.x - crop_px * PIXEL)
    )
    points = points[points[:, 0] > -4]
    assert points.mean(axis=0) == pytest.approx((4, -3), abs=0.1)
    assert np.hypot(*(points - (4, -3)).T) == pytest.approx(2, abs=0.2)


@pytest.mark.parametrize("feature_config", FEATURE_CONFIGS)
def test_draw_head_outlines_nothing_on_plain_head(feature_config):
    assert len(find_outline_points_mm(draw_plain_head(), feature_config)) == 0


def test_draw_head_uses_threshold_of_feature_config():
    pale = draw_stroke(
        draw_plain_head(color=(230, 220, 200)), HEAD_CIRCLE, [(0, 0)], 4, (95, 90, 80)
    )
    assert len(find_outline_points_mm(pale, ROBUST_CONFIG)) > 0
    assert len(find_outline_points_mm(pale, FeatureConfig("published"))) == 0
    assert len(find_outline_points_mm(pale, FeatureConfig("published", defect_threshold=120))) > 0
