"""`product.json` under hand edits, and the ids that a model carries."""

import shutil

import pytest

from cork_host.dataset.product_file import read_definition, reconcile_grades, save_definition
from cork_shared.core.errors import CorkError, ModelError
from cork_shared.core.model import dump_model, load_model
from cork_shared.products import create_grades, get_model_definition
from tests.support.paths import FROZEN_DIRECTORY

FORMAT_1 = """{"format": 1, "id": "0123456789ab", "name": "Cork", "grades": [
    {"id": "1df377b0", "name": "Flor"}, {"id": "41d49a77+b857319b.c2d10", "name": "Ótima"}
]}"""


@pytest.fixture
def dataset(tmp_path):
    (directory := tmp_path / "Cork").mkdir()
    (directory / "grades.txt").write_text("Flor\nÓtima\n", encoding="utf-8")
    (directory / "product.json").write_text(FORMAT_1, encoding="utf-8")
    return directory


@pytest.mark.parametrize(
    ("names", "expected_sources"),
    [
        ("CAB", "CAB"),
        ("aBC", "ABC"),
        ("AXC", "ABC"),
        ("XYZ", "ABC"),
        ("AXBC", "A-BC"),
        ("AC", "AC"),
        ("ACX", "AC-"),
        ("AXYC", "A--C"),
        ("ABCC", "ABC-"),
    ],
)
def test_reconcile_grades_keeps_ids_of_known_and_renamed(names, expected_sources):
    stored = create_grades("ABC")
    old_names = {grade.id: grade.name for grade in stored}
    grades = reconcile_grades(stored, names)
    assert "".join(old_names.get(grade.id, "-") for grade in grades) == expected_sources
    assert len({grade.id for grade in grades}) == len(names)


def test_read_definition_opens_format_1(dataset):
    definition = read_definition(dataset)
    assert definition.id == "0123456789ab"
    assert [grade.id for grade in definition.grades] == ["1df377b0", "41d49a77+b857319b.c2d10"]


@pytest.mark.parametrize("copy_name", ["A", "Cork - Copy"])
def test_read_definition_gives_copy_another_id(dataset, copy_name):
    copy = shutil.copytree(dataset, dataset.with_name(copy_name))
    copied = read_definition(copy)
    assert copied.id != read_definition(dataset).id == "0123456789ab"
    save_definition(copy, copied)
    shutil.rmtree(dataset)
    assert read_definition(copy) == copied


@pytest.mark.parametrize(
    ("content", "message"),
    [("{", "delete it"), ('{"format": 1, "id": "../x"}', "delete it"), ('{"format": 2}', "later")],
)
def test_read_definition_rejects_invalid_file(dataset, content, message):
    (dataset / "product.json").write_text(content)
    with pytest.raises(CorkError, match=rf"product\.json: .*{message}"):
        read_definition(dataset)


def test_model_product_section_round_trips():
    blob = (FROZEN_DIRECTORY / "format-2/ordinal.cork").read_bytes()
    model = load_model(blob)
    assert get_model_definition(model) is None
    grades = create_grades(model.grades)
    model.product = "0123456789ab", "Cork", [grade.id for grade in grades]
    definition = get_model_definition(load_model(dump_model(model)))
    assert (definition.id, definition.name, definition.grades) == ("0123456789ab", "Cork", grades)
    model.product[2][0] = "../x"
    with pytest.raises(ModelError, match="invalid id"):
        get_model_definition(load_model(dump_model(model)))
