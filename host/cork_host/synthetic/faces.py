"""Color and depth textures of the two 24 mm faces of a synthetic piece. Lengths are in mm."""

from functools import cache
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

Field = NDArray[np.float32]

NOISE_TILE_SIZE = 512


def sample_noise(
    rng: np.random.Generator, shape: tuple[int, int], sigma_y: float, sigma_x: float
) -> Field:
    """Return noise of unit variance, blurred by `sigma_y` and `sigma_x` pixels.

    The result is a view of a cached tile, since fresh noise would dominate the run time. It must
    not be modified.
    """
    tile = _make_noise_tile(
        sigma_y, sigma_x, (shape[0] // NOISE_TILE_SIZE + 2, shape[1] // NOISE_TILE_SIZE + 2)
    )
    top, left = rng.integers(NOISE_TILE_SIZE, size=2)
    return tile[top : top + shape[0], left : left + shape[1]]


@cache
def _make_noise_tile(sigma_y: float, sigma_x: float, repeats: tuple[int, int]) -> Field:
    white = np.random.default_rng(0).standard_normal((NOISE_TILE_SIZE, NOISE_TILE_SIZE))
    frequencies = np.hypot(
        np.fft.fftfreq(NOISE_TILE_SIZE)[:, None] * sigma_y,
        np.fft.rfftfreq(NOISE_TILE_SIZE) * sigma_x,
    )
    smooth = np.fft.irfft2(np.fft.rfft2(white) * np.exp(-2 * (np.pi * frequencies) ** 2))
    return np.tile(((smooth - smooth.mean()) / smooth.std()).astype(np.float32), repeats)


PieceKind = Literal["stopper", "disk"]

RADIUS_MM = 12.0
MM_PER_TEXEL = 0.1
TEXTURE_SIZE = 256
TEXTURE_SHAPE = (TEXTURE_SIZE, TEXTURE_SIZE)
AXIS_MM = ((np.arange(TEXTURE_SIZE) - (TEXTURE_SIZE - 1) / 2) * MM_PER_TEXEL).astype(np.float32)
FACE_MASK = np.hypot(AXIS_MM[:, None], AXIS_MM) <= RADIUS_MM

# Severity runs from 0, a typical piece of the best of seven grades, to 6, one of the worst.
BEST_POROSITY = 0.017
POROSITY_RATIO = 1.45
MIN_HOLE_SEVERITY = 3.7


class Defect(NamedTuple):
    """An ellipse in mm, before its edge is roughened. Channels run along y; `lean` is a shear."""

    x: float
    y: float
    half_width: float
    half_length: float
    lean: float = 0.0


class DefectMap:
    """The defects of one head, as an approximate distance field that is positive inside them."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.signed_distance_mm = np.full(TEXTURE_SHAPE, -1, np.float32)
        self.area_mm2 = 0.0
        self._warped_x = AXIS_MM + 0.07 * sample_noise(rng, TEXTURE_SHAPE, 7, 12)
        self._width_factor = (
            1
            + 0.26 * sample_noise(rng, TEXTURE_SHAPE, 5, 4)
            + 0.12 * sample_noise(rng, TEXTURE_SHAPE, 1.3, 1.3)
        )

    def add_defect(self, defect: Defect) -> None:
        x, y, half_width, half_length, lean = defect
        half_extent = 1.8 * half_width + abs(lean) * half_length + 0.6
        rows = _to_texel_slice(y, half_length + 0.6)
        window = rows, _to_texel_slice(x, half_extent)
        dy = AXIS_MM[rows, None] - y
        dx = self._warped_x[window] - x - lean * dy
        # Only a long defect pinches and swells much; a round one stays round.
        width_factor = 1 + (self._width_factor[window] - 1) * min(
            1.0, 0.4 * half_length / half_width
        )
        tips = np.abs(dy / half_length) ** 1.5 * half_width
        distance = half_width * width_factor - np.hypot(dx, tips)
        current_distance = self.signed_distance_mm[window]
        is_new = (distance > 0) & (current_distance <= 0) & FACE_MASK[window]
        self.area_mm2 += np.count_nonzero(is_new) * MM_PER_TEXEL**2
        np.maximum(current_distance, distance, out=current_distance)


def generate_defect_map(
    rng: np.random.Generator, kind: PieceKind, severity: float, holes: list[Defect]
) -> Field:
    """Return the signed distance field, in mm, of `holes` and of random defects.

    Defects are added until they cover the fraction of the face that `severity` sets.
    """
    defect_map = DefectMap(rng)
    for hole in holes:
        defect_map.add_defect(hole)
    target_area = BEST_POROSITY * POROSITY_RATIO**severity * np.pi * RADIUS_MM**2
    sample_defect = _sample_channel if kind == "stopper" else _sample_pore
    while defect_map.area_mm2 < 0.97 * target_area:
        defect = sample_defect(rng, severity)
        area_ratio = (target_area - defect_map.area_mm2) / (
            np.pi * defect.half_width * defect.half_length
        )
        scale = float(np.clip(area_ratio, 0.05, 1)) ** 0.5
        defect_map.add_defect(
            defect._replace(
                half_width=defect.half_width * scale, half_length=defect.half_length * scale
            )
        )
    return defect_map.signed_distance_mm


def sample_through_holes(
    rng: np.random.Generator, kind: PieceKind, severity: float
) -> list[Defect]:
    """Return random pores that pass through the piece. Only poor disks have them."""
    if kind != "disk" or severity < MIN_HOLE_SEVERITY:
        return []
    count = rng.poisson(0.5 + 0.7 * (severity - MIN_HOLE_SEVERITY))
    radii = rng.uniform(0.7, 1.2, count).tolist()
    return [Defect(*_sample_point(rng, 8.5), radius, 1.15 * radius) for radius in radii]


def _sample_channel(rng: np.random.Generator, severity: float) -> Defect:
    x, y = _sample_point(rng, RADIUS_MM)
    half_width = min(rng.lognormal(-1.85 + 0.14 * severity, 0.5), 0.55 + 0.13 * severity)
    if rng.random() < 0.3:
        # A channel that the cut crosses at a slant shows as a short blot.
        return Defect(x, y, 1.2 * half_width, half_width * rng.uniform(1.5, 4), rng.normal(0, 0.2))
    half_length = min(half_width * rng.uniform(5, 22), 11)
    # Channels run along the tree's radius, so they fan out a little.
    return Defect(x, y, half_width, half_length, 0.008 * x + rng.normal(0, 0.04))


def _sample_pore(rng: np.random.Generator, severity: float) -> Defect:
    radius = min(rng.lognormal(-1.3 + 0.12 * severity, 0.4), 0.6 + 0.13 * severity)
    return Defect(
        *_sample_point(rng, RADIUS_MM), radius, radius * rng.uniform(1, 1.9), rng.normal(0, 0.2)
    )


def _sample_point(rng: np.random.Generator, max_radius_mm: float) -> tuple[float, float]:
    distance, angle = max_radius_mm * rng.random() ** 0.5, rng.uniform(0, 2 * np.pi)
    return float(distance * np.cos(angle)), float(distance * np.sin(angle))


def _to_texel_slice(center_mm: float, half_extent_mm: float) -> slice:
    return slice(
        *np.searchsorted(AXIS_MM, (center_mm - half_extent_mm, center_mm + half_extent_mm))
    )


NATURAL_RGB = (178, 136, 90)
WASHED_RGB = (222, 198, 164)
PIT_RGB = (27, 21, 17)
# The powdery lining of a channel is redder than clean cork; a stain is grayer.
LINING_LOSS = (0.44, 0.53, 0.54)
STAIN_LOSS = (1.0, 0.9, 0.72)

WORST_SEVERITY = 6
# Standard deviations of severity: of a piece about its grade, and of a head about its piece.
GRADE_OVERLAP = 0.5
HEAD_DIFFERENCE = 0.35


class FaceTexture(NamedTuple):
    rgb: Field  # (3, side, side)
    depth_mm: Field
    solid: Field  # 0 where a hole passes right through


def make_faces(
    grade: int, seed: int, kind: PieceKind, grades: int, pale: bool
) -> tuple[FaceTexture, FaceTexture]:
    """Return both faces of the piece `seed` of `grade`, where 0 is the best of `grades`.

    `pale` selects washed cork.
    """
    if not 0 <= grade < grades:
        raise ValueError(f"grade must be from 0 to {grades - 1} for grades={grades}, got {grade}")
    rng = np.random.default_rng([seed, grade])
    severity = WORST_SEVERITY * grade / max(grades - 1, 1) + rng.normal(0, GRADE_OVERLAP)
    difference = rng.normal(0, HEAD_DIFFERENCE)
    tint = rng.normal(1, 0.025 if pale else 0.05) * rng.normal(1, (0.008, 0.004, 0.022))
    base_rgb = (tint * (WASHED_RGB if pale else NATURAL_RGB)).astype(np.float32)
    holes = sample_through_holes(rng, kind, severity)
    mirrored_holes = [hole._replace(x=-hole.x) for hole in holes]
    return (
        _make_face(rng, kind, severity + difference, base_rgb, holes),
        _make_face(rng, kind, severity - difference, base_rgb, mirrored_holes),
    )


def _make_face(
    rng: np.random.Generator, kind: PieceKind, severity: float, base_rgb: Field, holes: list[Defect]
) -> FaceTexture:
    signed_distance = generate_defect_map(rng, kind, severity, holes)
    grain = sample_noise(rng, TEXTURE_SHAPE, 0.6, 0.6)
    mottle = 0.04 * sample_noise(rng, TEXTURE_SHAPE, 25, 25) + 0.02 * sample_noise(
        rng, TEXTURE_SHAPE, 5, 4
    )
    brightness = _make_growth_rings(rng, kind) + 0.05 * grain + mottle
    specks = np.clip(
        sample_noise(rng, TEXTURE_SHAPE, 6 if kind == "stopper" else 1.1, 1.1) - 2.2, 0, 0.8
    )
    # Cork darkens towards a defect, more in some places than in others.
    halo = np.clip(1 + 1.7 * signed_distance, 0, 1) ** 3 * (
        0.75 + 0.25 * sample_noise(rng, TEXTURE_SHAPE, 5, 4)
    )
    lining = np.clip(halo * (1 + 0.15 * grain) + specks, 0, 1)
    filling = np.clip(0.86 + 0.25 * sample_noise(rng, TEXTURE_SHAPE, 4, 2), 0.3, 1)
    pit = np.clip(signed_distance * 7 + 0.35, 0, 1) * filling
    stain = _make_stain(rng)
    rgb = np.empty((3, *TEXTURE_SHAPE), np.float32)
    for channel in range(3):
        cork = base_rgb[channel] * brightness * (1 - LINING_LOSS[channel] * lining)
        cork *= 1 - STAIN_LOSS[channel] * stain
        rgb[channel] = cork + (PIT_RGB[channel] - cork) * pit
    depth = 2.4 * np.tanh(1.5 * np.maximum(signed_distance, 0)) * filling + 0.008 * grain
    return FaceTexture(rgb, depth, _make_opacity(rng, holes))


def _make_growth_rings(rng: np.random.Generator, kind: PieceKind) -> Field:
    """Return the brightness.

    A stopper's head crosses a ring about every 2 mm; a disk's hardly any.
    """
    wave = 0.1 * sample_noise(rng, TEXTURE_SHAPE, 14, 5) + 0.45 * sample_noise(
        rng, TEXTURE_SHAPE, 25, 25
    )
    if kind == "disk":
        years = (0.1 * AXIS_MM[:, None] + wave) / 2
    else:
        bow = rng.uniform(0, 0.012) * AXIS_MM**2
        years = (AXIS_MM[:, None] + bow + 0.6 * wave) / rng.uniform(1.7, 2.8)
    season = np.cos(np.float32(np.pi) * years) ** 2
    late_growth = (season * season) ** 2 * (1 + 0.4 * sample_noise(rng, TEXTURE_SHAPE, 6, 12))
    rays = (0.025 if kind == "stopper" else 0) * sample_noise(rng, TEXTURE_SHAPE, 25, 2.5)
    return np.asarray(1.03 + rays - rng.uniform(0.05, 0.13) * late_growth, np.float32)


def _make_stain(rng: np.random.Generator) -> Field:
    """Return the strength of patches that are dark but not deep, on about one face in three."""
    strength = rng.uniform(0.15, 0.45) * (rng.random() < 0.35)
    patch = sample_noise(rng, TEXTURE_SHAPE, 25, 25) + 0.12 * sample_noise(
        rng, TEXTURE_SHAPE, 1.3, 1.3
    )
    return np.asarray(strength * np.clip(patch - 1.2, 0, 1), np.float32)


def _make_opacity(rng: np.random.Generator, holes: list[Defect]) -> Field:
    bores = DefectMap(rng)
    for x, y, half_width, half_length, _ in holes:
        bores.add_defect(Defect(x, y, 0.7 * half_width, 0.7 * half_length))
    solid: Field = np.clip(0.5 - 10 * bores.signed_distance_mm, 0, 1)
    return solid
