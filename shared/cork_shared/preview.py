"""Pictures of a piece for people: its heads with their defects outlined, or what was refused."""

import io

from PIL import Image

from cork_shared.core.inputs import FeatureConfig
from cork_shared.events.store import EncodedImages
from cork_shared.scene import PieceResult, Scene
from cork_shared.trays.crop import crop_cork
from cork_shared.types import Frame
from cork_shared.vision.features.overlay import draw_head

THUMBNAIL_PX = 112
_THUMBNAIL_QUALITY = 65
_SCREEN_QUALITY = 85
_TRAY_PICTURE_PX, _TRAY_PICTURE_QUALITY = 1024, 75


def render_side(
    piece: PieceResult, side: int, feature_config: FeatureConfig, size_px: int
) -> Frame | None:
    """Return a picture of side 0 or 1 of `piece`, or None if it has none.

    A measured head is `size_px` across. The picture of a refused piece keeps its own size.
    """
    if piece.renderer:
        return piece.renderer(size_px)[side]
    if piece.heads:
        return draw_head(piece.rois[side].frame, piece.heads[side], feature_config, size_px)
    if piece.cork:
        return crop_cork(*piece.rois[side][:2]) if side < len(piece.rois) else None
    return piece.frames[side] if side < len(piece.frames) else None


def render_sides(piece: PieceResult, feature_config: FeatureConfig, size_px: int) -> list[Frame]:
    if piece.renderer:
        return piece.renderer(size_px)
    pictures = (render_side(piece, side, feature_config, size_px) for side in (0, 1))
    return [picture for picture in pictures if picture is not None]


def encode_thumbnails(piece: PieceResult, feature_config: FeatureConfig) -> EncodedImages:
    """Return the JPEGs that the event store keeps of `piece`."""
    pictures = render_sides(piece, feature_config, THUMBNAIL_PX)
    return tuple(encode_jpeg(picture, THUMBNAIL_PX, _THUMBNAIL_QUALITY) for picture in pictures)


def encode_tray_picture(scene: Scene) -> bytes:
    """Return the thumbnail of a tray's event: a JPEG of the side that faces up for picking."""
    frame = scene.frames[-1]
    # A large frame is only subsampled, to just under the size, which saves resampling it.
    if (step := -(-max(frame.shape[:2]) // _TRAY_PICTURE_PX)) > 3:
        frame = frame[::step, ::step]
    return encode_jpeg(frame, _TRAY_PICTURE_PX, _TRAY_PICTURE_QUALITY)


def encode_jpeg(frame: Frame, max_size_px: int, quality: int = _SCREEN_QUALITY) -> bytes:
    """Return `frame` as a JPEG whose longer side has at most `max_size_px` pixels."""
    # Pillow copies all that it is given while it holds the GIL, which would delay a result.
    step = max(*frame.shape[:2], max_size_px) // max_size_px
    image = Image.fromarray(frame[::step, ::step].copy())
    image.thumbnail((max_size_px, max_size_px), Image.Resampling.BILINEAR)
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, optimize=True)
    return file.getvalue()
