import os
import shutil
import sqlite3
from contextlib import closing

import numpy as np
import pytest
from PIL import Image

from cork_host.dataset import feature_cache
from cork_host.dataset.layout import list_dataset
from cork_host.dataset.loader import measure_dataset
from cork_host.synthetic import write_dataset
from cork_host.training.dataset_training import save_training, train_model
from cork_shared.core.inputs import FeatureConfig
from cork_shared.photos import decoding
from tests.host.conftest import SMALL_DATASET_OPTIONS

RECIPE = FeatureConfig("robust")


@pytest.fixture
def decoded(monkeypatch):
    """The names of the photos that were decoded since the list was cleared."""
    names, decode = [], decoding._decode_photo
    monkeypatch.setattr(
        decoding,
        "_decode_photo",
        lambda path, *rest: names.append(path.name) or decode(path, *rest),
    )
    return names


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return write_dataset(tmp_path_factory.mktemp("few"), 4, seed=5, **SMALL_DATASET_OPTIONS)


@pytest.fixture
def folder(photos, tmp_path):
    return shutil.copytree(photos, tmp_path / "few")


def values(folder, recipe=RECIPE):
    samples = measure_dataset(list_dataset(folder), recipe).list_samples()
    return {each.sorted_piece.piece.id: each.values.tolist() for each in samples}


def cache_file(folder):
    (path,) = (folder / ".cork-cache").iterdir()
    return path


def test_no_photo_is_decoded_twice_even_after_moving_or_for_the_report(dataset, tmp_path, decoded):
    folder = shutil.copytree(dataset, tmp_path / "all", ignore=shutil.ignore_patterns(".*"))
    first = train_model(folder)
    assert train_model(folder).trained.blob == first.trained.blob
    for photo in sorted((folder / "Superior").iterdir())[:2]:
        photo.rename(folder / "Flor" / f"moved{photo.name[-6:]}")
    (folder / "grades.txt").write_text("Flor\nExtra\nSuperior")
    save_training(train_model(folder), tmp_path / "m.cork", tmp_path / "m.html")
    assert "moved" in (tmp_path / "m.html").read_text(encoding="utf-8")
    assert len(decoded) == len(set(decoded)) == 72


def test_a_changed_photo_or_recipe_is_measured_again(folder, decoded, monkeypatch):
    monkeypatch.setattr(feature_cache, "_TIMESTAMP_RESOLUTION_NS", 0)
    changed, other = sorted((folder / "Flor").iterdir())[:3:2]
    before = values(folder)
    times = changed.stat()
    shutil.copy(other, changed)
    os.utime(changed, ns=(times.st_atime_ns, times.st_mtime_ns))
    decoded.clear()
    after = values(folder)
    assert after[changed.stem[:-2]][0] == before[other.stem[:-2]][0]
    assert len(decoded) == 2
    assert values(folder, FeatureConfig("robust", 30_000)) != after


def test_other_code_starts_a_cache_of_its_own(folder, decoded, monkeypatch):
    values(folder)
    monkeypatch.setattr(feature_cache, "_compute_code_version", lambda: "later")
    values(folder)
    assert (len(decoded), cache_file(folder).stem) == (48, "later")


@pytest.mark.parametrize("damage", ["cut off", "noise", "flipped bits"])
def test_a_damaged_cache_costs_only_time_and_mends_itself(folder, decoded, damage):
    right = values(folder)
    stored = np.fromfile(cache_file(folder), np.uint8)
    if damage == "cut off":
        stored = stored[: len(stored) // 2]
    elif damage == "noise":
        stored = np.random.default_rng(0).integers(0, 256, len(stored), np.uint8)
    else:
        stored[8192::211] ^= 4
    stored.tofile(cache_file(folder))
    assert values(folder) == values(folder) == right
    decoded.clear()
    assert (values(folder), decoded) == (right, [])


def test_a_dataset_that_cannot_keep_a_cache_gives_the_same_model(folder):
    (folder / ".cork-cache").write_text("a file stands in the way")
    without = train_model(folder)
    (folder / ".cork-cache").unlink()
    assert without.trained.blob == train_model(folder).trained.blob


def test_a_cache_that_another_program_holds_is_done_without(folder, monkeypatch):
    monkeypatch.setattr(feature_cache, "_BUSY_TIMEOUT_S", 0)
    right = values(folder)
    with closing(sqlite3.connect(cache_file(folder))) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert values(folder) == right


def test_a_refusal_is_remembered_under_the_files_present_name(folder, decoded):
    (folder / "_unsorted").mkdir()
    for head in "ab":
        Image.new("RGB", (200, 200)).save(folder / "_unsorted" / f"dark_{head}.png")
    measure_dataset(list_dataset(folder), RECIPE, include_unsorted=True)
    for photo in list((folder / "_unsorted").iterdir()):
        photo.rename(folder / "Flor" / f"moved{photo.name[-6:]}")
    decoded.clear()
    (refused,) = measure_dataset(list_dataset(folder), RECIPE).list_refusals()
    assert (refused.file, decoded) == (str(folder / "Flor" / "moved_a.png"), [])


def test_measurement_cache_holds_no_open_file_between_accesses(tmp_path, monkeypatch):
    connections, connect = [], sqlite3.connect

    def record_connection(*arguments, **options):
        connections.append(connect(*arguments, **options))
        return connections[-1]

    monkeypatch.setattr(sqlite3, "connect", record_connection)
    (dataset := tmp_path / "Cork").mkdir()
    feature_cache.MeasurementCache(dataset).put(b"first", b"1")
    with feature_cache.MeasurementCache(dataset) as measurements:
        with measurements.batch_reads():
            assert measurements.get(b"first") == b"1"
        assert measurements.get(b"first") == b"1"
        for connection in connections:
            with pytest.raises(sqlite3.ProgrammingError, match="closed"):
                connection.cursor()
        renamed = dataset.rename(tmp_path / "Disks")
        measurements.put(b"second", b"2")
    assert not dataset.exists()
    assert feature_cache.MeasurementCache(renamed).get(b"first") == b"1"
