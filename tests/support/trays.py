"""Small synthetic trays, and distortions of their photos."""

from functools import cache

import numpy as np
from PIL import Image

from cork_host.synthetic.trays import Board, make_tray
from cork_shared.types import PIXEL

BOARD = Board(4, 5)


def make_tray_load(count, seed=0, empty=()):
    return [None if hole in empty else (hole % 7, 100 * seed + hole) for hole in range(count)]


@cache
def render_tray(count=19, seed=0, empty=(), board=BOARD, view=0, tilt=3):
    """Return a cached tray, whose frames must not be modified.

    `seed` selects the corks, and `view` the camera.
    """
    size = [round(4.6 * board.pitch_mm * (n + 1)) for n in (board.columns, board.rows)]
    return make_tray(
        make_tray_load(count, seed, empty), board, tuple(size), view, tilt_degrees=tilt
    )


def rotate_tray(frame, disks, degrees):
    """Return `frame` rotated by `degrees`, and the rotated `disks`."""
    image = Image.fromarray(frame).rotate(degrees, Image.Resampling.BICUBIC, expand=True)
    before, after = (complex(w - 1, h - 1) / 2 for w, h in (frame.shape[1::-1], image.size))
    disks = np.array(disks)
    centers = (disks[:, 0] + 1j * disks[:, 1] - before) * np.exp(-1j * np.radians(degrees)) + after
    return np.array(image), np.column_stack([centers.real, centers.imag, disks[:, 2]])


def erase_disk(frame, disk, color):
    x, y, radius = disk
    rows, columns = np.ogrid[: len(frame), : frame.shape[1]]
    mask = np.hypot(columns - x, rows - y) < 1.15 * radius
    return np.where(mask[..., None], np.uint8(color), frame)


def compute_position_errors(detected, expected):
    """Return each `expected` row's distance to the nearest detected row of disks, in radii."""
    detected, expected = np.array(detected) / PIXEL, np.array(expected)
    detected, expected = detected.reshape(len(detected), -1), expected.reshape(len(expected), -1)
    return abs(expected[:, None] - detected).max(axis=2).min(axis=1) / expected[:, 2]
