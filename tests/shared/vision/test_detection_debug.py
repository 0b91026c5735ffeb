"""The pictures of the stages of head detection."""

import numpy as np
import pytest
from scipy import ndimage

from cork_shared.vision import find_heads
from cork_shared.vision.detection.debug import (
    ACCEPTED_COLOR,
    HOLE_COLOR,
    REJECTED_COLOR,
    draw_detection_stages,
)
from cork_shared.vision.detection.trace import active_trace, record_trace
from tests.support.scenes import DARK, Scene, to_gray
from tests.support.trays import render_tray

# A frame 640 px wide is drawn 960 px wide.
SCALE = 1.5


def draw_stages(frame):
    return {name: np.array(image) for name, image in draw_detection_stages(frame)}


def find_color(picture, color):
    """Return the x and y, in the frame, of the pixels of `picture` that have `color`."""
    y, x = np.nonzero((picture == color).all(axis=2))
    return (x + 0.5) / SCALE - 0.5, (y + 0.5) / SCALE - 0.5


@pytest.mark.parametrize("convert", [np.array, to_gray])
def test_draw_detection_stages_marks_true_rim_and_chip(convert):
    stages = draw_stages(
        convert(Scene().draw_head(300, 240, 130).draw_disk(464, 240, 40, DARK).render())
    )
    for name in "final-rim-points", "final-circles":
        x, y = find_color(stages[name], ACCEPTED_COLOR)
        assert len(x) > 500
        assert np.percentile(abs(np.hypot(x - 300, y - 240) - 130), 95) < 3
    x, y = find_color(stages["pass1-frame-accumulator"], (255, 255, 255))
    assert np.hypot(x.mean() - 300, y.mean() - 240) < 12
    x, y = find_color(stages["pass1-frame-edges"], (255, 255, 255))
    assert np.median(np.hypot(x - 300, y - 240)) == pytest.approx(130, abs=6)
    x, y = find_color(stages["final-rim-points"], REJECTED_COLOR)
    assert np.hypot(x - 424, y - 240).min() < 15


def test_draw_detection_stages_counts_heads_and_empty_holes():
    stages = draw_stages(render_tray(empty=(2, 7)).frames[0])
    assert any(name.endswith("tray-candidates") for name in stages)
    for color, expected_count in (ACCEPTED_COLOR, 17), (HOLE_COLOR, 2):
        mask = (stages["final-circles"] == color).all(axis=2)
        assert ndimage.label(mask, np.ones((3, 3)))[1] == expected_count


@pytest.mark.parametrize("shape", [(1, 1), (3, 900), (16, 16, 3), (120, 160, 3)])
def test_draw_detection_stages_handles_frame_without_head(shape):
    stages = draw_stages(np.random.default_rng(0).integers(0, 256, shape, np.uint8))
    assert ("pass1-frame-accumulator" in stages) == (min(shape[:2]) >= 16)
    assert not find_color(stages["final-circles"], HOLE_COLOR)[0].size


def test_record_trace_leaves_detection_unchanged():
    for frame in Scene().draw_head(300, 240, 130).render(), render_tray(empty=(2, 7)).frames[0]:
        with record_trace() as trace:
            traced_heads = find_heads(frame)
        assert trace.passes and trace.rims
        assert active_trace.get() is None
        assert find_heads(frame) == traced_heads
