import pytest
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import IFDRational

from cork_shared.photos.cameras import is_known_camera, list_distinct_cameras
from cork_shared.photos.decoding import open_photo

Tag = ExifTags.Base


@pytest.mark.parametrize("name", ["a.jpg", "a.png", "a.tif", "a.heic"])
@pytest.mark.parametrize(
    ("lens_tags", "expected"),
    [
        ({Tag.FocalLength: IFDRational(222, 100), Tag.FocalLengthIn35mmFilm: 26}, "X1 [2.22 mm]"),
        ({Tag.FocalLength: IFDRational(0, 0), Tag.FocalLengthIn35mmFilm: 26}, "X1 [26 mm eq.]"),
        ({Tag.FocalLengthIn35mmFilm: 0, Tag.LensModel: "wide [f/2]\0"}, "X1 [wide f/2]"),
        ({Tag.FocalLengthIn35mmFilm: 0}, "X1"),
    ],
)
def test_open_photo_names_lens(tmp_path, name, lens_tags, expected):
    exif = Image.Exif()
    exif.update({Tag.Model: "X1", Tag.Orientation: 6, ExifTags.IFD.Exif: lens_tags})
    Image.new("RGB", (64, 48)).save(tmp_path / name, exif=exif.tobytes())
    assert open_photo(tmp_path / name).camera == expected


def test_open_photo_keeps_lens_in_long_model(tmp_path):
    exif = Image.Exif()
    exif[Tag.Model] = "x" * 64 + " [5.96 mm]"
    Image.new("RGB", (8, 8)).save(tmp_path / "a.png", exif=exif)
    assert open_photo(tmp_path / "a.png").camera == exif[Tag.Model]


@pytest.mark.parametrize(
    ("name", "known_name", "expected"),
    [
        ("X1 [6 mm]", "X1 [6 mm]", True),
        ("X1 [6 mm]", "X1", True),
        ("X1", "X1 [6 mm]", True),
        ("X1 [2 mm]", "X1 [6 mm]", False),
        ("X1 Pro [6 mm]", "X1", False),
    ],
)
def test_is_known_camera_compares_lenses_where_both_have_one(name, known_name, expected):
    assert is_known_camera(name, [known_name]) == expected


def test_list_distinct_cameras_prefers_name_with_lens():
    assert list_distinct_cameras(["X1", "X1 [6 mm]", "X2"]) == ["X1 [6 mm]", "X2"]
