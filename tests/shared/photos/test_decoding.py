import io
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageCms, TiffImagePlugin

from cork_shared.core.errors import InputRejectedError
from cork_shared.photos import decoding
from cork_shared.photos.decoding import open_photo, read_photo
from cork_shared.testcard import draw_test_card
from cork_shared.types import PIXEL, Circle

RGB = draw_test_card()[40:140, 30:190]
GRAY = RGB[..., 1]
ORIENTATION = 0x0112


def save_and_read(tmp_path, image, name, **options):
    image.save(tmp_path / name, **options)
    return read_photo(tmp_path / name)


@pytest.mark.parametrize("name", ["a.png", "a.BMP", "rolha nº 1.tif", "a.ppm"])
def test_read_photo_lossless_format_is_exact(tmp_path, name):
    assert np.array_equal(save_and_read(tmp_path, Image.fromarray(RGB), name), RGB)


@pytest.mark.parametrize("name", ["a.png", "a.tif", "a.pgm"])
@pytest.mark.parametrize("factor", [256, 257])
def test_read_photo_16_bit_gray_keeps_levels(tmp_path, name, factor):
    deep = Image.fromarray(GRAY.astype(np.uint16) * factor)
    assert np.array_equal(save_and_read(tmp_path, deep, name), GRAY)


@pytest.mark.parametrize("progressive", [False, True])
@pytest.mark.parametrize("subsampling", ["4:4:4", "4:2:2", "4:2:0"])
@pytest.mark.parametrize("junk", [b"", b"junk"])
def test_read_photo_jpeg_matches_pillow(tmp_path, progressive, subsampling, junk):
    file, path = io.BytesIO(), tmp_path / "a.jpg"
    odd_sized = Image.fromarray(RGB[:99, :157])
    odd_sized.save(file, "JPEG", progressive=progressive, subsampling=subsampling)
    # Some cameras leave bytes before a marker, which libjpeg only warns of.
    path.write_bytes(file.getvalue().replace(b"\xff\xda", junk + b"\xff\xda", 1))
    with Image.open(path) as image:
        assert np.array_equal(read_photo(path), np.asarray(image))


def test_read_photo_expands_palette(tmp_path):
    image = Image.fromarray(RGB).quantize(200)
    colors = np.array(image.getpalette(), np.uint8).reshape(-1, 3)
    assert np.array_equal(save_and_read(tmp_path, image, "a.png"), colors[np.asarray(image)])


def test_read_photo_composites_transparency_on_black(tmp_path):
    opaque = GRAY > 60
    frame = save_and_read(
        tmp_path, Image.fromarray(np.dstack([RGB, opaque * np.uint8(255)])), "a.png"
    )
    assert np.array_equal(frame, RGB * opaque[..., None])


@pytest.mark.parametrize("name", ["a.jpg", "a.tif", "a.png"])
@pytest.mark.parametrize(("orientation", "quarter_turns"), [(3, 2), (6, 1), (8, 3)])
def test_read_photo_applies_exif_orientation(tmp_path, name, orientation, quarter_turns):
    exif = Image.Exif()
    exif[ORIENTATION] = orientation
    options = {"quality": 98} if name == "a.jpg" else {}
    frame = save_and_read(
        tmp_path, Image.fromarray(np.rot90(RGB, quarter_turns)), name, exif=exif, **options
    )
    assert np.abs(frame.astype(int) - RGB).mean() < 2


@pytest.mark.parametrize("name", ["IMG_1.HEIC", "renamed.jpg"])
def test_open_photo_reads_rotated_heic_with_any_suffix(tmp_path, name):
    (tmp_path / name).write_bytes(Path(__file__).with_name("test-card-turned.heic").read_bytes())
    photo = open_photo(tmp_path / name)
    assert np.abs(photo.frame.astype(int) - RGB).mean() < 3
    assert photo.camera == "Apple iPhone 15"


WITHOUT_PILLOW_HEIF = """
import sys
sys.modules["pillow_heif"] = None
import cork_device.cli.commands, cork_device.acquisition.replay_source
from cork_shared.core.errors import InputRejectedError
from cork_shared.photos.decoding import read_photo
for path in sys.argv[1:]:
    try:
        print(read_photo(path).shape)
    except InputRejectedError as rejection:
        print(str(rejection).removeprefix(f"{path}: "))
"""


def test_read_photo_without_pillow_heif_refuses_only_heic(tmp_path):
    Image.fromarray(RGB).save(tmp_path / "a.avif", speed=10)
    (tmp_path / "text.jpg").write_bytes(b"grade,count")
    heic_path = Path(__file__).with_name("test-card-turned.heic")
    paths = tmp_path / "a.avif", heic_path, tmp_path / "text.jpg"
    output = subprocess.check_output([sys.executable, "-c", WITHOUT_PILLOW_HEIF, *paths], text=True)
    assert output.splitlines() == [
        "(100, 160, 3)",
        "HEIC photos are read only on the laptop; save the photo as JPEG",
        "not a photo that can be read; save it as PNG, JPEG, TIFF or BMP",
    ]


def test_read_photo_reads_avif_with_any_suffix(tmp_path):
    frame = save_and_read(
        tmp_path, Image.fromarray(RGB), "a.jpg", format="AVIF", quality=95, speed=10
    )
    assert np.abs(frame.astype(int) - RGB).mean() < 3


@pytest.mark.parametrize(
    ("make", "model", "camera"),
    [("NIKON CORPORATION", "NIKON D90\0", "NIKON D90"), ("", "X1 ", "X1"), ("", "", None)],
)
def test_open_photo_camera_name_omits_repeated_make(tmp_path, make, model, camera):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Make: make, ExifTags.Base.Model: model})
    Image.fromarray(RGB).save(tmp_path / "a.jpg", exif=exif)
    assert open_photo(tmp_path / "a.jpg").camera == camera


@pytest.mark.parametrize("name", ["a.jpg", "a.png"])
@pytest.mark.parametrize(("max_pixels", "reduction"), [(8000, 2), (3000, 4)])
def test_open_photo_downscales_large_photo(tmp_path, monkeypatch, name, max_pixels, reduction):
    monkeypatch.setattr(decoding, "MAX_FULL_SIZE_PIXELS", 10_000)
    monkeypatch.setattr(decoding, "MAX_REDUCED_PIXELS", max_pixels)
    monkeypatch.setattr(decoding, "_BAND_PIXELS", 1000)
    Image.fromarray(RGB).save(tmp_path / name, quality=98, subsampling=0)
    photo = open_photo(tmp_path / name)
    blocks = RGB.reshape(100 // reduction, reduction, 160 // reduction, reduction, 3)
    assert np.abs(photo.frame - blocks.mean(axis=(1, 3))).mean() < 1
    middle_of_first_block = (reduction - 1) * PIXEL // 2
    assert photo.to_file_coordinates(Circle(0, 0, 50)) == (
        *[middle_of_first_block] * 2,
        50 * reduction,
    )


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
@pytest.mark.parametrize("bits", [10, 12, 14])
def test_read_photo_infers_sensor_bit_depth(tmp_path, name, bits):
    deep = Image.fromarray(GRAY.astype(np.uint16) << (bits - 8))
    assert np.array_equal(save_and_read(tmp_path, deep, name), GRAY)


@pytest.mark.parametrize("kind", [np.uint16, np.float32])
def test_read_photo_rejects_height_map(tmp_path, kind):
    y, x = np.mgrid[-16:16:0.1, -16:16:0.1]
    heights_mm = np.where(np.hypot(x, y) < 12, 8 + 0.03 * x - (np.hypot(x - 3, y) < 2), 1)
    heights_mm += np.random.default_rng(1).normal(0, 0.01, x.shape)
    with pytest.raises(InputRejectedError, match="height map"):
        save_and_read(tmp_path, Image.fromarray((5000 * heights_mm).astype(kind)), "a.tif")


def encode_16_bit_color_png(levels):
    rows = b"".join(b"\0" + row.tobytes() for row in levels.astype(">u2"))
    return make_png(*levels.shape[1::-1], bits=16, color_type=2, pixels=zlib.compress(rows))


def test_read_photo_16_bit_color_must_be_scaled(tmp_path):
    (tmp_path / "a.png").write_bytes(encode_16_bit_color_png(RGB.astype(np.uint16) << 8))
    assert np.array_equal(read_photo(tmp_path / "a.png"), RGB)
    (tmp_path / "a.png").write_bytes(encode_16_bit_color_png(RGB.astype(np.uint16) << 4))
    with pytest.raises(InputRejectedError, match="only 12 of its 16 bits"):
        read_photo(tmp_path / "a.png")


def test_read_photo_inverts_white_is_zero_tiff(tmp_path):
    negative = Image.fromarray(~(GRAY.astype(np.uint16) * 257))
    white_is_zero = {ExifTags.Base.PhotometricInterpretation: 0}
    assert np.array_equal(save_and_read(tmp_path, negative, "a.tif", tiffinfo=white_is_zero), GRAY)


SRGB = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
RED_IS_BLUE = SRGB.replace(b"rXYZ", b"?XYZ").replace(b"bXYZ", b"rXYZ").replace(b"?XYZ", b"bXYZ")


@pytest.mark.parametrize("name", ["a.png", "a.tif"])
def test_read_photo_applies_icc_profile_unless_srgb(tmp_path, name):
    swapped = save_and_read(
        tmp_path, Image.fromarray(RGB[..., ::-1]), name, icc_profile=RED_IS_BLUE
    )
    assert np.abs(swapped.astype(int) - RGB).max() <= 1
    assert np.array_equal(
        save_and_read(tmp_path, Image.fromarray(RGB), name, icc_profile=SRGB), RGB
    )


def test_read_photo_rejects_damaged_icc_profile(tmp_path):
    with pytest.raises(InputRejectedError, match="colour profile is damaged"):
        save_and_read(tmp_path, Image.fromarray(RGB), "a.png", icc_profile=SRGB[:100])


@pytest.mark.parametrize("name", ["a.tif", "a.gif", "a.png", "a.webp"])
def test_read_photo_rejects_multiple_pages(tmp_path, name):
    with pytest.raises(InputRejectedError, match="several pages"):
        extra_pages = [Image.fromarray(~RGB)]
        save_and_read(
            tmp_path, Image.fromarray(RGB), name, save_all=True, append_images=extra_pages
        )


def test_read_photo_ignores_tiff_preview_page(tmp_path):
    buffer = io.BytesIO()
    with TiffImagePlugin.AppendingTiffWriter(buffer) as pages:
        for is_preview, pixels in enumerate([RGB, RGB[::4, ::4]]):
            kind = {ExifTags.Base.NewSubfileType: is_preview}
            Image.fromarray(pixels).save(pages, "TIFF", tiffinfo=kind)
            pages.newFrame()
    (tmp_path / "a.tif").write_bytes(buffer.getvalue())
    assert np.array_equal(read_photo(tmp_path / "a.tif"), RGB)


def test_read_photo_rejects_raw_file_with_preview(tmp_path):
    with pytest.raises(InputRejectedError, match="raw file"):
        save_and_read(tmp_path, Image.fromarray(RGB), "a.NEF", format="TIFF")


def make_png(width, height, bits=8, color_type=0, pixels=b""):
    def encode_chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = encode_chunk(
        b"IHDR" + struct.pack(">IIBBBBB", width, height, bits, color_type, 0, 0, 0)
    )
    return b"\x89PNG\r\n\x1a\n" + header + encode_chunk(b"IDAT" + pixels)


def encode_test_image(kind):
    file = io.BytesIO()
    Image.fromarray(RGB).save(file, kind)
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"grade,count\n", "not a photo"),
        (encode_test_image("PNG")[:3000], "cut off"),
        (encode_test_image("JPEG")[:1500], "cut off"),
        (make_png(15_000, 14_001), "210 megapixels"),
        (make_png(60_000, 60_000), "210 megapixels"),
        (make_png(64_000_000, 1), "30,000 pixels a side"),
        (make_png(1, 30_001), "30,000 pixels a side"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_read_photo_error_names_file_and_cause(tmp_path, content, cause):
    (tmp_path / "bad.png").write_bytes(content)
    with pytest.raises(InputRejectedError, match=f"bad.png: .*{cause}"):
        read_photo(tmp_path / "bad.png")


@given(st.sampled_from(["PNG", "JPEG", "BMP", "TIFF"]), st.integers(0, 150), st.integers(0, 255))
def test_read_photo_with_corrupt_header_reads_or_rejects(tmp_path_factory, kind, offset, byte):
    content = bytearray(encode_test_image(kind))
    content[offset] = byte
    path = tmp_path_factory.getbasetemp() / "damaged.img"
    path.write_bytes(content)
    try:
        assert read_photo(path).dtype == np.uint8
    except InputRejectedError as rejection:
        assert rejection.file == str(path)
