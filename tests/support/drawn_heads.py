"""Drawn heads with known measurements, and helpers that extract their features."""

import numpy as np

from cork_shared import vision
from cork_shared.core.inputs import FeatureConfig
from cork_shared.types import PIXEL, Circle
from tools import drawn

ROBUST_CONFIG = FeatureConfig("robust")
CORK = (170, 120, 92)
DARK = (22, 22, 22)
HEAD_CIRCLE = Circle(160 * PIXEL + 70, 150 * PIXEL + 200, 132 * PIXEL)


def draw_plain_head(background=DARK, color=CORK):
    frame = np.full((300, 320, 3), background, np.uint8)
    return drawn.draw_stroke(frame, HEAD_CIRCLE, [(0, 0)], 24, color)


def measure_features(frame, circle=HEAD_CIRCLE, feature_config=ROBUST_CONFIG):
    return vision.measure_head(frame, circle, feature_config).features


def detect_and_measure(frame):
    (head,) = vision.measure(frame, "robust")
    return head.features
