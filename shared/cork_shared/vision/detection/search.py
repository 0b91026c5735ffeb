"""The coarse-to-fine search for circles, in the frame or in a map of its texture."""

from collections.abc import Iterator
from math import isqrt

import numpy as np

from cork_shared.types import PIXEL, Circle
from cork_shared.vision.detection.geometry import compute_center_distance
from cork_shared.vision.detection.hough import MAX_PEAK_COUNT, MIN_RADIUS_CELLS, HoughAccumulator
from cork_shared.vision.detection.rim import RimFit, verify_candidate
from cork_shared.vision.detection.trace import Candidate, active_trace
from cork_shared.vision.jit.frames import PixelArray

# The coarsest thumbnail has about the first number of cells each way, and at least the second.
_COARSE_CELL_COUNT, _MIN_CELL_COUNT = 44, 24
_MIN_CELL_SIZE_PX = 4
# Beside a head of a smaller radius, a second one may have been missed at this scale.
_RELIABLE_RADIUS_CELLS = 7
# A larger circle would have been found at a coarser scale.
_MAX_FINE_RADIUS_CELLS = 32
# With this many heads the frame shows a tray, and their radius is known.
_TRAY_HEAD_COUNT = MAX_PEAK_COUNT // 2

_TEXTURE_MAP_SIZE = 200
# In pixels of the texture map: the box filter's side, and how far it dilates a textured region.
_TEXTURE_WINDOW, _TEXTURE_DILATION = 5, 2
_MIN_TEXTURE_RADIUS = 20 * PIXEL
# The energy that maps to middle gray. Faint texture then counts nearly as much as black pores.
_HALF_SATURATION_ENERGY = 160


def find_circles(pixels: PixelArray, kind: str = "frame") -> list[RimFit]:
    """Return the verified circles, from ever finer thumbnails until a large head is found.

    `kind` names the image in a debug trace.
    """
    fits: list[RimFit] = []
    for cell_size, max_radius_cells in iterate_scales(*pixels.shape[:2]):
        fits += search_thumbnail(pixels, cell_size, max_radius_cells, kind)
        reliable_radius = _RELIABLE_RADIUS_CELLS * cell_size * PIXEL
        if any(not fit.is_textureless and fit.circle.radius > reliable_radius for fit in fits):
            break
        if len(fits) >= _TRAY_HEAD_COUNT and len(select_heads(fits)) >= _TRAY_HEAD_COUNT:
            break
    return fits


def iterate_scales(height: int, width: int) -> Iterator[tuple[int, int]]:
    """Yield each thumbnail's cell size in px and its largest radius in cells, coarsest first."""
    side = min(height, width)
    if side < 4 * MIN_RADIUS_CELLS:
        return
    cell_size = max(min(isqrt(height * width) // _COARSE_CELL_COUNT, side // _MIN_CELL_COUNT), 1)
    # A head that the frame cuts off can be a quarter larger than the frame.
    yield cell_size, side * 5 // (8 * cell_size)
    while cell_size > _MIN_CELL_SIZE_PX:
        cell_size = (cell_size + 1) // 2
        yield cell_size, min(side // (2 * cell_size), _MAX_FINE_RADIUS_CELLS)


def search_thumbnail(
    pixels: PixelArray, cell_size: int, max_radius_cells: int, kind: str
) -> list[RimFit]:
    """Return the verified Hough candidates at one scale of `cell_size` px per cell."""
    accumulator = HoughAccumulator(pixels, cell_size, max_radius_cells, kind)
    fits, trace = [], active_trace.get()
    for candidate in accumulator.iterate_candidates():
        if fit := verify_candidate(pixels, candidate):
            fits.append(fit)
            if not fit.is_textureless:
                accumulator.suppress_near(fit.circle)
        if trace:
            trace.passes[-1].candidates.append(Candidate(candidate, bool(fit), trace.rims[-1]))
    return fits


def select_heads(fits: list[RimFit]) -> list[RimFit]:
    """Return the largest circle that is no plate, and those of similar size beside it."""
    if len(fits) < 2:
        return fits
    heads: list[RimFit] = []
    for fit in sorted(fits, key=lambda fit: -fit.circle.radius):
        is_plate = any(_is_plate_under(fit, inner) for inner in fits)
        if not is_plate and all(_is_peer(fit.circle, head.circle) for head in heads):
            heads.append(fit)
    return heads


def _is_plate_under(outer: RimFit, inner: RimFit) -> bool:
    """Return whether `outer` is a plate or a fixture, rather than `inner` a hole in a head."""
    inner_radius, outer_radius = inner.circle.radius, outer.circle.radius
    if compute_center_distance(inner.circle, outer.circle) + inner_radius > outer_radius * 31 // 32:
        return False
    if 3 * inner_radius > 2 * outer_radius and 2 * inner.mean_gradient > outer.mean_gradient:
        return True  # No hole is that large.
    return 4 * inner_radius > outer_radius and outer.is_textureless and not inner.is_textureless


def _is_peer(circle: Circle, head: Circle) -> bool:
    """Return whether `circle` has over 2/3 of the radius of `head`, and hardly overlaps it."""
    contact_distance = circle.radius + head.radius
    is_separate = 8 * compute_center_distance(circle, head) > 7 * contact_distance
    return 3 * circle.radius > 2 * head.radius and is_separate


def find_heads_by_texture(pixels: PixelArray) -> list[RimFit]:
    """Return the heads in a map of texture energy, which shows cork against its own gray."""
    pitch = max(min(pixels.shape[:2]) // _TEXTURE_MAP_SIZE, 1)
    heads = []
    for fit in select_heads(find_circles(_compute_texture_map(pixels, pitch), "texture")):
        x, y, radius = fit.circle
        if radius >= _MIN_TEXTURE_RADIUS:
            circle = Circle(x * pitch, y * pitch, (radius - _TEXTURE_DILATION * PIXEL) * pitch)
            heads.append(fit._replace(circle=circle, radial_deviation=0))
    return heads


def _compute_texture_map(pixels: PixelArray, pitch: int) -> PixelArray:
    """Return the box-filtered absolute second differences of every `pitch`th green sample."""
    green = pixels[::pitch, ::pitch, pixels.shape[2] // 2].astype(np.int32)
    if green.size:
        green = np.pad(green, _TEXTURE_WINDOW // 2 + 1, mode="edge")
    doubled = 2 * green[1:-1, 1:-1]
    energy = abs(doubled - green[1:-1, 2:] - green[1:-1, :-2])
    energy += abs(doubled - green[2:, 1:-1] - green[:-2, 1:-1])
    for _ in range(2):
        shifted = (energy[i : i + 1 - _TEXTURE_WINDOW] for i in range(_TEXTURE_WINDOW - 1))
        energy = sum(shifted, energy[_TEXTURE_WINDOW - 1 :]).T
    levels: PixelArray = (255 * energy // (energy + _HALF_SATURATION_ENERGY)).astype(np.uint8, "C")
    return levels[..., None]
