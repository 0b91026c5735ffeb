import numpy as np
import pytest
from PIL import Image, ImageDraw

from cork_host.synthetic import make_piece
from cork_shared.vision import measure
from tests.host.conftest import SMALL_DATASET_OPTIONS
from tests.support.command_line import run_cork

HEADS = make_piece(0, 4242, **SMALL_DATASET_OPTIONS)


def save(folder, name, frames, suffix="png", **options):
    folder.mkdir(parents=True, exist_ok=True)
    for head, frame in zip("ab", frames, strict=False):
        Image.fromarray(frame).save(folder / f"{name}_{head}.{suffix}", **options)


def by_piece(ran):
    return {record["piece"]: record for record in ran.records}


def with_pit(frame, across_mm):
    (head,) = measure(frame)
    image, reach = Image.fromarray(frame), head.radius * across_mm / 24
    box = head.x - reach, head.y - reach, head.x + reach, head.y + reach
    ImageDraw.Draw(image).ellipse(box, fill=(50, 30, 25))
    return np.asarray(image)


def test_measure_prints_what_the_library_measures(tmp_path):
    both = np.hstack(HEADS)
    Image.fromarray(both).save(tmp_path / "both.png")
    records = run_cork(
        "measure", "./both.png", "--features", "published", "--json", cwd=tmp_path
    ).records
    assert records == [
        {"file": "./both.png", "x": h.x, "y": h.y, "radius": h.radius, "features": h.features}
        | {"defects": None}
        for h in measure(both)
    ]
    assert len(records) == 2


def test_a_piece_grades_alike_however_it_was_saved(model, tmp_path):
    save(tmp_path, "clean", HEADS)
    save(tmp_path / "deeper", "rolha nº 1", HEADS, "TIF")
    save(tmp_path, "phone", HEADS, "JPG", quality=95)
    Image.fromarray(np.hstack(HEADS)).save(tmp_path / "together.bmp")
    save(tmp_path, "deep grey", [head[..., 1].astype(np.uint16) * 257 for head in HEADS])
    (tmp_path / "Thumbs.db").write_bytes(b"litter")
    results = by_piece(run_cork("grade", model, tmp_path, "--json"))
    assert set(results) == {"clean", "rolha nº 1", "phone", "together", "deep grey"}
    assert {each["grade"] for each in results.values()} == {"Flor"}
    # A grey photo could hide a stain from a model that was taught in colour.
    assert [name for name, each in results.items() if each["status"] != "graded"] == ["deep grey"]
    assert set(results["clean"]) == {
        "piece",
        "files",
        "status",
        "grade",
        "confidence",
        "reason",
        "diameter_mm",
        "ovality_mm",
        "better_head",
        "head_grades",
        "defects",
    }


def test_each_bad_piece_is_refused_by_file_and_cause_and_the_batch_goes_on(model, tmp_path):
    causes = {
        "empty": "is empty",
        "text": "not a photo",
        "lone": "only one head",
        "bare": "no cork head",
    }
    for name in *causes, "sound":
        save(tmp_path, name, HEADS)
    (tmp_path / "empty_a.png").write_bytes(b"")
    (tmp_path / "text_a.png").write_text("not a photo")
    (tmp_path / "lone_b.png").unlink()
    save(tmp_path, "bare", [np.full_like(HEADS[0], 22)])
    results = by_piece(
        run_cork("grade", model, tmp_path, "--json", "--explain", tmp_path, status=1)
    )
    assert "no cork head" in (tmp_path / "explanation.html").read_text(encoding="utf-8")
    assert results.pop("sound")["status"] == "graded"
    for name, cause in causes.items():
        result = results[name]
        assert (result["status"], result["grade"], result["confidence"]) == ("refused", None, None)
        assert f"{name}_a.png: " in result["reason"]
        assert cause in result["reason"]


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda blob: blob[:-9], "damaged"),
        (lambda blob: b"", "empty"),
        (bytes.lower, "not a Corkgrade"),
    ],
)
def test_a_damaged_model_is_one_line(model, dataset, tmp_path, damage, cause):
    (tmp_path / "bad.cork").write_bytes(damage(model.read_bytes()))
    ran = run_cork("grade", tmp_path / "bad.cork", dataset, status=2)
    assert "bad.cork: " in ran.error_line
    assert cause in ran.error_line
    assert not ran.stdout


def test_one_photo_saved_as_both_heads_is_refused(model, tmp_path):
    save(tmp_path, "copy", [HEADS[0]] * 2)
    save(tmp_path, "saved again", HEADS[:1])
    Image.fromarray(HEADS[0]).save(tmp_path / "saved again_b.jpg")
    records = run_cork("grade", model, tmp_path, "--json", status=1).records
    assert ["same head" in each["reason"] for each in records] == [True, True]


def test_a_missing_path_and_bad_usage_are_one_line(model, tmp_path):
    assert "no such file" in run_cork("grade", model, tmp_path / "gone", status=2).error_line
    assert "--fast" in run_cork("grade", model, tmp_path, "--fast", status=2).error_line


def test_a_blank_cap_is_unsure_and_its_guess_no_better_than_chance(model, tmp_path):
    cap = Image.new("RGB", SMALL_DATASET_OPTIONS["size"], (22, 22, 22))
    ImageDraw.Draw(cap).ellipse((90, 50, 230, 190), fill=(170, 120, 92))
    noise = np.random.default_rng(0).integers(0, 3, (2, *HEADS[0].shape), np.uint8)
    save(tmp_path, "cap", np.asarray(cap) + noise)
    result = run_cork("grade", model, tmp_path, "--json").record
    assert (result["status"], result["confidence"]) == ("unsure", 0.3333)


def test_a_workshop_rule_travels_in_the_model(dataset, tmp_path):
    rule = "a pore over 3,5 mm is at best grade Superior"
    run_cork("train", dataset, "-o", tmp_path / "m.cork", "--rule", rule, "--no-report")
    save(tmp_path / "new", "sound", HEADS)
    save(tmp_path / "new", "pitted", [HEADS[0], with_pit(HEADS[1], 4)])
    results = by_piece(run_cork("grade", tmp_path / "m.cork", tmp_path / "new", "--json"))
    assert (results["sound"]["grade"], results["pitted"]["grade"]) == ("Flor", "Superior")


def test_explain_draws_each_piece_and_says_what_set_its_grade(model, tmp_path):
    save(tmp_path / "x", "same", HEADS)
    save(tmp_path / "y", "same", make_piece(2, 4243, **SMALL_DATASET_OPTIONS))
    for _ in range(2):
        good, poor = run_cork(
            "grade", model, tmp_path, "--explain", tmp_path / "why", "--json"
        ).records
    assert good["why"] == ["this is the best grade, so nothing holds the piece back"]
    assert any("usually has" in line for line in poor["why"])
    page = (tmp_path / "why" / "explanation.html").read_text(encoding="utf-8")
    assert "x/same" in page
    for name in "x%2Fsame.why.png", "y%2Fsame.why.png":
        with Image.open(tmp_path / "why" / name) as picture:
            assert picture.width == 2 * picture.height
