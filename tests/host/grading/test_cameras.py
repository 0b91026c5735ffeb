import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from cork_host.dataset.photo_stream import SceneFiles
from cork_host.dataset.scenes import LINEAR_LEVELS, load_scene
from cork_host.grading.batch import GradingOptions, grade_pieces
from cork_host.grading.files import grade_scene
from cork_host.training.dataset_training import train_model
from cork_host.training.model_file import open_grader
from cork_host.util.progress import Progress
from cork_shared.photos.discovery import find_pieces
from cork_shared.pipeline import Grader
from tests.support.paths import FROZEN_DIRECTORY


class Watcher(Progress):
    def __init__(self):
        self.steps, self.warnings = [], []

    def advance(self, stage, done=0, total=None):
        self.steps.append((str(stage), done, total))

    def warn(self, warning):
        self.warnings.append(str(warning))


def name_camera(folder, camera, focal_length=None):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = camera
    if focal_length:
        exif[ExifTags.IFD.Exif] = {ExifTags.Base.FocalLengthIn35mmFilm: focal_length}
    for photo in folder.rglob("*.png"):
        with Image.open(photo) as image:
            image.copy().save(photo, exif=exif, compress_level=1)


@pytest.fixture
def two_pieces(dataset, tmp_path):
    (tmp_path / "new").mkdir()
    for photo in sorted((dataset / "Extra").iterdir())[:4]:
        shutil.copy(photo, tmp_path / "new")
    return tmp_path / "new"


def test_a_mix_of_cameras_is_told_and_a_third_camera_is_unsure(
    writable_dataset, two_pieces, capsys
):
    name_camera(writable_dataset / "Flor", "Pixel 8")
    name_camera(writable_dataset / "Extra", "iPhone 15")
    watcher = Watcher()
    grader = Grader(train_model(writable_dataset, progress=watcher).trained.model)
    (warning,) = watcher.warnings
    assert "different cameras (Pixel 8, iPhone 15)" in warning
    assert ("Measuring the pieces", 36, 36) in watcher.steps

    for camera, status in ("iPhone 15", "graded"), ("Galaxy S24", "unsure"):
        name_camera(two_pieces, camera)
        assert grade_pieces(grader, find_pieces([two_pieces]), GradingOptions()).counts == {
            status: 2
        }
    assert capsys.readouterr() == ("", "")


@pytest.mark.parametrize(("mode", "cause"), [("L", "is grey"), ("P", "a few colours")])
def test_train_model_refuses_photo_that_grading_distrusts(writable_dataset, mode, cause):
    path = min((writable_dataset / "Extra").glob("*_b.png"))
    with Image.open(path) as image:
        (image.convert("L") if mode == "L" else image.quantize(64)).save(path)
    training = train_model(writable_dataset)
    (refusal,) = training.refusals
    assert (refusal.file, len(training.samples)) == (str(path), 35)
    assert cause in str(refusal)


@pytest.mark.parametrize(("trained_lens", "other_lens_status"), [(26, "unsure"), (None, "graded")])
def test_grade_pieces_compares_lens_if_model_has_one(
    writable_dataset, two_pieces, trained_lens, other_lens_status
):
    name_camera(writable_dataset / "Flor", "Pixel 8", trained_lens)
    grader = Grader(train_model(writable_dataset).trained.model)
    for focal_length, status in (26, "graded"), (13, other_lens_status):
        name_camera(two_pieces, "Pixel 8", focal_length)
        result = grade_pieces(grader, find_pieces([two_pieces]), GradingOptions())
        assert result.counts == {status: 2}


def test_grade_and_train_name_linear_levels_as_cause(writable_dataset, model):
    paths = sorted((writable_dataset / "Extra").iterdir())[:2]
    for path in paths:
        with Image.open(path) as image:
            light = (np.asarray(image.convert("L")) / 255 * 0.7) ** 2.2
        # The white corner shows that all 16 bits are in use.
        light[0, 0] = 1
        Image.fromarray((65535 * light).astype(np.uint16)).save(path)
    (files,) = find_pieces(paths)
    piece = grade_scene(open_grader(model), SceneFiles(files, *load_scene(files)), None).scene.piece
    (refusal,) = train_model(writable_dataset).refusals
    assert piece.reason == refusal.message == LINEAR_LEVELS


def test_a_model_of_format_1_is_told_once_that_retraining_would_protect_it(two_pieces):
    grader, watcher = open_grader(FROZEN_DIRECTORY / "format-1" / "ordinal.cork"), Watcher()
    grade_pieces(grader, find_pieces([two_pieces]), GradingOptions(), watcher)
    (warning,) = watcher.warnings
    assert "train it again" in warning
