"""Training samples: lossless crops whose features equal those of the whole frames, bit for bit."""

import io
from collections.abc import Iterator, Sequence

import numpy as np
from PIL import Image

from cork_shared import vision
from cork_shared.core.errors import InputRejectedError
from cork_shared.core.inputs import FeatureConfig
from cork_shared.events.store import EncodedImages
from cork_shared.pipeline import measure_piece
from cork_shared.trays import crop_cork
from cork_shared.types import PIXEL, Circle, Frame, HeadRoi
from cork_shared.warm_up import PHOTO_FEATURE_SETS

_CROP_RADIUS_PERCENTS = (125, 150)
# The WebP encoder takes 35 bytes of memory for each pixel.
_MAX_WEBP_PIXELS = 400_000


def list_feature_configs(diameter_um: int) -> list[FeatureConfig]:
    return [FeatureConfig(name, diameter_um) for name in PHOTO_FEATURE_SETS]


def encode_piece_sample(
    frames: Sequence[Frame], rois: Sequence[HeadRoi], diameter_um: int
) -> EncodedImages:
    """Return the tightest crops around `rois` whose features equal those of `frames`."""
    expected = _measure_all_features(frames, diameter_um)
    for crops in _iter_widening_crops([roi[:2] for roi in rois]):
        try:
            if _measure_all_features(crops, diameter_um) == expected:
                return tuple(map(_encode_lossless, crops))
        except InputRejectedError:
            continue
    return tuple(map(_encode_lossless, frames))


def encode_tray_sample(rois: Sequence[HeadRoi]) -> EncodedImages:
    """Return the crops of one cork in a tray, with its neighbours painted over."""
    return tuple(_encode_lossless(crop_cork(roi.frame, roi.circle)) for roi in rois)


def decode_sample(images: EncodedImages) -> list[Frame]:
    return [np.array(Image.open(io.BytesIO(image))) for image in images]


def _measure_all_features(frames: Sequence[Frame], diameter_um: int) -> list[dict[str, int]]:
    return [
        head.values
        for config in list_feature_configs(diameter_um)
        for head in measure_piece(frames, config)
    ]


def _iter_widening_crops(rois: Sequence[tuple[Frame, Circle]]) -> Iterator[list[Frame]]:
    yield [vision.crop_head(frame, circle) for frame, circle in rois]
    for percent in _CROP_RADIUS_PERCENTS:
        yield [_crop_square(frame, circle, percent) for frame, circle in rois]


def _crop_square(frame: Frame, circle: Circle, percent: int) -> Frame:
    """Return the square around `circle` whose half side is `percent` of the radius."""
    x, y = circle.x // PIXEL, circle.y // PIXEL
    half_side_px = circle.radius * percent // (100 * PIXEL)
    return frame[
        max(0, y - half_side_px) : y + half_side_px + 1,
        max(0, x - half_side_px) : x + half_side_px + 1,
    ].copy()


def _encode_lossless(frame: Frame) -> bytes:
    """Return `frame` as WebP, a sixth smaller on cork, or as PNG if it is gray or large."""
    buffer = io.BytesIO()
    if frame.ndim == 3 and frame[..., 0].size <= _MAX_WEBP_PIXELS:
        Image.fromarray(frame).save(buffer, "WEBP", lossless=True, method=2, quality=20)
    else:
        Image.fromarray(frame).save(buffer, "PNG", compress_level=3)
    return buffer.getvalue()
