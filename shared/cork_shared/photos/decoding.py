"""Decoding of a photo file, in any supported format, to an upright gray or sRGB frame."""

import re
import threading
import warnings
from contextlib import nullcontext, suppress
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import BinaryIO

import numpy as np
import simplejpeg
from PIL import ExifTags, Image, ImageOps, ImageSequence, UnidentifiedImageError

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.photos.cameras import read_camera_name
from cork_shared.photos.color import (
    SRGB,
    ColorSpace,
    is_deep_color,
    is_deep_gray,
    is_in_srgb,
    make_8_bit_conversion,
    make_srgb_conversion,
    read_color_space,
    require_scaled_color,
)
from cork_shared.types import PIXEL, Circle, Frame

MAX_PIXELS = 210_000_000
MAX_SIDE_PX = 30_000
# A photo over the first pixel count is halved in size until it is within the second.
MAX_FULL_SIZE_PIXELS, MAX_REDUCED_PIXELS = 64_000_000, 32_000_000
# pillow-heif is installed on the laptop only, because its wheels bundle x265 under the GPL.
_HAS_HEIF = find_spec("pillow_heif") is not None
FORMATS = ("PNG", "JPEG", "BMP", "WEBP", "TIFF", "PPM", "GIF", "AVIF") + ("HEIF",) * _HAS_HEIF
# Bytes 4 to 11 of a HEIF file: the type of its first box, and its major brand.
_HEIF_SIGNATURE = re.compile(rb"ftyp(hei[cxms]|hev[cxms]|mif1|msf1)")
# Most of these are TIFF files, in which Pillow would find only the small preview.
RAW_SUFFIXES = frozenset(
    {".3fr", ".arw", ".cr2", ".cr3", ".crw", ".dng", ".nef", ".nrw", ".orf", ".pef", ".raf"}
    | {".raw", ".rw2", ".rwl", ".sr2", ".srf", ".srw", ".x3f"}
)
# Each read from the disk hands the GIL to another thread, so reads are few and large.
_READ_BYTES = 1 << 20
# A band of this size stays in the processor's cache through every conversion.
_BAND_PIXELS = 1 << 19
_TOO_LARGE = Message(
    "the photo is over the limit of 210 megapixels or 30,000 pixels a side; save it smaller",
    id="photo.too_large",
)
# Only one large photo is decoded at a time, so that more cores do not need more memory.
_LARGE_PHOTO_LOCK = threading.Lock()

if _HAS_HEIF:
    import pillow_heif

    pillow_heif.register_heif_opener(thumbnails=False, depth_images=False, aux_images=False)
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
# Pillow warns about odd metadata, which grading does not use, and about sizes that we refuse.
warnings.filterwarnings("ignore", module=r"PIL\.")


@dataclass(frozen=True)
class Photo:
    frame: Frame
    # The make, model and lens in the file's EXIF data.
    camera: str | None = None
    # The downscaling factor from the file to the frame, along each axis.
    reduction: int = 1

    def to_file_coordinates(self, circle: Circle) -> Circle:
        """Return `circle`, given in the frame, in the coordinates of the upright file."""
        x, y, radius = (value * self.reduction for value in circle)
        center_offset = (self.reduction - 1) * PIXEL // 2
        return Circle(x + center_offset, y + center_offset, radius)


def read_photo(path: str | Path) -> Frame:
    """Return the frame of `open_photo(path)`."""
    return open_photo(path).frame


def open_photo(path: str | Path, max_pixels: int | None = None) -> Photo:
    """Return the photo at `path`, with a uint8 frame of shape (h, w) or (h, w, 3).

    For previews, `max_pixels` downscales the frame, by a factor of at most 8 along each axis.
    Raises `InputRejectedError`, with the path and the cause, if the file cannot be used.
    """
    try:
        return _decode_photo(Path(path), max_pixels)
    except InputRejectedError as rejection:
        message = rejection.message
    except Image.DecompressionBombError:
        message = _TOO_LARGE
    except UnidentifiedImageError:
        message = Message(
            "not a photo that can be read; save it as PNG, JPEG, TIFF or BMP",
            id="photo.unsupported_format",
        )
    except (FileNotFoundError, PermissionError) as error:
        message = Message(
            "cannot be opened ({cause}); check the file",
            id="photo.unreadable",
            cause=str(error.strerror),
        )
    except Exception:  # noqa: BLE001 - Pillow's decoders raise many kinds for damaged data.
        message = Message(
            "the photo is cut off, damaged or of a rare kind; save or copy it again",
            id="photo.damaged",
        )
    raise InputRejectedError(message, str(path))


def _decode_photo(path: Path, max_pixels: int | None) -> Photo:
    if path.stat().st_size == 0:
        raise InputRejectedError(Message("the file is empty; copy it again", id="photo.empty_file"))
    if path.suffix.lower() in RAW_SUFFIXES:
        raise InputRejectedError(
            Message(
                "this is a camera's raw file; save the photo as JPEG or TIFF", id="photo.raw_file"
            )
        )
    with path.open("rb", _READ_BYTES) as file, _open_image(file) as image:
        _require_single_page(image)
        width, pixel_count = image.width, image.width * image.height
        if pixel_count > MAX_PIXELS or max(image.size) > MAX_SIDE_PX:
            raise InputRejectedError(_TOO_LARGE)
        reduction = _select_reduction(pixel_count, max_pixels)
        has_deep_channels = is_deep_color(image)
        space = read_color_space(image, file)
        if reduction == 1 and space is None and _is_plain_jpeg(image):
            # A file that simplejpeg rejects falls through to Pillow.
            with suppress(ValueError):
                return Photo(simplejpeg.decode_jpeg(path.read_bytes()), read_camera_name(image))
        # Only a JPEG can be reduced while it is decoded.
        image.draft(None, (width // reduction, image.height // reduction))
        remaining_reduction = reduction // round(width / image.width)
        is_large = image.width * image.height > MAX_REDUCED_PIXELS
        with _LARGE_PHOTO_LOCK if is_large else nullcontext():
            frame = _convert_to_frame(image, remaining_reduction, space)
            if has_deep_channels:
                require_scaled_color(frame)
            photo = Photo(frame, read_camera_name(image), reduction)
            image.close()
        return photo


def _open_image(file: BinaryIO) -> Image.Image:
    try:
        return Image.open(file, formats=FORMATS)
    except UnidentifiedImageError:
        file.seek(4)
        if not _HAS_HEIF and _HEIF_SIGNATURE.fullmatch(file.read(8)):
            message = Message(
                "HEIC photos are read only on the laptop; save the photo as JPEG",
                id="photo.heic_unsupported",
            )
            raise InputRejectedError(message) from None
        raise


def _select_reduction(pixel_count: int, max_pixels: int | None) -> int:
    limit = max_pixels or (
        MAX_REDUCED_PIXELS if pixel_count > MAX_FULL_SIZE_PIXELS else pixel_count
    )
    return next((reduction for reduction in (1, 2, 4) if pixel_count <= limit * reduction**2), 8)


def _is_plain_jpeg(image: Image.Image) -> bool:
    """simplejpeg decodes these straight into the frame, which takes a third less time."""
    return (
        image.format in ("JPEG", "MPO")
        and image.mode == "RGB"
        and image.getexif().get(ExifTags.Base.Orientation, 1) == 1
        and is_in_srgb(image)
    )


def _require_single_page(image: Image.Image) -> None:
    # In a phone's JPEG or HEIF, further pictures are previews and maps of depth or gain.
    if image.format in ("MPO", "HEIF") or not getattr(image, "is_animated", False):
        return
    pages = (page for page in ImageSequence.Iterator(image) if page.tell() > 0)
    if not all(map(_is_preview, pages)):
        raise InputRejectedError(
            Message(
                "the file holds several pages; save each as a photo of its own",
                id="photo.multiple_pages",
            )
        )
    image.seek(0)


def _is_preview(page: Image.Image) -> bool:
    return bool(getattr(page, "tag_v2", {}).get(ExifTags.Base.NewSubfileType, 0) & 1)


def _convert_to_frame(image: Image.Image, reduction: int, space: ColorSpace | None) -> Frame:
    ImageOps.exif_transpose(image, in_place=True)
    to_8_bits = make_8_bit_conversion(image, space)
    to_srgb_band = make_srgb_conversion(image, SRGB if space and is_deep_gray(image) else space)
    width, height = (-(-side // reduction) for side in image.size)
    is_gray = Image.getmodebase(image.mode) == "L"
    frame = np.empty((height, width) if is_gray else (height, width, 3), np.uint8)
    band_rows = max(_BAND_PIXELS // image.width, 1)
    for top in range(0, height, band_rows):
        bottom = min((top + band_rows) * reduction, image.height)
        source_band = (
            image if band_rows >= height else image.crop((0, top * reduction, image.width, bottom))
        )
        band = to_srgb_band(to_8_bits(source_band))
        frame[top : top + band_rows] = np.asarray(band.reduce(reduction) if reduction > 1 else band)
    return frame


def may_be_linear(path: str | Path) -> bool:
    """Return whether the file has over 8 bits and no colour tag, as a scanner's linear output."""
    with suppress(Exception), Path(path).open("rb") as file, _open_image(file) as image:
        has_deep_levels = is_deep_color(image) or is_deep_gray(image)
        return has_deep_levels and not (
            image.info.get("icc_profile") or read_color_space(image, file)
        )
    return False
