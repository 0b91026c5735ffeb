"""Where a pull files samples, while grades and products are renamed on either side."""

import shutil
from collections import Counter

import pytest

from cork_host import journal
from cork_shared.protocol.requests import (
    Collect,
    CorrectPiece,
    CreateProduct,
    RevertEdit,
    UndoPiece,
)
from tests.support.pulling import edit_product, map_sample_directories, pull_from_rig, teach_samples
from tests.support.rigs import connect_client, feed_pieces, make_line, run_rig

pytestmark = pytest.mark.laptop


@pytest.fixture
def work(tmp_path):
    return tmp_path / "work"


@pytest.fixture
def taught(empty_rig):
    empty_rig.execute(CreateProduct("Rolhas", ("A", "B", "C"), 24_000))
    return [teach_samples(empty_rig, grade, 1)[0] for grade in "ABC"]


def product_in(work, name):
    from cork_host.product.directory import find_product

    return find_product(work, name)


def undo_last(work):
    from cork_host.product.directory import undo_change

    undo_change(work, journal.get_latest_entries(work)[0].id)


def redo_last(work):
    from cork_host.product.directory import redo_change

    redo_change(work, journal.get_latest_entries(work)[1].id)


def count_samples(work):
    return Counter(map_sample_directories(work).values())


def datasets_in(work):
    lists = sorted(work.glob("*/grades.txt"))
    return {path.parent.name: path.read_text("utf-8").split() for path in lists}


def test_reference_corks_and_unsorted_pieces_get_their_folders(empty_rig, work):
    (reference,) = teach_samples(empty_rig, Collect("reference"), 1)
    unsorted, graded_later = teach_samples(empty_rig, Collect("unsorted"), 2)
    (dataset,) = pull_from_rig(empty_rig, work).datasets
    assert (dataset.references, dataset.unsorted) == (1, 2)
    empty_rig.execute(CorrectPiece(graded_later, "Extra"))
    pull_from_rig(empty_rig, work)
    wanted = {reference: "_reference", unsorted: "_unsorted", graded_later: "Extra"}
    assert map_sample_directories(dataset.folder) == wanted


def test_a_change_that_is_taken_back_on_the_rig_is_taken_back_here(rig, work):
    (sample,) = teach_samples(rig, "Flor", 1)
    feed_pieces(rig)
    mis_tapped = rig.get_snapshot().recent[0].id
    rig.execute(CorrectPiece(mis_tapped, "Superior"))
    rig.execute(UndoPiece(sample))
    pull_from_rig(rig, work)
    assert map_sample_directories(work) == {mis_tapped: "Superior"}
    for piece in rig.get_snapshot().recent:
        rig.execute(RevertEdit(piece.last_change))
    pull_from_rig(rig, work)
    assert (map_sample_directories(work), datasets_in(work)) == (
        {sample: "Flor"},
        {"Cork": ["Flor"]},
    )


def test_a_grade_that_is_added_on_the_rig_joins_the_same_dataset(empty_rig, taught, work):
    pull_from_rig(empty_rig, work)
    edit_product(empty_rig, grades={"A": ["A"], "A2": [], "B": ["B"], "C": ["C"]})
    teach_samples(empty_rig, "A2", 1)
    pull_from_rig(empty_rig, work)
    assert datasets_in(work) == {"Rolhas": ["A", "A2", "B", "C"]}


@pytest.mark.parametrize("pulled_before", [True, False])
def test_the_dataset_follows_a_renaming_on_the_rig(empty_rig, taught, work, pulled_before):
    if pulled_before:
        pull_from_rig(empty_rig, work)
    # One name passes to another grade, and two grades merge.
    edit_product(empty_rig, "Rolhas 24", {"Top": ["A"], "A": ["B", "C"]})
    taught += teach_samples(empty_rig, "A", 1)
    for _ in range(2):
        pull_from_rig(empty_rig, work)
        assert datasets_in(work) == {"Rolhas 24": ["Top", "A"]}
        assert map_sample_directories(work) == dict(
            zip(taught, ["Top", "A", "A", "A"], strict=True)
        )


def test_a_rig_that_has_the_old_names_fills_the_renamed_folders(empty_rig, taught, work):
    from cork_host.product import grades
    from cork_host.product.directory import rename_product
    from cork_host.sync.push import send_names

    pull_from_rig(empty_rig, work)
    grades.rename_grade(product_in(work, "Rolhas"), "A", "Top")
    grades.rename_grade(product_in(work, "Rolhas"), "B", "A")
    rename_product(product_in(work, "Rolhas"), "Stoppers")
    taught += teach_samples(empty_rig, "A", 1) + teach_samples(empty_rig, "B", 1)
    assert pull_from_rig(empty_rig, work).samples == 2
    wanted = dict(zip(taught, ["Top", "A", "C", "Top", "A"], strict=True))
    assert (map_sample_directories(work), datasets_in(work)) == (
        wanted,
        {"Stoppers": ["Top", "A", "C"]},
    )

    # The workbench then sends its names, and the rig's log tells of them once more.
    send_names(product_in(work, "Stoppers"), connect_client(make_line(empty_rig)))
    assert empty_rig.get_snapshot().product.grades == ("Top", "A", "C")
    wanted[teach_samples(empty_rig, "A", 1)[0]] = "A"
    pull_from_rig(empty_rig, work)
    assert (map_sample_directories(work), datasets_in(work)) == (
        wanted,
        {"Stoppers": ["Top", "A", "C"]},
    )


def test_undoing_a_products_new_name_fetches_nothing_again(empty_rig, taught, work):
    from cork_host.product.directory import rename_product

    pull_from_rig(empty_rig, work)
    rename_product(product_in(work, "Rolhas"), "Stoppers")
    teach_samples(empty_rig, "A", 1)
    pull_from_rig(empty_rig, work)
    journal.undo_entry(work, journal.get_latest_entries(work)[0].id)
    assert pull_from_rig(empty_rig, work).samples == 0
    assert len(map_sample_directories(work / "Rolhas")) == 4


def test_new_samples_of_a_grade_that_was_split_must_be_sorted_again(empty_rig, taught, work):
    from cork_host.product import grades

    pull_from_rig(empty_rig, work)
    grades.split_grade(product_in(work, "Rolhas"), "B", "B2", {taught[1]: 0})
    (new,) = teach_samples(empty_rig, "B", 1)
    pull_from_rig(empty_rig, work)
    assert map_sample_directories(work)[new] == "_unsorted"
    undo_last(work)
    assert map_sample_directories(work)[new] == "B"
    redo_last(work)
    assert map_sample_directories(work)[new] == "_unsorted"


def test_a_namesake_with_other_grades_or_another_diameter_stays_apart(empty_rig, taught, work):
    for name, grades, diameter in ("Rolhas", "A\nX\n", "24"), ("Rolhas (2)", "A\nB\n", "30"):
        (work / name).mkdir(parents=True)
        (work / name / "grades.txt").write_text(grades)
        (work / name / "diameter.txt").write_text(diameter)
    assert pull_from_rig(empty_rig, work).datasets[0].folder.name == "Rolhas (3)"


@pytest.mark.parametrize("diameter_um", [None, 26_500])
def test_pull_keeps_renamed_default_product_apart(empty_rig, photos, tmp_path, work, diameter_um):
    stoppers = teach_samples(empty_rig, "Flor", 2)
    pull_from_rig(empty_rig, work)
    with run_rig(tmp_path / "rig B", photos) as rig_b:
        edit_product(rig_b, "Champagne disks", diameter_um=diameter_um)
        disks = teach_samples(rig_b, "Flor", 1)
        pull_from_rig(rig_b, work)
    assert datasets_in(work) == {"Champagne disks": ["Flor"], "Cork": ["Flor"]}
    assert sorted(map_sample_directories(work / "Cork")) == stoppers
    assert sorted(map_sample_directories(work / "Champagne disks")) == disks


def test_undo_of_merge_refiles_samples_pulled_since(empty_rig, work):
    from cork_host.product import grades

    for grade in "Flor", "Extra", "Superior":
        teach_samples(empty_rig, grade, 3)
    pull_from_rig(empty_rig, work)
    grades.merge_grades(product_in(work, "Cork"), "Superior", "Extra")
    teach_samples(empty_rig, "Superior", 4)
    pull_from_rig(empty_rig, work)
    for _ in range(2):
        assert count_samples(work) == {"Flor": 3, "Extra": 10}
        assert not (work / "Cork/Superior").exists()
        undo_last(work)
        assert count_samples(work) == {"Flor": 3, "Extra": 3, "Superior": 7}
        redo_last(work)


def test_undo_of_merge_keeps_sample_that_owner_moved(empty_rig, taught, work):
    from cork_host.product import grades

    pull_from_rig(empty_rig, work)
    for photo in list((work / "Rolhas/B").iterdir()):
        photo.rename(work / "Rolhas/C" / photo.name)
    grades.merge_grades(product_in(work, "Rolhas"), "C", "B")
    pull_from_rig(empty_rig, work)
    undo_last(work)
    pull_from_rig(empty_rig, work)
    assert map_sample_directories(work) == dict(zip(taught, "ACC", strict=True))


def test_pull_ignores_merge_that_was_sent_and_undone(empty_rig, work):
    from cork_host.product import grades
    from cork_host.product.ranking import Ranking
    from cork_host.product.retraining import train_product
    from cork_host.sync.push import send_model

    def train_and_send():
        summary = train_product(product_in(work, "Rolhas"), Ranking)
        send_model(
            product_in(work, "Rolhas"), connect_client(make_line(empty_rig)), summary.model_id
        )

    # The replay gives six pieces each of the middle, the best and the poorest cork.
    expected_counts = {"C": 6, "A": 3, "B": 3, "D": 3, "E": 3}
    empty_rig.execute(CreateProduct("Rolhas", tuple("ABCDE"), 24_000))
    expected = {
        sample: grade
        for grade, count in expected_counts.items()
        for sample in teach_samples(empty_rig, grade, count)
    }
    pull_from_rig(empty_rig, work)
    grades.merge_grades(product_in(work, "Rolhas"), "B", "A")
    train_and_send()
    assert empty_rig.get_snapshot().samples == {"A": 6, "C": 6, "D": 3, "E": 3}
    undo_last(work)
    undo_last(work)
    train_and_send()
    pull_from_rig(empty_rig, work)
    assert (map_sample_directories(work), datasets_in(work)) == (
        expected,
        {"Rolhas": list("ABCDE")},
    )
    assert empty_rig.get_snapshot().samples == expected_counts


def test_pull_follows_hand_renamed_dataset_and_not_its_copy(empty_rig, taught, work):
    pull_from_rig(empty_rig, work)
    shutil.copytree(work / "Rolhas", work / "Backup")
    (work / "Rolhas/B").rename(work / "Rolhas/Middle")
    (work / "Rolhas/grades.txt").write_text("A\nMiddle\nC\n")
    (first,) = teach_samples(empty_rig, "B", 1)
    assert pull_from_rig(empty_rig, work).samples == 1
    assert first not in map_sample_directories(work / "Backup")
    shutil.rmtree(work / "Backup")
    (work / "Rolhas").rename(work / "Stoppers")
    (second,) = teach_samples(empty_rig, "B", 1)
    assert pull_from_rig(empty_rig, work).samples == 1
    assert [map_sample_directories(work / "Stoppers")[sample] for sample in (first, second)] == [
        "Middle"
    ] * 2


@pytest.mark.parametrize("is_linked_before_split", [True, False])
def test_pull_joins_same_split_of_two_rigs(photos, tmp_path, work, is_linked_before_split):
    expected = {}
    with run_rig(tmp_path / "a", photos) as rig_a, run_rig(tmp_path / "b", photos) as rig_b:
        for rig in rig_a, rig_b:
            rig.execute(CreateProduct("Rolhas", ("A", "B"), 24_000))
            if is_linked_before_split:
                expected[teach_samples(rig, "A", 1)[0]] = "A"
                pull_from_rig(rig, work)
        for rig in rig_a, rig_b:
            edit_product(rig, grades={"A": ["A"], "B": ["B"], "C": ["B"]})
            expected |= {teach_samples(rig, grade, 1)[0]: grade for grade in "ABC"}
            pull_from_rig(rig, work)
    assert (map_sample_directories(work), datasets_in(work)) == (expected, {"Rolhas": list("ABC")})


def test_pull_keeps_new_grade_apart_from_former_namesake(empty_rig, taught, photos, tmp_path, work):
    from cork_host.product import grades

    pull_from_rig(empty_rig, work)
    grades.rename_grade(product_in(work, "Rolhas"), "C", "Poor")
    with run_rig(tmp_path / "rig B", photos) as rig_b:
        rig_b.execute(CreateProduct("Rolhas", ("A", "B", "Poor"), 24_000))
        (poor,) = teach_samples(rig_b, "Poor", 1)
        pull_from_rig(rig_b, work)
        edit_product(rig_b, grades={"A": ["A"], "B": ["B"], "C": [], "Poor": ["Poor"]})
        (added,) = teach_samples(rig_b, "C", 1)
        pull_from_rig(rig_b, work)
    assert [map_sample_directories(work)[sample] for sample in (taught[2], poor, added)] == [
        "Poor",
        "Poor",
        "C",
    ]
    assert datasets_in(work) == {"Rolhas": ["A", "B", "C", "Poor"]}


def test_pull_into_second_workspace_follows_sent_definition(empty_rig, taught, tmp_path, work):
    from cork_host.product import grades
    from cork_host.sync.push import send_names
    from tests.support.labeling import create_stub_product

    pull_from_rig(empty_rig, work)
    other = create_stub_product(tmp_path / "other laptop", {"A": ""}, name="Rolhas", grades="ABC")
    grades.rename_grade(other, "A", "Top")
    send_names(other, connect_client(make_line(empty_rig)))
    (new,) = teach_samples(empty_rig, "Top", 1)
    pull_from_rig(empty_rig, work)
    assert datasets_in(work) == {"Rolhas": ["Top", "B", "C"]}
    assert map_sample_directories(work) == dict(
        zip([*taught, new], ["Top", "B", "C", "Top"], strict=True)
    )
