"""Without reference corks, a changed camera or light holds a batch back."""

import shutil

import numpy as np
import pytest
from PIL import ExifTags, Image

from cork_host.grading.batch import GradingOptions, grade_pieces
from cork_host.grading.evaluation import evaluate_model
from cork_host.synthetic import write_dataset
from cork_host.training.dataset_training import train_model
from cork_host.training.model_file import open_grader
from cork_shared.camera_normalization.batch_check import (
    BATCH_SHIFT,
    MIN_BATCH_SIZE,
    UNTESTED_FORMAT,
    BatchChecker,
)
from cork_shared.camera_normalization.domain_shift import FEW_COLORS, GRAYSCALE_PHOTO
from cork_shared.core.errors import ModelError
from cork_shared.photos.decoding import read_photo
from cork_shared.photos.discovery import find_pieces
from cork_shared.pipeline import Grader, detect_pieces, extract_features
from cork_shared.pipeline import grade_pieces as grade_scene
from cork_shared.scene import Scene
from tests.support.camera_distortions import apply_distortions, quantize_palette
from tests.support.paths import FROZEN_DIRECTORY


@pytest.fixture(scope="module")
def unseen(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("unseen"), 10, seed=2, grades=3, size=(320, 240))


@pytest.fixture(scope="module")
def grader(model):
    return open_grader(model)


def flatten_tones(image):
    return image.point(lambda level: round(255 * (level / 255) ** 0.92))


def copy_photos(photos, directory, convert=lambda image: image, **options):
    for photo in photos:
        (directory / photo.parent.name).mkdir(parents=True, exist_ok=True)
        with Image.open(photo) as image:
            target = directory / photo.parent.name / photo.name
            convert(image).save(target, compress_level=1, **options)
    return directory


def list_results(grader, *paths):
    results = []
    grade_pieces(grader, find_pieces(paths), GradingOptions(), show=results.append)
    assert all(graded.records[0]["status"] == graded.scene.piece.status for graded in results)
    return [graded.scene.piece for graded in results]


def list_reasons(grader, *paths):
    return [piece.reason for piece in list_results(grader, *paths)]


@pytest.mark.parametrize("grade", ["", "Flor", "Superior"])
def test_run_through_training_camera_is_not_held_back(grader, unseen, grade):
    assert not {BATCH_SHIFT, UNTESTED_FORMAT} & set(list_reasons(grader, unseen / grade))


def test_run_with_another_tone_curve_is_held_back(grader, unseen, tmp_path):
    copy_photos(unseen.glob("*/*.png"), tmp_path, flatten_tones)
    pieces = list_results(grader, tmp_path)
    assert {piece.status for piece in pieces} == {"unsure"}
    assert sum(piece.reason is BATCH_SHIFT for piece in pieces) > len(pieces) / 2
    assert evaluate_model(grader, tmp_path).unsure_count == len(pieces)


def test_change_within_run_is_held_back(grader, unseen, tmp_path):
    shutil.copytree(unseen, tmp_path, dirs_exist_ok=True)
    copy_photos(unseen.glob("Superior/*.png"), tmp_path, flatten_tones)
    directories = [tmp_path / grade for grade in ("Flor", "Extra", "Superior")]
    statuses = [piece.status for piece in list_results(grader, *directories)]
    assert statuses[-10:] == ["unsure"] * 10
    assert "graded" in statuses[:5]


def test_one_cork_shown_repeatedly_is_no_evidence(grader, unseen):
    checker = grader.batch_checker
    for piece in list_results(grader, unseen / "Extra"):
        assert checker.check_tray([grader.observe_piece(piece)] * 100) is None


def test_tray_with_another_tone_curve_is_held_back(grader, unseen):
    def grade_as_tray(convert):
        pieces = []
        for files in find_pieces([unseen / "Extra"]):
            frames = [np.array(convert(Image.fromarray(read_photo(file)))) for file in files.files]
            pieces += extract_features(detect_pieces(frames), grader).pieces
        return grade_scene(Scene(tuple(pieces), is_tray=True), grader)

    assert grade_as_tray(lambda image: image).abstain_reason is None
    assert grade_as_tray(flatten_tones).abstain_reason is BATCH_SHIFT


def test_small_batch_needs_training_size(grader, unseen, tmp_path):
    photos = sorted(unseen.glob("Extra/*.png"))[: 2 * MIN_BATCH_SIZE]

    def narrow(image):
        return image.crop((4, 0, 316, 240))

    assert UNTESTED_FORMAT in list_reasons(grader, copy_photos(photos[2:], tmp_path, narrow))
    assert UNTESTED_FORMAT not in list_reasons(grader, copy_photos(photos, tmp_path, narrow))
    portrait = copy_photos(photos[:4], tmp_path / "portrait", lambda i: i.rotate(90, expand=True))
    assert UNTESTED_FORMAT not in list_reasons(grader, portrait)


@pytest.mark.parametrize("join", [np.hstack, np.vstack])
def test_joined_photos_have_training_size(grader, unseen, join):
    frames = [read_photo(path) for path in sorted(unseen.glob("Extra/*.png"))[:2]]
    assert grader.observe_scene(grader.grade([join(frames)])).has_training_format
    assert not grader.observe_scene(grader.grade([join(frames)[4:]])).has_training_format


def test_small_batch_needs_training_camera_name(writable_dataset, unseen, tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Model] = "Pixel 8"
    copy_photos(
        list(writable_dataset.glob("*/*.png")), writable_dataset, Image.Image.copy, exif=exif
    )
    grader = Grader(train_model(writable_dataset).trained.model)
    photos = sorted(unseen.glob("Extra/*.png"))[:6]
    assert UNTESTED_FORMAT in list_reasons(grader, copy_photos(photos, tmp_path / "stripped"))
    named = copy_photos(photos, tmp_path / "named", exif=exif)
    assert UNTESTED_FORMAT not in list_reasons(grader, named)


def test_model_without_baseline_tests_color(model, unseen, tmp_path):
    grader = open_grader(model)
    grader.model.camera.extensions.clear()
    grader.batch_checker = BatchChecker(grader.model)
    assert BATCH_SHIFT not in list_reasons(grader, unseen)
    copy_photos(unseen.glob("*/*.png"), tmp_path, flatten_tones)
    assert BATCH_SHIFT in list_reasons(grader, tmp_path)


def test_truncated_baseline_is_damage(model):
    damaged = open_grader(model).model
    damaged.camera.extensions["batch"] = damaged.camera.extensions["batch"][:-1]
    with pytest.raises(ModelError, match="damaged"):
        BatchChecker(damaged)


def test_format_1_model_holds_back_gray_and_palette_photos():
    directory = FROZEN_DIRECTORY / "format-1"
    grader = open_grader(directory / "ordinal.cork")
    frames = [read_photo(directory / f"piece_{head}.png") for head in "ab"]
    assert grader.grade([frame[..., 1].copy() for frame in frames]).piece.reason is GRAYSCALE_PHOTO
    assert grader.grade(apply_distortions(frames, quantize_palette)).piece.reason is FEW_COLORS
