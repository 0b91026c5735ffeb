"""Detects the head inside a round fixture (a seat or holder), whose own edge may be stronger.

Cork looks the same up to its rim. A circle is therefore a fixture if the band just inside it is of
another material than its interior, and a second rim lies between the two.
"""

from typing import NamedTuple

import numpy as np

from cork_shared.types import PIXEL, Circle, Frame
from cork_shared.vision.detection.geometry import compute_center_distance
from cork_shared.vision.detection.rim import refine_circle
from cork_shared.vision.detection.search import find_circles
from cork_shared.vision.jit.compiler import jit_inline, jit_kernel
from cork_shared.vision.jit.frames import PixelArray
from cork_shared.vision.jit.integer_math import (
    COSINES,
    FULL_TURN,
    SINE_BITS,
    SINES,
    IntArray,
    polar_to_pixel,
    round_to_pixel,
)

# In thousandths of the radius: the rings on which a material is sampled.
_BAND_PERMILLE, _INSIDE_RIM_PERMILLE, _INTERIOR_PERMILLE = 966, 900, 550
_SAMPLE_COUNT = 48
# Gradients span radius / 72 on either side, so that they stay inside the band.
_GRADIENT_SPAN_DIVISOR = 72
# In gray levels: gradients are clipped here, so that pores do not dominate the grain.
_MAX_GRADIENT = 12
_MAP_RADIUS_PX = 160
# Shadows and wood grain change a fixture's luminance, but hardly its chroma.
_CHROMA_WEIGHT = 4
# The difference from the fixture's color that maps to middle gray.
_HALF_SATURATION_DIFFERENCE = 24
# The fit in the frame replaces the fit in the map if they agree within radius / 64.
_AGREEMENT_DIVISOR = 64


class _Material(NamedTuple):
    """Sums over the samples of one ring."""

    red: int
    green: int
    blue: int
    # The absolute second differences of luminance from one sample to the next.
    mottle: int
    # The gradients in the smoothest direction. Wood and metal have one, and cork has none.
    grain: int


def may_be_fixture(pixels: PixelArray, circle: Circle) -> bool:
    """Return whether the band just inside `circle` is of another material than its interior."""
    return _is_fixture_of(pixels, circle, circle, _INTERIOR_PERMILLE)


def find_head_in_fixture(pixels: PixelArray, circle: Circle) -> Circle:
    """Return the head inside `circle` if that is a fixture, and otherwise `circle` itself."""
    fixture_map = _FixtureMap(pixels, circle)
    fits = find_circles(fixture_map.pixels, "fixture")
    for fit in sorted(fits, key=lambda fit: -fit.circle.radius):
        coarse = fixture_map.to_frame(refine_circle(fixture_map.pixels, fit))
        # Around a stamp, a stain or a hole, it is the band that is cork.
        if coarse and _is_fixture_of(pixels, circle, coarse, _INSIDE_RIM_PERMILLE):
            exact = refine_circle(pixels, fit._replace(circle=coarse, radial_deviation=0))
            shift = compute_center_distance(exact, coarse) + abs(exact.radius - coarse.radius)
            inner = exact if _AGREEMENT_DIVISOR * shift < coarse.radius else coarse
            return find_head_in_fixture(pixels, inner) if may_be_fixture(pixels, inner) else inner
    return circle


def _is_fixture_of(pixels: PixelArray, fixture: Circle, head: Circle, head_permille: int) -> bool:
    band = _Material(*_sample_material(pixels, *fixture, _BAND_PERMILLE))
    cork = _Material(*_sample_material(pixels, *head, head_permille))
    # On real heads, the band has at least 0.7 of the interior's grain and 0.8 of its mottle.
    if 5 * band.grain < 3 * cork.grain or 5 * band.mottle < 3 * cork.mottle:
        return True
    return _is_warm(cork) and (not _is_warm(band) or 2 * band.green < cork.green)


def _is_warm(material: _Material) -> bool:
    return material.red > material.green and 8 * (material.red - material.blue) > material.green


class _FixtureMap:
    """An image of how far each point inside `fixture` differs from the fixture's own color."""

    def __init__(self, pixels: PixelArray, fixture: Circle) -> None:
        self._fixture, self._pitch = (
            fixture,
            max(round_to_pixel(fixture.radius) // _MAP_RADIUS_PX, 1),
        )
        self._half_size = round_to_pixel(fixture.radius) * 9 // 8 // self._pitch
        self._band_radius_px = band_radius = round_to_pixel(fixture.radius * _BAND_PERMILLE // 1000)
        offsets = np.arange(-self._half_size, self._half_size + 1) * self._pitch
        dx, dy = offsets, offsets[:, None]
        observed = _blur_binomial(self._sample_pixels(pixels, dx, dy))
        expected = self._predict_color(pixels, dx, dy)
        green, expected_green = (
            color[..., [pixels.shape[2] // 2]] for color in (observed, expected)
        )
        chroma = abs(observed * expected_green // (green + 1) - expected * green // (green + 1))
        difference = abs(green - expected_green)[..., 0] + _CHROMA_WEIGHT * chroma.sum(axis=2)
        power = dx * dx + dy * dy - band_radius * band_radius
        band_differences = np.sort(difference[abs(power) < 2 * band_radius * self._pitch])
        noise_floor = band_differences[len(band_differences) * 4 // 5]
        difference = np.maximum(difference - noise_floor, 0) * (power < 0)
        levels = 255 * difference // (difference + _HALF_SATURATION_DIFFERENCE)
        self.pixels: PixelArray = levels.astype(np.uint8)[..., None]

    def to_frame(self, circle: Circle) -> Circle | None:
        """Return `circle` in frame coordinates, or `None` if its size does not suit the fixture."""
        x, y = (
            round_to_pixel(center) * PIXEL + (coordinate - self._half_size * PIXEL) * self._pitch
            for center, coordinate in zip(self._fixture[:2], circle[:2], strict=True)
        )
        radius, fixture_radius = circle.radius * self._pitch, self._fixture.radius
        is_plausible = fixture_radius // 2 < radius < fixture_radius * _BAND_PERMILLE // 1000
        return Circle(x, y, radius) if is_plausible else None

    def _sample_pixels(self, pixels: PixelArray, dx: IntArray, dy: IntArray) -> IntArray:
        x = np.clip(round_to_pixel(self._fixture.x) + dx, 0, pixels.shape[1] - 1)
        y = np.clip(round_to_pixel(self._fixture.y) + dy, 0, len(pixels) - 1)
        return pixels[y, x].astype(np.int64)

    def _predict_color(self, pixels: PixelArray, dx: IntArray, dy: IntArray) -> IntArray:
        """Return the plane through the median colors of the band's four quadrants."""
        radius = self._band_radius_px
        band = self._sample_pixels(
            pixels, radius * COSINES >> SINE_BITS, radius * SINES >> SINE_BITS
        )
        quadrants = np.roll(band, FULL_TURN // 8, axis=0).reshape(4, FULL_TURN // 4, -1)
        right, below, left, above = np.sort(quadrants, axis=1)[:, FULL_TURN // 8]
        slope = dx[..., None] * (right - left) + dy[..., None] * (below - above)
        color: IntArray = (right + below + left + above + 2 * slope // radius + 2) // 4
        return color


def _blur_binomial(levels: IntArray) -> IntArray:
    for axis in range(2):
        levels = np.roll(levels, 1, axis) + 2 * levels + np.roll(levels, -1, axis)
    return (levels + 8) // 16


@jit_kernel
def _sample_material(
    pixels: PixelArray, x: int, y: int, radius: int, permille: int
) -> tuple[int, int, int, int, int]:
    """Return the fields of the `_Material` on the ring at `permille` of `radius`."""
    height, width, channels = pixels.shape
    samples = pixels.reshape(-1)
    span = min(max(round_to_pixel(radius // _GRADIENT_SPAN_DIVISOR), 1), min(height, width) // 4)
    right, down, green_offset = span * channels, span * channels * width, channels // 2
    red = green = blue = mottle = previous = second_previous = 0
    horizontal = vertical = diagonal = antidiagonal = 0
    for i in range(_SAMPLE_COUNT):
        column, row = polar_to_pixel(
            x, y, radius * permille // 1000, i * FULL_TURN // _SAMPLE_COUNT
        )
        column = max(min(column, width - 1 - span), span)
        row = max(min(row, height - 1 - span), span)
        index = (row * width + column) * channels + green_offset
        red, green = red + samples[index - green_offset], green + samples[index]
        blue += samples[index + green_offset]
        a, b = _sample_pair(samples, index, right), _sample_pair(samples, index, down)
        c, d = (
            _sample_pair(samples, index, down + right),
            _sample_pair(samples, index, down - right),
        )
        horizontal, vertical = horizontal + a[0], vertical + b[0]
        diagonal, antidiagonal = diagonal + c[0], antidiagonal + d[0]
        luminance = a[1] + b[1] + c[1] + d[1]
        mottle += min(abs(luminance - 2 * previous + second_previous), 8 * _MAX_GRADIENT) * (i > 1)
        second_previous, previous = previous, luminance
    return red, green, blue, mottle, min(min(horizontal, vertical), min(diagonal, antidiagonal))


@jit_inline
def _sample_pair(samples: Frame, index: int, offset: int) -> tuple[int, int]:
    """Return the clipped difference and the sum of the samples on either side of `index`."""
    ahead, behind = np.int64(samples[np.uint64(index + offset)]), samples[np.uint64(index - offset)]
    return min(abs(ahead - behind), _MAX_GRADIENT), ahead + behind
