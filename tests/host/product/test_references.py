"""Numbered reference corks, and spares that replace lost ones without new samples."""

import shutil

import numpy as np
import pytest

from cork_host.product.directory import create_product
from cork_host.product.editing import DatasetContents
from cork_host.product.importer import add_photos
from cork_host.product.ranking import Ranking
from cork_host.product.references import (
    enroll_from_tray,
    list_reference_numbers,
    mark_references,
    unmark_reference,
)
from cork_host.synthetic import grade_names
from cork_host.synthetic.trays import Board, make_tray, write_tray
from cork_host.training.dataset_training import train_model
from cork_shared.camera_normalization.spares import POOR_SPARE_TRAY
from cork_shared.camera_normalization.training_camera import is_spare
from cork_shared.core.errors import InputRejectedError
from cork_shared.photos.discovery import find_pieces
from cork_shared.pipeline import Grader, detect_pieces
from tests.support.camera_distortions import apply_distortions, make_contrast_curve

GRADES = grade_names(3)
ORIGINALS = [(grade, 900 + index) for index, grade in enumerate((0, 1, 1, 2))]
SPARES = [(grade, 950 + index) for index, grade in enumerate((0, 1, 1, 2))]
OTHERS = [(index % 3, 500 + index) for index in range(7)]


def photograph(corks, seed, *distortions):
    """Return the photos of a tray of `corks`, and each cork's position on its map."""
    photos = make_tray(corks, Board(3, 4), (800, 600), seed, grades=3)
    photos.frames[0][:], photos.frames[1][:] = apply_distortions(photos.frames, *distortions)
    pieces = detect_pieces(photos.frames).pieces
    centers = np.array([piece.cork.location[:2] for piece in pieces]) / 256
    distances = [np.hypot(*(centers - disks[1][:2]).T) for disks in photos[1]]
    return photos, [pieces[row.argmin()].tray_position for row in distances]


@pytest.fixture(scope="module")
def marked_workspace(tmp_path_factory):
    """A product of three trays, whose references were marked in the first, poorest first."""
    root = tmp_path_factory.mktemp("workspace")
    product = create_product(root, "Cork", "24")
    for grade, name in enumerate(GRADES):
        samples = [(grade, 10 * grade + index) for index in range(7)]
        photos, positions = photograph(ORIGINALS + samples, grade)
        write_tray(root / ".drop" / name / f"tray{grade}", photos)
        if grade == 0:
            ids = [f"tray0@{position}" for position in positions[3::-1]]
    add_photos(product, root / ".drop", first_grades=GRADES)
    mark_references(product, ids)
    return product, ids


@pytest.fixture
def product(marked_workspace, tmp_path):
    original, _ = marked_workspace
    root = shutil.copytree(original.root, tmp_path / "workspace")
    return type(original)(original.id, original.name, root, root / original.name)


def test_references_keep_their_numbers(marked_workspace, product):
    _, ids = marked_workspace
    assert list_reference_numbers(DatasetContents(product)) == dict(
        zip(ids, range(1, 5), strict=True)
    )
    unmark_reference(product, ids[1])
    references = train_model(product.directory).trained.model.references
    assert [reference.name for reference in references] == ["1", "3", "4"]


def test_spares_from_another_camera_replace_lost_references(product, tmp_path):
    photos, positions = photograph(SPARES + ORIGINALS + OTHERS[:3], 5, make_contrast_curve(0.3))
    (files,) = find_pieces(write_tray(tmp_path / "spares", photos))
    enroll_from_tray(product, files, positions[:4])
    model = train_model(product.directory).trained.model
    assert [item.name for item in model.references if is_spare(item)] == [*"5678"]

    def measure_darkness(references):
        photos, positions = photograph(OTHERS + references, 6)
        scene = Grader(model).grade(photos.frames)
        assert all(transform.passed for transform in scene.transforms)
        assert not any(transform.exclusion_messages for transform in scene.transforms)
        heads = {piece.tray_position: piece.heads for piece in scene.pieces}
        return sum(head.values["darkness"] for place in positions[:7] for head in heads[place])

    assert measure_darkness(SPARES) == pytest.approx(measure_darkness(ORIGINALS), rel=0.025)


def test_marking_cork_of_later_tray_makes_spare(product):
    cork_id = next(cork_id for cork_id in Ranking(product).ranked_ids if "tray2@" in cork_id)
    mark_references(product, [cork_id])
    assert list_reference_numbers(DatasetContents(product))[cork_id] == 5
    assert f"_spares/{cork_id}" in Ranking(product).corks
    unmark_reference(product, cork_id)
    assert cork_id in Ranking(product).ranked_ids


def test_tray_without_references_gives_no_spares(product, tmp_path):
    photos, positions = photograph(SPARES + OTHERS, 5)
    (files,) = find_pieces(write_tray(tmp_path / "spares", photos))
    with pytest.raises(InputRejectedError) as error:
        enroll_from_tray(product, files, positions[:4])
    assert error.value.message is POOR_SPARE_TRAY
    assert not DatasetContents(product).dataset.spares
