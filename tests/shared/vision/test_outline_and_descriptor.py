"""The outline of a head, and its identification by the descriptor."""

import pytest

from cork_host.synthetic import make_piece
from cork_shared.vision import SAME_HEAD, find_heads, likeness, outline
from tests.support.scenes import DARK, Scene, to_pixels


def detect_head(frame):
    (head,) = find_heads(frame)
    return frame, head


@pytest.mark.parametrize("stretch", [1, 1.01, 1.025, 1.05, 1.08])
@pytest.mark.parametrize("turn", [0, 0.6, 2.2])
def test_outline_measures_chipped_ellipse(stretch, turn):
    scene = (
        Scene()
        .draw_head(320.4, 240.7, 130, stretch=stretch, turn=turn)
        .draw_disk(320, 105, 25, DARK)
    )
    frame, head = detect_head(scene.render())
    assert to_pixels(head) == pytest.approx((320.4, 240.7, 65 * (1 + stretch)), abs=0.6)
    diameter, ovality = to_pixels(outline(frame, head))
    assert diameter == pytest.approx(130 * (1 + stretch), abs=0.5)
    assert ovality == pytest.approx(260 * (stretch - 1), abs=0.4)


def test_likeness_is_invariant_to_pose_and_light():
    first = detect_head(Scene().draw_head(320, 240, 132).render())
    repeated = detect_head(Scene().draw_head(280, 220, 120, spin=2.13).render(gain=0.7, seed=1))
    other_head = detect_head(Scene().draw_head(320, 240, 132, seed=1).render())
    assert likeness(*first, *first) == 1000
    assert likeness(*first, *repeated) > SAME_HEAD > likeness(*first, *other_head)


@pytest.mark.parametrize("kind", ["stopper", "disk"])
@pytest.mark.parametrize("grade", [0, 6])
def test_likeness_separates_heads_of_one_piece(kind, grade):
    a, b = map(detect_head, make_piece(grade, 1, kind=kind))
    repeated = detect_head(make_piece(grade, 1, kind=kind, showing=1)[0])
    assert likeness(*a, *repeated) > SAME_HEAD > likeness(*a, *b)


def test_likeness_of_blank_face_is_zero():
    blank = detect_head(Scene().draw_disk(320, 240, 132, (200, 200, 200)).render(noise=0))
    assert likeness(*blank, *blank) == 0
