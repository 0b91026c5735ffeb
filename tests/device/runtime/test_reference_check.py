"""A model with reference corks grades only through a camera that is known to match it."""

import shutil
from dataclasses import replace

import pytest

from cork_device.calibration.file_format import CalibrationReply
from cork_device.runtime.inspection import CHECK_REQUIRED, DUPLICATE_REFERENCE
from cork_host.sync.backup import create_backup, restore_backup
from cork_shared.core.errors import RequestRejectedError
from cork_shared.core.message import Message
from cork_shared.core.model import dump_model, load_model
from cork_shared.events.schema import Piece, ReferenceCheck, Setup
from cork_shared.protocol.requests import (
    Calibrate,
    CancelCheck,
    Collect,
    CorrectPiece,
    FinishCheck,
    Flash,
    StartCheck,
    Teach,
)
from tests.support.rigs import (
    RecordingSource,
    connect_client,
    feed_pieces,
    make_line,
    read_records,
    run_rig,
)


@pytest.fixture
def blob(reference_inputs):
    return (reference_inputs / "matched.cork").read_bytes()


def make_source(directory):
    source = RecordingSource(directory)
    source.calibrate = lambda step, _: CalibrationReply(True, Message("done"), {}, step.encode())
    return source


def run_check(rig, cork_count=4):
    rig.execute(StartCheck())
    feed_pieces(rig, cork_count)
    return rig.execute(FinishCheck())


def is_check_required(rig):
    return feed_pieces(rig)[0]["reason"] == str(CHECK_REQUIRED)


def test_check_enables_grading_with_another_camera(tmp_path, reference_inputs, blob):
    grades = {}
    for camera in "photos", "darker":
        with run_rig(tmp_path / camera, reference_inputs / camera) as rig:
            rig.execute(Flash(blob))
            assert is_check_required(rig)
            assert CHECK_REQUIRED in rig.get_snapshot().warnings
            outcome = run_check(rig)
            assert (outcome.passed, outcome.recognised, outcome.left_out) == (True, 4, ())
            assert (rig.get_snapshot().warnings, rig.get_snapshot().counts.total) == ((), 1)
            grades[camera] = [(line["status"], line["grade"]) for line in feed_pieces(rig, 17)]
    assert sum(original != darker for original, darker in zip(*grades.values(), strict=True)) <= 2

    first, _, logged, setup, *_ = read_records(tmp_path / "darker")
    assert (first.reference_check, logged) == (None, outcome)
    assert (
        sum(isinstance(record, ReferenceCheck) for record in read_records(tmp_path / "darker")) == 1
    )
    assert isinstance(setup, Setup)
    assert setup.reference_check.endswith("-000003")


def test_check_persists_until_calibration_or_rig_changes(tmp_path, reference_inputs, blob):
    directory = reference_inputs / "darker"
    with run_rig(tmp_path / "1", make_source(directory)) as rig:
        rig.execute(Calibrate("first"))
        rig.execute(Flash(blob))
        run_check(rig)
    with run_rig(tmp_path / "1", make_source(directory)) as rig:
        assert not is_check_required(rig)
        backup = create_backup(connect_client(make_line(rig)), rig.get_snapshot())
        rig.execute(Calibrate("second"))
        assert is_check_required(rig)
    with run_rig(tmp_path / "2", make_source(directory)) as rig:
        restore_backup(connect_client(make_line(rig)), backup)
        assert not is_check_required(rig)
        restore_backup(connect_client(make_line(rig)), backup.for_another_rig("another"))
        assert is_check_required(rig)


def test_check_not_required_on_rig_that_captured_references(
    state_directory, reference_inputs, blob
):
    with run_rig(state_directory, make_source(reference_inputs / "photos")) as rig:
        rig.execute(Collect("reference"))
        feed_pieces(rig, 4)
        model = load_model(blob)
        for reference, piece in zip(model.references, rig.get_snapshot().recent, strict=True):
            reference.name = f"_reference/{piece.id}"
        rig.execute(Teach(None))
        rig.execute(Flash(dump_model(model)))
        assert not is_check_required(rig)
        rig.execute(Calibrate("a new one"))
        assert is_check_required(rig)


def test_check_fails_with_too_few_corks_and_cancel_logs_nothing(
    state_directory, reference_inputs, blob, tmp_path
):
    directory = shutil.copytree(reference_inputs / "photos", tmp_path / "replay")
    for photo in directory.glob("_reference/90[23]_*"):
        photo.unlink()
    with run_rig(state_directory, directory) as rig:
        rig.execute(Flash(blob))
        rig.execute(StartCheck())
        with pytest.raises(RequestRejectedError, match="no reference cork was shown"):
            rig.execute(FinishCheck())
        feed_pieces(rig, 2)
        assert rig.get_snapshot().references.rejection is None
        assert feed_pieces(rig)[0]["reason"] == str(DUPLICATE_REFERENCE)
        status = rig.get_snapshot().references
        assert (status.shown, status.rejection) == (2, DUPLICATE_REFERENCE)
        rig.execute(CancelCheck())
        assert not any(
            isinstance(record, ReferenceCheck | Piece) for record in read_records(state_directory)
        )

        outcome = run_check(rig, cork_count=2)
        assert (outcome.passed, len(outcome.left_out)) == (False, 2)
        (result,) = feed_pieces(rig)
        assert (result["status"], result["reason"]) == ("unsure", str(outcome.summary))


def test_start_check_rejects_model_without_references(rig):
    with pytest.raises(RequestRejectedError, match="no reference corks"):
        rig.execute(StartCheck())


def test_unreliable_capture_is_unsure_and_never_a_sample(state_directory, photos, model_blobs):
    class DriftedSource(RecordingSource):
        def poll(self):
            capture = super().poll()
            return capture and replace(capture, abstain_reason=Message("the lamp has faded"))

    source = DriftedSource(photos)
    with run_rig(state_directory, source) as rig:
        rig.execute(Flash(model_blobs["scaled"]))
        (graded,) = feed_pieces(rig)
        assert rig.execute(CorrectPiece(rig.get_snapshot().recent[0].id, "Flor")) is False
        rig.execute(Teach("Flor"))
        (taught,) = feed_pieces(rig)
    assert graded["reason"] == taught["reason"] == "the lamp has faded"
    assert source.signals == [("unsure", None), ("refused", None)]
    assert (
        next(record for record in read_records(state_directory) if isinstance(record, Piece)).doubt
        == "unlike"
    )
