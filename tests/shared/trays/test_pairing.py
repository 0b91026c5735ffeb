"""Pairing of the two photos of synthetic trays."""

import numpy as np
import pytest

from cork_host.synthetic import Camera, make_piece
from cork_host.synthetic.trays import Board
from cork_shared.core.errors import InputRejectedError
from cork_shared.trays import find_tray, pairing
from cork_shared.trays.tray import MISSING_CORK, ONE_SIDE_ONLY, ONE_TRAY_ONLY, OUT_OF_VIEW
from tests.support.trays import BOARD, compute_position_errors, erase_disk, render_tray, rotate_tray


def assert_paired(frames, circles):
    corks = find_tray(frames).corks
    assert len({cork.place for cork in corks}) == len(corks) == len(circles)
    assert compute_position_errors([cork.circles for cork in corks], circles).max() < 0.1


def get_rejection(*frames):
    with pytest.raises(InputRejectedError) as raised:
        find_tray(frames)
    return raised.value.message


@pytest.mark.parametrize("degrees", [0, 25, 90, 180, 235])
def test_find_tray_pairs_at_any_rotation(degrees):
    (first, second), circles = render_tray()
    second, disks = rotate_tray(second, [b for _, b in circles], degrees)
    assert_paired([first, second], [(a, b) for (a, _), b in zip(circles, disks, strict=True)])


@pytest.mark.parametrize("view", range(4))
@pytest.mark.parametrize("occupied", [(0, 8, 17), (5, 6, 7), (1, 3, 9, 14, 18)])
def test_find_tray_pairs_sparse_tray_by_holes(occupied, view):
    assert_paired(*render_tray(empty=tuple(set(range(19)) - set(occupied)), view=view))


@pytest.mark.parametrize("board", [Board(4, 4), Board(4, 5, 26, staggered=True), Board(2, 7, 40)])
def test_find_tray_pairs_tilted_layouts(board):
    assert_paired(*render_tray(len(board.get_hole_centers_mm()), board=board, tilt=10, view=1))


def create_scan(side, seed=0):
    """Disks laid loosely on a scanner, and each turned over where it lies."""
    glass, rng = np.full((640, 800, 3), 240, np.uint8), np.random.default_rng(0)
    camera, locations = Camera((240, 240, 240), fill=0.85, light=0), []
    for index in range(20):
        top, left = np.array(divmod(index, 5)) * 155 + rng.integers(0, 40, 2)
        disk = make_piece(1, 100 * seed + index, kind="disk", size=(112, 112), camera=camera)
        glass[top : top + 112, left : left + 112] = disk[side]
        locations.append((left + 56, top + 56, 48))
    return glass, locations


def test_find_tray_pairs_unmirrored_disks():
    (first, locations), (second, _) = create_scan(0), create_scan(1)
    corks = find_tray([first, second]).corks
    assert (
        compute_position_errors(
            [cork.circles for cork in corks], [(spot, spot) for spot in locations]
        ).max()
        < 0.2
    )
    assert get_rejection(first, create_scan(1, seed=1)[0]) == pairing.DIFFERENT_TRAYS


def test_find_tray_rejects_same_side_twice():
    first = render_tray().frames[0]
    assert get_rejection(first, first) == pairing.SAME_SIDE
    assert get_rejection(first, render_tray(view=5).frames[0]) == pairing.SAME_SIDE
    # Mirrored along its diagonal, a square tray looks as if it had been turned over.
    square = [render_tray(15, board=Board(4, 4), view=view).frames[0] for view in range(2)]
    assert get_rejection(*square) == pairing.SAME_SIDE


def test_find_tray_rejects_different_trays():
    tray_a, tray_b = render_tray(empty=(1, 6, 12)), render_tray(seed=1, empty=(3, 9, 16))
    assert get_rejection(tray_a.frames[0], tray_b.frames[1]) == pairing.DIFFERENT_TRAYS
    tray_a, tray_b = (render_tray(47, seed, board=Board(6, 8)) for seed in range(2))
    assert get_rejection(tray_a.frames[0], tray_b.frames[1]) == pairing.DIFFERENT_CORKS
    assert get_rejection(tray_a.frames[0], tray_b.frames[0]) == pairing.DIFFERENT_TRAYS


def test_find_tray_rejects_symmetric_tray_without_empty_hole():
    board = Board(4, 5, keyed=False)
    assert get_rejection(*render_tray(20, board=board).frames) == pairing.AMBIGUOUS_PAIRING
    assert_paired(*render_tray(20, empty=(1,), board=board))


@pytest.mark.parametrize("missing_index", [3, 7, 14, 18])
def test_find_tray_rejects_only_missing_cork(missing_index):
    """Three of these stood in corners, where the gap could pass for the key."""
    full_tray, second = render_tray(), render_tray(empty=(missing_index,)).frames[1]
    corks = find_tray([full_tray.frames[0], second]).corks
    (missing_cork,) = [cork for cork in corks if cork.fault]
    assert (missing_cork.fault, missing_cork.circles[1]) == (MISSING_CORK, None)
    assert (
        compute_position_errors(
            [missing_cork.location], [full_tray.circles[missing_index][1]]
        ).max()
        < 0.4
    )
    assert [cork.place for cork in corks] == [
        cork.place for cork in find_tray(full_tray.frames).corks
    ]


def test_find_tray_locates_missing_cork_without_hole():
    (first, second), circles = render_tray()
    corks = find_tray([first, erase_disk(second, circles[7][1], BOARD.colour)]).corks
    (missing_cork,) = [cork for cork in corks if cork.fault]
    assert compute_position_errors([missing_cork.location], [circles[7][1]]).max() < 0.2


def test_find_tray_rejects_only_corks_out_of_view():
    (first, second), circles = render_tray()
    edge = round(max(a[0] for a, _ in circles) - 1.2 * circles[0][0][2])
    corks = find_tray([first[:, :edge], second]).corks
    assert [cork.fault for cork in corks if cork.fault] == [OUT_OF_VIEW] * 4
    assert (
        compute_position_errors([c.circles for c in corks if not c.fault], circles)
        .round(1)
        .tolist()
        .count(0)
        == 15
    )


def test_find_tray_requires_two_tray_photos():
    assert get_rejection(render_tray().frames[0]) == ONE_SIDE_ONLY
    assert get_rejection(render_tray().frames[0], make_piece(0, 1)[1]) == ONE_TRAY_ONLY
    assert find_tray(make_piece(0, 1)) is None
