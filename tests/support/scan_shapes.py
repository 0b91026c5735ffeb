"""Heads of known geometry, made without the product's synthetic cork."""

import numpy as np

from cork_host.scan3d.detection import detect_head
from cork_host.scan3d.features import extract_depth_features
from cork_host.scan3d.point_cloud import PointCloud, drop_placeholders
from cork_host.scan3d.relief import make_relief
from cork_shared.core.fixed_point import ONE

RADIUS_MM = 12
FACE_AREA_MM2 = np.pi * (0.96 * RADIUS_MM) ** 2


def make_bore(x0, y0, radius, depth):
    return lambda x, y: depth * (np.hypot(x - x0, y - y0) <= radius)


def make_cone(x0, y0, radius, depth):
    return lambda x, y: depth * np.clip(1 - np.hypot(x - x0, y - y0) / radius, 0, None)


def make_dish(x0, y0, radius, depth):
    return lambda x, y: depth * np.clip(1 - (np.hypot(x - x0, y - y0) / radius) ** 2, 0, None)


def make_dimple(x0, y0, sigma, depth):
    return lambda x, y: depth * np.exp(-((x - x0) ** 2 + (y - y0) ** 2) / (2 * sigma**2))


def make_groove(x0, width, depth):
    return lambda x, y: depth * (np.abs(x - x0 + 0.2 * y) <= width / 2)


PITS = make_bore(4, 3, 1.5, 1.4), make_bore(-5, -2, 1, 0.5), make_cone(0, -7, 2, 0.9)


def make_head_points(
    pits=PITS,
    *,
    step=(0.1, 0.1),
    window=(32, 32),
    radius=RADIUS_MM,
    warp=lambda x, y: 0,
    noise=0.01,
    table=8.0,
    dark_pits=True,
):
    """Return rows of x, y, range and intensity. `table` is the table's depth in mm, or None."""
    rng = np.random.default_rng(1)
    axes = (
        np.arange(-span / 2, span / 2, spacing) for span, spacing in zip(window, step, strict=True)
    )
    x, y = (axis.ravel() for axis in np.meshgrid(*axes))
    depth = np.max([0 * x, *(pit(x, y) for pit in pits)], axis=0)
    is_cork = np.hypot(x, y) <= radius
    z = np.where(is_cork, depth + warp(x, y), table or 0) + rng.normal(0, noise, len(x))
    intensity = np.where(is_cork, np.where((depth > 0.1) & dark_pits, 1500, 8000), 1000)
    points = np.column_stack([x, y, z, np.rint(intensity * rng.normal(1, 0.03, len(x)))])
    return points if table else points[is_cork]


def make_disk_mask(points, x0, y0, radius):
    return np.hypot(points[:, 0] - x0, points[:, 1] - y0) <= radius


def shear_points(points, degrees, towards=0.6):
    """Return `points` tilted as a fixed-grid scanner would record them if pits stayed upright."""
    rise = points[:, :2] @ (np.cos(towards), np.sin(towards)) * np.tan(np.radians(degrees))
    return points + np.outer(rise, (0, 0, 1, 0))


def rotate_points(points, degrees, towards=0.6):
    from scipy.spatial.transform import Rotation

    axis = np.array([np.cos(towards), np.sin(towards), 0])
    rotated_points = Rotation.from_rotvec(np.radians(degrees) * axis).apply(points[:, :3])
    return np.column_stack([rotated_points, points[:, 3]])


def compute_relief(points):
    x, y, z, *intensity = points.T.copy()
    cloud = drop_placeholders(PointCloud(x, y, z, intensity[0] if intensity else None))
    return make_relief(cloud, detect_head(cloud, 2 * RADIUS_MM))


def measure_points(points):
    return {
        name: value / ONE for name, value in extract_depth_features(compute_relief(points)).items()
    }
