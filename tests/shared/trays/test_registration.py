"""Registration and tray positions, on circles alone, under simulated tilt and distortion."""

import numpy as np
import pytest

from cork_shared.trays.registration import (
    assign_grid_positions,
    find_registrations,
    format_tray_position,
    has_gaps,
)
from cork_shared.types import PIXEL, Circle
from cork_shared.vision.detection.tray import Detections


def project_holes(holes, rng, max_rotation_degrees):
    """Holes are (row, column) in pitches of 2.5 radii. There is play, tilt and distortion."""
    points = holes[:, 1] + 1j * holes[:, 0] + rng.uniform(-0.02, 0.02, (len(holes), 2)) @ (1, 1j)
    points = (points - points.mean()) * np.exp(
        1j * np.radians(rng.uniform(-max_rotation_degrees, max_rotation_degrees))
    )
    max_distance = abs(points).max()
    scale = 1 / (1 + (points * np.exp(2j * np.pi * rng.random())).real * 0.08 / max_distance)
    scale *= (1 - 0.02 * abs(points / max_distance) ** 2) * rng.uniform(90, 150) * PIXEL
    points = points * scale + 4000 * PIXEL * (1 + 1j)
    return [
        Circle(*map(round, circle))
        for circle in zip(points.real, points.imag, 0.4 * scale, strict=True)
    ]


def create_keyed_grid(rows, columns):
    return np.indices((rows, columns)).reshape(2, -1).T[1:]


@pytest.mark.parametrize("shape", [(9, 12), (10, 10), (3, 20), (25, 40)])
def test_find_registrations_ranks_true_mapping_first(shape):
    rng, holes = np.random.default_rng(1), create_keyed_grid(*shape)
    for _ in range(1 + 600 // len(holes)):
        source, target = (
            Detections(project_holes(pattern, rng, 180), []) for pattern in (holes, holes * (1, -1))
        )
        best = find_registrations(source, target)[0]
        assert best.is_mirrored
        assert best.partners.tolist() == list(range(len(holes)))


@pytest.mark.parametrize("shape", [(9, 12), (2, 30), (30, 4), (25, 40)])
def test_assign_grid_positions_recovers_board(shape):
    rng, holes = np.random.default_rng(2), create_keyed_grid(*shape)
    for _ in range(8):
        assert assign_grid_positions(project_holes(holes, rng, 20)) == list(
            map(tuple, holes.tolist())
        )


def test_assign_grid_positions_handles_staggered_rows():
    holes = create_keyed_grid(5, 6)
    drilled = np.column_stack([0.866 * holes[:, 0], holes[:, 1] + holes[:, 0] % 2 / 2])
    grid = assign_grid_positions(project_holes(drilled, np.random.default_rng(3), 5))
    assert grid == [(row, 2 * column + row % 2) for row, column in holes.tolist()]
    assert not has_gaps(grid)


def test_assign_grid_positions_is_distinct_for_loose_corks():
    rng = np.random.default_rng(4)
    loose = 1.5 * create_keyed_grid(8, 8) + rng.uniform(-0.35, 0.35, (63, 2))
    assert len(set(assign_grid_positions(project_holes(loose, rng, 180)))) == 63


def test_format_tray_position_continues_past_z():
    positions = [(0, 0), (2, 6), (25, 11), (26, 0), (52, 0)]
    assert [format_tray_position(*position) for position in positions] == [
        "A1",
        "C7",
        "Z12",
        "AA1",
        "BA1",
    ]
