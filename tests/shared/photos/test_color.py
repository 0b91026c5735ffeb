"""Files encoded here with published matrices and curves must decode to the original sRGB."""

import io
import struct

import numpy as np
import pytest
from PIL import ExifTags, Image, ImageCms, PngImagePlugin

from cork_shared.core.errors import InputRejectedError
from cork_shared.photos.decoding import may_be_linear, read_photo
from cork_shared.testcard import draw_test_card

RGB = draw_test_card()[40:140, 30:190]
LINEAR = np.where(RGB <= 10, RGB / 255 / 12.92, ((RGB / 255 + 0.055) / 1.055) ** 2.4)
# From linear sRGB, as in SMPTE EG 432-1, ITU-R BT.2087 and the Adobe RGB (1998) specification.
TO_P3 = [[0.8225, 0.1775, 0], [0.0332, 0.9668, 0], [0.0171, 0.0724, 0.9105]]
TO_BT2020 = [[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]]
TO_ADOBE = [[0.7152, 0.2848, 0], [0, 1, 0], [0, 0.0412, 0.9588]]
SRGB_PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()


def encode_srgb(light):
    return np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)


def encode_bt709(light):
    return np.where(light < 0.018, 4.5 * light, 1.099 * light**0.45 - 0.099)


def encode_gamma_2_2(light):
    return light ** (1 / 2.2)


def make_image(matrix, encode):
    return Image.fromarray(np.rint(255 * encode(LINEAR @ np.transpose(matrix))).astype(np.uint8))


def write_png(path, image, chunks, **options):
    info = PngImagePlugin.PngInfo()
    for chunk_type, payload in chunks.items():
        info.add(chunk_type, payload)
    image.save(path, "PNG", pnginfo=info, **options)
    return path


def write_tagged(path, image, primaries, transfer, **options):
    if path.suffix == ".png":
        write_png(path, image, {b"cICP": bytes([primaries, transfer, 0, 1])}, **options)
    elif path.suffix == ".heic":
        code_points = {"color_primaries": primaries, "transfer_characteristics": transfer}
        image.save(path, quality=-1, chroma=444, matrix_coefficients=6, **code_points, **options)
    else:
        buffer = io.BytesIO()
        image.save(buffer, "AVIF", quality=100, subsampling="4:4:4", speed=10, **options)
        start, data = buffer.getvalue().index(b"colrnclx") + 8, bytearray(buffer.getvalue())
        struct.pack_into(">HH", data, start, primaries, transfer)
        path.write_bytes(data)
    return path


def measure_error(path):
    return np.abs(read_photo(path).astype(int) - RGB).mean()


@pytest.mark.parametrize("name", ["a.png", "a.avif", "a.heic"])
@pytest.mark.parametrize(
    ("primaries", "transfer", "matrix", "encode"),
    [
        (12, 13, TO_P3, encode_srgb),
        (9, 14, TO_BT2020, encode_bt709),
        (1, 8, np.eye(3), lambda light: light),
    ],
)
def test_read_photo_converts_cicp(tmp_path, name, primaries, transfer, matrix, encode):
    image = make_image(matrix, encode)
    assert np.abs(np.asarray(image, int) - RGB).mean() > 2
    assert measure_error(write_tagged(tmp_path / name, image, primaries, transfer)) < 1.5


@pytest.mark.parametrize("name", ["a.png", "a.avif", "a.heic"])
@pytest.mark.parametrize(("transfer", "expected"), [(16, "PQ"), (18, "HLG")])
def test_read_photo_refuses_hdr(tmp_path, name, transfer, expected):
    with pytest.raises(InputRejectedError, match=rf"HDR \({expected}\)"):
        read_photo(write_tagged(tmp_path / name, Image.fromarray(RGB), 9, transfer))


@pytest.mark.parametrize("name", ["a.png", "a.avif"])
def test_read_photo_refuses_hdr_beside_icc_profile(tmp_path, name):
    path = write_tagged(tmp_path / name, Image.fromarray(RGB), 9, 18, icc_profile=SRGB_PROFILE)
    with pytest.raises(InputRejectedError, match="HDR"):
        read_photo(path)


def test_read_photo_refuses_hdr_icc_profile(tmp_path):
    profile = bytearray(SRGB_PROFILE.replace(b"cprt", b"cicp", 1))
    (offset,) = struct.unpack_from(">I", profile, profile.index(b"cicp") + 4)
    profile[offset : offset + 12] = b"cicp\0\0\0\0" + bytes([9, 16, 0, 1])
    Image.fromarray(RGB).save(tmp_path / "a.jpg", icc_profile=bytes(profile))
    with pytest.raises(InputRejectedError, match=r"HDR \(PQ\)"):
        read_photo(tmp_path / "a.jpg")


def test_read_photo_ignores_nclx_of_non_primary_item(tmp_path):
    path = write_tagged(tmp_path / "a.avif", Image.fromarray(RGB), 9, 16)
    data = bytearray(path.read_bytes())
    # `colr` is the last of the primary item's four properties. Index 0 is no property.
    data[data.index(b"ipma") + 18] = 0
    path.write_bytes(data)
    assert measure_error(path) < 1


@pytest.mark.parametrize(
    "chunks", [{b"cICP": bytes([10, 17, 0, 1])}, {b"cHRM": bytes(32)}], ids=["xyz", "singular"]
)
def test_read_photo_refuses_unsupported_color_space(tmp_path, chunks):
    with pytest.raises(InputRejectedError, match="colour space is not supported"):
        read_photo(write_png(tmp_path / "a.png", Image.fromarray(RGB), chunks))


SRGB_CHRM = struct.pack(">8I", 31270, 32900, 64000, 33000, 30000, 60000, 15000, 6000)
P3_CHRM = struct.pack(">8I", 31270, 32900, 68000, 32000, 26500, 69000, 15000, 6000)


@pytest.mark.parametrize(
    "chunks",
    [
        {b"gAMA": (45455).to_bytes(4), b"cHRM": SRGB_CHRM},
        {b"gAMA": (100_000).to_bytes(4), b"sRGB": b"\0"},
        {b"cICP": bytes([1, 13, 0, 1])},
    ],
)
def test_read_photo_keeps_srgb_png_exact(tmp_path, chunks):
    assert measure_error(write_png(tmp_path / "a.png", Image.fromarray(RGB), chunks)) == 0


def test_read_photo_converts_png_gamma_and_chromaticities(tmp_path):
    image = make_image(TO_P3, lambda light: light ** (1 / 1.8))
    chunks = {b"gAMA": (55556).to_bytes(4), b"cHRM": P3_CHRM}
    assert measure_error(write_png(tmp_path / "a.png", image, chunks)) < 0.6


def test_read_photo_expands_narrow_range_png(tmp_path):
    image = Image.fromarray(np.rint(16 + RGB / 255 * 219).astype(np.uint8))
    assert (
        measure_error(write_png(tmp_path / "a.png", image, {b"cICP": bytes([1, 13, 0, 0])})) < 0.6
    )


def test_read_photo_converts_linear_16_bit_gray_exactly(tmp_path):
    image = Image.fromarray(np.rint(65535 * LINEAR[..., 1]).astype(np.uint16))
    path = write_png(tmp_path / "a.png", image, {b"gAMA": (100_000).to_bytes(4)})
    assert np.array_equal(read_photo(path), RGB[..., 1])
    assert not may_be_linear(path)
    assert may_be_linear(write_png(path, image, {}))


def test_read_photo_converts_dcf_adobe_rgb(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.IFD.Exif] = {
        ExifTags.Base.ColorSpace: 0xFFFF,
        ExifTags.IFD.Interop: {ExifTags.Interop.InteropIndex: "R03"},
    }
    image = make_image(TO_ADOBE, encode_gamma_2_2)
    image.save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    assert measure_error(tmp_path / "a.jpg") < 1
