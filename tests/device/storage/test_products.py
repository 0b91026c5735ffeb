"""Products, and which models may grade under them."""

import pytest

from cork_device.calibration.file_format import CalibrationReply
from cork_device.storage import active_product
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import dump_model, load_model
from cork_shared.protocol.inventory import compute_file_key
from cork_shared.protocol.requests import (
    Calibrate,
    CorrectPiece,
    CreateProduct,
    EndLot,
    Flash,
    RemoveProduct,
    Rollback,
    SelectProduct,
    StartLot,
    Teach,
)
from tests.support.rigs import RecordingSource, build_edit, feed_pieces, run_rig

GRADES = ("Flor", "Extra", "Superior")


def changed(blob, change):
    """A model with a sound checksum, but altered."""
    model = load_model(blob)
    change(model)
    return dump_model(model)


def test_a_new_rig_takes_any_model_and_rolls_back(empty_rig, model_blobs):
    assert empty_rig.execute(Flash(model_blobs["disks"])).diameter_um == 30_000
    product = empty_rig.execute(Flash(model_blobs["letters"]))
    assert (product.grades, product.diameter_um) == (("A", "B"), 24_000)
    product = empty_rig.execute(Rollback())
    assert (product.grades, product.diameter_um) == (GRADES, 30_000)
    assert empty_rig.get_snapshot().model.model_id == load_model(model_blobs["disks"]).model_id


def test_flashing_the_same_model_again_keeps_the_one_before(rig, model_blobs):
    rig.execute(Flash(model_blobs["simple"]))
    rig.execute(Flash(model_blobs["simple"]))
    rig.execute(Rollback())
    assert rig.get_snapshot().model.method == "scaled"


def test_there_is_no_rollback_from_a_first_model(rig):
    with pytest.raises(RequestRejectedError, match="no earlier model"):
        rig.execute(Rollback())


@pytest.mark.parametrize(
    ("grades", "model", "both_sides"),
    [
        (GRADES, "letters", r"\(A, B\).*Mine \(Flor, Extra, Superior\)"),
        (GRADES[::-1], "scaled", r"\(Flor, Extra, Superior\).*\(Superior, Extra, Flor\)"),
        (GRADES, "disks", "30 mm, but product Mine is 24 mm"),
    ],
)
def test_a_model_that_contradicts_its_product_is_refused(
    empty_rig, model_blobs, grades, model, both_sides
):
    empty_rig.execute(CreateProduct("Mine", grades, 24_000))
    with pytest.raises(RequestRejectedError, match=both_sides):
        empty_rig.execute(Flash(model_blobs[model]))
    assert empty_rig.get_snapshot().model is None


def test_a_model_may_lack_a_grade_and_still_finds_the_bins(empty_rig, model_blobs):
    empty_rig.execute(CreateProduct("Mine", ["FLOR", "never taught", "extra", "Superior"], 24_000))
    empty_rig.execute(Flash(model_blobs["scaled"]))
    feed_pieces(empty_rig, 12)
    sorted_out = {(p.grade, p.bin) for p in empty_rig.get_snapshot().recent if p.status == "graded"}
    assert {("FLOR", 1), ("extra", 3)} <= sorted_out <= {("FLOR", 1), ("extra", 3), ("Superior", 4)}


@pytest.mark.parametrize(
    "use",
    [lambda rig: rig.execute(Teach("Flor")), lambda rig: rig.execute(StartLot("1"))],
    ids=["samples", "lot"],
)
def test_the_first_product_keeps_its_grades_once_they_are_relied_on(rig, model_blobs, use):
    use(rig)
    feed_pieces(rig)
    rig.execute(Teach(None))
    with pytest.raises(RequestRejectedError, match="not those of product"):
        rig.execute(Flash(model_blobs["letters"]))


def test_an_old_piece_cannot_take_a_grade_of_a_later_model(rig, model_blobs):
    feed_pieces(rig)
    rig.execute(Flash(model_blobs["letters"]))
    with pytest.raises(RequestRejectedError, match="changed since"):
        rig.execute(CorrectPiece(rig.get_snapshot().recent[0].id, "A"))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda model: setattr(model, "source", "scan"), "3D scans.*has a camera"),
        (
            lambda model: setattr(model.feature_config, "feature_set", "future"),
            "'future'.*knows only",
        ),
        (lambda model: model.self_test.test_card[1].update(contrast=1), "contrast"),
    ],
)
def test_a_model_that_the_rig_cannot_run_changes_nothing(rig, model_blobs, change, cause):
    before = rig.get_snapshot().product
    with pytest.raises(RequestRejectedError, match=cause):
        rig.execute(Flash(changed(model_blobs["simple"], change)))
    assert rig.get_snapshot().product == before


def test_known_answers_run_at_every_start(state_directory, photos, model_blobs, monkeypatch):
    with run_rig(state_directory, photos) as rig:
        rig.execute(Flash(model_blobs["neural"]))
    with monkeypatch.context() as broken:
        broken.setattr(
            active_product, "_load_interpreter", lambda *_: lambda inputs: [0] * len(GRADES)
        )
        with run_rig(state_directory, photos) as rig:
            assert rig.get_snapshot().model is None
            assert "cannot run the model" in str(rig.get_snapshot().fault)
    with run_rig(state_directory, photos) as rig:
        assert rig.get_snapshot().fault is None


def test_the_interpreter_and_the_core_give_the_same_results(
    tmp_path, photos, model_blobs, monkeypatch
):
    results = {}
    for runtimes in active_product.TFLITE_RUNTIMES, ():
        monkeypatch.setattr(active_product, "TFLITE_RUNTIMES", runtimes)
        with run_rig(tmp_path / str(len(runtimes)), photos) as rig:
            rig.execute(Flash(model_blobs["neural"]))
            results[rig.get_snapshot().runtime] = feed_pieces(rig, 18)
    core = results.pop("core")
    if not results:
        pytest.skip("no TFLite interpreter is installed")
    assert list(results.values()) == [core]


def test_each_product_keeps_its_own_model_and_calibration(state_directory, photos, model_blobs):
    station = RecordingSource(photos)
    station.calibrate = lambda step, _: CalibrationReply(True, Message("done"), {}, step.encode())
    with run_rig(state_directory, station) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(Calibrate("for stoppers"))
        rig.execute(CreateProduct("Disks", GRADES, 30_000))
        rig.execute(Calibrate("for disks"))
        rig.execute(Flash(model_blobs["disks"]))
        rig.execute(Flash(model_blobs["simple"], "cork"))
        assert station.selections[-1] == (30_000, b"for disks")
    with run_rig(state_directory, station) as rig:
        assert rig.get_snapshot().product.calibration == compute_file_key(b"for disks")
        rig.execute(SelectProduct("CORK"))
        assert station.selections[-1] == (24_000, b"for stoppers")
        assert rig.get_snapshot().model.method == "simple"
        with pytest.raises(RequestRejectedError, match="30 mm"):
            rig.execute(Flash(model_blobs["disks"]))


@pytest.mark.parametrize(
    ("name", "grades", "diameter_um", "bins", "cause"),
    [
        (" ", "AB", 24_000, None, "a name needs"),
        ("a\x1b[2J", "AB", 24_000, None, "a name needs"),
        ("cork", "AB", 24_000, None, "already"),
        ("P", "A", 24_000, None, "2 to 12 grades"),
        ("P", "Aa", 24_000, None, "its own name"),
        ("P", ["A", "grades.txt"], 24_000, None, "cannot be called"),
        ("P", ["A", "_Reference"], 24_000, None, "cannot be called"),
        ("P", "AB", 24, None, "diameter"),
        ("P", "AB", 24_000, [1], "one bin"),
        ("P", "AB", 24_000, [1, 0], "one bin"),
    ],
)
def test_an_unsound_product_is_refused(empty_rig, name, grades, diameter_um, bins, cause):
    with pytest.raises(RequestRejectedError, match=cause):
        empty_rig.execute(CreateProduct(name, grades, diameter_um, bins))
    assert len(empty_rig.get_snapshot().products) == 1


def test_a_mistyped_product_is_put_right_and_keeps_what_it_has(
    state_directory, photos, model_blobs
):
    station = RecordingSource(photos)
    station.calibrate = lambda *_: CalibrationReply(True, Message("done"), {}, b"calibration")
    with run_rig(state_directory, station) as rig:
        rig.execute(CreateProduct("Stopers", ["Flor", "Exrta", "Superior"], 25_000, [1, 1, 2]))
        rig.execute(Calibrate("scale"))
        rig.execute(build_edit(rig, None, GRADES, 24_000))
        assert station.selections[-1] == (24_000, b"calibration")
        rig.execute(Flash(model_blobs["scaled"]))
        rig.execute(build_edit(rig, "Stoppers", product="stopers"))
        assert feed_pieces(rig)[0]["grade"]
        edited = rig.get_snapshot().product
    assert (edited.name, edited.grades, edited.bins) == ("Stoppers", GRADES, (1, 1, 2))
    with run_rig(state_directory, photos) as rig:
        assert (rig.get_snapshot().product, len(rig.get_snapshot().recent)) == (edited, 1)


def test_no_edit_parts_a_product_from_its_model_lot_or_samples(rig):
    def refused(cause, name=None, grades=None, diameter_um=None):
        before = rig.get_snapshot().products
        with pytest.raises(RequestRejectedError, match=cause):
            rig.execute(build_edit(rig, name, grades, diameter_um, "Cork"))
        assert rig.get_snapshot().products == before

    refused("not those of product", grades="AB")
    refused("24 mm, but", diameter_um=30_000)
    rig.execute(StartLot("7"))
    refused("still open", name="New")
    rig.execute(EndLot())
    rig.execute(Teach("Flor"))
    feed_pieces(rig)
    rig.execute(CreateProduct("Disks", GRADES, 30_000))
    refused("already", name="DISKS")
    refused("has samples", diameter_um=25_000)
    refused("Flor has samples", grades=["Best", "Extra", "Superior"])


def test_removing_a_product_loses_nothing(empty_rig, model_blobs):
    empty_rig.execute(Teach("Flor"))
    feed_pieces(empty_rig, 2)
    empty_rig.execute(CreateProduct("With a model", GRADES, 24_000))
    flashed = empty_rig.execute(Flash(model_blobs["scaled"]))
    for name in "Bare", "Picked":
        empty_rig.execute(CreateProduct(name, GRADES, 24_000))
    with pytest.raises(RequestRejectedError, match="pick another"):
        empty_rig.execute(RemoveProduct("Picked"))
    for name in "Cork", "With a model", "Bare":
        empty_rig.execute(RemoveProduct(name))
    removed = {product.name: product.removed for product in empty_rig.get_snapshot().products}
    assert removed == {"Cork": True, "With a model": True, "Picked": False}
    empty_rig.execute(SelectProduct("Cork"))
    assert empty_rig.get_snapshot().samples["Flor"] == 2
    empty_rig.execute(SelectProduct("With a model"))
    assert empty_rig.get_snapshot().product == flashed


def test_grades_that_the_model_never_gives_are_a_warning(empty_rig, model_blobs):
    empty_rig.execute(Teach("Flor"))
    feed_pieces(empty_rig)
    empty_rig.execute(Flash(model_blobs["scaled"]))
    empty_rig.execute(Teach(None))
    assert empty_rig.get_snapshot().warnings == ()
    empty_rig.execute(Teach("2nd"))
    feed_pieces(empty_rig)
    empty_rig.execute(Teach(None))
    assert "never gives 2nd, so" in str(*empty_rig.get_snapshot().warnings)
    empty_rig.execute(CreateProduct("Mine", [*GRADES, "Third", "Fourth"], 24_000))
    empty_rig.execute(Flash(model_blobs["scaled"]))
    assert "never gives Third, Fourth, so" in str(*empty_rig.get_snapshot().warnings)


def test_a_grade_may_be_typed_without_accents_unless_two_are_then_alike(empty_rig):
    empty_rig.execute(CreateProduct("Rolhas", ["Ótima", "1ª", "Pé", "Pê"], 24_000))
    for typed, grade in {"otima": "Ótima", "1a": "1ª", "pê": "Pê"}.items():
        empty_rig.execute(Teach(typed))
        assert empty_rig.get_snapshot().teaching == grade
    with pytest.raises(RequestRejectedError, match="no grade Pe"):
        empty_rig.execute(Teach("Pe"))


def test_a_lot_is_graded_even_if_teaching_was_left_on(rig):
    rig.execute(Teach("Flor"))
    rig.execute(StartLot("7"))
    feed_pieces(rig, 2)
    assert (rig.get_snapshot().counts.total, rig.get_snapshot().samples["Flor"]) == (2, 0)


def test_a_lot_has_one_product(rig):
    rig.execute(CreateProduct("Disks", GRADES, 30_000))
    rig.execute(StartLot("7"))
    with pytest.raises(RequestRejectedError, match="lot 7 is still open"):
        rig.execute(SelectProduct("Cork"))
