import numpy as np
import pytest
from PIL import Image
from scipy import ndimage

from cork_host.synthetic import Camera, grade_names, make_piece, write_dataset

SMALL_SIZE = (200, 150)
BLUE_CAMERA = Camera(backdrop=(0, 0, 255), fill=0.9)


def segment_head(frame):
    return ndimage.binary_fill_holes(frame[..., 2] < frame[..., 0].astype(int) + 60)


def measure_dark_fraction(frame):
    red = frame[..., 0][ndimage.binary_erosion(segment_head(frame))]
    return np.mean(red < 0.55 * np.median(red))


def measure_porosity(grade, seed, **options):
    frames = make_piece(grade, seed, size=SMALL_SIZE, camera=BLUE_CAMERA, **options)
    return np.mean([measure_dark_fraction(frame) for frame in frames])


def test_make_piece_is_deterministic():
    assert np.array_equal(make_piece(3, 5, size=SMALL_SIZE), make_piece(3, 5, size=SMALL_SIZE))


def test_make_piece_showing_changes_pixels_but_not_porosity():
    first, second = (make_piece(3, 5, size=SMALL_SIZE, showing=showing)[0] for showing in (0, 1))
    assert np.abs(first.astype(int) - second).mean() > 3
    assert measure_porosity(3, 5, showing=1) == pytest.approx(measure_porosity(3, 5), rel=0.05)


@pytest.mark.parametrize("kind", ["stopper", "disk"])
def test_make_piece_grades_are_ordered_and_overlap(kind):
    log_porosities = np.log(
        [[measure_porosity(grade, seed, kind=kind) for seed in range(15)] for grade in range(7)]
    )
    grade_means = log_porosities.mean(axis=1)
    assert (np.diff(grade_means) > 0).all()
    nearest = np.abs(log_porosities[..., None] - grade_means).argmin(axis=2)
    assert 0.15 < np.mean(nearest != np.arange(7)[:, None]) < 0.4


def test_make_piece_has_through_holes_only_in_poor_disks():
    def count_holed_pieces(grade, kind):
        frames = [
            make_piece(grade, s, kind=kind, size=SMALL_SIZE, camera=BLUE_CAMERA)[0]
            for s in range(6)
        ]
        return sum((frame[segment_head(frame)][:, 2] > 200).any() for frame in frames)

    assert count_holed_pieces(6, "disk") >= 3
    assert count_holed_pieces(1, "disk") == count_holed_pieces(6, "stopper") == 0


def test_camera_fill_sets_diameter():
    area = segment_head(make_piece(0, 1, size=SMALL_SIZE, camera=BLUE_CAMERA)[0]).sum()
    assert 2 * np.sqrt(area / np.pi) == pytest.approx(0.9 * 150, abs=1.5)


def test_make_piece_pale_is_brighter():
    natural, washed = (make_piece(0, 1, size=SMALL_SIZE, pale=pale)[0] for pale in (False, True))
    assert np.median(washed[60:90, 85:115]) > np.median(natural[60:90, 85:115]) + 40


def test_write_dataset_uses_trade_names_and_unique_ids(tmp_path):
    for seed in 1, 2:
        write_dataset(tmp_path, 2, seed=seed, grades=3, size=SMALL_SIZE)
    assert {directory.name for directory in tmp_path.iterdir()} == set(grade_names(3))
    photos = list(tmp_path.glob("*/*.png"))
    assert len({photo.name for photo in photos}) == len(photos) == 24
    with Image.open(photos[0]) as photo:
        assert photo.size == SMALL_SIZE
