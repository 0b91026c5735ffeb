"""A pull loses nothing: not to damage on the rig, to another export, or to another pull."""

import shutil
import sqlite3
import zipfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from cork_host.sync.exports import find_exports
from cork_shared.events.rig_log import read_receipt
from tests.support.command_line import run_cork
from tests.support.paths import FROZEN_DIRECTORY
from tests.support.pulling import map_sample_directories, pull_export, pull_from_rig, teach_samples
from tests.support.rigs import run_rig

TAUGHT, CORRECTED = "53bd5f24ad05-000002", "53bd5f24ad05-000005"


@pytest.fixture
def export(tmp_path):
    """A log of format 1, which has no spare copies to mend its records from."""
    path = tmp_path / "rig.corklog"
    path.write_bytes(
        zipfile.ZipFile(FROZEN_DIRECTORY / "version-1.zip").read("state/log/log.sqlite")
    )
    return path


def flip_a_bit(log, table, column, where):
    with closing(sqlite3.connect(log)) as database, database:
        query = f"SELECT seq, CAST({column} AS BLOB) FROM {table} WHERE {where}"
        for seq, value in database.execute(query).fetchall():
            flipped = value[:-5] + bytes([value[-5] ^ 1]) + value[-4:]
            database.execute(f"UPDATE {table} SET {column} = ? WHERE seq = ?", (flipped, seq))


def test_samples_whose_setup_is_damaged_are_fetched_under_their_grades(export, tmp_path):
    flip_a_bit(export, "entries", "body", "kind = 'setup'")
    pulled = pull_export(export, tmp_path / "work")
    assert (pulled.samples, pulled.without_product) == (2, 2)
    dataset = tmp_path / "work/Unknown product"
    assert map_sample_directories(dataset) == {TAUGHT: "Extra", CORRECTED: "Superior"}
    assert not (dataset / "grades.txt").exists()
    assert pull_export(export, tmp_path / "work").samples == 0


@pytest.mark.parametrize(
    ("table", "column", "where"),
    [
        ("samples", "head_b", "seq = 5"),
        ("entries", "body", "seq = 5"),
        ("entries", "body", "kind = 'correction'"),
    ],
)
def test_what_is_left_of_a_damaged_sample_is_kept_aside(export, tmp_path, table, column, where):
    flip_a_bit(export, table, column, where)
    with closing(sqlite3.connect(export)) as database:
        on_rig = database.execute("SELECT head_a, head_b FROM samples WHERE seq = 5").fetchone()
    pulled = pull_export(export, tmp_path / "work")
    assert (pulled.samples, pulled.damaged) == (1, 1)
    assert map_sample_directories(tmp_path / "work") == {TAUGHT: "Extra"}
    assert tuple(p.read_bytes() for p in sorted((tmp_path / "work/.damaged").iterdir())) == on_rig
    receipt = read_receipt(export.with_suffix(".receipt"))
    assert receipt.unsaved == ((CORRECTED,) if table == "samples" else ())


def test_every_export_of_one_rigs_name_is_pulled_even_past_a_broken_one(tmp_path, photos):
    stick = tmp_path / "stick"
    stick.mkdir()
    with run_rig(tmp_path / "old card", photos) as rig:
        taught = teach_samples(rig, "Flor", 3)
        rig.export(stick)
    shutil.copytree(
        tmp_path / "old card", tmp_path / "new card", ignore=shutil.ignore_patterns("log")
    )
    with run_rig(tmp_path / "new card", photos) as rig:
        taught += teach_samples(rig, "Flor", 1)
        rig.export(stick)
    (stick / "another.corklog").write_bytes(b"not a log" * 100)
    assert len(find_exports(stick)) == 3
    ran = run_cork("pull", tmp_path / "work", "--from", stick, "--json", status=2)
    assert "another.corklog" in ran.error_line
    assert len({record["rig"] for record in ran.records}) == 1
    assert sorted(map_sample_directories(tmp_path / "work")) == sorted(taught)


@pytest.mark.parametrize("name", ["grades.txt", "Grades.txt.txt"])
def test_an_edited_list_of_grades_only_gains_a_new_grade(empty_rig, tmp_path, name):
    teach_samples(empty_rig, "Flor", 1)
    teach_samples(empty_rig, "2nd", 1)
    dataset = pull_from_rig(empty_rig, tmp_path / "work").datasets[0].folder
    (dataset / "grades.txt").unlink()
    edited = "\ufeffflor\r\nMy own\r\n2nd\r\n".encode()
    (dataset / name).write_bytes(edited)
    (dataset / "diameter.txt").write_text("24,5 mm")
    teach_samples(empty_rig, "Flor", 1)
    pull_from_rig(empty_rig, tmp_path / "work")
    assert (dataset / name).read_bytes() == edited

    teach_samples(empty_rig, "Extra", 1)
    pull_from_rig(empty_rig, tmp_path / "work")
    assert (dataset / name).read_text().splitlines() == ["flor", "Extra", "My own", "2nd"]
    assert (dataset / "diameter.txt").read_text() == "24,5 mm"
    assert len(map_sample_directories(dataset)) == 4


def test_pulls_at_the_same_time_share_the_work(empty_rig, export, tmp_path):
    taught = teach_samples(empty_rig, "Flor", 3) + teach_samples(empty_rig, "Extra", 3)
    (stick := tmp_path / "stick").mkdir()
    exports = [empty_rig.export(stick)] * 3 + [export] * 2
    with ThreadPoolExecutor(len(exports)) as pool:
        pulls = list(pool.map(lambda path: pull_export(path, tmp_path / "work"), exports))
    assert (sum(each.pieces for each in pulls), sum(each.samples for each in pulls)) == (12, 8)
    assert sorted(map_sample_directories(tmp_path / "work/Cork")) == sorted(taught)
    assert (tmp_path / "work/Cork/grades.txt").read_text() == "Flor\nExtra\n"
    assert sorted(path.name for path in (tmp_path / "work").glob("[!.]*/")) == ["Cork", "Rolhas 24"]


def test_a_deleted_dataset_is_fetched_again(empty_rig, tmp_path):
    taught = teach_samples(empty_rig, "Flor", 2)
    shutil.rmtree(pull_from_rig(empty_rig, tmp_path / "work").datasets[0].folder)
    assert pull_from_rig(empty_rig, tmp_path / "work").samples == 2
    assert sorted(map_sample_directories(tmp_path / "work/Cork")) == taught
