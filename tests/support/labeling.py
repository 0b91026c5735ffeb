"""Products with stub files, for tests of the labeling logic, which decodes no photo."""

from cork_host import journal
from cork_host.product.directory import find_product
from cork_host.product.editing import DatasetContents


def create_stub_product(root, pieces, grades=None, name="Cork"):
    """Create a product in `root`. `pieces` maps each subdirectory to its piece names."""
    for directory, names in pieces.items():
        (root / name / directory).mkdir(parents=True)
        for file in (f"{piece}_{head}.png" for piece in names for head in "ab"):
            (root / name / directory / file).write_bytes(f"{directory}/{file}".encode())
    (root / name / "diameter.txt").write_bytes(b"24\n")
    if grades:
        (root / name / "grades.txt").write_bytes("".join(f"{grade}\n" for grade in grades).encode())
    return find_product(root, name)


def list_pieces_by_grade(product):
    """Return each grade's piece names, as training finds them. None is the unsorted key."""
    dataset = DatasetContents(product).dataset
    names_by_grade = {grade: [] for grade in dataset.grades}
    for sample in dataset.pieces:
        names_by_grade[dataset.grades[sample.grade]].append(sample.piece.name)
    if dataset.unsorted:
        names_by_grade[None] = [files.name for files in dataset.unsorted]
    return {grade: sorted(names) for grade, names in names_by_grade.items()}


def list_scored_pieces(product):
    return sorted(
        sample.piece.name for sample in DatasetContents(product).dataset.pieces if sample.is_scored
    )


def undo_all(root):
    while change := journal.get_latest_entries(root)[0]:
        journal.undo_entry(root, change.id)
