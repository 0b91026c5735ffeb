"""Diameters and ovalities, on a drawn tray whose scale and shapes are known."""

import numpy as np
import pytest

from cork_host.synthetic.trays import Board
from cork_shared.core.fixed_point import ONE
from cork_shared.defect_types import Defect
from cork_shared.pipeline import detect_pieces
from cork_shared.scene import PieceResult, Scene
from cork_shared.trays.advice import CHECK_PITCH, find_advice
from cork_shared.trays.sizing import measure_tray_sizes
from cork_shared.types import PIXEL, Circle, Head, HeadRoi
from tests.support.trays import render_tray

PX_PER_MM, PITCH_MM = 6, 30
GRID = [(column, row) for row in range(4) for column in range(5)]


def draw_pieces(axes_mm, cells=GRID):
    """Return measured pieces at `cells`, which are ellipses with the diameters `axes_mm`."""
    frame, circles = np.full((800, 960), 20.0), []
    y, x = np.indices(frame.shape) / PX_PER_MM
    for cell, (width, height) in zip(cells, axes_mm, strict=True):
        center_x, center_y = (np.array(cell) + 0.6) * PITCH_MM
        depth_mm = 12 - 12 * np.hypot(2 * (x - center_x) / width, 2 * (y - center_y) / height)
        frame = np.hypot(frame, 170 * np.sqrt((depth_mm * PX_PER_MM / 2 + 0.5).clip(0, 1)))
        circle_mm = center_x, center_y, (width + height) / 4
        circles.append(Circle(*(round(value * PX_PER_MM * PIXEL) for value in circle_mm)))
    pixels, defects = frame.astype(np.uint8), (Defect("worm_hole", 2400, 0, 0, 100),)
    return [
        PieceResult(
            "measured",
            rois=(HeadRoi(pixels, circle),) * 2,
            heads=(Head(circle, {"largest_pore": 3 * ONE, "porosity": ONE}, defects=defects),) * 2,
        )
        for circle in circles
    ]


@pytest.fixture(scope="module")
def mixed_pieces():
    return draw_pieces([(23.4, 23.4), (24.4, 23.6), (20, 20), (24.6, 24.6)] + [(24, 24)] * 16)


def test_measure_tray_sizes_matches_drawn_ellipses(mixed_pieces):
    pieces = measure_tray_sizes(mixed_pieces, 24_000, 30_000)[:5]
    assert [p.diameter_um for p in pieces] == pytest.approx(
        [23400, 24e3, 20e3, 24600, 24e3], abs=50
    )
    assert [p.ovality_um for p in pieces] == pytest.approx([0, 800, 0, 0, 0], abs=80)


@pytest.mark.parametrize("pitch_um", [30_000, None])
def test_measure_tray_sizes_flags_and_rescales_other_size(mixed_pieces, pitch_um):
    pieces = measure_tray_sizes(mixed_pieces, 24_000, pitch_um)
    assert [index for index, p in enumerate(pieces) if p.heads[0].abstain_reason] == [2]
    head = pieces[2].heads[0]
    assert "about 20.0 mm across" in str(head.abstain_reason)
    assert head.features == pytest.approx({"largest_pore": 2.5, "porosity": 1}, abs=0.02)
    assert head.defects[0].size_um == pytest.approx(2000, abs=15)
    assert (pieces[2].diameter_um is None) == (pitch_um is None)


@pytest.mark.parametrize(("pitch_um", "expected"), [(30_000, None), (33_000, CHECK_PITCH)])
def test_find_advice_names_pitch_if_most_corks_have_wrong_size(mixed_pieces, pitch_um, expected):
    pieces = measure_tray_sizes(mixed_pieces, 24_000, pitch_um)
    graded = tuple(PieceResult("unsure", reason=p.heads[0].abstain_reason) for p in pieces)
    assert find_advice(Scene(graded, is_tray=True)) == expected


@pytest.mark.parametrize("cells", [GRID[::2], GRID[:3], GRID[:1]])
def test_measure_tray_sizes_gives_no_size_without_adjacent_corks(cells):
    for piece in measure_tray_sizes(draw_pieces([(24, 24)] * len(cells), cells), 24_000, 30_000):
        assert piece.diameter_um is piece.heads[0].abstain_reason is None


@pytest.mark.parametrize("board", [Board(4, 5), Board(4, 5, staggered=True)])
def test_measure_tray_sizes_under_perspective(board):
    pieces = detect_pieces(render_tray(board=board).frames).pieces
    for piece in measure_tray_sizes(pieces, 24_000, round(1000 * board.pitch_mm)):
        assert piece.diameter_um == pytest.approx(24_000, abs=200)
        assert piece.ovality_um < 200
