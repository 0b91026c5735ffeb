"""Short runs of `make test-kill` and `make fuzz`, and requests that no laptop would send."""

import pytest

from cork_device.calibration.file_format import CalibrationReply
from cork_device.server.serial_link import RequestDispatcher
from cork_shared.core.framing import decode_message, encode_message
from cork_shared.core.message import Message
from cork_shared.events.schema import parse_event_id
from cork_shared.protocol import requests
from cork_shared.protocol.inventory import Inventory
from cork_shared.util.typed_json import ValidationError, to_builtins
from tests.support.rigs import RecordingSource, build_edit, feed_pieces, run_rig
from tools import fuzz, kill_rig

EDGE_VALUES = {
    bool: [True, False],
    int: [0, -1, (1 << 62) - 1, 1 << 70],
    str: ["", "Flor", "\ud800", "../x", "0" * 20, "0123456789ab-000001", "\0" * 99],
    bytes: [b"", b"CORK" * 9],
}


def test_killed_rig_keeps_every_reported_result(tmp_path, photos, model_blobs):
    models = [model_blobs["scaled"], model_blobs["neural"]]
    counts = kill_rig.kill_repeatedly(tmp_path, photos, models, kill_count=3, seed=5)
    assert all(counts[f"kills while {activity}"] == 1 for activity in kill_rig.ACTIVITIES)


@pytest.mark.parametrize("parser", fuzz.build_targets([]))
def test_parser_raises_cork_error_on_corrupt_input(parser, model_blobs):
    outcomes = fuzz.fuzz_target(
        fuzz.build_targets(list(model_blobs.values()))[parser], cases=300, seed=1
    )
    assert outcomes["refused"] > 100


def iter_valid_requests(rig, blob, other_blob):
    """Yield every type of request, each at a moment when `rig` can execute it."""
    get_snapshot, grades = rig.get_snapshot, ("Flor", "Extra", "Superior")
    yield requests.CreateProduct("Stoppers", grades, 24_000, (1, 2, 3))
    yield requests.Flash(other_blob, "Stoppers", "old.cork")
    yield requests.Flash(blob)
    yield from (requests.Calibrate("scale", 24_000), requests.SetTrays(True, "Stoppers"))
    yield from (
        requests.StartCheck(),
        requests.CancelCheck(),
        requests.StartCheck(),
        requests.Trigger(),
    )
    yield from (
        requests.GetResult(1),
        requests.FinishCheck(),
        requests.ResetCapture(),
        requests.StartLot("7", "sorted"),
    )
    feed_pieces(rig)
    piece, lot, (sequence_range,) = (
        get_snapshot().recent[0],
        get_snapshot().lot,
        rig.execute(requests.GetSequenceRanges()),
    )
    yield from (requests.GetPiece(piece.id), requests.ListUnsurePieces(piece.id))
    yield from (
        requests.CorrectPiece(piece.id, "Flor", lot.id),
        requests.UndoPiece(piece.id, lot.id),
    )
    yield requests.RevertEdit(get_snapshot().last_undo.id, lot.id)
    yield from (
        requests.UndoTray(piece.tray, lot.id),
        requests.EndLot(lot.id),
        requests.FindLot("7"),
    )
    yield from (requests.Collect("unsorted"), requests.Teach("Flor"))
    feed_pieces(rig)
    yield requests.UndoRun(get_snapshot().last_run.id, get_snapshot().last_run.count)
    yield from (
        requests.GetSequenceRanges(),
        requests.GetEvents(sequence_range),
        requests.GetThumbnails((piece.id,)),
    )
    yield requests.GetSample(*parse_event_id(piece.id))
    yield requests.MarkSaved((sequence_range,), (piece.id,))
    yield from (requests.GetFile(get_snapshot().product.model.file), requests.PutFile(blob))
    yield from (requests.GetStatus(), requests.GetSettings(), requests.DismissAlerts(1))
    yield requests.Rollback("Stoppers", get_snapshot().product.previous_model.model_id)
    yield requests.SetBins({"Flor": 4}, "Stoppers")
    yield build_edit(rig, "Tapones", {"A": grades[:2], "B": grades[2:]})
    inventory = Inventory("restored", (get_snapshot().product,), "Tapones")
    yield from (
        requests.SelectProduct("Cork"),
        requests.RemoveProduct("Tapones"),
        requests.Restore(inventory),
    )


def iter_mutations(value):
    """Yield copies of `value` with one part replaced by an edge value of the same type."""
    if isinstance(value, dict):
        for name in value.keys() - {"op"}:
            yield from (value | {name: mutation} for mutation in iter_mutations(value[name]))
    elif isinstance(value, tuple | list):
        yield from ([], [*value, *value])
        for first in value[:1]:
            yield from ([mutation, *value[1:]] for mutation in iter_mutations(first))
    else:
        yield from EDGE_VALUES.get(type(value), [])


def test_mutated_request_succeeds_or_is_rejected(
    state_directory, reference_inputs, model_blobs, monkeypatch
):
    monkeypatch.setattr("cork_device.runtime.handlers._PIECE_TIMEOUT_S", 0)
    source = RecordingSource(reference_inputs / "trays")
    source.calibrate = lambda *_: CalibrationReply(True, Message("done"), {}, b"calibration")
    blob, sent_requests = (reference_inputs / "matched.cork").read_bytes(), []
    with run_rig(state_directory, source) as rig:

        def send_message(message):
            return decode_message(RequestDispatcher(rig).handle_message(message))[0]

        for request in iter_valid_requests(rig, blob, model_blobs["scaled"]):
            assert "ok" in send_message(requests.encode_request(request)), request
            sent_requests.append(to_builtins(request))
        assert {fields["op"] for fields in sent_requests} == requests.REQUESTS.keys()

        for fields in sent_requests:
            for mutation in iter_mutations(fields):
                parts = [mutation.pop("content")] if "content" in mutation else []
                response = send_message(encode_message(mutation, parts))
                assert "the rig failed" not in response.get("error", ""), mutation
                # Only a request that fails validation gets no translatable message.
                if "ok" not in response and "notice" not in response:
                    with pytest.raises(ValidationError):
                        requests.decode_request(encode_message(mutation, parts))


def test_malformed_request_error_names_field(rig):
    def get_error(**fields):
        return decode_message(RequestDispatcher(rig).handle_message(encode_message(fields)))[0][
            "error"
        ]

    assert "$.bins" in get_error(op="set_bins", bins={"Flor": "2"})
    assert "`name`" in get_error(op="start_lot")
    assert "has no request 'format'; upgrade the rig" in get_error(op="format")
