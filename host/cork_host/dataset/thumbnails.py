"""A small picture of a piece's heads, from which reports draw without decoding its photos again."""

import io
from collections.abc import Sequence

import numpy as np
from PIL import Image

from cork_shared.core.inputs import FeatureConfig
from cork_shared.types import PIXEL, Circle, Frame, Head
from cork_shared.vision.features.overlay import draw_head

THUMBNAIL_SIDE_PX = 192
_RADIUS_PX = 88
_THUMBNAIL_CIRCLE = Circle(
    (THUMBNAIL_SIDE_PX - 1) * PIXEL // 2, (THUMBNAIL_SIDE_PX - 1) * PIXEL // 2, _RADIUS_PX * PIXEL
)


def encode_head_pair(frames: Sequence[Frame], circles: Sequence[Circle]) -> bytes:
    return encode_side_by_side(list(map(render_head_square, frames, circles)))


def encode_blank_pair() -> bytes:
    """Return a black JPEG, for a piece whose photos are missing."""
    return encode_side_by_side([np.zeros((THUMBNAIL_SIDE_PX, 2 * THUMBNAIL_SIDE_PX, 3), np.uint8)])


def render_head_square(frame: Frame, circle: Circle, size: int = THUMBNAIL_SIDE_PX) -> Frame:
    """Return an RGB square of `size` pixels centered on `circle`, black outside `frame`."""
    x, y = circle.x / PIXEL + 0.5, circle.y / PIXEL + 0.5
    half_side = circle.radius / PIXEL * THUMBNAIL_SIDE_PX / (2 * _RADIUS_PX)
    left, top, side = int((x - half_side) // 1), int((y - half_side) // 1), int(2 * half_side) + 2
    inside = Image.fromarray(frame[max(top, 0) : top + side, max(left, 0) : left + side])
    pad_x, pad_y = min(left, 0), min(top, 0)
    square = inside.crop((pad_x, pad_y, pad_x + side, pad_y + side))
    box = (x - left - half_side, y - top - half_side, x - left + half_side, y - top + half_side)
    method = Image.Resampling.BICUBIC if size > side else Image.Resampling.BILINEAR
    small = square.resize((size, size), method, box, reducing_gap=2)
    return np.asarray(small.convert("RGB"))


def encode_side_by_side(heads: Sequence[Frame]) -> bytes:
    file = io.BytesIO()
    Image.fromarray(np.hstack(heads)).save(file, "JPEG", quality=88)
    return file.getvalue()


def render_outlined_heads(thumbnail: bytes, recipe: FeatureConfig, size: int) -> list[Frame]:
    return [
        draw_head(head, Head(_THUMBNAIL_CIRCLE, {}), recipe, size)
        for head in _decode_heads(thumbnail)
    ]


def render_resized_heads(thumbnail: bytes, size: int) -> list[Frame]:
    return [
        np.asarray(Image.fromarray(head).resize((size, size))) for head in _decode_heads(thumbnail)
    ]


def _decode_heads(thumbnail: bytes) -> list[Frame]:
    with Image.open(io.BytesIO(thumbnail), formats=["JPEG"]) as image:
        return [
            head.copy() for head in np.hsplit(np.asarray(image), image.width // THUMBNAIL_SIDE_PX)
        ]
