import os
import shutil
from dataclasses import replace

import pytest
from PIL import Image

from cork_host.dataset import feature_cache
from cork_host.product.directory import find_product
from cork_host.product.editing import DatasetContents
from cork_host.product.ranking import Ranking
from cork_host.product.retraining import train_product
from cork_host.product.saved_model import is_model_current, read_saved_model
from cork_host.synthetic import make_piece
from cork_host.workbench.context import describe_image
from cork_host.workbench.jobs import RankingCache
from tests.host.conftest import SMALL_DATASET_OPTIONS
from tests.support.workbench import copy_as_product


@pytest.fixture
def product(dataset, tmp_path, monkeypatch):
    """A trained product whose first piece is in BMP, so that an edit keeps the file's size."""
    monkeypatch.setattr(feature_cache, "_TIMESTAMP_RESOLUTION_NS", 0)
    product = copy_as_product(dataset, tmp_path / "workshop")
    path = min((product.directory / "Flor").iterdir())
    with Image.open(path) as image:
        image.save(path.with_suffix(".bmp"))
    path.unlink()
    train_product(product, Ranking)
    return product


def overwrite_in_place(path, image):
    before = path.stat()
    image.save(path)
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert path.stat().st_size == before.st_size


@pytest.mark.skipif(os.name == "nt", reason="on Windows, st_ctime is the creation time")
def test_line_ups_refresh_after_overwrite_with_same_size_and_mtime(product):
    (path,) = product.directory.rglob("*.bmp")
    line_ups, piece_id = RankingCache(), path.stem[:-2]
    before = line_ups.get_current(product)
    assert before.model_state == "current"
    original = Image.open(path).copy()
    overwrite_in_place(path, original.point(lambda level: level * 9 // 10))
    after = line_ups.get_current(product)
    assert after.model_state == "outdated"
    old, new = before.corks[piece_id], after.corks[piece_id]
    assert describe_image(new)["stamp"] != describe_image(old)["stamp"]
    assert new.measurement.thumbnail() != old.measurement.thumbnail()
    assert new.measurement.values.tolist() != old.measurement.values.tolist()
    overwrite_in_place(path, original)
    assert line_ups.get_current(product).model_state == "current"


def test_model_state_stays_current_after_copy(product, tmp_path):
    root = shutil.copytree(product.root, tmp_path / "copy", copy_function=shutil.copyfile)
    assert Ranking(find_product(root, product.name)).model_state == "current"


def test_is_model_current_without_photo_digest_compares_signatures(product):
    saved = read_saved_model(product)
    saved = replace(saved, summary=replace(saved.summary, photo_digest=None))
    assert is_model_current(saved, DatasetContents(product))
    (path,) = product.directory.rglob("*.bmp")
    for head, frame in zip("ab", make_piece(0, 4321, **SMALL_DATASET_OPTIONS), strict=True):
        Image.fromarray(frame).save(next(path.parent.glob(f"{path.stem[:-1]}{head}.*")))
    assert not is_model_current(saved, DatasetContents(product))
