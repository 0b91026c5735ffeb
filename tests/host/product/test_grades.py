"""Thresholds, relabeling and grade edits, checked on the dataset that `cork train` reads."""

import pytest

from cork_host.product import grades, labeling, references
from cork_host.product.directory import create_product, map_product_directories, rename_product
from cork_host.product.editing import DatasetContents
from cork_shared.core.errors import CorkError, InputRejectedError
from tests.support.labeling import (
    create_stub_product,
    list_pieces_by_grade,
    list_scored_pieces,
    undo_all,
)
from tests.support.paths import read_visible_files

# Each piece is named by a letter, and looks worse than the one before it.
SCORES = {letter: 10 * index for index, letter in enumerate("abcdefghijkl")}
SPECIAL_NAMES = [
    "<img src=x onerror=alert(1)>",
    "../up",
    "CON",
    'a/b\\c:"d"',
    "{grade} 100%",
    ".x.",
]


@pytest.fixture
def labeled_product(tmp_path):
    return create_stub_product(tmp_path, {"A": "abce", "B": "dfgh", "C": "ijkl"}, "ABC")


def move_threshold(product, upper_index, step_count):
    contents = DatasetContents(product)
    move = labeling.plan_threshold_move(contents, SCORES, upper_index, step_count)
    source, target = contents.grades[move.source], contents.grades[move.target]
    labeling.move_threshold(product, [piece.id for piece in move.pieces], source, target)
    return move


def test_create_initial_grades_partitions_and_pseudo_labels(tmp_path):
    product = create_stub_product(tmp_path, {"_unsorted": "lkjihgfedcba"})
    grades.create_initial_grades(product, [" Flor ", "Extra", "1st"], SCORES)
    assert list_pieces_by_grade(product) == {
        "Flor": [*"abcd"],
        "Extra": [*"efgh"],
        "1st": [*"ijkl"],
    }
    labeling.relabel_pieces(product, ["a"], "1st")
    assert list_scored_pieces(product) == []


def test_move_threshold_pseudo_labels_only_crossing_pieces(labeled_product):
    move = move_threshold(labeled_product, 0, -2)
    assert list_pieces_by_grade(labeled_product) == {"A": [*"ab"], "B": [*"cdefgh"], "C": [*"ijkl"]}
    assert list_scored_pieces(labeled_product) == [*"abdfghijkl"]
    lot_pieces = [(0, 19), (0, 20), (0, 500), (1, 0), (2, 20)]
    assert [move.get_new_grade(*piece) for piece in lot_pieces] == [0, 1, 1, 1, 2]


def test_move_threshold_skips_manually_labeled_piece(labeled_product):
    labeling.relabel_pieces(labeled_product, ["b"], "C")
    move_threshold(labeled_product, 1, 1)
    assert list_pieces_by_grade(labeled_product) == {"A": [*"ace"], "B": [*"dfghi"], "C": [*"bjkl"]}
    assert "b" in list_scored_pieces(labeled_product)


def test_move_threshold_rejects_concurrent_relabeling(labeled_product):
    labeling.relabel_pieces(labeled_product, ["e"], "C")
    with pytest.raises(CorkError, match="another change"):
        labeling.move_threshold(labeled_product, ["c", "e"], "A", "B")
    assert list_pieces_by_grade(labeled_product)["A"] == [*"abc"]


def test_label_unsorted_pieces_follows_thresholds(tmp_path):
    product = create_stub_product(
        tmp_path, {"A": "bc", "B": "gh", "C": "k", "_unsorted": "adfijl"}, "ABC"
    )
    grades.label_unsorted_pieces(product, SCORES)
    assert list_pieces_by_grade(product) == {"A": [*"abcd"], "B": [*"fghi"], "C": [*"jkl"]}
    assert list_scored_pieces(product) == [*"bcghk"]


def test_relabel_by_new_scores_moves_only_pseudo_labeled_pieces(tmp_path):
    product = create_stub_product(tmp_path, {"A": "abcl", "B": "def"}, "AB")
    (product.directory / "exceptions.txt").write_text("a")
    (product.directory / "by-line.txt").write_text("\n".join("abcdef"))
    assert grades.relabel_by_new_scores(product, SCORES) is None
    grades.relabel_by_new_scores(product, {piece: -score for piece, score in SCORES.items()})
    assert list_pieces_by_grade(product) == {"A": [*"aefl"], "B": [*"bcd"]}


def test_add_council_rules_is_idempotent(labeled_product):
    for _ in range(2):
        grades.add_council_rules(labeled_product, "B", "C")
    assert [source.line for source in grades.read_rules(DatasetContents(labeled_product))] == [
        "a worm hole over 1.5 mm is at best grade B",
        "a pore over 2 mm is at best grade B",
        "a pore over 5 mm is at best grade C",
    ]


def test_set_pitch_stores_validates_and_clears(labeled_product):
    grades.set_pitch(labeled_product, "30,5 mm")
    with pytest.raises(CorkError, match="not a pitch for corks of 24 mm"):
        grades.set_pitch(labeled_product, "3")
    assert DatasetContents(labeled_product).dataset.read_pitch_um(24_000) == 30_500
    grades.set_pitch(labeled_product, " ")
    assert DatasetContents(labeled_product).dataset.read_pitch_um(24_000) is None


def test_rules_follow_rename_and_merge(labeled_product):
    grades.add_rule(labeled_product, "largest_pore", "2,5", "C")
    grades.rename_grade(labeled_product, "C", "Poor")
    grades.merge_grades(labeled_product, "Poor", "B")
    assert list_pieces_by_grade(labeled_product) == {"A": [*"abce"], "B": [*"dfghijkl"]}
    assert (
        labeled_product.directory / "rules.txt"
    ).read_text() == "a pore over 2.5 mm is at best grade B\n"
    assert len(list_scored_pieces(labeled_product)) == 12


def test_split_grade_pseudo_labels_both_halves(labeled_product):
    grades.split_grade(labeled_product, "B", "B2", SCORES)
    assert list(list_pieces_by_grade(labeled_product).items())[1:3] == [
        ("B", [*"df"]),
        ("B2", [*"gh"]),
    ]
    assert list_scored_pieces(labeled_product) == [*"abceijkl"]


def test_merge_grades_keeps_pieces_with_duplicate_names(tmp_path):
    product = create_stub_product(tmp_path, {"A": "12", "B": "12", "C": "1"}, "ABC")
    photos = sorted(data for name, data in read_visible_files(tmp_path).items() if ".png" in name)
    labeling.move_threshold(product, ["C/1_a.png"], "C", "B")
    grades.merge_grades(product, "B", "A")
    assert list_pieces_by_grade(product) == {"A": ["1", "1 (2)", "1 (3)", "2", "2 (2)"], "C": []}
    assert list_scored_pieces(product) == ["1", "1 (3)", "2", "2 (2)"]
    assert (
        sorted(data for name, data in read_visible_files(tmp_path).items() if ".png" in name)
        == photos
    )


def test_rename_grade_handles_nested_directories(tmp_path):
    pieces = {"Bale 1/Flor": "ab", "Bale 1/Extra": "c", "Bale 2/Flor": "d", "Bale 2/Extra": "e"}
    product = create_stub_product(tmp_path, pieces)
    grades.rename_grade(product, "Flor", "Top")
    labeling.relabel_pieces(product, ["e"], "Top")
    assert list_pieces_by_grade(product) == {"Top": [*"abde"], "Extra": ["c"]}


@pytest.mark.parametrize("name", [*SPECIAL_NAMES, "a"])
def test_rename_escapes_special_name(labeled_product, name):
    grades.rename_grade(labeled_product, "A", name)
    grades.add_rule(labeled_product, "largest_hole", "3", name)
    product = rename_product(labeled_product, name)
    assert map_product_directories(product.root) == {name: product.directory}
    assert product.directory.parent == product.root
    assert list_pieces_by_grade(product)[name] == [*"abce"]
    assert [source.rule.grade for source in grades.read_rules(DatasetContents(product))] == [0]


@pytest.mark.parametrize("name", ["", "b", "_unsorted", "grades.txt", "x" * 61, "a\x1b[0m"])
def test_rename_grade_rejects_invalid_name(labeled_product, name):
    before = read_visible_files(labeled_product.root)
    with pytest.raises(CorkError):
        grades.rename_grade(labeled_product, "A", name)
    assert read_visible_files(labeled_product.root) == before


def test_mark_references_keeps_sample(labeled_product):
    references.mark_references(labeled_product, ["a", "i"])
    assert DatasetContents(labeled_product).reference_ids == {"a", "i"}
    references.unmark_reference(labeled_product, "a")
    labeling.remove_pieces(labeled_product, ["i"])
    references.unmark_reference(labeled_product, "i")
    assert list_pieces_by_grade(labeled_product) == {
        "A": [*"abce"],
        "B": [*"dfgh"],
        "C": [*"jkl"],
        None: ["i"],
    }


def test_undo_restores_every_edit_exactly(labeled_product):
    root = labeled_product.root
    before = (
        read_visible_files(root),
        sorted(path.name for path in labeled_product.directory.glob("[!.]*")),
    )
    move_threshold(labeled_product, 0, 2)
    labeling.relabel_pieces(labeled_product, ["a", "l"], "B")
    labeling.relabel_pieces(labeled_product, ["k"], None)
    references.mark_references(labeled_product, ["b"])
    labeling.remove_pieces(labeled_product, ["c"])
    grades.add_rule(labeled_product, "longest_crack", "4", "B")
    grades.split_grade(labeled_product, "B", "B2", SCORES)
    grades.add_grade(labeled_product, "D")
    grades.reorder_grades(labeled_product, ["A", "B2", "B", "D", "C"])
    grades.merge_grades(labeled_product, "B", "A")
    grades.label_unsorted_pieces(labeled_product, SCORES)
    rename_product(labeled_product, "Stoppers")
    create_product(root, "Disks", "26,5")
    undo_all(root)
    assert (
        read_visible_files(root),
        sorted(path.name for path in labeled_product.directory.glob("[!.]*")),
    ) == before
    assert list(map_product_directories(root)) == ["Cork"]


def test_reorder_grades_rejects_outdated_previous_order(labeled_product):
    previous = DatasetContents(labeled_product).grades
    grades.reorder_grades(labeled_product, previous[::-1], previous)
    with pytest.raises(InputRejectedError, match="another change"):
        grades.reorder_grades(labeled_product, [*previous[1:], previous[0]], previous)
    assert DatasetContents(labeled_product).grades == previous[::-1]
