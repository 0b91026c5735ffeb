"""Conversion of any color space, ICC profile and bit depth to 8-bit gray or sRGB."""

import io
import re
import struct
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import BinaryIO, NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import ExifTags, Image, ImageCms

from cork_shared.core.errors import InputRejectedError
from cork_shared.core.message import Message
from cork_shared.types import Frame

_LINEAR_MAX = (1 << 16) - 1
_MATRIX_BITS = 12
_HDR_TRANSFERS = {16: "PQ", 18: "HLG"}
_UNSUPPORTED_COLOR_SPACE = Message(
    "the photo's colour space is not supported; save the photo as an sRGB JPEG",
    id="photo.unsupported_color_space",
)


class TransferCurve(NamedTuple):
    """Light is `level / slope` below `threshold`, and an offset power of `level` above it."""

    exponent: float
    offset: float = 0
    threshold: float = 0
    slope: float = 1

    def decode_levels(self, levels: NDArray[np.float64]) -> NDArray[np.float64]:
        power = ((levels + self.offset) / (1 + self.offset)) ** self.exponent
        return np.where(levels < self.threshold, levels / self.slope, power)


class ColorSpace(NamedTuple):
    # The CIE x and y of white, red, green and blue, in the order of a PNG's `cHRM` chunk.
    chromaticities: tuple[float, ...]
    curve: TransferCurve
    # If False, black is level 16 and white is level 235.
    is_full_range: bool = True


_D65, _ILLUMINANT_C = (0.3127, 0.329), (0.31, 0.316)
_P3, _SMPTE_170 = (0.68, 0.32, 0.265, 0.69, 0.15, 0.06), (0.63, 0.34, 0.31, 0.595, 0.155, 0.07)
SRGB = ColorSpace(
    (*_D65, 0.64, 0.33, 0.3, 0.6, 0.15, 0.06), TransferCurve(2.4, 0.055, 0.04045, 12.92)
)
ADOBE_RGB = ColorSpace((*_D65, 0.64, 0.33, 0.21, 0.71, 0.15, 0.06), TransferCurve(563 / 256))
# Tables 2 and 3 of ITU-T H.273. Code point 2 is "unspecified", which is taken as sRGB.
_CICP_PRIMARIES = {
    **dict.fromkeys((1, 2), SRGB.chromaticities),
    4: (*_ILLUMINANT_C, 0.67, 0.33, 0.21, 0.71, 0.14, 0.08),
    5: (*_D65, 0.64, 0.33, 0.29, 0.6, 0.15, 0.06),
    **dict.fromkeys((6, 7), (*_D65, *_SMPTE_170)),
    9: (*_D65, 0.708, 0.292, 0.17, 0.797, 0.131, 0.046),
    11: (0.314, 0.351, *_P3),
    12: (*_D65, *_P3),
}
_CICP_TRANSFERS = {
    **dict.fromkeys((2, 13), SRGB.curve),
    **dict.fromkeys((1, 6, 11, 14, 15), TransferCurve(1 / 0.45, 0.099, 0.081, 4.5)),
    4: TransferCurve(2.2),
    5: TransferCurve(2.8),
    7: TransferCurve(1 / 0.45, 0.1115, 0.0912, 4),
    8: TransferCurve(1),
}
_BRADFORD = np.array(
    [[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]]
)


def require_sdr(transfer: int) -> None:
    """Reject the H.273 code point `transfer` if it is HDR, which has no unique sRGB mapping."""
    if name := _HDR_TRANSFERS.get(transfer):
        raise InputRejectedError(
            Message(
                "the photo is in HDR ({transfer}); turn HDR off in the camera, "
                "or save the photo as an sRGB JPEG",
                id="photo.hdr",
                transfer=name,
            )
        )


def get_cicp_color_space(primaries: int, transfer: int, is_full_range: bool) -> ColorSpace:
    require_sdr(transfer)
    if primaries not in _CICP_PRIMARIES or transfer not in _CICP_TRANSFERS:
        raise InputRejectedError(_UNSUPPORTED_COLOR_SPACE)
    return ColorSpace(_CICP_PRIMARIES[primaries], _CICP_TRANSFERS[transfer], is_full_range)


def convert_levels(levels: NDArray[np.integer], bits: int, space: ColorSpace) -> NDArray[np.uint8]:
    """Return grey or RGB `levels`, of depth `bits` in `space`, as 8-bit sRGB."""
    light = _build_decoding_table(space, bits)[levels]
    if levels.ndim == 3 and space.chromaticities != SRGB.chromaticities:
        light = light @ _build_matrix(space.chromaticities).T + (1 << _MATRIX_BITS - 1)
        light = (light >> _MATRIX_BITS).clip(0, _LINEAR_MAX)
    encoded: NDArray[np.uint8] = _build_encoding_table()[light]
    return encoded


@lru_cache(maxsize=8)
def _build_decoding_table(space: ColorSpace, bits: int) -> NDArray[np.int32]:
    black, white = (
        (0, (1 << bits) - 1) if space.is_full_range else (16 << bits - 8, 235 << bits - 8)
    )
    levels = ((np.arange(1 << bits) - black) / (white - black)).clip(0, 1)
    return np.rint(_LINEAR_MAX * space.curve.decode_levels(levels)).astype(np.int32)


@lru_cache(maxsize=1)
def _build_encoding_table() -> NDArray[np.uint8]:
    boundaries = _LINEAR_MAX * SRGB.curve.decode_levels((np.arange(255) + 0.5) / 255)
    return np.searchsorted(boundaries, np.arange(_LINEAR_MAX + 1)).astype(np.uint8)


@lru_cache(maxsize=8)
def _build_matrix(chromaticities: tuple[float, ...]) -> NDArray[np.int32]:
    """Return the fixed-point matrix from linear RGB with `chromaticities` to linear sRGB."""
    with np.errstate(all="ignore"):
        try:
            source, target = map(_build_cone_matrix, (chromaticities, SRGB.chromaticities))
        except np.linalg.LinAlgError:
            raise InputRejectedError(_UNSUPPORTED_COLOR_SPACE) from None
        matrix = np.linalg.solve(target, source)
    # A larger row would overflow 32 bits. No real colour space has one.
    if not np.abs(matrix).sum(axis=1).max() < 1 << 15 - _MATRIX_BITS:
        raise InputRejectedError(_UNSUPPORTED_COLOR_SPACE)
    fixed_point: NDArray[np.int32] = np.rint(matrix * (1 << _MATRIX_BITS)).astype(np.int32)
    return fixed_point


def _build_cone_matrix(chromaticities: tuple[float, ...]) -> NDArray[np.float64]:
    """Return the matrix from linear RGB to Bradford cone responses, relative to those of white."""
    x, y = np.reshape(chromaticities, (4, 2)).T
    cones = _BRADFORD @ np.array([x, y, 1 - x - y])
    white, primaries = cones[:, 0], cones[:, 1:]
    matrix: NDArray[np.float64] = primaries * np.linalg.solve(primaries, white) / white[:, None]
    return matrix


# Writers store the sRGB curve in a PNG's `gAMA` chunk as 1/2.2, with various rounding.
_SRGB_GAMMA_RANGE = (0.445, 0.465)
_EXIF_UNCALIBRATED = 0xFFFF
_ICC_TAG_TABLE_OFFSET = 128


def read_color_space(image: Image.Image, file: BinaryIO) -> ColorSpace | None:
    """Return the declared color space, or None if there is none or the ICC profile overrides it.

    `image` was opened from `file`. Raises `InputRejectedError` for HDR and unsupported spaces.
    """
    position = file.tell()
    code_points = _read_code_points(image, file)
    file.seek(position)
    # A PNG's `cICP` chunk overrides its ICC profile; a HEIF's ICC profile overrides its `nclx` box.
    if code_points and image.format == "PNG":
        return get_cicp_color_space(*code_points)
    if profile := image.info.get("icc_profile"):
        for _, transfer, _ in filter(None, (code_points, _read_icc_code_points(profile))):
            require_sdr(transfer)
        return None
    if code_points:
        return get_cicp_color_space(*code_points)
    return _read_png_color_space(image) if image.format == "PNG" else _read_dcf_color_space(image)


def _read_code_points(image: Image.Image, file: BinaryIO) -> tuple[int, int, bool] | None:
    """Return the ITU-T H.273 primaries and transfer, and whether decoded levels are full range."""
    if image.format == "PNG":
        chunk = _read_png_chunk(file, b"cICP")
        return (chunk[0], chunk[1], bool(chunk[3])) if chunk else None
    if image.format not in ("AVIF", "HEIF"):
        return None
    # libavif and libheif apply the matrix and the range, but not the primaries or the transfer.
    if nclx := image.info.get("nclx_profile"):
        return nclx["color_primaries"], nclx["transfer_characteristics"], True
    for box_type, payload in _read_primary_item_properties(file):
        if box_type == b"colr" and payload.startswith(b"nclx"):
            primaries, transfer = struct.unpack_from(">HH", payload, 4)
            return primaries, transfer, True
    return None


def _read_png_chunk(file: BinaryIO, chunk_type: bytes) -> bytes | None:
    """Return the payload of the first `chunk_type` before the pixel data. Pillow skips `cICP`."""
    file.seek(8)
    while (header := file.read(8))[4:] not in (b"IDAT", b""):
        length = int.from_bytes(header[:4])
        if header[4:] == chunk_type:
            return file.read(length)
        file.seek(length + 4, 1)
    return None


def _read_primary_item_properties(file: BinaryIO) -> Iterator[tuple[bytes, bytes]]:
    """Yield the primary image's property boxes. A gain map has its own, which may declare HDR."""
    file.seek(0)
    meta = next((body for name, body in _parse_boxes(file.read()) if name == b"meta"), b"")
    boxes = dict(_parse_boxes(meta[4:]))
    if not {b"pitm", b"iprp"} <= boxes.keys():
        return
    primary_id, iprp = int.from_bytes(boxes[b"pitm"][4:]), list(_parse_boxes(boxes[b"iprp"]))
    properties = list(_parse_boxes(dict(iprp)[b"ipco"]))
    for ipma in (body for name, body in iprp if name == b"ipma"):
        id_size, index_size, offset = 4 if ipma[0] else 2, 2 if ipma[3] & 1 else 1, 8
        for _ in range(int.from_bytes(ipma[4:8])):
            item_id, count = int.from_bytes(ipma[offset : offset + id_size]), ipma[offset + id_size]
            start = offset + id_size + 1
            offset = start + count * index_size
            for field in range(start, offset, index_size) if item_id == primary_id else ():
                # The top bit is the `essential` flag. Indices start at 1, and 0 is no property.
                index = int.from_bytes(ipma[field : field + index_size]) % (1 << 8 * index_size - 1)
                if index:
                    yield properties[index - 1]


def _parse_boxes(data: bytes) -> Iterator[tuple[bytes, bytes]]:
    """Yield the type and the payload of each ISO base media box in `data`."""
    offset = 0
    while offset + 8 <= len(data):
        size, box_type = struct.unpack_from(">I4s", data, offset)
        header_size = 16 if size == 1 else 8
        if size == 1:
            size = int.from_bytes(data[offset + 8 : offset + 16])
        end = offset + max(size, header_size) if size else len(data)
        yield box_type, data[offset + header_size : end]
        offset = end


def _read_icc_code_points(profile: bytes) -> tuple[int, int, bool] | None:
    """Return the `cicp` tag, by which an ICC 4.4 profile declares HDR."""
    table = profile[_ICC_TAG_TABLE_OFFSET:]
    for start in range(4, min(4 + 12 * int.from_bytes(table[:4]), len(table)), 12):
        if table[start : start + 4] == b"cicp":
            offset = int.from_bytes(table[start + 4 : start + 8])
            return profile[offset + 8], profile[offset + 9], bool(profile[offset + 11])
    return None


def _read_png_color_space(image: Image.Image) -> ColorSpace | None:
    gamma, chromaticities = image.info.get("gamma", 0), image.info.get("chromaticity")
    if "srgb" in image.info:
        return SRGB
    if not gamma and not chromaticities:
        return None
    is_srgb_curve = not gamma or _SRGB_GAMMA_RANGE[0] < gamma < _SRGB_GAMMA_RANGE[1]
    return ColorSpace(
        tuple(chromaticities or SRGB.chromaticities),
        SRGB.curve if is_srgb_curve else TransferCurve(1 / gamma),
    )


def _read_dcf_color_space(image: Image.Image) -> ColorSpace | None:
    """A camera set to Adobe RGB embeds no profile, and writes the interoperability index R03."""
    exif = image.getexif()
    details = exif.get_ifd(ExifTags.IFD.Exif)
    if details.get(ExifTags.Base.ColorSpace) == _EXIF_UNCALIBRATED:
        interop = exif.get_ifd(ExifTags.IFD.Interop) if ExifTags.IFD.Interop in details else {}
        return ADOBE_RGB if interop.get(ExifTags.Interop.InteropIndex) == "R03" else None
    return None


Conversion = Callable[[Image.Image], Image.Image]

# Industrial cameras save these depths in 16-bit files, without scaling them up.
_SENSOR_BITS = (8, 10, 12, 14, 16)
_WHITE_IS_ZERO = 0
_GRAIN_SAMPLES = 120
# The median difference between adjacent samples of a photo, as a fraction of its range.
_MIN_GRAIN = 0.007
_HEIGHT_MAP = Message(
    "this looks like a height map, not a photo; export the scan as a point cloud, in PLY or XYZ",
    id="photo.height_map",
)
# The arguments of Pillow's decoders for a file with 16 bits per channel.
_DEEP_COLOR_RAW_MODE = re.compile(r"(RGB.?|LA);16[BLN]|'RGB', 65535")


def is_deep_gray(image: Image.Image) -> bool:
    return image.mode.startswith(("I", "F"))


def make_8_bit_conversion(image: Image.Image, space: ColorSpace | None) -> Conversion:
    """Return the conversion of any band of `image` to the mode L, RGB or CMYK.

    Deep grey is also converted from `space` to sRGB, while its dark levels are still distinct.
    """
    if is_deep_gray(image):
        return _make_deep_gray_conversion(image, space)
    mode = {"1": "L", "L": "L", "LA": "L", "CMYK": "CMYK"}.get(image.mode, "RGB")
    if image.has_transparency_data:
        return lambda band: _composite_on_black(band).convert(mode)
    return lambda band: band if band.mode == mode else band.convert(mode)


def _composite_on_black(image: Image.Image) -> Image.Image:
    return Image.alpha_composite(Image.new("RGBA", image.size, "black"), image.convert("RGBA"))


def _make_deep_gray_conversion(image: Image.Image, space: ColorSpace | None) -> Conversion:
    """Keep the top 8 of the bits in use. Pillow's own conversion would clip them to white."""
    tags = getattr(image, "tag_v2", {})
    stored_bits = tags.get(ExifTags.Base.BitsPerSample, (16,))[0]
    levels = np.asarray(image)
    if _is_height_map(levels):
        raise InputRejectedError(_HEIGHT_MAP)
    if image.mode == "F" or not 8 <= stored_bits <= 16 or levels.min() < 0:
        raise InputRejectedError(
            Message(
                "the photo has signed or 32-bit pixels; save it with 8 or 16 bits",
                id="photo.unsupported_depth",
            )
        )
    bits = _infer_sensor_bits(int(levels.max())) if stored_bits == 16 else stored_bits
    # Pillow inverts such a TIFF only up to 8 bits.
    is_inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == _WHITE_IS_ZERO

    def convert_band(band: Image.Image) -> Image.Image:
        if space and space != SRGB:
            return Image.fromarray(convert_levels(np.asarray(band), 16, space))
        top_bits = (np.asarray(band) >> (bits - 8)).astype(np.uint8)
        return Image.fromarray(~top_bits if is_inverted else top_bits)

    return convert_band


def _is_height_map(levels: NDArray[np.generic]) -> bool:
    """In a photo of cork, the lighter or the darker part has grain. Heights are smooth in both."""
    step = max(min(levels.shape) // _GRAIN_SAMPLES, 1)
    sample = np.nan_to_num(levels[::step, ::step].astype(np.float64))
    low, high = np.percentile(sample, (1, 99))
    steps, is_lighter = np.abs(np.diff(sample)), sample[:, 1:] > (low + high) / 2
    if is_lighter.all() or not is_lighter.any():
        return False
    grain = max(np.median(steps[is_lighter]), np.median(steps[~is_lighter]))
    return bool(grain < _MIN_GRAIN * (high - low))


def _infer_sensor_bits(max_level: int) -> int:
    return next(bits for bits in _SENSOR_BITS if max_level < 1 << bits)


def is_deep_color(image: Image.Image) -> bool:
    """Return whether `image` has 16 bits per channel. Call this before loading its pixels."""
    return any(_DEEP_COLOR_RAW_MODE.search(str(tile[3])) for tile in getattr(image, "tile", ()))


def require_scaled_color(frame: Frame) -> None:
    """Reject 16-bit color that leaves its top bits unused, as Pillow keeps only the top 8."""
    bits = _infer_sensor_bits(int(frame.max()) << 8)
    if bits < 16:
        message = Message(
            "the photo uses only {bits} of its 16 bits; "
            "set the camera to save 8 bits, or to scale its levels to 16",
            id="photo.unused_bits",
            bits=bits,
        )
        raise InputRejectedError(message)


_MAX_SRGB_ROUNDING_LEVELS = 2
# For each mode of 8-bit image, the color spaces of the profiles that can describe it.
_PROFILE_MODES = {
    "L": {"GRAY": "L", "RGB ": "RGB"},
    "RGB": {"RGB ": "RGB"},
    "CMYK": {"CMYK": "CMYK"},
}


def make_srgb_conversion(image: Image.Image, space: ColorSpace | None) -> Conversion:
    """Return the conversion of any 8-bit band of `image` to the mode L or RGB.

    `space`, if given, is used instead of the ICC profile.
    """
    profile = None if space else image.info.get("icc_profile")

    def convert_band(band: Image.Image) -> Image.Image:
        mode = "L" if band.mode == "L" else "RGB"
        if profile and (transform := _build_icc_transform(profile, band.mode)):
            band = transform.apply(_convert_mode(band, transform.input_mode))
        band = _convert_mode(band, mode)
        if space and space != SRGB:
            return Image.fromarray(convert_levels(np.asarray(band), 8, space))
        return band

    return convert_band


def is_in_srgb(image: Image.Image) -> bool:
    profile = image.info.get("icc_profile")
    return not (profile and _build_icc_transform(profile, image.mode))


def _convert_mode(image: Image.Image, mode: str) -> Image.Image:
    return image if image.mode == mode else image.convert(mode)


@lru_cache(maxsize=8)
def _build_icc_transform(profile: bytes, image_mode: str) -> ImageCms.ImageCmsTransform | None:
    """Return the transform from `profile` to sRGB, or None if the pixels need none."""
    try:
        source = ImageCms.ImageCmsProfile(io.BytesIO(profile))
        mode = _PROFILE_MODES[image_mode].get(source.profile.xcolor_space)
        if mode is None:
            return None
        transform = ImageCms.buildTransform(source, ImageCms.createProfile("sRGB"), mode, "RGB")
    except (OSError, ImageCms.PyCMSError):
        message = Message(
            "the photo's colour profile is damaged; save or copy it again",
            id="photo.profile_damaged",
        )
        raise InputRejectedError(message) from None
    return None if _is_srgb(transform) else transform


def _is_srgb(transform: ImageCms.ImageCmsTransform) -> bool:
    """Makers' sRGB profiles have many names, and differ from each other only by rounding."""
    steps = np.arange(15, 256, 30, dtype=np.uint8)
    colors = np.stack(np.meshgrid(steps, steps, steps), axis=-1).reshape(1, -1, 3)
    before = Image.fromarray(colors).convert(transform.input_mode)
    change = np.asarray(transform.apply(before), np.int16) - np.asarray(before.convert("RGB"))
    return bool(np.abs(change).max() <= _MAX_SRGB_ROUNDING_LEVELS)
