import pytest

from cork_host.dataset.layout import list_dataset, read_dataset
from cork_shared.core.errors import CorkError


def sorted_into(folder, *grades):
    for grade in grades:
        (folder / grade).mkdir(parents=True)
        (folder / grade / "piece.png").touch()
    return folder


@pytest.mark.parametrize(
    "grades",
    [
        ("Flor", "EXTRA", "superior", "1st", "2nd", "5th"),
        ("Extra", "Super", "1º", "2.ª", "Terceira"),
        ("0", "2", "10"),
        ("Grade 9", "Grade 10"),
        ("C0", "C1"),
        ("1 good", "2 fair", "10 awful"),
        ("a", "B", "c"),
    ],
)
def test_the_order_of_grades_is_told_from_their_names(tmp_path, grades):
    assert read_dataset(sorted_into(tmp_path, *grades)).grades == grades


@pytest.mark.parametrize(
    "grades", [("good", "bad"), ("A", "AA"), ("Super", "Superior"), ("1", "A")]
)
def test_an_order_that_cannot_be_told_is_not_guessed(tmp_path, grades):
    with pytest.raises(CorkError, match=r"cannot tell the order.*grades\.txt"):
        read_dataset(sorted_into(tmp_path, *grades))


@pytest.mark.parametrize("name", ["grades.txt", "Grades.TXT", "grades.txt.txt"])
def test_a_list_of_grades_from_notepad_sets_the_order(tmp_path, name):
    (sorted_into(tmp_path, "1", "ótimo", "a%2Fb") / name).write_bytes(
        "\ufeffÓtimo \r\n\r\na/b\r\n1".encode()
    )
    dataset = read_dataset(tmp_path)
    assert dataset.grades == ("Ótimo", "a/b", "1")
    assert "ótimo" in dataset.pieces[0].piece.files[0]


@pytest.mark.parametrize(
    ("listing", "cause"),
    [
        (b"x\nz\n", "y: not one of the grades"),
        (b"x\ny\nX\n", "stands twice"),
        (b"x, y\n", "write one a line"),
        ("x\ny\n".encode("utf-16"), "not UTF-8"),
    ],
)
def test_a_bad_list_of_grades_is_named(tmp_path, listing, cause):
    (sorted_into(tmp_path, "x", "y") / "grades.txt").write_bytes(listing)
    with pytest.raises(CorkError, match=cause):
        read_dataset(tmp_path)


@pytest.mark.parametrize("text", ["30.5", "30,5 mm\r\n", " 30.50MM"])
def test_the_diameter_is_read_as_people_type_it(tmp_path, text):
    (sorted_into(tmp_path, "A", "B") / "diameter.txt").write_text(text)
    assert read_dataset(tmp_path).read_diameter_um() == 30_500


def test_a_photo_outside_the_grades_is_named(tmp_path):
    (sorted_into(tmp_path, "A", "B") / "loose.png").touch()
    (stray,) = read_dataset(tmp_path).unlabeled_file_errors
    assert "loose.png" in str(stray)


def test_a_pulled_folder_stands_for_its_only_product(tmp_path):
    (sorted_into(tmp_path / "disks", "A", "B") / "grades.txt").write_text("B\nA")
    assert read_dataset(tmp_path).grades == ("B", "A")
    (sorted_into(tmp_path / "stoppers", "A", "B") / "grades.txt").write_text("A\nB")
    with pytest.raises(CorkError, match=r"several products.*disks.*stoppers"):
        read_dataset(tmp_path)


def filed(dataset):
    return {each.piece.id: dataset.grades[each.grade] for each in dataset.pieces}


@pytest.mark.parametrize("above", [("Bale 1", "Bale 2"), ("march/a", "april/b")])
def test_grades_are_found_below_the_folders_of_bales(tmp_path, above):
    for bale in above:
        sorted_into(tmp_path / bale, "Extra", "Flor")
    dataset = read_dataset(tmp_path)
    assert dataset.grades == ("Flor", "Extra")
    assert len(filed(dataset)) == 4
    assert all(f"{grade}/" in piece for piece, grade in filed(dataset).items())


@pytest.mark.parametrize(
    ("top", "lower"), [(("Flor", "Extra"), ("1", "2")), (("0", "1"), ("monday", "tuesday"))]
)
def test_folders_inside_a_grade_are_not_grades(tmp_path, top, lower):
    for grade in top:
        sorted_into(tmp_path / grade, *lower)
    assert read_dataset(tmp_path).grades == top


@pytest.mark.parametrize(
    ("top", "lower"),
    [
        (("Bale 1", "Bale 2"), ("good", "bad")),
        (("Bale 1", "Bale 2"), ("A", "B")),
        (("1", "2"), ("Flor", "Extra")),
        (("1", "2"), ("A", "B")),
    ],
)
def test_two_levels_that_could_be_the_grades_need_a_list(tmp_path, top, lower):
    for folder in top:
        sorted_into(tmp_path / folder, *lower)
    with pytest.raises(CorkError, match=r"cannot tell whether the grades are.*grades\.txt"):
        read_dataset(tmp_path)
    for meant in top, lower:
        (tmp_path / "grades.txt").write_text("\n".join(meant))
        dataset = read_dataset(tmp_path)
        assert (dataset.grades, len(dataset.pieces)) == (meant, 4)


@pytest.mark.parametrize("inner", ["last year", "Flor/last year"])
@pytest.mark.parametrize("listed", [False, True])
def test_a_dataset_inside_another_is_neither_taken_for_it_nor_mixed_in(tmp_path, inner, listed):
    sorted_into(tmp_path, "Flor", "Extra")
    (sorted_into(tmp_path / inner, "Flor", "Extra") / "grades.txt").write_text("Flor\nExtra")
    if listed:
        (tmp_path / "grades.txt").write_text("Flor\nExtra")
    with pytest.raises(CorkError, match=r"last year: has its own grades\.txt"):
        read_dataset(tmp_path)


def test_a_grade_that_was_dragged_into_another_is_named(tmp_path):
    sorted_into(sorted_into(tmp_path, "Flor", "Extra") / "Flor", "Extra")
    with pytest.raises(CorkError, match="folders of two grades"):
        read_dataset(tmp_path)


def test_text_files_beside_a_pull_folders_only_product_count(tmp_path):
    product = sorted_into(tmp_path / "disks", "A", "B")
    (product / "grades.txt").write_text("A\nB")
    sorted_into(tmp_path, "new photos")
    (tmp_path / "log.sqlite").touch()
    (tmp_path / "rules.txt").touch()
    (tmp_path / "diameter.txt").write_text("26")
    for given in tmp_path, product:
        dataset = read_dataset(given)
        assert [path.name for path in dataset.find_text_files("rules.txt")] == ["rules.txt"]
        assert dataset.read_diameter_um() == 26_000
    (product / "diameter.txt").write_text("24")
    with pytest.raises(CorkError, match="different diameters"):
        read_dataset(tmp_path).read_diameter_um()


def test_references_and_unsorted_pieces_are_no_grades_unless_listed(tmp_path):
    dataset = read_dataset(sorted_into(tmp_path, "A", "B", "_Reference", "_unsorted"))
    assert (dataset.grades, len(dataset.references), len(dataset.unsorted)) == (("A", "B"), 1, 1)
    (tmp_path / "grades.txt").write_text("A\nB\n_unsorted")
    dataset = read_dataset(tmp_path)
    assert (len(dataset.pieces), dataset.unsorted) == (3, ())


def test_a_given_folder_of_references_may_lie_among_the_grades(tmp_path):
    dataset = read_dataset(
        sorted_into(tmp_path, "A", "B", "refs"), reference_directory=tmp_path / "refs"
    )
    assert (dataset.grades, len(dataset.references)) == (("A", "B"), 1)


def test_listed_pieces_are_not_scored(tmp_path):
    sorted_into(tmp_path, "A", "B", "C")
    (tmp_path / "corrected.txt").write_text("A/piece")
    (tmp_path / "by-line.txt").write_text("\ufeffB/piece \r\n", encoding="utf-8")
    assert [each.is_scored for each in read_dataset(tmp_path).pieces] == [False, False, True]


def test_list_dataset_accepts_one_grade_with_subdirectories(tmp_path):
    sorted_into(tmp_path, "Flor/monday", "Flor/tuesday")
    (tmp_path / "grades.txt").write_text("Flor")
    assert [piece.grade for piece in list_dataset(tmp_path).pieces] == [0, 0]
