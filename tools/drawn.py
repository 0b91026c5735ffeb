"""Defects and impostors, drawn onto the head in an RGB frame. Sizes are in mm on a 24 mm head."""

import numpy as np
from PIL import Image, ImageDraw

from cork_shared.types import PIXEL, Circle, Frame

Color = tuple[int, int, int]
Point = tuple[float, float]

PIT = (48, 28, 27)
BLACK = (10, 10, 10)
RADIUS_MM = 12
_OVERSAMPLING = 4


def draw_stroke(
    frame: Frame, head: Circle, points: list[Point], width: float, color: Color
) -> Frame:
    """Return `frame` with a round-ended line of `width` through `points`, from `head`'s center.

    A single point gives a disk.
    """
    scale = head.radius / PIXEL / RADIUS_MM * _OVERSAMPLING
    center = (np.array(head[:2]) / PIXEL + 0.5) * _OVERSAMPLING - 0.5
    path = [tuple(center + np.array(point) * scale) for point in points]
    image = Image.fromarray(frame)
    mask = Image.new("L", (image.width * _OVERSAMPLING, image.height * _OVERSAMPLING))
    pen = ImageDraw.Draw(mask)
    pen.line(path, 255, round(width * scale))
    for point in path:
        pen.circle(point, width * scale / 2, 255)
    image.paste(color, mask=mask.reduce(_OVERSAMPLING))
    return np.array(image)


def polar_to_point(distance: float, angle: float) -> Point:
    return distance * np.cos(angle), distance * np.sin(angle)


def draw_hole(frame: Frame, head: Circle, rng: np.random.Generator, color: Color = PIT) -> Frame:
    """Return `frame` with a hole of 3 mm diameter at a random position."""
    return draw_stroke(
        frame, head, [polar_to_point(rng.uniform(0, 7), rng.uniform(0, 2 * np.pi))], 3, color
    )


def draw_crack(frame: Frame, head: Circle, rng: np.random.Generator, width: float = 0.4) -> Frame:
    """Return `frame` with a 22 mm crack through the center, at a random angle."""
    angle, half_length = rng.uniform(0, np.pi), 11 - width / 2
    return draw_stroke(
        frame,
        head,
        [polar_to_point(half_length, angle), polar_to_point(-half_length, angle)],
        width,
        PIT,
    )


def draw_scribble(
    frame: Frame, head: Circle, rng: np.random.Generator, color: Color = BLACK
) -> Frame:
    """Return `frame` with eight random ballpoint strokes."""
    return draw_stroke(
        frame, head, [tuple(point) for point in rng.uniform(-7, 7, (9, 2))], 0.3, color
    )


def draw_cap(frame: Frame, head: Circle, rng: np.random.Generator, color: Color) -> Frame:
    return _add_noise(draw_stroke(frame, head, [(0, 0)], 2 * RADIUS_MM, color), rng)


def draw_coin(frame: Frame, head: Circle, rng: np.random.Generator, color: Color) -> Frame:
    """Return `frame` with the head replaced by a coin, whose rim and figure are shaded."""
    shadow = (color[0] * 6 // 10, color[1] * 6 // 10, color[2] * 6 // 10)
    rim = [polar_to_point(10.5, angle) for angle in np.linspace(0, 2 * np.pi, 60)]
    figure = [(-3.0, -4.0), (0.0, -6.0), (3.0, -3.0), (-3.0, 5.0), (3.0, 5.0)]
    frame = draw_stroke(frame, head, [(0, 0)], 2 * RADIUS_MM, color)
    return _add_noise(
        draw_stroke(draw_stroke(frame, head, rim, 0.5, shadow), head, figure, 1, shadow), rng
    )


def _add_noise(frame: Frame, rng: np.random.Generator) -> Frame:
    noise = rng.normal(0, 2, (*frame.shape[:2], 1))
    return np.array((frame + noise).clip(0, 255), np.uint8)
