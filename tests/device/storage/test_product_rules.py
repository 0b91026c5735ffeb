"""Samples, bins and the model follow a grade, and a bin never moves unasked."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from cork_device.acquisition.source import SourceState
from cork_device.storage.products import ProductManager
from cork_device.storage.recorder import Recorder
from cork_host.sync.backup import create_backup, restore_backup
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.model import dump_model, load_model
from cork_shared.events.schema import ProductChange, Setup
from cork_shared.products import ProductDefinition, ProductLink, create_grades
from cork_shared.protocol import requests as ask
from tests.support.rigs import (
    RecordingSource,
    build_edit,
    connect_client,
    feed_pieces,
    make_line,
    read_records,
    run_rig,
)

GRADES = ("Flor", "Extra", "Superior")


def with_grades(blob, *grades):
    model = load_model(blob)
    model.predictor.grades[:] = grades
    return dump_model(model)


def change(**was):
    return {name: old.split() for name, old in was.items()}


def bins(rig):
    return dict(
        zip(rig.get_snapshot().product.grades, rig.get_snapshot().product.bins, strict=True)
    )


@pytest.fixture
def rig(empty_rig, model_blobs):
    """It has bins 4, 2 and 5, one sample of Flor, two of Extra and three of Superior."""
    empty_rig.execute(ask.CreateProduct("Stoppers", GRADES, 24_000, (4, 2, 5)))
    empty_rig.execute(ask.Flash(model_blobs["scaled"]))
    for count, grade in enumerate(GRADES, 1):
        empty_rig.execute(ask.Teach(grade))
        feed_pieces(empty_rig, count)
    empty_rig.execute(ask.Teach(None))
    return empty_rig


@pytest.mark.parametrize("flashed_before", [True, False])
def test_a_restored_rig_keeps_its_grades_and_bins(tmp_path, photos, model_blobs, flashed_before):
    taught = "Flor", "1st", "4th"
    with run_rig(tmp_path / "old card", photos) as rig:
        for grade in taught:
            rig.execute(ask.Teach(grade))
            feed_pieces(rig)
        if flashed_before:
            rig.execute(ask.Flash(with_grades(model_blobs["scaled"], *taught)))
        backup = create_backup(connect_client(make_line(rig)), rig.get_snapshot())
    with run_rig(tmp_path / "new card", photos) as rig:
        restore_backup(connect_client(make_line(rig)), backup)
        rig.execute(ask.Flash(with_grades(model_blobs["simple"], *taught)))
        assert [bins(rig)[grade] for grade in taught] == [1, 4, 7]
        assert (len(bins(rig)), rig.get_snapshot().warnings) == (7, ())


def test_a_product_that_follows_its_models_keeps_each_grades_bin(empty_rig, model_blobs):
    empty_rig.execute(ask.Flash(model_blobs["scaled"]))
    empty_rig.execute(ask.Flash(with_grades(model_blobs["letters"], "Flor", "Superior")))
    assert bins(empty_rig) == {"Flor": 1, "Superior": 3}


@pytest.mark.parametrize(
    "expected",
    [
        {"A": 4, "new": 1, "B": 2, "C": 5},
        {"A": 4, "C": 5, "new": 2},
        {"new": 4, "B": 2, "C": 5},
        {"C": 5, "A": 4},
    ],
)
def test_adding_replacing_or_dropping_a_grade_moves_no_other_bin(empty_rig, expected):
    empty_rig.execute(ask.CreateProduct("Disks", ("A", "B", "C"), 30_000, (4, 2, 5)))
    empty_rig.execute(build_edit(empty_rig, grades=tuple(expected)))
    assert bins(empty_rig) == expected


def test_quick_taps_on_bins_are_all_kept(rig):
    with ThreadPoolExecutor(3) as taps:
        list(taps.map(rig.execute, [ask.SetBins({name: n}) for n, name in enumerate(GRADES, 7)]))
    assert rig.get_snapshot().product.bins == (7, 8, 9)


def test_a_bin_without_a_pin_is_told_at_once_and_only_while_it_lasts(state_directory, photos):
    station = RecordingSource(photos)
    station.get_state = lambda: SourceState("place", wired_bins=4)
    with run_rig(state_directory, station) as rig:
        rig.execute(ask.CreateProduct("Stoppers", GRADES, 24_000, (4, 2, 5)))
        assert "bin 5 has no pin" in str(*rig.get_snapshot().warnings)
        rig.execute(ask.SetBins({"Superior": 3}))
        assert rig.get_snapshot().warnings == ()


@pytest.mark.parametrize(
    ("grades", "samples", "new_bins", "given"),
    [
        (change(A="Flor", B="Extra", C="Superior"), (1, 2, 3), (4, 2, 5), "ABC"),
        (change(A="Extra Flor", C="Superior"), (3, 3), (4, 5), "AAC"),
        (change(C="Superior", A="Flor", B="Extra"), (3, 1, 2), (5, 4, 2), "ABC"),
        (
            change(Flor="Extra", Extra="Flor", C="Superior"),
            (2, 1, 3),
            (2, 4, 5),
            ("Extra", "Flor", "C"),
        ),
    ],
    ids=["rename", "merge", "reorder", "swap"],
)
def test_samples_bins_and_model_follow_their_grades(
    rig, state_directory, grades, samples, new_bins, given
):
    before = feed_pieces(rig, 18)
    rig.execute(build_edit(rig, grades=grades, name="Rolhas"))
    now, became = rig.get_snapshot(), dict(zip(GRADES, given, strict=True))
    assert (now.product.name, now.product.bins, now.warnings) == ("Rolhas", new_bins, ())
    assert now.samples == dict(zip(now.product.grades, samples, strict=True))
    assert [(each["status"], each["grade"]) for each in feed_pieces(rig, 18)] == [
        (each["status"], became[each["grade"]]) for each in before
    ]

    old, new = [each for each in read_records(state_directory) if isinstance(each, Setup)]
    assert (old.product, old.grades, new.model.grades) == ("Stoppers", GRADES, now.product.grades)
    assert sum(map(sum, new.model.confusion)) == sum(map(sum, old.model.confusion))
    (edit,) = (
        record for record in read_records(state_directory) if isinstance(record, ProductChange)
    )
    assert (edit.before, edit.after) == (old.definition, new.definition)
    successors = {g.name: edit.after.find_overlapping_grades(g.id) for g in edit.before.grades}
    assert {name: grade.name for name, (grade,) in successors.items()} == became


def test_a_split_grade_is_unsure_until_a_model_knows_its_parts(rig, model_blobs):
    parts = change(Flor="Flor", A="Extra", B="Extra", Superior="Superior")
    rig.execute(build_edit(rig, grades=parts))
    assert bins(rig) == {"Flor": 4, "A": 2, "B": 1, "Superior": 5}
    results = feed_pieces(rig, 18)
    assert {each["status"] for each in results if each["grade"] == "A"} == {"unsure"}
    rig.execute(ask.Flash(with_grades(model_blobs["simple"], "Flor", "A", "B")))
    assert any((each["status"], each["grade"]) == ("graded", "A") for each in feed_pieces(rig, 18))
    rig.execute(ask.Rollback())
    assert feed_pieces(rig, 18) == results


def test_a_flash_with_new_grades_does_both_or_neither(rig, model_blobs):
    merged, before = change(A="Flor Extra", B="Superior"), rig.get_snapshot().product
    with pytest.raises(RequestRejectedError, match="not those of product"):
        rig.execute(ask.Flash(model_blobs["simple"], edit=build_edit(rig, grades=merged)))
    assert rig.get_snapshot().product == before
    rig.execute(ask.Flash(model_blobs["letters"], edit=build_edit(rig, grades=merged)))
    assert rig.get_snapshot().samples == {"A": 3, "B": 3}


def test_correct_logs_grade_by_its_name_in_the_pieces_setup(rig, state_directory):
    feed_pieces(rig)
    rig.execute(
        build_edit(rig, grades=change(Flor="Extra", Extra="Flor", A="Superior", B="Superior"))
    )
    with pytest.raises(RequestRejectedError, match="changed since"):
        rig.execute(ask.CorrectPiece(rig.get_snapshot().recent[0].id, "B"))
    assert rig.execute(ask.CorrectPiece(rig.get_snapshot().recent[0].id, "Flor"))
    assert (read_records(state_directory)[-1].grade, rig.get_snapshot().recent[0].correction) == (
        "Extra",
        "Flor",
    )
    assert rig.get_snapshot().samples == {"Flor": 3, "Extra": 1, "A": 3, "B": 0}


def test_edit_product_restores_samples_when_merge_is_undone(rig):
    original = rig.get_snapshot().product.definition
    rig.execute(build_edit(rig, grades=change(Flor="Flor", Extra="Extra Superior")))
    assert rig.get_snapshot().samples == {"Flor": 1, "Extra": 5}
    rig.execute(ask.EditProduct(original, "undo"))
    assert rig.get_snapshot().samples == {"Flor": 1, "Extra": 2, "Superior": 3}
    assert {result["grade"] for result in feed_pieces(rig, 18) if result["status"] == "graded"} == {
        *GRADES
    }


def test_edit_product_with_link_keeps_samples_bins_and_model(rig, state_directory):
    old = rig.get_snapshot().product
    new = ProductDefinition("0123456789ab", "Rolhas", 24_000, create_grades("XYZ"))
    link = ProductLink(
        old.id, new.id, dict(zip(old.grade_ids, [g.id for g in new.grades], strict=True))
    )
    rig.execute(ask.EditProduct(new, "key", link))
    assert read_records(state_directory)[-2:] == [link, ProductChange(old.definition, new, "key")]
    assert (rig.get_snapshot().samples, bins(rig)) == (
        {"X": 1, "Y": 2, "Z": 3},
        {"X": 4, "Y": 2, "Z": 5},
    )
    assert feed_pieces(rig)[0]["grade"] in new.grade_names


def test_product_id_differs_between_rigs_and_diameters(tmp_path, photos):
    product_ids = set()
    for name in "ab":
        with run_rig(tmp_path / name, photos) as rig:
            product_ids.add(rig.get_snapshot().product.id)
            rig.execute(build_edit(rig, "Champagne disks", diameter_um=26_500))
            product_ids.add(rig.get_snapshot().product.id)
    assert len(product_ids) == 4


@pytest.mark.parametrize(
    "lost_step", [(Recorder, "append_once"), (ProductManager, "clear_pending_records")]
)
def test_a_renaming_cut_short_is_logged_once_at_the_next_start(
    state_directory, photos, lost_step, monkeypatch
):
    with run_rig(state_directory, photos) as rig:
        rig.execute(ask.CreateProduct("Stoppers", ("A", "B"), 24_000))
        rig.execute(ask.Teach("A"))
        feed_pieces(rig)
        monkeypatch.setattr(*lost_step, lambda *_: None)
        monkeypatch.setattr(ProductManager, "clear_pending_records", lambda *_: None)
        rig.execute(build_edit(rig, grades=change(A="B", B="A")))
    monkeypatch.undo()
    for _ in range(2):
        with run_rig(state_directory, photos) as rig:
            assert rig.get_snapshot().samples == {"A": 0, "B": 1}
    assert sum(isinstance(each, ProductChange) for each in read_records(state_directory)) == 1


def test_a_guessing_model_is_flashed_only_when_forced(empty_rig, model_blobs):
    model = load_model(model_blobs["scaled"])
    model.at_baseline = True
    flash = ask.Flash(dump_model(model))
    with pytest.raises(RequestRejectedError, match="no better than guessing"):
        empty_rig.execute(flash)
    empty_rig.execute(ask.Flash(flash.content, force=True))
    assert empty_rig.get_snapshot().model.guessing
