import re
import shutil
import sys
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cork_host.synthetic import make_piece, write_dataset
from tests.host.conftest import SMALL_DATASET_OPTIONS
from tests.support.command_line import run_cork


def train(dataset, output, *options, status=0):
    return run_cork("train", dataset, "-o", output, "--no-report", *options, status=status)


def test_the_same_pieces_give_the_same_blob_wherever_they_lie(writable_dataset, model, tmp_path):
    record = train(writable_dataset, tmp_path / "again.cork", "--json").record
    assert (tmp_path / "again.cork").read_bytes() == model.read_bytes()
    assert (record["method"], record["features"]) == ("ordinal", "robust")
    assert record["error"] == (36 - np.trace(record["confusion"])) / 36 < 0.4
    stored = run_cork("inspect", model, "--json").record
    assert [stored[key] for key in ("model_id", "error")] == [record["model_id"], record["error"]]
    assert stored["grades"] == ["Flor", "Extra", "Superior"]


def test_a_neural_model_is_repeatable_and_holds_a_tflite_file(dataset, tmp_path):
    for name in "one.cork", "two.cork":
        train(dataset, tmp_path / name, "--method", "neural", "--features", "published")
    assert (tmp_path / "one.cork").read_bytes() == (tmp_path / "two.cork").read_bytes()
    run_cork("inspect", tmp_path / "one.cork", "--tflite", tmp_path / "net.tflite")
    assert (tmp_path / "net.tflite").read_bytes()[4:8] == b"TFL3"


def test_compare_reports_the_error_that_train_does(dataset, model):
    errors = {
        each["method"]: each["error"] for each in run_cork("compare", dataset, "--json").records
    }
    assert len(errors) == 8
    assert errors["ordinal"] == run_cork("inspect", model, "--json").record["error"]


@pytest.mark.skipif(sys.platform == "win32", reason="Windows allows no such name")
def test_the_report_stands_alone_and_keeps_names_as_text(writable_dataset, tmp_path):
    (writable_dataset / "Flor").rename(writable_dataset / "<b>Flor")
    (writable_dataset / "grades.txt").write_text("<b>Flor\nExtra\nSuperior")
    for file in sorted((writable_dataset / "Superior").iterdir())[:2]:
        file.rename(writable_dataset / "<b>Flor" / f"misfiled{file.name[-6:]}")
    run_cork("train", writable_dataset, "-o", tmp_path / "m.cork")
    page = (tmp_path / "m.report.html").read_text(encoding="utf-8")
    assert "<b>Flor" not in page
    assert re.search(r"Filed as &lt;b&gt;Flor, looks like Superior</b>.*misfiled", page)
    assert {uri[:5] for uri in re.findall(r'(?:src|href)="([^"]*)', page)} == {"data:"}


def test_a_bad_photo_is_named_and_training_goes_on(writable_dataset, tmp_path):
    damaged = min((writable_dataset / "Extra").iterdir())
    damaged.write_bytes(damaged.read_bytes()[:500])
    ran = train(writable_dataset, tmp_path / "m.cork", "--json", status=1)
    assert ran.error_line.startswith(f"{damaged}: the photo is cut off")
    assert ran.record["pieces"] == 35


def test_a_grade_with_too_few_pieces_leaves_the_old_model_alone(writable_dataset, model, tmp_path):
    for file in sorted((writable_dataset / "Extra").iterdir())[4:]:
        file.unlink()
    kept = shutil.copy(model, tmp_path / "kept.cork")
    assert (
        "grade 'Extra' has too few pieces (2" in train(writable_dataset, kept, status=2).error_line
    )
    assert kept.read_bytes() == model.read_bytes()


def test_too_many_pieces_are_refused_before_any_is_read(tmp_path):
    for grade, count in ("A", 25_000), ("B", 1):
        (tmp_path / grade).mkdir()
        for number in range(count):
            (tmp_path / grade / f"{number}.png").touch()
    assert "limit of 25,000 pieces" in train(tmp_path, tmp_path / "m.cork", status=2).error_line


def test_a_photo_is_never_taken_for_the_model_to_write(writable_dataset):
    photo = min((writable_dataset / "Flor").iterdir())
    assert "end it in .cork" in train(writable_dataset, photo, status=2).error_line


def test_an_unusual_name_replaces_a_model_and_nothing_else(dataset, model, tmp_path):
    target = tmp_path / "prices"
    target.write_text("Flor 0.40")
    assert "would overwrite another file" in train(dataset, target, status=2).error_line
    assert target.read_text() == "Flor 0.40"
    shutil.copy(model, target)
    train(dataset, target, "--method", "scaled")
    assert run_cork("inspect", target, "--json").record["method"] == "scaled"


def test_the_summary_names_the_diameter_and_what_a_rule_overrules(writable_dataset, tmp_path):
    (writable_dataset / "rules.txt").write_text("a pore over 0 mm is at best grade Extra")
    said = train(writable_dataset, tmp_path / "m.cork", "--diameter", "23,5").stdout
    assert "3 grades from 36 pieces of 23.5 mm" in said
    assert "overrules your own grade for 12 of 36 pieces" in said


def test_a_piece_is_recognised_when_shown_again_or_saved_again(writable_dataset, tmp_path):
    for showing, grade, suffix in (0, "Extra", "png"), (1, "Extra", "jpg"), (2, "Flor", "png"):
        heads = make_piece(1, 777, showing=showing, **SMALL_DATASET_OPTIONS)
        for head, frame in zip("ab" if showing else "ba", heads, strict=True):
            Image.fromarray(frame).save(writable_dataset / grade / f"twin{showing}_{head}.{suffix}")
    warnings = train(writable_dataset, tmp_path / "m.cork").stderr.splitlines()
    assert len(warnings) == 2
    assert all("twin2" in line and "in two grades, 'Flor' and 'Extra'" in line for line in warnings)


def test_against_judges_only_on_pieces_that_neither_model_saw(writable_dataset, model, tmp_path):
    same = train(writable_dataset, tmp_path / "m.cork", "--against", model, "--json").record[
        "against"
    ]
    assert (same["verdict"], same["pieces"]) == ("unknown", 0)

    # Taught with the best and the poorest grade swapped, and on other features.
    muddled = shutil.copytree(writable_dataset, tmp_path / "muddled")
    for old, new in ("Flor", "x"), ("Superior", "Flor"), ("x", "Superior"):
        (muddled / old).rename(muddled / new)
    (muddled / "grades.txt").write_text("Flor\nExtra\nSuperior")
    train(muddled, tmp_path / "old.cork", "--features", "published", "--method", "scaled")
    write_dataset(writable_dataset, 10, seed=2, **SMALL_DATASET_OPTIONS)
    ran = train(writable_dataset, tmp_path / "m.cork", "--against", tmp_path / "old.cork", "--json")
    assert (ran.record["against"]["verdict"], ran.record["against"]["pieces"]) == ("better", 30)


def test_evaluate_agrees_with_grade_and_tells_taught_pieces_apart(writable_dataset, model):
    write_dataset(writable_dataset, 4, seed=3, **SMALL_DATASET_OPTIONS)
    ran = run_cork("evaluate", model, writable_dataset, "--json")
    graded = run_cork("grade", model, writable_dataset, "--json").records
    wrong = sum(Path(each["files"][0]).parent.name != each["grade"] for each in graded)
    assert (ran.record["error"], ran.record["taught"]) == (wrong / 48, 36)
    assert "trained on 36 of these pieces" in ran.error_line


def test_a_guessed_order_that_the_pieces_contradict_is_asked_for(writable_dataset, tmp_path):
    for old, new in ("Flor", "3 stars"), ("Extra", "2 stars"), ("Superior", "1 star"):
        (writable_dataset / old).rename(writable_dataset / new)
    asked = train(writable_dataset, tmp_path / "m.cork", status=2).error_line
    assert re.search(r"worst it is 3 stars, 2 stars, 1 star; list the grades in .*grades", asked)
    assert not (tmp_path / "m.cork").exists()
    (writable_dataset / "grades.txt").write_text("3 stars\n2 stars\n1 star")
    said = train(writable_dataset, tmp_path / "m.cork").stdout
    assert "best first (from grades.txt): 3 stars, 2 stars, 1 star" in said


def test_rules_beside_the_only_product_are_used(writable_dataset, tmp_path):
    (writable_dataset / "grades.txt").write_text("Flor\nExtra\nSuperior")
    (tmp_path / "rules.txt").write_text("a pore over 4 mm is at best grade Superior")
    (rule,) = train(tmp_path, tmp_path / "m.cork", "--json").record["rules"]
    assert "Superior" in rule


def test_a_model_that_only_guesses_is_written_with_exit_status_1(writable_dataset, tmp_path):
    grades = sorted(path for path in writable_dataset.iterdir() if path.name[0] != ".")
    for nth, photo in enumerate([photo for grade in grades for photo in sorted(grade.iterdir())]):
        photo.rename(grades[nth // 2 % 3] / photo.name)
    assert (
        train(writable_dataset, tmp_path / "m.cork", "--json", status=1).record["guessing"] is True
    )
    assert (tmp_path / "m.cork").exists()
