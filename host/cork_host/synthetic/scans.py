"""Synthetic laser scans of the same cork as the photos, with the artifacts of a real scanner."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from cork_host.synthetic.faces import (
    MM_PER_TEXEL,
    RADIUS_MM,
    TEXTURE_SIZE,
    FaceTexture,
    PieceKind,
    make_faces,
)

# A row for each profile, a column for each point, then x, y, z and intensity; NaN for no return.
Scan = NDArray[np.float64]

RANGE_MM = 650.0
TABLE_DEPTH_MM = 6.0
TABLE_REFLECTANCE = 30
COUNTS_PER_GRAY_LEVEL = 45
DROPOUT_PROBABILITY = 0.002
# The camera looks at the laser line from the side, so a pit's near wall hides its floor.
TRIANGULATION_DEGREES = 18


@dataclass(frozen=True)
class Scanner:
    """Scanner settings. Each showing samples its tilt and warp up to these limits."""

    spacing_mm: float = 0.1
    window_mm: float = 34.6
    tilt_degrees: float = 4.0
    warp_mm: float = 0.3
    noise_mm: float = 0.015


BENCH_SCANNER = Scanner()


def make_scans(
    grade: int,
    seed: int,
    *,
    kind: PieceKind = "stopper",
    grades: int = 7,
    showing: int = 0,
    scanner: Scanner = BENCH_SCANNER,
) -> tuple[Scan, Scan]:
    """Return scans of both heads of the piece that `make_piece` gives for `grade` and `seed`."""
    first, second = make_faces(grade, seed, kind, grades, pale=False)
    rng = np.random.default_rng([seed, grade, showing + 1])
    return _render_scan(first, rng, scanner), _render_scan(second, rng, scanner)


def write_3pi(path: Path, scan: Scan) -> None:
    """Write `scan` to `path` in the ShapeGrabber .3pi format."""
    profile_count, point_count = scan.shape[:2]
    lines = [
        "#3PI file of synthetic cork\n",
        f"#:Number of Points per Profiles: {point_count}\n#:Number of Profiles: {profile_count}\n",
        "#:Pose Transformation:\n# 1 0 0 0\n# 0 1 0 0\n# 0 0 1 0\n# 0 0 0 1\n",
    ]
    for index, profile in enumerate(scan):
        returns = np.column_stack([profile, np.arange(point_count)])[~np.isnan(profile[:, 2])]
        lines.append(f"#:Profile: {index}\n")
        lines.append("%.3f %.3f %.3f %d %d\n" * len(returns) % tuple(returns.ravel().tolist()))
    path.write_text("".join(lines), encoding="ascii", newline="\r\n")


def _render_scan(face: FaceTexture, rng: np.random.Generator, scanner: Scanner) -> Scan:
    axis = np.arange(-scanner.window_mm / 2, scanner.window_mm / 2, scanner.spacing_mm)
    x, y = np.meshgrid(-axis, axis)
    max_offset = min(1.0, scanner.window_mm / 2 - RADIUS_MM)
    position = (x + 1j * y - complex(*rng.uniform(-max_offset, max_offset, 2))) * _sample_rotation(
        rng
    )
    texel = np.stack([position.imag, position.real]) / MM_PER_TEXEL + (TEXTURE_SIZE - 1) / 2
    # A red laser sees what the red band of a photo does.
    red, depth, solid = (
        ndimage.map_coordinates(layer, texel, np.float64, order=1)
        for layer in (face.rgb[0], face.depth_mm, face.solid)
    )
    on_cork = (np.abs(position) <= RADIUS_MM) & (solid > 0.5)

    slope = np.tan(np.radians(rng.uniform(0, scanner.tilt_degrees)))
    bowl, saddle = rng.uniform(-1, 1, 2) * scanner.warp_mm / RADIUS_MM**2
    form = (
        slope * (position * _sample_rotation(rng)).real
        + bowl * np.abs(position) ** 2
        + saddle * (position**2).real / 2
    )
    z = np.where(on_cork, form + depth, TABLE_DEPTH_MM)
    is_missing = _find_occluded(z, y) | (rng.random(z.shape) < DROPOUT_PROBABILITY)

    reflectance = np.where(on_cork, red, TABLE_REFLECTANCE)
    speckle = rng.uniform(0.85, 1.15) * rng.normal(1, 0.04, z.shape)
    z = z + RANGE_MM + rng.normal(0, scanner.noise_mm, z.shape)
    scan = np.stack([x, y, z, np.rint(COUNTS_PER_GRAY_LEVEL * reflectance * speckle)], axis=-1)
    scan[is_missing] = np.nan
    return scan


def _sample_rotation(rng: np.random.Generator) -> complex:
    return complex(np.exp(2j * np.pi * rng.random()))


def _find_occluded(z: Scan, y: Scan) -> NDArray[np.bool_]:
    """Return the mask of the points whose line of sight to the camera passes through cork."""
    ray_offset = z - y / np.tan(np.radians(TRIANGULATION_DEGREES))
    return np.asarray(ray_offset > np.minimum.accumulate(ray_offset, axis=0))
