"""Synthetic photos of single heads, each with a random rotation, offset, illumination and noise."""

from dataclasses import dataclass

import numpy as np
from PIL import Image

from cork_host.synthetic.faces import (
    MM_PER_TEXEL,
    RADIUS_MM,
    TEXTURE_SIZE,
    FaceTexture,
    PieceKind,
    make_faces,
    sample_noise,
)
from cork_shared.types import Frame

DARK_BACKGROUND = (22, 22, 22)
NOISE_SIGMA = 2


@dataclass(frozen=True)
class Camera:
    backdrop: tuple[int, int, int] = DARK_BACKGROUND
    # The head's diameter as a fraction of the frame's shorter side.
    fill: float = 0.55
    # The largest relative change of illumination between showings.
    light: float = 0.1


BENCH_CAMERA = Camera()


def make_piece(
    grade: int,
    seed: int,
    *,
    kind: PieceKind = "stopper",
    grades: int = 7,
    size: tuple[int, int] = (640, 480),
    pale: bool = False,
    showing: int = 0,
    camera: Camera = BENCH_CAMERA,
) -> tuple[Frame, Frame]:
    """Return RGB photos of both heads of the piece `seed`, at `size` = (width, height).

    `grade` 0 is the best of `grades`, and `pale` selects washed cork. Another `showing` gives new
    photos of the same piece.
    """
    first, second = make_faces(grade, seed, kind, grades, pale)
    rng = np.random.default_rng([seed, grade, showing + 1])
    return _render_photo(first, rng, size, camera), _render_photo(second, rng, size, camera)


def _render_photo(
    face: FaceTexture, rng: np.random.Generator, size: tuple[int, int], camera: Camera
) -> Frame:
    width, height = size
    radius = camera.fill * min(size) / 2
    max_offset = max(0, min(0.05 * min(size), min(size) / 2 - radius - 4))
    center_x, center_y = (
        (np.array(size) - 1) / 2 + rng.uniform(-max_offset, max_offset, 2)
    ).tolist()
    x = np.arange(width, dtype=np.float32) - center_x
    y = np.arange(height, dtype=np.float32)[:, None] - center_y
    columns, rows = (
        slice(*np.searchsorted(axis.ravel(), (-radius - 1, radius + 1))) for axis in (x, y)
    )
    head = warp_face(face, rng.uniform(0, 2 * np.pi), radius, x[columns], y[rows, 0])
    alpha = np.clip(radius + 0.5 - np.hypot(x[columns], y[rows]), 0, 1) * head[..., 3] / 255

    level = 1 + rng.uniform(-camera.light, camera.light)
    slope_x, slope_y = (rng.normal(0, camera.light / 6, 2) * level / radius).tolist()
    gain = level + slope_x * x + slope_y * y
    noise = NOISE_SIGMA * sample_noise(rng, (height, width), 0, 0) + 0.5
    frame = np.empty((height, width, 3), np.uint8)
    for channel, background in enumerate(camera.backdrop):
        scene = gain * background + noise
        scene[rows, columns] += (
            (head[..., channel] - np.float32(background)) * alpha * gain[rows, columns]
        )
        frame[..., channel] = np.clip(scene, 0, 255, out=scene)
    return frame


def warp_face(
    face: FaceTexture, angle: float, radius: float, x: np.ndarray, y: np.ndarray
) -> Frame:
    """Return `face`, rotated by `angle` radians and scaled to `radius` pixels, as RGB and opacity.

    `x` and `y` are the pixel axes, measured from the face's center. The shape is (len(y), len(x),
    4).
    """
    channels = np.clip([*face.rgb, 255 * face.solid], 0, 255).astype(np.uint8)
    # CMYK stands for four plain channels; Pillow would spend time on premultiplying RGBA.
    image = Image.merge("CMYK", [Image.fromarray(channel) for channel in channels])
    texels_per_pixel = RADIUS_MM / MM_PER_TEXEL / radius
    cos, sin = texels_per_pixel * np.cos(angle), texels_per_pixel * np.sin(angle)
    left, top = x[0] - 0.5, y[0] - 0.5
    affine = (
        *(cos, sin, TEXTURE_SIZE / 2 + cos * left + sin * top),
        *(-sin, cos, TEXTURE_SIZE / 2 - sin * left + cos * top),
    )
    return np.asarray(
        image.transform((len(x), len(y)), Image.Transform.AFFINE, affine, Image.Resampling.BILINEAR)
    )
