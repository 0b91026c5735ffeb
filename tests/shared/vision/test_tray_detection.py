"""Detection of the heads and empty holes of synthetic trays."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from cork_host.synthetic import Camera, make_piece
from cork_host.synthetic.trays import Board
from cork_shared.core.errors import InputRejectedError
from cork_shared.vision import find_heads
from cork_shared.vision.detection.detector import detect_heads
from tests.support.paths import PROJECT_ROOT
from tests.support.scenes import Scene, make_cork_texture
from tests.support.trays import compute_position_errors, render_tray

BOARDS = {
    "black": Board(4, 5),
    "white": Board(3, 6, 33, colour=(235, 235, 230), hole_colour=(60, 60, 60)),
    "blue, staggered": Board(4, 4, 27, staggered=True, colour=(30, 60, 160)),
    "touching": Board(4, 5, 24.2, proud_mm=2),
    "tall": Board(4, 5, 30, proud_mm=8),
}


@pytest.mark.parametrize("board", BOARDS.values(), ids=BOARDS)
def test_detect_heads_separates_heads_from_empty_holes(board):
    hole_count = len(board.get_hole_centers_mm())
    photos = render_tray(hole_count, empty=(2, 7), board=board)
    for side, frame in enumerate(photos.frames):
        detections = detect_heads(frame)
        assert (len(detections.heads), len(detections.empty_holes)) == (hole_count - 2, 2)
        errors = compute_position_errors(
            detections.heads, [circle_pair[side] for circle_pair in photos.circles]
        )
        assert np.median(errors) < 0.012
        assert errors.max() < 0.06


def test_find_heads_ignores_pale_holes():
    photos = render_tray(14, empty=(2, 7), board=Board(3, 5, hole_colour=(190, 150, 110)))
    assert [len(find_heads(frame)) for frame in photos.frames] == [12, 12]


def test_find_heads_handles_gray_tilted_tray():
    photos = render_tray(tilt=12, view=3)
    gray = np.array(Image.fromarray(photos.frames[0]).convert("L"))
    heads = find_heads(gray)
    assert len(heads) == 19
    assert compute_position_errors(heads, [first for first, _ in photos.circles]).max() < 0.03


def test_find_heads_handles_sparse_tray():
    photos = render_tray(empty=tuple(set(range(19)) - {0, 8, 17}))
    assert (
        compute_position_errors(find_heads(photos.frames[0]), [a for a, _ in photos.circles]).max()
        < 0.03
    )


def test_find_heads_returns_nothing_for_empty_tray():
    assert find_heads(render_tray(empty=tuple(range(19))).frames[0]) == []


def test_find_heads_ignores_round_board():
    photos = render_tray(8, board=Board(3, 3, table_colour=(22, 22, 22)))
    frame = np.pad(photos.frames[0], ((90, 90), (90, 90), (0, 0)), mode="edge")
    rows, columns = np.indices(frame.shape[:2]) - len(frame) / 2
    frame[np.hypot(rows, columns) > 0.42 * len(frame)] = 220
    assert len(find_heads(frame)) == 8


@pytest.mark.parametrize("table", [(205, 205, 195), (225, 185, 130)], ids=["paper", "wood"])
@pytest.mark.parametrize("count", [1, 2, 5])
def test_find_heads_ignores_hard_shadows(table, count):
    scene, centers = Scene(table), [(90, 330), (330, 120), (330, 340), (520, 250), (110, 130)]
    for seed, (x, y) in enumerate(centers[:count]):
        scene.draw_disk(x + 62, y + 55, 38, np.array(table) * (0.35, 0.37, 0.45))
        scene.draw_head(x, y, 42, (150, 95, 60), seed)
    # A table's own texture is too strong for a circle on it to count as an empty hole.
    scene.pixels *= 1 + 0.3 * (make_cork_texture(9).clip(0.9)[0, :, None].repeat(2, 0)[:640] - 1)
    heads = find_heads(scene.render(noise=0.5))
    assert len(heads) == count
    assert compute_position_errors(heads, [(*xy, 42) for xy in centers[:count]]).max() < 0.1


def create_tiled_scan(rows, columns, background):
    """Disks on a flatbed scanner: no board, no side and no perspective."""
    camera = Camera(background, fill=0.8, light=0)
    heads = [make_piece(n, n, kind="disk", size=(64, 64), camera=camera)[0] for n in range(5)]
    choice = np.random.default_rng(0).integers(5, size=(rows, columns))
    return np.array(heads)[choice].swapaxes(1, 2).reshape(rows * 64, columns * 64, 3)


def test_find_heads_enforces_max_head_count():
    assert len(find_heads(create_tiled_scan(25, 40, (245, 245, 245)))) == 1000
    with pytest.raises(InputRejectedError, match="more than 1,000 heads"):
        find_heads(create_tiled_scan(26, 39, (22, 22, 22)))


def test_find_heads_loads_no_tray_kernel_for_single_piece():
    script = """
from cork_host.synthetic import make_piece
from cork_shared.vision import find_heads
from cork_shared.vision.detection.ellipse import _sample_edge_scores
assert [len(find_heads(frame)) for frame in make_piece(3, 1)] == [1, 1]
assert not _sample_edge_scores.signatures
"""
    subprocess.run([sys.executable, "-c", script], cwd=PROJECT_ROOT, check=True)
