"""The geometry of a tray's map, which `TrayRecord` stores for the picking screen."""

import re
from collections.abc import Iterable
from functools import reduce
from typing import NamedTuple

from cork_shared.events.schema import TrayRecord
from cork_shared.scene import Tray
from cork_shared.types import PIXEL, Circle

# The width of a tray's picture, in the coordinates of its map.
MAP_WIDTH = 10_000
_GRID_PITCH, _GRID_RADIUS = 100, 40


class MapGeometry(NamedTuple):
    # The picture's height, or 0 if `circles` do not refer to a picture.
    height: int
    # x, y and radius by tray position, in reading order.
    circles: dict[str, tuple[int, int, int]]


def compute_map_geometry(tray: Tray) -> MapGeometry:
    """Return where the corks of `tray` lie in its second frame."""
    width, height = tray.size

    def to_map_units(circle: Circle) -> tuple[int, int, int]:
        x, y, radius = (int(value) * MAP_WIDTH // (width * PIXEL) for value in circle)
        return x, y, radius

    circles = {cork.place: to_map_units(cork.location) for cork in tray.corks}
    return MapGeometry(height * MAP_WIDTH // width, circles)


def get_map_geometry(record: TrayRecord, positions: Iterable[str | None]) -> MapGeometry:
    """Return the geometry of `record`, whose pieces have the tray `positions`.

    A record before log format 3 has no circles, and gets a regular grid.
    """
    if record.circles:
        return MapGeometry(record.height, record.circles)
    circles: dict[str, tuple[int, int, int]] = {}
    for position in (*record.references, *positions):
        if match := re.fullmatch(r"([A-Z]+)(\d+)", position or ""):
            row = reduce(lambda total, letter: 26 * total + ord(letter) - ord("A") + 1, match[1], 0)
            circles[match[0]] = int(match[2]) * _GRID_PITCH, row * _GRID_PITCH, _GRID_RADIUS
    return MapGeometry(0, circles)
